//! `rowmill try`

use rowmill_compiler::base::value::Value;
use rowmill_runtime::trial::{self, Example, Sample, Trial};
use rowmill_runtime::{Request, plan, target};

use crate::job_file::JobFile;
use crate::output::error::Problem;
use crate::output::format;
use crate::output::terminal;
use crate::{Exit, args};

const VALUE_WIDTH: usize = 40;
const LINE_WIDTH: usize = 110;

pub fn trial(args: &args::Try) -> Result<Exit, Problem> {
    let engine = target::open(&args.database.db, false)?;
    let file = JobFile::load(&args.job.file, engine.dialect())?;
    let request = Request { interrupt: super::run::interrupt(), ..file.request(&args.job) };
    let compiled = plan::remainder(&*engine, &request).map_err(|error| file.source.blame(error))?;
    file.warn(&compiled.program);
    let trials = trial::trial(&*engine, &request, &compiled, args.run_programs)?;
    let mut text = String::new();
    for (step, trial) in &trials {
        text += &match trial {
            Trial::Untried(reason) => format!("step {}: not tried, since {reason}\n", step.name),
            Trial::Quick => format!("step {}: runs in one go, within a batch's time\n", step.name),
            Trial::Failed(range, fault) => format!(
                "step {}: would fail{}: {fault}\n",
                step.name,
                range.as_ref().map(|range| format!(" in {range}")).unwrap_or_default()
            ),
            Trial::Sampled(sample) => describe(&step.name, sample),
        };
    }
    terminal::show(&(text + "\nEverything was rolled back. Each step was tried on the rows as they are now.\n"))?;
    Ok(if trials.iter().any(|(_, trial)| matches!(trial, Trial::Failed(..))) { Exit::Failed } else { Exit::Finished })
}

fn describe(step: &str, sample: &Sample) -> String {
    let (rows, time) = (format::roughly(sample.estimated_rows), format::duration(sample.estimated_time.as_secs_f64()));
    let mut text = format!("step {step}: about {rows} rows would change, in about {time}\n");
    let (read, places) = (format::count(sample.rows_read), format::many(sample.places, "place"));
    text += &format!(
        "  sampled {read} of about {} source rows, at {places}; {} changed\n",
        format::roughly(sample.source_rows),
        format::many(sample.rows_changed, "row")
    );
    text.extend(
        sample.skips.first().map(|error| {
            format!("  would skip rows at {}, as for: {error}\n", format::many(sample.skips.len(), "place"))
        }),
    );
    text.extend(sample.examples.iter().map(example));
    let reached = sample.reach.iter().filter(|(_, counts)| counts.iter().any(|count| *count > 0.0));
    let rows: Vec<_> = reached
        .map(|(table, counts)| std::iter::once(table.clone()).chain(counts.map(format::roughly)).collect())
        .collect();
    if !rows.is_empty() {
        text += "  in all, with cascades and triggers, about:\n";
        text += &format::table("    ", &["table", "inserted", "updated", "deleted"], rows);
    }
    text
}

fn example(Example { key, columns }: &Example) -> String {
    let shown = |value: &dyn ToString| format::shortened(&value.to_string(), VALUE_WIDTH);
    let is_deleted = columns.iter().all(|(_, _, after)| after.is_none());
    let column = |(name, before, after): &(String, Value, Option<Value>)| {
        after.as_ref().map_or(format!("{name} {}", shown(before)), |after| {
            format!("{name} {} -> {}", shown(before), shown(after))
        })
    };
    let columns = columns.iter().map(column).collect::<Vec<_>>().join(", ");
    format!(
        "  row {}: {}\n",
        shown(key),
        if is_deleted { format::shortened(&format!("deleted ({columns})"), LINE_WIDTH) } else { columns }
    )
}
