/* The steps of upkeep, and the loop that runs each when its time has come. */
#include "daemon/upkeep.h"

#include <pthread.h>
#include <stdio.h>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "daemon/checks.h"
#include "daemon/passes.h"
#include "daemon/restore.h"

/* The checks are also made as soon as the server's settings or walroute's versions change. */
#define CHECKS_EVERY_MS 120000

/* With more than either of these, periods grow in proportion, so that idle ones cost little. */
#define DATABASES_AT_FULL_SPEED 12
#define STREAMS_AT_FULL_SPEED 250
#define MOST_SLOWDOWN 4

#define LONGEST_BACKOFF_MS 10000

static atomic_int databases_in_upkeep;

typedef enum LoopKind {
    QUICK,
    SLOW,
    LOOP_COUNT
} LoopKind;

typedef struct Loop {
    Upkeep *upkeep;
    LoopKind kind;
    bool started;
    pthread_t thread;
} Loop;

struct Upkeep {
    UpkeepParts parts;
    Loop loops[LOOP_COUNT];
    Passes *passes;
    char checked[128]; /* what _check_in() said before the last checks */
    int64_t checked_ms;
    _Atomic int64_t streams;
    int64_t started_ms;
    int64_t partition_failure_logged_ms;
    atomic_bool ended_session;
    Error why_ended;
};

/* One call of a step. */
typedef struct StepCall {
    Upkeep *upkeep;
    Db *db;
    int64_t pause_ms; /* until the next call; the step may change it */
} StepCall;

/* It has either `work` or `sql`. If that returns a number, it is the pause in milliseconds. */
typedef struct Step {
    const char *name;
    LoopKind kind;
    int64_t every_ms;
    const char *sql;
    bool (*work)(StepCall *call, Error *error);
} Step;

/* For a slow step, which does not come right after the checks, and so looks for a restore itself.
 */
#define CALL(function) .sql = "SELECT walroute." function "() FROM walroute._check_in()"

/* The checks are here because the main loop may be the one waiting for itself as a standby. */
static bool check_server(StepCall *call, Error *error)
{
    Upkeep *upkeep = call->upkeep;
    PGresult *row = db_query_prepared(call->db, "check in", "SELECT * FROM walroute._check_in()", 0,
                                      NULL, NULL, error);
    char seen[sizeof(upkeep->checked)];
    Error unfit;

    if (!row) {
        /* The checks can say what is wrong, such as that walroute has been dropped. */
        if (!db_was_busy(error) && !error_is(error, RESTORE_SQLSTATE) && !db_has_ended(call->db) &&
            !checks_allow_router(call->db, &unfit) && unfit.kind == ERROR_SETUP)
            *error = unfit;
        return false;
    }
    snprintf(seen, sizeof(seen), "%s", PQgetvalue(row, 0, 0));
    upkeep->streams = db_int(row, 0, 1);
    PQclear(row);
    if (strcmp(seen, upkeep->checked) == 0 && clock_ms() - upkeep->checked_ms < CHECKS_EVERY_MS)
        return true;
    if (!checks_allow_router(call->db, error))
        return false;
    memcpy(upkeep->checked, seen, sizeof(seen));
    upkeep->checked_ms = clock_ms();
    return true;
}

static bool poll_tasks(StepCall *call, Error *error)
{
    pool_tidy(call->upkeep->parts.task_pool);
    return scheduler_poll(call->upkeep->parts.tasks, call->db, error);
}

