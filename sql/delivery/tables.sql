-- Deliveries. A group's are numbered from 1 by seq. status.sql reads their states from these tables.

-- Deliveries seq, seq + 1, ... The router writes at most _run_length a row; upkeep merges finished ones.
CREATE TABLE _run (
    seq         bigint,
    offered     bigint NOT NULL,   -- deliveries in the group's earlier runs, to count by subtracting
    low_id      bigint NOT NULL,
    high_id     bigint NOT NULL,
    routed_at   timestamptz NOT NULL,
    group_id    integer,
    claimed     smallint NOT NULL,
    ranked      boolean NOT NULL,  -- some message may be superseded
    consecutive boolean NOT NULL,  -- the ids go up by one, so they can be read as a range
    message_ids bigint[] NOT NULL,
    priority    integer,           -- its lane, if the group had a flow with tenants or priorities
    tenant      text COLLATE "C",
    PRIMARY KEY (group_id, seq)
);

-- Where receive starts looking. Runs only ever become more claimed, and a lease on runs only ever longer, so every
-- committed mark stays true. The best has the highest floor, and then the latest quiet_until.
CREATE TABLE _mark (
    floor_seq   bigint NOT NULL,
    group_id    integer NOT NULL,
    open_runs   bigint[] NOT NULL,   -- runs below the floor that were not fully claimed
    busy_runs   bigint[],            -- not used; older dumps name it
    quiet_until timestamptz NOT NULL DEFAULT '-infinity'   -- no lease that began in another run below it ends sooner
);
CREATE INDEX _mark_best ON _mark (group_id, floor_seq, quiet_until);
ALTER TABLE _mark REPLICA IDENTITY FULL;

-- What one receive took and has not ended. Those in `seqs` are read from their runs, and need no rows.
CREATE TABLE _lease (
    id         uuid PRIMARY KEY,
    expires_at timestamptz NOT NULL,
    first_run  bigint,                   -- NULL once seqs is empty
    group_id   integer NOT NULL,
    held       integer NOT NULL,         -- those in seqs, and the _delivery rows that name it
    alone      boolean NOT NULL,         -- it began with one message
    plain      boolean NOT NULL,         -- deleting it is all that a whole ack has to do
    seqs       int8multirange NOT NULL,
    instance   text
);
CREATE INDEX _lease_run ON _lease (group_id, first_run, expires_at) WHERE first_run IS NOT NULL;
CREATE INDEX _lease_expiry ON _lease (group_id, expires_at);

-- A delivery's own row, which it has only off the happy path. It overrides what its run and its lease say.
CREATE TABLE _delivery (
    seq          bigint,
    message_id   bigint NOT NULL,
    group_id     integer,
    stream_id    integer NOT NULL,
    attempt      integer NOT NULL DEFAULT 0,
    in_run       boolean NOT NULL DEFAULT true,    -- false if it was delayed from the start
    alone        boolean NOT NULL DEFAULT false,   -- in its latest lease
    status       text NOT NULL CHECK (status IN ('ready', 'parked', 'delayed', 'leased', 'retrying',
                                                 'done', 'dead', 'discarded', 'superseded')),
    available_at timestamptz,                      -- while leased, when the lease expires; while ready, only its age
    lease_id     uuid,
    message_key  text COLLATE "C",                 -- only while in its key's line, with its turn there
    turn         bigint,
    last_error   text,
    priority     integer,                          -- its lane, as in _run
    tenant       text COLLATE "C",
    PRIMARY KEY (group_id, seq)
);
-- An ordered group looks separately for rows that are in their key's line and rows yet to join it. Those that wait
-- for no time come first.
CREATE INDEX _delivery_due ON _delivery (group_id, num_nonnulls(turn), ((status <> 'ready')::integer), available_at, seq)
    WHERE status IN ('ready', 'delayed', 'leased', 'retrying');
CREATE INDEX _delivery_stopped ON _delivery (group_id, status) WHERE status IN ('parked', 'dead');
CREATE INDEX _delivery_lease ON _delivery (lease_id) WHERE lease_id IS NOT NULL;
CREATE INDEX _delivery_line ON _delivery (group_id, message_key, turn) WHERE turn IS NOT NULL;
CREATE INDEX _delivery_message ON _delivery (stream_id, message_id);

-- For ordering => 'key'. A group's row with 0 is only there to be locked; its other has the last turn given out.
-- That is part of the key so that the newest version is found first.
CREATE TABLE _turn (
    group_id  integer,
    last_turn bigint,
    PRIMARY KEY (group_id, last_turn)
);

