//! Parses an expression of the schema into a tree. The outline in `sql/` has no precedence, so it cannot tell which
//! operand a conversion applies to. Such an expression has no subquery, parameter or window.

use crate::base::quote::unquote;
use crate::catalog::Affinity;
use crate::sql::lexer::{Kind, Token};

const DEEPEST: usize = 100;

pub enum Expression {
    /// `NULL`, or a blob.
    Constant,
    Number(String),
    Text(String),
    Name(String),
    Cast(Box<Expression>, Affinity),
    /// With its name in lower case. `LIKE`, `->` and their like are functions too.
    Call(String, Vec<Expression>),
    Operation(Operator, Vec<Expression>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Or,
    /// `AND`, `NOT` and the operators on bits, which all give an integer.
    Logic,
    IsNull,
    /// Of the first operand with each of the others.
    Comparison,
    Arithmetic,
    Concatenation,
    /// Gives one of its operands.
    Choice,
    /// Gives its first operand. The others decide which value that is.
    Case,
}

/// From the loosest to the tightest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Whole,
    Or,
    And,
    Not,
    Equality,
    Order,
    Bits,
    Sum,
    Product,
    Concatenation,
    Sign,
}

/// Absent if it cannot be read.
pub fn parse(tokens: &[Token]) -> Option<Expression> {
    let mut parser = Parser { rest: tokens, depth: 0 };
    let expression = parser.tighter_than(Binding::Whole)?;
    parser.rest.is_empty().then_some(expression)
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
        self.eat(word).then_some(())
    }

    fn tighter_than(&mut self, limit: Binding) -> Option<Expression> {
        if self.depth == DEEPEST {
            return None;
        }
        self.depth += 1;
        let mut left = self.operand()?;
        loop {
            if self.eat("COLLATE") {
                self.take()?;
                continue;
            }
            match self.rest.first().and_then(binding) {
                Some(binding) if binding > limit => left = self.operation(left, binding)?,
                _ => break,
            }
        }
        self.depth -= 1;
        Some(left)
    }

    fn operation(&mut self, left: Expression, binding: Binding) -> Option<Expression> {
        if binding == Binding::Equality {
            return self.test(left);
        }
        let symbol = self.take()?;
        let operands = vec![left, self.tighter_than(binding)?];
        let operator = match binding {
            Binding::Or => Operator::Or,
            Binding::Order => Operator::Comparison,
            Binding::Sum | Binding::Product => Operator::Arithmetic,
            Binding::Concatenation if symbol.is("||") => Operator::Concatenation,
            Binding::Concatenation => return Some(Expression::Call(symbol.text.to_owned(), operands)),
            _ => Operator::Logic,
        };
        Some(Expression::Operation(operator, operands))
    }

    /// `=`, and all that binds as tightly.
    fn test(&mut self, left: Expression) -> Option<Expression> {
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
        let right = self.tighter_than(Binding::Equality)?;
        if word.is("IS") && !is_negated && is_null_next && matches!(right, Expression::Constant) {
            return Some(Expression::Operation(Operator::IsNull, operands));
        }
        operands.push(right);
        if (word.is("BETWEEN") && self.eat("AND")) || self.eat("ESCAPE") {
            operands.push(self.tighter_than(Binding::Equality)?);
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
            Kind::Number => Some(Expression::Number(token.text.to_owned())),
            Kind::String => Some(Expression::Text(unquote(token.text))),
            Kind::Blob => Some(Expression::Constant),
            _ if token.is("NULL") => Some(Expression::Constant),
            _ if token.is("NOT") => prefixed(Operator::Logic, self.tighter_than(Binding::Not)?),
            _ if token.is("~") => prefixed(Operator::Logic, self.tighter_than(Binding::Sign)?),
            _ if token.is("-") => prefixed(Operator::Arithmetic, self.tighter_than(Binding::Sign)?),
            _ if token.is("+") => prefixed(Operator::Choice, self.tighter_than(Binding::Sign)?),
            _ if token.is("(") => {
                let mut list = self.list()?;
                if list.len() == 1 { list.pop() } else { Some(Expression::Operation(Operator::Choice, list)) }
            }
            _ if token.is("CASE") => self.case(),
            _ if token.is("CAST") && self.eat("(") => self.cast(),
            Kind::Word | Kind::Quoted => self.named(token),
            _ => None,
        }
    }

    fn named(&mut self, mut name: Token<'a>) -> Option<Expression> {
        if self.eat("(") {
            return Some(Expression::Call(unquote(name.text).to_ascii_lowercase(), self.list()?));
        }
        while self.eat(".") {
            name = self.take()?;
        }
        Some(Expression::Name(unquote(name.text)))
    }

    /// After its `(`.
    fn list(&mut self) -> Option<Vec<Expression>> {
        let mut list = Vec::new();
        while !self.eat(")") {
            if !list.is_empty() {
                self.expect(",")?;
            }
            list.push(self.tighter_than(Binding::Whole)?);
        }
        Some(list)
    }

    fn cast(&mut self) -> Option<Expression> {
        let value = self.tighter_than(Binding::Whole)?;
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
            tests.push(self.tighter_than(Binding::Whole)?);
        }
        while self.eat("WHEN") {
            tests.push(self.tighter_than(Binding::Whole)?);
            self.expect("THEN")?;
            results.push(self.tighter_than(Binding::Whole)?);
        }
        if self.eat("ELSE") {
            results.push(self.tighter_than(Binding::Whole)?);
        }
        self.expect("END")?;
        let tests = Expression::Operation(if has_subject { Operator::Comparison } else { Operator::Logic }, tests);
        Some(Expression::Operation(Operator::Case, vec![Expression::Operation(Operator::Choice, results), tests]))
    }
}

/// How tightly a token binds, if it is an operator that follows its first operand.
fn binding(token: &Token) -> Option<Binding> {
    let equality =
        ["=", "==", "<>", "!=", "IS", "IN", "NOT", "BETWEEN", "ISNULL", "NOTNULL", "LIKE", "GLOB", "REGEXP", "MATCH"];
    let levels: [(&[&str], Binding); 8] = [
        (&["OR"], Binding::Or),
        (&["AND"], Binding::And),
        (&equality, Binding::Equality),
        (&["<", "<=", ">", ">="], Binding::Order),
        (&["&", "|", "<<", ">>"], Binding::Bits),
        (&["+", "-"], Binding::Sum),
        (&["*", "/", "%"], Binding::Product),
        (&["||", "->", "->>"], Binding::Concatenation),
    ];
    levels.iter().find(|(words, _)| token.is_any(words)).map(|(_, binding)| *binding)
}
