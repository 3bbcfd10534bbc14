/* One connection to Redis: logging in, fencing, limits and replies. */
#include "tasks/sinks/redis.h"

#include <hiredis.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/memory.h"

/* No limit of Redis's can be set lower than 1 MiB, which has to hold a line's end as well. */
#define ALWAYS_FITS (1024 * 1024 - 2)

/* A write that has begun returns after this long, with as much as it has sent. */
#define WRITE_SLICE_MS 100

/* How long after our own time-out the kernel gives up a host that has gone. */
#define DEAD_HOST_MS 30000

struct Redis {
    redisContext *context;
    const SinkContext *sink;
    const RedisAddress *address;
    const char *name;
    const char *role_command; /* NULL if the server will answer none */
    bool is_cluster;
    size_t known_to_fit;
    size_t unanswered;
    int is_all_written;
};

void redis_queue(Redis *redis, int count, const char **words, const size_t *lengths)
{
    redisAppendCommandArgv(redis->context, count, words, lengths);
    redis->unanswered++;
    redis->is_all_written = false;
}

/* From the first quote on, Redis repeats what it was sent: a password, or a payload. */
static bool take_refusal(const Redis *redis, const redisReply *reply, Error *error)
{
    return error_set(error, ERROR_TRANSIENT, "Redis connection \"%s\" refused: %.*s", redis->name,
                     (int)strcspn(reply->str, "'`\""), reply->str);
}

static bool lose(const Redis *redis, const char *why, Error *error)
{
    return error_set(error, ERROR_TRANSIENT, "lost Redis connection \"%s\": %s", redis->name, why);
}

/* Writes some, or else reads some. The waiting is ours, since the library's would heed no stop. */
static bool exchange(Redis *redis, Error *error)
{
    struct pollfd socket = {redis->context->fd, redis->is_all_written ? POLLIN : POLLOUT, 0};
    int64_t until_ms = clock_ms() + redis->sink->timeout_ms;

    while (!socket.revents) {
        if (clock_ms() >= until_ms)
            return lose(redis, "timed out", error);
        if (!stop_poll(redis->sink->stop, &socket, 1, until_ms - clock_ms()))
            return error_stopped(error);
    }
    if (redis->is_all_written)
        redisBufferRead(redis->context);
    else
        redisBufferWrite(redis->context, &redis->is_all_written);
    return true;
}

/* The caller frees the reply. Without `refusal_is_error`, an error reply is returned too. */
static redisReply *read_reply(Redis *redis, bool refusal_is_error, Error *error)
{
    redisReply *reply = NULL;

    while (!redis->context->err &&
           redisGetReplyFromReader(redis->context, (void **)&reply) == REDIS_OK && !reply)
        if (!exchange(redis, error))
            return NULL;
    if (!reply) {
        lose(redis, redis->context->errstr, error);
        return NULL;
    }
    redis->unanswered--;
    if (reply->type != REDIS_REPLY_ERROR || !refusal_is_error)
        return reply;
    take_refusal(redis, reply, error);
    freeReplyObject(reply);
    return NULL;
}

static bool read_replies(Redis *redis, size_t count, Error *error)
{
    while (count-- > 0) {
        redisReply *reply = read_reply(redis, true, error);

        if (!reply)
            return false;
        freeReplyObject(reply);
    }
    return true;
}

static bool is_text(const redisReply *reply, const char *text)
{
    return reply->type == REDIS_REPLY_STRING && strcmp(reply->str, text) == 0;
}

/* The value after `name`, in a reply of names and values by turns. NULL if it has none. */
static const redisReply *value_of(const redisReply *reply, const char *name)
{
    for (size_t i = 0; reply->type == REDIS_REPLY_ARRAY && i + 1 < reply->elements; i += 2)
        if (is_text(reply->element[i], name))
            return reply->element[i + 1];
    return NULL;
}

static void ask_role(Redis *redis)
{
    if (redis->role_command)
        redis_queue(redis, 1, &redis->role_command, NULL);
}

/* A replica takes PUBLISH without complaint, but tells only its own subscribers. */
static bool read_role(Redis *redis, Error *error)
{
    redisReply *reply;
    const redisReply *role, *mode;
    bool is_replica;

    if (!redis->role_command)
        return true;
    if (!(reply = read_reply(redis, false, error)))
        return false;
    if ((mode = value_of(reply, "mode")))
        redis->is_cluster = is_text(mode, "cluster");
    role = value_of(reply, "role");
    if (!role && reply->type == REDIS_REPLY_ARRAY && reply->elements > 0)
        role = reply->element[0];
    is_replica = role && (is_text(role, "replica") || is_text(role, "slave"));
    if (!role)
        redis->role_command = strcmp(redis->role_command, "HELLO") == 0 ? "ROLE" : NULL;
    freeReplyObject(reply);
    if (!is_replica)
        return true;
    error_set(error, ERROR_TRANSIENT, "Redis connection \"%s\" leads to a replica", redis->name);
    return error_hint(error, "Give the router an address that follows the primary.");
}

