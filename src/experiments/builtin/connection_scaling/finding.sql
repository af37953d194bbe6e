SELECT bench_lab.scaling_finding(:experiment_id, 'active connections', 'limit the number of connections with a connection pooler')
