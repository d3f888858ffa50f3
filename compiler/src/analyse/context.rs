//! The step that is being compiled, with the job around it and the schema that it will meet.

use std::rc::Rc;

use super::Checked;
use super::doubts::Doubts;
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::{Catalog, Table};
use crate::dialect::Dialect;
use crate::effects::{Changes, Effects, Footprint, Impact};
use crate::generate::TempTable;
use crate::job::render::Rendered;
use crate::job::{Job, Step, StepAction};
use crate::sql::{Sql, TableName};

pub(crate) struct Context<'a> {
    pub rendered: &'a Rendered<'a>,
    /// The position of the step in the job.
    pub index: usize,
    pub catalog: &'a mut dyn Catalog,
    /// What the step has been found to touch so far.
    pub footprint: Footprint,
    /// The same in more detail, if the job is `undoable`.
    pub changes: Changes,
    /// Present if the job's DDL is being tried on [stand-ins](crate::catalog::stand_ins).
    pub doubts: Option<Doubts>,
}

impl<'a> Context<'a> {
    pub fn new(rendered: &'a Rendered<'a>, index: usize, catalog: &'a mut dyn Catalog) -> Self {
        Self { rendered, index, catalog, footprint: Footprint::default(), changes: Changes::default(), doubts: None }
    }

    pub fn job(&self) -> &'a Job {
        self.rendered.job
    }

    pub fn step(&self) -> &'a Step<Sql> {
        &self.rendered.steps[self.index]
    }

    pub fn dialect(&self) -> Dialect {
        self.job().dialect
    }

    pub fn has_foreign_keys(&self) -> bool {
        self.step().foreign_keys.unwrap_or(self.job().foreign_keys)
    }

    pub fn is_chunked(&self) -> bool {
        matches!(self.step().action, StepAction::Chunked(_))
    }

    /// The table that a clause of the step names. With no schema at hand, any name will do.
    pub fn table(&self, name: &TableName) -> Checked<Rc<Table>> {
        if let Some(table) = self.catalog.table(name) {
            return Ok(table);
        }
        if !self.catalog.is_complete() {
            return Ok(Rc::new(Table::assumed(name)));
        }
        let tables = self.catalog.tables();
        let help = if tables.is_empty() {
            "the database has no tables; is `--db` the right one?"
        } else {
            "name a table of the database, or make it in an earlier `once` step"
        };
        let error = Diagnostic::error(format!("no such table: {name}")).at(name.span).help(help);
        Err(error.suggest(&name.name, tables.iter().map(|table| table.dialect.ident(&table.name))).into())
    }

    /// Applies DDL of rowmill's own to the catalog. An error points at `span`.
    pub fn apply_ddl(&mut self, statements: &[String], span: Span) -> Checked<()> {
        for sql in statements {
            self.catalog.apply(sql).map_err(|error| Diagnostic::error(error.message).at(span))?;
        }
        Ok(())
    }

    /// Makes a temporary table in the catalog, until the end of the step.
    pub fn create_temp_table(&mut self, table: &TempTable, span: Span) -> Checked<()> {
        self.apply_ddl(&table.setup(), span)
    }

    /// Adds some of the step's SQL to its footprint, with a note for each piece of code that cannot be read.
    pub fn add_to_footprint(&mut self, effects: &Effects) {
        self.footprint.add(effects);
        if self.job().undoable {
            self.changes.add(effects);
        }
        for code in &effects.opaque_code {
            let note = code.warning().replace('`', "");
            if (self.is_chunked() || code.impact == Impact::Anything) && !self.footprint.notes.contains(&note) {
                self.footprint.notes.push(note);
            }
        }
    }
}
