//! The clauses of a step that say how it is cut up and how fast it goes. Each parser starts after the clause's name.

use std::time::Duration;

use jiff::civil::Time;
use nom::Parser;
use nom::branch::alt;
use nom::combinator::{cut, opt};
use nom::sequence::{preceded, terminated};

use super::atoms::{commas, keyword, one_of, quoted, symbol};
use super::input::{Input, ParseContext, Parsed, fail};
use super::number::{MAX_COUNT, count, decimal, duration, size};
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::job::pacing::{Chunking, Degree, OnError, Retry, Throttle, Waves, Window};

fn unit<'a>(units: &'static [&'static str]) -> impl Fn(Input<'a>) -> Parsed<'a, &'static str> {
    move |input| one_of(input, "unit", units)
}

pub fn chunking(input: Input) -> Parsed<Chunking> {
    if let Ok((rest, ())) = keyword("auto")(input) {
        return Ok((rest, Chunking::Auto));
    }
    let (rest, number) = count(1, MAX_COUNT)(input)?;
    let (rest, unit) = unit(&["rows", "ways", "matches", "blocks"])(rest)?;
    let chunking = match unit {
        "rows" => Chunking::Rows(number),
        "ways" => Chunking::Ways(number),
        "matches" => Chunking::Matches(number),
        _ => Chunking::Blocks(number),
    };
    Ok((rest, chunking))
}

pub fn hold(input: Input) -> Parsed<Duration> {
    let (rest, hold) = duration(input)?;
    if hold < Duration::from_millis(1) {
        return Err(fail(input, Diagnostic::error("no batch is that short").help("write `hold 1ms` or more")));
    }
    Ok((rest, hold))
}

pub fn degree(input: Input) -> Parsed<Degree> {
    let workers = alt((keyword("auto").map(|()| None), count(1, limits::DEGREE).map(|workers| Some(workers as usize))));
    let least = opt(preceded(keyword("min"), cut(terminated(count(0, 100), symbol("%")))));
    (workers, least).map(|(workers, min_percent)| Degree { workers, min_percent }).parse(input)
}

pub fn waves(input: Input) -> Parsed<Waves> {
    let chunks = || count(1, limits::CHUNKS as u64).map(|chunks| chunks as usize);
    let (rest, sizes) = commas(input, |input| terminated(chunks(), unit(&["chunks"])).parse(input))?;
    let Ok((rest, ())) = keyword("stagger")(rest) else { return Ok((rest, Waves { sizes, ..Waves::default() })) };
    let (rest, stagger) = duration(rest)?;
    let (rest, overlap) = opt(preceded(keyword("overlap"), cut(chunks()))).parse(rest)?;
    Ok((rest, Waves { sizes, stagger, overlap: overlap.unwrap_or(1) }))
}

pub fn retry(input: Input) -> Parsed<Retry> {
    let (rest, times) = count(0, 1_000_000)(input)?;
    let (rest, backoff) = opt(preceded(keyword("backoff"), cut(duration))).parse(rest)?;
    Ok((rest, Retry { times: times as u32, backoff: backoff.unwrap_or(Retry::default().backoff), is_written: true }))
}

pub fn on_error(input: Input) -> Parsed<OnError> {
    let (rest, policy) = one_of(input, "policy", &["stop", "skip"])?;
    if policy == "stop" {
        return Ok((rest, OnError::Stop));
    }
    let (rest, skipped) = one_of(rest, "thing to skip", &["chunks", "rows"])?;
    if skipped == "chunks" {
        return Ok((rest, OnError::SkipChunk));
    }
    preceded((keyword("up"), keyword("to")), count(0, MAX_COUNT)).map(OnError::SkipRows).parse(rest)
}

fn time_of_day(input: Input) -> Parsed<Time> {
    let (rest, hour) = count(0, 24)(input)?;
    let (rest, minute) = preceded(symbol(":"), count(0, 59)).parse(rest)?;
    let hour = if hour == 24 && minute == 0 { 0 } else { hour };
    let time = Time::new(hour as i8, minute as i8, 0, 0);
    Ok((rest, time.map_err(|_| fail(input, Diagnostic::error("there is no such time of day")))?))
}

pub fn window<'a>(file: ParseContext<'a>, input: Input<'a>) -> Parsed<'a, Window> {
    let (rest, opens) = time_of_day(input)?;
    let (rest, closes) = preceded(symbol(".."), time_of_day).parse(rest)?;
    let (rest, zone) = opt(quoted(file, "a time zone")).parse(rest)?;
    if opens == closes {
        let error = Diagnostic::error("this window opens and closes at the same time");
        return Err(fail(input, error.help("leave `window` out to work at all hours")));
    }
    if let Some(zone) = &zone
        && jiff::tz::TimeZone::get(&zone.value).is_err()
    {
        let known: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let error = Diagnostic::error(format!("unknown time zone `{}`", zone.value)).at(zone.span);
        return Err(fail(input, error.help("write a name such as \"Europe/Paris\"").suggest(&zone.value, known)));
    }
    Ok((rest, Window { opens, closes, zone: zone.map(|zone| zone.value) }))
}

pub fn batch_rows(input: Input) -> Parsed<u64> {
    terminated(count(1, MAX_COUNT), unit(&["rows"])).parse(input)
}

/// A throttle that has a number. Absent for `throttle while`, whose block comes next.
pub fn throttle(input: Input) -> Parsed<Option<Throttle>> {
    if terminated(decimal, symbol("%")).parse(input).is_ok() {
        return terminated(count(1, 100), symbol("%"))
            .map(|percent| Some(Throttle::Percent(percent as u32)))
            .parse(input);
    }
    if decimal(input).is_ok() {
        let rate = terminated(count(1, MAX_COUNT), (unit(&["rows"]), symbol("/"), keyword("s")));
        return rate.map(Throttle::RowsPerSecond).map(Some).parse(input);
    }
    let (rest, word) = one_of(input, "throttle", &["while", "load", "wal", "lag"])?;
    match word {
        "while" => Ok((rest, None)),
        "load" => decimal.map(Throttle::Load).map(Some).parse(rest),
        "lag" => duration.map(Throttle::Lag).map(Some).parse(rest),
        _ => size.map(Throttle::WalBytes).map(Some).parse(rest),
    }
}
