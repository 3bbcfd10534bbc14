-- Setting a group's flow, and reading it.

CREATE VIEW flows WITH (security_barrier) AS
SELECT s.name AS stream, g.name AS consumer_group, f.tenant_segment, f.priorities, f.max_in_flight,
       f.max_in_flight_per_tenant, f.rate, f.rate_per_tenant, f.rate_period
FROM _flow f JOIN _group g ON g.id = f.group_id JOIN _stream s ON s.id = g.stream_id
WHERE num_nonnulls(f.tenant_segment, f.priorities, f.max_in_flight, f.rate) > 0
  AND coalesce((SELECT walroute_views._groups_in('flows', current_user)) @> g.id, false);

CREATE FUNCTION _check_flow(g _group, f _flow) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    patterns text[];
    levels bigint;
BEGIN
    PERFORM walroute._check_count('tenant_segment', f.tenant_segment, 255);
    IF jsonb_typeof(f.priorities) <> 'object'
       OR f.priorities @? 'strict $.* ? (@.type() != "number" || @ != @.floor() || @.abs() > 1000000000)' THEN
        PERFORM walroute._refuse('priorities must be a JSON object of patterns, each with a whole number',
                                 'For example {"*.reset": 10, "*.newsletter": -1}. The numbers may have nine digits.');
    END IF;
    SELECT array_agg(key), count(DISTINCT value) INTO patterns, levels FROM jsonb_each(f.priorities);
    IF levels > 16 THEN
        PERFORM walroute._refuse(format('priorities has %s levels, and the limit is 16', levels));
    ELSIF cardinality(patterns) > 1000 THEN
        PERFORM walroute._refuse(format('%s patterns are over the limit of 1000 for priorities', cardinality(patterns)),
                                 'Use wildcards.', '54000');
    ELSIF patterns IS NOT NULL THEN
        PERFORM walroute._pattern_set(patterns, f.syntax);
    END IF;

    PERFORM walroute._check_count('max_in_flight', f.max_in_flight),
            walroute._check_count('max_in_flight_per_tenant', f.max_in_flight_per_tenant),
            walroute._check_count('rate', f.rate), walroute._check_count('rate_per_tenant', f.rate_per_tenant),
            walroute._check_given('rate_period', f.rate_period IS NOT NULL),
            walroute._check_duration('rate_period', f.rate_period, '1 ms');
    IF f.tenant_segment IS NULL AND coalesce(f.max_in_flight_per_tenant, f.rate_per_tenant) IS NOT NULL THEN
        PERFORM walroute._refuse('a limit for each tenant needs tenant_segment',
                                 'Say which segment of the routing key names the tenant, counting from 1.');
    ELSIF g.kind NOT IN ('consumer', 'emitter') THEN
        PERFORM walroute._refuse(format('consumer group "%s" belongs to a route, and can have no flow', g.name),
                                 'Give the flow to the groups of the stream that the route produces to.');
    ELSIF (g.ordering = 'key' OR g.kind = 'emitter') AND num_nonnulls(f.tenant_segment, f.priorities) > 0 THEN
        PERFORM walroute._refuse(format('tenant_segment and priorities would break the order of consumer group "%s"', g.name),
                                 'An ordered group, or an emitter''s, can have max_in_flight and rate.');
    END IF;
END
$$;

-- A limit for each tenant counts rows, so what is leased already is given those.
CREATE FUNCTION _give_leases_rows(g _group) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    l walroute._lease;
BEGIN
    FOR l IN SELECT * FROM walroute._lease WHERE group_id = g.id ORDER BY id FOR UPDATE LOOP
        PERFORM walroute._spill(l, l.seqs);
        UPDATE walroute._lease SET seqs = '{}', first_run = NULL, plain = false WHERE id = l.id;
        UPDATE walroute._delivery SET tenant = '', priority = 0 WHERE lease_id = l.id AND tenant IS NULL;
    END LOOP;
END
$$;

-- Stores the settings in `f` for a locked group. Lanes that are no longer wanted stay until upkeep finds them served.
CREATE FUNCTION _store_flow(g _group, f _flow) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    before walroute._flow;
    change_id bigint;
