//! What each kind of step does to one range of its source. It knows nothing of checkpoints, locks or pace.

use std::borrow::Cow;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, KeyRange, Segment};
use rowmill_compiler::catalog::{MAIN, Table};
use rowmill_compiler::generate::{BatchRows, BoundedSql, ChunkAction, ChunkedStep, KEYS, KeyedSource, PARTIALS, Pipe};

use crate::base::{Fault, FaultKind};
use crate::chunking::seek;
use crate::db::{Access, Connection, Params};
use crate::engine::Ticket;
use crate::pipe::{self, Input, Output};
use crate::records::steps;

/// What has been prepared for a batch's commit.
pub enum Load {
    /// Nothing: the statements find the rows in the range themselves.
    Range,
    /// The keys of the rows that matched. The statements test them again.
    Keys(Vec<Bound>),
    /// Partial aggregates, and the number of saved rows that they cover.
    Partials(Vec<Vec<Value>>, u64),
    /// What a program was given, and what it printed.
    Piped(Input, Output),
}

pub struct Labourer<'a> {
    pub connection: &'a mut dyn Connection,
    pub chunked: &'a ChunkedStep,
    pub step: i64,
    pub digested: &'a [String],
    /// For a trial, the rows to take in place of saved ones.
    pub chosen: Option<&'a [Bound]>,
    pub folder: &'a Path,
    pub interrupt: &'a AtomicBool,
}

/// The rows of a batch, once they are picked.
pub struct Picked {
    /// Absent if they are in a temporary table.
    segments: Option<Vec<Segment>>,
    /// How many saved rows were still as they were saved.
    unchanged: u64,
}

/// The table that a step's batches are cut from: the saved keys if there are any, and else the source.
pub fn track(chunked: &ChunkedStep, step: i64) -> Cow<'_, KeyedSource> {
    if chunked.saved_keys.is_none() {
        return Cow::Borrowed(&chunked.keyed);
    }
    let name = steps::picks_table(step);
    let key = chunked.order().numbered('k', Some(format!("{name}_order")));
    // On PostgreSQL the search path finds it.
    let schema = if key.dialect.is_postgres() { String::new() } else { MAIN.to_owned() };
    Cow::Owned(KeyedSource {
        table: Table { dialect: key.dialect, schema, name, ..Table::default() },
        row_key: key.clone(),
        key,
    })
}

