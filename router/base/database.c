/* Running queries over libpq without blocking, so that a stop or a hook can end the wait. */
#include "base/database.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/dial.h"

#define CHECK_EVERY_MS 200
#define CANCEL_WAIT_MS 1000
#define MAX_PARAMETERS 16

struct Db {
    PGconn *connection;
    const Stop *stop;
    DbPulse *pulse;
    DbWaitHook hook;
    void *hook_context;
    bool has_stray_cancel;
    VECTOR(const char *) prepared;
    Buffer transaction_settings;
    Buffer error_detail;
    Buffer error_context;
    Buffer error_position;
};

static atomic_int slow_queries;

bool db_any_is_slow(void)
{
    return slow_queries > 0;
}

bool db_lost(const Db *db, Error *error)
{
    return dial_take_error(db->connection, error);
}

bool db_refused_as_standby(const Error *error)
{
    return dial_reached_only_standbys(error);
}

Db *db_connect(const DbTarget *target, Error *error)
{
    const char *kind = target->primary_only    ? "primary"
                       : target->writable_only ? "read-write"
                                               : NULL;
    PGconn *connection = dial(&(DialTarget){.dbname = target->dbname,
                                            .application_name = target->application_name,
                                            .server_kind = kind,
                                            .replication = target->replication},
                              target->stop, error);
    Db *db;

    if (!connection)
        return NULL;
    db = memory_zeroed(sizeof(Db));
    db->connection = connection;
    db->stop = target->stop;
    db->pulse = target->pulse;
    return db;
}

bool db_goes_without_preferred_tls(const Db *db)
{
    PQconninfoOption *options = PQconninfo(db->connection);
    bool preferred = false;

    for (const PQconninfoOption *option = options; option && option->keyword; option++)
        preferred |= strcmp(option->keyword, "sslmode") == 0 && option->val &&
                     strcmp(option->val, "prefer") == 0;
    PQconninfoFree(options);
    return preferred && *PQhostaddr(db->connection) && !PQsslInUse(db->connection) &&
           !PQgssEncInUse(db->connection);
}

void db_close(Db *db)
{
    if (!db)
        return;
    PQfinish(db->connection);
    free((void *)db->prepared.items);
    buffer_free(&db->transaction_settings);
    buffer_free(&db->error_detail);
    buffer_free(&db->error_context);
    buffer_free(&db->error_position);
    free(db);
}

void db_set_wait_hook(Db *db, DbWaitHook hook, void *context)
{
    db->hook = hook;
    db->hook_context = context;
}

void db_set_stop(Db *db, const Stop *stop)
{
    db->stop = stop;
}

/* A server says nothing to an idle connection but that it is closing it. */
bool db_is_alive(const Db *db)
{
    struct pollfd socket = {PQsocket(db->connection), POLLIN, 0};

    return !db->has_stray_cancel && poll(&socket, 1, 0) == 0;
}

/* A query is read to its end, so a server that said why it was hanging up has done so too. */
bool db_has_ended(const Db *db)
{
    return PQstatus(db->connection) != CONNECTION_OK;
}

PGconn *db_connection(const Db *db)
{
    return db->connection;
}

static void send_cancel(void *cancel)
{
    char ignored[128];

    PQcancel(cancel, ignored, sizeof(ignored));
}

static void free_cancel(void *cancel)
{
    PQfreeCancel(cancel);
}

/* PQcancel waits for the server to hang up, which a frozen one never does. */
static void cancel_query(Db *db)
{
    PGcancel *cancel = PQgetCancel(db->connection);
    BlockingCall call = {
        .work = send_cancel, .discard = free_cancel, .context = cancel, .grace_ms = CANCEL_WAIT_MS};

    if (cancel && stop_run(NULL, call))
        free_cancel(cancel);
    else
        db->has_stray_cancel = true;
}

