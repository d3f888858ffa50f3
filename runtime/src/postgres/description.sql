-- The table :1 as the JSON of a `TableDescription`. A catalog's row is read as JSON where older servers lack a column.
WITH own AS (
  SELECT c.oid AS id, c.*, format('%I.%I', CASE relpersistence WHEN 't' THEN 'pg_temp' ELSE nspname END, relname) AS sql
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass(:1)
),
own_column AS (SELECT a.* FROM pg_attribute a, own WHERE attrelid = own.id AND attnum > 0 AND NOT attisdropped),
own_constraint AS (
  SELECT k.* FROM pg_constraint k, own
  WHERE conrelid = own.id AND conname !~ '^rowmill_'
    -- A key to a partitioned table has a copy for each partition.
    AND NOT EXISTS (SELECT FROM pg_constraint whole WHERE whole.oid = k.conparentid AND whole.conrelid = own.id)
),
own_index AS (
  SELECT i.*, x.relname, x.relam, x.reltablespace, x.relispartition, x.oid::regclass::text AS sql
  FROM pg_index i JOIN pg_class x ON x.oid = indexrelid, own
  WHERE indrelid = own.id AND indisvalid AND x.relname !~ '^rowmill_'
),
own_trigger AS (SELECT g.* FROM pg_trigger g, own WHERE tgrelid = own.id AND NOT tgisinternal AND tgname !~ '^rowmill_'),
own_sequence AS (
  SELECT refobjsubid AS attnum, deptype, s.*, c.relname, c.relacl, c.oid::regclass::text AS sql
  FROM own JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = own.id AND classid = 'pg_class'::regclass
  JOIN pg_sequence s ON seqrelid = objid JOIN pg_class c ON c.oid = objid
  WHERE deptype IN ('a', 'i')
),
referring_key AS (
  SELECT k.*, nspname, child.relname, child.relkind
  FROM own JOIN pg_constraint k ON confrelid = own.id AND conrelid <> own.id AND contype = 'f' AND conname !~ '^rowmill_'
  JOIN pg_class child ON child.oid = conrelid JOIN pg_namespace n ON n.oid = child.relnamespace
),
dependent AS (
  SELECT DISTINCT classid, objid, refobjsubid FROM pg_depend, own WHERE refclassid = 'pg_class'::regclass AND refobjid = own.id
    AND NOT (classid = 'pg_trigger'::regclass AND objid IN (SELECT oid FROM pg_trigger WHERE tgrelid = own.id AND tgname ~ '^rowmill_'))
),
other_rule AS (
  SELECT r.oid AS rule, ev_type, c.* FROM own, pg_rewrite r JOIN pg_class c ON c.oid = ev_class
  WHERE ev_class <> own.id AND r.oid IN (SELECT objid FROM dependent WHERE classid = 'pg_rewrite'::regclass)
),
policy AS (
  SELECT p.*, concat(
    ' USING (' || pg_get_expr(polqual, polrelid) || ')', ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')') AS conditions
  FROM pg_policy p, own WHERE polrelid = own.id OR p.oid IN (SELECT objid FROM dependent WHERE classid = 'pg_policy'::regclass)
),
-- Each list of privileges, with the words for what it is on.
privileges (target, columns, column_name, acl) AS (
  SELECT 'TABLE ' || sql, '', NULL::name, relacl FROM own
  UNION ALL SELECT 'TABLE ' || sql, format(' (%I)', attname), attname, attacl FROM own, own_column
  UNION ALL SELECT 'SEQUENCE ' || sql, '', attname, relacl FROM own_sequence JOIN own_column USING (attnum) WHERE deptype = 'i'
),
granted AS (
  SELECT target, columns, column_name, place, item.*
  FROM privileges, unnest(acl) WITH ORDINALITY AS listed (entry, place), aclexplode(ARRAY[entry]) AS item
),
comment (target, column_name, object_name, class, id, part) AS (
  SELECT 'TABLE ' || sql, NULL::name, NULL::name, 'pg_class'::regclass, id, 0 FROM own
  UNION ALL SELECT format('COLUMN %s.%I', sql, attname), attname, NULL, 'pg_class'::regclass, id, attnum FROM own, own_column
  UNION ALL SELECT 'INDEX ' || sql, NULL, relname, 'pg_class'::regclass, indexrelid, 0 FROM own_index
  UNION ALL SELECT 'SEQUENCE ' || sql, attname, NULL, 'pg_class'::regclass, seqrelid, 0
    FROM own_sequence JOIN own_column USING (attnum) WHERE deptype = 'i'
  UNION ALL SELECT format('CONSTRAINT %I ON %s', conname, sql), CASE contype WHEN 'n' THEN (SELECT attname FROM own_column WHERE attnum = conkey[1]) END,
    CASE WHEN contype NOT IN ('n', 't') THEN conname END, 'pg_constraint'::regclass, k.oid, 0 FROM own, own_constraint k
  UNION ALL SELECT format('CONSTRAINT %I ON %s', conname, conrelid::regclass), NULL, NULL, 'pg_constraint'::regclass, oid, 0 FROM referring_key
  UNION ALL SELECT format('TRIGGER %I ON %s', tgname, sql), NULL, NULL, 'pg_trigger'::regclass, g.oid, 0 FROM own, own_trigger g
  UNION ALL SELECT format('POLICY %I ON %s', polname, sql), NULL, NULL, 'pg_policy'::regclass, p.oid, 0 FROM own JOIN policy p ON polrelid = id
  UNION ALL SELECT format('RULE %I ON %s', rulename, sql), NULL, NULL, 'pg_rewrite'::regclass, r.oid, 0 FROM own JOIN pg_rewrite r ON ev_class = id
  UNION ALL SELECT format('STATISTICS %s.%I', stxnamespace::regnamespace, stxname), NULL, NULL, 'pg_statistic_ext'::regclass, s.oid, 0
    FROM own JOIN pg_statistic_ext s ON stxrelid = id
),
firing (mode, words) AS (VALUES ('D'::"char", 'DISABLE'), ('R', 'ENABLE REPLICA'), ('A', 'ENABLE ALWAYS')),
attachment (stage, place, statement, column_name, object_name) AS (
  SELECT 1, 0::bigint, pg_get_triggerdef(oid), NULL::name, NULL::name FROM own_trigger
  UNION ALL SELECT 1, 0, rtrim(pg_get_ruledef(r.oid), ';'), NULL, NULL FROM own JOIN pg_rewrite r ON ev_class = id
  UNION ALL SELECT 1, 0, pg_get_statisticsobjdef(s.oid), NULL, NULL FROM own JOIN pg_statistic_ext s ON stxrelid = id
  UNION ALL SELECT 1, 0, format('CREATE POLICY %I ON %s AS %s FOR %s TO %s%s', polname, sql,
      CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
      CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
      (SELECT string_agg(CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END, ', ') FROM unnest(polroles) AS role),
      conditions), NULL, NULL
    FROM own JOIN policy ON polrelid = id
  UNION ALL SELECT 2, 0, format('ALTER TABLE %s %s TRIGGER %I', sql, words, tgname), NULL, NULL FROM own, own_trigger JOIN firing ON mode = tgenabled
  UNION ALL SELECT 2, 0, format('ALTER TABLE %s %s RULE %I', sql, words, rulename), NULL, NULL
    FROM own JOIN pg_rewrite ON ev_class = id JOIN firing ON mode = ev_enabled
  UNION ALL SELECT 2, 0, format('ALTER STATISTICS %s.%I %s', stxnamespace::regnamespace, stxname, action), NULL, NULL
    FROM own JOIN pg_statistic_ext ON stxrelid = id,
      unnest(ARRAY['OWNER TO ' || stxowner::regrole, 'SET STATISTICS ' || nullif(stxstattarget, -1)]) AS action
    WHERE action IS NOT NULL
  UNION ALL SELECT 2, 0, format('ALTER TABLE %s %s', sql, action), NULL, NULL
    FROM own, unnest(ARRAY[
      CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
      CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
      CASE relreplident WHEN 'f' THEN 'REPLICA IDENTITY FULL' WHEN 'n' THEN 'REPLICA IDENTITY NOTHING' END]) AS action
    WHERE action IS NOT NULL
  UNION ALL SELECT 2, 0, format('ALTER TABLE %s %s %I', own.sql, action, i.relname), NULL, i.relname
    FROM own, own_index i, unnest(ARRAY[
      CASE WHEN indisclustered THEN 'CLUSTER ON' END, CASE WHEN indisreplident THEN 'REPLICA IDENTITY USING INDEX' END]) AS action
    WHERE action IS NOT NULL
  UNION ALL SELECT 2, 0, format('ALTER INDEX %s ALTER COLUMN %s SET STATISTICS %s', sql, attnum, attstattarget), NULL, relname
    FROM own_index JOIN pg_attribute ON attrelid = indexrelid WHERE attstattarget >= 0
  UNION ALL SELECT 2, 0, format('ALTER PUBLICATION %I ADD TABLE ONLY %s%s%s', p.pubname, sql,
      CASE WHEN to_jsonb(r) ->> 'prattrs' IS NOT NULL THEN (
        SELECT ' (' || string_agg(quote_ident(name), ', ') || ')' FROM jsonb_array_elements_text(to_jsonb(t) -> 'attnames') AS name) END,
      ' WHERE ' || '(' || (to_jsonb(t) ->> 'rowfilter') || ')'), NULL, NULL
    FROM own JOIN pg_publication_rel r ON prrelid = id JOIN pg_publication p ON p.oid = prpubid
    LEFT JOIN pg_publication_tables t ON t.pubname = p.pubname AND format('%I.%I', schemaname, tablename) = sql
  UNION ALL SELECT 3, 0, format('REVOKE ALL ON %s FROM %s', target, relowner::regrole), column_name, NULL
    FROM own, privileges WHERE acl IS NOT NULL AND columns = ''
  UNION ALL SELECT 4, place, format('GRANT %s ON %s TO %s%s', string_agg(privilege_type || columns, ', ' ORDER BY privilege_type), target,
      CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END),
      column_name, NULL
    FROM granted GROUP BY target, column_name, place, grantee, is_grantable
  UNION ALL SELECT 5, 0, format('COMMENT ON %s IS %L', target, description), column_name, object_name
    FROM comment JOIN pg_description ON classoid = class AND objoid = id AND objsubid = part
),
obstacle (why) AS (
  SELECT 'it is partitioned' FROM own WHERE relkind = 'p'
  UNION ALL SELECT 'it is a partition of another table, or inherits from one' FROM own JOIN pg_inherits ON inhrelid = id
  UNION ALL SELECT format('%s inherits from it', inhrelid::regclass) FROM own JOIN pg_inherits ON inhparent = id WHERE relkind = 'r'
  UNION ALL SELECT 'it is made from a type' FROM own WHERE reloftype <> 0
  UNION ALL SELECT 'a subscription writes to it' FROM own JOIN pg_subscription_rel ON srrelid = id
  UNION ALL SELECT 'it has a security label' FROM own JOIN pg_seclabel ON classoid = 'pg_class'::regclass AND objoid = id
  UNION ALL SELECT 'it belongs to an extension' FROM own JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = id AND deptype = 'e'
  UNION ALL SELECT format('the materialized view %s reads it', oid::regclass) FROM other_rule WHERE relkind = 'm'
  UNION ALL SELECT format('the partitioned table %s refers to it', conrelid::regclass) FROM referring_key WHERE relkind = 'p'
  UNION ALL SELECT format('%s has granted rights on it, and is not its owner', grantor::regrole) FROM own, granted WHERE grantor <> relowner
  UNION ALL SELECT format('trigger %I of %s refers to it', tgname, tgrelid::regclass)
    FROM own JOIN pg_trigger ON tgconstrrelid = id AND tgrelid <> id AND NOT tgisinternal
  UNION ALL SELECT format('%s.%I is of the type regclass, and may hold its id, which changes', c.oid::regclass, attname)
    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
    WHERE atttypid = 'regclass'::regtype AND c.relkind = 'r' AND c.oid >= 16384 AND NOT attisdropped
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
  UNION ALL SELECT format('%s uses the type of its rows', pg_describe_object(classid, objid, objsubid))
    FROM own JOIN pg_type t ON t.oid = reltype
    JOIN pg_depend ON refclassid = 'pg_type'::regclass AND refobjid IN (t.oid, typarray) AND deptype = 'n'
    WHERE classid <> 'pg_rewrite'::regclass
)
SELECT json_build_object(
  'owner', relowner::regrole::text,
  'columns', ARRAY(
    SELECT json_build_object(
      'name', attname,
      'data_type', format_type(atttypid, atttypmod),
      'collation', CASE WHEN attcollation <> typcollation THEN attcollation::regcollation::text END,
      'default', CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, adrelid) END,
      'type_default', pg_get_expr(typdefaultbin, 0),
      'generated', CASE WHEN attgenerated <> '' THEN
        format('GENERATED ALWAYS AS (%s) %s', pg_get_expr(adbin, adrelid), CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END,
      -- From PostgreSQL 18, NOT NULL is a constraint with a name, and can be NOT VALID.
      'not_null', CASE WHEN attnotnull AND convalidated IS NOT FALSE THEN concat('CONSTRAINT ' || quote_ident(conname) || ' ', 'NOT NULL') END,
      'settings', array_remove(ARRAY[
        'SET STATISTICS ' || nullif(attstattarget, -1),
        -- Recent servers stamp each new column with `pg_attver`. It is no part of the definition, and pg_dump leaves it out too.
        (SELECT 'SET (' || string_agg(option, ', ') || ')' FROM unnest(attoptions) AS option WHERE NOT starts_with(option, 'pg_attver=')),
        'SET COMPRESSION ' || CASE to_jsonb(a) ->> 'attcompression' WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
        'SET STORAGE ' || CASE nullif(attstorage, typstorage) WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END
      ], NULL),
      'sequence', (
        SELECT json_build_object(
          'name', s.relname,
          'identity', CASE attidentity WHEN 'a' THEN 'ALWAYS' WHEN 'd' THEN 'BY DEFAULT' END,
          'data_type', seqtypid::regtype::text,
          'options', concat_ws(' ', 'START ' || seqstart, 'INCREMENT ' || seqincrement, 'CACHE ' || seqcache,
            CASE WHEN seqmin <> 1 OR seqincrement < 0 THEN 'MINVALUE ' || seqmin END,
            CASE WHEN seqmax <> CASE seqtypid WHEN 21 THEN 32767 WHEN 23 THEN 2147483647 ELSE 9223372036854775807 END OR seqincrement < 0
              THEN 'MAXVALUE ' || seqmax END,
            CASE WHEN seqcycle THEN 'CYCLE' END))
        FROM own_sequence s WHERE s.attnum = a.attnum ORDER BY deptype DESC, s.relname LIMIT 1),
      'used_by', (
        SELECT min(pg_describe_object(classid, objid, 0)) FROM dependent
        WHERE refobjsubid = a.attnum
          AND classid IN ('pg_rewrite'::regclass, 'pg_trigger'::regclass, 'pg_policy'::regclass, 'pg_proc'::regclass, 'pg_publication_rel'::regclass)))
    FROM own_column a JOIN pg_type t ON t.oid = atttypid
    LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    LEFT JOIN own_constraint ON contype = 'n' AND conkey[1] = attnum
    ORDER BY attnum),
  'constraints', ARRAY(
    SELECT json_build_object(
      'name', conname,
      'kind', contype,
      'definition', pg_get_constraintdef(oid),
      'is_valid', convalidated,
      'columns', ARRAY(SELECT attname FROM unnest(conkey) WITH ORDINALITY AS listed (attnum, place) JOIN own_column USING (attnum) ORDER BY place),
      'deferral', concat(CASE WHEN condeferrable THEN ' DEFERRABLE' END, CASE WHEN condeferred THEN ' INITIALLY DEFERRED' END))
    FROM own_constraint WHERE contype <> 't' AND NOT (contype = 'n' AND convalidated) ORDER BY conname),
  'indexes', ARRAY(
    SELECT json_build_object(
      'name', i.relname,
      'definition', pg_get_indexdef(indexrelid),
      'field_names', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = indexrelid ORDER BY attnum),
      'leading_columns', ARRAY(
        SELECT coalesce((
          SELECT attname::text FROM own_column, pg_opclass o
          WHERE attnum = indkey[k] AND attcollation = indcollation[k] AND o.oid = indclass[k] AND opcdefault), '')
        FROM generate_series(0, indnkeyatts - 1) AS k
        WHERE indpred IS NULL AND i.relam = (SELECT oid FROM pg_am WHERE amname = 'btree') ORDER BY k),
      'is_attached', i.relispartition,
      'tablespace_name', (SELECT spcname FROM pg_tablespace WHERE oid = i.reltablespace))
    FROM own_index i ORDER BY i.relname),
  'partitioning', 'PARTITION BY ' || pg_get_partkeydef(id),
  'storage', concat_ws(' ',
    (SELECT 'USING ' || quote_ident(amname) FROM pg_am WHERE oid = relam AND amname <> 'heap'),
    'WITH (' || nullif(array_to_string(
      reloptions || ARRAY(SELECT 'toast.' || option FROM pg_class toast, unnest(toast.reloptions) AS option WHERE toast.oid = own.reltoastrelid),
      ', '), '') || ')',
    (SELECT 'TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = reltablespace)),
  'leaves', ARRAY(
    SELECT json_build_object('schema', nspname, 'name', leaf.relname)
    FROM pg_partition_tree(id) JOIN pg_class leaf ON leaf.oid = relid JOIN pg_namespace n ON n.oid = leaf.relnamespace
    WHERE isleaf AND level > 0 ORDER BY nspname, leaf.relname),
  'referring_keys', ARRAY(
    SELECT json_build_object(
      'table', json_build_object('schema', nspname, 'name', k.relname),
      'name', conname,
      'definition', pg_get_constraintdef(k.oid),
      'is_valid', convalidated)
    FROM referring_key k ORDER BY nspname, k.relname, conname),
  -- LOCK TABLE of a view would lock all that it reads.
  'locks', ARRAY(
    SELECT format('ALTER VIEW %s OWNER TO %s', v.oid::regclass, v.relowner::regrole) FROM other_rule v WHERE v.relkind = 'v'
    UNION SELECT format('LOCK TABLE %s', other::regclass)
    FROM (SELECT conrelid FROM referring_key UNION SELECT confrelid FROM own_constraint WHERE contype = 'f') AS joined (other)
    WHERE other <> id AND has_table_privilege(other, 'UPDATE, DELETE, TRUNCATE')
    ORDER BY 1),
  'repointing', ARRAY(
    SELECT CASE ev_type
      WHEN '1' THEN format('CREATE OR REPLACE VIEW %s%s AS%s', v.oid::regclass,
        ' WITH (' || array_to_string(v.reloptions, ', ') || ')', rtrim(pg_get_viewdef(v.oid), ';'))
      ELSE regexp_replace(rtrim(pg_get_ruledef(rule), ';'), '^CREATE', 'CREATE OR REPLACE') END
    FROM other_rule v
    UNION SELECT format('ALTER POLICY %I ON %s%s', polname, polrelid::regclass, conditions) FROM policy WHERE polrelid <> id
    UNION SELECT pg_get_functiondef(objid) FROM dependent WHERE classid = 'pg_proc'::regclass
    ORDER BY 1),
  'attachments', ARRAY(
    SELECT json_build_object('sql', statement, 'column', column_name, 'object', object_name)
    FROM attachment ORDER BY stage, place, statement),
  'publication', (SELECT min(pubname::text) FROM pg_publication_tables WHERE format('%I.%I', schemaname, tablename) = sql),
  'obstacles', ARRAY(SELECT why FROM obstacle ORDER BY why))
FROM own
