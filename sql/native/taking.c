/* The steps that every way of filling a lease takes. */
#include "taking.h"

#include "access/detoast.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "port/pg_bswap.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "fetch.h"

/* As in receive, which gives back what does not fit. */
#define MOST_BYTES (64 * 1024 * 1024)

static Field new_lease_id(TimestampTz now)
{
    pg_uuid_t *id = palloc(sizeof(pg_uuid_t));
    uint64 halves[] = {pg_hton64(now), pg_hton64((uint64)MyProcPid << 32 |
                                                 pg_prng_uint32(&pg_global_prng_state) >> 1)};

    memcpy(id->data, halves, UUID_LEN);
    return field_of(UUIDPGetDatum(id));
}

Taking taking_begin(Results *results, int wanted, int64 duration_us)
{
    TimestampTz now = GetCurrentTimestamp();

    return (Taking){.call = results->call,
                    .wanted = wanted,
                    .lease_id = new_lease_id(now),
                    .expiry = now + duration_us,
                    .results = results};
}

Cursor *taking_due_rows(Taking *taking, bool in_line, bool ready, TimestampTz now)
{
    return cursor_open(table_to_read(taking->call, &DELIVERIES), &DELIVERIES_DUE,
                       ForwardScanDirection,
                       WHERE(EQUAL(1, Int32GetDatum(taking->group.id)),
                             EQUAL(2, Int32GetDatum(in_line)), EQUAL(3, Int32GetDatum(!ready)),
                             UP_TO(4, TimestampTzGetDatum(ready ? DT_NOEND : now))));
}

/* Two looks, each with an end. One for the first row would read past dead rows that are not due. */
bool taking_has_due_rows(Taking *taking, bool in_line, TimestampTz now)
{
    return cursor_take_one(taking_due_rows(taking, in_line, true, now)) ||
           cursor_take_one(taking_due_rows(taking, in_line, false, now));
}

bool taking_claim(Taking *taking, Claim *claim)
{
    TimestampTz now = GetCurrentTimestamp();

    *claim = claim_begin(taking->call, taking->group.id);
    if (taking_has_due_rows(taking, false, now) || claim_may_meet_expired_lease(claim, now))
        return false;
    if (claim_more(claim, taking->wanted) > 0) {
        claim_prepare(claim, taking->expiry);
        table_to_write(taking->call, &LEASES);
    }
    return true;
}

bool taking_keep_claim(const Taking *taking, const Claim *claim)
{
    if (claim->seqs.count == 0)
        return true;
    if (!call_begin_writing(taking->call))
        return false;
    taking_write_lease(taking, claim, claim->seqs.count);
    claim_write(claim);
    return true;
}

typedef struct Output {
    const Taking *taking;
    const Numbers *attempts;
    int64 room;
} Output;

static int64 whole_size(Field json)
{
    return json.given ? (int64)toast_raw_datum_size(json.value) : 0;
}

static void put_result(const Row *message, int n, void *context)
{
    Output *output = context;

    if (output->room <= 0) {
        call_give_up(output->taking->call);
        return;
    }
    output->room -=
        whole_size(message->fields[MESSAGE_PAYLOAD]) + whole_size(message->fields[MESSAGE_HEADERS]);
    results_add(output->taking->results,
                (Field[]){output->taking->lease_id, message->fields[MESSAGE_ID],
                          message->fields[MESSAGE_ROUTING_KEY], message->fields[MESSAGE_KEY],
                          message->fields[MESSAGE_HEADERS], message->fields[MESSAGE_PAYLOAD],
                          message->fields[MESSAGE_SCHEMA_VERSION],
                          message->fields[MESSAGE_PRODUCED_AT],
                          int32_field(output->attempts ? (int32)output->attempts->items[n] : 1)});
}

bool taking_fetch(Taking *taking, const Numbers *message_ids, const Numbers *attempts)
{
    return fetch_messages(taking->call, &taking->stream, message_ids->items, message_ids->count,
                          put_result, &(Output){taking, attempts, MOST_BYTES});
}

void taking_write_lease(const Taking *taking, const Claim *claim, int size)
{
    Row lease = {.fields = {[LEASE_ID] = taking->lease_id,
                            [LEASE_EXPIRES_AT] = int64_field(taking->expiry),
                            [LEASE_FIRST_RUN] = claim ? claim_first_run(claim) : NO_FIELD,
                            [LEASE_GROUP] = int32_field(taking->group.id),
                            [LEASE_HELD] = int32_field(size),
                            [LEASE_ALONE] = bool_field(size == 1),
                            [LEASE_PLAIN] = bool_field(claim && !taking->stream.logs_all),
                            [LEASE_SEQS] = numbers_to_ranges(claim ? &claim->seqs : &(Numbers){0}),
                            [LEASE_INSTANCE] = taking->instance}};

    table_add(table_to_write(taking->call, &LEASES), &lease, 1);
}
