-- No built-in type accepts both '100MB' and 1e8. quantity is a numeric whose input may have a size unit.
CREATE TYPE bench_lab.quantity;
CREATE FUNCTION bench_lab.quantity_in(cstring) RETURNS bench_lab.quantity
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'pg_bench_lab_quantity_in';
CREATE FUNCTION bench_lab.quantity_out(bench_lab.quantity) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'numeric_out';
CREATE FUNCTION bench_lab.quantity_send(bench_lab.quantity) RETURNS bytea LANGUAGE internal IMMUTABLE STRICT AS 'numeric_send';
CREATE TYPE bench_lab.quantity (
    INPUT = bench_lab.quantity_in, OUTPUT = bench_lab.quantity_out, SEND = bench_lab.quantity_send, LIKE = numeric, CATEGORY = 'N');
COMMENT ON TYPE bench_lab.quantity IS 'A numeric value that also accepts a size with a unit, such as 100MB';
COMMENT ON FUNCTION bench_lab.quantity_in IS 'Internal: input function; parses a number, or a size as pg_size_bytes() does';
COMMENT ON FUNCTION bench_lab.quantity_out IS 'Internal: output function of quantity';
COMMENT ON FUNCTION bench_lab.quantity_send IS 'Internal: binary output function of quantity';

DO $$
DECLARE
    cast_spec record;
BEGIN
    FOR cast_spec IN
        SELECT source || ' AS bench_lab.quantity' AS types, CASE source WHEN 'numeric' THEN 'WITHOUT FUNCTION' ELSE 'WITH INOUT' END || ' AS IMPLICIT' AS method
        FROM unnest('{numeric, int2, int4, int8, float8, text}'::text[]) source
        UNION ALL SELECT 'bench_lab.quantity AS numeric', 'WITHOUT FUNCTION AS IMPLICIT'
        -- The cast functions of numeric would depend on the cast above, which pg_upgrade may restore later.
        UNION ALL SELECT 'bench_lab.quantity AS ' || target, 'WITH INOUT AS ASSIGNMENT'
        FROM unnest('{int4, int8, float8}'::text[]) target
    LOOP
        EXECUTE format('CREATE CAST (%s) %s', cast_spec.types, cast_spec.method);
        EXECUTE format('COMMENT ON CAST (%s) IS %L', cast_spec.types, 'Internal: cast between quantity and a built-in type');
    END LOOP;
END $$;
