//! `rowmill compile`

use std::path::Path;

use rowmill_compiler::job::params::{Values, bind};
use rowmill_compiler::program::listing::listing;
use rowmill_compiler::{Program, check, render};
use rowmill_runtime::sqlite::SchemaCopy;
use rowmill_runtime::{Error, plan, target};

use crate::job_file::{JobFile, read_text};
use crate::output::error::Problem;
use crate::output::terminal;
use crate::{Exit, args};

/// The most that a schema or a listing may hold.
pub const SQL_FILE_BYTES: usize = 256 << 20;

pub fn compile(args: &args::Compile) -> Result<Exit, Problem> {
    let db = args.db.clone().or(std::env::var("ROWMILL_DB").ok().filter(|db| args.schema.is_none() && !db.is_empty()));
    let file = JobFile::load(&args.job.file, db.as_deref().map(target::dialect).unwrap_or_default())?;
    let program = match &db {
        Some(db) => target::open(db, false)
            .and_then(|engine| plan::compile(&*engine, &file.request(&args.job)))
            .map(|compiled| compiled.program),
        None => without_database(&file, args),
    };
    let program = program.map_err(|error| file.source.blame(error))?;
    file.warn(&program);
    if db.is_none() && args.schema.is_none() {
        terminal::say(
            "warning: with no --db or --schema, each source is taken to have a rowid, and only the text of the job is checked",
        );
    }
    let listing = listing(&program);
    match (&args.check, &args.output) {
        (Some(path), _) => compare(path, &listing)?,
        (_, Some(path)) => terminal::save(path, &listing)?,
        _ => terminal::print(&listing)?,
    }
    Ok(Exit::Finished)
}

fn without_database(file: &JobFile, args: &args::Compile) -> Result<Program, Error> {
    let job = &file.job;
    let rendered = render(job, bind(&job.params, &args.job.settings, &Values::new())?, "")?;
    let mut catalog = match &args.schema {
        Some(path) => SchemaCopy::of_script(&read_text(path, SQL_FILE_BYTES)?, &rendered.attachments)?,
        None => SchemaCopy::unknown()?,
    };
    Ok(check(&rendered, &mut catalog, &vec![false; job.steps.len()])?)
}

fn compare(path: &Path, listing: &str) -> Result<(), Problem> {
    let (committed, shown) = (read_text(path, SQL_FILE_BYTES)?, path.display().to_string());
    if committed.trim_end() == listing.trim_end() {
        return Ok(());
    }
    let error = Error::differs(
        format!("{shown} is stale"),
        (&shown, &committed),
        ("compiled now", listing),
        "write it again, with -o in place of --check",
    );
    Err(Problem { exit: Exit::Failed, ..error.into() })
}
