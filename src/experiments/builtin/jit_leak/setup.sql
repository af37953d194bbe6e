CREATE TABLE keys AS SELECT generate_series(1, :rows) AS id;
ALTER TABLE keys ADD PRIMARY KEY (id);
VACUUM ANALYZE keys;
CREATE FUNCTION compiled_functions(query text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    plan jsonb;
BEGIN
    EXECUTE 'EXPLAIN (ANALYZE, FORMAT JSON) ' || query INTO plan;
    RETURN coalesce((plan #>> '{0, JIT, Functions}')::int, 0);
EXCEPTION WHEN syntax_error THEN
    RETURN NULL;
END $$;
CREATE PROCEDURE repeat_query(query text, INOUT samples jsonb DEFAULT '[]') LANGUAGE plpgsql AS $$
DECLARE
    started timestamptz := clock_timestamp();
    first_bytes bigint;
    is_last boolean;
BEGIN
    FOR n IN 1..:executions LOOP
        EXECUTE query;
        COMMIT;
        -- The baseline follows the first execution, which loads LLVM.
        first_bytes := coalesce(first_bytes, bench_lab.private_bytes());
        is_last := bench_lab.private_bytes() - first_bytes > :ceiling_mb * 2 ^ 20 OR clock_timestamp() - started > :seconds * interval '1 s';
        IF is_last OR n = 1 OR n % greatest(:executions / 100, 1) = 0 THEN
            samples := samples || jsonb_build_object('x', n, 'resident_bytes', bench_lab.private_bytes());
        END IF;
        EXIT WHEN is_last;
    END LOOP;
END $$
