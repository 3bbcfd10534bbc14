/* Claiming deliveries from the front of runs. */
#include "claims.h"

#include "utils/timestamp.h"

#define RUNS_A_MARK 16
#define CLAIMS_A_MARK 192
#define RUNS_NEARBY 4

static Mark best_mark(Call *call, int32 group_id)
{
    const Row *mark = last_row(table_to_read(call, &MARKS), &MARKS_BEST,
                               WHERE(EQUAL(1, Int32GetDatum(group_id))));

    if (!mark || !mark->fields[MARK_OPEN_RUNS].given)
        return (Mark){.quiet_until = DT_NOEND};
    return (Mark){row_int64(mark, MARK_FLOOR), numbers_of_array(mark->fields[MARK_OPEN_RUNS].value),
                  row_int64(mark, MARK_QUIET_UNTIL)};
}

Claim claim_begin(Call *call, int32 group_id)
{
    return (Claim){.call = call, .group_id = group_id, .mark = best_mark(call, group_id)};
}

/* The group's runs from one seq to another. */
static Cursor *runs_between(const Claim *claim, int64 first, int64 last)
{
    return cursor_open(table_to_read(claim->call, &RUNS), &RUNS_BY_SEQ, ForwardScanDirection,
                       WHERE(EQUAL(1, Int32GetDatum(claim->group_id)),
                             FROM(2, Int64GetDatum(first)), UP_TO(2, Int64GetDatum(last))));
}

/* The leases that begin in those runs, and end by `moment`. */
static Cursor *leases_between(const Claim *claim, int64 first, int64 last, TimestampTz moment)
{
    return cursor_open(table_to_read(claim->call, &LEASES), &LEASES_BY_RUN, ForwardScanDirection,
                       WHERE(EQUAL(1, Int32GetDatum(claim->group_id)),
                             FROM(2, Int64GetDatum(first)), UP_TO(2, Int64GetDatum(last)),
                             UP_TO(3, TimestampTzGetDatum(moment))));
}

bool claim_may_meet_expired_lease(const Claim *claim, TimestampTz now)
{
    const Numbers *open = &claim->mark.open_runs;

    for (int i = 0; i < open->count; i++)
        if (cursor_next(leases_between(claim, open->items[i], open->items[i], now)))
            return true;
    return claim->mark.quiet_until <= now ||
           cursor_next(leases_between(claim, claim->mark.floor_seq, PG_INT64_MAX, now));
}

static Numbers ids_of(const Row *run)
{
    return run->fields[RUN_IDS].given ? numbers_of_array(run->fields[RUN_IDS].value) : (Numbers){0};
}

static int claimed_of(const Row *run)
{
    return Max(DatumGetInt16(run->fields[RUN_CLAIMED].value), 0);
}

static int size_of(const Row *run)
{
    return run->fields[RUN_IDS].given ? numbers_in_array(run->fields[RUN_IDS].value) : 0;
}

static bool is_open(const Row *run)
{
    return claimed_of(run) < size_of(run);
}

static bool next_open(Cursor *runs)
{
    while (cursor_next(runs))
        if (is_open(&runs->row))
            return true;
    return false;
}

/*
 * An index scan first goes through all of a page that fits its bounds, which would cost more than
 * the rest of a small receive. So the runs from the floor on are read in windows, each reaching as
 * far as the next mark should, and the last without end.
 */
static bool next_open_from_floor(const Claim *claim, Sweep *sweep)
{
    for (;;) {
        int64 first = sweep->runs ? sweep->last + 1 : claim->mark.floor_seq;
        int64 width = sweep->runs ? 0 : 2 * RUNS_A_MARK;

        while (sweep->runs && cursor_next(sweep->runs)) {
            sweep->run_length = size_of(&sweep->runs->row);
            if (claimed_of(&sweep->runs->row) < sweep->run_length)
                return true;
        }
        if (sweep->last == PG_INT64_MAX)
            return false;
        width += (int64)sweep->run_length * (RUNS_A_MARK + 8);
        sweep->last = width == 0 ? PG_INT64_MAX : first + width + sweep->wanted;
        sweep->run_length = 0;
        sweep->runs = runs_between(claim, first, sweep->last);
    }
}

static bool any_is_open(Cursor *runs)
{
    bool found = next_open(runs);

    cursor_close(runs);
    return found;
}

bool claim_could_grow(const Claim *claim)
{
    const Numbers *open = &claim->mark.open_runs;
    Sweep sweep = {0};
    bool found;

    for (int i = 0; i < open->count; i++)
        if (any_is_open(runs_between(claim, open->items[i], open->items[i])))
            return true;
    found = next_open_from_floor(claim, &sweep);
    cursor_close(sweep.runs);
    return found;
}

/* Adds the cursor's run to the claim, unless another session has it or has finished it. */
static bool lock_run(Claim *claim, Cursor *runs)
{
    if (row_bool(&runs->row, RUN_RANKED)) {
        call_give_up(claim->call);
        return false;
    }
    table_to_write(claim->call, &RUNS);
    if (!cursor_lock(runs, LockTupleNoKeyExclusive, LockWaitSkip) || !is_open(&runs->row))
        return false;
    claim->runs = lappend(claim->runs, table_copy_row(runs->table, &runs->row));
    claim->last_ids = ids_of(&runs->row);
    claim->longest_run = Max(claim->longest_run, claim->last_ids.count);
    return true;
}

