//! Cuts the body of a PostgreSQL function, in PL/pgSQL or in SQL, into the pieces of SQL that it can run.
//! Control flow is left out: every piece counts as if it ran.

use super::lexer::{Kind, Token};
use crate::base::quote::unquote;
use crate::base::span::Span;
use crate::dialect::Dialect;

#[derive(Debug, PartialEq)]
pub struct Piece {
    pub role: Role,
    /// A whole statement. An expression is made into a `SELECT`, as the server does.
    pub sql: String,
    /// Where its results go.
    pub targets: Vec<Variable>,
    /// Its place in the body.
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Statement,
    /// It decides what runs next.
    Condition,
    /// It only decides on an error or a notice, or on its text.
    Message,
    Return,
    /// It gives the text of a statement, which is then run.
    Dynamic,
}

/// `total`, or `NEW.total`.
#[derive(Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub field: Option<String>,
}

impl Piece {
    pub fn tokens(&self) -> Vec<Token<'_>> {
        Dialect::Postgres.significant(&self.sql, Span::new(0, self.sql.len()))
    }

    /// The statement of an `EXECUTE` that is given one string and no more.
    pub fn constant_statement(&self) -> Option<String> {
        match self.tokens().as_slice() {
            [_, text, rest @ ..] if text.kind == Kind::String && rest.first().is_none_or(|next| next.is("USING")) => {
                let statement = string_value(text);
                (Dialect::Postgres.statements(&statement).len() == 1).then_some(statement)
            }
            _ => None,
        }
    }
}

pub fn pieces(body: &str) -> Vec<Piece> {
    let tokens = Dialect::Postgres.significant(body, Span::new(0, body.len()));
    let mut reader = Reader { body, rest: &tokens, is_declaring: false, pieces: Vec::new() };
    while let Some(first) = reader.rest.first() {
        reader.read(first);
    }
    reader.pieces
}

/// The text that a string spells, in any of PostgreSQL's ways of quoting.
pub fn string_value(token: &Token) -> String {
    let text = token.text;
    if let Some(rest) = text.strip_prefix('$') {
        let delimiter = rest.find('$').map_or(0, |end| end + 2);
        return text.get(delimiter..text.len().saturating_sub(delimiter)).unwrap_or_default().to_owned();
    }
    if !text.starts_with(['e', 'E']) {
        return unquote(text);
    }
    let mut value = String::new();
    let mut characters = text.get(2..text.len() - 1).unwrap_or_default().chars();
    while let Some(character) = characters.next() {
        if character != '\\' && character != '\'' {
            value.push(character);
            continue;
        }
        value.extend(characters.next().map(|escaped| match escaped {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            other => other,
        }));
    }
    value
}

/// The string that holds the body of a `DO`, unless that is in another language.
pub fn block_body<'a>(tokens: &[Token<'a>]) -> Option<Token<'a>> {
    if !tokens.first()?.is("DO") {
        return None;
    }
    match tokens {
        [_, body] if body.kind == Kind::String => Some(*body),
        [_, keyword, language, body] | [_, body, keyword, language] if keyword.is("LANGUAGE") => {
            let is_readable = body.kind == Kind::String && unquote(language.text).eq_ignore_ascii_case("plpgsql");
            is_readable.then_some(*body)
        }
        _ => None,
    }
}

struct Reader<'a> {
    body: &'a str,
    rest: &'a [Token<'a>],
    is_declaring: bool,
    pieces: Vec<Piece>,
}

impl<'a> Reader<'a> {
    /// Takes at least one token.
    fn read(&mut self, first: &Token) {
        if first.is_any(&["<<", "#"]) {
            // A label, or an option such as `#variable_conflict error`.
            self.skip(3);
        } else if first.is_any(&["DECLARE", "BEGIN"]) {
            self.is_declaring = first.is("DECLARE");
            self.skip(1);
        } else if first.is_any(&[";", "ATOMIC", "LOOP", "THEN", "ELSE", "EXCEPTION"]) {
            self.skip(1);
        } else if self.is_declaring {
            let tokens = self.until(&[";"]);
            self.declaration(tokens);
        } else if first.is_any(&["IF", "ELSIF", "ELSEIF", "WHEN", "WHILE", "CASE"]) {
            self.skip(1);
            let tokens = self.until(&["THEN", "LOOP", "WHEN", ";"]);
            let role = if self.only_raises() { Role::Message } else { Role::Condition };
            self.expression(role, tokens, Vec::new());
        } else if first.is_any(&["FOR", "FOREACH"]) {
            self.skip(1);
            let (targets, _) = variables(self.until(&["IN", ";"]));
            self.skip(1);
            let tokens = self.until(&["LOOP", ";"]);
            self.rows(without(tokens, &["REVERSE", "ARRAY"]), targets);
        } else {
            let tokens = self.until(&[";"]);
            self.statement(tokens);
        }
    }

