-- The code that a statement can set off by naming something. `verb` is a word that must also be in the statement, or
-- in other code that it sets off. A row with no code is something that cannot be read.
WITH relation AS (
  SELECT c.oid, relname::text AS name, relkind
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE nspname !~ '^(pg_|information_schema$)' AND relkind IN ('r', 'p', 'v', 'm', 'f')
), routine AS (
  SELECT p.oid, proname::text AS name, format('%I()', proname) AS call, prosrc, prokind, provolatile, lanname,
         nspname ~ '^(pg_|information_schema$)' AS is_built_in
  FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace JOIN pg_language l ON l.oid = prolang
)
SELECT name, NULL AS verb, 'function' AS kind,
       concat(pg_get_function_arguments(oid), E';\n', coalesce(nullif(prosrc, ''), pg_get_functiondef(oid))) AS code
FROM routine WHERE NOT is_built_in AND prokind <> 'a' AND lanname IN ('sql', 'plpgsql')
UNION ALL
-- Compiled code that is not volatile is taken at its word that it changes nothing.
SELECT DISTINCT name, NULL, 'function', NULL FROM routine
WHERE CASE WHEN is_built_in OR lanname IN ('c', 'internal') THEN provolatile = 'v' ELSE lanname NOT IN ('sql', 'plpgsql') END
UNION ALL
SELECT a.name, NULL, 'aggregate', f.call
FROM pg_aggregate JOIN routine a ON a.oid = aggfnoid JOIN routine f ON f.oid IN (aggtransfn, aggfinalfn)
WHERE NOT a.is_built_in
UNION ALL
SELECT oprname::text, NULL, 'operator', f.call FROM pg_operator o JOIN routine f ON f.oid = oprcode
WHERE oprnamespace <> 'pg_catalog'::regnamespace
UNION ALL
SELECT typname::text, NULL, 'type', f.call
FROM pg_cast JOIN pg_type t ON t.oid = casttarget JOIN routine f ON f.oid = castfunc WHERE NOT f.is_built_in
UNION ALL
SELECT typname::text, NULL, 'type', concat_ws(E';\n', typdefault, typbasetype::regtype, pg_get_constraintdef(c.oid))
FROM pg_type t LEFT JOIN pg_constraint c ON contypid = t.oid WHERE typtype = 'd'
UNION ALL
SELECT r.name, NULL, 'table', quote_ident(typname)
FROM relation r JOIN pg_attribute ON attrelid = r.oid JOIN pg_type t ON t.oid = atttypid WHERE typtype = 'd'
UNION ALL
SELECT name, NULL, 'foreign table', NULL FROM relation WHERE relkind = 'f'
UNION ALL
SELECT name, NULL, 'view', pg_get_viewdef(oid) FROM relation WHERE relkind = 'v'
UNION ALL
SELECT name, 'refresh', 'view', pg_get_viewdef(oid) FROM relation WHERE relkind = 'm'
UNION ALL
SELECT r.name, NULL, 'table', pg_get_ruledef(w.oid)
FROM relation r JOIN pg_rewrite w ON ev_class = r.oid WHERE ev_type <> '1'
UNION ALL
SELECT r.name, verb, 'table', concat_ws(E';\n', f.call, substring(pg_get_triggerdef(t.oid) FROM ' WHEN (\(.*\)) EXECUTE '))
FROM relation r JOIN pg_trigger t ON tgrelid = r.oid JOIN routine f ON f.oid = tgfoid
JOIN (VALUES (4, 'insert'), (4, 'copy'), (8, 'delete'), (16, 'update'), (32, 'truncate')) AS event (bit, verb)
  ON tgtype & bit <> 0
WHERE NOT tgisinternal AND tgenabled <> 'D'
UNION ALL
SELECT r.name, NULL, 'table', pg_get_expr(adbin, adrelid) FROM relation r JOIN pg_attrdef ON adrelid = r.oid
UNION ALL
SELECT r.name, NULL, 'table', pg_get_constraintdef(c.oid)
FROM relation r JOIN pg_constraint c ON conrelid = r.oid WHERE contype = 'c'
UNION ALL
SELECT r.name, NULL, 'table', concat_ws(E';\n', pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid))
FROM relation r JOIN pg_policy ON polrelid = r.oid
UNION ALL
SELECT parent.name, verb, 'table', format('%s %I', CASE WHEN action = 'c' THEN verb ELSE 'update' END, child.name)
FROM pg_constraint JOIN relation parent ON parent.oid = confrelid JOIN relation child ON child.oid = conrelid,
  LATERAL (VALUES ('delete', confdeltype), ('update', confupdtype), ('truncate', 'c')) AS event (verb, action)
WHERE contype = 'f' AND action IN ('c', 'n', 'd')
UNION ALL
SELECT parent.name, NULL, 'table', quote_ident(child.name)
FROM pg_inherits JOIN relation parent ON parent.oid = inhparent JOIN relation child ON child.oid = inhrelid
UNION ALL
-- A row that moves to another partition is deleted and inserted.
SELECT name, 'update', 'table', 'delete insert' FROM relation WHERE relkind = 'p'
UNION ALL
SELECT word, NULL, 'event trigger', f.call
FROM pg_event_trigger JOIN routine f ON f.oid = evtfoid, unnest('{create,alter,drop,grant,revoke,refresh}'::text[]) AS word
-- What Citus's own does on the other nodes is part of the transaction.
WHERE evtenabled <> 'D' AND evtfoid IS DISTINCT FROM to_regproc('pg_catalog.citus_drop_trigger')
