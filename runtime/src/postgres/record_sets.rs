//! Finds the schema that holds a job's records, whichever role made them.
//!
//! A database can have several sets of records, since a role can only make tables where it is allowed to. A job is in
//! one of them, and every role must find it there, or else its work would be done twice. The exception is a database
//! with a schema for each tenant: there one job runs once for each, on tables that only share their names.

use std::collections::HashSet;

use rowmill_compiler::base::quote::unquote;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::job::{Job, StepAction};
use rowmill_compiler::sql::lexer::TokenKind;
use serde::Deserialize;

use super::json_rows::json_rows;
use super::literal::text_array;
use crate::base::{Error, Fault};
use crate::db::{Connection, Row, params};

const DIALECT: Dialect = Dialect::Postgres;
/// If there is a schema of this name, new records go there.
const OWN_SCHEMA: &str = "rowmill";

/// As `record_sets.sql` gives it.
#[derive(Deserialize)]
pub struct RecordSet {
    pub schema: String,
    pub owner: String,
    pub is_readable: bool,
    is_on_path: bool,
    comment: Option<String>,
}

struct LastRun {
    is_done: bool,
    /// Those of all its steps.
    definitions: String,
}

impl RecordSet {
    fn is_of_other_tenant(&self, other_tenants: &HashSet<String>) -> bool {
        !self.is_on_path && other_tenants.contains(&self.schema)
    }

    fn last_run(&self, connection: &mut dyn Connection, job: &str) -> Result<Option<LastRun>, Fault> {
        let schema = DIALECT.ident(&self.schema);
        let sql = format!(
            "SELECT r.state = 'done' AS is_done, coalesce(string_agg(takes || does, ''), '') AS definitions \
             FROM {schema}.rowmill_run r LEFT JOIN {schema}.rowmill_step s USING (job, run) \
             WHERE job = :1 GROUP BY run, r.state ORDER BY run DESC LIMIT 1"
        );
        let read = |row: Row| Ok(LastRun { is_done: row.get("is_done")?, definitions: row.get("definitions")? });
        Ok(connection.map_rows(&sql, params![job], read)?.pop())
    }

    /// Whether its comment lists a job. Absent if only the records themselves can tell.
    fn announces(&self, job: &str) -> Option<bool> {
        let jobs: Vec<String> = serde_json::from_str(self.comment.as_ref()?).ok()?;
        Some(jobs.iter().any(|known| known == job))
    }

    fn closed_to_this_role(&self, job: &str) -> Error {
        let schema = DIALECT.ident(&self.schema);
        let owner = DIALECT.ident(&self.owner);
        let has = if self.announces(job).is_some() { "has its" } else { "may have" };
        Error::refused(
            format!("job `{job}` {has} records in schema {schema}, and this role may not read them"),
            format!("connect as {owner}, who owns them, or as a member: GRANT {owner} TO this role"),
        )
    }
}

pub fn all(connection: &mut dyn Connection) -> Result<Vec<RecordSet>, Fault> {
    json_rows(connection, include_str!("record_sets.sql"))
}

/// The schema in which a job's records are, or are to be made.
pub fn schema_for_job(connection: &mut dyn Connection, job: &str, file: Option<&Job>) -> Result<String, Error> {
    let sets = all(connection)?;
    if let Some(set) = find_job(connection, &sets, job, file)? {
        return Ok(set.schema.clone());
    }
    let sql = "SELECT 1 FROM pg_namespace WHERE nspname = :1 AND has_schema_privilege(oid, 'USAGE')";
    if connection.exists(sql, params![OWN_SCHEMA])? {
        return Ok(OWN_SCHEMA.to_owned());
    }
    if let Some(set) = sets.iter().find(|set| set.is_on_path && set.is_readable) {
        return Ok(set.schema.clone());
    }
    let first_on_path: Option<String> = connection.value("SELECT current_schema()", params![])?;
    Ok(first_on_path.unwrap_or_else(|| OWN_SCHEMA.to_owned()))
}

