//! What the text of one statement says that it does to tables. Their names are in lower case and without a schema, so that two
//! may be taken for one, but never one for two.

use std::collections::BTreeSet;

use crate::base::span::Span;
use crate::sql::ddl::{self, ActionKind, AlterTable, StatementKind};
use crate::sql::lexer::{Token, TokenKind};
use crate::sql::mentions::{self, WriteVerb};
use crate::sql::plpgsql::{self, BodyPart};
use crate::sql::tables::Tables;
use crate::sql::tree::{Change, Statement, Verb};
use crate::sql::{Sql, TableName, outline};

#[derive(Default)]
pub(super) struct Facts {
    /// Every name in it.
    pub names: BTreeSet<String>,
    /// The tables whose rows it may write somewhere.
    pub reads: BTreeSet<String>,
    /// The same as it spells them, where they are known to be tables.
    pub certain_reads: Vec<TableName>,
    pub inserts_into: BTreeSet<String>,
    pub updates: BTreeSet<String>,
    pub deletes_from: BTreeSet<String>,
    /// The tables that it drops or empties.
    pub drops: BTreeSet<String>,
    /// Each with its table first.
    pub dropped_columns: Vec<(String, String)>,
    pub renamed_columns: Vec<RenamedColumn>,
    pub creates: Option<String>,
    /// A table's old name, and its new one.
    pub renames: Option<(String, String)>,
    /// The name of what it makes for its session alone.
    pub temporary: Option<String>,
    /// Whether it only inserts the rows that it lists.
    pub is_seed: bool,
    /// The full-text table of SQLite's whose whole index it makes again.
    pub reindexes: Option<String>,
    /// Whether it builds a statement as it runs, which may then go through any table.
    pub has_unknown_tables: bool,
}

pub(super) struct RenamedColumn {
    pub table: String,
    pub old: String,
    pub new: String,
}

pub(super) fn lower(name: &TableName) -> String {
    name.name.to_lowercase()
}

impl Facts {
    pub fn of(sql: &Sql) -> Self {
        let mut facts = Self::default();
        let tokens = sql.tokens();
        let Some(body) = plpgsql::block_body(&tokens) else {
            facts.add(sql);
            return facts;
        };
        let body = plpgsql::string_value(&body);
        facts.names.extend(mentions::words(&body).map(str::to_lowercase));
        for piece in plpgsql::pieces(&body) {
            let text = piece.statement();
            facts.has_unknown_tables |= text.is_none() && may_go_through_rows(&piece);
            facts.add(&Sql::generated(sql.dialect, &text.unwrap_or_default(), Span::default()));
        }
        // Any of the pieces may not run, and one may pass rows on to another.
        Self {
            reads: facts.names.clone(),
            certain_reads: Vec::new(),
            creates: None,
            renames: None,
            is_seed: false,
            ..facts
        }
    }

    pub fn writes_rows(&self) -> bool {
        !self.inserts_into.is_empty() || !self.updates.is_empty()
    }

    fn add(&mut self, sql: &Sql) {
        if sql.tokens().is_empty() {
            return;
        }
        self.names.extend(sql.dialect.names(&sql.text).iter().map(|name| name.to_lowercase()));
        match ddl::classify(sql) {
            StatementKind::Rows => self.add_rows(sql, sql.whole()),
            StatementKind::CreateTable(table, query) => {
                self.creates = Some(lower(&table));
                if let Some(query) = query {
                    self.inserts_into.insert(lower(&table));
                    self.add_rows(sql, query);
                }
            }
            StatementKind::RenameTable(table, new_name) => {
                self.renames = Some((lower(&table), new_name.to_lowercase()))
            }
            _ => self.drops.extend(ddl::removed_tables(sql).iter().map(lower)),
        }
        if let Some(alter) = AlterTable::of(sql) {
            for action in &alter.actions {
                if let ActionKind::DropColumn(column) = &action.kind {
                    self.dropped_columns.push((lower(&alter.table), column.to_lowercase()));
                }
            }
        }
        self.renamed_columns.extend(renamed_column(sql));
        self.temporary = self.temporary.take().or(temporary_object(sql));
    }

