-- Only overrides are stored, so that a restore does not conflict with the defaults.
CREATE TABLE bench_lab.threshold_store (name text PRIMARY KEY, warning float8, critical float8, min_percent float8);
COMMENT ON TABLE bench_lab.threshold_store IS 'Internal: user overrides of the default alert thresholds';

CREATE VIEW bench_lab.thresholds AS
SELECT name, kind, coalesce(overrides.warning, defaults.warning)::numeric::bench_lab.quantity AS warning,
       coalesce(overrides.critical, defaults.critical)::numeric::bench_lab.quantity AS critical,
       unit, coalesce(overrides.min_percent, defaults.min_percent)::numeric AS min_percent, measures
FROM (VALUES
    ('catalog_bloat', 'catalog_bloat', 8388608::float8, 1073741824::float8, 'bytes', 30::float8, 'reclaimable and not yet removable space of a system catalog and its indexes'),
    ('catalog_truncation', 'catalog_truncation', 8388608, 1073741824, 'bytes', NULL, 'trailing empty pages of a system catalog'),
    ('table_bloat', 'table_bloat', 33554432, 10737418240, 'bytes', 30, 'reclaimable space of a table or TOAST relation'),
    ('index_bloat', 'index_bloat', 33554432, 10737418240, 'bytes', 40, 'reclaimable space of an index'),
    ('horizon_time', 'horizon', 3600, 21600, 'seconds', NULL, 'duration of the transaction that holds back the xmin horizon'),
    ('horizon_xids', 'horizon', 5000000, 100000000, 'transactions', NULL, 'age of the xmin horizon'),
    ('horizon_held', 'horizon', 33554432, 10737418240, 'bytes', NULL, 'space of tuples that are dead but not yet removable because of the xmin horizon'),
    ('failed_inserts', 'failed_inserts', 1048576, 1073741824, 'bytes', 5, 'dead tuples from failed inserts in a table or TOAST relation'),
    ('large_object_count', 'large_objects', 10000, 1000000, 'objects', NULL, 'growth in the number of large objects in the last 7 days'),
    ('large_object_bytes', 'large_objects', 268435456, 107374182400, 'bytes', NULL, 'growth in the size of large objects in the last 7 days'),
    ('toast_oids', 'toast_oids', 50, 75, 'percent', NULL, 'TOAST OIDs (chunk_id) in use in a TOAST relation'),
    ('xid_age', 'xid_age', 500000000, 1200000000, 'transactions', NULL, 'highest transaction ID or multixact ID age of any database (wraparound)'),
    ('multixact_members', 'multixact_members', 50, 75, 'percent', NULL, 'multixact member space in use in the cluster'),
    ('invalid_index', 'invalid_index', 1, 10737418240, 'bytes', NULL, 'size of an invalid index that no session is building'),
    ('orphaned_files', 'orphaned_files', 8388608, 10737418240, 'bytes', NULL, 'files in a database that belong to no relation'),
    ('retained_wal', 'retained_wal', 268435456, 10737418240, 'bytes', NULL, 'WAL retained by a replication slot or for archiving; above max_wal_size too unless the holder is stalled'),
    ('disk_full', 'disk_full', 14, 3, 'days', NULL, 'time until a file system of the cluster is full'),
    ('wraparound', 'wraparound', 30, 7, 'days', NULL, 'time until transaction ID wraparound, once the age is 20% above autovacuum_freeze_max_age'),
    ('schedule', 'schedule', 7200, 86400, 'seconds', NULL, 'time since the last bloat snapshot, if over twice the longest of the last 10 intervals'))
    defaults (name, kind, warning, critical, unit, min_percent, measures)
LEFT JOIN bench_lab.threshold_store overrides USING (name);
COMMENT ON VIEW bench_lab.thresholds IS 'Alert thresholds for bloat_alerts(). UPDATE warning, critical or min_percent; NULL restores the default';

