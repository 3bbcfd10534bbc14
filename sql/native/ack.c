/*
 * ack, for a live lease and deliveries on their first attempt, which leave nothing behind.
 * delivery/leases.sql is the fallback.
 */
#include "attempts.h"

#include "access/xact.h"
#include "utils/timestamp.h"

#include "cursor.h"
#include "lookup.h"

/* The fallback is quicker at finding a few among more than this: it passes over whole runs. */
#define MOST_LEFT 3000

enum {
    LEASE,
    MESSAGE_IDS
};

typedef struct Ack {
    Call *call;
    Row *lease;
    const Numbers *chosen; /* message ids, sorted; NULL for all */
    Numbers seqs;          /* the lease's */
    Numbers seqs_left;
    List *rows; /* those that end */
} Ack;

static bool is_live(const Row *lease)
{
    return row_int64(lease, LEASE_EXPIRES_AT) > GetCurrentTimestamp();
}

static bool caller_may_end(Call *call, const Row *lease)
{
    ConsumerGroup group;

    return !call_is_shared(call) ||
           (group_by_id(call, row_int32(lease, LEASE_GROUP), &group) && !group.is_a_tasks &&
            call_is_admitted(call, group.stream_id, group.id));
}

static Row *lock_live_lease(Call *call, Datum id, LockWaitPolicy wait)
{
    Cursor *found = cursor_open(table_to_remove_from(call, &LEASES), &LEASES_BY_ID,
                                ForwardScanDirection, WHERE(EQUAL(1, id)));
    Row *lease = NULL;

    if (cursor_next(found) && is_live(&found->row) && caller_may_end(call, &found->row) &&
        cursor_lock(found, LockTupleExclusive, wait) && is_live(&found->row))
        lease = table_copy_row(found->table, &found->row);
    cursor_close(found);
    return lease;
}

/* As _is_spilled, in a snapshot that is no older than the lease's lock. */
static bool is_spilled(const Ack *ack)
{
    const int64 *seqs = ack->seqs.items;

    call_drop_snapshot(ack->call);
    for (int first = 0, last = 0; first < ack->seqs.count; first = ++last) {
        while (last + 1 < ack->seqs.count && seqs[last + 1] == seqs[last] + 1)
            last++;
        if (first_row(table_to_read(ack->call, &DELIVERIES), &DELIVERIES_BY_SEQ,
                      WHERE(EQUAL(1, ack->lease->fields[LEASE_GROUP].value),
                            FROM(2, Int64GetDatum(seqs[first])),
                            UP_TO(2, Int64GetDatum(seqs[last])))))
            return true;
    }
    return false;
}

static bool begin_ack(Ack *ack, Datum id, LockWaitPolicy wait)
{
    Field seqs;

    if (!(ack->lease = lock_live_lease(ack->call, id, wait)))
        return false;
    seqs = ack->lease->fields[LEASE_SEQS];
    return seqs.given &&
           numbers_of_ranges(seqs.value, row_int32(ack->lease, LEASE_HELD), &ack->seqs) &&
           !is_spilled(ack);
}

Row *ack_lock_plain_lease(Call *call, Datum id)
{
    Ack ack = {.call = call};

    return begin_ack(&ack, id, LockWaitSkip) && row_bool(ack.lease, LEASE_PLAIN) ? ack.lease : NULL;
}

static bool is_chosen(const Ack *ack, int64 message_id)
{
    return !ack->chosen || numbers_have(ack->chosen, message_id);
}

/* Goes through the seqs from the `n`th on that are in this run. Returns the first that is not. */
static int sift_run(Ack *ack, int n)
{
    const Row *run = last_row(table_to_read(ack->call, &RUNS), &RUNS_BY_SEQ,
                              WHERE(EQUAL(1, ack->lease->fields[LEASE_GROUP].value),
                                    UP_TO(2, Int64GetDatum(ack->seqs.items[n]))));
    Numbers ids = run && run->fields[RUN_IDS].given ? numbers_of_array(run->fields[RUN_IDS].value)
                                                    : (Numbers){0};
    int64 first = run ? row_int64(run, RUN_SEQ) : 0;

    if (!ids.items || ack->seqs.items[n] >= first + ids.count) {
        call_give_up(ack->call);
        return n;
    }
    for (; n < ack->seqs.count && ack->seqs.items[n] < first + ids.count; n++)
        if (!is_chosen(ack, ids.items[ack->seqs.items[n] - first]))
            numbers_add(&ack->seqs_left, ack->seqs.items[n]);
    return n;
}

