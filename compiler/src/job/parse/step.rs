//! Gathers a step's clauses, and checks that they belong together.

use super::Reader;
use super::atoms::{self, Input};
use super::clause::{Clause, clause};
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::base::span::{Span, Spanned};
use crate::job::pacing::{Chunking, Pacing};
use crate::job::{Action, Pipe, Step, Through, Walk, Work};

const ACTIONS: [&str; 5] = ["once", "check", "each chunk", "move to", "read"];
const PIPE: [&str; 6] = ["through", "write", "partition by", "cluster by", "order by", "timeout"];
const REPEATABLE: [&str; 3] = ["with", "throttle", "allow"];
/// What a `once` or `check` step may have beside its action.
const UNCHUNKED: [&str; 5] = ["after", "retry", "allow", "window", "throttle"];

type Written = Vec<(Spanned<&'static str>, Clause)>;

/// Reads from after a step's `{` to after its `}`.
pub fn body<'a>(reader: &mut Reader<'a>, name: Spanned<String>, input: Input<'a>) -> (Input<'a>, Option<Step>) {
    let errors_before = reader.errors.len();
    let mut written = Written::new();
    let mut rest = atoms::skip_blank(input);
    while !rest.starts_with('}') {
        if reader.errors.len() >= limits::ERRORS {
            return (&rest[rest.len()..], None);
        }
        if rest.is_empty() || atoms::keyword("step")(rest).is_ok() {
            if reader.errors.len() == errors_before {
                let error = Diagnostic::error(format!("step `{}` is never closed", name.value));
                reader.errors.push(error.at(name.span).help("end it with `}`"));
            }
            return (&rest[rest.len()..], None);
        }
        rest = reader.line(rest, |reader, input| {
            let (rest, (words, clause)) = clause(reader.file, input)?;
            let start = reader.file.offset(input);
            let first_word = words.split(' ').next().unwrap_or(words);
            let length = input.bytes().take(first_word.len()).take_while(u8::is_ascii_alphabetic).count();
            written.push((Spanned { value: words, span: Span::new(start, start + length) }, clause));
            Ok((rest, ()))
        });
    }
    if reader.errors.len() == errors_before {
        reader.errors.extend(misfits(&name, &written));
    }
    (&rest[1..], (reader.errors.len() == errors_before).then(|| assemble(name, written)).flatten())
}

fn misfits(step: &Spanned<String>, written: &Written) -> Vec<Diagnostic> {
    let words: Vec<_> = written.iter().map(|(words, _)| words).collect();
    let find = |wanted: &str| words.iter().find(|words| words.value == wanted);
    let Some(action) = words.iter().find(|words| ACTIONS.contains(&words.value)) else {
        let error = Diagnostic::error(format!("step `{}` does nothing", step.value)).at(step.span);
        return error
            .help("give it one of `once { … }`, `check { … }`, `each chunk { … }`, `move to TABLE` or `read { … }`")
            .into();
    };
    let chunked = !matches!(action.value, "once" | "check");
    let saved_keys = |clause: &Clause| {
        matches!(clause, Clause::FilterOnce(_) | Clause::Cluster(_))
            || matches!(clause, Clause::Partition(columns) if !columns.is_empty())
    };
    let picker = written.iter().find(|(_, clause)| saved_keys(clause)).map(|(words, _)| words.value);
    let mut errors = Vec::new();
    for (index, clause) in words.iter().enumerate() {
        let name = clause.value;
        let error = if ACTIONS.contains(&name) && clause.span != action.span {
            Diagnostic::error(format!("a second action, after `{}`", action.value)).help("give it a step of its own")
        } else if !REPEATABLE.contains(&name) && words[..index].iter().any(|earlier| earlier.value == name) {
            Diagnostic::error(format!("a second `{name}` in this step")).help("keep one of the two")
        } else if !chunked && !ACTIONS.contains(&name) && !UNCHUNKED.contains(&name) {
            Diagnostic::error(format!("`{name}` has no meaning in a `{}` step", action.value))
                .help("remove it, or use `each chunk { … }` to work in chunks")
        } else if name == "with" && action.value != "move to" {
            Diagnostic::error("`with … to …` goes with `move to`").help("reach other tables through `{{ chunk }}`")
        } else if PIPE.contains(&name) && action.value != "read" {
            Diagnostic::error(format!("`{name}` belongs to a pipe"))
                .help("a pipe is `read { … }`, `through \"COMMAND\"` and `write { … }`")
        } else if let Some(picker) = picker.filter(|_| name == "catch up") {
            Diagnostic::error(format!("`catch up` looks for new rows, but `{picker}` has picked them all at the start"))
                .help("remove one of the two")
        } else {
            continue;
        };
        errors.push(error.at(clause.span));
        if errors.len() >= limits::ERRORS {
            break;
        }
    }
    for missing in PIPE[..2].iter().filter(|needed| action.value == "read" && find(needed).is_none()) {
        let error = Diagnostic::error(format!("this pipe has no `{missing}`")).at(action.span);
        errors.push(error.help("a pipe is `read { … }`, `through \"COMMAND\"` and `write { … }`"));
    }
    if chunked && find("source").is_none() {
        let error = Diagnostic::error(format!("`{}` needs a table to walk", action.value));
        errors.push(error.at(action.span).help("add `source TABLE` to the step"));
    }
    errors
}

