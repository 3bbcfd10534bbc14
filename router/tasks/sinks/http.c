/*
 * Webhooks: a POST for each message, several at a time. Once a send has started, all of it runs on
 * the thread of http_loop.h, and so do the requests that it leaves under way.
 */
#include <netdb.h>
#include <strings.h>
#include <sys/param.h>
#include <utlist.h>

#include "base/clock.h"
#include "tasks/sinks/http_loop.h"
#include "tasks/sinks/http_resolver.h"
#include "tasks/sinks/pace.h"
#include "tasks/sinks/webhook.h"

#define CONCURRENCY 8
#define TIMEOUT_MS 30000 /* as Standard Webhooks advises */

/* An answer is read only so that its connection can be used again. Only the status counts. */
#define LONGEST_ANSWER (64 * 1024)
#define BODY_PATIENCE_MS 500

/* Requests that have taken this long are left under way, so that other keys need not wait. */
#define SLOW_MS 200

/* With so many requests under way in the process, each endpoint gets one, which bounds the memory.
 */
#define CROWD 2048

typedef struct Request {
    HttpTransfer transfer; /* first, so that each leads to the other. */
    Outgoing *message;     /* which is the emitter's between sends */
    Outgoing result;       /* what it is to become */
    struct curl_slist *headers;
    HostCache cache; /* an endpoint's */
    int64_t began_ms;
    bool was_sent; /* it had a connection, through any tunnel and handshake */
    bool has_tls;
    bool is_barred; /* the last address that it tried is not allowed to an endpoint */
    bool has_ended;
    size_t answer_bytes;
    int64_t answered_ms; /* when the final status came, or 0 */
    struct Request *next;
} Request;

typedef struct Http {
    HttpUser user; /* first, likewise */
    const SinkContext *context;
    Webhook webhook;
    int concurrency;
    double rate;
    Pace *pace;    /* NULL if it has no rate */
    Pace own_pace; /* an endpoint's */
    Request *requests;
    Request *spare; /* until the send ends, for their handles */
    int under_way;
    uint64_t events; /* the starts and ends of requests so far */
    Buffer url;
    Host host;          /* an endpoint's */
    Request *resolving; /* it waits for `host`, and no other begins meanwhile */

    SinkBatch *posted; /* for the loop to take up */
    SinkBatch *batch;  /* NULL between sends */
    int next;
    int64_t until_ms;
    int failures_left; /* before it begins no more of the batch */
} Http;

static bool check(const Destination *destination, Error *error)
{
    Webhook webhook;
    bool ok;

    if (strncasecmp(destination->url, "http", 4) != 0 && !is_for_endpoints(destination))
        return error_set(error, ERROR_USAGE, "nothing may follow " ENDPOINTS_URL);
    http_need_library();
    ok = webhook_read(&webhook, destination, error);
    webhook_free(&webhook);
    return ok;
}

/* Until a request is sent, its handle may still have the status of the one before. */
static long status_of(const Request *request)
{
    long status = 0;

    curl_easy_getinfo(request->transfer.handle, CURLINFO_RESPONSE_CODE, &status);
    return request->was_sent && status >= 200 ? status : 0;
}

/* For headers and body alike. Taking less than it is given ends the transfer. */
static size_t discard(char *bytes, size_t size, size_t count, void *context)
{
    Request *request = context;

    (void)bytes;
    if (!request->answered_ms && status_of(request))
        request->answered_ms = clock_ms();
    request->answer_bytes += size * count;
    return request->answer_bytes <= LONGEST_ANSWER ? size * count : 0;
}

static bool may_reach(Request *request, const char *address)
{
    const Webhook *webhook = &((Http *)request->transfer.user)->webhook;

    request->is_barred =
        webhook->is_endpoint && !address_is_allowed(address, request->has_tls, &webhook->allowed);
    return !request->is_barred;
}

/* libcurl asks for each address that it is about to connect to. */
static curl_socket_t open_if_allowed(void *request, curlsocktype purpose, struct curl_sockaddr *to)
{
    char address[NI_MAXHOST] = "";

    (void)purpose;
    getnameinfo(&to->addr, to->addrlen, address, sizeof(address), NULL, 0, NI_NUMERICHOST);
    return may_reach(request, address)
               ? socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol)
               : CURL_SOCKET_BAD;
}

