/* The loop of `consume`: each call of poll reports, extends, and takes for a free executor. */
#pragma once

#include "worker/job.h"

typedef struct WorkerPlan {
    JobHandler handler;
    const char *poll_sql; /* takes poll's arguments, and returns a job's columns */
    int64_t messages_per_job;
    int64_t concurrency;
    int64_t most_messages;
    int64_t grace_ms;
    int64_t poll_ms;
} WorkerPlan;

/* Returns after a signal or `most_messages`, or false at a fault that will last. */
bool worker_run(const Invocation *call, const WorkerPlan *plan, Error *error);
