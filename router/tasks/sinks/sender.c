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

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for these three */
static Sender *running, *queued;
static VECTOR(pthread_t) ending; /* threads that have nothing more to send */

/* None may be left at exit, where its OpenSSL state would be freed twice or not at all. */
static void join_ending_threads(void)
{
    pthread_mutex_lock(&lock);
    while (ending.count > 0) {
        pthread_t thread = ending.items[--ending.count];

        pthread_mutex_unlock(&lock);
        pthread_join(thread, NULL);
        pthread_mutex_lock(&lock);
    }
    pthread_mutex_unlock(&lock);
}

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
    join_ending_threads();
    if (sender->sink)
        sender->kind->close(sender->sink);
    destination_free(&sender->destination);
    free(sender);
}

/* The stop stands for the database, so that none has to wait for another. */
static bool share_a_queue(const Sender *a, const Sender *b)
{
    return a->context.stop == b->context.stop &&
           destination_equal(&a->destination, &b->destination);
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
    for (next = queued; next && !share_a_queue(next, sender);)
        next = next->next;
    if (next) {
        LL_DELETE(queued, next);
        LL_PREPEND(running, next);
    } else
        VECTOR_ADD(ending) = pthread_self();
    pthread_mutex_unlock(&lock);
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
    join_ending_threads();
    sender->batch = batch;
    sender->queued_ms = clock_ms();
    pthread_mutex_lock(&lock);
    for (const Sender *other = running; other && room > 0; other = other->next)
        waits = share_a_queue(other, sender) && --room == 0;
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
