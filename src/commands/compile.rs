//! `rowmill compile`

use std::path::Path;

use rowmill_compiler::job::params::{Values, bind};
use rowmill_compiler::program::listing::listing;
use rowmill_compiler::{Program, render};
use rowmill_runtime::sqlite::SchemaCopy;
use rowmill_runtime::{Error, plan, target};

use crate::exit::Exit;
use crate::job_file::JobFile;
use crate::output::error::CommandError;
use crate::output::{self, terminal};
use crate::{args, text_file};

pub fn compile(args: &args::Compile) -> Result<Exit, CommandError> {
    let db = database(args);
    let file = JobFile::load(&args.job.file, db.as_deref().map(target::dialect).unwrap_or_default())?;
    let program = match &db {
        Some(db) => with_database(&file, args, db),
        None => without_database(&file, args),
    };
    let program = program.map_err(|error| file.error(error))?;
    file.print_warnings(&program);
    if db.is_none() && args.schema.is_none() {
        terminal::message(
            "warning: with no --db or --schema, each source is taken to have a rowid, and only the text of the job is checked",
        );
    }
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

/// The database to take the schema from. clap does not read `ROWMILL_DB` here, since `--schema` must override it.
fn database(args: &args::Compile) -> Option<String> {
    if args.db.is_some() || args.schema.is_some() {
        return args.db.clone();
    }
    std::env::var("ROWMILL_DB").ok().filter(|db| !db.is_empty())
}

fn with_database(file: &JobFile, args: &args::Compile, db: &str) -> Result<Program, Error> {
    let engine = target::open(db, false)?;
    Ok(plan::compile(&*engine, &file.request(&args.job))?.program)
}

fn without_database(file: &JobFile, args: &args::Compile) -> Result<Program, Error> {
    let job = &file.job;
    let rendered = render(job, bind(&job.params, &args.job.settings, &Values::new())?, "")?;
    let mut catalog = match &args.schema {
        Some(path) => SchemaCopy::of_script(&text_file::read_sql(path)?, &rendered.attachments)?,
        None => SchemaCopy::unknown()?,
    };
    Ok(rowmill_compiler::compile(&rendered, &mut catalog, &[])?)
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