static void count_waiting(const Db *db, int change)
{
    if (!db->pulse)
        return;
    if (change < 0 || db->pulse->waiting == 0)
        db->pulse->since_ms = clock_ms();
    db->pulse->waiting += change;
}

int64_t db_silence_ms(const DbPulse *pulse)
{
    return pulse->waiting ? clock_ms() - pulse->since_ms : 0;
}

/* A stop lets a quick query finish, so that stopping cleanly can itself use the database. */
static bool wait_for_result(Db *db, bool *slow, Error *error)
{
    int64_t checked_ms = clock_ms();

    for (;;) {
        int unsent = PQflush(db->connection);
        struct pollfd socket = {PQsocket(db->connection), unsent ? POLLIN | POLLOUT : POLLIN, 0};

        if (unsent < 0)
            return db_lost(db, error);
        if (!unsent && !PQisBusy(db->connection))
            return true;
        stop_poll(NULL, &socket, 1, CHECK_EVERY_MS);
        if (!PQconsumeInput(db->connection))
            return db_lost(db, error);
        if (!clock_every(&checked_ms, CHECK_EVERY_MS))
            continue;
        slow_queries += !*slow;
        *slow = true;
        if (stop_is_raised(db->stop))
            error_stopped(error);
        else if (!db->hook || db->hook(db->hook_context, error))
            continue;
        cancel_query(db);
        return false;
    }
}

static void keep_field(Buffer *kept, const PGresult *result, int field)
{
    const char *text = PQresultErrorField(result, field);

    buffer_truncate(kept, 0);
    buffer_append_text(kept, text ? text : "");
}

const char *db_error_detail(const Db *db)
{
    return buffer_text(&db->error_detail);
}

const char *db_error_context(const Db *db)
{
    return buffer_text(&db->error_context);
}

long db_error_position(const Db *db)
{
    return strtol(buffer_text(&db->error_position), NULL, 10);
}

