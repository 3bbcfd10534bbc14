-- Lanes. Where a flow has tenants or priorities, the router cuts runs so that each has one tenant and one priority.
-- A lane is all that waits with the same two: runs, and rows, which are parked. Its row in _lane is its place in the
-- rotation. All of this is done by whoever has the group's _flow row locked.

-- A lane's runs that have something unclaimed.
CREATE VIEW _lane_run AS
SELECT l.group_id, l.tenant, r.* FROM _flow f JOIN _lane l USING (group_id), LATERAL (
    SELECT seq, claimed, message_ids, low_id, high_id, routed_at FROM _run
    WHERE (group_id + 0, tenant, priority) = (l.group_id, l.tenant, l.priority)
      AND seq >= l.next_run AND seq < f.seen_seq AND claimed < cardinality(message_ids) ORDER BY seq) r;

-- The priorities that have a lane which no limit holds, from the highest down.
CREATE FUNCTION _open_levels(f _flow) RETURNS TABLE (priority integer, front bigint)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT key::integer, value::bigint FROM jsonb_each_text(f.fronts), LATERAL (
        SELECT FROM _lane WHERE (group_id, priority) = (f.group_id, key::integer) AND held_until IS NULL
                            AND rotation >= value::bigint ORDER BY rotation LIMIT 1) first
    ORDER BY 1 DESC;
END;

