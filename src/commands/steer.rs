//! `rowmill pause`, `unpause` and `tune`

use std::time::Duration;

use rowmill_runtime::engine::live::Control;
use rowmill_runtime::target;

use crate::args;
use crate::exit::Exit;
use crate::job_input::job_name;
use crate::output::error::CommandError;
use crate::output::terminal;

const SHORTEST_HOLD: Duration = Duration::from_millis(1);

pub fn pause(args: &args::JobInDatabase) -> Result<Exit, CommandError> {
    send(args, &|control| control.paused = true, "paused")
}

pub fn unpause(args: &args::JobInDatabase) -> Result<Exit, CommandError> {
    send(args, &|control| control.paused = false, "unpaused")
}

pub fn tune(args: &args::Tune) -> Result<Exit, CommandError> {
    let hold = args.hold.map(|hold| hold.max(SHORTEST_HOLD));
    let asked = Control { paused: false, degree: args.degree, hold, rate: args.rate };
    let change = |control: &mut Control| {
        control.degree = asked.degree.or(control.degree);
        control.hold = asked.hold.or(control.hold);
        control.rate = asked.rate.or(control.rate);
    };
    send(&args.subject, &change, &asked.changes_since(&Control::default()).join(", "))
}

/// Asks a live run for a change, and prints its description.
fn send(args: &args::JobInDatabase, change: &dyn Fn(&mut Control), description: &str) -> Result<Exit, CommandError> {
    let engine = target::open(&args.database.db, false)?;
    let job = job_name(&args.job, engine.dialect())?;
    let is_acknowledged = rowmill_runtime::steer(&*engine, &job, change)?;
    let note = if is_acknowledged { "" } else { " (asked, but it has not answered yet)" };
    terminal::print_text(&format!("job {job}: {description}{note}\n"))?;
    Ok(Exit::Finished)
}
