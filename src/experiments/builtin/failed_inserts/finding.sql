SELECT format('%s failed inserts left %s dead tuples, consumed %s transaction IDs and wrote %s of WAL; with the unique indexes created first, %s. ',
              :attempts, plain.dead_tuples, plain.xids, pg_size_pretty(plain.wal_bytes), pg_size_pretty(first.wal_bytes))
       || (SELECT format('For %s rows, the index tuple counts after deduplication were (in parentheses, with the unique indexes created first): %s. ', :rows,
                         string_agg(format('%s %s (%s)', left(key, -length('_entries')), value, to_jsonb(first) ->> key), ', ' ORDER BY key))
           FROM jsonb_each_text(to_jsonb(plain)) WHERE key LIKE '%_entries')
       || format(CASE WHEN do_nothing.dead_tuples < plain.dead_tuples / 2.0 THEN 'Use ON CONFLICT DO NOTHING: it' ELSE 'ON CONFLICT DO NOTHING' END
                 || ' left %s dead tuples, though it still consumed %s sequence values and %s transaction IDs, because nextval assigns one whenever it writes WAL.',
                 do_nothing.dead_tuples, do_nothing.sequence_values, do_nothing.xids)
FROM bench_lab.failed_inserts plain JOIN bench_lab.failed_inserts first USING (experiment_id)
     JOIN bench_lab.failed_inserts do_nothing USING (experiment_id)
WHERE experiment_id = :experiment_id
  AND (plain.variant, first.variant, do_nothing.variant) = ('plain', 'unique_indexes_first', 'on_conflict')
