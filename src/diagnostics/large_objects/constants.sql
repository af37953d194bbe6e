-- The constants in user-defined views, rules, defaults and functions. They are read from the stored node trees, because
-- pg_get_viewdef and pg_get_expr would wait for table locks. Numbers in a function body are matched in prosrc.
WITH definition (catalog, oid, tree, source) AS (
    SELECT 'pg_class'::regclass, ev_class, concat(ev_qual, ev_action), NULL FROM pg_rewrite WHERE oid >= 16384
    UNION ALL
    SELECT tableoid, oid, adbin::text, NULL FROM pg_attrdef WHERE oid >= 16384
    UNION ALL
    SELECT tableoid, oid, typdefaultbin::text, NULL FROM pg_type WHERE oid >= 16384 AND typdefaultbin IS NOT NULL
    UNION ALL
    SELECT tableoid, oid, concat(proargdefaults, to_jsonb(pg_proc) ->> 'prosqlbody'), prosrc FROM pg_proc WHERE oid >= 16384),
users AS MATERIALIZED (
    SELECT * FROM definition WHERE NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (catalog::oid, oid, 'e'))),
constant (catalog, oid, type_oid, byte_count, value) AS (
    SELECT catalog, oid, parts[1]::oid, parts[2]::int, parts[3]
    FROM users, regexp_matches(tree, ':consttype (\d+) [^{}[]*:constvalue (\d+) \[([^]]*)\]', 'g') parts
    UNION ALL
    SELECT catalog, oid, NULL, NULL, parts[1] FROM users, regexp_matches(source, '\d+', 'g') parts)
SELECT pg_describe_object(catalog, oid, 0) AS description, type_oid, byte_count, value
FROM (SELECT DISTINCT ON (type_oid, value) * FROM constant WHERE type_oid IS DISTINCT FROM 'regclass'::regtype::oid
      ORDER BY type_oid, value, oid) first
