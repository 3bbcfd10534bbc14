/* What a Kafka producer is set to: the settings that order depends on, then the connection's own.
 */
#include "tasks/sinks/kafka_settings.h"

#include <stdio.h>
#include <sys/param.h>
#include <sys/socket.h>

typedef struct Setting {
    const char *name;
    const char *value;
    bool is_fixed;
} Setting;

static const Setting settings[] = {
    {"enable.idempotence", "true", true},
    {"enable.gapless.guarantee", "false", true}, /* or one refusal would end the producer */
    {"acks", "all", true},
    {"request.required.acks", "all", true},
    {"message.timeout.ms", "0", true},
    {"delivery.timeout.ms", "0", true},
    {"delivery.report.only.error", "false", true},
    {"bootstrap.servers", NULL, true},
    {"metadata.broker.list", NULL, true},
    {"transactional.id", NULL, true},
    {"linger.ms", "900000", true},
    {"queue.buffering.max.ms", NULL, true},
    {"client.id", "walroute", false},
    {"partitioner", "murmur2_random", false}, /* as Java's clients do */
    /* Brokers hang up on a request over 100 MiB. Below that, the topic decides. */
    {"message.max.bytes", "100000000", false},
    {"allow.auto.create.topics", "false", false},
    {"ssl.endpoint.identification.algorithm", "https", false},
};

static int open_socket(int domain, int type, int protocol, void *unused)
{
    int opened = socket(domain, type | SOCK_CLOEXEC, protocol);

    (void)unused;
    if (opened >= 0) /* or the kernel would go on sending after we have closed it, or died */
        setsockopt(opened, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    return opened;
}

static bool is_fixed(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (strcmp(settings[i].name, name) == 0)
            return settings[i].is_fixed;
    return false;
}

/* The library's own texts quote the value. */
static bool set_users(rd_kafka_conf_t *conf, const char *name, const char *value, Error *error)
{
    char ignored[16];
    const char *bare = strncmp(name, "topic.", 6) == 0 ? name + 6 : name;
    rd_kafka_conf_res_t result;

    if (is_fixed(bare))
        return error_set(error, ERROR_USAGE,
                         KAFKA_PREFIX "%s is set by walroute, and cannot be changed", name);
    if (strcmp(bare, "partitioner") == 0 && strcmp(value, "random") == 0)
        return error_set(error, ERROR_USAGE, "a random partitioner would lose each key's order");
    result = rd_kafka_conf_set(conf, name, value, ignored, sizeof(ignored));
    if (result == RD_KAFKA_CONF_UNKNOWN)
        return error_set(error, ERROR_USAGE, "librdkafka has no setting \"%.*s\"",
                         (int)strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789._"), name);
    return result == RD_KAFKA_CONF_OK ||
           error_set(error, ERROR_USAGE,
                     "librdkafka does not take that value for " KAFKA_PREFIX "%s", name);
}

rd_kafka_conf_t *kafka_configure(const Destination *destination, int64_t timeout_ms, Error *error)
{
    char timeout[24];
    const char *servers = destination->url + strlen("kafka://");
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    bool ok = (*servers && !strpbrk(servers, "/@?# ")) ||
              error_set(error, ERROR_USAGE, "the URL must be kafka://host:port,...");

    rd_kafka_conf_set_socket_cb(conf, open_socket);
    rd_kafka_conf_set(conf, "bootstrap.servers", servers, NULL, 0);
    /* After this the library repeats a request on a new connection. It takes only this range. */
    snprintf(timeout, sizeof(timeout), "%d", (int)MIN(MAX(timeout_ms, 10), 300000));
    rd_kafka_conf_set(conf, "socket.timeout.ms", timeout, NULL, 0);
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (settings[i].value)
            rd_kafka_conf_set(conf, settings[i].name, settings[i].value, NULL, 0);
    for (size_t i = 0; ok && i < destination->options.count; i++) {
        const DestinationOption *option = &destination->options.items[i];

        if (strncmp(option->name, KAFKA_PREFIX, strlen(KAFKA_PREFIX)) == 0)
            ok = set_users(conf, option->name + strlen(KAFKA_PREFIX), option->value, error);
    }
    if (ok)
        return conf;
    rd_kafka_conf_destroy(conf);
    return NULL;
}

bool kafka_sends_tombstones(const Destination *destination)
{
    const char *value = destination_option(destination, "tombstones");

    return value && strcmp(value, "on") == 0;
}

bool kafka_check(const Destination *destination, Error *error)
{
    const char *tombstones = destination_option(destination, "tombstones");
    rd_kafka_conf_t *conf;

    if (tombstones && !kafka_sends_tombstones(destination) && strcmp(tombstones, "off") != 0)
        return error_set(error, ERROR_USAGE, "tombstones must be on or off");
    conf = kafka_configure(destination, 0, error);
    if (conf)
        rd_kafka_conf_destroy(conf);
    return conf != NULL;
}
