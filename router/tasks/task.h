/*
 * Routes and emitters are tasks: consumer groups that the router itself works. A task works in
 * rounds, which do a batch for each of its groups. It has no thread: the scheduler calls task_step,
 * which runs a few statements and never waits for anything else.
 */
#pragma once

#include "base/backoff.h"
#include "base/database.h"
#include "tasks/context.h"
#include "tasks/sinks/sink.h"

#define FOR_EVER_MS INT64_C(86400000)

/* When to look again: not before `least_ms`, and unless woken after `most_ms`. */
typedef struct Pause {
    int64_t least_ms;
    int64_t most_ms;
} Pause;

typedef enum StepResult {
    STEP_MORE, /* it is to be called again */
    STEP_ANEW, /* it has nothing under way, and its round is to be asked for again */
    STEP_DONE,
    STEP_FAILED,
} StepResult;

typedef struct Task Task;

/* A batch that is due. It stays in place from its first step to its last. */
typedef struct TaskBatch {
    Task *task;
    const char *group_id;
    int64_t size;
    int64_t next_ms;        /* until a retry or a delayed message falls due, or 0 */
    int64_t version;        /* of the task's definition */
    const char *connection; /* these three are an emitter's; see SinkBatch */
    const char *channel;
    const char *secrets;
    bool ends_pause; /* the task has a new definition, or no longer shows as failing */

    /* The work sets these. */
    Error error;
    int dead_letters;
    bool blocked;     /* someone else has the task or its messages locked */
    bool undecided;   /* it has not learned whether the task works, so its health stays */
    bool disabled;    /* it has disabled the endpoint */
    bool lingers;     /* it has requests under way, whose end will wake it */
    int64_t retry_ms; /* with a failure that it paces itself, by `pause`: when it will try again */
    Pause pause;
} TaskBatch;

typedef struct TaskKind {
    /* After a failure with the task `evicted` it is called again, and goes on where it was. */
    StepResult (*step)(TaskBatch *batch);

    /* Frees the task's state. It may take more steps too. */
    StepResult (*close)(Task *task);
} TaskKind;

extern const TaskKind route_kind, emitter_kind;

/* What the batches of a round come to. */
typedef struct Round {
    PGresult *due; /* a row for each batch */
    int done;
    TaskBatch batch;
    bool failed;
    Error failure; /* the first */
    bool undecided;
    bool disabled;
    bool lingers;
    int64_t retry_ms;
    Pause pause;
} Round;

/* It belongs to the thread that runs its step. */
struct Task {
    int32_t id;
    char *label;
    const TaskKind *kind;
    bool is_endpoint;
    const Stop *stop;
    TaskCounters *counters;
    void *state;  /* the kind's, and NULL at first */
    Round *round; /* NULL between rounds */
    Backoff delays;
    uint64_t failed_rounds;
    bool ends_pause; /* for its next batch */
    bool evicted;    /* a slow statement of this step had to make room for other tasks */
};

/* Begins a round or goes on with it. Once it returns true, the caller takes and frees the round. */
bool task_step(Task *task);
void task_free_round(Task *task);

/* It takes only the code, since a message's own error text could quote its payload. */
void task_log_dead_letter(TaskBatch *batch, const char *message_id, const char *sqlstate);

/*
 * The scheduler gives a step the rest. A statement must be safe to repeat, in case of eviction. One
 * with parameters is prepared, so its text has to be a constant.
 */
PGresult *task_query(Task *task, const char *sql, int count, const char *const *values,
                     Error *error);

#define TASK_QUERY(task, error, sql, ...) task_query(task, sql, DB_PARAMETERS(__VA_ARGS__), error)

int64_t task_route_timeout_ms(Task *task);

/* Copies a connection's settings, if there are any. When they change, the task is closed. */
bool task_use_connection(Task *task, const char *name, Destination *copy);

/* The task gets no further step until task_notify, on any thread, gives it SINK_DONE. */
void task_suspend(Task *task);
void task_notify(void *task, SinkNews news);

/* A database's emitters send long payloads one at a time. False if another is at it. */
bool task_begin_long_payload(Task *task);
void task_end_long_payload(Task *task);
