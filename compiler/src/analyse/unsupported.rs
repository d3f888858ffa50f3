//! Finds the clauses that have no meaning on the job's engine.

use crate::base::diagnostic::Diagnostic;
use crate::dialect::Dialect;
use crate::job::Step;
use crate::job::pacing::{Chunking, Throttle};
use crate::job::render::Rendered;
use crate::sql::Sql;

pub(crate) fn clauses(rendered: &Rendered) -> Vec<Diagnostic> {
    match rendered.job.dialect {
        Dialect::Sqlite => on_sqlite(rendered),
        Dialect::Postgres => on_postgres(rendered),
    }
}

fn on_sqlite(rendered: &Rendered) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for attach in &rendered.job.attachments {
        if matches!(attach.name.value.to_lowercase().as_str(), "main" | "temp") {
            let error = Diagnostic::error("SQLite keeps this name for itself").at(attach.name.span);
            errors.push(error.help("give the attached file another name"));
        }
    }
    for step in &rendered.steps {
        if step.pacing.throttles.iter().any(|throttle| matches!(throttle, Throttle::Lag(_))) {
            let message = "`throttle lag` has no meaning on SQLite: a file has no replica";
            errors.push(in_step(step, message).help("use `throttle wal SIZE`"));
        }
    }
    errors
}

fn on_postgres(rendered: &Rendered) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for attach in &rendered.job.attachments {
        let error = Diagnostic::error("`attach` opens a SQLite file, and this is PostgreSQL").at(attach.name.span);
        errors.push(error.help("use another schema, as in `archive.orders`"));
    }
    let keys_stay_on = "PostgreSQL cannot turn foreign keys off";
    let cure = |clause: &str| format!("remove `{clause}`; drop and add the constraint in `once` steps");
    if !rendered.job.foreign_keys {
        errors.push(Diagnostic::error(keys_stay_on).help(cure("foreign keys off")));
    }
    for step in &rendered.steps {
        if step.foreign_keys == Some(false) {
            errors.push(in_step(step, keys_stay_on).help(cure("setting foreign_keys = off")));
        }
        if matches!(step.pacing.chunking, Chunking::Blocks(_)) {
            let message = "`chunk … blocks` has no meaning on PostgreSQL: an updated row moves to another page there";
            errors.push(in_step(step, message).help("write `chunk auto`, which samples the table and starts at once"));
        } else if step.pacing.throttles.iter().any(|throttle| matches!(throttle, Throttle::WalBytes(_))) {
            let message = "`throttle wal` has no meaning on PostgreSQL: the server bounds its own log";
            errors.push(in_step(step, message).help("use `throttle lag DURATION`"));
        }
    }
    errors
}

fn in_step(step: &Step<Sql>, message: &str) -> Diagnostic {
    Diagnostic::error(message).at(step.name.span).label("in this step")
}
