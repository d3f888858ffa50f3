//! The commands and their flags. The doc comments here are the text of `--help`.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use rowmill_compiler::base::diagnostic::closest;
use rowmill_compiler::base::limits;
use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::job::parse;
use rowmill_compiler::plain_sql::names;
use rowmill_runtime::{Only, target};

static VERSION: LazyLock<String> =
    LazyLock::new(|| format!("{} ({})", env!("CARGO_PKG_VERSION"), target::sqlite_version()));

const EXIT_CODES: &str = "\
Examples:
  rowmill run --db shop.db -c \"DELETE FROM events WHERE at < '2023-01-01'\"
  rowmill run 0042_split_names.sql --db postgres://app@db.example.com/shop
  rowmill run purge.mill --db shop.db --set cutoff=2023-01-01

Exit codes:
  0  finished, now or earlier
  1  failed; what was committed stays, and `run` resumes
  2  refused, or a wrong call; nothing was changed
  3  stopped early on request; `run` resumes
  4  went as far as it can, with skipped chunks or rows";

/// Runs a big SQL change in chunks, exactly once, while the application stays up
#[derive(Parser)]
#[command(name = "rowmill", version = VERSION.as_str(), after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Load a SQLite extension, for the application's functions, collations and virtual tables; may be repeated
    #[arg(long, value_name = "PATH", global = true, display_order = 100)]
    pub load_extension: Vec<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the job file that some plain SQL stands for
    #[command(after_help = "Example:\n  rowmill init 0042_split_names.sql --db shop.db > split_names.mill")]
    Init(Init),
    /// Check a job, and print the SQL that it becomes
    #[command(
        after_help = "Examples:\n  rowmill compile purge.mill --db shop.db\n  rowmill compile purge.mill --schema schema.sql --check purge.sql"
    )]
    Compile(Compile),
    /// Show the chunks that a job would run, with their real bounds
    #[command(after_help = "Example:\n  rowmill plan purge.mill --db shop.db --format mermaid")]
    Plan(Plan),
    /// Run a sample and roll it back, to see what changes and how long it will take
    #[command(after_help = "Example:\n  rowmill try purge.mill --db shop.db")]
    Try(Try),
    /// Start a job, or resume it
    #[command(after_help = EXIT_CODES)]
    Run(Run),
    /// Take back the last run of an `undoable` job, finished or not
    #[command(
        after_help = "Examples:\n  rowmill undo purge_invoices --db shop.db --dry-run\n  rowmill undo purge_invoices --db shop.db"
    )]
    Undo(Undo),
    /// Show how jobs stand
    #[command(after_help = "Example:\n  rowmill status purge_invoices --db shop.db --watch")]
    Status(Status),
    /// Make a live run wait at its next boundary
    #[command(after_help = "Example:\n  rowmill pause purge_invoices --db shop.db")]
    Pause(JobInDatabase),
    /// Let a paused run go on
    #[command(after_help = "Example:\n  rowmill unpause purge_invoices --db shop.db")]
    Unpause(JobInDatabase),
    /// Change the pace of a live run
    #[command(after_help = "Example:\n  rowmill tune purge_invoices --db shop.db --hold 10ms --rate 5000")]
    Tune(Tune),
    /// Remove a job's records from the database
    #[command(after_help = "Example:\n  rowmill forget purge_invoices --db shop.db")]
    Forget(Forget),
    /// Run a read-only query on SQLite, in parallel
    #[command(
        after_help = "Example:\n  rowmill query --db shop.db \"SELECT country, sum(total) FROM orders GROUP BY country\""
    )]
    Query(Query),
    /// Write a web page about a job's last run
    #[command(after_help = "Example:\n  rowmill report purge_invoices --db shop.db -o purge.html")]
    Report(Report),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  rowmill completions bash > ~/.local/share/bash-completion/completions/rowmill")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args, Default)]
pub struct Job {
    /// The job file, or a .sql file
    #[arg(value_name = "JOB", required_unless_present = "sql")]
    pub file: Option<PathBuf>,
    /// The SQL itself, in place of a file
    #[arg(short = 'c', long = "command", value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    pub sql: Option<String>,
    /// Give a parameter a value
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_assignment)]
    pub settings: Vec<(String, String)>,
    /// For plain SQL, the job's name [default: after the file, or after the SQL]
    #[arg(long, value_parser = parse_name)]
    pub name: Option<String>,
    /// For plain SQL, override a safety rule; may be repeated
    #[arg(long, value_name = "RULE", value_parser = parse_rule, value_delimiter = ',')]
    pub allow: Vec<Rule>,
    /// For plain SQL, save what is changed, so that `undo` can take it back
    #[arg(long)]
    pub undoable: bool,
}

