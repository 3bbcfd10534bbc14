-- alerts() and list_alerts(), and the step of upkeep that announces their changes on the stream __system.alerts.

-- It gives its locks back, as _messages_in does.
CREATE FUNCTION _overflow_is_in_use(s _stream) RETURNS boolean
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    in_use boolean;
BEGIN
    in_use := (SELECT m.produced_at > now() - interval '1 hour' FROM walroute._message m
               WHERE m.stream_id = s.id AND m.segment = -1 ORDER BY m.id DESC LIMIT 1);
    RAISE SQLSTATE 'WRU00';
EXCEPTION WHEN SQLSTATE 'WRU00' THEN
    RETURN in_use;
END
$$;

CREATE VIEW _stream_alert AS
SELECT s.id AS stream_id, a.alert, a.message, a.hint
FROM _stream s,
     LATERAL (SELECT count(*) FROM pg_inherits WHERE inhparent = to_regclass(_log_name(s.id))) p(partitions),
     LATERAL (VALUES
        ((SELECT held_since FROM _swept WHERE stream_id = s.id) IS NOT NULL
         AND _is_held_back(s, least(s.retention_ttl, '5 min') + s.janitor_poll_rate),
         'retention_held_back',
         'Expired messages are being kept, because they are unrouted, unfinished or dead, or a set is waiting.',
         'Drain or resume the groups that are behind, redrive or discard dead letters, finish the deploy, '
         'or set allow_drop_past_committed.'),
        (_has_overflowed(s.id) AND _overflow_is_in_use(s), 'overflow_in_use',
         'Messages went to the overflow partition in the last hour, because no partition was ready for them.',
         'Keep the router running. If it was, the stream needs a larger partition_size.'),
        (p.partitions > 500, 'partition_count', format('The stream has %s partitions.', p.partitions),
         'Set or shorten retention_ttl, or move to a stream with a larger partition_size.')
     ) a(raised, alert, message, hint) WHERE a.raised
UNION ALL
SELECT m.stream_id, m.worker || '_failing',
       format('Maintenance by the %s has failed %s times in a row: %s', m.worker, m.failures, m.last_error),
       'Remove the cause. For a time-out, raise janitor_cleanup_timeout or vacuum_timeout, '
       'or lower janitor_sweep_batch_size.'
FROM _maintenance m WHERE m.failures > 0 AND NOT m.suspended
UNION ALL
SELECT * FROM _schedule_alert;

CREATE VIEW _group_alert AS
SELECT g.stream_id, g.name, t.kind || '_failing' AS alert, e.last_error AS message,
       'The router keeps trying, and loses nothing. Remove the cause.' AS hint
FROM _group g JOIN _task t ON t.id = g.task_id JOIN _task_error e ON e.task_id = t.id
WHERE e.failing AND t.disabled IS NULL
UNION ALL
SELECT g.stream_id, g.name, 'endpoint_disabled', format('The endpoint gets no requests, because %s.', t.disabled),
       'Its backlog is kept, and holds up retention. Call walroute.enable_endpoint or walroute.destroy_endpoint.'
FROM _group g JOIN _task t ON t.id = g.task_id WHERE t.disabled IS NOT NULL
UNION ALL
SELECT g.stream_id, g.name, 'filter_timed_out',
       'The group''s filter ran out of time on a message, which became a dead letter.',
       'Simplify the filter, or raise the router''s filter-timeout. walroute.redrive delivers the message.'
