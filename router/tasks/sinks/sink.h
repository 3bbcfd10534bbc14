/*
 * A sink carries messages to one kind of destination, and says what became of each. Retries, the
 * order between batches and on_error are the emitter's.
 */
#pragma once

#include <stdatomic.h>

#include "base/error.h"
#include "base/stop.h"
#include "tasks/sinks/destination.h"

typedef enum Outcome {
    OUTCOME_UNSENT, /* or not known to have arrived; that costs the message nothing */
    OUTCOME_DELIVERED,
    OUTCOME_FAILED,      /* by its own fault or the destination's: see blame.h */
    OUTCOME_UNAVAILABLE, /* the destination failed, in a way that no message can cause */
    OUTCOME_REFUSED,     /* for good, so it is not tried again */
    OUTCOME_UNDER_WAY,   /* a later send decides; until then, or the close, the sink borrows it */
} Outcome;

typedef struct Header {
    const char *name;
    const char *value;
} Header;

/* It borrows all that it points to. */
typedef struct Outgoing {
    const char *id;
    const char *routing_key; /* these two are NULL if it has none */
    const char *message_key;
    const char *body;
    size_t length;
    const Header *headers; /* walroute's own come first, and no other starts with "walroute-" */
    size_t header_count;
    bool is_json;

    /* The sink sets these. Users read the reason, so it quotes nothing. */
    bool is_gone; /* the endpoint wants no more */
    Outcome outcome;
    const char *sqlstate;
    char reason[112];

    /* And these, if it goes by key. It numbers its requests' starts and ends in one row, from 1. */
    uint64_t began;
    uint64_t ended;
    int64_t retry_after_ms;
} Outgoing;

typedef struct SinkBatch {
    const char *channel; /* with {routing_key} still in it; of an endpoint, its URL */
    Outgoing *messages;
    int count;
    bool may_linger;     /* whether a sink that goes by key may leave messages under way */
    const char *secrets; /* an endpoint's, with spaces between them; else NULL */

    /* These say how the send went, once it has ended. */
    bool ok;
    Error *error;
} SinkBatch;

typedef enum OptionType {
    OPTION_TEXT,
    OPTION_COUNT, /* a whole number, from 1 to `most` */
    OPTION_RATE,  /* any number from 0.001 to `most` */
    OPTION_FILE,
    OPTION_FAMILY, /* all whose names start so */
} OptionType;

typedef struct SinkOption {
    const char *name;
    OptionType type;
    double most;
} SinkOption;

typedef enum SinkNews {
    SINK_DONE,          /* the send or the closing has ended */
    SINK_REQUEST_ENDED, /* one that an earlier send left under way; the next send has its outcome */
} SinkNews;

typedef void (*SinkListener)(void *owner, SinkNews news);

/* It borrows what it points to, for as long as the sink is open. */
typedef struct SinkContext {
    const Destination *destination;
    int64_t timeout_ms;
    const Stop *stop;    /* may be NULL */
    SinkListener notify; /* for a sink that has `start` */
    void *owner;
} SinkContext;

/* No error may quote a URL, a secret or a message. */
typedef struct SinkKind {
    const char *title;
    const SinkOption *options; /* ends with an empty one */

    /*
     * Whether it sends a batch's messages side by side, which then all have different keys. One
     * that does not must deliver them in order, and reports the destination's failure by returning
     * false, not by OUTCOME_FAILED or OUTCOME_UNAVAILABLE.
     */
    bool by_key;

    int64_t timeout_ms; /* by default */

    /* If a destination can only stall as a whole, how many sends to one may wait at a time. */
    int most_senders;

    /* Of the URL and the options' values. It connects to nothing. */
    bool (*check)(const Destination *destination, Error *error);

    void *(*open)(const SinkContext *context, Error *error);

    /* Whether the destination answers. It sends no message. NULL if there is no one to ask. */
    bool (*probe)(void *sink, Error *error);

    /*
     * False if the destination has failed: the outcomes still hold, and the sink recovers by itself
     * at a later send. After a success it may have left some unsent.
     */
    bool (*send)(void *sink, SinkBatch *batch, Error *error);

    /*
     * In place of `send`, for a sink that never blocks. It returns at once, and later gives
     * SINK_DONE. With NULL it gives up all requests, which has to come before `close`.
     */
    void (*start)(void *sink, SinkBatch *batch);
    void (*close)(void *sink);
} SinkKind;

/* So many webhooks probe a failing destination, and a batch ends once so many fail in a row. */
#define PROBES 8

/* Kafka and webhooks begin nothing more after this long, so that the emitter records progress. */
#define BATCH_MS 2000

/* The sends that the HTTP thread has yet to take up. Servers that hang do not add to them. */
extern atomic_int sink_waiting_sends;

#define SQLSTATE_TOO_LARGE "54000"
#define SQLSTATE_BAD_NAME "22023"
#define SQLSTATE_TURNED_DOWN "38000"

void outgoing_end(Outgoing *message, Outcome outcome, const char *sqlstate, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Sets a transient error about the connection, and returns false. */
bool sink_fail(const SinkContext *context, Error *error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline bool sink_is_stopped(const SinkContext *context)
{
    return context->stop && stop_is_raised(context->stop);
}

/* The owner may free the sink at once. */
static inline void sink_done(const SinkContext *context)
{
    context->notify(context->owner, SINK_DONE);
}

/* Whether two emitters have the same connection. Those of different databases never do. */
bool sink_may_share(const SinkContext *a, const SinkContext *b);

/*
 * No thread may be left at exit, where its OpenSSL state would be freed twice or not at all. So a
 * sink's thread calls the first before it gives its last SINK_DONE, and the owner the second.
 */
void sink_thread_ends(void);
void sink_join_threads(void);

/* How many of the batch's first `among` messages have the outcome. */
int sink_count_outcomes(const SinkBatch *sent, int among, Outcome outcome);

bool outcome_is_failure(Outcome outcome);
