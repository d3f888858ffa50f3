//! Cuts the body of a PostgreSQL function, in PL/pgSQL or in SQL, into the pieces of SQL that it can run.
//! Control flow is left out: every piece counts as if it ran.

use super::lexer::{Token, TokenKind};
use super::mentions::follows;
use crate::base::quote::unquote;
use crate::base::span::Span;
use crate::dialect::Dialect;

/// One statement or expression that a function can run.
#[derive(Debug, PartialEq)]
pub struct BodyPart {
    pub role: PartPurpose,
    /// A whole statement. An expression is made into a `SELECT`, as the server does.
    pub sql: String,
    /// The variables that its results go into.
    pub targets: Vec<Variable>,
    /// Its place in the body.
    pub span: Span,
}

/// What a function uses a piece for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartPurpose {
    /// It is run for its effects, or for a variable's value.
    Statement,
    /// It decides what runs next.
    Condition,
    /// It only decides whether an error or a notice is raised, or what that says.
    Message,
    /// It gives the function's result.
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

impl BodyPart {
    pub fn tokens(&self) -> Vec<Token<'_>> {
        Dialect::Postgres.significant_tokens(&self.sql)
    }

    /// What it runs, unless it only puts that together as it runs.
    pub fn statement(&self) -> Option<String> {
        if self.role == PartPurpose::Dynamic { self.constant_statement() } else { Some(self.sql.clone()) }
    }

    /// The values of its strings. Of these an `EXECUTE` makes its statement.
    pub fn string_values(&self) -> Vec<String> {
        self.tokens().iter().filter(|token| token.kind == TokenKind::String).map(string_value).collect()
    }

    /// The statement of an `EXECUTE` that is given one string and no more.
    pub fn constant_statement(&self) -> Option<String> {
        match self.tokens().as_slice() {
            [_, text, rest @ ..]
                if text.kind == TokenKind::String && rest.first().is_none_or(|next| next.is("USING")) =>
            {
                let statement = string_value(text);
                if Dialect::Postgres.statements(&statement).len() == 1 { Some(statement) } else { None }
            }
            _ => None,
        }
    }
}

/// Every piece of a body, in the order of its text.
pub fn pieces(body: &str) -> Vec<BodyPart> {
    let tokens = Dialect::Postgres.significant_tokens(body);
    let mut reader = BodyReader { body, rest: &tokens, is_declaring: false, pieces: Vec::new() };
    while let Some(first) = reader.rest.first() {
        reader.read_next(first);
    }
    reader.pieces
}

/// The text that a string spells, in any of PostgreSQL's ways of quoting.
pub fn string_value(token: &Token) -> String {
    let text = token.text;
    if let Some(after_dollar) = text.strip_prefix('$') {
        let delimiter_length = after_dollar.find('$').map_or(0, |tag_length| tag_length + 2);
        text.get(delimiter_length..text.len().saturating_sub(delimiter_length)).unwrap_or_default().to_owned()
    } else if text.starts_with(['e', 'E']) {
        unescape(text.get("E'".len()..text.len() - 1).unwrap_or_default())
    } else {
        unquote(text)
    }
}

/// The text that the inside of an `E'…'` string spells.
fn unescape(inside: &str) -> String {
    let mut value = String::new();
    let mut characters = inside.chars();
    while let Some(character) = characters.next() {
        if character != '\\' && character != '\'' {
            value.push(character);
            continue;
        }
        match characters.next() {
            Some('n') => value.push('\n'),
            Some('r') => value.push('\r'),
            Some('t') => value.push('\t'),
            Some(other) => value.push(other),
            None => {}
        }
    }
    value
}

/// The string that holds the body of a `DO`, unless that is in another language.
pub fn block_body<'a>(tokens: &[Token<'a>]) -> Option<Token<'a>> {
    if !tokens.first()?.is("DO") {
        return None;
    }
    match tokens {
        [_, body] if body.kind == TokenKind::String => Some(*body),
        [_, keyword, language, body] | [_, body, keyword, language] if keyword.is("LANGUAGE") => {
            let is_readable = body.kind == TokenKind::String && unquote(language.text).eq_ignore_ascii_case("plpgsql");
            if is_readable { Some(*body) } else { None }
        }
        _ => None,
    }
}

struct BodyReader<'a> {
    body: &'a str,
    rest: &'a [Token<'a>],
    /// Whether the reader is between `DECLARE` and `BEGIN`.
    is_declaring: bool,
    pieces: Vec<BodyPart>,
}