static bool is_first_attempt(const Row *row)
{
    return row_bool(row, DELIVERY_IN_RUN) && row_int32(row, DELIVERY_ATTEMPT) == 1 &&
           !row->fields[DELIVERY_LAST_ERROR].given;
}

static bool lock_chosen_rows(Ack *ack, int expected)
{
    Cursor *rows =
        cursor_open(table_to_remove_from(ack->call, &DELIVERIES), &DELIVERIES_BY_LEASE,
                    ForwardScanDirection, WHERE(EQUAL(1, ack->lease->fields[LEASE_ID].value)));

    for (; cursor_next(rows); expected--) {
        if (!is_chosen(ack, row_int64(&rows->row, DELIVERY_MESSAGE)))
            continue;
        if (!is_first_attempt(&rows->row) || !cursor_lock(rows, LockTupleExclusive, LockWaitSkip) ||
            rows->changed)
            return false;
        ack->rows = lappend(ack->rows, table_copy_row(rows->table, &rows->row));
    }
    table_to_write(ack->call, &FREED_KEYS);
    return expected == 0;
}

/* Finds what ends and what is left. */
static bool sift(Ack *ack)
{
    int held = row_int32(ack->lease, LEASE_HELD);
    ConsumerGroup group;
    Stream stream;

    if (ack->chosen && held - ack->chosen->count > MOST_LEFT)
        return false;
    if (!group_by_id(ack->call, row_int32(ack->lease, LEASE_GROUP), &group) || group.has_flow ||
        !stream_by_id(ack->call, group.stream_id, &stream) || stream.logs_all)
        return false;
    for (int n = 0; ack->chosen && n < ack->seqs.count && !ack->call->unfit;)
        n = sift_run(ack, n);
    return held == ack->seqs.count || lock_chosen_rows(ack, held - ack->seqs.count);
}

/* Each that was the first of a key's line leaves a note. */
static void remove_rows(const Ack *ack)
{
    TimestampTz now = GetCurrentTimestamp();
    Row *notes = palloc(list_length(ack->rows) * sizeof(Row));
    int count = 0;
    ListCell *cell;

    foreach (cell, ack->rows) {
        const Row *row = lfirst(cell);

        if (row->fields[DELIVERY_KEY].given)
            notes[count++] = (Row){.fields = {[FREED_GROUP] = row->fields[DELIVERY_GROUP],
                                              [FREED_KEY] = row->fields[DELIVERY_KEY],
                                              [FREED_TURN] = row->fields[DELIVERY_TURN],
                                              [FREED_AT] = int64_field(now)}};
        table_remove(table_to_remove_from(ack->call, &DELIVERIES), row);
    }
    table_add(table_to_write(ack->call, &FREED_KEYS), notes, count);
}

static void shrink_lease(const Ack *ack, int left)
{
    Row *lease = ack->lease;

    if (left == 0) {
        table_remove(table_to_remove_from(ack->call, &LEASES), lease);
        return;
    }
    lease->fields[LEASE_HELD] = int32_field(left);
    lease->fields[LEASE_SEQS] = numbers_to_ranges(&ack->seqs_left);
    if (ack->seqs_left.count == 0)
        lease->fields[LEASE_FIRST_RUN] = NO_FIELD;
    table_replace(table_to_write(ack->call, &LEASES), lease);
}

bool try_ack(Call *call, Datum *result)
{
    Ack ack = {.call = call};
    Numbers chosen;
    bool is_whole;
    int ended;

    if (IsolationUsesXactSnapshot() || !argument(call, LEASE).given ||
        !begin_ack(&ack, argument(call, LEASE).value, LockWaitBlock))
        return false;
    if (argument(call, MESSAGE_IDS).given) {
        chosen = numbers_of_array(argument(call, MESSAGE_IDS).value);
        numbers_sort_distinct(&chosen);
        ack.chosen = &chosen;
        table_to_write(call, &LEASES); /* some may be left */
    }
    is_whole = !ack.chosen && row_bool(ack.lease, LEASE_PLAIN);
    if (!(is_whole || sift(&ack)) || !call_begin_writing(call))
        return false;
    ended = is_whole ? row_int32(ack.lease, LEASE_HELD)
                     : ack.seqs.count - ack.seqs_left.count + list_length(ack.rows);
    if (ack.rows)
        remove_rows(&ack);
    shrink_lease(&ack, row_int32(ack.lease, LEASE_HELD) - ended);
    *result = Int32GetDatum(ended);
    return true;
}