    fn skip(&mut self, count: usize) {
        self.rest = self.rest.get(count..).unwrap_or_default();
    }

    fn until(&mut self, words: &[&str]) -> &'a [Token<'a>] {
        let (taken, rest) = self.rest.split_at(find(self.rest, words).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Whether `THEN RAISE …; END` comes next.
    fn only_raises(&self) -> bool {
        let after = find(self.rest, &[";"]).and_then(|end| self.rest.get(end + 1));
        self.rest.get(1).is_some_and(|token| token.is("RAISE")) && after.is_some_and(|token| token.is("END"))
    }

    fn declaration(&mut self, tokens: &[Token]) {
        let Some(at) = find(tokens, &["=", "DEFAULT", "FOR", "IS"]) else { return };
        self.rows(&tokens[at + 1..], variables(&tokens[..1]).0);
    }

    fn statement(&mut self, tokens: &[Token]) {
        let Some((first, rest)) = tokens.split_first() else { return };
        let (targets, length) = variables(tokens);
        if let [equals, value @ ..] = without(&tokens[length..], &[":"])
            && equals.is("=")
        {
            return self.expression(Role::Statement, value, targets);
        }
        let after = |word: &str| find(rest, &[word]).map_or(&[][..], |at| &rest[at + 1..]);
        match first.text.to_ascii_uppercase().as_str() {
            "END" | "NULL" | "CLOSE" | "MOVE" | "COMMIT" | "ROLLBACK" => {}
            "GET" => self.push(Role::Statement, "SELECT 1".to_owned(), variables(after("DIAGNOSTICS")).0, tokens),
            "FETCH" => self.push(Role::Statement, "SELECT 1".to_owned(), variables(after("INTO")).0, tokens),
            "EXIT" | "CONTINUE" => self.expression(Role::Condition, after("WHEN"), Vec::new()),
            "RAISE" | "ASSERT" => self.expression(Role::Message, rest, Vec::new()),
            "PERFORM" => self.expression(Role::Statement, rest, Vec::new()),
            "OPEN" if after("FOR").is_empty() => self.expression(Role::Statement, rest, Vec::new()),
            "OPEN" => self.rows(after("FOR"), Vec::new()),
            "RETURN" if rest.first().is_some_and(|token| token.is("QUERY")) => self.rows(&rest[1..], Vec::new()),
            "RETURN" => self.expression(Role::Return, without(rest, &["NEXT"]), Vec::new()),
            _ => self.command(tokens, Vec::new()),
        }
    }

    /// A query or an expression, as a loop or a declaration takes it.
    fn rows(&mut self, tokens: &[Token], targets: Vec<Variable>) {
        const COMMANDS: [&str; 10] =
            ["SELECT", "WITH", "VALUES", "TABLE", "INSERT", "UPDATE", "DELETE", "MERGE", "EXPLAIN", "EXECUTE"];
        if tokens.first().is_some_and(|first| first.is_any(&COMMANDS)) {
            self.command(tokens, targets);
        } else {
            self.expression(Role::Statement, tokens, targets);
        }
    }

    /// A statement of SQL or an `EXECUTE`, which may have an `INTO` anywhere.
    fn command(&mut self, tokens: &[Token], mut targets: Vec<Variable>) {
        let is_into = |pair: &[Token]| pair[1].is("INTO") && !pair[0].is_any(&["INSERT", "MERGE"]);
        let mut sql = self.text(tokens).to_owned();
        if let Some(at) = tokens.windows(2).position(is_into).map(|before| before + 1) {
            let list = without(&tokens[at + 1..], &["STRICT"]);
            let (into, length) = variables(list);
            targets.extend(into);
            sql = format!("{} {}", self.text(&tokens[..at]), self.text(&list[length..]));
        }
        if tokens[0].is("EXECUTE") {
            self.push(Role::Dynamic, format!("SELECT{}", &sql["EXECUTE".len()..]), targets, tokens);
        } else {
            self.push(Role::Statement, sql, targets, tokens);
        }
    }

    fn expression(&mut self, role: Role, tokens: &[Token], targets: Vec<Variable>) {
        self.push(role, format!("SELECT {}", self.text(tokens)), targets, tokens);
    }

    fn push(&mut self, role: Role, sql: String, targets: Vec<Variable>, tokens: &[Token]) {
        if let (Some(first), Some(last)) = (tokens.first(), tokens.last()) {
            self.pieces.push(Piece { role, sql, targets, span: first.span.to(last.span) });
        }
    }

    fn text(&self, tokens: &[Token]) -> &'a str {
        match (tokens.first(), tokens.last()) {
            (Some(first), Some(last)) => first.span.to(last.span).of(self.body),
            _ => "",
        }
    }
}

