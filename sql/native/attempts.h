/* Each does its call's common case and returns true, or returns false having written nothing. */
#pragma once

#include "call.h"
#include "row.h"

typedef bool (*Attempt)(Call *call, Datum *result);

bool try_produce(Call *call, Datum *result);
bool try_produce_batch(Call *call, Datum *result);
bool try_receive(Call *call, Datum *result);
bool try_poll(Call *call, Datum *result);
bool try_ack(Call *call, Datum *result);
bool try_lease_to_emit(Call *call, Datum *result);

/* A lease that a whole ack only has to delete, locked without waiting; else NULL. */
Row *ack_lock_plain_lease(Call *call, Datum id);

/* Has no fallback: it tells why the others would give up. */
bool try_obstacle(Call *call, Datum *result);

static inline Field argument(const Call *call, int n)
{
    const NullableDatum *given = &call->fcinfo->args[n];

    return given->isnull ? NO_FIELD : field_of(given->value);
}
