//! The third stage: asks the [`rules`] for a step's hazards, and turns those that the step does not allow into errors.
//! It also refuses what no `allow` can lift, and gives the warnings. Wrong is a refusal; slow is a warning.
//!
//! The judge changes nothing: neither the step, nor the catalog.

pub(crate) mod job;
mod slow;

use crate::analyse::repeated_scans::RepeatedScan;
use crate::analyse::{Checked, Context, Source, validate};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::{Table, TableKind};
use crate::effects::{Effects, Write};
use crate::generate::ChunkedStep;
use crate::job::Step;
use crate::rules::{self, Hazard, RuleInput};
use crate::sql::Sql;

/// Judges one step.
///
/// A method that returns errors has found that no SQL can be generated for the step. Anything else is kept as a
/// finding while the step goes on through its stages, so that the user hears of several mistakes at once.
pub(crate) struct Judge<'a> {
    step: &'a Step<Sql>,
    findings: Vec<Diagnostic>,
}

impl<'a> Judge<'a> {
    pub fn new(step: &'a Step<Sql>) -> Self {
        Self { step, findings: Vec::new() }
    }

    /// The errors and warnings in the order in which they were found, without those that the step allows.
    pub fn into_findings(mut self) -> Vec<Diagnostic> {
        self.findings.retain(|finding| !finding.rule.is_some_and(|rule| self.step.allows(rule)));
        self.findings
    }

    /// Keeps what a rule has found, if anything.
    pub fn report(&mut self, hazard: Option<Hazard>) {
        self.findings.extend(hazard.map(Hazard::into_diagnostic));
    }

    /// Keeps a finding, unless the step has one with the same message.
    fn add_unless_known(&mut self, finding: Diagnostic) {
        if self.findings.iter().all(|known| known.message != finding.message) {
            self.findings.push(finding);
        }
    }

    /// Judges whether the step takes away a table that an earlier one copied.
    pub fn swap(&mut self, context: &Context) {
        let rendered = context.rendered;
        self.report(rules::swap::check(context.catalog, &rendered.steps, &rendered.order, context.index));
    }

    /// Judges whether all that the step has been found to change can be undone, if the job asks for that.
    pub fn irreversible(&mut self, context: &Context) {
        if context.job().undoable {
            self.report(rules::irreversible::check(context.catalog, context.step(), &context.changes));
        }
    }

    /// Judges the work of a chunked step, by the rules for batches and by those for any SQL.
    pub fn batches(&mut self, context: &Context, input: &RuleInput) -> Checked<()> {
        self.any_sql(context, input.effects);
        for write in &input.effects.writes {
            let is_copy_of_move = input.is_move() && !input.moved.contains(&write.table);
            if !is_copy_of_move {
                validate::refuse_attached(context.dialect(), &write.table.schema, write.span)?;
            }
        }
        for group in rules::groups(input) {
            let hazards = group.iter().filter_map(|check| check(input));
            let refusals: Vec<_> =
                hazards.filter(|hazard| !self.step.allows(hazard.rule)).map(Hazard::into_diagnostic).collect();
            if !refusals.is_empty() {
                return Err(refusals);
            }
        }
        Ok(())
    }

    /// Applies the checks that hold for any SQL, whether it runs in batches or as a single statement.
    pub fn any_sql(&mut self, context: &Context, effects: &Effects) {
        self.report(rules::sqlite_version::check(context.catalog, effects));
        self.report(rules::date_number::check(context.job(), context.catalog, effects));
        if let Some(hazard) = rules::row_security::check(context.catalog, effects) {
            self.add_unless_known(hazard.into_diagnostic());
        }
        for write in &effects.writes {
            self.written_table(&write.table, write.span);
            if context.is_chunked() {
                self.write_to_view(write);
            }
        }
        for code in &effects.opaque_code {
            for table in &code.written_tables {
                self.written_table(table, code.span);
            }
            if context.is_chunked() {
                let help =
                    "make sure that it changes no key, and neither reads nor writes other rows that this step changes";
                let warning = Diagnostic::warning(code.warning()).at(code.span);
                self.add_unless_known(warning.label("so the batches run one at a time, in key order").help(help));
            }
        }
    }

    /// Judges DDL whose result the catalog already shows.
    pub fn applied_ddl(&mut self, context: &Context, sql: &Sql) {
        self.report(rules::sqlite_version::schema_change(context.catalog, sql));
    }

    fn written_table(&mut self, table: &Table, span: Span) {
        if let Some(kind) = table.unsafe_to_write {
            self.refuse_unlogged(&table.sql(), kind, span);
        }
    }

    /// Refuses a write to a table that is of this `kind`, such as "an unlogged table".
    pub fn refuse_unlogged(&mut self, table: &str, kind: &str, span: Span) {
        let message = format!("`{table}` is {kind}, so its changes would not commit with the checkpoint");
        self.add_unless_known(Diagnostic::error(message).at(span).help("write to an ordinary, logged table"));
    }

    fn write_to_view(&mut self, write: &Write) {
        if write.table.dialect.writes_through_views() && matches!(write.table.kind, TableKind::View(_)) {
            let message = format!("rowmill cannot see what a write to the view `{}` changes", write.table.sql());
            self.add_unless_known(Diagnostic::error(message).at(write.span).help("write to the table behind it"));
        }
    }

    /// Judges a step whose batches lock their rows of the source. No `allow` lifts this, as the rows would be lost to
    /// rowmill's own SQL.
    pub fn row_locks(&mut self, source: &Source) {
        if !source.table.row_security.as_ref().is_some_and(|security| security.locks_hide_rows) {
            return;
        }
        let table = source.table.sql();
        let message = format!("this step locks rows of `{table}`, and the role may not update all that it can read");
        let help = format!(
            "row security is the cause: {}; or give the role an UPDATE policy like its SELECT policy; \
             or give each statement a step of its own, with no `filter once`",
            rules::row_security::BYPASS
        );
        let error = Diagnostic::error(message).at(source.span).label("`FOR UPDATE` would leave the other rows out");
        self.add_unless_known(error.help(help));
    }

    pub fn table_lock(&mut self, source: &Source, step: &ChunkedStep) {
        if step.table_lock().is_none() {
            return;
        }
        let table = source.table.sql();
        let message = format!("each batch keeps all other writers out of `{table}`, since this role may not lock rows");
        let help = format!("to lock only the batch's rows, GRANT UPDATE on any one column of {table}");
        self.add_unless_known(Diagnostic::warning(message).at(source.span).help(help));
    }

    /// Warns of a table that the generated SQL would read again for every batch, if it is large.
    pub fn repeated_scan(&mut self, context: &Context, scan: &RepeatedScan) {
        if context.catalog.is_large(&scan.table) {
            self.add_unless_known(slow::warning(scan));
        }
    }
}
