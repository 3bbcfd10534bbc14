/* Opening tables, finding whatever keeps the native path off one, and writing rows. */
#include "table.h"

#include "access/table.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_am_d.h"
#include "catalog/pg_constraint_d.h"
#include "catalog/pg_rewrite_d.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rowsecurity.h"
#include "storage/lmgr.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "compat.h"

/* An obstacle is the end of a sentence that begins with the table's name, or NULL for none. */

static const char *find_columns(Table *table)
{
    for (int i = 0; table->layout->columns[i].name; i++) {
        table->numbers[i] = layout_find_column(table->layout, i, RelationGetDescr(table->relation));
        if (table->numbers[i] == InvalidAttrNumber)
            return psprintf("lacks the column %s as walroute made it",
                            table->layout->columns[i].name);
        table->column_count++;
    }
    return NULL;
}

static const char *row_security(Relation relation)
{
    const RowSecurityDesc *security = relation->rd_rsdesc;

    if (!security || security->policies == NIL)
        return "has row-level security";
    return psprintf("has row-level security, with the policy %s",
                    ((RowSecurityPolicy *)linitial(security->policies))->policy_name);
}

static const char *obstacle_to_reading(Relation relation)
{
    TupleDesc shape = RelationGetDescr(relation);

    if (relation->rd_rel->relkind != RELKIND_RELATION ||
        relation->rd_rel->relam != HEAP_TABLE_AM_OID)
        return "is not a heap table";
    if (relation->rd_rel->relhassubclass)
        return "has, or once had, a table that inherits from it";
    if (relation->rd_rel->relrowsecurity)
        return row_security(relation);
    if (has_generated_column(shape))
        for (int i = 0; i < shape->natts; i++)
            if (TupleDescAttr(shape, i)->attgenerated)
                return psprintf("has the generated column %s",
                                NameStr(TupleDescAttr(shape, i)->attname));
    return NULL;
}

static void give_up_for(Table *table, const char *obstacle)
{
    if (obstacle) {
        table->obstacle = obstacle;
        call_give_up(table->call);
    }
}

/* The table's `relation` is NULL if it does not exist. */
static Table *open_table(Call *call, const TableLayout *layout, const char *name, LOCKMODE mode)
{
    Oid id = call->unfit ? InvalidOid : get_relname_relid(name, call->schema);
    Table *table;
    ListCell *cell;

    foreach (cell, call->tables) {
        table = lfirst(cell);
        if (table->id == id)
            return table;
    }
    table = palloc(sizeof(Table));
    *table = (Table){.call = call, .layout = layout, .id = id};
    table->relation = OidIsValid(id) ? try_table_open(id, mode) : NULL;
    if (!table->relation)
        return table;
    call->tables = lappend(call->tables, table);
    give_up_for(table, obstacle_to_reading(table->relation));
    if (!call->unfit)
        give_up_for(table, find_columns(table));
    return table;
}

static bool is_added(Oid function, void *unused)
{
    (void)unused;
    return function >= FirstGenbkiObjectId;
}

/* A user's function could depend on the search_path, which only the PL/pgSQL version pins. */
static bool calls_added_function(Node *node, void *unused)
{
    return node && (IsA(node, CoerceToDomain) || check_functions_in_node(node, is_added, NULL) ||
                    expression_tree_walker(node, calls_added_function, unused));
}

/* What only the executor would honour. */
static const char *added_rule(Relation relation, const TableLayout *layout)
{
    const TupleConstr *constraints = RelationGetDescr(relation)->constr;
    int checks = constraints ? constraints->num_check : 0;
    const char *names = "";
    ObjectAddress rule;

    if (relation->trigdesc && relation->trigdesc->triggers[0].tgisinternal) {
        ObjectAddressSet(rule, ConstraintRelationId, relation->trigdesc->triggers[0].tgconstraint);
        return psprintf("has a trigger for the %s", getObjectDescription(&rule, false));
    }
    if (relation->trigdesc)
        return psprintf("has the trigger %s", relation->trigdesc->triggers[0].tgname);
    if (relation->rd_rules) {
        ObjectAddressSet(rule, RewriteRelationId, relation->rd_rules->rules[0]->ruleId);
        return psprintf("has the %s", getObjectDescription(&rule, false));
    }
    if (relation->rd_rel->relrowsecurity)
        return row_security(relation);
    if (checks == layout->check_constraints)
        return NULL;
    for (int i = 0; i < checks; i++)
        names = psprintf("%s%s%s", names, i ? ", " : "", constraints->check[i].ccname);
    return psprintf("has the check constraints (%s), where walroute made %d", names,
                    layout->check_constraints);
}

