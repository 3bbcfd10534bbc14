/*
 * An emitter commits a lease in one step, is suspended while its messages are sent, and records
 * what became of them in the next. Those that a broker's failure left unsent stay in the lease, and
 * the next try is given the same one, as is the next router. So they come again, in the same order,
 * with no attempt spent.
 *
 * A webhook that fails leaves the lease, and blame.h says what that costs it and what is sent next.
 * One that is slow to be answered lingers: it stays under way, and in its lease, while later
 * batches are sent.
 */
#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "tasks/sending.h"
#include "tasks/sinks/sender.h"

/* The most text that an emitter holds. A longer payload goes alone. */
#define PART_BYTES (2 * 1024 * 1024)

/* How often it asks whether it may send such a payload yet. */
#define LONG_POLL_MS 20

/* What became of a batch's messages is recorded at its end, so this keeps that near. */
#define MOST_SIDE_BY_SIDE 512

/* Endpoints are many, so each holds fewer, unless its concurrency needs more. */
#define MOST_FOR_ENDPOINT 64

/* Each of these keeps its batch's text. */
#define MOST_LINGERING 7

/* While its destination fails, an emitter looks for new messages no more often than this. */
#define PROBE_POLL_MS 100

/* And no less often than this while a probe hangs, for those that come with no wake-up. */
#define HANGING_PROBE_MS 5000

/* As a rule a small lease took all there was. While all of it lingers, the next look can wait. */
#define SECOND_LOOK_MS 2000

typedef enum Phase {
    PHASE_READY,
    PHASE_SENT,
    PHASE_JUDGED,
    PHASE_CLOSING,
} Phase;

typedef struct Emitter {
    Sender *sender;
    Phase phase;
    SinkBatch sent;           /* the last; its messages are those of the last of `sendings` */
    bool has_failed;          /* then one message goes first, so that no try repeats many */
    bool is_long;             /* the next payload is longer than PART_BYTES */
    Blame blame;              /* of a sink that goes by key */
    Tries tries;              /* once judged, one for each message of `sendings` */
    VECTOR(Sending) sendings; /* between batches, those with a message under way */
} Emitter;

static void free_finished(Emitter *emitter)
{
    for (size_t i = emitter->sendings.count; i-- > 0;) {
        Sending *sending = &emitter->sendings.items[i];
        const SinkBatch *sent = &sending->encoded.batch;

        if (sink_count_outcomes(sent, sent->count, OUTCOME_UNDER_WAY) > 0)
            continue;
        sending_free(sending);
        *sending = emitter->sendings.items[--emitter->sendings.count];
    }
}

static StepResult close_emitter(Task *task)
{
    Emitter *emitter = task->state;

    if (emitter->phase != PHASE_CLOSING) {
        emitter->phase = PHASE_CLOSING;
        task_suspend(task);
        sender_start(emitter->sender, NULL);
        return STEP_MORE;
    }
    task_end_long_payload(task);
    sender_free(emitter->sender);
    free_finished(emitter);
    free(emitter->sendings.items);
    free(emitter->tries.items);
    free(emitter);
    task->state = NULL;
    return STEP_DONE;
}

static bool open_emitter(TaskBatch *batch)
{
    Task *task = batch->task;
    Destination destination;
    Sender *sender;

    if (!task_use_connection(task, batch->connection, &destination)) {
        error_set(&batch->error, ERROR_SETUP, "the router has no connection named \"%s\"",
                  batch->connection);
        return error_hint(&batch->error, "Add a section [connection.%s] to its file, and reload.",
                          batch->connection);
    }
    if (!(sender = sender_create(destination, task->stop, task_notify, task, &batch->error)))
        return false;
    /* Consumers may declare endpoints, and must not reach what the file has for emitters. */
    if (is_for_endpoints(&destination) != task->is_endpoint) {
        sender_free(sender);
        error_set(&batch->error, ERROR_SETUP, "connection \"%s\" is %s for endpoints",
                  batch->connection, task->is_endpoint ? "not" : "only");
        return error_hint(&batch->error,
                          "Endpoints, and only they, need one whose url is " ENDPOINTS_URL);
    }
    task->state = memory_zeroed(sizeof(Emitter));
    ((Emitter *)task->state)->sender = sender;
    return true;
}

static void log_failures(const Tries *tries)
{
    for (const Try *try = tries->items; try < tries->items + tries->count; try++)
        if (outcome_is_failure(try->message->outcome))
            log_line(LOG_WARNING, "message %lld was not delivered: %s%s",
                     (long long)try->message_id, try->message->reason,
                     try->message->outcome == OUTCOME_REFUSED ? ""
                     : try->counts                            ? "; that spends an attempt"
                                                              : "; that spends no attempt");
}

