-- Updates current_store for bloat snapshot $1 from the measurements $2, and moves the replaced rows to past_store.
-- $4 is the database_id, and $5 has the relations of another database, whose series are hashes, since OIDs repeat there.
-- $3 lists the tables that were not scanned within the budget. A relation that has never been scanned gets no row.
-- A relation continues the series that has its OID, or else an ended one with its name, as after REINDEX CONCURRENTLY.
WITH live AS MATERIALIZED ({monitored}),
old AS MATERIALIZED (
    SELECT stored.*, coalesce(by_oid.relid, by_name.relid) AS successor_relid, by_oid.relid IS NOT NULL AS has_own_oid
    FROM bench_lab.current_store stored
    LEFT JOIN live by_oid ON by_oid.relid = stored.relid AND EXISTS (SELECT FROM bench_lab.visit_store WHERE database_id = $4)
    LEFT JOIN live by_name ON by_name.relation = stored.relation AND by_oid.relid IS NULL
    WHERE database_id = $4),
new AS MATERIALIZED (
    SELECT coalesce(old.series, CASE $4 WHEN 0 THEN ($1 << 32) + live.relid::bigint
                                       ELSE hashtextextended(concat_ws(' ', $1, $4, live.relid), 0) | (1::bigint << 63) END) AS series,
           live.relid, live.table_oid, live.relation, live.table_name,
           live.is_catalog, live.part, coalesce(fresh.status, CASE WHEN unreached IS NULL THEN old.status ELSE 'over_budget' END) AS status,
           CASE WHEN fresh.size_bytes IS NOT NULL
                THEN (method, size_bytes, reclaimable_bytes, held_bytes, failed_insert_bytes, items, truncatable_bytes, cause, advice,
                      coalesce(filenode, CASE $4 WHEN 0 THEN pg_relation_filenode(live.relid) END))::bench_lab.figures
                WHEN (old.relation, old.table_name) = (live.relation, live.table_name) THEN old.figures
                ELSE jsonb_populate_record(old.figures, '{{"advice": null}}') END AS figures,
           $1 AS first_snapshot, CASE WHEN fresh.size_bytes IS NOT NULL THEN fresh.held_xid ELSE old.held_xid END AS held_xid,
           $4 AS database_id, live.root_name, CASE WHEN fresh.size_bytes IS NOT NULL THEN live.file_path ELSE old.file_path END AS file_path
    FROM live
    LEFT JOIN (SELECT DISTINCT ON (successor_relid) * FROM old ORDER BY successor_relid, has_own_oid DESC) old ON successor_relid = live.relid
    LEFT JOIN (json_array_elements($2::json) chunk CROSS JOIN json_to_recordset(chunk) fresh (
        relid oid, status text, method text, size_bytes bigint, reclaimable_bytes bigint, held_bytes bigint, failed_insert_bytes bigint,
        items bigint, truncatable_bytes bigint, cause text, advice text, filenode oid, held_xid bigint)) ON fresh.relid = live.relid
    LEFT JOIN unnest($3::oid[]) unreached ON unreached = live.table_oid
    WHERE fresh.relid IS NOT NULL OR old.series IS NOT NULL),
changed AS MATERIALIZED (
    SELECT series, new.series IS NULL AS is_dropped FROM old FULL JOIN new USING (series)
    WHERE (old.relid, old.table_oid, old.relation, old.table_name, old.status, old.figures, old.held_xid, old.root_name, old.file_path)
          IS DISTINCT FROM (new.relid, new.table_oid, new.relation, new.table_name, new.status, new.figures, new.held_xid, new.root_name, new.file_path)),
dropped AS (DELETE FROM bench_lab.current_store WHERE series IN (SELECT series FROM changed WHERE is_dropped)),
stored AS (
    INSERT INTO bench_lab.current_store SELECT new.* FROM new JOIN changed USING (series)
    ON CONFLICT (series) DO UPDATE SET (relid, table_oid, relation, table_name, status, figures, first_snapshot, held_xid, root_name, file_path) =
        (excluded.relid, excluded.table_oid, excluded.relation, excluded.table_name, excluded.status, excluded.figures, $1, excluded.held_xid,
         excluded.root_name, excluded.file_path)),
replaced AS (
    INSERT INTO bench_lab.past_store
    SELECT series, first_snapshot, (SELECT coalesce(max(snapshot_id), 0) FROM bench_lab.snapshot_store WHERE database_id = $4),
           (figures).size_bytes,
           (figures).reclaimable_bytes, (figures).held_bytes, (figures).failed_insert_bytes, (figures).items,
           relid, is_catalog, relation, table_name, part, status, (figures).method, database_id, root_name
    FROM old JOIN changed USING (series)
    -- 48 bytes cover the tuple's padding, line pointer and index entry.
    RETURNING pg_column_size(past_store) + 48 AS bytes)
SELECT sum(bytes) FROM replaced
