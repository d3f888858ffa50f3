//! A plan as a script for the `sqlite3` shell or `psql`: one transaction for each chunk, and no checkpoints.

use super::plan::{Chunk, JobPlan};
use super::{Program, Step, StepBody};
use crate::base::quote::{comment, ident, string};
use crate::catalog::distribution::{ANY_SHARD, SHARD_VALUES};
use crate::catalog::key::KeyRange;
use crate::dialect::Dialect;
use crate::generate::{
    BatchRows, ChangeCheck, ChunkAction, ChunkedStep, Once, PARTIALS, SAVED, SavedKeysTable, TempTable,
};
use crate::job::Attachment;
use crate::sql::lexer::TokenKind;

struct Script<'a> {
    text: String,
    dialect: Dialect,
    /// The value of `:now`.
    now: &'a str,
}

/// The error says what a script cannot do.
pub fn script(program: &Program, plan: &JobPlan, attachments: &[Attachment], now: &str) -> Result<String, String> {
    let mut script = Script { text: String::new(), dialect: program.dialect, now };
    script.preamble(program, attachments);
    for &index in program.order.sequence() {
        let step = &program.steps[index];
        script.text += &format!("\n{}\n", comment(&format!("step {}", step.name)));
        if step.foreign_keys != program.foreign_keys {
            script.statement(&format!("PRAGMA foreign_keys = {}", step.foreign_keys));
        }
        for setting in &step.settings {
            script.statement(&setting.statement(program.dialect));
        }
        match &step.body {
            StepBody::Finished => script.text += "-- Finished already.\n",
            StepBody::Deferred { way: None } => {
                return Err(format!("step `{}` depends on DDL that cannot be tried beforehand", step.name));
            }
            StepBody::Online(_) | StepBody::CleaningUp | StepBody::Deferred { .. } => {
                return Err(format!("step `{}` changes a table online", step.name));
            }
            StepBody::Once(once) => script.once(once),
            StepBody::Check(query) => script.check(query, "check"),
            StepBody::Chunked(chunked) => match &chunked.action {
                ChunkAction::Pipe(_) => return Err(format!("step `{}` runs a program", step.name)),
                ChunkAction::DeleteWithChildren(tree) if tree.has_cycle => {
                    return Err(format!("step `{}` follows foreign keys that form a cycle", step.name));
                }
                _ if chunked.locks_rows() && chunked.keyed.table.distribution_column().is_some() => {
                    return Err(format!("step `{}` locks rows, which Citus only does shard by shard", step.name));
                }
                _ => {
                    let planned = &plan.steps[index];
                    let mut chunked = planned.chunked.clone().unwrap_or_else(|| ChunkedStep::clone(chunked));
                    // With no other writer, no row moves.
                    chunked.saved_keys.take_if(|saved| saved.only_keep_places(&chunked.keyed));
                    script.chunked(step, &chunked, &planned.chunks);
                }
            },
        }
        script.restore_settings(program, step);
    }
    Ok(script.text)
}

