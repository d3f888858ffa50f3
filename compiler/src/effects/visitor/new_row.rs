//! What a PostgreSQL trigger function does to the row that fired it.

use crate::dialect::Dialect;
use crate::sql::lexer::{Token, TokenKind};
use crate::sql::plpgsql::BodyPart;

/// The changes to `NEW` in the pieces of a function that have been seen so far.
#[derive(Default)]
pub(super) struct NewRowChanges {
    /// The fields that it assigns.
    pub columns: Vec<String>,
    /// Whether it may assign any field, or return another row.
    pub is_unknown: bool,
    /// Whether it may skip the row, or assigns something other than the time.
    pub does_more_than_stamp: bool,
    /// The variables that have been given `NEW`, and so may be returned in its place.
    copies: Vec<String>,
}

impl NewRowChanges {
    /// The changes of a function that cannot be read.
    pub fn unknown() -> Self {
        Self { is_unknown: true, ..Self::default() }
    }

    /// Whether a variable is `NEW`, or a copy of it.
    pub fn is_new_row(&self, variable: &str) -> bool {
        variable == "new" || self.copies.iter().any(|copy| copy == variable)
    }

    fn names_new_row(&self, token: &Token) -> bool {
        token.kind != TokenKind::String && self.is_new_row(&Dialect::Postgres.name(*token))
    }

    /// `is_stamp` says that the piece gives the time, and decides nothing by it.
    pub fn add_assignments(&mut self, piece: &BodyPart, is_stamp: bool) {
        let tokens = piece.tokens();
        let gives_new = matches!(tokens.as_slice(), [_, row] if self.names_new_row(row));
        let gives_old = matches!(tokens.as_slice(), [_, row] if row.is("OLD"));
        for target in &piece.targets {
            if !self.is_new_row(&target.name) {
                if target.field.is_none() && gives_new {
                    self.copies.push(target.name.clone());
                }
            } else if let Some(field) = &target.field {
                self.columns.push(field.clone());
                self.does_more_than_stamp |= !is_stamp;
            } else if gives_old {
                self.does_more_than_stamp = true;
            } else if !gives_new {
                self.is_unknown = true;
            }
        }
    }

    pub fn add_return(&mut self, piece: &BodyPart) {
        /// With these words a `RETURN` can only choose between `NEW`, `OLD` and no row.
        const CHOOSING_WORDS: [&str; 14] =
            ["SELECT", "OLD", "NULL", "COALESCE", "CASE", "WHEN", "THEN", "ELSE", "END", "TG_OP", "=", "(", ",", ")"];
        let tokens = piece.tokens();
        let is_plain = |token: &Token| {
            token.is_any(&CHOOSING_WORDS) || token.kind == TokenKind::String || self.names_new_row(token)
        };
        let returns_another = !tokens.iter().all(is_plain);
        self.does_more_than_stamp |= !tokens.iter().any(|token| self.names_new_row(token));
        self.is_unknown |= returns_another;
    }

    /// Whether a piece sets one field from nothing but the time and that same field, as a stamp that never goes back
    /// does: `NEW.at := CASE WHEN OLD.at >= now() THEN OLD.at + '1 ms' ELSE now() END`.
    pub fn only_advances_stamp(&self, piece: &BodyPart) -> bool {
        let [target] = piece.targets.as_slice() else { return false };
        let Some(field) = &target.field else { return false };
        let tokens = piece.tokens();
        let is_own = |name: &Token| Dialect::Postgres.name(*name) == *field;
        let mut fields = tokens.windows(2).filter(|pair| pair[0].is(".")).map(|pair| &pair[1]).peekable();
        self.is_new_row(&target.name)
            && fields.peek().is_some()
            && fields.all(is_own)
            && !tokens[1..].iter().any(|token| token.is("SELECT"))
    }
}
