-- Noting when a stream's messages were produced, so that a search by time can pass over older ones. The ids cannot tell
-- that: the clock can be set back, and rows can be loaded with times of their own.

-- Adds the next block once its ids are settled, and merges those that retention has passed.
CREATE FUNCTION _survey_times(s _stream) RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    size constant integer := least(10 * s.janitor_sweep_batch_size, 10000);   -- it only reads them
    surveyed constant bigint := coalesce((SELECT max(last_id) FROM walroute._time_block WHERE stream_id = s.id), 0);
    settled constant bigint := (SELECT settled_id FROM walroute._settled WHERE stream_id = s.id);
    swept constant bigint := walroute._swept_id(s.id);
BEGIN
    IF (settled - surveyed >= size) IS NOT TRUE THEN
        RETURN false;
    END IF;
    WITH passed AS (DELETE FROM walroute._time_block WHERE stream_id = s.id AND last_id <= swept RETURNING *)
    INSERT INTO walroute._time_block (stream_id, first_id, last_id, latest)
    SELECT stream_id, min(first_id), max(last_id), max(latest) FROM passed GROUP BY stream_id;

    INSERT INTO walroute._time_block (stream_id, first_id, last_id, latest)
    SELECT s.id, surveyed + 1, CASE count(*) WHEN size THEN max(m.id) ELSE settled END,
           coalesce(max(m.produced_at), '-infinity')
    FROM (SELECT id, produced_at FROM walroute._message   -- every message pays for this, and _messages_in costs far more
          WHERE stream_id = s.id AND id > surveyed AND id <= settled
            AND (segment = -1 OR segment BETWEEN walroute._segment(surveyed + 1, s.partition_size)
                                             AND walroute._segment(settled, s.partition_size))
          ORDER BY id LIMIT size) m;
    RETURN true;
END
$$;
