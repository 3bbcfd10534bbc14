-- {stream?, group?, period, step}: what the groups did in each step of that time. Times are seconds since 1970.
SELECT extract(epoch FROM now()) AS now, ARRAY(SELECT to_json(s) FROM (
    SELECT extract(epoch FROM since) AS since, extract(epoch FROM until) AS until, sampled, routed, acknowledged, failed,
           ready, dead
    FROM walroute.summarize_samples($1 ->> 'stream', $1 ->> 'group', ($1 ->> 'period')::interval,
                                    ($1 ->> 'step')::interval)) s) AS steps
