//! The one chunk of a `once` or `check` step.

use rowmill_compiler::base::quote::{string, unquote};
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::program::{Once, Task};

use super::{Attempt, Cursor, Shift};
use crate::base::{Fault, FaultKind, ResultSet};
use crate::db::{Connection, Purpose, Setup, params};
use crate::records::chunks::{self, Advance, ChunkState};
use crate::records::{self, steps};
use crate::schedule::scheduler::Report;

/// How many of a check's rows are shown.
const SHOWN: usize = 10;
const CHECKING_PRAGMAS: [&str; 3] = ["foreign_key_check", "integrity_check", "quick_check"];

impl Shift<'_> {
    pub(super) fn once(&mut self, cursor: &mut Cursor) -> Attempt {
        let (id, is_shared) = (self.site.id, self.crew.engine.is_shared());
        self.wait_for_throttles(0)?;
        cursor.advance.started_at = records::now();
        self.verify_progress()?;
        if chunks::claim(self.connection, id, 1)?.is_some_and(|(state, _)| state.has_ended()) {
            return Ok(Some(Report::Done));
        }
        let mut was_begun = false;
        let mut dangling = 0;
        match &self.step.task {
            Task::Check(query) => self.ask(query, "the check", cursor)?,
            Task::Once(once) if once.outside_transaction && !is_shared => drop(run(self.connection, once)?),
            Task::Once(once) if once.outside_transaction => {
                was_begun = self.transact(|shift, _| match chunks::claim(shift.connection, id, 1)? {
                    Some((ChunkState::Pending, _)) => {
                        chunks::advance(shift.connection, id, 1, None, ChunkState::Running, &cursor.advance)
                            .map(|()| false)
                    }
                    _ => Ok(true),
                })?;
            }
            Task::Once(once) => dangling = dangling_keys(self.connection, once)?,
            _ => {}
        }
        self.transact(|shift, _| {
            match chunks::claim(shift.connection, id, 1)? {
                None => return Ok(Some(Report::Taken)),
                Some((state, _)) if state.has_ended() => return Ok(Some(Report::Done)),
                Some(_) => {}
            }
            let rows = match &shift.step.task {
                Task::Once(once) if !once.outside_transaction => {
                    let rows = run(shift.connection, once)?;
                    if is_shared {
                        // A role that the step has taken on must not hide the records.
                        shift.connection.execute("SET LOCAL role TO DEFAULT", params![])?;
                    } else {
                        shift.accept_own_ddl()?;
                    }
                    match dangling_keys(shift.connection, once)?.saturating_sub(dangling) {
                        0 => rows,
                        more => return Err(FaultKind::Data.fault(format!("it would leave {more} rows that refer to a row which is gone; deal with them in an earlier step"))),
                    }
                }
                Task::Once(once) if is_shared => shift.beside_the_claim(once, was_begun)?,
                _ => 0,
            };
            chunks::advance(shift.connection, id, 1, None, ChunkState::Done, &Advance { rows, ..cursor.advance.clone() })?;
            // The step ends with its work, since the schema that it was checked against may be gone.
            steps::finish(shift.connection, id).map(|()| Some(Report::Done))
        })
    }

    /// Runs a statement that no transaction can hold on a second connection, while this one keeps other hosts off.
    fn beside_the_claim(&mut self, once: &Once, was_begun: bool) -> Result<u64, Fault> {
        let mut second =
            self.crew.engine.connect(&Setup { purpose: Purpose::OutsideTransaction, ..self.crew.setup.clone() })?;
        Shift { connection: &mut *second, ..*self }.verify_settings()?;
        match &once.builds_index {
            Some((name, table)) if second.recover_index(name, table)? && was_begun => Ok(0),
            _ => run(&mut *second, once),
        }
    }

    /// Fails if a query returns a row.
    pub(super) fn ask(&mut self, query: &str, what: &str, cursor: &mut Cursor) -> Result<(), Fault> {
        // PostgreSQL would send every row before the first could be looked at.
        let first = if self.connection.dialect().is_postgres() {
            format!("SELECT * FROM (\n{query}\n) AS found LIMIT {}", SHOWN + 1)
        } else {
            query.to_owned()
        };
        let mut rows = self.connection.first_rows(&first, params![], SHOWN + 1)?;
        let count = match rows.len() {
            0 => return Ok(()),
            1 => "a row".to_owned(),
            count if count > SHOWN => format!("more than {SHOWN} rows"),
            count => format!("{count} rows"),
        };
        rows.truncate(SHOWN);
        cursor.rows = Some(ResultSet {
            columns: self.connection.headings(query)?.into_iter().map(|heading| heading.name).collect(),
            rows,
        });
        Err(FaultKind::Fatal.fault(format!("{what} returned {count}")))
    }
}

fn run(connection: &mut dyn Connection, once: &Once) -> Result<u64, Fault> {
    let mut changed = 0;
    for sql in &once.statements {
        if is_checking_pragma(connection.dialect(), sql) {
            fail_on_finding(connection, sql)?;
        } else {
            changed += connection.execute(sql, params![])?;
        }
    }
    Ok(changed)
}

/// Whether a statement is a pragma whose only effect is its answer.
fn is_checking_pragma(dialect: Dialect, sql: &str) -> bool {
    let mut words = dialect.tokens(sql).filter(|token| !token.is_blank());
    let is_check = |name: &str| CHECKING_PRAGMAS.iter().any(|pragma| pragma.eq_ignore_ascii_case(name));
    words.next().is_some_and(|first| first.is("PRAGMA")) && words.take(3).any(|word| is_check(&unquote(word.text)))
}

fn fail_on_finding(connection: &mut dyn Connection, pragma: &str) -> Result<(), Fault> {
    match connection.row(pragma, params![])? {
        Some(row) if row != ["ok".into()] => {
            let finding: Vec<_> = row.iter().map(ToString::to_string).collect();
            Err(FaultKind::Fatal.fault(format!("`{pragma}` found a fault: {}", finding.join(", "))))
        }
        _ => Ok(()),
    }
}

/// The references that are broken in the tables which a step puts at risk.
fn dangling_keys(connection: &mut dyn Connection, once: &Once) -> Result<u64, Fault> {
    let count = |table: &String| match connection.has_table(table)? {
        true => {
            connection.count(&format!("SELECT count(*) FROM pragma_foreign_key_check({})", string(table)), params![])
        }
        false => Ok(0),
    };
    once.checked_keys.iter().flatten().map(count).sum()
}
