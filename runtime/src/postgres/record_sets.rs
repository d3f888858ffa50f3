//! Finds the schema that holds a job's records, whichever role made them.
//!
//! A database can have several sets of records, since a role can only make tables where it is allowed to. A job is in
//! one of them, and every role must find it there, or else its work would be done twice. The exception is a database
//! with a schema for each tenant: there one job runs once for each, on tables that only share their names.

use std::borrow::Cow;
use std::collections::HashSet;

use rowmill_compiler::base::quote::unquote;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::job::{Action, Job};
use rowmill_compiler::sql::lexer::Kind;
use serde::Deserialize;

use super::schema::json_rows;
use super::text_array;
use crate::base::{Error, Fault};
use crate::db::{Connection, params};
use crate::records;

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

impl RecordSet {
    /// Absent if only the records themselves can tell.
    fn announces(&self, job: &str) -> Option<bool> {
        let jobs: Vec<String> = serde_json::from_str(self.comment.as_ref()?).ok()?;
        Some(jobs.iter().any(|known| known == job))
    }

    fn closed_to_this_role(&self, job: &str) -> Error {
        let (schema, owner) = (DIALECT.ident(&self.schema), DIALECT.ident(&self.owner));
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
pub fn of_job(connection: &mut dyn Connection, job: &str, file: Option<&Job>) -> Result<String, Error> {
    let sets = all(connection)?;
    if let Some(set) = holding(connection, &sets, job, file)? {
        return Ok(set.schema.clone());
    }
    let sql = "SELECT nspname FROM pg_namespace WHERE nspname = :1 AND has_schema_privilege(oid, 'USAGE')";
    if connection.row(sql, params![OWN_SCHEMA])?.is_some() {
        return Ok(OWN_SCHEMA.to_owned());
    }
    if let Some(set) = sets.iter().find(|set| set.is_on_path && set.is_readable) {
        return Ok(set.schema.clone());
    }
    let first = connection.row("SELECT current_schema()", params![])?.and_then(|row| row[0].text());
    Ok(first.unwrap_or_else(|| OWN_SCHEMA.to_owned()))
}

/// The set that has a job. Format 1 could leave it in several, and then an unfinished run comes first.
pub fn holding<'a>(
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
    for set in sets.iter().filter(|set| set.announces(job) != Some(false)) {
        let is_of_other_tenant = |others: &HashSet<String>| !set.is_on_path && others.contains(&set.schema);
        if is_of_other_tenant(&other_tenants) {
            continue;
        }
        if !set.is_readable {
            let may_have_job = match &names {
                Some(names) => set.announces(job).is_some() || names.may_be_written_by(connection, &set.owner)?,
                // With no job file nothing is about to run, so records that can be read will do.
                None => finished_in.is_none() && (set.announces(job).is_some() || set.is_on_path),
            };
            if may_have_job {
                return Err(set.closed_to_this_role(job));
            }
            continue;
        }
        let schema = DIALECT.ident(&set.schema);
        let sql = format!(
            "SELECT r.state = 'done', string_agg(takes || does, '') \
             FROM {schema}.rowmill_run r LEFT JOIN {schema}.rowmill_step s USING (job, run) \
             WHERE job = :1 GROUP BY run, r.state ORDER BY run DESC LIMIT 1"
        );
        let Some(row) = connection.row(&sql, params![job])? else { continue };
        if !set.is_on_path {
            other_tenants.extend(TableNames::of(&row[1].text().unwrap_or_default()).other_tenants(connection)?);
        }
        if is_of_other_tenant(&other_tenants) {
            continue;
        }
        if row[0] != "t".into() {
            return Ok(Some(set));
        }
        finished_in.get_or_insert(set);
    }
    Ok(finished_in)
}

/// A statement with `schema` before each table and view of the records, so that no search path can hide them.
pub fn qualified<'a>(sql: &'a str, schema: &str) -> Cow<'a, str> {
    if !sql.contains("rowmill_") {
        return Cow::Borrowed(sql);
    }
    let mut text = String::new();
    let mut follows_dot = false;
    for token in DIALECT.tokens(sql) {
        let name = token.text;
        if !follows_dot && (is_shared_table(name) || is_step_table(name) || records::VIEWS.contains(&name)) {
            text += &format!("{}.", DIALECT.ident(schema));
        }
        text += name;
        if !token.is_blank() {
            follows_dot = token.is(".");
        }
    }
    Cow::Owned(text)
}

pub fn is_shared_table(name: &str) -> bool {
    records::TABLES.contains(&name)
}

/// The table of a step's saved rows or partial aggregates, but not its index.
pub fn is_step_table(name: &str) -> bool {
    let id = name.strip_prefix("rowmill_picks_").or_else(|| name.strip_prefix("rowmill_partials_"));
    id.is_some_and(|id| id.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// A job's sources, or else its SQL, as a step's stored definition has them.
fn text_of(job: &Job) -> String {
    let step = |step: &rowmill_compiler::job::Step| match &step.action {
        Action::Walk(walk) => format!("\nsource {}\n", walk.source.table),
        Action::Once(sql) | Action::Check(sql) => format!("\n{}\n", sql.of(&job.text)),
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
        for (place, token) in tokens.iter().enumerate() {
            let spellings = match token.kind {
                // A stored definition does not keep the quotes of a source.
                Kind::Word => vec![token.text.to_owned(), token.text.to_ascii_lowercase()],
                Kind::Quoted => vec![unquote(token.text)],
                _ => continue,
            };
            if place == 0 || !tokens[place - 1].is(".") {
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
        Ok(connection.rows(&sql, params![])?.iter().filter_map(|row| row[0].text()).collect())
    }

    fn may_be_written_by(&self, connection: &mut dyn Connection, role: &str) -> Result<bool, Fault> {
        let sql = format!(
            "SELECT 1 FROM pg_class WHERE relname = ANY ({}::name[]) AND relkind IN ('r', 'p') \
             AND has_table_privilege(:1, oid, 'INSERT, UPDATE, DELETE') AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE')",
            text_array(&self.all)
        );
        Ok(connection.row(&sql, params![role])?.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_names_of_the_records_get_their_schema() {
        assert_eq!(
            qualified("CREATE INDEX rowmill_picks_1f_order ON rowmill_picks_1f (k1)", "Own"),
            r#"CREATE INDEX rowmill_picks_1f_order ON "Own".rowmill_picks_1f (k1)"#
        );
        let others = "SELECT 'rowmill_step' FROM rowmill_batch, other . rowmill_step";
        assert_eq!(qualified(others, "own"), others);
    }
}
