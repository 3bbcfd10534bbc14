/* A worker's place in its group: joining it, keeping a declared set alive, and leaving. */
#pragma once

#include "worker/link.h"

typedef enum InstanceState {
    INSTANCE_OUTSIDE,
    INSTANCE_WAITING, /* a live instance holds another set */
    INSTANCE_JOINED,
} InstanceState;

typedef struct Instance {
    Link link;
    InstanceState state;
    char stream_id[24]; /* as #id, which outlives a rename; empty until it has joined */
    const char *group;
    char name[128];
    bool declares_set;
    const char *lease;
    int64_t lease_ms;     /* 0 until the server has read `lease` */
    int64_t join_ms;      /* when instance_join next has something to do */
    int64_t renew_ms;     /* when `poll` has to be called for the sake of the instance */
    int64_t listening_on; /* which of the link's connections */
} Instance;

/* From the arguments and options of `consume`. The caller leaves in the end. */
Instance instance_create(const Invocation *call, const Stop *stop);
void instance_leave(Instance *instance);

const char *instance_stream(const Instance *instance);

/* Call it before each poll. It asks the server only when it is time, or on a new connection. */
bool instance_join(Instance *instance, Error *error);

/* Takes the answer of a `poll`. */
void instance_renewed(Instance *instance, bool is_instance);
