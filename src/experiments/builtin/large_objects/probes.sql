BEGIN;
DROP TABLE files;
SELECT count(*) AS left_behind FROM pg_largeobject_metadata \gset
ROLLBACK;
SELECT :left_behind AS orphans
