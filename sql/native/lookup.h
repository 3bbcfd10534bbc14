/* Finding a stream or a group. Each gives the call up, and returns false, if there is none. */
#pragma once

#include "call.h"
#include "row.h"

typedef struct Stream {
    int32 id;
    Field name;
    int64 partition_size;
    Oid sequence;
    bool has_schema;
    bool logs_all; /* every attempt, and not only failures */
} Stream;

typedef struct ConsumerGroup {
    int32 id;
    int32 stream_id;
    int32 task_id; /* 0 if it has none */
    int64 set_id;
    TimestampTz created_at;
    bool is_ordered;
    bool is_paused;
    bool has_flow;
    bool is_a_tasks;
} ConsumerGroup;

bool stream_by_name(Call *call, Datum name, Stream *stream);
bool stream_by_id(Call *call, int32 id, Stream *stream);
bool group_by_name(Call *call, const Stream *stream, Datum name, ConsumerGroup *group);
bool group_by_id(Call *call, int32 id, ConsumerGroup *group);

static inline int64 segment_of(const Stream *stream, int64 message_id)
{
    return (message_id - 1) / stream->partition_size;
}