-- Lanes that are not there yet join the back of the rotation, in this order. Returns the flow's new `fronts`.
CREATE FUNCTION _open_lanes(f _flow, tenants text[], priorities integer[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    levels jsonb;
BEGIN
    WITH opened AS (
        INSERT INTO walroute._lane (group_id, tenant, priority, next_run)
        SELECT f.group_id, u.tenant, u.priority, f.seen_seq
        FROM unnest(tenants, priorities) WITH ORDINALITY u(tenant, priority, n) GROUP BY 2, 3 ORDER BY min(u.n)
        ON CONFLICT DO NOTHING RETURNING priority)
    SELECT jsonb_object_agg(priority, 0) INTO levels FROM opened;
    RETURN coalesce(levels, '{}') || f.fronts;
END
$$;

-- Gives lanes to a batch of the runs that have been routed since the last call.
CREATE FUNCTION _admit_runs(s _stream, g _group, f _flow) RETURNS _flow
LANGUAGE plpgsql AS $$
DECLARE
    batch record;
    claim walroute._claim;
BEGIN
    SELECT max(seq + size) AS stop, array_agg(coalesce(tenant, '')) FILTER (WHERE claimed < size) AS tenants,
           array_agg(coalesce(priority, 0)) FILTER (WHERE claimed < size) AS priorities,
           bool_or(claimed < size AND (tenant IS NULL OR ranked)) AS is_unusual INTO batch
    FROM (SELECT seq, claimed, cardinality(message_ids) AS size, ranked, tenant, priority FROM walroute._run
          WHERE group_id = g.id AND seq >= f.seen_seq ORDER BY seq LIMIT 500) r;
    IF batch.is_unusual THEN
        -- What was routed with no flow has no tenant. Ranked messages become rows, as they do without lanes.
        UPDATE walroute._run SET tenant = '', priority = 0
        WHERE group_id = g.id AND seq >= f.seen_seq AND seq < batch.stop AND tenant IS NULL;
        WITH ranked_run AS (
            SELECT ctid AS place, seq, claimed, message_ids FROM walroute._run
            WHERE group_id = g.id AND seq >= f.seen_seq AND seq < batch.stop AND ranked
              AND claimed < cardinality(message_ids) FOR NO KEY UPDATE)
        SELECT array_agg(u.id ORDER BY r.seq, u.n), range_agg(int8range(r.seq + r.claimed, r.seq + r.claimed + u.n)), true
        INTO claim.message_ids, claim.seqs, claim.ranked
        FROM ranked_run r, unnest(r.message_ids[r.claimed + 1:]) WITH ORDINALITY u(id, n);
        UPDATE walroute._run SET claimed = cardinality(message_ids)
        WHERE group_id = g.id AND seq >= f.seen_seq AND seq < batch.stop AND ranked AND claimed < cardinality(message_ids);
        PERFORM walroute._claim_to_rows(s, g, claim) WHERE claim.seqs IS NOT NULL;
    END IF;
    f.fronts := walroute._open_lanes(f, batch.tenants, batch.priorities);
    f.seen_seq := batch.stop;
    RETURN f;
END
$$;

-- Brings the lanes up to date, a batch at a time. They cannot be served until every due row is in its lane, or a later
-- run would pass it. With priorities so must every run be, since the last may be the most urgent.
CREATE FUNCTION _fill_lanes(s _stream, g _group, INOUT f _flow, moment timestamptz, OUT can_serve boolean)
LANGUAGE plpgsql AS $$
DECLARE
    batch record;
    effort integer := 0;
BEGIN
    can_serve := false;
    LOOP
        IF EXISTS (SELECT FROM walroute._due_rows(g.id, false, moment) WHERE status || '' <> 'leased') THEN
            IF effort > 0 AND walroute._has_done_its_share(effort, moment) THEN
                RETURN;
            END IF;
            WITH parked AS (
                UPDATE walroute._delivery
                SET status = 'parked', tenant = coalesce(tenant, ''), priority = coalesce(priority, 0)
                WHERE ctid = ANY (ARRAY(SELECT place FROM walroute._due_rows(f.group_id, false, moment)
                                        WHERE status || '' <> 'leased' LIMIT 1000))
                  AND status || '' IN ('ready', 'delayed', 'retrying')   -- unless skip has got in first
                RETURNING seq, tenant, priority)
            SELECT array_agg(tenant ORDER BY seq) AS tenants, array_agg(priority ORDER BY seq) AS priorities
            INTO batch FROM parked;
            f.fronts := walroute._open_lanes(f, batch.tenants, batch.priorities);
        ELSIF (SELECT true FROM walroute._run WHERE group_id = g.id AND seq >= f.seen_seq ORDER BY seq LIMIT 1) THEN
            IF effort > 0 AND walroute._has_done_its_share(effort, moment) THEN
                EXIT WHEN f.priorities IS NULL;
                RETURN;
            END IF;
            f := walroute._admit_runs(s, g, f);
        ELSE
            EXIT;
        END IF;
        effort := effort + 1000;
    END LOOP;

    -- Held lanes come back into the rotation: those of tenants that have a place again, and those whose time has come.
    WITH note AS (DELETE FROM walroute._freed_key WHERE group_id = f.group_id RETURNING message_key AS tenant)
    UPDATE walroute._lane SET held_until = NULL, rotation = DEFAULT WHERE ctid = ANY (ARRAY(
        SELECT l.ctid FROM note, LATERAL (SELECT ctid FROM walroute._lane
                                          WHERE (group_id, tenant) = (f.group_id, note.tenant) AND held_until = 'infinity'
                                          OFFSET 0) l   -- keeps it a look-up for each note
        UNION ALL
        SELECT ctid FROM walroute._lane
        WHERE group_id + 0 = f.group_id AND held_until < 'infinity' AND held_until <= moment));
    can_serve := true;
END
$$;

-- How many more deliveries the limits allow a lane's tenant. If none, until when the lane is held.
-- It waits with a higher lane of its tenant, or it could take a place that has just come free for that one.
CREATE FUNCTION _room_in_lane(f _flow, of_tenant text, of_priority integer, moment timestamptz)
RETURNS TABLE (room bigint, held_until timestamptz)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT CASE WHEN higher.until IS NULL THEN greatest(least(p.places, f.rate_per_tenant - r.used, 2147483647), 0) ELSE 0 END,
           CASE WHEN higher.until IS NOT NULL THEN higher.until WHEN p.places <= 0 THEN 'infinity'
                WHEN r.used >= f.rate_per_tenant THEN r.frees_at END
    FROM (SELECT f.max_in_flight_per_tenant - count(*) FROM _delivery
          WHERE (group_id + 0, tenant, status || '') = (f.group_id, of_tenant, 'leased')
            AND f.max_in_flight_per_tenant IS NOT NULL) p(places),
         _rate_used(f, of_tenant, moment) r,
         (SELECT max(x.held_until) FROM _lane x
          WHERE (x.group_id, x.tenant) = (f.group_id, of_tenant) AND x.priority > of_priority
            AND f.priorities IS NOT NULL) higher(until);
END;

-- Shares `wanted` among the lanes, and locks as many of each one's first deliveries as its share and its room allow.
-- They come in the order of handing out: the first of each lane, then the second of each.
CREATE FUNCTION _offers_of(g _group, f _flow, lanes _lane[], wanted integer, moment timestamptz) RETURNS _offer[]
LANGUAGE plpgsql AS $$
DECLARE
    per_lane integer := wanted / cardinality(lanes);
    spare integer := wanted % cardinality(lanes);
BEGIN
    RETURN ARRAY(
        SELECT o.offer FROM unnest(lanes) WITH ORDINALITY l,
            LATERAL (SELECT least(per_lane + (l.ordinality <= spare)::integer, x.room)
                     FROM walroute._room_in_lane(f, l.tenant, l.priority, moment) x OFFSET 0) share(size),
            LATERAL (SELECT d::walroute._offer, row_number() OVER (ORDER BY d.seq) FROM (
                SELECT * FROM (
                    SELECT seq, message_id, attempt + 1 AS attempt, NULL::tid AS run, NULL::bigint AS run_seq, l.tenant,
                           last_error = 'lease expired' AND attempt + 1 >= g.max_attempts AS isolated
                    FROM walroute._delivery
                    WHERE (group_id + 0, tenant, status || '', priority) = (g.id, l.tenant, 'parked', l.priority)
                    ORDER BY seq LIMIT share.size FOR UPDATE) parked
                UNION ALL
                (SELECT r.seq + r.claimed + u.n - 1, u.id, 1, r.ctid, r.seq, l.tenant, false
                 FROM (SELECT ctid, seq, claimed, message_ids FROM walroute._run
                       WHERE (group_id + 0, tenant, priority) = (g.id, l.tenant, l.priority)
                         AND seq >= l.next_run AND seq < f.seen_seq AND claimed < cardinality(message_ids)
                       ORDER BY seq FOR NO KEY UPDATE) r,
                      unnest(r.message_ids[r.claimed + 1:]) WITH ORDINALITY u(id, n) LIMIT share.size)) d
                ORDER BY d.seq LIMIT share.size) o(offer, n)
        ORDER BY o.n, l.ordinality);
END
$$;

-- If some of the offers are superseded, ends those and any among the `more` behind them. Returns how many.
CREATE FUNCTION _drop_superseded_offers(s _stream, g _group, level integer, offers _offer[], more integer) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT cardinality(walroute._superseded_rows(s, array_agg(o.seq), array_agg(o.message_id))) = 0
        FROM unnest(offers) o WHERE o.run IS NULL) THEN
        RETURN 0;
    END IF;
    RETURN (SELECT walroute._drop_superseded(s, g, array_agg(d.seq), array_agg(d.message_id), 0)
            FROM (SELECT tenant, count(*) + more / count(*) OVER () FROM unnest(offers) GROUP BY tenant) l(tenant, size),
                 LATERAL (SELECT seq, message_id FROM walroute._delivery
                          WHERE (group_id + 0, tenant, status || '', priority) = (g.id, l.tenant, 'parked', level)
                          ORDER BY seq LIMIT l.size FOR UPDATE) d);
END
$$;

-- Puts the offers, all of one priority, under the lease. A tenant's deliveries in flight are counted by their rows.
CREATE FUNCTION _accept_offers(s _stream, g _group, f _flow, l _lease, level integer, offers _offer[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    rows bigint[] := ARRAY(SELECT o.seq FROM unnest(offers) o WHERE o.run IS NULL);
BEGIN
    UPDATE walroute._run r SET claimed = o.upto - r.seq + 1
    FROM (SELECT run, max(seq) AS upto FROM unnest(offers) GROUP BY run) o WHERE r.ctid = o.run;
    IF f.max_in_flight_per_tenant IS NOT NULL THEN
        INSERT INTO walroute._delivery (seq, message_id, group_id, stream_id, attempt, status, available_at, lease_id,
                                        priority, tenant)
        SELECT o.seq, o.message_id, g.id, s.id, 1, 'leased', l.expires_at, l.id, level, o.tenant
        FROM unnest(offers) o WHERE o.run IS NOT NULL;
    END IF;
    IF cardinality(rows) > 0 THEN
        PERFORM walroute._put_under_lease(s, g, rows, cardinality(rows), l);
    END IF;
    IF f.rate_per_tenant IS NOT NULL THEN
        PERFORM walroute._count_against_rate(s, f, array_agg(o.message_id), array_agg(o.tenant)) FROM unnest(offers) o;
    END IF;
END
$$;

-- After a round: a lane that has nothing left goes, one that was served moves to the back, and one whose tenant has
-- no room is held. Returns whether any is.
CREATE FUNCTION _rotate_lanes(f _flow, lanes _lane[], offers _offer[], moment timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    any_held boolean;
BEGIN
    WITH next AS MATERIALIZED (
        SELECT (SELECT ctid FROM walroute._lane
                WHERE (group_id, tenant, priority) = (l.group_id, l.tenant, l.priority)) AS place,
               (SELECT seq FROM walroute._run
                WHERE (group_id + 0, tenant, priority) = (l.group_id, l.tenant, l.priority)
                  AND seq >= l.next_run AND seq < f.seen_seq AND claimed < cardinality(message_ids)
                ORDER BY seq LIMIT 1) AS run,
               EXISTS (SELECT FROM walroute._delivery
                       WHERE (group_id + 0, tenant, status || '', priority) = (l.group_id, l.tenant, 'parked', l.priority)
                       OFFSET 0) AS has_rows,   -- or PostgreSQL 18 may hash all the parked rows
               CASE WHEN l.last IS NULL THEN l.rotation ELSE nextval('walroute._lane_rotation_seq') END AS rotation, x.held_until
        FROM (SELECT u.group_id, u.tenant, u.priority, u.next_run, u.rotation, o.last
              FROM unnest(lanes) u FULL JOIN (SELECT tenant, max(ordinality) AS last   -- FULL, so not a nested loop
                                              FROM unnest(offers) WITH ORDINALITY GROUP BY tenant) o USING (tenant)
              ORDER BY o.last) l,
             walroute._room_in_lane(f, l.tenant, l.priority, moment) x
    ), gone AS (
        DELETE FROM walroute._lane WHERE ctid = ANY (ARRAY(SELECT place FROM next WHERE run IS NULL AND NOT has_rows))
    ), kept AS (
        UPDATE walroute._lane l SET next_run = coalesce(n.run, f.seen_seq), rotation = n.rotation, held_until = n.held_until
        FROM next n WHERE l.ctid = n.place AND (n.run IS NOT NULL OR n.has_rows) RETURNING l.held_until)
    SELECT count(held_until) > 0 INTO any_held FROM kept;
    RETURN any_held;
END
$$;

-- Fills the lease from the highest priority down, in rounds. A round serves the lanes at the front of a level's rotation.
CREATE FUNCTION _gather_from_lanes(s _stream, g _group, INOUT f _flow, l _lease, wanted integer, OUT given _offer[])
LANGUAGE plpgsql AS $$
DECLARE
    moment constant timestamptz := clock_timestamp();
    filled constant record := walroute._fill_lanes(s, g, f, moment);
    level record;
    lanes walroute._lane[];
    offers walroute._offer[];
    dropped integer;
    isolated integer;
    effort integer := 0;
BEGIN
    f := filled.f;
    IF NOT filled.can_serve THEN
        RETURN;
    END IF;
    FOR level IN SELECT * FROM walroute._open_levels(f) LOOP
        LOOP
            lanes := ARRAY(SELECT x FROM walroute._lane x
                           WHERE (x.group_id, x.priority) = (g.id, level.priority) AND x.held_until IS NULL
                             AND x.rotation >= level.front ORDER BY x.rotation LIMIT wanted + least(effort, 2000));
            EXIT WHEN cardinality(lanes) = 0;
            level.front := (lanes[1]).rotation;
            f.fronts := f.fronts || jsonb_build_object(level.priority, level.front);
            offers := walroute._offers_of(g, f, lanes, wanted, moment);
            dropped := walroute._drop_superseded_offers(s, g, level.priority, offers, least(effort, 2000));
            IF dropped > 0 THEN
                offers := '{}'::walroute._offer[];
            END IF;

            isolated := (SELECT min(o.ordinality) FROM unnest(offers) WITH ORDINALITY o WHERE o.isolated);
            IF isolated = 1 AND given IS NULL AND NOT walroute._holder_is_busy(g, l) THEN   -- see _lock_due_rows
                offers := offers[:1];
            ELSIF isolated IS NOT NULL THEN
                offers := offers[:isolated - 1];
            END IF;
            IF cardinality(offers) > 0 THEN
                PERFORM walroute._accept_offers(s, g, f, l, level.priority, offers);
                given := given || offers;
                wanted := wanted - cardinality(offers);
            ELSE
                effort := effort + walroute._effort_of(greatest(cardinality(lanes), dropped));
            END IF;
            IF walroute._rotate_lanes(f, lanes, offers, moment) THEN
                f.limited_until := walroute._after(moment, f.rate_period);
            END IF;
            IF wanted = 0 OR isolated IS NOT NULL OR walroute._has_done_its_share(effort, moment) THEN
                RETURN;
            END IF;
        END LOOP;
    END LOOP;
END
$$;

-- As _take.
CREATE FUNCTION _take_from_lanes(s _stream, g _group, INOUT f _flow, wanted integer, duration interval, holder text,
                                 OUT taken _taken)
LANGUAGE plpgsql AS $$
DECLARE
    l walroute._lease;
    gathered record;
    in_runs integer;
BEGIN
    l.id := walroute._new_lease_id();
    l.expires_at := walroute._after(clock_timestamp(), duration);
    l.instance := holder;
    gathered := walroute._gather_from_lanes(s, g, f, l, wanted);
    f := gathered.f;
    IF gathered.given IS NULL THEN
        RETURN;
    END IF;
    SELECT l.id, array_agg(o.message_id), array_agg(o.attempt), array_agg(o.seq), count(*),
           count(*) FILTER (WHERE in_run), min(o.run_seq) FILTER (WHERE in_run),
           coalesce(range_agg(int8range(o.seq, o.seq + 1)) FILTER (WHERE in_run), '{}')
    INTO taken.lease_id, taken.ids, taken.attempts, taken.seqs, l.held, in_runs, l.first_run, l.seqs
    FROM (SELECT *, run IS NOT NULL AND f.max_in_flight_per_tenant IS NULL AS in_run FROM unnest(gathered.given)) o;
    INSERT INTO walroute._lease (id, group_id, expires_at, first_run, seqs, held, alone, plain, instance)
    VALUES (l.id, g.id, l.expires_at, l.first_run, l.seqs, l.held, l.held = 1,
            in_runs = l.held AND s.delivery_log_mode <> 'all' AND f.max_in_flight IS NULL, holder);
    IF l.held = 1 AND in_runs = 0 THEN
        UPDATE walroute._delivery SET alone = true WHERE lease_id = l.id;
    END IF;
END
$$;
