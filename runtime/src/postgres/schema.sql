-- Every table and view outside the system's schemas, each as one JSON object.
WITH RECURSIVE lineage (heir, ancestor) AS (
  SELECT inhrelid, inhparent FROM pg_inherits
  UNION
  SELECT heir, inhparent FROM lineage JOIN pg_inherits ON inhrelid = ancestor
)
SELECT json_build_object(
  'oid', c.oid::bigint,
  'schema', n.nspname,
  'name', c.relname,
  'is_visible', pg_table_is_visible(c.oid),
  'view', CASE WHEN c.relkind = 'v' THEN 'CREATE VIEW v AS ' || pg_get_viewdef(c.oid) END,
  'is_foreign', EXISTS (
    SELECT FROM pg_class p WHERE p.relkind = 'f' AND p.oid IN (SELECT c.oid UNION ALL SELECT heir FROM lineage WHERE ancestor = c.oid)),
  'is_unlogged', EXISTS (
    SELECT FROM pg_class p WHERE p.relpersistence = 'u' AND p.oid IN (SELECT c.oid UNION ALL SELECT heir FROM lineage WHERE ancestor = c.oid)),
  -- The unique keys of a table do not hold across its heirs, as they do across its partitions.
  'has_heirs', c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
  'ancestors', ARRAY(SELECT ancestor::bigint FROM lineage WHERE heir = c.oid),
  'columns', ARRAY(
    SELECT json_build_object(
      'name', a.attname,
      'ty', format_type(a.atttypid, a.atttypmod),
      'category', t.typcategory,
      'collation', (SELECT nullif(collname, 'default') FROM pg_collation WHERE oid = a.attcollation),
      'not_null', a.attnotnull,
      'default', pg_get_expr(d.adbin, d.adrelid),
      'is_identity', a.attidentity <> '',
      'is_generated', a.attgenerated <> '')
    FROM pg_attribute a
    JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum),
  'indexes', ARRAY(
    SELECT json_build_object(
      'name', x.relname,
      'unique', i.indisunique,
      'primary', i.indisprimary,
      'is_deferrable', NOT i.indimmediate,
      'is_partial', i.indpred IS NOT NULL OR x.relam <> (SELECT oid FROM pg_am WHERE amname = 'btree'),
      'expressions', concat(pg_get_expr(i.indexprs, c.oid), ' ', pg_get_expr(i.indpred, c.oid)),
      'parts', ARRAY(
        SELECT json_build_object(
          'name', (SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = i.indkey[k]),
          'descending', i.indoption[k] & 1 = 1,
          'is_usual', i.indoption[k] IN (0, 3) AND (SELECT opcdefault FROM pg_opclass WHERE oid = i.indclass[k]),
          'collation', (SELECT nullif(collname, 'default') FROM pg_collation WHERE oid = i.indcollation[k]))
        FROM generate_series(0, i.indnkeyatts - 1) AS k
        ORDER BY k))
    FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
    WHERE i.indrelid = c.oid AND i.indisvalid
    ORDER BY x.relname),
  'keys', ARRAY(
    SELECT json_build_object(
      'parent', k.confrelid::bigint,
      'on_delete', k.confdeltype,
      'on_update', k.confupdtype,
      'columns', ARRAY(
        SELECT attname FROM unnest(k.conkey) WITH ORDINALITY AS u (number, place)
        JOIN pg_attribute ON attrelid = k.conrelid AND attnum = number ORDER BY place),
      'parent_columns', ARRAY(
        SELECT attname FROM unnest(k.confkey) WITH ORDINALITY AS u (number, place)
        JOIN pg_attribute ON attrelid = k.confrelid AND attnum = number ORDER BY place))
    FROM pg_constraint k
    WHERE k.conrelid = c.oid AND k.contype = 'f' AND (k.conparentid = 0 OR NOT c.relispartition)
    ORDER BY k.conname),
  'routines', ARRAY(
    SELECT to_json(routine) FROM (
      SELECT 'trigger `' || tgname || '`' AS name, proname::text AS function, tgtype & 1 = 0 AS is_per_statement,
        tgtype & 4 > 0 AS on_insert, tgtype & 16 > 0 AS on_update, tgtype & 8 > 0 AS on_delete
      FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
      WHERE NOT tgisinternal AND tgenabled <> 'D' AND tgrelid IN (SELECT c.oid UNION ALL SELECT heir FROM lineage WHERE ancestor = c.oid)
      UNION
      SELECT 'rule `' || rulename || '`', NULL, true, ev_type = '3', ev_type = '2', ev_type = '4'
      FROM pg_rewrite WHERE ev_class = c.oid AND ev_type <> '1'
      ORDER BY 1) AS routine))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
ORDER BY n.nspname, c.relname