/* No ACL can deny HELLO, but only from Redis 6.2 on does it go without arguments. */
bool redis_check_role(Redis *redis, Error *error)
{
    const char *asked;

    do {
        asked = redis->role_command;
        ask_role(redis);
        if (!read_role(redis, error))
            return false;
    } while (redis->role_command != asked);
    return true;
}

static bool log_in(Redis *redis, bool for_keys, Error *error)
{
    const char *user = destination_option(redis->sink->destination, "user");
    const char *password = destination_option(redis->sink->destination, "password");

    user = user ? user : redis->address->user;
    password = password ? password : redis->address->password;
    if (password)
        redis_queue(redis, user ? 3 : 2, (const char *[]){"AUTH", user ? user : password, password},
                    NULL);
    if (for_keys && redis->address->database)
        redis_queue(redis, 2, (const char *[]){"SELECT", redis->address->database}, NULL);
    return read_replies(redis, redis->unanswered, error);
}

/* A node has only some of the keys. Pub/sub reaches the whole cluster from any node. */
static bool check_has_all_keys(const Redis *redis, Error *error)
{
    if (!redis->is_cluster)
        return true;
    error_set(
        error, ERROR_TRANSIENT,
        "Redis connection \"%s\" leads to a Redis Cluster, whose streams an emitter cannot add to",
        redis->name);
    return error_hint(error, "Give the router a Redis that has cluster mode off.");
}

/* Without the first, the kernel would go on sending after we have closed the socket, or died. */
static void limit_retransmission(const Redis *redis)
{
    unsigned dead_ms = (unsigned)redis->sink->timeout_ms + DEAD_HOST_MS;

    setsockopt(redis->context->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
               sizeof(struct linger));
    setsockopt(redis->context->fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &dead_ms, sizeof(dead_ms));
    if (!redis->address->socket_path)
        redisEnableKeepAlive(redis->context);
}

/* It owns all that it points to, since a stop leaves it to the thread that is connecting. */
typedef struct Attempt {
    char *socket_path, *host;
    int port;
    struct timeval timeout;
    redisContext *opened;
} Attempt;

static void make_attempt(void *context)
{
    Attempt *attempt = context;

    attempt->opened = attempt->socket_path
                          ? redisConnectUnixWithTimeout(attempt->socket_path, attempt->timeout)
                          : redisConnectWithTimeout(attempt->host, attempt->port, attempt->timeout);
}

static void free_attempt(void *context)
{
    Attempt *attempt = context;

    redisFree(attempt->opened);
    free(attempt->socket_path);
    free(attempt->host);
    free(attempt);
}

static redisContext *open_socket(const SinkContext *context, const RedisAddress *address)
{
    Attempt *attempt = memory_zeroed(sizeof(Attempt));
    BlockingCall call = {.work = make_attempt,
                         .discard = free_attempt,
                         .context = attempt,
                         .grace_ms = context->stop ? 0 : 2 * context->timeout_ms};
    redisContext *opened;

    *attempt =
        (Attempt){.socket_path = memory_copy_or_null(address->socket_path),
                  .host = memory_copy_or_null(address->host),
                  .port = address->port,
                  .timeout = {context->timeout_ms / 1000, context->timeout_ms % 1000 * 1000}};
    if (!stop_run(context->stop, call))
        return NULL;
    opened = attempt->opened;
    attempt->opened = NULL;
    free_attempt(attempt);
    return opened;
}

Redis *redis_connect(const SinkContext *context, const RedisAddress *address, bool for_keys,
                     Error *error)
{
    struct timeval slice = {.tv_usec = WRITE_SLICE_MS * 1000L};
    Redis *redis = memory_zeroed(sizeof(Redis));

    *redis = (Redis){.sink = context,
                     .address = address,
                     .name = context->destination->name,
                     .role_command = "HELLO",
                     .known_to_fit = ALWAYS_FITS};
    redis->context = open_socket(context, address);
    if (!redis->context || redis->context->err ||
        redisSetTimeout(redis->context, slice) != REDIS_OK)
        error_set(error, ERROR_TRANSIENT, "could not open Redis connection \"%s\": %s", redis->name,
                  redis->context ? redis->context->errstr : "given up");
    else if (log_in(redis, for_keys, error) && redis_check_role(redis, error) &&
             (!for_keys || check_has_all_keys(redis, error))) {
        limit_retransmission(redis);
        return redis;
    }
    redis_close(redis);
    return NULL;
}

void redis_close(Redis *redis)
{
    if (redis)
        redisFree(redis->context);
    free(redis);
}

bool redis_is_alive(const Redis *redis)
{
    struct pollfd socket = {redis->context->fd, POLLIN, 0};

    return poll(&socket, 1, 0) == 0;
}

