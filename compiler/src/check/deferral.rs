//! PostgreSQL has no copy of its schema to try DDL on, and trying it on the real one would lock the application out.
//! So a step that depends on DDL which has not run yet is checked when that has.

use std::collections::BTreeSet;

use crate::job::Action;
use crate::render::Rendered;
use crate::sql::ddl::{self, Kinded};
use crate::sql::lexer::Kind;
use crate::sql::{Dialect, Sql};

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

pub fn is_ddl(sql: &Sql) -> bool {
    let selects_into = || {
        sql.dialect.is_postgres()
            && sql.tokens().windows(2).any(|pair| pair[1].is("INTO") && !pair[0].is_any(&["INSERT", "MERGE"]))
    };
    matches!(
        ddl::classify(sql),
        Kinded::CreateTable(..) | Kinded::DropTable(_) | Kinded::RenameTable(..) | Kinded::Schema(_)
    ) || selects_into()
}

fn names(text: &str) -> BTreeSet<String> {
    let is_keyword = |word: &str| word.is_ascii() && crate::sql::ident(word) != word;
    let tokens = Dialect::Postgres
        .tokens(text)
        .filter(|token| token.kind == Kind::Quoted || (token.kind == Kind::Word && !is_keyword(token.text)));
    tokens.map(|token| Dialect::Postgres.name(token).to_lowercase()).collect()
}
