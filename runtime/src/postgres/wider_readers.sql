-- The roles that may read rows in the table :2 or in one of its partitions, and may not read the same rows in the table
-- :1, each with that table. Whoever has the rights of the role that is moving the rows could read them anyway.
WITH policy AS (
  SELECT r.oid AS role, polrelid, polpermissive, pg_get_expr(polqual, polrelid) AS condition
  FROM pg_policy, pg_roles r
  WHERE polcmd IN ('r', '*') AND polqual IS NOT NULL
    AND EXISTS (SELECT FROM unnest(polroles) AS named WHERE CASE named WHEN 0 THEN true ELSE pg_has_role(r.oid, named, 'USAGE') END)
    AND polrelid IN (SELECT to_regclass(:1) UNION SELECT to_regclass(:2) UNION SELECT relid FROM pg_partition_tree(to_regclass(:2)))
)
SELECT format('%I.%I', nspname, copy.relname), quote_ident(r.rolname)
FROM pg_roles r, pg_class source, pg_class copy JOIN pg_namespace n ON n.oid = copy.relnamespace,
  LATERAL (SELECT
    source.relrowsecurity AND NOT r.rolbypassrls AND NOT pg_has_role(r.oid, source.relowner, 'USAGE') AS in_source,
    copy.relrowsecurity AND NOT r.rolbypassrls AND NOT pg_has_role(r.oid, copy.relowner, 'USAGE') AS in_copy
  ) AS is_limited
WHERE source.oid = to_regclass(:1)
  AND copy.oid IN (SELECT to_regclass(:2) UNION SELECT relid FROM pg_partition_tree(to_regclass(:2)))
  AND r.rolname !~ '^pg_' AND NOT pg_has_role(r.oid, current_user, 'USAGE')
  AND has_schema_privilege(r.oid, copy.relnamespace, 'USAGE') AND has_any_column_privilege(r.oid, copy.oid, 'SELECT')
  AND (NOT is_limited.in_copy OR EXISTS (SELECT FROM policy WHERE role = r.oid AND polrelid = copy.oid AND polpermissive))
  AND NOT (has_schema_privilege(r.oid, source.relnamespace, 'USAGE') AND has_table_privilege(r.oid, source.oid, 'SELECT')
    AND (NOT is_limited.in_source OR is_limited.in_copy AND NOT EXISTS (
      -- A policy that shows more rows in the copy, or one that hides more in the source.
      SELECT polpermissive, condition FROM policy
      WHERE role = r.oid AND polrelid = CASE WHEN polpermissive THEN copy.oid ELSE source.oid END
      EXCEPT
      SELECT polpermissive, condition FROM policy
      WHERE role = r.oid AND polrelid = CASE WHEN polpermissive THEN source.oid ELSE copy.oid END
    )))
ORDER BY 1, 2
