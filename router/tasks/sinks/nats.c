/*
 * NATS JetStream. Messages are published in order without waiting, and their acknowledgements are
 * read on our own thread. While a stream changes its leader it can miss one and store the next, so
 * a message waits for the acknowledgement of the last one with its key.
 *
 * A stream with replicas notes a message's id before it stores the message, and keeps the note for
 * the whole duplicate window even if it then refuses. Meanwhile it answers that id with "in
 * process", just as it does while the replicas are slow. On that answer we publish a barrier, which
 * the stream must refuse, and can only after all that came before. If the id is still "in process"
 * then, it is spent, and we go on to ID.1, ID.2 and so on. Every try walks the same ids, so it
 * finds a copy that an earlier one stored.
 *
 * A subject can stall alone, so a send works for a moment at a time, and then lets others have its
 * thread.
 */
#include <stdio.h>
#include <strings.h>
#include <uthash.h>

#include "base/clock.h"
#include "tasks/sinks/changes.h"
#include "tasks/sinks/naming.h"
#include "tasks/sinks/nats_client.h"

#define MOST_SENDERS 3
#define MOMENT_MS 2
#define MOST_UNDER_WAY 1024
#define FEW_UNDER_WAY 16

/* JetStream's codes for a message, or headers, over the stream's limit. */
#define MESSAGE_TOO_LARGE 10054
#define HEADERS_TOO_LARGE 10097

#define WRONG_LAST_ID 10070
#define ID_IN_PROCESS 10158 /* before 2.11, a duplicate with the sequence 0 */

/* What is published for a message. Each step after the last is one more id. */
enum {
    STEP_ID,
    STEP_BARRIER,
    STEP_ID_AGAIN
};

typedef struct UnderWay {
    bool is_waiting;
    bool holds_key;
    int step;
    UT_hash_handle hh;
} UnderWay;

typedef struct Flight {
    SinkBatch *batch;
    UnderWay *each; /* for each message */
    UnderWay *by_key;
    int sent;
    int waiting;
    bool is_flushed;
    int64_t moved_ms; /* when it last published, or had an answer */
} Flight;

typedef struct Nats {
    const SinkContext *context;
    NatsClient *client; /* NULL after a failure */
    natsConnection *connection;
    natsSubscription *answers;
    natsInbox *inbox;
    uint64_t batches; /* so that a late answer is not taken for another's */
    int window; /* how many may be under way: few after a failure, as each refusal spends an id */
    Flight flight; /* of the send that is unfinished */
    Buffer subject, reply, name, value, id;
} Nats;

static bool fail_with(const Nats *nats, const char *what, natsStatus status, Error *error)
{
    return nats_fail(nats->context, nats->connection, what, status, error);
}

static void leave(Nats *nats, bool has_failed)
{
    natsInbox_Destroy(nats->inbox);
    nats_client_leave(nats->client, nats->answers, has_failed);
    nats->answers = NULL;
    nats->inbox = NULL;
    nats->client = NULL;
    nats->window = 1;
}

static void close_sink(void *opened)
{
    Nats *nats = opened;

    leave(nats, false);
    buffer_free(&nats->subject);
    buffer_free(&nats->reply);
    buffer_free(&nats->name);
    buffer_free(&nats->value);
    buffer_free(&nats->id);
    free(nats);
    nats_ReleaseThreadMemory();
}

/* A server that restarts while we are idle hangs up too. */
static bool stay_connected(Nats *nats, Error *error)
{
    natsStatus status;

    if (nats->client && !natsConnection_IsClosed(nats->connection))
        return true;
    leave(nats, false);
    if (!(nats->client = nats_client_join(nats->context, &nats->connection, error)))
        return false;
    if (!(status = natsInbox_Create(&nats->inbox))) {
        buffer_truncate(&nats->reply, 0);
        buffer_printf(&nats->reply, "%s.>", nats->inbox);
        status = natsConnection_SubscribeSync(&nats->answers, nats->connection, nats->reply.data);
    }
    return !status || fail_with(nats, "could not connect to NATS", status, error);
}

static void *open_sink(const SinkContext *context, Error *error)
{
    Nats *nats = memory_zeroed(sizeof(Nats));

    nats->context = context;
    if (stay_connected(nats, error))
        return nats;
    close_sink(nats);
    return NULL;
}

static bool probe(void *opened, Error *error)
{
    Nats *nats = opened;
    natsMsg *answer = NULL;
    natsStatus status = natsConnection_RequestString(&answer, nats->connection, "$JS.API.INFO", "",
                                                     nats->context->timeout_ms);
    bool has_jetstream = !status && !strstr(natsMsg_GetData(answer), "\"error\":");

    natsMsg_Destroy(answer);
    /* A user who may only publish is not answered. */
    return has_jetstream || status == NATS_TIMEOUT ||
           sink_fail(nats->context, error, "the server or the account has no JetStream");
}

