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
    pub(super) fn create_table_or_view(&mut self, words: &mut Outliner, sql: &str, schema: &str) -> Outlined<()> {
        let mut table = Table { dialect: self.dialect, ..Table::default() };
        if words.eat("UNLOGGED") {
            table.unsafe_to_write = Some("an unlogged table");
        }
        if words.take()?.is("VIEW") {
            table.kind = TableKind::View(sql.to_owned());
        }
        words.eat("IF NOT EXISTS");
        let name = words.table_name()?;
        table.schema = name.schema.unwrap_or(schema.to_owned());
        table.name = name.name;
        if words.eat("(") {
            words.commas(|words| add_column_or_constraint(&mut table, words, sql))?;
            words.expect(")")?;
        }
        let mut has_rowid = table.kind == TableKind::Ordinary;
        while words.peek().is_some() {
            if words.eat("AS") {
                let columns = self.result_columns(&words.query()?);
                if table.columns.is_empty() {
                    table.columns = columns;
                }
            } else if words.eat("PARTITION OF") {
                let parent = &self.declared[self.existing_table(words)?];
                inherit(&mut table, parent);
                table.indexes.clone_from(&parent.indexes);
                table.routines.clone_from(&parent.routines);
            } else if words.eat("INHERITS (") {
                inherit(&mut table, &self.declared[self.existing_table(words)?]);
            } else if words.eat("PARTITION BY") {
                table.partitioned_by = self.dialect.names(text_before(words, sql, &[])?);
            } else if words.take()?.is("ROWID") {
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

    pub(super) fn create_index(&mut self, words: &mut Outliner, sql: &str) -> Outlined<()> {
        let unique = words.eat("UNIQUE");
        words.expect("INDEX")?;
        words.eat("IF NOT EXISTS");
        let name = if words.sees(&["ON"]) { String::new() } else { words.table_name()?.name };
        words.expect("ON")?;
        let position = self.existing_table(words)?;
        let table = &mut self.declared[position];
        let is_btree = words.after("USING", Outliner::name)?.is_none_or(|method| method == "btree");
        let after_table = &sql[words.here().start..];
        let mut index = Index { name, unique, ..index_on(key_columns(table, words, sql)?) };
        index.partial = words.eat("WHERE") || !is_btree;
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
pub(super) fn add_column_or_constraint(table: &mut Table, words: &mut Outliner, sql: &str) -> Outlined<()> {
    if !words.sees(&TABLE_CONSTRAINTS) {
        let name = words.name()?;
        table.columns.push(typed_column(table.dialect, name, text_before(words, sql, &COLUMN_CONSTRAINTS)?));
    }
    while words.peek().is_some() && !words.sees(&[",", ")"]) {
        if words.sees(&["PRIMARY", "UNIQUE"]) {
            add_unique_key(table, words, sql)?;
        } else if words.sees(&["FOREIGN", "REFERENCES"]) {
            add_foreign_key(table, words)?;
        } else {
            add_column_option(table, words, sql)?;
        }
    }
    Ok(())
}

/// Applies an option to the last column, or skips one that the catalog does not record, such as a `CHECK`.
fn add_column_option(table: &mut Table, words: &mut Outliner, sql: &str) -> Outlined<()> {
    let dialect = table.dialect;
    let column = table.columns.last_mut().ok_or_else(|| words.stuck())?;
    if words.eat("NOT NULL") {
        column.not_null = true;
    } else if words.eat("COLLATE") {
        column.collation = collation(dialect, words.name()?);
    } else if words.eat("AS IDENTITY") || words.eat("BY DEFAULT AS IDENTITY") {
        make_sequential(column);
    } else if words.eat("AS") {
        column.generated_from = Some(dialect.names(text_before(words, sql, &COLUMN_CONSTRAINTS)?));
    } else if words.eat("DEFAULT") {
        let default = text_before(words, sql, &COLUMN_CONSTRAINTS)?;
        column.has_default = true;
        column.is_sequential = default.contains("nextval(");
        column.default_sql = Some(default.to_owned());
    } else {
        skip_token_or_group(words)?;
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

fn add_unique_key(table: &mut Table, words: &mut Outliner, sql: &str) -> Outlined<()> {
    let primary = words.eat("PRIMARY KEY");
    words.eat("UNIQUE");
    let columns =
        if words.sees(&["("]) { key_columns(table, words, sql)? } else { vec![table.columns.last().map(ascending)] };
    let mut index = Index { unique: true, primary, deferrable: words.eat("DEFERRABLE"), ..index_on(columns) };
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
fn key_columns(table: &Table, words: &mut Outliner, sql: &str) -> Outlined<Vec<Option<KeyColumn>>> {
    words.expect("(")?;
    let columns = words.commas(|words| {
        let text = text_before(words, sql, &["COLLATE", "ASC", "DESC"])?;
        let collate = words.after("COLLATE", Outliner::name)?;
        words.eat("ASC");
        let descending = words.eat("DESC");
        let Some(column) = table.column(text.trim_matches('"')) else { return Ok(None) };
        let collation = collate.map_or(column.collation.clone(), |name| collation(table.dialect, name));
        Ok(Some(KeyColumn { name: column.name.clone(), descending, collation }))
    })?;
    words.expect(")")?;
    Ok(columns)
}

fn index_on(columns: Vec<Option<KeyColumn>>) -> Index {
    let depends_on = columns.iter().flatten().map(|column| column.name.clone()).collect();
    Index { declared: columns.len(), columns, depends_on, ..Index::default() }
}

fn add_foreign_key(table: &mut Table, words: &mut Outliner) -> Outlined<()> {
    let last_column = table.columns.last().map(|column| column.name.clone());
    let columns = words.after("FOREIGN KEY", Outliner::names)?.unwrap_or(Vec::from_iter(last_column));
    words.expect("REFERENCES")?;
    let parent = words.table_name()?;
    let mut key = ForeignKey {
        columns,
        parent_schema: match table.dialect {
            Dialect::Sqlite => table.schema.clone(),
            Dialect::Postgres => parent.schema.unwrap_or(PUBLIC.to_owned()),
        },
        parent: parent.name,
        parent_columns: words.names()?,
        on_delete: ReferentialAction::Forbid,
        on_update: ReferentialAction::Forbid,
        parent_ancestors: Vec::new(),
        is_enforced: true,
    };
    while words.eat("ON") {
        let action = if words.take()?.is("DELETE") { &mut key.on_delete } else { &mut key.on_update };
        if words.eat("CASCADE") {
            *action = ReferentialAction::Cascade;
        } else if words.eat("SET NULL") {
            *action = ReferentialAction::SetNull;
        } else if words.eat("SET DEFAULT") {
            *action = ReferentialAction::SetDefault;
        } else if !words.eat("RESTRICT") {
            words.expect("NO ACTION")?;
        }
    }
    table.foreign_keys.push(key);
    Ok(())
}

/// Takes the text up to one of `stops`, or to the end of the entry in a list. Parentheses are taken whole.
pub(super) fn text_before<'a>(words: &mut Outliner, sql: &'a str, stops: &[&str]) -> Outlined<&'a str> {
    let start = words.here().start;
    let mut end = start;
    while words.peek().is_some() && !words.sees(stops) && !words.sees(&[",", ")"]) {
        skip_token_or_group(words)?;
        end = words.last().end;
    }
    Ok(&sql[start..end])
}

fn skip_token_or_group(words: &mut Outliner) -> Outlined<()> {
    if words.take()?.is("(") {
        while !words.eat(")") {
            skip_token_or_group(words)?;
        }
    }
    Ok(())
}
