//! The compiled SQL as a reviewer reads it. It depends on the job and the schema, never on the data or the machine.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::quote::comment;
use crate::generate::{BatchRows, ChunkAction, ChunkedStep, KEYS, MovedTable, PARTIALS};
use crate::job::pacing::Pacing;
use crate::program::{Once, Program, Step, Task};

/// Starts each step's part of a listing.
const RULE: &str = "-- ----------------------------------------------------------------------------\n-- step ";
const ABOUT_NOW: &str = "-- :now is the moment at which the run started.\n";
const WIDTH: usize = 100;

pub fn listing(program: &Program) -> String {
    let steps = program.order.sequence().iter().map(|step| step_listing(program, *step));
    std::iter::once(heading(program)).chain(steps).collect::<Vec<_>>().join("\n")
}

/// A listing without what is about the steps that are finished, whose SQL is not about to run.
pub fn still_to_run(program: &Program, listing: &str) -> String {
    let is_finished = |part: &str| {
        program.steps.iter().any(|step| matches!(step.task, Task::Finished) && part.lines().next() == Some(&step.name))
    };
    let listing = listing.replacen(ABOUT_NOW, "", 1);
    let parts: Vec<_> = listing.split(RULE).filter(|part| !is_finished(part)).map(str::trim_end).collect();
    parts.join(&format!("\n\n{RULE}")) + "\n"
}

#[derive(Default)]
struct Page(String);

impl Page {
    /// A paragraph of comment.
    fn say(&mut self, text: &str) {
        self.0.push('\n');
        self.wrapped("", text.split(' ').map(str::to_owned));
    }

    fn field(&mut self, name: &str, items: impl IntoIterator<Item = String>) {
        let mut items: Vec<_> = items.into_iter().collect();
        items.iter_mut().rev().skip(1).for_each(|item| item.push(','));
        if !items.is_empty() {
            self.wrapped(&format!("  {name:<8}"), items.into_iter());
        }
    }

    fn wrapped(&mut self, margin: &str, words: impl Iterator<Item = String>) {
        let mut line = margin.to_owned();
        for word in words {
            if line.len() > margin.len() && line.chars().count() + word.chars().count() > WIDTH {
                self.0 += &(comment(line.trim_end()) + "\n");
                line = " ".repeat(margin.len());
            }
            line += &(word + " ");
        }
        self.0 += &(comment(line.trim_end()) + "\n");
    }

    fn sql<S: AsRef<str>>(&mut self, statements: impl IntoIterator<Item = S>) {
        let statements: Vec<_> = statements.into_iter().map(|statement| format!("{};\n", statement.as_ref())).collect();
        self.0 += &statements.join("\n");
    }
}

fn heading(program: &Program) -> String {
    let mut page = Page(comment(&format!("job {}", program.name)) + "\n");
    program.values.iter().for_each(|(name, value)| page.field("param", [format!("{name} = {value}")]));
    program.attachments.iter().for_each(|(name, path)| page.field("attach", [format!("{name} {path:?}")]));
    page.field("keys", (!program.foreign_keys).then(|| "foreign keys are off".to_owned()));
    program.settings.iter().for_each(|setting| page.field("setting", [setting.to_string()]));
    page.0 += "--\n-- Written by `rowmill compile`. To change it, edit the job file.\n";
    if program
        .order
        .sequence()
        .iter()
        .any(|step| program.dialect.tokens(&step_listing(program, *step)).any(|token| token.text == ":now"))
    {
        page.0 += ABOUT_NOW;
    }
    page.0
}

fn step_listing(program: &Program, index: usize) -> String {
    let step = &program.steps[index];
    let mut page = Page(format!("{RULE}{}\n", step.name));
    page.field("after", program.order.after(index).iter().map(|earlier| program.steps[*earlier].name.clone()));
    // Of a deferred step's tables only those are known that exist already.
    if !matches!(step.task, Task::Deferred(_)) {
        page.field("reads", tables(&step.footprint.reads));
        page.field("writes", tables(&step.footprint.writes));
    }
    page.field("paced", pacing(step));
    step.allows
        .iter()
        .for_each(|allow| page.field("allow", [format!("{}: {:?}", allow.rule.value.name(), allow.reason)]));
    step.footprint.notes.iter().for_each(|note| page.field("note", [note.clone()]));
    match &step.task {
        Task::Finished => page.say("Finished."),
        Task::Deferred(definition) => {
            page.say("This step depends on DDL that has not run yet. It is checked and bounded when it starts:");
            page.0.extend(definition.lines().map(|line| comment(&format!("  {line}")) + "\n"));
        }
        Task::Once(once) => once_listing(&mut page, once),
        Task::Check(query) => {
            page.say("The job fails here if this returns a row.");
            page.sql([query]);
        }
        Task::Chunked(chunked) => pass_listing(&mut page, chunked),
    }
    for query in &step.throttle_while {
        page.say("The step waits while this returns a row.");
        page.sql([query]);
    }
    if let Some(gate) = &step.gate {
        page.say("After each wave, the job fails if this returns a row.");
        page.sql([gate]);
    }
    page.0
}

