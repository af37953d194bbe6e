SET client_min_messages = warning;
DROP TABLE IF EXISTS many_columns, mostly_null, partitioned, long_keys, template;

SELECT format('CREATE TABLE many_columns AS SELECT n AS id, %s FROM generate_series(1, %s) n',
              string_agg(format(CASE c % 4 WHEN 0 THEN 'left(md5(n::text), 3) AS c%s' WHEN 1 THEN 'n::int2 AS c%s' ELSE 'n AS c%s' END, c), ', '), 2400 * :size)
FROM generate_series(1, 999) c \gexec
SELECT format('CREATE TABLE mostly_null AS SELECT n AS id, %s FROM generate_series(1, %s) n',
              string_agg(format('CASE WHEN (n + %s) %% 11 = 0 THEN n::%s END AS c%1$s', c, ('{text, int8, int4}'::text[])[c % 3 + 1]), ', '), 130000 * :size)
FROM generate_series(1, 40) c \gexec

CREATE TABLE partitioned (id int, note text) PARTITION BY HASH (id);
SELECT format('CREATE TABLE partitioned_%s PARTITION OF partitioned FOR VALUES WITH (MODULUS 1000, REMAINDER %1$s)', n)
FROM generate_series(0, 999) n \gexec
INSERT INTO partitioned SELECT n, md5(n::text) FROM generate_series(1, 100000 * :size) n;

CREATE TABLE long_keys (id text PRIMARY KEY, n int);
INSERT INTO long_keys SELECT repeat(md5(n::text), 12), n FROM generate_series(1, 23000 * :size) n;
CREATE TABLE template AS SELECT n AS id, md5(n::text) FROM generate_series(1, 150000 * :size) n;

ALTER TABLE many_columns ADD PRIMARY KEY (id);
ALTER TABLE mostly_null ADD PRIMARY KEY (id);
ALTER TABLE partitioned ADD PRIMARY KEY (id);
VACUUM ANALYZE;
DELETE FROM mostly_null WHERE id % 10 = 0;
