/* Users' text in the names and headers of other protocols. No I/O. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/buffer.h"

#define ROUTING_KEY_PLACE "{routing_key}"

/* Makes `name` the channel, with the routing key in each place for it. NULL is an empty key. */
void channel_fill_in(const char *channel, const char *routing_key, Buffer *name);

/* For HTTP and NATS. Each goes as it is if those can carry it, and else percent-encoded. */
void append_header_name(Buffer *buffer, const char *name);
void append_header_value(Buffer *buffer, const char *value);
bool is_header_name(const char *name, size_t length);

bool is_kafka_topic(const char *name);

/* One that can be published to, and is none of the server's own. */
bool is_nats_subject(const char *name);

/* Whether the channel, with a harmless routing key, passes one of those two. */
bool channel_makes(const char *channel, bool (*is_valid)(const char *name));

/* Appends the channel to a URL's path. False if a server could take that to lead out of it. */
bool append_to_path(Buffer *url, const char *channel, const char *routing_key);
