//! Decides how a step goes through a table that Citus distributes.

use crate::analyse::{Block, Checked, Context, Source, source};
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

/// Citus fails on such a statement if it can tell that no shard has a row for it, as it may in any batch.
pub(super) fn check_writing_with(source: &Source, block: &Block) -> Checked<()> {
    let found = block.statements.iter().find(|statement| statement.returned_rows().is_some());
    let Some(statement) = found.filter(|_| source.table.distribution_column().is_some()) else { return Ok(()) };
    let span = statement.sql.locate(statement.sql.whole());
    Err(Diagnostic::error("on Citus, a change inside a WITH cannot run in batches")
        .at(span)
        .help("use `move to`; or write an INSERT … SELECT and then the change, as two statements of one step")
        .into())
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

#[cfg(test)]
mod tests {
    use crate::catalog::Table;
    use crate::catalog::distribution::Distribution;
    use crate::program::listing::listing;
    use crate::test_job::TestJob;

    fn distribute(table: &mut Table, colocation: i64) {
        table.distribution = Some(Distribution { colocation, nodes: 2 });
        for column in &mut table.columns {
            column.is_distribution_column = column.name == "tenant";
        }
    }

    /// Bills and their items lie together. Visits are distributed apart from them, and every node has the plans.
    fn tenants() -> TestJob {
        let tables = "
            CREATE TABLE plans (id int PRIMARY KEY, fee int);
            CREATE TABLE bills (tenant int, id int, plan int, cents int, at int NOT NULL, PRIMARY KEY (tenant, id));
            CREATE INDEX by_time ON bills (at);
            CREATE TABLE items (tenant int, bill int, id int, cents int, PRIMARY KEY (tenant, bill, id),
                FOREIGN KEY (tenant, bill) REFERENCES bills (tenant, id));
            CREATE TABLE old_items (tenant int, bill int, id int, cents int);
            CREATE TABLE visits (tenant int PRIMARY KEY, n int)";
        let mut job = TestJob::postgres().ddl(tables);
        for name in ["bills", "items", "old_items"] {
            job = job.edit_table(name, |table| distribute(table, 1));
        }
        job.edit_table("visits", |table| distribute(table, 2)).edit_table("plans", |table| distribute(table, 3))
    }

    #[test]
    fn each_kind_of_step_keeps_its_batches_to_a_shard() {
        let job = tenants()
            .each("visits", "UPDATE visits SET n = n + 1")
            .each("bills", "UPDATE bills b SET cents = i.cents FROM items i WHERE i.tenant = b.tenant AND i.bill = b.id AND i.id = 1")
            .each("bills", "UPDATE bills b SET cents = v.n + p.fee FROM visits v, plans p WHERE v.tenant = b.tenant AND p.id = b.plan")
            .each("bills", "INSERT INTO old_items SELECT tenant, id, 0, cents FROM bills; UPDATE bills SET cents = 0")
            .step("source bills\nfilter once { cents > 5 }\neach chunk { UPDATE bills SET cents = 0 }")
            .each("bills by at", "DELETE FROM bills WHERE cents = 0")
            .step("source bills\nfilter { at < 7 }\ndelete with children")
            .step("source items\nmove to old_items")
            .step("source bills\neach chunk { INSERT INTO archive SELECT p.id, b.id, 0, 0 FROM plans p LEFT JOIN bills b ON b.plan = p.id }");
        insta::with_settings!({snapshot_path => "../../../snapshots", prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!("citus_listing", listing(&job.assert_accepted()[0]));
        });
    }

    #[test]
    fn only_a_step_with_no_order_follows_the_shards() {
        let follows = |clauses: &str| {
            let job = tenants().step(&format!("{clauses}\neach chunk {{ UPDATE bills SET cents = 0 }}"));
            job.assert_accepted()[0].steps[0].chunked().unwrap().follows_shards
        };
        assert!(follows("source bills"));
        assert!(!follows("source bills by at"));
        assert!(!follows("source bills\ncatch up"));
    }
}
