-- Delivering retained messages to a new group, or again to an old one.

CREATE FUNCTION replay(stream text, consumer_group text, since timestamptz DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g walroute._group := walroute._find_group(stream, consumer_group, locked => true);
BEGIN
    PERFORM walroute._log_change(g, 'replay', history => true, since => since),
            walroute._log_action('replay', walroute._stream_by_id(g.stream_id), g,
                                 detail => jsonb_build_object('since', since));
END
$$;

-- The job with the least left to do, of those that have begun and are not set aside. Only a group's first has begun.
CREATE FUNCTION _next_job() RETURNS _history
LANGUAGE sql STABLE BEGIN ATOMIC
    WITH RECURSIVE first(group_id, change_id) AS (   -- hops along the index from group to group
        (SELECT group_id, change_id FROM _history ORDER BY 1, 2 LIMIT 1)
        UNION ALL
        SELECT next.* FROM first, LATERAL (SELECT group_id, change_id FROM _history WHERE group_id > first.group_id
                                           ORDER BY 1, 2 LIMIT 1) next)
    SELECT * FROM (
        SELECT DISTINCT ON (h.stream_id) h.*
        FROM first, LATERAL (SELECT * FROM _history WHERE change_id = first.change_id
                             OFFSET 0) h   -- keeps the planner from reading the jobs that wait
        WHERE NOT h.aside ORDER BY h.stream_id, h.next_position DESC, h.change_id) furthest
    ORDER BY _next_position(stream_id) - next_position LIMIT 1;
END;

-- A job goes on until the group's next one, or the end of the stream.
CREATE FUNCTION _end_of_job(h _history) RETURNS bigint
LANGUAGE sql STABLE
RETURN coalesce((SELECT c.position FROM _routing_change c
                 WHERE c.id = (SELECT later.change_id FROM _history later
                               WHERE later.group_id = h.group_id AND later.change_id > h.change_id
                               ORDER BY later.group_id, later.change_id LIMIT 1)),
                _next_position(h.stream_id));

-- Where the job has had about `most` messages to look at, from `from_position` on. That may be past its change. A
-- selective job's page may span any number of positions.
CREATE FUNCTION _end_of_page(job bigint, from_position bigint, most integer) RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
RETURN least(greatest(from_position, (SELECT ids_position FROM _narrowing WHERE change_id = job)) + most,
             (SELECT (b.block + 1) * _block_length()
              FROM (SELECT block, sum(cardinality(ids)) OVER (ORDER BY block ROWS UNBOUNDED PRECEDING) FROM _chosen
                    WHERE change_id = job AND block >= from_position / _block_length() ORDER BY block) b(block, messages)
              WHERE b.messages >= most LIMIT 1));

-- The job's next `budget` messages or so, with the change whose set holds for all of them. What came before
-- the job's own change is routed under that; what came after, under the set of its time. The first part goes by
-- the newest flow, so that one which is set just after a group is made sorts that group's history too.
CREATE FUNCTION _stretch_of(h _history, budget integer) RETURNS _stretch
LANGUAGE plpgsql STABLE AS $$
DECLARE
    asked_at bigint := (SELECT c.position FROM walroute._routing_change c WHERE c.id = h.change_id);
    job_end bigint := walroute._end_of_job(h);
    start bigint := least(job_end, greatest(
        h.next_position, (SELECT min(o.position) FROM walroute._commit_order o WHERE o.stream_id = h.stream_id),
        CASE WHEN NOT EXISTS (SELECT FROM walroute._group g WHERE g.id = h.group_id) THEN job_end END));
    as_of bigint := h.change_id;
    stop bigint := least(walroute._end_of_page(h.change_id, start, budget), asked_at, job_end);
    stretch walroute._stretch;
BEGIN
    IF (start < asked_at) IS NOT TRUE THEN
        as_of := walroute._change_at(h.group_id, start);
        stop := least(job_end,
            (SELECT min(c.position) FROM walroute._routing_change c
             WHERE c.group_id = h.group_id AND c.position > start),
            (SELECT o.position + o.size FROM walroute._commit_order o
             WHERE o.stream_id = h.stream_id AND o.position >= start + budget AND o.ends_commit
             ORDER BY o.position LIMIT 1));
    END IF;
    stretch.job := h.change_id;
    stretch.stream_id := h.stream_id;
    stretch.group_id := h.group_id;
    stretch.as_of := as_of;
    stretch.from_position := start;
    stretch.to_position := stop;
    stretch.flow_id := (SELECT id FROM walroute._flow_at(h.group_id,
                                                         CASE WHEN start < asked_at THEN 9223372036854775807 ELSE as_of END));
    RETURN stretch;
END
$$;

-- False if retention is at work on the stream.
CREATE FUNCTION _shut_out_retention(of_stream integer) RETURNS boolean
LANGUAGE sql
RETURN EXISTS (SELECT FROM _swept WHERE stream_id = of_stream FOR KEY SHARE SKIP LOCKED)
       OR NOT EXISTS (SELECT FROM _swept WHERE stream_id = of_stream);

-- The stretch to route in this transaction, after which the caller calls _advance_job.
-- No row: nothing to do. A row without a job: retention is busy, try again.
CREATE FUNCTION _next_stretch(budget integer) RETURNS SETOF _stretch
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    h walroute._history := walroute._next_job();
    stretch walroute._stretch;
BEGIN
    IF h.change_id IS NULL THEN
        RETURN;
    ELSIF walroute._shut_out_retention(h.stream_id) THEN
        IF h.first_seq IS NULL THEN
            UPDATE walroute._history SET first_seq = walroute._next_seq(h.group_id) WHERE change_id = h.change_id
            RETURNING * INTO h;
        END IF;
        stretch := walroute._stretch_of(h, budget);
        IF NOT walroute._survey_backlog(h) THEN
            stretch.to_position := stretch.from_position;
        END IF;
    END IF;
    RETURN NEXT stretch;
END
$$;

-- Returns how many positions are left. With none, the job is over.
CREATE FUNCTION _advance_job(job bigint, to_position bigint, set_aside boolean) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    h walroute._history;
    remaining bigint;
BEGIN
    UPDATE walroute._history SET next_position = to_position, aside = set_aside WHERE change_id = job
    RETURNING * INTO h;
    remaining := greatest(walroute._end_of_job(h) - to_position, 0);
    DELETE FROM walroute._history WHERE change_id = job AND remaining = 0;
    PERFORM walroute._drop_selection(job)
    FROM walroute._routing_change c WHERE c.id = job AND c.position <= to_position;
    RETURN remaining;
END
$$;

-- The retained messages at these positions, in commit order, less those that the job leaves out. The columns are
-- a _routable's and its place, which retention does not shift.
CREATE FUNCTION _job_messages(job bigint, from_position bigint, to_position bigint)
RETURNS TABLE (id bigint, routing_key text, schema_version integer, deliver_at_us bigint, ranked boolean, place bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    h walroute._history := (SELECT x FROM walroute._history x WHERE x.change_id = job);
    c walroute._routing_change := (SELECT x FROM walroute._routing_change x WHERE x.id = job);
    s walroute._stream := walroute._stream_by_id(h.stream_id);
    -- A job's first stretch is past its change if retention has taken all that came before.
    selection walroute._narrowing := (SELECT x FROM walroute._narrowing x
                                      WHERE x.change_id = job AND from_position < c.position);
    since timestamptz := CASE WHEN from_position < c.position THEN c.since END;
    ids bigint[];
    places bigint[];
    spans int8multirange;
    pending bigint[] := '{}'::bigint[];
BEGIN
    IF selection.change_id IS NOT NULL THEN
        SELECT * INTO ids, places FROM walroute._selected_ids(selection, h.stream_id, from_position, to_position);
    ELSE
        SELECT * INTO ids, places FROM walroute._placed_ids(h.stream_id, from_position, to_position);
    END IF;
    spans := walroute._spans_among(ids);
    IF selection.change_id IS NOT NULL THEN
        pending := walroute._had_among(h, selection, spans);
    ELSIF c.kind = 'replay' AND from_position < c.position THEN
        pending := walroute._unfinished_among(h, spans);
    END IF;
    -- FULL JOIN, because it cannot be planned as a nested loop.
    RETURN QUERY
    SELECT m.id, m.routing_key, m.schema_version, walroute._future_us(m.deliver_at), m.ranked, u.n
    FROM unnest(ids, places) u(id, n)
    FULL JOIN walroute._messages_in(s, spans, cardinality(ids)) m ON m.id = u.id
    WHERE coalesce(m.id + u.n, 0) > 0 AND (since IS NULL OR m.produced_at >= since)
      AND (m.id IN (SELECT unnest(pending))) IS NOT TRUE
    ORDER BY u.n;
    PERFORM walroute._check_log_not_rewritten(s), walroute._check_deliveries_not_rewritten(),
            walroute._check_not_rewritten(ARRAY['walroute._commit_order'::regclass, 'walroute._chosen']);
END
$$;