impl<'a> BodyReader<'a> {
    /// Reads what starts at `first`, which is the next token. It always takes at least that.
    fn read_next(&mut self, first: &Token) {
        if first.is_any(&["<<", "#"]) {
            // A label has three tokens, and so has an option such as `#variable_conflict error`.
            self.skip(3);
        } else if first.is_any(&["DECLARE", "BEGIN"]) {
            self.is_declaring = first.is("DECLARE");
            self.skip(1);
        } else if first.is_any(&[";", "ATOMIC", "LOOP", "THEN", "ELSE", "EXCEPTION"]) {
            self.skip(1);
        } else if self.is_declaring {
            let tokens = self.take_until(&[";"]);
            self.add_declaration(tokens);
        } else if first.is_any(&["IF", "ELSIF", "ELSEIF", "WHEN", "WHILE", "CASE"]) {
            self.skip(1);
            let tokens = self.take_until(&["THEN", "LOOP", "WHEN", ";"]);
            let role = if self.branch_only_raises() { PartPurpose::Message } else { PartPurpose::Condition };
            self.add_expression(role, tokens, Vec::new());
        } else if first.is_any(&["FOR", "FOREACH"]) {
            self.skip(1);
            let targets = VariableList::at_start_of(self.take_until(&["IN", ";"])).variables;
            self.skip(1);
            let tokens = self.take_until(&["LOOP", ";"]);
            self.add_query_or_expression(strip_first(tokens, &["REVERSE", "ARRAY"]), targets);
        } else {
            let tokens = self.take_until(&[";"]);
            self.add_statement(tokens);
        }
    }

    fn skip(&mut self, count: usize) {
        self.rest = self.rest.get(count..).unwrap_or_default();
    }

    /// Takes the tokens before the first of some words.
    fn take_until(&mut self, words: &[&str]) -> &'a [Token<'a>] {
        let (taken, rest) = self.rest.split_at(find_at_top_level(self.rest, words).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Whether `THEN RAISE …; END` comes next.
    fn branch_only_raises(&self) -> bool {
        let after = find_at_top_level(self.rest, &[";"]).and_then(|end| self.rest.get(end + 1));
        self.rest.get(1).is_some_and(|token| token.is("RAISE")) && after.is_some_and(|token| token.is("END"))
    }

    fn add_declaration(&mut self, tokens: &[Token]) {
        let Some(at) = find_at_top_level(tokens, &["=", "DEFAULT", "FOR", "IS"]) else { return };
        self.add_query_or_expression(&tokens[at + 1..], VariableList::at_start_of(&tokens[..1]).variables);
    }

    fn add_statement(&mut self, tokens: &[Token]) {
        let Some((first, rest)) = tokens.split_first() else { return };
        let assigned = VariableList::at_start_of(tokens);
        if let [equals, value @ ..] = strip_first(assigned.rest, &[":"])
            && equals.is("=")
        {
            return self.add_expression(PartPurpose::Statement, value, assigned.variables);
        }
        let after = |word: &str| find_at_top_level(rest, &[word]).map_or(&[][..], |at| &rest[at + 1..]);
        match first.text.to_ascii_uppercase().as_str() {
            "END" | "NULL" | "CLOSE" | "MOVE" | "COMMIT" | "ROLLBACK" => {}
            "GET" => self.add_assignment_without_sql(after("DIAGNOSTICS"), tokens),
            "FETCH" => self.add_assignment_without_sql(after("INTO"), tokens),
            "EXIT" | "CONTINUE" => self.add_expression(PartPurpose::Condition, after("WHEN"), Vec::new()),
            "RAISE" | "ASSERT" => self.add_expression(PartPurpose::Message, rest, Vec::new()),
            "PERFORM" => self.add_expression(PartPurpose::Statement, rest, Vec::new()),
            "OPEN" if after("FOR").is_empty() => self.add_expression(PartPurpose::Statement, rest, Vec::new()),
            "OPEN" => self.add_query_or_expression(after("FOR"), Vec::new()),
            "RETURN" if rest.first().is_some_and(|token| token.is("QUERY")) => {
                self.add_query_or_expression(&rest[1..], Vec::new())
            }
            "RETURN" => self.add_expression(PartPurpose::Return, strip_first(rest, &["NEXT"]), Vec::new()),
            _ => self.add_command(tokens, Vec::new()),
        }
    }

    /// `GET DIAGNOSTICS` and `FETCH` set variables, but run no SQL of their own.
    fn add_assignment_without_sql(&mut self, variables: &[Token], tokens: &[Token]) {
        let targets = VariableList::at_start_of(variables).variables;
        self.add_piece(PartPurpose::Statement, "SELECT 1".to_owned(), targets, tokens);
    }

    /// A query or an expression, as a loop or a declaration takes it.
    fn add_query_or_expression(&mut self, tokens: &[Token], targets: Vec<Variable>) {
        const COMMANDS: [&str; 10] =
            ["SELECT", "WITH", "VALUES", "TABLE", "INSERT", "UPDATE", "DELETE", "MERGE", "EXPLAIN", "EXECUTE"];
        if tokens.first().is_some_and(|first| first.is_any(&COMMANDS)) {
            self.add_command(tokens, targets);
        } else {
            self.add_expression(PartPurpose::Statement, tokens, targets);
        }
    }

    /// A statement of SQL or an `EXECUTE`, which may have an `INTO` anywhere.
    fn add_command(&mut self, tokens: &[Token], mut targets: Vec<Variable>) {
        let is_into = |pair: &[Token]| pair[1].is("INTO") && !pair[0].is_any(&["INSERT", "MERGE"]);
        let mut sql = self.text(tokens).to_owned();
        if let Some(at) = tokens.windows(2).position(is_into).map(|before| before + 1) {
            let into = VariableList::at_start_of(strip_first(&tokens[at + 1..], &["STRICT"]));
            targets.extend(into.variables);
            sql = format!("{} {}", self.text(&tokens[..at]), self.text(into.rest));
        }
        if tokens[0].is("EXECUTE") {
            self.add_piece(PartPurpose::Dynamic, format!("SELECT{}", &sql["EXECUTE".len()..]), targets, tokens);
        } else {
            self.add_piece(PartPurpose::Statement, sql, targets, tokens);
        }
    }

    fn add_expression(&mut self, role: PartPurpose, tokens: &[Token], targets: Vec<Variable>) {
        self.add_piece(role, format!("SELECT {}", self.text(tokens)), targets, tokens);
    }

    /// Adds nothing if there are no tokens.
    fn add_piece(&mut self, role: PartPurpose, sql: String, targets: Vec<Variable>, tokens: &[Token]) {
        if let (Some(first), Some(last)) = (tokens.first(), tokens.last()) {
            self.pieces.push(BodyPart { role, sql, targets, span: first.span.to(last.span) });
        }
    }

    fn text(&self, tokens: &[Token]) -> &'a str {
        match (tokens.first(), tokens.last()) {
            (Some(first), Some(last)) => first.span.to(last.span).of(self.body),
            _ => "",
        }
    }
}