/* A line of CLIENT LIST starts with "id=", and no value in it has a space. */
static void queue_kills(Redis *redis, char *list, const char *name)
{
    Buffer field = {0};
    char *rest;

    buffer_printf(&field, " name=%s ", name);
    for (char *line = strtok_r(list, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (strncmp(line, "id=", 3) == 0 && strstr(line, field.data)) {
            line[strcspn(line, " ")] = '\0';
            redis_queue(redis, 4, (const char *[]){"CLIENT", "KILL", "ID", line + 3}, NULL);
        }
    buffer_free(&field);
}

bool redis_take_name(Redis *redis, const char *name, bool *is_alone, Error *error)
{
    redisReply *reply;

    redis_queue(redis, 4, (const char *[]){"CLIENT", "LIST", "TYPE", "normal"}, NULL);
    redis_queue(redis, 3, (const char *[]){"CLIENT", "SETNAME", name}, NULL);
    for (*is_alone = true; redis->unanswered > 0; freeReplyObject(reply)) {
        if (!(reply = read_reply(redis, false, error)))
            return false;
        if (reply->type == REDIS_REPLY_STRING)
            queue_kills(redis, reply->str, name);
        *is_alone &= reply->type != REDIS_REPLY_ERROR;
    }
    return true;
}

bool redis_drain(Redis *redis, Error *error)
{
    redisReply *reply;

    while (redis->unanswered > 0 && (reply = read_reply(redis, false, error)))
        freeReplyObject(reply);
    if (redis->unanswered == 0 || redis->context->err)
        return true;
    if (error->kind == ERROR_STOPPED)
        return false;
    lose(redis, "a request that timed out is still unanswered, and nothing may pass it", error);
    return error_hint(error, "With CLIENT SETNAME, CLIENT LIST and CLIENT KILL allowed, the router "
                             "ends that connection instead of waiting.");
}

/* Leaves *limit as it is if the server will not say. */
static bool read_limit(Redis *redis, const char *name, size_t *limit, Error *error)
{
    redisReply *reply;
    const redisReply *value;

    redis_queue(redis, 3, (const char *[]){"CONFIG", "GET", name}, NULL);
    if (!(reply = read_reply(redis, false, error)))
        return false;
    if ((value = value_of(reply, name)) && value->type == REDIS_REPLY_STRING)
        *limit = strtoull(value->str, NULL, 10);
    freeReplyObject(reply);
    return true;
}

/*
 * Announces an argument of that length on another connection, and hangs up without sending it. The
 * server objects to the announcement if it is too long. Nothing but that objection clears *fits.
 */
static bool try_length(const Redis *redis, size_t length, bool *fits, Error *error)
{
    Redis *probe = redis_connect(redis->sink, redis->address, false, error);
    redisReply *reply;
    char start[64];
    int size = snprintf(start, sizeof(start), "*2\r\n$4\r\nECHO\r\n$%zu\r\n", length);
    Error hung_up;

    if (!probe)
        return false;
    *fits = true;
    probe->unanswered++;
    if (send(probe->context->fd, start, (size_t)size, MSG_NOSIGNAL) == size &&
        shutdown(probe->context->fd, SHUT_WR) == 0 &&
        (reply = read_reply(probe, false, &hung_up))) {
        *fits = reply->type != REDIS_REPLY_ERROR || !strstr(reply->str, "invalid bulk length");
        freeReplyObject(reply);
    }
    redis_close(probe);
    return true;
}

/* It asks anew before it says no, since a limit may have been raised. */
bool redis_find_if_fits(Redis *redis, size_t length, bool *fits, Error *error)
{
    size_t argument_limit = 0;
    size_t buffer_limit = SIZE_MAX;

    if ((*fits = length <= redis->known_to_fit))
        return true;
    if (!read_limit(redis, "proto-max-bulk-len", &argument_limit, error) ||
        !read_limit(redis, "client-query-buffer-limit", &buffer_limit, error))
        return false;
    *fits = length <= argument_limit && length + 2 <= buffer_limit;
    if (argument_limit == 0 && !try_length(redis, length, fits, error))
        return false;
    if (*fits)
        redis->known_to_fit = length;
    return true;
}

bool redis_finish(Redis *redis, Error *error)
{
    size_t count = redis->unanswered;

    ask_role(redis);
    return read_replies(redis, count, error) && read_role(redis, error);
}

bool redis_finish_transaction(Redis *redis, int *done, Error *error)
{
    redisReply *results =
        read_replies(redis, redis->unanswered - 1, error) ? read_reply(redis, true, error) : NULL;
    bool ok = results && (results->type == REDIS_REPLY_ARRAY ||
                          sink_fail(redis->sink, error, "Redis did not run the transaction"));

    for (*done = 0; ok && (size_t)*done < results->elements; *done += ok)
        if (results->element[*done]->type == REDIS_REPLY_ERROR)
            ok = take_refusal(redis, results->element[*done], error);
    freeReplyObject(results);
    return ok;
}