static const char *added_column(const Table *table)
{
    TupleDesc shape = RelationGetDescr(table->relation);

    if (shape->natts == table->column_count)
        return NULL;
    for (int i = 0; i < shape->natts; i++) {
        bool is_known = TupleDescAttr(shape, i)->attisdropped;

        for (int n = 0; n < table->column_count; n++)
            is_known |= table->numbers[n] == i + 1;
        if (!is_known)
            return psprintf("has the column %s", NameStr(TupleDescAttr(shape, i)->attname));
    }
    return NULL;
}

static const char *added_index(const ResultRelInfo *target)
{
    for (int i = 0; i < target->ri_NumIndices; i++) {
        const IndexInfo *index = target->ri_IndexRelationInfo[i];

        if (calls_added_function((Node *)index->ii_Expressions, NULL) ||
            calls_added_function((Node *)index->ii_Predicate, NULL))
            return psprintf("has the index %s, which calls a function that is not PostgreSQL's own",
                            RelationGetRelationName(target->ri_IndexRelationDescs[i]));
    }
    return NULL;
}

static void prepare_to_remove(Table *table)
{
    const char *column;

    if (table->call->unfit || table->may_remove)
        return;
    LockRelationOid(table->id, RowExclusiveLock);
    table->may_remove = true;
    column = added_column(table);
    give_up_for(table, column ? column : added_rule(table->relation, table->layout));
}

static void prepare_to_write(Table *table)
{
    prepare_to_remove(table);
    if (table->call->unfit || table->target)
        return;
    table->target = makeNode(ResultRelInfo);
    InitResultRelInfo(table->target, table->relation, 0, NULL, 0);
    ExecOpenIndices(table->target, false);
    give_up_for(table, added_index(table->target));
}

Table *table_named(Call *call, const TableLayout *layout, const char *name, Access access)
{
    Table *table =
        open_table(call, layout, name, access == TO_READ ? AccessShareLock : RowExclusiveLock);

    if (!table->relation)
        call_give_up(call);
    else if (access == TO_REMOVE)
        prepare_to_remove(table);
    else if (access == TO_WRITE)
        prepare_to_write(table);
    return table;
}

Table *table_to_read(Call *call, const TableLayout *layout)
{
    return table_named(call, layout, layout->name, TO_READ);
}

Table *table_to_remove_from(Call *call, const TableLayout *layout)
{
    return table_named(call, layout, layout->name, TO_REMOVE);
}

Table *table_to_write(Call *call, const TableLayout *layout)
{
    return table_named(call, layout, layout->name, TO_WRITE);
}

static Table *open_partition(Call *call, int32 stream_id, int64 segment, LOCKMODE mode)
{
    char name[NAMEDATALEN];
    Table *table;

    if (segment < 0)
        snprintf(name, sizeof(name), "message_log_%d_overflow", stream_id);
    else
        snprintf(name, sizeof(name), "message_log_%d_" INT64_FORMAT, stream_id, segment);
    table = open_table(call, &MESSAGES, name, mode);
    if (table->relation && !table->relation->rd_rel->relispartition)
        call_give_up(call);
    return table->relation && !call->unfit ? table : NULL;
}

Table *partition_to_read(Call *call, int32 stream_id, int64 segment)
{
    return open_partition(call, stream_id, segment, AccessShareLock);
}

Table *partition_to_write(Call *call, int32 stream_id, int64 segment)
{
    Table *table = open_partition(call, stream_id, segment, RowExclusiveLock);

    if (table)
        prepare_to_write(table);
    return call->unfit ? NULL : table;
}

const char *parent_obstacle(Call *call, const char *name)
{
    Oid id = get_relname_relid(name, call->schema);
    Relation parent = OidIsValid(id) ? try_table_open(id, RowExclusiveLock) : NULL;
    const char *obstacle = parent ? added_rule(parent, &MESSAGES) : "does not exist";

    if (parent)
        table_close(parent, NoLock);
    return obstacle;
}

void log_to_write(Call *call, int32 stream_id)
{
    char name[NAMEDATALEN];

    snprintf(name, sizeof(name), "message_log_%d", stream_id);
    if (parent_obstacle(call, MESSAGES.name) || parent_obstacle(call, name))
        call_give_up(call);
}

