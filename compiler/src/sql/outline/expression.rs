//! Reads an expression as operands and operators in turn. Where an operator is expected, any other word ends the
//! expression; where an operand is expected, a word is a name. That is how SQLite lets keywords be names.

use super::outliner::{Outlined, Outliner};
use super::select::QUERY_STARTS;
use crate::base::quote::unquote;
use crate::dialect::Dialect;
use crate::sql::lexer::TokenKind;
use crate::sql::tree::{Call, ColumnName, Expr, Item, ItemKind};

const INFIX_WORDS: [&str; 9] = ["AND", "OR", "IN", "LIKE", "GLOB", "REGEXP", "MATCH", "BETWEEN", "ESCAPE"];
/// The symbols that are not operators.
const PUNCTUATION: [&str; 7] = [",", "(", ")", ";", ".", "]", ":"];
/// Words that stand between the expressions in a call, a window or a `CASE`.
const SEPARATORS: [&str; 11] =
    ["DISTINCT", "ALL", "WHERE", "ORDER", "WHEN", "THEN", "ELSE", "BETWEEN", "AND", "*", ":"];

/// Where an operator that follows an operand stands.
pub(super) enum Fixity {
    /// Another operator may follow it, as after `ISNULL` or the `NOT` of `NOT IN`.
    Postfix,
    /// An operand must follow it.
    Infix,
}

