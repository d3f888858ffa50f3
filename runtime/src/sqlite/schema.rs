//! Reads the description of a table from SQLite's pragmas, and from its `CREATE` statement where they say too little.

use std::collections::HashMap;
use std::rc::Rc;

use rowmill_compiler::base::quote::ident;
use rowmill_compiler::catalog::{
    Affinity, Column, ForeignKey, Index, KeyColumn, ReferentialAction, Table, TableKind, Trigger,
};
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::sql::ddl;
use rusqlite::{Connection, Result, Row};

/// What `pragma_table_xinfo` gives as `hidden` for a hidden column of a virtual table. More means a generated column.
const HIDDEN_COLUMN: u8 = 1;
/// What `pragma_index_xinfo` gives as `cid` for the rowid.
const ROWID_COLUMN: i64 = -1;

/// Every table and view that can be read, in the order in which SQLite looks for a bare name.
pub fn tables(db: &Connection) -> Vec<Table> {
    let readers = list_tables(db).unwrap_or_default();
    readers.iter().filter_map(|reader| reader.table().ok()).collect()
}

/// A table-valued function such as `json_each`, which belongs to no schema.
pub fn table_function(db: &Connection, name: &str) -> Option<Table> {
    let reader = TableReader {
        db,
        schema: String::new(),
        definitions: Rc::default(),
        name: name.to_lowercase(),
        kind: "virtual".to_owned(),
        without_rowid: false,
        is_strict: false,
    };
    reader.table().ok().filter(|table| table.visible_columns().next().is_some())
}

fn list_tables(db: &Connection) -> Result<Vec<TableReader<'_>>> {
    let sql = "SELECT schema, name, type, wr, strict FROM pragma_table_list \
               ORDER BY schema <> 'temp', schema <> 'main', schema, name";
    let mut definitions_by_schema: HashMap<String, Rc<Definitions>> = HashMap::new();
    let read = |row: &Row| {
        let schema: String = row.get("schema")?;
        if !definitions_by_schema.contains_key(&schema) {
            definitions_by_schema.insert(schema.clone(), Rc::new(Definitions::read(db, &schema)?));
        }
        Ok(TableReader {
            db,
            definitions: definitions_by_schema[&schema].clone(),
            schema,
            name: row.get("name")?,
            kind: row.get("type")?,
            without_rowid: row.get("wr")?,
            is_strict: row.get("strict")?,
        })
    };
    db.prepare(sql)?.query_map([], read)?.collect()
}

/// A schema's `sqlite_master`, which has no index of its own.
#[derive(Default)]
struct Definitions {
    /// The `CREATE` statement of each table, view and index that SQLite has not made itself.
    by_name: HashMap<String, String>,
    /// By the name of their table in lower case.
    triggers: HashMap<String, Vec<Trigger>>,
}

impl Definitions {
    fn read(db: &Connection, schema: &str) -> Result<Self> {
        let sql = format!("SELECT * FROM {}.sqlite_master WHERE sql IS NOT NULL ORDER BY name", ident(schema));
        let mut statement = db.prepare(&sql)?;
        let mut rows = statement.query([])?;
        let mut definitions = Self::default();
        while let Some(row) = rows.next()? {
            let name = row.get("name")?;
            let sql = row.get("sql")?;
            if row.get::<_, String>("type")? == "trigger" {
                let table = row.get::<_, String>("tbl_name")?.to_ascii_lowercase();
                definitions.triggers.entry(table).or_default().push(Trigger { name, sql });
            } else {
                definitions.by_name.insert(name, sql);
            }
        }
        Ok(definitions)
    }
}

/// Reads the table that one row of `PRAGMA table_list` is about.
struct TableReader<'a> {
    db: &'a Connection,
    /// Empty for a table-valued function.
    schema: String,
    definitions: Rc<Definitions>,
    name: String,
    /// `table`, `view`, `virtual` or `shadow`.
    kind: String,
    without_rowid: bool,
    is_strict: bool,
}