FROM _slow_filter f JOIN _group g ON g.id = f.group_id
WHERE f.timed_out_at > now() - interval '1 hour' AND f.digest = _filter_digest(g.filter)
UNION ALL
SELECT g.stream_id, g.name, a.alert, a.message, a.hint
FROM _group g, LATERAL (SELECT * FROM _backlog WHERE group_id = g.id OFFSET 0) b,
     LATERAL (SELECT sum(lost), max(lost_at) FROM _loss WHERE group_id = g.id) l(lost, lost_at), LATERAL (VALUES
        (b.ready > 0 AND walroute_views._stalled(g.id, b.ready_since, b.ready + b.retrying), 'group_stalled',
         format('%s deliveries are ready, and the oldest has waited %s.', b.ready,
                date_trunc('second', statement_timestamp() - b.ready_since)),
         'Start or add workers. Give the backlog up with walroute.skip, or destroy the group if nobody reads it.'),
        (b.dead > 0, 'dead_letters', b.dead || CASE b.dead WHEN 1 THEN ' delivery is dead.' ELSE ' deliveries are dead.' END,
         'Read walroute.dead_letters, then call walroute.redrive or walroute.discard.'),
        (l.lost_at > now() - interval '1 day', 'deliveries_lost',
         format('%s deliveries in all were unfinished or dead when their messages were removed.', l.lost),
         'Add workers, lengthen retention_ttl, or turn allow_drop_past_committed off.')
     ) a(raised, alert, message, hint) WHERE a.raised;

-- The alerts of one stream and its groups, or of all. The router asks every few seconds, so the plan is kept, and must
-- stay good however the tables grow.
CREATE FUNCTION _alerts_of(only_id integer) RETURNS SETOF alert
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    RETURN QUERY
    SELECT a.alert, 'warning', (SELECT s.name FROM walroute._stream s WHERE s.id = a.stream_id),
           a.name, a.message, a.hint
    FROM (SELECT * FROM walroute._group_alert
          UNION ALL SELECT x.stream_id, NULL, x.alert, x.message, x.hint FROM walroute._stream_alert x) a
    WHERE only_id IS NULL OR a.stream_id = only_id;

    -- A receive that meets a missing message rolls back and leaves no trace, so this looks at what each group is to be
    -- handed next. The stream is read once for all its groups.
    RETURN QUERY
    WITH next AS MATERIALIZED (
        SELECT g.stream_id, g.name, walroute._next_ids(g.group_id) AS ids FROM walroute._active_group g
        WHERE g.stream_id = coalesce(only_id, g.stream_id)
          AND (SELECT ready + retrying > 0 FROM walroute._backlog WHERE group_id = g.group_id)
    ), missing AS MATERIALIZED (
        SELECT s.name, x.names, x.each, walroute._missing_among(s, x.ids) AS ids
        FROM (SELECT stream_id, array_agg(name) AS names, array_agg(ids) AS each, range_agg(ids) AS ids
              FROM next GROUP BY stream_id) x JOIN walroute._stream s ON s.id = x.stream_id)
    SELECT 'messages_missing', 'critical', m.name, g.name,
           format('Message %s is missing, and retention did not remove it. receive fails when it comes to it.',
                  lower(g.ids * m.ids)),
           format('To give up the missing messages and go on, call walroute.discard_missing(%L).', m.name)
    FROM missing m, unnest(m.names, m.each) g(name, ids) WHERE g.ids && m.ids;
END
$$;

-- Whatever has kept dead rows from being removed for over a minute, as words. Anyone may see another session's xmin, but
-- not when it began: that is told by a checkpoint, which has both.
CREATE FUNCTION _old_snapshot() RETURNS text
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT holder FROM (
        SELECT format('process %s (role %s, application "%s")', pid, usename, application_name), age(backend_xid),
               CASE WHEN datname IS NULL OR datname = current_database() THEN age(backend_xmin) END
        FROM pg_stat_activity WHERE usename IS NOT NULL AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
        UNION ALL
        SELECT format('the prepared transaction "%s"', gid), age(transaction), NULL FROM pg_prepared_xacts
        UNION ALL
        SELECT format('the replication slot "%s"', slot_name), NULL, age(xmin) FROM pg_replication_slots
    ) h(holder, xid_age, xmin_age)
    WHERE greatest(xid_age, xmin_age) > (SELECT min(age(xmin)) FROM _checkpoint WHERE written_at < now() - interval '1 min')
    ORDER BY greatest(xid_age, xmin_age) DESC, xid_age DESC NULLS LAST LIMIT 1;   -- every snapshot shows a writer's age
