-- Opens the new table :2 to those who may run the jobs whose steps are in the table :1, and gives it that one's owner.
WITH steps AS (SELECT * FROM pg_class WHERE oid = to_regclass(:1))
SELECT format('GRANT ALL ON %s TO %s', CAST(:2 AS text), CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
FROM steps, aclexplode(coalesce(relacl, acldefault('r', relowner)))
WHERE privilege_type = 'UPDATE'
UNION ALL
SELECT format('ALTER TABLE %s OWNER TO %s', CAST(:2 AS text), relowner::regrole)
FROM steps
WHERE pg_get_userbyid(relowner) <> current_user AND pg_has_role(relowner, 'USAGE')
  AND has_schema_privilege(relowner, relnamespace, 'CREATE')
