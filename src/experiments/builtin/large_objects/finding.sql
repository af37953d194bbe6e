SELECT format('For %s large objects, %s. ', max(objects), string_agg(
              format('pg_dump %s took %s ms and %s of memory (estimated %s) for %s TOC entries, and in the directory format %s ms for %s files',
                     custom.pg_dump_version, custom.ms, pg_size_pretty(custom.memory_bytes), pg_size_pretty(custom.estimated_memory_bytes),
                     custom.toc_entries, directory.ms, directory.files), '; ' ORDER BY custom.pg_dump_version))
       || CASE WHEN max(custom.toc_entries) FILTER (WHERE custom.pg_dump_version >= 17)
                    < min(custom.toc_entries) FILTER (WHERE custom.pg_dump_version < 17) / 2
               THEN 'Dump with pg_dump 17 or later, which groups large objects into fewer TOC entries. '
               WHEN count(*) = 1 THEN 'Only one pg_dump executable ran, so no versions are compared; the parameter pg_dump accepts a list. '
               ELSE '' END
       || format('Dropping the referencing table left %s orphaned large objects.', max(custom.orphans))
FROM bench_lab.large_objects custom JOIN bench_lab.large_objects directory USING (experiment_id, program, objects)
WHERE experiment_id = :experiment_id AND (custom.format, directory.format) = ('custom', 'directory')
  AND objects = (SELECT max(x) FROM bench_lab.measurements WHERE experiment_id = :experiment_id)
