//! Parses an expression of the schema into a tree. The outline in `sql/` has no precedence, so it cannot tell which
//! operand a conversion applies to. Such an expression has no subquery, parameter or window.

use crate::base::limits;
use crate::base::quote::unquote;
use crate::catalog::Affinity;
use crate::sql::lexer::{Token, TokenKind};

pub enum Expression {
    /// `NULL`, or a blob.
    Constant,
    Number(String),
    Text(String),
    Name(String),
    Cast(Box<Expression>, Affinity),
    /// A call, with its name in lower case. `LIKE`, `->` and their like are functions too.
    Call(String, Vec<Expression>),
    Operation(Operator, Vec<Expression>),
}

/// Operators, grouped by what they convert and what they give.
#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Or,
    /// `AND`, `NOT` and the operators on bits, which all give an integer.
    Logic,
    IsNull,
    /// Compares the first operand with each of the others.
    Comparison,
    Arithmetic,
    Concatenation,
    /// Gives one of its operands.
    Choice,
    /// Gives its first operand. The others decide which value that is.
    Case,
}

/// How tightly an operator binds, from the loosest to the tightest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Lowest,
    Or,
    And,
    Not,
    Equality,
    Inequality,
    Bits,
    Sum,
    Product,
    Concatenation,
    Sign,
}

/// The expression that some tokens spell. Absent if they cannot be read.
pub fn parse(tokens: &[Token]) -> Option<Expression> {
    let mut parser = Parser { rest: tokens, depth: 0 };
    let expression = parser.expression()?;
    if parser.rest.is_empty() { Some(expression) } else { None }
}

struct Parser<'t, 'a> {
    rest: &'t [Token<'a>],
    depth: usize,
}

