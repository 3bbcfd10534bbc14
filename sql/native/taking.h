/* What the ways of filling a lease share. */
#pragma once

#include "postgres.h"

#include "claims.h"
#include "lookup.h"
#include "results.h"

typedef struct Taking {
    Call *call;
    Stream stream;
    ConsumerGroup group;
    int wanted;
    Field lease_id;
    TimestampTz expiry;
    Field instance;
    Results *results;

    /* If given, it makes the result from the messages of an ordered group, in place of
     * taking_fetch. */
    bool (*read)(struct Taking *taking, const Numbers *message_ids, const Numbers *seqs);
} Taking;

/* With a new lease id, and as yet no stream or group. */
Taking taking_begin(Results *results, int wanted, int64 duration_us);

/* Of the rows that are in their key's line, or of those in none: the ready ones, or the others due.
 */
Cursor *taking_due_rows(Taking *taking, bool in_line, bool ready, TimestampTz now);
bool taking_has_due_rows(Taking *taking, bool in_line, TimestampTz now);

/* Claims what is wanted, which may come to nothing. False if there is more to do than that. */
bool taking_claim(Taking *taking, Claim *claim);

/* Once its messages are read: writes the claim and a lease on it, unless the call is unfit. */
bool taking_keep_claim(const Taking *taking, const Claim *claim);

/* Makes receive's result, unless it is too large. `attempts` is NULL if each is the first. */
bool taking_fetch(Taking *taking, const Numbers *message_ids, const Numbers *attempts);

/* A lease on a claim, or if that is NULL on `size` rows that name it. */
void taking_write_lease(const Taking *taking, const Claim *claim, int size);
