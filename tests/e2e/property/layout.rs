//! Writes SQL anew with other spacing, comments, letter case and quotes, and the same meaning.

use fastrand::Rng;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::sql::lexer::{Token, TokenKind};

/// Each sets two tokens apart. The comments hold what would matter if it were taken for SQL.
const GAPS: [&str; 10] = [
    " ",
    "\n",
    "\t",
    "  \n    ",
    "/**/",
    " /* WHERE ') ; */ ",
    "-- it's ; }\n",
    " -- AND (\n  ",
    " {# ' #} ",
    " -- trimmed\n{%- if true -%}\n{%- endif -%}\n",
];

pub fn varied(sql: &str, dialect: Dialect, random: &mut Rng) -> String {
    let tokens: Vec<_> = dialect.tokens(sql).filter(|token| token.kind != TokenKind::Space).collect();
    // Some statements are mostly tight, and some mostly loose.
    let tightness = random.f64();
    let mut text = String::new();
    for (place, token) in tokens.iter().enumerate() {
        let is_called = tokens.get(place + 1).is_some_and(|next| next.is("("));
        let spelled = spelled(token, is_called, dialect, random);
        if would_form_one_token(&text, &spelled) || random.f64() > tightness {
            add_gap(&mut text, random);
        }
        text += &spelled;
    }
    add_gap(&mut text, random);
    text
}

fn add_gap(text: &mut String, random: &mut Rng) {
    let gap = GAPS[random.usize(..GAPS.len())];
    if would_form_one_token(text, gap) {
        text.push(' ');
    }
    text.push_str(gap);
}

/// The generated statements have their keywords in capitals, and their names in lower case.
fn spelled(token: &Token, is_called: bool, dialect: Dialect, random: &mut Rng) -> String {
    if token.kind != TokenKind::Word {
        return token.text.to_owned();
    }
    let is_name = token.text == token.text.to_lowercase() && !is_called && !token.is("true");
    let has_brackets = match dialect {
        Dialect::Sqlite => true,
        Dialect::Postgres => false,
    };
    match random.u8(..6) {
        0 | 1 if is_name => format!("\"{}\"", token.text),
        2 if is_name && has_brackets => format!("[{}]", token.text.to_uppercase()),
        3 => token.text.to_uppercase(),
        4 => token.text.to_lowercase(),
        _ => token.text.to_owned(),
    }
}

fn would_form_one_token(before: &str, after: &str) -> bool {
    let classes: [fn(char) -> bool; 3] =
        [|c| c.is_alphanumeric() || c == '_', |c| c == '"', |c| "+-*/<>=|".contains(c)];
    classes.into_iter().any(|class| before.ends_with(class) && after.starts_with(class))
}
