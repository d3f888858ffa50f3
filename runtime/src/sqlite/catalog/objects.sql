-- The user's tables, indexes, views and triggers, in an order in which they can be made again.
-- Virtual tables come first, since they make their own shadow tables.
SELECT name, sql
FROM sqlite_master
WHERE sql IS NOT NULL
  AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
  AND name NOT LIKE 'rowmill\_%' ESCAPE '\'
ORDER BY sql NOT LIKE 'CREATE VIRTUAL%', type <> 'table', type = 'trigger', rowid