static bool lock_next_run(Claim *claim)
{
    while (claim->open_runs_tried < claim->mark.open_runs.count) {
        int64 seq = claim->mark.open_runs.items[claim->open_runs_tried++];
        Cursor *run = runs_between(claim, seq, seq);
        bool locked = next_open(run) && lock_run(claim, run);

        cursor_close(run);
        if (locked)
            return true;
    }
    while (next_open_from_floor(claim, &claim->sweep))
        if (lock_run(claim, claim->sweep.runs))
            return true;
    return false;
}

int claim_more(Claim *claim, int wanted)
{
    int added = 0;

    claim->sweep.wanted = wanted;
    for (; added < wanted; added++) {
        Row *run;
        int place;

        if ((!claim->runs || claimed_of(llast(claim->runs)) == claim->last_ids.count) &&
            !lock_next_run(claim))
            break;
        run = llast(claim->runs);
        place = claimed_of(run);
        numbers_add(&claim->seqs, row_int64(run, RUN_SEQ) + place);
        numbers_add(&claim->message_ids, claim->last_ids.items[place]);
        numbers_add(&claim->routed_at, row_int64(run, RUN_ROUTED_AT));
        run->fields[RUN_CLAIMED] = field_of(Int16GetDatum((int16)(place + 1)));
    }
    return added;
}

Field claim_first_run(const Claim *claim)
{
    return claim->runs ? ((Row *)linitial(claim->runs))->fields[RUN_SEQ] : NO_FIELD;
}

static int64 last_run(const Claim *claim)
{
    return row_int64(llast(claim->runs), RUN_SEQ);
}

static bool mark_is_due(const Claim *claim)
{
    return claim->runs &&
           last_run(claim) - claim->mark.floor_seq >= Min((int64)RUNS_A_MARK * claim->longest_run,
                                                          (int64)CLAIMS_A_MARK * claim->seqs.count);
}

/* As in _claim_runs. */
static int64 next_floor(const Claim *claim, const Numbers *finished)
{
    int64 seq = last_run(claim);
    Cursor *runs = runs_between(claim, seq - (int64)RUNS_NEARBY * claim->longest_run, seq);

    while (seq == last_run(claim) && next_open(runs))
        if (!numbers_have(finished, row_int64(&runs->row, RUN_SEQ)))
            seq = row_int64(&runs->row, RUN_SEQ);
    cursor_close(runs);
    return seq;
}

/* Adds the runs between two seqs to the mark: those that stay open, and their leases' expiries. */
static void survey(const Claim *claim, int64 first, int64 last, const Numbers *finished, Mark *mark)
{
    Cursor *runs = runs_between(claim, first, Min(last, mark->floor_seq - 1));
    Cursor *leases;

    while (next_open(runs))
        if (!numbers_have(finished, row_int64(&runs->row, RUN_SEQ)))
            numbers_add(&mark->open_runs, row_int64(&runs->row, RUN_SEQ));
    leases = leases_between(claim, first, Min(last, mark->floor_seq - 1), mark->quiet_until);
    while (cursor_next(leases))
        mark->quiet_until = Min(mark->quiet_until, row_int64(&leases->row, LEASE_EXPIRES_AT));
}

/*
 * The new mark has one snapshot, so another session's claim shows either as an open run or as a
 * lease. That must be newer than our locks, or it could miss a lease that began in a run which we
 * finished.
 */
void claim_prepare(Claim *claim, TimestampTz expiry)
{
    Numbers finished = {0};
    ListCell *run;
    Mark old;

    if (claim->sweep.runs)
        cursor_close(claim->sweep.runs);
    if (!mark_is_due(claim))
        return;
    call_drop_snapshot(claim->call);
    foreach (run, claim->runs)
        numbers_add(&finished, row_int64(lfirst(run), RUN_SEQ));
    old = best_mark(claim->call, claim->group_id);
    claim->mark = (Mark){.floor_seq = next_floor(claim, &finished),
                         .quiet_until = Min(old.quiet_until, expiry)};
    claim->has_new_mark = old.floor_seq < claim->mark.floor_seq;
    if (!claim->has_new_mark)
        return;
    for (int i = 0; i < old.open_runs.count; i++)
        survey(claim, old.open_runs.items[i], old.open_runs.items[i], &finished, &claim->mark);
    survey(claim, old.floor_seq, PG_INT64_MAX, &finished, &claim->mark);
    table_to_write(claim->call, &MARKS);
}

void claim_write(const Claim *claim)
{
    const Mark *mark = &claim->mark;
    ListCell *run;

    foreach (run, claim->runs)
        table_replace(table_to_write(claim->call, &RUNS), lfirst(run));
    if (claim->has_new_mark)
        table_add(table_to_write(claim->call, &MARKS),
                  &(Row){.fields = {[MARK_FLOOR] = int64_field(mark->floor_seq),
                                    [MARK_GROUP] = int32_field(claim->group_id),
                                    [MARK_OPEN_RUNS] = numbers_to_array(&mark->open_runs),
                                    [MARK_QUIET_UNTIL] = int64_field(mark->quiet_until)}},
                  1);
}
