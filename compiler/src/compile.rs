//! The driver: compiles every step against the schema that it will meet, before the first one runs, and makes the
//! [`Program`]. The stages of each kind of step are in [`steps`].

use crate::analyse::doubts::Doubts;
use crate::analyse::{self, Checked, Context, statement_kind};
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::catalog::Catalog;
use crate::job::render::Rendered;
use crate::job::setting::Setting;
use crate::job::{Attachment, StepAction};
use crate::judge::{self, Judge};
use crate::program::{Program, Step, StepBody, StepProgress};
use crate::sql::Sql;
use crate::steps;
use crate::steps::check::Guards;
use crate::steps::once::RemovedTable;

/// Compiles a job for a run. `progress` has that of each step, or is empty for a new run. On PostgreSQL, the steps that depend on
/// the job's own DDL are deferred.
pub fn compile(rendered: &Rendered, catalog: &mut dyn Catalog, progress: &[StepProgress]) -> Checked<Program> {
    let has_made_its_change: Vec<_> =
        (0..rendered.steps.len()).map(|index| progress_of(progress, index) != StepProgress::Open).collect();
    let deferred = steps::deferred::which(rendered, catalog, &has_made_its_change);
    StepCompiler::new(catalog).compile_all(rendered, progress, |compiler, index| {
        compiler.compile(rendered, index, if deferred[index] { Treatment::Defer } else { Treatment::Compile })
    })
}

/// Whether [`foresee`] can tell more of a job than [`compile`].
pub fn has_ddl_to_try(rendered: &Rendered, progress: &[StepProgress]) -> bool {
    let has_ddl = |action: &StepAction<Sql>| match action.ddl_block() {
        Some(block) => block.statements().iter().any(statement_kind::may_change_schema),
        None => matches!(action, StepAction::Rebuild(_)),
    };
    let mut steps = rendered.steps.iter().enumerate();
    !rendered.job.dialect.can_replay_ddl()
        && steps.any(|(index, step)| progress_of(progress, index) == StepProgress::Open && has_ddl(&step.action))
}

/// Like [`compile`], but a deferred step is checked too, and shown as it is going to be. That is for people to read, and not to run.
pub fn foresee(rendered: &Rendered, catalog: &mut dyn Catalog, progress: &[StepProgress]) -> Checked<Program> {
    if !has_ddl_to_try(rendered, progress) {
        return compile(rendered, catalog, progress);
    }
    catalog.begin_attempt();
    let compiled = compile(rendered, catalog, progress);
    catalog.end_attempt(false);
    let mut program = compiled?;
    let foreseen = StepCompiler::trying_ddl(catalog)
        .compile_all(rendered, progress, |compiler, index| compiler.foresee(rendered, index))?;
    for (step, foreseen) in program.steps.iter_mut().zip(foreseen.steps) {
        if matches!(step.body, StepBody::Deferred { .. }) {
            *step = foreseen.into_foreseen();
        }
    }
    for warning in foreseen.warnings {
        if !program.warnings.contains(&warning) {
            program.warnings.push(warning);
        }
    }
    Ok(program)
}

fn progress_of(progress: &[StepProgress], index: usize) -> StepProgress {
    progress.get(index).copied().unwrap_or_default()
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Treatment {
    Compile,
    Defer,
    /// It has made its change, and is at this stage.
    Pass(StepProgress),
}

pub(crate) struct CompiledStep {
    /// It may be present though the step has errors.
    pub step: Option<Step>,
    pub diagnostics: Vec<Diagnostic>,
}

/// Compiles one step after another, each on the schema that the earlier ones leave.
pub(crate) struct StepCompiler<'c> {
    pub catalog: &'c mut dyn Catalog,
    /// See [`Context::doubts`].
    pub doubts: Option<Doubts>,
    removed_tables: Vec<RemovedTable>,
}

impl<'c> StepCompiler<'c> {
    fn new(catalog: &'c mut dyn Catalog) -> Self {
        Self { catalog, doubts: None, removed_tables: Vec::new() }
    }

    /// One that sees past DDL on either engine.
    pub fn trying_ddl(catalog: &'c mut dyn Catalog) -> Self {
        let doubts = catalog.stand_ins().map(|_| Doubts::default());
        Self { doubts, ..Self::new(catalog) }
    }

