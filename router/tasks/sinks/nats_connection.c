/* The options of a connection to NATS, and connecting within its time-out. */
#include "tasks/sinks/nats_connection.h"

#include <stdio.h>

#include "base/address.h"
#include "base/buffer.h"

#define MOST_SERVERS 32
#define GRACE_MS 500
#define REMARK_BYTES 256

typedef struct Servers {
    Buffer urls[MOST_SERVERS];
    int count;
} Servers;

static void free_servers(Servers *servers)
{
    while (servers->count > 0)
        buffer_free(&servers->urls[--servers->count]);
}

static bool split_servers(const char *url, Servers *servers, Error *error)
{
    const char *rest = strstr(url, "://") + 3;
    int scheme_length = (int)(rest - url);
    bool ok = !strpbrk(rest, "/@?# ");

    for (size_t length; ok; rest += length + 1) {
        char *host = NULL;
        int port = 4222;

        length = strcspn(rest, ",");
        ok = servers->count < MOST_SERVERS && address_split(rest, length, &host, &port) && *host;
        free(host);
        if (ok)
            buffer_printf(&servers->urls[servers->count++], "%.*s%.*s", scheme_length, url,
                          (int)length, rest);
        if (ok && !rest[length])
            return true;
    }
    error_set(error, ERROR_USAGE, "the URL must be nats://host:port,... or tls://host:port,...");
    return error_hint(error, "A user and a password have settings of their own.");
}

bool nats_check(const Destination *destination, Error *error)
{
    Servers servers = {0};
    bool ok = split_servers(destination->url, &servers, error);

    free_servers(&servers);
    return ok;
}

/* Without one, the library prints to stderr. We ask the connection for its last error instead. */
static void ignore_error(natsConnection *connection, natsSubscription *subscription,
                         natsStatus status, void *unused)
{
    (void)connection, (void)subscription, (void)status, (void)unused;
}

static natsStatus set_servers(natsOptions *options, const char *url)
{
    Servers servers = {0};
    const char *urls[MOST_SERVERS];
    Error ignored;
    natsStatus status;

    split_servers(url, &servers, &ignored);
    for (int i = 0; i < servers.count; i++)
        urls[i] = servers.urls[i].data;
    status = natsOptions_SetServers(options, urls, servers.count);
    free_servers(&servers);
    return status;
}

/* The library puts these between the quotes of its JSON as they are. */
static const char *escape(Buffer *buffer, const char *text)
{
    buffer_append_json(buffer, text);
    buffer_truncate(buffer, buffer->length - 1);
    return buffer->data + 1;
}

static natsStatus set_login(natsOptions *options, const char *user, const char *password)
{
    Buffer name = {0}, secret = {0};
    natsStatus status =
        user ? natsOptions_SetUserInfo(options, escape(&name, user), escape(&secret, password))
             : natsOptions_SetToken(options, escape(&secret, password));

    buffer_free(&name);
    buffer_free(&secret);
    return status;
}

/* If the library reconnected by itself, it would go on after what the old connection lost. */
static natsStatus configure(natsOptions *options, const SinkContext *context)
{
    const Destination *destination = context->destination;
    const char *user = destination_option(destination, "user");
    const char *password = destination_option(destination, "password");
    const char *credentials = destination_option(destination, "credentials-file");
    const char *authorities = destination_option(destination, "ca-file");
    natsStatus status = set_servers(options, destination->url);

    natsOptions_SetName(options, "walroute");
    natsOptions_SetAllowReconnect(options, false);
    natsOptions_SetErrorHandler(options, ignore_error, NULL);
    natsOptions_SetTimeout(options, context->timeout_ms);
    natsOptions_SetWriteDeadline(options, context->timeout_ms);
    if (!status && (authorities || strncmp(destination->url, "tls:", 4) == 0))
        status = natsOptions_SetSecure(options, true);
    if (!status && authorities)
        status = natsOptions_LoadCATrustedCertificates(options, authorities);
    if (!status && password)
        status = set_login(options, user, password);
    if (!status && credentials)
        status = natsOptions_SetUserCredentialsFromFiles(options, credentials, NULL);
    return status;
}

/* The library keeps its text for each thread, and starts it with a source file, in brackets. */
static void describe(natsConnection *connection, natsStatus status, char remark[REMARK_BYTES])
{
    const char *text = nats_GetLastError(NULL);
    const char *after_place = text ? strstr(text, "): ") : NULL;
    const char *last = NULL;

    if (connection && natsConnection_GetLastError(connection, &last) && last && *last)
        snprintf(remark, REMARK_BYTES, "%s", last);
    else
        snprintf(remark, REMARK_BYTES, "%s",
                 after_place ? after_place + 3 : natsStatus_GetText(status));
}

bool nats_fail(const SinkContext *context, natsConnection *connection, const char *what,
               natsStatus status, Error *error)
{
    char remark[REMARK_BYTES];

    describe(connection, status, remark);
    return sink_fail(context, error, "%s: %s", what, remark);
}

typedef struct Attempt {
    natsOptions *options;
    natsConnection *connection;
    char remark[REMARK_BYTES];
} Attempt;

static void make_attempt(void *context)
{
    Attempt *attempt = context;
    natsStatus status = natsConnection_Connect(&attempt->connection, attempt->options);

    if (status)
        describe(NULL, status, attempt->remark);
    if (status == NATS_SSL_ERROR &&
        strstr(attempt->remark, "(null)")) /* OpenSSL had no complaint */
        snprintf(attempt->remark, REMARK_BYTES, "the server did not finish the TLS handshake");
    nats_ReleaseThreadMemory();
}

static void free_attempt(void *context)
{
    Attempt *attempt = context;

    natsConnection_Destroy(attempt->connection);
    natsOptions_Destroy(attempt->options);
    free(attempt);
}

/*
 * The library gives each server the time-out, but waits for ever in a TLS handshake. So it is
 * interrupted, at no multiple of the time-out, or that would strike as the next server is tried.
 */
natsConnection *nats_connect(const SinkContext *context, Error *error)
{
    Attempt *attempt = memory_zeroed(sizeof(Attempt));
    int64_t interrupt_ms = context->timeout_ms * 3 / 2;
    BlockingCall call = {.work = make_attempt,
                         .discard = free_attempt,
                         .context = attempt,
                         .grace_ms = context->stop ? GRACE_MS : MOST_SERVERS * interrupt_ms,
                         .interrupt_ms = interrupt_ms};
    natsStatus status = natsOptions_Create(&attempt->options);
    natsConnection *connection;

    if (status || (status = configure(attempt->options, context)))
        describe(NULL, status, attempt->remark);
    else if (!stop_run(context->stop, call)) {
        sink_fail(context, error, "could not connect to NATS: no answer");
        return NULL;
    }
    if (!(connection = attempt->connection))
        sink_fail(context, error, "could not connect to NATS: %s", attempt->remark);
    attempt->connection = NULL;
    free_attempt(attempt);
    return connection;
}
