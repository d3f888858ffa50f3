//! Finds the relations that a statement of PostgreSQL's DDL makes, changes or locks.

use crate::sql::mentions::{name_list, skip_words};
use crate::sql::outline::{Outlined, Outliner};
use crate::sql::{Sql, TableName};

/// What a statement is about.
pub(crate) enum Subject {
    /// Tables, views, sequences or indexes, and no other relation is locked more than a query locks it. The first is the one that
    /// is made or changed.
    Relations(Vec<TableName>),
    /// It makes a function, a type or the like, or changes one in a way that locks no table.
    OtherObject,
    /// It changes nothing that other statements are compiled against, as a comment or an owner does.
    Nothing,
    Unknown,
}

const RELATIONS: [&str; 4] = ["TABLE", "VIEW", "SEQUENCE", "INDEX"];
const ATTACHED_OBJECTS: [&str; 3] = ["TRIGGER", "POLICY", "RULE"];
const OTHER_OBJECTS: [&str; 9] =
    ["FUNCTION", "PROCEDURE", "AGGREGATE", "TYPE", "DOMAIN", "EXTENSION", "COLLATION", "OPERATOR", "TEXT"];
/// The words by which a statement about one relation reaches another, or its storage.
const REACHING_OTHERS: [[&str; 2]; 7] = [
    ["ATTACH", "PARTITION"],
    ["DETACH", "PARTITION"],
    ["PARTITION", "OF"],
    ["SET", "SCHEMA"],
    ["SET", "TABLESPACE"],
    ["SET", "LOGGED"],
    ["SET", "UNLOGGED"],
];

pub(crate) fn subject(sql: &Sql) -> Subject {
    let tokens = sql.tokens();
    let has_pair = |[first, second]: [&str; 2]| tokens.windows(2).any(|pair| pair[0].is(first) && pair[1].is(second));
    let has = |words: &[&str]| tokens.iter().any(|token| token.is_any(words));
    if tokens[0].is_any(&["COMMENT", "GRANT", "REVOKE"]) || (has_pair(["OWNER", "TO"]) && !has(&["RENAME", ","])) {
        return Subject::Nothing;
    }
    if REACHING_OTHERS.into_iter().any(has_pair) || has(&["INHERIT", "INHERITS"]) {
        return Subject::Unknown;
    }
    let mut subject = read(&mut Outliner::new(sql.dialect, &sql.text)).unwrap_or(Subject::Unknown);
    if let Subject::Relations(names) = &mut subject {
        for keyword in (0..tokens.len()).filter(|at| tokens[*at].is("REFERENCES")) {
            names.extend(name_list(sql.dialect, &tokens, keyword + 1).into_iter().next());
        }
    }
    subject
}

fn read(cursor: &mut Outliner) -> Outlined<Subject> {
    let verb = cursor.take()?;
    if !verb.is_any(&["CREATE", "ALTER", "DROP"]) {
        return Ok(Subject::Unknown);
    }
    while cursor.eat_any(&[
        "OR REPLACE",
        "GLOBAL",
        "LOCAL",
        "TEMP",
        "TEMPORARY",
        "UNLOGGED",
        "RECURSIVE",
        "UNIQUE",
        "CONSTRAINT",
    ]) {}
    let object = cursor.take()?;
    let is_create = verb.is("CREATE");
    if object.is_any(&ATTACHED_OBJECTS) || (is_create && object.is("INDEX")) {
        cursor.skip_past(if is_create && object.is("RULE") { "TO" } else { "ON" })?;
        cursor.skip_only();
        return Ok(Subject::Relations(vec![cursor.table_name()?]));
    }
    let rest = cursor.rest();
    if object.is_any(&RELATIONS) {
        let start = skip_words(rest, 0, &["CONCURRENTLY", "IF", "NOT", "EXISTS"]);
        let names = name_list(cursor.dialect, rest, start);
        return Ok(if names.is_empty() { Subject::Unknown } else { Subject::Relations(names) });
    }
    let has = |word: &str| rest.iter().any(|token| token.is(word));
    let locks_no_table = if is_create {
        object.is_any(&OTHER_OBJECTS) || (object.is("SCHEMA") && !has("CREATE"))
    } else {
        verb.is("ALTER") && object.is("TYPE") && (has("VALUE") || has("RENAME")) && !has("ATTRIBUTE")
    };
    Ok(if locks_no_table { Subject::OtherObject } else { Subject::Unknown })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::span::Span;
    use crate::dialect::Dialect;

    fn about(text: &str) -> String {
        match subject(&Sql::generated(Dialect::Postgres, text, Span::default())) {
            Subject::Relations(names) => names.iter().map(TableName::to_string).collect::<Vec<_>>().join(" "),
            Subject::OtherObject => "other".to_owned(),
            Subject::Nothing => "nothing".to_owned(),
            Subject::Unknown => "unknown".to_owned(),
        }
    }

    #[test]
    fn every_relation_that_would_be_locked_is_found() {
        assert_eq!(
            about("ALTER TABLE IF EXISTS ONLY s.a ADD p int REFERENCES b, ADD q int REFERENCES c (id)"),
            "s.a b c"
        );
        assert_eq!(about("CREATE UNIQUE INDEX CONCURRENTLY i ON ONLY a (x)"), "a");
        assert_eq!(about("CREATE OR REPLACE RULE r AS ON DELETE TO a DO NOTHING"), "a");
        assert_eq!(about("DROP INDEX CONCURRENTLY IF EXISTS i, j"), "i j");
        assert_eq!(about("ALTER TABLE a RENAME owner TO holder"), "a");
    }

    #[test]
    fn what_could_lock_an_unnamed_table_is_unknown() {
        for text in
            ["DROP TYPE mood", "CREATE TABLE b PARTITION OF a DEFAULT", "ALTER DOMAIN d SET NOT NULL", "DROP SCHEMA s"]
        {
            assert_eq!(about(text), "unknown", "{text}");
        }
        assert_eq!(about("ALTER TYPE mood ADD VALUE 'calm'"), "other");
        assert_eq!(about("ALTER TABLE a OWNER TO app"), "nothing");
    }
}
