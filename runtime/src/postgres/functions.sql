-- The text of the user's own functions, by name. Those of the system and of extensions touch none of the user's tables.
SELECT proname, string_agg(CASE WHEN prosrc <> '' THEN prosrc ELSE pg_get_functiondef(p.oid) END, E'\n;\n')
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE nspname !~ '^(pg_|information_schema$)' AND prokind IN ('f', 'p')
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
GROUP BY proname
