//! What identifies a step, a chunk and a batch of a move in the records.

use rowmill_compiler::base::value::Value;

use crate::db::FromValue;

/// A step of one run. It is drawn at random, so that no other run or database has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StepId(pub i64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChunkId {
    pub step: StepId,
    /// From 1.
    pub number: usize,
}

/// A batch that moved rows to another file. Both files store it, which shows whether they are from the same moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MoveBatchId(pub i64);

/// Never 0, which stands for none.
pub fn random_id() -> i64 {
    fastrand::i64(1..i64::MAX)
}

impl MoveBatchId {
    /// That of a step before its first batch.
    pub const NONE: Self = Self(0);
}

impl From<StepId> for Value {
    fn from(id: StepId) -> Self {
        Self::Int(id.0)
    }
}

impl From<MoveBatchId> for Value {
    fn from(id: MoveBatchId) -> Self {
        Self::Int(id.0)
    }
}

impl FromValue for StepId {
    const EXPECTED: &'static str = i64::EXPECTED;

    fn from_value(value: &Value) -> Option<Self> {
        i64::from_value(value).map(Self)
    }
}

impl FromValue for MoveBatchId {
    const EXPECTED: &'static str = i64::EXPECTED;

    fn from_value(value: &Value) -> Option<Self> {
        i64::from_value(value).map(Self)
    }
}
