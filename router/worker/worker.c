/* The loop of `consume`. */
#include "worker/worker.h"

#include <stdio.h>
#include <sys/param.h>

#include "cli/report.h"
#include "worker/deadlines.h"
#include "worker/executor.h"
#include "worker/instance.h"

#define LEASE_ID_SIZE 37
#define NOTHING_IS_DUE_MS 1000
#define LOST_LEASE "warning: lease %s is finished, or expired"

/* An outcome that the server does not have yet. */
typedef struct Report {
    char lease_id[LEASE_ID_SIZE];
    Buffer json;
} Report;

typedef struct Worker {
    const WorkerPlan *plan;
    Deadlines deadlines;
    Instance instance;
    ExecutorShared shared;
    Executor *executors;
    VECTOR(Report) reports;
    int64_t running;
    bool alone; /* the last message taken must have the process to itself */
    int64_t messages_left;
    Error impossible; /* why a handler could not work; until then its message is empty */
} Worker;

static bool is_stopping(const Worker *worker)
{
    return stop_is_raised(worker->deadlines.stopping);
}

static bool has_work(const Worker *worker)
{
    return worker->running > 0 || worker->reports.count > 0;
}

static bool is_drained(const Worker *worker)
{
    return (is_stopping(worker) || worker->messages_left == 0) && !has_work(worker);
}

/* One that has a connection comes first, since the server may allow no more. */
static Executor *executor_for_more(const Worker *worker)
{
    Executor *found = NULL;

    if (is_stopping(worker) || worker->messages_left == 0 ||
        worker->instance.state != INSTANCE_JOINED || (worker->alone && worker->running > 0))
        return NULL;
    for (int64_t i = 0; i < worker->plan->concurrency; i++)
        if (executor_is_free(&worker->executors[i]) && (!found || worker->executors[i].link.db))
            found = &worker->executors[i];
    return found;
}

/* When there is a call to make even if no executor is free. */
static int64_t reports_due_ms(const Worker *worker)
{
    int64_t due_ms = worker->reports.count > 0 ? 0 : worker->instance.renew_ms;

    for (int64_t i = 0; i < worker->plan->concurrency; i++)
        due_ms = MIN(due_ms, executor_due_ms(&worker->executors[i]));
    return due_ms;
}

/* Turns jobs into reports: those that have ended, or all, which the caller has interrupted. */
static void collect_jobs(Worker *worker, bool all)
{
    for (int64_t i = 0; i < worker->plan->concurrency; i++) {
        Executor *executor = &worker->executors[i];
        Report report = {0};

        if (executor_is_free(executor) || !(all || executor->ended))
            continue;
        snprintf(report.lease_id, sizeof(report.lease_id), "%s", job_lease_id(&executor->job));
        executor_end(executor, &report.json);
        worker->running--;
        if (report.json.length > 0)
            VECTOR_ADD(worker->reports) = report;
        if (executor->outcome == JOB_IMPOSSIBLE) {
            worker->impossible = executor->job.failure;
            stop_raise(worker->deadlines.stopping);
        }
    }
}

static void write_reports(Worker *worker, Buffer *json, int64_t now_ms)
{
    for (size_t i = 0; i < worker->reports.count; i++)
        buffer_printf(json, ",%s", worker->reports.items[i].json.data);
    for (int64_t i = 0; i < worker->plan->concurrency; i++)
        if (executor_plan_extension(&worker->executors[i], now_ms))
            buffer_printf(json, ",{\"lease_id\": \"%s\", \"action\": \"extend\"}",
                          job_lease_id(&worker->executors[i].job));
    buffer_append_text(json, json->length > 0 ? "]" : ",]");
    json->data[0] = '[';
}

/* A lost lease is no reason to stop: its messages have gone to another worker. */
static void take_answer(Worker *worker, const PGresult *answer, int64_t asked_ms)
{
    const char *lost = PQgetvalue(answer, 0, RECEIVED_LOST);
    const char *busy = PQgetvalue(answer, 0, RECEIVED_BUSY);
    size_t kept = 0;

    for (size_t i = 0; i < worker->reports.count; i++) {
        Report *report = &worker->reports.items[i];

        if (strstr(lost, report->lease_id))
            report_line(LOST_LEASE, report->lease_id);
        if (strstr(busy, report->lease_id))
            worker->reports.items[kept++] = *report;
        else
            buffer_free(&report->json);
    }
    worker->reports.count = kept;
    for (int64_t i = 0; i < worker->plan->concurrency; i++)
        if (executor_take_answer(&worker->executors[i], lost, busy, asked_ms))
            report_line(LOST_LEASE, job_lease_id(&worker->executors[i].job));
    instance_renewed(&worker->instance, db_bool(answer, 0, RECEIVED_IS_INSTANCE));
}

/* Takes a job for the executor, unless that is NULL. `wait_ms` is the time until the next is due.
 */
