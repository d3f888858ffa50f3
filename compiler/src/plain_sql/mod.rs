//! Makes a job of plain SQL. The job is ordinary text, so nothing after this knows of scripts.
//!
//! ```text
//! script --directives--> SQL --statements--> statements with their settings --ties, parts--> parts --forms, translate--> job
//! ```
//!
//! The parts depend on the text alone, and their forms on the schema too. Only the rule `long_lock` looks at rows, so the same script
//! gives the same job on an empty copy of the schema as in production.

mod dangling;
mod directives;
mod facts;
mod forms;
mod hidden_settings;
mod hidden_ties;
mod job_text;
mod layout;
mod long_lock;
pub mod names;
mod parts;
mod source_map;
mod statements;
mod ties;
mod translate;

use self::job_text::Exceptions;
use self::parts::Part;
pub use self::source_map::SourceMap;
use self::statements::{Session, Settings};
use self::translate::Translator;
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::base::rule::Rule;
use crate::catalog::Catalog;
use crate::dialect::Dialect;
use crate::job::Job;
use crate::program::StepProgress;

/// What the command line says in place of a job file's clauses.
pub struct JobOptions {
    pub name: String,
    pub is_undoable: bool,
    pub allowed: Vec<Rule>,
}

/// A script that has been cut into parts.
pub struct PlainSql {
    dialect: Dialect,
    pub options: JobOptions,
    parts: Vec<Part>,
    /// Those that hold for every statement, and so are the job's.
    common_settings: Settings,
}

/// The run that is to be carried on.
pub struct EarlierRun<'a> {
    pub job_text: &'a str,
    pub started_steps: Vec<(&'a str, StepProgress)>,
}

pub struct Translation {
    pub job: Job,
    pub map: SourceMap,
    /// The job as a file to keep.
    pub readable: String,
    /// What the rule `long_lock` has found. These point into the script already.
    pub long_locks: Vec<Diagnostic>,
    /// These do too.
    pub warnings: Vec<Diagnostic>,
}

impl PlainSql {
    /// Here and below, errors point into the script.
    pub fn read(script: &str, dialect: Dialect, options: JobOptions) -> Result<Self, Vec<Diagnostic>> {
        let session = Session::read(dialect, &directives::only_sql(dialect, script)?)?;
        let mut common_settings = session.statements.first().map(|first| first.settings.clone()).unwrap_or_default();
        for statement in &session.statements {
            common_settings.retain(|name, values| statement.settings.get(name) == Some(values));
        }
        let parts = parts::cut(session, !options.allowed.contains(&Rule::Swap));
        if let Some(extra) = parts.get(limits::STEPS) {
            let error = Diagnostic::error(format!("with this, the script would be more than {} steps", limits::STEPS));
            return Err(error
                .at(extra.statements[0].first_line())
                .help("split the file, or put BEGIN and COMMIT around quick statements")
                .into());
        }
        Ok(Self { dialect, options, parts, common_settings })
    }

    /// The job as far as the text shows it. It has the name, the settings and the sources of the real one, and is never run.
    pub fn draft(&self) -> Result<(Job, SourceMap), Vec<Diagnostic>> {
        let steps = |part: &Part| {
            let form = forms::online(part, None).into_iter().next().unwrap_or_else(|| forms::once(part));
            self.write_steps(part, &form, &Exceptions::default())
        };
        let texts: Vec<_> = self.parts.iter().map(steps).collect();
        self.assemble(self.parts.iter().zip(texts.iter().map(String::as_str)))
    }

    /// `catalog` must have the settings of the [`draft`](Self::draft).
    pub fn translate(
        &self,
        catalog: &mut dyn Catalog,
        earlier: Option<&EarlierRun>,
    ) -> Result<Translation, Vec<Diagnostic>> {
        Translator::new(self, catalog, earlier).translate()
    }
}

/// Whether a text starts as a statement of SQL does.
pub fn looks_like_sql(text: &str) -> bool {
    const VERBS: [&str; 17] = [
        "ALTER", "ANALYZE", "BEGIN", "CREATE", "DELETE", "DO", "DROP", "INSERT", "MERGE", "PRAGMA", "REPLACE",
        "SELECT", "SET", "TRUNCATE", "UPDATE", "VACUUM", "WITH",
    ];
    let mut tokens = Dialect::Postgres.tokens(text).filter(|token| !token.is_blank());
    tokens.next().is_some_and(|first| first.is_any(&VERBS))
        && tokens.next().is_none_or(|second| !second.is_any(&[".", "-", "/"]))
}
