-- Each schema that holds rowmill's records, those on the search path first.
SELECT json_build_object(
  'schema', n.nspname,
  'owner', pg_get_userbyid(c.relowner),
  'is_readable', has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),
  'is_on_path', n.nspname = ANY (current_schemas(false)),
  -- Only the owner can keep the comment up to date, so it says nothing where others can add jobs.
  'comment', CASE WHEN NOT EXISTS (SELECT FROM aclexplode(c.relacl) WHERE grantee <> c.relowner AND privilege_type = 'INSERT')
    THEN obj_description(c.oid, 'pg_class') END)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname = 'rowmill_format' AND c.relkind = 'r'
ORDER BY array_position(current_schemas(false), n.nspname), n.nspname
