/*
 * receive, for a group that has nothing to take over or supersede, and nothing to retry outside a
 * key's line; and poll, where it adds only whole acks to that, and takes something from runs.
 * delivery/receive.sql and poll.sql are the fallbacks.
 */
#include "attempts.h"

#include "access/detoast.h"
#include "access/xact.h"
#include "utils/array.h"
#include "utils/fmgrprotos.h"
#include "utils/jsonb.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "lines.h"

#define MOST_MESSAGES 100000
#define LONGEST_NAME 255
#define LONGEST_COMMON_DAYS 3650
#define MOST_ACKS 64
#define POLLS_OWN_COLUMNS 5
#define UUID_TEXT_LENGTH 36

/* The arguments that the two have in common. */
typedef struct Request {
    Field stream, group, most, lease, instance;
} Request;

static const Oid result_types[] = {UUIDOID,      INT8OID, TEXTOID,        TEXTOID, JSONBOID,
                                   JSONBOID,     INT4OID, TIMESTAMPTZOID, INT4OID, UUIDARRAYOID,
                                   UUIDARRAYOID, BOOLOID, FLOAT8OID,      BOOLOID};

/* In microseconds. It is 0 for one that has months, is very long, or has a negative part. */
static int64 plain_duration(Field field)
{
    const Interval *duration = field.given ? DatumGetIntervalP(field.value) : NULL;

    if (!duration || duration->month != 0 || duration->day < 0 ||
        duration->day > LONGEST_COMMON_DAYS || duration->time < 0 ||
        duration->time > LONGEST_COMMON_DAYS * USECS_PER_DAY)
        return 0;
    return duration->day * USECS_PER_DAY + duration->time;
}

static bool request_is_common(const Request *request)
{
    int32 wanted = DatumGetInt32(request->most.value);

    return !IsolationUsesXactSnapshot() && request->stream.given && request->group.given &&
           wanted >= 1 && wanted <= MOST_MESSAGES && plain_duration(request->lease) >= 1000 &&
           (!request->instance.given ||
            toast_raw_datum_size(request->instance.value) <= VARHDRSZ + LONGEST_NAME);
}

/* The fallback renews an instance once a twentieth of its time has gone. */
static bool renewal_is_due(const Taking *taking, TimestampTz now, Field *is_instance)
{
    Cursor *rows = cursor_open(
        table_to_read(taking->call, &INSTANCES), &INSTANCES_BY_NAME, BackwardScanDirection,
        WHERE(EQUAL(1, Int32GetDatum(taking->group.id)), EQUAL(2, taking->instance.value)));

    while (cursor_next(rows)) {
        int64 ttl = plain_duration(rows->row.fields[INSTANCE_TTL]);
        TimestampTz expires_at = row_int64(&rows->row, INSTANCE_EXPIRES_AT);

        if (row_int64(&rows->row, INSTANCE_SET) == taking->group.set_id) {
            cursor_close(rows);
            *is_instance = bool_field(true);
            return ttl == 0 || expires_at < now + ttl - ttl / 20;
        }
    }
    *is_instance = bool_field(false);
    return false;
}

static bool take_from_runs(Taking *taking)
{
    Claim claim;

    return taking_claim(taking, &claim) && taking_fetch(taking, &claim.message_ids, NULL) &&
           taking_keep_claim(taking, &claim);
}

static bool begin(Taking *taking, Results *results, const Request *request, Field *is_instance)
{
    Call *call = results->call;

    *taking =
        taking_begin(results, DatumGetInt32(request->most.value), plain_duration(request->lease));
    if (!request_is_common(request) || !results_are_wanted(results) ||
        !stream_by_name(call, request->stream.value, &taking->stream) ||
        !group_by_name(call, &taking->stream, request->group.value, &taking->group) ||
        taking->group.is_paused || taking->group.is_a_tasks || taking->group.has_flow ||
        !call_is_admitted(call, taking->stream.id, taking->group.id))
        return false;
    if (!request->instance.given)
        return true;
    taking->instance = field_of(PointerGetDatum(DatumGetTextPP(request->instance.value)));
    return !renewal_is_due(taking, GetCurrentTimestamp(), is_instance);
}

bool try_receive(Call *call, Datum *result)
{
    Request request = {argument(call, 0), argument(call, 1), argument(call, 2), argument(call, 3),
                       argument(call, 4)};
    Results results = {
        .call = call, .types = result_types, .width = lengthof(result_types) - POLLS_OWN_COLUMNS};
    Taking taking;
    Field unused;

    *result = (Datum)0;
    return begin(&taking, &results, &request, &unused) &&
           results_end(&results, taking.group.is_ordered ? take_from_lines(&taking)
                                                         : take_from_runs(&taking));
}

