//! Ranges in a key's order, and the index seeks that cover one.
//!
//! There is no arithmetic on keys and there are no sentinels: an open end is an absent comparison.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Key, Part, all_of};
use crate::base::value::Value;

/// A place in a key's order: one value for each part. Only the engine compares them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound(pub Vec<Value>);

/// The keys after `lo`, up to and including `hi`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    pub lo: Option<Bound>,
    pub hi: Option<Bound>,
}

/// A part of a range that one index seek covers: some columns fixed, and the next between two values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Segment(Vec<Term>);

#[derive(Clone, Debug, PartialEq)]
struct Term {
    part: usize,
    operator: &'static str,
    /// `lo` or `hi`; absent for a test of NULL.
    end: Option<&'static str>,
}

impl Key {
    /// Cuts a range into segments, in order. `shared` counts the leading values in which its two ends are equal.
    ///
    /// One comparison of row values would not do: it drops NULLs, cannot mix directions, and makes SQLite seek
    /// by the first column alone, which is quadratic in a long run of duplicates.
    pub fn segments(&self, range: &KeyRange, shared: usize) -> Vec<Segment> {
        let length = self.parts.len();
        if shared == length {
            return Vec::new();
        }
        let (lo, hi) = (range.lo.as_ref(), range.hi.as_ref());
        let mut segments = Vec::new();
        for part in (shared + 1..length).rev().filter(|_| lo.is_some()) {
            segments.extend(self.between(("lo", lo), part, lo, None));
        }
        segments.extend(self.between(("lo", lo), shared, lo, hi));
        for part in (shared + 1..length).filter(|_| hi.is_some()) {
            segments.extend(self.between(("hi", hi), part, None, hi));
        }
        segments
    }

    /// The rows that equal the end `fixed` before `part`, and lie between two bounds in it.
    fn between(
        &self,
        fixed: (&'static str, Option<&Bound>),
        part: usize,
        after: Option<&Bound>,
        before: Option<&Bound>,
    ) -> Vec<Segment> {
        let Part { column, descending, .. } = &self.parts[part];
        let term = |operator, end| Term { part, operator, end };
        let is_last = part + 1 == self.parts.len();
        let [after, before] = [after, before].map(|bound| bound.map(|bound| bound.0[part] == Value::Null));
        // SQLite sorts NULL below every value, and PostgreSQL above.
        let nulls_first = *descending == self.dialect.is_postgres();
        let (has_nulls, has_values) = match nulls_first {
            true => (after.is_none() && (before != Some(true) || is_last), before != Some(true)),
            false => (after != Some(true) && before.is_none_or(|is_null| is_null && is_last), after != Some(true)),
        };
        let up_to = [["<", "<="], [">", ">="]][usize::from(*descending)][usize::from(is_last)];
        let mut values = Vec::new();
        values.extend((after == Some(false)).then(|| term(if *descending { "<" } else { ">" }, Some("lo"))));
        values.extend((before == Some(false)).then(|| term(up_to, Some("hi"))));
        let nulls = vec![term("IS NULL", None)];
        let lists = match (has_nulls && !column.not_null, has_values) {
            (false, false) => Vec::new(),
            (true, false) => vec![nulls],
            (false, true) if values.is_empty() && !column.not_null => vec![vec![term("IS NOT NULL", None)]],
            (true, true) if !values.is_empty() => {
                if nulls_first {
                    vec![nulls, values]
                } else {
                    vec![values, nulls]
                }
            }
            (_, true) => vec![values],
        };
        let equal = |part: usize| match fixed {
            (end, Some(bound)) if bound.0[part] != Value::Null => Term { part, operator: "=", end: Some(end) },
            _ => Term { part, operator: "IS NULL", end: None },
        };
        lists.into_iter().map(|terms| Segment((0..part).map(equal).chain(terms).collect())).collect()
    }

    /// The comparisons of a segment, with the parameters that [`KeyRange::parameter`] gives values for.
    pub fn terms(&self, prefix: &str, segment: &Segment) -> Vec<String> {
        let write = |term: &Term| {
            let part = &self.parts[term.part];
            let number = if self.parts.len() == 1 { String::new() } else { (term.part + 1).to_string() };
            let value = term.end.map(|end| format!(" :{end}{number}{}", part.collate()));
            format!("{prefix}{} {}{}", part.sql(), part.column.operator(term.operator), value.unwrap_or_default())
        };
        segment.0.iter().map(write).collect()
    }

    pub fn condition(&self, prefix: &str, segment: &Segment) -> String {
        all_of(self.terms(prefix, segment))
    }
}

impl KeyRange {
    /// The value of `:lo`, `:hi`, or for a key of several parts `:lo1`, `:hi2` and so on.
    pub fn parameter(&self, name: &str) -> Option<&Value> {
        let (bound, number) = match name.strip_prefix(":lo") {
            Some(number) => (&self.lo, number),
            None => (&self.hi, name.strip_prefix(":hi")?),
        };
        bound.as_ref()?.0.get(number.parse::<usize>().unwrap_or(1).checked_sub(1)?)
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.as_slice() {
            [only] => only.fmt(f),
            values => write!(f, "({})", values.iter().map(Value::to_string).collect::<Vec<_>>().join(", ")),
        }
    }
}

impl fmt::Display for KeyRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.lo, &self.hi) {
            (None, None) => f.write_str("all keys"),
            (None, Some(hi)) => write!(f, "keys up to {hi}"),
            (Some(lo), None) => write!(f, "keys after {lo}"),
            (Some(lo), Some(hi)) => write!(f, "keys after {lo} up to {hi}"),
        }
    }
}
