/* The layouts of the tables, and finding their columns by name. */
#include "layout.h"

#include "catalog/pg_type_d.h"

AttrNumber layout_find_column(const TableLayout *layout, int column, TupleDesc shape)
{
    const Column *wanted = &layout->columns[column];

    for (int i = 0; i < shape->natts; i++) {
        /* It is most likely in the same place. */
        Form_pg_attribute found = TupleDescAttr(shape, (column + i) % shape->natts);

        if (!found->attisdropped && strcmp(NameStr(found->attname), wanted->name) == 0)
            return (AttrNumber)(found->atttypid == wanted->type ? found->attnum : 0);
    }
    return InvalidAttrNumber;
}

const TableLayout STREAMS = {
    .name = "_stream",
    .columns = {[STREAM_ID] = {"id", INT4OID},
                [STREAM_NAME] = {"name", TEXTOID},
                [STREAM_PARTITION_SIZE] = {"partition_size", INT8OID},
                [STREAM_LOG_MODE] = {"delivery_log_mode", TEXTOID},
                [STREAM_SEQUENCE] = {"id_sequence", REGCLASSOID},
                [STREAM_HAS_SCHEMA] = {"has_schema", BOOLOID}},
};
const IndexLayout STREAMS_BY_ID = {"_pkey", false, 1, {STREAM_ID}};
const IndexLayout STREAMS_BY_NAME = {"_name_key", false, 1, {STREAM_NAME}};

const TableLayout MESSAGES = {
    .name = "_message",
    .columns = {[MESSAGE_ID] = {"id", INT8OID},
                [MESSAGE_PRODUCED_AT] = {"produced_at", TIMESTAMPTZOID},
                [MESSAGE_SEGMENT] = {"segment", INT8OID},
                [MESSAGE_STREAM] = {"stream_id", INT4OID},
                [MESSAGE_SCHEMA_VERSION] = {"schema_version", INT4OID},
                [MESSAGE_DELIVER_AT] = {"deliver_at", TIMESTAMPTZOID},
                [MESSAGE_RANK] = {"compaction_rank", INT8OID},
                [MESSAGE_ROUTING_KEY] = {"routing_key", TEXTOID},
                [MESSAGE_KEY] = {"message_key", TEXTOID},
                [MESSAGE_HEADERS] = {"headers", JSONBOID},
                [MESSAGE_PAYLOAD] = {"payload", JSONBOID}},
};
const IndexLayout MESSAGES_BY_ID = {"_pkey", false, 1, {MESSAGE_ID}};

const TableLayout GROUPS = {
    .name = "_group",
    .columns = {[GROUP_ID] = {"id", INT4OID},
                [GROUP_STREAM] = {"stream_id", INT4OID},
                [GROUP_NAME] = {"name", TEXTOID},
                [GROUP_KIND] = {"kind", TEXTOID},
                [GROUP_ORDERING] = {"ordering", TEXTOID},
                [GROUP_SET] = {"declaration_id", INT8OID},
                [GROUP_PAUSED] = {"paused", BOOLOID},
                [GROUP_HAS_FLOW] = {"has_flow", BOOLOID},
                [GROUP_TASK] = {"task_id", INT4OID},
                [GROUP_CREATED_AT] = {"created_at", TIMESTAMPTZOID}},
};
const IndexLayout GROUPS_BY_ID = {"_pkey", false, 1, {GROUP_ID}};
const IndexLayout GROUPS_BY_NAME = {"_stream_id_name_key", false, 2, {GROUP_STREAM, GROUP_NAME}};

const TableLayout TASKS = {
    .name = "_task",
    .columns = {[TASK_ID] = {"id", INT4OID}, [TASK_DISABLED] = {"disabled", TEXTOID}},
};
const IndexLayout TASKS_BY_ID = {"_pkey", false, 1, {TASK_ID}};

const TableLayout INSTANCES = {
    .name = "_instance",
    .columns = {[INSTANCE_GROUP] = {"group_id", INT4OID},
                [INSTANCE_NAME] = {"name", TEXTOID},
                [INSTANCE_SET] = {"declaration_id", INT8OID},
                [INSTANCE_TTL] = {"ttl", INTERVALOID},
                [INSTANCE_EXPIRES_AT] = {"expires_at", TIMESTAMPTZOID}},
};
const IndexLayout INSTANCES_BY_NAME = {"_group_id_name_expires_at_idx",
                                       false,
                                       3,
                                       {INSTANCE_GROUP, INSTANCE_NAME, INSTANCE_EXPIRES_AT}};

const TableLayout RUNS = {
    .name = "_run",
    .columns = {[RUN_SEQ] = {"seq", INT8OID},
                [RUN_OFFERED] = {"offered", INT8OID},
                [RUN_LOW_ID] = {"low_id", INT8OID},
                [RUN_HIGH_ID] = {"high_id", INT8OID},
                [RUN_ROUTED_AT] = {"routed_at", TIMESTAMPTZOID},
                [RUN_GROUP] = {"group_id", INT4OID},
                [RUN_CLAIMED] = {"claimed", INT2OID},
                [RUN_RANKED] = {"ranked", BOOLOID},
                [RUN_CONSECUTIVE] = {"consecutive", BOOLOID},
                [RUN_IDS] = {"message_ids", INT8ARRAYOID},
                [RUN_PRIORITY] = {"priority", INT4OID},
                [RUN_TENANT] = {"tenant", TEXTOID}},
};
const IndexLayout RUNS_BY_SEQ = {"_pkey", false, 2, {RUN_GROUP, RUN_SEQ}};

