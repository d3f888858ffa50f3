-- A statement that the role may run, and that writes no row of a table of Citus's: if it can be, of one that the step writes anyway.
SELECT statement
FROM pg_catalog.pg_dist_partition
JOIN pg_catalog.pg_class c ON c.oid = logicalrelid,
LATERAL (SELECT pg_catalog.column_to_column_name(logicalrelid, partkey) WHERE partkey IS NOT NULL UNION ALL SELECT '' WHERE partkey IS NULL)
  AS distributed (by_column),
LATERAL (
  SELECT 1, format('DELETE FROM %s WHERE false', logicalrelid) WHERE has_table_privilege(c.oid, 'DELETE')
  UNION ALL
  SELECT 2, format('UPDATE %s SET %I = NULL WHERE false', logicalrelid, attname) FROM pg_catalog.pg_attribute
  WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND attidentity = '' AND attname <> by_column
    AND has_column_privilege(c.oid, attnum, 'UPDATE')
  UNION ALL
  SELECT 3, format('INSERT INTO %s (%I) OVERRIDING SYSTEM VALUE SELECT NULL WHERE false', logicalrelid, attname) FROM pg_catalog.pg_attribute
  WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND by_column IN ('', attname)
    AND has_column_privilege(c.oid, attnum, 'INSERT')
) AS ways (preference, statement)
WHERE has_schema_privilege(relnamespace, 'USAGE') AND relkind <> 'f'
ORDER BY format('%I.%I', (SELECT nspname FROM pg_catalog.pg_namespace n WHERE n.oid = relnamespace), relname) = ANY (:written) DESC,
  relispartition, c.oid, preference
LIMIT 1
