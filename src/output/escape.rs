//! Keeps data from reaching a terminal as an escape sequence.

use std::borrow::Cow;

/// Whether a terminal would act on the character, other than by starting a line or a column.
fn is_unsafe(c: char) -> bool {
    c.is_control() && !matches!(c, '\n' | '\t')
}

/// The text with U+FFFD in place of each control character.
pub fn for_terminal(text: &str) -> String {
    text.replace(is_unsafe, "\u{fffd}")
}

/// As [`for_terminal`], but each replacement has as many bytes as its control character, so that spans still point at
/// the same text.
pub fn keeping_offsets(text: &str) -> String {
    let replacement = |c: char| if c.is_ascii() { '?' } else { '¿' };
    text.chars().map(|c| if is_unsafe(c) { replacement(c) } else { c }).collect()
}

/// The same JSON value, with the control characters that JSON allows in a string escaped too.
pub fn json_for_terminal(json: &str) -> Cow<'_, str> {
    if !json.contains(is_unsafe) {
        return Cow::Borrowed(json);
    }
    let mut escaped = String::new();
    for c in json.chars() {
        if is_unsafe(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}