impl Outliner<'_> {
    pub fn expr(&mut self) -> Outlined<Expr> {
        let start = self.next_span();
        let mut items = Vec::new();
        self.add_operand(&mut items)?;
        while let Some(fixity) = self.add_operator(&mut items)? {
            match fixity {
                Fixity::Postfix => {}
                Fixity::Infix => self.add_operand(&mut items)?,
            }
        }
        Ok(Expr { items, span: start.to(self.last_span()) })
    }

    /// Takes the next token as an operator or a keyword.
    pub(super) fn word(&mut self) -> Outlined<Item> {
        let token = self.take()?;
        Ok(Item { kind: ItemKind::Word(token.text.to_ascii_uppercase()), span: token.span })
    }

    /// Reads one operator. Absent at the end of the expression.
    fn add_operator(&mut self, items: &mut Vec<Item>) -> Outlined<Option<Fixity>> {
        let of_dialect = match self.dialect {
            Dialect::Sqlite => None,
            Dialect::Postgres => self.add_postgres_operator(items)?,
        };
        if of_dialect.is_some() {
            Ok(of_dialect)
        } else if self.next_is(&["COLLATE"]) || (self.next_is(&["NOT"]) && self.nth_is(1, &["NULL"])) {
            items.push(self.word()?);
            items.push(self.word()?);
            Ok(Some(Fixity::Postfix))
        } else if self.next_is(&["ISNULL", "NOTNULL", "NOT"]) {
            items.push(self.word()?);
            Ok(Some(Fixity::Postfix))
        } else if self.next_is(&["IS"]) {
            self.add_is_operator(items)?;
            Ok(Some(Fixity::Infix))
        } else if self.next_is(&INFIX_WORDS) || (self.next_has_kind(TokenKind::Symbol) && !self.next_is(&PUNCTUATION)) {
            items.push(self.word()?);
            Ok(Some(Fixity::Infix))
        } else {
            Ok(None)
        }
    }

    /// Reads `IS [NOT] [DISTINCT FROM]`. The `FROM` gets no item.
    fn add_is_operator(&mut self, items: &mut Vec<Item>) -> Outlined<()> {
        items.push(self.word()?);
        if self.next_is(&["NOT"]) {
            items.push(self.word()?);
        }
        if self.next_is(&["DISTINCT"]) {
            items.push(self.word()?);
            self.expect("FROM")?;
        }
        Ok(())
    }

    /// Reads one operand, with the operators before it.
    fn add_operand(&mut self, items: &mut Vec<Item>) -> Outlined<()> {
        while self.next_is(self.dialect.prefix_operators()) {
            items.push(self.word()?);
        }
        let start = self.next_span();
        let follows_in = items.last().is_some_and(|last| last.is("IN"));
        let kind = if follows_in && self.dialect.allows_table_after_in() && !self.next_is(&["("]) {
            ItemKind::Subquery(Box::new(self.table_as_query()?))
        } else {
            self.operand()?
        };
        items.push(Item { kind, span: start.to(self.last_span()) });
        Ok(())
    }

    fn operand(&mut self) -> Outlined<ItemKind> {
        let token = self.peek().ok_or_else(|| self.unexpected())?;
        if token.is("(") && self.nth_is(1, &QUERY_STARTS) {
            return Ok(ItemKind::Subquery(Box::new(self.parenthesised_query()?)));
        }
        if token.is("(") {
            return Ok(ItemKind::Group(self.group()?));
        }
        let of_dialect = match self.dialect {
            Dialect::Sqlite => None,
            Dialect::Postgres => self.postgres_operand()?,
        };
        if let Some(operand) = of_dialect {
            Ok(operand)
        } else if token.is_any(&["SELECT", "TABLE"]) {
            // Taken for a name, it would hide a query and all that it reads.
            Err(self.unexpected())
        } else if token.is("CASE") {
            Ok(ItemKind::Group(vec![self.nested(Self::case)?]))
        } else if self.eat("NULL") {
            Ok(ItemKind::Null)
        } else if self.next_is_literal() {
            self.take()?;
            Ok(ItemKind::Literal)
        } else if token.is_name() && self.nth_is(1, &["("]) {
            Ok(ItemKind::Call(Box::new(self.call()?)))
        } else {
            Ok(ItemKind::Column(self.column_name()?))
        }
    }

    fn next_is_literal(&self) -> bool {
        match self.peek().map(|token| token.kind) {
            Some(TokenKind::Number | TokenKind::Blob | TokenKind::Parameter) => true,
            // Before a dot, SQLite takes a string for the name of a table.
            Some(TokenKind::String) => !self.nth_is(1, &["."]),
            _ => self.next_is(&["CURRENT_TIMESTAMP", "CURRENT_DATE", "CURRENT_TIME"]),
        }
    }

    /// Of `schema.table.column` this keeps the last two parts. It reads `table.*` as the bare name `table`.
    fn column_name(&mut self) -> Outlined<ColumnName> {
        let mut column = ColumnName { table: None, name: self.name()? };
        while self.eat(".") && !self.eat("*") {
            column = ColumnName { name: self.name()?, table: Some(column.name) };
        }
        Ok(column)
    }

    /// A `CASE` as one flat expression, with its keywords among the items.
    fn case(&mut self) -> Outlined<Expr> {
        let start = self.next_span();
        let mut items = vec![self.word()?];
        while !self.eat("END") {
            if self.next_is(&["WHEN", "THEN", "ELSE"]) {
                items.push(self.word()?);
            }
            items.extend(self.expr()?.items);
        }
        Ok(Expr { items, span: start.to(self.last_span()) })
    }

    pub(super) fn call(&mut self) -> Outlined<Call> {
        let name = unquote(self.take()?.text).to_ascii_lowercase();
        let arguments = self.arguments()?;
        let mut trailing = Vec::new();
        if self.dialect.has_within_group() && self.eat("WITHIN GROUP") {
            trailing.extend(self.group()?);
        }
        if self.nth_is(1, &["("]) && self.eat("FILTER") {
            trailing.extend(self.group()?);
        }
        let is_window = self.eat("OVER");
        if is_window && self.next_is(&["("]) {
            trailing.extend(self.group()?);
        } else if is_window {
            self.name()?;
        }
        Ok(Call { schema: None, name, arguments, trailing, is_window })
    }

    /// In `ARRAY(SELECT …)` or `ANY(SELECT …)`, the call's own parentheses are those of a subquery.
    fn arguments(&mut self) -> Outlined<Vec<Expr>> {
        if !self.nth_is(1, &QUERY_STARTS) {
            return self.group();
        }
        let start = self.next_span();
        let kind = self.operand()?;
        Ok(vec![Expr::of(Item { kind, span: start.to(self.last_span()) })])
    }

    /// A list in parentheses, which may be empty.
    pub(super) fn group(&mut self) -> Outlined<Vec<Expr>> {
        self.expect("(")?;
        if self.eat(")") {
            return Ok(Vec::new());
        }
        let list = self.nested(|this| this.list(Self::group_entry))?;
        self.expect(")")?;
        Ok(list)
    }

    pub(super) fn optional_group(&mut self) -> Outlined<Vec<Expr>> {
        if self.next_is(&["("]) { self.group() } else { Ok(Vec::new()) }
    }

    /// All up to the next comma of a list. It may be several expressions with words between them, such as `DISTINCT`,
    /// `AS TEXT` or `ORDER BY`, which are kept as items.
    pub(super) fn group_entry(&mut self) -> Outlined<Expr> {
        let start = self.next_span();
        let mut items = Vec::new();
        while items.is_empty() || !self.next_is(&[",", ")", "]"]) {
            if self.next_is(&["ORDER", "PARTITION"]) && self.nth_is(1, &["BY"]) {
                items.push(self.word()?);
                items.push(self.word()?);
            } else if self.next_is(&["AS"]) {
                while self.peek().is_some_and(|token| token.is_name() || token.is(".")) {
                    items.push(self.word()?);
                }
            } else if self.next_is(&SEPARATORS) {
                items.push(self.word()?);
            } else {
                items.extend(self.expr()?.items);
            }
        }
        Ok(Expr { items, span: start.to(self.last_span()) })
    }
}
