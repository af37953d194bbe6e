CREATE FUNCTION toast_compression_audit(rel regclass DEFAULT NULL)
RETURNS TABLE (
    relation regclass, column_name text, status text, storage text, declared_method text, null_values bigint,
    inline_plain bigint, inline_compressed bigint, external_plain bigint, external_compressed bigint,
    pglz_values bigint, lz4_values bigint, raw_bytes bigint, stored_bytes bigint, compression_ratio numeric, advice text)
LANGUAGE c SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_toast_compression_audit';
COMMENT ON FUNCTION toast_compression_audit IS 'Reports the storage form and compression of the values in each TOASTable column, from their varlena headers';

CREATE FUNCTION toast_compression_trial(rel regclass, column_name text, sample float8 DEFAULT NULL, seed bigint DEFAULT NULL)
RETURNS TABLE (
    method text, available boolean, stored_bytes bigint, change_percent numeric, error_percent numeric,
    compress_ms float8, decompress_ms float8, rewrite_sql text, note text)
LANGUAGE c ROWS 3 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_toast_compression_trial';
COMMENT ON FUNCTION toast_compression_trial IS 'Estimates the stored size of a column with no compression, pglz and lz4';

CREATE FUNCTION toast_oid_usage(rel regclass DEFAULT NULL)
RETURNS TABLE (relation regclass, status text, oids_taken bigint, percent_of_limit float8, table_name regclass)
LANGUAGE c SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_toast_oid_usage';
COMMENT ON FUNCTION toast_oid_usage IS 'Returns the number of TOAST OIDs (chunk_id) in use in each TOAST relation';

CREATE FUNCTION bench_lab.get_toast_oid_limit() RETURNS float8
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'pg_bench_lab_get_toast_oid_limit';
COMMENT ON FUNCTION bench_lab.get_toast_oid_limit IS 'Internal: the number of TOAST OIDs (chunk_id) available to one TOAST relation';

CREATE FUNCTION bench_lab.uncompressed(value anyelement) RETURNS anyelement
LANGUAGE c STRICT IMMUTABLE SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_uncompressed';
COMMENT ON FUNCTION bench_lab.uncompressed IS 'Returns the value decompressed, so that storing it applies the column''s current compression method';
