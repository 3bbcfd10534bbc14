/* Fitting users' text into topics, subjects, paths and headers. */
#include "tasks/sinks/naming.h"

#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
#define UNRESERVED ALPHANUMERIC "-._~"
#define LONGEST_TOPIC 249

/* A NATS server takes a line of 4,096 bytes, which has the reply's subject too. */
#define LONGEST_SUBJECT 2048

typedef void (*Append)(Buffer *buffer, const char *text, size_t length);

static void fill_in(const char *channel, const char *routing_key, Buffer *buffer,
                    Append append_fixed, Append append_key)
{
    const char *key = routing_key ? routing_key : "";

    for (const char *place; (place = strstr(channel, ROUTING_KEY_PLACE));
         channel = place + strlen(ROUTING_KEY_PLACE)) {
        append_fixed(buffer, channel, (size_t)(place - channel));
        append_key(buffer, key, strlen(key));
    }
    append_fixed(buffer, channel, strlen(channel));
}

static void append_as_is(Buffer *buffer, const char *text, size_t length)
{
    buffer_append(buffer, text, length);
}

void channel_fill_in(const char *channel, const char *routing_key, Buffer *name)
{
    buffer_truncate(name, 0);
    fill_in(channel, routing_key, name, append_as_is, append_as_is);
}

bool channel_makes(const char *channel, bool (*is_valid)(const char *name))
{
    Buffer name = {0};
    bool ok;

    channel_fill_in(channel, "x", &name);
    ok = is_valid(buffer_text(&name));
    buffer_free(&name);
    return ok;
}

static void append_all_but(Buffer *buffer, const char *text, size_t length, const char *kept)
{
    for (const char *end = text + length; text < end; text++)
        if (strchr(kept, *text))
            buffer_append(buffer, text, 1);
        else
            buffer_printf(buffer, "%%%02X", (unsigned char)*text);
}

static void append_percent_encoded(Buffer *buffer, const char *text, size_t length)
{
    append_all_but(buffer, text, length, UNRESERVED);
}

bool is_header_name(const char *name, size_t length)
{
    return length > 0 && strspn(name, ALPHANUMERIC "!#$%&'*+-.^_`|~") >= length;
}

void append_header_name(Buffer *buffer, const char *name)
{
    if (is_header_name(name, strlen(name)))
        buffer_append_text(buffer, name);
    else
        append_percent_encoded(buffer, name, strlen(name));
}

void append_header_value(Buffer *buffer, const char *value)
{
    const char *end = value;

    while (*end >= ' ' && *end <= '~')
        end++;
    if (*end || *value == ' ' || (end > value && end[-1] == ' '))
        append_percent_encoded(buffer, value, strlen(value));
    else
        buffer_append(buffer, value, (size_t)(end - value));
}

bool is_kafka_topic(const char *name)
{
    size_t length = strspn(name, ALPHANUMERIC "._-");

    return length > 0 && length <= LONGEST_TOPIC && !name[length] && strcmp(name, ".") != 0 &&
           strcmp(name, "..") != 0;
}

/* Publishing to the server's own subjects can delete a stream, or answer another's request. */
bool is_nats_subject(const char *name)
{
    if (*name == '$' || strncmp(name, "_INBOX.", 7) == 0 || strlen(name) > LONGEST_SUBJECT)
        return false;
    for (const char *c = name; *c; c++)
        if ((unsigned char)*c <= ' ' || *c == '\x7f')
            return false;
    for (size_t length;; name += length + 1) {
        length = strcspn(name, ".");
        if (length == 0 || (length == 1 && strchr("*>", *name)))
            return false;
        if (!name[length])
            return true;
    }
}

/* Some servers decode %2F or %5C, or cut a segment at a semicolon, before they look for these. */
static bool has_dot_segment(const char *path)
{
    for (size_t length;; path += length + 1) {
        size_t dots = strspn(path, ".");

        length = strcspn(path, "/\\");
        if ((dots == 1 || dots == 2) && (dots == length || path[dots] == ';'))
            return true;
        if (!path[length])
            return false;
    }
}

static void append_segments(Buffer *buffer, const char *text, size_t length)
{
    append_all_but(buffer, text, length, UNRESERVED "/");
}

bool append_to_path(Buffer *url, const char *channel, const char *routing_key)
{
    size_t start = url->length;
    bool stays, is_empty;

    /* It is judged before it is encoded, in the room that it will take. */
    channel += strspn(channel, "/");
    fill_in(channel, routing_key, url, append_as_is, append_as_is);
    stays = !has_dot_segment(url->data + start);
    is_empty = url->length == start;
    buffer_truncate(url, start);
    if (!is_empty && (start == 0 || url->data[start - 1] != '/'))
        buffer_append_text(url, "/");
    fill_in(channel, routing_key, url, append_segments, append_percent_encoded);
    return stays;
}
