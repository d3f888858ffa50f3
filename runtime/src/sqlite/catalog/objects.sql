-- The user's tables, indexes, views and triggers, with what SQLite has made for their keys.
SELECT type, name, tbl_name, sql, rootpage > 0 AS has_pages,
  type = 'index' OR name IN (SELECT name FROM pragma_table_list WHERE schema = 'main' AND wr) AS is_sorted_by_key
FROM sqlite_master
WHERE tbl_name NOT GLOB 'rowmill_*' AND name NOT GLOB 'rowmill_*' AND tbl_name NOT GLOB 'sqlite_stat*'
ORDER BY rowid