const TableLayout MARKS = {
    .name = "_mark",
    .columns = {[MARK_FLOOR] = {"floor_seq", INT8OID},
                [MARK_GROUP] = {"group_id", INT4OID},
                [MARK_OPEN_RUNS] = {"open_runs", INT8ARRAYOID},
                [MARK_UNUSED] = {"busy_runs", INT8ARRAYOID},
                [MARK_QUIET_UNTIL] = {"quiet_until", TIMESTAMPTZOID}},
};
const IndexLayout MARKS_BEST = {"_best", false, 3, {MARK_GROUP, MARK_FLOOR, MARK_QUIET_UNTIL}};

const TableLayout LEASES = {
    .name = "_lease",
    .columns = {[LEASE_ID] = {"id", UUIDOID},
                [LEASE_EXPIRES_AT] = {"expires_at", TIMESTAMPTZOID},
                [LEASE_FIRST_RUN] = {"first_run", INT8OID},
                [LEASE_GROUP] = {"group_id", INT4OID},
                [LEASE_HELD] = {"held", INT4OID},
                [LEASE_ALONE] = {"alone", BOOLOID},
                [LEASE_PLAIN] = {"plain", BOOLOID},
                [LEASE_SEQS] = {"seqs", INT8MULTIRANGEOID},
                [LEASE_INSTANCE] = {"instance", TEXTOID}},
};
const IndexLayout LEASES_BY_ID = {"_pkey", false, 1, {LEASE_ID}};
const IndexLayout LEASES_BY_RUN = {
    "_run", true, 3, {LEASE_GROUP, LEASE_FIRST_RUN, LEASE_EXPIRES_AT}};
const IndexLayout LEASES_BY_EXPIRY = {"_expiry", false, 2, {LEASE_GROUP, LEASE_EXPIRES_AT}};

const TableLayout DELIVERIES = {
    .name = "_delivery",
    .check_constraints = 1,
    .columns = {[DELIVERY_SEQ] = {"seq", INT8OID},
                [DELIVERY_MESSAGE] = {"message_id", INT8OID},
                [DELIVERY_GROUP] = {"group_id", INT4OID},
                [DELIVERY_STREAM] = {"stream_id", INT4OID},
                [DELIVERY_ATTEMPT] = {"attempt", INT4OID},
                [DELIVERY_IN_RUN] = {"in_run", BOOLOID},
                [DELIVERY_ALONE] = {"alone", BOOLOID},
                [DELIVERY_STATUS] = {"status", TEXTOID},
                [DELIVERY_AVAILABLE_AT] = {"available_at", TIMESTAMPTZOID},
                [DELIVERY_LEASE] = {"lease_id", UUIDOID},
                [DELIVERY_KEY] = {"message_key", TEXTOID},
                [DELIVERY_TURN] = {"turn", INT8OID},
                [DELIVERY_LAST_ERROR] = {"last_error", TEXTOID},
                [DELIVERY_PRIORITY] = {"priority", INT4OID},
                [DELIVERY_TENANT] = {"tenant", TEXTOID}},
};
const IndexLayout DELIVERIES_BY_SEQ = {"_pkey", false, 2, {DELIVERY_GROUP, DELIVERY_SEQ}};
const IndexLayout DELIVERIES_DUE = {
    "_due",
    true,
    5,
    {DELIVERY_GROUP, AN_EXPRESSION, AN_EXPRESSION, DELIVERY_AVAILABLE_AT, DELIVERY_SEQ}};
const IndexLayout DELIVERIES_BY_LEASE = {"_lease", true, 1, {DELIVERY_LEASE}};
const IndexLayout DELIVERIES_IN_LINE = {
    "_line", true, 3, {DELIVERY_GROUP, DELIVERY_KEY, DELIVERY_TURN}};

const TableLayout TURNS = {
    .name = "_turn",
    .columns = {[TURN_GROUP] = {"group_id", INT4OID}, [TURN_LAST] = {"last_turn", INT8OID}},
};
const IndexLayout TURNS_BY_GROUP = {"_pkey", false, 2, {TURN_GROUP, TURN_LAST}};

const TableLayout FREED_KEYS = {
    .name = "_freed_key",
    .columns = {[FREED_GROUP] = {"group_id", INT4OID},
                [FREED_KEY] = {"message_key", TEXTOID},
                [FREED_TURN] = {"turn", INT8OID},
                [FREED_AT] = {"freed_at", TIMESTAMPTZOID}},
};
const IndexLayout FREED_KEYS_DUE = {"_due", false, 2, {FREED_GROUP, FREED_AT}};
