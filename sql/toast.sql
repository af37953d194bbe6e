CREATE TABLE documents (id int, body text);
INSERT INTO documents VALUES (1, NULL), (2, 'short'), (3, repeat('ab', 5000));
SELECT column_name, storage, null_values, inline_plain, inline_compressed, raw_bytes FROM toast_compression_audit('documents');
SELECT method, stored_bytes FROM toast_compression_trial('documents', 'body') WHERE method = 'none';
SELECT regexp_split_to_table(rewrite_sql, '(?<=;) ') AS rewrite_sql FROM toast_compression_trial('documents', 'body') WHERE method = 'none';

-- Invalid arguments.
SELECT toast_compression_trial('documents', 'missing');
\echo :SQLSTATE
SELECT toast_compression_trial('documents', 'id');
SELECT toast_compression_trial('documents', 'body', sample => 0);
SELECT toast_compression_trial('documents', 'body', sample => 2);
SELECT toast_compression_trial('documents', NULL);
SELECT toast_compression_audit('pg_roles');
SELECT failed_insert_report('pg_class_oid_index');
SELECT lo_orphans(search => 'everything');
SELECT lo_orphans(exclude => '{documents.missing}');
SELECT lo_orphans(exclude => '{body}');
