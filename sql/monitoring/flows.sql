-- What waits for each tenant, how much could be handed out at once, and what a delivery in a flow waits for.

-- Each tenant's deliveries that are ready, leased, or to be retried now. Those of cancelled messages are not ready.
CREATE FUNCTION walroute_views._tenants_of(of_group integer)
RETURNS TABLE (tenant text, ready bigint, leased bigint, due_again bigint, ready_since timestamptz)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    cancelled int8multirange := walroute._still_cancelled((SELECT stream_id FROM walroute._group WHERE id = of_group));
BEGIN
    RETURN QUERY
    SELECT coalesce(p.tenant, ''), coalesce(sum(size) FILTER (WHERE status = 'ready'), 0)::bigint,
           coalesce(sum(size) FILTER (WHERE status = 'leased'), 0)::bigint,
           coalesce(sum(size) FILTER (WHERE status = 'retrying'), 0)::bigint,
           least(min(since) FILTER (WHERE status = 'ready'), statement_timestamp())
    FROM (SELECT r.tenant, 'ready', r.routed_at,
                 CASE WHEN cancelled && int8range(r.low_id, r.high_id + 1)
                      THEN (SELECT count(*) FROM unnest(r.message_ids[r.claimed + 1:]) id WHERE NOT cancelled @> id)
                      ELSE cardinality(r.message_ids) - r.claimed END
          FROM (SELECT x.tenant, claimed, message_ids, low_id, high_id, routed_at FROM walroute._lane_run x
                WHERE group_id = of_group
                UNION ALL
                SELECT x.tenant, claimed, message_ids, low_id, high_id, routed_at FROM walroute._run x
                WHERE group_id = of_group AND seq >= (SELECT seen_seq FROM walroute._flow WHERE group_id = of_group)) r
          UNION ALL
          SELECT c.tenant, l.status, NULL, 1 FROM walroute._lease_status l, walroute._run_content(l.group_id, l.seqs) c
          WHERE l.group_id = of_group
            AND NOT EXISTS (SELECT FROM walroute._delivery d WHERE (d.group_id, d.seq) = (of_group, c.seq) OFFSET 0)
          UNION ALL
          SELECT d.tenant, d.status, d.available_at, 1 FROM walroute._unfinished_row d
          WHERE d.group_id = of_group AND (d.status = 'leased' OR NOT cancelled @> d.message_id AND (
              d.status = 'ready' OR d.status = 'retrying' AND d.available_at <= statement_timestamp()))
         ) p(tenant, status, since, size)
    WHERE size > 0 GROUP BY 1;
END
$$;

-- contents.sql says why the barrier is here.
CREATE VIEW _groups_in_tenant_status WITH (security_barrier) AS
SELECT g.id, g.name, s.name AS stream
FROM _stream s JOIN _group g ON g.stream_id = s.id JOIN _flow f ON f.group_id = g.id AND f.tenant_segment IS NOT NULL
WHERE coalesce((SELECT walroute_views._groups_in('tenant_status', current_user)) @> g.id, false);

CREATE VIEW tenant_status AS
SELECT g.stream, g.name AS consumer_group, nullif(t.tenant, '') AS tenant, t.ready, t.leased,
       CASE WHEN t.ready > 0 THEN statement_timestamp() - t.ready_since END AS oldest_ready_age
FROM _groups_in_tenant_status g, walroute_views._tenants_of(g.id) t;

-- The deliveries of an ordered group that are first in their keys' lines, or would be. Keys are read from the log, so of
-- those that have yet to join a line it looks at 10,000. It gives its locks back, as _messages_in does.
CREATE FUNCTION _firsts_in_line(g _group, moment timestamptz) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    ids bigint[] := ARRAY(
        SELECT message_id FROM walroute._due_rows(g.id, false, moment)
        UNION ALL
        SELECT unnest(r.message_ids[r.claimed + 1:]) FROM walroute._open_run r WHERE r.group_id = g.id LIMIT 10000);
    firsts bigint := (SELECT count(*) FROM walroute._due_rows(g.id, true, moment))
        + (SELECT count(DISTINCT k.message_key) FROM walroute._freed_key k WHERE k.group_id = g.id AND 'parked' = (
               SELECT d.status FROM walroute._delivery d
               WHERE d.group_id = g.id AND d.message_key = k.message_key AND d.turn IS NOT NULL ORDER BY d.turn LIMIT 1)
               AND k.message_key <> '');
    can_move constant boolean := (SELECT b.can_move FROM walroute._barrier_can_move(g.id) b);
