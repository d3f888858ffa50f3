//! Saves a step's changes with statement triggers, which act only in a transaction that says that it is the step's.

use rowmill_compiler::generate::online::ObjectKind;
use rowmill_compiler::generate::undo::{Capture, CapturedTable, HAS_UNSAVED_ROW, LAST_ENTRY, SAVING_STEP, Undo};
use rowmill_compiler::job::undo::{UNDO_PREFIX, batches_table, undo_name};

use super::Postgres;
use super::literal::text_array;
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, Row, params};
use crate::engine::{HeldTriggers, UndoSupport};
use crate::records::undo::Entries;
use crate::records::{RecordStore, StepId, objects, steps};

struct Trigger {
    turn_off: String,
    turn_on: String,
    fires_on_replica: bool,
}

impl Trigger {
    fn read(row: Row) -> Result<Self, Fault> {
        Ok(Self {
            turn_off: row.get("turn_off")?,
            turn_on: row.get("turn_on")?,
            fires_on_replica: row.get("fires_on_replica")?,
        })
    }
}

/// Whether a table's triggers are to fire even on a replica, as a step may make its session one. Only an owner can have that.
/// Any other role is only asked to if it could be such a session.
fn must_fire_always(connection: &mut dyn Connection, table: &CapturedTable) -> Result<bool, Fault> {
    let sql = "SELECT 1 FROM pg_catalog.pg_class WHERE oid = to_regclass(:1) AND pg_has_role(relowner, 'USAGE')";
    Ok(connection.exists(sql, params![table.logged.table.sql()])? || may_be_replica(connection)?)
}

fn may_be_replica(connection: &mut dyn Connection) -> Result<bool, Fault> {
    let may_set = match connection.value::<u64>("SHOW server_version_num", params![])? {
        ..150_000 => "current_setting('is_superuser') = 'on'",
        _ => "has_parameter_privilege('session_replication_role', 'SET')",
    };
    connection.value(&format!("SELECT {may_set} OR current_setting('session_replication_role') = 'replica'"), params![])
}

/// Whether a table and each of its partitions have the triggers of a function, and these fire.
fn is_installed(connection: &mut dyn Connection, function: &str, table: &CapturedTable) -> Result<bool, Fault> {
    let sql = format!(
        "SELECT count(*) FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc f ON f.oid = tgfoid \
         WHERE proname = :1 AND tgenabled IN ('O', 'A') AND tgrelid = ANY ({}::regclass[])",
        text_array(&table.relations)
    );
    Ok(connection.value::<usize>(&sql, params![function])? == table.trigger_count())
}

impl UndoSupport for Postgres {
    fn install_capture(
        &self,
        connection: &mut dyn Connection,
        job: &str,
        step: StepId,
        capture: &Capture,
    ) -> Result<bool, Fault> {
        let function = |table: &CapturedTable| undo_name(&format!("{} {}", step.0, table.logged.log.name));
        let mut registered: Vec<_> =
            objects::of_step(connection, step)?.into_iter().map(|registered| registered.object).collect();
        registered.retain(|object| object.kind == ObjectKind::Function && object.name.starts_with(UNDO_PREFIX));
        let tables: Vec<_> = capture.tables.iter().filter(|table| !table.is_saved_by_statements()).collect();
        let mut is_whole = registered.len() == tables.len();
        for table in &tables {
            is_whole &= is_installed(connection, &function(table), table)?;
        }
        if is_whole {
            return Ok(false);
        }
        for object in &registered {
            objects::drop_object(connection, step, object)?;
        }
        steps::set_prepared_for(connection, step, Some("saving its changes".to_owned()))?;
        let mut triggers = Vec::new();
        for table in tables {
            let name = function(table);
            let create = table.create_function(&name, self.records_location(), &batches_table(job));
            let revoke = format!("REVOKE ALL ON FUNCTION {name} FROM PUBLIC");
            connection.with_login_role(|connection| connection.execute_all([create, revoke]))?;
            objects::register(connection, step, &objects::among_records(ObjectKind::Function, &name), None)?;
            triggers.extend(table.create_triggers(&name, step.0, must_fire_always(connection, table)?));
        }
        // This locks the tables, and so comes last.
        connection.execute_all([triggers.join(";\n")])?;
        Ok(true)
    }

