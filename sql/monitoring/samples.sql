-- What each group has done: its totals, the step of upkeep that samples them, and the views of those samples.
--
-- An ack leaves nothing to count. So a delivery is taken to be acknowledged when it is neither open nor dropped, and
-- one snapshot has to show all three.

CREATE VIEW _tallied AS
SELECT group_id, failed, died, dropped FROM _tally
UNION ALL
SELECT group_id, failed, died, dropped FROM _group_total;

-- The groups whose totals may have changed since they were sampled. The others have nothing open.
CREATE VIEW _active_group AS
SELECT g.id AS group_id, g.stream_id, g.name, last.seq AS routed
FROM _group g LEFT JOIN LATERAL (SELECT routed, open FROM _group_total WHERE group_id = g.id OFFSET 0) was ON true,
     _last_seq(g.id) last
WHERE was.open > 0 OR last.seq <> coalesce(was.routed, 0) OR EXISTS (SELECT FROM _tally WHERE group_id = g.id)
OFFSET 0;   -- decides that before anything else is read of a group

-- Their totals at present.
CREATE FUNCTION _active_totals() RETURNS SETOF _group_total
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT g.group_id, g.routed, g.routed - b.open - t.dropped, t.failed, t.died, t.dropped, b.open, b.ready, b.dead
    FROM walroute._active_group g, LATERAL (SELECT * FROM walroute._backlog WHERE group_id = g.group_id OFFSET 0) b,
         LATERAL (SELECT coalesce(sum(failed), 0)::bigint, coalesce(sum(died), 0)::bigint, coalesce(sum(dropped), 0)::bigint
                  FROM walroute._tallied WHERE group_id = g.group_id) t(failed, died, dropped);
END
$$;

-- Adds what has happened since the last call to the minute in which most of that time lay. After minutes in which
-- nobody called, it goes to the last of those, so a minute that was sampled has only its own. If the clock was set back,
-- the minutes that now lie ahead are added too, or a backlog would end before it began.
CREATE FUNCTION _take_samples(moment timestamptz DEFAULT clock_timestamp(), OUT pause_ms integer)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    period_ms constant integer := CASE WHEN (SELECT count(*) FROM walroute._group) > 300 THEN 60000 ELSE 10000 END;
    minute timestamptz := date_trunc('minute', moment - period_ms / 2 * interval '1 ms', 'UTC');
    kept constant tstzrange := tstzrange(minute - interval '168 hours', minute + interval '1 min');
    sampled tstzmultirange;
BEGIN
    LOCK walroute._sampled IN EXCLUSIVE MODE;   -- against a router that is being replaced. A row lock would write WAL.
    sampled := (SELECT coalesce(range_agg(minutes), '{}') FROM walroute._sampled);
    IF upper(sampled) IS DISTINCT FROM upper(kept) THEN
        DELETE FROM walroute._sampled;
        INSERT INTO walroute._sampled (minutes)
        VALUES ((sampled + multirange(tstzrange(minute, NULL))) * multirange(kept));
        DELETE FROM walroute._sample
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM walroute._sample WHERE at < lower(kept)
                                ORDER BY at LIMIT 100000));   -- or it may read the whole primary key
        IF upper(sampled) < minute THEN
            minute := minute - interval '1 min';
        END IF;
    END IF;

    WITH change AS MATERIALIZED (
        SELECT t.*, (SELECT x FROM walroute._group_total x WHERE x.group_id = t.group_id) AS was
        FROM walroute._active_totals() t
    ), folded AS (
        DELETE FROM walroute._tally
    ), ahead AS (
        DELETE FROM walroute._sample WHERE upper(sampled) > upper(kept) AND at > minute
        RETURNING at, routed, acknowledged, failed, ready_change, dead_change, ready, dead, group_id
    ), stored AS (
        INSERT INTO walroute._group_total (group_id, routed, acknowledged, failed, died, dropped, open, ready, dead)
        SELECT group_id, routed, acknowledged, failed, died, dropped, open, ready, dead FROM change
        WHERE (group_id, routed, acknowledged, failed, died, dropped, open, ready, dead) IS DISTINCT FROM was
        ON CONFLICT (group_id) DO UPDATE
        SET routed = excluded.routed, acknowledged = excluded.acknowledged, failed = excluded.failed, died = excluded.died,
            dropped = excluded.dropped, open = excluded.open, ready = excluded.ready, dead = excluded.dead)
    INSERT INTO walroute._sample AS s (at, routed, acknowledged, failed, ready_change, dead_change, ready, dead, group_id)
    SELECT minute, sum(routed), sum(acknowledged), sum(failed), sum(ready_change), sum(dead_change),
           (array_agg(ready ORDER BY at DESC))[1], (array_agg(dead ORDER BY at DESC))[1], group_id
    FROM (TABLE ahead
          UNION ALL
          SELECT 'infinity', d.*, c.ready, c.dead, c.group_id
          FROM change c, LATERAL (VALUES (c.routed - coalesce((was).routed, 0), c.acknowledged - coalesce((was).acknowledged, 0),
                                          c.failed - coalesce((was).failed, 0), c.ready - coalesce((was).ready, 0),
                                          c.dead - coalesce((was).dead, 0))) d(routed, acknowledged, failed, ready, dead)
          WHERE 0 <> ANY (ARRAY[d.routed, d.acknowledged, d.failed, d.ready, d.dead])) part GROUP BY group_id
    ON CONFLICT (group_id, at) DO UPDATE
    SET routed = s.routed + excluded.routed, acknowledged = s.acknowledged + excluded.acknowledged,
        failed = s.failed + excluded.failed, ready = excluded.ready, dead = excluded.dead,
        ready_change = s.ready_change + excluded.ready_change, dead_change = s.dead_change + excluded.dead_change;

    pause_ms := period_ms - (extract(epoch FROM clock_timestamp()) * 1000)::bigint % period_ms;   -- one ends each minute
