CREATE INDEX ON pgbench_accounts (bid, abalance);
SELECT pg_database_size(current_database()) AS first_bytes, pg_indexes_size('pgbench_accounts') AS first_index_bytes
