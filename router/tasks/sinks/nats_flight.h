/* One emitter's messages on their way to JetStream. Nothing here waits for an answer. */
#pragma once

#include "base/buffer.h"
#include "tasks/sinks/nats_connection.h"

typedef struct UnderWay UnderWay;

/* It lasts from one batch to the next. A failure goes into the batch's error. */
typedef struct Flight {
    const SinkContext *context;
    int window; /* how many may be under way: few after a failure, as each refusal spends an id */
    int64_t delivered;
    Buffer subject, reply, name, value, id;

    /* The caller sets these before flight_begin. The answer to message N goes to `inbox`.N. */
    SinkBatch *batch;
    natsConnection *connection;
    Buffer inbox;

    UnderWay *each; /* for each message */
    UnderWay *by_key;
    int sent;
    int waiting;
    bool cannot_write; /* then the connection is of no more use */
} Flight;

/* These two publish all that may follow. */
bool flight_begin(Flight *flight);
bool flight_take_answer(Flight *flight, long n, natsMsg *answer);

void flight_end(Flight *flight, bool ok);
void flight_free(Flight *flight);
