SELECT string_agg(format('On %s, the load took %s s and wrote %s of WAL (%s).', server, round((medians ->> 'total_ms')::numeric / 1000, 2),
                         pg_size_pretty(wal_bytes), phases)
                  || CASE WHEN full_buffers > 0 THEN format(' The WAL buffers were full %s times.', full_buffers) ELSE '' END, ' ' ORDER BY server)
       || ' The rows were generated server-side with INSERT; COPY was not measured.'
FROM (SELECT experiment_id, server, sum(wal_bytes) AS wal_bytes, sum(wal_buffers_full) AS full_buffers,
             string_agg(format('%s %s ms and %s', phase, round(ms), pg_size_pretty(wal_bytes)), ', '
                        ORDER BY array_position('{generate, vacuum, keys}', phase)) AS phases
      FROM bench_lab.bulk_load WHERE experiment_id = :experiment_id GROUP BY 1, 2) totals
JOIN bench_lab.results USING (experiment_id, server)