/// The set that has a job. Format 1 could leave it in several, and then an unfinished run comes first.
pub fn find_job<'a>(
    connection: &mut dyn Connection,
    sets: &'a [RecordSet],
    job: &str,
    file: Option<&Job>,
) -> Result<Option<&'a RecordSet>, Error> {
    let names = file.map(|file| TableNames::of(&text_of(file)));
    let mut other_tenants = match &names {
        Some(names) if sets.iter().any(|set| !set.is_on_path) => names.other_tenants(connection)?,
        _ => HashSet::new(),
    };
    let mut finished_in = None;
    for set in sets {
        if set.announces(job) == Some(false) || set.is_of_other_tenant(&other_tenants) {
            continue;
        }
        if !set.is_readable {
            let is_announced = set.announces(job).is_some();
            let may_have_job = match &names {
                Some(names) => is_announced || names.may_be_written_by(connection, &set.owner)?,
                // With no job file nothing is about to run, so records that can be read will do.
                None => finished_in.is_none() && (is_announced || set.is_on_path),
            };
            if may_have_job {
                return Err(set.closed_to_this_role(job));
            }
            continue;
        }
        let Some(run) = set.last_run(connection, job)? else { continue };
        if !set.is_on_path {
            other_tenants.extend(TableNames::of(&run.definitions).other_tenants(connection)?);
        }
        if set.is_of_other_tenant(&other_tenants) {
            continue;
        }
        if !run.is_done {
            return Ok(Some(set));
        }
        finished_in.get_or_insert(set);
    }
    Ok(finished_in)
}

/// A job's sources, or else its SQL, as a step's stored definition has them.
fn text_of(job: &Job) -> String {
    let step = |step: &rowmill_compiler::job::Step| match &step.action {
        StepAction::Chunked(clauses) => format!("\nsource {}\n", job.source_as_written(clauses)),
        StepAction::Once(sql) | StepAction::Check(sql) | StepAction::Alter(sql) => format!("\n{}\n", sql.of(&job.text)),
        StepAction::Undo(_) => String::new(),
        StepAction::Rebuild(clauses) => format!("\nrebuild {}\n", clauses.table),
    };
    job.steps.iter().map(step).collect()
}

/// The words of a job that may name the tables which it changes.
struct TableNames {
    all: Vec<String>,
    /// Those that the search path resolves.
    unqualified: Vec<String>,
}

impl TableNames {
    fn of(text: &str) -> Self {
        let sources: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("source ")).collect();
        let text = if sources.is_empty() { text.to_owned() } else { sources.join("\n") };
        let tokens: Vec<_> = DIALECT.tokens(&text).filter(|token| !token.is_blank()).collect();
        let mut names = Self { all: Vec::new(), unqualified: Vec::new() };
        for (index, token) in tokens.iter().enumerate() {
            let spellings = match token.kind {
                // A stored definition does not keep the quotes of a source.
                TokenKind::Word => vec![token.text.to_owned(), token.text.to_ascii_lowercase()],
                TokenKind::Quoted => vec![unquote(token.text)],
                _ => continue,
            };
            if index == 0 || !tokens[index - 1].is(".") {
                names.unqualified.extend(spellings.clone());
            }
            names.all.extend(spellings);
        }
        names
    }

    /// The schemas that have another table under one of these names than the search path finds.
    fn other_tenants(&self, connection: &mut dyn Connection) -> Result<HashSet<String>, Fault> {
        let sql = format!(
            "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE relname = ANY ({}::name[]) AND relkind IN ('r', 'p') \
             AND relname !~ '^rowmill_' AND to_regclass(quote_ident(relname)) <> c.oid",
            text_array(&self.unqualified)
        );
        Ok(connection.column(&sql, params![])?.into_iter().collect())
    }

    fn may_be_written_by(&self, connection: &mut dyn Connection, role: &str) -> Result<bool, Fault> {
        let sql = format!(
            "SELECT 1 FROM pg_class WHERE relname = ANY ({}::name[]) AND relkind IN ('r', 'p') \
             AND has_table_privilege(:1, oid, 'INSERT, UPDATE, DELETE') AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE')",
            text_array(&self.all)
        );
        connection.exists(&sql, params![role])
    }
}
