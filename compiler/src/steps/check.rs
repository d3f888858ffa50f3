//! A `check` step, and the other clauses that are one query which runs as it is: `gate`, `throttle while` and
//! `chunk by`. There is nothing to rewrite, and nothing to generate but the query's own text.

use super::between_waves;
use crate::analyse::query::{self, Clock};
use crate::analyse::{self, Checked, Context};
use crate::judge::Judge;
use crate::sql::Sql;

/// What runs between the batches of a step, and may keep it from going on.
#[derive(Default)]
pub(crate) struct Guards {
    pub gate: Option<String>,
    pub between_waves: Vec<String>,
    pub throttle_while: Vec<String>,
}

pub(crate) fn compile(context: &mut Context, judge: &mut Judge, block: &Sql) -> Checked<String> {
    compile_query(context, judge, block, "check", Clock::Fixed)
}

pub(crate) fn compile_guards(context: &mut Context, judge: &mut Judge) -> Checked<Guards> {
    let step = context.step();
    // These queries change nothing, so their tables are kept apart from the step's and put no order on the steps.
    let footprint_of_step = std::mem::take(&mut context.footprint);
    let gate = compile_optional(context, judge, step.gate.as_ref(), "gate", Clock::Fixed);
    // A throttle that asked about the run's first moment would never let go.
    let throttles = step.throttle_while.iter();
    let throttles =
        throttles.map(|block| compile_query(context, judge, block, "throttle while", Clock::Real)).collect();
    let between_waves = between_waves::compile(context, judge);
    let footprint_of_guards = std::mem::replace(&mut context.footprint, footprint_of_step);
    context.footprint.related.extend(footprint_of_guards.reads.into_keys());
    let ((gate, throttle_while), between_waves) = analyse::both(analyse::both(gate, throttles), between_waves)?;
    Ok(Guards { gate, between_waves, throttle_while })
}

/// Compiles a clause that a step may leave out.
pub(super) fn compile_optional(
    context: &mut Context,
    judge: &mut Judge,
    block: Option<&Sql>,
    clause: &str,
    clock: Clock,
) -> Checked<Option<String>> {
    block.map(|block| compile_query(context, judge, block, clause, clock)).transpose()
}

fn compile_query(context: &mut Context, judge: &mut Judge, block: &Sql, clause: &str, clock: Clock) -> Checked<String> {
    let query = query::analyse(context, block, clause, clock)?;
    judge.any_sql(context, &query.effects);
    Ok(query.sql.text)
}
