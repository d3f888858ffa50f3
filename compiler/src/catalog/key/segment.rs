//! Cuts a key range into index seeks.
//!
//! One comparison of row values would not do: it drops NULLs, cannot mix directions, and makes SQLite seek by the
//! first column alone, which is quadratic in a long run of duplicates. So the range from `(1, 5)` to `(3, 2)` is
//!
//! ```text
//! a = 1 AND b > 5      the rest of the rows that start as `lo` does
//! a > 1 AND a < 3      the rows in between
//! a = 3 AND b <= 2     the first of the rows that start as `hi` does
//! ```
//!
//! with one more segment wherever a column's NULLs fall inside the range.

use super::range::{Bound, KeyRange};
use super::{Key, KeyPart, Partition, all_of};
use crate::base::value::Value;
use crate::catalog::distribution::Shard;

/// A part of a range that one index seek covers: some columns fixed, and the next between two values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Segment {
    terms: Vec<Term>,
    partition: Option<Partition>,
    shard: Option<Shard>,
}

impl Segment {
    /// Whether it has only some of the rows between its ends.
    pub(crate) fn is_in_partition_or_shard(&self) -> bool {
        self.partition.is_some() || self.shard.is_some()
    }
}

/// A condition on the part of a key at some position.
#[derive(Clone, Debug, PartialEq)]
struct Term {
    position: usize,
    test: Test,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Test {
    IsNull,
    IsNotNull,
    /// A comparison, by this operator, with the value that one end of the range has.
    Compare(&'static str, End),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Lo,
    Hi,
}

impl End {
    fn parameter(self) -> &'static str {
        match self {
            Self::Lo => ":lo",
            Self::Hi => ":hi",
        }
    }
}

impl Key {
    /// Cuts a range into segments, in order. `shared` counts the leading values in which its two ends are equal.
    pub fn segments(&self, range: &KeyRange, shared: usize) -> Vec<Segment> {
        let length = self.parts.len();
        let mut segments = Vec::new();
        if shared == length {
            return segments;
        }
        let lo = range.lo.as_ref();
        let hi = range.hi.as_ref();
        if lo.is_some() {
            for position in (shared + 1..length).rev() {
                segments.extend(self.interval(position, lo, None).segments(&equal_before(position, End::Lo, lo)));
            }
        }
        segments.extend(self.interval(shared, lo, hi).segments(&equal_before(shared, End::Lo, lo)));
        if hi.is_some() {
            for position in shared + 1..length {
                segments.extend(self.interval(position, None, hi).segments(&equal_before(position, End::Hi, hi)));
            }
        }
        for segment in &mut segments {
            segment.partition.clone_from(&range.partition);
            segment.shard.clone_from(&range.shard);
        }
        segments
    }

    fn interval(&self, position: usize, lo: Option<&Bound>, hi: Option<&Bound>) -> Interval<'_> {
        Interval {
            part: &self.parts[position],
            position,
            lo: Limit::of(lo, position),
            hi: Limit::of(hi, position),
            includes_hi: position + 1 == self.parts.len(),
        }
    }

    /// The distribution value that all the rows of a segment have, if equal values are known to have the same text.
    pub fn only_distribution_value<'r>(&self, segment: &Segment, range: &'r KeyRange) -> Option<&'r Value> {
        let part = self.distribution_part().filter(|part| self.parts[*part].is_plain())?;
        let bound = match segment.terms.iter().find(|term| term.position == part)?.test {
            Test::Compare("=", End::Lo) => &range.lo,
            Test::Compare("=", End::Hi) => &range.hi,
            _ => return None,
        };
        Some(&bound.as_ref()?.0[part])
    }

    /// The comparisons of a segment, with the parameters that [`KeyRange::parameter`] gives values for.
    pub fn terms(&self, prefix: &str, segment: &Segment) -> Vec<String> {
        let mut terms: Vec<_> = segment.terms.iter().map(|term| self.term_sql(prefix, term)).collect();
        terms.extend(segment.partition.iter().map(|partition| partition.condition_with(prefix)));
        if let Some(shard) = &segment.shard {
            let part = self.distribution_part().expect("a step only follows shards by a key with their column");
            terms.push(shard.contains(&format!("{prefix}{}", self.parts[part].sql())));
        }
        terms
    }

    fn term_sql(&self, prefix: &str, term: &Term) -> String {
        let part = &self.parts[term.position];
        let column = format!("{prefix}{}", part.sql());
        match term.test {
            Test::IsNull => format!("{column} {}", part.null_test(true)),
            Test::IsNotNull => format!("{column} {}", part.null_test(false)),
            Test::Compare(operator, end) => {
                let number = if self.parts.len() == 1 { String::new() } else { (term.position + 1).to_string() };
                let value = part.operand(&format!("{}{number}", end.parameter()));
                format!("{column} {} {value}", part.column.operator(operator))
            }
        }
    }

    /// True of the rows in a segment.
    pub fn condition(&self, prefix: &str, segment: &Segment) -> String {
        all_of(self.terms(prefix, segment))
    }
}