BEGIN
    DELETE FROM walroute._flow WHERE group_id = g.id RETURNING * INTO before;   -- waits for the receive under way
    f.seen_seq := coalesce(before.seen_seq, (SELECT first_open FROM walroute._newest_mark
                                             WHERE group_id = g.id AND num_nonnulls(f.tenant_segment, f.priorities) > 0));
    INSERT INTO walroute._flow (group_id, tenant_segment, priorities, syntax, max_in_flight, max_in_flight_per_tenant, rate,
                                rate_per_tenant, rate_period, seen_seq, fronts)
    SELECT g.id, f.tenant_segment, f.priorities, f.syntax, f.max_in_flight, f.max_in_flight_per_tenant, f.rate,
           f.rate_per_tenant, f.rate_period, f.seen_seq, coalesce(before.fronts, '{}')
    WHERE num_nonnulls(f.seen_seq, f.max_in_flight, f.rate) > 0;
    UPDATE walroute._group SET has_flow = FOUND WHERE id = g.id;

    IF (f.tenant_segment, f.priorities, f.syntax) IS DISTINCT FROM (before.tenant_segment, before.priorities, before.syntax) THEN
        change_id := walroute._log_change(g, 'flow');
        UPDATE walroute._routing_change SET tenant_segment = f.tenant_segment, priorities = f.priorities, syntax = f.syntax
        WHERE id = change_id;
    END IF;
    PERFORM walroute._give_leases_rows(g)
    WHERE f.max_in_flight_per_tenant IS NOT NULL AND before.max_in_flight_per_tenant IS NULL;
    UPDATE walroute._lane SET held_until = NULL, rotation = DEFAULT WHERE group_id = g.id AND held_until IS NOT NULL;
    PERFORM walroute._wake(ARRAY[g.id]);
END
$$;

-- A call that changes nothing locks nothing, so it may be part of every start-up.
CREATE FUNCTION set_flow(
    stream text, consumer_group text, tenant_segment integer DEFAULT NULL, priorities jsonb DEFAULT NULL,
    max_in_flight integer DEFAULT NULL, max_in_flight_per_tenant integer DEFAULT NULL, rate integer DEFAULT NULL,
    rate_per_tenant integer DEFAULT NULL, rate_period interval DEFAULT '1s')
RETURNS flows
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET intervalstyle = postgres AS $$
DECLARE
    g walroute._group := walroute._group_for('set_flow', stream, consumer_group);
    s walroute._stream := walroute._stream_by_id(g.stream_id);
    f walroute._flow;
    stated jsonb;
    stored jsonb;
BEGIN
    f.group_id := g.id;
    f.tenant_segment := tenant_segment;
    f.priorities := nullif(nullif(priorities, '{}'), 'null');
    -- A group with no bindings has no syntax, so there the patterns tell.
    f.syntax := CASE WHEN f.priorities IS NOT NULL
                     THEN coalesce(g.syntax, CASE WHEN strpos(priorities::text, '#') > 0 THEN 'topic' ELSE 'glob' END) END;
    f.max_in_flight := max_in_flight;
    f.max_in_flight_per_tenant := max_in_flight_per_tenant;
    f.rate := rate;
    f.rate_per_tenant := rate_per_tenant;
    f.rate_period := rate_period;
    PERFORM walroute._check_may_receive(g), walroute._check_flow(g, f);

    stated := jsonb_strip_nulls(to_jsonb(f));
    stored := (SELECT jsonb_strip_nulls(to_jsonb(x)) - '{seen_seq, fronts, limited_until}'::text[]
               FROM walroute._flow x WHERE x.group_id = g.id);
    IF stated <> coalesce(stored, jsonb_build_object('group_id', g.id, 'rate_period', rate_period)) THEN
        g := walroute._find_group('#' || s.id, consumer_group, locked => true);
        f.group_id := g.id;
        PERFORM walroute._check_flow(g, f),   -- its ordering may have changed before it was locked
                walroute._store_flow(g, f),
                walroute._log_action('set_flow', s, g, detail => stated - '{group_id, syntax}'::text[]);
    END IF;
    RETURN jsonb_populate_record(NULL::walroute.flows,
                                 stated || jsonb_build_object('stream', s.name, 'consumer_group', g.name));
END
$$;
