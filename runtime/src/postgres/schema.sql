-- Tables and views, each as one JSON object. What rowmill has added to one is left out. The caller adds to the last condition.
WITH RECURSIVE
-- Each partition or child table, with every table above it.
lineage (descendant, ancestor) AS (
  SELECT inhrelid, inhparent FROM pg_inherits
  UNION
  SELECT descendant, inhparent FROM lineage JOIN pg_inherits ON inhrelid = ancestor
),
-- For each domain, every type that it is built on.
domain_base (domain, base) AS (
  SELECT oid, typbasetype FROM pg_type WHERE typtype = 'd'
  UNION
  SELECT domain, typbasetype FROM domain_base JOIN pg_type ON oid = base WHERE typtype = 'd'
),
-- The types that sort by other operators than a bare `<` or `=` reaches, with those operators.
custom_ordering (ty, operators) AS MATERIALIZED (
  SELECT opcintype, json_object_agg(
    (ARRAY['less', 'less_or_equal', 'equal', 'greater_or_equal', 'greater'])[amopstrategy],
    format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname))
  FROM pg_opclass
  JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = opcintype AND amoprighttype = opcintype
  JOIN pg_operator o ON o.oid = amopopr
  WHERE opcdefault AND opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')
  GROUP BY opcintype
  HAVING count(*) = 5
    AND bool_or(NOT pg_operator_is_visible(o.oid) OR oprname <> (ARRAY['<', '<=', '=', '>=', '>'])[amopstrategy])
),
-- How a trigger or a rule must be enabled to fire in this session.
firing_mode (enabled) AS (
  VALUES ('A'), (CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END)
),
-- The conditions of the policies that apply to this role.
policy AS MATERIALIZED (
  SELECT polrelid, polpermissive AS is_permissive, pg_get_expr(polqual, polrelid) AS condition,
    polcmd IN ('r', '*') AS on_select, polcmd IN ('w', '*') AS on_update
  FROM pg_policy
  WHERE polqual IS NOT NULL
    AND EXISTS (SELECT FROM unnest(polroles) AS id WHERE CASE id WHEN 0 THEN true ELSE pg_has_role(id, 'USAGE') END)
)
SELECT json_build_object(
  'oid', c.oid::bigint,
  'schema', n.nspname,
  'name', c.relname,
  'is_visible', pg_table_is_visible(c.oid),
  'view', CASE WHEN c.relkind = 'v' THEN 'CREATE VIEW v AS ' || pg_get_viewdef(c.oid) END,
  'has_view_options', c.relkind = 'v' AND c.reloptions IS NOT NULL,
  'refreshed_by', CASE WHEN c.relkind = 'm' THEN rtrim(pg_get_viewdef(c.oid), ';') END,
  'has_row_security', c.relrowsecurity,
  'row_security', CASE WHEN c.relrowsecurity AND row_security_active(c.oid) THEN json_build_object(
    'conditions', ARRAY(SELECT DISTINCT condition FROM policy WHERE polrelid = c.oid),
    -- FOR UPDATE adds the policies for UPDATE to those for SELECT.
    'locks_hide_rows', EXISTS (
      SELECT FROM policy p
      WHERE polrelid = c.oid AND CASE
        WHEN is_permissive THEN on_select AND NOT EXISTS (
          SELECT FROM policy WHERE polrelid = c.oid AND is_permissive AND on_update AND condition IN (p.condition, 'true'))
        ELSE on_update AND NOT EXISTS (
          SELECT FROM policy WHERE polrelid = c.oid AND NOT is_permissive AND on_select AND condition = p.condition)
      END)) END,
  'partition_keys', (
    SELECT string_agg(pg_get_partkeydef(partrelid), ' ') FROM pg_partitioned_table
    WHERE c.relkind = 'p' AND partrelid = ANY (c.oid || below.descendants)),
  'has_faulty_pruning', EXISTS (
    SELECT FROM pg_partitioned_table
    WHERE c.relkind = 'p' AND partrelid = ANY (c.oid || below.descendants) AND partnatts > 1 AND partdefid <> 0),
  'is_foreign', EXISTS (
    SELECT FROM pg_class p WHERE p.relkind = 'f' AND p.oid = ANY (c.oid || below.descendants)),
  'is_unlogged', EXISTS (
    SELECT FROM pg_class p WHERE p.relpersistence = 'u' AND p.oid = ANY (c.oid || below.descendants)),
  -- The unique keys of a table do not hold across its child tables, as they do across its partitions.
  'has_child_tables', c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
  'is_delete_only', has_table_privilege(c.oid, 'DELETE') AND NOT has_any_column_privilege(c.oid, 'UPDATE'),
  'is_beyond_undo', NOT pg_has_role(c.relowner, 'USAGE') AND (
    EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND tgname !~ '^rowmill_')
    OR EXISTS (
      SELECT FROM unnest('{SELECT, INSERT, UPDATE, DELETE, TRIGGER}'::text[]) AS needed WHERE NOT has_table_privilege(c.oid, needed))),
  'ancestors', coalesce(above.ancestors, '{}'),
  'columns', ARRAY(
    SELECT json_build_object(
      'name', a.attname,
      'type_name', format_type(a.atttypid, a.atttypmod),
      'category', t.typcategory,
      'collation', (SELECT nullif(collname, 'default') FROM pg_collation WHERE oid = a.attcollation),
      'collation_schema', (
        SELECT nspname FROM pg_collation k JOIN pg_namespace s ON s.oid = collnamespace
        WHERE k.oid = a.attcollation AND NOT pg_collation_is_visible(k.oid)),
      -- From PostgreSQL 18, NOT NULL can be NOT VALID, with NULLs still there.
      'not_null', a.attnotnull AND NOT EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated AND conkey[1] = a.attnum),
      'operators', (
        SELECT operators FROM custom_ordering
        WHERE ty = t.oid OR (t.typtype = 'd' AND ty IN (SELECT base FROM domain_base WHERE domain = t.oid))
        LIMIT 1),
      'default', coalesce(pg_get_expr(d.adbin, d.adrelid), pg_get_expr(t.typdefaultbin, 0)),
      'is_identity', a.attidentity <> '',
      'is_always_identity', a.attidentity = 'a',
      'is_generated', a.attgenerated <> '')
    FROM pg_attribute a
    JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum),
  'indexes', ARRAY(
    SELECT json_build_object(
      'name', x.relname,
      'unique', i.indisunique,
      'primary', i.indisprimary,
      'is_deferrable', NOT i.indimmediate,
      'is_partial', i.indpred IS NOT NULL OR x.relam <> (SELECT oid FROM pg_am WHERE amname = 'btree'),
      'expressions', concat(pg_get_expr(i.indexprs, c.oid), ' ', pg_get_expr(i.indpred, c.oid)),
      'columns', ARRAY(
        SELECT json_build_object(
          'name', (SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = i.indkey[k]),
          -- In indoption, bit 1 is DESC and bit 2 is NULLS FIRST.
          'descending', i.indoption[k] & 1 = 1,
          'has_default_order', i.indoption[k] IN (0, 3) AND (SELECT opcdefault FROM pg_opclass WHERE oid = i.indclass[k]),
          'collation', (SELECT nullif(collname, 'default') FROM pg_collation WHERE oid = i.indcollation[k]))
        FROM generate_series(0, i.indnkeyatts - 1) AS k
        ORDER BY k))
    FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
    WHERE i.indrelid = c.oid AND i.indisvalid AND x.relname !~ '^rowmill_'
    ORDER BY x.relname),
  'foreign_keys', ARRAY(
    SELECT json_build_object(
      'name', k.conname,
      'parent', k.confrelid::bigint,
      'is_inherited', k.conparentid <> 0,
      -- A key is enforced by triggers. From PostgreSQL 18 it may be NOT ENFORCED, and have none.
      'is_enforced', coalesce(to_jsonb(k) ->> 'conenforced', 'true')::boolean AND (
        SELECT coalesce(bool_or(tgenabled::text IN (TABLE firing_mode)), current_setting('session_replication_role') <> 'replica')
        FROM pg_trigger WHERE tgconstraint = k.oid),
      'on_delete', k.confdeltype,
      'on_update', k.confupdtype,
      'columns', ARRAY(
        SELECT attname FROM unnest(k.conkey) WITH ORDINALITY AS u (number, ordinal)
        JOIN pg_attribute ON attrelid = k.conrelid AND attnum = number ORDER BY ordinal),
      'parent_columns', ARRAY(
        SELECT attname FROM unnest(k.confkey) WITH ORDINALITY AS u (number, ordinal)
        JOIN pg_attribute ON attrelid = k.confrelid AND attnum = number ORDER BY ordinal))
    FROM pg_constraint k
    WHERE k.conrelid = c.oid AND k.contype = 'f' AND k.conname !~ '^rowmill_'
      -- A partition's copy of its parent's key is left out. A copy for a partition of the table referred to is not.
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE oid = k.conparentid AND conrelid <> c.oid)
    ORDER BY k.conname),
  'unvalidated_constraints', ARRAY(
    SELECT json_build_object(
      'name', conname, 'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)))
    FROM pg_constraint k
    WHERE conrelid = ANY (c.oid || below.descendants) AND NOT convalidated AND conname !~ '^rowmill_'
      AND coalesce(to_jsonb(k) ->> 'conenforced', 'true')::boolean),
  'idle_triggers', ARRAY(
    SELECT tgname FROM pg_trigger
    WHERE tgrelid = ANY (c.oid || below.descendants)
      AND NOT (tgisinternal AND tgfoid < 16384) AND tgenabled <> 'D' AND tgenabled::text NOT IN (TABLE firing_mode)),
  'routines', ARRAY(
    SELECT to_json(routine) FROM (
      SELECT tgname::text AS name, tgfoid::bigint AS function, encode(tgargs, 'hex') AS arguments,
        CASE WHEN tgqual IS NOT NULL THEN substring(pg_get_triggerdef(g.oid) FROM ' FOR EACH \w+ WHEN (.*) EXECUTE ') END AS condition,
        NULL AS rule,
        tgtype & 1 = 0 AS is_per_statement,
        coalesce(tgoldtable, tgnewtable) IS NOT NULL AS has_transition_table,
        tgtype & 2 > 0 AS is_before,
        tgtype & 4 > 0 AS on_insert,
        tgtype & 16 > 0 AS on_update,
        tgtype & 8 > 0 AS on_delete,
        tgtype & 32 > 0 AS on_truncate,
        ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = tgrelid AND attnum = ANY (tgattr) ORDER BY 1) AS update_of
      FROM pg_trigger g
      -- Up to PostgreSQL 14, a partition's copy of a trigger counts as internal, as those of constraints do.
      -- An oid below 16384 is that of something built in.
      WHERE NOT (tgisinternal AND tgfoid < 16384 AND tgconstraint <> 0) AND tgenabled::text IN (TABLE firing_mode)
        AND tgrelid = ANY (c.oid || below.descendants) AND tgname !~ '^rowmill_'
        -- This one is only how Citus empties the shards.
        AND tgfoid IS DISTINCT FROM to_regproc('pg_catalog.citus_truncate_trigger')
      UNION
      SELECT rulename, NULL, '', NULL, pg_get_ruledef(r.oid), true, false, false, ev_type = '3', ev_type = '2', ev_type = '4', false, '{}'
      FROM pg_rewrite r WHERE ev_class = c.oid AND ev_type <> '1' AND ev_enabled::text IN (TABLE firing_mode)
      ORDER BY 1) AS routine))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN (SELECT ancestor, array_agg(descendant) AS descendants FROM lineage GROUP BY ancestor) AS below ON below.ancestor = c.oid
LEFT JOIN (SELECT descendant, array_agg(ancestor::bigint) AS ancestors FROM lineage GROUP BY descendant) AS above ON above.descendant = c.oid
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
