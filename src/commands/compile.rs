//! `rowmill compile`

use std::path::Path;

use rowmill_compiler::job::params::{Values, bind};
use rowmill_compiler::program::listing::listing;
use rowmill_compiler::{Program, render};
use rowmill_runtime::{Error, Request, plan, target};

use super::without_database::{self, schema_copy};
use crate::exit::Exit;
use crate::job_input::JobInput;
use crate::output::error::CommandError;
use crate::output::{self, terminal};
use crate::{args, text_file};

pub fn compile(args: &args::Compile) -> Result<Exit, CommandError> {
    let program = match args.schema.database() {
        Some(db) => with_database(args, &db)?,
        None => without_database::noted(&args.schema, || with_schema_file(args))?,
    };
    let listing = listing(&program);
    if let Some(path) = &args.check {
        check_is_current(path, &listing)?;
    } else if let Some(path) = &args.output {
        output::file::save(path, &listing)?;
    } else {
        terminal::print_data(&listing)?;
    }
    Ok(Exit::Finished)
}

fn with_database(args: &args::Compile, db: &str) -> Result<Program, CommandError> {
    let engine = target::open(db, false)?;
    let input = JobInput::load(&args.job, engine.dialect())?;
    let job = input.for_database(&*engine, None).map_err(|error| input.error(error))?;
    let program = plan::compile(&*engine, &job.request()).map_err(|error| job.error(error))?.program;
    job.print_warnings(&program);
    Ok(program)
}

fn with_schema_file(args: &args::Compile) -> Result<Program, CommandError> {
    let input = JobInput::load(&args.job, Default::default())?;
    let job =
        input.ready(|script| without_database::translate(&args.schema, script)).map_err(|error| input.error(error))?;
    let program = compile_request(&args.schema, &job.request()).map_err(|error| job.error(error))?;
    job.print_warnings(&program);
    Ok(program)
}

fn compile_request(schema: &args::Schema, request: &Request) -> Result<Program, Error> {
    let rendered = render(request.job, bind(&request.job.params, request.settings, &Values::new())?, "")?;
    Ok(rowmill_compiler::compile(&rendered, &mut schema_copy(schema, &rendered.attachments)?, &[])?)
}

fn check_is_current(path: &Path, listing: &str) -> Result<(), CommandError> {
    let saved = text_file::read_sql(path)?;
    let shown = path.display().to_string();
    if saved.trim_end() == listing.trim_end() {
        return Ok(());
    }
    let error = Error::differs(
        format!("{shown} is stale"),
        (&shown, &saved),
        ("compiled now", listing),
        "write it again, with -o in place of --check",
    );
    Err(CommandError::failed(error))
}
