/*
 * Rounds of messages through an idempotent producer. A round makes one batch for each partition: it
 * has no more for a topic than fits in one, and the library holds it back until we flush. So
 * nothing can pass a batch that a broker refuses. A flush is the whole producer's, so the next
 * round begins only when this one has ended.
 */
#include "tasks/sinks/kafka_producer.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/param.h>
#include <uthash.h>

#include "base/clock.h"
#include "tasks/sinks/changes.h"
#include "tasks/sinks/kafka_records.h"
#include "tasks/sinks/naming.h"

#define FLUSH_MS 10
#define FIRST_PROBE_MS 100

#define PRODUCE_API 0
#define INIT_PRODUCER_ID_API 22

/* Earlier ones put their own nonce into SCRAM's last message twice. */
#define SOUND_SCRAM_VERSION 0x02060100

#define BATCH_OVERHEAD 512 /* no less than the protocol adds */

/* What a topic has in one round. */
typedef struct Load {
    uint64_t round;
    int messages;
    int64_t records, bytes;
    const Part *last_part;
} Load;

typedef struct Topic {
    bool is_known; /* to the library, with its partitions */
    Load load;

    /* A broker refuses a whole batch, so that is halved until the message at fault is alone. */
    int window;
    int suspects; /* how many of the next messages were in one that it refused */

    UT_hash_handle hh;
    char name[];
} Topic;

/* What became of one message of a round. */
struct Report {
    Part *part;
    Topic *topic;
    int records; /* that the library took, or -1 unless it took all that the message needs */
    int stored;
    rd_kafka_resp_err_t refusal; /* of its batch */
    char *id; /* once the part has failed, to know the message when it comes again */
};

struct Producer {
    rd_kafka_t *handle;
    int64_t batch_bytes, batch_messages, message_bytes; /* the library's limits */
    Topic *topics;
    Buffer topic;
    char complaint[256]; /* the library's last */
    bool login_failed;
    atomic_bool has_connected;

    uint64_t round;
    int64_t began_ms;
    int waiting;
    int64_t heard_ms;
    atomic_int requests;     /* that have left in this round, each with one batch */
    int answered_batches;    /* stored or refused */
    const Topic *last_topic; /* these two are of the last of those */
    int32_t last_partition;
};

static bool is_stored(const Report *report)
{
    return report->records > 0 && report->stored == report->records;
}

/* A broker's code says more than the library's own. */
static void note_failure(Part *part, rd_kafka_resp_err_t code)
{
    if (part->failure <= 0)
        part->failure = code;
}

/* These two run on our own thread, inside rd_kafka_poll. A batch's reports come in a row. */
static void on_report(rd_kafka_t *handle, const rd_kafka_message_t *record, void *opaque)
{
    Producer *producer = opaque;
    Report *report = record->_private;

    (void)handle;
    producer->waiting--;
    producer->heard_ms = clock_ms();
    report->part->waiting--;
    report->topic->is_known = true;
    if (record_is_at_fault(record->err))
        report->refusal = record->err;
    else if (record->err)
        note_failure(report->part, record->err);
    else
        report->stored++;
    if (!record->err || record_is_at_fault(record->err)) {
        producer->answered_batches +=
            report->topic != producer->last_topic || record->partition != producer->last_partition;
        producer->last_topic = report->topic;
        producer->last_partition = record->partition;
    }
}

static void on_error(rd_kafka_t *handle, int code, const char *reason, void *opaque)
{
    Producer *producer = opaque;

    (void)handle;
    producer->login_failed |= code == RD_KAFKA_RESP_ERR__AUTHENTICATION;
    if (code != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN || !*producer->complaint)
        snprintf(producer->complaint, sizeof(producer->complaint), "%s", reason);
}

