//! Checks every step against the schema that it will meet, before the first one runs, and makes the [`Program`].

mod clock;
mod deferral;
mod each;
mod generated;
mod hygiene;
mod moving;
mod once;
mod pipe;
mod session;
mod slow;
mod validate;
mod walk;

use std::rc::Rc;

use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::{Catalog, MAIN, Table, TableKind};
use crate::effects::{Effects, Footprint, Impact};
use crate::job::pacing::Throttle;
use crate::job::render::Rendered;
use crate::job::{self, Action};
use crate::program::{Program, Step, Task};
use crate::rules::{self};
use crate::sql::ddl::{self, StatementKind};
use crate::sql::tree::Statement;
use crate::sql::{Sql, mentions};

/// A step's checks stop at the first mistake that leaves the rest without meaning.
type Checked<T> = Result<T, Vec<Diagnostic>>;

struct Checker<'a> {
    rendered: &'a Rendered<'a>,
    catalog: &'a mut dyn Catalog,
    step: &'a job::Step<Sql>,
    footprint: Footprint,
    /// Warnings, and refusals that `allow` may lift.
    findings: Vec<Diagnostic>,
    /// The tables that the job has dropped or renamed so far, as they were, with the step and place that did it.
    removed: &'a mut Vec<(Rc<Table>, usize, Span)>,
    index: usize,
}

/// `finished` says, for each step, whether an earlier `run` has done it.
pub fn check(rendered: &Rendered, catalog: &mut dyn Catalog, finished: &[bool]) -> Result<Program, Vec<Diagnostic>> {
    let job = rendered.job;
    catalog.configure(&rendered.settings);
    let mut findings = unsupported(rendered);
    let mut steps: Vec<Option<Step>> = rendered.steps.iter().map(|_| None).collect();
    let mut removed = Vec::new();
    let deferred = deferral::deferred(rendered, finished);
    for &index in rendered.order.sequence() {
        let step = &rendered.steps[index];
        let mut checker = Checker {
            rendered,
            catalog,
            step,
            footprint: Footprint::default(),
            findings: Vec::new(),
            removed: &mut removed,
            index,
        };
        let checked = if finished[index] {
            Ok(checker.assemble(Task::Finished, None, Vec::new()))
        } else {
            checker.check(deferred[index])
        };
        let mut own = checker.findings;
        own.retain(|finding| !finding.rule.is_some_and(|rule| step.allows(rule)));
        catalog.end_step();
        let stops = checked.is_err() && matches!(step.action, Action::Once(_));
        match checked {
            Ok(step) => steps[index] = Some(step),
            Err(errors) => own.extend(errors),
        }
        findings.extend(own);
        // Later steps may need what this one was to make.
        if stops || findings.iter().filter(|finding| finding.is_error()).count() >= crate::base::limits::ERRORS {
            return Err(errors_of(findings));
        }
    }
    for (table, index, span) in removed {
        let Some(warning) = once::losses(catalog, &table, span) else { continue };
        steps[index].iter_mut().for_each(|step| step.footprint.notes.push(warning.message.replace('`', "")));
        findings.push(warning);
    }
    findings.extend(unordered(rendered, &steps));
    if findings.iter().any(Diagnostic::is_error) {
        return Err(errors_of(findings));
    }
    Ok(Program {
        name: job.name.clone(),
        dialect: job.dialect,
        foreign_keys: job.foreign_keys,
        settings: rendered.settings.clone(),
        values: rendered.values.clone(),
        attachments: job
            .attachments
            .iter()
            .map(|attach| (attach.name.value.clone(), attach.path.value.clone()))
            .collect(),
        steps: steps.into_iter().flatten().collect(),
        order: rendered.order.clone(),
        warnings: findings,
    })
}

/// `kind` is such as "an unlogged table".
fn unlogged(table: &str, kind: &str, span: Span) -> Diagnostic {
    let message = format!("`{table}` is {kind}, so its changes would not commit with the checkpoint");
    Diagnostic::error(message).at(span).help("write to an ordinary, logged table")
}

fn errors_of(findings: Vec<Diagnostic>) -> Vec<Diagnostic> {
    findings.into_iter().filter(Diagnostic::is_error).collect()
}

