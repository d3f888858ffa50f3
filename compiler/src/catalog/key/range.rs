//! Ranges in a key's order.
//!
//! There are no sentinels: an open end is an absent comparison.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Partition;
use crate::base::value::Value;
use crate::catalog::distribution::Shard;

/// A place in a key's order: one value for each part. Only the engine compares them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound(pub Vec<Value>);

impl Bound {
    /// The value that the digits at the end of a parameter's name stand for. They count from 1, and none means 1.
    fn numbered(&self, digits: &str) -> Option<&Value> {
        let number: usize = digits.parse().unwrap_or(1);
        self.0.get(number.checked_sub(1)?)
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

/// The keys after `lo`, up to and including `hi`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    pub lo: Option<Bound>,
    pub hi: Option<Bound>,
    /// Present if only the rows of one partition are meant.
    pub partition: Option<Partition>,
    /// Present if only those of one shard are.
    pub shard: Option<Shard>,
}

impl KeyRange {
    pub fn new(lo: Option<Bound>, hi: Option<Bound>) -> Self {
        Self { lo, hi, partition: None, shard: None }
    }

    /// The part of it that follows a position.
    pub fn after(&self, lo: Option<Bound>) -> Self {
        self.between(lo, self.hi.clone())
    }

    /// The part of it that ends at a position.
    pub fn up_to(&self, hi: Option<Bound>) -> Self {
        self.between(self.lo.clone(), hi)
    }

    /// Other keys, in the same partition or shard.
    pub fn between(&self, lo: Option<Bound>, hi: Option<Bound>) -> Self {
        Self { lo, hi, partition: self.partition.clone(), shard: self.shard.clone() }
    }

    /// The name of its partition or shard, if it has one.
    pub fn place(&self) -> Option<String> {
        let shard = self.shard.as_ref().map(|shard| format!("shard {}", shard.id));
        shard.or_else(|| Some(self.partition.as_ref()?.name.clone()))
    }

    /// The value of `:lo`, `:hi`, or for a key of several parts `:lo1`, `:hi2` and so on.
    pub fn parameter(&self, name: &str) -> Option<&Value> {
        match name.strip_prefix(":lo") {
            Some(number) => self.lo.as_ref()?.numbered(number),
            None => self.hi.as_ref()?.numbered(name.strip_prefix(":hi")?),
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
        }?;
        self.place().iter().try_for_each(|place| write!(f, " in {place}"))
    }
}
