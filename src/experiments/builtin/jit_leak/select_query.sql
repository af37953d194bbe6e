SELECT coalesce(:query, 'SELECT (SELECT count(*) FROM keys b WHERE b.id = a.id), (SELECT count(*) FROM keys c WHERE c.id = a.id + 1) '
                        || 'FROM keys a WHERE a.id <= 10') AS statement
