/* Telling the database which of an emitter's messages were delivered, and which have failed. */
#include "tasks/sending.h"

enum {
    FAILED_MESSAGE_ID,
    FAILED_SQLSTATE,
    FAILED_DISABLED
};

Sending sending_create(const TaskBatch *batch, PGresult *rows, bool by_key)
{
    return (Sending){.group_id = memory_copy_or_null(batch->group_id),
                     .version = batch->version,
                     .by_key = by_key,
                     .rows = rows,
                     .encoded = encode_rows(rows, batch->channel)};
}

void sending_free(Sending *sending)
{
    encoded_free(&sending->encoded);
    PQclear(sending->rows);
    free(sending->group_id);
}

void sending_list_under_way(const Sending *sending, Buffer *ids)
{
    for (int row = 0; row < sending->encoded.batch.count; row++)
        if (sending->encoded.batch.messages[row].outcome == OUTCOME_UNDER_WAY)
            buffer_add_element(ids, PQgetvalue(sending->rows, row, EMIT_MESSAGE_ID));
}

/* Of a sink that keeps the order, nothing counts after a message that is unsent. */
static int count_what_counts(const Sending *sending)
{
    const SinkBatch *sent = &sending->encoded.batch;
    int count = 0;

    while (count < sent->count &&
           (sending->by_key || sent->messages[count].outcome != OUTCOME_UNSENT))
        count++;
    return count;
}

static bool acknowledge(TaskBatch *batch, const Sending *sending, int count, Error *error)
{
    const PGresult *rows = sending->rows;
    const SinkBatch *sent = &sending->encoded.batch;
    Buffer ids = {0}; /* none: all that the lease has */
    int64_t delivered = sink_count_outcomes(sent, count, OUTCOME_DELIVERED);
    bool ok, is_idle = false;

    for (int row = 0; delivered < db_int(rows, 0, EMIT_HELD) && row < count; row++)
        if (sent->messages[row].outcome == OUTCOME_DELIVERED)
            buffer_add_element(&ids, PQgetvalue(rows, row, EMIT_MESSAGE_ID));
    ok = delivered == 0 ||
         db_answer(TASK_QUERY(batch->task, error, "SELECT walroute._emitted($1, $2, $3, $4)",
                              DB_NUMBER(batch->task->id), sending->group_id,
                              PQgetvalue(rows, 0, EMIT_LEASE_ID), ids.data),
                   &is_idle);
    if (is_idle && strcmp(sending->group_id, batch->group_id) == 0)
        batch->pause = (Pause){0, FOR_EVER_MS};
    batch->task->counters->emitted += batch->task->evicted ? 0 : (uint64_t)delivered;
    buffer_free(&ids);
    return ok;
}

/* As _not_emitted takes it. `try` is NULL for a broker, which only refuses. */
static const char *verdict_on(const Try *try, const Blame *blame)
{
    if (!try || try->message->outcome == OUTCOME_REFUSED)
        return "final";
    if (try->message->outcome == OUTCOME_UNAVAILABLE)
        return try->message->is_gone ? "gone" : "unavailable";
    return try->counts ? "counts" : blame->is_failing ? "outage" : "unproven";
}

static bool record_failures(TaskBatch *batch, const Sending *sending, const Try *tries,
                            const Blame *blame, int count, Error *error)
{
    const PGresult *rows = sending->rows;
    Buffer ids = {0}, codes = {0}, reasons = {0}, verdicts = {0};
    PGresult *dead = NULL;
    bool ok;

    for (int row = 0; row < count; row++) {
        const Outgoing *message = &sending->encoded.batch.messages[row];

        if (!outcome_is_failure(message->outcome))
            continue;
        buffer_add_element(&ids, PQgetvalue(rows, row, EMIT_MESSAGE_ID));
        buffer_add_element(&codes, message->sqlstate);
        buffer_add_element(&reasons, message->reason);
        buffer_add_element(&verdicts, verdict_on(tries ? &tries[row] : NULL, blame));
    }
    ok = !ids.data ||
         (dead = TASK_QUERY(batch->task, error,
                            "SELECT * FROM walroute._not_emitted($1, $2, $3, $4, $5, $6, $7)",
                            sending->group_id, PQgetvalue(rows, 0, EMIT_LEASE_ID), ids.data,
                            codes.data, reasons.data, verdicts.data, DB_NUMBER(sending->version)));
    for (int row = 0; row < PQntuples(dead); row++)
        if (db_bool(dead, row, FAILED_DISABLED))
            batch->disabled = true;
        else
            task_log_dead_letter(batch, PQgetvalue(dead, row, FAILED_MESSAGE_ID),
                                 PQgetvalue(dead, row, FAILED_SQLSTATE));
    PQclear(dead);
    buffer_free(&ids);
    buffer_free(&codes);
    buffer_free(&reasons);
    buffer_free(&verdicts);
    return ok;
}

bool sending_record(Sending *sending, TaskBatch *batch, const Try *tries, const Blame *blame,
                    Error *error)
{
    SinkBatch *sent = &sending->encoded.batch;
    int count = count_what_counts(sending);

    if (sending->recorded == 0)
        sending->recorded += acknowledge(batch, sending, count, error);
    if (sending->recorded == 1)
        sending->recorded += record_failures(batch, sending, tries, blame, count, error);
    for (int row = 0; !batch->task->evicted && row < count; row++)
        if (sent->messages[row].outcome != OUTCOME_UNDER_WAY)
            sent->messages[row] = (Outgoing){.outcome = OUTCOME_UNSENT};
    return sending->recorded == 2;
}

void sending_list_tries(const Sending *sending, Task *task, Tries *tries)
{
    const SinkBatch *sent = &sending->encoded.batch;
    size_t first = tries->count;
    bool any_failed = false;
    PGresult *known = NULL;
    Error ignored;

    for (int row = 0; row < sent->count; row++) {
        VECTOR_ADD(*tries) = (Try){.message_id = db_int(sending->rows, row, EMIT_MESSAGE_ID),
                                   .message = &sent->messages[row]};
        any_failed |= outcome_is_failure(sent->messages[row].outcome);
    }
    if (any_failed)
        known = TASK_QUERY(task, &ignored, "SELECT * FROM walroute._failed_before($1)",
                           PQgetvalue(sending->rows, 0, EMIT_LEASE_ID));
    for (int row = 0; row < PQntuples(known); row++) {
        int64_t message_id = db_int(known, row, 0);

        for (size_t i = first; i < tries->count; i++)
            tries->items[i].failed_before |= tries->items[i].message_id == message_id;
    }
    PQclear(known);
}
