-- Reviving and giving up dead letters.

CREATE FUNCTION _lock_dead(g _group, ids bigint[]) RETURNS bigint[]
LANGUAGE sql
RETURN ARRAY(SELECT seq FROM _delivery
             WHERE group_id = g.id AND status = 'dead' AND (ids IS NULL OR (message_id IN (SELECT unnest(ids))) IS TRUE)
             ORDER BY seq FOR UPDATE);

CREATE FUNCTION redrive(stream text, consumer_group text, message_ids bigint[] DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g walroute._group := walroute._find_group(stream, consumer_group);
    rows tid[] := walroute._find_rows(g.id, walroute._lock_dead(g, message_ids));
    moment timestamptz := clock_timestamp();
BEGIN
    -- The row must outlive a later success: an expired lease could otherwise spill it anew.
    UPDATE walroute._delivery
    SET status = CASE WHEN available_at > moment THEN 'delayed' ELSE 'ready' END, attempt = 0,
        available_at = greatest(available_at, moment), last_error = coalesce(last_error, 'redriven')
    WHERE ctid = ANY (rows);
    PERFORM walroute._log_action('redrive', walroute._stream_by_id(g.stream_id), g, cardinality(rows),
                                 jsonb_build_object('message_ids', walroute._ids_for_record(message_ids)))
    WHERE cardinality(rows) > 0;
    RETURN cardinality(rows);
END
$$;

CREATE FUNCTION discard(stream text, consumer_group text, message_ids bigint[] DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g walroute._group := walroute._find_group(stream, consumer_group);
    seqs bigint[] := walroute._lock_dead(g, message_ids);
BEGIN
    PERFORM walroute._conclude(g, seqs, 'discarded');
    PERFORM walroute._log_action('discard', walroute._stream_by_id(g.stream_id), g, cardinality(seqs),
                                 jsonb_build_object('message_ids', walroute._ids_for_record(message_ids)))
    WHERE cardinality(seqs) > 0;
    RETURN cardinality(seqs);
END
$$;