    fn compile_all(
        mut self,
        rendered: &Rendered,
        progress: &[StepProgress],
        mut compile_open: impl FnMut(&mut Self, usize) -> CompiledStep,
    ) -> Checked<Program> {
        self.catalog.configure(&rendered.settings);
        let mut diagnostics = analyse::unsupported::clauses(rendered);
        let mut compiled: Vec<Option<Step>> = rendered.steps.iter().map(|_| None).collect();
        for &index in rendered.order.sequence() {
            let outcome = match progress_of(progress, index) {
                StepProgress::Open => compile_open(&mut self, index),
                later => self.compile(rendered, index, Treatment::Pass(later)),
            };
            diagnostics.extend(outcome.diagnostics);
            compiled[index] = outcome.step;
            // Later steps may need what the DDL of a step was to make.
            let blocks_later_steps = compiled[index].is_none()
                && !matches!(rendered.steps[index].action, StepAction::Check(_) | StepAction::Chunked(_));
            if blocks_later_steps || diagnostics.iter().filter(|found| found.is_error()).count() >= limits::ERRORS {
                return Err(only_errors(diagnostics));
            }
        }
        diagnostics.extend(warn_of_lost_objects(self.catalog, &self.removed_tables, &mut compiled));
        diagnostics.extend(judge::job::unordered_steps(rendered, &compiled));
        if diagnostics.iter().any(Diagnostic::is_error) {
            return Err(only_errors(diagnostics));
        }
        Ok(program(rendered, compiled.into_iter().flatten().collect(), diagnostics))
    }

    pub fn compile(&mut self, rendered: &Rendered, index: usize, treatment: Treatment) -> CompiledStep {
        let mut context = Context::new(rendered, index, self.catalog);
        context.doubts = self.doubts.take();
        let mut judge = Judge::new(&rendered.steps[index]);
        let outcome = match treatment {
            Treatment::Pass(StepProgress::Switched) => Ok(clean_up_step(&mut context)),
            Treatment::Pass(_) => Ok(assemble(&mut context, StepBody::Finished, Guards::default())),
            Treatment::Defer => apply_settings(&mut context).and_then(|()| defer_step(&mut context, &mut judge)),
            Treatment::Compile => apply_settings(&mut context)
                .and_then(|()| compile_step(&mut context, &mut judge, &mut self.removed_tables)),
        };
        if !matches!(treatment, Treatment::Pass(_)) {
            judge.irreversible(&context);
        }
        self.doubts = context.doubts.take();
        self.catalog.end_step();
        let mut diagnostics = judge.into_findings();
        match outcome {
            Ok(step) => CompiledStep { step: Some(step), diagnostics },
            Err(errors) => {
                diagnostics.extend(errors);
                CompiledStep { step: None, diagnostics }
            }
        }
    }

    /// Whether the catalog may show something wrongly that a step names.
    pub fn has_doubts_about(&self, rendered: &Rendered, index: usize) -> bool {
        let text = steps::deferred::all_text(rendered, index);
        self.doubts.as_ref().is_some_and(|doubts| doubts.cover(rendered.job.dialect, &text))
    }

    /// A step that is in doubt stays deferred, unless it has an error that does not rest on the doubt.
    fn foresee(&mut self, rendered: &Rendered, index: usize) -> CompiledStep {
        if !self.has_doubts_about(rendered, index) {
            return self.compile(rendered, index, Treatment::Compile);
        }
        let is_all_in_doubt = self.doubts.as_ref().is_some_and(|doubts| doubts.is_about_anything);
        let compiled = self.compile(rendered, index, Treatment::Compile);
        let action = &rendered.steps[index].action;
        // The server has only been asked about those statements of a `once` step that are not in doubt.
        let is_certain = |error: &Diagnostic| match error.rule {
            Some(_) => !is_all_in_doubt,
            None => matches!(action, StepAction::Once(_)),
        };
        if compiled.diagnostics.iter().filter(|found| found.is_error()).any(is_certain) {
            return compiled;
        }
        if let (None, StepAction::Alter(block), Some(doubts)) = (&compiled.step, action, &mut self.doubts) {
            doubts.add_statement(block);
        }
        self.compile(rendered, index, Treatment::Defer)
    }
}

fn apply_settings(context: &mut Context) -> Checked<()> {
    let step = context.step();
    let settings = context.rendered.step_settings(context.index);
    let foreign_keys = context.has_foreign_keys();
    context.catalog.begin_step(settings, foreign_keys).map_err(|error| {
        let error = Diagnostic::error(format!("a `setting` of this step cannot be made: {}", error.message));
        error.at(step.name.span).help("correct it, or connect as a role that may make it").into()
    })
}

