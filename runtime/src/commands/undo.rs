//! The `undo` command. It makes a job from the records, which is then [run](super::run) like any other, or only shown.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::generate::undo::LoggedTable;
use rowmill_compiler::job::Job;
use rowmill_compiler::{parse, render};

use super::status;
use crate::admission::compile;
use crate::base::{Error, Fault, Request};
use crate::db::{Access, Connection, Setup, params};
use crate::engine::Engine;
use crate::records::runs::{self, RunRecord};
use crate::records::undo;

const SAMPLES: usize = 3;

/// What an undo would do, if nobody has written since.
pub struct Preview {
    pub run: i64,
    pub changes: Vec<Changes>,
    /// Whether it would also remove copies from another file.
    pub has_copies: bool,
}

/// The changes of one kind to one table.
pub struct Changes {
    pub table: String,
    pub kind: ChangeKind,
    pub count: u64,
    pub columns: Vec<String>,
    pub samples: Vec<Sample>,
}

/// What the job did.
#[derive(Clone, Copy, PartialEq)]
pub enum ChangeKind {
    Inserted,
    Updated,
    Deleted,
}

/// A row before the job's change and after. They are the same unless it was updated.
pub struct Sample {
    pub before: Vec<Value>,
    pub after: Vec<Value>,
}

fn last_run(engine: &dyn Engine, name: &str) -> Result<RunRecord, Error> {
    runs::last(&mut *engine.connect(&Setup::default())?, name)?.ok_or_else(|| status::unknown_job(engine, name))
}

/// The job that takes back the last run of the one with some name, or carries on with that.
pub fn job(engine: &dyn Engine, name: &str) -> Result<Job, Error> {
    let engine = &*engine.for_job(name, None)?;
    let run = last_run(engine, name)?;
    let Some(text) = run.job_text.as_ref().filter(|_| run.has_saved_changes || run.has_undone_all()) else {
        return Err(Error::refused(
            format!("nothing is saved of run {} of job `{name}`, so it cannot be undone", run.number),
            "a run saves its changes if its job says `undoable`, and keeps them until the next run or `forget`",
        ));
    };
    let saved = undo::saved_changes(engine, &mut *engine.connect(&Setup::default())?, &run)?;
    Ok(parse(text, engine.dialect())?.undoing(saved))
}

/// For a request whose job is from [`job`]. It is refused as the undo itself would be if the saved rows no longer fit.
pub fn preview(engine: &dyn Engine, request: &Request) -> Result<Preview, Error> {
    let job = request.job;
    let engine = &*engine.for_job(&job.name, None)?;
    let run = last_run(engine, &job.name)?;
    let rendered = render(job, run.values, &engine.name())?;
    let setup = Setup::for_job(request, &rendered, &run.started_at);
    let program = compile::foreseen(engine, request, &rendered, &setup, &[])?;
    let undo = program.steps[0].chunked().and_then(|chunked| chunked.as_undo());
    let changes = engine.connect(&setup)?.in_transaction(Access::Read, |connection| {
        let mut changes = Vec::new();
        for logged in undo.iter().flat_map(|undo| &undo.tables) {
            changes.extend(changes_in(connection, logged)?);
        }
        Ok::<_, Fault>(changes)
    });
    let mut changes = changes?;
    changes.sort_by(|one, other| one.table.cmp(&other.table));
    Ok(Preview {
        run: run.undoes.unwrap_or(run.number),
        changes,
        has_copies: job.undoes().is_some_and(|saved| saved.has_copies),
    })
}

fn changes_in(connection: &mut dyn Connection, logged: &LoggedTable) -> Result<Vec<Changes>, Fault> {
    let columns: Vec<_> = logged.log.columns.iter().map(|column| column.name.clone()).collect();
    let counts = connection
        .map_rows(&logged.count_by_kind(), params![], |row| Ok((row.at::<i64>(0)?, row.at::<i64>(1)?, row.at(2)?)))?;
    let mut all = Vec::new();
    for (has_old, has_new, count) in counts {
        let kind = match (has_old, has_new) {
            (0, _) => ChangeKind::Inserted,
            (_, 0) => ChangeKind::Deleted,
            _ => ChangeKind::Updated,
        };
        let sample = |mut before: Vec<Value>| {
            let after = before.split_off(columns.len());
            match kind {
                ChangeKind::Inserted => Sample { before: after.clone(), after },
                ChangeKind::Updated => Sample { before, after },
                ChangeKind::Deleted => Sample { after: before.clone(), before },
            }
        };
        let samples = connection
            .rows(&logged.last_entries(SAMPLES), params![has_old, has_new])?
            .into_iter()
            .map(sample)
            .collect();
        all.push(Changes { table: logged.table.sql(), kind, count, columns: columns.clone(), samples });
    }
    Ok(all)
}
