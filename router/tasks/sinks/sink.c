/* What all sinks do alike: reporting an outcome or a failure, sharing, and ending a thread. */
#include "tasks/sinks/sink.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

atomic_int sink_waiting_sends;

/* Each thread that ends joins the one before it, so only the last is left to join. */
static _Atomic(pthread_t *) last_ended;

void outgoing_end(Outgoing *message, Outcome outcome, const char *sqlstate, const char *format, ...)
{
    va_list arguments;

    message->outcome = outcome;
    message->sqlstate = sqlstate;
    va_start(arguments, format);
    vsnprintf(message->reason, sizeof(message->reason), format, arguments);
    va_end(arguments);
}

bool sink_fail(const SinkContext *context, Error *error, const char *format, ...)
{
    char what[sizeof(error->message)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(what, sizeof(what), format, arguments);
    va_end(arguments);
    return error_set(error, ERROR_TRANSIENT, "connection \"%s\": %s", context->destination->name,
                     what);
}

/* The stop stands for the database. */
bool sink_may_share(const SinkContext *a, const SinkContext *b)
{
    return a->stop == b->stop && destination_equal(a->destination, b->destination);
}

static void join_last_ended(pthread_t *next)
{
    pthread_t *last = atomic_exchange(&last_ended, next);

    if (last)
        pthread_join(*last, NULL);
    free(last);
}

void sink_thread_ends(void)
{
    pthread_t *self = memory_zeroed(sizeof(pthread_t));

    *self = pthread_self();
    join_last_ended(self);
}

void sink_join_threads(void)
{
    join_last_ended(NULL);
}

int sink_count_outcomes(const SinkBatch *sent, int among, Outcome outcome)
{
    int count = 0;

    for (int row = 0; row < among; row++)
        count += sent->messages[row].outcome == outcome;
    return count;
}

bool outcome_is_failure(Outcome outcome)
{
    return outcome == OUTCOME_FAILED || outcome == OUTCOME_UNAVAILABLE ||
           outcome == OUTCOME_REFUSED;
}
