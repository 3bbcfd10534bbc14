-- Streams and their messages.
--
-- No table here or elsewhere has a foreign key: checking one locks the parent row, which would make
-- producers, workers and the router wait for whoever is changing a stream or a group.

CREATE TABLE _stream (
    id                                 serial PRIMARY KEY,
    name                               text COLLATE "C" NOT NULL UNIQUE,
    partition_size                     bigint NOT NULL,
    retention_ttl                      interval NOT NULL,
    allow_drop_past_committed          boolean NOT NULL,
    idempotency_key_ttl                interval NOT NULL,
    empty_compaction_head_ttl          interval NOT NULL,
    delivery_log_mode                  text NOT NULL,
    janitor_poll_rate                  interval NOT NULL,
    janitor_sweep_batch_size           integer NOT NULL,
    janitor_cleanup_timeout            interval NOT NULL,
    janitor_partial_sweep_grace_period interval NOT NULL,
    vacuum_poll_rate                   interval NOT NULL,
    vacuum_timeout                     interval NOT NULL,
    created_at                         timestamptz NOT NULL,
    id_sequence                        regclass NOT NULL,
    tables_version                     integer NOT NULL,
    has_schema                         boolean NOT NULL
);

-- One row, once the tables are adopted; see adoption.sql. It holds its own xmin and tableoid, which no copy has.
CREATE TABLE _adoption (
    written_by xid,
    written_to oid
);
ALTER TABLE _adoption REPLICA IDENTITY FULL;

-- Which ids need no more looking at. Only _settle_ids writes it.
CREATE TABLE _settled (
    stream_id      integer PRIMARY KEY,
    settled_id     bigint NOT NULL DEFAULT 0,     -- every id up to here is routed, or will never exist
    sampled_id     bigint NOT NULL DEFAULT 0,     -- the last id handed out at the previous look
    sampled_owners text[] NOT NULL DEFAULT '{}'   -- the transactions that could still use one of those
);

-- How far upkeep has come.
CREATE TABLE _swept (
    stream_id       integer PRIMARY KEY,
    swept_id        bigint NOT NULL DEFAULT 0,    -- retention has removed no message above this
    swept_position  bigint NOT NULL DEFAULT 0,    -- the end of the last _commit_order row removed
    packed_position bigint NOT NULL DEFAULT 0,    -- the _commit_order rows below this have been merged
    walked_id       bigint NOT NULL DEFAULT 0,    -- these two are unused; old dumps name them
    rewalk_at       timestamptz NOT NULL DEFAULT now(),
    held_since      timestamptz                   -- set while retention is held back
);

-- message_log_<id> is a partition of this. Below it are a partition per segment of partition_size
-- ids, and segment -1, the overflow. Indexes are on those alone: one here would break pg_restore.
CREATE TABLE _message (
    id              bigint NOT NULL,
    produced_at     timestamptz NOT NULL DEFAULT clock_timestamp(),
    segment         bigint NOT NULL DEFAULT -1,
    stream_id       integer NOT NULL,
    schema_version  integer NOT NULL DEFAULT 1,
    deliver_at      timestamptz,
    compaction_rank bigint,
    routing_key     text,
    message_key     text COLLATE "C",
    headers         jsonb,
    payload         jsonb NOT NULL
) PARTITION BY LIST (stream_id);

-- Parent of binding_config_<id>. The last four columns are explained in groups/patterns.sql.
CREATE TABLE _binding (
    stream_id         integer NOT NULL,
    consumer_group_id integer NOT NULL,
    pattern           text COLLATE "C" NOT NULL,
    pattern_regex     text NOT NULL,
    bound_at          timestamptz NOT NULL,
    anchor            text COLLATE "C" NOT NULL,
    prefix            text NOT NULL,
    suffix            text NOT NULL,
    middle_regex      text NOT NULL
) PARTITION BY LIST (stream_id);

