/* How every sink reports an outcome or a failure. */
#include "tasks/sinks/sink.h"

#include <stdarg.h>
#include <stdio.h>

atomic_int sink_waiting_sends;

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