/* The detail and context stay out of the error: they can quote a payload. */
static void take_error(Db *db, const PGresult *result, Error *error)
{
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

    keep_field(&db->error_detail, result, PG_DIAG_MESSAGE_DETAIL);
    keep_field(&db->error_context, result, PG_DIAG_CONTEXT);
    keep_field(&db->error_position, result, PG_DIAG_STATEMENT_POSITION);
    if (!sqlstate) {
        db_lost(db, error);
        return;
    }
    error_set(error, ERROR_TRANSIENT, "%s", PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
    snprintf(error->sqlstate, sizeof(error->sqlstate), "%s", sqlstate);
    if (hint)
        error_hint(error, "%s", hint);
}

/* Returns the last result of what was just sent. */
static PGresult *collect(Db *db, bool sent, Error *error)
{
    PGresult *last = NULL;
    Error later;
    bool slow = false;
    bool failed = !sent && !db_lost(db, error);

    count_waiting(db, 1);
    while (sent) {
        PGresult *result;

        if (!wait_for_result(db, &slow, failed ? &later : error)) {
            failed = true;
            break;
        }
        if (!(result = PQgetResult(db->connection)))
            break;
        PQclear(last);
        last = result;
        if (PQresultStatus(result) == PGRES_COPY_BOTH || PQresultStatus(result) == PGRES_COPY_IN)
            break;
        if (PQresultStatus(result) == PGRES_FATAL_ERROR && !failed) {
            take_error(db, result, error);
            failed = true;
        }
    }
    count_waiting(db, -1);
    slow_queries -= slow;
    if (!failed)
        return last;
    PQclear(last);
    return NULL;
}

static PGresult *run_query(Db *db, const char *sql, int count, const char *const *values,
                           Error *error)
{
    if (db->hook && !db->hook(db->hook_context, error))
        return NULL;
    return collect(db,
                   count == 0
                       ? PQsendQuery(db->connection, sql)
                       : PQsendQueryParams(db->connection, sql, count, NULL, values, NULL, NULL, 0),
                   error);
}

void db_set_transaction_settings(Db *db, const char *statements)
{
    buffer_truncate(&db->transaction_settings, 0);
    buffer_append_text(&db->transaction_settings, statements);
}

bool db_begin(Db *db, Error *error)
{
    Buffer sql = {0};
    bool ok;

    buffer_printf(&sql, "BEGIN ISOLATION LEVEL READ COMMITTED; %s",
                  buffer_text(&db->transaction_settings));
    ok = db_done(run_query(db, sql.data, 0, NULL, error));
    buffer_free(&sql);
    return ok;
}

PGresult *db_query(Db *db, const char *sql, int count, const char *const *values, Error *error)
{
    PGresult *result;
    Error ignored;

    if (count == 0 || !db->transaction_settings.length ||
        PQtransactionStatus(db->connection) != PQTRANS_IDLE)
        return run_query(db, sql, count, values, error);
    result = db_begin(db, error) ? run_query(db, sql, count, values, error) : NULL;
    if (result && db_done(run_query(db, "COMMIT", 0, NULL, error)))
        return result;
    PQclear(result);
    if (PQtransactionStatus(db->connection) == PQTRANS_INERROR)
        db_done(run_query(db, "ROLLBACK", 0, NULL, &ignored));
    return NULL;
}

bool db_finish(Db *db, Error *error)
{
    return db_done(collect(db, true, error));
}

/* Returns its number, or -1. A try that was given up may have worked, so it uses up a number too.
 */
static int prepare(Db *db, const char *name, const char *sql, Error *error)
{
    int number = 0;

    for (; number < (int)db->prepared.count; number++)
        if (memory_same_text(db->prepared.items[number], name))
            return number;
    VECTOR_ADD(db->prepared) = NULL;
    if (!db_done(
            collect(db, PQsendPrepare(db->connection, DB_NUMBER(number), sql, 0, NULL), error)))
        return -1;
    db->prepared.items[number] = name;
    return number;
}

PGresult *db_query_prepared(Db *db, const char *name, const char *sql, int count,
                            const char *const *values, const int *lengths, Error *error)
{
    int formats[MAX_PARAMETERS] = {0}, number;

    for (int i = 0; lengths && i < count && i < MAX_PARAMETERS; i++)
        formats[i] = lengths[i] > 0;
    if ((db->hook && !db->hook(db->hook_context, error)) ||
        (number = prepare(db, name, sql, error)) < 0)
        return NULL;
    return collect(
        db,
        PQsendQueryPrepared(db->connection, DB_NUMBER(number), count, values, lengths, formats, 0),
        error);
}

const char *db_format_number(char text[24], int64_t value)
{
    snprintf(text, 24, "%" PRId64, value);
    return text;
}

bool db_done(PGresult *result)
{
    bool done = result != NULL;

    PQclear(result);
    return done;
}

bool db_answer(PGresult *result, bool *answer)
{
    *answer = result && PQntuples(result) > 0 && db_bool(result, 0, 0);
    return db_done(result);
}

int64_t db_int(const PGresult *result, int row, int column)
{
    return strtoll(PQgetvalue(result, row, column), NULL, 10);
}

bool db_bool(const PGresult *result, int row, int column)
{
    return *PQgetvalue(result, row, column) == 't';
}

static bool take_notifications(const Db *db)
{
    bool any = false;

    for (PGnotify *notification; (notification = PQnotifies(db->connection)); any = true)
        PQfreemem(notification);
    return any;
}

bool db_wait_for_notification(Db *db, int64_t timeout_ms, Error *error)
{
    struct pollfd socket = {PQsocket(db->connection), POLLIN, 0};

    if (take_notifications(db))
        return true;
    stop_poll(db->stop, &socket, 1, timeout_ms);
    if (!PQconsumeInput(db->connection))
        return db_lost(db, error);
    take_notifications(db);
    return true;
}
