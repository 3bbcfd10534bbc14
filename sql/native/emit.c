/*
 * _lease_to_emit, for a new lease whose messages all fit. tasks/emitter_work.sql is the
 * fallback.
 */
#include "attempts.h"

#include "access/xact.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "fetch.h"
#include "lines.h"

/* As long as _emitters_lease takes one for, and as long as _kept_lease wants one to last. */
#define KEPT_FOR (INT64CONST(99) * 365 * USECS_PER_DAY)
#define KEPT_OVER (INT64CONST(50) * 365 * USECS_PER_DAY)

enum {
    GROUP,
    MOST,
    BY_KEY,
    ONLY_ONE,
    ROOM,
    LONG_ALLOWED,
    AS_TEXT,
    UNDER_WAY
};

static const Oid result_types[] = {UUIDOID, INT4OID, TEXTOID, INT8OID, TEXTOID,
                                   TEXTOID, TEXTOID, TEXTOID, TEXTOID, BOOLOID};

typedef struct Emitting {
    Taking taking; /* first, so that each leads to the other */
    const Numbers *seqs;
    const char *id_prefix;
    int64 room;
    bool as_text;
    MemoryContext scratch; /* for one message */
    StringInfoData id, headers, payload;
} Emitting;

/* These two make a text value in place. */
static void begin_text(StringInfo value)
{
    resetStringInfo(value);
    appendStringInfoSpaces(value, VARHDRSZ);
}

static Field end_text(StringInfo value)
{
    SET_VARSIZE(value->data, value->len);
    return field_of(PointerGetDatum(value->data));
}

static void append_piece(StringInfo pieces, JsonbValue *value)
{
    const char *start = value->type == jbvString
                            ? value->val.string.val
                            : JsonbToCString(NULL, &JsonbValueToJsonb(value)->root, 64);
    int length = value->type == jbvString ? value->val.string.len : (int)strlen(start);

    appendStringInfo(pieces, "%d:", length);
    appendBinaryStringInfo(pieces, start, length);
    appendStringInfoChar(pieces, ',');
}

/* As _header_pieces, which gets those that are no object. */
static Field header_pieces(Emitting *emitting, Field stored)
{
    Jsonb *headers = stored.given ? DatumGetJsonbP(stored.value) : NULL;
    JsonbIterator *walk;
    JsonbIteratorToken token;
    JsonbValue value;

    if (headers && !JB_ROOT_IS_OBJECT(headers))
        call_give_up(emitting->taking.call);
    if (!headers || !JB_ROOT_IS_OBJECT(headers) || JB_ROOT_COUNT(headers) == 0)
        return NO_FIELD;
    begin_text(&emitting->headers);
    for (walk = JsonbIteratorInit(&headers->root);
         (token = JsonbIteratorNext(&walk, &value, true)) != WJB_DONE;)
        if (token == WJB_KEY || token == WJB_VALUE)
            append_piece(&emitting->headers, &value);
    emitting->room -= emitting->headers.len - VARHDRSZ;
    return end_text(&emitting->headers);
}

static Field payload_text(Emitting *emitting, Field stored, bool *is_json)
{
    Jsonb *payload = DatumGetJsonbP(stored.value);
    JsonbValue scalar;

    *is_json = !(emitting->as_text && JsonbExtractScalar(&payload->root, &scalar) &&
                 scalar.type == jbvString);
    begin_text(&emitting->payload);
    if (*is_json)
        JsonbToCString(&emitting->payload, &payload->root, (int)VARSIZE(payload));
    else
        appendBinaryStringInfo(&emitting->payload, scalar.val.string.val, scalar.val.string.len);
    emitting->room -= emitting->payload.len - VARHDRSZ;
    return end_text(&emitting->payload);
}

static Field delivery_id(Emitting *emitting, int64 seq, TimestampTz produced_at)
{
    char digits[MAXINT8LEN + 1];
    uint64 bytes = pg_hton64(produced_at);

    begin_text(&emitting->id);
    appendStringInfoString(&emitting->id, emitting->id_prefix);
    appendBinaryStringInfo(&emitting->id, digits, pg_lltoa(seq, digits));
    appendStringInfoChar(&emitting->id, '_');
    appendBinaryStringInfo(&emitting->id, digits,
                           (int)hex_encode((const char *)&bytes, sizeof(bytes), digits));
    return end_text(&emitting->id);
}

static void put_result(Emitting *emitting, const Row *message, int n)
{
    const Taking *taking = &emitting->taking;
    bool is_json;
    Field payload = payload_text(emitting, message->fields[MESSAGE_PAYLOAD], &is_json);
    const Field fields[lengthof(result_types)] = {
        n == 0 ? taking->lease_id : NO_FIELD,
        n == 0 ? int32_field(emitting->seqs->count) : NO_FIELD,
        n == 0 ? taking->stream.name : NO_FIELD,
        message->fields[MESSAGE_ID],
        delivery_id(emitting, emitting->seqs->items[n], row_int64(message, MESSAGE_PRODUCED_AT)),
        message->fields[MESSAGE_ROUTING_KEY],
        message->fields[MESSAGE_KEY],
        header_pieces(emitting, message->fields[MESSAGE_HEADERS]),
        payload,
        bool_field(is_json)};

    if (emitting->room < 0)
        call_give_up(taking->call);
    else
        results_add(taking->results, fields);
}

