-- What a replay leaves out: the messages that its group has not finished. Runs have no index by message id, so the
-- job first surveys the open ones, and notes the ids that each zone of them spans. A selective job leaves out finished
-- ones too, so it surveys every run from its from_seq on.

-- Surveys some more. Returns whether the job can go on to its messages.
CREATE FUNCTION _survey_backlog(h _history) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most_runs constant integer := 8192;
    zone_runs constant integer := 64;
    n walroute._narrowing := (SELECT x FROM walroute._narrowing x WHERE x.change_id = h.change_id);
    -- Where the survey goes on; NULL if the job needs none. Finished runs may have been merged since the last step.
    start bigint := (
        SELECT CASE WHEN n.change_id IS NOT NULL THEN coalesce(h.surveyed_seq, n.from_seq) - walroute._merge_reach()
                    WHEN c.kind = 'replay' THEN coalesce(h.surveyed_seq, (
                        SELECT first_open FROM walroute._newest_mark WHERE group_id = h.group_id)) END
        FROM walroute._routing_change c
        WHERE c.id = h.change_id AND c.position > h.next_position AND h.surveyed_seq IS DISTINCT FROM h.first_seq);
    zones record;
BEGIN
    IF (start < h.first_seq) IS NOT TRUE THEN
        RETURN true;
    END IF;
    SELECT array_agg(seqs) FILTER (WHERE open) AS seqs, array_agg(ids) FILTER (WHERE open) AS ids,
           CASE WHEN sum(runs) = most_runs THEN max(upper(seqs)) ELSE h.first_seq END AS stop INTO zones
    FROM (SELECT int8range(min(seq), max(seq) + 1), int8range(min(low_id), max(high_id) + 1), bool_or(open), count(*)
          FROM (SELECT seq, low_id, high_id,
                       CASE WHEN n.change_id IS NULL THEN claimed < cardinality(message_ids)
                            ELSE seq + cardinality(message_ids) > n.from_seq END AS open,
                       (row_number() OVER (ORDER BY seq) - 1) / zone_runs AS zone
                FROM walroute._run WHERE group_id = h.group_id AND seq >= start AND seq < h.first_seq
                ORDER BY seq LIMIT most_runs) r
          GROUP BY zone) z(seqs, ids, open, runs);
    UPDATE walroute._history
    SET surveyed_seq = zones.stop, zone_seqs = zone_seqs || zones.seqs, zone_ids = zone_ids || zones.ids
    WHERE change_id = h.change_id;
    RETURN zones.stop = h.first_seq;
END
$$;

-- The messages in `spans`, and maybe others, whose deliveries from before the job are in _unfinished.
CREATE FUNCTION _unfinished_among(h _history, spans int8multirange) RETURNS bigint[]
LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off
RETURN ARRAY(
    SELECT unnest(r.message_ids[r.claimed + 1:])
    FROM unnest(h.zone_seqs, h.zone_ids) z(seqs, ids),
         LATERAL (SELECT * FROM _run x
                  WHERE x.group_id = h.group_id AND x.seq >= lower(z.seqs) AND x.seq < upper(z.seqs)
                  OFFSET 0) r   -- keeps it an index look-up for each zone
    WHERE z.ids && spans AND int8range(r.low_id, r.high_id + 1) && spans
    UNION ALL
    SELECT c.message_id FROM _lease l, _run_content(l.group_id, l.seqs, range_merge(spans)) c
    WHERE l.group_id = h.group_id AND c.seq < h.first_seq
      AND NOT EXISTS (SELECT FROM _delivery d WHERE (d.group_id, d.seq) = (l.group_id, c.seq) OFFSET 0)
    UNION ALL
    SELECT d.message_id FROM unnest(spans) span,
         LATERAL (SELECT * FROM _delivery x
                  WHERE x.stream_id = h.stream_id AND x.message_id >= lower(span) AND x.message_id < upper(span)
                  OFFSET 0) d   -- keeps the planner off the indexes by group, which hold the whole backlog
    WHERE d.group_id = h.group_id AND d.seq < h.first_seq AND d.status NOT IN ('done', 'discarded', 'superseded'));
