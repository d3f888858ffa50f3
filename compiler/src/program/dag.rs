//! The graph of chunks that a program becomes once its boundaries are known.

use petgraph::graph::{DiGraph, NodeIndex};

use crate::catalog::key::{KeyRange, Segment};
use crate::program::Program;

#[derive(Clone, Debug, Default)]
pub struct Chunk {
    /// From 1, as are waves.
    pub number: usize,
    pub wave: usize,
    pub range: KeyRange,
    /// The range as index seeks.
    pub segments: Vec<Segment>,
}

#[derive(Clone, Debug, Default)]
pub struct StepPlan {
    pub chunks: Vec<Chunk>,
    /// Its source is made or changed by an earlier step, so these are not the chunks that it will have.
    pub is_provisional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Node {
    /// Where a step begins.
    Step(usize),
    /// A step, and an index into its chunks.
    Chunk(usize, usize),
    /// The end of a step's waves up to this one. With it, edges grow with the chunks and not with their square.
    Barrier(usize, usize),
}

pub struct Dag {
    pub steps: Vec<StepPlan>,
    graph: DiGraph<Node, ()>,
}

impl Dag {
    pub fn new(program: &Program, steps: Vec<StepPlan>) -> Self {
        let mut graph = DiGraph::new();
        let mut ends = vec![NodeIndex::end(); steps.len()];
        for &index in program.order.sequence() {
            let step = &program.steps[index];
            let mut barrier = graph.add_node(Node::Step(index));
            for earlier in program.order.after(index) {
                graph.add_edge(ends[*earlier], barrier, ());
            }
            let chunks: Vec<_> = steps[index].chunks.iter().enumerate().filter(|_| step.chunked().is_some()).collect();
            let waves = &step.pacing.waves;
            for together in
                chunks.chunk_by(|(_, one), (_, next)| waves.barrier_before(one.wave) == waves.barrier_before(next.wave))
            {
                let nodes: Vec<_> =
                    together.iter().map(|(chunk, _)| graph.add_node(Node::Chunk(index, *chunk))).collect();
                let next = graph.add_node(Node::Barrier(index, together[together.len() - 1].1.wave));
                for node in nodes {
                    graph.add_edge(barrier, node, ());
                    graph.add_edge(node, next, ());
                }
                barrier = next;
            }
            ends[index] = barrier;
        }
        Self { steps, graph }
    }

    /// Each node with its number.
    pub fn nodes(&self) -> impl Iterator<Item = (usize, Node)> + '_ {
        self.graph.node_indices().map(|node| (node.index(), self.graph[node]))
    }

    /// Each pair of nodes of which the second waits for the first.
    pub fn edges(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        self.graph.raw_edges().iter().map(|edge| (edge.source().index(), edge.target().index()))
    }
}
