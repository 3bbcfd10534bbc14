/* The tables and indexes as this library knows them. Columns are found by name. */
#pragma once

#include "postgres.h"

#include "access/tupdesc.h"

#define MOST_COLUMNS 15
#define MOST_KEYS 5
#define AN_EXPRESSION (-1)

typedef struct Column {
    const char *name;
    Oid type;
} Column;

/* One that is written lists all its columns. */
typedef struct TableLayout {
    const char *name;
    int check_constraints; /* ours, which nothing written here can break */
    Column columns[MOST_COLUMNS + 1];
} TableLayout;

typedef struct IndexLayout {
    const char *suffix; /* to the table's name */
    bool partial;
    int key_count;
    int keys[MOST_KEYS];
} IndexLayout;

/* Its number in `shape`, or 0 if that has no column of its name and type. */
AttrNumber layout_find_column(const TableLayout *layout, int column, TupleDesc shape);

extern const TableLayout STREAMS;
extern const IndexLayout STREAMS_BY_ID, STREAMS_BY_NAME;
enum {
    STREAM_ID,
    STREAM_NAME,
    STREAM_PARTITION_SIZE,
    STREAM_LOG_MODE,
    STREAM_SEQUENCE,
    STREAM_HAS_SCHEMA
};

extern const TableLayout MESSAGES;
extern const IndexLayout MESSAGES_BY_ID;
enum {
    MESSAGE_ID,
    MESSAGE_PRODUCED_AT,
    MESSAGE_SEGMENT,
    MESSAGE_STREAM,
    MESSAGE_SCHEMA_VERSION,
    MESSAGE_DELIVER_AT,
    MESSAGE_RANK,
    MESSAGE_ROUTING_KEY,
    MESSAGE_KEY,
    MESSAGE_HEADERS,
    MESSAGE_PAYLOAD
};

extern const TableLayout GROUPS;
extern const IndexLayout GROUPS_BY_ID, GROUPS_BY_NAME;
enum {
    GROUP_ID,
    GROUP_STREAM,
    GROUP_NAME,
    GROUP_KIND,
    GROUP_ORDERING,
    GROUP_SET,
    GROUP_PAUSED,
    GROUP_HAS_FLOW,
    GROUP_TASK,
    GROUP_CREATED_AT
};

extern const TableLayout TASKS;
extern const IndexLayout TASKS_BY_ID;
enum {
    TASK_ID,
    TASK_DISABLED
};

extern const TableLayout INSTANCES;
extern const IndexLayout INSTANCES_BY_NAME;
enum {
    INSTANCE_GROUP,
    INSTANCE_NAME,
    INSTANCE_SET,
    INSTANCE_TTL,
    INSTANCE_EXPIRES_AT
};

extern const TableLayout RUNS;
extern const IndexLayout RUNS_BY_SEQ;
enum {
    RUN_SEQ,
    RUN_OFFERED,
    RUN_LOW_ID,
    RUN_HIGH_ID,
    RUN_ROUTED_AT,
    RUN_GROUP,
    RUN_CLAIMED,
    RUN_RANKED,
    RUN_CONSECUTIVE,
    RUN_IDS,
    RUN_PRIORITY,
    RUN_TENANT
};

extern const TableLayout MARKS;
extern const IndexLayout MARKS_BEST;
enum {
    MARK_FLOOR,
    MARK_GROUP,
    MARK_OPEN_RUNS,
    MARK_UNUSED,
    MARK_QUIET_UNTIL
};

extern const TableLayout LEASES;
extern const IndexLayout LEASES_BY_ID, LEASES_BY_RUN, LEASES_BY_EXPIRY;
enum {
    LEASE_ID,
    LEASE_EXPIRES_AT,
    LEASE_FIRST_RUN,
    LEASE_GROUP,
    LEASE_HELD,
    LEASE_ALONE,
    LEASE_PLAIN,
    LEASE_SEQS,
    LEASE_INSTANCE
};

extern const TableLayout DELIVERIES;
extern const IndexLayout DELIVERIES_BY_SEQ, DELIVERIES_DUE, DELIVERIES_BY_LEASE, DELIVERIES_IN_LINE;
enum {
    DELIVERY_SEQ,
    DELIVERY_MESSAGE,
    DELIVERY_GROUP,
    DELIVERY_STREAM,
    DELIVERY_ATTEMPT,
    DELIVERY_IN_RUN,
    DELIVERY_ALONE,
    DELIVERY_STATUS,
    DELIVERY_AVAILABLE_AT,
    DELIVERY_LEASE,
    DELIVERY_KEY,
    DELIVERY_TURN,
    DELIVERY_LAST_ERROR,
    DELIVERY_PRIORITY,
    DELIVERY_TENANT
};

extern const TableLayout TURNS;
extern const IndexLayout TURNS_BY_GROUP;
enum {
    TURN_GROUP,
    TURN_LAST
};

extern const TableLayout FREED_KEYS;
extern const IndexLayout FREED_KEYS_DUE;
enum {
    FREED_GROUP,
    FREED_KEY,
    FREED_TURN,
    FREED_AT
};
