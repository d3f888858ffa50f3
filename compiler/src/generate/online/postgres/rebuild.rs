//! A rebuild on PostgreSQL. All that refers to a table does so by its id, so the switch makes each such thing anew. It then
//! drops the old table with no `CASCADE`, which fails if anything has been overlooked.

use super::definition::{column_definition, column_settings, create_index, index_body};
use super::{NewForeignKey, Sequences, conflict_query, ident, string};
use crate::catalog::description::{ConstraintKind, DescribedIndex, Relation, TableDescription};
use crate::catalog::key::Key;
use crate::generate::ChunkedStep;
use crate::generate::online::change_log::LogTables;
use crate::generate::online::{
    Build, Locator, NewIndex, ObjectKind, OnlineChange, OwnNames, RowMapping, Switch, TableCopy,
};

/// The triggers that log a row's new key, and its old one.
const CAPTURES: [&str; 2] = ["capture", "captureold"];

pub(crate) struct Rebuild<'a> {
    pub old: &'a TableDescription,
    /// Its foreign keys are apart.
    pub new: TableDescription,
    pub foreign_keys: Vec<NewForeignKey>,
    pub sequences: Sequences,
    /// Each partition of the new table, with the statement that makes it.
    pub partitions: Vec<(Relation, String)>,
    /// They end the switch.
    pub last_statements: Vec<String>,
    /// Whether the new table has columns of rowmill's own that hold the old row key, until the switch.
    pub has_key_columns: bool,
}