END;

CREATE FUNCTION alerts(stream text DEFAULT NULL) RETURNS SETOF alert
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    only_id integer := CASE WHEN stream IS NOT NULL THEN (walroute._stream_for('alerts', stream)).id END;
    limited boolean := walroute._is_limited('alerts');
    r walroute.router_status := (SELECT x FROM walroute.router_status x);
    one walroute.alert;
    s walroute._stream;
    g walroute._group;
BEGIN
    RETURN QUERY
    SELECT a.alert, a.severity, NULL, NULL, a.message, a.hint FROM (VALUES
        (r.state = 'down', 'router_down', 'critical', 'No router is running, so nothing is being delivered.',
         'Start "walroute router". If it will not start, run "walroute doctor".'),
        (r.state NOT IN ('down', 'restoring')
         AND (r.lag_bytes > 256 * 1024 ^ 2 OR r.last_seen < now() - interval '1 min'),
         'router_lagging', 'warning',
         format('The router is %s behind, and last wrote at %s.', coalesce(pg_size_pretty(r.lag_bytes), 'a repair'),
                r.last_seen),
         'Read its log, and look for locks that it waits on and for slow filters.'),
        (r.retained_wal_bytes > 1024 ^ 3, 'wal_retained', 'warning',
         format('The slot "%s" is keeping %s of WAL.', r.slot_name, pg_size_pretty(r.retained_wal_bytes)),
         'Start the router, end long transactions, or set max_slot_wal_keep_size. Losing the slot loses no message.')
    ) a(raised, alert, severity, message, hint) WHERE a.raised;
    IF pg_stat_get_dead_tuples('walroute._delivery'::regclass) > 10000 THEN
        RETURN QUERY
        SELECT 'old_snapshot', 'warning', NULL, NULL,
               format('Groups with key order or many retries are slowing down, because %s keeps an old snapshot.', holder),
               'End that transaction. To have idle ones ended, set idle_in_transaction_session_timeout.'
        FROM walroute._old_snapshot() holder WHERE holder IS NOT NULL;
    END IF;
    IF r.state = 'restoring' THEN
        RETURN QUERY
        SELECT 'router_down', 'critical', NULL, NULL, format('Routing waits for a restore to end: %s.', finding), remedy
        FROM walroute._awaited_restore();
    END IF;

    IF EXISTS (SELECT FROM walroute._capture) THEN
        RETURN QUERY
        SELECT 'capture_problem', 'warning', c.stream, NULL,
               string_agg(format('Table %s: %s.', c.source, c.problem), ' ' ORDER BY c.source),
               'Remove the cause and call walroute.capture_table, then walroute.backfill if copies need it. '
               'If they must be made anew, call walroute.release_table and empty them first.'
        FROM walroute_views._captures() c
        WHERE c.problem IS NOT NULL AND (only_id IS NULL OR c.stream_id = only_id)
          AND (NOT limited OR walroute._is_granted('alerts', c.stream_id, NULL))
        GROUP BY c.stream ORDER BY c.stream;
    END IF;

    FOR one IN SELECT * FROM walroute._alerts_of(only_id) a WHERE a.stream IS NOT NULL
               ORDER BY a.stream COLLATE "C", a.consumer_group COLLATE "C", a.alert LOOP
        IF limited THEN
            s := walroute._lookup_stream(one.stream);
            g := walroute._lookup_group(s, one.consumer_group);
            CONTINUE WHEN walroute._is_granted('alerts', s.id, g.id) IS NOT TRUE;
            -- A route's error may tell of any of its sources.
            IF one.alert = 'route_failing' AND (
                SELECT bool_and(walroute._is_granted('alerts', x.stream_id, x.id)) FROM walroute._group x
                WHERE x.task_id = g.task_id) IS NOT TRUE THEN
                one.message := 'The route is failing. Those who monitor all its sources can see why.';
            END IF;
        END IF;
        RETURN NEXT one;
    END LOOP;
END
$$;

