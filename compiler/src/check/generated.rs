//! Has the engine compile the statements that rowmill has made, so that none fails only once the run is under way.

use std::collections::HashSet;

use super::{Checked, Checker};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::base::value::Value;
use crate::catalog::key::{Bound, Key, KeyRange, Segment};
use crate::generate::{PARTIALS, Rows, Scratch};
use crate::program::{Labour, Pass};

impl Checker<'_> {
    /// `span` is where a complaint points.
    pub fn validate_generated(&mut self, pass: &Pass, span: Span) -> Checked<()> {
        // The step's own SQL was checked against a batch table with every column. The run's has fewer.
        self.catalog.end_step();
        for table in temporary_tables(pass) {
            self.catalog.apply(&table.create).map_err(|error| refusal(&error.message, &table.create, span))?;
        }
        for sql in statements(pass) {
            self.catalog.validate(&sql).map_err(|error| refusal(&error.message, &sql, span))?;
        }
        // A gate or a throttle runs outside any batch, and must not find these tables.
        self.catalog.end_step();
        Ok(())
    }
}

fn refusal(complaint: &str, sql: &str, span: Span) -> Diagnostic {
    const SHOWN: usize = 400;
    let mut shown = sql.split_whitespace().collect::<Vec<_>>().join(" ");
    if shown.len() > SHOWN {
        shown.truncate(shown.floor_char_boundary(SHOWN));
        shown.push('…');
    }
    Diagnostic::error(format!("the database refuses a statement that this step needs: {complaint}"))
        .at(span)
        .help(format!("mend what it names, or do the work in one go with `once {{ … }}`; the statement is: {shown}"))
}

/// Whether a batch may find its rows listed in the table of keys.
fn lists_keys(pass: &Pass) -> bool {
    pass.picks.is_some() || pass.scout.is_some()
}

fn temporary_tables(pass: &Pass) -> Vec<Scratch> {
    let mut tables = Vec::new();
    if lists_keys(pass) {
        tables.push(pass.route.keys_table());
    }
    if let Some(batch) = &pass.batch {
        tables.push(batch.table.clone());
    }
    if let Labour::Aggregate(aggregate) = &pass.labour {
        tables.push(Scratch::new(pass.route.key.dialect, PARTIALS, &aggregate.definitions, ""));
    }
    tables
}

/// Every statement of a pass, in each form in which it can run, and each once.
fn statements(pass: &Pass) -> Vec<String> {
    let route = &pass.route;
    let mut statements = Vec::new();
    if let Some(picks) = &pass.picks {
        let order = pass.order();
        let select = route.select(&route.row_key.bound(""), picks.filter_once.as_deref());
        let select = route.fill(&select, Rows::Range(&Segment::default()));
        statements.push(format!("{select}\nORDER BY {}", order.order_by(&format!("{}.", route.table.sql()))));
    } else {
        for segment in segments(&route.key) {
            statements.extend(pass.statements(Rows::Range(&segment)));
            statements.extend(pass.scout.iter().map(|scout| route.fill(scout, Rows::Range(&segment))));
        }
    }
    if lists_keys(pass) {
        statements.extend(pass.statements(Rows::Keys));
    }
    match &pass.labour {
        Labour::Aggregate(aggregate) => statements.push(aggregate.merge.clone()),
        Labour::Pipe(pipe) => statements.extend(pipe.write.iter().map(|write| route.fill(write, Rows::Keys))),
        Labour::Statements(_) | Labour::Move(_) => {}
    }
    let mut seen = HashSet::new();
    statements.retain(|sql| seen.insert(sql.clone()));
    statements
}

/// The range of all keys, and one that compares every column of the key. The others differ only in their operators.
fn segments(key: &Key) -> Vec<Segment> {
    let bound = Bound(vec![Value::Int(0); key.parts.len()]);
    let range = KeyRange { lo: Some(bound.clone()), hi: Some(bound) };
    let mut segments = vec![Segment::default()];
    segments.extend(key.segments(&range, 0).into_iter().next());
    segments
}
