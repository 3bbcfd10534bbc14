/*
 * What a leading router does for a database besides routing, as a list of steps on two threads.
 * The quick one has what must not wait, and the slow one all that may take a while.
 */
#pragma once

#include "base/pool.h"
#include "daemon/stats.h"
#include "tasks/scheduler.h"

typedef struct Upkeep Upkeep;

/* All borrowed. */
typedef struct UpkeepParts {
    const char *database; /* for the log */
    Stop *session;        /* raised if a restore begins, or the server stops being fit */
    Stats *stats;
    Pool *pool; /* of connections with a short lock_timeout */
    Scheduler *tasks;
    Pool *task_pool;
} UpkeepParts;

Upkeep *upkeep_start(UpkeepParts parts);

/* Waits for the threads, and frees it. If it ended the session, *error becomes why. */
void upkeep_stop(Upkeep *upkeep, Error *error);