-- alerts() cannot get a column: users' functions and tables have its six. First comes what stops messages, then what
-- has lost or may lose some, then what waits for a decision, and last the rest.
CREATE FUNCTION list_alerts(stream text DEFAULT NULL)
RETURNS TABLE (alert text, severity text, stream text, consumer_group text, message text, hint text, since timestamptz)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp BEGIN ATOMIC
    SELECT a.alert, a.severity, a.stream, a.consumer_group, a.message, a.hint,
           CASE a.alert WHEN 'router_down' THEN (SELECT written_at FROM _checkpoint ORDER BY id DESC LIMIT 1)
           ELSE (SELECT r.since FROM _raised_alert r WHERE r.subject = jsonb_build_array(a.alert, a.stream, a.consumer_group)) END
    FROM alerts($1) a
    ORDER BY array_position('{router_down, messages_missing, route_failing, emitter_failing, router_lagging, group_stalled,
                              schedule_failing, schedule_ahead, capture_problem, deliveries_lost, wal_retained,
                              endpoint_failing, filter_timed_out, dead_letters, endpoint_disabled}', a.alert),
             a.alert, a.stream COLLATE "C", a.consumer_group COLLATE "C";
END;

-- For dead_letters, how many deliveries the alert's group has ever had die. Their present number would not do: it
-- stands still if old ones are discarded meanwhile.
CREATE FUNCTION _deaths_behind(alert jsonb) RETURNS bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    g walroute._group := walroute._lookup_group(walroute._lookup_stream(alert ->> 'stream'), alert ->> 'consumer_group');
BEGIN
    RETURN (SELECT coalesce(sum(died), 0) FROM walroute._tallied WHERE group_id = g.id AND alert ->> 'alert' = 'dead_letters');
END
$$;

-- Tells __system.alerts of each alert that has begun or ended since the last call, and again of dead letters if there
-- are new ones. With many streams, groups or tenants, or many databases on the server, that adds up, so it asks for a
-- pause that keeps it a small share of the time.
CREATE FUNCTION _announce_alerts(OUT pause_ms integer)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    change record;
BEGIN
    FOR change IN
        SELECT subject, coalesce(now.alert, before.alert) AS alert,
               CASE WHEN now.alert IS NULL THEN 'resolved' ELSE 'raised' END AS state,
               CASE WHEN before.alert IS NULL THEN clock_timestamp() ELSE before.since END AS since
        FROM (SELECT jsonb_build_array(a.alert, a.stream, a.consumer_group), to_jsonb(a)
              FROM walroute.alerts() a
              WHERE a.alert <> 'router_down') now(subject, alert)   -- which only a router that is stopping would see
        FULL JOIN walroute._raised_alert before USING (subject)
        WHERE CASE WHEN now.alert IS NULL OR before.alert IS NULL THEN true
                   WHEN clock_timestamp() - before.announced_at BETWEEN '0' AND '5 min' THEN false
                   ELSE now.alert ->> 'alert' = 'dead_letters' AND walroute._deaths_behind(now.alert) <> before.died END
    LOOP
        PERFORM walroute._append(walroute._ensure_builtin_stream('__system.alerts'),
                                 change.alert || jsonb_build_object('state', change.state, 'since', change.since),
                                 (change.alert ->> 'alert') || '.' || change.state);
        DELETE FROM walroute._raised_alert WHERE subject = change.subject;
        INSERT INTO walroute._raised_alert (subject, alert, since, announced_at, died)
        SELECT change.subject, change.alert, change.since, clock_timestamp(), walroute._deaths_behind(change.alert)
        WHERE change.state = 'raised';
    END LOOP;
    pause_ms := least(120000, greatest(
        2000, 30 * ((SELECT count(*) FROM walroute._stream) + (SELECT count(*) FROM walroute._group)),
        (SELECT count(*) / 10 FROM walroute._lane),
        250 * (SELECT count(*) FROM pg_replication_slots WHERE starts_with(slot_name, 'walroute_'))));
END
$$;
