//! The driver: compiles every step against the schema that it will meet, before the first one runs, and makes the
//! [`Program`]. The stages of each kind of step are in [`steps`].

use crate::analyse::{self, Checked, Context};
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::catalog::Catalog;
use crate::job::render::Rendered;
use crate::job::setting::Setting;
use crate::job::{Attachment, StepAction};
use crate::judge::{self, Judge};
use crate::program::{Program, Step, StepBody, StepProgress};
use crate::steps;
use crate::steps::check::Guards;
use crate::steps::once::RemovedTable;

/// Compiles a job. `progress` has that of each step, or is empty for a new run.
pub fn compile(
    rendered: &Rendered,
    catalog: &mut dyn Catalog,
    progress: &[StepProgress],
) -> Result<Program, Vec<Diagnostic>> {
    let progress = |index: usize| progress.get(index).copied().unwrap_or_default();
    let has_made_its_change: Vec<_> =
        (0..rendered.steps.len()).map(|index| progress(index) != StepProgress::Open).collect();
    catalog.configure(&rendered.settings);
    let mut diagnostics = analyse::unsupported::clauses(rendered);
    let mut compiled: Vec<Option<Step>> = rendered.steps.iter().map(|_| None).collect();
    let mut removed_tables = Vec::new();
    let deferred = steps::deferred::which(rendered, &has_made_its_change);
    for &index in rendered.order.sequence() {
        let mut context = Context::new(rendered, index, catalog);
        let mut judge = Judge::new(&rendered.steps[index]);
        let outcome = if progress(index) == StepProgress::Finished {
            Ok(assemble(&mut context, StepBody::Finished, Guards::default()))
        } else if progress(index) == StepProgress::Switched {
            Ok(clean_up_step(&mut context))
        } else if deferred[index] {
            defer_step(&mut context, &mut judge)
        } else {
            compile_step(&mut context, &mut judge, &mut removed_tables)
        };
        if progress(index) == StepProgress::Open {
            judge.irreversible(&context);
        }
        catalog.end_step();
        diagnostics.extend(judge.into_findings());
        match outcome {
            Ok(step) => compiled[index] = Some(step),
            Err(errors) => diagnostics.extend(errors),
        }
        // Later steps may need what the DDL of a step was to make.
        let blocks_later_steps = compiled[index].is_none()
            && !matches!(rendered.steps[index].action, StepAction::Check(_) | StepAction::Chunked(_));
        if blocks_later_steps || diagnostics.iter().filter(|found| found.is_error()).count() >= limits::ERRORS {
            return Err(only_errors(diagnostics));
        }
    }
    diagnostics.extend(warn_of_lost_objects(catalog, &removed_tables, &mut compiled));
    diagnostics.extend(judge::job::unordered_steps(rendered, &compiled));
    if diagnostics.iter().any(Diagnostic::is_error) {
        return Err(only_errors(diagnostics));
    }
    Ok(program(rendered, compiled.into_iter().flatten().collect(), diagnostics))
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
    let body = StepBody::Deferred(steps::deferred::compile(context, judge));
    Ok(assemble(context, body, Guards::default()))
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
    let mut settings = Vec::from_iter(steps::capture::settings(context));
    if has_faulty_pruning {
        settings.push(Setting::no_partition_pruning());
    }
    if context.job().undoes().is_some() {
        settings.extend(steps::undo::settings(context.dialect()));
    }
    Step {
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
