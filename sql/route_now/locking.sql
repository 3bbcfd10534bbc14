-- The checks that keep a transaction that calls route_now and a router from working at once.

CREATE FUNCTION _check_no_router() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(walroute._lock_holder('leader'), walroute._lock_holder('writer')) IS NOT NULL THEN
        PERFORM walroute._refuse('a router is working on this database',
                                 'Commit, and call walroute.wait_routed. Or stop the router.', 'WR010');
    END IF;
END
$$;

-- Raises 40001 if a router has committed since the snapshot was taken. Then the checkpoint after the last that we see
-- exists, or the one that we see has been swept. If we see none, the router's first commit wrote _lock_routing's row.
CREATE FUNCTION _check_snapshot_shows_routing() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    c walroute._checkpoint;
BEGIN
    SELECT * INTO c FROM walroute._checkpoint ORDER BY id DESC LIMIT 1 FOR KEY SHARE;
    IF FOUND THEN
        PERFORM walroute._follow_with_gap(c);
    END IF;
    RAISE SQLSTATE 'WRUND';
EXCEPTION WHEN SQLSTATE 'WRUND' THEN
    RETURN;
END
$$;
