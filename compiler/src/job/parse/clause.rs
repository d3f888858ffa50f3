//! The clauses of a step, one at a time.

use std::time::Duration;

use jiff::civil::Time;
use nom::Parser;
use nom::branch::alt;
use nom::combinator::{cut, opt};
use nom::sequence::{preceded, terminated};

use super::atoms::{
    File, Input, Parsed, block, commas, count, decimal, duration, fail, keyword, name, one_of, quoted, size, sql_name,
    symbol, table,
};
use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::limits;
use crate::base::rule::Rule;
use crate::base::span::{Span, Spanned};
use crate::job::pacing::{Chunking, Degree, OnError, Retry, Throttle, Waves, Window};
use crate::job::{Allow, MoveChild, Source};
use crate::sql::TableName;

pub const WORDS: [&str; 27] = [
    "once",
    "check",
    "each",
    "move",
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
];

const MOST: u64 = i64::MAX as u64;

pub enum Clause {
    Once(Span),
    Check(Span),
    Each(Span),
    Move(TableName),
    With(MoveChild),
    After(Vec<Spanned<String>>),
    Source(Source),
    Filter(Span),
    FilterOnce(Span),
    Chunk(Chunking),
    ChunkBy(Span),
    Hold(Duration),
    Batch(u64),
    Degree(Degree),
    Waves(Waves),
    Gate(Span),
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
    Order(Vec<(Spanned<String>, bool)>),
    Timeout(Duration),
}

/// A clause, with the words that name it.
pub fn clause<'a>(file: File<'a>, input: Input<'a>) -> Parsed<'a, (&'static str, Clause)> {
    let (rest, word) = one_of(input, "clause", &WORDS)?;
    let (rest, clause) = match word {
        "once" => block(file).map(Clause::Once).parse(rest),
        "check" => block(file).map(Clause::Check).parse(rest),
        "each" => preceded(keyword("chunk"), block(file)).map(Clause::Each).parse(rest),
        "move" => preceded(keyword("to"), table(file)).map(Clause::Move).parse(rest),
        "with" => (table(file), keyword("to"), table(file))
            .map(|(child, (), to)| Clause::With(MoveChild { child, to }))
            .parse(rest),
        "after" => alt((keyword("nothing").map(|()| Vec::new()), |input| commas(input, name(file, "a step's name"))))
            .map(Clause::After)
            .parse(rest),
        "source" => (table(file), opt(preceded(keyword("by"), cut(|input| commas(input, sql_name(file))))))
            .map(|(table, by)| Clause::Source(Source { table, by: by.unwrap_or_default() }))
            .parse(rest),
        "filter" => {
            alt((preceded(keyword("once"), cut(block(file))).map(Clause::FilterOnce), block(file).map(Clause::Filter)))
                .parse(rest)
        }
        "chunk" => alt((preceded(keyword("by"), cut(block(file))).map(Clause::ChunkBy), chunking.map(Clause::Chunk)))
            .parse(rest),
        "hold" => hold.map(Clause::Hold).parse(rest),
        "batch" => terminated(count(1, MOST), unit(&["rows"])).map(Clause::Batch).parse(rest),
        "degree" => degree.map(Clause::Degree).parse(rest),
        "waves" => waves.map(Clause::Waves).parse(rest),
        "gate" => block(file).map(Clause::Gate).parse(rest),
        "retry" => retry.map(Clause::Retry).parse(rest),
        "on" => preceded(keyword("error"), on_error).map(Clause::OnError).parse(rest),
        "throttle" => throttle(file, rest),
        "window" => window(file, rest),
        "catch" => keyword("up").map(|()| Clause::CatchUp).parse(rest),
        "read" => block(file).map(Clause::Read).parse(rest),
        "through" => quoted(file, "a command in quotes").map(Clause::Through).parse(rest),
        "write" => block(file).map(Clause::Write).parse(rest),
        "partition" => preceded(keyword("by"), |input| partition(file, input)).map(Clause::Partition).parse(rest),
        "cluster" => preceded(keyword("by"), |input| columns(input, sql_name(file))).map(Clause::Cluster).parse(rest),
        "order" => {
            preceded(keyword("by"), |input| columns(input, |input| sorted(file, input))).map(Clause::Order).parse(rest)
        }
        "timeout" => duration.map(Clause::Timeout).parse(rest),
        _ => allow(file, rest),
    }?;
    let name = match clause {
        Clause::Each(_) => "each chunk",
        Clause::Move(_) => "move to",
        Clause::FilterOnce(_) => "filter once",
        Clause::OnError(_) => "on error",
        Clause::CatchUp => "catch up",
        Clause::Partition(_) => "partition by",
        Clause::Cluster(_) => "cluster by",
        Clause::Order(_) => "order by",
        _ => word,
    };
    Ok((rest, (name, clause)))
}

fn unit<'a>(units: &'static [&'static str]) -> impl Fn(Input<'a>) -> Parsed<'a, &'static str> {
    move |input| one_of(input, "unit", units)
}

fn chunking(input: Input) -> Parsed<Chunking> {
    if let Ok((rest, ())) = keyword("auto")(input) {
        return Ok((rest, Chunking::Auto));
    }
    let (rest, (number, unit)) = (count(1, MOST), unit(&["rows", "ways", "matches", "blocks"])).parse(input)?;
    let chunking = match unit {
        "rows" => Chunking::Rows(number),
        "ways" => Chunking::Ways(number),
        "matches" => Chunking::Matches(number),
        _ => Chunking::Blocks(number),
    };
    Ok((rest, chunking))
}

