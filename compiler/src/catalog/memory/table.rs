//! Reads `CREATE TABLE`, `CREATE VIEW` and `CREATE INDEX` into the in-memory catalog.

use super::{MemoryCatalog, PUBLIC};
use crate::catalog::{Affinity, Column, ForeignKey, Index, KeyColumn, ReferentialAction, Table, TableKind};
use crate::dialect::Dialect;
use crate::sql::ddl;
use crate::sql::outline::{Outlined, Outliner};
use crate::sql::tree::{Output, Query};

const TABLE_CONSTRAINTS: [&str; 5] = ["CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK"];
const COLUMN_CONSTRAINTS: [&str; 11] =
    ["CONSTRAINT", "PRIMARY", "UNIQUE", "REFERENCES", "CHECK", "NOT", "NULL", "DEFAULT", "COLLATE", "GENERATED", "AS"];

impl MemoryCatalog {
    pub(super) fn create_table_or_view(&mut self, cursor: &mut Outliner, sql: &str, schema: &str) -> Outlined<()> {
        let mut table = Table { dialect: self.dialect, ..Table::default() };
        if cursor.eat("UNLOGGED") {
            table.unsafe_to_write = Some("an unlogged table");
        }
        if cursor.take()?.is("VIEW") {
            table.kind = TableKind::View(sql.to_owned());
        }
        cursor.eat("IF NOT EXISTS");
        let name = cursor.table_name()?;
        table.schema = name.schema.unwrap_or(schema.to_owned());
        table.name = name.name;
        if cursor.eat("(") {
            cursor.list(|cursor| add_column_or_constraint(&mut table, cursor, sql))?;
            cursor.expect(")")?;
        }
        let mut has_rowid = table.kind == TableKind::Ordinary;
        while cursor.peek().is_some() {
            if cursor.eat("AS") {
                let columns = self.result_columns(&cursor.query()?);
                if table.columns.is_empty() {
                    table.columns = columns;
                }
            } else if cursor.eat("PARTITION OF") {
                let parent = &self.declared[self.existing_table(cursor)?];
                inherit(&mut table, parent);
                table.indexes.clone_from(&parent.indexes);
                table.routines.clone_from(&parent.routines);
            } else if cursor.eat("INHERITS (") {
                inherit(&mut table, &self.declared[self.existing_table(cursor)?]);
            } else if cursor.eat("PARTITION BY") {
                table.partitioned_by = self.dialect.names(text_before(cursor, sql, &[])?);
            } else if cursor.take()?.is("ROWID") {
                has_rowid = false;
            }
        }
        match self.dialect {
            Dialect::Sqlite => finish_sqlite_table(&mut table, sql, has_rowid),
            Dialect::Postgres => {}
        }
        self.declared.push(table);
        Ok(())
    }

    fn result_columns(&self, query: &Query) -> Vec<Column> {
        let select = &query.cores[0];
        let tables = select.from.iter().filter_map(|item| self.position(item.table()?));
        let available: Vec<_> = tables.flat_map(|position| self.declared[position].visible_columns()).collect();
        let mut names = Vec::new();
        for output in &select.results {
            match output {
                Output::All { .. } => names.extend(available.iter().map(|column| column.name.as_str())),
                Output::Value { .. } => names.push(output.name().unwrap_or("?column?")),
            }
        }
        let column = |name: &str| {
            let original = available.iter().find(|column| column.name == name);
            typed_column(self.dialect, name.to_owned(), original.map_or("", |column| &column.declared_type))
        };
        names.into_iter().map(column).collect()
    }

    pub(super) fn create_index(&mut self, cursor: &mut Outliner, sql: &str) -> Outlined<()> {
        let unique = cursor.eat("UNIQUE");
        cursor.expect("INDEX")?;
        cursor.eat("IF NOT EXISTS");
        let name = if cursor.next_is(&["ON"]) { String::new() } else { cursor.table_name()?.name };
        cursor.expect("ON")?;
        let position = self.existing_table(cursor)?;
        let table = &mut self.declared[position];
        let is_btree = cursor.clause("USING", Outliner::name)?.is_none_or(|method| method == "btree");
        let after_table = &sql[cursor.next_span().start..];
        let mut index = Index { name, unique, ..index_on(key_columns(table, cursor, sql)?) };
        index.partial = cursor.eat("WHERE") || !is_btree;
        if index.partial || index.plain_columns().is_none() {
            let names = table.dialect.names(after_table);
            index.depends_on = names.iter().filter_map(|name| Some(table.column(name)?.name.clone())).collect();
            index.definition = sql.to_owned();
        }
        table.indexes.push(index);
        Ok(())
    }
}

