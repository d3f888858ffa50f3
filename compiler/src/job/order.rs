//! Which steps wait for which.

use petgraph::algo::toposort;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::span::Spanned;
use crate::job::Step;

/// The steps of a job as a graph without cycles. A step is known by its position in the job file.
#[derive(Clone, Debug)]
pub struct StepOrder {
    /// For each step, those that it waits for directly.
    after: Vec<Vec<usize>>,
    /// For each step, whether each other step comes before it, directly or not.
    ancestors: Vec<Vec<bool>>,
    sequence: Vec<usize>,
}

impl StepOrder {
    pub(crate) fn of<B>(steps: &[Step<B>]) -> Result<Self, Vec<Diagnostic>> {
        let mut errors = Vec::new();
        let mut after = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            after.push(match &step.after {
                Some(names) => find_steps(steps, names, &mut errors),
                None if index == 0 => Vec::new(),
                None => vec![index - 1],
            });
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

    /// The order in which each step waits for those that `after` lists for it. The error is a step on a cycle.
    pub fn new(after: Vec<Vec<usize>>) -> Result<Self, usize> {
        let ancestors = ancestors(&after)?;
        let sequence = sequence(&after);
        Ok(Self { after, ancestors, sequence })
    }

    /// The steps that a step waits for directly.
    pub fn after(&self, step: usize) -> &[usize] {
        &self.after[step]
    }

    /// Whether `later` waits for `earlier`, directly or not.
    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        self.ancestors[later][earlier]
    }

    /// Every step, each after all that it waits for.
    pub fn sequence(&self) -> &[usize] {
        &self.sequence
    }
}

/// The positions of the steps that an `after` clause names, each once.
fn find_steps<B>(steps: &[Step<B>], names: &[Spanned<String>], errors: &mut Vec<Diagnostic>) -> Vec<usize> {
    let known = || steps.iter().map(|step| step.name.value.as_str());
    let mut found = Vec::new();
    for name in names {
        match known().position(|known| known.eq_ignore_ascii_case(&name.value)) {
            Some(step) if found.contains(&step) => {}
            Some(step) => found.push(step),
            None => {
                let error = Diagnostic::error(format!("there is no step `{}`", name.value)).at(name.span);
                errors.push(error.help(format!("the steps: {}", listed(known()))).suggest(&name.value, known()));
            }
        }
    }
    found
}

/// The error is a step on a cycle.
fn ancestors(after: &[Vec<usize>]) -> Result<Vec<Vec<bool>>, usize> {
    let mut graph = DiGraph::<(), ()>::new();
    let nodes: Vec<NodeIndex> = after.iter().map(|_| graph.add_node(())).collect();
    for (step, earlier) in after.iter().enumerate() {
        graph.extend_with_edges(earlier.iter().map(|earlier| (nodes[*earlier], nodes[step])));
    }
    let sorted = toposort(&graph, None).map_err(|cycle| cycle.node_id().index())?;
    let mut ancestors = vec![Vec::new(); after.len()];
    for step in sorted.into_iter().map(NodeIndex::index) {
        let mut own = vec![false; after.len()];
        for &earlier in &after[step] {
            own[earlier] = true;
            for (is_own, is_inherited) in own.iter_mut().zip(&ancestors[earlier]) {
                *is_own |= is_inherited;
            }
        }
        ancestors[step] = own;
    }
    Ok(ancestors)
}

/// The steps in the order of the file, except that each is put off until all that it waits for have come.
fn sequence(after: &[Vec<usize>]) -> Vec<usize> {
    let is_ready = |step: usize, placed: &[bool]| !placed[step] && after[step].iter().all(|earlier| placed[*earlier]);
    let mut placed = vec![false; after.len()];
    let mut sequence = Vec::new();
    while let Some(next) = (0..after.len()).find(|step| is_ready(*step, &placed)) {
        placed[next] = true;
        sequence.push(next);
    }
    sequence
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect;

    /// The order of the steps `a`, `b`, `c` and so on, each of which has one of these clauses.
    fn order(clauses: &[&str]) -> Result<StepOrder, String> {
        let mut text = "job j\n".to_owned();
        for (name, clause) in ('a'..).zip(clauses) {
            text += &format!("step {name} {{\n {clause}\n once {{ SELECT 1 }}\n}}\n");
        }
        StepOrder::of(&crate::parse(&text, Dialect::Sqlite).unwrap().steps).map_err(|errors| errors[0].message.clone())
    }

    #[test]
    fn a_step_waits_for_the_one_above_unless_it_names_others() {
        let order = order(&["after C, c", "", "after nothing", "after nothing"]).unwrap();
        assert_eq!(order.after(0), [2]);
        assert_eq!(order.sequence(), [2, 0, 1, 3]);
        assert!(order.precedes(2, 1));
        assert!(!order.precedes(1, 2) && !order.precedes(2, 3));
    }

    #[test]
    fn a_cycle_or_an_unknown_step_is_refused() {
        assert!(order(&["after b", ""]).unwrap_err().ends_with("waits for itself"));
        assert_eq!(order(&["after z"]).unwrap_err(), "there is no step `z`");
    }
}