/// `hash` and `range` are one thing here: ranges of values keep equal values together too.
fn partition<'a>(file: File<'a>, input: Input<'a>) -> Parsed<'a, Vec<Spanned<String>>> {
    match one_of(input, "way to partition", &["any", "hash", "range"])? {
        (rest, "any") => Ok((rest, Vec::new())),
        (rest, _) => columns(rest, sql_name(file)),
    }
}

fn columns<'a, T>(input: Input<'a>, column: impl Fn(Input<'a>) -> Parsed<'a, T>) -> Parsed<'a, Vec<T>> {
    let (rest, columns) = commas(symbol("(")(input)?.0, column)?;
    Ok((symbol(")")(rest)?.0, columns))
}

fn sorted<'a>(file: File<'a>, input: Input<'a>) -> Parsed<'a, (Spanned<String>, bool)> {
    let descends = opt(alt((keyword("desc").map(|()| true), keyword("asc").map(|()| false))));
    (sql_name(file), descends.map(Option::unwrap_or_default)).parse(input)
}

fn hold(input: Input) -> Parsed<Duration> {
    let (rest, hold) = duration(input)?;
    if hold < Duration::from_millis(1) {
        return Err(fail(input, Diagnostic::error("no batch is that short").help("write `hold 1ms` or more")));
    }
    Ok((rest, hold))
}

fn degree(input: Input) -> Parsed<Degree> {
    let workers = alt((keyword("auto").map(|()| None), count(1, limits::DEGREE).map(|workers| Some(workers as usize))));
    let least = opt(preceded(keyword("min"), cut(terminated(count(0, 100), symbol("%")))));
    (workers, least).map(|(workers, min_percent)| Degree { workers, min_percent }).parse(input)
}

fn waves(input: Input) -> Parsed<Waves> {
    let chunks = || count(1, limits::CHUNKS as u64).map(|chunks| chunks as usize);
    let (rest, sizes) = commas(input, |input| terminated(chunks(), unit(&["chunks"])).parse(input))?;
    let overlap = opt(preceded(keyword("overlap"), cut(chunks())));
    let (rest, spacing) = opt(preceded(keyword("stagger"), cut((duration, overlap)))).parse(rest)?;
    let (stagger, overlap) = spacing.unwrap_or_default();
    Ok((rest, Waves { sizes, stagger, overlap: overlap.unwrap_or(1) }))
}

fn retry(input: Input) -> Parsed<Retry> {
    let (rest, (times, backoff)) =
        (count(0, 1_000_000), opt(preceded(keyword("backoff"), cut(duration)))).parse(input)?;
    Ok((rest, Retry { times: times as u32, backoff: backoff.unwrap_or(Retry::default().backoff) }))
}

fn on_error(input: Input) -> Parsed<OnError> {
    let (rest, "skip") = one_of(input, "policy", &["stop", "skip"])? else {
        return keyword("stop").map(|()| OnError::Stop).parse(input);
    };
    match one_of(rest, "thing to skip", &["chunks", "rows"])? {
        (rest, "chunks") => Ok((rest, OnError::SkipChunk)),
        (rest, _) => preceded((keyword("up"), keyword("to")), count(0, MOST)).map(OnError::SkipRows).parse(rest),
    }
}

fn throttle<'a>(file: File<'a>, input: Input<'a>) -> Parsed<'a, Clause> {
    if decimal(input).is_ok() {
        let rate = terminated(count(1, MOST), (unit(&["rows"]), symbol("/"), keyword("s")));
        return rate.map(Throttle::RowsPerSecond).map(Clause::Throttle).parse(input);
    }
    match one_of(input, "throttle", &["while", "load", "wal", "lag"])? {
        (rest, "while") => block(file).map(Clause::ThrottleWhile).parse(rest),
        (rest, "load") => decimal.map(Throttle::Load).map(Clause::Throttle).parse(rest),
        (rest, "lag") => duration.map(Throttle::Lag).map(Clause::Throttle).parse(rest),
        (rest, _) => size.map(Throttle::WalBytes).map(Clause::Throttle).parse(rest),
    }
}

fn time_of_day(input: Input) -> Parsed<Time> {
    let (rest, (hour, (), minute)) = (count(0, 24), symbol(":"), count(0, 59)).parse(input)?;
    let hour = if (hour, minute) == (24, 0) { 0 } else { hour };
    let time = Time::new(hour as i8, minute as i8, 0, 0);
    Ok((rest, time.map_err(|_| fail(input, Diagnostic::error("there is no such time of day")))?))
}

fn window<'a>(file: File<'a>, input: Input<'a>) -> Parsed<'a, Clause> {
    let (rest, (opens, (), closes, zone)) =
        (time_of_day, symbol(".."), time_of_day, opt(quoted(file, "a time zone"))).parse(input)?;
    if opens == closes {
        let error = Diagnostic::error("this window opens and closes at the same time");
        return Err(fail(input, error.help("leave `window` out to work at all hours")));
    }
    if let Some(zone) = zone.as_ref().filter(|zone| jiff::tz::TimeZone::get(&zone.value).is_err()) {
        let known: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let error = Diagnostic::error(format!("unknown time zone `{}`", zone.value)).at(zone.span);
        return Err(fail(input, error.help("write a name such as \"Europe/Paris\"").suggest(&zone.value, known)));
    }
    Ok((rest, Clause::Window(Window { opens, closes, zone: zone.map(|zone| zone.value) })))
}

fn allow<'a>(file: File<'a>, input: Input<'a>) -> Parsed<'a, Clause> {
    let (after_rule, typed) = name(file, "the name of a rule")(input)?;
    let Some(rule) = Rule::ALL.into_iter().find(|rule| rule.name().eq_ignore_ascii_case(&typed.value)) else {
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
