/*
 * The sink for Kafka. A producer has threads of its own, so a database's emitters with the same
 * settings share a client: one producer, and one thread while they send. Each round carries
 * messages of them all.
 *
 * A topic can stall alone, and its round with it. When that has gone on for a while, the client
 * retires: it ends that round, and leaves all else to a new one. An emitter that has failed, or has
 * caused that, is troubled. Until it has had a quick round, it shares only with others that are.
 *
 * A request that has left may arrive however late, and a broker knows it for a repeat only by its
 * producer's id. So a round that times out with a request in doubt stays with its producer, which
 * retries for ever, and an emitter sends nothing else until its part has ended. After any other
 * failure the producer goes. Then nothing is sent that no emitter asks for any more, and the next
 * one reads its certificates anew.
 */
#include <pthread.h>
#include <sys/param.h>
#include <utlist.h>

#include "base/clock.h"
#include "tasks/sinks/kafka_producer.h"
#include "tasks/sinks/naming.h"
#include "tasks/sinks/schemes.h"

/* A round has stalled once it has been silent for this fraction of the time-out. */
#define STALL_FRACTION 10

/* How long it may ask the brokers why emitters have failed, for all of them together. */
#define EXPLAIN_MS 500

typedef struct Client Client;

typedef enum Stage {
    STAGE_STARTED,
    STAGE_READY, /* for a round */
    STAGE_IN_ROUND,
    STAGE_ENDED,
} Stage;

/* An emitter's sink. From `start` until SINK_DONE it belongs to its client's thread. */
typedef struct Kafka {
    Part part;
    Client *client;
    Stage stage;
    int64_t began_ms;
    bool is_troubled;
    bool is_in_doubt; /* then it has to stay with its client */
    struct Kafka *prev, *next;
} Kafka;

struct Client {
    Destination destination;
    SinkContext context;
    bool is_for_troubled;

    /* Under the lock. */
    int users;
    bool is_retired; /* only its thread sets this */
    bool has_thread;
    Kafka *started;
    Client *next;

