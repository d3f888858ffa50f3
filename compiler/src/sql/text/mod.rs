//! SQL text that remembers where in the job file each of its bytes came from.

mod join;

use super::lexer::{Token, TokenKind};
use crate::base::span::Span;
use crate::dialect::Dialect;

/// A block of SQL, or a statement of one. An error that is found in it can be shown in the job file, however much
/// templates and edits have changed it.
#[derive(Clone, Debug, Default)]
pub struct Sql {
    pub text: String,
    pub dialect: Dialect,
    /// The block in the job file.
    pub block: Span,
    /// For each byte of `text`, the part of the job file that produced it.
    origins: Vec<Origin>,
}

/// A span of the job file. It is half the size of a [`Span`], since there is one for each byte of SQL.
#[derive(Clone, Copy, Debug)]
struct Origin {
    start: u32,
    end: u32,
}

impl From<Span> for Origin {
    fn from(span: Span) -> Self {
        Self { start: span.start as u32, end: span.end as u32 }
    }
}

/// Text to put in place of a span.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub span: Span,
    pub text: String,
}

impl Edit {
    pub fn new(span: Span, text: String) -> Self {
        Self { span, text }
    }
}

impl Sql {
    pub fn empty(dialect: Dialect, block: Span) -> Self {
        Self { dialect, block, ..Self::default() }
    }

    /// SQL that rowmill wrote for a clause.
    pub fn generated(dialect: Dialect, text: &str, clause: Span) -> Self {
        let mut sql = Self::empty(dialect, clause);
        sql.push_generated(text, clause);
        sql
    }

    /// Appends a copy of the job file's own text, which is at `start` there.
    pub fn push_copied(&mut self, text: &str, start: usize) {
        self.text.push_str(text);
        self.origins.extend((start..start + text.len()).map(|at| Origin::from(Span::new(at, at + 1))));
    }

    /// Appends text that was generated for a part of the job file.
    pub fn push_generated(&mut self, text: &str, origin: Span) {
        self.text.push_str(text);
        self.origins.resize(self.text.len(), Origin::from(origin));
    }

    /// The span of the whole text.
    pub fn whole(&self) -> Span {
        Span::new(0, self.text.len())
    }

    /// The tokens, without spaces and comments.
    pub fn tokens(&self) -> Vec<Token<'_>> {
        self.dialect.significant_tokens(&self.text)
    }

    /// Each statement, moved to the left margin.
    pub fn statements(&self) -> Vec<Self> {
        self.dialect.statements(&self.text).into_iter().map(|part| self.part(part)).collect()
    }

    /// From the first token to the last, so that no comment at the end can hide what is put after it.
    pub fn trimmed(&self) -> Self {
        let tokens = self.tokens();
        let last = tokens.iter().rfind(|token| !token.is(";"));
        self.part(last.map_or(Span::default(), |last| tokens[0].span.to(last.span)))
    }

    /// A part of the text, with the indentation of its first line taken off the others. Strings keep theirs.
    pub(crate) fn part(&self, span: Span) -> Self {
        let part = Self {
            text: span.of(&self.text).to_owned(),
            origins: self.origins[span.start..span.end].to_vec(),
            ..*self
        };
        let indented_break = format!("\n{}", self.indentation_at(span.start));
        let is_break = |token: &Token| token.kind == TokenKind::Space && token.text.contains('\n');
        let breaks = self.dialect.tokens(&part.text).filter(is_break);
        part.edited(breaks.map(|token| Edit::new(token.span, token.text.replace(&indented_break, "\n"))).collect())
    }

    /// Some parts of the text, which are in order, each in parentheses and with a separator between them.
    pub(crate) fn joined(&self, parts: &[Span], separator: &str) -> Self {
        let mut edits = Vec::new();
        let mut done = 0;
        for part in parts {
            let before = if edits.is_empty() { "(".to_owned() } else { format!("){separator}(") };
            edits.push(Edit::new(Span::new(done, part.start), before));
            done = part.end;
        }
        edits.push(Edit::new(Span::new(done, self.text.len()), ")".to_owned()));
        self.edited(edits)
    }

    /// The spaces and tabs at the start of the line that holds an offset.
    fn indentation_at(&self, offset: usize) -> String {
        // Looking back further would be quadratic in a long line of many statements.
        const MOST_BYTES_BACK: usize = 200;
        let before = &self.text.as_bytes()[offset.saturating_sub(MOST_BYTES_BACK)..offset];
        let line = before.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        line.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).map(|byte| char::from(*byte)).collect()
    }

    /// The part of the job file that produced a span of this text.
    pub fn locate(&self, span: Span) -> Span {
        let first = self.origins.get(span.start).or(self.origins.last());
        let last = self.origins.get(span.end.max(span.start + 1) - 1).or(self.origins.last());
        match first.zip(last) {
            // A template loop can make the end come before the start.
            Some((first, last)) => Span::new(first.start as usize, last.end.max(first.end) as usize),
            None => self.block,
        }
    }

    /// The text with edits that do not overlap, and that start and end between tokens. No edit runs into the text
    /// beside it.
    pub fn edited(&self, mut edits: Vec<Edit>) -> Self {
        edits.sort_by_key(|edit| edit.span);
        // This empty edit makes the loop copy the text after the last real one.
        edits.push(Edit::new(Span::at(self.text.len()), String::new()));
        let mut edited = Self::empty(self.dialect, self.block);
        let mut last_piece = "";
        let mut copied_up_to = 0;
        for Edit { span, text } in &edits {
            let origin = self.locate(*span);
            let kept = &self.text[copied_up_to..span.start];
            if !kept.is_empty() {
                edited.push_generated(self.dialect.separator(last_piece, kept), origin);
                edited.text.push_str(kept);
                edited.origins.extend(&self.origins[copied_up_to..span.start]);
                last_piece = kept;
            }
            if !text.is_empty() {
                edited.push_generated(self.dialect.separator(last_piece, text), origin);
                edited.push_generated(text, origin);
                last_piece = text;
            }
            copied_up_to = span.end;
        }
        edited
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_statement_still_points_into_the_job_file() {
        let file = "once {\n  SELECT 1;\n  DELETE FROM t\n    WHERE x\n}";
        let block = Span::new(6, file.len() - 1);
        let mut sql = Sql::empty(Dialect::Sqlite, block);
        sql.push_copied(block.of(file), block.start);
        let delete = &sql.statements()[1];
        let edited = delete.edited(vec![Edit::new(delete.tokens()[2].span, "main.orders".to_owned())]);
        assert_eq!(edited.text, "DELETE FROM main.orders\n  WHERE x");
        let origins: Vec<_> = edited.tokens().iter().map(|token| edited.locate(token.span).of(file)).collect();
        assert_eq!(origins, ["DELETE", "FROM", "t", "t", "t", "WHERE", "x"]);
    }
}
