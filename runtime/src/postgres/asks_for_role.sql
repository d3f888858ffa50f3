-- Whether the job (:1), a view, a function or a default asks which role is running it.
SELECT 1 FROM (
  SELECT CAST(:1 AS text)
  UNION ALL SELECT prosrc FROM pg_proc p
    WHERE oid >= 16384
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
  UNION ALL SELECT pg_get_viewdef(oid) FROM pg_class WHERE oid >= 16384 AND relkind = 'v'
  UNION ALL SELECT regexp_replace(pg_get_expr(adbin, adrelid), '[[:<:]]USER[[:>:]]', 'current_user') FROM pg_attrdef
) AS texts (code)
WHERE code ~* '[[:<:]](current_user|session_user|current_role|pg_has_role)[[:>:]]'
LIMIT 1
