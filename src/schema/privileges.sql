-- Privileges by access level. 'scan' is pg_stat_scan_tables. 'backup' is the database owner and pg_read_all_data.
-- 'backup', 'monitor' and 'full' are the levels of bench_grant(). An object with no level is restricted to superusers.
CREATE VIEW bench_lab.privileges AS
SELECT privilege, levels::text[], name FROM (VALUES
    ('USAGE', '{scan, backup, monitor, full}', 'bench_lab'),
    ('EXECUTE', '{scan, backup, monitor, full}', 'dump_rows'),
    ('SELECT', '{scan, backup, monitor, full}', 'dump'),
    ('EXECUTE', '{scan, monitor, full}', 'bloat_alerts bloat_trend vacuum_horizon'),
    ('SELECT', '{scan, monitor, full}', 'alerts bloat_history forecasts metrics snapshots storage table_thresholds thresholds'),
    ('EXECUTE', '{scan, full}',
     'backend_memory_report bloat_report catalog_bloat_report explain_bloat failed_insert_report find_redundant_indexes get_disk_usage
      html_report list_bloat_by_table project_catalog_growth lo_census lo_dangling_references
      lo_dump_estimate lo_orphans scan_crosscheck space_usage table_bloat toast_compression_audit toast_compression_trial
      toast_oid_usage tuple_stats tuples_per_page tuples_per_page_histogram tuples_per_page_projection uncompressed'),
    ('SELECT', '{scan, full}', 'bloat bloat_by_table builtin_ddl builtin_footprints footprints traffic_projection'),
    -- The casts between a number and a quantity call them as the current role.
    ('EXECUTE', '{scan, monitor, full}', 'quantity_in quantity_out'),
    ('EXECUTE', '{monitor, full}', 'bloat_snapshot'),
    -- pg_read_all_data can read experiment_catalog, which calls it.
    ('EXECUTE', '{backup, full}', 'list_builtin_experiments'),
    ('EXECUTE', '{full}',
     'bench_compare bench_define_experiment bench_experiment bench_experiment_start bench_export bench_forget bench_import bench_init
      bench_plot bench_run bench_start bench_stop bench_sweep bench_wait contrast ddl_footprint known_runs median mute_alerts
      compact_table list_maintenance_steps plan_maintenance run_maintenance
      private_bytes scaling_finding set_alert_threshold unlink_orphaned_large_objects'),
    ('SELECT', '{full}',
     'activity experiment_catalog experiments maintenance_log measurements progress results runs statements timeline
      analyze_prefetch backend_memory bulk_load connection_scaling failed_inserts idle_connections jit_leak large_objects soak
      temp_table_bloat toast_compression txid_scaling'),
    ('UPDATE', '{full}', 'thresholds'),
    ('EXECUTE', '{}',
     'bench_grant bench_revoke bench_set_storage bench_privileges check_storage check_threshold choose_tree_advice get_calling_role
      get_dumping_role get_toast_oid_limit list_file_systems list_horizon_holders measure_fork
      monitor_privileges quantity_send restore_footprint restore_row
      scan_privileges set_owner_id set_persistence set_threshold'),
    ('SELECT', '{}',
     'activity_store current_store definition_store experiment_store footprint_store measurement_store orphan_store past_store run_store
      cluster_store database_store snapshot_store statement_store table_threshold_store threshold_store timeline_store visit_store
      maintenance_store maintenance_store_step_id_seq
      experiment_store_experiment_id_seq run_store_run_id_seq snapshot_store_snapshot_id_seq
      current_relations database_readers database_readings databases grantable horizon_readings latest_snapshots
      load_results own_experiments own_runs privileges
      relation_alerts relation_readings retained_wal spans storage_choice')) listed (privilege, levels, names),
    regexp_split_to_table(names, '\s+') name;
COMMENT ON VIEW bench_lab.privileges IS 'Internal: the access levels that are granted each privilege on each object';

-- levels is NULL for an object that bench_lab.privileges lacks.
CREATE VIEW bench_lab.grantable AS
WITH member AS (
    SELECT classid, objid FROM pg_depend
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_bench_lab')),
object (name, privileges, object, acl) AS (
    SELECT proname::text, '{EXECUTE}'::text[], 'ROUTINE ' || oid::regprocedure::text, proacl
    FROM pg_proc JOIN member ON classid = tableoid AND objid = oid
    UNION ALL
    SELECT relname::text, '{SELECT, UPDATE}', 'TABLE ' || oid::regclass::text, relacl
    FROM pg_class JOIN member ON classid = tableoid AND objid = oid WHERE relkind <> 'c'
    UNION ALL
    SELECT nspname::text, '{USAGE}', 'SCHEMA bench_lab', nspacl FROM pg_namespace WHERE nspname = 'bench_lab')
SELECT coalesce(privilege, object.privileges[1]) AS privilege, object, acl, levels
FROM object LEFT JOIN bench_lab.privileges listed ON listed.name = object.name AND privilege = ANY (object.privileges);
COMMENT ON VIEW bench_lab.grantable IS 'Internal: the extension''s objects, with their ACLs and access levels';

CREATE FUNCTION bench_grant(role regrole, level text DEFAULT 'full') RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    object_privilege record;
BEGIN
    IF lower(trim(level)) NOT IN ('full', 'monitor', 'backup') THEN
        RAISE invalid_parameter_value USING MESSAGE = format('unknown level "%s"', level), HINT = 'Valid values are full, monitor and backup.';
    END IF;
    FOR object_privilege IN SELECT * FROM bench_lab.grantable WHERE lower(trim(level)) = ANY (levels) LOOP
        EXECUTE format('GRANT %s ON %s TO %s', object_privilege.privilege, object_privilege.object, role);
    END LOOP;
END $$;
COMMENT ON FUNCTION bench_grant IS 'Grants a role the privileges of a level: ''full'' (all features), ''monitor'' (take and read bloat snapshots) or ''backup'' (run pg_dump)';

CREATE FUNCTION bench_revoke(role regrole) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    object_privilege record;
BEGIN
    FOR object_privilege IN SELECT * FROM bench_lab.grantable WHERE levels <> '{}' LOOP
        EXECUTE format('REVOKE %s ON %s FROM %s', object_privilege.privilege, object_privilege.object, role);
    END LOOP;
END $$;
COMMENT ON FUNCTION bench_revoke IS 'Revokes the privileges granted by bench_grant()';
