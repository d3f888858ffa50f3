//! Gathers a step's clauses, checks that they belong together, and makes the step of them.

use super::atoms::{keyword, skip_blank};
use super::clause::{Clause, NamedClause, named_clause};
use super::input::{Input, Parsed};
use super::reader::ClauseReader;
use super::setting::foreign_keys;
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::base::span::{Span, Spanned};
use crate::job::pacing::{Chunking, Pacing};
use crate::job::{
    Allow, ChunkedClauses, MoveChild, Pipe, PipeCommand, RebuildClauses, SettingClause, SourceClause, Step, StepAction,
    Work,
};
use crate::sql::TableName;

/// A step has exactly one of these.
const ACTIONS: [&str; 8] =
    ["once", "check", "each chunk", "move to", "delete with children", "read", "alter", "rebuild"];
/// What only a step whose action is `rebuild` may have.
const REBUILD_CLAUSES: [&str; 3] = ["keep", "as", "values"];
/// What a step that changes a table online may not have, since it must meet every row.
const ROW_CLAUSES: [&str; 5] = ["source", "filter", "filter once", "catch up", "on error"];
/// What only a step whose action is `read` may have.
const PIPE_CLAUSES: [&str; 7] = ["through", "write", "partition by", "cluster by", "order by", "timeout", "reuse"];
/// What a step may have more than once.
const REPEATABLE_CLAUSES: [&str; 4] = ["with", "throttle", "allow", "setting"];
/// What a `once` or `check` step may have beside its action.
const UNCHUNKED_CLAUSES: [&str; 6] = ["after", "retry", "allow", "window", "throttle", "setting"];

const PIPE_HELP: &str = "a pipe is `read { … }`, `through \"COMMAND\"` and `write { … }`";

/// Reads from after a step's `{` to after its `}`. If the step has errors, they go to the reader and it is absent.
pub fn step_body<'a>(
    reader: &mut ClauseReader<'a>,
    name: Spanned<String>,
    input: Input<'a>,
) -> Parsed<'a, Option<Step>> {
    let end_of_file = &input[input.len()..];
    let errors_before = reader.errors.len();
    let mut clauses = Vec::new();
    let mut rest = skip_blank(input);
    while !rest.starts_with('}') {
        if reader.has_too_many_errors() {
            return Ok((end_of_file, None));
        }
        if rest.is_empty() || keyword("step")(rest).is_ok() {
            // A clause that was skipped may have taken the brace with it.
            if reader.errors.len() == errors_before {
                let error = Diagnostic::error(format!("step `{}` is never closed", name.value));
                reader.errors.push(error.at(name.span).help("end it with `}`"));
            }
            return Ok((end_of_file, None));
        }
        rest = reader.line(rest, |reader, input| {
            let (rest, clause) = named_clause(reader.file, input)?;
            clauses.push(clause);
            Ok((rest, ()))
        });
    }
    if reader.errors.len() == errors_before {
        reader.errors.extend(check_clauses(&name, &clauses));
    }
    let step = if reader.errors.len() == errors_before { StepParts::of(clauses).into_step(name) } else { None };
    Ok((&rest[1..], step))
}

fn check_clauses(step: &Spanned<String>, clauses: &[NamedClause]) -> Vec<Diagnostic> {
    let Some(action) = clauses.iter().find(|clause| ACTIONS.contains(&clause.name)) else {
        let error = Diagnostic::error(format!("step `{}` does nothing", step.value)).at(step.span);
        let help = "give it one of `once { … }`, `check { … }`, `each chunk { … }`, `move to TABLE`, \
                    `delete with children`, `read { … }`, `alter { … }` or `rebuild TABLE`";
        return error.help(help).into();
    };
    let misplaced = (0..clauses.len()).filter_map(|index| check_clause(clauses, index, action));
    let mut errors: Vec<_> = misplaced.take(limits::ERRORS).collect();
    let has = |name: &str| clauses.iter().any(|clause| clause.name == name);
    for needed in ["through", "write"] {
        if action.name == "read" && !has(needed) {
            errors.push(Diagnostic::error(format!("this pipe has no `{needed}`")).at(action.span).help(PIPE_HELP));
        }
    }
    if matches!(action.clause, Clause::Move(_) | Clause::DeleteWithChildren) && !has("source") {
        let error = Diagnostic::error(format!("`{}` needs a table to walk", action.name));
        errors.push(error.at(action.span).help("add `source TABLE` to the step"));
    }
    errors
}

