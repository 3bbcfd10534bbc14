/* Checking connection settings, connecting, and explaining a refusal without its password. */
#include "base/dial.h"

#include <limits.h>

#include "base/memory.h"

/* After a stop a quick connection is still made, so that stopping cleanly can use the database. */
#define GRACE_MS 1000
#define MAX_SETTINGS 16
#define NOT_VALID "the connection settings are not valid: "

/* Each applies unless the connection string, a service file or the environment has it. */
static const char *const defaults[][2] = {
    {"connect_timeout", "5"},  {"keepalives_idle", "5"},      {"keepalives_interval", "2"},
    {"keepalives_count", "3"}, {"tcp_user_timeout", "15000"},
};

/* libpq gives no code for a failed connection, so this goes by the words. In doubt, retry. */
static const char *const lasting_refusals[] = {
    "does not exist",
    "authentication failed",
    "no password",
    "pg_hba.conf",
    "not permitted to log in",
    "permission denied for database",
    "permission denied to set",
    "unrecognized configuration parameter",
    "invalid value for parameter",
    "invalid command-line argument",
    "but SSL was required",
    "certificate verify failed",
    "does not match host name",
    "certificate file",
    "private key file",
    "channel binding",
    "GSSAPI encryption required",
};

/* It owns all that it points to, since it may outlive the caller. */
typedef struct Attempt {
    char *dbname;
    char *application_name;
    bool replication;
    const char *server_kind; /* a literal */
    PGconn *connection;
    Error error;
} Attempt;

typedef struct Settings {
    const char *keys[MAX_SETTINGS + 1];
    const char *values[MAX_SETTINGS + 1];
    int count;
} Settings;

static void add(Settings *settings, const char *key, const char *value)
{
    settings->keys[settings->count] = key;
    settings->values[settings->count++] = value;
}

bool dial_take_error(const PGconn *connection, Error *error)
{
    error_set(error, ERROR_TRANSIENT, "%s", PQerrorMessage(connection));
    /* libpq's advice comes on lines of its own. */
    for (char *from = error->message, *to = from; (*to = *from); from++) {
        if (*from == '\n')
            *to = ' ';
        to += *from != '\t';
    }
    return false;
}

/* What libpq quotes is left out: after a slip of the keyboard, any value can hold the password. */
static void explain_bad_settings(const char *said, Error *error)
{
    const char *harmless = "missing \"=\" after ";
    const char *first =
        strchr(said + (strncmp(said, harmless, strlen(harmless)) == 0 ? strlen(harmless) : 0), '"');

    if (first)
        error_set(error, ERROR_USAGE, NOT_VALID "%.*s\"...%s", (int)(first - said), said,
                  strrchr(said, '"'));
    else
        error_set(error, ERROR_USAGE, NOT_VALID "%s", said);
}

bool dial_reached_only_standbys(const Error *error)
{
    return strstr(error->message, "hot standby") || strstr(error->message, "read-only");
}

static void explain_refusal(const PGconn *connection, Error *error)
{
    const char *said = PQerrorMessage(connection);

    if (!strstr(said, "connection to server ") && !strstr(said, "could not translate host name")) {
        explain_bad_settings(said, error);
        return;
    }
    dial_take_error(connection, error);
    for (size_t i = 0; i < COUNT_OF(lasting_refusals); i++)
        if (strstr(said, lasting_refusals[i]) && !dial_reached_only_standbys(error))
            error->kind = ERROR_SETUP;
}

static bool is_number(const char *text, size_t length, long least, long most)
{
    char *end;
    long number = strtol(text, &end, 10);

    return end > text && end + strspn(end, " \t") == text + length && number >= least &&
           number <= most;
}

/* An empty item of a list stands for the default. */
static const char *fault_of_list(const char *list, bool ports)
{
    for (const char *item = list; *item; item += *item == ',') {
        size_t length = strcspn(item, ",");

        if (ports && length && !is_number(item, length, 1, 65535))
            return "must be a number from 1 to 65535";
        if (!ports && *item != '/' && *item != '@' && strcspn(item, "@=/") < length)
            return "is no host name; in a URL, write a password's @ as %40 and its / as %2F";
        item += length;
    }
    return NULL;
}

/* libpq looks at these only once it gets to a host, and then blames the server. */
static const char *fault_of(const char *key, const char *value)
{
    bool numeric = strcmp(key, "keepalives") == 0;

    for (size_t i = 0; i < COUNT_OF(defaults); i++)
        numeric |= strcmp(key, defaults[i][0]) == 0;
    if (numeric)
        return is_number(value, strlen(value), INT_MIN, INT_MAX) ? NULL : "must be a whole number";
    if (strcmp(key, "port") == 0 || strcmp(key, "host") == 0)
        return fault_of_list(value, *key == 'p');
    return strncmp(value, "password=", strlen("password=")) == 0 ? "has no value" : NULL;
}

