/* A task's round: asking which of its groups have a batch due, and doing each. */
#include "tasks/task.h"

#include "base/log.h"

/* While a batch fills, wake-ups are looked into no more often than this. */
#define FILLING_POLL_MS 20
#define BLOCKED_POLL_MS 50

#define DEAD_LETTERS_LOGGED 20

enum {
    DUE_GROUP_ID,
    DUE_SIZE,
    DUE_WAIT_MS,
    DUE_RETRY_BASE_MS,
    DUE_RETRY_MAX_MS,
    DUE_CONNECTION,
    DUE_CHANNEL,
    DUE_SECRETS,
    DUE_VERSION,
    DUE_NEXT_MS
};

void task_log_dead_letter(TaskBatch *batch, const char *message_id, const char *sqlstate)
{
    if (++batch->dead_letters <= DEAD_LETTERS_LOGGED)
        log_line(LOG_WARNING,
                 "message %s failed with SQLSTATE %s and is a dead letter; walroute.dead_letters "
                 "has the error",
                 message_id, sqlstate);
}

void task_free_round(Task *task)
{
    if (task->round)
        PQclear(task->round->due);
    free(task->round);
    task->round = NULL;
}

/* Returns whether it is due now. After a failure another group goes first, since the first may be
 * the only one that is let try. */
static bool begin_batch(Task *task, Round *round)
{
    const PGresult *due = round->due;
    int row = (int)((task->failed_rounds + (uint64_t)round->done) % (uint64_t)PQntuples(due));
    int64_t wait_ms = db_int(due, row, DUE_WAIT_MS);

    task->delays.base_ms = db_int(due, row, DUE_RETRY_BASE_MS);
    task->delays.max_ms = db_int(due, row, DUE_RETRY_MAX_MS);
    round->batch = (TaskBatch){
        .task = task,
        .group_id = PQgetvalue(due, row, DUE_GROUP_ID),
        .size = db_int(due, row, DUE_SIZE),
        .connection = PQgetvalue(due, row, DUE_CONNECTION),
        .channel = PQgetvalue(due, row, DUE_CHANNEL),
        .secrets = PQgetisnull(due, row, DUE_SECRETS) ? NULL : PQgetvalue(due, row, DUE_SECRETS),
        .version = db_int(due, row, DUE_VERSION),
        .next_ms = db_int(due, row, DUE_NEXT_MS),
        .ends_pause = task->ends_pause,
        .pause = {wait_ms < FILLING_POLL_MS ? wait_ms : FILLING_POLL_MS, wait_ms}};
    if (round->batch.size == 0) {
        round->batch.pause = (Pause){0, FOR_EVER_MS};
        return false;
    }
    task->ends_pause &= wait_ms > 0;
    return wait_ms == 0;
}

static void end_batch(Round *round, StepResult step)
{
    TaskBatch *batch = &round->batch;
    Pause pause = batch->blocked ? (Pause){FILLING_POLL_MS, BLOCKED_POLL_MS} : batch->pause;

    if (pause.least_ms == 0 && batch->next_ms > 0 && batch->next_ms < pause.most_ms)
        pause.most_ms = batch->next_ms;
    if (step == STEP_FAILED && !round->failed) {
        round->failed = true;
        round->failure = batch->error;
        round->retry_ms = batch->retry_ms;
    }
    round->undecided |= batch->undecided;
    round->disabled |= batch->disabled;
    round->lingers |= batch->lingers;
    if (pause.most_ms < round->pause.most_ms)
        round->pause = pause;
    if (batch->dead_letters > DEAD_LETTERS_LOGGED)
        log_line(LOG_WARNING, "so are %d more of that batch",
                 batch->dead_letters - DEAD_LETTERS_LOGGED);
    batch->task = NULL;
    round->done++;
}

static void back_off(Task *task, Round *round)
{
    const Error *failure = &round->failure;

    if (round->retry_ms == 0) {
        round->retry_ms = backoff_next_ms(&task->delays);
        round->pause = (Pause){round->retry_ms, round->retry_ms};
        round->lingers = false;
    }
    task->failed_rounds++;
    ++*(task->kind == &route_kind ? &task->counters->route_failures
        : task->is_endpoint       ? &task->counters->endpoint_failures
                                  : &task->counters->emitter_failures);
    if (!round->disabled)
        log_line(LOG_ERROR, "%s; trying again in %lld ms%s%s", failure->message,
                 (long long)round->retry_ms, *failure->hint ? ". Hint: " : "", failure->hint);
}

bool task_step(Task *task)
{
    Round *round = task->round ? task->round : (task->round = memory_zeroed(sizeof(Round)));

    if (!round->due) {
        round->pause = (Pause){0, FOR_EVER_MS};
        round->due = TASK_QUERY(task, &round->failure, "SELECT * FROM walroute._due_batches($1)",
                                DB_NUMBER(task->id));
        round->failed = !round->due;
    }
    while (round->done < PQntuples(round->due)) {
        StepResult step = round->batch.task || begin_batch(task, round)
                              ? task->kind->step(&round->batch)
                              : STEP_DONE;

        if (step == STEP_ANEW) {
            PQclear(round->due);
            *round = (Round){0};
        }
        if (step == STEP_MORE || step == STEP_ANEW || task->evicted)
            return false;
        end_batch(round, step);
    }
    if (task->evicted || stop_is_raised(task->stop))
        return false;
    if (round->failed)
        back_off(task, round);
    else
        task->delays.failures = 0;
    if (round->disabled)
        log_line(LOG_WARNING,
                 "it is now disabled, and keeps its backlog until walroute.enable_endpoint");
    return true;
}