impl<'a> Parser<'_, 'a> {
    fn take(&mut self) -> Option<Token<'a>> {
        self.rest.split_off_first().copied()
    }

    fn eat(&mut self, word: &str) -> bool {
        let is_next = self.rest.first().is_some_and(|token| token.is(word));
        if is_next {
            self.take();
        }
        is_next
    }

    fn expect(&mut self, word: &str) -> Option<()> {
        if self.eat(word) { Some(()) } else { None }
    }

    fn expression(&mut self) -> Option<Expression> {
        self.tighter_than(Precedence::Lowest)
    }

    /// An expression that ends before the first operator that binds no more tightly than `limit`.
    fn tighter_than(&mut self, limit: Precedence) -> Option<Expression> {
        if self.depth == limits::SQL_DEPTH {
            return None;
        }
        self.depth += 1;
        let mut left = self.operand()?;
        loop {
            if self.eat("COLLATE") {
                self.take()?;
                continue;
            }
            match self.rest.first().and_then(precedence) {
                Some(precedence) if precedence > limit => left = self.operation(left, precedence)?,
                _ => break,
            }
        }
        self.depth -= 1;
        Some(left)
    }

    fn operation(&mut self, left: Expression, precedence: Precedence) -> Option<Expression> {
        if precedence == Precedence::Equality {
            return self.equality(left);
        }
        let symbol = self.take()?;
        let operands = vec![left, self.tighter_than(precedence)?];
        let operator = match precedence {
            Precedence::Or => Operator::Or,
            Precedence::Inequality => Operator::Comparison,
            Precedence::Sum | Precedence::Product => Operator::Arithmetic,
            Precedence::Concatenation if symbol.is("||") => Operator::Concatenation,
            Precedence::Concatenation => return Some(Expression::Call(symbol.text.to_owned(), operands)),
            _ => Operator::Logic,
        };
        Some(Expression::Operation(operator, operands))
    }

    /// The rest of an operation with `=`, or with an operator that binds as tightly.
    fn equality(&mut self, left: Expression) -> Option<Expression> {
        let mut is_negated = self.eat("NOT");
        let word = self.take()?;
        let mut operands = vec![left];
        if word.is("IS") {
            is_negated = self.eat("NOT");
            if self.eat("DISTINCT") {
                self.expect("FROM")?;
                is_negated = !is_negated;
            }
        }
        if word.is_any(&["ISNULL", "NOTNULL", "NULL"]) {
            let operator = if word.is("ISNULL") { Operator::IsNull } else { Operator::Logic };
            return Some(Expression::Operation(operator, operands));
        }
        if word.is("IN") {
            self.expect("(")?;
            operands.extend(self.list()?);
            return Some(Expression::Operation(Operator::Comparison, operands));
        }
        let is_null_next = self.rest.first().is_some_and(|token| token.is("NULL"));
        let right = self.tighter_than(Precedence::Equality)?;
        if word.is("IS") && !is_negated && is_null_next && matches!(right, Expression::Constant) {
            return Some(Expression::Operation(Operator::IsNull, operands));
        }
        operands.push(right);
        if (word.is("BETWEEN") && self.eat("AND")) || self.eat("ESCAPE") {
            operands.push(self.tighter_than(Precedence::Equality)?);
        }
        if word.is_any(&["LIKE", "GLOB", "REGEXP", "MATCH"]) {
            return Some(Expression::Call(word.text.to_ascii_lowercase(), operands));
        }
        Some(Expression::Operation(Operator::Comparison, operands))
    }

    fn operand(&mut self) -> Option<Expression> {
        let token = self.take()?;
        let prefixed = |operator, operand| Some(Expression::Operation(operator, vec![operand]));
        match token.kind {
            TokenKind::Number => Some(Expression::Number(token.text.to_owned())),
            TokenKind::String => Some(Expression::Text(unquote(token.text))),
            TokenKind::Blob => Some(Expression::Constant),
            _ if token.is("NULL") => Some(Expression::Constant),
            _ if token.is("NOT") => prefixed(Operator::Logic, self.tighter_than(Precedence::Not)?),
            _ if token.is("~") => prefixed(Operator::Logic, self.tighter_than(Precedence::Sign)?),
            _ if token.is("-") => prefixed(Operator::Arithmetic, self.tighter_than(Precedence::Sign)?),
            _ if token.is("+") => prefixed(Operator::Choice, self.tighter_than(Precedence::Sign)?),
            _ if token.is("(") => {
                let mut list = self.list()?;
                if list.len() == 1 { list.pop() } else { Some(Expression::Operation(Operator::Choice, list)) }
            }
            _ if token.is("CASE") => self.case(),
            _ if token.is("CAST") && self.eat("(") => self.cast(),
            TokenKind::Word | TokenKind::Quoted => self.call_or_column(token),
            _ => None,
        }
    }

    fn call_or_column(&mut self, mut name: Token<'a>) -> Option<Expression> {
        if self.eat("(") {
            return Some(Expression::Call(unquote(name.text).to_ascii_lowercase(), self.list()?));
        }
        while self.eat(".") {
            name = self.take()?;
        }
        Some(Expression::Name(unquote(name.text)))
    }

    /// The rest of a list after its `(`.
    fn list(&mut self) -> Option<Vec<Expression>> {
        let mut list = Vec::new();
        while !self.eat(")") {
            if !list.is_empty() {
                self.expect(",")?;
            }
            list.push(self.expression()?);
        }
        Some(list)
    }

    fn cast(&mut self) -> Option<Expression> {
        let value = self.expression()?;
        self.expect("AS")?;
        let mut declared = String::new();
        while !self.eat(")") {
            if self.eat("(") {
                self.list()?;
            } else {
                declared += &format!("{} ", self.take()?.text);
            }
        }
        Some(Expression::Cast(Box::new(value), Affinity::of(&declared)))
    }

    fn case(&mut self) -> Option<Expression> {
        let has_subject = !self.rest.first()?.is("WHEN");
        let mut tests = Vec::new();
        let mut results = Vec::new();
        if has_subject {
            tests.push(self.expression()?);
        }
        while self.eat("WHEN") {
            tests.push(self.expression()?);
            self.expect("THEN")?;
            results.push(self.expression()?);
        }
        if self.eat("ELSE") {
            results.push(self.expression()?);
        }
        self.expect("END")?;
        let tests = Expression::Operation(if has_subject { Operator::Comparison } else { Operator::Logic }, tests);
        Some(Expression::Operation(Operator::Case, vec![Expression::Operation(Operator::Choice, results), tests]))
    }
}

/// How tightly a token binds, if it is an operator that follows its first operand.
fn precedence(token: &Token) -> Option<Precedence> {
    let equality =
        ["=", "==", "<>", "!=", "IS", "IN", "NOT", "BETWEEN", "ISNULL", "NOTNULL", "LIKE", "GLOB", "REGEXP", "MATCH"];
    let levels: [(&[&str], Precedence); 8] = [
        (&["OR"], Precedence::Or),
        (&["AND"], Precedence::And),
        (&equality, Precedence::Equality),
        (&["<", "<=", ">", ">="], Precedence::Inequality),
        (&["&", "|", "<<", ">>"], Precedence::Bits),
        (&["+", "-"], Precedence::Sum),
        (&["*", "/", "%"], Precedence::Product),
        (&["||", "->", "->>"], Precedence::Concatenation),
    ];
    levels.iter().find(|(words, _)| token.is_any(words)).map(|(_, precedence)| *precedence)
}