fn assemble(name: Spanned<String>, written: Written) -> Option<Step> {
    let (mut action, mut work, mut source, mut filter, mut filter_once) = (None, None, None, None, None);
    let (mut after, mut gate, mut chunk_by, mut read, mut write) = (None, None, None, None, None);
    let mut through = Through::default();
    let (mut moved, mut throttle_while, mut allows) = (Vec::new(), Vec::new(), Vec::new());
    let mut pacing = Pacing::default();
    for (_, clause) in written {
        match clause {
            Clause::Once(block) => action = Some(Action::Once(block)),
            Clause::Check(block) => action = Some(Action::Check(block)),
            Clause::Each(block) => work = Some(Work::Each(block)),
            Clause::Move(to) => work = Some(Work::Move { to, children: Vec::new() }),
            Clause::With(child) => moved.push(child),
            Clause::After(steps) => after = Some(steps),
            Clause::Source(table) => source = Some(table),
            Clause::Filter(block) => filter = Some(block),
            Clause::FilterOnce(block) => filter_once = Some(block),
            Clause::Chunk(chunking) => pacing.chunking = chunking,
            Clause::ChunkBy(block) => (pacing.chunking, chunk_by) = (Chunking::By, Some(block)),
            Clause::Hold(hold) => pacing.hold = Some(hold),
            Clause::Batch(rows) => pacing.batch_rows = Some(rows),
            Clause::Degree(degree) => pacing.degree = degree,
            Clause::Waves(waves) => pacing.waves = waves,
            Clause::Gate(block) => gate = Some(block),
            Clause::Retry(retry) => pacing.retry = retry,
            Clause::OnError(policy) => pacing.on_error = policy,
            Clause::Throttle(throttle) => pacing.throttles.push(throttle),
            Clause::ThrottleWhile(block) => throttle_while.push(block),
            Clause::Window(window) => pacing.window = Some(window),
            Clause::CatchUp => pacing.catch_up = true,
            Clause::Allow(allow) => allows.push(allow),
            Clause::Read(block) => read = Some(block),
            Clause::Through(command) => through.command = command,
            Clause::Write(block) => write = Some(block),
            Clause::Partition(columns) => through.partition = columns,
            Clause::Cluster(columns) => through.cluster = columns,
            Clause::Order(columns) => through.order = columns,
            Clause::Timeout(timeout) => through.timeout = Some(timeout),
        }
    }
    if let Some(Work::Move { children, .. }) = &mut work {
        *children = moved;
    }
    let work = work.or_else(|| Some(Work::Pipe(Pipe { read: read?, write: write?, through })));
    let action = action.or_else(|| {
        Some(Action::Walk(Box::new(Walk { source: source?, filter, filter_once, chunk_by, work: work? })))
    })?;
    Some(Step { name, after, action, pacing, gate, throttle_while, allows })
}
