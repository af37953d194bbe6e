CREATE FUNCTION lo_census()
RETURNS TABLE (
    owner regrole, objects bigint, empty_objects bigint, logical_bytes bigint, stored_bytes bigint,
    distinct_acls bigint, comments bigint)
LANGUAGE c ROWS 10 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_lo_census';
COMMENT ON FUNCTION lo_census IS 'Returns the number and size of large objects per owner';

CREATE FUNCTION lo_dump_estimate()
RETURNS TABLE (pg_dump_version int, toc_entries bigint, memory_bytes bigint, directory_files bigint)
LANGUAGE c ROWS 3 SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_lo_dump_estimate';
COMMENT ON FUNCTION lo_dump_estimate IS 'Estimates the TOC entries, memory and files that each pg_dump version requires for the large objects';

CREATE FUNCTION lo_orphans(search text DEFAULT 'all', exclude text[] DEFAULT NULL)
RETURNS TABLE (loid oid, owner regrole, bytes bigint, verdict text, seen_in text)
LANGUAGE c SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_lo_orphans';
COMMENT ON FUNCTION lo_orphans IS 'Lists the large objects that no value of type oid references; deletes nothing';

CREATE FUNCTION lo_dangling_references(exclude text[] DEFAULT NULL)
RETURNS TABLE (relation regclass, column_name text, loid oid)
LANGUAGE c SUPPORT bench_lab.scan_privileges AS 'MODULE_PATHNAME', 'pg_bench_lab_lo_dangling_references';
COMMENT ON FUNCTION lo_dangling_references IS 'Lists the values of type oid that reference no existing large object';

-- loid is bigint, because vacuumlo treats any oid column as a reference. Not dumped, so a restore restarts the min_age period.
CREATE TABLE bench_lab.orphan_store (
    loid bigint PRIMARY KEY, version bigint NOT NULL, bytes bigint NOT NULL,
    found_at timestamptz NOT NULL, checked_at timestamptz NOT NULL, is_orphan boolean NOT NULL);
COMMENT ON TABLE bench_lab.orphan_store IS 'Internal: orphaned large objects found by unlink_orphaned_large_objects(), with the time of first detection';

CREATE PROCEDURE unlink_orphaned_large_objects(
    min_age interval DEFAULT '1 day', search text DEFAULT 'all', exclude text[] DEFAULT NULL,
    INOUT candidate_count bigint DEFAULT NULL, INOUT unlinked_count bigint DEFAULT NULL, INOUT unlinked_bytes bigint DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_bench_lab_unlink_orphaned_large_objects';
COMMENT ON PROCEDURE unlink_orphaned_large_objects IS 'Records the currently orphaned large objects, and unlinks those that were also orphaned in a call at least min_age ago';
