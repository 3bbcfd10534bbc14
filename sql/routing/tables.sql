-- What the router has done. A stream's messages are numbered from 0 in commit order; that number is
-- a message's position.

-- The groups that the router has met, and upkeep's place in each.
CREATE TABLE _routed_group (
    group_id       integer PRIMARY KEY,
    stream_id      integer NOT NULL,
    start_position bigint NOT NULL,
    swept_seq      bigint NOT NULL DEFAULT 0,   -- the last delivery that upkeep removed
    packed_seq     bigint NOT NULL DEFAULT 0    -- the runs up to here have been merged
);
CREATE INDEX ON _routed_group (stream_id);

-- The ids at positions from `position` on.
CREATE TABLE _commit_order (
    position    bigint,
    size        bigint NOT NULL,
    low_id      bigint NOT NULL,
    high_id     bigint NOT NULL,
    stream_id   integer,
    ends_commit boolean NOT NULL,   -- no transaction spans this row's end
    id_ranges   int8range[] NOT NULL,
    PRIMARY KEY (stream_id, position)
);
CREATE INDEX ON _commit_order (stream_id, high_id);

-- A group with a row here gets its deliveries from the tables, until it has caught up.
CREATE TABLE _history (
    change_id     bigint PRIMARY KEY,
    stream_id     integer NOT NULL,
    group_id      integer NOT NULL,
    next_position bigint NOT NULL,
    first_seq     bigint,                           -- the group's next delivery when the work began
    aside         boolean NOT NULL DEFAULT false,   -- its filter is tested off the router's path
    surveyed_seq  bigint,                           -- these three are a replay's: see replay_backlog.sql
    zone_seqs     int8range[] NOT NULL DEFAULT '{}',
    zone_ids      int8range[] NOT NULL DEFAULT '{}'
);
CREATE INDEX ON _history (group_id, change_id);
CREATE INDEX _history_aside ON _history (change_id) WHERE aside;

-- The routed messages that a call of redeliver chose, in a row for each block of positions that has any.
CREATE TABLE _chosen (
    change_id bigint,
    block     bigint,
    group_id  integer NOT NULL,
    positions bigint[] NOT NULL,
    ids       bigint[] NOT NULL,
    PRIMARY KEY (change_id, block)
);
CREATE INDEX ON _chosen (group_id);

-- Inserted with every batch, never updated. It means nothing in another cluster, or after a restore.
CREATE TABLE _checkpoint (
    id          bigint PRIMARY KEY,
    lsn         pg_lsn,                           -- every commit before this is routed; NULL while repairing
    system_id   bigint NOT NULL,
    written_at  timestamptz NOT NULL,
    writer_pid  integer NOT NULL,
    source      text NOT NULL DEFAULT 'plugin',   -- or pgoutput
    publication text                              -- for pgoutput: _publication_identity() from before the slot
);

-- One row: the slot that a router last read.
CREATE TABLE _slot (
    name    text NOT NULL,
    made_at pg_lsn NOT NULL
);
ALTER TABLE _slot REPLICA IDENTITY FULL;

-- A message as the router matches it. deliver_at_us is since 1970, and NULL unless it is yet to come.
CREATE TYPE _routable AS (id bigint, routing_key text, schema_version integer, deliver_at_us bigint, ranked boolean);

-- Some positions of a history job, and the routing changes whose set and flow hold for them.
CREATE TYPE _stretch AS (
    job bigint, stream_id integer, group_id integer, as_of bigint, from_position bigint, to_position bigint,
    flow_id bigint);
