-- Finding messages that were deleted by hand, and giving up their deliveries.

-- The ids of what the group would be handed next: its first 32 runs, and 1,000 each of rows and expired leases.
CREATE FUNCTION _next_ids(of_group integer) RETURNS int8multirange
LANGUAGE sql STABLE
RETURN coalesce(_front_ids(of_group, 32), '{}') + (SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') FROM (
    (SELECT d.message_id FROM (VALUES (false), (true)) v(in_line),
         LATERAL (SELECT * FROM _due_rows(of_group, v.in_line, now()) LIMIT 1000) d)
    UNION ALL
    (SELECT message_id FROM _leased_in_run WHERE group_id = of_group AND expires_at <= now() LIMIT 1000)) x(id));

-- Those of the routed `ids` that would stop a receive. A partition can be emptied under a snapshot, so what
-- retention has removed is read last.
CREATE FUNCTION _missing_among(s _stream, ids int8multirange) RETURNS int8multirange
LANGUAGE plpgsql AS $$
DECLARE
    present int8multirange := (SELECT coalesce(range_agg(int8range(m.id, m.id + 1)), '{}')
                               FROM walroute._messages_in(s, ids, 9223372036854775807) m);
BEGIN
    RETURN ids - present - walroute._tombstones_among(s.id, ids - present)
           - multirange(int8range(NULL, walroute._swept_id(s.id) + 1));
END
$$;

-- Notes those of the deliveries whose messages are gone, and returns how many were not noted before.
CREATE FUNCTION _count_given_up(s _stream, group_ids integer[], seqs bigint[], ids bigint[]) RETURNS integer
LANGUAGE sql BEGIN ATOMIC
    WITH noted AS (
        INSERT INTO _given_up (group_id, seq)
        SELECT u.group_id, u.seq FROM _gone(s, _spans(ids)) gone, unnest(group_ids, seqs, ids) u(group_id, seq, id)
        WHERE gone @> u.id ON CONFLICT DO NOTHING RETURNING seq)
    SELECT count(*) FROM noted;
END;

-- Counts a batch of those that lie behind good ones in the groups' runs.
CREATE FUNCTION _count_behind(s _stream, OUT total integer, OUT more boolean)
LANGUAGE plpgsql AS $$
DECLARE
    start record := walroute._scan_from(s, 'discard runs');
    runs walroute._run[] := ARRAY(
        SELECT r.run
        FROM (SELECT * FROM walroute._newest_mark WHERE stream_id = s.id AND group_id >= start.group_id
              ORDER BY group_id) m,
             LATERAL (SELECT x FROM walroute._run x
                      WHERE x.group_id = m.group_id
                        AND x.seq >= greatest(m.first_open, CASE m.group_id WHEN start.group_id THEN start.place END)
                      ORDER BY x.seq LIMIT 128) r(run)
        LIMIT 128);
    last walroute._run := runs[cardinality(runs)];
BEGIN
    SELECT walroute._count_given_up(s, array_agg(r.group_id), array_agg(r.seq + r.claimed + u.n - 1), array_agg(u.id))
    INTO total FROM unnest(runs) r, unnest(r.message_ids[r.claimed + 1:]) WITH ORDINALITY u(id, n);
    more := walroute._note_scan(s.id, 'discard runs', last.group_id, last.seq + 1, 0, cardinality(runs) = 128);
END
$$;

-- From now on receive treats them as retention's doing. Under a statement_timeout it stops counting at half
-- of that, and the next call goes on from there.
CREATE FUNCTION discard_missing(stream text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    s walroute._stream := walroute._find_stream(stream);
    stop_at timestamptz := statement_timestamp() + nullif(current_setting('statement_timeout')::interval, '0') / 2;
    total bigint;
    batch record;
BEGIN
    PERFORM walroute._shut_out_history(s);   -- and another call of this
    PERFORM walroute._note_swept(s.id, (SELECT max(high_id) FROM walroute._commit_order WHERE stream_id = s.id));
    s.janitor_sweep_batch_size := 2000;
    SELECT walroute._count_given_up(s, array_agg(g.id), array_agg(h.seq), array_agg(h.message_id)) INTO total
    FROM walroute._group g JOIN walroute._lease l ON l.group_id = g.id, walroute._held(l.id, g.id, l.seqs) h
    WHERE g.stream_id = s.id AND l.expires_at <= now()
      AND (h.has_row OR NOT EXISTS (SELECT FROM walroute._delivery d WHERE (d.group_id, d.seq) = (g.id, h.seq)));
    FOR part IN 1..3 LOOP
        CONTINUE WHEN part = 2 AND EXISTS (SELECT FROM walroute._scan WHERE stream_id = s.id AND what = 'discard runs');
        LOOP
            CASE part WHEN 1 THEN batch := walroute._write_off_fronts(s);
                      WHEN 2 THEN batch := walroute._write_off_rows(s, 'discard rows');
                      ELSE batch := walroute._count_behind(s);
            END CASE;
            total := total + batch.total;
            EXIT WHEN NOT batch.more;
            IF clock_timestamp() > stop_at THEN
                RAISE WARNING 'discard_missing stopped early, to keep within statement_timeout'
                    USING HINT = 'The groups can go on already. To write off and count the rest, call it again.';
                RETURN total;
            END IF;
        END LOOP;
    END LOOP;
    DELETE FROM walroute._scan WHERE stream_id = s.id AND what IN ('discard rows', 'discard runs');
    RETURN total;
END
$$;
