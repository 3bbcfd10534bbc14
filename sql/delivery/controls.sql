-- Changing a group's settings, pausing it, and taking a lease away.

-- A call that changes nothing locks nothing, so it may be part of every start-up.
CREATE FUNCTION alter_consumer(
    stream text, consumer_group text, max_attempts integer DEFAULT NULL, retry_base_delay interval DEFAULT NULL,
    retry_max_delay interval DEFAULT NULL, dead_letter_blocks_key boolean DEFAULT NULL, catch_up boolean DEFAULT NULL)
RETURNS consumer_group_config
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET intervalstyle = postgres AS $$
DECLARE
    g walroute._group := walroute._group_for('alter_consumer', stream, consumer_group);
    blocked_before boolean := g.dead_letter_blocks_key;
    given jsonb := (SELECT jsonb_strip_nulls(to_jsonb(x)) FROM (
        SELECT max_attempts, retry_base_delay, retry_max_delay, dead_letter_blocks_key, catch_up) x);
    seqs bigint[];
BEGIN
    PERFORM walroute._check_may_receive(g),
            walroute._check_group_settings(NULL, NULL, max_attempts, retry_base_delay, retry_max_delay);
    IF NOT to_jsonb(g) @> given THEN
        g := walroute._find_group('#' || g.stream_id, consumer_group, locked => true);
        g := jsonb_populate_record(g, given);
        UPDATE walroute._group
        SET max_attempts = g.max_attempts, retry_base_delay = g.retry_base_delay, retry_max_delay = g.retry_max_delay,
            dead_letter_blocks_key = g.dead_letter_blocks_key, catch_up = g.catch_up
        WHERE id = g.id;
        PERFORM walroute._log_action('alter', walroute._stream_by_id(g.stream_id), g, detail => given);
    END IF;
    -- Dead letters let go of their keys. A worker with an old snapshot may have gone by the old setting since it was
    -- turned off.
    IF NOT dead_letter_blocks_key AND g.ordering = 'key' AND (blocked_before OR EXISTS (
        SELECT FROM walroute._delivery d WHERE d.group_id = g.id AND d.status = 'dead' AND num_nonnulls(d.turn) = 1)) THEN
        -- First wait for the workers that may be making one.
        PERFORM walroute._wait_for_lines(g);
        PERFORM FROM walroute._lease WHERE group_id = g.id ORDER BY id FOR KEY SHARE;
        seqs := ARRAY(SELECT seq FROM walroute._delivery
                      WHERE group_id = g.id AND status = 'dead' AND num_nonnulls(turn) = 1 ORDER BY seq FOR UPDATE);
        PERFORM walroute._close_rows(g, walroute._find_rows(g.id, seqs), 'dead', NULL);
    END IF;
    PERFORM walroute._warn(format('consumer group "%s" has no key order, so its dead letters block nothing', g.name),
                           'dead_letter_blocks_key is for a group that was created with ordering => ''key''.')
    WHERE dead_letter_blocks_key AND g.ordering <> 'key';
    RETURN (SELECT c FROM walroute.consumer_group_config c WHERE c.id = g.id);
END
$$;

CREATE FUNCTION _set_paused(stream text, consumer_group text, wanted boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    g walroute._group := walroute._find_group(stream, consumer_group, locked => true);
BEGIN
    IF g.paused = wanted THEN
        RETURN false;
    END IF;
    UPDATE walroute._group SET paused = wanted WHERE id = g.id;
    PERFORM walroute._log_action(CASE WHEN wanted THEN 'pause' ELSE 'resume' END,
                                 walroute._stream_by_id(g.stream_id), g);
    PERFORM walroute._wake(ARRAY[g.id]) WHERE NOT wanted;
    RETURN true;
END
$$;

CREATE FUNCTION pause(stream text, consumer_group text) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp RETURN _set_paused(stream, consumer_group, true);

CREATE FUNCTION resume(stream text, consumer_group text) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp RETURN _set_paused(stream, consumer_group, false);

CREATE FUNCTION revoke_lease(lease_id uuid) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    l walroute._lease := (SELECT x FROM walroute._lease x WHERE x.id = lease_id);
    returned integer := walroute._end_attempts(lease_id, NULL, 'delayed', 'lease revoked', '0');
    g walroute._group := walroute._group_of(l);
BEGIN
    PERFORM walroute._log_action('revoke_lease', walroute._stream_by_id(g.stream_id), g, returned,
                                 jsonb_build_object('lease_id', lease_id, 'instance', l.instance)),
            walroute._wake(ARRAY[g.id]);
    RETURN returned;
END
$$;