impl Rebuild<'_> {
    pub fn generate(self, mapping: RowMapping, step: ChunkedStep) -> OnlineChange {
        let table = mapping.keyed.table.clone();
        let names = mapping.names.clone();
        let Locator::SameKey(key) = &mapping.locator else { unreachable!("only SQLite has a map of keys") };
        let mut objects = LogTables::new(&names, key).objects().to_vec();
        objects.extend([names.object(ObjectKind::Table, "new"), names.object(ObjectKind::Function, "capture")]);
        objects.push(names.object(ObjectKind::Index, "key"));
        objects.extend(self.sequences.objects.clone());
        let version_query = format!(
            "SELECT string_agg(concat_ws(' ', c.oid, relfilenode, g.xmin, tgenabled), ' ' ORDER BY tgname) FROM pg_catalog.pg_class c \
             JOIN pg_catalog.pg_trigger g ON tgrelid = c.oid AND tgname IN ({}) WHERE c.oid = to_regclass({})",
            CAPTURES.map(|role| string(&names.name(role))).join(", "),
            string(&table.sql())
        );
        OnlineChange {
            way: "The table is rebuilt.",
            conflict_query: conflict_query(&table),
            objects,
            create: [self.create_table(&names, key), self.sequences.create.clone(), mapping.create_tables()].concat(),
            attach: capture(&names, &table.sql(), &mapping.keyed.row_key),
            version_query: Some(version_query),
            builds: self.builds(&names, key),
            switch: self.switch(&Relation::of(&table), &names, key),
            copy: Some(TableCopy {
                step,
                log: mapping.change_log(),
                mapping,
                partitions: self
                    .partitions
                    .into_iter()
                    .map(|(partition, _)| (partition.schema, partition.name))
                    .collect(),
            }),
            table,
        }
    }

    fn create_table(&self, names: &OwnNames, key: &Key) -> Vec<String> {
        let copy = names.sql("new");
        let mut entries: Vec<_> = self.new.columns.iter().map(column_definition).collect();
        if self.has_key_columns {
            entries.push(key.definitions());
        }
        let checks = self.new.constraints.iter().filter(|check| check.kind == ConstraintKind::Check && check.is_valid);
        entries.extend(checks.map(|check| format!("CONSTRAINT {} {}", ident(&check.name), check.definition)));
        let options = format!("{} {}", self.new.partitioning.as_deref().unwrap_or_default(), self.new.storage);
        let create = format!("CREATE TABLE {copy} (\n  {}\n) {}", entries.join(",\n  "), options.trim());
        let partitions = self.partitions.iter().map(|(_, create)| create.clone()).collect();
        [vec![create.trim_end().to_owned()], column_settings(&copy, &self.new), partitions].concat()
    }

    /// Whether an index is made by adding its constraint, since that cannot take over one that is there.
    fn comes_with_constraint(&self, index: &DescribedIndex) -> bool {
        self.new.constraint_of(index).is_some_and(|constraint| {
            constraint.kind == ConstraintKind::Exclusion
                || self.new.partitioning.is_some()
                || !index_body(index).starts_with("USING btree")
        })
    }

    fn indexes(&self) -> impl Iterator<Item = (String, &DescribedIndex)> {
        self.new.indexes.iter().enumerate().map(|(position, index)| (format!("index{}", position + 1), index))
    }

    fn builds(&self, names: &OwnNames, key: &Key) -> Vec<Build> {
        let copy = names.sql("new");
        let mut side_by_side = Vec::new();
        let mut builds = Vec::new();
        for (role, index) in self.indexes() {
            let tablespace = self.old.index(&index.name).and_then(|old| old.tablespace_name.as_ref());
            let mut statements =
                Vec::from_iter(tablespace.map(|name| format!("SET LOCAL default_tablespace = {}", string(name))));
            statements.push(match self.new.constraint_of(index).filter(|_| self.comes_with_constraint(index)) {
                Some(constraint) => {
                    format!("ALTER TABLE {copy} ADD CONSTRAINT {} {}", names.ident(&role), constraint.definition)
                }
                None => create_index(index, "", &names.ident(&role), &copy),
            });
            let new_index = NewIndex { name: names.sql(&role), statements };
            // These lock the table, or make up names for its partitions' indexes.
            if self.comes_with_constraint(index) || self.new.partitioning.is_some() {
                builds.push(Build::Indexes(vec![new_index]));
            } else {
                side_by_side.push(new_index);
            }
        }
        let key_names: Vec<_> = key.names().map(str::to_owned).collect();
        if !self.new.indexes.iter().any(|index| index.leading_columns.starts_with(&key_names)) {
            let unique = if self.new.partitioning.is_some() { "" } else { "UNIQUE " };
            let create = format!("CREATE {unique}INDEX {} ON {copy} ({})", names.ident("key"), key.columns(""));
            side_by_side.push(NewIndex { name: names.sql("key"), statements: vec![create] });
        }
        builds.extend([Build::Indexes(side_by_side), Build::Scan(format!("ANALYZE {copy}"))]);
        builds
    }

    fn switch(&self, table: &Relation, names: &OwnNames, key: &Key) -> Switch {
        let name = table.sql();
        let copy = names.sql("new");
        let mut leftovers = Vec::new();
        let mut statements = Vec::new();
        for key in &self.old.referring_keys {
            statements.push(format!("ALTER TABLE {} DROP CONSTRAINT {}", key.table.sql(), ident(&key.name)));
        }
        if self.has_key_columns {
            statements.extend(key.names().map(|column| format!("ALTER TABLE {copy} DROP COLUMN {column}")));
        }
        statements.push(format!("ALTER TABLE {name} RENAME TO {}", names.ident("old")));
        statements.push(format!("ALTER TABLE {copy} RENAME TO {}", ident(&table.name)));
        let owned = std::iter::once(table).chain(self.partitions.iter().map(|(partition, _)| partition));
        statements.extend(owned.map(|table| format!("ALTER TABLE {} OWNER TO {}", table.sql(), self.old.owner)));
        statements.extend(self.sequences.switch.clone());
        // A view may group by the primary key alone, and so needs that before it is made anew.
        for index in &self.old.indexes {
            let role = format!("old{}", statements.len());
            statements.push(format!("ALTER INDEX {} RENAME TO {}", table.sibling(&index.name), names.ident(&role)));
        }
        statements.extend(self.indexes().map(|(role, index)| self.take_name(table, names, &role, index)));
        statements.extend(self.old.repointing.clone());
        statements.push(format!("DROP TABLE {}", names.sql("old")));

        let unchecked = self.new.constraints.iter().filter(|constraint| !constraint.is_valid);
        statements.extend(unchecked.map(|constraint| table.add_constraint(&constraint.name, &constraint.definition)));
        statements.extend(self.add_foreign_keys(table, &mut leftovers));
        for key in &self.old.referring_keys {
            statements.push(key.table.add_unchecked(&key.name, &key.definition, key.is_valid, &mut leftovers));
        }
        statements.extend(self.attachments());
        statements.extend(guard_against_old_snapshots(names, &name));
        leftovers.push(names.object(ObjectKind::Function, "guard"));
        statements.extend(self.last_statements.clone());
        Switch {
            own_locks: vec![format!("LOCK TABLE {copy}")],
            locks: [self.old.locks.clone(), vec![format!("LOCK TABLE {name}")]].concat(),
            description: Some(self.old.text.clone()),
            statements,
            leftovers,
        }
    }

    /// A partitioned table takes no key unchecked, so each partition gets its own, which the table's takes over later.
    fn add_foreign_keys(&self, table: &Relation, leftovers: &mut Vec<super::OwnObject>) -> Vec<String> {
        let mut statements = Vec::new();
        for key in &self.foreign_keys {
            if self.new.partitioning.is_none() {
                statements.push(table.add_unchecked(&key.name, &key.definition, key.is_valid, leftovers));
                continue;
            }
            let leaves =
                self.partitions.iter().filter(|(_, create)| !create.to_ascii_uppercase().contains("PARTITION BY"));
            for (leaf, _) in leaves {
                statements.push(leaf.add_unchecked(&key.name, &key.definition, key.is_valid, leftovers));
            }
            leftovers.push(table.constraint(ObjectKind::PartitionedKey, &key.name));
        }
        statements
    }

    fn take_name(&self, table: &Relation, names: &OwnNames, role: &str, index: &DescribedIndex) -> String {
        let prepared = names.ident(role);
        match self.new.constraint_of(index) {
            Some(constraint) if !self.comes_with_constraint(index) => {
                let kind = if constraint.kind == ConstraintKind::PrimaryKey { "PRIMARY KEY" } else { "UNIQUE" };
                table.add_constraint(&index.name, &format!("{kind} USING INDEX {prepared}{}", constraint.deferral))
            }
            // Its constraint is renamed with it.
            _ => format!("ALTER INDEX {} RENAME TO {}", names.sql(role), ident(&index.name)),
        }
    }

    fn attachments(&self) -> impl Iterator<Item = String> {
        let has_object = |name: &String| {
            self.new.index(name).is_some()
                || self.new.constraints.iter().any(|constraint| constraint.name == *name)
                || (self.new.partitioning.is_none() && self.foreign_keys.iter().any(|key| key.name == *name))
        };
        let attachments = self.old.attachments.iter().filter(move |attachment| {
            attachment.column.as_ref().is_none_or(|name| self.new.column(name).is_some())
                && attachment.object.as_ref().is_none_or(has_object)
        });
        attachments.map(|attachment| attachment.sql.clone())
    }
}

