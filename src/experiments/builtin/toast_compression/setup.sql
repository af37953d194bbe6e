CREATE TABLE source (id bigserial, doc jsonb);
\if :version >= 140000
ALTER TABLE source ALTER doc SET COMPRESSION pglz;
\endif
SELECT set_config('bench_lab.documents', coalesce(:own_documents, $$
    SELECT jsonb_build_object(
        'id', n, 'type', (ARRAY['PushEvent', 'IssuesEvent', 'WatchEvent'])[1 + n % 3], 'repo', 'owner/' || md5((n % 500)::text),
        'actor', jsonb_build_object('login', 'user' || n % 900, 'url', 'https://api.example.com/users/user' || n % 900),
        'payload', (SELECT jsonb_agg(jsonb_build_object(
                        'sha', md5(n || '.' || i), 'message', 'Fix the handling of case ' || (n * i) % 997 || ' in the parser',
                        'url', 'https://api.example.com/repos/owner/commits/' || md5(n || '.' || i), 'author', 'user' || (n + i) % 900))
                    FROM generate_series(1, CASE WHEN n % 3 = 0 THEN 40 + n % 90 ELSE 1 + n % 14 END) i),
        'created_at', timestamp '2020-01-01' + n * interval '1 s')
    FROM generate_series(1::bigint, :documents) n$$), false);
DO $$ BEGIN EXECUTE 'INSERT INTO source (doc) ' || current_setting('bench_lab.documents'); END $$;
-- jsonb sorts its keys by length, then bytewise.
SELECT keys[1] AS start_key, keys[(cardinality(keys) + 1) / 2] AS middle_key, keys[cardinality(keys)] AS end_key,
       (SELECT count(*) FROM source) AS loaded, (SELECT min(value::int) FROM jsonb_array_elements_text(:clients)) AS fewest_clients,
       CASE :driver WHEN 'workers' THEN :max_workers ELSE :max_clients END AS most_clients,
       CASE :driver WHEN 'workers' THEN :max_workers_reason ELSE :max_clients_reason END AS most_clients_reason
FROM (SELECT array_agg(quote_literal(key)) FROM jsonb_object_keys(coalesce((SELECT doc FROM source LIMIT 1), '{"": 0}')) key) found (keys)
