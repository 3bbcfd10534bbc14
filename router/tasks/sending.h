/* The front of an emitter's lease while it is being sent, and recording what became of it. */
#pragma once

#include "base/buffer.h"
#include "tasks/blame.h"
#include "tasks/encode.h"
#include "tasks/task.h"

/* Owns all that it points to. */
typedef struct Sending {
    char *group_id;
    int64_t version; /* of the definition by which it was sent */
    bool by_key;     /* as its sink's kind */
    PGresult *rows;
    Encoded encoded;
    int recorded; /* how many of the two statements that record its outcomes are done */
} Sending;

typedef VECTOR(Try) Tries;

/* It takes over the rows, which are _lease_to_emit's. */
Sending sending_create(const TaskBatch *batch, PGresult *rows, bool by_key);
void sending_free(Sending *sending);

/* Adds the ids of its messages that are under way to an array. */
void sending_list_under_way(const Sending *sending, Buffer *ids);

/* Adds a try for each message. If the database cannot say which have failed before, none has. */
void sending_list_tries(const Sending *sending, Task *task, Tries *tries);

/*
 * `tries` has one for each message as `blame` has judged it, or is NULL. An outcome that could not
 * be recorded is dropped: its message is still leased, and is sent again.
 */
bool sending_record(Sending *sending, TaskBatch *batch, const Try *tries, const Blame *blame,
                    Error *error);
