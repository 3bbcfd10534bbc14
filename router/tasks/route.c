/*
 * Working a junction's route. _apply_route does a slice of a batch whole or not at all. This
 * chooses the slices, and times them. Each is one step.
 */
#include <inttypes.h>

#include "base/buffer.h"
#include "tasks/bisect.h"
#include "tasks/task.h"

#define QUERY_CANCELED "57014"

enum {
    APPLIED_SIZE,
    APPLIED_PUT_BACK,
    APPLIED_ANY_REJECTED,
    APPLIED_DEAD_ID,
    APPLIED_DEAD_CODE
};

/* Only for the one statement, and a lock that it waits for is never taken for a slow expression. */
static PGresult *apply_with_timeout(const TaskBatch *batch, int64_t size, Error *error)
{
    int64_t timeout_ms = task_route_timeout_ms(batch->task);
    Buffer sql = {0};
    PGresult *applied;

    buffer_printf(&sql,
                  "SET LOCAL statement_timeout = %" PRId64 "; SET LOCAL lock_timeout = %" PRId64 ";"
                  "SELECT * FROM walroute._apply_route(%s, %" PRId64 ")",
                  timeout_ms, timeout_ms / 4 + 1, batch->group_id, size);
    applied = task_query(batch->task, sql.data, 0, NULL, error);
    buffer_free(&sql);
    return applied;
}

static SliceOutcome outcome_of(const PGresult *applied)
{
    const char *put_back = PQgetvalue(applied, 0, APPLIED_PUT_BACK);

    if (*put_back)
        return strcmp(put_back, QUERY_CANCELED) == 0 ? SLICE_TIMED_OUT : SLICE_FAILED;
    return db_bool(applied, 0, APPLIED_ANY_REJECTED) ? SLICE_REJECTED : SLICE_DONE;
}

static StepResult close_route(Task *task)
{
    free(task->state);
    task->state = NULL;
    return STEP_DONE;
}

static StepResult apply_next(TaskBatch *batch, Bisect *bisect)
{
    int64_t size = bisect_next(bisect);
    PGresult *applied = apply_with_timeout(batch, size, &batch->error);

    /* Time can also run out in leasing or acknowledging, which is no record's fault. */
    if (!applied && size > 1 && error_is(&batch->error, QUERY_CANCELED)) {
        bisect_note(bisect, size, SLICE_TIMED_OUT);
        return STEP_MORE;
    }
    batch->blocked = applied && PQntuples(applied) == 0;
    if (!applied || batch->blocked)
        return db_done(applied) ? STEP_DONE : STEP_FAILED;
    bisect_note(bisect, db_int(applied, 0, APPLIED_SIZE), outcome_of(applied));
    for (int row = 0; row < PQntuples(applied); row++)
        if (!PQgetisnull(applied, row, APPLIED_DEAD_ID))
            task_log_dead_letter(batch, PQgetvalue(applied, row, APPLIED_DEAD_ID),
                                 PQgetvalue(applied, row, APPLIED_DEAD_CODE));
    PQclear(applied);
    return bisect_next(bisect) > 0 ? STEP_MORE : STEP_DONE;
}

static StepResult step_route(TaskBatch *batch)
{
    Task *task = batch->task;
    StepResult step;

    if (!task->state)
        *(Bisect *)(task->state = memory_zeroed(sizeof(Bisect))) = bisect_start(batch->size);
    step = apply_next(batch, task->state);
    if (step != STEP_MORE && !task->evicted)
        close_route(task);
    return step;
}

const TaskKind route_kind = {.step = step_route, .close = close_route};
