//! Whether a request carries on with the job's last run, or starts a new one.

use crate::base::{Error, Request};
use crate::records::runs::{RunRecord, RunState};

/// What becomes of the last run. With neither, it has finished, or there is none.
#[derive(Default)]
pub struct Succession<'r> {
    pub resumed: Option<&'r RunRecord>,
    /// It ends where it stands.
    pub abandoned: Option<&'r RunRecord>,
}

impl<'r> Succession<'r> {
    pub fn of(request: &Request, last: Option<&'r RunRecord>) -> Result<Self, Error> {
        let (job, options) = (request.job, &request.options);
        let name = &job.name;
        let is_finished = last.is_some_and(|last| last.state == RunState::Done);
        let resume = Self { resumed: last, abandoned: None };
        let start_anew = Self { resumed: None, abandoned: if is_finished { None } else { last } };
        match (last, job.undoes()) {
            (Some(last), Some(saved))
                if last.undoes == Some(saved.run) && (last.has_saved_changes || last.has_undone_all()) =>
            {
                Ok(resume)
            }
            (Some(last), Some(saved)) if last.number == saved.run && last.has_saved_changes => Ok(start_anew),
            (_, Some(_)) => Err(Error::refused(
                format!("job `{name}` has just been run again or forgotten"),
                "see `rowmill status`",
            )),
            (None, None) => Ok(Self::default()),
            (Some(_), None) if options.abandon && !is_finished => Ok(start_anew),
            (Some(last), None) if last.undoes.is_some() => {
                if last.has_undone_all() || last.state == RunState::Skipped {
                    return Ok(start_anew);
                }
                Err(Error::refused(
                    format!("the last run of job `{name}` is being undone, and cannot be resumed"),
                    format!(
                        "finish that with `rowmill undo {name}`; or add --abandon, to leave the rest as it is and start anew"
                    ),
                ))
            }
            (Some(_), None) if is_finished && options.redo.is_none() && (job.repeatable || options.again) => {
                Ok(start_anew)
            }
            (Some(_), None) => Ok(resume),
        }
    }
}

/// An undo of a run that has saved only some of its changes would be wrong.
pub fn check_saves_as_before(request: &Request, resumed: &RunRecord) -> Result<(), Error> {
    let job = request.job;
    if job.undoes().is_some() || job.undoable == resumed.has_saved_changes {
        return Ok(());
    }
    let (began, cure) = if job.undoable {
        ("has not saved all its changes", "take `undoable` out")
    } else {
        ("is `undoable`", "put `undoable` back")
    };
    Err(Error::refused(
        format!("run {} of job `{}` {began}, and cannot carry on otherwise", resumed.number, job.name),
        format!("{cure} to go on with it; or start a new run, with --abandon or --again"),
    ))
}
