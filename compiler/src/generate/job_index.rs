//! An index that a step builds online before its first batch, and drops after its last.

use super::online::{Build, ObjectKind, OnlineChange, OwnNames, OwnObject, Switch};
use crate::catalog::{Column, Table};
use crate::dialect::Dialect;

pub struct JobIndex {
    /// The plain statement that makes it.
    pub definition: String,
    pub object: OwnObject,
    /// Gives a row if its table is large enough to be worth it.
    pub size_query: String,
    /// How it is built.
    pub change: OnlineChange,
}

impl JobIndex {
    /// What makes an index on some columns of a table, with no thought of the application.
    pub(crate) fn plain(table: &Table, columns: &[&Column]) -> (OwnObject, String) {
        let dialect = table.dialect;
        // A value that is too long for a B-tree would fail the application's write.
        let needs_hash = dialect.enforces_column_types() && !columns.iter().all(|column| column.has_short_values());
        let columns = if needs_hash { &columns[..1] } else { columns };
        let position = |wanted: &&Column| {
            table.columns.iter().position(|column| column.name == wanted.name).unwrap_or_default() + 1
        };
        let positions: Vec<_> = columns.iter().map(|column| position(column).to_string()).collect();
        let object = OwnNames::of(table).object(ObjectKind::Index, &format!("by{}", positions.join("x")));
        let names: Vec<_> = columns.iter().map(|column| dialect.ident(&column.name)).collect();
        let method = if needs_hash { " USING hash" } else { "" };
        let sql =
            format!("CREATE INDEX {} ON {}{method} ({})", dialect.ident(&object.name), table.sql(), names.join(", "));
        (object, sql)
    }

    pub(crate) fn new(object: OwnObject, definition: String, change: OnlineChange) -> Self {
        let size_query = format!("SELECT 1 FROM {} LIMIT 1 OFFSET 10000", change.table.sql());
        Self { definition, object, size_query, change }
    }

    /// On PostgreSQL, where the index is built under its own name. It is left alone if the role does not own the table.
    pub(crate) fn concurrent(table: &Table, object: OwnObject, definition: String) -> Self {
        let string = |text: &str| Dialect::Postgres.string(text);
        let sql = definition.replacen("CREATE INDEX", "CREATE INDEX CONCURRENTLY", 1);
        let change = OnlineChange {
            table: table.clone(),
            way: "The index is built concurrently.",
            conflict_query: format!(
                "SELECT 1 FROM pg_catalog.pg_class WHERE oid = to_regclass({}) AND (to_regclass({}) IS NOT NULL \
                 OR NOT pg_has_role(relowner, 'USAGE') OR NOT has_schema_privilege(relnamespace, 'CREATE'))",
                string(&table.sql()),
                string(&object.sql(Dialect::Postgres))
            ),
            objects: vec![object.clone()],
            create: Vec::new(),
            attach: Vec::new(),
            version_query: None,
            copy: None,
            builds: vec![Build::ConcurrentIndex { name: object.name.clone(), table: table.sql(), sql }],
            switch: Switch::default(),
        };
        Self::new(object, definition, change)
    }
}
