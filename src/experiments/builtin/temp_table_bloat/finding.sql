SELECT format('With the xmin horizon held back, %s logins grew pg_attribute by %s (projected: %s), and all catalogs with their indexes by %s; with an advancing horizon, by %s. '
              || 'In the first case, VACUUM then truncated %s%s.',
              :logins, pg_size_pretty(attribute_bytes), pg_size_pretty(projected_bytes), pg_size_pretty(held_bytes), pg_size_pretty(unheld_bytes),
              pg_size_pretty(given_back_bytes), CASE WHEN given_back_bytes > held_bytes THEN ', which includes pages from before the first login' END)
       || format(' Each login added %s of catalog bloat even with an advancing horizon; log_statement = ddl shows who creates such tables.', pg_size_pretty(round(unheld_bytes / :logins)))
FROM (SELECT sum(growth_bytes) FILTER (WHERE is_held AND catalog = 'pg_attribute') AS attribute_bytes,
             sum(projected_bytes) FILTER (WHERE is_held AND catalog = 'pg_attribute') AS projected_bytes,
             sum(growth_bytes + index_growth_bytes) FILTER (WHERE is_held) AS held_bytes,
             sum(growth_bytes + index_growth_bytes) FILTER (WHERE NOT is_held) AS unheld_bytes,
             sum(given_back_bytes + index_given_back_bytes) FILTER (WHERE is_held) AS given_back_bytes
      FROM (SELECT *, variant LIKE '%snapshot' AS is_held FROM bench_lab.temp_table_bloat
            WHERE experiment_id = :experiment_id AND variant LIKE 'temporary%') temporary) totals
