//! Finds a copy and a later removal of its rows where only the schema shows that they are the same rows: behind a view, or at the
//! end of a cascade. The parts go by the text alone, so the script must tie such statements itself.

use std::collections::BTreeSet;

use super::facts::Facts;
use super::parts::Part;
use super::statements::FOREIGN_KEYS;
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::catalog::{self, Catalog, ReferentialAction, Table, TableKind};

/// The copies that earlier parts have made.
#[derive(Default)]
pub(super) struct EarlierCopies(Vec<Reach>);

/// The tables that a statement reads or removes rows of, in lower case.
struct Reach {
    named: BTreeSet<String>,
    /// Those too that it only reaches through them.
    all: BTreeSet<String>,
}

impl EarlierCopies {
    /// Refuses a part that takes away what an earlier one has copied, and else notes its own copies. This comes before its DDL.
    pub fn check(&mut self, catalog: &dyn Catalog, part: &Part) -> Result<(), Diagnostic> {
        for (statement, facts) in part.statements.iter().zip(&part.facts).filter(|_| !self.0.is_empty()) {
            let removed = removed(catalog, facts, !statement.settings.contains_key(FOREIGN_KEYS));
            for copy in &self.0 {
                // What both name is tied already, unless the script has made it for its own use.
                let is_hidden = |table: &&String| !copy.named.contains(*table) || !removed.named.contains(*table);
                if let Some(table) = copy.all.intersection(&removed.all).find(is_hidden) {
                    let message = format!("this takes away rows of `{table}`, which an earlier statement copies");
                    return Err(Rule::Swap
                        .refuse(statement.first_line(), message)
                        .label("what the application wrote between the two would be lost")
                        .help(format!(
                            "put BEGIN and COMMIT around both, or name `{table}` itself in both\n\
                             or stop its writers, and add `--allow swap`"
                        )));
                }
            }
        }
        for facts in part.facts.iter().filter(|facts| !facts.inserts_into.is_empty() && !facts.is_seed) {
            self.0.push(Reach { named: facts.reads.clone(), all: closure(catalog, &facts.reads, names_in_view) });
        }
        Ok(())
    }
}

fn removed(catalog: &dyn Catalog, facts: &Facts, has_foreign_keys: bool) -> Reach {
    let loses_rows_too = |table: &Table| {
        let children = catalog::children(catalog, table).into_iter();
        let cascades = children.filter(|found| has_foreign_keys && found.key.on_delete == ReferentialAction::Cascade);
        cascades.map(|found| found.child.name.clone()).chain(names_in_view(table)).collect()
    };
    let mut all = closure(catalog, &facts.deletes_from, loses_rows_too);
    all.extend(facts.drops.clone());
    Reach { named: facts.deletes_from.union(&facts.drops).cloned().collect(), all }
}

fn names_in_view(table: &Table) -> Vec<String> {
    if let TableKind::View(sql) = &table.kind { table.dialect.names(sql) } else { Vec::new() }
}

/// Some names, and all to which `next` leads from their tables.
fn closure(catalog: &dyn Catalog, start: &BTreeSet<String>, next: impl Fn(&Table) -> Vec<String>) -> BTreeSet<String> {
    let tables = catalog.tables();
    let mut reached = BTreeSet::new();
    let mut pending: Vec<_> = start.iter().cloned().collect();
    while let Some(name) = pending.pop() {
        if reached.insert(name.clone()) {
            let own = tables.iter().filter(|table| table.name.to_lowercase() == name);
            pending.extend(own.flat_map(|table| next(table)).map(|name| name.to_lowercase()));
        }
    }
    reached
}
