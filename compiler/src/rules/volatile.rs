//! A value that one statement computes once would be computed anew by every batch.

use super::hazard::USE_ONCE;
use super::{Hazard, RuleInput, WorkKind};
use crate::base::rule::Rule;
use crate::effects::{Effects, ValueOrigin, Via};
use crate::sql::Sql;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::Token;

pub fn check(input: &RuleInput) -> Option<Hazard> {
    let effects = input.effects;
    repeated_write(input)
        .or_else(|| per_statement_call(effects))
        .or_else(|| transaction_value(effects))
        .or_else(|| value_in_setting(effects))
}

/// A function that writes must run once for each row, in the transaction that commits the batch.
fn repeated_write(input: &RuleInput) -> Option<Hazard> {
    let only_reads = matches!(input.kind, WorkKind::PipeRead | WorkKind::Aggregate | WorkKind::RollUp);
    let calls = if only_reads { &input.effects.writing_calls } else { &input.effects.writing_conditions };
    let hazard = Hazard::new(Rule::Volatile, *calls.first()?, "this calls a function that may write")
        .label("here it could run more or less often than in one go")
        .help(format!("call it in the SET or the select list of a statement of `each chunk`, or {USE_ONCE}"));
    Some(hazard)
}

fn per_statement_call(effects: &Effects) -> Option<Hazard> {
    let call = *effects.per_statement_calls.first()?;
    let hazard = Hazard::new(Rule::Volatile, call, "this has one value for a whole statement")
        .label("each batch would get another")
        .help(
            "to pick rows at random use `filter once { … }`; else save the value to a table in an earlier `once` step",
        );
    Some(hazard)
}

fn transaction_value(effects: &Effects) -> Option<Hazard> {
    const ALLOW: &str = "if each batch may go by its own, say `allow volatile \"…\"`";
    let value = effects.transaction_values.first()?;
    let help = match value.via {
        Via::Direct => "save the value to a table in an earlier `once` step".to_owned(),
        Via::Trigger(_) | Via::Policy(_) => format!("{ALLOW}; else {USE_ONCE}"),
        _ => format!(
            "write that expression in the step itself or pass its value in, \
             or pick the rows with `filter once {{ … }}`; {ALLOW}"
        ),
    };
    let message = format!("this uses {}{}, which has one value for a whole statement", value.origin, value.via);
    Some(Hazard::new(Rule::Volatile, value.span, message).label("each batch would get another").help(help))
}

/// A setting can carry a value from one row to the next, for as long as the transaction or the connection lasts.
fn value_in_setting(effects: &Effects) -> Option<Hazard> {
    if !effects.reads_setting {
        return None;
    }
    let message = "this runs code that changes a setting, and the step reads one";
    let hazard = Hazard::new(Rule::Volatile, effects.changes_setting?, message)
        .label("what one batch sets, the next would not see")
        .help(format!("if no row leaves a value for another, say `allow volatile \"…\"`; else {USE_ONCE}"));
    Some(hazard)
}

/// The `read` of a pipe must give the same rows each time that it runs.
pub fn random_pipe_read(read: &Effects) -> Option<Hazard> {
    let message = "a pipe reads its rows twice, to see that they have not changed";
    let hazard = Hazard::new(Rule::Volatile, *read.random_calls.first()?, message)
        .label("this would differ each time")
        .help("pick rows at random with `filter once { … }`, or draw the value in the program");
    Some(hazard)
}

/// In a `once` step, a statement that has the run's clock must not meet the real one in a view or a function.
pub fn two_clocks(sql: &Sql, effects: &Effects) -> Option<Hazard> {
    if !sql.tokens().iter().any(|token| token.text == ":now") {
        return None;
    }
    let mut values = effects.transaction_values.iter();
    let clock = values
        .find(|value| value.origin == ValueOrigin::Clock && matches!(value.via, Via::View(_) | Via::Function(_)))?;
    let message = format!("this statement has the run's clock, and uses the real one{}", clock.via);
    let hazard = Hazard::new(Rule::Volatile, clock.span, message)
        .label("in one go they would agree")
        .help("pass the time in, or if the two may differ say `allow volatile \"…\"`");
    Some(hazard)
}

/// In a `once` step, a count or an id that none of its own statements has set would be that of rowmill's records.
pub fn connection_state(statements: &[Sql]) -> Option<Hazard> {
    let of_rows = statements.iter().filter(|sql| matches!(ddl::classify(sql), StatementKind::Rows));
    of_rows.enumerate().find_map(|(position, sql)| {
        let is_unset = |name: &Token| {
            name.is("total_changes") || (position == 0 && name.is_any(&["changes", "last_insert_rowid"]))
        };
        let tokens = sql.tokens();
        let call = tokens.windows(2).find(|call| is_unset(&call[0]) && call[1].is("("))?;
        let message = "this is about the connection, and each step has its own";
        let help = "put it into one step with the statement that it is about";
        Some(Hazard::new(Rule::Volatile, sql.locate(call[0].span), message).help(help))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    #[test]
    fn a_random_value_for_the_whole_statement_is_saved_but_one_for_each_row_is_not() {
        let job = TestJob::new();
        job.each("orders", "UPDATE orders SET cents = (SELECT random())")
            .assert_saved_for(Rule::Volatile, "one value for a whole statement");
        job.each("orders", "UPDATE orders SET cents = random()").assert_unsaved();
    }

    #[test]
    fn the_id_of_the_transaction_differs_in_each_batch() {
        let update = "UPDATE orders SET cents = txid_current()";
        TestJob::postgres().each("orders", update).assert_refused(Rule::Volatile, "`txid_current()`");
    }

    #[test]
    fn a_trigger_may_stamp_the_time_but_not_decide_by_it() {
        let job = |body| TestJob::sqlite().trigger("DELETE ON orders", body).each("orders", "DELETE FROM orders");
        job("DELETE FROM archive WHERE placed < unixepoch();").assert_refused(Rule::Volatile, "the clock");
        job("INSERT INTO totals VALUES (OLD.id, unixepoch());").assert_accepted();
    }

    #[test]
    fn a_pipe_must_read_the_same_rows_twice() {
        let pipe = |result| {
            TestJob::new().step(&format!(
                "source orders\nread {{ SELECT id, {result} FROM orders }}\nthrough \"cat\"\n\
                 write {{ UPDATE orders SET cents = :cents WHERE id = :id }}"
            ))
        };
        pipe("random()").assert_refused(Rule::Volatile, "reads its rows twice");
        pipe("cents").assert_accepted();
    }

    #[test]
    fn the_last_rowid_must_come_from_the_same_step() {
        let job = TestJob::sqlite();
        let use_id = "INSERT INTO totals VALUES (last_insert_rowid(), 0)";
        job.once(use_id).assert_refused(Rule::Volatile, "about the connection");
        job.once(&format!("INSERT INTO customers (name) VALUES ('a'); {use_id}")).assert_accepted();
    }
}
