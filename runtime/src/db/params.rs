//! The values of a statement's parameters.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::KeyRange;

pub trait Params {
    /// `name` starts with its colon.
    fn get(&self, name: &str) -> Option<&Value>;
}

/// `:lo1`, `:hi1` and so on.
impl Params for KeyRange {
    fn get(&self, name: &str) -> Option<&Value> {
        self.parameter(name)
    }
}

/// `:1`, `:2` and so on.
impl Params for Vec<Value> {
    fn get(&self, name: &str) -> Option<&Value> {
        let number: usize = name[1..].parse().ok()?;
        self.as_slice().get(number.checked_sub(1)?)
    }
}

/// The values of `:1`, `:2` and so on, from anything that converts to a [`Value`].
macro_rules! params {
    ($($value:expr),* $(,)?) => { &Vec::<rowmill_compiler::base::value::Value>::from([$($value.into()),*]) };
}
pub(crate) use params;
