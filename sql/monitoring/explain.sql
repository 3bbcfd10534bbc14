-- Why a group has, or has not, a message.

-- The call that does something to this one message and no other, ready to be run.
CREATE FUNCTION _call_for(function_name text, g _group, message_id bigint) RETURNS text
LANGUAGE sql STABLE
RETURN format('walroute.%s(%L, %L, message_ids => ''{%s}'')', function_name, (_stream_by_id(g.stream_id)).name, g.name,
              message_id);

-- For a message that the group has a delivery of.
CREATE FUNCTION _explain_status(g _group, m _message, d _every_delivery) RETURNS text
LANGUAGE sql STABLE
RETURN CASE d.status
    WHEN 'ready' THEN CASE WHEN d.last_error = 'lease revoked' THEN 'Its last lease was revoked. ' ELSE '' END
        || coalesce((
            SELECT format('It waits behind message %s, which has the same key and is ', first.message_id)
                   || CASE first.status
                      WHEN 'dead' THEN format('a dead letter. Call %s, or give that one up with %s.',
                                              _call_for('redrive', g, first.message_id),
                                              _call_for('discard', g, first.message_id))
                      ELSE first.status || '.' END
            FROM (SELECT * FROM _delivery WHERE group_id = g.id AND message_key = m.message_key AND turn IS NOT NULL
                  ORDER BY turn LIMIT 1) first
            WHERE first.message_id <> m.id), (
            SELECT format('Message %s truncates a table. It waits for all deliveries before it, and the rest wait for it.',
                          message_id)
            FROM _delivery WHERE group_id = g.id AND message_key = '' AND turn IS NOT NULL AND seq <= d.seq
            ORDER BY turn LIMIT 1),
            CASE WHEN g.has_flow THEN _explain_flow(g, d.seq) END,
            CASE WHEN g.task_id IS NULL THEN 'It is waiting for a worker. If it stays so, check that one is calling receive.'
                 ELSE 'It is waiting for the router. If it stays so, see walroute.router_status, and problem in '
                      'walroute.consumer_status.' END)
    WHEN 'delayed' THEN format('It is held back until %s.', d.available_at)
    WHEN 'leased' THEN format('%s has it, on attempt %s, until %s.%s',
                              CASE WHEN g.task_id IS NULL THEN 'A worker' ELSE 'The router' END, d.attempt, d.available_at, (
        SELECT format(' Its lease%s can be ended with walroute.revoke_lease(%L).',
                      ' is instance "' || l.instance || '"''s, and', l.id)
        FROM _lease l
        WHERE l.group_id = g.id AND l.expires_at > statement_timestamp()
          AND (l.seqs @> d.seq OR l.id = (SELECT lease_id FROM _delivery WHERE group_id = g.id AND seq = d.seq))
        LIMIT 1))
    WHEN 'retrying' THEN format('%s failed (%s). It is handed out again from %s.%s',
                                coalesce('Attempt ' || nullif(d.attempt, 0), 'A try that spent no attempt'),
                                coalesce(d.last_error, 'no error was given, or the lease expired'), d.available_at,
                                CASE WHEN g.has_flow AND d.available_at <= statement_timestamp()
                                     THEN ' ' || _explain_flow(g, d.seq) END)
    WHEN 'done' THEN CASE
        WHEN g.task_id IS NULL THEN format('A worker acknowledged it on attempt %s.', d.attempt)
        WHEN (SELECT kind FROM _task WHERE id = g.task_id) <> 'route' THEN format('It was sent on attempt %s.', d.attempt)
        WHEN EXISTS (SELECT FROM _copies_of(g.stream_id, multirange(int8range(m.id, m.id, '[]'))) WHERE group_id = g.id)
        THEN 'The route copied it.'
        -- The console's read/fates knows this sentence by its start.
        ELSE 'No copy is on record: the route''s condition left it out, or else the copy has expired or is from before '
             'walroute 0.3.0.' END
        || format(' To deliver it again, call %s.', _call_for('redeliver', g, d.message_id))
    WHEN 'dead' THEN format('It is a dead letter %s (%s). Fix the cause and call %s, or give it up with %s.',
                            CASE d.attempt WHEN 0 THEN 'that no worker has had' ELSE 'after attempt ' || d.attempt END,
                            coalesce(d.last_error, 'no error was given'), _call_for('redrive', g, d.message_id),
                            _call_for('discard', g, d.message_id))
    WHEN 'discarded' THEN format('It was %s. If the message is retained, %s delivers it again.',
                                 CASE d.last_error WHEN 'skipped' THEN 'skipped; walroute.audit_log says by whom'
                                      ELSE format('given up (%s)', coalesce(d.last_error, 'no error was given')) END,
                                 _call_for('redeliver', g, d.message_id))
    ELSE 'A later message had become the compaction head of its key, so this one was not handed out.' END;

