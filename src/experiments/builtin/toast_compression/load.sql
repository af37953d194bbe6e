SELECT :documents_table AS name, :setting AS how, to_regclass(:documents_table) IS NULL OR :x <= :fewest_clients AS must_load \gset
\if :must_load
DROP TABLE IF EXISTS :name;
CREATE TABLE :name (id bigint PRIMARY KEY, doc jsonb);
ALTER TABLE :name ALTER doc SET :how;
INSERT INTO :name SELECT id, doc FROM source WHERE id <= 200;
SELECT pglz_values AS copied FROM :lab.toast_compression_audit(:documents_table) \gset
TRUNCATE :name;
INSERT INTO :name SELECT id, doc::text::jsonb FROM source WHERE id <= 200;
SELECT pglz_values AS converted FROM :lab.toast_compression_audit(:documents_table) \gset
TRUNCATE :name;
SELECT extract(epoch FROM clock_timestamp()) AS started \gset
INSERT INTO :name SELECT id, bench_lab.uncompressed(doc) FROM source;
SELECT 1000 * (extract(epoch FROM clock_timestamp()) - :started) AS ms \gset
VACUUM ANALYZE :name;
SELECT :ms AS load_ms, pg_table_size(:documents_table) AS size_bytes, :copied AS pglz_after_copy, :converted AS pglz_after_cast,
       100.0 * (external_plain + external_compressed) / greatest(:loaded, 1) AS external_percent
FROM :lab.toast_compression_audit(:documents_table);
\endif
