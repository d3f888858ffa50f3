//! A job with its parameters filled in. This is as far as the compiler gets without a schema, and is what a resume
//! compares with the run that it would continue.

use crate::base::diagnostic::Diagnostic;
use crate::base::quote;
use crate::dialect::Dialect;
use crate::job::order::StepOrder;
use crate::job::params::Values;
use crate::job::setting::Setting;
use crate::job::template::Templates;
use crate::job::{Action, Job, Step, Walk, Work};
use crate::sql::Sql;

pub struct Rendered<'a> {
    pub job: &'a Job,
    pub values: Values,
    pub order: StepOrder,
    /// The name and path of each attached file.
    pub attachments: Vec<(String, String)>,
    pub settings: Vec<Setting>,
    pub(crate) steps: Vec<Step<Sql>>,
    /// For each step, the words of its pipe's command.
    pub(crate) commands: Vec<Vec<String>>,
}

/// What a step does, without its pacing, in the job language.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    /// Which rows it takes. This is fixed once the step has started.
    pub rows: String,
    pub work: String,
}

/// `db_name` is the database file's name without its extension.
pub fn render<'a>(job: &'a Job, values: Values, db_name: &str) -> Result<Rendered<'a>, Vec<Diagnostic>> {
    let templates = Templates::new(job, &values);
    let mut errors = Vec::new();
    let mut steps = Vec::new();
    let mut commands = Vec::new();
    for step in &job.steps {
        steps.push(
            step.map_blocks(|block| templates.render(*block).map_err(|more| errors.extend(more)).unwrap_or_default()),
        );
        let command = match &step.action {
            Action::Walk(walk) => walk.work.through().map(|through| templates.command(&through.command)),
            _ => None,
        };
        commands.push(command.and_then(|command| command.map_err(|error| errors.push(error)).ok()).unwrap_or_default());
        if errors.len() >= crate::base::limits::ERRORS {
            break;
        }
    }
    let mut attachments = Vec::new();
    for attach in &job.attachments {
        match templates.plain(&attach.path, db_name) {
            Ok(path) => attachments.push((attach.name.value.clone(), path)),
            Err(error) => errors.push(error),
        }
    }
    let mut settings = Vec::new();
    for clause in &job.settings {
        let values: Result<Vec<_>, _> = clause.values.iter().map(|value| templates.plain(value, db_name)).collect();
        match values.and_then(|values| Setting::new(job.dialect, &clause.name.value, &values, clause.name.span)) {
            Ok(setting) => settings.push(setting),
            Err(error) => errors.push(error),
        }
    }
    match StepOrder::of(&job.steps) {
        Ok(order) if errors.is_empty() => Ok(Rendered { job, values, order, attachments, settings, steps, commands }),
        order => Err(errors.into_iter().chain(order.err().unwrap_or_default()).collect()),
    }
}

impl Rendered<'_> {
    /// The job's own clauses that bear on its result.
    pub fn clauses(&self) -> String {
        let attached = self
            .attachments
            .iter()
            .map(|(name, path)| format!("attach {} {}\n", quote::ident(name), quote::string(path)));
        let foreign_keys = (!self.job.foreign_keys).then(|| "foreign keys off\n".to_owned());
        let mut settings: Vec<_> = self.settings.iter().map(|setting| format!("setting {setting}\n")).collect();
        settings.sort();
        attached.chain(foreign_keys).chain(settings).collect()
    }

    /// The value that a `setting` clause gives. On SQLite a switch is `on` or `off`.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().find(|setting| setting.name == name).map(|setting| setting.value.as_str())
    }

    pub fn definition(&self, step: usize) -> Definition {
        match &self.steps[step].action {
            Action::Once(sql) => Definition { rows: "once\n".to_owned(), work: statements("", sql) },
            Action::Check(sql) => Definition { rows: "check\n".to_owned(), work: statements("", sql) },
            Action::Walk(walk) => walk_definition(self.job.dialect, walk, &self.commands[step]),
        }
    }
}

fn statements(clause: &str, block: &Sql) -> String {
    let statements: String = block.statements().iter().map(|statement| format!("{};\n", statement.text)).collect();
    format!("{clause}{{\n{statements}}}\n")
}

fn walk_definition(dialect: Dialect, walk: &Walk<Sql>, command: &[String]) -> Definition {
    let names = |clause: &str, names: Vec<String>| {
        if names.is_empty() { String::new() } else { format!("{clause} ({})\n", names.join(", ")) }
    };
    let columns = |columns: &[crate::base::span::Spanned<String>]| {
        columns.iter().map(|name| dialect.ident(&name.value)).collect()
    };
    let mut rows = format!("source {}\n{}", walk.source.table, names("by", columns(&walk.source.by)));
    for (clause, filter) in [("filter", &walk.filter), ("filter once", &walk.filter_once)] {
        rows.extend(filter.iter().map(|filter| format!("{clause} {{ {} }}\n", filter.trimmed().text)));
    }
    let work = match &walk.work {
        Work::Each(block) => statements("each chunk ", block),
        Work::Move { to, children } => {
            let with: String = children.iter().map(|child| format!("with {} to {}\n", child.child, child.to)).collect();
            rows += &format!("move to {to}\n");
            with
        }
        Work::Pipe(pipe) => {
            rows += &(names("partition by", columns(&pipe.through.partition))
                + &names("cluster by", columns(&pipe.through.cluster)));
            let order = pipe
                .through
                .order
                .iter()
                .map(|(name, descends)| dialect.ident(&name.value) + if *descends { " desc" } else { "" });
            let through = format!("through {}\n", quote::string(&shell_words::join(command)));
            [
                statements("read ", &pipe.read),
                through,
                statements("write ", &pipe.write),
                names("order by", order.collect()),
            ]
            .concat()
        }
    };
    Definition { rows, work }
}