fn inherit(table: &mut Table, parent: &Table) {
    table.columns.splice(..0, parent.columns.iter().cloned());
    table.ancestors.push(parent.sql());
    table.ancestors.extend(parent.ancestors.iter().cloned());
}

fn finish_sqlite_table(table: &mut Table, sql: &str, has_rowid: bool) {
    table.definition = sql.to_owned();
    table.on_conflict = Some(ddl::on_conflict(sql));
    table.autoincrement = Dialect::Sqlite.tokens(sql).any(|token| token.is("AUTOINCREMENT"));
    let key = table.primary_key();
    let is_integer =
        |name: &str| table.column(name).is_some_and(|key| key.declared_type.eq_ignore_ascii_case("INTEGER"));
    let key_is_rowid = has_rowid && key.len() == 1 && is_integer(&key[0]);
    for column in &mut table.columns {
        column.default_sql = None;
        // Any other primary key of SQLite's may hold NULLs.
        column.not_null |= (key_is_rowid || !has_rowid) && key.contains(&column.name);
    }
    if key_is_rowid {
        table.indexes.retain(|index| !index.primary);
        table.rowid = Some(key[0].clone());
    } else if has_rowid {
        table.add_hidden_rowid();
    }
}

/// Reads one entry of the list in a `CREATE TABLE`.
pub(super) fn add_column_or_constraint(table: &mut Table, cursor: &mut Outliner, sql: &str) -> Outlined<()> {
    if !cursor.next_is(&TABLE_CONSTRAINTS) {
        let name = cursor.name()?;
        table.columns.push(typed_column(table.dialect, name, text_before(cursor, sql, &COLUMN_CONSTRAINTS)?));
    }
    while cursor.peek().is_some() && !cursor.next_is(&[",", ")"]) {
        if cursor.next_is(&["PRIMARY", "UNIQUE"]) {
            add_unique_key(table, cursor, sql)?;
        } else if cursor.next_is(&["FOREIGN", "REFERENCES"]) {
            add_foreign_key(table, cursor)?;
        } else {
            add_column_option(table, cursor, sql)?;
        }
    }
    Ok(())
}

/// Applies an option to the last column, or skips one that the catalog does not record, such as a `CHECK`.
fn add_column_option(table: &mut Table, cursor: &mut Outliner, sql: &str) -> Outlined<()> {
    let dialect = table.dialect;
    let column = table.columns.last_mut().ok_or_else(|| cursor.unexpected())?;
    if cursor.eat("NOT NULL") {
        column.not_null = true;
    } else if cursor.eat("COLLATE") {
        column.collation = collation(dialect, cursor.name()?);
    } else if cursor.eat("AS IDENTITY") || cursor.eat("BY DEFAULT AS IDENTITY") {
        make_sequential(column);
    } else if cursor.eat("AS") {
        column.generated_from = Some(dialect.names(text_before(cursor, sql, &COLUMN_CONSTRAINTS)?));
    } else if cursor.eat("DEFAULT") {
        let default = text_before(cursor, sql, &COLUMN_CONSTRAINTS)?;
        column.has_default = true;
        column.is_sequential = default.contains("nextval(");
        column.default_sql = Some(default.to_owned());
    } else {
        skip_token_or_group(cursor)?;
    }
    Ok(())
}

fn make_sequential(column: &mut Column) {
    column.is_sequential = true;
    column.has_default = true;
    column.not_null = true;
}

fn collation(dialect: Dialect, name: String) -> Option<String> {
    match dialect {
        Dialect::Sqlite => Some(name.to_uppercase()).filter(|name| name != "BINARY"),
        Dialect::Postgres => Some(name).filter(|name| name != "default"),
    }
}

fn typed_column(dialect: Dialect, name: String, written_type: &str) -> Column {
    match dialect {
        Dialect::Sqlite => Column {
            name,
            declared_type: written_type.into(),
            affinity: Affinity::of(written_type),
            ..Column::default()
        },
        Dialect::Postgres => postgres_column(name, &written_type.to_lowercase()),
    }
}

fn postgres_column(name: String, written_type: &str) -> Column {
    let declared_type = match written_type {
        "int" | "serial" => "integer",
        "bigserial" => "bigint",
        "timestamp" => "timestamp without time zone",
        "timestamptz" => "timestamp with time zone",
        other => other,
    };
    let is_any = |types: &[&str]| types.iter().any(|prefix| declared_type.starts_with(prefix));
    let mut column = Column { name, declared_type: declared_type.to_owned(), ..Column::default() };
    column.is_time = is_any(&["date", "time"]);
    if is_any(&["smallint", "integer", "bigint", "numeric", "decimal", "real", "double", "float"]) {
        column.affinity = Affinity::Numeric;
    } else if is_any(&["text", "varchar", "char"]) {
        column.affinity = Affinity::Text;
    }
    if written_type.ends_with("serial") {
        make_sequential(&mut column);
        column.default_sql = Some(format!("nextval('{}_seq'::regclass)", column.name));
    }
    column
}