CREATE FUNCTION bench_lab.check_threshold(name text, unit text, warning numeric, critical numeric, min_percent numeric) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    max_value numeric := CASE unit WHEN 'percent' THEN 100 ELSE 1e15 END;
BEGIN
    IF NOT (least(warning, critical) > 0 AND greatest(warning, critical) <= max_value
            AND CASE unit WHEN 'days' THEN critical <= warning ELSE warning <= critical END) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('threshold "%s" is out of range: warning %s, critical %s', name, warning, critical),
            HINT = format('Specify values in %s, with 0 < %s <= %s.', unit,
                          CASE unit WHEN 'days' THEN 'critical <= warning' ELSE 'warning <= critical' END, max_value);
    ELSIF min_percent NOT BETWEEN 0 AND 100 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('min_percent of threshold "%s" is out of range: %s', name, min_percent),
            HINT = 'Valid values are between 0 and 100.';
    END IF;
END $$;
COMMENT ON FUNCTION bench_lab.check_threshold IS 'Internal: raises an error unless the values of a threshold are in range';

CREATE FUNCTION bench_lab.set_threshold() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (NEW.name, NEW.kind, NEW.unit, NEW.measures) IS DISTINCT FROM (OLD.name, OLD.kind, OLD.unit, OLD.measures)
       OR (OLD.min_percent IS NULL AND NEW.min_percent IS NOT NULL) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('cannot update a read-only column of threshold "%s"', OLD.name),
            HINT = 'Only warning, critical and a non-null min_percent can be updated.';
    END IF;
    PERFORM bench_lab.check_storage();
    INSERT INTO bench_lab.threshold_store VALUES (NEW.name, NEW.warning, NEW.critical, NEW.min_percent)
    ON CONFLICT (name) DO UPDATE SET (warning, critical, min_percent) = (excluded.warning, excluded.critical, excluded.min_percent);
    SELECT * INTO NEW FROM bench_lab.thresholds WHERE name = OLD.name;
    PERFORM bench_lab.check_threshold(NEW.name, NEW.unit, NEW.warning, NEW.critical, NEW.min_percent);
    RETURN NEW;
END $$;
COMMENT ON FUNCTION bench_lab.set_threshold IS 'Internal: validates and stores an UPDATE of bench_lab.thresholds';
CREATE TRIGGER set_threshold INSTEAD OF UPDATE ON bench_lab.thresholds FOR EACH ROW EXECUTE FUNCTION bench_lab.set_threshold();

-- database is empty for this database, and name is empty for a mute of all alerts.
CREATE TABLE bench_lab.table_threshold_store (
    database text, table_name text, name text, warning float8, critical float8, min_percent float8, muted_until timestamptz,
    PRIMARY KEY (database, table_name, name));
COMMENT ON TABLE bench_lab.table_threshold_store IS 'Internal: base table of bench_lab.table_thresholds';

CREATE VIEW bench_lab.table_thresholds WITH (security_barrier) AS
SELECT reader.database, table_name, nullif(name, '') AS name, warning::numeric, critical::numeric, min_percent::numeric, muted_until
FROM bench_lab.table_threshold_store stored
JOIN bench_lab.database_readers reader ON stored.database = CASE database_id WHEN 0 THEN '' ELSE reader.database END AND role_name = current_user
WHERE coalesce(warning, critical, min_percent) IS NOT NULL OR muted_until > now();
COMMENT ON VIEW bench_lab.table_thresholds IS 'The thresholds and mutes that set_alert_threshold() and mute_alerts() have set for single tables';

CREATE FUNCTION set_alert_threshold(
    table_name text, name text, warning bench_lab.quantity DEFAULT NULL, critical bench_lab.quantity DEFAULT NULL,
    min_percent float8 DEFAULT NULL, database text DEFAULT NULL)
RETURNS void
LANGUAGE c SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_set_alert_threshold';
COMMENT ON FUNCTION set_alert_threshold IS 'Overrides a threshold of bench_lab.thresholds for one table with its indexes and partitions; NULL restores the common value';

CREATE FUNCTION mute_alerts(table_name text, duration interval DEFAULT NULL, name text DEFAULT NULL, database text DEFAULT NULL)
RETURNS timestamptz
LANGUAGE c SUPPORT bench_lab.bench_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_mute_alerts';
COMMENT ON FUNCTION mute_alerts IS 'Mutes the alerts of one table with its indexes and partitions, for a duration or indefinitely, and returns until when; a duration of 0 unmutes them';
