-- Whether the job (:1), a view or a function asks which role is running it. A trigger that does only notes who wrote.
SELECT 1 FROM (
  SELECT CAST(:1 AS text)
  UNION ALL SELECT prosrc FROM pg_proc p
    WHERE oid >= 16384 AND prorettype <> 'trigger'::regtype
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
  UNION ALL SELECT pg_get_viewdef(oid) FROM pg_class WHERE oid >= 16384 AND relkind = 'v'
) AS texts (code)
WHERE code ~* '[[:<:]](current_user|session_user|current_role|pg_has_role)[[:>:]]'
LIMIT 1