/* Each is a transaction of its own, so a stream that is locked or broken holds up no other. */
static bool make_partitions(StepCall *call, Error *error)
{
    PGresult *missing =
        db_query_prepared(call->db, "partitions", "SELECT * FROM walroute._missing_partitions()", 0,
                          NULL, NULL, error);
    bool ok = missing != NULL;

    for (int row = 0; ok && row < PQntuples(missing); row++) {
        if (db_done(DB_QUERY(call->db, error, "SELECT walroute._make_partition($1, $2)",
                             PQgetvalue(missing, row, 0), PQgetvalue(missing, row, 1))) ||
            db_was_busy(error))
            continue;
        ok = *error->sqlstate && !db_has_ended(call->db);
        if (ok && clock_every(&call->upkeep->partition_failure_logged_ms, LONGEST_BACKOFF_MS))
            log_error(error);
    }
    PQclear(missing);
    return ok;
}

static bool make_passes(StepCall *call, Error *error)
{
    return passes_work(call->upkeep->passes, call->db, call->pause_ms, &call->pause_ms, error);
}

static bool take_pause(StepCall *call, PGresult *row)
{
    if (row && *PQgetvalue(row, 0, 0))
        call->pause_ms = db_int(row, 0, 0);
    return db_done(row);
}

/* A chunk may run the code of a table's owner, so it has a time limit. */
static bool advance_backfills(StepCall *call, Error *error)
{
    PGresult *row = db_query(call->db,
                             "SET LOCAL statement_timeout = '10s';"
                             "SELECT walroute._advance_backfills() FROM walroute._check_in()",
                             0, NULL, error);

    return take_pause(call, row);
}

/*
 * It keeps its period to find new schedules, and comes early for one that is due. Then the checks
 * have not come before it, so it looks for a restore itself.
 */
static bool advance_schedules(StepCall *call, Error *error)
{
    const char *at_work_ms = DB_NUMBER(clock_ms() - call->upkeep->started_ms);
    PGresult *row = db_query_prepared(
        call->db, "schedules", "SELECT walroute._advance_schedules($1) FROM walroute._check_in()",
        1, &at_work_ms, NULL, error);

    if (row && db_int(row, 0, 0) < call->pause_ms)
        call->pause_ms = db_int(row, 0, 0);
    return db_done(row);
}

/*
 * Steps that are due together run in this order. Partitions come before settling, since how many to
 * make is told by the ids that were taken since the last settling.
 */
static const Step steps[] = {
    {"checks", QUICK, 500, .work = check_server},
    {"tasks", QUICK, 500, .work = poll_tasks},
    {"partitions", QUICK, 500, .work = make_partitions},
    {"settling", QUICK, 500, .sql = "SELECT walroute._settle_ids()"},
    {"schedules", QUICK, 500, .work = advance_schedules},
    {"checkpoints", SLOW, 4000, CALL("_sweep_checkpoints")},
    {"purging", SLOW, 2000, CALL("_purge_destroyed")},
    {"alerts", SLOW, 2000, CALL("_announce_alerts")},
    {"samples", SLOW, 2000, CALL("_take_samples")},
    {"captures", SLOW, 4000, CALL("_tend_captures")},
    {"backfills", SLOW, 2000, .work = advance_backfills},
    {"passes", SLOW, 1000, .work = make_passes},
};

static bool call_function(const Step *step, StepCall *call, Error *error)
{
    return take_pause(call,
                      db_query_prepared(call->db, step->name, step->sql, 0, NULL, NULL, error));
}

static void end_session(Upkeep *upkeep, const Error *why)
{
    if (!atomic_exchange(&upkeep->ended_session, true))
        upkeep->why_ended = *why;
    stop_raise(upkeep->parts.session);
}

static int64_t period_ms(const Upkeep *upkeep, const Step *step)
{
    int64_t by_databases_ms = step->every_ms * databases_in_upkeep / DATABASES_AT_FULL_SPEED;
    int64_t by_streams_ms = step->every_ms * upkeep->streams / STREAMS_AT_FULL_SPEED;
    int64_t slowed_ms = by_databases_ms > by_streams_ms ? by_databases_ms : by_streams_ms;

    /* A new endpoint has to work within a second, and the poll relies on the check before it. */
    if ((step->work == check_server || step->work == poll_tasks) &&
        scheduler_allows_endpoints(upkeep->parts.tasks))
        return step->every_ms;
    if (slowed_ms > step->every_ms * MOST_SLOWDOWN)
        return step->every_ms * MOST_SLOWDOWN;
    return slowed_ms > step->every_ms ? slowed_ms : step->every_ms;
}

