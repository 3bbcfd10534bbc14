/*
 * Opening and writing tables without the executor. Nothing is remembered between calls, so nothing
 * can be out of date. A table that is not as its layout says, or that has something which only the
 * executor would honour, makes the call unfit.
 */
#pragma once

#include "call.h"
#include "row.h"

typedef struct Table {
    Call *call;
    const TableLayout *layout;
    Relation relation; /* NULL if the call is unfit */
    Oid id;
    int column_count;
    AttrNumber numbers[MOST_COLUMNS];
    bool may_remove;
    ResultRelInfo *target; /* once it is open for any writing */
    TupleTableSlot **slots;
    int slot_count;
    const char *obstacle; /* why it made the call unfit, such as "has the trigger t" */
} Table;

typedef enum Access {
    TO_READ,
    TO_REMOVE, /* which opens no index */
    TO_WRITE,
} Access;

/* The call owns what these return. */
Table *table_to_read(Call *call, const TableLayout *layout);
Table *table_to_write(Call *call, const TableLayout *layout);
Table *table_to_remove_from(Call *call, const TableLayout *layout);
Table *table_named(Call *call, const TableLayout *layout, const char *name, Access access);

/* A partition of a stream's log, or NULL if there is none. A negative segment is the overflow. */
Table *partition_to_read(Call *call, int32 stream_id, int64 segment);
Table *partition_to_write(Call *call, int32 stream_id, int64 segment);

/* Takes the locks on the tables above a stream's partitions that an INSERT would. */
void log_to_write(Call *call, int32 stream_id);

/* Locks one of those. Returns what it has that keeps the native path off it, or NULL. */
const char *parent_obstacle(Call *call, const char *name);

void tables_close(Call *call);

/* The fields point into the slot. */
void table_read_row(const Table *table, TupleTableSlot *slot, Row *row);
Row *table_copy_row(const Table *table, const Row *row);

void table_add(Table *table, const Row *rows, int count);

/* The caller has the row locked. */
void table_replace(Table *table, const Row *row);

/* It does nothing if the row is gone. */
void table_remove(Table *table, const Row *row);
