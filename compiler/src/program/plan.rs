//! A program with the chunks that it would have on the data as it is now.

use super::Program;
use super::dag::Dag;
use crate::catalog::key::{KeyRange, Segment};
use crate::generate::ChunkedStep;

#[derive(Clone, Debug, Default)]
pub struct Chunk {
    /// From 1, as are waves.
    pub number: usize,
    pub wave: usize,
    pub range: KeyRange,
    /// The range as index seeks.
    pub segments: Vec<Segment>,
}

#[derive(Clone, Default)]
pub struct StepPlan {
    /// The step in the order that its chunks are in. Absent for one that is not chunked, which has no chunks.
    pub chunked: Option<ChunkedStep>,
    pub chunks: Vec<Chunk>,
    /// Sentences that say how its rows are found, and why.
    pub approach: Vec<String>,
    /// Its source is made or changed by an earlier step, so these are not the chunks that it will have.
    pub is_provisional: bool,
}

pub struct JobPlan {
    /// One for each step of the program.
    pub steps: Vec<StepPlan>,
    pub dag: Dag,
}

impl Chunk {
    /// The first chunk of the first wave, with no bounds.
    pub fn whole() -> Self {
        Self { number: 1, wave: 1, ..Self::default() }
    }
}

impl JobPlan {
    pub fn new(program: &Program, steps: Vec<StepPlan>) -> Self {
        let mut dag = Dag::new(steps.len());
        for &step in program.order.sequence() {
            if let Some(start) = dag.add_step(step, program.order.after(step)) {
                let chunk_waves: Vec<_> = steps[step].chunks.iter().map(|chunk| chunk.wave).collect();
                dag.add_chunks(step, start, &chunk_waves, &program.steps[step].pacing.waves);
            }
        }
        Self { steps, dag }
    }
}
