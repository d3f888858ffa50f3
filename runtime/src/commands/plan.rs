//! The `compile` and `plan` commands: they compile a job against a database and cut it into chunks, and write nothing.

use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::job::pacing::Pacing;
use rowmill_compiler::job::params::{Values, bind};
use rowmill_compiler::program::StepBody;
use rowmill_compiler::program::plan::{Chunk, JobPlan, StepPlan};
use rowmill_compiler::{Program, Rendered, render};

use crate::admission::{compile, online, step_form};
use crate::base::{Error, Fault, FaultKind, Request};
use crate::chunking::planner::Planner;
use crate::chunking::{approach, seek};
use crate::db::{Connection, Setup};
use crate::engine::Engine;
use crate::records::chunks;
use crate::records::runs::{self, RunState};
use crate::records::steps::{StepRecord, StepState};

pub struct Compiled<'a> {
    pub rendered: Rendered<'a>,
    pub program: Program,
    /// The value of `:now`.
    pub now: String,
    /// If this is the rest of an unfinished run, a record for each step. That of a new or changed step is empty.
    stored_steps: Option<Vec<StepRecord>>,
}

/// The whole job, as a new run would compile it.
pub fn compile<'a>(engine: &dyn Engine, request: &Request<'a>) -> Result<Compiled<'a>, Error> {
    let rendered = render(request.job, bind(&request.job.params, request.settings, &Values::new())?, &engine.name())?;
    let now = engine.now()?;
    let setup = Setup::for_job(request, &rendered, &now);
    let mut program = compile::foreseen(engine, request, &rendered, &setup, &[])?;
    step_form::choose(engine, &setup, &mut program, &[]);
    Ok(Compiled { rendered, program, now, stored_steps: None })
}

/// What `run` would do next: the rest of an unfinished run of this very job, or else the whole job.
pub fn remainder<'a>(engine: &dyn Engine, request: &Request<'a>) -> Result<Compiled<'a>, Error> {
    let job = request.job;
    let engine = &*engine.for_job(&job.name, Some(job))?;
    let last_run = runs::last(&mut *engine.connect(&Setup::default())?, &job.name)?;
    let Some(run) = last_run.filter(|run| run.state != RunState::Done && run.undoes.is_none()) else {
        return compile(engine, request);
    };
    let rendered = render(job, bind(&job.params, request.settings, &run.values)?, &engine.name())?;
    let mut stored_steps = Vec::new();
    for (index, name) in rendered.step_names().into_iter().enumerate() {
        let is_same_step = |record: &&StepRecord| {
            record.name.eq_ignore_ascii_case(name)
                && engine.dialect().same_tokens(&record.definition.rows, &rendered.definition(index).rows)
        };
        stored_steps.push(run.steps.iter().find(is_same_step).cloned().unwrap_or_default());
    }
    let progress: Vec<_> = stored_steps.iter().map(StepRecord::progress).collect();
    let now = run.started_at;
    let setup = Setup::for_job(request, &rendered, &now);
    let mut program = compile::foreseen(engine, request, &rendered, &setup, &progress)?;
    step_form::choose(engine, &setup, &mut program, &stored_steps);
    Ok(Compiled { rendered, program, now, stored_steps: Some(stored_steps) })
}

