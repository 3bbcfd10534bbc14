/*
 * An ordered group's receive, when no row is waiting to join a line, no lease has expired and there
 * is no barrier. The fallback, _gather_in_key_order, writes each step: lines move up, due rows are
 * leased, more are claimed and join. This works out where the same steps end, and writes that.
 */
#include "lines.h"

#include "access/xact.h"
#include "catalog/pg_collation_d.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "fetch.h"

/* A call that needs more notes or rows than this is the fallback's, which can do a share and stop.
 */
#define MOST_ROWS 2000

/* As _effort_of: each round claims this many more than the one before. */
#define LEAST_EFFORT 25

#define LOCK_PATIENCE_US 50000
#define LOCK_RETRY_US 100

typedef struct Draft {
    Taking *taking;
    Datum group;
    Table *deliveries;
    Claim claim;
    Row *turn;
    int turns_given;
    List *notes;
    List *stored;  /* rows that are due, or first in their lines now; in the order of leasing */
    List *joiners; /* new rows */
    uint32 *key_hashes;
    List *leased; /* some of `stored` and of `joiners` */
} Draft;

static Field status_field(const char *status)
{
    return field_of(CStringGetTextDatum(status));
}

static Cursor *open_notes(const Draft *draft)
{
    return cursor_open(table_to_read(draft->taking->call, &FREED_KEYS), &FREED_KEYS_DUE,
                       ForwardScanDirection, WHERE(EQUAL(1, draft->group)));
}

static bool has_barrier(const Draft *draft)
{
    return first_row(table_to_read(draft->taking->call, &DELIVERIES), &DELIVERIES_IN_LINE,
                     WHERE(EQUAL(1, draft->group), EQUAL(2, CStringGetTextDatum("")))) != NULL;
}

/* As _line_of, but for the payload. */
static bool may_be_barrier(const Row *message)
{
    Field routing_key = message->fields[MESSAGE_ROUTING_KEY];
    const char *last_word;

    if (message->fields[MESSAGE_KEY].given || !routing_key.given)
        return false;
    last_word = strrchr(TextDatumGetCString(routing_key.value), '.');
    return last_word && strcmp(last_word, ".truncate") == 0;
}

/* So that an idle poll locks and writes nothing. */
static bool has_work(Draft *draft)
{
    TimestampTz now = GetCurrentTimestamp();

    return claim_could_grow(&draft->claim) || cursor_take_one(open_notes(draft)) ||
           taking_has_due_rows(draft->taking, true, now) ||
           taking_has_due_rows(draft->taking, false, now);
}

/* The fallback makes the row to lock. */
static bool try_lock_lines(Draft *draft)
{
    Call *call = draft->taking->call;
    Cursor *lock = cursor_open(table_to_write(call, &TURNS), &TURNS_BY_GROUP, ForwardScanDirection,
                               WHERE(EQUAL(1, draft->group), EQUAL(2, Int64GetDatum(0))));
    bool locked = cursor_next(lock) ? cursor_lock(lock, LockTupleExclusive, LockWaitSkip)
                                    : call_give_up(call);

    cursor_close(lock);
    call_drop_snapshot(call);
    return locked;
}

/* Waits briefly: the session that has the lock may be keeping its transaction open. */
static bool lock_lines(Draft *draft)
{
    TimestampTz deadline = GetCurrentTimestamp() + LOCK_PATIENCE_US;

    for (long pause_us = LOCK_RETRY_US, waited_us = 0; !try_lock_lines(draft);
         waited_us += pause_us, pause_us = Min(pause_us + LOCK_RETRY_US / 2, 1000)) {
        if (draft->taking->call->unfit || waited_us >= LOCK_PATIENCE_US ||
            GetCurrentTimestamp() >= deadline)
            return false;
        pg_usleep(pause_us);
    }
    return true;
}