static natsStatus add_header(Nats *nats, natsMsg *published, const char *name, const char *value)
{
    buffer_truncate(&nats->name, 0);
    buffer_truncate(&nats->value, 0);
    append_header_name(&nats->name, name);
    append_header_value(&nats->value, value);
    return natsMsgHeader_Add(published, buffer_text(&nats->name), buffer_text(&nats->value));
}

/* Clients take a message with a Status for the server's own word, such as that there is no more. */
static bool is_the_protocols(const char *header)
{
    return strncasecmp(header, "Nats-", 5) == 0 || strcmp(header, "Status") == 0;
}

static natsStatus add_id(Nats *nats, natsMsg *published, const char *id, int step)
{
    if (step == STEP_BARRIER)
        return add_header(nats, published, "Nats-Expected-Last-Msg-Id", "walroute-barrier");
    buffer_truncate(&nats->id, 0);
    buffer_append_text(&nats->id, id);
    if (step > STEP_ID_AGAIN)
        buffer_printf(&nats->id, ".%d", step - STEP_ID_AGAIN);
    return add_header(nats, published, "Nats-Msg-Id", nats->id.data);
}

static natsStatus publish(Nats *nats, const Outgoing *message, int n, int step)
{
    natsMsg *published = NULL;
    natsStatus status;

    buffer_truncate(&nats->reply, 0);
    buffer_printf(&nats->reply, "%s.%llu.%d", nats->inbox, (unsigned long long)nats->batches, n);
    status = natsMsg_Create(&published, nats->subject.data, nats->reply.data, message->body,
                            (int)message->length);
    if (!status)
        status = add_id(nats, published, message->id, step);
    for (size_t i = 0; !status && i < message->header_count; i++)
        if (!is_the_protocols(message->headers[i].name))
            status =
                add_header(nats, published, message->headers[i].name, message->headers[i].value);
    if (!status)
        status = natsConnection_PublishMsg(nats->connection, published);
    natsMsg_Destroy(published);
    return status;
}

static bool may_send_next(const Nats *nats, const Flight *flight)
{
    const Outgoing *next = &flight->batch->messages[flight->sent];
    const char *key;
    const UnderWay *earlier = NULL;

    if (flight->sent == flight->batch->count || flight->waiting >= nats->window)
        return false;
    if (flight->waiting > 0 && (outgoing_is_truncation(next) || outgoing_is_truncation(next - 1)))
        return false;
    if ((key = next->message_key))
        HASH_FIND_STR(flight->by_key, key, earlier);
    return !earlier;
}

static bool send_step(Nats *nats, Flight *flight, int n, int step, Error *error)
{
    Outgoing *message = &flight->batch->messages[n];
    natsStatus status = NATS_OK;

    channel_fill_in(flight->batch->channel, message->routing_key, &nats->subject);
    if (!is_nats_subject(buffer_text(&nats->subject)))
        outgoing_end(message, OUTCOME_REFUSED, SQLSTATE_BAD_NAME,
                     "its routing key makes no subject that can be published to");
    else if ((status = publish(nats, message, n, step)) == NATS_MAX_PAYLOAD)
        outgoing_end(message, OUTCOME_REFUSED, SQLSTATE_TOO_LARGE,
                     "it is larger than the NATS server's max_payload");
    else if (status)
        return fail_with(nats, "could not publish", status, error);
    else {
        flight->each[n] =
            (UnderWay){.is_waiting = true, .holds_key = message->message_key, .step = step};
        if (message->message_key)
            HASH_ADD_KEYPTR(hh, flight->by_key, message->message_key, strlen(message->message_key),
                            &flight->each[n]);
        flight->waiting++;
        flight->is_flushed = false;
        flight->moved_ms = clock_ms();
    }
    return true;
}

/* -1 if the answer has no such field. */
static long long number_in(const char *answer, const char *field)
{
    const char *found = strstr(answer, field);

    return found ? strtoll(found + strlen(field), NULL, 10) : -1;
}

static bool calls_for_next_step(const char *answer, int step)
{
    long long code = number_in(answer, "\"err_code\":");

    if (step == STEP_BARRIER)
        return code == WRONG_LAST_ID;
    return code == ID_IN_PROCESS ||
           (strstr(answer, "\"duplicate\":") && number_in(answer, "\"seq\":") == 0);
}

