//! Which steps wait for which.

use petgraph::algo::toposort;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::base::diagnostic::{Diagnostic, listed};
use crate::job::Step;

#[derive(Clone, Debug)]
pub struct StepOrder {
    /// For each step, those that it names.
    after: Vec<Vec<usize>>,
    /// For each step, whether each other step comes before it, directly or not.
    ancestors: Vec<Vec<bool>>,
    sequence: Vec<usize>,
}

impl StepOrder {
    pub(crate) fn of(steps: &[Step]) -> Result<Self, Vec<Diagnostic>> {
        let names = || steps.iter().map(|step| step.name.value.as_str());
        let mut errors = Vec::new();
        let mut after = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let Some(named) = &step.after else {
                after.push(index.checked_sub(1).into_iter().collect());
                continue;
            };
            let mut found = Vec::new();
            for name in named {
                match names().position(|known| known.eq_ignore_ascii_case(&name.value)) {
                    Some(earlier) if !found.contains(&earlier) => found.push(earlier),
                    Some(_) => {}
                    None => {
                        let error = Diagnostic::error(format!("there is no step `{}`", name.value)).at(name.span);
                        errors
                            .push(error.help(format!("the steps: {}", listed(names()))).suggest(&name.value, names()));
                    }
                }
            }
            after.push(found);
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        Self::new(after).map_err(|index| {
            let name = &steps[index].name;
            let error = Diagnostic::error(format!("step `{}` waits for itself", name.value)).at(name.span);
            error.help("a step with no `after` waits for the one above; break the circle with `after nothing`").into()
        })
    }

    /// From the steps that each step waits for. The error is a step on a cycle.
    pub fn new(after: Vec<Vec<usize>>) -> Result<Self, usize> {
        let count = after.len();
        let mut graph = DiGraph::<(), ()>::new();
        let nodes: Vec<NodeIndex> = after.iter().map(|_| graph.add_node(())).collect();
        for (step, earlier) in after.iter().enumerate() {
            graph.extend_with_edges(earlier.iter().map(|earlier| (nodes[*earlier], nodes[step])));
        }
        let mut ancestors = vec![vec![false; count]; count];
        for step in toposort(&graph, None).map_err(|cycle| cycle.node_id().index())?.into_iter().map(NodeIndex::index) {
            for &earlier in &after[step] {
                ancestors[step] = (0..count)
                    .map(|other| ancestors[step][other] || ancestors[earlier][other] || other == earlier)
                    .collect();
            }
        }
        // As near to the order of the file as the edges allow.
        let mut placed = vec![false; count];
        let mut sequence = Vec::new();
        while let Some(next) =
            (0..count).find(|step| !placed[*step] && after[*step].iter().all(|earlier| placed[*earlier]))
        {
            placed[next] = true;
            sequence.push(next);
        }
        Ok(Self { after, ancestors, sequence })
    }

    pub fn after(&self, step: usize) -> &[usize] {
        &self.after[step]
    }

    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        self.ancestors[later][earlier]
    }

    /// Every step, each after all that it waits for.
    pub fn sequence(&self) -> &[usize] {
        &self.sequence
    }
}
