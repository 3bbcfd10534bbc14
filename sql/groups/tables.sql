-- Consumer groups as declared. The router does not read these: it follows _routing_change.

CREATE TABLE _group (
    id               serial PRIMARY KEY,
    stream_id        integer NOT NULL,
    name             text COLLATE "C" NOT NULL,
    kind             text NOT NULL CHECK (kind IN ('consumer', 'route', 'emitter', 'draining')),
    task_id          integer,
    start            text NOT NULL,
    ordering         text NOT NULL,
    max_attempts     integer NOT NULL,
    retry_base_delay interval NOT NULL,
    retry_max_delay  interval NOT NULL,
    created_at       timestamptz NOT NULL DEFAULT now(),
    declaration_id   bigint,                          -- the _routing_change that installed its set
    takes_all        boolean NOT NULL DEFAULT false,  -- false with no patterns: it takes nothing
    syntax           text,
    filter           jsonpath,
    schema_version   integer,
    paused           boolean NOT NULL DEFAULT false,
    dead_letter_blocks_key boolean NOT NULL DEFAULT false,
    catch_up         boolean NOT NULL DEFAULT true,
    has_flow         boolean NOT NULL DEFAULT false,  -- a row in _flow
    UNIQUE (stream_id, name)
);
CREATE INDEX ON _group (stream_id) WHERE takes_all;
CREATE INDEX ON _group (task_id) WHERE task_id IS NOT NULL;

-- The tasks that someone has changed, or whose groups an operator has acted on. The router's poll takes these rows.
CREATE TABLE _task_change (task_id integer NOT NULL);
ALTER TABLE _task_change REPLICA IDENTITY FULL;

-- A renewal adds a row, so an uncommitted receive never blocks its own instance's heartbeat.
CREATE TABLE _instance (
    group_id       integer NOT NULL,
    name           text COLLATE "C" NOT NULL,
    declaration_id bigint NOT NULL,
    ttl            interval NOT NULL,
    expires_at     timestamptz NOT NULL
);
CREATE INDEX ON _instance (group_id, name, expires_at);
ALTER TABLE _instance REPLICA IDENTITY FULL;

-- A group's changes are made under its row lock, so their ids are in commit order.
CREATE TABLE _routing_change (
    id              bigserial PRIMARY KEY,
    stream_id       integer NOT NULL,
    kind            text NOT NULL
                    CHECK (kind IN ('declare', 'bind', 'unbind', 'replay', 'drop_group', 'drop_stream', 'flow')),
    group_id        integer,
    group_name      text,
    takes_all       boolean,
    syntax          text,
    patterns        text[],
    filter          jsonpath,
    schema_version  integer,
    pattern_bound   integer,           -- the group has no more patterns than this afterwards
    history         boolean NOT NULL,
    since           timestamptz,
    next_message_id bigint NOT NULL,   -- its place when the WAL cannot tell
    position        bigint,            -- of the first message that it holds for; NULL until applied
    tenant_segment  integer,           -- these two are a flow's
    priorities      jsonb
);
CREATE INDEX ON _routing_change (group_id, id);
CREATE INDEX ON _routing_change (group_id, id) WHERE kind = 'declare';
CREATE INDEX _routing_change_flow ON _routing_change (group_id, id) WHERE kind = 'flow';
CREATE INDEX _routing_change_place ON _routing_change (group_id, position, id);
CREATE INDEX ON _routing_change (stream_id, id) WHERE position IS NULL;
CREATE INDEX ON _routing_change (id) WHERE kind IN ('drop_group', 'drop_stream');

-- A set that was told to wait, and the ids of the messages that had not been committed when it first was.
CREATE TABLE _waiting_set (
    group_id integer,
    digest   bytea,
    ids      int8multirange NOT NULL,
    asked_at timestamptz NOT NULL,   -- the last time
    PRIMARY KEY (group_id, digest)
);

-- A job's selection: of the messages before it, this change's history is only `ids` and those in _chosen.
CREATE TABLE _narrowing (
    change_id    bigint PRIMARY KEY,
    group_id     integer NOT NULL,
    from_seq     bigint NOT NULL,   -- a message that has a delivery from here on is left out
    ids          int8multirange NOT NULL,
    ids_position bigint             -- none of `ids` comes before this; NULL until the change is applied
);
CREATE INDEX ON _narrowing (group_id);

-- Filters that the router found slow on some message, and when one last made a dead letter.
CREATE TABLE _slow_filter (
    group_id     integer,
    digest       bytea,
    seen_at      timestamptz NOT NULL,
    timed_out_at timestamptz,
    PRIMARY KEY (group_id, digest)
);

-- What operators have done. It has the names of that time, and outlives what they named.
CREATE TABLE _action (
    id             bigserial PRIMARY KEY,
    logged_at      timestamptz NOT NULL,
    role           text NOT NULL,
    login          text NOT NULL,
    action         text NOT NULL,
    stream_id      integer NOT NULL,
    stream         text NOT NULL,
    group_id       integer,
    consumer_group text,
    messages       bigint,
    detail         jsonb NOT NULL,
    expires_with   integer   -- for a producer's cancel: the stream whose retention it goes by
);
CREATE INDEX ON _action (group_id, id) WHERE group_id IS NOT NULL;
CREATE INDEX ON _action (expires_with, logged_at) WHERE expires_with IS NOT NULL;
