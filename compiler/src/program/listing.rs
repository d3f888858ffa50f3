//! The compiled SQL as a reviewer reads it. It depends on the job and the schema, never on the data or the machine.

use std::collections::{BTreeMap, BTreeSet};

use super::page::Page;
use super::{Program, Step, StepBody, online_listing};
use crate::base::quote::comment;
use crate::catalog::distribution::{ANY_SHARD, SHARD_VALUES};
use crate::generate::saved_keys_table::select_all;
use crate::generate::{BatchRows, ChunkAction, ChunkedStep, Family, KEYS, Once, PARTIALS, SAVED, SavedKeysTable};
use crate::job::Attachment;
use crate::job::pacing::Pacing;

/// Starts each step's part of a listing.
const STEP_HEADING: &str = "-- ----------------------------------------------------------------------------\n-- step ";
const ORIGIN: &str = "--\n-- Written by `rowmill compile`. To change it, edit the job file.\n";
const AT_ONCE: &str = "The change is made at once, since no writer has to wait while rows are read.";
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

pub fn is_listing(text: &str) -> bool {
    text.starts_with("-- job ") && text.contains(ORIGIN)
}

/// A reviewed listing and a program's own, so that they are equal if the one covers what the other is about to run. Both are
/// without the steps that are finished. A step that depended on DDL may have been reviewed as it is written.
pub fn comparable(program: &Program, reviewed: &str) -> (String, String) {
    let step_of = |part: &str| program.steps.iter().position(|step| part.lines().next() == Some(&step.name));
    let parts_to_run = |listing: &str| {
        let is_finished = |index: usize| matches!(program.steps[index].body, StepBody::Finished | StepBody::CleaningUp);
        let listing = listing.replacen(ABOUT_NOW, "", 1);
        let parts = listing.split(STEP_HEADING).filter(|part| !step_of(part).is_some_and(is_finished));
        parts.map(|part| part.trim_end().to_owned()).collect::<Vec<_>>()
    };
    let reviewed = parts_to_run(reviewed);
    let mut own = parts_to_run(&listing(program));
    for part in &mut own {
        let Some(index) = step_of(part) else { continue };
        let as_written = [way(&program.steps[index]), None].map(|way| listing_as_written(program, index, way));
        let mut forms = as_written.iter().map(|form| form[STEP_HEADING.len()..].trim_end().to_owned());
        if let Some(form) = forms.find(|form| reviewed.contains(form)) {
            *part = form;
        }
    }
    let joined = |parts: Vec<String>| parts.join(&format!("\n\n{STEP_HEADING}")) + "\n";
    (joined(reviewed), joined(own))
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
    if program.is_undoable {
        page.field(
            "undo",
            vec!["each batch saves what it changes, deleted rows too, until the next run or `forget`".to_owned()],
        );
    }
    page.into_text() + ORIGIN
}

fn step_page(program: &Program, index: usize) -> Page {
    let mut page = Page::starting_with(format!("{STEP_HEADING}{}\n", program.steps[index].name));
    let after = program.order.after(index).iter().map(|earlier| program.steps[*earlier].name.clone());
    page.field("after", after.collect());
    page
}

/// How a step that changes the schema does that.
fn way(step: &Step) -> Option<&'static str> {
    match &step.body {
        StepBody::Deferred { way } => *way,
        StepBody::Online(change) => Some(change.way),
        StepBody::Once(once) if once.is_quick => Some(AT_ONCE),
        _ => None,
    }
}

fn listing_as_written(program: &Program, index: usize, way: Option<&str>) -> String {
    let step = &program.steps[index];
    let mut page = step_page(program, index);
    page.field("paced", own_pacing(step));
    write_allows(&mut page, step);
    if let Some(way) = way {
        page.paragraph(way);
    }
    page.paragraph("This step depends on DDL that has not run yet. It is compiled when it starts:");
    for line in step.definition.lines() {
        page.line(&format!("  {line}"));
    }
    page.into_text()
}

