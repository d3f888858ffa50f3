//! The values of a job's parameters, from `--set` and from the run that is being resumed.

use rowmill_compiler::job::params::{Values, bind};

use crate::base::{Error, Request};
use crate::records::runs::RunRecord;

/// A value that was set for a parameter with no default need not be set again to resume.
pub fn for_run(request: &Request, resumed: Option<&RunRecord>) -> Result<Values, Error> {
    let params = &request.job.params;
    let Some(resumed) = resumed else { return Ok(bind(params, request.settings, &Values::new())?) };
    if request.job.repeatable {
        return for_repeatable_job(request, &resumed.values);
    }
    let mut stored = resumed.values.clone();
    stored.retain(|name, _| params.iter().any(|param| param.name.value == *name && param.default.is_none()));
    Ok(bind(params, request.settings, &stored)?)
}

/// The run keeps its `stored` values. New ones are for the next run, but a mistake in them is refused now.
fn for_repeatable_job(request: &Request, stored: &Values) -> Result<Values, Error> {
    let mut values = bind(&request.job.params, request.settings, stored)?;
    let has_new_values = values.iter().any(|(name, value)| stored.get(name).is_some_and(|stored| stored != value));
    if let Some(step) = &request.options.redo
        && has_new_values
        && !request.settings.is_empty()
    {
        return Err(Error::refused(
            format!("--redo {step} repeats a step of the last run with that run's values, and --set gives others"),
            "leave --set out to redo the step, or leave --redo out to start a run with the new values",
        ));
    }
    for (name, value) in &mut values {
        if let Some(stored) = stored.get(name) {
            value.clone_from(stored);
        }
    }
    Ok(values)
}
