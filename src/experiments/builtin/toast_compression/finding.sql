WITH methods AS (
    SELECT method, max(size_bytes) AS size_bytes, max(pglz_after_copy) AS copied, max(pglz_after_cast) AS converted, max(clients) AS most_clients
    FROM bench_lab.toast_compression WHERE experiment_id = :experiment_id GROUP BY 1),
tests AS (
    SELECT number, other.method, base.method AS base_method, contrast.*
    FROM (VALUES (1, 'lz4', 'pglz'), (2, 'lz4', 'none'), (3, 'none', 'pglz')) pairs (number, method, base_method)
         JOIN methods other USING (method) JOIN methods base ON base.method = base_method,
         bench_lab.contrast(:experiment_id, 'scan_end_tps', jsonb_build_object('variant', base.method), jsonb_build_object('variant', other.method), 4))
SELECT (SELECT format('The documents take %s. ', string_agg(format('%s with %s', pg_size_pretty(size_bytes), method), ', ' ORDER BY size_bytes)) FROM methods)
       || (SELECT format('Scan throughput for the last key %s. ',
                         string_agg(format('with %s is %s that with %s', method, words, base_method), '; ' ORDER BY number)) FROM tests)
       || format('With %s clients, the maximum tested, on %s cores, throughput with pglz is %s that with none. ', most_clients, host ->> 'cores', at_max_clients.words)
       || CASE WHEN (SELECT is_real AND ratio > 1 FROM tests WHERE number = 1) THEN 'Use lz4 rather than pglz for such scans. ' ELSE '' END
       || (SELECT format('Each run lasted %s s, and the minimum scan count of a run was %s. ', :seconds, min(value))
           FROM bench_lab.measurements WHERE experiment_id = :experiment_id AND metric = 'scan_end_transactions')
       || format('Of %s documents, INSERT ... SELECT left %s compressed with pglz, and a cast through text left %s.', least(:loaded, 200), copied, converted)
FROM methods, bench_lab.experiments,
     bench_lab.contrast(:experiment_id, 'scan_end_tps', jsonb_build_object('variant', 'none', 'x', most_clients),
                        jsonb_build_object('variant', 'pglz', 'x', most_clients), 4) at_max_clients
WHERE method = 'none' AND experiment_id = :experiment_id
