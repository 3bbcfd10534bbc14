/*
 * Kafka, through an idempotent producer. Messages go in rounds, and a round makes one batch for
 * each partition: it fits in one, and the library holds it back until we flush. So nothing can pass
 * a batch that a broker refuses.
 *
 * A request that has left may arrive however late, and a broker knows it for a repeat only by its
 * producer's id. So a round that times out stays with its producer, which retries for ever, and
 * nothing else is sent until that round has ended.
 *
 * Each emitter has a producer of its own, for the reasons in docs/architecture.md.
 */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/param.h>
#include <uthash.h>

#include "base/clock.h"
#include "tasks/sinks/changes.h"
#include "tasks/sinks/kafka_records.h"
#include "tasks/sinks/kafka_settings.h"
#include "tasks/sinks/naming.h"

#define POLL_MS 100
#define PRODUCE_API 0

/* Earlier ones put their own nonce into SCRAM's last message twice. */
#define SOUND_SCRAM_VERSION 0x02060100

#define BATCH_OVERHEAD 512 /* no less than the protocol adds */

typedef struct Topic {
    uint64_t first_round;
    UT_hash_handle hh;
    char name[];
} Topic;

/* What became of one message of a round. */
typedef struct Report {
    int records; /* that the library took, or -1 unless it took all that the message needs */
    int stored;
    char *id; /* once the round has failed, to know the message when it comes again */
} Report;

typedef struct Kafka {
    const SinkContext *context;
    rd_kafka_t *producer;
    Buffer topic;
    bool tombstones;
    char complaint[256]; /* the library's last */
    bool login_failed;

    uint64_t round;
    int64_t batch_bytes, batch_messages, message_bytes; /* the library's limits */
    Topic *topics; /* that this producer has had messages for */

    /* A broker refuses a whole batch, so that is halved until the message at fault is alone. */
    int window;
    int suspects; /* how many of the next messages were in one that it refused */

    /* Of the last round. */
    Report *reports;
    int report_count;        /* 0 unless it failed */
    int next_report;         /* the emitter has been given those before it */
    atomic_bool has_request; /* whether one has left */
    int waiting;
    int64_t heard_ms;
    rd_kafka_resp_err_t failure; /* the first */
} Kafka;

static bool is_stored(const Report *report)
{
    return report->records > 0 && report->stored == report->records;
}

/* These two run on our own thread, inside rd_kafka_poll. */
static void on_report(rd_kafka_t *producer, const rd_kafka_message_t *report, void *opened)
{
    Kafka *kafka = opened;

    (void)producer;
    kafka->waiting--;
    kafka->heard_ms = clock_ms();
    if (!report->err)
        ((Report *)report->_private)->stored++;
    else if (!kafka->failure || kafka->failure < 0)
        kafka->failure = report->err; /* a broker's says more than the library's own */
}

static void on_error(rd_kafka_t *producer, int code, const char *reason, void *opened)
{
    Kafka *kafka = opened;

    (void)producer;
    kafka->login_failed |= code == RD_KAFKA_RESP_ERR__AUTHENTICATION;
    if (code != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN || !*kafka->complaint)
        snprintf(kafka->complaint, sizeof(kafka->complaint), "%s", reason);
}