fn add_unique_key(table: &mut Table, cursor: &mut Outliner, sql: &str) -> Outlined<()> {
    let primary = cursor.eat("PRIMARY KEY");
    cursor.eat("UNIQUE");
    let columns = if cursor.next_is(&["("]) {
        key_columns(table, cursor, sql)?
    } else {
        vec![table.columns.last().map(ascending)]
    };
    let mut index = Index { unique: true, primary, deferrable: cursor.eat("DEFERRABLE"), ..index_on(columns) };
    index.name = match table.dialect {
        Dialect::Sqlite => format!("sqlite_autoindex_{}_{}", table.name, table.indexes.len() + 1),
        Dialect::Postgres if primary => {
            for column in &mut table.columns {
                column.not_null |= index.depends_on.contains(&column.name);
            }
            format!("{}_pkey", table.name)
        }
        Dialect::Postgres => format!("{}_{}_key", table.name, index.depends_on.join("_")),
    };
    table.indexes.push(index);
    Ok(())
}

fn ascending(column: &Column) -> KeyColumn {
    KeyColumn { name: column.name.clone(), descending: false, collation: column.collation.clone() }
}

/// Reads the list in parentheses of an index or a key. An expression is absent.
fn key_columns(table: &Table, cursor: &mut Outliner, sql: &str) -> Outlined<Vec<Option<KeyColumn>>> {
    cursor.expect("(")?;
    let columns = cursor.list(|cursor| {
        let text = text_before(cursor, sql, &["COLLATE", "ASC", "DESC"])?;
        let collate = cursor.clause("COLLATE", Outliner::name)?;
        cursor.eat("ASC");
        let descending = cursor.eat("DESC");
        let Some(column) = table.column(text.trim_matches('"')) else { return Ok(None) };
        let collation = collate.map_or(column.collation.clone(), |name| collation(table.dialect, name));
        Ok(Some(KeyColumn { name: column.name.clone(), descending, collation }))
    })?;
    cursor.expect(")")?;
    Ok(columns)
}

fn index_on(columns: Vec<Option<KeyColumn>>) -> Index {
    let depends_on = columns.iter().flatten().map(|column| column.name.clone()).collect();
    Index { declared: columns.len(), columns, depends_on, ..Index::default() }
}

fn add_foreign_key(table: &mut Table, cursor: &mut Outliner) -> Outlined<()> {
    let last_column = table.columns.last().map(|column| column.name.clone());
    let columns = cursor.clause("FOREIGN KEY", Outliner::column_list)?.unwrap_or(Vec::from_iter(last_column));
    cursor.expect("REFERENCES")?;
    let parent = cursor.table_name()?;
    let mut key = ForeignKey {
        name: String::new(),
        columns,
        parent_schema: match table.dialect {
            Dialect::Sqlite => table.schema.clone(),
            Dialect::Postgres => parent.schema.unwrap_or(PUBLIC.to_owned()),
        },
        parent: parent.name,
        parent_columns: cursor.column_list()?,
        on_delete: ReferentialAction::Forbid,
        on_update: ReferentialAction::Forbid,
        parent_ancestors: Vec::new(),
        is_enforced: true,
    };
    while cursor.eat("ON") {
        let action = if cursor.take()?.is("DELETE") { &mut key.on_delete } else { &mut key.on_update };
        if cursor.eat("CASCADE") {
            *action = ReferentialAction::Cascade;
        } else if cursor.eat("SET NULL") {
            *action = ReferentialAction::SetNull;
        } else if cursor.eat("SET DEFAULT") {
            *action = ReferentialAction::SetDefault;
        } else if !cursor.eat("RESTRICT") {
            cursor.expect("NO ACTION")?;
        }
    }
    table.foreign_keys.push(key);
    Ok(())
}

/// Takes the text up to one of `stops`, or to the end of the entry in a list. Parentheses are taken whole.
pub(super) fn text_before<'a>(cursor: &mut Outliner, sql: &'a str, stops: &[&str]) -> Outlined<&'a str> {
    let start = cursor.next_span().start;
    let mut end = start;
    while cursor.peek().is_some() && !cursor.next_is(stops) && !cursor.next_is(&[",", ")"]) {
        skip_token_or_group(cursor)?;
        end = cursor.last_span().end;
    }
    Ok(&sql[start..end])
}

fn skip_token_or_group(cursor: &mut Outliner) -> Outlined<()> {
    if cursor.take()?.is("(") {
        while !cursor.eat(")") {
            skip_token_or_group(cursor)?;
        }
    }
    Ok(())
}
