/*
 * For doctor: what keeps the native path off a table. It opens the table and its indexes as a call
 * would, and returns the reason that the call would have had for giving up.
 */
#include "attempts.h"

#include "catalog/pg_class_d.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "cursor.h"

#define MOST_INDEXES 4

typedef struct Use {
    const TableLayout *table;
    bool written;
    const IndexLayout *indexes[MOST_INDEXES + 1];
} Use;

static const Use USES[] = {
    {&STREAMS, false, {&STREAMS_BY_ID, &STREAMS_BY_NAME}},
    {&GROUPS, false, {&GROUPS_BY_ID, &GROUPS_BY_NAME}},
    {&TASKS, false, {&TASKS_BY_ID}},
    {&INSTANCES, false, {&INSTANCES_BY_NAME}},
    {&RUNS, true, {&RUNS_BY_SEQ}},
    {&MARKS, true, {&MARKS_BEST}},
    {&LEASES, true, {&LEASES_BY_ID, &LEASES_BY_RUN, &LEASES_BY_EXPIRY}},
    {&DELIVERIES,
     true,
     {&DELIVERIES_BY_SEQ, &DELIVERIES_DUE, &DELIVERIES_BY_LEASE, &DELIVERIES_IN_LINE}},
    {&TURNS, true, {&TURNS_BY_GROUP}},
    {&FREED_KEYS, true, {&FREED_KEYS_DUE}},
};
static const Use PARTITION = {&MESSAGES, true, {&MESSAGES_BY_ID}};

static const char *obstacle_to(Call *call, const Use *use, const char *name)
{
    Table *table = table_named(call, use->table, name, use->written ? TO_WRITE : TO_READ);

    if (call->unfit)
        return table->obstacle;
    /* Only now, or a table that had changed while we waited for its lock would be blamed. */
    call_drop_snapshot(call);
    for (const IndexLayout *const *index = use->indexes; *index; index++) {
        cursor_close(cursor_open(table, *index, ForwardScanDirection, WHERE({0})));
        if (call->unfit)
            return psprintf("lacks the index %s%s as walroute made it", name, (*index)->suffix);
    }
    return NULL;
}

static const char *obstacle_on(Call *call, const char *name)
{
    if (get_rel_relkind(get_relname_relid(name, call->schema)) == RELKIND_PARTITIONED_TABLE)
        return parent_obstacle(call, name);
    for (size_t i = 0; i < lengthof(USES); i++)
        if (strcmp(USES[i].table->name, name) == 0)
            return obstacle_to(call, &USES[i], name);
    return strncmp(name, "message_log_", 12) == 0 ? obstacle_to(call, &PARTITION, name) : NULL;
}

bool try_obstacle(Call *call, Datum *result)
{
    const char *name = NameStr(*DatumGetName(argument(call, 0).value));
    const char *obstacle;
    MemoryContext scratch;

    call_snapshot(call);
    if (call->unfit)
        obstacle = "the server's library is version " WALROUTE_VERSION
                   ", and the extension is not (\"walroute init\" updates it)";
    else if ((obstacle = obstacle_on(call, name)))
        obstacle = psprintf("walroute.%s %s", name, obstacle);
    scratch = MemoryContextSwitchTo(call->results);
    *result = obstacle ? CStringGetTextDatum(obstacle) : (Datum)0;
    MemoryContextSwitchTo(scratch);
    call->fcinfo->isnull = !obstacle;
    return true;
}