END
$$;

-- contents.sql says why the barrier is here.
CREATE VIEW _groups_in_consumer_history WITH (security_barrier) AS
SELECT g.id, g.name, s.name AS stream
FROM _stream s JOIN _group g ON g.stream_id = s.id
WHERE coalesce((SELECT walroute_views._groups_in('consumer_history', current_user)) @> g.id, false);

CREATE VIEW consumer_history AS
SELECT g.stream, g.name AS consumer_group, h.at, h.routed, h.acknowledged, h.failed, h.ready, h.dead
FROM _groups_in_consumer_history g,
     LATERAL (SELECT * FROM _sample WHERE group_id = g.id AND at > statement_timestamp() - interval '168 hours'
              OFFSET 0) h;   -- or a caller's condition could be tried on other groups' rows

-- `ready` and `dead` are worked out backwards from the totals, since a backlog that stands still has no samples.
CREATE FUNCTION summarize_samples(stream text DEFAULT NULL, consumer_group text DEFAULT NULL,
                                  period interval DEFAULT '1 hour', step interval DEFAULT '1 min')
RETURNS TABLE (since timestamptz, until timestamptz, sampled boolean, routed bigint, acknowledged bigint, failed bigint,
               ready bigint, dead bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC'
SET plan_cache_mode = force_custom_plan SET jit = off AS $$
DECLARE
    shown constant int4multirange := walroute._groups_for('summarize_samples');
    last constant timestamptz := date_trunc('minute', statement_timestamp());
    first timestamptz;
    of_stream integer;
    groups integer[];
BEGIN
    IF consumer_group IS NOT NULL THEN
        groups := ARRAY[(walroute._group_for('summarize_samples', stream, consumer_group)).id];
    ELSE
        of_stream := CASE WHEN stream IS NOT NULL THEN (walroute._stream_for('summarize_samples', stream)).id END;
        groups := ARRAY(SELECT g.id FROM walroute._group g
                        WHERE g.stream_id = coalesce(of_stream, g.stream_id) AND shown @> g.id);
    END IF;
    PERFORM walroute._check_given(a.name, a.value IS NOT NULL), walroute._check_duration(a.name, a.value, '1 min'),
            CASE WHEN a.value > '7 days' OR extract(epoch FROM a.value) % 60 <> 0
                 THEN walroute._refuse(format('%s must be whole minutes, and at most 7 days', a.name)) END
    FROM (VALUES ('period', period), ('step', step)) a(name, value);
    first := last - period + interval '1 min';

    RETURN QUERY
    WITH change AS (
        SELECT s.at, sum(s.routed) AS routed, sum(s.acknowledged) AS acknowledged, sum(s.failed) AS failed,
               sum(s.ready_change) AS ready, sum(s.dead_change) AS dead
        FROM walroute._sample s WHERE s.group_id = ANY (groups) AND s.at >= first GROUP BY s.at
    ), minute AS (
        SELECT at, (SELECT coalesce(range_agg(x.minutes), '{}') FROM walroute._sampled x) @> at AS sampled,
               c.routed, c.acknowledged, c.failed, t.ready - coalesce(sum(c.ready) OVER later, 0) AS ready,
               t.dead - coalesce(sum(c.dead) OVER later, 0) AS dead
        FROM generate_series(first, last, interval '1 min') m(at) FULL JOIN change c USING (at),
             (SELECT coalesce(sum(x.ready), 0), coalesce(sum(x.dead), 0) FROM walroute._group_total x
              WHERE x.group_id = ANY (groups)) t(ready, dead)
        WINDOW later AS (ORDER BY at DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING))
    SELECT min(m.at), max(m.at) + interval '1 min', m.sampled, coalesce(sum(m.routed), 0)::bigint,
           coalesce(sum(m.acknowledged), 0)::bigint, coalesce(sum(m.failed), 0)::bigint,
           max(m.ready) FILTER (WHERE m.sampled)::bigint, max(m.dead) FILTER (WHERE m.sampled)::bigint
    FROM (SELECT x.*, x.at - row_number() OVER (PARTITION BY x.sampled ORDER BY x.at) * interval '1 min' AS stretch
          FROM minute x WHERE x.at < last OR (x.at = last AND x.sampled)) m
    GROUP BY m.sampled, m.stretch, date_bin(step, m.at, 'epoch') ORDER BY 1;
END
$$;
