-- Odd attempts duplicate text_key, and even attempts duplicate number_key.
\set existing_key 1 + :attempt / 2 % :rows
\set text_key CASE WHEN :attempt % 2 = 1 THEN :existing_key ELSE :rows + :attempt END
\set number_key CASE WHEN :attempt % 2 = 0 THEN :existing_key ELSE :rows + :attempt END
\if :on_conflict
INSERT INTO entries (text_key, number_key, amount, note) VALUES (:text_key, :number_key, :existing_key, :existing_key) ON CONFLICT DO NOTHING;
\else
INSERT INTO entries (text_key, number_key, amount, note) VALUES (:text_key, :number_key, :existing_key, :existing_key);
\endif
