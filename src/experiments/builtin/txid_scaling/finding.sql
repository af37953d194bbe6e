SELECT bench_lab.scaling_finding(:experiment_id, 'clients', 'limit the number of connections with a connection pooler')
       || CASE WHEN max(x) <= 128 THEN format(' In the published benchmark, throughput drops above 128 clients; this experiment tested up to %s.', max(x)) ELSE '' END
FROM bench_lab.results WHERE experiment_id = :experiment_id
