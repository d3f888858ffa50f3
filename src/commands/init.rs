//! `rowmill init`

use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::plain_sql::{PlainSql, Translation};
use rowmill_runtime::{Error, Options, plain_sql, target};

use super::without_database;
use crate::args;
use crate::exit::Exit;
use crate::job_input::{Contents, JobInput};
use crate::output::error::CommandError;
use crate::output::terminal;

pub fn init(args: &args::Init) -> Result<Exit, CommandError> {
    let job = match args.schema.database() {
        Some(db) => {
            let engine = target::open(&db, false)?;
            // The job of an unfinished run is printed as it began, so that its file can carry that run on.
            let options = Options { again: true, ..Options::default() };
            job_text(args, engine.dialect(), |script| plain_sql::translate(&*engine, script, Some(&options)))?
        }
        None => without_database::noted(&args.schema, || {
            job_text(args, Dialect::default(), |script| without_database::translate(&args.schema, script))
        })?,
    };
    terminal::print_data(&job)?;
    Ok(Exit::Finished)
}

fn job_text(
    args: &args::Init,
    dialect: Dialect,
    translate: impl FnOnce(&PlainSql) -> Result<Translation, Error>,
) -> Result<String, CommandError> {
    let input = JobInput::load(&args.job, dialect)?;
    let Contents::Sql(script) = &input.contents else {
        let message = format!("{} is a job file already", input.text.path);
        return Err(Error::refused(message, "give `init` a .sql file, or -c with the SQL").into());
    };
    let translation = translate(script).map_err(|error| input.error(error))?;
    for finding in translation.warnings.into_iter().chain(translation.long_locks) {
        input.print_warning(finding);
    }
    Ok(translation.readable)
}
