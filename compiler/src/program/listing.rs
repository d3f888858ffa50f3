//! The compiled SQL as a reviewer reads it. It depends on the job and the schema, never on the data or the machine.

use std::collections::{BTreeMap, BTreeSet};

use super::page::Page;
use super::{Program, Step, StepBody};
use crate::base::quote::comment;
use crate::generate::saved_keys::select_all;
use crate::generate::{BatchRows, BoundedSql, ChunkAction, ChunkedStep, KEYS, Once, PARTIALS};
use crate::job::Attachment;
use crate::job::pacing::Pacing;

/// Starts each step's part of a listing.
const STEP_HEADING: &str = "-- ----------------------------------------------------------------------------\n-- step ";
const ABOUT_NOW: &str = "-- :now is the moment at which the run started.\n";

pub fn listing(program: &Program) -> String {
    let steps: Vec<_> = program.order.sequence().iter().map(|step| step_listing(program, *step)).collect();
    let mut text = heading(program);
    if steps.iter().any(|step| program.dialect.tokens(step).any(|token| token.text == ":now")) {
        text += ABOUT_NOW;
    }
    for step in steps {
        text.push('\n');
        text += &step;
    }
    text
}

/// A listing without what is about the steps that are finished, whose SQL is not about to run.
pub fn still_to_run(program: &Program, listing: &str) -> String {
    let is_finished = |part: &str| {
        program
            .steps
            .iter()
            .any(|step| matches!(step.body, StepBody::Finished) && part.lines().next() == Some(&step.name))
    };
    let listing = listing.replacen(ABOUT_NOW, "", 1);
    let parts: Vec<_> = listing.split(STEP_HEADING).filter(|part| !is_finished(part)).map(str::trim_end).collect();
    parts.join(&format!("\n\n{STEP_HEADING}")) + "\n"
}

fn heading(program: &Program) -> String {
    let mut page = Page::starting_with(comment(&format!("job {}", program.name)) + "\n");
    for (name, value) in &program.values {
        page.field("param", vec![format!("{name} = {value}")]);
    }
    for Attachment { name, path } in &program.attachments {
        page.field("attach", vec![format!("{name} {path:?}")]);
    }
    if !program.foreign_keys {
        page.field("keys", vec!["foreign keys are off".to_owned()]);
    }
    for setting in &program.settings {
        page.field("setting", vec![setting.to_string()]);
    }
    page.into_text() + "--\n-- Written by `rowmill compile`. To change it, edit the job file.\n"
}

fn step_listing(program: &Program, index: usize) -> String {
    let step = &program.steps[index];
    let mut page = Page::starting_with(format!("{STEP_HEADING}{}\n", step.name));
    let after = program.order.after(index).iter().map(|earlier| program.steps[*earlier].name.clone());
    page.field("after", after.collect());
    write_fields(&mut page, step);
    match &step.body {
        StepBody::Finished => page.paragraph("Finished."),
        StepBody::Deferred(definition) => {
            page.paragraph("This step depends on DDL that has not run yet. It is checked and bounded when it starts:");
            for line in definition.lines() {
                page.line(&format!("  {line}"));
            }
        }
        StepBody::Once(once) => write_once(&mut page, once),
        StepBody::Check(query) => {
            page.paragraph("The job fails here if this returns a row.");
            page.sql([query]);
        }
        StepBody::Chunked(chunked) => write_chunked(&mut page, chunked),
    }
    for query in &step.throttle_while {
        page.paragraph("The step waits while this returns a row.");
        page.sql([query]);
    }
    if !step.between_waves.is_empty() {
        page.paragraph("After each wave this runs outside any transaction, and perhaps again after a crash.");
        page.sql(&step.between_waves);
    }
    if let Some(gate) = &step.gate {
        page.paragraph("After each wave, the job fails if this returns a row.");
        page.sql([gate]);
    }
    page.into_text()
}

fn write_fields(page: &mut Page, step: &Step) {
    // Of a deferred step's tables only those are known that exist already.
    if !matches!(step.body, StepBody::Deferred(_)) {
        page.field("reads", tables(&step.footprint.reads));
        page.field("writes", tables(&step.footprint.writes));
    }
    page.field("paced", pacing(step));
    for allow in &step.allows {
        page.field("allow", vec![format!("{}: {:?}", allow.rule.value.name(), allow.reason)]);
    }
    for note in &step.footprint.notes {
        page.field("note", vec![note.clone()]);
    }
}

/// Each table with the ways in which the step reaches it, unless it reads the table directly.
fn tables(tables: &BTreeMap<String, BTreeSet<String>>) -> Vec<String> {
    let mut entries = Vec::new();
    for (name, ways) in tables {
        if ways.contains("") {
            entries.push(name.clone());
        } else {
            let ways: Vec<_> = ways.iter().map(String::as_str).collect();
            entries.push(format!("{name} ({})", ways.join("; ")));
        }
    }
    entries
}

