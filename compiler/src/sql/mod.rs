//! The user's SQL. It is lexed, outlined and spliced at byte offsets, but never reprinted: a general SQL parser
//! would reject or alter valid SQLite. Whether it is valid is for the engine to say.

pub(crate) mod clock;
mod compare;
pub mod ddl;
pub mod lexer;
pub(crate) mod mentions;
pub(crate) mod outline;
pub(crate) mod plpgsql;
mod split;
pub(crate) mod tables;
mod text;
pub(crate) mod tree;

pub(crate) use self::text::{Edit, Sql};
pub use self::tree::{OnConflict, TableName};
