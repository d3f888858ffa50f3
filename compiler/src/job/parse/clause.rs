//! The clauses of a step, one at a time.

use std::time::Duration;

use nom::Parser;
use nom::branch::alt;
use nom::combinator::{cut, opt};
use nom::sequence::preceded;

use super::atoms::{block, commas, keyword, name, one_of, quoted, sql_name, symbol, table};
use super::input::{Input, ParseContext, Parsed, fail};
use super::number::duration;
use super::pacing;
use super::setting::setting;
use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::rule::Rule;
use crate::base::span::{Span, Spanned};
use crate::job::pacing::{Chunking, Degree, OnError, Retry, Throttle, Waves, Window};
use crate::job::{Allow, MoveChild, OrderColumn, SettingClause, SourceClause};
use crate::sql::TableName;

/// The first word of each clause.
pub const STEP_CLAUSES: [&str; 36] = [
    "once",
    "check",
    "each",
    "move",
    "delete",
    "alter",
    "rebuild",
    "keep",
    "as",
    "values",
    "with",
    "after",
    "source",
    "filter",
    "chunk",
    "hold",
    "batch",
    "degree",
    "waves",
    "gate",
    "between",
    "retry",
    "on",
    "throttle",
    "window",
    "catch",
    "allow",
    "read",
    "through",
    "write",
    "partition",
    "cluster",
    "order",
    "timeout",
    "reuse",
    "setting",
];

pub enum Clause {
    Once(Span),
    Check(Span),
    Each(Span),
    Move(TableName),
    DeleteWithChildren,
    Alter(Span),
    Rebuild(TableName),
    Keep(Span),
    As(Span),
    Values(Span),
    With(MoveChild),
    After(Vec<Spanned<String>>),
    Source(SourceClause),
    Filter(Span),
    FilterOnce(Span),
    Chunk(Chunking),
    ChunkBy(Span),
    Hold(Duration),
    Batch(u64),
    Degree(Degree),
    Waves(Waves),
    Gate(Span),
    BetweenWaves(Span),
    Retry(Retry),
    OnError(OnError),
    Throttle(Throttle),
    ThrottleWhile(Span),
    Window(Window),
    CatchUp,
    Allow(Allow),
    Read(Span),
    Through(Spanned<String>),
    Write(Span),
    Partition(Vec<Spanned<String>>),
    Cluster(Vec<Spanned<String>>),
    Order(Vec<OrderColumn>),
    Timeout(Duration),
    Reuse,
    Setting(SettingClause),
}

/// A clause as it stands in the job file.
pub struct NamedClause {
    /// The words that messages call it by, such as `each chunk`.
    pub name: &'static str,
    /// The span of its first word.
    pub span: Span,
    pub clause: Clause,
}

pub fn named_clause<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, NamedClause> {
    let (rest, word) = one_of(input, "clause", &STEP_CLAUSES)?;
    let span = file.spanned(input, rest, ()).span;
    let (rest, clause) = clause_after(word, file, rest)?;
    let name = match clause {
        Clause::Each(_) => "each chunk",
        Clause::Move(_) => "move to",
        Clause::DeleteWithChildren => "delete with children",
        Clause::FilterOnce(_) => "filter once",
        Clause::BetweenWaves(_) => "between waves",
        Clause::OnError(_) => "on error",
        Clause::CatchUp => "catch up",
        Clause::Partition(_) => "partition by",
        Clause::Cluster(_) => "cluster by",
        Clause::Order(_) => "order by",
        _ => word,
    };
    Ok((rest, NamedClause { name, span, clause }))
}

/// The rest of the clause that starts with one of [`STEP_CLAUSES`].
fn clause_after<'a>(word: &str, file: ParseContext<'a>, rest: Input<'a>) -> Parsed<'a, Clause> {
    match word {
        "once" => block(file).map(Clause::Once).parse(rest),
        "check" => block(file).map(Clause::Check).parse(rest),
        "each" => preceded(keyword("chunk"), block(file)).map(Clause::Each).parse(rest),
        "move" => preceded(keyword("to"), table(file)).map(Clause::Move).parse(rest),
        "delete" => (keyword("with"), keyword("children")).map(|_| Clause::DeleteWithChildren).parse(rest),
        "alter" => block(file).map(Clause::Alter).parse(rest),
        "rebuild" => table(file).map(Clause::Rebuild).parse(rest),
        "keep" => block(file).map(Clause::Keep).parse(rest),
        "as" => block(file).map(Clause::As).parse(rest),
        "values" => block(file).map(Clause::Values).parse(rest),
        "with" => with(file, rest),
        "after" => after(file, rest),
        "source" => source(file, rest),
        "filter" => filter(file, rest),
        "chunk" => chunk(file, rest),
        "hold" => pacing::hold.map(Clause::Hold).parse(rest),
        "batch" => pacing::batch_rows.map(Clause::Batch).parse(rest),
        "degree" => pacing::degree.map(Clause::Degree).parse(rest),
        "waves" => pacing::waves.map(Clause::Waves).parse(rest),
        "gate" => block(file).map(Clause::Gate).parse(rest),
        "between" => preceded(keyword("waves"), block(file)).map(Clause::BetweenWaves).parse(rest),
        "retry" => pacing::retry.map(Clause::Retry).parse(rest),
        "on" => preceded(keyword("error"), pacing::on_error).map(Clause::OnError).parse(rest),
        "throttle" => throttle(file, rest),
        "window" => pacing::window(file, rest).map(|(rest, window)| (rest, Clause::Window(window))),
        "catch" => keyword("up").map(|()| Clause::CatchUp).parse(rest),
        "read" => block(file).map(Clause::Read).parse(rest),
        "through" => quoted(file, "a command in quotes").map(Clause::Through).parse(rest),
        "write" => block(file).map(Clause::Write).parse(rest),
        "partition" => preceded(keyword("by"), |input| partition(file, input)).map(Clause::Partition).parse(rest),
        "cluster" => preceded(keyword("by"), |input| columns(input, sql_name(file))).map(Clause::Cluster).parse(rest),
        "order" => order(file, rest),
        "timeout" => duration.map(Clause::Timeout).parse(rest),
        "reuse" => Ok((rest, Clause::Reuse)),
        "setting" => setting(file, rest).map(|(rest, clause)| (rest, Clause::Setting(clause))),
        _ => allow(file, rest),
    }
}

