SELECT string_agg(
    format('On %s, %s transactions at %s tps grew the database by %s, including %s of indexes, and wrote %s of WAL.',
           server, transactions, tps, pg_size_pretty(growth_bytes), pg_size_pretty(index_growth_bytes), pg_size_pretty(wal_bytes))
    || CASE WHEN (medians ->> 'client_count')::numeric < :clients
            THEN format(' The parameter clients was capped at %s, instead of %s, by the number of free connection slots.', medians ->> 'client_count', :clients) ELSE '' END
    || CASE WHEN late_tps IS NULL THEN ''
            ELSE format(' Throughput was %s tps in the first half and %s in the second%s.', early_tps, late_tps,
                        CASE WHEN abs(late_tps - early_tps) <= 3 * noise_tps THEN ', a difference that is not statistically significant' END) END
    || CASE WHEN live_tuple_percent IS NULL THEN ' Live tuples were not counted, which requires EXECUTE privilege on pgstattuple on that server'
            ELSE format(' A scan at the end found %s%% of the tuples live, and dead tuples in %s%% of the table''s bytes', live_tuple_percent, dead_bytes_percent) END
    || format('; autovacuum had run %s times.', autovacuum_count)
    || coalesce(' In pg_stat_statements, ' || statements || '.', ''), ' ' ORDER BY server)
FROM bench_lab.soak JOIN (SELECT experiment_id, server, medians, first_value(server) OVER by_server AS first_server,
                                 first_value(medians) OVER by_server AS first_medians
                          FROM bench_lab.results WHERE experiment_id = :experiment_id WINDOW by_server AS (ORDER BY server)) r USING (experiment_id, server),
     LATERAL (SELECT string_agg(format('%s took %s ms with a standard deviation of %s', upper(command), round(mean, 4), round(deviation, 4))
                                || CASE WHEN server <> first_server AND first_mean > 0 AND first_deviation > 0
                                        THEN format(' (%s%% and %s%% relative to %s)', to_char(100 * (mean / first_mean - 1), 'FMS999990'),
                                                    to_char(100 * (deviation / first_deviation - 1), 'FMS999990'), first_server) ELSE '' END, ', ')
              FROM unnest('{update, select, insert}'::text[]) command,
                   LATERAL (SELECT (medians ->> (command || '_mean_ms'))::numeric, (medians ->> (command || '_stddev_ms'))::numeric,
                                   (first_medians ->> (command || '_mean_ms'))::numeric, (first_medians ->> (command || '_stddev_ms'))::numeric)
                       times (mean, deviation, first_mean, first_deviation)
              WHERE mean IS NOT NULL) each_statement (statements)
WHERE experiment_id = :experiment_id
