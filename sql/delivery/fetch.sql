-- How receive reads its messages. The query is planned for each call, since a generic plan would
-- lock every partition; so it names the partition itself when it can, which plans much faster.

-- The size of a jsonb when it is not compressed.
CREATE FUNCTION _whole_size(value jsonb) RETURNS integer
LANGUAGE sql STABLE
RETURN CASE WHEN pg_column_compression(value) IS NULL THEN pg_column_size(value) ELSE pg_column_size(value #> '{}') END;

-- The stretches of `ids` that go up by one, in their order.
CREATE FUNCTION _id_spans(ids bigint[]) RETURNS int8range[]
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(SELECT int8range(id, id + lead(n, 1, cardinality(ids) + 1::bigint) OVER (ORDER BY n) - n)
                 FROM unnest(ids) WITH ORDINALITY u(id, n) WHERE id - 1 IS DISTINCT FROM ids[n - 1]);
END
$$;

-- Its parameters are those of a _taken: $1 the ids in delivery order, $2 their attempts, $3 the id_spans and $4 the lease.
-- Each subquery costs as much to plan as a few dozen messages cost to read. So only a long read has the little ones,
-- which keep the planner from making an estimate for each id.
CREATE FUNCTION _fetch_query(s _stream, ids bigint[], id_spans int8range[], attempts integer[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    size integer := cardinality(ids);
    low bigint := ids[1];
    high bigint;
    ascends boolean;
    id bigint;
    rest text;
BEGIN
    IF size > 50 AND size > 8 * cardinality(id_spans) THEN
        SELECT min(lower(span)), max(upper(span)) - 1,
               CASE WHEN bool_and(lower(span) = coalesce(upper(id_spans[n - 1]), low))
                    THEN '1 FROM %s m WHERE id BETWEEN (SELECT $1[1]) AND (SELECT $1[cardinality($1)]) ORDER BY id'
                    ELSE '1 FROM unnest($3) span,
                          LATERAL (SELECT * FROM %s m WHERE id >= lower(span) AND id < upper(span) ORDER BY id) m' END
        INTO low, high, rest FROM unnest(id_spans) WITH ORDINALITY u(span, n);
    ELSE
        high := 0;
        FOREACH id IN ARRAY ids LOOP
            IF id > high THEN
                high := id;
            ELSE
                ascends := false;
                low := least(low, id);
            END IF;
        END LOOP;
        rest := CASE WHEN NOT (ascends AND 1 = ALL (attempts))
                     THEN 'coalesce(u.attempt, 1) FROM (SELECT unnest($1) AS id, unnest($2) AS attempt) u,
                           LATERAL (SELECT * FROM %s m WHERE m.id = u.id OFFSET 0) m'
                     WHEN size > 50 THEN '1 FROM %s m WHERE id = ANY ((SELECT $1)::bigint[]) ORDER BY id'
                     ELSE '1 FROM %s m WHERE id = ANY ($1) ORDER BY id' END;
    END IF;
    rest := 'SELECT $4, m.id, routing_key, message_key, headers, payload, schema_version, produced_at, ' || rest;
    IF walroute._segment(low, s.partition_size) = walroute._segment(high, s.partition_size)
       AND NOT walroute._has_overflowed(s.id) THEN
        RETURN format(rest, walroute._partition_name(s.id, walroute._segment(low, s.partition_size)));
    END IF;
    RETURN format(rest, format('(SELECT * FROM %s WHERE segment = ANY (%L::bigint[]))', walroute._log_name(s.id),
                               walroute._segments(s, ids)));
END
$$;

-- Some leased messages have no row. That is a loss to count if retention took them, and an error unless
-- they were cancelled.
CREATE FUNCTION _write_off_missing(s _stream, g _group, lease_id uuid, ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    missing bigint[] := ARRAY(SELECT unnest(ids) EXCEPT SELECT id FROM walroute._messages(s, ids) ORDER BY 1);
    last bigint := (SELECT max(id) FROM unnest(missing) id WHERE NOT walroute._has_tombstone(s.id, id));
BEGIN
    PERFORM walroute._check_log_not_rewritten(s) WHERE walroute._snapshot_is_fixed();
    IF last > (SELECT swept_id FROM walroute._swept WHERE stream_id = s.id) THEN
        -- No snapshot shows the rows of a partition that was emptied since. If that is the case, this raises 40001.
        PERFORM FROM walroute._swept WHERE stream_id = s.id AND walroute._snapshot_is_fixed() FOR SHARE;
        PERFORM walroute._refuse(
            format('message %s of stream "%s" is missing, and retention did not remove it', last, s.name),
            format('To give up the missing messages and go on, call walroute.discard_missing(%L).', s.name),
            'data_corrupted');
    END IF;
    PERFORM walroute._end_attempts(lease_id, missing, 'lost', 'message removed');
END
$$;
