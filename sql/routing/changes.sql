-- Giving routing changes their places, and a group's set as of any one of them.

-- The group's last change that holds for the message at a position.
CREATE FUNCTION _change_at(of_group integer, at_position bigint) RETURNS bigint
LANGUAGE sql STABLE
RETURN (SELECT id FROM _routing_change WHERE group_id = of_group AND position <= at_position
        ORDER BY position DESC, id DESC LIMIT 1);

-- A group's set just after one of its changes: the declaration, and the patterns.
CREATE FUNCTION _declaration_at(of_group integer, change_id bigint) RETURNS SETOF _routing_change
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT * FROM _routing_change WHERE group_id = of_group AND kind = 'declare' AND id <= change_id
    ORDER BY id DESC LIMIT 1;
END;

CREATE FUNCTION _patterns_at(of_group integer, change_id bigint) RETURNS TABLE (syntax text, pattern text)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT last.syntax, last.pattern FROM (
        SELECT DISTINCT ON (p COLLATE "C") c.kind, c.syntax, p AS pattern
        FROM _routing_change c, unnest(c.patterns) p
        WHERE c.group_id = of_group AND c.id BETWEEN (SELECT id FROM _declaration_at(of_group, change_id)) AND change_id
        ORDER BY p COLLATE "C", c.id DESC) last
    WHERE last.kind <> 'unbind';
END;

-- The change of flow that holds just after one of a group's changes, if it has tenants or priorities.
CREATE FUNCTION _flow_at(of_group integer, change_id bigint) RETURNS TABLE (id bigint)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT c.id FROM (SELECT * FROM _routing_change WHERE group_id = of_group AND kind = 'flow' AND id <= change_id
                      ORDER BY id DESC LIMIT 1) c
    WHERE num_nonnulls(c.tenant_segment, c.priorities) > 0;
END;

-- Each group's last applied change, unless that dropped it.
CREATE VIEW _applied_change AS
SELECT r.stream_id, r.group_id, c.id AS change_id
FROM _routed_group r,
     LATERAL (SELECT id, kind FROM _routing_change WHERE group_id = r.group_id AND position IS NOT NULL
              ORDER BY position DESC, id DESC LIMIT 1) c
WHERE c.kind <> 'drop_group';

-- No row for a stream that was destroyed.
CREATE FUNCTION _routed_stream(of_stream integer) RETURNS TABLE (next_position bigint)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp BEGIN ATOMIC
    SELECT _stop_for_restore(NOT _is_adopted());
    SELECT _next_position(id) FROM _stream WHERE id = of_stream;
END;

-- One group's patterns as of a change, or with no `of_group` those of all the stream's groups as last applied.
CREATE FUNCTION _routed_patterns(of_stream integer, of_group integer, as_of bigint)
RETURNS TABLE (group_id integer, syntax text, pattern text, added boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET jit = off AS $$
BEGIN
    IF of_group IS NULL THEN
        RETURN QUERY SELECT a.group_id, p.*, true
                     FROM walroute._applied_change a, walroute._patterns_at(a.group_id, a.change_id) p
                     WHERE a.stream_id = of_stream;
    ELSE
        RETURN QUERY SELECT of_group, p.*, true FROM walroute._patterns_at(of_group, as_of) p;
    END IF;
END
$$;

-- Gives a change its place: after all that has been written for its stream. Returns the patterns
-- that it removes, then those that it adds.
CREATE FUNCTION _apply_change(change_id bigint)
RETURNS TABLE (group_id integer, syntax text, pattern text, added boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    c walroute._routing_change;
    start bigint;
BEGIN
    PERFORM walroute._stop_for_restore(NOT walroute._is_adopted());
    UPDATE walroute._routing_change x SET position = walroute._next_position(x.stream_id)
    WHERE x.id = change_id AND x.position IS NULL RETURNING * INTO c;

    IF c.kind = 'declare' THEN
        INSERT INTO walroute._routed_group (group_id, stream_id, start_position)
        SELECT c.group_id, c.stream_id, c.position
        WHERE NOT EXISTS (SELECT FROM walroute._routed_group r WHERE r.group_id = c.group_id);
    ELSIF c.kind = 'drop_group' THEN
        DELETE FROM walroute._history h WHERE h.group_id = c.group_id;
    END IF;

    -- History needs a job, unless there is nothing to deliver from before the change.
    IF c.history THEN
        UPDATE walroute._narrowing n
        SET ids_position = least(c.position, (
            SELECT min(o.position) FROM (SELECT x.position FROM walroute._commit_order x
                                         WHERE x.stream_id = c.stream_id AND x.high_id >= lower(n.ids)
                                           AND n.ids && ANY (x.id_ranges)
                                         OFFSET 0) o))   -- keeps the planner from scanning the stream by position
        WHERE n.change_id = c.id RETURNING n.ids_position INTO start;
        start := least(coalesce(start, 0),
                       (SELECT x.positions[1] FROM walroute._chosen x WHERE x.change_id = c.id ORDER BY x.block LIMIT 1));
        IF start < c.position THEN
            INSERT INTO walroute._history (change_id, stream_id, group_id, next_position)
            VALUES (c.id, c.stream_id, c.group_id, start);
        ELSE
            PERFORM walroute._drop_selection(c.id);
        END IF;
    END IF;

    IF c.kind IN ('declare', 'drop_group') THEN
        RETURN QUERY SELECT c.group_id, p.syntax, p.pattern, false FROM walroute._patterns_at(c.group_id, c.id - 1) p;
    END IF;
    RETURN QUERY SELECT c.group_id, c.syntax, p, c.kind <> 'unbind' FROM unnest(c.patterns) p;
END
$$;
