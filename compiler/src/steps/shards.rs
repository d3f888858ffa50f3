//! Decides how a step goes through a table that Citus distributes.

use crate::analyse::{Checked, Context, Source, source};
use crate::base::diagnostic::Diagnostic;
use crate::catalog::key::Key;
use crate::generate::ChunkedStep;
use crate::job::Work;
use crate::sql::Sql;

/// Has each chunk lie in one shard, for a step whose rows may come in any order.
pub(super) fn follow(context: &Context, source: &Source, step: &mut ChunkedStep) {
    let table = &source.table;
    let order = step.groups().unwrap_or(&step.keyed.key).clone();
    // A shard's keys are read with none of the session's settings, on which a policy may depend.
    step.follows_shards = order.distribution_part().is_some()
        && table.distribution_column().is_some_and(|column| column.example_of_hashed_value().is_some())
        && table.row_security.is_none()
        && !context.step().pacing.catch_up;
    if let Some(saved) = step.saved_keys.as_mut().filter(|_| step.follows_shards) {
        saved.by_shard = Some(order.after_hash());
    }
}

/// Refuses a kind of step that lists its rows, on a table with no key, before Citus refuses the SQL for that.
pub(super) fn check_key(source: &Source, work: &Work<Sql>) -> Checked<()> {
    let lacks_key = source.table.is_distributed() && source.keyed.row_key.is_by_storage();
    if lacks_key && !matches!(work, Work::Each(_)) { Err(needs_key(source).into()) } else { Ok(()) }
}

fn needs_key(source: &Source) -> Diagnostic {
    source::has_no_key(&source.table, source.span)
        .label("this step must find each row again, and on Citus nothing else names one")
}

/// The order for a table with no key. A row's place cannot name it, since it changes when its shard is moved.
pub(super) fn order_without_key(
    source: &Source,
    step: &ChunkedStep,
    is_changed: impl Fn(&str) -> bool,
) -> Checked<Key> {
    if step.batch.is_some() || step.saved_keys.is_some() || !source.by.is_empty() {
        return Err(needs_key(source).into());
    }
    let table = &*source.table;
    let mut by_shard = table.clone();
    let column = table.distribution_column();
    by_shard.indexes.retain(|index| column.is_some_and(|column| index.starts_with(&column.name)));
    let key =
        [&by_shard, table].into_iter().find_map(|indexed| Key::of_unchanged_columns(table, &[indexed], &is_changed));
    key.ok_or_else(|| {
        let error = source::has_no_key(table, source.span).label("and no index on columns that the step leaves alone");
        error.help("give it a primary key, or an index that starts with its distribution column").into()
    })
}
