/* Takes the streams through their passes, one at a time and a batch to a call. */
#include "daemon/passes.h"

#include "base/buffer.h"
#include "base/clock.h"
#include "base/log.h"

/* A step with more to do gives way after this long, so that other steps and streams go on. */
#define STEP_SHARE_MS 10000

/* Giving up on a lock only puts work off, until every pass has had to for this long. */
#define LOCKED_OUT_MS 5000

enum {
    PASS_STREAM_ID,
    PASS_KIND,
    PASS_VERSION,
    PASS_POLL_RATE_MS
};

enum {
    STEP_NAME,
    STEP_TIMEOUT_MS
};

/* When one stream's janitor or vacuum is next due. */
typedef struct Timer {
    int64_t stream_id;
    bool is_vacuum;
    int64_t version;
    int64_t ended_ms; /* of the last pass; 0 before the first */
    int64_t due_ms;
    int64_t idle_passes;     /* in a row */
    int64_t locked_since_ms; /* 0 unless the last pass gave up on a lock */
} Timer;

typedef VECTOR(Timer) Timers;

typedef struct Pass {
    Timer *timer;
    PGresult *steps; /* NULL if no pass is under way */
    int step;
    int64_t step_began_ms;
    bool worked;
    bool met_a_lock;
    Error failure;
} Pass;

struct Passes {
    Stats *stats;
    Timers timers; /* in the order of _passes(), and only changed between two passes */
    int64_t read_due_ms;
    Pass pass;
};

Passes *passes_create(Stats *stats)
{
    Passes *passes = memory_zeroed(sizeof(Passes));

    passes->stats = stats;
    return passes;
}

void passes_free(Passes *passes)
{
    PQclear(passes->pass.steps);
    free(passes->timers.items);
    free(passes);
}

static const char *kind_of(const Timer *timer)
{
    return timer->is_vacuum ? "vacuum" : "janitor";
}

static int64_t rank(const Timer *timer)
{
    return timer->stream_id * 2 + timer->is_vacuum;
}

/* A stream that is new to this session is due at once. */
static bool read_timers(Passes *passes, Db *db, int64_t period_ms, Error *error)
{
    PGresult *rows =
        db_query_prepared(db, "passes", "SELECT * FROM walroute._passes()", 0, NULL, NULL, error);
    Timers old = passes->timers;
    size_t next = 0;

    if (!rows)
        return false;
    passes->timers = (Timers){0};
    for (int row = 0; row < PQntuples(rows); row++) {
        Timer timer = {.stream_id = db_int(rows, row, PASS_STREAM_ID),
                       .is_vacuum = strcmp(PQgetvalue(rows, row, PASS_KIND), "vacuum") == 0,
                       .version = db_int(rows, row, PASS_VERSION),
                       .due_ms = clock_ms()};

        while (next < old.count && rank(&old.items[next]) < rank(&timer))
            next++;
        if (next < old.count && rank(&old.items[next]) == rank(&timer)) {
            timer.locked_since_ms = old.items[next].locked_since_ms;
            if (old.items[next].version == timer.version)
                timer = old.items[next];
            else if ((timer.ended_ms = old.items[next].ended_ms))
                timer.due_ms = timer.ended_ms + db_int(rows, row, PASS_POLL_RATE_MS);
        }
        VECTOR_ADD(passes->timers) = timer;
    }
    free(old.items);
    passes->read_due_ms = clock_ms() + period_ms;
    return db_done(rows);
}

/* Begins the pass that is longest due. If none is, it sets *pause_ms instead. */
static bool begin_pass(Passes *passes, Db *db, int64_t period_ms, int64_t *pause_ms, Error *error)
{
    Timer *first = NULL;

    if (clock_ms() >= passes->read_due_ms && !read_timers(passes, db, period_ms, error))
        return false;
    for (size_t i = 0; i < passes->timers.count; i++)
        if (!first || passes->timers.items[i].due_ms < first->due_ms)
            first = &passes->timers.items[i];
    if (!first || first->due_ms > clock_ms()) {
        bool pass_is_next = first && first->due_ms < passes->read_due_ms;

        *pause_ms = (pass_is_next ? first->due_ms : passes->read_due_ms) - clock_ms();
        return true;
    }
    passes->pass = (Pass){.timer = first,
                          .steps = DB_QUERY(db, error, "SELECT * FROM walroute._begin_pass($1, $2)",
                                            DB_NUMBER(first->stream_id), kind_of(first)),
                          .step_began_ms = clock_ms()};
    return passes->pass.steps != NULL;
}

/* VACUUM only warns of a table that it may not touch. Before 17 there is no right to grant. */
static const char *const check_may_vacuum =
    "DO $$ BEGIN"
    " IF NOT (SELECT CASE WHEN current_setting('server_version_num')::int < 170000"
    "                     THEN pg_has_role(c.relowner, 'USAGE')"
    "                     ELSE has_table_privilege(c.oid, 'MAINTAIN') END"
    "                OR pg_has_role(d.datdba, 'USAGE') FROM pg_class c, pg_database d"
    "         WHERE c.oid = 'walroute._idempotency_key'::regclass"
    "           AND d.datname = current_database()) THEN"
    "     RAISE insufficient_privilege USING MESSAGE = 'the router may not vacuum the '"
    "         || 'idempotency keys, unless it logs in as the owner of the database';"
    " END IF; END $$";