    /* The thread's own. */
    Producer *producer;
    Kafka *sending; /* in the order in which they came, so that each gets to the front of a round */
    Kafka *leaving;
    int64_t round_began_ms;
    int64_t stall_ms; /* doubled for each successor, so that a slow cluster does not retire all */
    bool has_failed;  /* in this round */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for all clients */
static Client *clients;

static void *client_main(void *argument);

static int64_t least_stall_ms(const SinkContext *context)
{
    return MAX(context->timeout_ms / STALL_FRACTION, 1);
}

static bool suits(const Client *client, const Kafka *kafka)
{
    return !client->is_retired && client->is_for_troubled == kafka->is_troubled;
}

/* The caller of these three has the lock. Such a client has no producer any more. */
static void free_if_unused(Client *client)
{
    if (client->users > 0 || client->has_thread)
        return;
    LL_DELETE(clients, client);
    destination_free(&client->destination);
    free(client);
}

static void leave(Kafka *kafka)
{
    kafka->client->users--;
    free_if_unused(kafka->client);
    kafka->client = NULL;
}

static void join(Kafka *kafka, int64_t stall_ms)
{
    const SinkContext *context = kafka->part.context;
    Client *client = clients;

    while (client && !(suits(client, kafka) && sink_may_share(&client->context, context)))
        client = client->next;
    if (!client) {
        client = memory_zeroed(sizeof(Client));
        client->destination = destination_copy(context->destination);
        client->context = sink_context(&client->destination, context->stop);
        client->is_for_troubled = kafka->is_troubled;
        client->stall_ms = MIN(stall_ms, context->timeout_ms);
        LL_PREPEND(clients, client);
    }
    client->users++;
    kafka->client = client;
}

static void stop_producer(Client *client)
{
    if (client->producer)
        producer_stop(client->producer);
    client->producer = NULL;
    client->has_failed = false;
}

/* With no thread to be had, a send fails, and the caller's thread does the hanging up. */
static void hand_over(Kafka *kafka, int64_t stall_ms)
{
    SinkBatch *batch = kafka->part.batch;
    bool has_thread;
    pthread_t thread;
    Client *client;

    pthread_mutex_lock(&lock);
    if (batch && kafka->client && kafka->client->is_retired && !kafka->is_in_doubt)
        leave(kafka);
    if (!kafka->client)
        join(kafka, stall_ms);
    client = kafka->client;
    has_thread = client->has_thread || pthread_create(&thread, NULL, client_main, client) == 0;
    if ((client->has_thread = has_thread))
        DL_APPEND(client->started, kafka);
    else if (batch)
        batch->ok = sink_fail(kafka->part.context, batch->error, "could not start a thread");
    else {
        if (kafka->is_in_doubt || client->users == 1)
            stop_producer(client);
        leave(kafka);
    }
    pthread_mutex_unlock(&lock);
    if (!has_thread)
        sink_done(kafka->part.context);
}

static void retire(Client *client)
{
    pthread_mutex_lock(&lock);
    client->is_retired = true;
    pthread_mutex_unlock(&lock);
}

static bool is_in_round(const Client *client)
{
    return client->producer && producer_is_waiting(client->producer);
}

/* None come from a producer that has stopped. */
static bool waits_for_reports(const Client *client, Kafka *kafka)
{
    if (!client->producer)
        kafka->part.waiting = 0;
    return kafka->part.waiting > 0;
}

/* A new producer would do no better than one that cannot connect. */
static bool has_stalled(const Client *client, int64_t now_ms)
{
    return is_in_round(client) && producer_has_connected(client->producer) &&
           now_ms - producer_heard_ms(client->producer) >= client->stall_ms;
}

static void let_go(Client *client, Kafka *kafka)
{
    DL_DELETE(client->sending, kafka);
    DL_APPEND(client->leaving, kafka);
}

static void end_send(Client *client, Kafka *kafka, bool ok)
{
    if (kafka->part.batch)
        kafka->part.batch->ok = ok;
    kafka->is_troubled |= !ok;
    kafka->stage = STAGE_ENDED;
    let_go(client, kafka);
}

static void fail_send(Client *client, Kafka *kafka, int64_t now_ms)
{
    if (sink_is_stopped(&client->context))
        error_stopped(kafka->part.batch->error);
    else
        part_explain_failure(&kafka->part, client->producer, now_ms + EXPLAIN_MS);
    client->has_failed = true;
    end_send(client, kafka, false);
}

/* A slow round makes an emitter troubled only if others had to leave because of it. */
static void note_speed(Client *client, Kafka *kafka, int64_t now_ms)
{
    int64_t least_ms = least_stall_ms(&client->context);
    bool was_quick = now_ms - client->round_began_ms < least_ms;

    kafka->is_troubled = !was_quick && (kafka->is_troubled || client->is_retired);
    if (was_quick)
        client->stall_ms = least_ms;
}

/* For one whose records have all been reported on. */
static void advance(Client *client, Kafka *kafka, int64_t now_ms)
{
    Part *part = &kafka->part;
    int progress;

    if (kafka->stage == STAGE_IN_ROUND && !part_settle(part)) {
        fail_send(client, kafka, now_ms);
        return;
    }
    if (kafka->stage == STAGE_IN_ROUND)
        note_speed(client, kafka, now_ms);
    else if (kafka->stage == STAGE_STARTED)
        part_resume(part);
    kafka->stage = STAGE_READY;
    progress = part_progress(part);
    if (progress == part->batch->count || (progress > 0 && now_ms - kafka->began_ms >= BATCH_MS))
        end_send(client, kafka, true);
    else if (sink_is_stopped(&client->context))
        fail_send(client, kafka, now_ms);
    else if (client->is_retired || has_stalled(client, now_ms)) {
        retire(client);
        let_go(client, kafka);
    }
}

/*
 * All that wait for a round time out at once, but for those that come back to it. An emitter that
 * hangs up ends the producer, which must not go on repeating its records.
 */
static void review_sends(Client *client)
{
    int64_t now_ms = clock_ms();
    bool is_stopped = sink_is_stopped(&client->context), has_timed_out = false, must_stop = false;
    Kafka *kafka, *next;

    DL_FOREACH_SAFE (client->sending, kafka, next) {
        Part *part = &kafka->part;

        if (!part->batch) {
            must_stop |= waits_for_reports(client, kafka);
            end_send(client, kafka, true);
        } else if (!waits_for_reports(client, kafka))
            advance(client, kafka, now_ms);
        else if (is_stopped || now_ms - MAX(producer_heard_ms(client->producer), kafka->began_ms) >=
                                   client->context.timeout_ms) {
            has_timed_out = true;
            if (kafka->stage == STAGE_IN_ROUND)
                part_settle(part);
            fail_send(client, kafka, now_ms);
        }
    }
    if (must_stop || (has_timed_out && !producer_is_in_doubt(client->producer)))
        stop_producer(client);
    else if (has_timed_out)
        retire(client);
}

static void start_producer(Client *client)
{
    Kafka *kafka, *next;
    Error error;

    if ((client->producer = producer_start(&client->context, &error)))
        return;
    DL_FOREACH_SAFE (client->sending, kafka, next) {
        *kafka->part.batch->error = error;
        end_send(client, kafka, false);
    }
}

static void begin_round(Client *client)
{
    Kafka *kafka;

    producer_begin_round(client->producer);
    DL_FOREACH (client->sending, kafka)
        if (producer_hand_over(client->producer, &kafka->part))
            kafka->stage = STAGE_IN_ROUND;
    client->round_began_ms = clock_ms();
}

/* Starting a producer is a step of its own, so that those who come meanwhile are in its first
 * round. */
static void do_next_step(Client *client)
{
    if (!client->is_retired && !is_in_round(client))
        (client->producer ? begin_round : start_producer)(client);
    if (is_in_round(client))
        producer_flush(client->producer);
}

/* Those that are done keep their place only if they have reason to come back. */
static void release_places(Client *client)
{
    bool is_unused;

    pthread_mutex_lock(&lock);
    for (Kafka *kafka = client->leaving; kafka; kafka = kafka->next) {
        kafka->is_in_doubt = waits_for_reports(client, kafka);
        if (!kafka->is_in_doubt && !(kafka->part.batch && suits(client, kafka)))
            leave(kafka);
    }
    is_unused = client->users == 0;
    pthread_mutex_unlock(&lock);
    if (!is_in_round(client) && (client->has_failed || client->is_retired || is_unused))
        stop_producer(client);
}

/* Returns whether it has more to do. If not, the client is no longer this thread's. */
static bool give_back(Client *client)
{
    Kafka *leaving = client->leaving, *kafka, *next;
    int64_t stall_ms = 2 * client->stall_ms;
    bool goes_on;

    client->leaving = NULL;
    pthread_mutex_lock(&lock);
    goes_on = client->has_thread = client->sending || client->started;
    free_if_unused(client);
    pthread_mutex_unlock(&lock);
    if (!goes_on)
        sink_thread_ends();
    DL_FOREACH_SAFE (leaving, kafka, next)
        if (kafka->stage == STAGE_ENDED)
            sink_done(kafka->part.context);
        else
            hand_over(kafka, stall_ms);
    return goes_on;
}

static void *client_main(void *argument)
{
    Client *client = argument;

    do {
        if (client->sending)
            do_next_step(client);
        pthread_mutex_lock(&lock);
        DL_CONCAT(client->sending, client->started);
        client->started = NULL;
        pthread_mutex_unlock(&lock);
        review_sends(client);
        release_places(client);
    } while (give_back(client));
    return NULL;
}

static void start(void *opened, SinkBatch *batch)
{
    Kafka *kafka = opened;
    const SinkContext *context = kafka->part.context;

    kafka->part.batch = batch;
    kafka->stage = STAGE_STARTED;
    kafka->began_ms = clock_ms();
    if (batch && !channel_makes(batch->channel, is_kafka_topic)) {
        batch->ok = sink_fail(context, batch->error, "the channel is no valid name for a topic");
        sink_done(context);
    } else if (batch || kafka->client)
        hand_over(kafka, least_stall_ms(context));
    else
        sink_done(context);
}

static void *open_sink(const SinkContext *context, Error *error)
{
    Kafka *kafka = memory_zeroed(sizeof(Kafka));

    (void)error;
    kafka->part =
        (Part){.context = context, .tombstones = kafka_sends_tombstones(context->destination)};
    return kafka;
}

static void close_sink(void *opened)
{
    part_clear(&((Kafka *)opened)->part);
    free(opened);
}

static bool probe(void *opened, Error *error)
{
    const SinkContext *context = ((Kafka *)opened)->part.context;
    Producer *producer = producer_start(context, error);
    bool ok = producer && producer_probe(producer, context, error);

    if (producer)
        producer_stop(producer);
    return ok;
}

const SinkKind kafka_sink = {
    .title = "Kafka",
    .options = (const SinkOption[]){{.name = "tombstones", .type = OPTION_TEXT},
                                    {.name = KAFKA_PREFIX, .type = OPTION_FAMILY},
                                    {0}},
    .timeout_ms = 10000,
    .check = kafka_check,
    .open = open_sink,
    .probe = probe,
    .start = start,
    .close = close_sink,
};