fn with<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, Clause> {
    let (rest, child) = table(file)(input)?;
    let (rest, to) = preceded(keyword("to"), table(file)).parse(rest)?;
    Ok((rest, Clause::With(MoveChild { child, to })))
}

fn after<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, Clause> {
    if let Ok((rest, ())) = keyword("nothing")(input) {
        return Ok((rest, Clause::After(Vec::new())));
    }
    let (rest, steps) = commas(input, name(file, "a step's name"))?;
    Ok((rest, Clause::After(steps)))
}

fn source<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, Clause> {
    let (rest, table) = table(file)(input)?;
    let (rest, by) =
        opt(preceded(keyword("by"), cut(|input| commas(input, |input| ordering(file, input))))).parse(rest)?;
    Ok((rest, Clause::Source(SourceClause { table, by: by.unwrap_or_default(), is_implied: false })))
}

fn filter<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, Clause> {
    match keyword("once")(input) {
        Ok((rest, ())) => block(file).map(Clause::FilterOnce).parse(rest),
        Err(_) => block(file).map(Clause::Filter).parse(input),
    }
}

fn chunk<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, Clause> {
    match keyword("by")(input) {
        Ok((rest, ())) => block(file).map(Clause::ChunkBy).parse(rest),
        Err(_) => pacing::chunking.map(Clause::Chunk).parse(input),
    }
}

fn throttle<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, Clause> {
    match pacing::throttle(input)? {
        (rest, Some(throttle)) => Ok((rest, Clause::Throttle(throttle))),
        (rest, None) => block(file).map(Clause::ThrottleWhile).parse(rest),
    }
}

fn order<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, Clause> {
    let (rest, ()) = keyword("by")(input)?;
    let (rest, orderings) = columns(rest, |input| ordering(file, input))?;
    Ok((rest, Clause::Order(orderings)))
}

/// `hash` and `range` are one thing here: ranges of values keep equal values together too.
fn partition<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, Vec<Spanned<String>>> {
    match one_of(input, "way to partition", &["any", "hash", "range"])? {
        (rest, "any") => Ok((rest, Vec::new())),
        (rest, _) => columns(rest, sql_name(file)),
    }
}

/// A list in parentheses.
fn columns<'a, T>(input: Input<'a>, column: impl Fn(Input<'a>) -> Parsed<'a, T>) -> Parsed<'a, Vec<T>> {
    let (rest, ()) = symbol("(")(input)?;
    let (rest, columns) = commas(rest, column)?;
    let (rest, ()) = symbol(")")(rest)?;
    Ok((rest, columns))
}

/// A column to sort by, and whether it descends.
fn ordering<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, OrderColumn> {
    let descends = opt(alt((keyword("desc").map(|()| true), keyword("asc").map(|()| false))));
    let (rest, (name, descending)) = (sql_name(file), descends.map(Option::unwrap_or_default)).parse(input)?;
    Ok((rest, OrderColumn { name, descending }))
}

fn allow<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, Clause> {
    let (after_rule, typed) = name(file, "the name of a rule")(input)?;
    let Some(rule) = Rule::named(&typed.value) else {
        let names = Rule::ALL.map(Rule::name);
        let error = Diagnostic::error(format!("unknown rule `{}`", typed.value));
        return Err(fail(input, error.help(format!("the rules: {}", listed(names))).suggest(&typed.value, names)));
    };
    let (rest, reason) = quoted(file, "a reason in quotes, for the reviewer")(after_rule)?;
    if reason.value.trim().is_empty() {
        let error = Diagnostic::error("the reason is empty").at(reason.span);
        return Err(fail(after_rule, error.help("tell the reviewer why the step is safe")));
    }
    Ok((rest, Clause::Allow(Allow { rule: Spanned { value: rule, span: typed.span }, reason: reason.value })))
}