static bool call_poll(Worker *worker, Executor *executor, int64_t *wait_ms, Error *error)
{
    Instance *instance = &worker->instance;
    int64_t most = executor ? MIN(worker->plan->messages_per_job, worker->messages_left) : 0;
    int64_t asked_ms = clock_ms();
    Buffer reports = {0};
    PGresult *answer;

    write_reports(worker, &reports, asked_ms);
    answer =
        LINK_QUERY(&instance->link, error, worker->plan->poll_sql, instance_stream(instance),
                   instance->group, reports.data, DB_NUMBER(most), instance->lease, instance->name);
    buffer_free(&reports);
    if (!answer)
        return false;
    take_answer(worker, answer, asked_ms);
    if (executor && db_int(answer, 0, RECEIVED_WAIT_MS) < NOTHING_IS_DUE_MS)
        *wait_ms = MIN(*wait_ms, db_int(answer, 0, RECEIVED_WAIT_MS));
    if (!executor || PQgetisnull(answer, 0, RECEIVED_LEASE_ID))
        return db_done(answer);
    worker->messages_left -= PQntuples(answer);
    worker->alone = db_bool(answer, 0, RECEIVED_ALONE);
    worker->running++;
    worker->shared.lease_ms = instance->lease_ms;
    executor_start(executor, answer, asked_ms);
    return true;
}

static bool step(Worker *worker, Error *error)
{
    Instance *instance = &worker->instance;
    int64_t wait_ms = worker->plan->poll_ms;
    Executor *executor;

    worker->deadlines.has_work = true; /* the call may bring some */
    collect_jobs(worker, false);
    if (is_drained(worker))
        return true;
    if (!link_connect(&instance->link, error) ||
        (!is_stopping(worker) && !instance_join(instance, error)))
        return false;
    executor = executor_for_more(worker);
    if ((executor || reports_due_ms(worker) <= clock_ms()) &&
        !call_poll(worker, executor, &wait_ms, error))
        return false;
    instance->link.backoff.failures = 0;
    wait_ms = MIN(wait_ms, reports_due_ms(worker) - clock_ms());
    if (!is_drained(worker))
        link_wait(&instance->link, worker->shared.event,
                  is_stopping(worker) ? worker->deadlines.silence : worker->deadlines.stopping,
                  is_stopping(worker) ? wait_ms : MIN(wait_ms, instance->join_ms - clock_ms()));
    return !stop_is_raised(worker->deadlines.silence) || error_stopped(error);
}

static bool work_until_drained(Worker *worker, Error *error)
{
    while (!is_drained(worker)) {
        bool ok = step(worker, error);

        worker->deadlines.has_work = has_work(worker);
        if (!ok && !link_recover(&worker->instance.link, error))
            return false;
    }
    *error = worker->impossible;
    return !*error->message;
}

/* After a fault that will last, or a server's silence. What cannot be handed back expires. */
static void abandon_work(Worker *worker)
{
    Error ignored;

    stop_raise(worker->deadlines.stopping);
    stop_raise(worker->deadlines.interrupt);
    collect_jobs(worker, true);
    if (has_work(worker) && (stop_is_raised(worker->deadlines.silence) ||
                             !call_poll(worker, NULL, &(int64_t){0}, &ignored)))
        report_line("warning: the server did not answer; the last messages may be delivered again");
}

static void create_executors(Worker *worker, const Invocation *call)
{
    worker->instance = instance_create(call, worker->deadlines.silence);
    worker->shared = (ExecutorShared){.handler = worker->plan->handler,
                                      .event = event_create(),
                                      .stopping = worker->deadlines.stopping,
                                      .interrupt = worker->deadlines.interrupt};
    worker->executors = memory_zeroed((size_t)worker->plan->concurrency * sizeof(Executor));
    for (int64_t i = 0; i < worker->plan->concurrency; i++)
        executor_init(&worker->executors[i], &worker->shared, call);
}

static void free_executors(Worker *worker)
{
    for (int64_t i = 0; i < worker->plan->concurrency; i++)
        link_close(&worker->executors[i].link);
    for (size_t i = 0; i < worker->reports.count; i++)
        buffer_free(&worker->reports.items[i].json);
    free(worker->reports.items);
    free(worker->executors);
    event_free(worker->shared.event);
    instance_leave(&worker->instance);
}

bool worker_run(const Invocation *call, const WorkerPlan *plan, Error *error)
{
    Worker worker = {.plan = plan, .messages_left = plan->most_messages};
    bool ok;

    if (!deadlines_start(&worker.deadlines, plan->grace_ms, error))
        return false;
    create_executors(&worker, call);
    ok = work_until_drained(&worker, error);
    abandon_work(&worker);
    free_executors(&worker);
    deadlines_end(&worker.deadlines);
    return ok;
}
