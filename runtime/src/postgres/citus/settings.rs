//! Refuses the settings under which batches would go wrong, since Citus does not pass a session's settings on to its nodes.

use super::has_any_of;
use crate::base::Error;
use crate::db::{Connection, ServerSession, params};
use crate::postgres::connection::PostgresConnection;

/// The same for two time zones that have the same offsets, whatever their names.
const OFFSETS: &str = "SELECT md5(string_agg(CAST(extract(timezone FROM to_timestamp(week * 604800.0)) AS text), ',')) \
                       FROM generate_series(0, 4000) AS week";

/// For a connection with the settings of a step that uses these tables.
pub fn check_settings(connection: &mut PostgresConnection, step: &str, tables: &[String]) -> Result<(), Error> {
    if !has_any_of(connection, tables)? {
        return Ok(());
    }
    // The coordinator prints a batch's bounds in its own formats, and the node reads them in others.
    if !connection.has_exact_output()? {
        return Err(Error::refused(
            format!("step `{step}` would print dates or numbers in a format that Citus's nodes may misread"),
            "leave `datestyle`, `intervalstyle`, `bytea_output` and `extra_float_digits` at their defaults; \
             `setting datestyle = 'ISO'` and the like put them back for a job",
        ));
    }
    let other_zone = format!(
        "SELECT nodename || ':' || nodeport FROM pg_catalog.run_command_on_workers(:1) WHERE success AND result <> ({OFFSETS})"
    );
    let connection: &mut dyn Connection = connection;
    match connection.value::<Option<String>>(&other_zone, params![OFFSETS])? {
        None => Ok(()),
        Some(node) => Err(Error::refused(
            format!(
                "step `{step}` has another time zone than the node {node}, and Citus would use each for a part of its SQL"
            ),
            "give the job the nodes' zone with `setting timezone`, and write AT TIME ZONE where you mean another",
        )),
    }
}
