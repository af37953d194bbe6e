-- Every session, prepared transaction, slot and setting that has an XID or an xmin, except this session.
-- A process without a database is a walsender with hot standby feedback, and holds back every database.
SELECT CASE WHEN datid IS NULL THEN 'standby' ELSE 'session' END AS kind,
       CASE WHEN datid IS NULL THEN coalesce(application_name, '') ELSE pid::text END AS holder,
       CASE WHEN datname <> current_database() THEN 'shared_catalogs' ELSE 'all' END AS scope,
       backend_xid AS own_xid, backend_xmin AS xmin, pid AS process_id, datid IS NOT NULL AS can_be_ended,
       datid IS NULL AS is_short_lived,
       -- Under READ COMMITTED, each statement has a new xmin.
       CASE WHEN backend_xid IS NULL AND state = 'active' THEN query_start ELSE xact_start END AS certain_since,
       xact_start AS since, pid, datname AS database, usename AS role_name, state, application_name, query
FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND coalesce(backend_xid, backend_xmin) IS NOT NULL
UNION ALL
SELECT 'prepared', gid, CASE WHEN database <> current_database() THEN 'shared_catalogs' ELSE 'all' END,
       transaction, NULL, NULL, true, false, prepared, prepared, NULL, database, owner, NULL, NULL, NULL
FROM pg_prepared_xacts
UNION ALL
-- The server ignores an invalidated slot. Before 13 there is no wal_status column.
SELECT 'slot', slot_name, held.scope, NULL, held.xmin, NULL, NOT active, active, NULL, NULL, active_pid, database, NULL,
       CASE WHEN active THEN 'active' ELSE 'inactive' END, (SELECT application_name FROM pg_stat_activity WHERE pid = active_pid), NULL
FROM pg_replication_slots slot, LATERAL (VALUES (slot.xmin, 'all'), (catalog_xmin, 'catalogs')) held (xmin, scope)
WHERE held.xmin IS NOT NULL AND to_jsonb(slot) ->> 'wal_status' IS DISTINCT FROM 'lost'
UNION ALL
SELECT 'setting', 'vacuum_defer_cleanup_age', 'all', NULL,
       (greatest(txid_snapshot_xmax(txid_current_snapshot()) - deferred, 3) % 4294967296)::text::xid,
       NULL, false, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL
FROM CAST(current_setting('vacuum_defer_cleanup_age', true) AS bigint) deferred WHERE deferred > 0 AND NOT pg_is_in_recovery()