impl Compiled<'_> {
    /// Whether some of the job is done already.
    pub fn is_remainder(&self) -> bool {
        self.stored_steps.is_some()
    }

    /// For a script, a step's last chunk takes in the rows that earlier steps will add.
    pub fn plan(&self, engine: &dyn Engine, request: &Request, is_for_script: bool) -> Result<JobPlan, Error> {
        let engine = &*engine.for_job(&request.job.name, Some(request.job))?;
        let connection = &mut *engine.connect(&Setup::for_job(request, &self.rendered, &self.now))?;
        let mut plans = Vec::new();
        for (index, step) in self.program.steps.iter().enumerate() {
            let mut about_online = Vec::new();
            if let StepBody::Deferred { way: Some(way) } = step.body {
                about_online.push(way.to_owned());
            } else if let Some(change) = step.online() {
                about_online.push(change.way.to_owned());
                about_online.extend(online::space_needed(engine, connection, change)?);
            }
            let Some(chunked) = step.chunked() else {
                plans.push(StepPlan { approach: about_online, ..StepPlan::default() });
                continue;
            };
            let mut plan = match self.stored_steps.as_ref().map(|steps| &steps[index]) {
                Some(record) if record.state == StepState::Started => what_is_left(connection, record, chunked)?,
                _ => {
                    let degree = request.degree(step);
                    // A script has no route.
                    let chunked = &ChunkedStep {
                        follows_shards: chunked.follows_shards && !is_for_script,
                        ..ChunkedStep::clone(chunked)
                    };
                    if step.is_foreseen || self.is_source_changed_earlier(index, chunked) {
                        // Where its rows are now says nothing of where they will be.
                        let whole = ChunkedStep {
                            search: None,
                            storage_order: None,
                            may_go_by_partition: false,
                            ..chunked.clone()
                        };
                        provisional_plan(
                            new_plan(engine, connection, &whole, &step.pacing, degree),
                            chunked,
                            is_for_script,
                        )?
                    } else {
                        new_plan(engine, connection, chunked, &step.pacing, degree)?
                    }
                }
            };
            if step.is_online() {
                plan.approach = about_online;
            }
            let order = plan.chunked.as_ref().unwrap_or(chunked).order();
            for chunk in &mut plan.chunks {
                chunk.segments = seek::segments(connection, order, &chunk.range)?;
            }
            plans.push(plan);
        }
        Ok(JobPlan::new(&self.program, plans))
    }

    fn is_source_changed_earlier(&self, index: usize, chunked: &ChunkedStep) -> bool {
        let source = chunked.keyed.table.sql();
        let mut steps = self.program.steps.iter().enumerate();
        steps.any(|(earlier, step)| {
            self.program.order.precedes(earlier, index)
                && step.footprint.writes.keys().any(|table| table.eq_ignore_ascii_case(&source))
        })
    }
}

fn new_plan(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    chunked: &ChunkedStep,
    pacing: &Pacing,
    degree: usize,
) -> Result<StepPlan, Fault> {
    let approach = approach::choose(engine, connection, chunked, pacing)?;
    let chunks = Planner { engine, approach: &approach, pacing, degree }.chunks(connection)?;
    Ok(StepPlan { chunked: Some(approach.chunked), chunks, approach: approach.reasons, is_provisional: false })
}

/// The plan of a step whose source will have changed by the time that it starts. It has at least one chunk.
fn provisional_plan(
    plan: Result<StepPlan, Fault>,
    chunked: &ChunkedStep,
    is_open_ended: bool,
) -> Result<StepPlan, Fault> {
    let mut chunks = match plan {
        // Its table, or a column that it goes by, is yet to be made.
        Err(fault) if matches!(fault.kind, FaultKind::Fatal | FaultKind::Data) => Vec::new(),
        plan => plan?.chunks,
    };
    match chunks.last_mut() {
        None => chunks.push(Chunk::whole()),
        Some(last) if is_open_ended => last.range.hi = None,
        Some(_) => {}
    }
    Ok(StepPlan { chunked: Some(chunked.clone()), chunks, approach: Vec::new(), is_provisional: true })
}

/// The chunks of a started step that have not ended, each from its checkpoint.
fn what_is_left(
    connection: &mut dyn Connection,
    record: &StepRecord,
    chunked: &ChunkedStep,
) -> Result<StepPlan, Fault> {
    let chunks = chunks::of_step(connection, record.id)?;
    chunks::verify_places(&chunks, chunked)?;
    let mut left = Vec::new();
    for chunk in chunks.iter().filter(|chunk| !chunk.state.has_ended()) {
        left.push(Chunk {
            number: chunk.number,
            wave: chunk.wave,
            range: chunk.remaining_range(),
            segments: Vec::new(),
        });
    }
    Ok(StepPlan { chunked: Some(record.resumed(chunked)), chunks: left, approach: Vec::new(), is_provisional: false })
}