    fn begin_capture(
        &self,
        connection: &mut dyn Connection,
        job: &str,
        step: StepId,
        capture: &Capture,
    ) -> Result<Vec<i64>, Fault> {
        let by_statements: Vec<_> =
            capture.tables.iter().filter(|table| table.is_saved_by_statements()).cloned().collect();
        if !by_statements.is_empty() {
            for table in by_statements.iter().flat_map(CapturedTable::returned_rows_tables) {
                connection.reset_temp_table(&table)?;
            }
            let number_entries = CapturedTable::number_entries(self.records_location(), &batches_table(job));
            connection.with_login_role(|connection| connection.execute_all([number_entries]))?;
            if let Some(cluster) = connection.cluster()? {
                cluster.save_changes(by_statements);
            }
        }
        connection.execute("SELECT pg_catalog.set_config(:1, :2, true)", params![SAVING_STEP, step.0.to_string()])?;
        Ok(Vec::new())
    }

    fn end_capture(
        &self,
        connection: &mut dyn Connection,
        capture: &Capture,
        _begun: &[i64],
    ) -> Result<Vec<Entries>, Fault> {
        // A deferred trigger may write too.
        let sql = "SET CONSTRAINTS ALL IMMEDIATE; SELECT coalesce(nullif(pg_catalog.current_setting(:1, true), ''), '0'), \
                   pg_catalog.current_setting(:2, true) <> '', pg_catalog.current_setting(:3, true) IS NOT DISTINCT FROM 'on'";
        let read = |row: Row| Ok((row.at::<i64>(0)?, row.at::<bool>(1)?, row.at::<bool>(2)?));
        let settings = params![LAST_ENTRY, SAVING_STEP, HAS_UNSAVED_ROW];
        let [(hi, true, has_unsaved_row)] = connection.map_rows(sql, settings, read)?[..] else {
            return Err(
                FaultKind::Fatal.fault(format!("the step has reset {SAVING_STEP}, so its changes were not saved"))
            );
        };
        if has_unsaved_row {
            return Err(FaultKind::CutAgain.fault("a row came to match while the old values were being saved"));
        }
        Ok(capture
            .tables
            .iter()
            .map(|table| Entries { log: table.logged.log.name.clone(), lo: hi >> 32 << 32, hi })
            .collect())
    }

    fn hold_triggers_off(&self, connection: &mut dyn Connection, undo: &Undo) -> Result<HeldTriggers, Fault> {
        connection.check_deferred_constraints()?;
        if undo.tables.iter().all(|logged| logged.table.routines.is_empty()) {
            return Ok(HeldTriggers::default());
        }
        let tables = text_array(undo.tables.iter().map(|logged| logged.table.sql()));
        let with_relations = format!(
            "WITH relation AS (SELECT coalesce(relid, root) FROM unnest({tables}::regclass[]) AS root LEFT JOIN pg_partition_tree(root) ON true)"
        );
        let triggers = connection.map_rows(
            &format!("{with_relations}\n{}", include_str!("firing_triggers.sql")),
            params![],
            Trigger::read,
        )?;
        // A deferrable key is tested by a trigger, which must stay on.
        let has_deferrable_key = format!(
            "{with_relations} SELECT 1 FROM pg_catalog.pg_index WHERE indrelid IN (TABLE relation) AND NOT indimmediate"
        );
        if !triggers.iter().any(|trigger| trigger.fires_on_replica)
            && !connection.exists(&has_deferrable_key, params![])?
            && may_be_replica(connection)?
        {
            // This takes no lock, and turns off the triggers of foreign keys too.
            let set_role = |role: &str| format!("SET LOCAL session_replication_role = {role}");
            let before: String = connection.value("SHOW session_replication_role", params![])?;
            connection.execute_all([set_role("replica")])?;
            return Ok(HeldTriggers { has_keys_off: true, turn_on: vec![set_role(&before)] });
        }
        // No other transaction ever sees them off, but each waits to write these tables.
        connection.execute_all(triggers.iter().map(|trigger| &trigger.turn_off))?;
        Ok(HeldTriggers { has_keys_off: false, turn_on: triggers.into_iter().map(|trigger| trigger.turn_on).collect() })
    }
}