static bool is_stored(const Draft *draft, const Row *row)
{
    ListCell *cell;

    foreach (cell, draft->stored)
        if (row_int64(lfirst(cell), DELIVERY_SEQ) == row_int64(row, DELIVERY_SEQ))
            return true;
    return false;
}

static Cursor *open_line(const Draft *draft, Field key, int64 after_turn)
{
    return cursor_open(
        draft->deliveries, &DELIVERIES_IN_LINE, ForwardScanDirection,
        WHERE(EQUAL(1, draft->group), EQUAL(2, key.value), AFTER(3, Int64GetDatum(after_turn))));
}

/* A row that another session is changing may be the first of its line, so that is for the fallback.
 */
static void lock_and_store(Draft *draft, Cursor *rows)
{
    if (!cursor_lock(rows, LockTupleExclusive, LockWaitSkip) || rows->changed)
        call_give_up(draft->taking->call);
    else
        draft->stored = lappend(draft->stored, table_copy_row(draft->deliveries, &rows->row));
}

static void move_line_up(Draft *draft, const Row *note)
{
    Cursor *line = open_line(draft, note->fields[FREED_KEY], row_int64(note, FREED_TURN));

    if (cursor_next(line) && row_text_is(&line->row, DELIVERY_STATUS, "parked") &&
        !is_stored(draft, &line->row))
        lock_and_store(draft, line);
    cursor_close(line);
}

static void move_lines_up(Draft *draft)
{
    Cursor *notes = open_notes(draft);

    while (cursor_next(notes)) {
        draft->notes = lappend(draft->notes, table_copy_row(notes->table, &notes->row));
        if (list_length(draft->notes) >= MOST_ROWS || !notes->row.fields[FREED_KEY].given)
            call_give_up(draft->taking->call);
        else
            move_line_up(draft, &notes->row);
    }
    draft->turns_given = draft->notes != NIL;
}

static int compare_seqs(const ListCell *one, const ListCell *other)
{
    int64 a = row_int64(lfirst(one), DELIVERY_SEQ), b = row_int64(lfirst(other), DELIVERY_SEQ);

    return (a > b) - (a < b);
}

static int compare_dates(const ListCell *one, const ListCell *other)
{
    TimestampTz a = row_int64(lfirst(one), DELIVERY_AVAILABLE_AT),
                b = row_int64(lfirst(other), DELIVERY_AVAILABLE_AT);

    return a == b ? compare_seqs(one, other) : (a > b) - (a < b);
}

static void offer(Draft *draft, Row *row)
{
    if (list_length(draft->leased) < draft->taking->wanted)
        draft->leased = lappend(draft->leased, row);
}

static void store_due_rows(Draft *draft, bool ready, TimestampTz now, int most)
{
    Cursor *due = taking_due_rows(draft->taking, true, ready, now);

    for (int n = 0; n < most && cursor_next(due); n++)
        if (row_text_is(&due->row, DELIVERY_STATUS, "leased"))
            call_give_up(draft->taking->call);
        else
            lock_and_store(draft, due);
    cursor_close(due);
}

/* First those that are ready, by age. Those whose time has come fill what room is left. */
static void lease_stored_rows(Draft *draft, TimestampTz now)
{
    int wanted = draft->taking->wanted;
    ListCell *cell;

    store_due_rows(draft, true, now, wanted);
    list_sort(draft->stored, compare_dates);
    if (list_length(draft->stored) < wanted)
        store_due_rows(draft, false, now, wanted - list_length(draft->stored));
    foreach (cell, draft->stored)
        offer(draft, lfirst(cell));
}

static bool has_joined(const Draft *draft, const text *key, uint32 hash)
{
    for (int i = 0; i < list_length(draft->joiners); i++) {
        Field other = ((Row *)list_nth(draft->joiners, i))->fields[DELIVERY_KEY];

        if (draft->key_hashes[i] == hash && other.given &&
            DatumGetBool(DirectFunctionCall2Coll(texteq, C_COLLATION_OID, other.value,
                                                 PointerGetDatum(key))))
            return true;
    }
    return false;
}

