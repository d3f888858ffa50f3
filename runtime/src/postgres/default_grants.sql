-- Takes back what default privileges have granted on the tables and views of the schema :1 that are like :2.
SELECT DISTINCT format('REVOKE ALL ON %I.%I FROM %s CASCADE', n.nspname, c.relname,
  CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END)
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_default_acl d ON d.defaclrole = c.relowner AND d.defaclnamespace IN (0, n.oid) AND d.defaclobjtype = 'r'
CROSS JOIN aclexplode(d.defaclacl) AS granted
WHERE n.nspname = :1 AND c.relname::text LIKE :2 AND c.relkind IN ('r', 'p', 'v') AND granted.grantee <> c.relowner
  AND pg_has_role(c.relowner, 'USAGE')
