//! What a run must make sure of before it starts: its role's privileges, its settings, and who else would see its rows.

use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::dialect::Dialect;

use super::{citus, privileges, publication, record_sets};
use crate::base::{Error, FaultKind};
use crate::db::{Connection, params};
use crate::engine::PlannedRun;

/// Refuses a connection on which the job's settings cannot be made.
pub fn check_settings(connection: &mut dyn Connection) -> Result<(), Error> {
    match connection.row("SELECT 1", params![]) {
        Ok(_) => Ok(()),
        Err(fault) if matches!(fault.kind, FaultKind::Data | FaultKind::Fatal) => Err(Error::refused(
            format!("a `setting` of the job cannot be made: {fault}"),
            "correct it, or connect as a role that may make it",
        )),
        Err(fault) => Err(fault.into()),
    }
}

/// Refuses a role that can neither use the records in a schema nor make them.
pub fn check_records(connection: &mut dyn Connection, records_schema: &str) -> Result<(), Error> {
    citus::check_records(connection, records_schema)?;
    let schema = Dialect::Postgres.ident(records_schema);
    if let Some(set) = record_sets::all(connection)?.iter().find(|set| set.schema == records_schema) {
        if set.is_readable {
            return Ok(());
        }
        let owner = Dialect::Postgres.ident(&set.owner);
        return Err(Error::refused(
            format!("rowmill's records in schema {schema} belong to {owner}, and this role may not read them"),
            format!("GRANT {owner} TO this role; or put a schema of its own first in its search_path"),
        ));
    }
    let sql = "SELECT quote_ident(current_user) \
               WHERE NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = :1 AND has_schema_privilege(oid, 'CREATE'))";
    let Some(role) = connection.value::<Option<String>>(sql, params![records_schema])? else { return Ok(()) };
    Err(Error::refused(
        format!("rowmill keeps its checkpoints in tables of its own, and {role} may not create any in schema {schema}"),
        format!("GRANT CREATE ON SCHEMA {schema} TO {role}; or put a schema where it may first in the search_path"),
    ))
}

/// Refuses a run whose tables a publication would pass on, or a role could read that may not read their rows now.
pub fn check_exposure(connection: &mut dyn Connection, records_schema: &str, run: &PlannedRun) -> Result<(), Error> {
    let steps = &run.rendered.job.steps;
    if !steps.iter().any(|step| step.allows(Rule::Publication))
        && let Some(refusal) = publication::check(connection, run.program, records_schema)?
    {
        return Err(vec![refusal].into());
    }
    let records = record_sets::all(connection)?.into_iter().find(|set| set.schema == records_schema);
    for (index, step) in run.program.steps.iter().enumerate() {
        let written = run.rendered.written_step(index);
        if !written.allows(Rule::WiderAccess)
            && let Some(refusal) = privileges::wider_access(connection, step, records.as_ref())?
        {
            return Err(vec![refusal.at(written.name.span)].into());
        }
    }
    Ok(())
}