static bool line_has_rows(Draft *draft, Field key)
{
    Cursor *line = open_line(draft, key, -1);

    line->direction = BackwardScanDirection;
    return cursor_take_one(line) != NULL;
}

/* Gives the next of the claim a row: at the end of its key's line. */
static void join(const Row *message, int unused, void *context)
{
    Draft *draft = context;
    int n = list_length(draft->joiners);
    Field given = message->fields[MESSAGE_KEY];
    const text *bytes = given.given ? DatumGetTextPCopy(given.value) : NULL;
    Field key = {PointerGetDatum(bytes), given.given};
    uint32 hash = bytes ? hash_bytes((uint8 *)VARDATA(bytes), (int)(VARSIZE(bytes) - VARHDRSZ)) : 0;
    bool parks = bytes && (has_joined(draft, bytes, hash) || line_has_rows(draft, key));
    int64 *routed_at = &draft->claim.routed_at.items[n];
    Row *row = palloc(sizeof(Row));

    (void)unused;
    if (may_be_barrier(message))
        call_give_up(draft->taking->call);
    if (n > 0)
        *routed_at = Max(routed_at[0], routed_at[-1]); /* even if the clock was set back */
    *row = (Row){
        .fields = {
            [DELIVERY_SEQ] = int64_field(draft->claim.seqs.items[n]),
            [DELIVERY_MESSAGE] = message->fields[MESSAGE_ID],
            [DELIVERY_GROUP] = field_of(draft->group),
            [DELIVERY_STREAM] = int32_field(draft->taking->stream.id),
            [DELIVERY_ATTEMPT] = int32_field(0),
            [DELIVERY_IN_RUN] = bool_field(true),
            [DELIVERY_ALONE] = bool_field(false),
            [DELIVERY_STATUS] = status_field(parks ? "parked" : "ready"),
            [DELIVERY_AVAILABLE_AT] = int64_field(*routed_at),
            [DELIVERY_KEY] = key,
            [DELIVERY_TURN] = int64_field(row_int64(draft->turn, TURN_LAST) + ++draft->turns_given),
        }};
    draft->key_hashes[n] = hash;
    draft->joiners = lappend(draft->joiners, row);
    if (!parks)
        offer(draft, row);
}

/* As _has_done_its_share. */
static bool is_short_of_time(void)
{
    return StatementTimeout > 0 &&
           TimestampDifferenceExceeds(GetCurrentStatementStartTimestamp(), GetCurrentTimestamp(),
                                      StatementTimeout / 3);
}

static void lease_joiners(Draft *draft)
{
    Taking *taking = draft->taking;
    Claim *claim = &draft->claim;

    draft->key_hashes = palloc(MOST_ROWS * sizeof(uint32));
    for (int effort = 0; list_length(draft->leased) < taking->wanted && !taking->call->unfit;) {
        int before = claim->seqs.count, most = taking->wanted - list_length(draft->leased) + effort;
        bool is_too_much = before + most > MOST_ROWS || (effort > 0 && is_short_of_time());
        int added = is_too_much ? call_give_up(taking->call) : claim_more(claim, most);

        if (added == 0)
            return;
        fetch_messages(taking->call, &taking->stream, claim->message_ids.items + before, added,
                       join, draft);
        effort += Max(added, LEAST_EFFORT);
    }
}

