-- Junctions, and tasks: the routes, emitters and endpoints that the router works.

CREATE TABLE _junction (
    name           text COLLATE "C" PRIMARY KEY,
    stream_ids     integer[] NOT NULL,
    schema_version integer NOT NULL,
    start          text NOT NULL
);

-- A task has a group on each of its sources. Destroyed, it drains what it was already due, then goes.
CREATE TABLE _task (
    id               serial PRIMARY KEY,
    kind             text NOT NULL CHECK (kind IN ('route', 'emitter', 'endpoint')),
    junction         text COLLATE "C" NOT NULL,   -- '' for an emitter, '#endpoint' for an endpoint
    name             text COLLATE "C" NOT NULL,
    draining         boolean NOT NULL,
    flush_each       interval,
    max_batch_bytes  bigint NOT NULL,
    on_error         text NOT NULL,
    error_stream_id  integer,
    retry_base_delay interval NOT NULL,
    retry_max_delay  interval NOT NULL,
    definition       jsonb NOT NULL,              -- the arguments that only its kind has
    to_stream_id     integer,                     -- the rest is for routes
    to_version       integer,
    function_name    text,
    checked_shape    jsonb,                       -- a shape that the function's output is sure to fit
    disabled         text                         -- why an endpoint gets no requests
);
CREATE UNIQUE INDEX ON _task (junction, name) WHERE NOT draining;

CREATE TABLE _task_error (
    task_id        integer PRIMARY KEY,
    failing        boolean NOT NULL,   -- it can do nothing at present
    last_error     text NOT NULL,
    failed_at      timestamptz NOT NULL,
    suspects       bigint[],           -- up to two messages that have failed since the last success; see outages.sql
    at_fault       text,
    at_fault_since timestamptz,
    refusing_since timestamptz         -- an endpoint's first 413 or 422 since its last success
);

CREATE TABLE _endpoint (
    task_id         integer PRIMARY KEY,
    url             text NOT NULL,
    secret          text NOT NULL,
    old_secrets     jsonb NOT NULL DEFAULT '{}',   -- each with the time until which it signs too
    last_success_at timestamptz
);

-- The copies that one batch of a task made: to_ids[n] is a copy of from_ids[n]. It outlives the task; see trail.sql.
CREATE TABLE _trail (
    from_stream_id integer,
    to_stream_id   integer,
    group_id       integer,
    batch          bigint,               -- counts up by one
    from_span      int8range NOT NULL,   -- from the lowest of from_ids to the highest
    to_span        int8range NOT NULL,
    from_ids       bigint[] NOT NULL,
    to_ids         bigint[] NOT NULL,
    copies_gone    boolean NOT NULL DEFAULT false,
    PRIMARY KEY (from_stream_id, to_stream_id, group_id, batch)
);
-- Compressing them would slow the route.
ALTER TABLE _trail ALTER from_ids SET STORAGE EXTERNAL, ALTER to_ids SET STORAGE EXTERNAL;
CREATE INDEX _trail_from ON _trail USING gist (from_span);
CREATE INDEX _trail_to ON _trail USING gist (to_span);
CREATE INDEX _trail_live ON _trail (to_stream_id, upper(to_span)) WHERE NOT copies_gone;

-- For the functions that register_route generates. Their owners may create objects here, which in
-- the walroute schema would let them overload what definer functions call.
CREATE SCHEMA walroute_routes;

-- For the one function that walroute_nobody owns. A restore by a role that is no superuser can give
-- a function only to an owner of its schema.
CREATE SCHEMA walroute_sandbox;

CREATE TYPE _record_field AS (name text, type_id regtype, type_name text, required boolean);

CREATE TYPE _failure AS (message_id bigint, payload jsonb, code text, message text);

-- A table whose changes are produced. A row counts only while a trigger names it.
CREATE TABLE _capture (
    id             uuid PRIMARY KEY,   -- the argument of the table's triggers
    source         regclass NOT NULL,
    stream_id      integer NOT NULL,
    columns        text[],             -- NULL for all
    routing_prefix text,               -- the schema and name that the table had when it was captured
    skip_unchanged boolean NOT NULL DEFAULT false,
    partitions     regclass[],         -- these two are as last seen; see capture_drift.sql
    shape          jsonb,
    lost           text,               -- why copies may have rows that the table has not
    stale          text                -- why they may lack rows or values, until a backfill
);

-- The last backfill of a table. Its function is named for its id.
CREATE TABLE _backfill (
    id            uuid NOT NULL,
    source        regclass PRIMARY KEY,
    after         text[],                      -- where the next chunk starts; see _chunk_query
    published     bigint NOT NULL DEFAULT 0,
    done          boolean NOT NULL DEFAULT false,
    error         text,
    resting_until timestamptz
);

-- A role has a row here while it may create a backfill's function, which keeps its transaction from committing.
CREATE TABLE _loan (
    borrower regrole NOT NULL
);
ALTER TABLE _loan REPLICA IDENTITY FULL;

-- See schedules.sql and cron.sql.
CREATE TABLE _schedule (
    name        text COLLATE "C" PRIMARY KEY,
    stream_id   integer NOT NULL,
    cron        text NOT NULL,
    timezone    text NOT NULL,
    missed      text NOT NULL,
    payload     jsonb NOT NULL,
    routing_key text,
    headers     jsonb,
    grant_token text COLLATE "C",       -- if a grant allowed it: that grant, and whose it was
    grantee     text,
    period      interval,               -- `cron`, parsed: either this, or the next seven
    minutes     int4multirange,
    hours       int4multirange,
    days        int4multirange,
    months      int4multirange,
    weekdays    int4multirange,
    either_day  boolean,                -- whether one of `days` and `weekdays` is enough
    is_fixed    boolean,                -- whether it is for particular times of the day
    paused      boolean NOT NULL DEFAULT false,
    pauses      tstzmultirange NOT NULL DEFAULT '{}',   -- those that next_at has yet to pass, and perhaps one more
    last_at     timestamptz,
    passed_at   timestamptz NOT NULL,   -- no time up to this is produced any more
    next_at     timestamptz NOT NULL,
    wake_at     timestamptz NOT NULL,   -- next_at, or later if it has failed or given way to others
    last_error  text
);
CREATE INDEX ON _schedule (wake_at) WHERE NOT paused;
CREATE INDEX ON _schedule (passed_at) WHERE NOT paused;
CREATE INDEX ON _schedule (stream_id) WHERE last_error IS NOT NULL;
