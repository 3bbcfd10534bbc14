-- How the router and each group are doing.

-- Not the view itself: a dump lists every path from a user's view through ours, and this one has very many.
CREATE FUNCTION walroute_views._backlog_of(of_group integer, OUT unfinished bigint, OUT ready bigint, OUT leased bigint,
                                           OUT retrying bigint, OUT delayed bigint, OUT dead bigint, OUT ready_since timestamptz)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    SELECT b.ready + b.leased + b.retrying + b.delayed, b.ready, b.leased, b.retrying, b.delayed, b.dead, b.ready_since
    INTO unfinished, ready, leased, retrying, delayed, dead, ready_since FROM walroute._backlog b WHERE b.group_id = of_group;
END
$$;

CREATE FUNCTION walroute_views._stalled(of_group integer, ready_since timestamptz, waiting bigint) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    long_ago timestamptz := statement_timestamp()
                            - coalesce(nullif(current_setting('walroute.stalled_after', true), ''), '5 min')::interval;
    g walroute._group;
BEGIN
    IF ready_since >= long_ago THEN
        RETURN false;
    END IF;
    SELECT * INTO g FROM walroute._group WHERE id = of_group;
    IF g.paused OR (SELECT disabled FROM walroute._task WHERE id = g.task_id) IS NOT NULL THEN
        RETURN false;
    END IF;
    -- Nor is it stalled if a limit has held it back since then, or leaves it nothing to hand out.
    RETURN NOT g.has_flow OR NOT EXISTS (
        SELECT FROM walroute._flow f
        WHERE f.group_id = g.id AND coalesce(f.max_in_flight, f.max_in_flight_per_tenant, f.rate, f.rate_per_tenant) > 0
          AND CASE WHEN f.limited_until > long_ago THEN true
                   WHEN g.ordering = 'key' THEN (walroute._room_in_group(f, now(), now())).room <= 0
                   ELSE walroute_views._runnable(g.id, waiting) = 0 END);
END
$$;

-- contents.sql says why the barrier is here.
CREATE VIEW _groups_in_consumer_status WITH (security_barrier) AS
SELECT g.id, g.name, g.stream_id, s.name AS stream, g.paused, g.has_flow, g.ordering, g.task_id
FROM _stream s JOIN _group g ON g.stream_id = s.id
WHERE coalesce((SELECT walroute_views._groups_in('consumer_status', current_user)) @> g.id, false);

CREATE VIEW consumer_status AS
SELECT g.stream, g.name AS consumer_group, b.ready, b.leased, b.retrying, b.delayed, b.dead,
       statement_timestamp() - b.ready_since AS oldest_ready_age,
       (SELECT coalesce(sum(lost), 0)::bigint FROM _loss WHERE group_id = g.id) AS lost,
       (SELECT count(*) FROM _live_instance WHERE group_id = g.id) AS instances,
       (SELECT sum(o.position + o.size - h.next_position)::bigint FROM _history h,
            LATERAL (SELECT position, size FROM _commit_order WHERE stream_id = g.stream_id
                     ORDER BY position DESC LIMIT 1) o
        WHERE h.group_id = g.id) AS history_left, g.paused,
       CASE WHEN g.paused OR b.ready + b.retrying = 0 THEN 0
            WHEN b.retrying = 0 AND g.ordering <> 'key' AND NOT g.has_flow THEN b.ready
            ELSE walroute_views._runnable(g.id, b.ready + b.retrying) END AS runnable,
       CASE WHEN (SELECT disabled FROM _task WHERE id = g.task_id AND g.task_id IS NOT NULL) IS NOT NULL THEN 'disabled'
            WHEN (SELECT failing FROM _task_error WHERE task_id = g.task_id AND g.task_id IS NOT NULL) THEN 'failing'
            WHEN walroute_views._stalled(g.id, b.ready_since, b.ready + b.retrying) THEN 'stalled' END AS problem
FROM _groups_in_consumer_status g, walroute_views._backlog_of(g.id) b;

CREATE FUNCTION walroute_views._ids_held(of_lease uuid, of_group integer, seqs int8multirange) RETURNS bigint[]
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT message_id FROM walroute._held(of_lease, of_group, seqs) ORDER BY seq);
END
$$;

-- A lease's id begins with the time at which it was taken.
CREATE VIEW leases WITH (security_barrier) AS
SELECT s.name AS stream, g.name AS consumer_group, l.id AS lease_id, l.instance, l.held AS messages,
       timestamptz '2000-01-01 00:00:00+00'
       + ('x' || left(replace(l.id::text, '-', ''), 16))::bit(64)::bigint * interval '1 us' AS taken_at, l.expires_at,
       walroute_views._ids_held(l.id, g.id, l.seqs) AS message_ids
FROM _stream s JOIN _group g ON g.stream_id = s.id JOIN _lease l ON l.group_id = g.id
WHERE l.expires_at > statement_timestamp()
  AND coalesce((SELECT walroute_views._groups_in('leases', current_user)) @> g.id, false);

CREATE FUNCTION walroute_views._router(OUT state text, OUT last_seen timestamptz, OUT lag_bytes bigint,
                                       OUT retained_wal_bytes bigint, OUT slot_name text, OUT slot_wal_status text,
                                       OUT source text)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp BEGIN ATOMIC
    SELECT CASE WHEN _lock_holder('leader') IS NULL
                THEN CASE WHEN EXISTS (SELECT FROM _awaited_restore()) THEN 'restoring' ELSE 'down' END
                WHEN c.lsn IS NULL OR NOT coalesce(r.active, false) THEN 'repairing' ELSE 'streaming' END,
           c.written_at, CASE WHEN c.lsn IS NOT NULL THEN greatest(tip - c.lsn, 0)::bigint END,
           (tip - r.restart_lsn)::bigint, name, r.wal_status, c.source
    FROM _slot_name() name
    CROSS JOIN (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END) w(tip)
    LEFT JOIN pg_replication_slots r ON r.slot_name = name
    LEFT JOIN (SELECT * FROM _checkpoint ORDER BY id DESC LIMIT 1) c ON true;
END;

CREATE VIEW router_status AS SELECT * FROM walroute_views._router();

-- `unrouted` shows how far a repair has to go. Counting it stops at a million.
CREATE FUNCTION _stream_overview()
RETURNS TABLE (stream text, id integer, last_message_id bigint, unrouted bigint, partitions bigint, size text,
               retention_ttl interval)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off BEGIN ATOMIC
    SELECT s.name, s.id, last_id, (SELECT count(*) FROM _messages_in(s, _unrouted_ids(s.id, last_id), 1000000)),
           p.partitions, pg_size_pretty(p.bytes), s.retention_ttl
    FROM _stream s, _last_id(s) last_id,
         LATERAL (SELECT count(*) - 1, sum(pg_total_relation_size(relation))
                  FROM _partitions(s.id)) p(partitions, bytes)
    WHERE (SELECT _streams_for('_stream_overview')) @> s.id ORDER BY s.name;
END;
