//! The settings that give a job's SQL its meaning: its own, which each transaction is given, and the session's, which
//! a run records and must keep.

use rowmill_compiler::Rendered;
use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::job::setting::Setting;
use xxhash_rust::xxh3::xxh3_64;

use super::text_array;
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
    let dialect = Dialect::Postgres;
    let mut settings: Vec<_> = settings.iter().collect();
    // The role that logged in may be allowed settings that the job's role is not.
    settings.sort_by_key(|setting| setting.name == "role");
    let call = |Setting { name, value }: &Setting| {
        format!("pg_catalog.set_config({}, {}, true)", dialect.string(name), dialect.string(value))
    };
    let calls: Vec<_> = settings.into_iter().map(call).collect();
    (!calls.is_empty()).then(|| format!("SELECT {}", calls.join(", ")))
}

/// As the options that a connection starts with, for statements that no transaction can hold.
pub fn startup_options(settings: &[Setting]) -> String {
    let escape = |c: char| if c == '\\' || c.is_ascii_whitespace() { format!("\\{c}") } else { c.to_string() };
    let option =
        |Setting { name, value }: &Setting| format!("-c {name}={}", value.chars().map(escape).collect::<String>());
    settings.iter().map(option).collect::<Vec<_>>().join(" ")
}

/// The statement that goes back from [`EXACT_OUTPUT`] to the session's own formats. Absent if those are the same.
pub fn own_output(connection: &mut dyn Connection) -> Result<Option<String>, Fault> {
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
    let sql = format!("SELECT name, current_setting(name, true) FROM unnest({}) AS name", text_array(names));
    let setting = |row: Vec<rowmill_compiler::base::value::Value>| Setting {
        name: row[0].text().unwrap_or_default(),
        value: row[1].text().unwrap_or_default(),
    };
    Ok(connection.rows(&sql, params![])?.into_iter().map(setting).collect())
}

/// `connection` has the job's own settings, and was started with `options`.
pub fn of_session(
    connection: &mut dyn Connection,
    rendered: &Rendered,
    options: &str,
) -> Result<SessionSettings, Fault> {
    let job = rendered.job;
    let sql = "SELECT array_to_string(current_schemas(false), ', '), current_setting('TimeZone'), current_user";
    let row = connection.rows(sql, params![])?.concat();
    let [path, zone, role] = [0, 1, 2].map(|column| row[column].text().unwrap_or_default());
    let custom = connection.rows(include_str!("settings.sql"), params![&*job.text, options])?;
    let mut names: Vec<_> = MEANINGFUL.map(str::to_owned).into();
    names.extend(custom.iter().filter_map(|row| row[0].text()));
    names.retain(|name| rendered.setting(name).is_none());
    let mut others = format!("{}{role}\n", SessionSettings::ROLE);
    for Setting { name, value } in values(connection, &names)?.iter().filter(|setting| !setting.value.is_empty()) {
        // An application may keep a secret in a setting of its own.
        let shown = if name.contains('.') {
            format!("a value with the digest {:08x}", xxh3_64(value.as_bytes()) as u32)
        } else {
            value.clone()
        };
        others += &format!("{name} = {shown}\n");
    }
    let depends_on_role = job.steps.iter().any(|step| step.allows(Rule::RowSecurity))
        || connection.row(include_str!("asks_for_role.sql"), params![&*job.text])?.is_some();
    let of_path = ["search_path", "timezone", "role"].into_iter().filter(|name| rendered.setting(name).is_none());
    names.extend(of_path.map(str::to_owned));
    let path_and_zone = format!("search path {path}\ntime zone {zone}\n");
    Ok(SessionSettings { path_and_zone, others, depends_on_role, names })
}
