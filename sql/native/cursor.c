/* Index scans, and locking the rows that they find. */
#include "cursor.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/relscan.h"
#include "access/xact.h"
#include "catalog/pg_am_d.h"
#include "catalog/pg_index.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"

#define MOST_BOUNDS 4

static bool has_keys(const Table *table, Relation index, const IndexLayout *layout)
{
    if (index->rd_index->indnkeyatts != layout->key_count)
        return false;
    for (int i = 0; i < layout->key_count; i++) {
        int column = layout->keys[i];
        bool is_expression = column == AN_EXPRESSION;

        if (index->rd_index->indkey.values[i] != (is_expression ? 0 : table->numbers[column]) ||
            index->rd_opcintype[i] !=
                (is_expression ? INT4OID : table->layout->columns[column].type) ||
            index->rd_indoption[i] != 0)
            return false;
    }
    return true;
}

/* An index that was built while rows were being updated misses some that an old snapshot shows. */
static bool is_too_new(Relation index)
{
    return index->rd_index->indcheckxmin &&
           !TransactionIdPrecedes(HeapTupleHeaderGetXmin(index->rd_indextuple->t_data),
                                  TransactionXmin);
}

/*
 * A call locks each table as it comes to it, and so perhaps after it took its snapshot. A table
 * that was rewritten or swapped in between lacks rows in that snapshot. Either changes its pg_class
 * row.
 */
static bool changed_since(const Table *table, Snapshot snapshot)
{
    HeapTuple entry = SearchSysCache1(RELOID, ObjectIdGetDatum(table->id));
    TransactionId writer;

    if (!HeapTupleIsValid(entry))
        return true;
    writer = HeapTupleHeaderGetXmin(entry->t_data);
    ReleaseSysCache(entry);
    return XidInMVCCSnapshot(writer, snapshot) && !TransactionIdIsCurrentTransactionId(writer);
}

static bool is_usable(const Table *table, Relation index, const IndexLayout *layout)
{
    return index->rd_rel->relkind == RELKIND_INDEX && index->rd_rel->relam == BTREE_AM_OID &&
           index->rd_index->indrelid == table->id && index->rd_index->indisvalid &&
           heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, NULL) != layout->partial &&
           has_keys(table, index, layout) && !is_too_new(index);
}

static Relation open_index(const Table *table, const IndexLayout *layout)
{
    char name[2 * NAMEDATALEN];
    size_t length = strlcpy(name, RelationGetRelationName(table->relation), sizeof(name));
    Oid id;
    Relation index;

    strlcpy(name + length, layout->suffix, sizeof(name) - length);
    id = get_relname_relid(name, table->call->schema);
    index = OidIsValid(id) ? try_relation_open(id, AccessShareLock) : NULL;
    if (index && is_usable(table, index, layout))
        return index;
    if (index)
        relation_close(index, AccessShareLock);
    call_give_up(table->call);
    return NULL;
}

static void begin_scan(Cursor *cursor, Snapshot snapshot, const Bound *bounds)
{
    Relation index = cursor->index;
    ScanKeyData keys[MOST_BOUNDS];
    int count = 0;

    for (; count < MOST_BOUNDS && bounds[count].key; count++) {
        const Bound *bound = &bounds[count];
        Oid type = index->rd_opcintype[bound->key - 1];
        Oid comparison = get_opfamily_member(index->rd_opfamily[bound->key - 1], type, type,
                                             (int16)bound->strategy);

        ScanKeyEntryInitialize(&keys[count], 0, (AttrNumber)bound->key, bound->strategy, InvalidOid,
                               index->rd_indcollation[bound->key - 1], get_opcode(comparison),
                               bound->value);
    }
    cursor->scan = begin_index_scan(cursor->table->relation, index, snapshot, count);
    cursor->scan->xs_want_itup = cursor->table->layout == &MESSAGES; /* for cursor_seek */
    index_rescan(cursor->scan, keys, count, NULL, 0);
    cursor->slot = table_slot_create(cursor->table->relation, NULL);
}

Cursor *cursor_open(Table *table, const IndexLayout *index, ScanDirection direction,
                    const Bound *bounds)
{
    Call *call = table->call;
    Snapshot snapshot = call_snapshot(call);
    Cursor *cursor = palloc0(sizeof(Cursor));

    cursor->table = table;
    cursor->direction = direction;
    if (!call->unfit && changed_since(table, snapshot))
        call_give_up(call);
    cursor->index = call->unfit ? NULL : open_index(table, index);
    if (cursor->index) {
        begin_scan(cursor, snapshot, bounds);
        call->cursors = lappend(call->cursors, cursor);
    }
    return cursor;
}

void cursor_close(Cursor *cursor)
{
    Call *call = cursor->table->call;

    if (!cursor->scan)
        return;
    ExecDropSingleTupleTableSlot(cursor->slot);
    index_endscan(cursor->scan);
    /* That leaves the few locks that a backend takes cheaply to the tables. */
    index_close(cursor->index, AccessShareLock);
    cursor->scan = NULL;
    call->cursors = list_delete_ptr(call->cursors, cursor);
}

void cursors_close(Call *call)
{
    while (call->cursors)
        cursor_close(llast(call->cursors));
}

static bool next_entry(Cursor *cursor)
{
    CHECK_FOR_INTERRUPTS();
    if (cursor->scan && !cursor->table->call->unfit &&
        index_getnext_tid(cursor->scan, cursor->direction))
        return true;
    cursor_close(cursor);
    return false;
}

/* With an MVCC snapshot an entry leads to one visible row at most. */
static bool fetch_row(Cursor *cursor)
{
    if (!index_fetch_heap(cursor->scan, cursor->slot))
        return false;
    table_read_row(cursor->table, cursor->slot, &cursor->row);
    return true;
}

bool cursor_next(Cursor *cursor)
{
    while (next_entry(cursor))
        if (fetch_row(cursor))
            return true;
    return false;
}

bool cursor_seek(Cursor *cursor, int64 number)
{
    while (next_entry(cursor)) {
        bool is_null;
        int64 key = DatumGetInt64(
            index_getattr(cursor->scan->xs_itup, 1, cursor->scan->xs_itupdesc, &is_null));

        if (is_null || key > number)
            break;
        if (key == number && fetch_row(cursor))
            return true;
    }
    cursor_close(cursor);
    return false;
}

bool cursor_lock(Cursor *cursor, LockTupleMode mode, LockWaitPolicy policy)
{
    Table *table = cursor->table;
    ItemPointerData place = cursor->row.place;
    TM_FailureData failure = {0};

    if (table->call->unfit)
        return false;
    if (!table->may_remove)
        LockRelationOid(table->id, RowShareLock);
    /* The lock's fetch replaces the slot's tuple, and leaves it unusable if it fails. */
    ExecClearTuple(cursor->slot);
    if (table_tuple_lock(table->relation, &place, table->call->snapshot, cursor->slot,
                         GetCurrentCommandId(true), mode, policy,
                         TUPLE_LOCK_FLAG_LOCK_UPDATE_IN_PROGRESS |
                             TUPLE_LOCK_FLAG_FIND_LAST_VERSION,
                         &failure) != TM_Ok)
        return false;
    cursor->changed = failure.traversed;
    table_read_row(table, cursor->slot, &cursor->row);
    return true;
}

Row *cursor_take_one(Cursor *cursor)
{
    Row *row = cursor_next(cursor) ? table_copy_row(cursor->table, &cursor->row) : NULL;

    cursor_close(cursor);
    return row;
}
