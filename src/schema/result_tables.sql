-- token identifies a run or an experiment in shared memory. The owner is stored by name, to survive a dump and restore,
-- and by OID, so that a later role with the same name does not become the owner.
CREATE TABLE bench_lab.experiment_store (
    experiment_id bigserial PRIMARY KEY, token bigint NOT NULL, owner name NOT NULL,
    name text NOT NULL, outcome text NOT NULL, finding text, params jsonb, headline text, x_name text, result jsonb, error jsonb,
    started_at timestamptz NOT NULL, finished_at timestamptz, imported_at timestamptz,
    server_version text, server_settings jsonb, host jsonb, leftovers jsonb, owner_id oid NOT NULL);
COMMENT ON TABLE bench_lab.experiment_store IS 'Internal: base table of bench_lab.experiments';
COMMENT ON SEQUENCE bench_lab.experiment_store_experiment_id_seq IS 'Internal: sequence for experiment_id';

CREATE TABLE bench_lab.run_store (
    run_id bigserial PRIMARY KEY, token bigint NOT NULL, owner name NOT NULL,
    experiment_id bigint REFERENCES bench_lab.experiment_store ON DELETE CASCADE,
    status text NOT NULL, label text, notes text, error jsonb,
    started_at timestamptz NOT NULL, finished_at timestamptz, imported_at timestamptz, elapsed interval,
    tps float8, transactions bigint, failed bigint, retried bigint, retries bigint, skipped bigint, late bigint,
    mean_ms float8, p50_ms float8, p90_ms float8, p95_ms float8, p99_ms float8, p999_ms float8, max_ms float8,
    service_mean_ms float8, service_p50_ms float8, service_p99_ms float8, histogram jsonb,
    driver_cpu_ms float8, wal_bytes bigint, xids bigint,
    script text, mix jsonb, clients int NOT NULL, duration interval, transactions_per_client bigint, mode text NOT NULL,
    variables jsonb, seed bigint NOT NULL, rate float8, latency_limit interval, max_tries int, reconnect boolean,
    driver text NOT NULL, target text, warmup interval, idle_clients int, settings jsonb, watch text[],
    server_version text, server_settings jsonb, host jsonb, owner_id oid NOT NULL,
    threads int, continue_on_error boolean, warnings jsonb, parallel_workers_planned bigint, parallel_workers_launched bigint,
    row_count bigint);
COMMENT ON TABLE bench_lab.run_store IS 'Internal: base table of bench_lab.runs';
COMMENT ON SEQUENCE bench_lab.run_store_run_id_seq IS 'Internal: sequence for run_id';
CREATE INDEX ON bench_lab.run_store (experiment_id);

CREATE TABLE bench_lab.timeline_store (
    run_id bigint REFERENCES bench_lab.run_store ON DELETE CASCADE, number int, PRIMARY KEY (run_id, number),
    elapsed interval NOT NULL, transactions bigint, tps float8, p50_ms float8, p99_ms float8, xids bigint,
    wal_records bigint, wal_images bigint, wal_bytes bigint, wal_buffers_full bigint,
    wal_writes bigint, wal_syncs bigint, wal_write_ms float8, wal_sync_ms float8,
    checkpoints bigint, checkpoint_writes bigint, bgwriter_writes bigint, backend_writes bigint,
    blocks_hit bigint, blocks_read bigint, hit_rate float8,
    size_bytes bigint, dead_tuples bigint, autovacuum_count bigint, frozen_xid_age bigint, watched jsonb);
COMMENT ON TABLE bench_lab.timeline_store IS 'Internal: base table of bench_lab.timeline';

CREATE TABLE bench_lab.statement_store (
    run_id bigint REFERENCES bench_lab.run_store ON DELETE CASCADE, number int, PRIMARY KEY (run_id, number),
    script int, line int, statement text NOT NULL, calls bigint, mean_ms float8, max_ms float8,
    query_id bigint, server_calls bigint, server_mean_ms float8, server_stddev_ms float8,
    rows bigint, blocks_hit bigint, blocks_read bigint, wal_bytes bigint);
COMMENT ON TABLE bench_lab.statement_store IS 'Internal: base table of bench_lab.statements';

CREATE TABLE bench_lab.activity_store (
    run_id bigint REFERENCES bench_lab.run_store ON DELETE CASCADE, number int, PRIMARY KEY (run_id, number),
    query_id bigint, wait_event_type text, wait_event text, samples bigint NOT NULL);
COMMENT ON TABLE bench_lab.activity_store IS 'Internal: base table of bench_lab.activity';

CREATE TABLE bench_lab.measurement_store (
    experiment_id bigint NOT NULL REFERENCES bench_lab.experiment_store ON DELETE CASCADE,
    variant text NOT NULL, x float8, repeat int NOT NULL, metric text NOT NULL, value float8 NOT NULL, unit text,
    run_id bigint, server text NOT NULL);
COMMENT ON TABLE bench_lab.measurement_store IS 'Internal: base table of bench_lab.measurements';
CREATE INDEX ON bench_lab.measurement_store (experiment_id);
ALTER TABLE bench_lab.measurement_store REPLICA IDENTITY FULL;

CREATE TABLE bench_lab.definition_store (
    name text, owner name, definition jsonb NOT NULL, owner_id oid NOT NULL, PRIMARY KEY (name, owner));
COMMENT ON TABLE bench_lab.definition_store IS 'Internal: base table of bench_lab.experiment_catalog';

CREATE FUNCTION bench_lab.set_owner_id() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- owner_id = 0 means that the role has been dropped.
    IF NEW.owner_id IS DISTINCT FROM 0 THEN
        NEW.owner_id := coalesce((SELECT oid FROM pg_roles WHERE rolname = NEW.owner), 0);
    END IF;
    RETURN NEW;
END $$;
COMMENT ON FUNCTION bench_lab.set_owner_id IS 'Internal: sets owner_id of a new row from the owner name, including during a restore';
CREATE TRIGGER set_owner_id BEFORE INSERT ON bench_lab.experiment_store FOR EACH ROW EXECUTE FUNCTION bench_lab.set_owner_id();
ALTER TABLE bench_lab.experiment_store ENABLE ALWAYS TRIGGER set_owner_id;
CREATE TRIGGER set_owner_id BEFORE INSERT ON bench_lab.run_store FOR EACH ROW EXECUTE FUNCTION bench_lab.set_owner_id();
ALTER TABLE bench_lab.run_store ENABLE ALWAYS TRIGGER set_owner_id;
CREATE TRIGGER set_owner_id BEFORE INSERT ON bench_lab.definition_store FOR EACH ROW EXECUTE FUNCTION bench_lab.set_owner_id();
ALTER TABLE bench_lab.definition_store ENABLE ALWAYS TRIGGER set_owner_id;