impl TableReader<'_> {
    fn table(&self) -> Result<Table> {
        let definition = self.definition_of(&self.name);
        // A view whose tables are gone has no columns, and only matters to a statement that uses it.
        let columns = self.columns(&definition).unwrap_or_default();
        let key_position = columns.iter().position(|column| column.is_in_primary_key);
        let mut table = Table {
            schema: self.schema.clone(),
            name: self.name.clone(),
            kind: self.table_kind(&definition),
            columns: columns.into_iter().map(|read| read.column).collect(),
            on_conflict: Some(ddl::on_conflict(&definition)),
            autoincrement: Dialect::Sqlite
                .names(&definition)
                .iter()
                .any(|word| word.eq_ignore_ascii_case("AUTOINCREMENT")),
            foreign_keys: self.foreign_keys()?,
            triggers: self.definitions.triggers.get(&self.name.to_ascii_lowercase()).cloned().unwrap_or_default(),
            definition,
            ..Table::default()
        };
        self.add_rowid(&mut table, key_position)?;
        let sql = "SELECT name, \"unique\", origin, partial FROM pragma_index_list(?, ?) ORDER BY name";
        table.indexes = self.pragma(sql, &self.name, |row| self.index(&table, row))?;
        Ok(table)
    }

    /// The rows of a pragma that takes the name of an object and its schema.
    fn pragma<T>(&self, sql: &str, object: &str, read: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
        let schema = if self.schema.is_empty() { None } else { Some(&self.schema) };
        self.db.prepare_cached(sql)?.query_map((object, schema), read)?.collect()
    }

    /// The `CREATE` statement of a table, a view or an index. It is empty if SQLite made the object itself.
    fn definition_of(&self, object: &str) -> String {
        self.definitions.by_name.get(object).cloned().unwrap_or_default()
    }

    fn table_kind(&self, definition: &str) -> TableKind {
        match self.kind.as_str() {
            "view" => TableKind::View(definition.to_owned()),
            "virtual" => TableKind::Virtual(ddl::virtual_content(definition)),
            "shadow" => TableKind::Virtual(self.name.rsplit_once('_').map(|(owner, _)| owner.to_owned())),
            _ => TableKind::Ordinary,
        }
    }

    fn columns(&self, definition: &str) -> Result<Vec<TableColumn>> {
        let sql = "SELECT name, type, \"notnull\", dflt_value IS NOT NULL AS has_default, pk, hidden \
                   FROM pragma_table_xinfo(?, ?)";
        self.pragma(sql, &self.name, |row| {
            Ok(TableColumn { column: self.column(row, definition)?, is_in_primary_key: row.get("pk")? })
        })
    }

    fn column(&self, row: &Row, definition: &str) -> Result<Column> {
        let name: String = row.get("name")?;
        let declared_type: String = row.get("type")?;
        let hidden: u8 = row.get("hidden")?;
        let takes_any_value = self.is_strict && declared_type.eq_ignore_ascii_case("ANY");
        Ok(Column {
            affinity: if takes_any_value { Affinity::Blob } else { Affinity::of(&declared_type) },
            collation: self.collation_of(&name),
            not_null: row.get("notnull")?,
            hidden: hidden == HIDDEN_COLUMN,
            has_default: row.get("has_default")?,
            generated_from: if hidden > HIDDEN_COLUMN { Some(ddl::generated_from(definition, &name)) } else { None },
            name,
            declared_type,
            ..Column::default()
        })
    }

    fn collation_of(&self, column: &str) -> Option<String> {
        let (_, name, ..) = self.db.column_metadata(Some(self.schema.as_str()), self.name.as_str(), column).ok()?;
        collation(&name?.to_string_lossy())
    }

    /// A primary key is the rowid exactly if it has no index of its own. `key_position` is that of its first column.
    fn add_rowid(&self, table: &mut Table, key_position: Option<usize>) -> Result<()> {
        if table.kind == TableKind::Ordinary
            && let Some(position) = key_position
            && !self.has_primary_key_index()?
        {
            let column = &mut table.columns[position];
            column.not_null = true;
            table.rowid = Some(column.name.clone());
        } else if !self.without_rowid && self.kind != "view" {
            table.add_hidden_rowid();
        }
        Ok(())
    }

    fn has_primary_key_index(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM pragma_index_list(?, ?) WHERE origin = 'pk'";
        Ok(!self.pragma(sql, &self.name, |_| Ok(()))?.is_empty())
    }

    /// The index that a row of `pragma_index_list` is about.
    fn index(&self, table: &Table, row: &Row) -> Result<Index> {
        let mut index = Index {
            name: row.get("name")?,
            unique: row.get("unique")?,
            primary: row.get::<_, String>("origin")? == "pk",
            partial: row.get("partial")?,
            ..Index::default()
        };
        let sql = "SELECT cid, name, \"desc\", coll, \"key\" FROM pragma_index_xinfo(?, ?)";
        let columns = self.pragma(sql, &index.name, |row| IndexColumn::read(table, row))?;
        index.declared = columns.iter().filter(|column| column.is_declared).count();
        index.columns = columns.into_iter().map(|column| column.key).collect();
        if index.primary && self.without_rowid {
            // This index is the table itself, and holds the other columns without sorting by them.
            index.columns.truncate(index.declared);
        }
        index.depends_on = index.columns[..index.declared].iter().flatten().map(|key| key.name.clone()).collect();
        if index.partial || index.plain_columns().is_none() {
            index.definition = self.definition_of(&index.name);
            let names = Dialect::Sqlite.names(&index.definition);
            index.depends_on.extend(names.iter().filter_map(|name| Some(table.column(name)?.name.clone())));
        }
        Ok(index)
    }

    fn foreign_keys(&self) -> Result<Vec<ForeignKey>> {
        let sql = "SELECT seq, \"table\", \"from\", \"to\", on_delete, on_update FROM pragma_foreign_key_list(?, ?) \
                   ORDER BY id, seq";
        let mut keys = Vec::new();
        self.pragma(sql, &self.name, |row| self.add_foreign_key_column(&mut keys, row))?;
        Ok(keys)
    }

    /// The pragma has a row for each column of each key, and `seq` counts the columns of a key from 0.
    fn add_foreign_key_column(&self, keys: &mut Vec<ForeignKey>, row: &Row) -> Result<()> {
        if row.get::<_, i64>("seq")? == 0 {
            keys.push(ForeignKey {
                name: String::new(),
                columns: Vec::new(),
                parent_schema: self.schema.clone(),
                parent: row.get("table")?,
                parent_columns: Vec::new(),
                on_delete: referential_action(&row.get::<_, String>("on_delete")?),
                on_update: referential_action(&row.get::<_, String>("on_update")?),
                parent_ancestors: Vec::new(),
                is_enforced: true,
            });
        }
        if let Some(key) = keys.last_mut() {
            key.columns.push(row.get("from")?);
            key.parent_columns.extend(row.get::<_, Option<String>>("to")?);
        }
        Ok(())
    }
}

