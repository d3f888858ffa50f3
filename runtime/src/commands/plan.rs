//! Compiles a job against a database, and cuts it into chunks, without writing anything.

use rowmill_compiler::catalog::key::Key;
use rowmill_compiler::generate::{ChunkedStep, KeyedSource};
use rowmill_compiler::job::params::{Values, bind};
use rowmill_compiler::program::plan::{Chunk, JobPlan, StepPlan};
use rowmill_compiler::{Program, Rendered, render};

use crate::base::{Error, Fault, FaultKind, Request};
use crate::chunking::planner::{self, Planner};
use crate::chunking::seek;
use crate::db::{Connection, Setup};
use crate::engine::Engine;
use crate::records::chunks;
use crate::records::runs::{self, RunRecord, RunState};
use crate::records::steps::StepState;

pub struct Compiled<'a> {
    pub rendered: Rendered<'a>,
    pub program: Program,
    /// The unfinished run that this is the rest of.
    pub(crate) run: Option<RunRecord>,
    now: String,
}

/// The whole job, as a new run would check it.
pub fn compile<'a>(engine: &dyn Engine, request: &Request<'a>) -> Result<Compiled<'a>, Error> {
    let rendered = render(request.job, bind(&request.job.params, request.settings, &Values::new())?, &engine.name())?;
    let now = engine.now()?;
    let finished = vec![false; request.job.steps.len()];
    let program = request.check(engine, &rendered, &request.setup(&rendered, &now), &finished)?;
    Ok(Compiled { rendered, program, run: None, now })
}

/// What `run` would do next: the rest of an unfinished run of this very job, or else the whole job.
pub fn remainder<'a>(engine: &dyn Engine, request: &Request<'a>) -> Result<Compiled<'a>, Error> {
    let engine = &*engine.for_job(&request.job.name, Some(request.job))?;
    let run = runs::last(&mut *engine.connect(&Setup::default())?, &request.job.name)?
        .filter(|run| run.state != RunState::Done);
    let Some(mut run) = run else { return compile(engine, request) };
    let rendered = render(request.job, bind(&request.job.params, request.settings, &run.values)?, &engine.name())?;
    let record = |(index, step): (usize, &rowmill_compiler::job::Step)| {
        let is_same = |rows: &str| engine.dialect().same_tokens(rows, &rendered.definition(index).rows);
        run.steps
            .iter()
            .find(|record| record.name.eq_ignore_ascii_case(&step.name.value) && is_same(&record.definition.rows))
            .cloned()
            .unwrap_or_default()
    };
    run.steps = request.job.steps.iter().enumerate().map(record).collect();
    let finished: Vec<_> = run.steps.iter().map(|step| step.state == StepState::Done).collect();
    let now = run.started_at.clone();
    let program = request.check(engine, &rendered, &request.setup(&rendered, &now), &finished)?;
    Ok(Compiled { rendered, program, run: Some(run), now })
}

impl Compiled<'_> {
    /// The value of `:now`.
    pub fn now(&self) -> String {
        self.now.clone()
    }

    /// Whether some of the job is done already.
    pub fn is_remainder(&self) -> bool {
        self.run.is_some()
    }

    /// With `is_open_ended`, a step's last chunk takes in the rows that earlier steps will add.
    pub fn plan(&self, engine: &dyn Engine, request: &Request, is_open_ended: bool) -> Result<JobPlan, Error> {
        let program = &self.program;
        let engine = engine.for_job(&request.job.name, Some(request.job))?;
        let mut connection = engine.connect(&request.setup(&self.rendered, &self.now()))?;
        let mut plans = Vec::new();
        for (index, step) in program.steps.iter().enumerate() {
            let Some(chunked) = step.chunked() else {
                plans.push(StepPlan::default());
                continue;
            };
            let source = chunked.keyed.table.sql();
            let mut earlier =
                program.steps.iter().enumerate().filter(|(earlier, _)| program.order.precedes(*earlier, index));
            let is_provisional =
                earlier.any(|(_, step)| step.footprint.writes.keys().any(|table| table.eq_ignore_ascii_case(&source)));
            let stored =
                self.run.as_ref().map(|run| &run.steps[index]).filter(|record| record.state == StepState::Started);
            let mut chunks = match stored {
                Some(record) => left_of(&mut *connection, record.id)?,
                None => match cut_up(&mut *connection, chunked, step, request) {
                    // Its table, or a column that it goes by, is yet to be made.
                    Err(fault) if is_provisional && matches!(fault.kind, FaultKind::Fatal | FaultKind::Data) => {
                        Vec::new()
                    }
                    chunks => chunks?,
                },
            };
            if is_provisional && stored.is_none() {
                chunks.extend(chunks.is_empty().then(|| Chunk::whole()));
                chunks.last_mut().filter(|_| is_open_ended).into_iter().for_each(|last| last.range.hi = None);
            }
            for chunk in &mut chunks {
                chunk.segments = seek::segments(&mut *connection, chunked.order(), &chunk.range)?;
            }
            plans.push(StepPlan { chunks, is_provisional: is_provisional && stored.is_none() });
        }
        Ok(JobPlan::new(program, plans))
    }
}

pub(crate) fn cut_up(
    connection: &mut dyn Connection,
    chunked: &ChunkedStep,
    step: &rowmill_compiler::program::Step,
    request: &Request,
) -> Result<Vec<Chunk>, Fault> {
    let keyed = KeyedSource { key: Key::clone(chunked.order()), ..chunked.keyed.clone() };
    Planner { connection, keyed: &keyed }.chunks(
        chunked,
        planner::matches(chunked).as_deref(),
        &step.pacing,
        request.degree(step.pacing.degree),
    )
}

/// The chunks of a started step that have not ended, each from its checkpoint.
fn left_of(connection: &mut dyn Connection, step: i64) -> Result<Vec<Chunk>, Fault> {
    let left = |mut chunk: chunks::ChunkRecord| {
        chunk.range.lo = chunk.reached.or(chunk.range.lo);
        Chunk { number: chunk.number, wave: chunk.wave, range: chunk.range, segments: Vec::new() }
    };
    Ok(chunks::of_step(connection, step)?.into_iter().filter(|chunk| !chunk.state.has_ended()).map(left).collect())
}
