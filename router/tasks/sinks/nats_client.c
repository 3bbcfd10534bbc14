/* Connecting to NATS. The library has two threads for each connection, so emitters share one. */
#include "tasks/sinks/nats_client.h"

#include <pthread.h>
#include <stdio.h>
#include <utlist.h>

#include "base/address.h"
#include "base/buffer.h"

#define MOST_SERVERS 32
#define PING_MS 500
#define GRACE_MS 500
#define REMARK_BYTES 256

struct NatsClient {
    Destination destination;
    const Stop *stop; /* which stands for the database */
    int users;
    bool is_connecting;
    bool is_lost; /* noted by a user, since asking the connection waits for whoever writes to it */
    natsConnection *connection; /* NULL if it could not connect, and then `error` says why */
    Error error;
    VECTOR(natsSubscription *) ended; /* and not yet safe to free */
    NatsClient *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for all clients */
static pthread_cond_t connected = PTHREAD_COND_INITIALIZER;
static NatsClient *clients;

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
static natsConnection *connect_in_time(const SinkContext *context, Error *error)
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

static bool suits(const NatsClient *client, const SinkContext *context)
{
    return client->stop == context->stop &&
           destination_equal(&client->destination, context->destination) &&
           (client->is_connecting || (client->connection && !client->is_lost));
}

NatsClient *nats_client_join(const SinkContext *context, natsConnection **connection, Error *error)
{
    NatsClient *client;
    bool was_there;

    pthread_mutex_lock(&lock);
    for (client = clients; client && !suits(client, context);)
        client = client->next;
    if ((was_there = client != NULL)) {
        client->users++;
        while (client->is_connecting)
            pthread_cond_wait(&connected, &lock);
    } else {
        client = memory_zeroed(sizeof(NatsClient));
        *client = (NatsClient){.destination = destination_copy(context->destination),
                               .stop = context->stop,
                               .users = 1,
                               .is_connecting = true};
        LL_PREPEND(clients, client);
        pthread_mutex_unlock(&lock);
        *connection = connect_in_time(context, &client->error);
        pthread_mutex_lock(&lock);
        client->connection = *connection;
        client->is_connecting = false;
        pthread_cond_broadcast(&connected);
    }
    pthread_mutex_unlock(&lock);
    if (was_there && client->connection && natsConnection_IsClosed(client->connection)) {
        nats_client_leave(client, NULL, false);
        return nats_client_join(context, connection, error);
    }
    if ((*connection = client->connection))
        return client;
    *error = client->error;
    nats_client_leave(client, NULL, false);
    return NULL;
}

/*
 * Before 3.6.1, the library's reading thread crashes if a subscription is freed just as it has
 * found a message for it. So one is freed only once that thread has read a later answer, or has
 * ended.
 */
void nats_client_leave(NatsClient *client, natsSubscription *subscription, bool has_failed)
{
    bool is_last, is_lost;

    if (!client)
        return;
    if (subscription)
        natsSubscription_Unsubscribe(subscription);
    if (has_failed && natsConnection_FlushTimeout(client->connection, PING_MS) == NATS_OK) {
        natsSubscription_Destroy(subscription);
        subscription = NULL;
    } else if (has_failed)
        natsConnection_Close(client->connection);
    is_lost = natsConnection_IsClosed(client->connection);
    pthread_mutex_lock(&lock);
    client->is_lost |= is_lost;
    if (subscription)
        VECTOR_ADD(client->ended) = subscription;
    if ((is_last = --client->users == 0))
        LL_DELETE(clients, client);
    pthread_mutex_unlock(&lock);
    if (!is_last)
        return;
    natsConnection_Close(client->connection);
    for (size_t i = 0; i < client->ended.count; i++)
        natsSubscription_Destroy(client->ended.items[i]);
    free((void *)client->ended.items);
    natsConnection_Destroy(client->connection);
    destination_free(&client->destination);
    free(client);
}