/* Returns the pause before its next call. Giving up on a lock is no failure. */
static int64_t do_step(Upkeep *upkeep, const Step *step, Backoff *backoff)
{
    Error error;
    StepCall call = {upkeep, pool_acquire(upkeep->parts.pool, &error), period_ms(upkeep, step)};
    bool ok =
        call.db && (step->sql ? call_function(step, &call, &error) : step->work(&call, &error));

    if (call.db)
        pool_release(upkeep->parts.pool, call.db);
    log_set_source("upkeep");
    if (ok) {
        backoff->failures = 0;
        return call.pause_ms;
    }
    if (stop_is_raised(upkeep->parts.session) || db_was_busy(&error))
        return step->every_ms;
    if (error_is(&error, RESTORE_SQLSTATE) ||
        (call.db && step->work == check_server && error.kind == ERROR_SETUP))
        end_session(upkeep, &error);
    else
        log_error(&error);
    return backoff_next_ms(backoff);
}

/* Quick steps count their pauses from the start of the round, which keeps them in order. */
static void *loop_main(void *argument)
{
    const Loop *loop = argument;
    Upkeep *upkeep = loop->upkeep;
    int64_t due_ms[COUNT_OF(steps)] = {0};
    Backoff backoffs[COUNT_OF(steps)];
    int64_t next_ms;

    log_set_source("upkeep");
    log_set_database(upkeep->parts.database);
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        backoffs[i] = (Backoff){.base_ms = 500, .max_ms = LONGEST_BACKOFF_MS};
    do {
        int64_t round_ms = clock_ms();

        next_ms = INT64_MAX;
        for (size_t i = 0; i < COUNT_OF(steps); i++) {
            if (steps[i].kind != loop->kind)
                continue;
            if (due_ms[i] <= round_ms && !stop_is_raised(upkeep->parts.session)) {
                int64_t pause_ms = do_step(upkeep, &steps[i], &backoffs[i]);

                due_ms[i] = (loop->kind == QUICK ? round_ms : clock_ms()) + pause_ms;
            }
            next_ms = due_ms[i] < next_ms ? due_ms[i] : next_ms;
        }
        pool_tidy(upkeep->parts.pool);
        next_ms -= clock_ms();
    } while (stop_sleep(upkeep->parts.session, next_ms > 0 ? next_ms : 0));
    return NULL;
}

Upkeep *upkeep_start(UpkeepParts parts)
{
    Upkeep *upkeep = memory_zeroed(sizeof(Upkeep));
    Error error;

    databases_in_upkeep++;
    upkeep->parts = parts;
    upkeep->started_ms = clock_ms();
    upkeep->passes = passes_create(parts.stats);
    for (LoopKind kind = QUICK; kind < LOOP_COUNT; kind++) {
        Loop *loop = &upkeep->loops[kind];

        *loop = (Loop){.upkeep = upkeep, .kind = kind};
        loop->started = pthread_create(&loop->thread, NULL, loop_main, loop) == 0;
        if (!loop->started) {
            error_set(&error, ERROR_TRANSIENT, "could not start a thread for upkeep");
            end_session(upkeep, &error);
        }
    }
    return upkeep;
}

void upkeep_stop(Upkeep *upkeep, Error *error)
{
    for (LoopKind kind = QUICK; kind < LOOP_COUNT; kind++)
        if (upkeep->loops[kind].started)
            pthread_join(upkeep->loops[kind].thread, NULL);
    if (upkeep->ended_session)
        *error = upkeep->why_ended;
    databases_in_upkeep--;
    passes_free(upkeep->passes);
    free(upkeep);
}