/* It runs on a thread of the library's. */
static rd_kafka_resp_err_t on_request(rd_kafka_t *handle, int socket, const char *broker,
                                      int32_t broker_id, int16_t api, int16_t version,
                                      int32_t request_id, size_t size, void *opaque)
{
    Producer *producer = opaque;

    (void)handle, (void)socket, (void)broker, (void)broker_id;
    (void)version, (void)request_id, (void)size;
    if (api == PRODUCE_API)
        producer->requests++;
    else if (api == INIT_PRODUCER_ID_API)
        producer->has_connected = true;
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

static rd_kafka_resp_err_t on_new(rd_kafka_t *handle, const rd_kafka_conf_t *conf, void *opaque,
                                  char *complaint __attribute__((unused)), size_t size)
{
    (void)conf, (void)size;
    return rd_kafka_interceptor_add_on_request_sent(handle, "walroute", on_request, opaque);
}

static int64_t number_in(const rd_kafka_conf_t *conf, const char *name)
{
    char text[24];
    size_t size = sizeof(text);

    return rd_kafka_conf_get(conf, name, text, &size) ? INT32_MAX : strtoll(text, NULL, 10);
}

Producer *producer_start(const SinkContext *context, Error *error)
{
    rd_kafka_conf_t *conf = kafka_configure(context->destination, context->timeout_ms, error);
    Producer *producer;

    if (!conf)
        return NULL;
    producer = memory_zeroed(sizeof(Producer));
    producer->batch_messages = number_in(conf, "batch.num.messages");
    producer->message_bytes = number_in(conf, "message.max.bytes");
    producer->batch_bytes = MIN(number_in(conf, "batch.size"), producer->message_bytes);
    rd_kafka_conf_set_opaque(conf, producer);
    rd_kafka_conf_set_dr_msg_cb(conf, on_report);
    rd_kafka_conf_set_error_cb(conf, on_error);
    rd_kafka_conf_set_log_cb(conf, NULL);
    rd_kafka_conf_interceptor_add_on_new(conf, "walroute", on_new, producer);
    producer->handle =
        rd_kafka_new(RD_KAFKA_PRODUCER, conf, producer->complaint, sizeof(producer->complaint));
    if (producer->handle)
        return producer;
    rd_kafka_conf_destroy(conf);
    sink_fail(context, error, "librdkafka could not start: %s", producer->complaint);
    free(producer);
    return NULL;
}

void producer_stop(Producer *producer)
{
    Topic *topic = producer->topics;

    rd_kafka_destroy(producer->handle);
    HASH_CLEAR(hh, producer->topics);
    for (Topic *next; topic; topic = next) {
        next = topic->hh.next;
        free(topic);
    }
    buffer_free(&producer->topic);
    free(producer);
}

static bool fail_with(const Producer *producer, const SinkContext *context, const char *what,
                      Error *error)
{
    sink_fail(context, error, "%s%s%s", what, *producer->complaint ? ": " : "",
              producer->complaint);
    if (rd_kafka_version() < SOUND_SCRAM_VERSION && strstr(producer->complaint, "mechanism SCRAM"))
        error_hint(error,
                   "Kafka 4 refuses SCRAM from a librdkafka before 2.6.1, whatever the password, "
                   "and this is %s. Install a newer one, or use PLAIN over TLS or a certificate.",
                   rd_kafka_version_str());
    return false;
}

static rd_kafka_resp_err_t ask_about(Producer *producer, const char *name, int64_t timeout_ms,
                                     int32_t *partitions)
{
    rd_kafka_topic_t *topic = name ? rd_kafka_topic_new(producer->handle, name, NULL) : NULL;
    const struct rd_kafka_metadata *answer;
    rd_kafka_resp_err_t code =
        rd_kafka_metadata(producer->handle, 0, topic, &answer, (int)timeout_ms);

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

bool producer_probe(Producer *producer, const SinkContext *context, Error *error)
{
    int64_t until_ms = clock_ms() + context->timeout_ms;

    /* The library would go on trying a login that has been refused, until the time is up. */
    for (int64_t wait_ms = FIRST_PROBE_MS, left_ms;
         !producer->login_failed && (left_ms = until_ms - clock_ms()) > 0; wait_ms *= 2) {
        if (!ask_about(producer, NULL, MIN(wait_ms, left_ms), NULL))
            return true;
        rd_kafka_poll(producer->handle, 0);
    }
    return fail_with(producer, context, "no Kafka broker answered", error);
}

/* The library copies the body, since it may keep the message after the batch has gone. */
static rd_kafka_resp_err_t add_record(Producer *producer, const Outgoing *message, Report *report,
                                      int32_t partition, const char *key, bool is_tombstone)
{
    rd_kafka_headers_t *headers = rd_kafka_headers_new(message->header_count);
    rd_kafka_resp_err_t code;

    for (size_t i = 0; i < message->header_count; i++)
        rd_kafka_header_add(headers, message->headers[i].name, -1, message->headers[i].value, -1);
    code = rd_kafka_producev(producer->handle, RD_KAFKA_V_TOPIC(report->topic->name),
                             RD_KAFKA_V_PARTITION(partition),
                             RD_KAFKA_V_KEY(key, key ? strlen(key) : 0),
                             RD_KAFKA_V_VALUE(is_tombstone ? NULL : (void *)message->body,
                                              is_tombstone ? 0 : message->length),
                             RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
                             RD_KAFKA_V_OPAQUE(report), RD_KAFKA_V_END);
    if (code)
        rd_kafka_headers_destroy(headers);
    producer->waiting += !code;
    report->part->waiting += !code;
    report->records = code ? -1 : report->records + 1;
    return code;
}

/* A compacted topic takes no record without a key, and only a partition has an order. */
static rd_kafka_resp_err_t add_to_every_partition(Producer *producer, const Outgoing *message,
                                                  Report *report)
{
    int32_t count = 0;
    rd_kafka_resp_err_t code = ask_about(producer, report->topic->name, BATCH_MS, &count);

    for (int32_t partition = 0; !code && partition < count; partition++)
        code = add_record(producer, message, report, partition, message->routing_key, false);
    return code || count > 0 ? code : RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION;
}

static rd_kafka_resp_err_t produce(Producer *producer, const Outgoing *message, Report *report)
{
    const char *key = message->message_key;
    bool tombstones = report->part->tombstones;
    rd_kafka_resp_err_t code;

    if (tombstones && outgoing_is_truncation(message))
        return add_to_every_partition(producer, message, report);
    code = add_record(producer, message, report, RD_KAFKA_PARTITION_UA, key,
                      tombstones && record_is_null(message));
    if (code || !(tombstones && outgoing_is_delete(message)))
        return code;
    return add_record(producer, message, report, RD_KAFKA_PARTITION_UA, key, true);
}

static Topic *topic_named(Producer *producer, const Buffer *name)
{
    Topic *topic;

    HASH_FIND(hh, producer->topics, name->data, name->length, topic);
    if (!topic) {
        topic = memory_zeroed(sizeof(Topic) + name->length + 1);
        memcpy(topic->name, name->data, name->length);
        HASH_ADD_KEYPTR(hh, producer->topics, topic->name, name->length, topic);
    }
    if (topic->load.round != producer->round)
        topic->load = (Load){.round = producer->round};
    return topic;
}

/*
 * The library sorts a new topic's messages into partitions later, while the flush is on, and may
 * make several batches. So such a topic takes only one message of each emitter.
 */
static bool take_room(const Producer *producer, Topic *topic, const Part *part,
                      const Outgoing *message)
{
    int copies = 1 + (part->tombstones && outgoing_is_delete(message));
    Load load = {.round = producer->round,
                 .messages = topic->load.messages + 1,
                 .records = topic->load.records + copies,
                 .bytes = topic->load.bytes + copies * record_size(message),
                 .last_part = part};

    if (load.messages > 1 && ((!topic->is_known && topic->load.last_part == part) ||
                              (topic->suspects > 0 && load.messages > topic->window) ||
                              load.records > producer->batch_messages ||
                              load.bytes > producer->batch_bytes - BATCH_OVERHEAD))
        return false;
    topic->load = load;
    return true;
}

/* Returns whether the round has got through the message. */
static bool add_message(Producer *producer, Part *part, Outgoing *message, Report *report)
{
    rd_kafka_resp_err_t code;

    channel_fill_in(part->batch->channel, message->routing_key, &producer->topic);
    if (!is_kafka_topic(buffer_text(&producer->topic))) {
        outgoing_end(message, OUTCOME_REFUSED, SQLSTATE_BAD_NAME,
                     "its routing key makes no valid name for a topic");
        return true;
    }
    /* Each of these may wait that long for a broker. */
    if (outgoing_is_truncation(message) && clock_ms() - producer->began_ms >= BATCH_MS)
        return false;
    *report = (Report){.part = part, .topic = topic_named(producer, &producer->topic)};
    if (!take_room(producer, report->topic, part, message))
        return false;
    if ((code = produce(producer, message, report)) == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE)
        outgoing_end(message, OUTCOME_REFUSED, SQLSTATE_TOO_LARGE,
                     "it is larger than the connection's " KAFKA_PREFIX
                     "message.max.bytes, which is %lld",
                     (long long)producer->message_bytes);
    else if (code && !(code == RD_KAFKA_RESP_ERR__QUEUE_FULL && producer->waiting > 0))
        note_failure(part, code);
    return !code || message->outcome == OUTCOME_REFUSED;
}

void producer_begin_round(Producer *producer)
{
    producer->round++;
    producer->requests = producer->answered_batches = 0;
    producer->last_topic = NULL;
    producer->began_ms = clock_ms();
    *producer->complaint = '\0'; /* it has got over that, which explains no later failure */
}

/* A truncation goes alone, so all before it are stored first, in whatever partition. */
bool producer_hand_over(Producer *producer, Part *part)
{
    int first = part_progress(part), most = part->batch->count - first, count = 0;
    Outgoing *messages = part->batch->messages + first;

    part_clear(part);
    part->first = first;
    part->reports = memory_zeroed((size_t)most * sizeof(Report));
    for (; count < most; count++) {
        if (count > 0 &&
            (outgoing_is_truncation(messages) || outgoing_is_truncation(&messages[count])))
            break;
        /* One has an outcome already if it was in a round that another partition failed. */
        if (messages[count].outcome == OUTCOME_UNSENT &&
            !add_message(producer, part, &messages[count], &part->reports[count]))
            break;
    }
    part->report_count = part->next_report = count;
    producer->heard_ms = clock_ms();
    return count > 0 || part->waiting > 0 || part->failure;
}

void producer_flush(Producer *producer)
{
    rd_kafka_flush(producer->handle, FLUSH_MS);
}

bool producer_is_waiting(const Producer *producer)
{
    return producer->waiting > 0;
}

int64_t producer_heard_ms(const Producer *producer)
{
    return producer->heard_ms;
}

bool producer_has_connected(const Producer *producer)
{
    return producer->has_connected;
}

bool producer_is_in_doubt(const Producer *producer)
{
    return producer->waiting > 0 && producer->requests > producer->answered_batches &&
           !rd_kafka_fatal_error(producer->handle, NULL, 0);
}

static void bisect(Topic *topic, Outgoing *message, rd_kafka_resp_err_t refusal)
{
    int count = topic->load.messages;

    if (count == 1)
        record_refuse(message, refusal);
    topic->window = count / 2;
    topic->suspects = count == 1 ? 0 : count;
}

bool part_settle(Part *part)
{
    Outgoing *messages = part->batch->messages + part->first;
    bool ok = part->waiting == 0 && !part->failure;

    for (int i = 0; i < part->report_count; i++) {
        Report *report = &part->reports[i];

        if (is_stored(report)) {
            messages[i].outcome = OUTCOME_DELIVERED;
            report->topic->suspects -= report->topic->suspects > 0;
        } else if (report->refusal && ok)
            bisect(report->topic, &messages[i], report->refusal);
        if (!ok)
            report->id = memory_copy_or_null(messages[i].id);
    }
    part->next_report = ok ? part->report_count : 0;
    return ok;
}

void part_explain_failure(Part *part, Producer *producer, int64_t until_ms)
{
    const SinkBatch *batch = part->batch;
    const Outgoing *unsent = &batch->messages[MIN(part_progress(part), batch->count - 1)];
    int64_t left_ms = until_ms - clock_ms();
    rd_kafka_resp_err_t code = part->failure;

    channel_fill_in(batch->channel, unsent->routing_key, &producer->topic);
    if (!code && left_ms > 0)
        code = ask_about(producer, producer->topic.data, left_ms, NULL);
    if (part->failure || code > 0)
        sink_fail(part->context, batch->error, "Kafka did not take a message for topic \"%s\": %s",
                  producer->topic.data, rd_kafka_err2str(code));
    else
        fail_with(producer, part->context, "Kafka did not acknowledge in time", batch->error);
}

/* What a failed round has stored by now is not sent again. It comes back in the same order. */
void part_resume(Part *part)
{
    SinkBatch *batch = part->batch;

    for (int i = 0; i < batch->count && part->next_report < part->report_count;) {
        const Report *report = &part->reports[part->next_report++];

        if (strcmp(report->id, batch->messages[i].id) == 0)
            batch->messages[i++].outcome = is_stored(report) ? OUTCOME_DELIVERED : OUTCOME_UNSENT;
    }
}

int part_progress(const Part *part)
{
    const SinkBatch *batch = part->batch;
    int count = 0;

    while (count < batch->count && batch->messages[count].outcome != OUTCOME_UNSENT)
        count++;
    return count;
}

void part_clear(Part *part)
{
    for (int i = 0; i < part->report_count; i++)
        free(part->reports[i].id);
    free(part->reports);
    part->reports = NULL;
    part->report_count = part->next_report = 0;
    part->failure = RD_KAFKA_RESP_ERR_NO_ERROR;
}
