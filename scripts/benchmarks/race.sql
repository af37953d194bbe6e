CREATE EXTENSION pg_bench_lab;
CREATE EXTENSION pgstattuple;
CREATE EXTENSION pageinspect;
CREATE EXTENSION pg_prewarm;

CREATE FUNCTION milliseconds(query text) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    start_time timestamptz := clock_timestamp();
BEGIN
    EXECUTE query;
    RETURN 1000 * extract(epoch FROM clock_timestamp() - start_time);
END $$;

-- Round 0 is a warm-up, and is excluded from the medians.
CREATE FUNCTION race(ours text, peer text, rounds int, OUT ours_ms float8, OUT peer_ms float8) LANGUAGE sql AS $$
    WITH times AS MATERIALIZED (
        SELECT round, milliseconds(ours) AS ours_ms, milliseconds(peer) AS peer_ms FROM generate_series(0, rounds) round)
    SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY ours_ms), percentile_disc(0.5) WITHIN GROUP (ORDER BY peer_ms)
    FROM times WHERE round > 0
$$;
