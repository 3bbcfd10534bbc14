/* Finding a stream or a group by its name. */
#include "lookup.h"

#include "utils/builtins.h"

#include "cursor.h"

#define MOST_DIGITS 9

static bool read_stream(Call *call, const IndexLayout *index, Datum key, Stream *stream)
{
    const Row *row = first_row(table_to_read(call, &STREAMS), index, WHERE(EQUAL(1, key)));

    if (!row || row_int64(row, STREAM_PARTITION_SIZE) < 1)
        return call_give_up(call);
    *stream = (Stream){
        .id = row_int32(row, STREAM_ID),
        .name = row->fields[STREAM_NAME],
        .partition_size = row_int64(row, STREAM_PARTITION_SIZE),
        .sequence = DatumGetObjectId(row->fields[STREAM_SEQUENCE].value),
        .has_schema = row_bool(row, STREAM_HAS_SCHEMA),
        .logs_all = row_text_is(row, STREAM_LOG_MODE, "all"),
    };
    return true;
}

/* As _lookup_stream: "#7" is the stream with that id. */
bool stream_by_name(Call *call, Datum name, Stream *stream)
{
    const char *written = TextDatumGetCString(name);
    size_t digits = written[0] == '#' ? strspn(written + 1, "0123456789") : 0;

    if (digits >= 1 && digits <= MOST_DIGITS && written[1 + digits] == '\0')
        return stream_by_id(call, pg_strtoint32(written + 1), stream);
    return read_stream(call, &STREAMS_BY_NAME, PointerGetDatum(DatumGetTextPP(name)), stream);
}

bool stream_by_id(Call *call, int32 id, Stream *stream)
{
    return read_stream(call, &STREAMS_BY_ID, Int32GetDatum(id), stream);
}

static bool read_group(Call *call, const IndexLayout *index, const Bound *bounds,
                       ConsumerGroup *group)
{
    const Row *row = first_row(table_to_read(call, &GROUPS), index, bounds);

    if (!row)
        return call_give_up(call);
    *group = (ConsumerGroup){
        .id = row_int32(row, GROUP_ID),
        .stream_id = row_int32(row, GROUP_STREAM),
        .task_id = row_int32(row, GROUP_TASK),
        .set_id = row_int64(row, GROUP_SET),
        .created_at = row_int64(row, GROUP_CREATED_AT),
        .is_ordered = row_text_is(row, GROUP_ORDERING, "key"),
        .is_paused = row_bool(row, GROUP_PAUSED),
        .has_flow = row_bool(row, GROUP_HAS_FLOW),
        .is_a_tasks = !row_text_is(row, GROUP_KIND, "consumer"),
    };
    return true;
}

bool group_by_name(Call *call, const Stream *stream, Datum name, ConsumerGroup *group)
{
    return read_group(
        call, &GROUPS_BY_NAME,
        WHERE(EQUAL(1, Int32GetDatum(stream->id)), EQUAL(2, PointerGetDatum(DatumGetTextPP(name)))),
        group);
}

bool group_by_id(Call *call, int32 id, ConsumerGroup *group)
{
    return read_group(call, &GROUPS_BY_ID, WHERE(EQUAL(1, Int32GetDatum(id))), group);
}
