\set id random(1, greatest(:rows, 1))
SELECT pg_column_size(doc -> :key) FROM :name WHERE id = :id
