-- Gives the new table :2 the grants and the row security of the table :1, with no policy.
WITH source AS (SELECT * FROM pg_class WHERE oid = to_regclass(:1))
SELECT format('GRANT %s ON %s TO %s', string_agg(DISTINCT privilege_type, ', '), CAST(:2 AS text),
  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
FROM source, aclexplode(coalesce(relacl, acldefault('r', relowner)))
WHERE has_schema_privilege(CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END, relnamespace, 'USAGE')
GROUP BY grantee
UNION ALL
SELECT format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', CAST(:2 AS text)) FROM source WHERE relrowsecurity
