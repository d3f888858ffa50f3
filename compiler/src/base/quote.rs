//! Quotes text for SQL, and takes the quotes off again. Every name and value that rowmill writes into SQL passes
//! through here.

/// SQLite's keywords, between spaces.
const KEYWORDS: &str = " ABORT ACTION ADD AFTER ALL ALTER ALWAYS ANALYZE AND AS ASC ATTACH AUTOINCREMENT BEFORE BEGIN \
    BETWEEN BY CASCADE CASE CAST CHECK COLLATE COLUMN COMMIT CONFLICT CONSTRAINT CREATE CROSS CURRENT CURRENT_DATE \
    CURRENT_TIME CURRENT_TIMESTAMP DATABASE DEFAULT DEFERRABLE DEFERRED DELETE DESC DETACH DISTINCT DO DROP EACH ELSE \
    END ESCAPE EXCEPT EXCLUDE EXCLUSIVE EXISTS EXPLAIN FAIL FALSE FILTER FIRST FOLLOWING FOR FOREIGN FROM FULL \
    GENERATED GLOB GROUP GROUPS HAVING IF IGNORE IMMEDIATE IN INDEX INDEXED INITIALLY INNER INSERT INSTEAD INTERSECT \
    INTO IS ISNULL JOIN KEY LAST LEFT LIKE LIMIT MATCH MATERIALIZED NATURAL NO NOT NOTHING NOTNULL NULL NULLS OF \
    OFFSET ON OR ORDER OTHERS OUTER OVER PARTITION PLAN PRAGMA PRECEDING PRIMARY QUERY RAISE RANGE RECURSIVE \
    REFERENCES REGEXP REINDEX RELEASE RENAME REPLACE RESTRICT RETURNING RIGHT ROLLBACK ROW ROWS SAVEPOINT SELECT SET \
    TABLE TEMP TEMPORARY THEN TIES TO TRANSACTION TRIGGER TRUE UNBOUNDED UNION UNIQUE UPDATE USING VACUUM VALUES VIEW \
    VIRTUAL WHEN WHERE WINDOW WITH WITHIN WITHOUT ";

/// A name, in quotes only if it needs them.
pub fn ident(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !KEYWORDS.contains(&format!(" {} ", name.to_ascii_uppercase()));
    if is_plain { name.to_owned() } else { quoted_ident(name) }
}

/// A name, always in quotes.
pub(crate) fn quoted_ident(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A text literal with no escapes.
pub fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A number as a literal. A negative one gets parentheses, since after a minus it would start a comment.
pub(crate) fn number(digits: String) -> String {
    if digits.starts_with('-') { format!("({digits})") } else { digits }
}

/// A one-line comment, whatever the text holds.
pub fn comment(text: &str) -> String {
    format!("-- {}", text.replace(char::is_control, " "))
}

/// The name or text that a token spells.
pub fn unquote(token: &str) -> String {
    let inside = || token.get(1..token.len() - 1).unwrap_or_default();
    match token.chars().next() {
        Some(quote @ ('"' | '\'' | '`')) => inside().replace(&format!("{quote}{quote}"), &quote.to_string()),
        Some('[') => inside().to_owned(),
        _ => token.to_owned(),
    }
}