#[derive(Args)]
pub struct Schema {
    /// Take the schema from this SQLite file or postgres:// URL [default: $ROWMILL_DB]
    #[arg(long, conflicts_with = "schema")]
    pub db: Option<String>,
    /// Take the schema from SQLite DDL, such as the output of `.schema`
    #[arg(long, value_name = "FILE")]
    pub schema: Option<PathBuf>,
}

impl Schema {
    /// clap does not read `ROWMILL_DB` here, since `--schema` must override it.
    pub fn database(&self) -> Option<String> {
        if self.db.is_some() || self.schema.is_some() {
            return self.db.clone();
        }
        std::env::var("ROWMILL_DB").ok().filter(|db| !db.is_empty())
    }
}

#[derive(Args)]
pub struct Database {
    /// A SQLite file, or a postgres:// URL
    #[arg(long, env = "ROWMILL_DB", hide_env_values = true)]
    pub db: String,
}

#[derive(Args)]
pub struct Databases {
    /// A SQLite file, a glob of them, or a postgres:// URL; may be repeated
    #[arg(long, env = "ROWMILL_DB", hide_env_values = true, required = true)]
    pub db: Vec<String>,
}

#[derive(Args)]
pub struct JobInDatabase {
    /// The job's name, or its file
    pub job: String,
    #[command(flatten)]
    pub database: Database,
}

#[derive(Args)]
pub struct Init {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub schema: Schema,
}

#[derive(Args)]
pub struct Compile {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub schema: Schema,
    /// Write the SQL to this file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Fail, with a diff, unless this file holds the SQL
    #[arg(long, value_name = "FILE", conflicts_with = "output")]
    pub check: Option<PathBuf>,
}

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub database: Database,
    #[arg(long, value_enum, default_value_t = PlanFormat::Text)]
    pub format: PlanFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum PlanFormat {
    Text,
    /// A script for the sqlite3 shell or psql
    Sql,
    Json,
    Dot,
    Mermaid,
}

#[derive(Args)]
pub struct Try {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub database: Database,
    /// Also send samples through a pipe's program, whose own effects are not rolled back
    #[arg(long)]
    pub run_programs: bool,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub databases: Databases,
    /// Make the database if it is missing
    #[arg(long)]
    pub create: bool,
    /// Run a finished job anew; an unfinished one is resumed
    #[arg(long)]
    pub again: bool,
    /// End an unfinished run where it stands, and start a new one
    #[arg(long, conflicts_with = "redo")]
    pub abandon: bool,
    /// Carry on from the checkpoints with a corrected statement or new steps
    #[arg(long)]
    pub amend: bool,
    /// Carry on with a source that has been rebuilt, and in which every row has kept its key
    #[arg(long)]
    pub same_keys: bool,
    /// Bring a rebuild up to its swap, and leave that to the next run
    #[arg(long)]
    pub postpone_swap: bool,
    /// Run one unfinished step or chunk
    #[arg(long, value_name = "STEP[:CHUNK]", value_parser = parse_step_and_chunk)]
    pub only: Option<Only>,
    /// Run a finished step anew, and those after it
    #[arg(long, value_name = "STEP", conflicts_with = "again")]
    pub redo: Option<String>,
    /// Refuse unless the SQL about to run is that of this file, from `compile`
    #[arg(long, value_name = "FILE")]
    pub reviewed: Option<PathBuf>,
    #[command(flatten)]
    pub conduct: Conduct,
}

#[derive(Args)]
pub struct Undo {
    /// The job's name, or its file
    pub job: String,
    #[command(flatten)]
    pub databases: Databases,
    /// Show what would be put back, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub conduct: Conduct,
}