/// The place of the first of some words outside parentheses, brackets and `CASE`.
fn find(tokens: &[Token], words: &[&str]) -> Option<usize> {
    let mut depth = 0_usize;
    for (at, token) in tokens.iter().enumerate() {
        let is_field = at > 0 && tokens[at - 1].is_any(&[".", "AS"]) && token.kind == Kind::Word;
        if is_field {
            continue;
        }
        if depth == 0 && token.is_any(words) {
            return Some(at);
        }
        let ends_case = token.is("CASE") && at > 0 && tokens[at - 1].is("END");
        if token.is_any(&["(", "[", "CASE"]) && !ends_case {
            depth += 1;
        } else if token.is_any(&[")", "]", "END"]) {
            depth = depth.saturating_sub(1);
        }
    }
    None
}

/// The tokens without their first, if that is one of some words.
fn without<'a>(tokens: &'a [Token<'a>], words: &[&str]) -> &'a [Token<'a>] {
    match tokens {
        [first, rest @ ..] if first.is_any(words) => rest,
        _ => tokens,
    }
}

/// The list of variables that the tokens start with, and how many tokens that takes.
fn variables(tokens: &[Token]) -> (Vec<Variable>, usize) {
    let name_at = |at: usize| {
        let token = tokens.get(at).filter(|token| matches!(token.kind, Kind::Word | Kind::Quoted | Kind::Parameter))?;
        Some(Dialect::Postgres.name(*token))
    };
    let is_at = |at: usize, symbol: &str| tokens.get(at).is_some_and(|token| token.is(symbol));
    let mut found = Vec::new();
    let mut at = 0;
    while let Some(name) = name_at(at) {
        let field = if is_at(at + 1, ".") { name_at(at + 2) } else { None };
        found.push(Variable { name, field });
        at += 1;
        loop {
            if is_at(at, ".") && name_at(at + 1).is_some() {
                at += 2;
            } else if is_at(at, "[")
                && let Some(close) = find(&tokens[at + 1..], &["]"])
            {
                at += close + 2;
            } else {
                break;
            }
        }
        if !is_at(at, ",") {
            break;
        }
        at += 1;
    }
    (found, at)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(body: &str) -> Vec<String> {
        let line = |piece: Piece| {
            let targets = piece.targets.iter().map(|target| match &target.field {
                Some(field) => format!(" -> {}.{field}", target.name),
                None => format!(" -> {}", target.name),
            });
            format!("{:?}: {}{}", piece.role, piece.sql.trim(), targets.collect::<String>())
        };
        pieces(body).into_iter().map(line).collect()
    }

    #[test]
    fn every_piece_of_sql_in_a_body_is_found() {
        let body = "<<outer>> DECLARE total int := (SELECT 1); c CURSOR FOR SELECT 2; plain text; BEGIN
            IF CASE WHEN a THEN b END THEN NEW.at = now(); ELSIF c THEN PERFORM f(); END IF;
            FOR r IN SELECT * FROM t LOOP UPDATE u SET n = 1 RETURNING n INTO STRICT NEW.n, total; END LOOP;
            CASE a WHEN 1 THEN tags[1] := 'x'; END CASE;
            IF bad THEN RAISE 'no'; END IF;
            EXECUTE 'DROP ' || name INTO NEW USING 1;
            RETURN NEW;
        END outer";
        let wanted = [
            "Statement: SELECT (SELECT 1) -> total",
            "Statement: SELECT 2 -> c",
            "Condition: SELECT CASE WHEN a THEN b END",
            "Statement: SELECT now() -> new.at",
            "Condition: SELECT c",
            "Statement: SELECT f()",
            "Statement: SELECT * FROM t -> r",
            "Statement: UPDATE u SET n = 1 RETURNING n -> new.n -> total",
            "Condition: SELECT a",
            "Condition: SELECT 1",
            "Statement: SELECT 'x' -> tags",
            "Message: SELECT bad",
            "Message: SELECT 'no'",
            "Dynamic: SELECT 'DROP ' || name USING 1 -> new",
            "Return: SELECT NEW",
        ];
        assert_eq!(read(body), wanted);
    }

    #[test]
    fn a_body_that_is_cut_short_anywhere_is_still_read_to_its_end() {
        let body =
            "DECLARE n ALIAS FOR new; BEGIN FOR x IN EXECUTE e'a' LOOP a[1].b := 2; SELECT 1 INTO x, y; END LOOP; END";
        for end in 0..=body.len() {
            assert!(pieces(&body[..end]).iter().all(|piece| piece.span.end <= end));
        }
    }

    #[test]
    fn a_string_is_read_in_each_way_of_quoting() {
        let text = r"'it''s' $a$it's$a$ E'it\'s' $$it's$$";
        let tokens = Dialect::Postgres.significant(text, Span::new(0, text.len()));
        assert_eq!(tokens.iter().map(string_value).collect::<Vec<_>>(), ["it's"; 4]);
    }
}
