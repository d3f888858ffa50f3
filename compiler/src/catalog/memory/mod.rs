//! A [`Catalog`] for unit tests, built from DDL with no database. It describes tables as the engines' own catalogs do,
//! but compiles nothing: every statement is valid, no table is large and no query scans one.

mod routine;
mod table;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::key::append_row_key_to_indexes;
use super::{Catalog, Function, MAIN, SqlError, Table, TableScan};
use crate::dialect::Dialect;
use crate::sql::TableName;
use crate::sql::outline::{Outlined, Outliner};

const TEMP: &str = "temp";
/// PostgreSQL's default schema, which is the only one on the search path here.
const PUBLIC: &str = "public";

pub(crate) struct MemoryCatalog {
    dialect: Dialect,
    /// Each table as its own DDL describes it.
    declared: Vec<Table>,
    /// Those as they were when each open attempt began.
    before_attempts: Vec<Vec<Table>>,
    /// The same tables, with what each takes from its partitions and from the tables that it refers to.
    tables: Vec<Rc<Table>>,
    /// By their names in lower case.
    functions: HashMap<String, Vec<Arc<Function>>>,
}

impl MemoryCatalog {
    /// `ddl` is any number of statements. It panics on one that it cannot read.
    pub fn new(dialect: Dialect, ddl: &str) -> Self {
        let mut catalog = Self {
            dialect,
            declared: Vec::new(),
            before_attempts: Vec::new(),
            tables: Vec::new(),
            functions: HashMap::new(),
        };
        match dialect {
            Dialect::Sqlite => {}
            Dialect::Postgres => catalog.add_builtin_functions(),
        }
        for span in dialect.statements(ddl) {
            catalog.apply(span.of(ddl)).unwrap_or_else(|error| panic!("{}", error.message));
        }
        catalog
    }

    /// Sets what the DDL that is read here cannot say, such as a table's row security.
    pub fn edit_table(&mut self, name: &str, edit: impl FnOnce(&mut Table)) {
        let position = self.position(&TableName::bare(name)).unwrap_or_else(|| panic!("there is no table `{name}`"));
        edit(&mut self.declared[position]);
        self.link_tables();
    }

