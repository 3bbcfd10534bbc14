-- Which tasks there are, and which of them have work.

-- Nothing but its length tells an emitter's lease, which must never expire, from one that an admin took.
CREATE VIEW _kept_lease AS SELECT group_id, id FROM _lease WHERE expires_at > now() + interval '50 years';

CREATE FUNCTION _has_kept_lease(of_group integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM walroute._kept_lease k WHERE k.group_id = of_group);
END
$$;

-- The tasks that were changed since the last call, and the first `most` after an id: a row for each of a task's groups,
-- and one for a task that has none or is gone. `version` changes with the task's definition.
-- `has_lease` is apart from `has_work`, since an emitter keeps its lease while it only waits for slow requests.
-- For a task that was changed, and in a router's first call, which has no `most`, work that is not yet due counts too:
-- the task has to run once to set its timer.
CREATE FUNCTION _task_states(after_id integer, most integer)
RETURNS TABLE (task_id integer, version xid, kind text, label text, failing boolean, group_id integer, has_work boolean,
               has_lease boolean, was_changed boolean, scanned_to integer)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    page constant integer[] := ARRAY(SELECT id FROM walroute._task WHERE id > after_id ORDER BY id LIMIT most);
    changed integer[];
BEGIN
    WITH taken AS (DELETE FROM walroute._task_change c RETURNING c.task_id) SELECT ARRAY(TABLE taken) INTO changed;
    RETURN QUERY
    SELECT u.id, t.xmin, t.kind, walroute._task_label(t.whole),
           (SELECT e.failing FROM walroute._task_error e WHERE e.task_id = t.id), g.id,
           g.paused IS NOT TRUE AND t.disabled IS NULL AND (
               t.draining OR g.kind = 'draining' OR (SELECT true FROM walroute._has_open_run(g.id))
               OR (SELECT true FROM walroute._due_rows(g.id, false, u.until) LIMIT 1)
               OR (g.ordering = 'key' AND walroute._lines_have_work(g.id, u.until, false))),
           g.paused IS NOT TRUE AND t.disabled IS NULL
           AND ((SELECT true FROM walroute._kept_lease k WHERE k.group_id = g.id LIMIT 1)
                OR (SELECT true FROM walroute._expired_leases(g.id, now()) LIMIT 1)),
           u.n <= cardinality(changed), page[most]
    FROM (SELECT id, min(n), CASE WHEN most IS NULL OR min(n) <= cardinality(changed) THEN 'infinity' ELSE now() END
          FROM unnest(changed || page) WITH ORDINALITY every(id, n) GROUP BY id) u(id, n, until)
    LEFT JOIN LATERAL (SELECT x AS whole, x.xmin, x.* FROM walroute._task x WHERE x.id = u.id OFFSET 0) t ON true
    LEFT JOIN LATERAL (SELECT x.* FROM walroute._group x WHERE x.task_id = t.id OFFSET 0) g ON true;
END
$$;
