# shellcheck shell=bash
# toast_compression_audit against equivalent SQL, which requires PostgreSQL 14 or later.

sql <<'SQL'
CREATE TABLE four AS
SELECT n AS id, md5(n::text) AS a, repeat('b', CASE WHEN n % 100 = 0 THEN 5000 ELSE n % 60 END) AS b,
       jsonb_build_object('n', n) AS c, CASE WHEN n % 3 > 0 THEN ARRAY[n, n] END AS d
FROM generate_series(1, 1000000) n;
CREATE TABLE documents AS
SELECT (SELECT jsonb_object_agg('key' || i, md5((n + i % 20)::text)) FROM generate_series(1, 220) i) AS doc
FROM generate_series(1, 20000) n;
VACUUM ANALYZE four, documents;
SQL

aggregates=$(for column in a b c d; do
    echo "count($column), sum(pg_column_size($column)), count(*) FILTER (WHERE pg_column_compression($column) = 'pglz'),"
done)
[ "$MAJOR" -lt 14 ] || compare_queries "audit, 1,000,000 rows of 4 columns : pg_column_size etc." 3 \
    "SELECT * FROM toast_compression_audit('four')" "SELECT $aggregates count(*) FROM four"
compare_queries "audit, 200 MB of jsonb : a cast to text" 20 \
    "SELECT * FROM toast_compression_audit('documents')" "SELECT sum(octet_length(doc::text)) FROM documents" 3
