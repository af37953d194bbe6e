-- Functions that the finding of an experiment can call.

CREATE FUNCTION bench_lab.median(experiment_id bigint, metric text, variant text DEFAULT NULL, x float8 DEFAULT NULL) RETURNS numeric
LANGUAGE c STABLE SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_median';
COMMENT ON FUNCTION bench_lab.median IS 'For findings: the median of a metric, optionally for one variant or x';

CREATE FUNCTION bench_lab.contrast(
    experiment_id bigint, metric text, base jsonb, other jsonb, test_count bigint, OUT ratio float8, OUT is_real boolean, OUT words text)
LANGUAGE c STABLE STRICT SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_contrast';
COMMENT ON FUNCTION bench_lab.contrast(bigint, text, jsonb, jsonb, bigint) IS
    'For findings: a contrast corrected for test_count comparisons, at a family-wise error rate of 5%';

CREATE FUNCTION bench_lab.scaling_finding(experiment_id bigint, counted text, remedy text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SUPPORT bench_lab.bench_privileges AS $$
    WITH curve AS (
        SELECT server, x, tps, first_value(x) OVER by_tps AS best_x, first_value(tps) OVER by_tps AS best_tps,
               max(x) OVER (PARTITION BY server) AS last_x,
               -- The best x is selected post hoc, so the multiple-comparison correction counts every ordered pair on every server.
               count(*) OVER () * (count(*) OVER (PARTITION BY server) - 1) AS test_count
        FROM bench_lab.results r, round((medians ->> 'tps')::numeric) tps WHERE r.experiment_id = $1 AND tps IS NOT NULL
        WINDOW by_tps AS (PARTITION BY server ORDER BY tps DESC, x)),
    tested AS (
        SELECT server, best_x, best_tps, last_x,
               (array_agg(format('%s tps with %s %s', tps, x, counted) ORDER BY x))[1]
                   || coalesce(max(format(' and %s tps with %s', tps, x)) FILTER (WHERE x = last_x AND test_count > 0), '') AS endpoints,
               count(*) AS x_count, bool_or(is_real) AS has_difference,
               string_agg(x::text, ', ' ORDER BY x) FILTER (WHERE is_real IS NOT TRUE AND x <> best_x) AS tied_xs,
               max(words) FILTER (WHERE is_real AND x = last_x) AS decline
        FROM curve, bench_lab.contrast($1, 'tps', jsonb_build_object('server', server, 'x', best_x),
                                       jsonb_build_object('server', server, 'x', x), greatest(test_count, 1))
        GROUP BY 1, 2, 3, 4)
    SELECT string_agg(format('On %s, throughput is %s', server, endpoints) || CASE
               WHEN x_count = 1 THEN '.'
               WHEN has_difference IS NOT TRUE THEN ', and no difference is statistically significant at this number of repeats.'
               ELSE CASE WHEN tied_xs IS NOT NULL THEN format('. It is highest with %s, at %s tps, but the difference from that with %s is not statistically significant', best_x, best_tps, tied_xs)
                         WHEN best_x = last_x THEN format('. It is highest with %s, the maximum tested', best_x)
                         ELSE format('. It peaks at %s tps with %s', best_tps, best_x) END
                    || coalesce('. With ' || last_x || ' it is ' || decline || ' the highest: ' || remedy, '') || '.' END, ' ' ORDER BY server)
    FROM tested
$$;
COMMENT ON FUNCTION bench_lab.scaling_finding IS 'For findings: the x at which tps peaks, and whether tps is significantly lower at the largest x';
