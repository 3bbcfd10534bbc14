-- Remembering when a set first had to wait, for a group with catch_up.

CREATE FUNCTION _set_digest(g _group, patterns text[]) RETURNS bytea
LANGUAGE sql STABLE
RETURN sha256(convert_to(jsonb_build_array(g.syntax, patterns, g.filter::text, g.schema_version)::text, 'UTF8'));

-- A set that nobody has asked for in an hour was given up.
CREATE FUNCTION _is_given_up(waiting _waiting_set) RETURNS boolean
LANGUAGE sql STABLE RETURN waiting.asked_at < statement_timestamp() - interval '1 hour';

-- The ids of the stream's messages that a waiting set may yet catch up on, or NULL if no set waits.
CREATE FUNCTION _awaited_ids(of_stream integer) RETURNS int8multirange
LANGUAGE sql STABLE
RETURN (SELECT range_agg(w.ids) FROM _waiting_set w,
            LATERAL (SELECT * FROM _group WHERE id = w.group_id OFFSET 0) g   -- keeps the planner off all the groups
        WHERE g.stream_id = of_stream AND g.catch_up AND NOT _is_given_up(w));

-- The group is locked, and `g` has the set that waits. It is noted without catch_up too, which may yet be turned on.
CREATE FUNCTION _note_wait(g _group, patterns text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    of_set bytea := walroute._set_digest(g, patterns);
BEGIN
    DELETE FROM walroute._waiting_set w WHERE group_id = g.id AND walroute._is_given_up(w);
    UPDATE walroute._waiting_set SET asked_at = clock_timestamp() WHERE group_id = g.id AND digest = of_set;
    IF NOT FOUND THEN
        -- So that a declaration whose snapshot does not show the wait gets 40001.
        UPDATE walroute._group SET name = name WHERE id = g.id;
        -- It may want the ids that have no committed message: those of open transactions, and all that are yet to be
        -- handed out. Without catch_up only 10,000 unsettled messages are read, and the rest count as uncommitted.
        INSERT INTO walroute._waiting_set (group_id, digest, ids, asked_at)
        SELECT g.id, of_set, unsettled - coalesce((
                   SELECT range_agg(int8range(m.id, m.id + 1))
                   FROM walroute._messages_in(walroute._stream_by_id(g.stream_id), unsettled,
                                              CASE WHEN NOT g.catch_up THEN 10000 END) m
                   WHERE NOT walroute._is_own_write(m.writer)), '{}'), clock_timestamp()
        FROM walroute._settled, multirange(int8range(settled_id + 1, NULL)) unsettled WHERE stream_id = g.stream_id;
    END IF;
END
$$;