static bool make_draft(Draft *draft)
{
    Taking *taking = draft->taking;
    Cursor *turns = cursor_open(table_to_write(taking->call, &TURNS), &TURNS_BY_GROUP,
                                BackwardScanDirection, WHERE(EQUAL(1, draft->group)));
    /* After the snapshot: a row that is not yet due comes after every run that can be seen. */
    TimestampTz now = GetCurrentTimestamp();

    draft->turn = cursor_take_one(turns);
    draft->deliveries = table_to_write(taking->call, &DELIVERIES);
    if (!draft->turn || row_int64(draft->turn, TURN_LAST) == 0 ||
        taking_has_due_rows(taking, false, now) || has_barrier(draft))
        return false;
    move_lines_up(draft);
    lease_stored_rows(draft, now);
    if (list_length(draft->leased) < taking->wanted)
        lease_joiners(draft);
    return !taking->call->unfit;
}

/* Changes the rows of the lease, in the draft only, and reads their messages. */
static bool put_under_lease(Draft *draft)
{
    Taking *taking = draft->taking;
    Numbers message_ids = {0}, seqs = {0}, attempts = {0};
    ListCell *cell;

    list_sort(draft->leased, compare_seqs);
    foreach (cell, draft->leased) {
        Row *row = lfirst(cell);

        row->fields[DELIVERY_ATTEMPT] = int32_field(row_int32(row, DELIVERY_ATTEMPT) + 1);
        row->fields[DELIVERY_ALONE] = bool_field(list_length(draft->leased) == 1);
        row->fields[DELIVERY_STATUS] = status_field("leased");
        row->fields[DELIVERY_AVAILABLE_AT] = int64_field(taking->expiry);
        row->fields[DELIVERY_LEASE] = taking->lease_id;
        numbers_add(&message_ids, row_int64(row, DELIVERY_MESSAGE));
        numbers_add(&seqs, row_int64(row, DELIVERY_SEQ));
        numbers_add(&attempts, row_int32(row, DELIVERY_ATTEMPT));
    }
    return taking->read ? taking->read(taking, &message_ids, &seqs)
                        : taking_fetch(taking, &message_ids, &attempts);
}

/* A stored row is leased by a delete and an insert, for the reason that _put_under_lease gives. */
static void write_rows(Draft *draft)
{
    Row *added = palloc((list_length(draft->stored) + list_length(draft->joiners)) * sizeof(Row));
    int count = 0;
    ListCell *cell;

    foreach (cell, draft->stored) {
        Row *row = lfirst(cell);

        if (row_text_is(row, DELIVERY_STATUS, "leased")) {
            table_remove(draft->deliveries, row);
            added[count++] = *row;
        } else if (row_text_is(row, DELIVERY_STATUS, "parked")) {
            row->fields[DELIVERY_STATUS] = status_field("ready");
            table_replace(draft->deliveries, row);
        }
    }
    foreach (cell, draft->joiners)
        added[count++] = *(Row *)lfirst(cell);
    table_add(draft->deliveries, added, count);
}

static void write_draft(Draft *draft)
{
    Call *call = draft->taking->call;
    ListCell *note;

    foreach (note, draft->notes)
        table_remove(table_to_write(call, &FREED_KEYS), lfirst(note));
    if (draft->turns_given > 0) {
        draft->turn->fields[TURN_LAST] =
            int64_field(row_int64(draft->turn, TURN_LAST) + draft->turns_given);
        table_replace(table_to_write(call, &TURNS), draft->turn);
    }
    write_rows(draft);
    if (draft->leased)
        taking_write_lease(draft->taking, NULL, list_length(draft->leased));
    claim_write(&draft->claim);
}

bool take_from_lines(Taking *taking)
{
    Call *call = taking->call;
    Draft draft = {taking, Int32GetDatum(taking->group.id),
                   .claim = claim_begin(call, taking->group.id)};

    if (has_barrier(&draft))
        return false;
    if (!has_work(&draft) || !lock_lines(&draft))
        return true;
    if (!make_draft(&draft) || !put_under_lease(&draft))
        return false;
    claim_prepare(&draft.claim, DT_NOEND);
    table_to_write(call, &FREED_KEYS);
    table_to_write(call, &LEASES);
    if (!call_begin_writing(call))
        return false;
    write_draft(&draft);
    return true;
}
