//! `rowmill pause`, `unpause` and `tune`

use std::time::Duration;

use rowmill_runtime::engine::live::Control;

use crate::output::error::Problem;
use crate::output::terminal;
use crate::{Exit, args};

pub fn steer(args: &args::Named, change: &dyn Fn(&mut Control)) -> Result<Exit, Problem> {
    let (engine, job) = super::open(args)?;
    let has_heard = rowmill_runtime::steer(&*engine, &job, change)?;
    let [mut from_paused, mut asked] = [true, false].map(|paused| Control { paused, ..Control::default() });
    change(&mut from_paused);
    change(&mut asked);
    let changes = asked.changes(&Control { paused: !from_paused.paused, ..Control::default() }).join(", ");
    terminal::show(&format!(
        "job {job}: {changes}{}\n",
        if has_heard { "" } else { " (asked, but it has not answered yet)" }
    ))
    .map(|()| Exit::Finished)
}

pub fn tune(args: &args::Tune) -> Result<Exit, Problem> {
    steer(&args.named, &|control| {
        control.degree = args.degree.or(control.degree);
        control.hold = args.hold.map(|hold| hold.max(Duration::from_millis(1))).or(control.hold);
        control.rate = args.rate.or(control.rate);
    })
}
