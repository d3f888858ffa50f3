//! Writes a script's job.
//!
//! The text that a run stores has a *tag* above the steps of each part, which says what they were made from. A resume finds them by
//! that, since the schema that decided their form may be gone. Tags are comments, and their format is part of the stored state.

use std::fmt::Write;

use xxhash_rust::xxh3::xxh3_64;

use super::forms::Form;
use super::long_lock::why_together;
use super::parts::Part;
use super::source_map::SourceMap;
use super::statements::FOREIGN_KEYS;
use super::{PlainSql, layout, names};
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::job::{Job, setting};

/// The step of a script that has no statement.
const NOTHING: &str = "step nothing {\n  check { SELECT 1 WHERE 1 = 0 }\n}\n";

/// What the steps of a part say beside their actions and the script's settings.
#[derive(Default)]
pub(super) struct Exceptions {
    /// Those of the rules on the command line that it needs.
    pub allowed: Vec<Rule>,
    /// Whether it drops one of SQLite's tables before those that refer to it.
    pub leaves_keys_dangling: bool,
}

/// The steps that an earlier `run` has stored for a part.
pub(super) struct StoredSteps<'a> {
    pub text: &'a str,
    /// Whether the same rules were allowed as now.
    pub has_same_flags: bool,
}

impl PlainSql {
    fn heading(&self) -> String {
        let mut text = format!("job {}\n", self.options.name);
        if self.options.is_undoable {
            text += "undoable\n";
        }
        for (name, values) in &self.common_settings {
            text += &if name == FOREIGN_KEYS && *values == ["off"] {
                "foreign keys off".to_owned()
            } else {
                setting::clause(name, values)
            };
            text += "\n";
        }
        text
    }

    /// The steps of a part in one of its forms.
    pub(super) fn write_steps(&self, part: &Part, form: &Form, exceptions: &Exceptions) -> String {
        let mut settings = part.settings();
        if exceptions.leaves_keys_dangling {
            settings.insert(FOREIGN_KEYS.to_owned(), vec!["off".to_owned()]);
        }
        let mut clauses = String::new();
        for (name, values) in settings {
            if !self.common_settings.contains_key(&name) {
                clauses += &layout::line(&setting::clause(&name, &values));
            }
        }
        let mut allow =
            |rule: Rule, reason: &str| clauses += &layout::line(&format!("allow {} \"{reason}\"", rule.name()));
        for rule in &exceptions.allowed {
            allow(*rule, "on the command line");
        }
        if part.drops_scratch_table {
            allow(Rule::Swap, "the script has made this table for its own use");
        }
        if part.renames_table_away || exceptions.leaves_keys_dangling {
            allow(Rule::Repoint, "what refers to the table fares as it would in a shell");
        }
        let mut text: String = part
            .reasons
            .iter()
            .map(|reason| format!("# These stay together, since {}.\n", why_together(reason).replace(['`', '\n'], "")))
            .collect();
        for (number, action) in (1..).zip(form) {
            let name = if number == 1 { part.name.clone() } else { format!("{}-step{number}", part.name) };
            let _ = write!(text, "{}step {name} {{\n{action}{clauses}}}\n", if number == 1 { "" } else { "\n" });
        }
        text
    }

    /// The job of some parts, each with the text of its steps.
    pub(super) fn assemble<'p>(
        &self,
        parts: impl IntoIterator<Item = (&'p Part, &'p str)>,
    ) -> Result<(Job, SourceMap), Vec<Diagnostic>> {
        let mut text = self.heading();
        let mut map = SourceMap::default();
        for (part, steps) in parts {
            let _ = writeln!(text, "\n{} {:x} {}", start_of_tag(part), self.digest_of_flags(), steps.len());
            map.add(part, steps, text.len());
            text += steps;
        }
        if self.parts.is_empty() {
            text += NOTHING;
        }
        match crate::parse(&text, self.dialect) {
            Ok(job) => Ok((job, map)),
            Err(errors) => Err(errors.into_iter().map(|error| map.locate(error)).collect()),
        }
    }

    /// The same job with no tags, for people to read and edit.
    pub(super) fn without_tags(&self, steps: &[String]) -> String {
        let steps = if steps.is_empty() { NOTHING.to_owned() } else { steps.join("\n") };
        format!("{}\n{steps}", self.heading())
    }

    pub(super) fn stored_steps<'a>(&self, part: &Part, job_text: &'a str) -> Option<StoredSteps<'a>> {
        let (_, after) = job_text.split_once(&format!("\n{} ", start_of_tag(part)))?;
        let (rest_of_tag, steps) = after.split_once('\n')?;
        let (flags, length) = rest_of_tag.split_once(' ')?;
        Some(StoredSteps {
            text: steps.get(..length.parse().ok()?)?,
            has_same_flags: flags == format!("{:x}", self.digest_of_flags()),
        })
    }

    fn digest_of_flags(&self) -> u64 {
        let allowed = Rule::ALL.into_iter().filter(|rule| self.options.allowed.contains(rule));
        xxh3_64(allowed.map(Rule::name).collect::<Vec<_>>().join(" ").as_bytes())
    }
}

fn start_of_tag(part: &Part) -> String {
    let mut statements = String::new();
    for statement in &part.statements {
        let settings: Vec<_> = statement.settings.iter().map(|(name, values)| setting::clause(name, values)).collect();
        let _ = writeln!(statements, "{:x} {}", names::digest(&statement.sql), settings.join(" "));
    }
    format!("# part {} {:x}", part.name, xxh3_64(statements.as_bytes()))
}
