-- Schedules: declaring and managing them, and the step of upkeep that produces their messages. A message and the move of
-- its schedule's next_at are one transaction, under the row's lock, and next_at never goes back past last_at. That is all
-- that "exactly once" rests on.

CREATE VIEW schedules WITH (security_barrier) AS
SELECT x.name AS schedule, s.name AS stream, x.cron, x.timezone, x.missed, x.paused, x.last_at,
       CASE WHEN NOT x.paused THEN x.next_at END AS next_at, x.last_error
FROM _schedule x JOIN _stream s ON s.id = x.stream_id
WHERE coalesce((SELECT walroute_views._streams_in('schedules', current_user)) @> s.id, false);

-- Names are one for the whole database, so whoever may register a schedule can tell which are taken.
CREATE FUNCTION _schedule_for(api text, schedule text) RETURNS _schedule
LANGUAGE plpgsql AS $$
DECLARE
    allowed constant int4multirange := walroute._streams_for(api);
    x walroute._schedule;
BEGIN
    PERFORM walroute._check_name('schedule', schedule);
    SELECT * INTO x FROM walroute._schedule WHERE name = schedule;
    IF NOT coalesce(allowed @> x.stream_id, NOT isempty(allowed)) THEN
        PERFORM walroute._refuse_access(api, format('schedule "%s"', schedule));
    ELSIF x.name IS NULL THEN
        PERFORM walroute._refuse(format('schedule "%s" is not registered', schedule), 'See walroute.schedules.', 'WR007');
    END IF;
    RETURN x;
END
$$;

-- What was registered by a grant must end with it. The token follows a rename of the role, and the name a new grant.
CREATE FUNCTION _has_lost_its_grant(x _schedule, s _stream) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF x.grant_token IS NULL THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM walroute._grant a WHERE a.token = x.grant_token)
           AND walroute._may_produce(to_regrole(quote_ident(x.grantee)), s) IS NOT TRUE;
END
$$;

