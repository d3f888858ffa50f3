//! The user's SQL. It is lexed, outlined and spliced at byte offsets, but never reprinted: a general SQL parser
//! would reject or alter valid SQLite. Whether it is valid is for the engine to say.
//!
//! | To learn | Use |
//! |---|---|
//! | Its tokens, and where its statements end | `lexer`, `split` |
//! | The clauses of a query or of a change of rows | `outline`, which makes a `tree` |
//! | What a statement that cannot be outlined may touch | `mentions` |
//! | What kind of statement it is, and what DDL does | `ddl` |
//! | The SQL that a PostgreSQL function can run | `plpgsql` |
//! | Where it reads the clock | `clock` |

pub(crate) mod clock;
mod compare;
pub mod ddl;
pub mod lexer;
pub(crate) mod mentions;
pub(crate) mod outline;
pub(crate) mod parentheses;
pub(crate) mod plpgsql;
pub(crate) mod set_statement;
mod split;
mod table_name;
pub(crate) mod tables;
mod text;
pub(crate) mod tree;

pub use self::table_name::TableName;
pub(crate) use self::text::{Edit, Sql};
pub use self::tree::OnConflict;
