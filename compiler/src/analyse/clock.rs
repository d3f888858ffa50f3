//! Gives a statement the run's clock, so that every batch sees the same time. [`crate::sql::clock`] does that for
//! calls. This adds what needs the schema: strings that PostgreSQL reads as a time, views, and `DO` blocks.

use super::{Checked, Context, views};
use crate::base::diagnostic::Diagnostic;
use crate::catalog::Catalog;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::TokenKind;
use crate::sql::mentions::words;
use crate::sql::{Edit, Sql, clock, outline, plpgsql};

/// A parameter cannot reach into the body of a `DO`, so this setting of the transaction takes the clock there.
pub(crate) const SET_CLOCK: &str = "SELECT pg_catalog.set_config('rowmill.now', :now, true)";
const CLOCK_FROM_SETTING: &str = "CAST(pg_catalog.current_setting('rowmill.now') AS timestamptz)";

/// One statement, with the run's clock wherever it can be given that.
pub(crate) fn with_fixed_clock(context: &mut Context, sql: &Sql) -> Checked<Sql> {
    let sql = clock::fixed(sql);
    let sql = sql.edited(time_string_edits(context.catalog, &sql, clock::NOW)?);
    let query = match ddl::classify(&sql) {
        StatementKind::CreateTable(_, Some(query)) => query,
        _ => sql.whole(),
    };
    let Ok(statement) = outline::statement(&sql, query) else { return Ok(sql) };
    let Some(inlined) = views::inline_clock_views(context.catalog, &sql, &statement) else { return Ok(sql) };
    // The role may have rights on a view and none on its tables, or the other way round.
    if context.catalog.validate(&sql.text).is_err() || context.catalog.validate(&inlined.sql.text).is_err() {
        return Ok(sql);
    }
    for view in &inlined.views {
        context.footprint.read(view, "written out, with the run's clock");
    }
    Ok(inlined.sql)
}

/// The edits that put the expression `now` in place of strings such as `'now'`.
///
/// Only the server knows whether `at = 'now'` is about a time. It is asked by making the string invalid as one.
fn time_string_edits(catalog: &dyn Catalog, sql: &Sql, now: &str) -> Checked<Vec<Edit>> {
    const NOT_A_TIME: &str = "xyzzy";
    if !sql.dialect.reads_strings_as_times() {
        return Ok(Vec::new());
    }
    let mut edits = Vec::new();
    for token in sql.tokens().iter().filter(|token| token.kind == TokenKind::String) {
        let value = plpgsql::string_value(token).to_lowercase();
        let letters = value.replace(|c: char| c.is_ascii_digit(), " ");
        let Some(word) = words(&letters).find(|word| clock::RELATIVE_TIMES.contains(word)) else { continue };
        let invalid = sql.edited(vec![Edit::new(token.span, sql.dialect.string(&value.replace(word, NOT_A_TIME)))]);
        let Some(type_name) = catalog.misread_time(&invalid.text) else { continue };
        let Some(time) = clock::relative_time(token, now) else {
            let error = Diagnostic::error(format!("the server would read `{word}` here by its own clock"))
                .at(sql.locate(token.span))
                .label("rowmill cannot fix the clock inside a longer string")
                .help("build the value from `now()` or `current_date`, as in `current_date + time '10:00'`");
            return Err(error.into());
        };
        edits.push(Edit::new(token.span, format!("CAST({time} AS {type_name})")));
    }
    Ok(edits)
}

/// A `DO` block whose queries and changes of rows have the run's clock, if this is one and they ask for the time.
/// [`SET_CLOCK`] must run before it.
pub(crate) fn do_block_with_fixed_clock(catalog: &dyn Catalog, sql: &Sql) -> Checked<Option<Sql>> {
    let tokens = sql.tokens();
    let Some(string) = plpgsql::block_body(&tokens) else { return Ok(None) };
    let generated = |text: &str| Sql::generated(sql.dialect, text, sql.locate(string.span));
    let body = generated(&plpgsql::string_value(&string));
    let mut edits = Vec::new();
    for piece in plpgsql::pieces(&body.text) {
        let written = generated(piece.span.of(&body.text));
        let with_fixed_calls = || written.edited(clock::postgres_edits(&written.tokens(), CLOCK_FROM_SETTING));
        let fixed = match ddl::classify(&generated(&piece.sql)) {
            StatementKind::Rows => {
                let part = with_fixed_calls();
                part.edited(time_string_edits(catalog, &part, CLOCK_FROM_SETTING)?)
            }
            StatementKind::Bulk | StatementKind::Code | StatementKind::CreateTable(_, Some(_)) => with_fixed_calls(),
            _ => continue,
        };
        edits.push(Edit::new(piece.span, fixed.text));
    }
    let fixed = body.edited(edits).text;
    if fixed == body.text {
        return Ok(None);
    }
    let quoted = match string.text.strip_prefix('$').and_then(|rest| rest.split_once('$')) {
        Some((tag, _)) => format!("${tag}${fixed}${tag}$"),
        None => sql.dialect.string(&fixed),
    };
    Ok(Some(sql.edited(vec![Edit::new(string.span, quoted)])))
}