static void visit(const Row *message, int n, void *context)
{
    Emitting *emitting = context;
    MemoryContext caller = MemoryContextSwitchTo(emitting->scratch);

    put_result(emitting, message, n);
    MemoryContextSwitchTo(caller);
    MemoryContextReset(emitting->scratch);
}

static bool call_is_common(const Call *call)
{
    for (int n = GROUP; n <= AS_TEXT; n++)
        if (!argument(call, n).given)
            return false;
    return !IsolationUsesXactSnapshot() && !argument(call, UNDER_WAY).given &&
           !DatumGetBool(argument(call, ONLY_ONE).value) &&
           DatumGetInt32(argument(call, MOST).value) >= 1;
}

/* As _group_to_emit. What is read afterwards is no older than the lock. */
static bool lock_task(Call *call, int32 id)
{
    Cursor *task = cursor_open(table_to_read(call, &TASKS), &TASKS_BY_ID, ForwardScanDirection,
                               WHERE(EQUAL(1, Int32GetDatum(id))));
    bool locked = cursor_next(task) && !task->row.fields[TASK_DISABLED].given &&
                  cursor_lock(task, LockTupleNoKeyExclusive, LockWaitSkip) && !task->changed;

    cursor_close(task);
    call_drop_snapshot(call);
    return locked;
}

static bool has_kept_lease(const Taking *taking)
{
    return first_row(table_to_read(taking->call, &LEASES), &LEASES_BY_EXPIRY,
                     WHERE(EQUAL(1, Int32GetDatum(taking->group.id)),
                           AFTER(2, TimestampTzGetDatum(GetCurrentTimestamp() + KEPT_OVER)))) !=
           NULL;
}

/* As _delivery_id_prefix. */
static const char *id_prefix_of(const ConsumerGroup *group)
{
    StringInfoData bytes;
    const bytea *hash;
    char digits[12];

    pq_begintypsend(&bytes);
    pq_sendint32(&bytes, group->id);
    pq_sendint64(&bytes, group->created_at);
    pq_sendint32(&bytes, MyDatabaseId);
    hash =
        DatumGetByteaPP(DirectFunctionCall1(sha256_bytea, PointerGetDatum(pq_endtypsend(&bytes))));
    hex_encode(VARDATA_ANY(hash), sizeof(digits) / 2, digits);
    return psprintf("wr_%.*s_", (int)sizeof(digits), digits);
}

/*
 * glibc would give a batch's memory back after each call, and the next would fault it all in again,
 * at a tenth of this call's time. But it keeps twice as much as the largest block that it has
 * freed.
 */
static void keep_memory_between_batches(void)
{
    static bool done;

    if (!done)
        pfree(palloc((Size)4 << 20));
    done = true;
}

static bool read_messages(Taking *taking, const Numbers *ids, const Numbers *seqs)
{
    Emitting *emitting = (Emitting *)taking;

    keep_memory_between_batches();
    emitting->id_prefix = id_prefix_of(&taking->group);
    emitting->seqs = seqs;
    emitting->scratch =
        AllocSetContextCreate(CurrentMemoryContext, "walroute message", ALLOCSET_DEFAULT_SIZES);
    initStringInfo(&emitting->id);
    initStringInfo(&emitting->headers);
    initStringInfo(&emitting->payload);
    return fetch_messages(taking->call, &taking->stream, ids->items, ids->count, visit, emitting);
}

static bool find_common_group(Taking *taking)
{
    Call *call = taking->call;
    int32 id = DatumGetInt32(argument(call, GROUP).value);

    return group_by_id(call, id, &taking->group) && lock_task(call, taking->group.task_id) &&
           group_by_id(call, id, &taking->group) && !has_kept_lease(taking) &&
           taking->group.is_ordered == DatumGetBool(argument(call, BY_KEY).value) &&
           !taking->group.is_paused && !taking->group.has_flow &&
           stream_by_id(call, taking->group.stream_id, &taking->stream);
}

/* Webhooks that are due to be retried are the fallback's, which spreads them among the rest. */
static bool take(Taking *taking)
{
    Claim claim;

    taking->read = read_messages;
    if (taking->group.is_ordered)
        return !taking_has_due_rows(taking, true, GetCurrentTimestamp()) && take_from_lines(taking);
    return taking_claim(taking, &claim) && read_messages(taking, &claim.message_ids, &claim.seqs) &&
           taking_keep_claim(taking, &claim);
}

bool try_lease_to_emit(Call *call, Datum *result)
{
    Results results = {.call = call, .types = result_types, .width = lengthof(result_types)};
    Emitting emitting = {
        .taking = taking_begin(&results, DatumGetInt32(argument(call, MOST).value), KEPT_FOR),
        .room = DatumGetInt32(argument(call, ROOM).value),
        .as_text = DatumGetBool(argument(call, AS_TEXT).value)};

    if (!call_is_common(call) || !results_are_wanted(&results) ||
        !find_common_group(&emitting.taking))
        return false;
    *result = (Datum)0;
    return results_end(&results, take(&emitting.taking));
}