/// The position of the first of some words outside parentheses, brackets and `CASE`.
fn find_at_top_level(tokens: &[Token], words: &[&str]) -> Option<usize> {
    let mut depth = 0_usize;
    for (at, token) in tokens.iter().enumerate() {
        let is_name = token.kind == TokenKind::Word && follows(tokens, at, &[".", "AS"]);
        if is_name {
            continue;
        }
        if depth == 0 && token.is_any(words) {
            return Some(at);
        }
        let ends_case = token.is("CASE") && follows(tokens, at, &["END"]);
        if token.is_any(&["(", "[", "CASE"]) && !ends_case {
            depth += 1;
        } else if token.is_any(&[")", "]", "END"]) {
            depth = depth.saturating_sub(1);
        }
    }
    None
}

/// The tokens without their first, if that is one of some words.
fn strip_first<'a>(tokens: &'a [Token<'a>], words: &[&str]) -> &'a [Token<'a>] {
    match tokens {
        [first, rest @ ..] if first.is_any(words) => rest,
        _ => tokens,
    }
}

/// Variables with commas between them, as on the left of `:=` or after `INTO`.
struct VariableList<'a> {
    variables: Vec<Variable>,
    /// The tokens after the list.
    rest: &'a [Token<'a>],
}

impl<'a> VariableList<'a> {
    /// The list is empty if the tokens start with something else.
    fn at_start_of(mut rest: &'a [Token<'a>]) -> Self {
        let mut variables = Vec::new();
        while let [name, after_name @ ..] = rest
            && is_variable_name(name)
        {
            let field = leading_field(after_name).map(|field| Dialect::Postgres.name(field));
            variables.push(Variable { name: Dialect::Postgres.name(*name), field });
            rest = skip_fields_and_subscripts(after_name);
            match rest {
                [comma, after_comma @ ..] if comma.is(",") => rest = after_comma,
                _ => break,
            }
        }
        Self { variables, rest }
    }
}

fn is_variable_name(token: &Token) -> bool {
    token.is_identifier() || token.kind == TokenKind::Parameter
}

/// The name in the `.field` that some tokens start with.
fn leading_field<'a>(tokens: &[Token<'a>]) -> Option<Token<'a>> {
    match tokens {
        [dot, field, ..] if dot.is(".") && is_variable_name(field) => Some(*field),
        _ => None,
    }
}

fn skip_fields_and_subscripts<'a>(mut rest: &'a [Token<'a>]) -> &'a [Token<'a>] {
    loop {
        if leading_field(rest).is_some() {
            rest = &rest[2..];
        } else if let [open, inside @ ..] = rest
            && open.is("[")
            && let Some(close) = find_at_top_level(inside, &["]"])
        {
            rest = &inside[close + 1..];
        } else {
            return rest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(body: &str) -> Vec<String> {
        let line = |piece: BodyPart| {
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
        let tokens = Dialect::Postgres.significant_tokens(text);
        assert_eq!(tokens.iter().map(string_value).collect::<Vec<_>>(), ["it's"; 4]);
    }
}