void tables_close(Call *call)
{
    ListCell *cell;

    foreach (cell, call->tables) {
        Table *table = lfirst(cell);

        for (int i = 0; i < table->slot_count; i++)
            ExecDropSingleTupleTableSlot(table->slots[i]);
        if (table->target)
            ExecCloseIndices(table->target);
        table_close(table->relation, NoLock);
    }
    call->tables = NIL;
}

void table_read_row(const Table *table, TupleTableSlot *slot, Row *row)
{
    slot_getallattrs(slot);
    for (int i = 0; i < table->column_count; i++) {
        int at = table->numbers[i] - 1;

        row->fields[i] = slot->tts_isnull[at] ? NO_FIELD : field_of(slot->tts_values[at]);
    }
    row->place = slot->tts_tid;
}

Row *table_copy_row(const Table *table, const Row *row)
{
    Row *copy = palloc(sizeof(Row));

    *copy = *row;
    for (int i = 0; i < table->column_count; i++) {
        Form_pg_attribute column =
            TupleDescAttr(RelationGetDescr(table->relation), table->numbers[i] - 1);

        if (row->fields[i].given && !column->attbyval)
            copy->fields[i].value = datumCopy(row->fields[i].value, false, column->attlen);
    }
    return copy;
}

static void check_may_write(const Table *table, bool is_prepared)
{
    if (!table->call->writing || !is_prepared)
        elog(ERROR, "walroute.%s is not ready to write %s", table->call->name, table->layout->name);
}

static void need_slots(Table *table, int count)
{
    TupleDesc shape;

    if (count <= table->slot_count)
        return;
    table->slots = table->slots ? repalloc(table->slots, count * sizeof(TupleTableSlot *))
                                : palloc(count * sizeof(TupleTableSlot *));
    /* Each slot would pin the relation's own description, and many pins are slow. */
    shape = count == 1 ? RelationGetDescr(table->relation)
                       : CreateTupleDescCopy(RelationGetDescr(table->relation));
    while (table->slot_count < count)
        table->slots[table->slot_count++] = MakeSingleTupleTableSlot(shape, &TTSOpsHeapTuple);
}

static void fill_slot(Table *table, TupleTableSlot *slot, const Row *row)
{
    TupleDesc shape = RelationGetDescr(table->relation);
    bool lacks_value = false;

    ExecClearTuple(slot);
    memset(slot->tts_isnull, true, shape->natts);
    for (int i = 0; i < table->column_count; i++) {
        int at = table->numbers[i] - 1;

        slot->tts_values[at] = row->fields[i].value;
        slot->tts_isnull[at] = !row->fields[i].given;
        lacks_value |= !row->fields[i].given && TupleDescAttr(shape, at)->attnotnull;
    }
    ExecStoreVirtualTuple(slot);
    if (lacks_value)
        ExecConstraints(table->target, slot, table->call->state);
}

void table_add(Table *table, const Row *rows, int count)
{
    EState *state = table->call->state;

    check_may_write(table, table->target != NULL);
    need_slots(table, count);
    for (int i = 0; i < count; i++)
        fill_slot(table, table->slots[i], &rows[i]);
    if (count == 1)
        table_tuple_insert(table->relation, table->slots[0], GetCurrentCommandId(true), 0, NULL);
    else if (count > 1)
        table_multi_insert(table->relation, table->slots, count, GetCurrentCommandId(true), 0,
                           NULL);
    for (int i = 0; i < count; i++) {
        CHECK_FOR_INTERRUPTS();
        index_new_row(table->target, table->slots[i], state, false);
        ResetPerTupleExprContext(state);
    }
}

void table_replace(Table *table, const Row *row)
{
    ItemPointerData place = row->place;

    check_may_write(table, table->target != NULL);
    CHECK_FOR_INTERRUPTS();
    CheckCmdReplicaIdentity(table->relation, CMD_UPDATE);
    need_slots(table, 1);
    fill_slot(table, table->slots[0], row);
    update_and_index(table->target, &place, table->slots[0], table->call->state,
                     call_snapshot(table->call));
}

void table_remove(Table *table, const Row *row)
{
    ItemPointerData place = row->place;
    TM_FailureData failure;

    check_may_write(table, table->may_remove);
    CHECK_FOR_INTERRUPTS();
    CheckCmdReplicaIdentity(table->relation, CMD_DELETE);
    if (table_tuple_delete(table->relation, &place, GetCurrentCommandId(true),
                           call_snapshot(table->call), InvalidSnapshot, true, &failure,
                           false) == TM_Updated)
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("could not serialize access due to concurrent update"));
}