/* Finds whose fault the failed webhooks are. If it is the destination's, the send has failed. */
static void judge(Emitter *emitter, TaskBatch *batch)
{
    Tries *tries = &emitter->tries;
    int64_t now_ms = clock_ms();
    const Try *cause;

    tries->count = 0;
    for (size_t i = 0; i < emitter->sendings.count && !batch->task->evicted; i++)
        sending_list_tries(&emitter->sendings.items[i], batch->task, tries);
    if (tries->count == 0 || batch->task->evicted)
        return;
    cause = blame_judge(&emitter->blame, tries->items, tries->count, batch->task->delays, now_ms);
    log_failures(tries);
    if (!cause)
        return;
    batch->retry_ms = emitter->blame.probe_at_ms - now_ms;
    if (emitter->sent.ok)
        emitter->sent.ok =
            sink_fail(&emitter->sender->context, &batch->error, "%s", cause->message->reason);
}

/* The end of a request that lingers wakes the task. */
static StepResult wait_for(Emitter *emitter, TaskBatch *batch, Pause pause)
{
    batch->pause = pause;
    batch->lingers = emitter->sendings.count > 0;
    return STEP_DONE;
}

static StepResult finish_send(Emitter *emitter, TaskBatch *batch)
{
    Task *task = batch->task;
    const Try *tries;
    Error error;
    bool is_unchanged =
        emitter->sendings.count == 1 && emitter->sent.count < MOST_FOR_ENDPOINT &&
        sink_count_outcomes(&emitter->sent, emitter->sent.count, OUTCOME_UNDER_WAY) ==
            db_int(emitter->sendings.items[0].rows, 0, EMIT_HELD);

    if (emitter->phase == PHASE_SENT) {
        emitter->has_failed = !emitter->sent.ok;
        if (emitter->sender->kind->by_key)
            judge(emitter, batch);
        emitter->phase = task->evicted ? PHASE_SENT : PHASE_JUDGED;
    }
    tries = emitter->tries.items;
    for (size_t i = 0; i < emitter->sendings.count && !task->evicted; i++) {
        Sending *sending = &emitter->sendings.items[i];

        if (!sending_record(sending, batch, tries, &emitter->blame, &error) && !task->evicted &&
            emitter->sent.ok) {
            emitter->sent.ok = false;
            batch->error = error;
        }
        tries = tries ? tries + sending->encoded.batch.count : NULL;
    }
    if (task->evicted)
        return STEP_MORE;
    free_finished(emitter);
    free(emitter->tries.items);
    emitter->tries = (Tries){0};
    emitter->phase = PHASE_READY;
    task_end_long_payload(task);
    if (is_unchanged && emitter->sent.ok && !emitter->blame.is_failing)
        return wait_for(emitter, batch, (Pause){0, SECOND_LOOK_MS});
    return emitter->sent.ok ? STEP_DONE : STEP_FAILED;
}

/* A batch with no messages only collects the outcomes of those that lingered. */
static StepResult begin_send(Emitter *emitter, TaskBatch *batch, SinkBatch sent)
{
    for (size_t i = 0; i < emitter->sendings.count; i++)
        emitter->sendings.items[i].recorded = 0;
    emitter->sent = sent;
    emitter->sent.secrets = batch->secrets;
    emitter->sent.error = &batch->error;
    emitter->phase = PHASE_SENT;
    task_suspend(batch->task);
    sender_start(emitter->sender, &emitter->sent);
    return STEP_MORE;
}

static void list_under_way(const Emitter *emitter, const char *group_id, Buffer *ids)
{
    for (size_t i = 0; i < emitter->sendings.count; i++)
        if (strcmp(emitter->sendings.items[i].group_id, group_id) == 0)
            sending_list_under_way(&emitter->sendings.items[i], ids);
}

static PGresult *lease(const Emitter *emitter, TaskBatch *batch, bool long_allowed, Error *error)
{
    bool by_key = emitter->sender->kind->by_key;
    bool only_one =
        emitter->has_failed || (emitter->blame.is_failing && emitter->blame.is_unavailable);
    bool as_text =
        memory_same_text(destination_option(&emitter->sender->destination, "encoding"), "text");
    int64_t most = by_key ? MOST_SIDE_BY_SIDE : batch->size;
    Buffer under_way = {0};
    PGresult *rows;

    if (batch->task->is_endpoint)
        most = MAX(MOST_FOR_ENDPOINT,
                   (int64_t)destination_number(&emitter->sender->destination, "concurrency", 0));
    list_under_way(emitter, batch->group_id, &under_way);
    rows = TASK_QUERY(
        batch->task, error, "SELECT * FROM walroute._lease_to_emit($1, $2, $3, $4, $5, $6, $7, $8)",
        batch->group_id, DB_NUMBER(most), by_key ? "t" : "f", only_one ? "t" : "f",
        DB_NUMBER(PART_BYTES), long_allowed ? "t" : "f", as_text ? "t" : "f", under_way.data);
    buffer_free(&under_way);
    return rows;
}