static JsonbValue *field_in(const JsonbValue *report, const char *name)
{
    return getKeyJsonValueFromContainer(report->val.binary.data, name, (int)strlen(name), NULL);
}

/* NULL unless the report has that field, and it is a string of that length. */
static char *text_in(const JsonbValue *report, const char *name, int length)
{
    const JsonbValue *value = field_in(report, name);

    return value && value->type == jbvString && value->val.string.len == length
               ? pnstrdup(value->val.string.val, length)
               : NULL;
}

/* Those that are not null, or that no report has. */
static int count_fields(const JsonbValue *report)
{
    static const char *const optional[] = {"message_ids", "error", "seconds"};
    int count = (int)JsonContainerSize(report->val.binary.data);

    for (size_t i = 0; i < lengthof(optional); i++) {
        const JsonbValue *value = field_in(report, optional[i]);

        count -= value && value->type == jbvNull;
    }
    return count;
}

static bool is_uuid(const char *text)
{
    for (int i = 0; i < UUID_TEXT_LENGTH; i++)
        if (i == 8 || i == 13 || i == 18 || i == 23 ? text[i] != '-'
                                                    : !isxdigit((unsigned char)text[i]))
            return false;
    return true;
}

/* Lists the leases, if each report is a whole ack of another one. */
static bool read_acks(Field reports, List **ids)
{
    Jsonb *array = reports.given ? DatumGetJsonbP(reports.value) : NULL;

    if (array &&
        (!JB_ROOT_IS_ARRAY(array) || JB_ROOT_IS_SCALAR(array) || JB_ROOT_COUNT(array) > MOST_ACKS))
        return false;
    for (uint32 n = 0; array && n < JB_ROOT_COUNT(array); n++) {
        const JsonbValue *report = getIthJsonbValueFromContainer(&array->root, n);
        const char *action, *text;
        pg_uuid_t *id;
        ListCell *earlier;

        if (report->type != jbvBinary || !JsonContainerIsObject(report->val.binary.data) ||
            count_fields(report) != 2 || !(action = text_in(report, "action", 3)) ||
            strcmp(action, "ack") != 0 || !(text = text_in(report, "lease_id", UUID_TEXT_LENGTH)) ||
            !is_uuid(text))
            return false;
        id = DatumGetUUIDP(DirectFunctionCall1(uuid_in, CStringGetDatum(text)));
        foreach (earlier, *ids)
            if (memcmp(lfirst(earlier), id, UUID_LEN) == 0)
                return false;
        *ids = lappend(*ids, id);
    }
    return true;
}

/* The leases are locked last: the fallback, deleting them in a subtransaction, would need a
 * multixact for each. */
static bool ack_and_take(Taking *taking, List *leases)
{
    Claim claim;
    ListCell *lease;

    if (!taking_claim(taking, &claim) || claim.seqs.count == 0 ||
        !taking_fetch(taking, &claim.message_ids, NULL))
        return false;
    foreach (lease, leases)
        if (!(lfirst(lease) = ack_lock_plain_lease(taking->call, PointerGetDatum(lfirst(lease)))))
            return false;
    if (!taking_keep_claim(taking, &claim))
        return false;
    foreach (lease, leases)
        table_remove(table_to_write(taking->call, &LEASES), lfirst(lease));
    return true;
}

bool try_poll(Call *call, Datum *result)
{
    Request request = {argument(call, 0), argument(call, 1), argument(call, 3), argument(call, 4),
                       argument(call, 5)};
    Field no_leases = field_of(PointerGetDatum(construct_empty_array(UUIDOID)));
    Field tail[POLLS_OWN_COLUMNS] = {no_leases, no_leases, NO_FIELD, field_of(Float8GetDatum(0)),
                                     bool_field(false)};
    Results results = {.call = call,
                       .types = result_types,
                       .width = lengthof(result_types),
                       .tail = tail,
                       .tail_width = POLLS_OWN_COLUMNS};
    List *leases = NIL;
    Taking taking;

    *result = (Datum)0;
    return read_acks(argument(call, 2), &leases) && begin(&taking, &results, &request, &tail[2]) &&
           !taking.group.is_ordered && results_end(&results, ack_and_take(&taking, leases));
}
