-- A table rewrite bypasses shared buffers, and ANALYZE uses only a small ring buffer, so the table stays uncached.
VACUUM FULL pgbench_accounts