-- Parent of binding_config_log_<id>: every declaration, whatever came of it.
CREATE TABLE _binding_log (
    id                bigserial,
    stream_id         integer NOT NULL,
    consumer_group_id integer NOT NULL,
    status            text NOT NULL,
    syntax            text,
    patterns          text[] NOT NULL,
    filter            jsonpath,
    schema_version    integer,
    declared_by       text NOT NULL,
    declared_at       timestamptz NOT NULL
) PARTITION BY LIST (stream_id);

-- Parent of delivery_log_<id>.
CREATE TABLE _delivery_log (
    stream_id         integer NOT NULL,
    consumer_group_id integer NOT NULL,
    message_id        bigint NOT NULL,
    attempt           integer NOT NULL,
    status            text NOT NULL,
    error             text,
    logged_at         timestamptz NOT NULL
) PARTITION BY LIST (stream_id);

CREATE TABLE _idempotency_key (
    stream_id  integer,
    key        text COLLATE "C",
    message_id bigint NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (stream_id, key)
);
CREATE INDEX ON _idempotency_key (stream_id, created_at);
CREATE INDEX ON _idempotency_key (stream_id, message_id);

-- message_id is NULL for a key that was locked before it had a head.
CREATE TABLE _compaction_head (
    stream_id       integer,
    message_key     text COLLATE "C",
    message_id      bigint,
    schema_version  integer,
    compaction_rank bigint,
    touched_at      timestamptz NOT NULL,
    PRIMARY KEY (stream_id, message_key)
);
CREATE INDEX ON _compaction_head (stream_id, message_id);

-- In place of a message that was cancelled or erased. While it has a `stage`, a group may still have an unfinished
-- delivery of it. A cancelled one keeps its key, for a later erase to find it by.
CREATE TABLE _tombstone (
    stream_id   integer,
    message_id  bigint,
    action_id   bigint NOT NULL,
    erased      boolean NOT NULL,
    stage       text CHECK (stage IN ('new', 'clearing')),
    message_key text COLLATE "C",
    PRIMARY KEY (stream_id, message_id)
);
CREATE INDEX _tombstone_pending ON _tombstone (stream_id, stage) WHERE stage IS NOT NULL;
CREATE INDEX _tombstone_key ON _tombstone (stream_id, message_key) WHERE message_key IS NOT NULL;

CREATE TYPE keyed_message AS (
    message_id bigint, message_key text, routing_key text, headers jsonb, payload jsonb,
    schema_version integer, compaction_rank bigint, produced_at timestamptz);

CREATE TABLE _schema (
    stream_id       integer,
    schema_version  integer,
    payload_type    regtype NOT NULL,
    mode            text NOT NULL,
    optional_fields text[] NOT NULL,
    shape           jsonb NOT NULL,   -- the type as it was when registered; see _shape_of
    PRIMARY KEY (stream_id, schema_version)
);

CREATE TABLE _maintenance (
    stream_id    integer,
    worker       text,
    suspended    boolean NOT NULL,
    last_pass_at timestamptz,
    failures     integer NOT NULL DEFAULT 0,   -- passes in a row
    last_error   text,
    jitter       float8 NOT NULL DEFAULT 1,    -- unused; old dumps name it
    PRIMARY KEY (stream_id, worker)
);

-- A release that changes a stream's indexes or data adds a row. `up` leads to `version` and `down`
-- back from it; both are format() strings, with the stream's id as %1$s.
CREATE TABLE _migration_step (
    version integer PRIMARY KEY CHECK (version > 1),
    up      text NOT NULL,
    down    text
);

-- For the definer functions that public views call. A view's reader needs EXECUTE on those. Nobody has USAGE
-- on the schema: a view can call them, but no user can name them.
CREATE SCHEMA walroute_views;

-- What grant_access gave. The grantee is in the ACL of the type that `token` names; see access.sql.
CREATE TABLE _access (
    token     text COLLATE "C" PRIMARY KEY,
    stream_id integer NOT NULL,
    group_id  integer,   -- NULL for the whole stream
    privilege text NOT NULL CHECK (privilege IN ('produce', 'consume', 'monitor'))
);
CREATE INDEX ON _access (stream_id, group_id);
