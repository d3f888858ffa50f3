//! Reads the description of a table from SQLite's pragmas.

use rowmill_compiler::base::quote::ident;
use rowmill_compiler::catalog::{
    Affinity, Column, ForeignKey, Index, KeyColumn, ReferentialAction, Table, TableKind, Trigger,
};
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::sql::ddl;
use rusqlite::{Connection, OptionalExtension, Result, Row};

/// A line of `PRAGMA table_list`.
pub struct Listed {
    pub schema: String,
    pub name: String,
    pub kind: String,
    pub without_rowid: bool,
    pub is_strict: bool,
}

fn rows<T>(
    db: &Connection,
    sql: &str,
    name: &str,
    schema: &str,
    read: impl FnMut(&Row) -> Result<T>,
) -> Result<Vec<T>> {
    db.prepare_cached(sql)?.query_map((name, Some(schema).filter(|schema| !schema.is_empty())), read)?.collect()
}

pub fn list(db: &Connection) -> Result<Vec<Listed>> {
    let read = |row: &Row| {
        Ok(Listed {
            schema: row.get(0)?,
            name: row.get(1)?,
            kind: row.get(2)?,
            without_rowid: row.get(3)?,
            is_strict: row.get(4)?,
        })
    };
    db.prepare("SELECT schema, name, type, wr, strict FROM pragma_table_list ORDER BY schema <> 'temp', schema <> 'main', schema, name")?.query_map([], read)?.collect()
}

fn definition(db: &Connection, schema: &str, name: &str) -> Result<String> {
    let sql = format!(
        "SELECT sql FROM {}.sqlite_master WHERE name = ? AND type <> 'trigger'",
        ident(if schema.is_empty() { "main" } else { schema })
    );
    Ok(db
        .prepare_cached(&sql)?
        .query_row([name], |row| row.get::<_, Option<String>>(0))
        .optional()?
        .flatten()
        .unwrap_or_default())
}

fn collation(name: String) -> Option<String> {
    Some(name.to_uppercase()).filter(|name| name != "BINARY")
}

pub fn table(db: &Connection, listed: &Listed) -> Result<Table> {
    let Listed { schema, name, .. } = listed;
    let sql = definition(db, schema, name)?;
    let kind = match listed.kind.as_str() {
        "view" => TableKind::View(sql.clone()),
        "virtual" => TableKind::Virtual(ddl::virtual_content(&sql)),
        "shadow" => TableKind::Virtual(name.rsplit_once('_').map(|(owner, _)| owner.to_owned())),
        _ => TableKind::Ordinary,
    };
    let mut table = Table {
        schema: schema.clone(),
        name: name.clone(),
        kind,
        definition: sql.clone(),
        on_conflict: Some(ddl::on_conflict(&sql)),
        ..Table::default()
    };
    table.autoincrement = Dialect::Sqlite.names(&sql).iter().any(|word| word.eq_ignore_ascii_case("AUTOINCREMENT"));
    // A view whose tables are gone has no columns, and only matters to a statement that uses it.
    let (columns, keyed): (Vec<_>, Vec<_>) = columns(db, listed, &sql).unwrap_or_default().into_iter().unzip();
    table.columns = columns;
    let has_key_index =
        !rows(db, "SELECT 1 FROM pragma_index_list(?, ?) WHERE origin = 'pk'", name, schema, |_| Ok(()))?.is_empty();
    let alias = keyed.iter().position(|is_key| *is_key).filter(|_| !has_key_index && table.kind == TableKind::Ordinary);
    if let Some(column) = alias {
        (table.rowid, table.columns[column].not_null) = (Some(table.columns[column].name.clone()), true);
    } else if let Some(free) = Table::ROWID_NAMES
        .into_iter()
        .find(|name| table.column(name).is_none())
        .filter(|_| !listed.without_rowid && listed.kind != "view")
    {
        table.columns.push(Column {
            name: free.to_owned(),
            declared_type: "INTEGER".to_owned(),
            affinity: Affinity::Integer,
            hidden: true,
            not_null: true,
            ..Column::default()
        });
        table.rowid = Some(free.to_owned());
    }
    table.indexes = indexes(db, &table, listed.without_rowid)?;
    table.foreign_keys = foreign_keys(db, &table)?;
    if !schema.is_empty() {
        let sql = format!(
            "SELECT name, sql FROM {}.sqlite_master WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE ORDER BY name",
            ident(schema)
        );
        table.triggers = db
            .prepare_cached(&sql)?
            .query_map([name], |row| Ok(Trigger { name: row.get(0)?, sql: row.get(1)? }))?
            .collect::<Result<_>>()?;
    }
    Ok(table)
}