fn unordered(rendered: &Rendered, steps: &[Option<Step>]) -> Vec<Diagnostic> {
    let is_free = |index: usize| !rendered.steps[index].allows(Rule::UnorderedSteps);
    let clash = |later: usize| {
        let mut rivals = (0..later).filter(|other| {
            is_free(*other) && !rendered.order.precedes(*other, later) && !rendered.order.precedes(later, *other)
        });
        rivals.find_map(|earlier| {
            let (one, other) = steps[earlier].as_ref().zip(steps[later].as_ref())?;
            rules::unordered_steps::check((&one.name, &one.footprint), (&rendered.steps[later].name, &other.footprint))
        })
    };
    (0..steps.len()).filter(|index| is_free(*index)).filter_map(clash).take(crate::base::limits::ERRORS).collect()
}

/// Clauses that have no meaning on the job's engine.
fn unsupported(rendered: &Rendered) -> Vec<Diagnostic> {
    let is_postgres = rendered.job.dialect.is_postgres();
    let mut errors = Vec::new();
    for attach in &rendered.job.attachments {
        let error = match attach.name.value.to_lowercase().as_str() {
            _ if is_postgres => Diagnostic::error("`attach` opens a SQLite file, and this is PostgreSQL")
                .help("use another schema, as in `archive.orders`"),
            "main" | "temp" => {
                Diagnostic::error("SQLite keeps this name for itself").help("give the attached file another name")
            }
            _ => continue,
        };
        errors.push(error.at(attach.name.span));
    }
    if is_postgres && !rendered.job.foreign_keys {
        errors.push(
            Diagnostic::error("PostgreSQL cannot turn foreign keys off")
                .help("remove `foreign keys off`; drop and add the constraint in `once` steps"),
        );
    }
    for step in &rendered.steps {
        let throttles = |test: fn(&Throttle) -> bool| step.pacing.throttles.iter().any(test);
        let (clause, why, help) = match () {
            () if is_postgres && matches!(step.pacing.chunking, crate::job::pacing::Chunking::Blocks(_)) => (
                "chunk … blocks",
                "an updated row moves to another page there",
                "write `chunk auto`, which samples the table and starts at once",
            ),
            () if is_postgres && throttles(|throttle| matches!(throttle, Throttle::WalBytes(_))) => {
                ("throttle wal", "the server bounds its own log", "use `throttle lag DURATION`")
            }
            () if !is_postgres && throttles(|throttle| matches!(throttle, Throttle::Lag(_))) => {
                ("throttle lag", "a file has no replica", "use `throttle wal SIZE`")
            }
            () => continue,
        };
        let engine = if is_postgres { "PostgreSQL" } else { "SQLite" };
        errors.push(
            Diagnostic::error(format!("`{clause}` has no meaning on {engine}: {why}"))
                .at(step.name.span)
                .label("in this step")
                .help(help),
        );
    }
    errors
}

