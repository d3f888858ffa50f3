//! Checks a `once` step, and replays its DDL on the copy of the schema.

use std::rc::Rc;

use super::clock::PASS_CLOCK;
use super::deferral::is_ddl;
use super::session::{self, TRANSACTIONAL};
use super::walk::refuse_at;
use super::{Checked, Checker};
use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::span::Span;
use crate::catalog::{self, Catalog, Index, MAIN, Table};
use crate::effects::Effects;
use crate::job::Action;
use crate::program::Once;
use crate::rules::{repoint, volatile};
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::Token;
use crate::sql::mentions::{self, Action as Change};
use crate::sql::{Sql, TableName, clock, outline};

impl Checker<'_> {
    pub fn once(&mut self, block: &Sql) -> Checked<Once> {
        let statements = block.statements();
        let mut once = Once::default();
        let removed_before = self.removed.len();
        // On PostgreSQL nothing is replayed, so what follows DDL is left for the server to judge.
        let (mut is_known, mut drops_parent) = (true, false);
        self.findings.extend(volatile::in_one_go(&statements));
        for (place, sql) in statements.iter().enumerate() {
            let kind = ddl::classify(sql);
            session::refuse_in_once(sql, &kind, &statements[place + 1..])?;
            if needs_own_step(sql, &kind) {
                if statements.len() > 1 {
                    let error =
                        Diagnostic::error("this statement cannot run inside a transaction").at(sql.locate(sql.whole()));
                    return Err(error.help("give it a `once` step of its own").into());
                }
                (once.outside_transaction, once.builds_index) = (true, built_index(sql)?);
            }
            self.refuse_new_unlogged(sql, &statements[place + 1..]);
            is_known &= !(sql.dialect.is_postgres() && is_ddl(sql));
            let sql = match kind {
                StatementKind::Rows | StatementKind::CreateTable(_, Some(_)) => self.with_fixed_clock(sql)?,
                StatementKind::Bulk | StatementKind::Code => clock::fixed(sql),
                _ => sql.clone(),
            };
            match &kind {
                StatementKind::Rows => self.rows(&sql, is_known)?,
                StatementKind::Bulk | StatementKind::Code | StatementKind::Other => self.command(&sql)?,
                StatementKind::Maintenance if sql.dialect.is_postgres() => self.local_setting(&sql, is_known)?,
                _ => drops_parent |= self.schema_change(&sql, &kind)?,
            }
            if let Some(block) = self.block_with_fixed_clock(&sql)? {
                once.statements.extend([PASS_CLOCK.to_owned(), block.text]);
                continue;
            }
            once.statements.push(sql.text);
        }
        for (table, _, span) in self.removed[removed_before..].iter().filter(|_| drops_parent) {
            self.findings.extend(repoint::dropped(self.catalog, table, *span));
        }
        let is_written = |name: &str| {
            self.footprint.writes.keys().any(|written| written.eq_ignore_ascii_case(&crate::base::quote::ident(name)))
        };
        let is_at_risk = |table: &Table| {
            table.schema == MAIN
                && table.foreign_keys.iter().any(|key| is_written(&table.name) || is_written(&key.parent))
        };
        let at_risk =
            self.catalog.tables().into_iter().filter(|table| is_at_risk(table)).map(|table| table.name.clone());
        once.checked_keys = (drops_parent && self.rendered.job.foreign_keys).then(|| at_risk.collect());
        Ok(once)
    }

    /// `is_known` is false where it may need DDL that the catalog has not seen.
    fn rows(&mut self, sql: &Sql, is_known: bool) -> Checked<()> {
        if is_known {
            self.validate(sql)?;
        }
        if let Ok(statement) = outline::statement(sql, sql.whole()) {
            super::each::refuse_returning(sql, &statement)?;
        }
        self.note_statement(sql)
    }

    /// A statement that PostgreSQL cannot compile without running it.
    fn command(&mut self, sql: &Sql) -> Checked<()> {
        if !sql.dialect.is_postgres() {
            return self.validate(sql);
        }
        let tokens = sql.tokens();
        let is_client = |pair: &&[Token]| pair[0].is_any(&["FROM", "TO"]) && pair[1].is_any(&["STDIN", "STDOUT"]);
        if tokens[0].is("COPY")
            && let Some(pair) = tokens.windows(2).find(is_client)
        {
            let help = "name a file on the server, or run it with psql before or after the job";
            return refuse_at("a step has no input or output to copy".to_owned(), help, sql.locate(pair[1].span));
        }
        self.note_statement(sql)
    }

    fn note_statement(&mut self, sql: &Sql) -> Checked<()> {
        let effects = Effects::of_text(self.catalog, sql, self.rendered.job.foreign_keys);
        self.note(&effects);
        self.findings.extend(volatile::two_clocks(sql, &effects));
        for target in mentions::targets(sql.dialect, &sql.tokens()) {
            if target.action == Change::Create {
                self.footprint.write_name(target.table.to_string(), "create");
            }
        }
        effects.writes.iter().try_for_each(|write| self.refuse_attached(&write.table.schema, write.span))
    }

    /// The rest of the step is checked under a setting that changes what its names mean.
    fn local_setting(&mut self, sql: &Sql, is_known: bool) -> Checked<()> {
        if !session::bears_on_checks(sql) {
            return Ok(());
        }
        match self.catalog.set_local(&sql.text) {
            Err(error) if is_known => Err(self.explain(sql, &error).into()),
            _ => Ok(()),
        }
    }

    /// Refuses to fill an unlogged table that the step itself makes. `later` are the statements that follow.
    fn refuse_new_unlogged(&mut self, sql: &Sql, later: &[Sql]) {
        let tokens = sql.tokens();
        let is_unlogged = |pair: &[Token]| pair[0].is_any(&["CREATE", "INTO"]) && pair[1].is("UNLOGGED");
        let Some(at) = tokens.windows(2).position(is_unlogged) else { return };
        let start = mentions::past(&tokens, at + 2, &["TABLE", "IF", "NOT", "EXISTS"]);
        let Some(table) = mentions::name_list(sql.dialect, &tokens, start).into_iter().next() else { return };
        let fills_it = |sql: &Sql| {
            mentions::targets(sql.dialect, &sql.tokens()).iter().any(|target| target.table.name == table.name)
        };
        let has_rows = matches!(ddl::classify(sql), StatementKind::Rows | StatementKind::CreateTable(_, Some(_)));
        if has_rows || later.iter().any(fills_it) {
            self.report(super::unlogged(&table.to_string(), "an unlogged table", sql.locate(table.span)));
        }
    }

    /// Adds the tables that some DDL changes, beside the first that it names.
    fn note_other_tables(&mut self, sql: &Sql, kind: &StatementKind) {
        let tokens = sql.tokens();
        let mut names = Vec::new();
        match kind {
            StatementKind::DropTable(_) => {
                for table in ddl::removed_tables(sql).iter().filter_map(|name| self.catalog.table(name)) {
                    self.footprint.write(&table, "drop");
                }
            }
            StatementKind::CreateTable(_, None) | StatementKind::Schema(Some(_)) if sql.dialect.is_postgres() => {
                let joins = |at: &usize| tokens[*at].is_any(&["PARTITION", "INHERIT", "INHERITS"]);
                for at in (0..tokens.len()).filter(joins) {
                    names.extend(mentions::name_list(sql.dialect, &tokens, mentions::past(&tokens, at + 1, &["OF"])));
                }
            }
            StatementKind::Schema(None) => {
                let query = tokens.iter().position(|token| token.is("AS")).unwrap_or(tokens.len());
                names.extend(mentions::mentions(sql.dialect, &tokens[..query]).into_iter().map(|mention| mention.name));
            }
            _ => {}
        }
        let schemas = ddl::removed_schemas(sql);
        let drops = |name: &str| {
            tokens[0].is("DROP") && names.iter().any(|named: &TableName| named.name.eq_ignore_ascii_case(name))
        };
        let loses_part = |table: &Rc<Table>| {
            schemas.iter().any(|schema| schema.name == table.schema)
                || table.triggers.iter().any(|trigger| drops(&trigger.name))
                || table.indexes.iter().any(|index| drops(&index.name))
        };
        let named = names.iter().filter_map(|name| self.catalog.table(name)).filter(|table| !table.schema.is_empty());
        let changed: Vec<_> = named.chain(self.catalog.tables().into_iter().filter(loses_part)).collect();
        changed.iter().for_each(|table| self.footprint.write(table, "change of schema"));
    }

    /// Says whether it drops a table that others refer to.
    fn schema_change(&mut self, sql: &Sql, kind: &StatementKind) -> Checked<bool> {
        let (name, how) = match kind {
            StatementKind::CreateTable(name, _) => (Some(name), "create".to_owned()),
            StatementKind::DropTable(name) => (Some(name), "drop".to_owned()),
            StatementKind::RenameTable(name, to) => (Some(name), format!("rename to {to}")),
            StatementKind::Schema(name) => (name.as_ref(), "change of schema".to_owned()),
            _ => (None, String::new()),
        };
        let table =
            name.filter(|_| !matches!(kind, StatementKind::CreateTable(..))).and_then(|name| self.catalog.table(name));
        let mut drops_parent = false;
        if let Some(name) = name {
            let span = sql.locate(name.span);
            let schema = table.as_ref().map(|table| table.schema.clone()).or(name.schema.clone());
            self.refuse_attached(schema.as_deref().unwrap_or(MAIN), span)?;
            match &table {
                Some(table) => self.footprint.write(table, &how),
                None => self.footprint.write_name(name.to_string(), &how),
            }
            match (kind, &table) {
                (StatementKind::DropTable(_), Some(table)) => {
                    drops_parent = !sql.dialect.is_postgres()
                        && catalog::children(self.catalog, table).iter().any(|(child, _)| child != table);
                    self.removed.push((table.clone(), self.index, span));
                }
                (StatementKind::RenameTable(_, to), Some(table)) => {
                    self.footprint.write_name(sql.dialect.ident(to), "create");
                    if self.is_replaced(table, to) {
                        self.findings.extend(repoint::renamed_away(
                            self.catalog,
                            table,
                            self.rendered.job.foreign_keys,
                            span,
                        ));
                        self.removed.push((table.clone(), self.index, span));
                    }
                }
                _ => {}
            }
        }
        self.note_other_tables(sql, kind);
        self.replay(sql, kind)?;
        self.findings.extend(crate::rules::sqlite_version::schema_change(self.catalog, sql));
        Ok(drops_parent)
    }

    fn replay(&mut self, sql: &Sql, kind: &StatementKind) -> Checked<()> {
        let query = ddl::filling_query(sql);
        if let Some(query) = query {
            if !sql.dialect.is_postgres() {
                self.validate(sql)?;
            }
            let alone = sql.edited(vec![(Span::new(0, query.start), String::new())]);
            self.note_statement(&alone)?;
        }
        let replayed = match (kind, query) {
            _ if sql.dialect.is_postgres() => return Ok(()),
            (_, Some(query)) => sql.edited(vec![
                (Span::at(query.start), "SELECT * FROM (".to_owned()),
                (Span::at(query.end), ") LIMIT 0".to_owned()),
            ]),
            (StatementKind::Pragma(name), _) if name != "legacy_alter_table" => return Ok(()),
            (StatementKind::Vacuum | StatementKind::Maintenance, _) => return self.validate(sql),
            _ => sql.clone(),
        };
        self.catalog.apply(&replayed.text).map_err(|error| self.explain(&replayed, &error).into())
    }

    /// Whether the job gives a renamed table's old name to another, or drops it under its new one.
    fn is_replaced(&self, table: &Table, new_name: &str) -> bool {
        let blocks = self
            .rendered
            .steps
            .iter()
            .filter_map(|step| if let Action::Once(block) = &step.action { Some(block) } else { None });
        blocks.flat_map(Sql::statements).any(|sql| match ddl::classify(&sql) {
            StatementKind::RenameTable(_, to) => to.eq_ignore_ascii_case(&table.name),
            StatementKind::CreateTable(made, _) => made.name.eq_ignore_ascii_case(&table.name),
            StatementKind::DropTable(dropped) => {
                dropped.name.eq_ignore_ascii_case(new_name)
                    && self.catalog.table(&dropped).is_none()
                    && !self.was_removed(new_name)
            }
            _ => false,
        })
    }

    fn was_removed(&self, name: &str) -> bool {
        self.removed.iter().any(|(table, ..)| table.name.eq_ignore_ascii_case(name))
    }
}