    fn default_schema(&self) -> &'static str {
        match self.dialect {
            Dialect::Sqlite => MAIN,
            Dialect::Postgres => PUBLIC,
        }
    }

    fn position(&self, name: &TableName) -> Option<usize> {
        let in_schema = |schema: &str| {
            let wanted =
                Table { dialect: self.dialect, schema: schema.into(), name: name.name.clone(), ..Table::default() };
            self.declared.iter().position(|table| *table == wanted)
        };
        match &name.schema {
            Some(schema) => in_schema(schema),
            None => in_schema(TEMP).or_else(|| in_schema(self.default_schema())),
        }
    }

    /// Reads the name of a table that must exist, and gives its position.
    fn existing_table(&self, cursor: &mut Outliner) -> Outlined<usize> {
        let name = cursor.table_name()?;
        self.position(&name).ok_or_else(|| cursor.unexpected())
    }

    /// Statements of any other kind change nothing.
    fn execute(&mut self, sql: &str) -> Outlined<()> {
        let cursor = &mut Outliner::new(self.dialect, sql);
        if cursor.eat("CREATE") {
            self.create(cursor, sql)?;
        } else if cursor.eat("DROP TABLE") || cursor.eat("DROP VIEW") {
            cursor.eat("IF EXISTS");
            if let Some(position) = self.position(&cursor.table_name()?) {
                self.declared.remove(position);
            }
        } else if cursor.eat("ALTER TABLE") {
            let position = self.existing_table(cursor)?;
            if cursor.eat("RENAME TO") {
                self.rename_table(position, cursor.name()?);
            } else if cursor.eat("ADD") {
                cursor.eat("COLUMN");
                table::add_column_or_constraint(&mut self.declared[position], cursor, sql)?;
            }
        }
        Ok(())
    }

    fn create(&mut self, cursor: &mut Outliner, sql: &str) -> Outlined<()> {
        cursor.eat("OR REPLACE");
        let is_temporary = cursor.eat("TEMP") || cursor.eat("TEMPORARY");
        let schema = if is_temporary { TEMP } else { self.default_schema() };
        if cursor.next_is(&["TABLE", "UNLOGGED", "VIEW"]) {
            self.create_table_or_view(cursor, sql, schema)
        } else if cursor.next_is(&["INDEX", "UNIQUE"]) {
            self.create_index(cursor, sql)
        } else if cursor.eat("TRIGGER") || cursor.eat("CONSTRAINT TRIGGER") {
            self.create_trigger(cursor, sql)
        } else if cursor.eat("FUNCTION") || cursor.eat("PROCEDURE") {
            self.create_function(cursor, sql)
        } else {
            Ok(())
        }
    }

    fn rename_table(&mut self, position: usize, name: String) {
        let old = self.declared[position].clone();
        for key in self.declared.iter_mut().flat_map(|table| &mut table.foreign_keys) {
            if key.refers(&old) {
                key.parent.clone_from(&name);
            }
        }
        self.declared[position].name = name;
    }

    fn link_tables(&mut self) {
        self.tables = self.declared.iter().map(|table| Rc::new(self.linked(table))).collect();
    }

    fn linked(&self, declared: &Table) -> Table {
        let mut table = declared.clone();
        for child in self.declared.iter().filter(|other| other.is_below(declared)) {
            table.routines.extend(child.routines.iter().cloned());
            table.partitioned_by.extend(child.partitioned_by.iter().cloned());
            table.has_child_tables = declared.partitioned_by.is_empty();
        }
        for key in &mut table.foreign_keys {
            if let Some(parent) = self.declared.iter().find(|parent| key.refers(parent)) {
                key.parent_ancestors.clone_from(&parent.ancestors);
            }
        }
        for index in &mut table.indexes {
            // A unique index does not cover the rows of child tables.
            index.partial |= table.has_child_tables && index.unique;
        }
        append_row_key_to_indexes(&mut table);
        table
    }
}

impl Catalog for MemoryCatalog {
    fn table(&self, name: &TableName) -> Option<Rc<Table>> {
        Some(self.tables[self.position(name)?].clone())
    }

    fn tables(&self) -> Vec<Rc<Table>> {
        self.tables.iter().filter(|table| !table.name.starts_with("rowmill_")).cloned().collect()
    }

    fn validate(&self, _sql: &str) -> Result<(), SqlError> {
        Ok(())
    }

    fn apply(&mut self, ddl: &str) -> Result<(), SqlError> {
        let executed = self.execute(ddl);
        self.link_tables();
        executed.map_err(|place| SqlError { message: format!("cannot read `{ddl}`: {place:?}"), offset: None })
    }

    fn begin_attempt(&mut self) {
        self.before_attempts.push(self.declared.clone());
    }

    fn end_attempt(&mut self, is_kept: bool) {
        if let Some(before) = self.before_attempts.pop().filter(|_| !is_kept) {
            self.declared = before;
            self.link_tables();
        }
    }

    fn end_step(&mut self) {
        self.declared.retain(|table| table.schema != TEMP);
        self.link_tables();
    }

    fn scans(&self, _sql: &str) -> Vec<TableScan> {
        Vec::new()
    }

    fn is_large(&self, _table: &Table) -> bool {
        false
    }

    fn functions(&self, name: &str) -> &[Arc<Function>] {
        self.functions.get(name).map_or(&[], Vec::as_slice)
    }

    fn is_complete(&self) -> bool {
        true
    }
}

mod tests {
    use super::*;
    use crate::base::rule::Rule;
    use crate::catalog::{FunctionBody, ReferentialAction};
    use crate::job::params::Values;

