-- A selective history job delivers only some messages: those that redeliver chose, or that a waiting set missed. Its
-- selection is a row of _narrowing, with ids that had no position yet, and the positions in _chosen.

CREATE FUNCTION _block_length() RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN 1024;

CREATE FUNCTION _spans_among(ids bigint[]) RETURNS int8multirange
LANGUAGE sql IMMUTABLE RETURN (SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') FROM unnest(ids) id);

-- The positions of those of the ids that are routed. It reads each row of the commit order once.
CREATE FUNCTION _positions_of(of_stream integer, ids bigint[]) RETURNS TABLE (id bigint, at_position bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    sought int8multirange := walroute._spans_among(ids);
    here int8multirange;
    o walroute._commit_order;
BEGIN
    sought := sought - walroute._unrouted_ids(of_stream, upper(sought) - 1);
    WHILE NOT isempty(sought) LOOP
        SELECT * INTO o FROM walroute._commit_order x
        WHERE x.stream_id = of_stream AND x.high_id >= lower(sought) AND lower(sought) <@ ANY (x.id_ranges)
        ORDER BY x.high_id LIMIT 1;
        here := sought * (SELECT coalesce(range_agg(r), '{}') FROM unnest(o.id_ranges) r);
        RETURN QUERY
        SELECT n, r.stop - (upper(r.span) - n)
        FROM (SELECT span, o.position + (sum(upper(span) - lower(span)) OVER (ORDER BY i))::bigint
              FROM unnest(o.id_ranges) WITH ORDINALITY u(span, i)) r(span, stop),
             walroute._numbers(here * multirange(r.span)) n
        WHERE r.span && here;
        sought := sought - (here + multirange(int8range(lower(sought), lower(sought) + 1)));
    END LOOP;
END
$$;

CREATE FUNCTION _drop_selection(job bigint) RETURNS void
LANGUAGE sql BEGIN ATOMIC
    DELETE FROM _narrowing WHERE change_id = job;
    DELETE FROM _chosen WHERE change_id = job;
END;

-- What _placed_ids returns, for only those that the job wants.
CREATE FUNCTION _selected_ids(n _narrowing, of_stream integer, from_position bigint, to_position bigint,
                              OUT ids bigint[], OUT places bigint[])
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT coalesce(array_agg(id), '{}'), array_agg(at - from_position + 1)
    FROM (SELECT u.id, u.at FROM _chosen c, unnest(c.ids, c.positions) u(id, at)
          WHERE c.change_id = n.change_id
            AND c.block BETWEEN from_position / _block_length() AND to_position / _block_length()
            AND u.at >= from_position AND u.at < to_position
          UNION ALL
          SELECT u.id, start + u.place - 1
          FROM greatest(from_position, n.ids_position) start, _placed_ids(of_stream, start, to_position) p,
               unnest(p.ids, p.places) u(id, place)
          WHERE n.ids @> u.id) wanted(id, at);
END;