/// The error for the clause at `index`, if it does not go with the others.
fn check_clause(clauses: &[NamedClause], index: usize, action: &NamedClause) -> Option<Diagnostic> {
    let NamedClause { name, span, .. } = clauses[index];
    let is_action = ACTIONS.contains(&name);
    let error = if is_action && span != action.span {
        Diagnostic::error(format!("a second action, after `{}`", action.name)).help("give it a step of its own")
    } else if !REPEATABLE_CLAUSES.contains(&name) && clauses[..index].iter().any(|earlier| earlier.name == name) {
        Diagnostic::error(format!("a second `{name}` in this step")).help("keep one of the two")
    } else if !is_chunked(action) && !is_action && !UNCHUNKED_CLAUSES.contains(&name) {
        Diagnostic::error(format!("`{name}` has no meaning in a `{}` step", action.name))
            .help("remove it, or use `each chunk { … }` to work in chunks")
    } else if REBUILD_CLAUSES.contains(&name) && action.name != "rebuild" {
        Diagnostic::error(format!("`{name}` goes with `rebuild`")).help("make `rebuild TABLE` the step's action")
    } else if is_online(action) && (ROW_CLAUSES.contains(&name) || matches!(clauses[index].clause, Clause::ChunkBy(_)))
    {
        Diagnostic::error(format!("this `{name}` has no meaning beside `{}`, which meets every row", action.name))
            .help("remove it; `keep { … }` in a `rebuild` says which rows stay")
    } else if name == "with" && action.name != "move to" {
        Diagnostic::error("`with … to …` goes with `move to`").help("reach other tables through `{{ chunk }}`")
    } else if PIPE_CLAUSES.contains(&name) && action.name != "read" {
        Diagnostic::error(format!("`{name}` belongs to a pipe")).help(PIPE_HELP)
    } else if name == "catch up" {
        let saver = clauses.iter().find(|other| saves_keys(&other.clause))?.name;
        Diagnostic::error(format!("`catch up` looks for new rows, but `{saver}` has picked them all at the start"))
            .help("remove one of the two")
    } else {
        return None;
    };
    Some(error.at(span))
}

fn is_chunked(action: &NamedClause) -> bool {
    !matches!(action.clause, Clause::Once(_) | Clause::Check(_))
}

fn is_online(action: &NamedClause) -> bool {
    matches!(action.clause, Clause::Alter(_) | Clause::Rebuild(_))
}

/// Whether a clause makes its step save the keys of all its rows before the first batch.
fn saves_keys(clause: &Clause) -> bool {
    match clause {
        Clause::FilterOnce(_) | Clause::Cluster(_) => true,
        Clause::Partition(columns) => !columns.is_empty(),
        _ => false,
    }
}

/// What the clauses of a step say, whatever their order.
#[derive(Default)]
struct StepParts {
    once: Option<Span>,
    check: Option<Span>,
    each: Option<Span>,
    move_to: Option<TableName>,
    move_children: Vec<MoveChild>,
    delete_with_children: Option<Span>,
    read: Option<Span>,
    write: Option<Span>,
    through: PipeCommand,
    source: Option<SourceClause>,
    alter: Option<Span>,
    rebuild: Option<TableName>,
    keep: Option<Span>,
    definition: Option<Span>,
    values: Option<Span>,
    filter: Option<Span>,
    filter_once: Option<Span>,
    chunk_by: Option<Span>,
    after: Option<Vec<Spanned<String>>>,
    pacing: Pacing,
    gate: Option<Span>,
    between_waves: Option<Span>,
    throttle_while: Vec<Span>,
    allows: Vec<Allow>,
    settings: Vec<SettingClause>,
    foreign_keys: Option<bool>,
}

impl StepParts {
    fn of(clauses: Vec<NamedClause>) -> Self {
        let mut parts = Self::default();
        for named in clauses {
            parts.add(named.clause, named.span);
        }
        parts
    }