    const SHOP: &str = "
        CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT NOT NULL UNIQUE);
        CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INT REFERENCES customers ON DELETE CASCADE, cents INT);
        CREATE INDEX by_customer ON orders (customer_id DESC);
        CREATE VIEW big_orders AS SELECT *, cents / 100 AS euros FROM orders WHERE cents > 1000";

    fn table(catalog: &MemoryCatalog, name: &str) -> Rc<Table> {
        catalog.table(&TableName::bare(name)).unwrap()
    }

    /// The rules that refuse a job with these steps.
    fn refusals(dialect: Dialect, steps: &str) -> Vec<Option<Rule>> {
        let job = crate::parse(&format!("job test\n{steps}"), dialect).unwrap();
        let rendered = crate::render(&job, Values::new(), "db").unwrap();
        let checked = crate::compile(&rendered, &mut MemoryCatalog::new(dialect, SHOP), &[]);
        checked.err().unwrap_or_default().iter().map(|error| error.rule).collect()
    }

    #[test]
    fn a_job_compiles_against_it_in_both_dialects() {
        for dialect in [Dialect::Sqlite, Dialect::Postgres] {
            let safe = "step make {\n once { CREATE TABLE old (id INTEGER PRIMARY KEY, cents INT); }\n}\n\
                step copy {\n source orders by customer_id\n filter once { cents > 0 }\n\
                each chunk { INSERT INTO old SELECT id, cents FROM orders; }\n}";
            assert_eq!(refusals(dialect, safe), []);
            let renumber = "step s {\n source orders\n each chunk { UPDATE orders SET id = id + 1; }\n catch up\n}";
            assert_eq!(refusals(dialect, renumber), [Some(Rule::KeyChange)]);
        }
    }

    #[test]
    fn keys_and_views_are_described_as_the_engines_do() {
        for dialect in [Dialect::Sqlite, Dialect::Postgres] {
            let catalog = MemoryCatalog::new(dialect, SHOP);
            let orders = table(&catalog, "orders");
            assert_eq!(orders.primary_key(), ["id"]);
            assert_eq!(table(&catalog, "customers").unique_keys(), [["id"], ["email"]]);
            let index = orders.indexes.iter().find(|index| index.name == "by_customer").unwrap();
            let columns: Vec<_> =
                index.columns.iter().flatten().map(|key| (key.name.as_str(), key.descending)).collect();
            assert_eq!(columns, [("customer_id", true), ("id", false)]);
            assert!(orders.foreign_keys[0].refers(&table(&catalog, "customers")));
            assert_eq!(orders.foreign_keys[0].on_delete, ReferentialAction::Cascade);
            assert_eq!(table(&catalog, "big_orders").columns.len(), 4);
        }
    }

    #[test]
    fn postgres_has_partitions_sequences_and_trigger_functions() {
        let mut catalog = MemoryCatalog::new(
            Dialect::Postgres,
            "CREATE TABLE events (id bigserial, at timestamptz, UNIQUE (id, at) DEFERRABLE) PARTITION BY RANGE (at);
             CREATE TABLE recent PARTITION OF events FOR VALUES FROM ('2024-01-01') TO (MAXVALUE);
             CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RETURN NEW; END$$;
             CREATE TRIGGER keep BEFORE INSERT OR UPDATE OF at ON recent FOR EACH ROW EXECUTE FUNCTION keep('a')",
        );
        catalog.edit_table("events", |events| events.has_row_security = true);
        let events = table(&catalog, "events");
        assert!(table(&catalog, "recent").is_below(&events));
        assert!(events.columns[0].is_sequential && events.columns[1].is_time);
        assert!(events.indexes[0].deferrable && events.has_row_security);
        let trigger = &events.routines[0];
        assert!(trigger.is_before && trigger.on_insert && !trigger.on_delete && !trigger.is_per_statement);
        assert_eq!(trigger.update_of, ["at"]);
        assert_eq!(trigger.function.body, FunctionBody::Source("BEGIN RETURN NEW; END".to_owned()));
    }
}
