/*
 * Keeping the sinks' waits off the tasks' pool. Webhooks and NATS have loops of their own. The
 * other libraries block, so a send has a thread for as long as it lasts. Where a destination
 * can only stall as a whole, its emitters queue for a few such threads.
 */
#include "tasks/sinks/sender.h"

#include <pthread.h>
#include <utlist.h>

#include "base/clock.h"
#include "tasks/sinks/schemes.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for these two */
static Sender *running, *queued;

static void pass_on(void *context, SinkNews news)
{
    Sender *sender = context;

    sender->has_outcomes = news == SINK_REQUEST_ENDED;
    sender->notify(sender->owner, news);
}

Sender *sender_create(Destination destination, const Stop *stop, SinkListener notify, void *owner,
                      Error *error)
{
    Sender *sender = memory_zeroed(sizeof(Sender));

    *sender = (Sender){.destination = destination, .notify = notify, .owner = owner};
    if (sink_check(&destination, error) && (sender->kind = sink_kind_of(destination.url, error))) {
        sender->context = sink_context(&sender->destination, stop);
        sender->context.notify = pass_on;
        sender->context.owner = sender;
        if (!sender->kind->start || (sender->sink = sender->kind->open(&sender->context, error)))
            return sender;
    }
    sender_free(sender);
    return NULL;
}

void sender_free(Sender *sender)
{
    sink_join_threads();
    if (sender->sink)
        sender->kind->close(sender->sink);
    destination_free(&sender->destination);
    free(sender);
}

static void send_or_close(Sender *sender)
{
    SinkBatch *batch = sender->batch;

    if (!batch && sender->sink) {
        sender->kind->close(sender->sink);
        sender->sink = NULL;
    } else if (batch && sink_is_stopped(&sender->context))
        batch->ok = error_stopped(batch->error);
    else if (batch) {
        if (!sender->sink)
            sender->sink = sender->kind->open(&sender->context, batch->error);
        batch->ok = sender->sink && sender->kind->send(sender->sink, batch, batch->error);
    }
}

/* Returns the next in its queue, which takes its place. */
static Sender *finish(Sender *sender)
{
    Sender *next;

    pthread_mutex_lock(&lock);
    LL_DELETE(running, sender);
    for (next = queued; next && !sink_may_share(&next->context, &sender->context);)
        next = next->next;
    if (next) {
        LL_DELETE(queued, next);
        LL_PREPEND(running, next);
    }
    pthread_mutex_unlock(&lock);
    if (!next)
        sink_thread_ends();
    pass_on(sender, SINK_DONE);
    return next;
}

/* One that was queued all through another's time-out fails with it, or each would wait it out. */
static void *sender_main(void *first)
{
    int64_t timed_out_since_ms = 0;
    Error failure;

    for (Sender *sender = first; sender; sender = finish(sender)) {
        SinkBatch *batch = sender->batch;
        int64_t began_ms = clock_ms();

        if (batch && sender->queued_ms <= timed_out_since_ms) {
            batch->ok = false;
            *batch->error = failure;
            continue;
        }
        send_or_close(sender);
        if (batch && !batch->ok && clock_ms() - began_ms >= sender->context.timeout_ms) {
            timed_out_since_ms = began_ms;
            failure = *batch->error;
        }
    }
    return NULL;
}

void sender_start(Sender *sender, SinkBatch *batch)
{
    int room = sender->kind->most_senders;
    bool waits = false, has_thread = false;
    pthread_t thread;

    if (sender->kind->start) {
        sender->kind->start(sender->sink, batch);
        return;
    }
    sender->batch = batch;
    sender->queued_ms = clock_ms();
    pthread_mutex_lock(&lock);
    for (const Sender *other = running; other && room > 0; other = other->next)
        waits = sink_may_share(&other->context, &sender->context) && --room == 0;
    if (waits)
        LL_APPEND(queued, sender);
    else if ((has_thread = pthread_create(&thread, NULL, sender_main, sender) == 0))
        LL_PREPEND(running, sender);
    pthread_mutex_unlock(&lock);
    if (waits || has_thread)
        return;
    if (batch)
        batch->ok = sink_fail(&sender->context, batch->error, "could not start a thread");
    else
        send_or_close(sender);
    pass_on(sender, SINK_DONE);
}