/* It runs on a thread of the library's. */
static rd_kafka_resp_err_t on_request(rd_kafka_t *producer, int socket, const char *broker,
                                      int32_t broker_id, int16_t api, int16_t version,
                                      int32_t request_id, size_t size, void *opened)
{
    (void)producer, (void)socket, (void)broker, (void)broker_id;
    (void)version, (void)request_id, (void)size;
    if (api == PRODUCE_API)
        ((Kafka *)opened)->has_request = true;
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

static rd_kafka_resp_err_t on_new(rd_kafka_t *producer, const rd_kafka_conf_t *conf, void *opened,
                                  char *complaint __attribute__((unused)), size_t size)
{
    (void)conf, (void)size;
    return rd_kafka_interceptor_add_on_request_sent(producer, "walroute", on_request, opened);
}

static int64_t number_in(const rd_kafka_conf_t *conf, const char *name)
{
    char text[24];
    size_t size = sizeof(text);

    return rd_kafka_conf_get(conf, name, text, &size) ? INT32_MAX : strtoll(text, NULL, 10);
}

static bool start_producer(Kafka *kafka, Error *error)
{
    rd_kafka_conf_t *conf =
        kafka_configure(kafka->context->destination, kafka->context->timeout_ms, error);

    if (!conf)
        return false;
    kafka->batch_messages = number_in(conf, "batch.num.messages");
    kafka->message_bytes = number_in(conf, "message.max.bytes");
    kafka->batch_bytes = MIN(number_in(conf, "batch.size"), kafka->message_bytes);
    rd_kafka_conf_set_opaque(conf, kafka);
    rd_kafka_conf_set_dr_msg_cb(conf, on_report);
    rd_kafka_conf_set_error_cb(conf, on_error);
    rd_kafka_conf_set_log_cb(conf, NULL);
    rd_kafka_conf_interceptor_add_on_new(conf, "walroute", on_new, kafka);
    kafka->producer =
        rd_kafka_new(RD_KAFKA_PRODUCER, conf, kafka->complaint, sizeof(kafka->complaint));
    if (kafka->producer)
        return true;
    rd_kafka_conf_destroy(conf);
    return sink_fail(kafka->context, error, "librdkafka could not start: %s", kafka->complaint);
}

/* It makes no more reports, and sends nothing more. */
static void stop_producer(Kafka *kafka)
{
    Topic *topic = kafka->topics;

    HASH_CLEAR(hh, kafka->topics);
    for (Topic *next; topic; topic = next) {
        next = topic->hh.next;
        free(topic);
    }
    if (kafka->producer)
        rd_kafka_destroy(kafka->producer);
    kafka->producer = NULL;
    kafka->waiting = 0;
    *kafka->complaint = '\0';
}

static void forget_round(Kafka *kafka)
{
    for (int i = 0; i < kafka->report_count; i++)
        free(kafka->reports[i].id);
    free(kafka->reports);
    kafka->reports = NULL;
    kafka->report_count = kafka->next_report = 0;
}

static void close_sink(void *opened)
{
    Kafka *kafka = opened;

    stop_producer(kafka);
    forget_round(kafka);
    buffer_free(&kafka->topic);
    free(kafka);
}

static void *open_sink(const SinkContext *context, Error *error)
{
    Kafka *kafka = memory_zeroed(sizeof(Kafka));

    kafka->context = context;
    kafka->tombstones = kafka_sends_tombstones(context->destination);
    if (start_producer(kafka, error))
        return kafka;
    close_sink(kafka);
    return NULL;
}

static bool fail_with(Kafka *kafka, const char *what, Error *error)
{
    rd_kafka_poll(kafka->producer, 0);
    sink_fail(kafka->context, error, "%s%s%s", what, *kafka->complaint ? ": " : "",
              kafka->complaint);
    if (rd_kafka_version() < SOUND_SCRAM_VERSION && strstr(kafka->complaint, "mechanism SCRAM"))
        error_hint(error,
                   "Kafka 4 refuses SCRAM from a librdkafka before 2.6.1, whatever the password, "
                   "and this is %s. Install a newer one, or use PLAIN over TLS or a certificate.",
                   rd_kafka_version_str());
    return false;
}

static rd_kafka_resp_err_t ask_about(Kafka *kafka, const char *name, int64_t timeout_ms,
                                     int32_t *partitions)
{
    rd_kafka_topic_t *topic = name ? rd_kafka_topic_new(kafka->producer, name, NULL) : NULL;
    const struct rd_kafka_metadata *answer;
    rd_kafka_resp_err_t code =
        rd_kafka_metadata(kafka->producer, 0, topic, &answer, (int)timeout_ms);

    if (!code) {
        code = topic && answer->topic_cnt == 1 ? answer->topics[0].err : code;
        if (partitions && answer->topic_cnt == 1)
            *partitions = answer->topics[0].partition_cnt;
        rd_kafka_metadata_destroy(answer);
    }
    if (topic)
        rd_kafka_topic_destroy(topic);
    return code;
}

static bool probe(void *opened, Error *error)
{
    Kafka *kafka = opened;
    int64_t until_ms = clock_ms() + kafka->context->timeout_ms;

    /* The library would go on trying a login that has been refused, until the time is up. */
    for (int64_t wait_ms = POLL_MS, left_ms;
         !kafka->login_failed && (left_ms = until_ms - clock_ms()) > 0; wait_ms *= 2) {
        if (!ask_about(kafka, NULL, MIN(wait_ms, left_ms), NULL))
            return true;
        rd_kafka_poll(kafka->producer, 0);
    }
    return fail_with(kafka, "no Kafka broker answered", error);
}

/* The library copies the body, since it may keep the message after the batch has gone. */
static rd_kafka_resp_err_t add_record(Kafka *kafka, const Outgoing *message, Report *report,
                                      int32_t partition, const char *key, bool is_tombstone)
{
    rd_kafka_headers_t *headers = rd_kafka_headers_new(message->header_count);
    rd_kafka_resp_err_t code;

    for (size_t i = 0; i < message->header_count; i++)
        rd_kafka_header_add(headers, message->headers[i].name, -1, message->headers[i].value, -1);
    code = rd_kafka_producev(kafka->producer, RD_KAFKA_V_TOPIC(kafka->topic.data),
                             RD_KAFKA_V_PARTITION(partition),
                             RD_KAFKA_V_KEY(key, key ? strlen(key) : 0),
                             RD_KAFKA_V_VALUE(is_tombstone ? NULL : (void *)message->body,
                                              is_tombstone ? 0 : message->length),
                             RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
                             RD_KAFKA_V_OPAQUE(report), RD_KAFKA_V_END);
    if (code)
        rd_kafka_headers_destroy(headers);
    kafka->waiting += !code;
    report->records = code ? -1 : report->records + 1;
    return code;
}

/* A compacted topic takes no record without a key, and only a partition has an order. */
static rd_kafka_resp_err_t add_to_every_partition(Kafka *kafka, const Outgoing *message,
                                                  Report *report)
{
    int32_t count = 0;
    rd_kafka_resp_err_t code = ask_about(kafka, kafka->topic.data, BATCH_MS, &count);

    for (int32_t partition = 0; !code && partition < count; partition++)
        code = add_record(kafka, message, report, partition, message->routing_key, false);
    return code || count > 0 ? code : RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION;
}

static rd_kafka_resp_err_t produce(Kafka *kafka, const Outgoing *message, Report *report)
{
    const char *key = message->message_key;
    rd_kafka_resp_err_t code;

    if (kafka->tombstones && outgoing_is_truncation(message))
        return add_to_every_partition(kafka, message, report);
    code = add_record(kafka, message, report, RD_KAFKA_PARTITION_UA, key,
                      kafka->tombstones && record_is_null(message));
    if (code || !(kafka->tombstones && outgoing_is_delete(message)))
        return code;
    return add_record(kafka, message, report, RD_KAFKA_PARTITION_UA, key, true);
}

/*
 * How many of the messages the next round may have. A truncation goes alone, so all before it are
 * stored first, in whatever partition.
 */
static int size_of_round(const Kafka *kafka, const Outgoing *messages, int count)
{
    int64_t records = kafka->batch_messages, room = kafka->batch_bytes - BATCH_OVERHEAD;
    int size = 0;

    for (; size < MIN(count, kafka->suspects > 0 ? kafka->window : count); size++) {
        int copies = 1 + (kafka->tombstones && outgoing_is_delete(&messages[size]));

        records -= copies;
        room -= copies * record_size(&messages[size]);
        if (records < 0 || room < 0 || outgoing_is_truncation(&messages[size]))
            break;
    }
    return MAX(size, 1);
}

/*
 * The library sorts a new topic's messages into partitions later, while the flush is on. So such a
 * topic gets one message in its first round.
 */
static bool topic_takes_more(Kafka *kafka)
{
    Topic *topic;

    HASH_FIND(hh, kafka->topics, kafka->topic.data, kafka->topic.length, topic);
    return !topic || topic->first_round < kafka->round;
}

static void note_topic(Kafka *kafka)
{
    Topic *topic;

    HASH_FIND(hh, kafka->topics, kafka->topic.data, kafka->topic.length, topic);
    if (topic)
        return;
    topic = memory_zeroed(sizeof(Topic) + kafka->topic.length);
    topic->first_round = kafka->round;
    memcpy(topic->name, kafka->topic.data, kafka->topic.length);
    HASH_ADD_KEYPTR(hh, kafka->topics, topic->name, kafka->topic.length, topic);
}

/* Returns how many of the messages it got through. */
static int hand_over(Kafka *kafka, const char *channel, Outgoing *messages, int count)
{
    for (int i = 0; i < count; i++) {
        Outgoing *message = &messages[i];
        rd_kafka_resp_err_t code;

        if (message->outcome != OUTCOME_UNSENT) /* in a round that another partition failed */
            continue;
        channel_fill_in(channel, message->routing_key, &kafka->topic);
        if (!is_kafka_topic(buffer_text(&kafka->topic)))
            outgoing_end(message, OUTCOME_REFUSED, SQLSTATE_BAD_NAME,
                         "its routing key makes no valid name for a topic");
        else if (!topic_takes_more(kafka))
            return i;
        else if ((code = produce(kafka, message, &kafka->reports[i])) ==
                 RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE)
            outgoing_end(message, OUTCOME_REFUSED, SQLSTATE_TOO_LARGE,
                         "it is larger than the connection's " KAFKA_PREFIX
                         "message.max.bytes, which is %lld",
                         (long long)kafka->message_bytes);
        else if (code) {
            kafka->failure = code == RD_KAFKA_RESP_ERR__QUEUE_FULL && i > 0 ? kafka->failure : code;
            return i;
        } else
            note_topic(kafka);
    }
    return count;
}

static void wait_for_reports(Kafka *kafka)
{
    kafka->heard_ms = clock_ms();
    while (kafka->waiting > 0 && !sink_is_stopped(kafka->context) &&
           clock_ms() - kafka->heard_ms < kafka->context->timeout_ms)
        rd_kafka_flush(kafka->producer, POLL_MS);
}

static Outgoing *first_unsent(const SinkBatch *batch)
{
    int i = 0;

    while (i < batch->count - 1 && batch->messages[i].outcome != OUTCOME_UNSENT)
        i++;
    return &batch->messages[i];
}

static bool explain_failure(Kafka *kafka, const SinkBatch *batch, Error *error)
{
    rd_kafka_resp_err_t code = kafka->failure;

    if (sink_is_stopped(kafka->context))
        return error_stopped(error);
    channel_fill_in(batch->channel, first_unsent(batch)->routing_key, &kafka->topic);
    if (!code && (code = ask_about(kafka, kafka->topic.data, POLL_MS * 5, NULL)) <= 0)
        return fail_with(kafka, "Kafka did not acknowledge in time", error);
    return sink_fail(kafka->context, error, "Kafka did not take a message for topic \"%s\": %s",
                     kafka->topic.data, rd_kafka_err2str(code));
}

/*
 * With no request in doubt the producer goes. Then nothing is sent that the emitter no longer asks
 * for, and the next one reads its certificates anew.
 */
static bool fail_round(Kafka *kafka, const SinkBatch *batch, Error *error)
{
    explain_failure(kafka, batch, error);
    if (kafka->waiting == 0 || !kafka->has_request ||
        rd_kafka_fatal_error(kafka->producer, NULL, 0))
        stop_producer(kafka);
    return false;
}

static void bisect(Kafka *kafka, Outgoing *messages, int count)
{
    if (count == 1)
        record_refuse(messages, kafka->failure);
    kafka->window = count / 2;
    kafka->suspects = count == 1 ? 0 : count;
}

static bool send_round(Kafka *kafka, SinkBatch *batch, int first, Error *error)
{
    Outgoing *messages = batch->messages + first;
    int count;

    if (!kafka->producer && !start_producer(kafka, error))
        return false;
    count = size_of_round(kafka, messages, batch->count - first);
    forget_round(kafka);
    kafka->reports = memory_zeroed((size_t)count * sizeof(Report));
    kafka->round++;
    kafka->failure = RD_KAFKA_RESP_ERR_NO_ERROR;
    kafka->has_request = false;
    count = hand_over(kafka, batch->channel, messages, count);
    wait_for_reports(kafka);
    for (int i = 0; i < count; i++)
        if (is_stored(&kafka->reports[i]))
            messages[i].outcome = OUTCOME_DELIVERED;
    if (kafka->waiting > 0 || (kafka->failure && !record_is_at_fault(kafka->failure))) {
        for (int i = 0; i < count; i++)
            kafka->reports[i].id = memory_copy_or_null(messages[i].id);
        kafka->report_count = count;
        return fail_round(kafka, batch, error);
    }
    if (kafka->failure)
        bisect(kafka, messages, count);
    else
        kafka->suspects -= MIN(count, kafka->suspects);
    return true;
}

/* What a failed round has stored by now is not sent again. It comes back in the same order. */
static bool finish_failed_round(Kafka *kafka, SinkBatch *batch, Error *error)
{
    wait_for_reports(kafka);
    if (kafka->waiting > 0)
        return fail_round(kafka, batch, error);
    for (int i = 0; i < batch->count && kafka->next_report < kafka->report_count;) {
        const Report *report = &kafka->reports[kafka->next_report++];

        if (strcmp(report->id, batch->messages[i].id) == 0)
            batch->messages[i++].outcome = is_stored(report) ? OUTCOME_DELIVERED : OUTCOME_UNSENT;
    }
    return true;
}

static bool send_batch(void *opened, SinkBatch *batch, Error *error)
{
    Kafka *kafka = opened;
    int64_t until_ms = clock_ms() + BATCH_MS;

    if (!channel_makes(batch->channel, is_kafka_topic))
        return sink_fail(kafka->context, error, "the channel is no valid name for a topic");
    if (!finish_failed_round(kafka, batch, error))
        return false;
    for (int first = 0; first < batch->count;)
        if (batch->messages[first].outcome != OUTCOME_UNSENT)
            first++;
        else if (first > 0 && clock_ms() >= until_ms)
            break;
        else if (!send_round(kafka, batch, first, error))
            return false;
    *kafka->complaint = '\0'; /* it has got over that, which explains no later failure */
    return true;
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
    .send = send_batch,
    .close = close_sink,
};
