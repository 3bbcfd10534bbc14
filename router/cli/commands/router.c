/* walroute router: the daemon. */
#include <errno.h>
#include <signal.h>
#include <stddef.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "cli/commands/nouns.h"
#include "cli/invocation.h"
#include "cli/report.h"
#include "daemon/metrics.h"
#include "tasks/sinks/schemes.h"

#define TEND_EVERY_MS 60000
#define RETRY_MS 1000

typedef struct Router {
    const Invocation *call;
    RouterConfig config; /* as it was at the start */
    bool lists_databases;
    Stop *stop;
    int hangups; /* readable after a SIGHUP */
    Event news;
    Databases *databases;
} Router;

static const Option options[] = {
    {"config", "FILE", "read settings from this file, again at SIGHUP; options win over it"},
    {"source", "auto|plugin|pgoutput", "what decodes the WAL; auto prefers the plugin (auto)"},
    {"metrics-address", "HOST:PORT", "serve /metrics and /healthz here (off)"},
    {"connection", "NAME=URL...", "a broker or a webhook, by the name that emitters use"},
    {"log-level", "LEVEL", "debug, info, warning or error (info)"},
    {"log-format", "text|json", "of the log on standard error (text)"},
    {"filter-timeout", "DURATION", "time for a group's filter on one message (5s)"},
    {"task-connections", "N", "the most connections that routes and emitters share (6)"},
    {"route-timeout", "DURATION", "time for one batch of a junction's route (5s)"},
    {0},
};

static bool read_config(const Invocation *call, RouterConfig *config, Error *error)
{
    const char *path = call_option(call, "config");
    bool ok = !path || router_config_load(config, path, error);

    for (int i = 1; options[i].name; i++)
        for (size_t v = 0; ok && v < call->options[i].count; v++)
            ok =
                router_config_set_option(config, options[i].name, call->options[i].items[v], error);
    for (size_t i = 0; ok && i < call->dbnames.count; i++)
        ok = router_config_set_option(config, "dbname", call->dbnames.items[i], error);
    return ok;
}

/* At once, since an emitter finds out only when it has something to send. */
static void log_faulty_connections(const Configs *databases)
{
    for (const Config *d = databases->items; d < databases->items + databases->count; d++)
        for (size_t i = 0; i < d->tasks.destinations.count; i++) {
            const Destination *destination = &d->tasks.destinations.items[i];
            const Destination *before =
                d > databases->items ? task_settings_destination(&d[-1].tasks, destination->name)
                                     : NULL;
            Error fault;

            if (!(before && destination_equal(before, destination)) &&
                !sink_check(destination, &fault))
                log_error(&fault);
        }
}

static bool assign_databases(Router *router, const RouterConfig *config, Error *error)
{
    Configs databases = {0};
    bool ok;

    /* More likely the file was caught half written than meant to drop every database. */
    if (router->lists_databases && config->entries.count == 0) {
        error_set(error, ERROR_USAGE, "the file no longer has any database");
        return error_hint(error, "To go by the PG* variables alone, restart the router.");
    }
    if ((ok = router_config_databases(config, &databases, error)))
        log_faulty_connections(&databases);
    ok = ok && databases_assign(router->databases, &databases, error);
    router->lists_databases |= ok && config->entries.count > 0;
    configs_free(&databases);
    return ok;
}

/* A pipe would seem an empty file the second time, or keep us waiting for a writer. */
static bool can_be_read_again(const char *path, Error *error)
{
    struct stat file;

    if (stat(path, &file) != 0 || S_ISREG(file.st_mode))
        return true;
    error_set(error, ERROR_USAGE, "%s is not a regular file", path);
    return error_hint(error, "Restart the router to give it other settings.");
}

