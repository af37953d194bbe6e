# shellcheck shell=bash
# lo_census and lo_orphans on 1,000,000 large objects, of which 90% are referenced.

sql <<'SQL'
CREATE TABLE files (content oid);
DO $$ BEGIN
    FOR batch IN 1..500 LOOP
        INSERT INTO files SELECT lo_from_bytea(0, md5(n::text)::bytea) FROM generate_series(1, 2000) n;
        COMMIT;
    END LOOP;
END $$;
DELETE FROM files WHERE content::int % 10 = 0;
VACUUM ANALYZE;
SQL

compare_queries "lo_census : the same columns in SQL" 2 "SELECT * FROM lo_census()" "
    SELECT lomowner, count(*), count(*) FILTER (WHERE size IS NULL), sum(size), sum(stored), count(DISTINCT lomacl::text), count(objoid)
    FROM pg_largeobject_metadata m LEFT JOIN pg_description ON objoid = m.oid AND classoid = 'pg_largeobject'::regclass
    LEFT JOIN (SELECT loid, max(pageno * 2048::bigint + length(data)) AS size, sum(pg_column_size(data)) AS stored
               FROM pg_largeobject GROUP BY 1) sizes ON loid = m.oid GROUP BY 1" 3
report_times "lo_orphans(search => 'oid') : vacuumlo -n" 2 \
    "$(measure_elapsed_ms sql -c "SELECT * FROM lo_orphans(search => 'oid')")" "$(measure_elapsed_ms "$BIN/vacuumlo" -n "$PGDATABASE")"
