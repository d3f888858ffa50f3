//! PostgreSQL has no copy of its schema to try DDL on, and trying it on the real one would lock the application out.
//! So a step that depends on DDL which has not run yet is checked when that has.

use std::collections::BTreeSet;

use super::Checker;
use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::effects::{Effects, Via};
use crate::job::render::Rendered;
use crate::job::{Action, Work};
use crate::rules::row_security;
use crate::sql::Sql;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::Kind;

/// For each step, whether it names something that an earlier, unfinished step's DDL names.
pub fn deferred(rendered: &Rendered, finished: &[bool]) -> Vec<bool> {
    let mut deferred = vec![false; finished.len()];
    if !rendered.job.dialect.is_postgres() {
        return deferred;
    }
    // Absent for a step that can change anything.
    let mut changed: Vec<Option<BTreeSet<String>>> = vec![Some(BTreeSet::new()); finished.len()];
    for &index in rendered.order.sequence().iter().filter(|index| !finished[**index]) {
        let (step, definition) = (&rendered.steps[index], rendered.definition(index));
        let mut used = names(&(definition.rows + &definition.work));
        used.extend(step.gate.iter().chain(&step.throttle_while).flat_map(|block| names(&block.text)));
        let mut earlier = (0..finished.len()).filter(|earlier| rendered.order.precedes(*earlier, index));
        deferred[index] =
            earlier.any(|earlier| changed[earlier].as_ref().is_none_or(|changed| !changed.is_disjoint(&used)));
        changed[index] = match &step.action {
            Action::Once(block) => {
                let statements: Vec<_> = block.statements().into_iter().filter(is_ddl).collect();
                let is_code = statements.iter().any(|sql| sql.tokens()[0].is_any(&["DO", "CALL"]));
                (!is_code).then(|| statements.iter().flat_map(|sql| names(&sql.text)).collect())
            }
            // A move makes its destination.
            _ if deferred[index] => Some(used),
            _ => Some(BTreeSet::new()),
        };
    }
    deferred
}

impl Checker<'_> {
    /// Notes what a deferred step does to the tables that exist already, so that a clash with another step, or row
    /// security, is refused before the job changes anything.
    pub fn foresee(&mut self) {
        let mut statements = Vec::new();
        let mut refusal = None;
        match &self.step.action {
            Action::Once(block) | Action::Check(block) => statements.extend(block.statements()),
            Action::Walk(walk) => {
                for filter in walk.filter.iter().chain(&walk.filter_once) {
                    statements.push(filter.edited(vec![(Span::at(0), "SELECT ".to_owned())]));
                }
                let mut moved = Vec::new();
                match &walk.work {
                    Work::Each(block) => statements.extend(block.statements()),
                    Work::Pipe(pipe) => statements.extend([pipe.read.statements(), pipe.write.statements()].concat()),
                    Work::Move { to, children } => {
                        moved.extend([&walk.source.table, to]);
                        moved.extend(children.iter().flat_map(|child| [&child.child, &child.to]));
                    }
                }
                for name in moved.iter().copied().chain([&walk.source.table]) {
                    let Some(table) = self.catalog.table(name) else { continue };
                    if moved.is_empty() {
                        self.footprint.read(&table, "");
                    } else {
                        self.footprint.write(&table, "move");
                    }
                    if table.row_security.is_some() {
                        refusal = Some(row_security::refuse(&table, &Via::Direct, name.span));
                    }
                }
            }
        }
        for sql in statements.iter().filter(|sql| !super::once::is_schema_change(sql)) {
            let effects = Effects::of_text(self.catalog, sql, true);
            self.footprint.add(&effects);
            refusal = refusal.or_else(|| row_security::check(self.catalog, &effects));
        }
        if !self.follows_change_of_security() {
            self.findings.extend(refusal);
        }
    }

    /// Whether an earlier step may turn row security off, or put another table in the place of one that has it.
    fn follows_change_of_security(&self) -> bool {
        let steps = self.rendered.steps.iter().enumerate();
        steps.filter(|(earlier, _)| self.rendered.order.precedes(*earlier, self.index)).any(|(_, step)| {
            let Action::Once(block) = &step.action else { return false };
            block.statements().iter().any(|sql| {
                let changes_access = sql.tokens().iter().any(|token| token.is_any(&["SECURITY", "OWNER", "ROLE"]));
                changes_access
                    || !ddl::removed_tables(sql).is_empty()
                    || matches!(ddl::classify(sql), StatementKind::Code)
            })
        })
    }
}

pub fn is_ddl(sql: &Sql) -> bool {
    let selects_into = || {
        sql.dialect.is_postgres()
            && sql.tokens().windows(2).any(|pair| pair[1].is("INTO") && !pair[0].is_any(&["INSERT", "MERGE"]))
    };
    matches!(
        ddl::classify(sql),
        StatementKind::CreateTable(..)
            | StatementKind::DropTable(_)
            | StatementKind::RenameTable(..)
            | StatementKind::Schema(_)
            | StatementKind::Code
    ) || selects_into()
}

fn names(text: &str) -> BTreeSet<String> {
    let is_keyword = |word: &str| word.is_ascii() && crate::base::quote::ident(word) != word;
    let tokens = Dialect::Postgres
        .tokens(text)
        .filter(|token| token.kind == Kind::Quoted || (token.kind == Kind::Word && !is_keyword(token.text)));
    tokens.map(|token| Dialect::Postgres.name(token).to_lowercase()).collect()
}
