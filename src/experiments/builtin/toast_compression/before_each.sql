SELECT 'documents_' || :variant AS documents_table,
       CASE :variant WHEN 'none' THEN 'STORAGE EXTERNAL' WHEN 'lz4' THEN 'COMPRESSION lz4'
            WHEN 'pglz' THEN CASE WHEN :version >= 140000 THEN 'COMPRESSION pglz' ELSE 'STORAGE EXTENDED' END END AS setting