/* The address is judged again, since the connection may be one that another emitter has opened. */
/* NOLINTNEXTLINE(readability-non-const-parameter): the type is libcurl's */
static int note_sending(void *context, char *remote, char *local, int remote_port, int local_port)
{
    Request *request = context;

    (void)local, (void)remote_port, (void)local_port;
    request->was_sent = may_reach(request, remote);
    return request->was_sent ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

/*
 * In HTTP/2, headers that are too long end in a reset and not in a status, so that message would
 * stop the emitter. And requests would go on to share a connection that has gone silent.
 */
static CURL *new_transfer(const Http *http, Request *request)
{
    const char *authorities = destination_option(http->context->destination, "ca-file");
    CURL *transfer = curl_easy_init();

    if (!transfer)
        abort();
    curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(transfer, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(transfer, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(transfer, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(transfer, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(transfer, CURLOPT_TIMEOUT_MS, (long)http->context->timeout_ms);
    curl_easy_setopt(transfer, CURLOPT_BUFFERSIZE, 2048L); /* these two, since thousands may hang */
    curl_easy_setopt(transfer, CURLOPT_UPLOAD_BUFFERSIZE, 16384L);
    curl_easy_setopt(transfer, CURLOPT_USERAGENT, "walroute/" WALROUTE_VERSION);
    curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, discard);
    curl_easy_setopt(transfer, CURLOPT_WRITEDATA, request);
    curl_easy_setopt(transfer, CURLOPT_HEADERFUNCTION, discard);
    curl_easy_setopt(transfer, CURLOPT_HEADERDATA, request);
    curl_easy_setopt(transfer, CURLOPT_PREREQFUNCTION, note_sending);
    curl_easy_setopt(transfer, CURLOPT_PREREQDATA, request);
    if (http->webhook.is_endpoint) {
        curl_easy_setopt(transfer, CURLOPT_PROXY, ""); /* which would resolve the name unseen */
        curl_easy_setopt(transfer, CURLOPT_OPENSOCKETFUNCTION, open_if_allowed);
        curl_easy_setopt(transfer, CURLOPT_OPENSOCKETDATA, request);
    }
    if (authorities)
        curl_easy_setopt(transfer, CURLOPT_CAINFO, authorities);
    /* With a folder too, libcurl would parse the whole file again for each connection. */
    if (authorities || curl_version_info(CURLVERSION_NOW)->cainfo)
        curl_easy_setopt(transfer, CURLOPT_CAPATH, NULL);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(transfer, CURLOPT_CA_CACHE_TIMEOUT, authorities ? 1L : 60L);
    curl_easy_setopt(transfer, CURLOPT_QUICK_EXIT, 1L); /* or a time-out waits for the resolver */
#endif
    return transfer;
}

static bool probe(void *opened, Error *error)
{
    Http *http = opened;
    Request request = {.transfer.user = &http->user};
    CURL *transfer = request.transfer.handle = new_transfer(http, &request);
    CURLcode code;

    curl_easy_setopt(transfer, CURLOPT_URL, http->webhook.base.data);
    curl_easy_setopt(transfer, CURLOPT_CONNECT_ONLY, 1L);
    code = curl_easy_perform(transfer);
    curl_easy_cleanup(transfer);
    return !code ||
           sink_fail(http->context, error, "could not connect: %s", curl_easy_strerror(code));
}

/* libcurl's longer texts can quote the URL. */
static void set_outcome(const Http *http, Request *request, CURLcode code)
{
    Outgoing *message = &request->result;
    long status = status_of(request);
    curl_off_t retry_after_s = 0; /* libcurl reads dates too */

    curl_easy_getinfo(request->transfer.handle, CURLINFO_RETRY_AFTER, &retry_after_s);
    if (request == http->resolving)
        outgoing_end(message, OUTCOME_UNAVAILABLE, SQLSTATE_TURNED_DOWN,
                     "could not resolve the host: %s",
                     http->host.failure ? http->host.failure : curl_easy_strerror(code));
    else if (status)
        webhook_read_answer(&http->webhook, status, retry_after_s, message);
    else if (request->is_barred && !request->was_sent)
        outgoing_end(message, OUTCOME_UNAVAILABLE, SQLSTATE_TURNED_DOWN, "not allowed: %s",
                     request->has_tls ? "the endpoint's address is not public"
                                      : "the endpoint's URL is not https");
    else if (!request->was_sent)
        outgoing_end(message, OUTCOME_UNAVAILABLE, SQLSTATE_TURNED_DOWN, "could not connect: %s",
                     curl_easy_strerror(code));
    else if (code == CURLE_OPERATION_TIMEDOUT)
        outgoing_end(message, OUTCOME_FAILED, SQLSTATE_TURNED_DOWN,
                     "the endpoint did not answer in time");
    else
        outgoing_end(message, OUTCOME_FAILED, SQLSTATE_TURNED_DOWN, "the request failed: %s",
                     curl_easy_strerror(code));
}

static void stop_request(Http *http, Request *request)
{
    if (request == http->resolving) {
        http->resolving = NULL;
        host_forget(&http->host);
    } else
        http_loop_remove(&request->transfer);
    curl_slist_free_all(request->headers);
}

static void end_request(HttpTransfer *transfer, CURLcode code)
{
    Request *request = (Request *)transfer;
    Http *http = (Http *)transfer->user;

    set_outcome(http, request, code);
    if (!request->was_sent)
        http->host.expires_ms = 0; /* the answer may lack a family whose query failed */
    request->has_ended = true;
    request->result.ended = ++http->events;
    stop_request(http, request);
    http->under_way--;
    if (!http->batch)
        http->context->notify(http->context->owner, SINK_REQUEST_ENDED);
}

/* The lookup counts against the request's time. */
static void follow_lookup(Http *http)
{
    Request *request = http->resolving;
    int64_t left_ms = request->began_ms + http->context->timeout_ms - clock_ms();

    if (http->host.failure || left_ms <= 0) {
        end_request(&request->transfer, CURLE_OPERATION_TIMEDOUT);
        http->failures_left = 0;
        http->user.due_ms = 0; /* to collect it */
    } else if (!http->host.lookup) {
        host_cache_fill(&request->cache, &http->host, request->transfer.handle);
        curl_easy_setopt(request->transfer.handle, CURLOPT_TIMEOUT_MS, (long)left_ms);
        http->resolving = NULL;
        http_loop_add(&request->transfer);
    }
}

static void begin_request(Http *http, Outgoing *message)
{
    Request *request = http->spare ? http->spare : memory_zeroed(sizeof(Request));
    CURL *transfer = http->spare ? request->transfer.handle : new_transfer(http, request);

    http->spare = request->next;
    message->outcome = OUTCOME_UNDER_WAY;
    message->began = ++http->events;
    *request =
        (Request){.transfer = {transfer, &http->user},
                  .message = message,
                  .result = *message,
                  .cache = request->cache,
                  .headers = webhook_headers(&http->webhook, message, clock_wall_us() / 1000000),
                  .has_tls = strncasecmp(http->url.data, "https://", strlen("https://")) == 0,
                  .began_ms = clock_ms()};
    curl_easy_setopt(transfer, CURLOPT_URL, http->url.data);
    curl_easy_setopt(transfer, CURLOPT_HTTPHEADER, request->headers);
    curl_easy_setopt(transfer, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)message->length);
    curl_easy_setopt(transfer, CURLOPT_POSTFIELDS, message->body);
    LL_APPEND(http->requests, request);
    http->under_way++;
    if (http->webhook.is_endpoint) {
        http->resolving = request;
        host_look_up(&http->host, http->url.data, &http->user.due_ms);
        follow_lookup(http);
    } else
        http_loop_add(&request->transfer);
}

/* Gives the messages of the requests that have ended their outcomes. */
static void collect(Http *http)
{
    for (Request **link = &http->requests, *request; (request = *link);) {
        const Outgoing *result = &request->result;

        if (!request->has_ended) {
            link = &request->next;
            continue;
        }
        if (result->outcome == OUTCOME_UNAVAILABLE || result->retry_after_ms > 0)
            http->failures_left = 0;
        else if (http->failures_left > 0 && result->outcome == OUTCOME_FAILED)
            http->failures_left--;
        else if (http->failures_left > 0 && result->outcome == OUTCOME_DELIVERED)
            http->failures_left = PROBES;
        *request->message = *result;
        *link = request->next;
        LL_PREPEND(http->spare, request);
    }
}

static bool has_room(const Http *http)
{
    bool is_crowded = http->webhook.is_endpoint && http_loop_transfers() >= CROWD;

    return !http->resolving && http->under_way < (is_crowded ? 1 : http->concurrency);
}

/* Begins as many as it may. */
static void begin_requests(Http *http, int64_t now_ms)
{
    SinkBatch *batch = http->batch;

    for (; http->next < batch->count && http->failures_left > 0 && has_room(http); http->next++) {
        Outgoing *message = &batch->messages[http->next];
        int64_t wait_ms;

        if (!webhook_url(&http->webhook, batch->channel, message->routing_key, &http->url))
            outgoing_end(message, OUTCOME_REFUSED, SQLSTATE_BAD_NAME,
                         "its routing key would lead out of the URL's path");
        else if (http->pace && (wait_ms = pace_admit(http->pace, http->rate, now_ms))) {
            http->user.due_ms = MIN(http->user.due_ms, now_ms + wait_ms);
            return;
        } else
            begin_request(http, message);
    }
}

/* Whether there is room for other requests, and those under way have all been waiting for long. */
static bool only_slow_ones_remain(const Http *http, int64_t now_ms)
{
    for (const Request *r = http->requests; r; r = r->next)
        if (now_ms - r->began_ms < SLOW_MS || !r->was_sent)
            return false;
    return has_room(http);
}

static void free_requests(Request **list)
{
    for (Request *request; (request = *list); free(request)) {
        *list = request->next;
        curl_easy_cleanup(request->transfer.handle);
        host_cache_free(&request->cache);
    }
}

static void end_send(Http *http, bool ok)
{
    free_requests(&http->spare);
    http->batch->ok = ok;
    http->batch = NULL;
    sink_done(http->context);
}

static bool advance(HttpUser *user, int64_t now_ms)
{
    Http *http = (Http *)user;
    const SinkBatch *batch = http->batch;

    for (Request *r = http->requests; r; r = r->next)
        if (!r->has_ended && r->answered_ms && now_ms - r->answered_ms > BODY_PATIENCE_MS)
            end_request(&r->transfer, CURLE_OK);
    if (!batch)
        return http->under_way > 0;
    if (http->resolving)
        follow_lookup(http);
    collect(http);
    if (http->failures_left == 0 || now_ms >= http->until_ms)
        http->next = batch->count;
    begin_requests(http, now_ms);
    if (sink_is_stopped(http->context))
        end_send(http, error_stopped(batch->error));
    else if (http->next == batch->count &&
             (!http->requests || batch->count == 0 ||
              (batch->may_linger && only_slow_ones_remain(http, now_ms))))
        end_send(http, true);
    return http->batch || http->under_way > 0;
}

static void give_up_requests(Http *http)
{
    for (Request *request = http->requests; request; request = request->next) {
        request->message->outcome = OUTCOME_UNSENT;
        if (!request->has_ended)
            stop_request(http, request);
    }
    free_requests(&http->requests);
}

static bool take_up(HttpUser *user, int64_t now_ms)
{
    Http *http = (Http *)user;

    sink_waiting_sends--;
    if (!(http->batch = http->posted)) {
        give_up_requests(http);
        sink_done(http->context);
        return false;
    }
    if (http->rate > 0 && !http->pace)
        http->pace =
            http->webhook.is_endpoint ? &http->own_pace : pace_of(http->context->destination);
    http->next = 0;
    http->until_ms = now_ms + BATCH_MS;
    http->failures_left = PROBES;
    if (!webhook_url(&http->webhook, http->batch->channel, "x", &http->url)) {
        collect(http);
        end_send(http, sink_fail(http->context, http->batch->error,
                                 "the channel would lead out of the URL's path"));
    } else if (http->batch->secrets &&
               !webhook_set_secrets(&http->webhook, http->batch->secrets, http->batch->error)) {
        collect(http);
        end_send(http, false);
    }
    return true;
}

static void start(void *opened, SinkBatch *batch)
{
    Http *http = opened;

    http->posted = batch;
    sink_waiting_sends++;
    http_loop_post(&http->user);
}

static void close_sink(void *opened)
{
    Http *http = opened;

    webhook_free(&http->webhook);
    buffer_free(&http->url);
    host_forget(&http->host);
    free(http);
}

static void *open_sink(const SinkContext *context, Error *error)
{
    Http *http = memory_zeroed(sizeof(Http));

    *http = (Http){.user = {.take_up = take_up, .advance = advance, .end = end_request},
                   .context = context,
                   .concurrency =
                       (int)destination_number(context->destination, "concurrency", CONCURRENCY),
                   .rate = destination_number(context->destination, "rate", 0)};
    if (http_loop_start() ? webhook_read(&http->webhook, context->destination, error)
                          : sink_fail(context, error, "libcurl could not start"))
        return http;
    close_sink(http);
    return NULL;
}

/* The two kinds differ in one option, and in that endpoints have no one address to probe. */
#define KIND(own_option)                                                                           \
    .options = (const SinkOption[]){{.name = (own_option)},                                        \
                                    {.name = "header"},                                            \
                                    {.name = "forward-headers"},                                   \
                                    {"concurrency", OPTION_COUNT, 256},                            \
                                    {"rate", OPTION_RATE, 1e6},                                    \
                                    {.name = "ca-file", .type = OPTION_FILE},                      \
                                    {0}},                                                          \
    .by_key = true, .timeout_ms = TIMEOUT_MS, .check = check, .open = open_sink, .start = start,   \
    .close = close_sink

const SinkKind http_sink = {.title = "a webhook", .probe = probe, KIND("secret")};
const SinkKind endpoints_sink = {.title = "a connection for endpoints", KIND("allow-networks")};
