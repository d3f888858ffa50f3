-- The functions that the rules may need, each as one JSON object with the ways to reach it. Of the server's own and
-- of extensions, those are left out that can only compute a value from their arguments.
-- An oid below 16384 is that of something built in.
WITH candidate AS (
  SELECT p.oid AS id, p.*, nspname, lanname, extname
  FROM pg_proc p
  JOIN pg_namespace n ON n.oid = pronamespace
  JOIN pg_language l ON l.oid = prolang
  LEFT JOIN pg_depend d ON d.classid = 'pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e'
  LEFT JOIN pg_extension e ON e.oid = d.refobjid
  WHERE prokind <> 'a' AND nspname !~ '^pg_(toast_)?temp_'
)
SELECT json_build_object(
  'oid', id::bigint,
  'schema', nspname,
  'name', proname,
  'is_visible', nspname = ANY (current_schemas(true)),
  'is_builtin', id < 16384,
  'extension', extname,
  'language', lanname,
  'volatility', provolatile,
  'returns_nothing', prorettype = 'void'::regtype,
  'source', CASE WHEN lanname NOT IN ('c', 'internal') THEN prosrc END,
  -- A body in the standard's form is stored parsed, and printed only as part of the whole definition.
  'definition', CASE WHEN lanname = 'sql' AND prosrc = '' THEN pg_get_functiondef(id) END,
  'parameters', pronargs,
  'optional_parameters', pronargdefaults,
  'is_variadic', provariadic <> 0,
  'defaults', pg_get_expr(proargdefaults, 0),
  'has_time_type', ARRAY(SELECT oid FROM pg_type WHERE typcategory = 'D') && (coalesce(proallargtypes, proargtypes::oid[]) || prorettype),
  'search_path', (SELECT substr(setting, length('search_path=') + 1) FROM unnest(proconfig) AS setting WHERE setting LIKE 'search\_path=%'),
  'operators', CASE WHEN id < 16384 THEN '{}' ELSE ARRAY(SELECT DISTINCT oprname::text FROM pg_operator WHERE oprcode = id) END,
  'aggregates', CASE WHEN id < 16384 THEN '{}' ELSE ARRAY(
    SELECT DISTINCT a.proname::text FROM pg_aggregate JOIN pg_proc a ON a.oid = aggfnoid
    WHERE id IN (aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn)) END,
  'casts', CASE WHEN id < 16384 THEN '{}' ELSE ARRAY(
    SELECT json_build_object(
      'from', format_type(castsource, NULL), 'to', format_type(casttarget, NULL),
      'is_implicit', castcontext <> 'e', 'is_to_builtin', casttarget < 16384)
    FROM pg_cast WHERE castfunc = id) END)
FROM candidate
WHERE prorettype = 'trigger'::regtype
  OR provolatile = 'v'
  OR (id >= 16384 AND (provolatile = 's' OR extname IS NULL))
ORDER BY nspname, proname, id
