//! The settings that give a job's SQL its meaning: its own, which each transaction is given, and the session's, which
//! a run records and must keep.

use rowmill_compiler::Rendered;
use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::job::setting::Setting;
use xxhash_rust::xxh3::xxh3_64;

use super::literal::text_array;
use crate::base::Fault;
use crate::db::{Connection, params};
use crate::engine::SessionSettings;

/// The server's own settings that can change what a statement does, beside the search path and the time zone. The
/// others only change how it goes about it.
const MEANINGFUL: [&str; 19] = [
    "array_nulls",
    "backslash_quote",
    "bytea_output",
    "datestyle",
    "default_text_search_config",
    "extra_float_digits",
    "gin_fuzzy_search_limit",
    "intervalstyle",
    "lc_monetary",
    "lc_numeric",
    "lc_time",
    "quote_all_identifiers",
    "row_security",
    "session_replication_role",
    "standard_conforming_strings",
    "timezone_abbreviations",
    "transform_null_equals",
    "xmlbinary",
    "xmloption",
];

/// The output formats in which no value loses anything, and which any session reads back the same. They are the defaults.
const EXACT_OUTPUT: &str = "pg_catalog.set_config('datestyle', 'ISO', true), \
    pg_catalog.set_config('intervalstyle', 'postgres', true), pg_catalog.set_config('bytea_output', 'hex', true), \
    pg_catalog.set_config('extra_float_digits', '1', true)";

/// The statement that turns to those formats.
pub fn exact_output() -> String {
    format!("SELECT {EXACT_OUTPUT}")
}

/// A query whose rows are all computed in the session's formats, and only then sent in the exact ones.
pub fn sent_exactly(query: &str) -> String {
    format!(
        "WITH rowmill_rows AS MATERIALIZED (\n{query}\n) SELECT * FROM rowmill_rows \
         WHERE (SELECT pg_catalog.concat({EXACT_OUTPUT}) FROM rowmill_rows HAVING pg_catalog.count(*) >= 0) IS NOT NULL"
    )
}

/// The statement that makes some settings until the transaction ends, which is all that a pooler keeps together.
pub fn statement(settings: &[Setting]) -> Option<String> {
    if settings.is_empty() {
        return None;
    }
    let dialect = Dialect::Postgres;
    let mut settings: Vec<_> = settings.iter().collect();
    // The role that logged in may be allowed settings that the job's role is not.
    settings.sort_by_key(|setting| setting.name == "role");
    let call = |Setting { name, value }: &Setting| {
        format!("pg_catalog.set_config({}, {}, true)", dialect.string(name), dialect.string(value))
    };
    let calls: Vec<_> = settings.into_iter().map(call).collect();
    Some(format!("SELECT {}", calls.join(", ")))
}

/// As the options that a connection starts with, for statements that no transaction can hold.
pub fn startup_options(settings: &[Setting]) -> String {
    let escape = |c: char| if c == '\\' || c.is_ascii_whitespace() { format!("\\{c}") } else { c.to_string() };
    let option =
        |Setting { name, value }: &Setting| format!("-c {name}={}", value.chars().map(escape).collect::<String>());
    settings.iter().map(option).collect::<Vec<_>>().join(" ")
}

/// The statement that goes back from [`EXACT_OUTPUT`] to the session's own formats. Absent if those are the same.
pub fn restore_output(connection: &mut dyn Connection) -> Result<Option<String>, Fault> {
    let names = ["datestyle", "intervalstyle", "bytea_output", "extra_float_digits"].map(str::to_owned);
    let formats = values(connection, &names)?;
    let is_exact = |Setting { name, value }: &Setting| match name.as_str() {
        "datestyle" => value.starts_with("ISO"),
        "intervalstyle" => value == "postgres",
        "bytea_output" => value == "hex",
        _ => value.parse().is_ok_and(|digits: i32| digits > 0),
    };
    Ok(if formats.iter().all(is_exact) { None } else { statement(&formats) })
}

/// Each is empty if it is not set.
pub fn values(connection: &mut dyn Connection, names: &[String]) -> Result<Vec<Setting>, Fault> {
    let sql = format!(
        "SELECT name, coalesce(current_setting(name, true), '') AS value FROM unnest({}) AS name",
        text_array(names)
    );
    connection.map_rows(&sql, params![], |row| Ok(Setting { name: row.get("name")?, value: row.get("value")? }))
}

/// `connection` has the job's own settings, and was started with `options`.
pub fn of_session(
    connection: &mut dyn Connection,
    rendered: &Rendered,
    options: &str,
) -> Result<SessionSettings, Fault> {
    let job = rendered.job;
    let mut session = SessionSettings::default();
    let sql = "SELECT array_to_string(current_schemas(false), ', ') AS path, current_setting('TimeZone') AS zone, \
               current_user AS role";
    connection.map_rows(sql, params![], |row| {
        session.path_and_zone =
            format!("search path {}\ntime zone {}\n", row.get::<String>("path")?, row.get::<String>("zone")?);
        session.others = format!("{}{}\n", SessionSettings::ROLE, row.get::<String>("role")?);
        Ok(())
    })?;
    let is_left_to_session = |name: &str| rendered.setting(name).is_none();
    session.names = MEANINGFUL.map(str::to_owned).into();
    let of_application: Vec<Option<String>> =
        connection.column(include_str!("settings.sql"), params![&*job.text, options])?;
    session.names.extend(of_application.into_iter().flatten());
    session.names.retain(|name| is_left_to_session(name));
    for setting in values(connection, &session.names)? {
        if !setting.value.is_empty() {
            session.others += &format!("{} = {}\n", setting.name, shown_value(&setting));
        }
    }
    session.depends_on_role = job.steps.iter().any(|step| step.allows(Rule::RowSecurity))
        || connection.exists(include_str!("asks_for_role.sql"), params![&*job.text])?;
    for name in ["search_path", "timezone", "role"] {
        if is_left_to_session(name) {
            session.names.push(name.to_owned());
        }
    }
    Ok(session)
}

/// An application may keep a secret in a setting of its own, whose name has a dot.
fn shown_value(setting: &Setting) -> String {
    if setting.name.contains('.') {
        format!("a value with the digest {:08x}", xxh3_64(setting.value.as_bytes()) as u32)
    } else {
        setting.value.clone()
    }
}