static void reload(Router *router)
{
    const char *path = call_option(router->call, "config");
    RouterConfig config = router_config_defaults();
    Error error;

    if (!path)
        log_line(LOG_INFO, "there is nothing to reload, since no --config was given");
    else if (can_be_read_again(path, &error) && read_config(router->call, &config, &error) &&
             assign_databases(router, &config, &error)) {
        log_configure(config.log_level, config.log_json);
        if (!memory_same_text(config.metrics_host, router->config.metrics_host) ||
            config.metrics_port != router->config.metrics_port)
            log_line(LOG_WARNING, "metrics-address stays as it was until the router is restarted");
        log_line(LOG_INFO, "reloaded %s", path);
    } else {
        Error refusal;

        error_set(&refusal, ERROR_USAGE, "not reloaded, so nothing changes: %s", error.message);
        error_hint(&refusal, "%s", error.hint);
        log_error(&refusal);
    }
    router_config_free(&config);
}

/* systemd's readiness protocol is one datagram, which is not worth a library. */
static void tell_service_manager(const char *news)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = path ? strlen(path) : 0;
    int manager;

    if (length == 0 || length >= sizeof(address.sun_path) ||
        (manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) < 0)
        return;
    memcpy(address.sun_path, path, length);
    if (*path == '@')
        address.sun_path[0] = '\0';
    sendto(manager, news, strlen(news), MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length));
    close(manager);
}

/* Call it before any thread starts: they inherit the mask, so the signal interrupts none. */
static int catch_hangups(void)
{
    sigset_t hangup;

    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &hangup, NULL);
    return signalfd(-1, &hangup, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* A database takes some twenty descriptors, and the usual soft limit is only for select(). */
static void allow_more_descriptors(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static void wait_for_news(Router *router, int64_t timeout_ms)
{
    struct pollfd waits[] = {{router->hangups, POLLIN, 0}, {router->news.fd, POLLIN, 0}};
    struct signalfd_siginfo hangup;

    stop_poll(router->stop, waits, COUNT_OF(waits), timeout_ms);
    if (event_wait(router->news, router->stop, 0) &&
        read(router->hangups, &hangup, sizeof(hangup)) > 0)
        reload(router);
}

static int serve(Router *router)
{
    for (bool told_ready = false; !stop_is_raised(router->stop);) {
        DatabasesStatus state = databases_tend(router->databases);

        if (state.was_ready && !told_ready)
            tell_service_manager("READY=1");
        told_ready = state.was_ready;
        if (state.end == DATABASE_UNFIT || state.end == DATABASE_BAD_SETTINGS)
            return state.end == DATABASE_UNFIT ? EXIT_FAILED : EXIT_USAGE;
        wait_for_news(router, state.incomplete ? RETRY_MS : TEND_EVERY_MS);
    }
    return EXIT_DONE;
}

/* It frees the databases. */
static int run_configured(Router *router)
{
    Metrics *metrics = NULL;
    Error error;
    int status;

    if (router->config.metrics_host &&
        !(metrics = metrics_start(&router->config, router->databases, router->stop, &error))) {
        log_error(&error);
        databases_free(router->databases);
        return error.kind == ERROR_STOPPED ? EXIT_DONE : EXIT_FAILED;
    }
    log_line(LOG_INFO, "walroute " WALROUTE_VERSION " is starting");
    status = serve(router);
    tell_service_manager("STOPPING=1");
    stop_raise(router->stop);
    metrics_stop(metrics);
    databases_free(router->databases);
    log_line(LOG_INFO, "stopped");
    return status;
}

static int run_router(const Invocation *call)
{
    Router router = {.call = call,
                     .config = router_config_defaults(),
                     .hangups = catch_hangups(),
                     .stop = stop_on_signals(),
                     .news = event_create()};
    Error error;
    bool configured = read_config(call, &router.config, &error);
    int status;

    allow_more_descriptors();
    log_set_source("router");
    log_configure(router.config.log_level, router.config.log_json);
    router.databases = databases_create(router.stop, router.news);
    if (configured && assign_databases(&router, &router.config, &error)) {
        log_capture_stderr();
        status = run_configured(&router);
    } else {
        databases_free(router.databases);
        status = report_failure(&error);
    }
    event_free(router.news);
    close(router.hangups);
    router_config_free(&router.config);
    return status;
}

const Command router_commands[] = {
    {"router", "", "route messages, and run junctions, emitters and upkeep, for each -d",
     run_router, NULL, options},
    {0},
};