/// The terms that make every part before `position` equal to one end of the range.
fn equal_before(position: usize, end: End, bound: Option<&Bound>) -> Vec<Term> {
    let equal = |position: usize| match Limit::of(bound, position) {
        Limit::Value => Term { position, test: Test::Compare("=", end) },
        Limit::Null | Limit::Open => Term { position, test: Test::IsNull },
    };
    (0..position).map(equal).collect()
}

/// What one end of a range holds for one part.
#[derive(Clone, Copy, PartialEq)]
enum Limit {
    Open,
    Null,
    Value,
}

impl Limit {
    fn of(bound: Option<&Bound>, position: usize) -> Self {
        match bound.map(|bound| &bound.0[position]) {
            None => Self::Open,
            Some(Value::Null) => Self::Null,
            Some(_) => Self::Value,
        }
    }
}

/// What one part may be: anything after `lo` and before `hi`, in the part's own order.
struct Interval<'a> {
    part: &'a KeyPart,
    position: usize,
    lo: Limit,
    hi: Limit,
    /// Only the last part includes `hi`. For an earlier one, later segments cover the rows that equal it.
    includes_hi: bool,
}

impl Interval<'_> {
    /// Its segments in order, each of which starts with the `fixed` terms.
    fn segments(&self, fixed: &[Term]) -> Vec<Segment> {
        let segment = |tests: Vec<Test>| {
            let own = tests.into_iter().map(|test| Term { position: self.position, test });
            Segment { terms: fixed.iter().cloned().chain(own).collect(), ..Segment::default() }
        };
        self.seeks().into_iter().map(segment).collect()
    }

    /// The tests of each seek. No comparison finds NULLs, so they need a seek of their own beside one that compares.
    fn seeks(&self) -> Vec<Vec<Test>> {
        let nulls = vec![Test::IsNull];
        let values = self.comparisons();
        let is_nullable = !self.part.column.not_null;
        let has_nulls = is_nullable && self.includes_null();
        match (has_nulls, self.includes_values()) {
            (false, false) => Vec::new(),
            (true, false) => vec![nulls],
            (false, true) if values.is_empty() && is_nullable => vec![vec![Test::IsNotNull]],
            (false, true) => vec![values],
            (true, true) if values.is_empty() => vec![Vec::new()],
            (true, true) if self.part.has_nulls_first() => vec![nulls, values],
            (true, true) => vec![values, nulls],
        }
    }

    fn includes_null(&self) -> bool {
        let is_after_lo = match self.lo {
            Limit::Open => true,
            Limit::Null => false,
            Limit::Value => !self.part.has_nulls_first(),
        };
        let is_up_to_hi = match self.hi {
            Limit::Open => true,
            Limit::Null => self.includes_hi,
            Limit::Value => self.part.has_nulls_first(),
        };
        is_after_lo && is_up_to_hi
    }

    /// No value comes before a NULL that sorts first, or after one that sorts last.
    fn includes_values(&self) -> bool {
        if self.part.has_nulls_first() { self.hi != Limit::Null } else { self.lo != Limit::Null }
    }

    fn comparisons(&self) -> Vec<Test> {
        let mut tests = Vec::new();
        if self.lo == Limit::Value {
            tests.push(Test::Compare(if self.part.descending { "<" } else { ">" }, End::Lo));
        }
        if self.hi == Limit::Value {
            let operator = match (self.part.descending, self.includes_hi) {
                (false, false) => "<",
                (false, true) => "<=",
                (true, false) => ">",
                (true, true) => ">=",
            };
            tests.push(Test::Compare(operator, End::Hi));
        }
        tests
    }
}
