/*
 * The sink for NATS JetStream. A database's emitters with the same settings share a connection, and
 * one thread that works on it. That thread waits only for what stalls the server as a whole, so a
 * subject that stalls holds up no other.
 */
#include <pthread.h>
#include <uthash.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/condition.h"
#include "tasks/sinks/naming.h"
#include "tasks/sinks/nats_flight.h"
#include "tasks/sinks/schemes.h"

/* How often it looks for time-outs and the stop, while anything is under way. */
#define POLL_MS 100

/* The library would wait a millisecond for more to send. That matters if only a few are out. */
#define FEW_UNDER_WAY 16

typedef struct Client Client;

/* An emitter's sink. From `start` until SINK_DONE it belongs to its client's thread. */
typedef struct Nats {
    Flight flight;
    Client *client;  /* from its first send on */
    uint64_t number; /* of its flight, so that a late answer is not taken for another's */
    int64_t moved_ms;
    UT_hash_handle hh;
    struct Nats *prev, *next;
} Nats;

/* What has come for a client's thread. */
typedef struct News {
    Nats *started;
    VECTOR(natsMsg *) answers;
} News;

struct Client {
    Destination destination;
    SinkContext context;

    /* Under the lock. */
    int users;
    natsSubscription *subscription;
    News news;
    pthread_cond_t has_news;
    Client *next;

