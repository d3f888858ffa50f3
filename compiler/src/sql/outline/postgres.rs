//! The operands and operators that only PostgreSQL has.

use super::expression::Fixity;
use super::outliner::{Outlined, Outliner};
use crate::sql::lexer::TokenKind;
use crate::sql::tree::{Call, Expr, Item, ItemKind};

/// What can follow the first word of a type's name, or an interval's text.
const TYPE_WORDS: [&str; 13] = [
    "PRECISION",
    "VARYING",
    "WITH",
    "WITHOUT",
    "TIME",
    "ZONE",
    "YEAR",
    "MONTH",
    "DAY",
    "HOUR",
    "MINUTE",
    "SECOND",
    "TO",
];

const INFIX_PHRASES: [&str; 4] = ["ILIKE", "SIMILAR TO", "AT TIME ZONE", "OVERLAPS"];

/// An array or a subscript is outlined as a call, whose arguments are what the brackets hold.
fn array(arguments: Vec<Expr>) -> ItemKind {
    ItemKind::Call(Box::new(Call {
        schema: None,
        name: "array".to_owned(),
        arguments,
        trailing: Vec::new(),
        is_window: false,
    }))
}

impl Outliner<'_> {
    /// `ARRAY[…]`, a function with its schema, or a literal with its type. Absent if something else comes next.
    pub(super) fn postgres_operand(&mut self) -> Outlined<Option<ItemKind>> {
        if self.next_is(&["["]) || (self.next_is(&["ARRAY"]) && self.nth_is(1, &["["])) {
            self.eat("ARRAY");
            Ok(Some(array(self.brackets()?)))
        } else if self.nth_is(1, &["."]) && self.nth_is(3, &["("]) {
            let schema = Some(self.name()?);
            self.expect(".")?;
            Ok(Some(ItemKind::Call(Box::new(Call { schema, ..self.call()? }))))
        } else if self.next_is_typed_literal() {
            let _type_name = self.take()?;
            self.skip_type_words();
            let _string = self.take()?;
            self.skip_type_words();
            Ok(Some(ItemKind::Literal))
        } else {
            Ok(None)
        }
    }

    /// Whether a type and a string come next, as in `TIMESTAMP WITH TIME ZONE '…'`.
    fn next_is_typed_literal(&self) -> bool {
        let mut after_type = 1;
        while self.nth_is(after_type, &TYPE_WORDS) {
            after_type += 1;
        }
        let has_string = self.peek_nth(after_type).is_some_and(|token| token.kind == TokenKind::String);
        has_string && self.next_has_kind(TokenKind::Word) && !self.next_is(&["CASE"])
    }

    /// Reads a cast, a field, a subscript or an operator in words. Absent if something else comes next.
    pub(super) fn add_postgres_operator(&mut self, items: &mut Vec<Item>) -> Outlined<Option<Fixity>> {
        let start = self.next_span();
        let (kind, fixity) = if self.eat(". *") {
            (ItemKind::Word(".*".to_owned()), Fixity::Postfix)
        } else if self.next_is(&["::", "."]) {
            let symbol = self.word()?;
            self.skip_type_or_field()?;
            (symbol.kind, Fixity::Postfix)
        } else if self.next_is(&["["]) {
            (array(self.brackets()?), Fixity::Postfix)
        } else if self.eat("OPERATOR (") {
            self.skip_past(")")?;
            (ItemKind::Word("OPERATOR".to_owned()), Fixity::Infix)
        } else if let Some(phrase) = INFIX_PHRASES.into_iter().find(|phrase| self.eat(phrase)) {
            (ItemKind::Word(phrase.to_owned()), Fixity::Infix)
        } else {
            return Ok(None);
        };
        items.push(Item { kind, span: start.to(self.last_span()) });
        Ok(Some(fixity))
    }

    /// Skips a name with its schema and modifiers, such as `pg_catalog.timestamp(3) with time zone`.
    fn skip_type_or_field(&mut self) -> Outlined<()> {
        self.table_name()?;
        self.skip_type_words();
        self.optional_group()?;
        self.skip_type_words();
        Ok(())
    }

    fn skip_type_words(&mut self) {
        while self.eat_any(&TYPE_WORDS) {}
    }

    /// A list in square brackets, which may be empty.
    pub(super) fn brackets(&mut self) -> Outlined<Vec<Expr>> {
        self.expect("[")?;
        if self.eat("]") {
            return Ok(Vec::new());
        }
        let list = self.nested(|this| this.list(Self::group_entry))?;
        self.expect("]")?;
        Ok(list)
    }
}