// The flags that `run` and `undo` share.
#[derive(Args)]
pub struct Conduct {
    /// Stop cleanly after this long, such as 90s or 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse::duration)]
    pub time: Option<Duration>,
    /// Stop cleanly after this many chunks
    #[arg(long, value_name = "N", value_parser = count_up_to(usize::MAX))]
    pub max_chunks: Option<usize>,
    /// Run the rows and chunks that were skipped
    #[arg(long)]
    pub retry_skipped: bool,
    /// Go on without the rows and chunks that were skipped
    #[arg(long, conflicts_with = "retry_skipped")]
    pub accept_skipped: bool,
    /// The workers for each step, in place of the job's `degree`
    #[arg(long, value_name = "N", value_parser = count_up_to(limits::DEGREE as usize))]
    pub degree: Option<usize>,
    /// The most workers, for all steps and databases together
    #[arg(long, value_name = "N", value_parser = count_up_to(usize::MAX))]
    pub max_workers: Option<usize>,
    /// With many databases, go on to the others after one has failed
    #[arg(long)]
    pub keep_going: bool,
    /// Print only warnings and errors
    #[arg(short, long)]
    pub quiet: bool,
    /// `json` writes one event a line to standard error
    #[arg(long, value_enum, default_value_t = TextOrJson::Text)]
    pub log: TextOrJson,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum TextOrJson {
    Text,
    Json,
}

#[derive(Args)]
pub struct Status {
    /// The job's name, or its file; without it, every job
    pub job: Option<String>,
    #[command(flatten)]
    pub databases: Databases,
    #[arg(long, value_enum, default_value_t = TextOrJson::Text)]
    pub format: TextOrJson,
    /// Show a map of the chunks, and keep it fresh for as long as the job runs
    #[arg(long)]
    pub watch: bool,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("change").args(["degree", "hold", "rate"]).required(true).multiple(true))]
pub struct Tune {
    #[command(flatten)]
    pub subject: JobInDatabase,
    /// The workers for each step
    #[arg(long, value_name = "N", value_parser = count_up_to(limits::DEGREE as usize))]
    pub degree: Option<usize>,
    /// The time for which a batch aims to hold the write lock, such as 10ms
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    pub hold: Option<Duration>,
    /// The most rows a second; 0 for no limit
    #[arg(long, value_name = "N")]
    pub rate: Option<u64>,
}

#[derive(Args)]
pub struct Forget {
    #[command(flatten)]
    pub subject: JobInDatabase,
    /// Forget it even though it has not finished
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Query {
    /// One SELECT
    #[arg(allow_hyphen_values = true)]
    pub sql: String,
    #[command(flatten)]
    pub database: Database,
    /// The readers [default: the CPU count]
    #[arg(long, value_name = "N", value_parser = count_up_to(limits::DEGREE as usize))]
    pub degree: Option<usize>,
    /// Cut the table into about this many even chunks
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..limits::CHUNKS as u64))]
    pub chunks: Option<u64>,
    #[arg(long, value_enum, default_value_t = RowFormat::Table)]
    pub format: RowFormat,
    /// Show how it would run, and do not run it
    #[arg(long)]
    pub explain: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum RowFormat {
    Table,
    Csv,
    Json,
}

#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    pub subject: JobInDatabase,
    /// The page to write
    #[arg(short, long, value_name = "FILE.html")]
    pub output: PathBuf,
}

fn count_up_to(most: usize) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| parse_count(text, most)
}

fn parse_count(text: &str, most: usize) -> Result<usize, String> {
    match text.replace('_', "").parse() {
        Ok(count) if (1..=most).contains(&count) => Ok(count),
        _ if most == usize::MAX => Err("write a whole number, from 1".to_owned()),
        _ => Err(format!("write a number from 1 to {most}")),
    }
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    if names::is_valid(text) {
        Ok(text.to_owned())
    } else {
        Err("write letters, digits and `_`, with single hyphens between them")
    }
}

fn parse_rule(text: &str) -> Result<Rule, String> {
    let names = Rule::ALL.map(Rule::name);
    Rule::named(text).ok_or_else(|| match closest(text, names) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the rules are {}", names.join(", ")),
    })
}

fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

fn parse_step_and_chunk(text: &str) -> Result<Only, String> {
    match text.split_once(':') {
        Some((step, chunk)) => Ok(Only { step: step.to_owned(), chunk: Some(parse_count(chunk, usize::MAX)?) }),
        None => Ok(Only { step: text.to_owned(), chunk: None }),
    }
}
