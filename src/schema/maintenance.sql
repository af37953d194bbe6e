CREATE FUNCTION plan_maintenance(
    rel regclass DEFAULT NULL, min_gain_bytes bench_lab.quantity DEFAULT '10MB', max_disk_bytes bench_lab.quantity DEFAULT NULL,
    allow_exclusive_lock boolean DEFAULT false)
RETURNS TABLE (
    step int, relation regclass, action text, statement text, gain_bytes bigint, lock_mode text, peak_disk_bytes bigint,
    wal_bytes bigint, duration interval, caveat text)
LANGUAGE c ROWS 10 SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_plan_maintenance';
COMMENT ON FUNCTION plan_maintenance IS 'Lists the steps that reclaim space, in order, with estimates of their gain, disk space, WAL and duration; changes nothing';

CREATE PROCEDURE run_maintenance(
    rel regclass DEFAULT NULL, min_gain_bytes bench_lab.quantity DEFAULT '10MB', max_disk_bytes bench_lab.quantity DEFAULT NULL,
    allow_exclusive_lock boolean DEFAULT false,
    max_duration interval DEFAULT NULL, max_wal_rate bench_lab.quantity DEFAULT NULL, max_lag_bytes bench_lab.quantity DEFAULT '64MB',
    INOUT step_count int DEFAULT NULL, INOUT freed_bytes bigint DEFAULT NULL, INOUT outcome text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_run_maintenance';
COMMENT ON PROCEDURE run_maintenance IS 'Runs the steps of plan_maintenance(), and records each in bench_lab.maintenance_log';

CREATE PROCEDURE compact_table(
    rel regclass,
    max_duration interval DEFAULT NULL, max_wal_rate bench_lab.quantity DEFAULT NULL, max_lag_bytes bench_lab.quantity DEFAULT '64MB',
    reindex boolean DEFAULT true, allow_logical_decoding boolean DEFAULT false,
    INOUT size_before_bytes bigint DEFAULT NULL, INOUT size_after_bytes bigint DEFAULT NULL, INOUT moved_row_count bigint DEFAULT NULL,
    INOUT outcome text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_compact_table';
COMMENT ON PROCEDURE compact_table IS 'Shrinks a table and its TOAST relation in place while they are in use, then rebuilds its indexes concurrently';

CREATE TABLE bench_lab.maintenance_store (
    step_id bigserial PRIMARY KEY, owner name NOT NULL, owner_id oid NOT NULL, pid int NOT NULL,
    call_started_at timestamptz NOT NULL, started_at timestamptz NOT NULL, step int NOT NULL, table_id bigint NOT NULL,
    relation text NOT NULL, action text NOT NULL, statement text NOT NULL, outcome text NOT NULL, note text,
    predicted_gain_bytes bigint NOT NULL, freed_bytes bigint, predicted_peak_disk_bytes bigint NOT NULL,
    predicted_wal_bytes bigint NOT NULL, wal_bytes bigint, predicted_duration interval NOT NULL, duration interval);
COMMENT ON TABLE bench_lab.maintenance_store IS 'Internal: base table of bench_lab.maintenance_log';
COMMENT ON SEQUENCE bench_lab.maintenance_store_step_id_seq IS 'Internal: sequence for step_id';
CREATE TRIGGER set_owner_id BEFORE INSERT ON bench_lab.maintenance_store FOR EACH ROW EXECUTE FUNCTION bench_lab.set_owner_id();
ALTER TABLE bench_lab.maintenance_store ENABLE ALWAYS TRIGGER set_owner_id;

-- The caller of a running step holds an object lock on its table, with this objsubid.
CREATE VIEW bench_lab.maintenance_log WITH (security_barrier) AS
SELECT step_id, call_started_at, step, started_at, relation, action,
       CASE WHEN outcome = 'running' AND NOT pg_is_in_recovery()
                 AND (pid, table_id) NOT IN (SELECT pid, objid::bigint FROM pg_locks WHERE locktype = 'object' AND objsubid = 15898)
            THEN 'interrupted' ELSE outcome END AS outcome,
       predicted_gain_bytes, freed_bytes, predicted_peak_disk_bytes, predicted_wal_bytes, wal_bytes, predicted_duration, duration,
       statement, note, owner
FROM bench_lab.maintenance_store
WHERE (owner, owner_id) = (SELECT rolname, oid FROM pg_roles WHERE rolname = current_user) OR (SELECT rolsuper FROM pg_roles WHERE rolname = current_user)
ORDER BY step_id;
COMMENT ON VIEW bench_lab.maintenance_log IS 'One row per step of run_maintenance(), with its predicted and actual gain, WAL and duration';