/// Whether a statement changes the schema, and no rows.
pub fn is_schema_change(sql: &Sql) -> bool {
    let kind = ddl::classify(sql);
    matches!(
        kind,
        StatementKind::CreateTable(_, None)
            | StatementKind::DropTable(_)
            | StatementKind::RenameTable(..)
            | StatementKind::Schema(_)
    )
}

fn needs_own_step(sql: &Sql, kind: &StatementKind) -> bool {
    let tokens = sql.tokens();
    match kind {
        StatementKind::Pragma(name) => !TRANSACTIONAL.contains(&name.as_str()),
        StatementKind::Vacuum => true,
        _ => {
            sql.dialect.is_postgres() && !tokens[0].is("REFRESH") && tokens.iter().any(|token| token.is("CONCURRENTLY"))
        }
    }
}

/// A build that is cut short leaves an invalid index behind, which a resume must find by its name.
fn built_index(sql: &Sql) -> Checked<Option<(String, String)>> {
    let tokens = sql.tokens();
    let (Some(on), StatementKind::Schema(Some(table))) =
        (tokens.iter().position(|token| token.is("ON")), ddl::classify(sql))
    else {
        return Ok(None);
    };
    if tokens[on - 1].is("CONCURRENTLY") {
        let error = Diagnostic::error("this index has no name").at(sql.locate(tokens[on].span));
        return Err(error.help("name it, so that a build which is cut short can be found and done again").into());
    }
    Ok(Some((sql.dialect.name(tokens[on - 1]), table.span.of(&sql.text).to_owned())))
}

