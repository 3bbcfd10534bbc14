-- Endpoints, the record of an outage, and the changes that the router has yet to see.

ALTER TABLE _task ADD disabled text, DROP CONSTRAINT _task_kind_check,
    ADD CONSTRAINT _task_kind_check CHECK (kind IN ('route', 'emitter', 'endpoint'));
ALTER TABLE _task_error ADD suspects bigint[], ADD at_fault text, ADD at_fault_since timestamptz,
    ADD refusing_since timestamptz;

CREATE TABLE _endpoint (
    task_id         integer PRIMARY KEY,
    url             text NOT NULL,
    secret          text NOT NULL,
    old_secrets     jsonb NOT NULL DEFAULT '{}',
    last_success_at timestamptz
);

CREATE TABLE _task_change (task_id integer NOT NULL);
ALTER TABLE _task_change REPLICA IDENTITY FULL;
