//! The operands and operators that only PostgreSQL has.

use super::outliner::{Outlined, Outliner};
use crate::sql::lexer::Kind;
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
    /// `ARRAY[…]`, a literal with its type, or a function with its schema.
    pub fn postgres_operand(&mut self) -> Outlined<Option<ItemKind>> {
        let is = |by: usize, word: &str| self.ahead(by).is_some_and(|token| token.is(word));
        let text_at = (1..).find(|by| !self.ahead(*by).is_some_and(|token| token.is_any(&TYPE_WORDS))).unwrap_or(1);
        let has_text = self.ahead(text_at).is_some_and(|token| token.kind == Kind::String);
        Ok(Some(if is(0, "[") || (is(0, "ARRAY") && is(1, "[")) {
            self.eat("ARRAY");
            array(self.brackets()?)
        } else if is(1, ".") && is(3, "(") {
            let schema = Some(self.name()?);
            self.expect(".")?;
            ItemKind::Call(Box::new(Call { schema, ..self.call()? }))
        } else if self.sees_kind(Kind::Word) && has_text && !is(0, "CASE") {
            self.take()?;
            self.type_words()?;
            self.take()?;
            self.type_words()?;
            ItemKind::Literal
        } else {
            return Ok(None);
        }))
    }

    /// Reads a cast, a subscript, a field or an operator in words, and says whether an operand is due after it.
    pub fn postgres_operator(&mut self, items: &mut Vec<Item>) -> Outlined<Option<bool>> {
        let start = self.here();
        if self.sees(&["::", "."]) {
            let word = self.word()?;
            self.table_name()?;
            self.type_words()?;
            if self.sees(&["("]) {
                self.group()?;
                self.type_words()?;
            }
            items.push(Item { span: start.to(self.last()), ..word });
            return Ok(Some(false));
        }
        if self.sees(&["["]) {
            let kind = array(self.brackets()?);
            items.push(Item { kind, span: start.to(self.last()) });
            return Ok(Some(false));
        }
        if self.eat("OPERATOR (") {
            while !self.take()?.is(")") {}
            items.push(Item { kind: ItemKind::Word("OPERATOR".to_owned()), span: start.to(self.last()) });
            return Ok(Some(true));
        }
        let operator = ["ILIKE", "SIMILAR TO", "AT TIME ZONE", "OVERLAPS"].into_iter().find(|words| self.eat(words));
        items
            .extend(operator.map(|words| Item { kind: ItemKind::Word(words.to_owned()), span: start.to(self.last()) }));
        Ok(operator.map(|_| true))
    }

    fn type_words(&mut self) -> Outlined<()> {
        while self.sees(&TYPE_WORDS) {
            self.take()?;
        }
        Ok(())
    }

    pub fn brackets(&mut self) -> Outlined<Vec<Expr>> {
        self.expect("[")?;
        let list = if self.sees(&["]"]) { Vec::new() } else { self.nested(|this| this.commas(Self::loose_expr))? };
        self.expect("]")?;
        Ok(list)
    }
}
