-- Giving up deliveries whose messages are gone.

-- Returns how many of them discard_missing has not counted before.
CREATE FUNCTION _give_up(g _group, seqs bigint[]) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    counted integer;
BEGIN
    PERFORM walroute._conclude(g, seqs, 'lost', 'message removed') WHERE cardinality(seqs) > 0;
    DELETE FROM walroute._given_up WHERE group_id = g.id AND seq = ANY (seqs);
    GET DIAGNOSTICS counted = ROW_COUNT;
    RETURN cardinality(seqs) - counted;
END
$$;

-- Whether retention has reached the next message in the group's runs.
CREATE FUNCTION _front_is_passed(of_group integer, swept_id bigint) RETURNS boolean
LANGUAGE sql STABLE
RETURN (SELECT message_ids[claimed + 1] <= swept_id FROM _open_run WHERE group_id = of_group LIMIT 1);

-- How many deliveries at the front of the group's runs have lost their messages, a batch at most, and which are gone.
CREATE FUNCTION _gone_front(s _stream, g _group, OUT size integer, OUT gone int8multirange)
LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[] := ARRAY(SELECT id FROM walroute._open_run r, unnest(r.message_ids[r.claimed + 1:]) id
                          WHERE r.group_id = g.id LIMIT s.janitor_sweep_batch_size);
BEGIN
    gone := walroute._gone(s, walroute._spans(ids));
    size := (SELECT coalesce(min(n) FILTER (WHERE NOT gone @> id) - 1, count(*))
             FROM unnest(ids) WITH ORDINALITY u(id, n));
END
$$;

-- These two give up a batch, and say how many, and whether there may be more. Runs are taken from the front only;
-- receive deals with any that it finds further on.
CREATE FUNCTION _write_off_fronts(s _stream, OUT total integer, OUT more boolean)
LANGUAGE plpgsql AS $$
DECLARE
    swept bigint := walroute._swept_id(s.id);
    g walroute._group;
    front record;
    claim walroute._claim;
    seqs bigint[];
    taken integer := 0;
BEGIN
    total := 0;
    FOR g IN SELECT * FROM walroute._group x WHERE x.stream_id = s.id AND walroute._front_is_passed(x.id, swept) LOOP
        front := walroute._gone_front(s, g);
        CONTINUE WHEN front.size = 0;
        CONTINUE WHEN NOT CASE g.ordering WHEN 'key' THEN walroute._try_lock_lines(g) ELSE walroute._try_lock_task(g) END;
        IF g.ordering = 'key' THEN
            -- Again, with receivers shut out: a good message that was claimed here would join its line late.
            front := walroute._gone_front(s, g);
        END IF;
        claim := walroute._claim_runs(g.id, front.size);
        PERFORM walroute._claim_to_rows(s, g, claim);
        seqs := ARRAY(SELECT walroute._numbers(claim.seqs));
        -- In any other group a receiver may have got in first, so that the claim reaches further.
        seqs := ARRAY(SELECT d.seq FROM walroute._delivery d
                      WHERE d.group_id = g.id AND d.seq = ANY (seqs) AND front.gone @> d.message_id
                        AND d.status || '' = 'ready');
        total := total + walroute._give_up(g, seqs);
        taken := taken + cardinality(seqs);
        EXIT WHEN taken >= s.janitor_sweep_batch_size;
    END LOOP;
    more := taken >= s.janitor_sweep_batch_size;
END
$$;

CREATE FUNCTION _write_off_rows(s _stream, scan text, OUT total integer, OUT more boolean)
LANGUAGE plpgsql AS $$
DECLARE
    batch record := walroute._next_rows(s, (walroute._scan_from(s, scan)).place);
    x record;
BEGIN
    total := 0;
    FOR x IN SELECT (SELECT g FROM walroute._group g WHERE g.id = d.group_id) AS g, array_agg(d.seq) AS seqs
             FROM unnest(batch.gone) span, LATERAL (
                 SELECT group_id, seq FROM walroute._delivery
                 WHERE stream_id = s.id AND message_id >= lower(span) AND message_id < upper(span)
                   AND status NOT IN ('leased', 'done', 'discarded', 'superseded') OFFSET 0) d
             GROUP BY d.group_id LOOP
        CONTINUE WHEN (x.g).id IS NULL OR ((x.g).ordering = 'key' AND NOT walroute._try_lock_lines(x.g));
        total := total + walroute._give_up(x.g, ARRAY(
            SELECT d.seq FROM walroute._delivery d
            WHERE d.group_id = (x.g).id AND d.seq = ANY (x.seqs)
              AND d.status NOT IN ('leased', 'done', 'discarded', 'superseded') FOR UPDATE SKIP LOCKED));
    END LOOP;
    more := walroute._note_scan(s.id, scan, 0, batch.last_id, greatest(batch.size - total, 0),
                                batch.size = s.janitor_sweep_batch_size);
END
$$;

-- The same as steps, for a stream whose retention does not wait for its groups.
CREATE FUNCTION _write_off_expired_runs(s _stream) RETURNS boolean
LANGUAGE sql RETURN s.allow_drop_past_committed AND (_write_off_fronts(s)).more;

CREATE FUNCTION _write_off_expired_rows(s _stream) RETURNS boolean
LANGUAGE sql RETURN s.allow_drop_past_committed AND (_write_off_rows(s, 'write off')).more;