-- For a routed message that the group was there for: which part of the set of that moment refused it.
CREATE FUNCTION _explain_refusal(g _group, m _message, change_id bigint, OUT outcome text, OUT detail text)
LANGUAGE plpgsql AS $$
DECLARE
    declared walroute._routing_change := (SELECT d FROM walroute._declaration_at(g.id, change_id) d);
    remedy constant text := format(' To deliver it, change the group''s set and call %s.',
                                   walroute._call_for('redeliver', g, m.id));
    patterns text[];
    matched boolean;
BEGIN
    SELECT array_agg(p.pattern ORDER BY p.pattern),
           bool_or(CASE WHEN starts_with(m.routing_key, substring(p.pattern FROM '^[^*#]*'))
                        THEN m.routing_key ~ walroute._pattern_regex(p.pattern, p.syntax) END)
    INTO patterns, matched FROM walroute._patterns_at(g.id, change_id) p;

    outcome := 'filtered';
    IF (declared.takes_all OR matched) IS NOT TRUE THEN
        outcome := 'no_match';
        detail := format('It has %s, and when it was committed the group''s bindings were: %s%s.',
                         CASE WHEN m.routing_key IS NULL THEN 'no routing key'
                              -- A grant on one group tells nothing of the messages that are for others.
                              WHEN walroute._streams_for('explain_delivery') + walroute._streams_for('trace')
                                   @> g.stream_id THEN format('the routing key "%s"', m.routing_key)
                              ELSE 'another routing key' END,
                         coalesce(array_to_string(patterns[:20], ', '), 'none'),
                         CASE WHEN cardinality(patterns) > 20
                              THEN format(' and %s more', cardinality(patterns) - 20) END);
    ELSIF declared.schema_version <> m.schema_version THEN
        detail := format('It has schema_version %s, and the group took only version %s.', m.schema_version,
                         declared.schema_version);
    ELSIF declared.filter IS NOT NULL THEN
        detail := format('Its key matched, but the filter %s was not true of it.', declared.filter);
    ELSE
        outcome := 'no_match';
        detail := 'As it is stored now it would match, so its row was changed after it was routed.';
    END IF;
    detail := detail || remedy;
END
$$;