    /* The thread's own. */
    natsConnection *connection;
    natsInbox *inbox;
    Nats *flying; /* by number */
    uint64_t flights;
    int64_t delivered_ms; /* when a stream last stored a message */
    bool wants_flush;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for all clients */
static Client *clients;

/* It runs on a thread of the library's, which may outlast the client. */
static void on_answer(natsConnection *connection, natsSubscription *subscription, natsMsg *answer,
                      void *unused)
{
    Client *client;

    (void)connection, (void)unused;
    pthread_mutex_lock(&lock);
    LL_SEARCH_SCALAR(clients, client, subscription, subscription);
    if (client) {
        VECTOR_ADD(client->news.answers) = answer;
        pthread_cond_signal(&client->has_news);
    }
    pthread_mutex_unlock(&lock);
    if (!client)
        natsMsg_Destroy(answer);
}

static void set_subscription(Client *client, natsSubscription *subscription)
{
    pthread_mutex_lock(&lock);
    client->subscription = subscription;
    pthread_mutex_unlock(&lock);
}

static void land(Client *client, Nats *nats, bool ok)
{
    HASH_DEL(client->flying, nats);
    flight_end(&nats->flight, ok);
    sink_done(nats->flight.context);
}

static void fail_flight(Client *client, Nats *nats, natsStatus status)
{
    Error *error = nats->flight.batch->error;

    nats_ReleaseThreadMemory(); /* or the library would tell of an earlier error */
    land(client, nats,
         sink_is_stopped(&client->context)
             ? error_stopped(error)
             : nats_fail(nats->flight.context, client->connection, "JetStream did not acknowledge",
                         status, error));
}

/*
 * Flights that are still under way start again. Before 3.6.1 the library can crash if a
 * subscription is freed before its connection closes.
 */
static void hang_up(Client *client)
{
    natsSubscription *subscription = client->subscription;

    while (client->flying) {
        Nats *nats = client->flying;

        HASH_DEL(client->flying, nats);
        flight_end(&nats->flight, false);
        pthread_mutex_lock(&lock);
        DL_APPEND(client->news.started, nats);
        pthread_mutex_unlock(&lock);
    }
    set_subscription(client, NULL);
    natsConnection_Close(client->connection);
    natsSubscription_Destroy(subscription);
    natsConnection_Destroy(client->connection);
    natsInbox_Destroy(client->inbox);
    client->connection = NULL;
    client->inbox = NULL;
}

/* A server that restarts while we are idle hangs up too. */
static bool stay_connected(Client *client, Error *error)
{
    const SinkContext *context = &client->context;
    natsSubscription *subscription = NULL;
    Buffer subject = {0};
    natsStatus status;

    if (sink_is_stopped(&client->context))
        return error_stopped(error);
    if (client->connection && !natsConnection_IsClosed(client->connection))
        return true;
    hang_up(client);
    if (!(client->connection = nats_connect(context, error)))
        return false;
    if (!(status = natsInbox_Create(&client->inbox))) {
        buffer_printf(&subject, "%s.>", client->inbox);
        status = natsConnection_Subscribe(&subscription, client->connection, subject.data,
                                          on_answer, NULL);
    }
    buffer_free(&subject);
    set_subscription(client, subscription);
    if (!status && !(status = natsSubscription_SetPendingLimits(subscription, -1, -1)))
        return true;
    nats_fail(context, client->connection, "could not connect to NATS", status, error);
    hang_up(client);
    return false;
}

/* The next try is on a new connection, unless this one is sound and another flight needs it. */
static void follow_failure(Client *client, bool is_suspect)
{
    if (is_suspect || !client->flying)
        hang_up(client);
}

static void note_progress(Client *client, Nats *nats, bool ok)
{
    bool cannot_write = nats->flight.cannot_write;

    nats->moved_ms = clock_ms();
    if (!ok || nats->flight.waiting == 0)
        land(client, nats, ok);
    else
        client->wants_flush |= nats->flight.waiting < FEW_UNDER_WAY;
    if (!ok)
        follow_failure(client, cannot_write);
}

static void begin_flight(Client *client, Nats *nats)
{
    nats->number = ++client->flights;
    nats->flight.connection = client->connection;
    buffer_truncate(&nats->flight.inbox, 0);
    buffer_printf(&nats->flight.inbox, "%s.%llu", client->inbox, (unsigned long long)nats->number);
    HASH_ADD(hh, client->flying, number, sizeof(nats->number), nats);
    note_progress(client, nats, flight_begin(&nats->flight));
}

/* Anyone may publish to the inbox, so the subject can be anything below it. */
static void take_answer(Client *client, natsMsg *answer)
{
    const char *subject = natsMsg_GetSubject(answer);
    size_t length = client->inbox ? strlen(client->inbox) : 0;
    char *rest = NULL;
    uint64_t number = length && strncmp(subject, client->inbox, length) == 0 && subject[length]
                          ? strtoull(subject + length + 1, &rest, 10)
                          : 0;
    Nats *nats;

    HASH_FIND(hh, client->flying, &number, sizeof(number), nats);
    if (nats && rest && *rest) {
        int64_t delivered = nats->flight.delivered;
        bool ok = flight_take_answer(&nats->flight, strtol(rest + 1, NULL, 10), answer);

        if (nats->flight.delivered > delivered)
            client->delivered_ms = clock_ms();
        note_progress(client, nats, ok);
    }
    natsMsg_Destroy(answer);
}

/*
 * All answers that had come by `now_ms` have been taken. If nothing was delivered for a whole
 * time-out, the connection may be at fault: its server, its login, or its subscription.
 */
static void end_what_is_overdue(Client *client, int64_t now_ms)
{
    int64_t timeout_ms = client->context.timeout_ms;
    bool is_over = sink_is_stopped(&client->context) || natsConnection_IsClosed(client->connection);
    bool any = false;
    Nats *nats, *next;

    HASH_ITER (hh, client->flying, nats, next)
        if (is_over || now_ms - nats->moved_ms >= timeout_ms) {
            fail_flight(client, nats, is_over ? NATS_CONNECTION_CLOSED : NATS_TIMEOUT);
            any = true;
        }
    if (any)
        follow_failure(client, now_ms - client->delivered_ms >= timeout_ms);
}

/* Returns whether the client has other users. */
static bool leave(Client *client, Nats *nats)
{
    bool is_last;

    pthread_mutex_lock(&lock);
    if ((is_last = --client->users == 0))
        LL_DELETE(clients, client);
    pthread_mutex_unlock(&lock);
    if (is_last) {
        hang_up(client);
        sink_thread_ends();
    }
    sink_done(nats->flight.context);
    return !is_last;
}

/* One failure to connect does for them all, or each would wait out the time-out. */
static bool take_started(Client *client, Nats *started)
{
    bool goes_on = true, is_up = true;
    Nats *nats, *next;
    Error error;

    DL_FOREACH_SAFE (started, nats, next)
        if (!nats->flight.batch)
            goes_on = leave(client, nats);
        else if ((is_up = is_up && stay_connected(client, &error)))
            begin_flight(client, nats);
        else {
            *nats->flight.batch->error = error;
            flight_end(&nats->flight, false);
            sink_done(nats->flight.context);
        }
    return goes_on;
}

static News wait_for_news(Client *client)
{
    News news;

    pthread_mutex_lock(&lock);
    if (!client->news.started && client->news.answers.count == 0) {
        if (client->flying)
            condition_wait_until(&client->has_news, &lock, clock_ms() + POLL_MS);
        else
            pthread_cond_wait(&client->has_news, &lock);
    }
    news = client->news;
    client->news = (News){0};
    pthread_mutex_unlock(&lock);
    return news;
}

static void free_client(Client *client)
{
    for (size_t i = 0; i < client->news.answers.count; i++)
        natsMsg_Destroy(client->news.answers.items[i]);
    free((void *)client->news.answers.items);
    pthread_cond_destroy(&client->has_news);
    destination_free(&client->destination);
    free(client);
}

static void *client_main(void *argument)
{
    Client *client = argument;
    int64_t checked_ms = 0;

    for (bool goes_on = true; goes_on;) {
        News news = wait_for_news(client);
        int64_t now_ms = clock_ms();

        for (size_t i = 0; i < news.answers.count; i++)
            take_answer(client, news.answers.items[i]);
        free((void *)news.answers.items);
        if (client->flying && clock_every(&checked_ms, POLL_MS))
            end_what_is_overdue(client, now_ms);
        goes_on = take_started(client, news.started);
        if (client->wants_flush && client->flying)
            natsConnection_FlushTimeout(client->connection, 1);
        client->wants_flush = false;
    }
    free_client(client);
    nats_ReleaseThreadMemory();
    return NULL;
}

/* The caller has the lock. NULL if there is no thread to be had. */
static Client *join(const SinkContext *context)
{
    Client *client = clients;
    pthread_t thread;

    while (client && !sink_may_share(&client->context, context))
        client = client->next;
    if (!client) {
        client = memory_zeroed(sizeof(Client));
        client->destination = destination_copy(context->destination);
        client->context = sink_context(&client->destination, context->stop);
        condition_init(&client->has_news);
        if (pthread_create(&thread, NULL, client_main, client) != 0) {
            free_client(client);
            return NULL;
        }
        LL_PREPEND(clients, client);
    }
    client->users++;
    return client;
}

/* Returns whether the client's thread has it now. */
static bool hand_over(Nats *nats)
{
    Client *client;

    pthread_mutex_lock(&lock);
    if (!nats->client && nats->flight.batch)
        nats->client = join(nats->flight.context);
    if ((client = nats->client)) {
        DL_APPEND(client->news.started, nats);
        pthread_cond_signal(&client->has_news);
    }
    pthread_mutex_unlock(&lock);
    return client != NULL;
}

static void start(void *opened, SinkBatch *batch)
{
    Nats *nats = opened;
    Flight *flight = &nats->flight;

    flight->batch = batch;
    if (batch && !channel_makes(batch->channel, is_nats_subject))
        batch->ok = sink_fail(flight->context, batch->error,
                              "the channel is no subject that can be published to");
    else if (hand_over(nats))
        return;
    else if (batch)
        batch->ok = sink_fail(flight->context, batch->error, "could not start a thread");
    sink_done(nats->flight.context);
}

static void *open_sink(const SinkContext *context, Error *error)
{
    Nats *nats = memory_zeroed(sizeof(Nats));

    (void)error;
    nats->flight = (Flight){.context = context, .window = 1};
    return nats;
}

static void close_sink(void *opened)
{
    Nats *nats = opened;

    flight_free(&nats->flight);
    free(nats);
}

static bool probe(void *opened, Error *error)
{
    const SinkContext *context = ((Nats *)opened)->flight.context;
    natsConnection *connection = nats_connect(context, error);
    natsMsg *answer = NULL;
    natsStatus status;
    bool has_jetstream;

    if (!connection)
        return false;
    status =
        natsConnection_RequestString(&answer, connection, "$JS.API.INFO", "", context->timeout_ms);
    has_jetstream = !status && !strstr(natsMsg_GetData(answer), "\"error\":");
    natsMsg_Destroy(answer);
    natsConnection_Destroy(connection);
    nats_ReleaseThreadMemory();
    /* A user who may only publish is not answered. */
    return has_jetstream || status == NATS_TIMEOUT ||
           sink_fail(context, error, "the server or the account has no JetStream");
}

const SinkKind nats_sink = {
    .title = "NATS",
    .options = (const SinkOption[]){{.name = "user"},
                                    {.name = "password"},
                                    {.name = "credentials-file", .type = OPTION_FILE},
                                    {.name = "ca-file", .type = OPTION_FILE},
                                    {0}},
    .timeout_ms = 10000,
    .check = nats_check,
    .open = open_sink,
    .probe = probe,
    .start = start,
    .close = close_sink,
};