impl Script<'_> {
    fn preamble(&mut self, program: &Program, attachments: &[Attachment]) {
        self.text += &(comment(&format!("job {}", program.name)) + "\n");
        self.text += "-- This script keeps no checkpoints: run it once, with no other writer.\n";
        match self.dialect {
            Dialect::Postgres => self.text += "\\set ON_ERROR_STOP on\n\\encoding UTF8\n",
            Dialect::Sqlite => {
                self.text += ".bail on\n";
                self.statement(if program.foreign_keys {
                    "PRAGMA foreign_keys = ON"
                } else {
                    "PRAGMA foreign_keys = OFF"
                });
                self.statement("PRAGMA secure_delete = on");
            }
        }
        for setting in &program.settings {
            self.statement(&setting.statement(self.dialect));
        }
        for Attachment { name, path } in attachments {
            self.statement(&format!("ATTACH {} AS {}", string(path), ident(name)));
        }
    }

    /// Takes back those that only hold for a step.
    fn restore_settings(&mut self, program: &Program, step: &Step) {
        if step.foreign_keys != program.foreign_keys {
            self.statement(&format!("PRAGMA foreign_keys = {}", program.foreign_keys));
        }
        for own in &step.settings {
            let of_job = program.settings.iter().find(|setting| setting.name == own.name);
            self.statement(
                &of_job.map_or_else(|| own.reset_statement(self.dialect), |setting| setting.statement(self.dialect)),
            );
        }
    }

    fn statement(&mut self, sql: &str) {
        self.statement_for(sql, &KeyRange::default());
    }

    /// Adds a statement, with the bounds of a range in place of its parameters.
    fn statement_for(&mut self, sql: &str, range: &KeyRange) {
        let literal = |name: &str| match name {
            ":now" => Some(string(self.now)),
            ANY_SHARD => Some("true".to_owned()),
            SHARD_VALUES => Some("NULL".to_owned()),
            _ => range.parameter(name).map(|value| self.dialect.literal(value)),
        };
        let sql = self.dialect.with_literals(sql, literal);
        self.text += &match self.dialect {
            Dialect::Postgres => sql,
            Dialect::Sqlite => for_sqlite_shell(&sql),
        };
        self.text += ";\n";
    }

    fn once(&mut self, once: &Once) {
        if once.checked_keys.is_some() {
            self.statement("PRAGMA foreign_keys = OFF");
        }
        if !once.outside_transaction {
            self.statement("BEGIN");
        }
        for sql in &once.statements {
            self.statement(sql);
        }
        for table in once.checked_keys.iter().flatten() {
            self.check(&Once::broken_references(table), "foreign key check");
        }
        if !once.outside_transaction {
            self.statement("COMMIT");
        }
        if once.checked_keys.is_some() {
            self.statement("PRAGMA foreign_keys = ON");
        }
    }

    /// Stops the script if a query returns a row.
    fn check(&mut self, query: &str, what: &str) {
        self.statement(&format!(
            "CREATE TEMP TABLE rowmill_check (found INTEGER CONSTRAINT \"the {what} returned rows\" CHECK (found = 0))"
        ));
        self.statement(&format!("INSERT INTO rowmill_check SELECT count(*) FROM (\n{query}\n) AS found"));
        self.statement("DROP TABLE rowmill_check");
    }

    fn chunked(&mut self, step: &Step, chunked: &ChunkedStep, chunks: &[Chunk]) {
        let saved = chunked
            .saved_keys
            .as_ref()
            .map(|saved| SavedKeysTable::new(saved, &chunked.keyed, SAVED, ChangeCheck::None));
        let to_drop = self.create_tables(chunked, saved.as_ref());
        for wave in chunks.chunk_by(|one, next| one.wave == next.wave) {
            for chunk in wave {
                let heading = format!("chunk {} of {}, wave {}", chunk.number, chunks.len(), chunk.wave);
                self.text += &format!("\n{}\n", comment(&heading));
                self.chunk(chunked, saved.as_ref(), chunk);
            }
            for sql in &step.between_waves {
                self.statement(sql);
            }
            if let Some(gate) = &step.gate {
                self.check(gate, "gate");
            }
        }
        if let ChunkAction::Aggregate(aggregate) = &chunked.action {
            self.statement(&aggregate.merge);
        }
        for index in &chunked.job_indexes {
            self.statement(&format!("DROP INDEX {}", index.object.sql(self.dialect)));
        }
        for table in to_drop {
            self.statement(&format!("DROP TABLE {table}"));
        }
    }

    /// Makes what a step needs before its first chunk, and gives the tables to drop after its last.
    fn create_tables(&mut self, chunked: &ChunkedStep, saved: Option<&SavedKeysTable>) -> Vec<String> {
        let mut to_drop = Vec::new();
        for index in &chunked.job_indexes {
            self.statement(&index.definition);
        }
        if let Some(saved) = saved {
            let filter = chunked.filter_once().or(chunked.filter.as_deref()).unwrap_or("1 = 1");
            self.statement(&format!("CREATE TEMP TABLE {SAVED} ({})", saved.definitions()));
            for sql in saved.create_indexes() {
                self.statement(&sql);
            }
            self.statement(&saved.save_all(filter));
            to_drop.push(SAVED.to_owned());
        }
        match &chunked.action {
            ChunkAction::Move(action) => {
                for table in &action.tables {
                    self.statement(&table.create_destination_table());
                }
            }
            ChunkAction::Aggregate(aggregate) => {
                self.statement(&format!("CREATE TEMP TABLE {PARTIALS} ({})", aggregate.definitions));
                to_drop.push(PARTIALS.to_owned());
            }
            ChunkAction::Statements(_)
            | ChunkAction::DeleteWithChildren(_)
            | ChunkAction::Pipe(_)
            | ChunkAction::Copy(_)
            | ChunkAction::Undo(_) => {}
        }
        if !self.dialect.temp_tables_end_at_commit() {
            for table in tables_of_each_batch(chunked) {
                for sql in table.setup() {
                    self.statement(&sql);
                }
                to_drop.push(table.name);
            }
        }
        to_drop
    }

    fn chunk(&mut self, chunked: &ChunkedStep, saved: Option<&SavedKeysTable>, chunk: &Chunk) {
        self.statement("BEGIN");
        if let Some(lock) = chunked.table_lock() {
            self.statement(&lock);
        }
        for table in tables_of_each_batch(chunked) {
            if self.dialect.temp_tables_end_at_commit() {
                self.statement(&table.create);
            } else {
                self.statement(&format!("DELETE FROM {}", table.name));
            }
        }
        let mut statements = chunked.statements(BatchRows::Keys);
        if saved.is_none() {
            // Only the first statement has the range in it: it is alone, or it fills the batch table.
            statements.remove(0);
        }
        for sql in chunk.segments.iter().filter_map(|segment| saved?.pull_linked(segment)) {
            self.statement_for(&sql, &chunk.range);
        }
        for segment in &chunk.segments {
            let sql = match saved {
                Some(saved) => saved.list_unchanged(segment),
                None => chunked.statements(BatchRows::Range(segment)).remove(0),
            };
            self.statement_for(&sql, &chunk.range);
        }
        for sql in statements {
            self.statement_for(&sql, &chunk.range);
        }
        // A later chunk must not take these in again.
        if let Some(saved) = saved.filter(|_| chunked.saved_result().is_some()) {
            for segment in &chunk.segments {
                self.statement_for(&saved.delete(segment), &chunk.range);
            }
        }
        self.statement("COMMIT");
    }
}

fn tables_of_each_batch(chunked: &ChunkedStep) -> Vec<TempTable> {
    let mut tables = Vec::new();
    if chunked.saved_keys.is_some() {
        tables.push(chunked.keys_table());
    }
    tables.extend(chunked.batch_tables().into_iter().cloned());
    tables
}

/// The same statement, in a form that the `sqlite3` shell hands to SQLite as it is. The shell drops a carriage return
/// at the end of a line, even inside a string, and takes a line with only `/` or `go` on it for a semicolon.
fn for_sqlite_shell(sql: &str) -> String {
    let mut text = String::new();
    let mut starts_line = false;
    for token in Dialect::Sqlite.tokens(sql) {
        if starts_line && token.is_any(&["/", "go"]) {
            text += "/**/ ";
        }
        if token.kind == TokenKind::String && token.text.contains("\r\n") {
            text += &format!("({})", token.text.replace("\r\n", "' || char(13, 10) || '"));
        } else {
            text += token.text;
        }
        starts_line = token.kind == TokenKind::Space && token.text.contains('\n');
    }
    text
}
