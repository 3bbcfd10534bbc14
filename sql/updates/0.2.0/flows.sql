-- Groups can have flows.

ALTER VIEW IF EXISTS _flow RENAME TO _flow_before;   -- an old function reads it
ALTER TABLE _group ADD has_flow boolean;   -- with a default it is refused, since functions take the row type
UPDATE _group SET has_flow = false;
ALTER TABLE _group ALTER has_flow SET DEFAULT false, ALTER has_flow SET NOT NULL;
ALTER TABLE _routing_change ADD tenant_segment integer, ADD priorities jsonb, DROP CONSTRAINT _routing_change_kind_check,
    ADD CHECK (kind IN ('declare', 'bind', 'unbind', 'replay', 'drop_group', 'drop_stream', 'flow'));
CREATE INDEX _routing_change_flow ON _routing_change (group_id, id) WHERE kind = 'flow';
ALTER TABLE _run ADD priority integer, ADD tenant text COLLATE "C";
ALTER TABLE _delivery ADD priority integer, ADD tenant text COLLATE "C";

CREATE TABLE _flow (
    group_id                 integer PRIMARY KEY,
    tenant_segment           integer,
    priorities               jsonb,
    syntax                   text,
    max_in_flight            integer,
    max_in_flight_per_tenant integer,
    rate                     integer,
    rate_per_tenant          integer,
    rate_period              interval NOT NULL,
    seen_seq                 bigint,
    fronts                   jsonb NOT NULL,
    limited_until            timestamptz
);

CREATE TABLE _lane (
    rotation   bigserial,
    next_run   bigint NOT NULL,
    held_until timestamptz,
    group_id   integer,
    priority   integer,
    tenant     text COLLATE "C",
    PRIMARY KEY (group_id, tenant, priority)
);
CREATE INDEX _lane_next ON _lane (group_id, priority, rotation) WHERE held_until IS NULL;
CREATE INDEX _lane_held ON _lane ((group_id + 0), held_until) WHERE held_until < 'infinity';
CREATE INDEX _run_lane ON _run ((group_id + 0), tenant, priority, seq) WHERE tenant IS NOT NULL;
CREATE INDEX _delivery_lane ON _delivery ((group_id + 0), tenant, (status || ''), priority, seq) WHERE tenant IS NOT NULL;

CREATE TABLE _handout (
    slot        timestamptz,
    handed_at   timestamptz NOT NULL,
    tenant_hash bigint,
    group_id    integer,
    deliveries  integer NOT NULL,
    PRIMARY KEY (group_id, tenant_hash, slot)
);
CREATE INDEX _handout_age ON _handout ((group_id + 0), timezone('UTC', slot));
