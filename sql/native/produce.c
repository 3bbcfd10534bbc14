/*
 * produce and produce_batch, for messages that are clearly within every limit and have no
 * idempotency key, rank or schema. streams/produce.sql is the fallback.
 */
#include "attempts.h"

#include "access/detoast.h"
#include "commands/sequence.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "lookup.h"
#include "table.h"

#define MOST_MESSAGES 100000
#define LONGEST_KEY 255
#define LONGEST_PAYLOAD (16 * 1024 * 1024)
#define LONGEST_HEADERS (64 * 1024)

/* How many times longer as text jsonb can be: if it is all numbers, and if it has none. */
#define NUMBERS_GROW_BY 9217
#define THE_REST_GROWS_BY 6

/* Rows are added this many at a time, or so many bytes. */
#define CHUNK_ROWS 128
#define CHUNK_BYTES (256 * 1024)

/* Both functions have these arguments. In a batch, those that are a message's own are arrays. */
enum {
    STREAM,
    PAYLOAD,
    ROUTING_KEY,
    HEADERS,
    KEY,
    IDEMPOTENCY_KEY,
    SCHEMA_VERSION,
    RANK,
    DELIVER_AT
};

typedef struct Content {
    Field payload, routing_key, headers, key;
} Content;

static bool numbers_fit(Jsonb *value, int64 room)
{
    JsonbIterator *walk = JsonbIteratorInit(&value->root);
    JsonbIteratorToken token;
    JsonbValue part;

    while (room >= 0 && (token = JsonbIteratorNext(&walk, &part, false)) != WJB_DONE) {
        CHECK_FOR_INTERRUPTS();
        if ((token == WJB_VALUE || token == WJB_ELEM) && part.type == jbvNumeric)
            room -= (int64)strlen(DatumGetCString(
                DirectFunctionCall1(numeric_out, NumericGetDatum(part.val.numeric))));
    }
    return room >= 0;
}

static bool json_surely_fits(Field json, int64 most)
{
    int64 size = json.given ? (int64)toast_raw_datum_size(json.value) : 0;

    return size * NUMBERS_GROW_BY <= most ||
           (size * THE_REST_GROWS_BY <= most &&
            numbers_fit(DatumGetJsonbP(json.value), most - size * THE_REST_GROWS_BY));
}

/* An empty key is no key. */
static bool take_key(Field *key)
{
    size_t bytes = key->given ? toast_raw_datum_size(key->value) - VARHDRSZ : 0;

    key->given = bytes > 0;
    return bytes <= LONGEST_KEY;
}

static bool take_contents(Call *call, Content *contents, int count)
{
    MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(call->state));
    bool is_common = true;

    for (Content *c = contents; is_common && c < contents + count; c++) {
        is_common = c->payload.given && take_key(&c->routing_key) && take_key(&c->key) &&
                    json_surely_fits(c->payload, LONGEST_PAYLOAD) &&
                    json_surely_fits(c->headers, LONGEST_HEADERS);
        ResetPerTupleExprContext(call->state);
    }
    MemoryContextSwitchTo(caller);
    return is_common;
}

static bool call_is_common(const Call *call)
{
    Field version = argument(call, SCHEMA_VERSION), deliver_at = argument(call, DELIVER_AT);

    return argument(call, STREAM).given && !argument(call, IDEMPOTENCY_KEY).given &&
           !argument(call, RANK).given && version.given && DatumGetInt32(version.value) >= 1 &&
           !(deliver_at.given && TIMESTAMP_NOT_FINITE(DatumGetTimestampTz(deliver_at.value)));
}

static bool find_common_stream(Call *call, Stream *stream)
{
    const text *name;

    if (!stream_by_name(call, argument(call, STREAM).value, stream))
        return false;
    name = DatumGetTextPP(stream->name.value);
    return !(VARSIZE_ANY_EXHDR(name) >= 9 && !memcmp(VARDATA_ANY(name), "__system.", 9)) &&
           !stream->has_schema && call_is_admitted(call, stream->id, 0);
}

/* The segment's partition, or the overflow, for which `segment` becomes -1. */
static Table *partition_for(Call *call, const Stream *stream, int64 *segment)
{
    Table *partition = *segment < 0 ? NULL : partition_to_write(call, stream->id, *segment);

    if (!partition) {
        *segment = -1;
        partition = partition_to_write(call, stream->id, *segment);
    }
    if (!partition)
        call_give_up(call);
    return partition;
}

/* Like nextval, this locks the sequence, which comes before the log. */
static int64 likely_next_id(const Stream *stream)
{
    LOCAL_FCINFO(fcinfo, 1);
    Datum last;

    InitFunctionCallInfoData(*fcinfo, NULL, 1, InvalidOid, NULL, NULL);
    fcinfo->args[0] = (NullableDatum){ObjectIdGetDatum(stream->sequence), false};
    last = pg_sequence_last_value(fcinfo);
    return fcinfo->isnull ? 1 : Min(DatumGetInt64(last), PG_INT64_MAX - 1) + 1;
}

