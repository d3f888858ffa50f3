//! The differences between the engines' SQL. Each is a method of [`Dialect`] that is named after its reason and is
//! an exhaustive `match`, so that a new engine has to answer them all.

mod execution;
mod semantics;
mod storage;
mod syntax;
mod values;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Sqlite,
    Postgres,
}
