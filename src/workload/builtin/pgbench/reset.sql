SELECT NOT pg_catalog.pg_is_in_recovery() AS is_primary \gset
\if :is_primary
VACUUM pgbench_branches; VACUUM pgbench_tellers; VACUUM pgbench_accounts;
\endif
