-- Claiming deliveries from runs: the happy path.

-- Claims up to `wanted`, and writes a mark if one is due. The caller then gives them rows, or a lease until `expiry`.
-- NULL if there is nothing. The last two arguments spare it reading the mark.
CREATE FUNCTION _claim_runs(of_group integer, wanted integer, expiry timestamptz DEFAULT NULL,
                            floor_seq bigint DEFAULT NULL, open_runs bigint[] DEFAULT NULL) RETURNS _claim
LANGUAGE plpgsql AS $$
DECLARE
    runs refcursor;   -- FETCH locks a row at a time, so an uncommitted claim hides only the runs that it takes from
    run record;
    upto integer;
    last_run bigint;
    longest_run integer;
    places tid[];
    ids bigint[];
    seqs int8range[];
    id_spans int8range[];
    claim walroute._claim;
    id bigint;
BEGIN
    IF floor_seq IS NULL THEN
        SELECT m.floor_seq, m.open_runs INTO floor_seq, open_runs FROM walroute._newest_mark m
        WHERE m.group_id = of_group;
    END IF;
    IF wanted = 1 THEN   -- at two thirds of the cost of the cursor
        UPDATE walroute._run r SET claimed = r.claimed + 1
        WHERE r.group_id = of_group AND r.seq = (
            SELECT o.seq FROM walroute._open_ranges(floor_seq, open_runs) x, LATERAL (
                SELECT seq FROM walroute._run
                WHERE group_id = of_group AND seq BETWEEN x.first AND x.last AND claimed < cardinality(message_ids)
                ORDER BY seq FOR NO KEY UPDATE SKIP LOCKED) o LIMIT 1)
        RETURNING r.seq, r.claimed, r.ranked, r.message_ids INTO last_run, upto, claim.ranked, ids;
        longest_run := cardinality(ids);
        claim.first_run := last_run;
        claim.message_ids := ids[upto:upto];
        claim.seqs := multirange(int8range(last_run + upto - 1, last_run + upto));
    ELSE
        OPEN runs FOR SELECT r.* FROM walroute._open_ranges(floor_seq, open_runs) x, LATERAL (
            SELECT ctid, seq, claimed, cardinality(message_ids) AS size, ranked, consecutive, low_id, message_ids
            FROM walroute._run
            WHERE group_id = of_group AND seq BETWEEN x.first AND x.last AND claimed < cardinality(message_ids)
            ORDER BY seq FOR NO KEY UPDATE SKIP LOCKED) r;
        id_spans := CASE WHEN wanted > 50 THEN '{}'::int8range[] END;   -- see _fetch_query
        WHILE wanted > 0 LOOP
            FETCH runs INTO run;
            EXIT WHEN NOT FOUND;
            upto := least(run.claimed + wanted, run.size);
            wanted := wanted - (upto - run.claimed);
            longest_run := greatest(longest_run, run.size);
            last_run := run.seq;
            claim.first_run := coalesce(claim.first_run, run.seq);
            claim.ranked := run.ranked OR claim.ranked IS TRUE;
            -- An element is appended in place, where joining two arrays would copy both.
            FOREACH id IN ARRAY run.message_ids[run.claimed + 1:upto] LOOP
                ids := ids || id;
            END LOOP;
            places := places || run.ctid;
            seqs := seqs || int8range(run.seq + run.claimed, run.seq + upto);
            IF run.consecutive AND id_spans IS NOT NULL THEN
                id_spans := id_spans || int8range(run.low_id + run.claimed, run.low_id + upto);
            ELSE
                id_spans := NULL;
            END IF;
        END LOOP;
        CLOSE runs;
        IF places IS NULL THEN
            RETURN NULL;
        END IF;
        UPDATE walroute._run r SET claimed = CASE r.seq WHEN last_run THEN upto ELSE cardinality(r.message_ids) END
        WHERE r.ctid = ANY (places);
        claim.message_ids := ids;
        claim.seqs := int8multirange(VARIADIC seqs);
        claim.id_spans := id_spans;
    END IF;
    IF last_run IS NULL THEN
        RETURN NULL;
    ELSIF last_run - floor_seq >= least(16 * longest_run, 192 * cardinality(claim.message_ids)) THEN
        -- That is sooner for small claims, since each call reads past the leases that were taken from the floor on.
        -- The floor stays below the few runs that others have just now. To list those would cost every later call.
        PERFORM walroute._write_mark(of_group, coalesce(min(seq), last_run), expiry) FROM walroute._run
        WHERE group_id = of_group AND seq BETWEEN last_run - 4 * longest_run AND last_run AND claimed < cardinality(message_ids);
    END IF;
    RETURN claim;
END
$$;

-- Turns a claim into rows, which are ready or superseded. Returns how many are superseded.
CREATE FUNCTION _claim_to_rows(s _stream, g _group, claim _claim) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    superseded boolean[] := CASE WHEN claim.ranked THEN (walroute._keys_and_heads(s, claim.message_ids)).superseded END;
    seqs bigint[] := ARRAY(SELECT walroute._numbers(claim.seqs));
    moment timestamptz := clock_timestamp();
BEGIN
    INSERT INTO walroute._delivery (seq, message_id, group_id, stream_id, status, available_at, priority, tenant)
    SELECT u.seq, u.id, g.id, g.stream_id, CASE WHEN u.lost THEN 'superseded' ELSE 'ready' END,
           CASE WHEN u.lost IS NOT TRUE THEN moment END, lane.priority, lane.tenant
    FROM unnest(seqs, claim.message_ids, superseded) u(seq, id, lost)
    LEFT JOIN LATERAL (SELECT r.priority, r.tenant FROM walroute._run r WHERE g.has_flow AND r.group_id = g.id AND r.seq <= u.seq
                       ORDER BY r.seq DESC LIMIT 1) lane ON true;
    RETURN walroute._log_superseded(g, seqs, superseded);
END
$$;