/// Names the indexes and triggers that a table had, and that the table which has its name when the job ends lacks.
pub fn losses(catalog: &dyn Catalog, old: &Table, span: Span) -> Option<Diagnostic> {
    let new = catalog.table(&old.sibling(&old.name))?;
    let same = |one: &Index, other: &Index| {
        one.unique <= other.unique && one.columns[..one.declared] == other.columns[..other.declared]
    };
    let is_rowid =
        |index: &Index| index.declared == 1 && new.integer_key().is_some_and(|key| index.starts_with(&key.name));
    let indexes = old.indexes.iter().filter(|index| {
        !is_rowid(index) && !new.indexes.iter().any(|kept| kept.name == index.name || same(index, kept))
    });
    let triggers = old
        .triggers
        .iter()
        .filter(|trigger| !new.triggers.iter().any(|kept| kept.name.eq_ignore_ascii_case(&trigger.name)));
    let mut lost: Vec<_> =
        indexes.map(|index| format!("index `{}` ({})", index.name, listed(&index.depends_on))).collect();
    lost.extend(triggers.map(|trigger| format!("trigger `{}`", trigger.name)));
    lost.sort();
    let warning =
        Diagnostic::warning(format!("the new `{}` lacks what the old one had: {}", old.name, lost.join(", "))).at(span);
    (!lost.is_empty()).then(|| warning.help("make them again in this step, after the rename"))
}
