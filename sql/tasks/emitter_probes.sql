-- Choosing what to send to a webhook's destination while it fails, or some messages do. The fault may lie with the
-- messages at the front, however many those are, so probes have to reach the ones behind.

-- Gives up to `most` more deliveries their turns in the lines, and returns whether there were any. Taking a lease
-- does that only once the due rows run out, and those that have failed are always due.
CREATE FUNCTION _line_up_more(g _group, most integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    moved integer := walroute._move_lines_up(g, most);
BEGIN
    RETURN moved + walroute._join_lines(walroute._stream_by_id(g.stream_id), g, most) > 0;
END
$$;

-- Sends all that the emitter has leased to the back of the queue, at no cost, but for the messages in `keep`.
CREATE FUNCTION _put_back(g _group, keep bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM walroute._end_attempts(k.id, rest.ids, 'delayed', delay => '0')
    FROM walroute._kept_lease k,
         LATERAL (SELECT array_agg(d.message_id) FROM walroute._delivery d
                  WHERE d.lease_id = k.id AND d.message_id <> ALL (coalesce(keep, '{}'))) rest(ids)
    WHERE k.group_id = g.id AND rest.ids IS NOT NULL;
END
$$;

-- Leaves only probes in the emitter's lease, for _lease_to_emit to hand out. They are the newest `most` that have never
-- failed `among` the next so many in the queue. If no message is such, and unless `only_new`, the probe is the one that
-- has waited longest. Returns how many there are, or NULL if there are none yet and it is worth asking again soon.
CREATE FUNCTION _lease_probes(of_group integer, most integer, among integer, only_new boolean, under_way bigint[])
RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    g walroute._group := walroute._group_to_emit(of_group);
    may_have_more boolean;
    taken uuid;
    probes bigint[];
BEGIN
    IF g.ordering <> 'key' THEN   -- see _reorder_emitter
        RETURN (NOT only_new)::integer;
    ELSIF g.id IS NULL OR NOT walroute._lock_lines(g) THEN
        RETURN NULL;
    END IF;
    PERFORM walroute._put_back(g, under_way);
    may_have_more := walroute._line_up_more(g, among);
    IF EXISTS (SELECT FROM walroute._delivery d
               WHERE d.group_id = g.id AND d.status IN ('ready', 'delayed', 'leased', 'retrying')
                 AND num_nonnulls(d.turn) = 1 AND (d.status = 'ready' OR d.available_at <= (SELECT clock_timestamp()))
                 AND d.last_error IS NULL) THEN
        taken := (walroute._take_for_task(g, among, '99 years')).lease_id;
        probes := ARRAY(SELECT d.message_id FROM walroute._delivery d
                        WHERE d.lease_id = taken AND d.last_error IS NULL ORDER BY d.seq DESC LIMIT most);
        PERFORM walroute._put_back(g, under_way || probes);
        RETURN nullif(cardinality(probes), 0);
    END IF;
    taken := CASE WHEN NOT only_new THEN (walroute._take_for_task(g, 1, '99 years')).lease_id END;
    RETURN CASE WHEN taken IS NOT NULL THEN 1 WHEN NOT may_have_more THEN 0 END;
END
$$;
