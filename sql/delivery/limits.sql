-- A flow's limits. One receive at a time has the group's _flow row, and counts what is in flight from the leases
-- themselves, so no counter can go wrong. A place is free only once its lease is gone: an expired one could be extended.

-- See _handout.
CREATE FUNCTION _slot_length(f _flow) RETURNS interval
LANGUAGE sql IMMUTABLE RETURN make_interval(secs => date_part('epoch', f.rate_period) / 256);

-- How much of its rate a tenant has used, or with '.' the group, and when the first of that stops counting.
CREATE FUNCTION _rate_used(f _flow, of_tenant text, moment timestamptz) RETURNS TABLE (used bigint, frees_at timestamptz)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT coalesce(sum(deliveries), 0), _after(min(handed_at), f.rate_period) FROM _handout
    WHERE (group_id, tenant_hash) = (f.group_id, hashtextextended(of_tenant, 0))
      AND coalesce(f.rate, f.rate_per_tenant) IS NOT NULL
      AND _after(handed_at, f.rate_period) > moment AND slot > moment - 280 * _slot_length(f)   -- months differ in length
      AND handed_at < moment + interval '1 min';   -- any later is from before the clock was set back
END;

-- Counts these messages for their tenants, or with none for the group. Those of one slot count for as long as the last
-- of them. One that was cancelled will not be handed out after all.
CREATE FUNCTION _count_against_rate(s _stream, f _flow, ids bigint[], tenants text[] DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    slot_end timestamptz := date_bin(walroute._slot_length(f), moment, 'epoch') + walroute._slot_length(f);
BEGIN
    INSERT INTO walroute._handout AS h (group_id, tenant_hash, slot, handed_at, deliveries)
    SELECT f.group_id, hashtextextended(coalesce(u.tenant, '.'), 0), slot_end, moment, count(*)
    FROM unnest(ids, tenants) u(id, tenant) WHERE NOT walroute._has_tombstone(s.id, u.id) GROUP BY 2
    ON CONFLICT (group_id, tenant_hash, slot) DO UPDATE
    SET handed_at = greatest(h.handed_at, excluded.handed_at), deliveries = h.deliveries + excluded.deliveries;
END
$$;

-- How many more deliveries the group's own limits allow, or NULL for any number. If none, when that can change other than
-- by the end of a lease. Leases that expire by `expired` do not count.
CREATE FUNCTION _room_in_group(f _flow, moment timestamptz, expired timestamptz DEFAULT '-infinity',
                               OUT room bigint, OUT held_until timestamptz)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    rate record;
BEGIN
    IF f.max_in_flight IS NOT NULL THEN
        room := f.max_in_flight - (SELECT coalesce(sum(held), 0) FROM walroute._lease
                                   WHERE group_id = f.group_id AND expires_at > expired);
        held_until := CASE WHEN room <= 0 THEN timestamptz 'infinity' END;
    END IF;
    IF f.rate IS NOT NULL THEN
        SELECT * INTO rate FROM walroute._rate_used(f, '.', moment);
        room := least(room, f.rate - rate.used);
        held_until := greatest(held_until, CASE WHEN rate.used >= f.rate THEN rate.frees_at END);
    END IF;
END
$$;

-- When a receive may next find something to do, if that is known and within a second of `moment`. It is before
-- `moment` only for a flow's lease that has expired.
CREATE FUNCTION _work_due_at(g _group, moment timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    f walroute._flow;
    can_move boolean;
    due_at timestamptz;
BEGIN
    SELECT * INTO f FROM walroute._flow WHERE group_id = g.id;
    IF g.ordering = 'key' THEN
        SELECT b.can_move INTO can_move FROM walroute._barrier_can_move(g.id) b;
    END IF;
    IF can_move IS NOT NULL THEN   -- nothing joins the lines meanwhile
        due_at := CASE WHEN can_move THEN moment END;
    ELSIF f.seen_seq IS NULL THEN
        due_at := (SELECT moment FROM walroute._open_run WHERE group_id = g.id LIMIT 1);
    ELSIF EXISTS (SELECT FROM walroute._open_levels(f)) THEN
        due_at := moment;
    ELSE
        due_at := least((SELECT moment FROM walroute._run WHERE group_id = g.id AND seq >= f.seen_seq ORDER BY seq LIMIT 1),
                        (SELECT held_until FROM walroute._lane WHERE group_id + 0 = g.id AND held_until < 'infinity'
                         ORDER BY held_until LIMIT 1));
    END IF;
    IF (due_at <= moment) IS NOT TRUE THEN
        due_at := least(
            due_at,
            (SELECT min(CASE d.status WHEN 'ready' THEN moment ELSE d.available_at END)
             FROM (VALUES (false), (true)) v(in_line),
                  LATERAL (SELECT * FROM walroute._due_rows(g.id, v.in_line, moment + interval '1 s') LIMIT 1) d
             WHERE v.in_line OR can_move IS NULL),
            (SELECT moment FROM walroute._freed_key
             WHERE group_id = g.id AND (g.ordering = 'key' OR f.seen_seq IS NOT NULL) LIMIT 1));
    END IF;
    IF due_at IS NOT NULL THEN
        due_at := greatest(due_at, moment, CASE WHEN coalesce(f.max_in_flight, f.rate) IS NOT NULL
                                                THEN (walroute._room_in_group(f, moment)).held_until END);
    END IF;
    IF f.group_id IS NOT NULL AND (due_at <= moment) IS NOT TRUE THEN
        due_at := least(due_at, (SELECT expires_at FROM walroute._lease WHERE group_id = g.id ORDER BY expires_at LIMIT 1));
    END IF;
    RETURN due_at;
END
$$;

-- _take for a group that has a flow. Whoever is in its way may keep a transaction open, so it waits only briefly.
CREATE FUNCTION _take_in_flow(s _stream, g _group, wanted integer, duration interval, holder text) RETURNS _taken
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    f walroute._flow;
    l walroute._lease;
    room bigint;
    served record;
    taken walroute._taken;
BEGIN
    IF (walroute._work_due_at(g, moment) <= moment) IS NOT TRUE THEN   -- so an idle worker writes nothing
        RETURN NULL;
    END IF;
    SELECT * INTO f FROM walroute._flow WHERE group_id = g.id FOR UPDATE;
    IF NOT FOUND THEN   -- it has just been changed
        RETURN NULL;
    END IF;
    moment := clock_timestamp();
    -- The attempts of expired leases end, as they would when _lock_due_rows came to them.
    FOR l IN SELECT * FROM walroute._lease WHERE group_id = g.id AND expires_at <= moment
             ORDER BY expires_at FOR UPDATE SKIP LOCKED LOOP
        PERFORM walroute._spill(l, l.seqs);
        PERFORM walroute._conclude(g, array_agg(seq), CASE WHEN kills THEN 'dead' ELSE 'retrying' END, 'lease expired', '0')
        FROM (SELECT seq, alone AND attempt >= g.max_attempts AS kills FROM walroute._delivery
              WHERE lease_id = l.id FOR UPDATE) d GROUP BY kills;
        DELETE FROM walroute._lease WHERE id = l.id;
    END LOOP;
    room := (walroute._room_in_group(f, moment)).room;
    IF room <= 0 THEN
        NULL;
    ELSIF f.seen_seq IS NULL THEN
        taken := walroute._take(s, g, least(wanted, room)::integer, duration, holder);
    ELSE
        served := walroute._take_from_lanes(s, g, f, least(wanted, room)::integer, duration, holder);
        f := served.f;
        taken := served.taken;
    END IF;
    IF f.rate IS NOT NULL AND taken.ids IS NOT NULL THEN
        PERFORM walroute._count_against_rate(s, f, taken.ids);
    END IF;
    -- This write is what fails, with 40001, a later receive whose snapshot does not show this one.
    UPDATE walroute._flow
    SET seen_seq = f.seen_seq, fronts = f.fronts,
        limited_until = CASE WHEN cardinality(taken.ids) = room THEN walroute._after(moment, f.rate_period)
                             ELSE f.limited_until END
    WHERE group_id = g.id;
    RETURN taken;
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END
$$;

-- For rows of a flow that are about to leave their lease. The notes have random dates, so that they fall on all pages of
-- their index, and each page is cleared of dead ones whenever it fills.
CREATE FUNCTION _note_freed_places(rows tid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO walroute._freed_key (group_id, message_key, freed_at)
    SELECT group_id, tenant, to_timestamp(random() * 1e6)
    FROM (SELECT group_id, tenant FROM walroute._delivery WHERE ctid = ANY (rows) AND num_nonnulls(tenant, lease_id) = 2
          OFFSET 0) d   -- or the planner may read a whole index for its order
    GROUP BY group_id, tenant;
END
$$;

-- Others may be waiting for the places that a worker has just given up. A full queue of notifications must not fail it.
CREATE FUNCTION _wake_for_places(g _group) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify(walroute._channel(g.id), '') FROM walroute._flow
    WHERE group_id = g.id AND g.kind = 'consumer' AND coalesce(max_in_flight, max_in_flight_per_tenant) IS NOT NULL
      AND pg_notification_queue_usage() < 0.4;
END
$$;