    /// `span` is that of the clause's first word.
    fn add(&mut self, clause: Clause, span: Span) {
        match clause {
            Clause::Once(block) => self.once = Some(block),
            Clause::Check(block) => self.check = Some(block),
            Clause::Each(block) => self.each = Some(block),
            Clause::Move(to) => self.move_to = Some(to),
            Clause::DeleteWithChildren => self.delete_with_children = Some(span),
            Clause::Alter(block) => self.alter = Some(block),
            Clause::Rebuild(table) => self.rebuild = Some(table),
            Clause::Keep(block) => self.keep = Some(block),
            Clause::As(block) => self.definition = Some(block),
            Clause::Values(block) => self.values = Some(block),
            Clause::With(child) => self.move_children.push(child),
            Clause::After(steps) => self.after = Some(steps),
            Clause::Source(source) => self.source = Some(source),
            Clause::Filter(block) => self.filter = Some(block),
            Clause::FilterOnce(block) => self.filter_once = Some(block),
            Clause::Chunk(chunking) => self.pacing.chunking = chunking,
            Clause::ChunkBy(block) => {
                self.pacing.chunking = Chunking::By;
                self.chunk_by = Some(block);
            }
            Clause::Hold(hold) => self.pacing.hold = Some(hold),
            Clause::Batch(rows) => self.pacing.batch_rows = Some(rows),
            Clause::Degree(degree) => self.pacing.degree = degree,
            Clause::Waves(waves) => self.pacing.waves = waves,
            Clause::Gate(block) => self.gate = Some(block),
            Clause::BetweenWaves(block) => self.between_waves = Some(block),
            Clause::Retry(retry) => self.pacing.retry = retry,
            Clause::OnError(policy) => self.pacing.on_error = policy,
            Clause::Throttle(throttle) => self.pacing.throttles.push(throttle),
            Clause::ThrottleWhile(block) => self.throttle_while.push(block),
            Clause::Window(window) => self.pacing.window = Some(window),
            Clause::CatchUp => self.pacing.catch_up = true,
            Clause::Allow(allow) => self.allows.push(allow),
            Clause::Read(block) => self.read = Some(block),
            Clause::Through(command) => self.through.command = command,
            Clause::Write(block) => self.write = Some(block),
            Clause::Partition(columns) => self.through.partition = columns,
            Clause::Cluster(columns) => self.through.cluster = columns,
            Clause::Order(columns) => self.through.order = columns,
            Clause::Timeout(timeout) => self.through.timeout = Some(timeout),
            Clause::Setting(clause) => match foreign_keys(&clause) {
                Some(is_on) => self.foreign_keys = Some(is_on),
                None => self.settings.push(clause),
            },
            Clause::Reuse => self.through.is_reused = true,
        }
    }

    /// Absent only if a clause is missing, which [`check_clauses`] would have reported.
    fn into_step(self, name: Spanned<String>) -> Option<Step> {
        let action = if let Some(block) = self.once {
            StepAction::Once(block)
        } else if let Some(block) = self.check {
            StepAction::Check(block)
        } else if let Some(block) = self.alter {
            StepAction::Alter(block)
        } else if let Some(table) = self.rebuild {
            let Self { keep, definition, values, .. } = self;
            StepAction::Rebuild(Box::new(RebuildClauses { table, keep, definition, values }))
        } else {
            let work = if let Some(block) = self.each {
                Work::Each(block)
            } else if let Some(to) = self.move_to {
                Work::Move { to, children: self.move_children }
            } else if let Some(span) = self.delete_with_children {
                Work::DeleteWithChildren(span)
            } else {
                Work::Pipe(Pipe { read: self.read?, write: self.write?, through: self.through })
            };
            let Self { filter, filter_once, chunk_by, .. } = self;
            let implied = SourceClause { table: TableName::bare(""), by: Vec::new(), is_implied: true };
            let source = self.source.unwrap_or(implied);
            StepAction::Chunked(Box::new(ChunkedClauses { source, filter, filter_once, chunk_by, work }))
        };
        let Self { after, pacing, gate, between_waves, throttle_while, allows, settings, foreign_keys, .. } = self;
        Some(Step { name, after, action, pacing, gate, between_waves, throttle_while, allows, settings, foreign_keys })
    }
}