/* Settings that are parted by commas or semicolons run into one value, which errors would quote. */
static const char *fault_of_parting(const char *key, const char *value)
{
    bool quoted =
        strcmp(key, "host") == 0 || strcmp(key, "user") == 0 || strcmp(key, "dbname") == 0;

    return quoted && strcasestr(value, "password=")
               ? "runs into a password; part settings with spaces, or in a URL with ? and &"
               : NULL;
}

static bool check_given(const PQconninfoOption *given, Error *error)
{
    for (; given && given->keyword; given++) {
        const char *fault = given->val && *given->val ? fault_of(given->keyword, given->val) : NULL;

        if (!fault && given->val)
            fault = fault_of_parting(given->keyword, given->val);
        if (fault)
            return error_set(error, ERROR_USAGE, NOT_VALID "%s %s", given->keyword, fault);
    }
    return true;
}

static const char *value_of(const PQconninfoOption *given, const char *key)
{
    for (; given && given->keyword; given++)
        if (strcmp(given->keyword, key) == 0)
            return given->val && *given->val ? given->val : NULL;
    return NULL;
}

/*
 * libpq merges a service file and the environment only on its way to connecting. An sslmode that
 * does not exist stops it right after that, and a password keeps it from the password file.
 */
static PQconninfoOption *read_given(const char *dbname)
{
    PGconn *unmade = PQconnectStartParams((const char *[]){"dbname", "sslmode", "password", NULL},
                                          (const char *[]){dbname, "none", "none", NULL}, 1);
    PQconninfoOption *given = PQconninfo(unmade);

    PQfinish(unmade);
    return given;
}

bool dial_destination(const char *dbname, DbDestination *destination)
{
    PQconninfoOption *given = read_given(dbname);
    const char *host = value_of(given, "host");
    const char *port = value_of(given, "port");
    Error ignored;
    bool known = value_of(given, "dbname") && check_given(given, &ignored);

    *destination = (DbDestination){0};
    if (known)
        *destination = (DbDestination){
            .database = memory_copy_or_null(value_of(given, "dbname")),
            .host = memory_copy_or_null(host ? host : value_of(given, "hostaddr")),
            .port = memory_copy_or_null(port ? port : "5432"),
            .address = memory_copy_or_null(value_of(given, "hostaddr")),
            .options = memory_copy_or_null(value_of(given, "options")),
        };
    PQconninfoFree(given);
    return known;
}

void dial_free_destination(DbDestination *destination)
{
    free(destination->database);
    free(destination->host);
    free(destination->port);
    free(destination->address);
    free(destination->options);
}

/* Only this blocking call of libpq's goes on to the next host after connect_timeout. */
static void make_attempt(void *context)
{
    Attempt *attempt = context;
    PQconninfoOption *given = read_given(attempt->dbname);
    Settings settings = {0};

    add(&settings, "dbname", attempt->dbname);
    for (size_t i = 0; i < COUNT_OF(defaults); i++)
        if (!value_of(given, defaults[i][0]))
            add(&settings, defaults[i][0], defaults[i][1]);
    add(&settings, "client_encoding", "UTF8");
    add(&settings, "fallback_application_name", attempt->application_name);
    add(&settings, "replication", attempt->replication ? "database" : NULL);
    add(&settings, "target_session_attrs", attempt->server_kind);
    if (check_given(given, &attempt->error)) {
        attempt->connection = PQconnectdbParams(settings.keys, settings.values, 1);
        if (PQstatus(attempt->connection) != CONNECTION_OK ||
            PQsetnonblocking(attempt->connection, 1) != 0) {
            explain_refusal(attempt->connection, &attempt->error);
            PQfinish(attempt->connection);
            attempt->connection = NULL;
        }
    }
    PQconninfoFree(given);
}

static void free_attempt(void *context)
{
    Attempt *attempt = context;

    PQfinish(attempt->connection);
    free(attempt->dbname);
    free(attempt->application_name);
    free(attempt);
}

PGconn *dial(const DialTarget *target, const Stop *stop, Error *error)
{
    Attempt *attempt = memory_zeroed(sizeof(Attempt));
    BlockingCall call = {
        .work = make_attempt, .discard = free_attempt, .context = attempt, .grace_ms = GRACE_MS};
    PGconn *connection;

    attempt->dbname = memory_copy_or_null(target->dbname);
    attempt->application_name = memory_copy_or_null(target->application_name);
    attempt->replication = target->replication;
    attempt->server_kind = target->server_kind;
    if (!stop)
        make_attempt(attempt);
    else if (!stop_run(stop, call)) {
        error_stopped(error);
        return NULL;
    }
    if (!(connection = attempt->connection))
        *error = attempt->error;
    attempt->connection = NULL;
    free_attempt(attempt);
    return connection;
}