/* Sends the front of the lease. */
static StepResult emit_next(Emitter *emitter, TaskBatch *batch)
{
    bool is_long = emitter->is_long;
    PGresult *rows;
    Sending sending;

    if (is_long && !task_begin_long_payload(batch->task))
        return wait_for(emitter, batch, (Pause){LONG_POLL_MS, LONG_POLL_MS});
    rows = lease(emitter, batch, is_long, &batch->error);
    if (rows)
        emitter->is_long = PQntuples(rows) > 0 && PQgetisnull(rows, 0, EMIT_PAYLOAD);
    if (PQntuples(rows) == 0 || emitter->is_long) {
        task_end_long_payload(batch->task);
        if (!db_done(rows))
            return STEP_FAILED;
        if (emitter->is_long)
            return emit_next(emitter, batch);
        batch->blocked = emitter->sendings.count == 0;
        return wait_for(emitter, batch, (Pause){0, FOR_EVER_MS});
    }
    sending = sending_create(batch, rows, emitter->sender->kind->by_key);
    VECTOR_ADD(emitter->sendings) = sending;
    sending.encoded.batch.may_linger = !is_long && emitter->sendings.count <= MOST_LINGERING;
    return begin_send(emitter, batch, sending.encoded.batch);
}

/* With `only_new` and no such message, the pause lasts until one is routed. */
static StepResult emit_probes(Emitter *emitter, TaskBatch *batch, bool only_new)
{
    Buffer under_way = {0};
    PGresult *row;
    int64_t leased, wait_ms = emitter->blame.probe_at_ms - clock_ms();

    list_under_way(emitter, batch->group_id, &under_way);
    row =
        TASK_QUERY(batch->task, &batch->error, "SELECT walroute._lease_probes($1, $2, $3, $4, $5)",
                   batch->group_id, DB_NUMBER(PROBES), DB_NUMBER(MOST_SIDE_BY_SIDE),
                   only_new ? "t" : "f", under_way.data);
    buffer_free(&under_way);
    if (!row)
        return STEP_FAILED;
    leased = PQgetisnull(row, 0, 0) ? -1 : db_int(row, 0, 0);
    PQclear(row);
    if (leased > 0)
        return emit_next(emitter, batch);
    if (emitter->sendings.count > 0)
        wait_ms = HANGING_PROBE_MS;
    return wait_for(emitter, batch,
                    (Pause){wait_ms > 0 ? MIN(wait_ms, PROBE_POLL_MS) : PROBE_POLL_MS,
                            leased == 0 && wait_ms > 0 ? wait_ms : PROBE_POLL_MS});
}

static StepResult send_what_is_allowed(Emitter *emitter, TaskBatch *batch)
{
    Blame *blame = &emitter->blame;
    Allowance allowance;

    if (batch->ends_pause)
        blame->probe_at_ms = blame->new_probe_at_ms = blame->failed_probes =
            blame->failed_new_probes = 0;
    if (emitter->sender->has_outcomes)
        return begin_send(emitter, batch, (SinkBatch){.channel = batch->channel});
    allowance = blame_allowance(blame, clock_ms(), emitter->sendings.count > 0);
    if (allowance == ALLOW_NOTHING)
        return STEP_DONE;
    if (allowance == ALLOW_NEW_PROBES || allowance == ALLOW_PROBES)
        return emit_probes(emitter, batch, allowance == ALLOW_NEW_PROBES);
    return emit_next(emitter, batch);
}

/* After a wait it reads its definition again, or new messages could go to an old destination. */
static StepResult step_emitter(TaskBatch *batch)
{
    Emitter *emitter;
    int64_t wait_ms;
    StepResult step;

    if (!batch->task->state && !open_emitter(batch))
        return STEP_FAILED;
    emitter = batch->task->state;
    if (strcmp(emitter->sender->destination.name, batch->connection) != 0)
        return close_emitter(batch->task) == STEP_DONE ? STEP_ANEW : STEP_MORE;
    step = emitter->phase == PHASE_READY ? send_what_is_allowed(emitter, batch)
                                         : finish_send(emitter, batch);
    if (step == STEP_MORE)
        return step;
    if (batch->task->evicted)
        return STEP_ANEW;
    batch->undecided =
        emitter->blame.is_failing || (emitter->blame.proven == 0 && emitter->sendings.count > 0);
    wait_ms = emitter->blame.new_probe_at_ms - clock_ms();
    if (emitter->blame.is_failing && wait_ms > 0)
        batch->pause = (Pause){wait_ms, wait_ms};
    return step;
}

const TaskKind emitter_kind = {.step = step_emitter, .close = close_emitter};