/// A row of `pragma_table_xinfo`.
struct TableColumn {
    column: Column,
    is_in_primary_key: bool,
}

/// A row of `pragma_index_xinfo`.
struct IndexColumn {
    /// Absent for an expression.
    key: Option<KeyColumn>,
    /// False for the row's own key, which SQLite appends.
    is_declared: bool,
}

impl IndexColumn {
    fn read(table: &Table, row: &Row) -> Result<Self> {
        let name = if row.get::<_, i64>("cid")? == ROWID_COLUMN { table.rowid.clone() } else { row.get("name")? };
        let descending = row.get("desc")?;
        let collation = collation(&row.get::<_, String>("coll")?);
        Ok(Self { key: name.map(|name| KeyColumn { name, descending, collation }), is_declared: row.get("key")? })
    }
}

/// A collation as the catalog has it.
fn collation(name: &str) -> Option<String> {
    let name = name.to_uppercase();
    if name == "BINARY" { None } else { Some(name) }
}

fn referential_action(words: &str) -> ReferentialAction {
    match words {
        "CASCADE" => ReferentialAction::Cascade,
        "SET NULL" => ReferentialAction::SetNull,
        "SET DEFAULT" => ReferentialAction::SetDefault,
        _ => ReferentialAction::Forbid,
    }
}