/*
 * It waits for its lock long enough for an autovacuum to give way. Truncating the table would take
 * a lock that producers wait behind.
 */
static bool vacuum(Db *db, const char *timeout_ms, Error *error)
{
    PGresult *was = db_query(db, "SHOW lock_timeout", 0, NULL, error);
    const char *const set = "SELECT set_config('statement_timeout', $1, false),"
                            "       set_config('lock_timeout', $2, false)";
    Error later;
    bool ok = was && db_run(db, check_may_vacuum, error) &&
              db_done(DB_QUERY(db, error, set, timeout_ms, "2s")) &&
              db_run(db, "VACUUM (ANALYZE, TRUNCATE false) walroute._idempotency_key", error);

    /* With a limit of a millisecond, even lifting it can time out. */
    while (was && !db_done(DB_QUERY(db, &later, set, "0", PQgetvalue(was, 0, 0))) &&
           error_is(&later, "57014"))
        ;
    PQclear(was);
    return ok;
}

static bool run_batch(Pass *pass, Db *db, bool *more, Error *error)
{
    const char *name = PQgetvalue(pass->steps, pass->step, STEP_NAME);
    const char *timeout_ms = PQgetvalue(pass->steps, pass->step, STEP_TIMEOUT_MS);
    Buffer sql = {0};
    PGresult *batch;
    char *literal;

    if (pass->timer->is_vacuum)
        return vacuum(db, timeout_ms, error);
    if (!(literal = PQescapeLiteral(db_connection(db), name, strlen(name))))
        return db_lost(db, error);
    buffer_printf(&sql, "SET LOCAL statement_timeout = %s; SELECT * FROM walroute._do_step(%s, %s)",
                  timeout_ms, DB_NUMBER(pass->timer->stream_id), literal);
    batch = db_query(db, sql.data, 0, NULL, error);
    *more = batch && db_bool(batch, 0, 0);
    pass->worked |= batch && db_bool(batch, 0, 1);
    PQfreemem(literal);
    buffer_free(&sql);
    return db_done(batch);
}

static bool is_put_off(Pass *pass, const Error *error)
{
    Timer *timer = pass->timer;

    if (!db_was_busy(error))
        return false;
    pass->worked = pass->met_a_lock = true;
    if (!timer->locked_since_ms)
        timer->locked_since_ms = clock_ms();
    return clock_ms() - timer->locked_since_ms < LOCKED_OUT_MS;
}

/* A step that fails spoils no other. */
static bool advance(Pass *pass, Db *db, Error *error)
{
    bool more = false;

    if (!run_batch(pass, db, &more, error) && !is_put_off(pass, error)) {
        if (!*error->sqlstate || db_has_ended(db))
            return false;
        error_set(&pass->failure, ERROR_TRANSIENT, "%s: %s",
                  PQgetvalue(pass->steps, pass->step, STEP_NAME), error->message);
        log_set_source(kind_of(pass->timer));
        log_line(LOG_WARNING, "stream #%s: %s", DB_NUMBER(pass->timer->stream_id),
                 pass->failure.message);
    }
    if (!more || clock_ms() - pass->step_began_ms >= STEP_SHARE_MS) {
        pass->step++;
        pass->step_began_ms = clock_ms();
    }
    return true;
}

static bool end_pass(Passes *passes, Db *db, Error *error)
{
    Pass *pass = &passes->pass;
    Timer *timer = pass->timer;
    bool failed = *pass->failure.message != '\0';
    int64_t idle_passes = pass->worked || failed ? 0 : timer->idle_passes + 1;
    PGresult *pause = DB_QUERY(
        db, error,
        "SELECT walroute._end_pass($1, $2, nullif($3, ''), $4) FROM walroute._check_in()",
        DB_NUMBER(timer->stream_id), kind_of(timer), pass->failure.message, DB_NUMBER(idle_passes));

    if (!pause)
        return false;
    *(timer->is_vacuum ? &passes->stats->vacuum_failures : &passes->stats->janitor_failures) +=
        failed;
    timer->idle_passes = idle_passes;
    if (!pass->met_a_lock)
        timer->locked_since_ms = 0;
    timer->ended_ms = clock_ms();
    timer->due_ms = timer->ended_ms + db_int(pause, 0, 0);
    PQclear(pass->steps);
    *pass = (Pass){0};
    return db_done(pause);
}

bool passes_work(Passes *passes, Db *db, int64_t period_ms, int64_t *pause_ms, Error *error)
{
    Pass *pass = &passes->pass;

    *pause_ms = 0;
    if (!pass->steps)
        return begin_pass(passes, db, period_ms, pause_ms, error);
    return pass->step < PQntuples(pass->steps) ? advance(pass, db, error)
                                               : end_pass(passes, db, error);
}