/// A step that is not chunked shows only the clauses that it sets itself.
fn pacing(step: &Step) -> Vec<String> {
    let defaults = Pacing::default().clauses();
    step.pacing.clauses().into_iter().filter(|clause| step.chunked().is_some() || !defaults.contains(clause)).collect()
}

fn write_once(page: &mut Page, once: &Once) {
    if once.incremental_vacuum().is_some() {
        page.paragraph("The pages are freed in short transactions, which are paced like batches.");
    } else if once.outside_transaction {
        page.paragraph("Not chunked, and outside any transaction: other writers may wait for as long as it takes.");
    } else if once.checked_keys.is_some() {
        page.paragraph(
            "Not chunked: one transaction, which holds its locks for as long as it takes. Foreign keys are off while \
             it runs, so that the DROP cannot cascade, and are checked before it commits.",
        );
    } else {
        page.paragraph("Not chunked: one transaction, which holds its locks for as long as it takes.");
    }
    page.sql(&once.statements);
}

fn write_chunked(page: &mut Page, chunked: &ChunkedStep) {
    if let Some(query) = &chunked.chunk_by {
        page.paragraph("Each value that this returns starts a chunk.");
        page.sql([query]);
    }
    if chunked.saved_keys.is_some() {
        write_saved_keys(page, chunked);
    }
    if let Some(action) = chunked.as_move() {
        page.paragraph("A destination that is missing is made.");
        page.sql(action.tables.iter().flat_map(|table| table.create_destination()));
    }
    write_batch(page, chunked);
    write_action_details(page, chunked);
    if let Some(match_query) = &chunked.match_query {
        write_match_query(page, chunked, match_query);
    }
}

fn write_saved_keys(page: &mut Page, chunked: &ChunkedStep) {
    let how = if chunked.filter_once().is_some() { "from one snapshot" } else { "in short batches" };
    let sorted = chunked.groups().map(|groups| format!(" sorted by {},", groups.columns(""))).unwrap_or_default();
    page.paragraph(&format!(
        "First these keys are saved,{sorted} {how}. Each batch lists its share in {KEYS}, less any row that has \
         changed since."
    ));
    let filter = chunked.filter_once().or(chunked.filter.as_deref());
    page.sql([select_all(&chunked.keyed.table, &chunked.keyed.row_key.columns(""), filter)]);
}

fn write_batch(page: &mut Page, chunked: &ChunkedStep) {
    let key = &chunked.keyed.key;
    let bounds = if chunked.saved_keys.is_some() {
        String::new()
    } else if key.is_simple() && key.parts[0].column.not_null {
        " :lo and :hi are its ends; the first has no :lo.".to_owned()
    } else {
        format!(" :lo and :hi are its ends in the order {key}; the comparison runs as one index seek for each column.")
    };
    page.paragraph(&format!("Each batch is one transaction, with its checkpoint.{bounds}"));
    let mut statements = Vec::from_iter(chunked.table_lock());
    if let Some(batch) = &chunked.batch {
        statements.push(batch.table.create.clone());
    }
    let rows = if chunked.saved_keys.is_some() { BatchRows::Keys } else { BatchRows::Review };
    statements.extend(chunked.statements(rows));
    page.sql(statements);
}

/// What the action does beside the statements of a batch.
fn write_action_details(page: &mut Page, chunked: &ChunkedStep) {
    match &chunked.action {
        ChunkAction::Statements(_) => {}
        ChunkAction::Move(action) if action.file.is_some() => page.paragraph(
            "The copies are committed to the other file first, and taken back if the deletes are not. A batch fails \
             unless it copies exactly the rows that it deletes.",
        ),
        ChunkAction::Move(_) => page.paragraph("A batch fails unless it copies exactly the rows that it deletes."),
        ChunkAction::Aggregate(aggregate) => {
            page.paragraph(&format!(
                "At the end one transaction merges {PARTIALS} ({}). It holds its locks for as long as it takes.",
                aggregate.definitions
            ));
            page.sql([&aggregate.merge]);
        }
        ChunkAction::Pipe(pipe) => {
            let how_often = if pipe.is_reused { " which each worker starts once," } else { "" };
            page.paragraph(&format!("Those rows go through this command,{how_often} with no lock held:"));
            page.line(&format!("  $ {}", shell_words::join(&pipe.command)));
            page.paragraph("If the rows still read the same, this runs for each line that it printed.");
            page.sql(pipe.write_statements(&chunked.keyed));
        }
    }
}

fn write_match_query(page: &mut Page, chunked: &ChunkedStep, match_query: &BoundedSql) {
    page.paragraph(&format!(
        "Where few rows match, workers list them in {KEYS} ahead of the writer, with no lock held,"
    ));
    page.sql([chunked.keyed.fill(match_query, BatchRows::Review)]);
    page.paragraph("and the writer tests them again, with this in place of the first statement above.");
    page.sql(chunked.statements(BatchRows::Keys).first());
}
