//! Checks a `once` step, and replays its DDL on the copy of the schema.

use super::deferral::is_ddl;
use super::{Checked, Checker};
use crate::catalog::{self, Catalog, Index, MAIN, Table};
use crate::diagnostic::{Diagnostic, Span, listed};
use crate::effects::Effects;
use crate::job::Action;
use crate::program::Once;
use crate::rules::{repoint, volatile};
use crate::sql::ddl::{self, Kinded};
use crate::sql::{Sql, TableName, clock, outline};

/// The pragmas that work inside a transaction, and end with the step (the first two) or roll back with it.
const TRANSACTIONAL: [&str; 5] =
    ["defer_foreign_keys", "legacy_alter_table", "user_version", "application_id", "foreign_key_check"];

/// Those that act on the file, and need no transaction. Any other sets up one connection, which ends with its step.
const LASTING: [&str; 6] =
    ["journal_mode", "wal_checkpoint", "optimize", "incremental_vacuum", "integrity_check", "quick_check"];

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
            refuse_fleeting(sql, &kind, &statements[place + 1..])?;
            if needs_own_step(sql, &kind) {
                if statements.len() > 1 {
                    let error =
                        Diagnostic::error("this statement cannot run inside a transaction").at(sql.locate(sql.whole()));
                    return Err(error.help("give it a `once` step of its own").into());
                }
                (once.outside_transaction, once.builds_index) = (true, built_index(sql)?);
            }
            is_known &= !(sql.dialect.is_postgres() && is_ddl(sql));
            let sql = if matches!(kind, Kinded::Rows | Kinded::CreateTable(_, Some(_))) {
                clock::fixed(sql)
            } else {
                sql.clone()
            };
            match &kind {
                Kinded::Rows if is_known => self.rows(&sql)?,
                Kinded::Rows => self.assume_written(&sql),
                _ => drops_parent |= self.schema_change(&sql, &kind)?,
            }
            once.statements.push(sql.text);
        }
        for (table, _, span) in self.removed[removed_before..].iter().filter(|_| drops_parent) {
            self.findings.extend(repoint::dropped(self.catalog, table, *span));
        }
        let is_written = |name: &str| {
            self.footprint.writes.keys().any(|written| written.eq_ignore_ascii_case(&crate::sql::ident(name)))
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

    fn rows(&mut self, sql: &Sql) -> Checked<()> {
        self.validate(sql)?;
        let Ok(statement) = outline::statement(sql, sql.whole()) else {
            self.assume_written(sql);
            return Ok(());
        };
        super::each::refuse_returning(sql, &statement)?;
        let effects = Effects::of_statement(self.catalog, sql, &statement, self.rendered.job.foreign_keys);
        self.note(&effects);
        effects.writes.iter().try_for_each(|write| self.refuse_attached(&write.table.schema, write.span))
    }

    /// For a statement that cannot be outlined: it may write any table that it names.
    fn assume_written(&mut self, sql: &Sql) {
        for table in ddl::names(&sql.text).iter().filter_map(|name| self.catalog.table(&TableName::bare(name))) {
            self.footprint.write(table.sql(), "may change");
        }
    }

    /// Says whether it drops a table that others refer to.
    fn schema_change(&mut self, sql: &Sql, kind: &Kinded) -> Checked<bool> {
        let (name, how) = match kind {
            Kinded::CreateTable(name, _) => (Some(name), "create".to_owned()),
            Kinded::DropTable(name) => (Some(name), "drop".to_owned()),
            Kinded::RenameTable(name, to) => (Some(name), format!("rename to {to}")),
            Kinded::Schema(name) => (name.as_ref(), "change of schema".to_owned()),
            _ => (None, String::new()),
        };
        let table = name.filter(|_| !matches!(kind, Kinded::CreateTable(..))).and_then(|name| self.catalog.table(name));
        let mut drops_parent = false;
        if let Some(name) = name {
            let span = sql.locate(name.span);
            let schema = table.as_ref().map(|table| table.schema.clone()).or(name.schema.clone());
            self.refuse_attached(schema.as_deref().unwrap_or(MAIN), span)?;
            self.footprint.write(table.as_ref().map_or(name.to_string(), |table| table.sql()), &how);
            match (kind, &table) {
                (Kinded::DropTable(_), Some(table)) => {
                    drops_parent = !sql.dialect.is_postgres()
                        && catalog::children(self.catalog, table).iter().any(|(child, _)| child != table);
                    self.removed.push((table.clone(), self.index, span));
                }
                (Kinded::RenameTable(_, to), Some(table)) => {
                    self.footprint.write(sql.dialect.ident(to), "create");
                    if self.is_replaced(table, to) {
                        self.findings.extend(repoint::renamed_away(self.catalog, table, span));
                        self.removed.push((table.clone(), self.index, span));
                    }
                }
                _ => {}
            }
        }
        self.replay(sql, kind)?;
        Ok(drops_parent)
    }

    fn replay(&mut self, sql: &Sql, kind: &Kinded) -> Checked<()> {
        let replayed = match (kind, ddl::classify(sql)) {
            _ if sql.dialect.is_postgres() => return Ok(()),
            (_, Kinded::CreateTable(_, Some(query))) => {
                self.validate(sql)?;
                if let Ok(statement) = outline::statement(sql, query) {
                    self.note(&Effects::of_statement(self.catalog, sql, &statement, false));
                }
                sql.edited(vec![
                    (Span::at(query.start), "SELECT * FROM (".to_owned()),
                    (Span::at(query.end), ") LIMIT 0".to_owned()),
                ])
            }
            (Kinded::Pragma(name), _) if name != "legacy_alter_table" => return Ok(()),
            (Kinded::Vacuum | Kinded::Other, _) => return self.validate(sql),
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
            Kinded::RenameTable(_, to) => to.eq_ignore_ascii_case(&table.name),
            Kinded::CreateTable(made, _) => made.name.eq_ignore_ascii_case(&table.name),
            Kinded::DropTable(dropped) => {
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

/// Refuses what sets up a connection for later steps, each of which has connections of its own.
fn refuse_fleeting(sql: &Sql, kind: &Kinded, later: &[Sql]) -> Checked<()> {
    let tokens = sql.tokens();
    let starts = |sql: &Sql, words: [&str; 2]| {
        sql.tokens().iter().zip(words).filter(|(token, word)| token.is(word)).count() == 2
    };
    let has = |words: &[&str]| tokens.iter().take(6).any(|token| token.is_any(words));
    let help = match kind {
        Kinded::Pragma(name) if name == "foreign_keys" => {
            "remove it: a step that drops a table runs with them off and checks them; else say `foreign keys off` at the top of the job"
        }
        Kinded::Pragma(name) if TRANSACTIONAL[..2].contains(&name.as_str()) && later.is_empty() => {
            "put it first in the step that needs it"
        }
        Kinded::Pragma(name) if !TRANSACTIONAL.contains(&name.as_str()) && !LASTING.contains(&name.as_str()) => {
            "remove it, and write the SQL so that it does not depend on it"
        }
        Kinded::Schema(_)
            if has(&["TRIGGER"])
                && has(&["TEMP", "TEMPORARY"])
                && !later.iter().any(|sql| starts(sql, ["DROP", "TRIGGER"])) =>
        {
            "make an ordinary trigger, and drop it in the job's last step"
        }
        _ if tokens[0].is("SET") && !has(&["LOCAL", "CONSTRAINTS"]) => {
            "write SET LOCAL for this step alone, or put it into PGOPTIONS for the whole job"
        }
        _ => return Ok(()),
    };
    super::walk::refuse_at(
        "this would only hold for one connection, and each step has its own".to_owned(),
        help,
        sql.locate(sql.whole()),
    )
}

fn needs_own_step(sql: &Sql, kind: &Kinded) -> bool {
    let tokens = sql.tokens();
    match kind {
        Kinded::Pragma(name) => !TRANSACTIONAL.contains(&name.as_str()),
        Kinded::Vacuum => true,
        _ => {
            sql.dialect.is_postgres() && !tokens[0].is("REFRESH") && tokens.iter().any(|token| token.is("CONCURRENTLY"))
        }
    }
}

/// A build that is cut short leaves an invalid index behind, which a resume must find by its name.
fn built_index(sql: &Sql) -> Checked<Option<(String, String)>> {
    let tokens = sql.tokens();
    let (Some(on), Kinded::Schema(Some(table))) = (tokens.iter().position(|token| token.is("ON")), ddl::classify(sql))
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
