//! Leads from a place in a script's job back to the script, so that an error is shown in the user's own text.

use super::layout::{self, SQL_INDENT};
use super::parts::Part;
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;

#[derive(Default)]
pub struct SourceMap {
    /// Each line of SQL that the job has as the script does.
    copies: Vec<Link>,
    /// The steps of each part, with its first line.
    parts: Vec<Link>,
}

struct Link {
    in_job: Span,
    in_script: Span,
}

impl SourceMap {
    /// Adds the steps of a part, which start at an `offset` of the job.
    pub(super) fn add(&mut self, part: &Part, steps: &str, offset: usize) {
        self.parts
            .push(Link { in_job: Span::new(offset, offset + steps.len()), in_script: part.statements[0].first_line() });
        let mut searched = 0;
        for sql in part.statements.iter().map(|statement| &statement.sql) {
            let lines = layout::lines(sql.dialect, &sql.text);
            let Some(found) = steps[searched..].find(&lines.join(SQL_INDENT)) else { continue };
            let mut in_script = sql.block.start;
            searched += found;
            for line in lines {
                let length = Span::new(0, line.len());
                self.copies
                    .push(Link { in_job: length.shifted(offset + searched), in_script: length.shifted(in_script) });
                in_script += line.len();
                searched += line.len() + SQL_INDENT.len();
            }
            searched -= SQL_INDENT.len();
        }
    }

    /// A diagnostic about the job, as one about the script.
    pub fn locate(&self, diagnostic: Diagnostic) -> Diagnostic {
        let mut help = diagnostic.help.clone();
        if let (Some(rule), Some(help)) = (diagnostic.rule, &mut help) {
            *help += &format!(
                "\nfor plain SQL, `--allow {}` stands for `allow`, and `rowmill init` prints the job to edit",
                rule.name()
            );
        }
        Diagnostic { span: diagnostic.span.and_then(|span| self.span_in_script(span)), help, ..diagnostic }
    }

    fn span_in_script(&self, span: Span) -> Option<Span> {
        let offset_in_script = |offset: usize| {
            let copy = self.copies.iter().find(|copy| copy.in_job.contains(Span::at(offset)))?;
            Some(copy.in_script.start + offset - copy.in_job.start)
        };
        match (offset_in_script(span.start), offset_in_script(span.end)) {
            (Some(start), Some(end)) => Some(Span::new(start, end)),
            _ => Some(self.parts.iter().find(|part| part.in_job.contains(span))?.in_script),
        }
    }
}
