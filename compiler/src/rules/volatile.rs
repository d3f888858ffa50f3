//! A value that one statement computes once would be computed anew by every batch.

use super::{IN_ONE_GO, Kind, RuleInput};
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::effects::{Effects, Via};
use crate::sql::Sql;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::Token;

pub fn check(facts: &RuleInput) -> Option<Diagnostic> {
    repeated_write(facts).or_else(|| single_value(facts)).or_else(|| moment(facts)).or_else(|| own_setting(facts))
}

/// A setting can carry a value from one row to the next, for as long as the transaction or the connection lasts.
fn own_setting(facts: &RuleInput) -> Option<Diagnostic> {
    let span = facts.effects.changes_setting.filter(|_| facts.effects.reads_setting)?;
    let refusal = Rule::Volatile.refuse(span, "this runs code that changes a setting, and the step reads one");
    let help = format!("if no row leaves a value for another, say `allow volatile \"…\"`; else {IN_ONE_GO}");
    Some(refusal.label("what one batch sets, the next would not see").help(help))
}

/// A function that writes must run once for each row, in the transaction that commits the batch.
fn repeated_write(facts: &RuleInput) -> Option<Diagnostic> {
    let effects = facts.effects;
    let only_reads = matches!(facts.kind, Kind::Read | Kind::Aggregate);
    let calls = if only_reads { &effects.writing_calls } else { &effects.uncounted_writes };
    let refusal = Rule::Volatile.refuse(*calls.first()?, "this calls a function that may write");
    let help = format!("call it in the SET or the select list of a statement of `each chunk`, or {IN_ONE_GO}");
    Some(refusal.label("here it could run more or less often than in one go").help(help))
}

fn moment(facts: &RuleInput) -> Option<Diagnostic> {
    let moment = facts.effects.moments.first()?;
    let help = match moment.via {
        Via::Direct => "save the value to a table in an earlier `once` step".to_owned(),
        Via::Trigger(_) | Via::Policy(_) => {
            format!("if each batch may go by its own, say `allow volatile \"…\"`; else {IN_ONE_GO}")
        }
        _ => "write that expression in the step itself or pass its value in, or pick the rows with `filter once { … }`; if each batch may go by its own, say `allow volatile \"…\"`".to_owned(),
    };
    let message = format!("this uses {}{}, which has one value for a whole statement", moment.name, moment.via);
    Some(Rule::Volatile.refuse(moment.span, message).label("each batch would get another").help(help))
}

/// In a `once` step, a statement that has the run's clock must not meet the real one in a view or a function.
pub fn two_clocks(sql: &Sql, effects: &Effects) -> Option<Diagnostic> {
    let has_fixed_clock = sql.tokens().iter().any(|token| token.text == ":now");
    let moment = effects
        .moments
        .iter()
        .find(|moment| has_fixed_clock && moment.is_clock() && matches!(moment.via, Via::View(_) | Via::Function(_)))?;
    let message = format!("this statement has the run's clock, and uses the real one{}", moment.via);
    let help = "pass the time in, or if the two may differ say `allow volatile \"…\"`";
    Some(Rule::Volatile.refuse(moment.span, message).label("in one go they would agree").help(help))
}

fn single_value(facts: &RuleInput) -> Option<Diagnostic> {
    let refusal = Rule::Volatile.refuse(*facts.effects.volatile.first()?, "this has one value for a whole statement");
    let help =
        "to pick rows at random use `filter once { … }`; else save the value to a table in an earlier `once` step";
    Some(refusal.label("each batch would get another").help(help))
}

/// In a `once` step, a count or an id that none of its own statements has set would be that of rowmill's records.
pub fn in_one_go(statements: &[Sql]) -> Option<Diagnostic> {
    let mut has_written = false;
    statements.iter().filter(|sql| matches!(ddl::classify(sql), StatementKind::Rows)).find_map(|sql| {
        let is_unset =
            |name: &Token| name.is("total_changes") || (!has_written && name.is_any(&["changes", "last_insert_rowid"]));
        let span = sql
            .tokens()
            .windows(2)
            .find(|call| is_unset(&call[0]) && call[1].is("("))
            .map(|call| sql.locate(call[0].span));
        has_written = true;
        let refusal = Rule::Volatile.refuse(span?, "this is about the connection, and each step has its own");
        Some(refusal.help("put it into one step with the statement that it is about"))
    })
}