/* A subscriber could answer too, so only what looks like JetStream's acknowledgement counts. */
static bool judge(const Nats *nats, const char *answer, Outgoing *message, Error *error)
{
    const char *why = strstr(answer, "\"description\":\"");
    long long code = number_in(answer, "\"err_code\":");

    if (code == MESSAGE_TOO_LARGE || code == HEADERS_TOO_LARGE)
        outgoing_end(message, OUTCOME_REFUSED, SQLSTATE_TOO_LARGE,
                     "it is larger than the JetStream stream allows");
    else if (strstr(answer, "\"error\":{") && why) {
        why += strlen("\"description\":\"");
        return sink_fail(nats->context, error, "JetStream refused: %.*s", (int)strcspn(why, "\""),
                         why);
    } else if (strncmp(answer, "{\"stream\":", 10) != 0 || number_in(answer, "\"seq\":") <= 0)
        return sink_fail(nats->context, error, "something other than JetStream answered");
    else
        message->outcome = OUTCOME_DELIVERED;
    return true;
}

static bool take_answer(Nats *nats, Flight *flight, natsMsg *answer, Error *error)
{
    char *rest;
    uint64_t batch = strtoull(natsMsg_GetSubject(answer) + strlen(nats->inbox) + 1, &rest, 10);
    long n = *rest ? strtol(rest + 1, NULL, 10) : -1;
    const char *text = natsMsg_GetData(answer) ? natsMsg_GetData(answer) : "";

    if (batch != nats->batches || n < 0 || n >= flight->sent || !flight->each[n].is_waiting)
        return true;
    if (flight->by_key && flight->each[n].holds_key)
        HASH_DEL(flight->by_key, &flight->each[n]);
    flight->each[n].is_waiting = false;
    flight->waiting--;
    if (calls_for_next_step(text, flight->each[n].step)) {
        nats->window = 1;
        return sink_is_stopped(nats->context)
                   ? error_stopped(error)
                   : send_step(nats, flight, (int)n, flight->each[n].step + 1, error);
    }
    nats->window += flight->each[n].step == STEP_ID && nats->window < MOST_UNDER_WAY;
    return judge(nats, text, &flight->batch->messages[n], error);
}

static bool wait_for_answer(Nats *nats, Flight *flight, Error *error)
{
    natsMsg *answer = NULL;
    natsStatus status;
    bool ok;

    /* The library would wait a millisecond for more to send. That matters if only a few are out. */
    if (!flight->is_flushed && flight->waiting < FEW_UNDER_WAY)
        natsConnection_FlushTimeout(nats->connection, MOMENT_MS);
    flight->is_flushed = true;
    status = natsSubscription_NextMsg(&answer, nats->answers, MOMENT_MS);
    if (status == NATS_TIMEOUT && clock_ms() - flight->moved_ms < nats->context->timeout_ms)
        return !sink_is_stopped(nats->context) || error_stopped(error);
    if (status == NATS_NO_RESPONDERS)
        return sink_fail(nats->context, error,
                         "no JetStream stream takes the subject, or it has no leader");
    if (status)
        return fail_with(nats, "JetStream did not acknowledge", status, error);
    flight->moved_ms = clock_ms();
    ok = take_answer(nats, flight, answer, error);
    natsMsg_Destroy(answer);
    return ok;
}

static bool begin_flight(Nats *nats, SinkBatch *batch, Error *error)
{
    channel_fill_in(batch->channel, "x", &nats->subject);
    if (!is_nats_subject(nats->subject.data))
        return sink_fail(nats->context, error,
                         "the channel is no subject that can be published to");
    if (!stay_connected(nats, error))
        return false;
    nats->batches++;
    nats->flight =
        (Flight){.batch = batch, .each = memory_zeroed((size_t)batch->count * sizeof(UnderWay))};
    return true;
}

static bool is_unfinished(const Flight *flight)
{
    return flight->sent < flight->batch->count || flight->waiting > 0;
}

static bool send_batch(void *opened, SinkBatch *batch, Error *error)
{
    Nats *nats = opened;
    Flight *flight = &nats->flight;
    bool ok = batch->is_unfinished || begin_flight(nats, batch, error);
    int64_t until_ms = clock_ms() + MOMENT_MS;

    while (ok && is_unfinished(flight) && clock_ms() < until_ms)
        ok = may_send_next(nats, flight) ? send_step(nats, flight, flight->sent++, STEP_ID, error)
                                         : wait_for_answer(nats, flight, error);
    if (!(batch->is_unfinished = ok && is_unfinished(flight))) {
        HASH_CLEAR(hh, flight->by_key);
        free(flight->each);
        *flight = (Flight){0};
    }
    if (!ok)
        leave(nats, true);
    nats_ReleaseThreadMemory();
    return ok;
}

const SinkKind nats_sink = {
    .title = "NATS",
    .options = (const SinkOption[]){{.name = "user"},
                                    {.name = "password"},
                                    {.name = "credentials-file", .type = OPTION_FILE},
                                    {.name = "ca-file", .type = OPTION_FILE},
                                    {0}},
    .timeout_ms = 10000,
    .most_senders = MOST_SENDERS,
    .check = nats_check,
    .open = open_sink,
    .probe = probe,
    .send = send_batch,
    .close = close_sink,
};
