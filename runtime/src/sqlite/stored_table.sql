-- The ordinary table :1 of the main file, or that of the index :1, as the JSON of a `StoredTable`.
WITH own AS (
  SELECT name, sql FROM sqlite_master
  WHERE type = 'table' AND rootpage > 0
    AND name = (SELECT tbl_name FROM sqlite_master WHERE name = :1 COLLATE NOCASE AND rootpage > 0)
),
indexes AS MATERIALIZED (
  SELECT list.origin, stored.rowid AS place, json_object(
    'name', list.name,
    'definition', stored.sql,
    'is_unique', json(iif(list."unique", 'true', 'false')),
    'entry', json((
      SELECT json_group_array(json_object(
        'column', name,
        'descending', json(iif("desc", 'true', 'false')),
        'collation', coll,
        'is_declared', json(iif(key, 'true', 'false'))))
      FROM pragma_index_xinfo(list.name, 'main')))) AS description
  FROM own, pragma_index_list(own.name, 'main') AS list
  LEFT JOIN sqlite_master AS stored ON stored.type = 'index' AND stored.name = list.name
)
SELECT json_object(
  'name', name,
  'definition', sql,
  'columns', json((
    SELECT json_group_array(json_object('name', name, 'not_null', json(iif("notnull", 'true', 'false'))))
    FROM pragma_table_xinfo(own.name, 'main'))),
  -- The key of a table with no rowid has no b-tree of its own.
  'clustered_key', json((SELECT description FROM indexes WHERE place IS NULL)),
  'indexes', json((
    SELECT json_group_array(json(description)) FROM (SELECT * FROM indexes WHERE place IS NOT NULL ORDER BY place))),
  'triggers', json((
    SELECT json_group_array(sql) FROM sqlite_master WHERE type = 'trigger' AND tbl_name = own.name COLLATE NOCASE)),
  -- Any other primary key has an index.
  'integer_key', (
    SELECT name FROM pragma_table_xinfo(own.name, 'main')
    WHERE pk AND NOT EXISTS (SELECT 1 FROM indexes WHERE origin = 'pk')))
FROM own