-- The first of a key's line has left it, and had this turn. In a flow, a delivery of this tenant has left its lease.
CREATE TABLE _freed_key (
    group_id    integer NOT NULL,
    message_key text COLLATE "C" NOT NULL,
    turn        bigint NOT NULL DEFAULT 0,
    freed_at    timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX _freed_key_due ON _freed_key (group_id, freed_at);
ALTER TABLE _freed_key REPLICA IDENTITY FULL;

-- Unfinished or dead deliveries whose message was removed. Upkeep adds the rows up.
CREATE TABLE _loss (
    group_id integer NOT NULL,
    lost     bigint NOT NULL,
    lost_at  timestamptz NOT NULL
);
CREATE INDEX ON _loss (group_id);
ALTER TABLE _loss REPLICA IDENTITY FULL;

-- Only ever inserted, so that workers never wait for each other. Upkeep adds the rows to _group_total.
CREATE TABLE _tally (
    failed   bigint NOT NULL,   -- attempts
    died     bigint NOT NULL,
    dropped  bigint NOT NULL,   -- discarded or superseded, less those that were made ready again
    group_id integer NOT NULL
);
CREATE INDEX ON _tally (group_id);
ALTER TABLE _tally REPLICA IDENTITY FULL;

-- Deliveries in runs that were claimed only to be discarded, by skip or for being cancelled. They have no rows.
CREATE TABLE _skipped (
    group_id  integer,
    first_seq bigint NOT NULL,
    last_seq  bigint,
    cancelled boolean NOT NULL,
    PRIMARY KEY (group_id, last_seq)
);

-- A group's flow, as set_flow stated it. Each receive of the group locks this row, and keeps its place in it.
CREATE TABLE _flow (
    group_id                 integer PRIMARY KEY,
    tenant_segment           integer,
    priorities               jsonb,
    syntax                   text,                -- of those patterns
    max_in_flight            integer,
    max_in_flight_per_tenant integer,
    rate                     integer,
    rate_per_tenant          integer,
    rate_period              interval NOT NULL,
    seen_seq                 bigint,              -- the runs below this are in lanes. NULL if the group has none.
    fronts                   jsonb NOT NULL,      -- for each priority, a `rotation` that none of its lanes is below
    limited_until            timestamptz          -- a limit last held something back a rate_period before this
);

-- A tenant's deliveries of one priority, while any wait. The tenant is '' for keys that name none.
-- `group_id + 0` and the like keep the planner from mistaking one index for another while the tables are small.
CREATE TABLE _lane (
    rotation   bigserial,         -- the lowest of a priority is served next
    next_run   bigint NOT NULL,   -- none of its open runs is before this
    held_until timestamptz,       -- by a rate; or 'infinity', until its tenant has a place again
    group_id   integer,
    priority   integer,
    tenant     text COLLATE "C",
    PRIMARY KEY (group_id, tenant, priority)
);
CREATE INDEX _lane_next ON _lane (group_id, priority, rotation) WHERE held_until IS NULL;
CREATE INDEX _lane_held ON _lane ((group_id + 0), held_until) WHERE held_until < 'infinity';
CREATE INDEX _run_lane ON _run ((group_id + 0), tenant, priority, seq) WHERE tenant IS NOT NULL;
CREATE INDEX _delivery_lane ON _delivery ((group_id + 0), tenant, (status || ''), priority, seq) WHERE tenant IS NOT NULL;

-- What counts against a rate: the group's under '.', which is no tenant's name. A period has 256 slots, so that
-- adding it up is quick at any rate.
CREATE TABLE _handout (
    slot        timestamptz,            -- its end
    handed_at   timestamptz NOT NULL,   -- the last of them
    tenant_hash bigint,                 -- not the name, which erase would have to remove
    group_id    integer,
    deliveries  integer NOT NULL,
    PRIMARY KEY (group_id, tenant_hash, slot)
);
CREATE INDEX _handout_age ON _handout ((group_id + 0), timezone('UTC', slot));

-- What the router passes to _write_batch.
CREATE TYPE _new_run AS (
    group_id integer, seq bigint, offered bigint, ranked boolean, consecutive boolean,
    low_id bigint, high_id bigint, message_ids bigint[], priority integer, tenant text);

CREATE TYPE _new_delay AS (
    stream_id integer, group_id integer, seq bigint, message_id bigint, deliver_at timestamptz, priority integer, tenant text);

-- Deliveries that were just claimed from runs, in order. id_spans is the same ids, if every run was consecutive.
CREATE TYPE _claim AS (message_ids bigint[], seqs int8multirange, first_run bigint, ranked boolean, id_spans int8range[]);

-- A new lease, with its messages in order. `attempts` is NULL if each is the first, and then there may be id_spans.
-- `seqs` is NULL if they ascend.
CREATE TYPE _taken AS (lease_id uuid, ids bigint[], attempts integer[], id_spans int8range[], seqs bigint[]);

-- A delivery at the front of a lane: in the run at `run`, or else a row.
CREATE TYPE _offer AS (seq bigint, message_id bigint, attempt integer, run tid, run_seq bigint, tenant text, isolated boolean);
