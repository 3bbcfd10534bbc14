-- The router's dispatching, in SQL, for route_now. A seeded test holds the two to the same deliveries.

-- Each group that takes some of the messages by key and version, with those in their order. With `of_group` it is
-- that one, as of a change; else all that are not catching up.
CREATE FUNCTION _takers(of_stream integer, of_group integer, as_of bigint, page _routable[])
RETURNS TABLE (group_id integer, filter_id bigint, next_seq bigint, offered bigint, flow_id bigint, taken _routable[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    keys text[] := ARRAY(SELECT DISTINCT m.routing_key FROM unnest(page) m WHERE m.routing_key <> '');
BEGIN
    RETURN QUERY
    SELECT g.group_id, g.filter_id, g.next_seq, coalesce(g.offered, 0), g.flow_id, ARRAY(
        SELECT m FROM unnest(page) m
        WHERE (g.takes_all OR m.routing_key IN (SELECT unnest(bound.keys)))
          AND m.schema_version = coalesce(g.schema_version, m.schema_version))
    FROM walroute._routed_groups(of_stream, of_group, as_of) g
    LEFT JOIN (SELECT p.group_id, array_agg(DISTINCT k.key) AS keys
               FROM walroute._routed_patterns(of_stream, of_group, as_of) p,
                    -- LIKE takes at least the same keys, and spares most regular expressions their compiling.
                    translate(p.pattern, E'*#\\', '%%_') rough,
                    LATERAL (SELECT key FROM unnest(keys) key
                             WHERE CASE WHEN key LIKE rough THEN key ~ walroute._pattern_regex(p.pattern, p.syntax) END
                             OFFSET 0) k   -- a pattern at a time, since PostgreSQL keeps only 32 compiled
               GROUP BY p.group_id) bound ON bound.group_id = g.group_id
    WHERE (g.takes_all OR bound.keys IS NOT NULL) AND (of_group IS NOT NULL OR NOT g.catching_up);
END
$$;

-- A group's new deliveries, numbered a lane at a time. deliver_at is NULL unless it is after `moment`.
CREATE FUNCTION _numbered(page _routable[], flow_id bigint, first_seq bigint, moment timestamptz)
RETURNS TABLE (seq bigint, id bigint, ranked boolean, deliver_at timestamptz, priority integer, tenant text)
LANGUAGE sql STABLE BEGIN ATOMIC
    WITH rule AS MATERIALIZED (SELECT *, _pattern_regex(pattern, syntax) AS regex FROM _lanes_of(flow_id) WHERE flow_id > 0)
    SELECT first_seq + row_number() OVER (ORDER BY first_in_lane, ordinality) - 1, id, ranked,
           CASE WHEN to_timestamp(deliver_at_us / 1e6) > moment THEN to_timestamp(deliver_at_us / 1e6) END, priority, tenant
    FROM (SELECT m.*, lane.*, min(m.ordinality) OVER (PARTITION BY lane.priority, lane.tenant) AS first_in_lane
          FROM unnest(page) WITH ORDINALITY m LEFT JOIN LATERAL (
              SELECT coalesce(max(r.priority) FILTER (WHERE nullif(m.routing_key, '') ~ r.regex), 0) AS priority,
                     coalesce(split_part(m.routing_key, '.', min(r.tenant_segment)), '') COLLATE "C" AS tenant
              FROM rule r HAVING count(*) > 0) lane ON true) sorted;
END;

-- Writes the messages' deliveries. `stretch` is a history job's, or NULL.
CREATE FUNCTION _deliver_page(of_stream integer, stretch _stretch, page _routable[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moment constant timestamptz := clock_timestamp();
    g record;
    taken walroute._routable[];
    verdicts text;
    runs walroute._new_run[];
    delays walroute._new_delay[];
BEGIN
    FOR g IN SELECT * FROM walroute._takers(of_stream, stretch.group_id, stretch.as_of, page) LOOP
        g.flow_id := CASE WHEN stretch.job IS NULL THEN g.flow_id ELSE stretch.flow_id END;
        taken := g.taken;
        IF g.filter_id IS NOT NULL THEN
            verdicts := walroute._test_filters(of_stream, array_fill(g.filter_id, ARRAY[cardinality(taken)]),
                                               ARRAY(SELECT m.id FROM unnest(taken) m), even_slow => true);
            taken := ARRAY(SELECT u.m FROM (SELECT unnest(taken) AS m, string_to_table(verdicts, NULL) AS verdict) u
                           WHERE u.verdict = '1');
        END IF;
        CONTINUE WHEN cardinality(taken) = 0;
        -- A delayed delivery is in no run, and so ends one.
        runs := ARRAY(SELECT r::walroute._new_run FROM (
            SELECT g.group_id, min(d.seq) AS seq, g.offered + min(d.earlier) AS offered, bool_or(d.ranked) AS ranked,
                   min(d.id - d.seq) = max(d.id - d.seq) AS consecutive, min(d.id) AS low_id, max(d.id) AS high_id,
                   array_agg(d.id ORDER BY d.seq) AS message_ids, d.priority, d.tenant
            FROM (SELECT n.*, row_number() OVER (ORDER BY n.seq) - 1 AS earlier
                  FROM walroute._numbered(taken, g.flow_id, g.next_seq, moment) n WHERE n.deliver_at IS NULL) d,
                 walroute._run_length
            GROUP BY d.seq - d.earlier, d.earlier / most, d.priority, d.tenant) r ORDER BY r.seq);
        delays := ARRAY(SELECT d::walroute._new_delay FROM (
            SELECT of_stream AS stream_id, g.group_id, n.seq, n.id AS message_id, n.deliver_at, n.priority, n.tenant
            FROM walroute._numbered(taken, g.flow_id, g.next_seq, moment) n WHERE n.deliver_at IS NOT NULL) d);
        PERFORM walroute._write_batch(runs => runs, delays => delays, xids => '{}', commit_order => '{}',
                                      checkpoint_id => NULL, checkpoint_lsn => NULL, first => false);
        PERFORM walroute._wake(ARRAY[g.group_id]);
    END LOOP;
END
$$;

-- What comes next in the stream, in the order of writing: a page of messages, and the changes that follow it at once.
-- Being STABLE it has one snapshot, so it cannot find a message and miss a change that was committed before it.
CREATE FUNCTION _page_to_route(of_stream integer, after_id bigint, last_id bigint,
                               OUT page _routable[], OUT change_ids bigint[], OUT more boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most constant integer := 2000;
    s walroute._stream := walroute._stream_by_id(of_stream);
    stop bigint := (SELECT min(c.next_message_id) FROM walroute._routing_change c
                    WHERE c.stream_id = of_stream AND c.position IS NULL
                      AND (c.next_message_id <= last_id + 1 OR s.id IS NULL));
    ids int8range := int8range(after_id + 1, greatest(coalesce(stop, last_id + 1), after_id + 1));
BEGIN
    page := ARRAY(SELECT routable::walroute._routable FROM (
        SELECT m.id, m.routing_key, m.schema_version, walroute._future_us(m.deliver_at) AS deliver_at_us, m.ranked
        FROM walroute._messages_in(s, walroute._unrouted_ids(s.id, upper(ids) - 1) * multirange(ids), most) m) routable);
    change_ids := ARRAY(SELECT c.id FROM walroute._routing_change c
                        WHERE c.stream_id = of_stream AND c.position IS NULL AND c.next_message_id = stop
                          AND cardinality(page) < most ORDER BY c.id);
    more := stop IS NOT NULL OR cardinality(page) = most;
END
$$;

-- Routes the stream as far as it had been written at the call. Returns how many messages that was.
CREATE FUNCTION _route_stream(of_stream integer) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    last_id constant bigint := walroute._last_id(walroute._stream_by_id(of_stream));
    after_id bigint := 0;
    routed bigint := 0;
    next record;
BEGIN
    LOOP
        next := walroute._page_to_route(of_stream, after_id, last_id);
        EXIT WHEN cardinality(next.page) + cardinality(next.change_ids) = 0;
        PERFORM walroute._leave_gap();
        IF cardinality(next.page) > 0 THEN
            PERFORM walroute._deliver_page(of_stream, NULL, next.page);
            -- The page's ids ascend. 64 ranges of them keep a row out of TOAST.
            INSERT INTO walroute._commit_order (position, size, low_id, high_id, stream_id, ends_commit, id_ranges)
            SELECT first_position + min(r.earlier), sum(r.size), min(lower(r.ids)), max(upper(r.ids)) - 1, of_stream,
                   min(r.earlier) + sum(r.size) = cardinality(next.page), array_agg(r.ids ORDER BY r.ids)
            FROM (SELECT int8range(min(m.id), max(m.id) + 1) AS ids, count(*) AS size, min(m.ordinality) - 1 AS earlier,
                         (row_number() OVER (ORDER BY min(m.id)) - 1) / 64 AS part
                  FROM unnest(next.page) WITH ORDINALITY m GROUP BY m.id - m.ordinality) r,
                 walroute._next_position(of_stream) first_position
            GROUP BY r.part, first_position;
            routed := routed + cardinality(next.page);
            after_id := (next.page[cardinality(next.page)]).id;
        END IF;
        PERFORM FROM unnest(next.change_ids) id, walroute._apply_change(id);
        EXIT WHEN NOT next.more;
    END LOOP;
    RETURN routed;
END
$$;

-- Routes every stream, and does all history jobs to their end. Returns how many messages it routed.
-- The settings are for all that it calls. Plans made while a test's tables are empty have to last as they fill.
CREATE FUNCTION _route_all_streams() RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    routed bigint := (SELECT coalesce(sum(walroute._route_stream(r.stream_id)), 0) FROM walroute._repair_streams() r);
    stretch walroute._stretch;
BEGIN
    UPDATE walroute._history SET aside = false WHERE aside;   -- there is no path here to keep a slow filter off
    LOOP
        SELECT * INTO stretch FROM walroute._next_stretch(2000);
        EXIT WHEN NOT FOUND;
        IF stretch.job IS NULL THEN   -- waits for whoever _shut_out_retention found at work
            PERFORM FROM walroute._swept WHERE stream_id IN (SELECT h.stream_id FROM walroute._history h) FOR KEY SHARE;
            CONTINUE;
        END IF;
        PERFORM walroute._deliver_page(stretch.stream_id, stretch, ARRAY(
            SELECT routable::walroute._routable FROM (
                SELECT m.id, m.routing_key, m.schema_version, m.deliver_at_us, m.ranked
                FROM walroute._job_messages(stretch.job, stretch.from_position, stretch.to_position) m) routable));
        PERFORM walroute._advance_job(stretch.job, stretch.to_position, set_aside => false);
    END LOOP;
    RETURN routed;
END
$$;
