/*
 * Publishing a batch to JetStream, and judging its answers. Messages go in order without waiting.
 * While a stream changes its leader it can miss one and store the next, so a message waits for the
 * acknowledgement of the last one with its key.
 *
 * A stream with replicas notes a message's id before it stores the message, and keeps the note for
 * the whole duplicate window even if it then refuses. Meanwhile it answers that id with "in
 * process", just as it does while the replicas are slow. On that answer we publish a barrier, which
 * the stream must refuse, and can only after all that came before. If the id is still "in process"
 * then, it is spent, and we go on to ID.1, ID.2 and so on. Every try walks the same ids, so it
 * finds a copy that an earlier one stored.
 */
#include "tasks/sinks/nats_flight.h"

#include <strings.h>
#include <uthash.h>

#include "tasks/sinks/changes.h"
#include "tasks/sinks/naming.h"

#define MOST_UNDER_WAY 1024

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

struct UnderWay {
    bool is_waiting;
    bool holds_key;
    int step;
    UT_hash_handle hh;
};

static natsStatus add_header(Flight *flight, natsMsg *published, const char *name,
                             const char *value)
{
    buffer_truncate(&flight->name, 0);
    buffer_truncate(&flight->value, 0);
    append_header_name(&flight->name, name);
    append_header_value(&flight->value, value);
    return natsMsgHeader_Add(published, buffer_text(&flight->name), buffer_text(&flight->value));
}

/* Clients take a message with a Status for the server's own word, such as that there is no more. */
static bool is_the_protocols(const char *header)
{
    return strncasecmp(header, "Nats-", 5) == 0 || strcmp(header, "Status") == 0;
}

static natsStatus add_id(Flight *flight, natsMsg *published, const char *id, int step)
{
    if (step == STEP_BARRIER)
        return add_header(flight, published, "Nats-Expected-Last-Msg-Id", "walroute-barrier");
    buffer_truncate(&flight->id, 0);
    buffer_append_text(&flight->id, id);
    if (step > STEP_ID_AGAIN)
        buffer_printf(&flight->id, ".%d", step - STEP_ID_AGAIN);
    return add_header(flight, published, "Nats-Msg-Id", flight->id.data);
}

static natsStatus publish(Flight *flight, const Outgoing *message, int n, int step)
{
    natsMsg *published = NULL;
    natsStatus status;

    buffer_truncate(&flight->reply, 0);
    buffer_printf(&flight->reply, "%s.%d", flight->inbox.data, n);
    status = natsMsg_Create(&published, flight->subject.data, flight->reply.data, message->body,
                            (int)message->length);
    if (!status)
        status = add_id(flight, published, message->id, step);
    for (size_t i = 0; !status && i < message->header_count; i++)
        if (!is_the_protocols(message->headers[i].name))
            status =
                add_header(flight, published, message->headers[i].name, message->headers[i].value);
    if (!status)
        status = natsConnection_PublishMsg(flight->connection, published);
    natsMsg_Destroy(published);
    return status;
}

static bool may_send_next(const Flight *flight)
{
    const Outgoing *next = &flight->batch->messages[flight->sent];
    const char *key;
    const UnderWay *earlier = NULL;

    if (flight->sent == flight->batch->count || flight->waiting >= flight->window)
        return false;
    if (flight->waiting > 0 && (outgoing_is_truncation(next) || outgoing_is_truncation(next - 1)))
        return false;
    if ((key = next->message_key))
        HASH_FIND_STR(flight->by_key, key, earlier);
    return !earlier;
}

