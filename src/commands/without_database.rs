//! What `compile` and `init` go by when they have no `--db`: a file of SQLite's DDL, or the text alone.

use rowmill_compiler::job::Attachment;
use rowmill_compiler::plain_sql::{PlainSql, Translation};
use rowmill_runtime::Error;
use rowmill_runtime::sqlite::SchemaCopy;

use crate::output::error::CommandError;
use crate::output::terminal;
use crate::{args, text_file};

pub fn schema_copy(args: &args::Schema, attachments: &[Attachment]) -> Result<SchemaCopy, Error> {
    match &args.schema {
        Some(path) => SchemaCopy::of_script(&text_file::read_sql(path)?, attachments),
        None => SchemaCopy::unknown(),
    }
}

pub fn translate(args: &args::Schema, script: &PlainSql) -> Result<Translation, Error> {
    Ok(script.translate(&mut schema_copy(args, &[])?, None)?)
}

/// Does some work, and tells the user what it has had to assume.
pub fn noted<T>(args: &args::Schema, work: impl FnOnce() -> Result<T, CommandError>) -> Result<T, CommandError> {
    let result = work().map_err(|error| {
        error.with_note("with no --db, this was read as SQLite's SQL; for PostgreSQL's, add --db postgres://…")
    });
    if result.is_ok() && args.schema.is_none() {
        terminal::message(
            "warning: with no --db or --schema, the SQL is read as SQLite's, each source is taken to have a rowid, and only the text is checked",
        );
    }
    result
}