-- For a retained message that the group has no delivery of.
CREATE FUNCTION _explain_absence(g _group, m _message, OUT outcome text, OUT detail text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    message_position bigint := walroute._position_of(g.stream_id, m.id);
    routed walroute._routed_group := (SELECT r FROM walroute._routed_group r WHERE r.group_id = g.id);
BEGIN
    IF message_position IS NULL OR (routed.group_id IS NULL AND g.start = 'beginning') THEN
        outcome := 'unrouted';
        detail := format('The router has not come to it yet, and is %s. See walroute.router_status.',
                         (SELECT state FROM walroute.router_status));
    ELSIF EXISTS (SELECT FROM walroute._history h WHERE h.group_id = g.id AND h.next_position <= message_position) THEN
        outcome := 'unrouted';
        detail := 'The router is still working through the group''s history. '
                  'See history_left in walroute.consumer_status.';
    ELSIF g.start = 'head' AND (message_position >= routed.start_position) IS NOT TRUE THEN
        outcome := 'before_start';
        detail := format('It was committed before the group began at the head of the stream, at %s. '
                         || 'To deliver it, call %s.', g.created_at, walroute._call_for('redeliver', g, m.id));
    ELSE
        SELECT * INTO outcome, detail FROM walroute._explain_refusal(g, m, coalesce(
            walroute._change_at(g.id, message_position),
            (SELECT min(c.id) FROM walroute._routing_change c WHERE c.group_id = g.id)));
    END IF;
END
$$;

-- What a route, or an emitter with an error stream, has made of the message.
CREATE FUNCTION _explain_copies(g _group, id bigint) RETURNS text
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT CASE WHEN count(*) > 0
                THEN format(' It was passed on as %s.', string_agg(
                    format('message %s of ', c.message_id) || coalesce('stream "' || s.name || '"',
                                                                       'a destroyed stream'),
                    ' and as ' ORDER BY c.stream_id, c.message_id))
                ELSE '' END
    FROM _copies_of(g.stream_id, multirange(int8range(id, id, '[]'))) c LEFT JOIN _stream s ON s.id = c.stream_id
    WHERE c.group_id = g.id;
END;

-- `m` is NULL if the stream has no such row.
CREATE FUNCTION _explain(s _stream, g _group, id bigint, m _message, OUT outcome text, OUT detail text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t walroute._tombstone := (SELECT x FROM walroute._tombstone x WHERE (x.stream_id, x.message_id) = (s.id, id));
    d walroute._every_delivery := (
        SELECT x FROM walroute._every_delivery x
        WHERE x.group_id = g.id AND x.low_id <= id AND x.high_id >= id AND x.message_id = id
        ORDER BY x.seq DESC LIMIT 1);
    removal constant text := CASE WHEN t.erased THEN 'erased' ELSE 'cancelled' END;
BEGIN
    outcome := d.status;
    IF t.message_id IS NOT NULL THEN
        outcome := CASE WHEN d.status IN ('leased', 'done') THEN d.status ELSE removal END;
        detail := format('The message was %s %s', removal, walroute._by_whom(t.action_id)) || CASE d.status
            WHEN 'leased' THEN '. A worker had taken it before, and may finish it; it is not handed out again.'
            WHEN 'done' THEN CASE WHEN g.task_id IS NULL THEN ', and a worker has acknowledged it.'
                                  ELSE ', and the router had finished with it.' END
            ELSE ', so no group is handed it.' END;
    ELSIF m.id IS NULL AND d.status IN ('ready', 'delayed', 'leased', 'retrying', 'dead') THEN
        detail := CASE WHEN id <= walroute._swept_id(s.id)
            THEN 'Its message is gone, by retention or by walroute.discard_missing, so it is not handed out any more. '
                 'It is counted as lost once it is written off.'
            ELSE format('Its message is missing, and retention did not remove it. receive fails when it comes to it. '
                        'To give up the missing messages and go on, call walroute.discard_missing(%L).', s.name) END;
    ELSIF m.id IS NULL AND coalesce(d.status, 'done') = 'done' THEN
        outcome := 'not_found';
        detail := format('Stream "%s" has no message %s. ', s.name, id)
                  || CASE WHEN id <= walroute._swept_id(s.id) THEN 'Retention has passed that id.'
                          ELSE 'Check the id, and that the transaction that produced it has committed.' END;
    ELSIF d.status IS NULL THEN
        SELECT * INTO outcome, detail FROM walroute._explain_absence(g, m);
    ELSE
        detail := walroute._explain_status(g, m, d);
    END IF;

    -- A redeliver that was advised may be under way already, or unable to hand the message out. Filters are not tried.
    IF m.id IS NOT NULL AND outcome IN ('done', 'discarded', 'no_match', 'filtered', 'before_start', 'unrouted') THEN
        detail := coalesce(
            'The router is about to deliver it, by ' || walroute._job_bringing(g, id)
            || '. See history_left in walroute.consumer_status.',
            detail || CASE
                WHEN outcome = 'unrouted' THEN ''
                WHEN (walroute._keys_and_heads(s, ARRAY[m.id])).superseded[1]
                    THEN ' But a later message is now the compaction head of its key, so this one would be passed over.'
                WHEN outcome IN ('done', 'discarded', 'before_start')
                     AND (g.schema_version <> m.schema_version OR NOT (g.takes_all OR EXISTS (
                         SELECT FROM walroute._bindings_taking_planned_anew(s.id, m.routing_key) b
                         WHERE b.group_id = g.id)))
                    THEN ' But first change the group''s set, which does not take it at present.'
                ELSE '' END);
    END IF;
    IF g.paused AND outcome IN ('ready', 'delayed', 'retrying', 'unrouted') THEN
        detail := format('The group was paused %s, and gets nothing until walroute.resume(%L, %L). ',
                         walroute._by_whom((SELECT max(a.id) FROM walroute._action a
                                            WHERE a.group_id = g.id AND a.action = 'pause')), s.name, g.name) || detail;
    END IF;
    IF g.task_id IS NOT NULL AND outcome IN ('ready', 'delayed', 'retrying', 'unrouted') THEN
        detail := concat((SELECT format('The endpoint is disabled, since %s, and gets nothing until '
                                        'walroute.enable_endpoint(%L). ', x.disabled, x.name)
                          FROM walroute._task x WHERE x.id = g.task_id AND x.disabled IS NOT NULL), detail);
    END IF;
    IF g.task_id IS NOT NULL AND id <= walroute._last_id(s) THEN
        detail := detail || walroute._explain_copies(g, id);
    END IF;
END
$$;

CREATE FUNCTION explain_delivery(stream text, consumer_group text, message_id bigint, OUT outcome text, OUT detail text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    g walroute._group := walroute._group_for('explain_delivery', stream, consumer_group);
    s walroute._stream := walroute._stream_by_id(g.stream_id);
BEGIN
    PERFORM walroute._check_given('message_id', message_id IS NOT NULL);
    SELECT * INTO outcome, detail
    FROM walroute._explain(s, g, message_id, (SELECT m FROM walroute._messages(s, ARRAY[message_id]) m));
END
$$;

CREATE FUNCTION trace(stream text, message_id bigint) RETURNS TABLE (consumer_group text, outcome text, detail text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    s walroute._stream := walroute._stream_for('trace', stream);
    shown int4multirange := walroute._groups_for('trace');
    m walroute._message := (SELECT x FROM walroute._messages(s, ARRAY[message_id]) x);
BEGIN
    PERFORM walroute._check_given('message_id', message_id IS NOT NULL);
    RETURN QUERY SELECT g.name COLLATE "default", e.* FROM walroute._group g, walroute._explain(s, g, message_id, m) e
                 WHERE g.stream_id = s.id AND g.kind <> 'draining' AND shown @> g.id ORDER BY g.name;
END
$$;
