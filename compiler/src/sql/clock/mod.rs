//! Fixes the clock: wherever a statement asks for the time, it gets the parameter `:now` instead, so that every batch
//! of a run sees one time. The text `'now'` anywhere else is data, and stays.

mod postgres;
mod sqlite;

pub use self::postgres::{NOW, RELATIVE_TIMES, TIME_TYPES, postgres_edits, relative_time};
use super::lexer::Token;
use super::{Edit, Sql};
use crate::base::span::Span;
use crate::dialect::Dialect;

/// The SQL with `:now` wherever it asked for the time.
pub fn fixed(sql: &Sql) -> Sql {
    sql.edited(edits(sql.dialect, &sql.tokens()))
}

/// The places where a text asks for the time.
pub fn uses(dialect: Dialect, text: &str) -> Vec<Span> {
    edits(dialect, &dialect.significant_tokens(text)).into_iter().map(|edit| edit.span).collect()
}

fn edits(dialect: Dialect, tokens: &[Token]) -> Vec<Edit> {
    match dialect {
        Dialect::Sqlite => sqlite::edits(tokens),
        Dialect::Postgres => postgres_edits(tokens, NOW),
    }
}

#[cfg(test)]
mod tests {
    use crate::base::span::Span;
    use crate::dialect::Dialect;
    use crate::sql::Sql;

    fn fixed(text: &str) -> String {
        super::fixed(&Sql::generated(Dialect::Sqlite, text, Span::default())).text
    }

    #[test]
    fn every_way_to_ask_the_time_is_fixed() {
        assert_eq!(
            fixed("current_date, date(), DATETIME('NOW', '-1 day')"),
            "date(:now), date(:now), DATETIME(:now, '-1 day')"
        );
        assert_eq!(fixed("strftime('%s'), strftime('%s','now')"), "strftime('%s', :now), strftime('%s',:now)");
        assert_eq!(fixed("unixepoch('subsec'), timediff(a, 'now')"), "unixepoch(:now, 'subsec'), timediff(a, :now)");
        assert_eq!(fixed("julianday(coalesce(ended, 'now'))"), "julianday(coalesce(ended, :now))");
    }

    #[test]
    fn postgres_has_more_ways_to_ask() {
        let fixed = |text: &str| {
            super::fixed(&Sql::generated(Dialect::Postgres, text, Span::default())).text.replace(super::NOW, "N")
        };
        assert_eq!(fixed("pg_catalog.now(), \"now\"(), LOCALTIME(2)"), "N, N, CAST(N AS time(2))");
        assert_eq!(fixed("TIMESTAMP WITH TIME ZONE 'now'"), "CAST(N AS TIMESTAMP WITH TIME ZONE)");
        assert_eq!(fixed("($$ Today $$::text)::date"), "((CAST(N AS date) + 0)::text)::date");
        assert_eq!(fixed("age(born), age(a, b), age(xmin)"), "age(CAST(N AS date), born), age(a, b), age(xmin)");
        let data = "'now'::text AS date, t.now(), a AT TIME ZONE 'now', note = 'today'; INSERT INTO age (a)";
        assert_eq!(fixed(data), data);
    }

    #[test]
    fn now_as_data_or_as_a_name_stays() {
        for text in [
            "UPDATE t SET current_date = 1, (a, current_time) = (1, 2)",
            "INSERT INTO time (current_time) SELECT t.current_date FROM t",
        ] {
            assert_eq!(fixed(text), text);
        }
        let text = "note = 'now', strftime('now', a), date(replace(a, 'now', b)), date(CASE a WHEN 'now' THEN b END)";
        assert_eq!(fixed(text), text);
    }
}
