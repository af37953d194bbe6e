INSERT INTO files SELECT lo_create(0) FROM generate_series((SELECT count(*) + 1 FROM files), :x);
VACUUM ANALYZE files, pg_largeobject_metadata
