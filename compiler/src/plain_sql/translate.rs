//! Chooses the form of each part, by compiling one after another on the schema that the earlier parts leave.

use std::rc::Rc;

use super::dangling::DanglingKeys;
use super::forms::{self, Form};
use super::hidden_ties::EarlierCopies;
use super::job_text::Exceptions;
use super::long_lock::{self, Sizes};
use super::parts::Part;
use super::statements::FOREIGN_KEYS;
use super::{EarlierRun, PlainSql, Translation, hidden_settings, layout};
use crate::analyse::Checked;
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::catalog::{Catalog, Table};
use crate::compile::{StepCompiler, Treatment};
use crate::job::params::Values;
use crate::program::{Step, StepBody, StepProgress};
use crate::render;

/// To allow one of these changes nothing in a step that does not break it. Any other is only allowed where it is needed, since it
/// keeps the compiler from rewriting.
const ALLOWED_EVERYWHERE: [Rule; 9] = [
    Rule::Swap,
    Rule::Repoint,
    Rule::RowSecurity,
    Rule::SqliteVersion,
    Rule::SharedArchive,
    Rule::WiderAccess,
    Rule::Publication,
    Rule::Irreversible,
    Rule::LongLock,
];

pub(super) struct Translator<'a, 'c> {
    script: &'a PlainSql,
    compiler: StepCompiler<'c>,
    earlier: Option<&'a EarlierRun<'a>>,
    sizes: Sizes,
    long_locks: Vec<Diagnostic>,
    /// The refusals of drops that leave a foreign key dangling. They stand if one still does at the end.
    early_drops: Vec<Diagnostic>,
}

/// A part in a form that has compiled.
struct CompiledPart {
    text: String,
    steps: Vec<Step>,
}

impl<'a, 'c> Translator<'a, 'c> {
    pub fn new(script: &'a PlainSql, catalog: &'c mut dyn Catalog, earlier: Option<&'a EarlierRun<'a>>) -> Self {
        Self {
            script,
            compiler: StepCompiler::trying_ddl(catalog),
            earlier,
            sizes: Sizes::default(),
            long_locks: Vec::new(),
            early_drops: Vec::new(),
        }
    }

    pub fn translate(mut self) -> Checked<Translation> {
        let script = self.script;
        let dangling_before = DanglingKeys::of(self.compiler.catalog);
        let mut texts = Vec::new();
        let mut copies = EarlierCopies::default();
        for part in &script.parts {
            if self.progress(&part.name).is_none() {
                if !script.options.allowed.contains(&Rule::Swap) {
                    copies.check(self.compiler.catalog, part)?;
                }
                if texts.len() + 1 < script.parts.len() {
                    hidden_settings::check(self.compiler.catalog, part)?;
                }
            }
            let tables = self.compiler.catalog.tables();
            texts.push(match self.translate_part(part, &tables) {
                Ok(text) => text,
                // The schema may have the work of what the part was before. The run then shows what has changed.
                Err(_) if self.is_edited_after_start() => {
                    script.write_steps(part, &forms::once(part), &Exceptions::default())
                }
                Err(errors) => return Err(errors),
            });
            if texts.len() < script.parts.len() {
                for facts in &part.facts {
                    self.sizes.note(self.compiler.catalog, &tables, facts);
                }
            }
        }
        let warnings = DanglingKeys::of(self.compiler.catalog).warnings(&dangling_before);
        if !warnings.is_empty() && !self.early_drops.is_empty() {
            self.early_drops.truncate(1);
            return Err(self.early_drops);
        }
        let (job, map) = script.assemble(script.parts.iter().zip(texts.iter().map(String::as_str)))?;
        Ok(Translation { job, map, readable: script.without_tags(&texts), long_locks: self.long_locks, warnings })
    }

    fn progress(&self, step: &str) -> Option<StepProgress> {
        self.earlier?.started_steps.iter().find(|(name, _)| *name == step).map(|(_, progress)| *progress)
    }

    /// Whether the earlier run has started a step that no part of the script now stands for.
    fn is_edited_after_start(&self) -> bool {
        let Some(earlier) = self.earlier else { return false };
        let kept: Vec<_> =
            self.script.parts.iter().filter_map(|part| self.script.stored_steps(part, earlier.job_text)).collect();
        earlier
            .started_steps
            .iter()
            .any(|(name, _)| !kept.iter().any(|steps| steps.text.contains(&format!("step {name} {{\n"))))
    }

    /// `tables` are those that the part finds.
    fn translate_part(&mut self, part: &Part, tables: &[Rc<Table>]) -> Checked<String> {
        if let Some(stored) = self.earlier.and_then(|earlier| self.script.stored_steps(part, earlier.job_text)) {
            let has_started = self.progress(&part.name).is_some();
            // It is compiled even if it must be kept, so that later parts find what it does to the schema.
            let compiles = (has_started || stored.has_same_flags) && self.compile(part, stored.text).is_ok();
            if has_started || compiles {
                return Ok(stored.text.to_owned());
            }
        }
        let mut obstacle = None;
        for form in forms::online(part, Some(self.compiler.catalog)) {
            match self.compile_form(part, &form) {
                Ok(compiled) => return Ok(compiled.text),
                Err(errors) => obstacle = obstacle.or(errors.into_iter().next()),
            }
        }
        let once = forms::once(part);
        let doubts = self.compiler.doubts.clone();
        self.compiler.catalog.begin_attempt();
        let compiled = self.compile_form(part, &once);
        let may_lock_long =
            compiled.as_ref().is_ok_and(|compiled| self.meets_large_table(part, &compiled.steps[0], tables));
        self.compiler.catalog.end_attempt(!may_lock_long);
        if !may_lock_long {
            return Ok(compiled?.text);
        }
        self.compiler.doubts = doubts;
        self.judge_locks(part, obstacle.as_ref());
        Ok(self.compile_form(part, &once)?.text)
    }

