-- Testing the groups' filters for the router, which sets statement_timeout around each call.

-- Each declaration's filter. That of a destroyed group is not tested any more.
CREATE VIEW _filter_in_force AS
SELECT c.id, c.group_id, c.filter FROM _routing_change c WHERE (SELECT true FROM _group g WHERE g.id = c.group_id);

-- With `careful`, a filter's error costs a subtransaction for each message and raises nothing.
CREATE FUNCTION _verdicts(s _stream, filter_ids bigint[], ids bigint[], even_slow boolean, careful boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        WITH f AS MATERIALIZED (
            SELECT x.id, x.filter, NOT even_slow AND EXISTS (
                       SELECT FROM walroute._slow_filter slow
                       WHERE slow.group_id = x.group_id AND slow.seen_at > now() - interval '1 day'
                         AND slow.digest = walroute._filter_digest(x.filter)
                       OFFSET 0) AS left_out   -- keeps it a look-up by group, so few digests are worked out
            FROM (SELECT * FROM walroute._filter_in_force WHERE id = ANY (filter_ids)
                  OFFSET 0) x)   -- keeps the planner from asking once for each id, repeats included
        SELECT string_agg(CASE WHEN m.id IS NULL OR f.id IS NULL THEN '0'
                               WHEN f.left_out THEN 's'
                               WHEN careful THEN walroute._passes_filter(f.filter, m.headers, m.payload)::integer::text
                               WHEN jsonb_path_match_tz(
                                   jsonb_build_object('headers', coalesce(m.headers, '{}'), 'payload', m.payload),
                                   f.filter, silent => true) THEN '1'
                               ELSE '0' END, '' ORDER BY u.n)
        FROM unnest(filter_ids, ids) WITH ORDINALITY u(filter_id, id, n)
        LEFT JOIN f ON f.id = u.filter_id
        LEFT JOIN walroute._messages(s, ids) m ON m.id = u.id);
END
$$;

-- A byte for each (filter, message) pair: 1 if the message passes, 0 if it does not or is gone, and s if the filter
-- is known to be slow and was not tried.
CREATE FUNCTION _test_filters(of_stream integer, filter_ids bigint[], ids bigint[], even_slow boolean) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC'
SET enable_nestloop = off SET jit = off AS $$
DECLARE
    s walroute._stream := walroute._stream_by_id(of_stream);
BEGIN
    RETURN walroute._verdicts(s, filter_ids, ids, even_slow, careful => false);
EXCEPTION WHEN data_exception OR program_limit_exceeded OR feature_not_supported
    OR syntax_error_or_access_rule_violation THEN
    RETURN walroute._verdicts(s, filter_ids, ids, even_slow, careful => true);
END
$$;

-- Reads in a subtransaction that it rolls back, so that no lock is kept while the filter runs.
CREATE FUNCTION _filter_input(of_stream integer, filter_id bigint, message_id bigint, OUT of_group integer,
                              OUT filter jsonpath, OUT headers jsonb, OUT payload jsonb)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT f.group_id, f.filter::text::jsonpath, m.headers #> '{}', m.payload #> '{}'   -- copies, out of TOAST
    INTO of_group, filter, headers, payload
    FROM walroute._filter_in_force f, walroute._messages(walroute._stream_by_id(of_stream), ARRAY[message_id]) m
    WHERE f.id = filter_id;
    RAISE no_data_found;
EXCEPTION WHEN no_data_found THEN
    RETURN;
END
$$;

-- Tests one message. Besides 1 and 0, t says that the filter itself had run for `allowed_ms` when the statement was
-- cancelled, and ? that it had not: so neither a wait nor someone's cancel is held against it.
CREATE FUNCTION _time_filter(of_stream integer, filter_id bigint, message_id bigint, allowed_ms integer,
                             last_try boolean) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    input record;
    began timestamptz;
BEGIN
    input := walroute._filter_input(of_stream, filter_id, message_id);
    began := clock_timestamp();
    RETURN (input.filter IS NOT NULL AND walroute._passes_filter(input.filter, input.headers, input.payload))::integer;
EXCEPTION WHEN query_canceled THEN
    IF (clock_timestamp() - began >= allowed_ms * interval '1 ms') IS NOT TRUE THEN
        RETURN '?';
    END IF;
    INSERT INTO walroute._slow_filter AS was (group_id, digest, seen_at, timed_out_at)
    SELECT id, walroute._filter_digest(input.filter), clock_timestamp(), CASE WHEN last_try THEN clock_timestamp() END
    FROM walroute._group WHERE id = input.of_group
    ON CONFLICT (group_id, digest) DO UPDATE
    SET seen_at = excluded.seen_at, timed_out_at = coalesce(excluded.timed_out_at, was.timed_out_at);
    RETURN 't';
END
$$;