/* The partition is looked at first, so that giving up seldom leaves a gap in the ids. */
static bool take_ids(Call *call, const Stream *stream, int count, Numbers *ids)
{
    int64 segment = segment_of(stream, likely_next_id(stream));
    int64 opened = segment;

    log_to_write(call, stream->id);
    partition_for(call, stream, &segment);
    for (int i = 0; i < count && !call->unfit; i++) {
        CHECK_FOR_INTERRUPTS();
        numbers_add(ids, nextval_internal(stream->sequence, i == 0));
        if (segment_of(stream, ids->items[i]) != opened) {
            opened = segment = segment_of(stream, ids->items[i]);
            partition_for(call, stream, &segment);
        }
    }
    return !call->unfit;
}

/* Adds messages for as long as they go to one partition, and returns how many. */
static int add_chunk(Call *call, const Stream *stream, const Content *contents, const int64 *ids,
                     int count, TimestampTz produced_at, Row *rows)
{
    int64 segment = segment_of(stream, ids[0]);
    Table *partition = partition_for(call, stream, &segment);
    size_t bytes = 0;
    int n = 0;

    for (; n < Min(count, CHUNK_ROWS) && bytes < CHUNK_BYTES &&
           segment_of(stream, ids[n]) == segment_of(stream, ids[0]);
         n++) {
        rows[n] = (Row){.fields = {[MESSAGE_ID] = int64_field(ids[n]),
                                   [MESSAGE_PRODUCED_AT] = int64_field(produced_at),
                                   [MESSAGE_SEGMENT] = int64_field(segment),
                                   [MESSAGE_STREAM] = int32_field(stream->id),
                                   [MESSAGE_SCHEMA_VERSION] = argument(call, SCHEMA_VERSION),
                                   [MESSAGE_DELIVER_AT] = argument(call, DELIVER_AT),
                                   [MESSAGE_ROUTING_KEY] = contents[n].routing_key,
                                   [MESSAGE_KEY] = contents[n].key,
                                   [MESSAGE_HEADERS] = contents[n].headers,
                                   [MESSAGE_PAYLOAD] = contents[n].payload}};
        bytes += toast_raw_datum_size(contents[n].payload.value);
    }
    table_add(partition, rows, n);
    return n;
}

static bool append(Call *call, Content *contents, int count, Numbers *ids)
{
    Stream stream;
    TimestampTz produced_at;
    Row *rows = palloc(Min(count, CHUNK_ROWS) * sizeof(Row));

    if (!find_common_stream(call, &stream) || !take_contents(call, contents, count) ||
        !take_ids(call, &stream, count, ids) || !call_begin_writing(call))
        return false;
    produced_at = GetCurrentTimestamp();
    for (int done = 0; done < count;)
        done += add_chunk(call, &stream, contents + done, ids->items + done, count - done,
                          produced_at, rows);
    return true;
}

bool try_produce(Call *call, Datum *result)
{
    Content content = {argument(call, PAYLOAD), argument(call, ROUTING_KEY),
                       argument(call, HEADERS), argument(call, KEY)};
    Numbers ids = {0};

    if (!call_is_common(call) || !append(call, &content, 1, &ids))
        return false;
    *result = Int64GetDatum(ids.items[0]);
    return true;
}

/* Copies an array of text or jsonb into one field of each content. False if its length differs. */
static bool spread(Field array, Content *contents, int count, size_t field)
{
    ArrayType *whole = array.given ? DatumGetArrayTypeP(array.value) : NULL;
    Datum *values;
    bool *nulls;
    int found;

    if (!whole)
        return true;
    if (ArrayGetNItems(ARR_NDIM(whole), ARR_DIMS(whole)) != count)
        return false;
    deconstruct_array(whole, ARR_ELEMTYPE(whole), -1, false, TYPALIGN_INT, &values, &nulls, &found);
    for (int i = 0; i < count; i++)
        *(Field *)((char *)&contents[i] + field) = (Field){values[i], !nulls[i]};
    return true;
}

bool try_produce_batch(Call *call, Datum *result)
{
    ArrayType *payloads;
    Content *contents;
    Numbers ids = {0};
    MemoryContext scratch;
    int count;

    if (!call_is_common(call) || !argument(call, PAYLOAD).given)
        return false;
    payloads = DatumGetArrayTypeP(argument(call, PAYLOAD).value);
    count = ARR_NDIM(payloads) == 1 ? ARR_DIMS(payloads)[0] : 0;
    if (count < 1 || count > MOST_MESSAGES)
        return false;
    contents = palloc0(count * sizeof(Content));
    if (!spread(field_of(PointerGetDatum(payloads)), contents, count, offsetof(Content, payload)) ||
        !spread(argument(call, ROUTING_KEY), contents, count, offsetof(Content, routing_key)) ||
        !spread(argument(call, HEADERS), contents, count, offsetof(Content, headers)) ||
        !spread(argument(call, KEY), contents, count, offsetof(Content, key)) ||
        !append(call, contents, count, &ids))
        return false;
    scratch = MemoryContextSwitchTo(call->results);
    *result = numbers_to_array(&ids).value;
    MemoryContextSwitchTo(scratch);
    return true;
}