fn step_listing(program: &Program, index: usize) -> String {
    let step = &program.steps[index];
    if matches!(step.body, StepBody::Deferred { .. }) || (step.is_foreseen && step.chunked().is_none()) {
        return listing_as_written(program, index, way(step));
    }
    let mut page = step_page(program, index);
    write_fields(&mut page, program, step);
    match &step.body {
        StepBody::Finished => page.paragraph("Finished."),
        StepBody::Deferred { .. } => {}
        StepBody::Once(once) => write_once(&mut page, once),
        StepBody::Check(query) => {
            page.paragraph("The job fails here if this returns a row.");
            page.sql([query]);
        }
        StepBody::Chunked(chunked) => write_forms(&mut page, chunked),
        StepBody::Online(change) => online_listing::write(&mut page, change),
        StepBody::CleaningUp => page.paragraph("The switch has been made, and only the cleaning up is left."),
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

fn write_fields(page: &mut Page, program: &Program, step: &Step) {
    page.field("reads", tables(&step.footprint.reads));
    page.field("writes", tables(&step.footprint.writes));
    page.field(
        "saves",
        step.capture.iter().flat_map(|capture| &capture.tables).map(|table| table.logged.summary()).collect(),
    );
    page.field("paced", if step.chunked().is_some() { step.pacing.clauses() } else { own_pacing(step) });
    if step.foreign_keys != program.foreign_keys {
        page.field("keys", vec![format!("foreign keys are {}", if step.foreign_keys { "on" } else { "off" })]);
    }
    page.field("setting", step.settings.iter().map(ToString::to_string).collect());
    write_allows(page, step);
    for note in &step.footprint.notes {
        page.field("note", vec![note.clone()]);
    }
}

fn write_allows(page: &mut Page, step: &Step) {
    for allow in &step.allows {
        page.field("allow", vec![format!("{}: {:?}", allow.rule.value.name(), allow.reason)]);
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

/// Only the clauses that the step sets itself.
fn own_pacing(step: &Step) -> Vec<String> {
    let defaults = Pacing::default().clauses();
    step.pacing.clauses().into_iter().filter(|clause| !defaults.contains(clause)).collect()
}

fn write_once(page: &mut Page, once: &Once) {
    if once.is_quick {
        page.paragraph(AT_ONCE);
    } else if once.incremental_vacuum().is_some() {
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

/// The listing is the same whichever form a run has chosen.
fn write_forms(page: &mut Page, chunked: &ChunkedStep) {
    let Some(other) = chunked.other_form.as_deref() else { return write_chunked(page, chunked) };
    let (first, saved) = if chunked.saved_result().is_some() { (other, chunked) } else { (chunked, other) };
    write_chunked(page, first);
    match &saved.suits_if {
        Some(query) => {
            page.paragraph("If this gives a row when the run starts, those batches would be slow, and the step goes as follows instead.");
            page.sql([query]);
        }
        None => page.paragraph("If a sample of a large source shows many groups, the merge would be long, and the step goes as follows instead."),
    }
    write_chunked(page, saved);
}

fn write_chunked(page: &mut Page, chunked: &ChunkedStep) {
    for sentence in &chunked.rewrites {
        page.paragraph(sentence);
    }
    if !chunked.job_indexes.is_empty() {
        page.paragraph(
            "So that no batch reads a whole table, each of these is built first if its table is large, online as by \
             `alter`, and dropped when the step ends.",
        );
        page.sql(chunked.job_indexes.iter().map(|index| &index.definition));
    }
    if let Some(query) = &chunked.chunk_by {
        page.paragraph("Each value that this returns starts a chunk.");
        page.sql([query]);
    }
    match chunked.new_saved_table() {
        Some(table) if chunked.saved_result().is_some() => write_saved_result(page, &table),
        Some(_) => write_saved_keys(page, chunked),
        None => {}
    }
    if let Some(action) = chunked.as_move() {
        page.paragraph("A destination that is missing is made.");
        page.sql(action.tables.iter().flat_map(|table| table.create_destination()));
    }
    if let ChunkAction::DeleteWithChildren(tree) = &chunked.action {
        page.paragraph("These rows are deleted, with those that refer to them:");
        for line in &tree.outline {
            page.line(&format!("  {line}"));
        }
    }
    write_batch(page, chunked);
    write_action_details(page, chunked);
    write_searches(page, chunked);
    if let Some(family) = &chunked.family {
        write_family(page, family);
    }
}

fn write_saved_result(page: &mut Page, table: &SavedKeysTable) {
    let changed = if table.checks_rows() { " It skips a row whose digest has changed since." } else { "" };
    page.paragraph(&format!(
        "This reads one snapshot, and keeps no writer out. Each batch lists its share of {SAVED} in {KEYS}.{changed}"
    ));
    page.sql([format!("CREATE TABLE {SAVED} ({})", table.definitions()), table.save_all("")]);
    if let Some(sql) = table.pull_linked_for_review() {
        page.paragraph("Before that, it takes in the saved rows that foreign keys tie to its own.");
        page.sql([sql]);
    }
}

fn write_saved_keys(page: &mut Page, chunked: &ChunkedStep) {
    let keyed = &chunked.keyed;
    let how = if chunked.filter_once().is_some() { "from one snapshot" } else { "in short batches" };
    let sorted = chunked.groups().map(|groups| format!(" sorted by {},", groups.columns(""))).unwrap_or_default();
    page.paragraph(&if keyed.row_key.is_by_storage() && chunked.filter_once().is_none() {
        format!(
            "First the places of these rows are saved, from one snapshot, since they have no key. Each batch lists its \
             share in {KEYS}, and fails if one of them has changed or gone since."
        )
    } else if chunked.locks_saved_rows() {
        format!(
            "First these keys are saved,{sorted} {how}. Each batch lists its share in {KEYS}, and skips any row that has \
             changed since in a column that picked it."
        )
    } else {
        format!(
            "First these keys are saved, sorted by {}, so that no row is met twice or missed if the application \
             changes its place in that order. Each batch lists its share in {KEYS}.",
            keyed.key
        )
    });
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
    write_route(page, chunked);
    let mut statements = Vec::from_iter(chunked.table_lock());
    statements.extend(chunked.batch_tables().into_iter().map(|table| table.create.clone()));
    let rows = if chunked.saved_keys.is_some() { BatchRows::Keys } else { BatchRows::Review };
    statements.extend(chunked.statements(rows));
    page.sql(statements);
}

fn write_route(page: &mut Page, chunked: &ChunkedStep) {
    let Some(column) = chunked.keyed.table.distribution_column().filter(|_| !chunked.inserts_saved_rows()) else {
        return;
    };
    let values = format!("{SHARD_VALUES} are the values of {} among its rows there", column.name);
    page.paragraph(&if chunked.follows_shards {
        format!("It lies in one shard: {ANY_SHARD} is false, and {values}.")
    } else {
        format!(
            "It spans the shards, so {ANY_SHARD} is true. Only what locks rows runs for each shard in turn: {values}."
        )
    });
}

/// What the action does beside the statements of a batch.
fn write_action_details(page: &mut Page, chunked: &ChunkedStep) {
    match &chunked.action {
        ChunkAction::DeleteWithChildren(tree) if tree.has_cycle => {
            page.paragraph("The statements that list children are repeated until they add no row.");
        }
        ChunkAction::Statements(_)
        | ChunkAction::DeleteWithChildren(_)
        | ChunkAction::Copy(_)
        | ChunkAction::Undo(_) => {}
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

/// The ways in which the step may find its rows. Which of them it takes depends on the data.
fn write_searches(page: &mut Page, chunked: &ChunkedStep) {
    let keyed = &chunked.keyed;
    if chunked.may_go_by_partition {
        page.paragraph("A chunk may lie in one partition, whose bounds are then tested beside :lo and :hi.");
    }
    if let Some(order) = &chunked.storage_order {
        page.paragraph(&format!(
            "If the key is scattered over the table, :lo and :hi bound {order} in its place, and the step ends with a \
             search for rows that have moved behind it."
        ));
    }
    let Some(search) = &chunked.search else { return };
    let matches = search.all_matches(keyed);
    if chunked.ends_with_sweep {
        page.paragraph("The application can move a row behind the batches, so the step ends with this search for any.");
        page.sql([&matches]);
    }
    if search.has_condition && chunked.saved_keys.as_ref().is_some_and(|saved| saved.only_keep_places(keyed)) {
        page.paragraph("Where an index finds few rows for this query, only those are saved.");
        page.sql([&matches]);
    }
    if chunked.narrowing_search().is_some() {
        page.paragraph("Where few rows match, they are found with no lock held, by an index if there is one,");
        page.sql([&matches]);
        page.paragraph("and a batch may test just those again, with this in place of its first statement.");
        page.sql(chunked.statements(keyed.listed_rows()).first());
    }
}

fn write_family(page: &mut Page, family: &Family) {
    page.paragraph(
        "If one row has too many children for a batch, it is recorded as going, and they go first, :rows at a time. \
         Each of these picks the children of the row :key.",
    );
    page.sql(family.links().map(|link| link.removal.first_statement()));
    if !family.forbidding_queries.is_empty() {
        page.paragraph("That is only begun if none of these returns a row.");
        page.sql(&family.forbidding_queries);
    }
}
