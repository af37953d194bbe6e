-- The relations of the newest bloat snapshots, each with its sizes and growth rates in up to $2 snapshots of the last $1 microseconds.
-- With $3, the relations of a partition or inheritance tree are summed, and unchanged ones are left out. $4 is the reader.
WITH recent AS (
    SELECT database_id, snapshot_id, taken_at, row_number() OVER by_time - 1 AS snapshot_index, count(*) OVER (PARTITION BY database_id) AS snapshot_count
    FROM bench_lab.snapshot_store
    WHERE taken_at >= now() - $1 * interval '1 us' AND status = 'ok'
      AND database_id IN (SELECT database_id FROM bench_lab.database_readers WHERE role_oid = $4::oid)
    WINDOW by_time AS (PARTITION BY database_id ORDER BY snapshot_id)),
-- A snapshot is sampled if it is the first at or after one of $2 evenly spaced positions.
sampled AS MATERIALIZED (
    SELECT database_id, ids, days, days::text[] AS day_texts FROM (
        SELECT database_id, array_agg(snapshot_id ORDER BY snapshot_id) AS ids,
               array_agg(round(extract(epoch FROM taken_at - now())::numeric / 86400, 11)::float8 ORDER BY snapshot_id) AS days
        FROM recent
        WHERE snapshot_index = 0 OR snapshot_index * ($2 - 1) / greatest(snapshot_count - 1, 1) > (snapshot_index - 1) * ($2 - 1) / greatest(snapshot_count - 1, 1)
        GROUP BY 1) arrays),
point AS NOT MATERIALIZED (
    SELECT database_id, series, root_name, size_bytes, coalesce(reclaimable_bytes + held_bytes, 0) AS bloat_bytes, days, day_texts,
           generate_series(width_bucket(first_snapshot - 1, ids) + 1, width_bucket(last_snapshot, ids)) AS point_index
    FROM bench_lab.spans JOIN sampled USING (database_id)
    WHERE last_snapshot >= (SELECT min(ids[1]) FROM sampled) AND size_bytes IS NOT NULL
      AND (NOT $3 OR root_name IS NOT NULL
           OR series IN (SELECT series FROM bench_lab.past_store WHERE last_snapshot >= (SELECT min(ids[1]) FROM sampled)))),
summed AS (
    SELECT series, size_bytes, bloat_bytes, point_index, days[point_index] AS day, day_texts[point_index] AS day_text
    FROM point WHERE NOT $3 OR root_name IS NULL
    UNION ALL
    SELECT first_series, sum(size_bytes)::bigint, sum(bloat_bytes)::bigint, point_index, min(days[point_index]), min(day_texts[point_index])
    FROM point JOIN (SELECT database_id, root_name, min(series) AS first_series FROM bench_lab.current_store GROUP BY 1, 2) root USING (database_id, root_name)
    WHERE $3 GROUP BY first_series, point_index)
SELECT CASE WHEN $3 THEN coalesce(root_name, relation) ELSE relation END, database, (figures).size_bytes, (figures).reclaimable_bytes,
       coalesce((figures).reclaimable_bytes + (figures).held_bytes, 0)::float8, critical::float8, size_slope, bloat_slope, points
FROM (SELECT series, regr_slope(size_bytes, day) AS size_slope, regr_slope(bloat_bytes, day) AS bloat_slope,
             string_agg(concat_ws(' ', day_text, size_bytes), ' ' ORDER BY point_index) AS points
      FROM summed GROUP BY series) size_series
JOIN bench_lab.current_store USING (series)
JOIN bench_lab.databases USING (database_id)
JOIN bench_lab.thresholds ON name = CASE WHEN is_catalog THEN 'catalog_bloat' WHEN part LIKE '%index' THEN 'index_bloat' ELSE 'table_bloat' END
WHERE (figures).size_bytes IS NOT NULL
