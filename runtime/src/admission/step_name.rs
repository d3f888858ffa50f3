//! Finds the step that a flag names.

use rowmill_compiler::Rendered;
use rowmill_compiler::base::diagnostic;

use crate::base::Error;

/// Its index in the job.
pub fn step_named(rendered: &Rendered, name: &str) -> Result<usize, Error> {
    let names = rendered.step_names();
    if let Some(index) = names.iter().position(|known| known.eq_ignore_ascii_case(name)) {
        return Ok(index);
    }
    let help = match diagnostic::closest(name, &names) {
        Some(known) => format!("did you mean `{known}`?"),
        None => format!("its steps: {}", names.join(", ")),
    };
    Err(Error::refused(format!("the job has no step `{name}`"), help))
}