BEGIN
    IF can_move IS NOT NULL THEN
        RETURN firsts + can_move::integer;
    END IF;
    firsts := firsts + (
        SELECT coalesce(sum(CASE WHEN k.key IS NULL THEN k.size ELSE 1 END), 0)
        FROM (SELECT m.message_key, count(*) FROM walroute._messages(walroute._stream_by_id(g.stream_id), ids) m
              WHERE ids <> '{}' GROUP BY 1) k(key, size)
        WHERE (SELECT turn FROM walroute._last_in_line(g.id, k.key)) IS NULL);
    RAISE SQLSTATE 'WRU00';
EXCEPTION WHEN SQLSTATE 'WRU00' THEN
    RETURN firsts;
END
$$;

-- `waiting` is how many of the group's deliveries are ready or retrying.
CREATE FUNCTION walroute_views._runnable(of_group integer, waiting bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    moment constant timestamptz := statement_timestamp();
    g walroute._group := (SELECT x FROM walroute._group x WHERE x.id = of_group);
    f walroute._flow := (SELECT x FROM walroute._flow x WHERE x.group_id = of_group);
    free bigint;
BEGIN
    IF (SELECT disabled FROM walroute._task WHERE id = g.task_id) IS NOT NULL THEN
        RETURN 0;
    ELSIF g.ordering = 'key' THEN
        free := walroute._firsts_in_line(g, moment);
    ELSIF coalesce(f.max_in_flight_per_tenant, f.rate_per_tenant) IS NOT NULL THEN
        SELECT sum(greatest(least(t.ready + t.due_again, f.max_in_flight_per_tenant - t.leased, f.rate_per_tenant - r.used), 0))
        INTO free FROM walroute_views._tenants_of(g.id) t, walroute._rate_used(f, t.tenant, moment) r;
    ELSE
        free := waiting - (SELECT count(*) FROM walroute._delivery
                           WHERE group_id = g.id AND status = 'retrying' AND num_nonnulls(turn) = 0
                             AND (status <> 'ready')::integer = 1 AND available_at > moment);
    END IF;
    RETURN greatest(least(coalesce(free, 0), waiting, (walroute._room_in_group(f, moment, moment)).room), 0);
END
$$;

-- The limit or the priority that a delivery which is due waits for, if any.
CREATE FUNCTION _explain_flow(g _group, of_seq bigint) RETURNS text
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
DECLARE
    moment constant timestamptz := statement_timestamp();
    f walroute._flow := (SELECT x FROM walroute._flow x WHERE x.group_id = g.id);
    its record;
    who text;
    higher integer;
BEGIN
    SELECT coalesce(priority, 0) AS priority, coalesce(tenant, '') AS tenant INTO its FROM (
        SELECT priority, tenant FROM walroute._delivery WHERE group_id = g.id AND seq = of_seq
        UNION ALL
        SELECT priority, tenant FROM walroute._run_content(g.id, multirange(int8range(of_seq, of_seq + 1)))) lane LIMIT 1;
    who := CASE its.tenant WHEN '' THEN 'the keys that name no tenant' ELSE format('tenant "%s"', its.tenant) END;
    IF f.max_in_flight_per_tenant <= (SELECT count(*) FROM walroute._delivery
                                      WHERE (group_id + 0, tenant, status || '') = (g.id, its.tenant, 'leased')
                                        AND available_at > moment) THEN
        RETURN format('It waits for max_in_flight_per_tenant: workers have %s of %s.', f.max_in_flight_per_tenant, who);
    ELSIF f.rate_per_tenant <= (SELECT used FROM walroute._rate_used(f, its.tenant, moment)) THEN
        RETURN format('It waits for rate_per_tenant: %s of %s were handed out in the last %s.', f.rate_per_tenant, who,
                      walroute._duration_text(f.rate_period));
    ELSIF (walroute._room_in_group(f, moment, moment)).held_until = 'infinity' THEN
        RETURN format('It waits for max_in_flight: workers have %s of the group''s deliveries.', f.max_in_flight);
    ELSIF f.rate <= (SELECT used FROM walroute._rate_used(f, '.', moment)) THEN
        RETURN format('It waits for rate: %s deliveries were handed out in the last %s.', f.rate,
                      walroute._duration_text(f.rate_period));
    END IF;
    higher := (SELECT max(w.priority) FROM (
                   SELECT tenant, priority FROM walroute._lane WHERE group_id = g.id
                   UNION
                   SELECT tenant, priority FROM walroute._run
                   WHERE group_id = g.id AND seq >= f.seen_seq AND claimed < cardinality(message_ids)) w
               WHERE w.priority > its.priority
                 AND (SELECT room > 0 FROM walroute._room_in_lane(f, w.tenant, 2147483647, moment)));
    RETURN CASE WHEN higher IS NOT NULL
                THEN format('It has priority %s, and waits for deliveries of priority %s.', its.priority, higher)
                WHEN f.tenant_segment IS NOT NULL
                THEN format('It waits for a worker, and for the turn of %s.', who) END;
END
$$;