    fn meets_large_table(&mut self, part: &Part, step: &Step, tables: &[Rc<Table>]) -> bool {
        let mut met = long_lock::touched_tables(tables, &step.footprint);
        for (statement, facts) in part.statements.iter().zip(&part.facts).filter(|(_, facts)| !facts.is_seed) {
            met.extend(long_lock::named_tables(tables, &statement.sql, facts));
            met.extend(long_lock::unnamed_tables(self.compiler.catalog, tables, facts));
        }
        !self.script.options.allowed.contains(&Rule::LongLock)
            && self.sizes.first_large(self.compiler.catalog, &met).is_some()
    }

    /// Compiles each statement by itself, to find one that goes through a large table. It leaves the catalog as it was.
    fn judge_locks(&mut self, part: &Part, obstacle: Option<&Diagnostic>) {
        let doubts = self.compiler.doubts.clone();
        self.compiler.catalog.begin_attempt();
        for (statement, facts) in part.statements.iter().zip(&part.facts) {
            let sql = &statement.sql;
            if long_lock::is_always_brief(self.compiler.catalog, sql, facts) {
                continue;
            }
            let tables = self.compiler.catalog.tables();
            let mut alone =
                |keyword| self.compile_form(part, &vec![layout::statements(sql.dialect, keyword, &[&sql.text])]).ok();
            let compiled = if forms::is_ddl(sql) { alone("alter").or_else(|| alone("once")) } else { alone("once") };
            let mut met = match compiled.as_ref().map(|compiled| &compiled.steps[0]) {
                Some(Step { body: StepBody::Once(once), .. }) if once.is_quick => Vec::new(),
                Some(step) if sql.tokens()[0].is("SELECT") && step.footprint.only_reads() => Vec::new(),
                Some(step) if !step.footprint.tables().is_empty() => {
                    long_lock::touched_tables(&tables, &step.footprint)
                }
                _ => long_lock::named_tables(&tables, sql, facts),
            };
            met.extend(long_lock::unnamed_tables(self.compiler.catalog, &tables, facts));
            self.sizes.note(self.compiler.catalog, &tables, facts);
            if let Some(table) = self.sizes.first_large(self.compiler.catalog, &met) {
                self.long_locks.push(long_lock::refusal(part, statement, &table, obstacle));
                break;
            }
        }
        self.compiler.catalog.end_attempt(false);
        self.compiler.doubts = doubts;
    }

    /// Compiles a form, with as few exceptions as it needs.
    fn compile_form(&mut self, part: &Part, form: &Form) -> Checked<CompiledPart> {
        let on_command_line = &self.script.options.allowed;
        let allowed = ALLOWED_EVERYWHERE.into_iter().filter(|rule| on_command_line.contains(rule)).collect();
        let mut exceptions =
            Exceptions { allowed, leaves_keys_dangling: part.may_have_keys_off() && part.drops_renamed_table() };
        loop {
            let text = self.script.write_steps(part, form, &exceptions);
            let errors = match self.compile(part, &text) {
                Ok(steps) => return Ok(CompiledPart { text, steps }),
                Err(errors) => errors,
            };
            let mut rules = errors.iter().filter_map(|error| error.rule);
            if let Some(rule) = rules.find(|rule| on_command_line.contains(rule) && !exceptions.allowed.contains(rule))
            {
                exceptions.allowed.push(rule);
            } else if errors.iter().all(|error| error.rule == Some(Rule::Repoint))
                && part.may_have_keys_off()
                && !exceptions.leaves_keys_dangling
            {
                exceptions.leaves_keys_dangling = true;
                if !part.settings().contains_key(FOREIGN_KEYS) {
                    self.early_drops.extend(errors);
                }
            } else {
                return Err(errors);
            }
        }
    }

    /// Compiles the steps of a part as a job of their own. If they have errors, which point into the script, the catalog stays as it was.
    fn compile(&mut self, part: &Part, steps: &str) -> Checked<Vec<Step>> {
        let (job, map) = self.script.assemble([(part, steps)])?;
        let located = |errors: Vec<Diagnostic>| errors.into_iter().map(|error| map.locate(error)).collect::<Vec<_>>();
        let rendered = render(&job, Values::new(), "").map_err(located)?;
        let doubts = self.compiler.doubts.clone();
        self.compiler.catalog.configure(&rendered.settings);
        self.compiler.catalog.begin_attempt();
        let mut compiled = Vec::new();
        let mut errors = Vec::new();
        for (index, name) in rendered.step_names().into_iter().enumerate() {
            if errors.is_empty()
                && self.progress(name).is_none_or(|progress| progress == StepProgress::Open || self.is_stale(part))
            {
                let outcome = self.compiler.compile(&rendered, index, Treatment::Compile);
                errors.extend(outcome.diagnostics.into_iter().filter(Diagnostic::is_error));
                compiled.extend(outcome.step);
            }
        }
        self.compiler.catalog.end_attempt(errors.is_empty());
        if errors.is_empty() {
            return Ok(compiled);
        }
        self.compiler.doubts = doubts;
        Err(located(errors))
    }

    /// Whether the earlier run's steps of a part's name, if it has any, were made from other statements.
    fn is_stale(&self, part: &Part) -> bool {
        self.earlier.and_then(|earlier| self.script.stored_steps(part, earlier.job_text)).is_none()
    }
}