impl Labourer<'_> {
    /// `lines` is set to the number of rows that a program was given, even if it then fails.
    pub fn prepare(&mut self, range: &KeyRange, is_shared: bool, lines: &mut u64) -> Result<Load, Fault> {
        Ok(match &self.chunked.action {
            ChunkAction::Aggregate(aggregate) if !is_shared => {
                let mut rows = Vec::new();
                let read = self.reading(|this| {
                    let picked = this.pick(range, None)?;
                    this.run(&aggregate.partial, range, &picked, &mut |row| {
                        rows.push(row.to_vec());
                        true
                    })?;
                    Ok(picked.unchanged)
                });
                // The sum of a part may overflow where that of the whole does not. That of one row never does.
                let shrink = |fault: Fault| {
                    if fault.message == "integer overflow" { FaultKind::TooLong.fault(fault.message) } else { fault }
                };
                Load::Partials(rows, read.map_err(shrink)?)
            }
            ChunkAction::Pipe(pipe) => {
                self.connection.allow_silence(true);
                let input = self.reading(|this| this.read(pipe, range))?;
                *lines = input.rows().len() as u64;
                let dialect = self.connection.dialect();
                let output = pipe::run(pipe, &self.writes(pipe), dialect, self.folder, &input, self.interrupt)?;
                self.connection.allow_silence(false);
                Load::Piped(input, output)
            }
            _ => Load::Range,
        })
    }

    fn reading<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        self.connection.begin(Access::Read)?;
        let result = read(self).and_then(|value| self.connection.commit().map(|()| value));
        if result.is_err() {
            self.connection.rollback();
        }
        result
    }

    /// Does the work, inside the caller's transaction. Gives the rows changed and the saved rows left alone, and
    /// says whether the ticket was used.
    pub fn apply(&mut self, range: &KeyRange, load: &Load, ticket: Ticket) -> Result<((u64, u64), bool), Fault> {
        let keys = if let Load::Keys(keys) = load { Some(keys.as_slice()) } else { None };
        let (rows, unchanged) = match (&self.chunked.action, load) {
            _ if keys.is_some_and(<[_]>::is_empty) => return Ok(((0, 0), false)),
            (_, Load::Partials(rows, unchanged)) => {
                (self.connection.insert(&steps::partials_table(self.step), rows).map(|()| 0)?, *unchanged)
            }
            (ChunkAction::Pipe(pipe), Load::Piped(input, output)) => {
                let unchanged = self.read_again(pipe, range, input)?;
                let lines: Vec<_> = output.lines().collect();
                (
                    self.connection.repeat(&self.writes(pipe), &mut lines.iter().map(|line| line as &dyn Params))?,
                    unchanged,
                )
            }
            (action, _) => {
                let picked = self.pick(range, keys)?;
                let rows = match action {
                    ChunkAction::Statements(statements) => statements
                        .iter()
                        .map(|sql| self.run(sql, range, &picked, &mut |_| true))
                        .sum::<Result<_, _>>()?,
                    ChunkAction::Move(action) => self.connection.move_rows(action, ticket)?,
                    ChunkAction::Aggregate(aggregate) => {
                        let table = steps::partials_table(self.step);
                        self.statements(&aggregate.partial, &picked).iter().try_for_each(|sql| {
                            self.connection.execute(&format!("INSERT INTO {table} {sql}"), range).map(drop)
                        })?;
                        0
                    }
                    ChunkAction::Pipe(_) => return Err(FaultKind::Fatal.fault("a pipe's batch was not prepared")),
                };
                (rows, picked.unchanged)
            }
        };
        let has_moved = matches!(self.chunked.action, ChunkAction::Move(_)) && rows > 0;
        Ok(((rows, self.use_up_picks(range)?.saturating_sub(unchanged)), has_moved))
    }

    /// An aggregate's last statement, over this step's own partial rows.
    pub fn merge(&mut self) -> Result<u64, Fault> {
        let ChunkAction::Aggregate(aggregate) = &self.chunked.action else { return Ok(0) };
        let table = steps::partials_table(self.step);
        let sql: String = self
            .connection
            .dialect()
            .tokens(&aggregate.merge)
            .map(|token| if token.text == PARTIALS { &table } else { token.text })
            .collect();
        self.connection.execute(&sql, &KeyRange::default())
    }

    fn writes(&self, pipe: &Pipe) -> Vec<String> {
        pipe.write.iter().map(|sql| self.chunked.keyed.fill(sql, BatchRows::Keys)).collect()
    }

    fn read(&mut self, pipe: &Pipe, range: &KeyRange) -> Result<Input, Fault> {
        let picked = self.pick(range, None)?;
        let headings = self.connection.headings(&self.chunked.keyed.fill(&pipe.read, BatchRows::Keys))?;
        let mut values = Vec::new();
        self.read_rows(pipe, range, &picked, &mut |row| {
            values.extend_from_slice(row);
            true
        })?;
        Ok(Input { headings, values })
    }

    fn read_rows(
        &mut self,
        pipe: &Pipe,
        range: &KeyRange,
        picked: &Picked,
        row: &mut dyn FnMut(&[Value]) -> bool,
    ) -> Result<(), Fault> {
        let queries = self.statements(&pipe.read, picked);
        self.connection
            .exactly(|connection| queries.iter().try_for_each(|sql| connection.each(sql, range, row).map(drop)))
    }

    /// Fails unless a pipe's rows are still those that its program was given. Gives the saved rows that are unchanged.
    fn read_again(&mut self, pipe: &Pipe, range: &KeyRange, input: &Input) -> Result<u64, Fault> {
        let (picked, mut given, mut is_same) = (self.pick(range, None)?, input.rows(), true);
        self.read_rows(pipe, range, &picked, &mut |row| {
            is_same &= given.next() == Some(row);
            is_same
        })?;
        if !is_same || given.next().is_some() {
            return Err(FaultKind::Stale.fault("rows changed while the program had them"));
        }
        Ok(picked.unchanged)
    }

    /// Fills the temporary tables that the statements go by.
    pub fn pick(&mut self, range: &KeyRange, keys: Option<&[Bound]>) -> Result<Picked, Fault> {
        let (keyed, keys) = (&self.chunked.keyed, keys.or(self.chosen));
        let mut picked = Picked { segments: None, unchanged: 0 };
        if keys.is_some() || self.chunked.saved_keys.is_some() {
            self.connection.scratch(&keyed.keys_table())?;
            match keys {
                Some(keys) => {
                    self.connection.insert(KEYS, &keys.iter().map(|key| key.0.clone()).collect::<Vec<_>>())?
                }
                None => picked.unchanged = self.list_unchanged(range)?,
            }
            self.connection.filled(KEYS)?;
        } else {
            picked.segments = Some(seek::segments(self.connection, &keyed.key, range)?);
        }
        if let Some(batch) = &self.chunked.batch {
            self.connection.scratch(&batch.table)?;
            self.run(&batch.fill, range, &picked, &mut |_| true)?;
            self.connection.filled(batch.table.name)?;
            picked.segments = None;
        }
        Ok(picked)
    }

    fn statements(&self, sql: &BoundedSql, picked: &Picked) -> Vec<String> {
        let keyed = &self.chunked.keyed;
        picked.segments.as_ref().map_or_else(
            || vec![keyed.fill(sql, BatchRows::Keys)],
            |segments| segments.iter().map(|segment| keyed.fill(sql, BatchRows::Range(segment))).collect(),
        )
    }

    fn run(
        &mut self,
        sql: &BoundedSql,
        range: &KeyRange,
        picked: &Picked,
        row: &mut dyn FnMut(&[Value]) -> bool,
    ) -> Result<u64, Fault> {
        self.statements(sql, picked).iter().map(|sql| self.connection.each(sql, range, row)).sum()
    }

    /// Lists the saved rows of a range that are still there, in the same group, and with the same digest if they have one.
    fn list_unchanged(&mut self, range: &KeyRange) -> Result<u64, Fault> {
        let (keyed, track, dialect) = (&self.chunked.keyed, track(self.chunked, self.step), self.connection.dialect());
        let mut tests = vec![keyed.row_key.equals("s.", |part| format!("p.r{}", part + 1))];
        let groups =
            self.chunked.saved_keys.iter().flat_map(|saved_keys| &saved_keys.groups).flat_map(|groups| &groups.parts);
        tests.extend(
            (1..)
                .zip(groups)
                .map(|(number, part): (usize, _)| dialect.same(&format!("s.{}", part.sql()), &format!("p.k{number}"))),
        );
        let columns: Vec<_> = self.digested.iter().map(|column| format!("s.{}", dialect.ident(column))).collect();
        tests.extend((!columns.is_empty()).then(|| format!("p.digest = {}", dialect.digest(&columns))));
        let is_unchanged = format!(
            "EXISTS (SELECT 1 FROM {} AS s WHERE {}{})",
            keyed.table.sql(),
            tests.join(" AND "),
            dialect.row_lock()
        );
        let head = format!(
            "INSERT INTO {KEYS} SELECT DISTINCT {} FROM {} AS p",
            keyed.row_key.numbered('r', None).columns("p."),
            track.table.name
        );
        let segments = seek::segments(self.connection, &track.key, range)?;
        let list = |connection: &mut (dyn Connection + '_)| {
            let statement = |segment| format!("{head} WHERE {} AND {is_unchanged}", track.key.condition("p.", segment));
            segments.iter().map(|segment| connection.execute(&statement(segment), range)).sum()
        };
        let needs_other_formats = !columns.is_empty()
            && !self.connection.has_exact_output()?
            && steps::load(self.connection, self.step)?.has_exact_digests;
        if needs_other_formats { self.connection.exactly(|connection| list(connection)) } else { list(self.connection) }
    }

    /// Removes a range's saved keys, so that no big table is left to drop at the end. Gives their number.
    fn use_up_picks(&mut self, range: &KeyRange) -> Result<u64, Fault> {
        let track = track(self.chunked, self.step);
        let segments = if self.chunked.saved_keys.is_some() && self.chosen.is_none() {
            seek::segments(self.connection, &track.key, range)?
        } else {
            Vec::new()
        };
        segments
            .iter()
            .map(|segment| {
                self.connection.execute(
                    &format!("DELETE FROM {} WHERE {}", track.table.name, track.key.condition("", segment)),
                    range,
                )
            })
            .sum()
    }
}
