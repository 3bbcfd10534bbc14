/*
 * One call of a native function. It reads and locks rows until it knows that it has the common
 * case, and only then writes. Until that point anything may find the call `unfit`: from then on
 * every table reads as empty, and the PL/pgSQL version of the function gets the call.
 */
#pragma once

#include "postgres.h"

#include "fmgr.h"
#include "nodes/execnodes.h"
#include "utils/snapshot.h"

typedef struct Call {
    FunctionCallInfo fcinfo;
    const char *name;
    Oid schema;
    MemoryContext results; /* the caller's; the current context ends with the call */
    EState *state;
    Snapshot snapshot; /* NULL until the next read takes one */
    List *tables;
    List *cursors; /* those that are open */
    bool unfit;
    bool writing;
} Call;

/* Gives the call to PL/pgSQL. It returns false, so that a step can end with it. */
bool call_give_up(Call *call);

/* The point of no return. If this is false, nothing may be written. */
bool call_begin_writing(Call *call);

/* Taken at the first read. cursor_open gives up if its table has been rewritten since. */
Snapshot call_snapshot(Call *call);

/* The next read sees what has been committed since, and what this call has written. */
void call_drop_snapshot(Call *call);

/* Whether grants have a say in this call: the same as _is_shared. */
bool call_is_shared(const Call *call);

/* Whether the caller may use a stream, or one group of it if `group_id` is not 0. */
bool call_is_admitted(Call *call, int32 stream_id, int32 group_id);

/* One of walroute's functions. It is an error if it is missing or returns another type. */
Oid call_find_function(const Call *call, const char *name, int count, const Oid *arguments,
                       Oid result, bool returns_set);
