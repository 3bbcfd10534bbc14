-- The table for searches by time. Upkeep fills it from the messages that are there.

CREATE TABLE _time_block (
    stream_id integer,
    first_id  bigint NOT NULL,
    last_id   bigint,
    latest    timestamptz NOT NULL,
    PRIMARY KEY (stream_id, last_id)
);
