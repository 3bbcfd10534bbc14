/* Connecting to NATS, and putting the library's failures into words. */
#pragma once

#include <nats/nats.h>

#include "tasks/sinks/sink.h"

bool nats_check(const Destination *destination, Error *error);

/* The caller destroys it. It never reconnects by itself. */
natsConnection *nats_connect(const SinkContext *context, Error *error);

/* sink_fail, with the library's account of what went wrong. */
bool nats_fail(const SinkContext *context, natsConnection *connection, const char *what,
               natsStatus status, Error *error);
