//! `rowmill status`

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use rowmill_runtime::status::{self, ChunkRecord, ChunkState, JobStatus, State, StepStatus};
use rowmill_runtime::{Error, target};
use serde_json::json;

use crate::args::{self, TextOrJson};
use crate::job_file::job_name;
use crate::output::error::Problem;
use crate::output::format;
use crate::output::terminal;
use crate::{Exit, databases};

const MAP_WIDTH: usize = 60;
const MAP_LINES: usize = 12;

/// A database, and one of its jobs or why there is none to show.
type Entry = (String, Result<JobStatus, Error>);

pub fn status(args: &args::Status) -> Result<Exit, Problem> {
    let targets = databases::expand(&args.databases.db, None)?.targets;
    let job = args.job.as_ref().map(|job| job_name(job, target::dialect(&targets[0]))).transpose()?;
    let redraws = args.watch && args.format == TextOrJson::Text && std::io::stdout().is_terminal();
    loop {
        let began = Instant::now();
        let mut entries: Vec<_> = targets.iter().flat_map(|target| read(target, job.as_deref())).collect();
        if targets.len() == 1
            && let Some((_, Err(error))) = entries.pop_if(|(_, status)| status.is_err())
        {
            return Err(error.into());
        }
        let text = match args.format {
            TextOrJson::Json => json(&entries, targets.len() == 1 && job.is_some(), args.watch),
            TextOrJson::Text if targets.len() > 1 => overview(&entries),
            TextOrJson::Text if entries.is_empty() => "no job has run on this database\n".to_owned(),
            TextOrJson::Text => entries
                .iter()
                .flat_map(|(_, status)| status)
                .map(|status| describe(status, args.watch))
                .collect::<Vec<_>>()
                .join("\n"),
        };
        terminal::print(&format!(
            "{}{}",
            if redraws { terminal::CLEAR_SCREEN } else { "" },
            terminal::harmless(&text)
        ))?;
        if !args.watch || !entries.iter().flat_map(|(_, status)| status).any(|status| status.state.is_live()) {
            return Ok(if entries.iter().all(|(_, status)| status.is_ok()) { Exit::Finished } else { Exit::Refused });
        }
        // A big plan takes a while to read, and watching it must not keep a core busy.
        std::thread::sleep((began.elapsed() * 10).max(Duration::from_millis(if redraws { 500 } else { 1_000 })));
    }
}

fn read(target: &str, job: Option<&str>) -> Vec<Entry> {
    let statuses = target::open(target, false).and_then(|engine| {
        let jobs = job.map_or_else(|| status::jobs(&*engine), |job| Ok(vec![job.to_owned()]))?;
        Ok(jobs.iter().map(|job| status::of_job(&*engine, job)).collect())
    });
    statuses
        .unwrap_or_else(|error| vec![Err(error)])
        .into_iter()
        .map(|status| (target::shown(target), status))
        .collect()
}

fn json(entries: &[Entry], is_one: bool, is_stream: bool) -> String {
    let object = |(db, status): &Entry| {
        let mut object = status
            .as_ref()
            .map_or_else(|error| json!({"state": null, "error": error.to_string()}), |status| json!(status));
        object["db"] = db.as_str().into();
        object
    };
    let value = if is_one { object(&entries[0]) } else { entries.iter().map(object).collect() };
    if is_stream { format!("{value}\n") } else { format!("{value:#}\n") }
}

fn overview(entries: &[Entry]) -> String {
    let row = |(db, status): &Entry| match status {
        Ok(status) => {
            let (done, chunks) = status
                .steps
                .iter()
                .fold((0, 0), |(done, chunks), step| (done + step.chunks_done, chunks + step.chunks));
            let note = status
                .error
                .clone()
                .or(status.waiting_for.as_ref().map(|reason| format!("waiting for {reason}")))
                .unwrap_or_default();
            vec![
                db.clone(),
                status.job.clone(),
                status.state.to_string(),
                format!("{done}/{chunks}"),
                format::count(status.rows),
                format::shortened(&note, 80),
            ]
        }
        Err(error) => vec![db.clone(), String::new(), String::new(), String::new(), String::new(), error.to_string()],
    };
    format::table("", &["database", "job", "state", "chunks", "rows", ""], entries.iter().map(row))
}

