-- A stream's tables.

CREATE FUNCTION _segment(message_id bigint, partition_size bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN (message_id - 1) / partition_size;

-- The segments that these messages can be in.
CREATE FUNCTION _segments(s _stream, ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    first bigint := walroute._segment(greatest(ids[1], 1), s.partition_size);
    below bigint := first * s.partition_size;
BEGIN
    IF below < ALL (ids) AND below + least(s.partition_size, 9223372036854775807 - below) >= ALL (ids) THEN
        RETURN ARRAY[first, -1];
    END IF;
    RETURN ARRAY(SELECT DISTINCT walroute._segment(id, s.partition_size) FROM unnest(ids) id) || -1::bigint;
END
$$;

CREATE FUNCTION _log_name(stream_id integer) RETURNS text
LANGUAGE sql IMMUTABLE RETURN 'walroute.message_log_' || stream_id::text;

CREATE FUNCTION _partition_name(stream_id integer, segment bigint) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN _log_name(stream_id) || '_' || CASE WHEN segment < 0 THEN 'overflow' ELSE segment::text END;

CREATE FUNCTION _last_id(s _stream) RETURNS bigint
LANGUAGE sql RETURN coalesce(pg_sequence_last_value(s.id_sequence), 0);

-- False only if the overflow has no message. It reads nothing, and keeps no lock.
CREATE FUNCTION _has_overflowed(stream_id integer) RETURNS boolean
LANGUAGE sql RETURN pg_relation_size(to_regclass(_partition_name(stream_id, -1))) > 0;

-- Whether this session can insert into a segment's partition. That it exists is not enough: a session
-- can go on routing rows by a list of partitions from before the ATTACH. So the session tries a row
-- that must fail one way or the other, and notes a success in a setting of its own.
CREATE FUNCTION _try_partition(s _stream, segment bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF to_regclass(walroute._partition_name(s.id, segment)) IS NOT NULL THEN
        BEGIN
            INSERT INTO walroute._message (stream_id, segment) VALUES (s.id, segment);
        EXCEPTION
            WHEN not_null_violation THEN
                PERFORM set_config('walroute.segment_' || s.id_sequence::oid::text, segment::text, false);
                RETURN true;
            WHEN check_violation THEN
                NULL;
        END;
    END IF;
    RETURN false;
END
$$;

CREATE FUNCTION _partition_is_ready(s _stream, segment bigint) RETURNS boolean
LANGUAGE sql
RETURN CASE current_setting('walroute.segment_' || s.id_sequence::oid::text, true) WHEN segment::text THEN true
       ELSE _try_partition(s, segment) END;

-- The decoder reads a stream's name from here.
CREATE FUNCTION _label_log(stream_id integer, name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('COMMENT ON TABLE %s IS %L', walroute._log_name(stream_id), name);
END
$$;

-- Read from the catalog alone, so it locks no partition.
CREATE FUNCTION _partitions(stream_id integer) RETURNS TABLE (segment bigint, relation regclass)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT coalesce(substring(c.relname FROM '_([0-9]+)$')::bigint, -1), c.oid
    FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid
    WHERE i.inhparent = to_regclass(_log_name(stream_id));
END;

-- Create, then attach: CREATE TABLE ... PARTITION OF would wait for producers and stall them.
CREATE FUNCTION _add_partition(stream_id integer, segment bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($ddl$
        CREATE TABLE %1$s (LIKE %2$s, PRIMARY KEY (id));
        CREATE INDEX ON %1$s (message_key, id) WHERE message_key IS NOT NULL;
        ALTER TABLE %2$s ATTACH PARTITION %1$s FOR VALUES IN (%3$s)
    $ddl$, walroute._partition_name(stream_id, segment), walroute._log_name(stream_id), segment);
END
$$;

CREATE FUNCTION _stream_grants(stream_id integer) RETURNS text
LANGUAGE sql STABLE
RETURN format('GRANT SELECT ON walroute.message_log_%1$s TO walroute_consumer, walroute_admin; '
              'GRANT SELECT ON walroute.binding_config_%1$s, walroute.binding_config_log_%1$s, '
              'walroute.delivery_log_%1$s TO walroute_consumer, walroute_monitor, walroute_admin', stream_id);

-- Has the plans made again that rely on the stream's row, as captures' do. It changes nothing, and locks no producer out.
CREATE FUNCTION _invalidate_plans(stream_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('GRANT SELECT ON %s TO walroute_owner', walroute._log_name(stream_id));
END
$$;

CREATE FUNCTION _create_stream_tables(stream_id integer) RETURNS regclass
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM walroute._stream) THEN
        PERFORM walroute._adopt() WHERE NOT EXISTS (SELECT FROM walroute._restore_sign WHERE sign = 'keys');
    END IF;
    -- The defaults let COPY name only the columns that produce takes.
    EXECUTE format($ddl$
        CREATE TABLE walroute.message_log_%1$s (LIKE walroute._message INCLUDING DEFAULTS) PARTITION BY LIST (segment);
        CREATE SEQUENCE walroute._message_id_%1$s OWNED BY walroute.message_log_%1$s.id;
        ALTER TABLE walroute.message_log_%1$s
            ALTER id SET DEFAULT nextval('walroute._message_id_%1$s'), ALTER stream_id SET DEFAULT %1$s;
        ALTER TABLE walroute._message ATTACH PARTITION walroute.message_log_%1$s FOR VALUES IN (%1$s);

        CREATE TABLE walroute.binding_config_%1$s (LIKE walroute._binding, PRIMARY KEY (consumer_group_id, pattern));
        CREATE INDEX ON walroute.binding_config_%1$s (anchor);
        ALTER TABLE walroute._binding ATTACH PARTITION walroute.binding_config_%1$s FOR VALUES IN (%1$s);

        CREATE TABLE walroute.binding_config_log_%1$s (LIKE walroute._binding_log, PRIMARY KEY (consumer_group_id, id));
        ALTER TABLE walroute._binding_log ATTACH PARTITION walroute.binding_config_log_%1$s FOR VALUES IN (%1$s);

        CREATE TABLE walroute.delivery_log_%1$s (LIKE walroute._delivery_log);
        CREATE INDEX ON walroute.delivery_log_%1$s (logged_at);
        CREATE INDEX ON walroute.delivery_log_%1$s (message_id);
        ALTER TABLE walroute.delivery_log_%1$s REPLICA IDENTITY FULL;
        ALTER TABLE walroute._delivery_log ATTACH PARTITION walroute.delivery_log_%1$s FOR VALUES IN (%1$s);
    $ddl$, stream_id);
    EXECUTE walroute._stream_grants(stream_id);
    PERFORM walroute._add_partition(stream_id, segment) FROM generate_series(-1, 1) segment;
    RETURN format('walroute._message_id_%s', stream_id)::regclass;
END
$$;

-- Waits for the stream's open producers and holds off new ones. It changes nothing: the statement
-- is only there for its lock, which conflicts with nextval's.
CREATE FUNCTION _pause_producers(stream_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('ALTER SEQUENCE walroute._message_id_%1$s OWNED BY walroute.message_log_%1$s.id', stream_id);
END
$$;
