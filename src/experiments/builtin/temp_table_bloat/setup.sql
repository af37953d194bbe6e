CREATE SEQUENCE progress;
CREATE VIEW sizes AS
SELECT relname::text, pg_relation_size(oid) AS heap, pg_indexes_size(oid) AS indexes FROM pg_class
WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind = 'r' AND NOT relisshared;
CREATE PROCEDURE wait_for_progress(expected_value bigint) LANGUAGE plpgsql AS $$ BEGIN
    WHILE coalesce(pg_sequence_last_value('progress'), 0) < expected_value LOOP PERFORM pg_sleep(0.01); END LOOP;
END $$
