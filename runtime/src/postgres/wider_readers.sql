-- The roles that may read the rows of the table :2, and not all those of the table :1. Row security on :2 is taken to
-- be meant for them. Whoever has the rights of the role that is moving the rows could read them anyway.
SELECT quote_ident(r.rolname)
FROM pg_roles r, pg_class source, pg_class copy
WHERE source.oid = to_regclass(:1) AND copy.oid = to_regclass(:2)
  AND r.rolname !~ '^pg_' AND NOT pg_has_role(r.oid, current_user, 'USAGE')
  AND has_schema_privilege(r.oid, copy.relnamespace, 'USAGE') AND has_any_column_privilege(r.oid, copy.oid, 'SELECT')
  AND (NOT copy.relrowsecurity OR r.rolbypassrls OR pg_has_role(r.oid, copy.relowner, 'USAGE'))
  AND NOT (has_schema_privilege(r.oid, source.relnamespace, 'USAGE') AND has_table_privilege(r.oid, source.oid, 'SELECT')
    AND (NOT source.relrowsecurity OR r.rolbypassrls OR pg_has_role(r.oid, source.relowner, 'USAGE')))
ORDER BY 1