    fn add_rows(&mut self, sql: &Sql, part: Span) {
        for target in mentions::targets(sql.dialect, &sql.dialect.significant(&sql.text, part)) {
            let tables = match target.action {
                WriteVerb::Insert | WriteVerb::Create => &mut self.inserts_into,
                WriteVerb::Update => &mut self.updates,
                _ => &mut self.deletes_from,
            };
            tables.insert(lower(&target.table));
        }
        let Ok(statement) = outline::statement(sql, part) else {
            self.reads.extend(self.names.clone());
            return;
        };
        let found = Tables::of_statement(&statement);
        let is_cte = |name: &TableName| {
            name.schema.is_none() && found.ctes.iter().any(|cte| cte.eq_ignore_ascii_case(&name.name))
        };
        let tables = found.items.iter().filter_map(|item| item.table()).filter(|name| !is_cte(name));
        self.certain_reads.extend(tables.cloned());
        self.reads.extend(self.certain_reads.iter().map(lower));
        if let Statement::Change(change) = &statement {
            let has_from = change.rows().is_some_and(|rows| rows.cores.iter().any(|core| !core.from.is_empty()));
            self.reindexes = reindexed_table(sql, change);
            self.is_seed = change.is_insert() && !has_from && found.items.is_empty() && self.reindexes.is_none();
            if !change.is_insert() {
                self.certain_reads.extend(change.target.table().cloned());
            }
        }
    }
}

fn renamed_column(sql: &Sql) -> Option<RenamedColumn> {
    let table = lower(&AlterTable::of(sql)?.table);
    let name = |token: &Token| sql.dialect.name(*token).to_lowercase();
    match sql.tokens().as_slice() {
        [.., keyword, old, to, new] if keyword.is_any(&["RENAME", "COLUMN"]) && to.is("TO") => {
            Some(RenamedColumn { table, old: name(old), new: name(new) })
        }
        _ => None,
    }
}

/// A full-text table takes a command as a row, as in `INSERT INTO search (search) VALUES ('rebuild')`.
fn reindexed_table(sql: &Sql, change: &Change) -> Option<String> {
    let table = lower(change.target.table()?);
    let is_command = matches!(&change.verb, Verb::Insert { columns, .. }
        if columns.len() == 1 && columns[0].eq_ignore_ascii_case(&table));
    let is_about_all_rows = |token: &Token| {
        token.kind == TokenKind::String && ["rebuild", "optimize"].contains(&plpgsql::string_value(token).as_str())
    };
    if is_command && sql.tokens().iter().any(is_about_all_rows) { Some(table) } else { None }
}

/// Whether the text that an `EXECUTE` puts together may be of a kind whose time grows with a table.
fn may_go_through_rows(execute: &BodyPart) -> bool {
    let text = execute.string_values().join(" ").to_uppercase();
    let words: Vec<_> = mentions::words(&text).collect();
    let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
    match words.first().copied() {
        Some("COMMENT" | "DROP" | "GRANT" | "REVOKE" | "SELECT" | "SET") => false,
        Some("ALTER") => has(&["ADD", "NULL", "TYPE", "TABLESPACE", "LOGGED"]),
        Some("CREATE") => has(&["INDEX", "TABLE", "MATERIALIZED"]),
        _ => true,
    }
}

fn temporary_object(sql: &Sql) -> Option<String> {
    const BEFORE_NAME: [&str; 14] = [
        "OR",
        "REPLACE",
        "GLOBAL",
        "LOCAL",
        "TEMP",
        "TEMPORARY",
        "TABLE",
        "VIEW",
        "TRIGGER",
        "SEQUENCE",
        "FUNCTION",
        "IF",
        "NOT",
        "EXISTS",
    ];
    let tokens = sql.tokens();
    let is_select_into = |at: &usize| {
        tokens[0].is_any(&["SELECT", "WITH"]) && tokens[*at].is("INTO") && !tokens[at - 1].is_any(&["INSERT", "MERGE"])
    };
    let verb = if tokens[0].is("CREATE") { 0 } else { (1..tokens.len()).find(is_select_into)? };
    let mut start = mentions::skip_words(&tokens, verb + 1, &BEFORE_NAME);
    // Then that word is the name itself, or its schema.
    if tokens[start - 1].is("TEMP") && tokens.get(start).is_none_or(|next| next.is_any(&[".", "(", "AS"])) {
        start -= 1;
    }
    let name = mentions::name_list(sql.dialect, &tokens, start).into_iter().next()?;
    let has_keyword = tokens[verb..start].iter().any(|token| token.is_any(&["TEMP", "TEMPORARY"]));
    let has_schema = name.schema.as_ref().is_some_and(|schema| ["temp", "pg_temp"].contains(&&*schema.to_lowercase()));
    if has_keyword || has_schema { Some(lower(&name)) } else { None }
}
