SELECT max(value::int) AS most FROM jsonb_array_elements_text(:tables) \gset
DO $$ BEGIN FOR n IN 1..:most LOOP EXECUTE format('CREATE TABLE t%s (id int, total int)', n); COMMIT; END LOOP; END $$;
SELECT :most AS most
