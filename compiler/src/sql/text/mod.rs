//! SQL text that remembers where in the job file each of its bytes came from.

mod join;

use std::borrow::Cow;

use super::lexer::{Kind, Token};
use crate::base::quote::unquote;
use crate::base::span::Span;
use crate::dialect::Dialect;

#[derive(Clone, Debug, Default)]
pub struct Sql {
    pub text: String,
    pub dialect: Dialect,
    /// The block in the job file.
    pub block: Span,
    /// For each byte of `text`, the start and end of what produced it.
    origins: Vec<(u32, u32)>,
}

/// Text to put in place of a span.
pub type Edit = (Span, String);

impl Sql {
    pub fn empty(dialect: Dialect, block: Span) -> Self {
        Self { dialect, block, ..Self::default() }
    }

    /// SQL that rowmill wrote for a clause.
    pub fn generated(dialect: Dialect, text: &str, clause: Span) -> Self {
        let mut sql = Self::empty(dialect, clause);
        sql.push_made(text, clause);
        sql
    }

    /// Appends text that stands in the job file from `start` on.
    pub fn push_copied(&mut self, text: &str, start: usize) {
        self.text.push_str(text);
        self.origins.extend((start..start + text.len()).map(|at| (at as u32, at as u32 + 1)));
    }

    /// Appends text that stands for a part of the job file.
    pub fn push_made(&mut self, text: &str, origin: Span) {
        self.text.push_str(text);
        self.origins.resize(self.text.len(), (origin.start as u32, origin.end as u32));
    }

    pub fn whole(&self) -> Span {
        Span::new(0, self.text.len())
    }

    /// Without spaces and comments.
    pub fn tokens(&self) -> Vec<Token<'_>> {
        self.dialect.significant(&self.text, self.whole())
    }

    /// Each statement, moved to the left margin.
    pub fn statements(&self) -> Vec<Self> {
        self.dialect.statements(&self.text).into_iter().map(|part| self.part(part)).collect()
    }

    /// From the first token to the last, so that no comment at the end can swallow what is put after it.
    pub fn trimmed(&self) -> Self {
        let tokens = self.tokens();
        let mut tokens = tokens.iter().map(|token| (token.is(";"), token.span));
        let last = tokens.clone().rfind(|(is_semicolon, _)| !is_semicolon);
        self.part(tokens.next().zip(last).map_or(Span::default(), |((_, first), (_, last))| first.to(last)))
    }

    /// A part, with the indentation of its first line taken off the others. Strings keep theirs.
    fn part(&self, part: Span) -> Self {
        const DEEPEST_MARGIN: usize = 200;
        let before = &self.text.as_bytes()[part.start.saturating_sub(DEEPEST_MARGIN)..part.start];
        let line = before.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        let margin = line.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).map(|byte| char::from(*byte));
        let margin: String = std::iter::once('\n').chain(margin).collect();
        let cut = Self {
            text: part.of(&self.text).to_owned(),
            origins: self.origins[part.start..part.end].to_vec(),
            ..*self
        };
        let spaces =
            self.dialect.tokens(&cut.text).filter(|token| token.kind == Kind::Space && token.text.contains('\n'));
        cut.edited(spaces.map(|token| (token.span, token.text.replace(&margin, "\n"))).collect())
    }

    /// The part of the job file that produced a span of this text.
    pub fn locate(&self, span: Span) -> Span {
        let first = self.origins.get(span.start).or(self.origins.last());
        let last = self.origins.get(span.end.max(span.start + 1) - 1).or(self.origins.last());
        match first.zip(last) {
            // A template loop can make the end come before the start.
            Some((first, last)) => Span::new(first.0 as usize, last.1.max(first.1) as usize),
            None => self.block,
        }
    }

    /// The text with edits that do not overlap, and that start and end between tokens. No edit runs into the text
    /// beside it.
    pub fn edited(&self, mut edits: Vec<Edit>) -> Self {
        edits.sort_by_key(|(span, _)| *span);
        edits.push((Span::at(self.text.len()), String::new()));
        let mut edited = Self::empty(self.dialect, self.block);
        let mut last_piece = "";
        let mut done = 0;
        for (span, text) in &edits {
            let origin = self.locate(*span);
            let kept = &self.text[done..span.start];
            if !kept.is_empty() {
                edited.push_made(self.dialect.separator(last_piece, kept), origin);
                edited.text.push_str(kept);
                edited.origins.extend(&self.origins[done..span.start]);
                last_piece = kept;
            }
            if !text.is_empty() {
                edited.push_made(self.dialect.separator(last_piece, text), origin);
                edited.push_made(text, origin);
                last_piece = text;
            }
            done = span.end;
        }
        edited
    }
}

impl Dialect {
    /// Whether two texts differ only in comments, layout, letter case, quoting of names and closing semicolons.
    pub fn same_tokens(self, one: &str, other: &str) -> bool {
        let spelled = |text: &str| {
            let mut words: Vec<(bool, String)> = self
                .tokens(text)
                .filter(|token| !token.is_blank())
                .map(|token| match token.kind {
                    Kind::String => (true, token.text.to_owned()),
                    // `"null"` is a column and `null` is not.
                    Kind::Quoted if self.is_postgres() => (false, self.ident(&unquote(token.text))),
                    Kind::Quoted => (false, crate::base::quote::ident(&unquote(token.text)).to_ascii_lowercase()),
                    _ => (false, token.text.to_ascii_lowercase()),
                })
                .collect();
            words.dedup_by(|next, before| {
                let closing = before.1 == ";" && matches!(next.1.as_str(), ";" | "}");
                if closing {
                    std::mem::swap(next, before);
                }
                closing
            });
            words
        };
        spelled(one) == spelled(other)
    }

    /// The SQL with each parameter that `literal` knows written out.
    pub fn with_literals(self, sql: &str, literal: impl Fn(&str) -> Option<String>) -> String {
        let mut pieces = Vec::new();
        let mut done = 0;
        for token in self.tokens(sql).filter(|token| token.kind == Kind::Parameter) {
            if let Some(literal) = literal(token.text) {
                pieces.push(Cow::Borrowed(&sql[done..token.span.start]));
                pieces.push(Cow::Owned(literal));
                done = token.span.end;
            }
        }
        pieces.push(Cow::Borrowed(&sql[done..]));
        self.joined(pieces)
    }
}

#[cfg(test)]
mod tests {
    fn same_tokens(one: &str, other: &str) -> bool {
        crate::dialect::Dialect::Sqlite.same_tokens(one, other)
    }

    #[test]
    fn layout_is_not_a_change_but_the_inside_of_a_string_is() {
        assert!(same_tokens("once { UPDATE t SET a='x' }", "once {\n update \"T\" -- all\n set a = 'x';\n}"));
        assert!(!same_tokens("SELECT 'x'", "SELECT 'X'"));
        assert!(!same_tokens("SELECT null", "SELECT \"null\""));
    }
}