fn compile_step(context: &mut Context, judge: &mut Judge, removed_tables: &mut Vec<RemovedTable>) -> Checked<Step> {
    check_text(context, judge)?;
    let body = match &context.step().action {
        StepAction::Once(block) => steps::once::compile(context, judge, block, removed_tables).map(StepBody::Once),
        StepAction::Check(block) => steps::check::compile(context, judge, block).map(StepBody::Check),
        StepAction::Chunked(clauses) => {
            steps::chunked::compile(context, judge, clauses).map(Box::new).map(StepBody::Chunked)
        }
        StepAction::Undo(saved) => steps::undo::compile(context, saved).map(Box::new).map(StepBody::Chunked),
        StepAction::Alter(_) | StepAction::Rebuild(_) => return compile_online_step(context, judge, removed_tables),
    };
    let guards = steps::check::compile_guards(context, judge);
    let (body, guards) = analyse::both(body, guards)?;
    Ok(assemble(context, body, guards))
}

/// Its guards run before its switch, and so are compiled before the catalog shows that.
fn compile_online_step(
    context: &mut Context,
    judge: &mut Judge,
    removed_tables: &mut Vec<RemovedTable>,
) -> Checked<Step> {
    let guards = steps::check::compile_guards(context, judge);
    let body = steps::online::compile(context, judge, removed_tables);
    let (body, guards) = analyse::both(body, guards)?;
    Ok(assemble(context, body, guards))
}

/// A `throttle while` that needs the old definition no longer applies.
fn clean_up_step(context: &mut Context) -> Step {
    let guards = steps::check::compile_guards(context, &mut Judge::new(context.step())).unwrap_or_default();
    assemble(context, StepBody::CleaningUp, Guards { throttle_while: guards.throttle_while, ..Guards::default() })
}

/// Checks as much of a step as can be before the DDL that it depends on has run.
fn defer_step(context: &mut Context, judge: &mut Judge) -> Checked<Step> {
    check_text(context, judge)?;
    steps::between_waves::check_kinds(context)?;
    steps::deferred::compile(context, judge);
    Ok(assemble(context, StepBody::Deferred { way: None }, Guards::default()))
}

/// The checks that go by a step's text alone. They come first, while the schema is as the step finds it.
fn check_text(context: &Context, judge: &mut Judge) -> Checked<()> {
    judge.swap(context);
    analyse::lexical::check(context.step())
}

fn assemble(context: &mut Context, body: StepBody, guards: Guards) -> Step {
    let step = context.step();
    let mut footprint = std::mem::take(&mut context.footprint);
    footprint.add_related(context.catalog);
    let tables = footprint.tables();
    let has_faulty_pruning = matches!(body, StepBody::Chunked(_))
        && context.catalog.tables().iter().any(|table| table.has_faulty_pruning && tables.contains(&*table.sql()));
    let mut settings = context.rendered.step_settings(context.index).to_vec();
    settings.extend(steps::capture::settings(context));
    if has_faulty_pruning {
        settings.push(Setting::no_partition_pruning());
    }
    if context.job().undoes().is_some() {
        settings.extend(steps::undo::settings(context.dialect()));
    }
    let definition = context.rendered.definition(context.index);
    Step {
        definition: definition.rows + &definition.work,
        is_foreseen: false,
        foreign_keys: context.has_foreign_keys(),
        settings,
        capture: if matches!(body, StepBody::Chunked(_) | StepBody::Once(_)) {
            steps::capture::compile(context)
        } else {
            None
        },
        name: step.name.value.clone(),
        body,
        pacing: step.pacing.clone(),
        gate: guards.gate,
        between_waves: guards.between_waves,
        throttle_while: guards.throttle_while,
        allows: step.allows.clone(),
        footprint,
    }
}

/// Compares each removed table with the one that has its name when the job ends. The step that removed it gets the
/// warning as a note too.
fn warn_of_lost_objects(
    catalog: &dyn Catalog,
    removed_tables: &[RemovedTable],
    compiled: &mut [Option<Step>],
) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for removed in removed_tables {
        let Some(warning) = judge::job::lost_objects(catalog, &removed.table, removed.span) else { continue };
        if let Some(step) = &mut compiled[removed.step] {
            step.footprint.notes.push(warning.message.replace('`', ""));
        }
        warnings.push(warning);
    }
    warnings
}

fn only_errors(diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    diagnostics.into_iter().filter(Diagnostic::is_error).collect()
}

fn program(rendered: &Rendered, steps: Vec<Step>, warnings: Vec<Diagnostic>) -> Program {
    let job = rendered.job;
    let attachments = job
        .attachments
        .iter()
        .map(|attach| Attachment { name: attach.name.value.clone(), path: attach.path.value.clone() });
    Program {
        name: job.name.clone(),
        dialect: job.dialect,
        foreign_keys: job.foreign_keys,
        is_undoable: job.undoable,
        settings: rendered.settings.clone(),
        values: rendered.values.clone(),
        attachments: attachments.collect(),
        steps,
        order: rendered.order.clone(),
        warnings,
    }
}