static bool send_step(Flight *flight, int n, int step)
{
    Outgoing *message = &flight->batch->messages[n];
    natsStatus status = NATS_OK;

    channel_fill_in(flight->batch->channel, message->routing_key, &flight->subject);
    if (!is_nats_subject(buffer_text(&flight->subject)))
        outgoing_end(message, OUTCOME_REFUSED, SQLSTATE_BAD_NAME,
                     "its routing key makes no subject that can be published to");
    else if ((status = publish(flight, message, n, step)) == NATS_MAX_PAYLOAD)
        outgoing_end(message, OUTCOME_REFUSED, SQLSTATE_TOO_LARGE,
                     "it is larger than the NATS server's max_payload");
    else if (status) {
        flight->cannot_write = true;
        return nats_fail(flight->context, flight->connection, "could not publish", status,
                         flight->batch->error);
    } else {
        flight->each[n] =
            (UnderWay){.is_waiting = true, .holds_key = message->message_key, .step = step};
        if (message->message_key)
            HASH_ADD_KEYPTR(hh, flight->by_key, message->message_key, strlen(message->message_key),
                            &flight->each[n]);
        flight->waiting++;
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
static bool judge(Flight *flight, const char *answer, Outgoing *message, Error *error)
{
    const char *why = strstr(answer, "\"description\":\"");
    long long code = number_in(answer, "\"err_code\":");

    if (code == MESSAGE_TOO_LARGE || code == HEADERS_TOO_LARGE)
        outgoing_end(message, OUTCOME_REFUSED, SQLSTATE_TOO_LARGE,
                     "it is larger than the JetStream stream allows");
    else if (strstr(answer, "\"error\":{") && why) {
        why += strlen("\"description\":\"");
        return sink_fail(flight->context, error, "JetStream refused: %.*s", (int)strcspn(why, "\""),
                         why);
    } else if (strncmp(answer, "{\"stream\":", 10) != 0 || number_in(answer, "\"seq\":") <= 0)
        return sink_fail(flight->context, error, "something other than JetStream answered");
    else {
        message->outcome = OUTCOME_DELIVERED;
        flight->delivered++;
    }
    return true;
}

static bool send_what_may_follow(Flight *flight)
{
    while (may_send_next(flight))
        if (flight->batch->messages[flight->sent].outcome != OUTCOME_UNSENT)
            flight->sent++;
        else if (!send_step(flight, flight->sent++, STEP_ID))
            return false;
    return true;
}

bool flight_begin(Flight *flight)
{
    flight->each = memory_zeroed((size_t)flight->batch->count * sizeof(UnderWay));
    return send_what_may_follow(flight);
}

bool flight_take_answer(Flight *flight, long n, natsMsg *answer)
{
    const char *text = natsMsg_GetData(answer) ? natsMsg_GetData(answer) : "";

    if (n < 0 || n >= flight->sent || !flight->each[n].is_waiting)
        return true;
    if (natsMsg_IsNoResponders(answer))
        return sink_fail(flight->context, flight->batch->error,
                         "no JetStream stream takes the subject, or it has no leader");
    if (flight->by_key && flight->each[n].holds_key)
        HASH_DEL(flight->by_key, &flight->each[n]);
    flight->each[n].is_waiting = false;
    flight->waiting--;
    if (calls_for_next_step(text, flight->each[n].step)) {
        flight->window = 1;
        return send_step(flight, (int)n, flight->each[n].step + 1) && send_what_may_follow(flight);
    }
    flight->window += flight->each[n].step == STEP_ID && flight->window < MOST_UNDER_WAY;
    return judge(flight, text, &flight->batch->messages[n], flight->batch->error) &&
           send_what_may_follow(flight);
}

void flight_end(Flight *flight, bool ok)
{
    HASH_CLEAR(hh, flight->by_key);
    free(flight->each);
    flight->each = NULL;
    flight->sent = flight->waiting = 0;
    flight->cannot_write = false;
    flight->window = ok ? flight->window : 1;
    flight->batch->ok = ok;
}

void flight_free(Flight *flight)
{
    buffer_free(&flight->subject);
    buffer_free(&flight->reply);
    buffer_free(&flight->name);
    buffer_free(&flight->value);
    buffer_free(&flight->id);
    buffer_free(&flight->inbox);
}
