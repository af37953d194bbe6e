WITH timed AS (
    -- The fastest setting is selected post hoc, so the multiple-comparison correction counts every ordered pair.
    SELECT maintenance_io_concurrency AS x, analyze_ms AS ms, greatest(count(*) OVER () * (count(*) OVER () - 1), 1) AS test_count
    FROM bench_lab.analyze_prefetch WHERE experiment_id = :experiment_id),
compared AS (
    SELECT timed.*, best.ms AS best_ms, coalesce(is_real AND ratio > 1.05, false) AS is_worse,
           current_setting('maintenance_io_concurrency')::int AS current_x
    FROM timed, (SELECT * FROM timed ORDER BY ms, x LIMIT 1) best,
         bench_lab.contrast(:experiment_id, 'analyze_ms', jsonb_build_object('x', best.x), jsonb_build_object('x', timed.x), timed.test_count))
SELECT CASE WHEN NOT bool_or(is_worse)
            THEN format('No setting is significantly slower than the fastest, by 5%% or more, at this number of repeats: ANALYZE took %s to %s ms.', min(ms), max(ms))
            ELSE format('Set maintenance_io_concurrency = %s, the smallest value within 20%% of the fastest: ANALYZE took %s ms with it, '
                        || '%s ms with the fastest, and was significantly slower with %s.',
                        min(x) FILTER (WHERE is_close), (array_agg(ms ORDER BY NOT is_close, x))[1], min(ms),
                        string_agg(format('%s (%s ms)', x, ms), ', ' ORDER BY x) FILTER (WHERE is_worse)) END
       || format(' The current setting is %s, which %s.', min(current_x),
                 coalesce('took ' || min(ms) FILTER (WHERE x = current_x) || ' ms', 'was not tested'))
       || (SELECT format(CASE WHEN max(value) <= 10 THEN ' The cache was cold: at most %s%% of the table was cached.'
                              ELSE ' The cache was not cold: up to %s%% of the table was cached, so this result is unreliable.' END, ceil(max(value)))
           FROM bench_lab.measurements WHERE experiment_id = :experiment_id AND metric IN ('cached_percent', 'buffer_hit_percent'))
FROM compared, LATERAL (SELECT NOT is_worse AND ms <= 1.2 * best_ms) near (is_close)