impl Checker<'_> {
    fn check(&mut self, is_deferred: bool) -> Checked<Step> {
        self.findings.extend(rules::swap::check(self.catalog, &self.rendered.steps, &self.rendered.order, self.index));
        hygiene::step(self.step)?;
        if is_deferred {
            self.foresee();
            let definition = self.rendered.definition(self.index);
            return Ok(self.assemble(Task::Deferred(definition.rows + &definition.work), None, Vec::new()));
        }
        let task = match &self.step.action {
            Action::Once(block) => self.once(block).map(Task::Once),
            Action::Check(block) => self.question(block, "check").map(Task::Check),
            Action::Walk(walk) => self.walk(walk).map(|chunked| Task::Chunked(Box::new(chunked))),
        };
        // Asking a gate or a throttle changes nothing, so their tables put no order on the steps.
        let footprint = std::mem::take(&mut self.footprint);
        let gate = self.step.gate.as_ref().map(|gate| self.question(gate, "gate")).transpose();
        let throttles =
            self.step.throttle_while.iter().map(|block| self.live_question(block, "throttle while")).collect();
        let asked = std::mem::replace(&mut self.footprint, footprint);
        self.footprint.related.extend(asked.reads.into_keys());
        match (task, gate, throttles) {
            (Ok(task), Ok(gate), Ok(throttles)) => Ok(self.assemble(task, gate, throttles)),
            (task, gate, throttles) => {
                Err([task.err(), gate.err(), throttles.err()].into_iter().flatten().flatten().collect())
            }
        }
    }

    fn assemble(&mut self, task: Task, gate: Option<String>, throttle_while: Vec<String>) -> Step {
        self.footprint.add_related(self.catalog);
        let (step, footprint) = (self.step, std::mem::take(&mut self.footprint));
        Step {
            name: step.name.value.clone(),
            task,
            pacing: step.pacing.clone(),
            gate,
            throttle_while,
            allows: step.allows.clone(),
            footprint,
        }
    }

    /// A block that must be one query.
    fn question(&mut self, block: &Sql, clause: &str) -> Checked<String> {
        let sql = self.lone_query(block, clause)?;
        let fixed = self.with_fixed_clock(&sql)?;
        self.ask(fixed)
    }

    /// A query with the real clock: a throttle that asked about the run's first moment would never let go.
    fn live_question(&mut self, block: &Sql, clause: &str) -> Checked<String> {
        let sql = self.lone_query(block, clause)?;
        self.ask(sql)
    }

    fn ask(&mut self, sql: Sql) -> Checked<String> {
        self.validate(&sql)?;
        self.note(&Effects::of_text(self.catalog, &sql, false));
        Ok(sql.text)
    }

    fn lone_query(&self, block: &Sql, clause: &str) -> Checked<Sql> {
        let is_query = |sql: &Sql| match crate::sql::outline::statement(sql, sql.whole()) {
            Ok(statement) => matches!(statement, Statement::Select(_)),
            // What is no statement at all gets the engine's own complaint.
            Err(_) => {
                matches!(ddl::classify(sql), StatementKind::Rows | StatementKind::Other)
                    && mentions::targets(sql.dialect, &sql.tokens()).is_empty()
            }
        };
        match <[Sql; 1]>::try_from(block.statements()) {
            Ok([sql]) if is_query(&sql) => Ok(sql),
            _ => {
                let error = Diagnostic::error(format!("`{clause}` takes one SELECT")).at(block.locate(block.whole()));
                Err(error.help("join several with UNION ALL; changes belong in `once` or `each chunk`").into())
            }
        }
    }

    /// Adds to the step's footprint, and applies the checks that hold for any statement.
    fn note(&mut self, effects: &Effects) {
        self.footprint.add(effects);
        self.findings.extend(rules::sqlite_version::check(self.catalog, effects));
        self.findings.extend(rules::date_number::check(self.rendered.job, self.catalog, effects));
        if let Some(refusal) = rules::row_security::check(self.catalog, effects) {
            self.report(refusal);
        }
        let is_chunked = matches!(self.step.action, Action::Walk(_));
        for write in &effects.writes {
            self.refuse_unlogged(&write.table, write.span);
            if is_chunked && write.table.dialect.is_postgres() && matches!(write.table.kind, TableKind::View(_)) {
                let message = format!("rowmill cannot see what a write to the view `{}` changes", write.table.sql());
                self.report(Diagnostic::error(message).at(write.span).help("write to the table behind it"));
            }
        }
        for code in &effects.opaque {
            code.written.iter().for_each(|table| self.refuse_unlogged(table, code.span));
            let message = format!("rowmill cannot see all that {} does", code.what);
            let note = message.replace('`', "");
            if (is_chunked || code.reach == Impact::Anything) && !self.footprint.notes.contains(&note) {
                self.footprint.notes.push(note);
            }
            if is_chunked {
                let help =
                    "make sure that it changes no key, and neither reads nor writes other rows that this step changes";
                let warning = Diagnostic::warning(message).at(code.span);
                self.report(warning.label("so the batches run one at a time, in key order").help(help));
            }
        }
    }

    /// Adds a finding, unless the step has it already.
    fn report(&mut self, finding: Diagnostic) {
        if self.findings.iter().all(|known| known.message != finding.message) {
            self.findings.push(finding);
        }
    }

    fn refuse_unlogged(&mut self, table: &Table, span: Span) {
        if let Some(kind) = table.unsafe_to_write {
            self.report(unlogged(&table.sql(), kind, span));
        }
    }

    /// Refuses a change to an attached file, which would not commit together with the checkpoint.
    fn refuse_attached(&self, schema: &str, span: Span) -> Checked<()> {
        if self.rendered.job.dialect.is_postgres() || [MAIN, "temp"].iter().any(|own| schema.eq_ignore_ascii_case(own))
        {
            return Ok(());
        }
        let error = Diagnostic::error(format!("this writes to the attached file `{schema}`")).at(span);
        Err(error
            .label("a crash could commit one file and not the other")
            .help("only `move to` writes an attached file")
            .into())
    }
}