-- JSON writes a time in one way, whatever DateStyle is.
CREATE FUNCTION _headers_at(headers jsonb, moment timestamptz) RETURNS jsonb
LANGUAGE sql STABLE
RETURN coalesce(headers, '{}')
       || jsonb_build_object('scheduled_at', (to_jsonb(moment AT TIME ZONE interval '0') #>> '{}') || 'Z');

-- Makes the schedule, or changes it. With the same times it keeps its place.
CREATE FUNCTION _store_schedule(x _schedule) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO walroute._schedule AS was (
        name, stream_id, cron, timezone, missed, payload, routing_key, headers, grant_token, grantee, period, minutes, hours,
        days, months, weekdays, either_day, is_fixed, passed_at, next_at, wake_at)
    VALUES (x.name, x.stream_id, x.cron, x.timezone, x.missed, x.payload, x.routing_key, x.headers, x.grant_token, x.grantee,
            x.period, x.minutes, x.hours, x.days, x.months, x.weekdays, x.either_day, x.is_fixed, x.passed_at,
            x.next_at, x.next_at)
    ON CONFLICT (name) DO UPDATE
    SET (cron, timezone, missed, payload, routing_key, headers, grant_token, grantee, period, minutes, hours, days, months,
         weekdays, either_day, is_fixed, last_error)
        = (x.cron, x.timezone, x.missed, x.payload, x.routing_key, x.headers, x.grant_token, x.grantee, x.period, x.minutes,
           x.hours, x.days, x.months, x.weekdays, x.either_day, x.is_fixed, NULL),
        passed_at = CASE WHEN (was.cron, was.timezone) = (x.cron, x.timezone) THEN was.passed_at
                         ELSE greatest(was.last_at, x.passed_at) END,
        (next_at, wake_at) = (SELECT t, t FROM coalesce(
            CASE WHEN (was.cron, was.timezone) = (x.cron, x.timezone) THEN was.next_at
                 WHEN was.last_at >= x.next_at THEN walroute._next_time(x, was.last_at) END, x.next_at) t)
    WHERE was.stream_id = x.stream_id;
    IF NOT FOUND THEN
        PERFORM walroute._schedule_for('register_schedule', x.name),
                walroute._refuse(format('schedule "%s" produces to another stream', x.name),
                                 'Destroy it first, or choose another name.', 'WR006');
    END IF;
END
$$;

CREATE FUNCTION register_schedule(schedule text, stream text, cron text, payload jsonb DEFAULT '{}',
                                  routing_key text DEFAULT NULL, headers jsonb DEFAULT NULL, timezone text DEFAULT 'UTC',
                                  missed text DEFAULT 'latest') RETURNS schedules
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s constant walroute._stream := walroute._stream_for('register_schedule', stream);
    longest_headers constant jsonb := walroute._headers_at(headers, '2000-01-01 00:00:00.000001Z');
    x walroute._schedule := walroute._parse_cron(cron, timezone, clock_timestamp());
    was walroute._schedule;
BEGIN
    PERFORM walroute._check_name('schedule', schedule), walroute._check_not_reserved(s.name),
            walroute._check_given('missed', missed IS NOT NULL),
            walroute._check_choice('missed', missed, 'latest', 'all', 'none');
    IF jsonb_typeof(headers) <> 'object' OR headers ? 'scheduled_at' THEN
        PERFORM walroute._refuse('headers must be a JSON object without "scheduled_at", which the schedule adds');
    ELSIF walroute._message_is_bad(payload, routing_key, longest_headers, NULL, NULL, NULL) THEN
        PERFORM walroute._refuse_message('', payload, routing_key, longest_headers, NULL, NULL);
    END IF;
    SELECT schedule, s.id, missed, payload, routing_key, headers
    INTO x.name, x.stream_id, x.missed, x.payload, x.routing_key, x.headers;

    -- A declaration that changes nothing locks nothing. As text, 1.0 differs from 1.
    SELECT * INTO was FROM walroute._schedule WHERE name = x.name;
    IF (was.stream_id, was.cron, was.timezone, was.missed, was.payload::text, was.routing_key, was.headers::text)
       IS DISTINCT FROM (s.id, x.cron, timezone, missed, payload::text, routing_key, headers::text)
       OR walroute._has_lost_its_grant(was, s) THEN
        PERFORM walroute._pin_stream('#' || s.id), walroute._fit_payloads(s, 1, ARRAY[payload]);
        IF walroute._is_limited('register_schedule') THEN
            SELECT a.token, pg_get_userbyid(a.grantee) INTO x.grant_token, x.grantee
            FROM walroute._grants_for('register_schedule') a WHERE a.stream_id = s.id ORDER BY 2 LIMIT 1;
            PERFORM walroute._refuse_access('register_schedule', format('stream "%s"', stream)) WHERE NOT FOUND;
        END IF;
        PERFORM walroute._store_schedule(x);
    END IF;
    RETURN (SELECT v FROM walroute.schedules v WHERE v.schedule = x.name);
END
$$;

CREATE FUNCTION _log_schedule(action text, x _schedule) RETURNS bigint
LANGUAGE sql RETURN _log_action(action, _stream_by_id(x.stream_id), NULL, NULL, jsonb_build_object('schedule', x.name));

CREATE FUNCTION run_schedule(schedule text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    x constant walroute._schedule := walroute._schedule_for('run_schedule', schedule);
BEGIN
    PERFORM walroute._log_schedule('run_schedule', x);
    RETURN walroute._append(walroute._find_stream('#' || x.stream_id), x.payload, x.routing_key,
                            walroute._headers_at(x.headers, clock_timestamp()));
END
$$;

-- These two return whether they changed anything. What was due before a pause is still due after it.
CREATE FUNCTION pause_schedule(schedule text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    x constant walroute._schedule := walroute._schedule_for('pause_schedule', schedule);
BEGIN
    UPDATE walroute._schedule
    SET paused = true, pauses = pauses * multirange(tstzrange(next_at, NULL)) + multirange(tstzrange(clock_timestamp(), NULL))
    WHERE (name, stream_id) = (x.name, x.stream_id) AND NOT paused;
    PERFORM walroute._log_schedule('pause_schedule', x) WHERE FOUND;
    RETURN FOUND;
END
$$;

CREATE FUNCTION resume_schedule(schedule text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    x constant walroute._schedule := walroute._schedule_for('resume_schedule', schedule);
BEGIN
    UPDATE walroute._schedule was
    SET paused = false, (pauses, passed_at, next_at, wake_at) = (
        SELECT was.pauses - multirange(tstzrange(moment, NULL, '()')),
               greatest(was.passed_at, CASE WHEN moves THEN moment END), t, t
        FROM clock_timestamp() moment, LATERAL (SELECT was.pauses @> was.next_at AND was.next_at <= moment) m(moves),
             coalesce(CASE WHEN moves THEN walroute._next_time(was, moment) END, was.next_at) t)
    WHERE (name, stream_id) = (x.name, x.stream_id) AND paused;
    PERFORM walroute._log_schedule('resume_schedule', x) WHERE FOUND;
    RETURN FOUND;
END
$$;

CREATE FUNCTION destroy_schedule(schedule text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    x constant walroute._schedule := walroute._schedule_for('destroy_schedule', schedule);
BEGIN
    DELETE FROM walroute._schedule WHERE (name, stream_id) = (x.name, x.stream_id);
    PERFORM walroute._log_schedule('destroy_schedule', x) WHERE FOUND;
END
$$;

-- Produces some of a locked schedule's due times, and returns the row to store. If more are due, it goes behind the others.
CREATE FUNCTION _advance_schedule(x _schedule, missed_before timestamptz, deadline timestamptz) RETURNS _schedule
LANGUAGE plpgsql AS $$
DECLARE
    s constant walroute._stream := walroute._stream_by_id(x.stream_id);
BEGIN
    IF walroute._has_lost_its_grant(x, s) THEN
        PERFORM walroute._refuse(format('it was registered by a grant to role %I, which may no longer produce to the stream',
                                        x.grantee));
    ELSIF x.next_at < missed_before AND x.missed = 'latest' THEN
        x.next_at := walroute._latest_time(x, now());
    ELSIF x.next_at < missed_before AND x.missed = 'none' THEN
        x.passed_at := missed_before;
        x.next_at := walroute._next_unpaused(x, missed_before);
    END IF;
    FOR n IN 1..20 LOOP
        EXIT WHEN (x.next_at <= now()) IS NOT TRUE;
        PERFORM walroute._append(s, x.payload, x.routing_key, walroute._headers_at(x.headers, x.next_at));
        x.last_error := NULL;
        x.last_at := x.next_at;
        x.passed_at := x.next_at;
        x.next_at := walroute._next_unpaused(x, x.next_at);
        EXIT WHEN clock_timestamp() > deadline;
    END LOOP;
    IF x.next_at IS NULL THEN
        PERFORM walroute._refuse('by the present rules of its zone it never falls due again');
    END IF;
    x.wake_at := greatest(x.next_at, now());
    RETURN x;
END
$$;

-- A step of upkeep, which returns the pause before the next. A time is missed if it passed before this router began its
-- work, or over a minute ago. Each schedule is a subtransaction, and over 64 of those would slow every session's snapshots.
CREATE FUNCTION _advance_schedules(at_work_ms bigint, OUT pause_ms integer)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    missed_before constant timestamptz := now() - least(at_work_ms, 60000) * interval '1 ms';
    deadline constant timestamptz := clock_timestamp() + interval '100 ms';   -- the other quick steps are waiting
    x walroute._schedule;
BEGIN
    FOR x IN SELECT * FROM walroute._schedule WHERE NOT paused AND wake_at <= now()
             ORDER BY wake_at LIMIT 50 FOR UPDATE SKIP LOCKED LOOP
        BEGIN
            x := walroute._advance_schedule(x, missed_before, deadline);
        EXCEPTION
            WHEN lock_not_available OR deadlock_detected THEN   -- the stream's other schedules would each wait as long
                UPDATE walroute._schedule SET wake_at = clock_timestamp() + interval '500 ms'
                WHERE name IN (SELECT name FROM walroute._schedule
                               WHERE stream_id = x.stream_id AND NOT paused AND wake_at <= now() FOR UPDATE SKIP LOCKED);
                EXIT;
            WHEN OTHERS THEN
                x.last_error := left(SQLERRM, 1000);
                x.wake_at := now() + least(now() - x.next_at + interval '1 s', interval '1 min');
        END;
        -- In the subtransaction this would make a multixact, and index scans cannot mark such a row as dead.
        UPDATE walroute._schedule
        SET (last_at, passed_at, next_at, wake_at, last_error) = (x.last_at, x.passed_at, x.next_at, x.wake_at, x.last_error)
        WHERE name = x.name;
        EXIT WHEN clock_timestamp() > deadline;
    END LOOP;
    pause_ms := (SELECT ceil(1000 * greatest(0, least(60, date_part('epoch', min(wake_at) - now()))))
                 FROM walroute._schedule WHERE NOT paused);
    IF pause_ms > 0 THEN
        SET LOCAL synchronous_commit = local;   -- nothing is routed until it is flushed
    ELSIF x.name IS NULL THEN
        pause_ms := 100;   -- what is due is locked by its user, perhaps for long
    END IF;
END
$$;
