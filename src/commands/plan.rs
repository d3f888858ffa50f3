//! `rowmill plan`

use rowmill_compiler::job::Attachment;
use rowmill_compiler::program::plan::JobPlan;
use rowmill_compiler::program::script::script;
use rowmill_runtime::plan::{self, Compiled};
use rowmill_runtime::{Error, Request, target};

use crate::args::{self, PlanFormat};
use crate::exit::Exit;
use crate::job_input::JobInput;
use crate::output::error::CommandError;
use crate::output::{self, diagram, escape, terminal};

pub fn plan(args: &args::Plan) -> Result<Exit, CommandError> {
    let engine = target::open(&args.database.db, false)?;
    let input = JobInput::load(&args.job, engine.dialect())?;
    let job = input.for_next_run(&*engine)?;
    let request = job.request();
    let compiled = plan::remainder(&*engine, &request).map_err(|error| job.error(error))?;
    let is_for_script = args.format == PlanFormat::Sql;
    let plan = compiled.plan(&*engine, &request, is_for_script)?;
    let program = &compiled.program;
    job.print_warnings(program);
    if compiled.is_remainder() {
        terminal::message("this is what is left of the job's unfinished run");
    }
    let text = match args.format {
        PlanFormat::Text => escape::for_terminal(&output::plan::text(program, &plan)),
        PlanFormat::Json => output::plan::json(program, &plan),
        PlanFormat::Dot => diagram::dot(program, &plan),
        PlanFormat::Mermaid => diagram::mermaid(program, &plan),
        PlanFormat::Sql => sql_script(&compiled, &plan, &request)?,
    };
    terminal::print_data(&text)?;
    Ok(Exit::Finished)
}

fn sql_script(compiled: &Compiled, plan: &JobPlan, request: &Request) -> Result<String, Error> {
    let refusal =
        |reason: &str| Error::refused(format!("this job cannot be written as a script: {reason}"), "use `rowmill run`");
    if compiled.is_remainder() {
        return Err(refusal("it has an unfinished run, whose checkpoints a script would not move"));
    }
    // The script may be run from any folder.
    let mut attachments = Vec::new();
    for Attachment { name, path } in request.attachments(&compiled.rendered) {
        let path = std::path::absolute(&path).unwrap_or(path).display().to_string();
        attachments.push(Attachment { name, path });
    }
    script(&compiled.program, plan, &attachments, &compiled.now).map_err(|reason| refusal(&reason))
}