fn tables(tables: &BTreeMap<String, BTreeSet<String>>) -> Vec<String> {
    let entry = |(name, ways): (&String, &BTreeSet<String>)| match ways.contains("") {
        true => name.clone(),
        false => format!("{name} ({})", ways.iter().cloned().collect::<Vec<_>>().join("; ")),
    };
    tables.iter().map(entry).collect()
}

fn pacing(step: &Step) -> Vec<String> {
    let usual = Pacing::default().clauses();
    step.pacing.clauses().into_iter().filter(|clause| step.chunked().is_some() || !usual.contains(clause)).collect()
}

fn once_listing(page: &mut Page, once: &Once) {
    page.say(match once {
        Once { outside_transaction: true, .. } => "Not chunked, and outside any transaction: other writers may wait for as long as it takes.",
        Once { checked_keys: Some(_), .. } => "Not chunked: one transaction, which holds its locks for as long as it takes. Foreign keys are off while it runs, so that the DROP cannot cascade, and are checked before it commits.",
        _ => "Not chunked: one transaction, which holds its locks for as long as it takes.",
    });
    page.sql(&once.statements);
}

fn pass_listing(page: &mut Page, chunked: &ChunkedStep) {
    let keyed = &chunked.keyed;
    let (source, row_key) = (keyed.table.sql(), keyed.row_key.columns(""));
    if let Some(query) = &chunked.chunk_by {
        page.say("Each value that this returns starts a chunk.");
        page.sql([query]);
    }
    if let Some(saved_keys) = &chunked.saved_keys {
        let (why, filter) = match &saved_keys.filter_once {
            Some(filter) => ("from one snapshot", Some(filter)),
            None => ("in short batches", chunked.filter.as_ref()),
        };
        let groups = saved_keys.groups.as_ref().map(|groups| format!(" sorted by {},", groups.columns("")));
        page.say(&format!("First these keys are saved,{} {why}. Each batch lists its share in {KEYS}, less any row that has changed since.", groups.unwrap_or_default()));
        page.sql([format!(
            "SELECT {row_key} FROM {source}{}",
            filter.map(|filter| format!("\nWHERE {filter}")).unwrap_or_default()
        )]);
    }
    if let ChunkAction::Move(action) = &chunked.action {
        page.say("A destination that is missing is made.");
        page.sql(action.tables.iter().flat_map(|table| MovedTable::create(&table.from, &table.destination())));
    }
    let rows = if chunked.saved_keys.is_some() { BatchRows::Keys } else { BatchRows::Review };
    let range = match (keyed.key.is_simple() && keyed.key.parts[0].column.not_null, &chunked.saved_keys) {
        (_, Some(_)) => String::new(),
        (true, _) => " :lo and :hi are its ends; the first has no :lo.".to_owned(),
        _ => format!(
            " :lo and :hi are its ends in the order {}; the comparison runs as one index seek for each column.",
            keyed.key
        ),
    };
    page.say(&format!("Each batch is one transaction, with its checkpoint.{range}"));
    let table = chunked.batch.iter().map(|batch| batch.table.create.clone());
    page.sql(table.chain(chunked.statements(rows)));
    match &chunked.action {
        ChunkAction::Statements(_) => {}
        ChunkAction::Move(action) if action.file.is_some() => page.say("The copies are committed to the other file first, and taken back if the deletes are not. A batch fails unless it copies exactly the rows that it deletes."),
        ChunkAction::Move(_) => page.say("A batch fails unless it copies exactly the rows that it deletes."),
        ChunkAction::Aggregate(aggregate) => {
            page.say(&format!("At the end one transaction merges {PARTIALS} ({}). It holds its locks for as long as it takes.", aggregate.definitions));
            page.sql([&aggregate.merge]);
        }
        ChunkAction::Pipe(pipe) => {
            page.say("Those rows go through this command, with no lock held:");
            page.0 += &(comment(&format!("  $ {}", shell_words::join(&pipe.command))) + "\n");
            page.say("If the rows still read the same, this runs for each line that it printed.");
            page.sql(pipe.write.iter().map(|write| keyed.fill(write, rows)));
        }
    }
    if let Some(match_query) = &chunked.match_query {
        page.say(&format!("Where few rows match, workers list them in {KEYS} ahead of the writer, with no lock held,"));
        page.sql([keyed.fill(match_query, BatchRows::Review)]);
        page.say("and the writer tests them again, with this in place of the first statement above.");
        page.sql(chunked.statements(BatchRows::Keys).first());
    }
}
