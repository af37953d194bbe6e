SELECT string_agg(CASE WHEN fewest = most THEN format('On %s, one active client reaches %s tps with %s idle connections.', server, most_tps, most)
                       ELSE format('On %s, one active client reaches %s tps with %s idle connections, which is %s the %s tps with %s%s.',
                                   server, most_tps, most, coalesce(words, 'not comparable with'), fewest_tps, fewest,
                                   CASE WHEN is_real AND ratio < 1 THEN ': close idle connections, or use a connection pooler' END) END, ' ' ORDER BY server)
FROM (SELECT server, min(idle_clients) AS fewest, (array_agg(tps ORDER BY idle_clients))[1] AS fewest_tps,
             max(idle_clients) AS most, (array_agg(tps ORDER BY idle_clients DESC))[1] AS most_tps, count(*) OVER () AS server_count
      FROM bench_lab.idle_connections WHERE experiment_id = :experiment_id GROUP BY 1) endpoints,
     bench_lab.contrast(:experiment_id, 'tps', jsonb_build_object('server', server, 'x', fewest),
                        jsonb_build_object('server', server, 'x', most), server_count)