/// Each with whether it is in the primary key.
fn columns(db: &Connection, listed: &Listed, sql: &str) -> Result<Vec<(Column, bool)>> {
    rows(
        db,
        "SELECT name, type, \"notnull\", dflt_value IS NOT NULL, pk, hidden FROM pragma_table_xinfo(?, ?)",
        &listed.name,
        &listed.schema,
        |row| {
            let (name, declared_type, is_key, hidden): (String, String, bool, u8) =
                (row.get(0)?, row.get(1)?, row.get(4)?, row.get(5)?);
            let sequence = db
                .column_metadata(Some(listed.schema.as_str()), listed.name.as_str(), name.as_str())
                .ok()
                .and_then(|(_, sequence, ..)| sequence);
            let column = Column {
                affinity: if listed.is_strict && declared_type.eq_ignore_ascii_case("ANY") {
                    Affinity::Blob
                } else {
                    Affinity::of(&declared_type)
                },
                collation: sequence.and_then(|sequence| collation(sequence.to_string_lossy().into_owned())),
                not_null: row.get(2)?,
                hidden: hidden == 1,
                has_default: row.get(3)?,
                default_sql: None,
                operators: None,
                is_time: false,
                is_sequential: false,
                generated_from: (hidden > 1).then(|| ddl::generated_from(sql, &name)),
                name,
                declared_type,
            };
            Ok((column, is_key))
        },
    )
}

fn indexes(db: &Connection, table: &Table, without_rowid: bool) -> Result<Vec<Index>> {
    rows(
        db,
        "SELECT name, \"unique\", origin = 'pk', partial FROM pragma_index_list(?, ?) ORDER BY name",
        &table.name,
        &table.schema,
        |row| {
            let (name, primary, partial): (String, bool, bool) = (row.get(0)?, row.get(2)?, row.get(3)?);
            let parts = rows(
                db,
                "SELECT cid, name, \"desc\", coll, \"key\" FROM pragma_index_xinfo(?, ?)",
                &name,
                &table.schema,
                |part| {
                    let name = if part.get::<_, i64>(0)? == -1 { table.rowid.clone() } else { part.get(1)? };
                    let (descending, collation) = (part.get(2)?, collation(part.get(3)?));
                    Ok((name.map(|name| KeyColumn { name, descending, collation }), part.get::<_, bool>(4)?))
                },
            )?;
            let declared = parts.iter().filter(|(_, is_declared)| *is_declared).count();
            let columns: Vec<_> = parts
                .into_iter()
                .take(if primary && without_rowid { declared } else { usize::MAX })
                .map(|(column, _)| column)
                .collect();
            let mut depends_on: Vec<_> =
                columns[..declared].iter().flatten().map(|column| column.name.clone()).collect();
            let mut sql = String::new();
            if partial || depends_on.len() < declared {
                sql = definition(db, &table.schema, &name)?;
                depends_on.extend(
                    Dialect::Sqlite.names(&sql).iter().filter_map(|name| Some(table.column(name)?.name.clone())),
                );
            }
            Ok(Index {
                name,
                columns,
                declared,
                unique: row.get(1)?,
                partial,
                primary,
                deferrable: false,
                depends_on,
                definition: sql,
            })
        },
    )
}

fn foreign_keys(db: &Connection, table: &Table) -> Result<Vec<ForeignKey>> {
    let reaction = |word: String| match word.as_str() {
        "CASCADE" => ReferentialAction::Cascade,
        "SET NULL" => ReferentialAction::SetNull,
        "SET DEFAULT" => ReferentialAction::SetDefault,
        _ => ReferentialAction::Forbid,
    };
    let mut keys: Vec<ForeignKey> = Vec::new();
    rows(
        db,
        "SELECT seq, \"table\", \"from\", \"to\", on_delete, on_update FROM pragma_foreign_key_list(?, ?) ORDER BY id, seq",
        &table.name,
        &table.schema,
        |row| {
            if row.get::<_, i64>(0)? == 0 {
                let (on_delete, on_update) = (reaction(row.get(4)?), reaction(row.get(5)?));
                keys.push(ForeignKey {
                    columns: Vec::new(),
                    parent_schema: table.schema.clone(),
                    parent: row.get(1)?,
                    parent_columns: Vec::new(),
                    on_delete,
                    on_update,
                    parent_ancestors: Vec::new(),
                    is_enforced: true,
                });
            }
            if let Some(key) = keys.last_mut() {
                key.columns.push(row.get(2)?);
                key.parent_columns.extend(row.get::<_, Option<String>>(3)?);
            }
            Ok(())
        },
    )?;
    Ok(keys)
}
