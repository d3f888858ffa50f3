//! One module for each command.

pub mod forget;
pub mod plain_sql;
pub mod plan;
pub mod query;
pub mod run;
pub mod status;
pub mod steer;
pub mod trial;
pub mod undo;
