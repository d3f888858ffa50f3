//! Reads an expression as operands and operators in turn. Where an operator is due, any other word ends the
//! expression; where an operand is due, a word is a name. That is how SQLite lets keywords be names.

use super::outliner::{Outlined, Outliner};
use crate::base::quote::unquote;
use crate::sql::lexer::Kind;
use crate::sql::tree::{Call, ColumnName, Expr, Item, ItemKind};

const PREFIXES: [&str; 5] = ["NOT", "EXISTS", "-", "+", "~"];
const POSTGRES_PREFIXES: [&str; 5] = ["@", "|/", "||/", "SYMMETRIC", "ASYMMETRIC"];
const INFIXES: [&str; 10] = ["AND", "OR", "IS", "IN", "LIKE", "GLOB", "REGEXP", "MATCH", "BETWEEN", "ESCAPE"];
/// Words that stand between the expressions in a call, a window or a `CASE`.
const SEPARATORS: [&str; 11] =
    ["DISTINCT", "ALL", "WHERE", "ORDER", "WHEN", "THEN", "ELSE", "BETWEEN", "AND", "*", ":"];

impl Outliner<'_> {
    pub fn expr(&mut self) -> Outlined<Expr> {
        let start = self.here();
        let mut items = Vec::new();
        loop {
            while self.sees(&PREFIXES) || (self.dialect.is_postgres() && self.sees(&POSTGRES_PREFIXES)) {
                items.push(self.word()?);
            }
            let after_in = items.last().is_some_and(|last: &Item| last.is("IN"));
            items.push(self.operand(after_in)?);
            if !self.operator(&mut items)? {
                return Ok(Expr { items, span: start.to(self.last()) });
            }
        }
    }

    pub fn word(&mut self) -> Outlined<Item> {
        let token = self.take()?;
        Ok(Item { kind: ItemKind::Word(token.text.to_ascii_uppercase()), span: token.span })
    }

    /// Reads what follows an operand, and says whether another is due.
    fn operator(&mut self, items: &mut Vec<Item>) -> Outlined<bool> {
        loop {
            if self.dialect.is_postgres()
                && let Some(is_due) = self.postgres_operator(items)?
            {
                if is_due {
                    return Ok(true);
                }
            } else if self.sees(&["COLLATE"])
                || (self.sees(&["NOT"]) && self.ahead(1).is_some_and(|next| next.is("NULL")))
            {
                items.extend([self.word()?, self.word()?]);
            } else if self.sees(&["ISNULL", "NOTNULL", "NOT"]) {
                items.push(self.word()?);
            } else if self.sees(&INFIXES)
                || (self.sees_kind(Kind::Symbol) && !self.sees(&[",", "(", ")", ";", ".", "]", ":"]))
            {
                let is = self.sees(&["IS"]);
                items.push(self.word()?);
                for word in ["NOT", "DISTINCT"] {
                    if is && self.sees(&[word]) {
                        items.push(self.word()?);
                    }
                }
                if is && items.last().is_some_and(|last| last.is("DISTINCT")) {
                    self.expect("FROM")?;
                }
                return Ok(true);
            } else {
                return Ok(false);
            }
        }
    }

    fn operand(&mut self, after_in: bool) -> Outlined<Item> {
        let token = self.peek().ok_or_else(|| self.stuck())?;
        let next = self.ahead(1);
        let next_is = |word| next.is_some_and(|next| next.is(word));
        let kind = if token.is("(") && (next_is("SELECT") || next_is("VALUES") || next_is("WITH") || next_is("TABLE")) {
            self.take()?;
            let query = self.query()?;
            self.expect(")")?;
            ItemKind::Subquery(Box::new(query))
        } else if token.is("(") {
            ItemKind::Group(self.group()?)
        } else if self.dialect.is_postgres()
            && let Some(kind) = self.postgres_operand()?
        {
            kind
        } else if after_in && !self.dialect.is_postgres() {
            ItemKind::Subquery(Box::new(self.table_as_query()?))
        } else if token.is_any(&["SELECT", "TABLE"]) {
            // Taken for a name, it would hide a query and all that it reads.
            return Err(self.stuck());
        } else if token.is("CASE") {
            ItemKind::Group(vec![self.nested(Self::case)?])
        } else if token.is("NULL") {
            self.take()?;
            ItemKind::Null
        } else if matches!(token.kind, Kind::Number | Kind::Blob | Kind::Parameter)
            || (token.kind == Kind::String && !next_is("."))
            || token.is_any(&["CURRENT_TIMESTAMP", "CURRENT_DATE", "CURRENT_TIME"])
        {
            self.take()?;
            ItemKind::Literal
        } else if token.is_name() && next_is("(") {
            ItemKind::Call(Box::new(self.call()?))
        } else {
            let mut column = ColumnName { table: None, name: self.name()? };
            while self.eat(".") && !self.eat("*") {
                column = ColumnName { name: self.name()?, table: Some(column.name) };
            }
            ItemKind::Column(column)
        };
        Ok(Item { kind, span: token.span.to(self.last()) })
    }

    fn case(&mut self) -> Outlined<Expr> {
        let start = self.here();
        let mut items = vec![self.word()?];
        while !self.eat("END") {
            if self.sees(&["WHEN", "THEN", "ELSE"]) {
                items.push(self.word()?);
            }
            items.extend(self.expr()?.items);
        }
        Ok(Expr { items, span: start.to(self.last()) })
    }

    pub fn call(&mut self) -> Outlined<Call> {
        let name = unquote(self.take()?.text).to_ascii_lowercase();
        let takes_query = self.ahead(1).is_some_and(|next| next.is_any(&["SELECT", "WITH", "VALUES", "TABLE"]));
        let arguments = if takes_query {
            vec![self.operand(false).map(|item| Expr { span: item.span, items: vec![item] })?]
        } else {
            self.group()?
        };
        let mut trailing = if self.eat_in_postgres("WITHIN GROUP") { self.group()? } else { Vec::new() };
        let opens = |this: &Self| this.ahead(1).is_some_and(|next| next.is("("));
        if opens(self) && self.eat("FILTER") {
            trailing.extend(self.group()?);
        }
        let is_window = self.eat("OVER");
        if is_window && self.sees(&["("]) {
            trailing.extend(self.group()?);
        } else if is_window {
            self.name()?;
        }
        Ok(Call { schema: None, name, arguments, trailing, is_window })
    }

    /// A list in parentheses. Words between its expressions (`DISTINCT`, `AS TEXT`, `ORDER BY`) are kept as words.
    pub fn group(&mut self) -> Outlined<Vec<Expr>> {
        self.expect("(")?;
        if self.eat(")") {
            return Ok(Vec::new());
        }
        let list = self.nested(|this| this.commas(Self::loose_expr))?;
        self.expect(")")?;
        Ok(list)
    }

    pub fn loose_expr(&mut self) -> Outlined<Expr> {
        let start = self.here();
        let mut items = Vec::new();
        while items.is_empty() || !self.sees(&[",", ")", "]"]) {
            if self.sees(&["ORDER", "PARTITION"]) && self.ahead(1).is_some_and(|next| next.is("BY")) {
                items.extend([self.word()?, self.word()?]);
            } else if self.sees(&["AS"]) {
                while self.peek().is_some_and(|token| token.is_name() || token.is(".")) {
                    items.push(self.word()?);
                }
            } else if self.sees(&SEPARATORS) {
                items.push(self.word()?);
            } else {
                items.extend(self.expr()?.items);
            }
        }
        Ok(Expr { items, span: start.to(self.last()) })
    }
}
