SELECT jsonb_object_agg(catalog || metric, value) AS each_catalog
FROM :lab.tuples_per_page_projection(:logins, :footprint) projected JOIN bench_lab.footprints USING (catalog),
     LATERAL (VALUES ('.rows_per_login', net_rows), ('.projected_bytes', pages * 8192),
                     ('.projected_index_bytes', projected.index_bytes)) metrics (metric, value)
WHERE name = :footprint
