-- Reviving and giving up dead letters.

CREATE FUNCTION _lock_dead(g _group, ids bigint[]) RETURNS bigint[]
LANGUAGE sql
RETURN ARRAY(SELECT seq FROM _delivery
             WHERE group_id = g.id AND status = 'dead' AND (ids IS NULL OR (message_id IN (SELECT unnest(ids))) IS TRUE)
             ORDER BY seq FOR UPDATE);

CREATE FUNCTION _log_on_dead(action text, g _group, size integer, ids bigint[]) RETURNS void
LANGUAGE sql BEGIN ATOMIC
    SELECT _log_action(action, _stream_by_id(g.stream_id), g, size,
                       jsonb_build_object('message_ids', _ids_for_record(ids)))
    WHERE size > 0;
END;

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
    PERFORM walroute._log_on_dead('redrive', g, cardinality(rows), message_ids);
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
    PERFORM walroute._log_on_dead('discard', g, cardinality(seqs), message_ids);
    RETURN cardinality(seqs);
END
$$;