/// The keys are logged by the triggers' conditions, which are never true. Unlike a function's text, a condition follows a
/// column that is renamed, and keeps its type from being changed, so that no write can come to fail.
///
/// The function has its owner's rights, since the application's role has none on the log. The triggers also fire under
/// `session_replication_role = replica`. `TRUNCATE` changes the table's version instead.
fn capture(names: &OwnNames, table: &str, row_key: &Key) -> Vec<String> {
    let function = names.sql("capture");
    let types: Vec<_> = row_key.parts.iter().map(|part| part.column.declared_type.as_str()).collect();
    let arguments: Vec<_> = (1..=types.len()).map(|number| format!("${number}")).collect();
    let body = format!("BEGIN INSERT INTO {} VALUES ({}); RETURN false; END", names.sql("log"), arguments.join(", "));
    let mut statements = vec![
        format!(
            "CREATE FUNCTION {function}({}) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER\nSET search_path = pg_catalog, pg_temp AS {}",
            types.join(", "),
            string(&body)
        ),
        format!("GRANT EXECUTE ON FUNCTION {function} TO PUBLIC"),
    ];
    for (role, events, row) in [(CAPTURES[0], "INSERT OR UPDATE", "NEW."), (CAPTURES[1], "UPDATE OR DELETE", "OLD.")] {
        let trigger = names.ident(role);
        statements.push(format!(
            "CREATE TRIGGER {trigger} AFTER {events} ON {table} FOR EACH ROW\n\
             WHEN ({function}({})) EXECUTE FUNCTION pg_catalog.suppress_redundant_updates_trigger()",
            row_key.columns(row)
        ));
        statements.push(format!("ALTER TABLE {table} ENABLE ALWAYS TRIGGER {trigger}"));
    }
    statements
}

/// A transaction whose snapshot is older than the switch may lack rows of the new table, and a write of its would miss them.
/// It gets the error with which it is to be tried again. Such a snapshot also has the table under its earlier name.
fn guard_against_old_snapshots(names: &OwnNames, table: &str) -> [String; 2] {
    let function = names.sql("guard");
    let body = "\nBEGIN\n  IF NOT EXISTS (SELECT FROM pg_class WHERE oid = TG_RELID AND relname = TG_TABLE_NAME) THEN\n    \
                RAISE serialization_failure USING MESSAGE = $$could not serialize access, since the table has been rebuilt$$;\n  \
                END IF;\n  RETURN NULL;\nEND";
    [
        format!(
            "CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS {}",
            string(body)
        ),
        format!(
            "CREATE TRIGGER {} BEFORE INSERT OR UPDATE OR DELETE ON {table} FOR EACH STATEMENT\n\
             WHEN (pg_catalog.current_setting('transaction_isolation') <> 'read committed') EXECUTE FUNCTION {function}()",
            names.ident("guard")
        ),
    ]
}
