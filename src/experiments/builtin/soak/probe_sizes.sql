SELECT pg_database_size(current_database()) - :first_bytes AS growth_bytes, pg_table_size(relid) AS table_bytes,
       pg_indexes_size(relid) AS index_bytes, pg_indexes_size(relid) - :first_index_bytes AS index_growth_bytes,
       autovacuum_count, :capped_clients AS client_count
FROM pg_stat_all_tables WHERE relid = 'pgbench_accounts'::regclass
