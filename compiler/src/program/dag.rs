//! The graph of steps, chunks and waves. `rowmill plan` draws it, and the scheduler runs it.
//!
//! A step's chunks are only known once the steps before it have run, so the graph is built step by step.

use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::job::pacing::Waves;

pub type NodeId = NodeIndex;

/// Steps and chunks are given by their indexes, and waves by their numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Node {
    /// Where a step begins.
    Step(usize),
    Chunk {
        step: usize,
        chunk: usize,
    },
    /// The end of a step's waves up to this one. With it, edges grow with the chunks and not with their square.
    Barrier {
        step: usize,
        wave: usize,
    },
}

impl Node {
    pub fn step(self) -> usize {
        match self {
            Self::Step(step) | Self::Chunk { step, .. } | Self::Barrier { step, .. } => step,
        }
    }
}

/// An edge leads from a node to one that waits for it.
pub struct Dag {
    graph: DiGraph<Node, ()>,
    /// For each step, its first node, once it has been added.
    starts: Vec<Option<NodeId>>,
    /// For each step, the node that later steps wait for, once its chunks have been added.
    ends: Vec<Option<NodeId>>,
}

impl Dag {
    /// An empty graph for a job with so many steps.
    pub fn new(steps: usize) -> Self {
        Self { graph: DiGraph::new(), starts: vec![None; steps], ends: vec![None; steps] }
    }

    /// Adds the node at which a step begins. Does nothing if the step has been added already, or if it waits for a step
    /// whose chunks have not.
    pub fn add_step(&mut self, step: usize, after: &[usize]) -> Option<NodeId> {
        if self.starts[step].is_some() {
            return None;
        }
        let earlier_ends: Vec<NodeId> = after.iter().map(|earlier| self.ends[*earlier]).collect::<Option<_>>()?;
        let start = self.graph.add_node(Node::Step(step));
        for end in earlier_ends {
            self.graph.add_edge(end, start, ());
        }
        self.starts[step] = Some(start);
        Some(start)
    }

    /// Adds a step's chunks behind its `start` node. `chunk_waves` has the wave of each, and may be empty.
    /// Gives the node of each chunk.
    pub fn add_chunks(&mut self, step: usize, start: NodeId, chunk_waves: &[usize], waves: &Waves) -> Vec<NodeId> {
        let mut chunk_nodes = Vec::new();
        let mut barrier = start;
        // Waves that may overlap have no barrier between them.
        for group in chunk_waves.chunk_by(|one, next| waves.barrier_before(*one) == waves.barrier_before(*next)) {
            let first = chunk_nodes.len();
            for chunk in first..first + group.len() {
                chunk_nodes.push(self.graph.add_node(Node::Chunk { step, chunk }));
            }
            let next_barrier = self.graph.add_node(Node::Barrier { step, wave: group[group.len() - 1] });
            for &node in &chunk_nodes[first..] {
                self.graph.add_edge(barrier, node, ());
                self.graph.add_edge(node, next_barrier, ());
            }
            barrier = next_barrier;
        }
        self.ends[step] = Some(barrier);
        chunk_nodes
    }

    pub fn node_count(&self) -> usize {
        self.graph.node_count()
    }

    pub fn node(&self, id: NodeId) -> Node {
        self.graph[id]
    }

    pub fn start_of(&self, step: usize) -> Option<NodeId> {
        self.starts[step]
    }

    pub fn end_of(&self, step: usize) -> Option<NodeId> {
        self.ends[step]
    }

    /// The nodes that a node waits for.
    pub fn predecessors(&self, id: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        self.graph.neighbors_directed(id, Direction::Incoming)
    }

    /// The nodes that wait for a node.
    pub fn successors(&self, id: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        self.graph.neighbors_directed(id, Direction::Outgoing)
    }

    /// Each node with its number, in the order in which they were added.
    pub fn nodes(&self) -> impl Iterator<Item = (usize, Node)> + '_ {
        self.graph.node_indices().map(|id| (id.index(), self.graph[id]))
    }

    /// Each pair of node numbers of which the second waits for the first.
    pub fn edges(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        self.graph.raw_edges().iter().map(|edge| (edge.source().index(), edge.target().index()))
    }
}
