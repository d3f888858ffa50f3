//! The safety rules. Each is one way in which chunks can change a result, and has one name, one file and one entry
//! under `docs/rules/`. The few that depend on files, roles or replicas are raised by the runtime's engines.
//!
//! A rule only looks at facts, and returns a [`Hazard`]. It writes no SQL that runs, and knows nothing of `allow`.

mod chunk_use;
pub(crate) mod date_number;
mod foreign_key;
mod hazard;
mod input;
pub(crate) mod irreversible;
pub(crate) mod key_change;
pub(crate) mod lossy_move;
mod other_rows;
mod outer_join;
mod own_where;
pub(crate) mod repoint;
pub(crate) mod row_order;
pub(crate) mod row_security;
pub(crate) mod self_read;
mod shared_target;
pub(crate) mod sqlite_version;
mod statement_trigger;
pub(crate) mod swap;
mod unbounded;
pub(crate) mod unordered_steps;
pub(crate) mod volatile;
pub(crate) mod whole_result;

pub(crate) use self::hazard::{Cause, Hazard};
pub(crate) use self::input::{RuleInput, WorkKind};

/// Gives the first hazard of one rule in a chunked step.
pub(crate) type Check = fn(&RuleInput) -> Option<Hazard>;

/// The rules that need no schema.
const OF_TEXT: &[Check] =
    &[unbounded::check, whole_result::check, outer_join::check, volatile::check, own_where::check];

/// The rules about how statements are joined to the batch.
const OF_JOINS: &[Check] = &[chunk_use::check];

/// The rules about what one batch's reads and writes do to another's.
const OF_EFFECTS: &[Check] = &[
    key_change::check,
    other_rows::check,
    self_read::check,
    shared_target::check,
    foreign_key::check,
    row_order::check,
    statement_trigger::check,
    lossy_move::opaque_code,
];

/// The first hazard of each rule that applies to some work.
pub(crate) fn hazards(input: &RuleInput) -> impl Iterator<Item = Hazard> {
    groups(input).iter().copied().flatten().filter_map(|check| check(input))
}

/// The rules that apply to some work of a chunked step, in groups. Once a group has refused the step, what later
/// ones would add is mostly the same mistake again.
pub(crate) fn groups(input: &RuleInput) -> &'static [&'static [Check]] {
    match input.kind {
        WorkKind::Aggregate => &[&[outer_join::check, volatile::check]],
        WorkKind::SavedChange => &[&[volatile::check], OF_EFFECTS],
        // Its batches do not go by the source, so what becomes of that is all one.
        WorkKind::SavedInsert => {
            &[&[volatile::check], &[self_read::check, foreign_key::check, statement_trigger::check]]
        }
        WorkKind::PipeWrite => &[&[key_change::check]],
        // The statements of a move are rowmill's own, and known to fit together.
        WorkKind::Move => &[&[volatile::check], OF_EFFECTS],
        // It leaves no row that refers to a deleted one, in whichever batch that is.
        WorkKind::DeleteWithChildren => &[
            &[volatile::check],
            &[key_change::check, other_rows::check, self_read::check, row_order::check, statement_trigger::check],
        ],
        WorkKind::PipeRead | WorkKind::Statements | WorkKind::RollUp if !input.catalog.is_complete() => &[OF_TEXT],
        WorkKind::PipeRead => &[OF_TEXT, OF_JOINS],
        WorkKind::Statements | WorkKind::RollUp => &[OF_TEXT, OF_JOINS, OF_EFFECTS],
    }
}
