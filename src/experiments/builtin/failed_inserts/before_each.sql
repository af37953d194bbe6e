DROP TABLE IF EXISTS entries;
CREATE TABLE entries (id serial PRIMARY KEY, text_key text, number_key int, amount bigint, note text) WITH (autovacuum_enabled = off);
\if :unique_first
CREATE UNIQUE INDEX by_text_key ON entries (text_key);
CREATE UNIQUE INDEX by_number_key ON entries (number_key);
\endif
CREATE INDEX by_amount ON entries (amount);
CREATE INDEX by_note ON entries (note);
CREATE INDEX by_keys_and_amount ON entries (text_key, number_key, amount);
CREATE UNIQUE INDEX IF NOT EXISTS by_text_key ON entries (text_key);
CREATE UNIQUE INDEX IF NOT EXISTS by_number_key ON entries (number_key);
INSERT INTO entries (text_key, number_key, amount, note) SELECT n, n, n, n FROM generate_series(1, :rows) n;
SELECT txid_snapshot_xmax(txid_current_snapshot()) AS first_xid, pg_current_wal_insert_lsn() - '0/0' AS first_wal
