-- Handing out a superseded message after all.
-- When a key's compaction head is cancelled, the message before it is the head again. A group that had passed that one
-- over would be left with neither, so its last delivery of it is made ready again.

-- Where the rows of these messages' deliveries are, in all groups.
CREATE FUNCTION _rows_of_messages(of_stream integer, ids bigint[]) RETURNS tid[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT d.ctid FROM unnest(ids) id,
                 LATERAL (SELECT ctid FROM _delivery WHERE stream_id = of_stream AND message_id = id
                          OFFSET 0) d);   -- see _find_rows

CREATE FUNCTION _revive_heads(s _stream, keys text[]) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    heads bigint[] := ARRAY(SELECT message_id FROM walroute._compaction_head
                            WHERE stream_id = s.id AND message_key = ANY (keys));
    passed record;
    revived bigint;
    moment timestamptz := clock_timestamp();
BEGIN
    FOR passed IN SELECT group_id, array_agg(ctid) AS rows FROM (
                      SELECT DISTINCT ON (group_id, message_id) group_id, ctid, status FROM walroute._delivery
                      WHERE ctid = ANY ((SELECT walroute._rows_of_messages(s.id, heads))::tid[])
                      ORDER BY group_id, message_id, seq DESC) last
                  WHERE status = 'superseded' GROUP BY group_id ORDER BY group_id LOOP
        -- With an error text the row outlives a later success, as redrive's has to.
        UPDATE walroute._delivery
        SET status = 'ready', available_at = moment, last_error = coalesce(last_error, 'head again')
        WHERE ctid = ANY (passed.rows) AND status = 'superseded';
        GET DIAGNOSTICS revived = ROW_COUNT;
        PERFORM walroute._add_tally(passed.group_id, dropped => -revived);
    END LOOP;
END
$$;
