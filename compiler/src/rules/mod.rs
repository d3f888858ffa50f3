//! The safety rules: each is one way in which chunks can change a result, and has one name, one file and one
//! entry in `docs/rules.md`. Wrong is a refusal; slow is a warning.

mod chunk_use;
pub(crate) mod date_number;
mod foreign_key;
mod key_change;
pub(crate) mod lossy_move;
mod other_rows;
mod outer_join;
mod own_where;
pub(crate) mod repoint;
mod row_order;
pub(crate) mod row_security;
mod self_read;
mod shared_target;
pub(crate) mod sqlite_version;
mod statement_trigger;
pub(crate) mod swap;
mod unbounded;
pub(crate) mod unordered_steps;
pub(crate) mod volatile;
mod whole_result;

use std::rc::Rc;

use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::key::Key;
use crate::catalog::{Catalog, Table};
use crate::effects::{Effects, Write};

/// A chunked step, as the rules see it.
pub(crate) struct RuleInput<'a> {
    pub catalog: &'a dyn Catalog,
    pub source: &'a Rc<Table>,
    /// The order of the walk.
    pub key: &'a Key,
    /// What names a row.
    pub row_key: &'a Key,
    /// The columns after `by`, unless they only restate the table's own order.
    pub by: Option<(Span, usize)>,
    pub effects: &'a Effects,
    pub foreign_keys: bool,
    /// The tables that `move to` takes rows from.
    pub moved: &'a [Rc<Table>],
    pub kind: Kind,
}

/// What sort of chunked step it is, which decides the rules that apply.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Statements,
    Move,
    /// It only reads in chunks; one merge writes.
    Aggregate,
    /// The `read` of a pipe.
    Read,
    /// The `write` of a pipe, which has no single statement to be compared with.
    Write,
}

impl RuleInput<'_> {
    fn source_writes(&self) -> impl Iterator<Item = &Write> {
        self.effects.writes.iter().filter(|write| write.table.overlaps(self.source))
    }

    fn is_move(&self) -> bool {
        self.kind == Kind::Move
    }
}

const IN_ONE_GO: &str = "run it in one go with `once { … }`";

type Check = fn(&RuleInput) -> Option<Diagnostic>;

/// The first refusal of each rule that a chunked step breaks.
pub(crate) fn check(facts: &RuleInput, is_allowed: impl Fn(Rule) -> bool) -> Vec<Diagnostic> {
    let of_text: &[Check] =
        &[unbounded::check, whole_result::check, outer_join::check, volatile::check, own_where::check];
    let of_links: &[Check] = &[chunk_use::check];
    let of_effects: &[Check] = &[
        key_change::check,
        other_rows::check,
        self_read::check,
        shared_target::check,
        foreign_key::check,
        row_order::check,
        statement_trigger::check,
        lossy_move::by_opaque_code,
    ];
    let stages: Vec<&[Check]> = match facts.kind {
        Kind::Aggregate => vec![&[outer_join::check, volatile::check]],
        Kind::Write => vec![&[key_change::check]],
        // The statements of a move are rowmill's own, and known to fit together.
        Kind::Move => vec![&[volatile::check], of_effects],
        _ if !facts.catalog.is_complete() => vec![of_text],
        Kind::Read => vec![of_text, of_links],
        Kind::Statements => vec![of_text, of_links, of_effects],
    };
    let mut refusals: Vec<Diagnostic> = Vec::new();
    for stage in stages {
        refusals.extend(stage.iter().filter_map(|check| check(facts)));
        // What a later stage would add is mostly the same mistake again.
        if refusals.iter().any(|refusal| !refusal.rule.is_some_and(&is_allowed)) {
            break;
        }
    }
    refusals
}
