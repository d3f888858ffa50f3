//! A plan as a script for the `sqlite3` shell or `psql`: one transaction for each chunk, and no checkpoints.

use crate::base::quote::{comment, ident, string};
use crate::catalog::key::KeyRange;
use crate::dialect::Dialect;
use crate::generate::{BatchRows, ChunkAction, ChunkedStep, KEYS, MovedTable, PARTIALS, TempTable};
use crate::program::plan::{Chunk, JobPlan};
use crate::program::{Once, Program, Step, Task};
use crate::sql::lexer::Kind;

const PICKS: &str = "rowmill_picks";

struct Script<'a> {
    text: String,
    program: &'a Program,
    now: &'a str,
}

/// `attachments` has the name and path of each attached file. The error says what a script cannot do.
pub fn script(
    program: &Program,
    plan: &JobPlan,
    attachments: &[(String, String)],
    now: &str,
) -> Result<String, String> {
    let mut script = Script { text: comment(&format!("job {}", program.name)) + "\n", program, now };
    script.text += "-- This script keeps no checkpoints: run it once, with no other writer.\n";
    if program.dialect.is_postgres() {
        script.text += "\\set ON_ERROR_STOP on\n\\encoding UTF8\n";
    } else {
        script.text += ".bail on\n";
        script.foreign_keys(program.foreign_keys);
        script.run("PRAGMA secure_delete = on");
    }
    program.settings.iter().for_each(|setting| script.run(&setting.statement(program.dialect)));
    attachments.iter().for_each(|(name, path)| script.run(&format!("ATTACH {} AS {}", string(path), ident(name))));
    for &index in program.order.sequence() {
        let step = &program.steps[index];
        script.text += &format!("\n{}\n", comment(&format!("step {}", step.name)));
        match &step.task {
            Task::Finished => script.text += "-- Finished already.\n",
            Task::Deferred(_) => return Err(format!("step `{}` depends on DDL that has not run yet", step.name)),
            Task::Once(once) => script.once(once),
            Task::Check(query) => script.check(query, "check"),
            Task::Chunked(chunked) if chunked.pipe().is_some() => {
                return Err(format!("step `{}` runs a program", step.name));
            }
            Task::Chunked(chunked) => script.chunked(step, chunked, &plan.steps[index].chunks),
        }
    }
    Ok(script.text)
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
        if token.kind == Kind::String && token.text.contains("\r\n") {
            text += &format!("({})", token.text.replace("\r\n", "' || char(13, 10) || '"));
        } else {
            text += token.text;
        }
        starts_line = token.kind == Kind::Space && token.text.contains('\n');
    }
    text
}