fn describe(status: &JobStatus, with_map: bool) -> String {
    let hosts = if status.processes > 1 { format!(" in {} processes", status.processes) } else { String::new() };
    let mut text = format!("job {}, run {}: {}{hosts}\n", status.job, status.run, status.state);
    text += &format!("  {}\n", format::pace(status.rows, status.rows_per_second, status.seconds_left));
    text += &format!(
        "  started {}{}\n",
        status.started_at,
        status.ended_at.as_ref().map(|end| format!(", ended {end}")).unwrap_or_default()
    );
    text.extend(
        status.parameters.iter().map(|(name, value)| format!("  {name} = {}\n", format::shortened(value, 100))),
    );
    text.extend(status.waiting_for.iter().map(|reason| format!("  waiting for {reason}\n")));
    text.extend(status.error.iter().map(|error| format!("  {error}\n")));
    if matches!(status.state, State::Interrupted | State::Stopped | State::Failed) {
        text += "  `rowmill run` carries on from the checkpoints\n";
    }
    let row = |step: &StepStatus| {
        let chunks = if step.kind.is_chunked() && step.state != State::Pending {
            format!("{}/{}", step.chunks_done, step.chunks)
        } else {
            String::new()
        };
        let skipped = (step.skipped > 0).then(|| format!("{} skipped", format::count(step.skipped)));
        let notes: Vec<_> = skipped
            .into_iter()
            .chain((step.left_alone > 0).then(|| format!("{} left alone", format::count(step.left_alone))))
            .collect();
        vec![step.name.clone(), step.state.to_string(), chunks, format::count(step.rows), notes.join(", ")]
    };
    text +=
        &format!("\n{}", format::table("  ", &["step", "state", "chunks", "rows", ""], status.steps.iter().map(row)));
    let mapped: Vec<_> =
        status.steps.iter().filter(|step| with_map && step.kind.is_chunked() && step.chunks > 0).collect();
    text.extend(mapped.iter().map(|step| format!("\n  {}\n{}", step.name, map(&step.chunk_records))));
    text + if mapped.is_empty() { "" } else { "\n  # done   > running   . pending   s skipped   ! failed\n" }
}

/// A line for each wave, and a mark for each chunk. Where there are too many, one stands for several.
fn map(chunks: &[ChunkRecord]) -> String {
    let waves: Vec<_> = chunks.chunk_by(|one, next| one.wave == next.wave).collect();
    let lines: Vec<_> = waves.chunks(waves.len().div_ceil(MAP_LINES)).map(<[_]>::concat).collect();
    let each = lines.iter().map(Vec::len).max().unwrap_or(1).div_ceil(MAP_WIDTH);
    let mark = |chunks: &[ChunkRecord]| {
        let marks = [
            (ChunkState::Failed, '!'),
            (ChunkState::Running, '>'),
            (ChunkState::Skipped, 's'),
            (ChunkState::Pending, '.'),
        ];
        marks.iter().find(|(state, _)| chunks.iter().any(|chunk| chunk.state == *state)).map_or('#', |(_, mark)| *mark)
    };
    let line = |chunks: &Vec<ChunkRecord>| {
        let (first, last) = (chunks[0].wave, chunks[chunks.len() - 1].wave);
        format!(
            "    {:<18} {}\n",
            if first == last { format!("wave {first}") } else { format!("waves {first}-{last}") },
            chunks.chunks(each).map(mark).collect::<String>()
        )
    };
    lines.iter().map(line).chain((each > 1).then(|| format!("    each mark is {each} chunks\n"))).collect()
}
