SELECT CASE WHEN NOT bool_or(leaks)
            THEN 'No leak was found: over the second half of the executions, no variant grew steadily by more than 1 kB per execution '
                 || 'and 1 MB in total, or 6 MB with inlining'
                 || CASE WHEN max(jit_functions) > 0 THEN format(', while JIT compiled %s functions in each.', max(jit_functions)) ELSE ', and JIT compiled nothing.' END
            ELSE format('Memory leaks: private memory grows by up to %s per execution, with %s. ', pg_size_pretty(max(growth_bytes_per_execution) FILTER (WHERE leaks)),
                        string_agg(variant, ', ' ORDER BY variant) FILTER (WHERE leaks))
                 || CASE WHEN bool_or(leaks AND variant = 'jit_off') THEN 'JIT is not the cause, so check the query.'
                         WHEN bool_or(leaks AND variant = 'no_inlining') THEN 'Set jit = off, or update the server.'
                         ELSE 'Set jit_inline_above_cost = -1, or update the server.' END END
       || format(' Private memory went %s.', string_agg(
              format('from %s to %s with %s (%s of %s executions)', pg_size_pretty(first_bytes), pg_size_pretty(last_bytes), variant, executions, :executions),
              ', ' ORDER BY variant))
       || CASE WHEN min(executions) FILTER (WHERE variant = 'inlining') < 200 AND NOT bool_or(leaks AND variant <> 'inlining')
               THEN ' Inlining frees its memory only every 100 queries, which resembles a leak below 200 executions: increase the parameters executions and seconds.' ELSE '' END
FROM bench_lab.jit_leak WHERE experiment_id = :experiment_id