impl Script<'_> {
    fn dialect(&self) -> Dialect {
        self.program.dialect
    }

    fn run(&mut self, sql: &str) {
        self.run_on(sql, &KeyRange::default());
    }

    fn run_on(&mut self, sql: &str, range: &KeyRange) {
        let literal = |name: &str| {
            if name == ":now" {
                Some(string(self.now))
            } else {
                range.parameter(name).map(|value| self.program.dialect.literal(value))
            }
        };
        let sql = self.dialect().with_literals(sql, literal);
        self.text += &if self.dialect().is_postgres() { sql } else { for_sqlite_shell(&sql) };
        self.text += ";\n";
    }

    fn foreign_keys(&mut self, on: bool) {
        self.run(if on { "PRAGMA foreign_keys = ON" } else { "PRAGMA foreign_keys = OFF" });
    }

    fn once(&mut self, once: &Once) {
        let suspends_keys = once.checked_keys.is_some();
        if suspends_keys {
            self.foreign_keys(false);
        }
        let (begin, commit) =
            (Some("BEGIN").filter(|_| !once.outside_transaction), Some("COMMIT").filter(|_| !once.outside_transaction));
        begin.into_iter().chain(once.statements.iter().map(String::as_str)).for_each(|sql| self.run(sql));
        for table in once.checked_keys.iter().flatten() {
            self.check(&format!("SELECT * FROM pragma_foreign_key_check({})", string(table)), "foreign key check");
        }
        commit.into_iter().for_each(|sql| self.run(sql));
        if suspends_keys {
            self.foreign_keys(true);
        }
    }

    /// Stops the script if a query returns a row.
    fn check(&mut self, query: &str, what: &str) {
        self.run(&format!(
            "CREATE TEMP TABLE rowmill_check (found INTEGER CONSTRAINT \"the {what} returned rows\" CHECK (found = 0))"
        ));
        self.run(&format!("INSERT INTO rowmill_check SELECT count(*) FROM (\n{query}\n) AS found"));
        self.run("DROP TABLE rowmill_check");
    }

    fn chunked(&mut self, step: &Step, chunked: &ChunkedStep, chunks: &[Chunk]) {
        let keyed = &chunked.keyed;
        let mut made: Vec<&str> = Vec::new();
        let once = chunked.saved_keys.as_ref().and_then(|saved_keys| saved_keys.filter_once.as_ref());
        let (place, row) = (keyed.key.numbered('k', None), keyed.row_key.numbered('r', None));
        if let Some(filter) = once {
            self.run(&format!("CREATE TEMP TABLE {PICKS} ({}, {})", place.definitions(), row.definitions()));
            self.run(&format!(
                "INSERT INTO {PICKS} SELECT {}, {} FROM {}\nWHERE {filter}",
                keyed.key.columns(""),
                keyed.row_key.columns(""),
                keyed.table.sql()
            ));
            self.run(&format!("CREATE INDEX {PICKS}_order ON {PICKS} ({})", place.order_by("")));
            made.push(PICKS);
        }
        match &chunked.action {
            ChunkAction::Move(action) => action
                .tables
                .iter()
                .flat_map(|table| MovedTable::create(&table.from, &table.destination()).into_iter().take(1))
                .for_each(|sql| self.run(&sql)),
            ChunkAction::Aggregate(aggregate) => {
                self.run(&format!("CREATE TEMP TABLE {PARTIALS} ({})", aggregate.definitions));
                made.push(PARTIALS);
            }
            _ => {}
        }
        let scratch: Vec<TempTable> = once
            .map(|_| keyed.keys_table())
            .into_iter()
            .chain(chunked.batch.iter().map(|batch| batch.table.clone()))
            .collect();
        if !self.dialect().is_postgres() {
            scratch.iter().flat_map(TempTable::sqlite_setup).for_each(|sql| self.run(&sql));
            made.extend(scratch.iter().map(|table| table.name));
        }
        for (index, chunk) in chunks.iter().enumerate() {
            self.text += &format!(
                "\n{}\nBEGIN;\n",
                comment(&format!("chunk {} of {}, wave {}", chunk.number, chunks.len(), chunk.wave))
            );
            for table in &scratch {
                self.run(&if self.dialect().is_postgres() {
                    table.create.clone()
                } else {
                    format!("DELETE FROM {}", table.name)
                });
            }
            for segment in chunk.segments.iter().filter(|_| once.is_some()) {
                self.run_on(
                    &format!(
                        "INSERT INTO {KEYS} SELECT {} FROM {PICKS} WHERE {}",
                        row.columns(""),
                        place.condition("", segment)
                    ),
                    &chunk.range,
                );
            }
            // Only the first statement has the range in it: it is alone, or it fills the batch table.
            let each_segment = chunk
                .segments
                .iter()
                .filter(|_| once.is_none())
                .map(|segment| chunked.statements(BatchRows::Range(segment)).swap_remove(0));
            let rest = chunked.statements(BatchRows::Keys).into_iter().skip(usize::from(once.is_none()));
            each_segment.chain(rest).for_each(|sql| self.run_on(&sql, &chunk.range));
            self.run("COMMIT");
            if let Some(gate) =
                step.gate.as_ref().filter(|_| chunks.get(index + 1).is_none_or(|next| next.wave != chunk.wave))
            {
                self.check(gate, "gate");
            }
        }
        if let ChunkAction::Aggregate(aggregate) = &chunked.action {
            self.run(&aggregate.merge);
        }
        made.iter().for_each(|table| self.run(&format!("DROP TABLE {table}")));
    }
}
