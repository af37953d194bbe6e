SELECT least(:clients, greatest(:max_clients, 1)) AS capped_clients, CASE WHEN :transactions = 0 THEN :seconds END AS duration,
       ceil(nullif(:transactions, 0) / least(:clients, greatest(:max_clients, 1))::numeric) AS transactions_per_client,
       '{"synchronous_commit": "off"}'::jsonb || CASE WHEN current_setting('is_superuser')::bool
           THEN '{"wal_compression": "on", "track_io_timing": "on"}' ELSE '{}' END::jsonb AS settings
