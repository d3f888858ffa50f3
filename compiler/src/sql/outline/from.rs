//! Reads a `FROM`: its tables and subqueries, their aliases, and the joins between them.

use super::outliner::{Outlined, Outliner};
use super::select::QUERY_STARTS;
use crate::base::span::Span;
use crate::sql::tree::{FromItem, Join, Query, Relation};

/// Words that end a table or a result column, where anything else would be its alias.
const NEVER_ALIASES: [&str; 24] = [
    "FROM",
    "WHERE",
    "GROUP",
    "HAVING",
    "ORDER",
    "LIMIT",
    "UNION",
    "INTERSECT",
    "EXCEPT",
    "ON",
    "USING",
    "JOIN",
    "LEFT",
    "RIGHT",
    "FULL",
    "INNER",
    "CROSS",
    "NATURAL",
    "INDEXED",
    "NOT",
    "RETURNING",
    "SET",
    "OUTER",
    "WHEN",
];

/// The words that can stand before `JOIN`.
const JOIN_WORDS: [&str; 7] = ["NATURAL", "LEFT", "RIGHT", "FULL", "OUTER", "INNER", "CROSS"];

/// What stands between two items.
struct JoinOperator {
    join: Join,
    natural: bool,
    /// Whether it is a comma or a `CROSS JOIN`.
    is_cross: bool,
}

impl Outliner<'_> {
    pub(super) fn joins(&mut self) -> Outlined<Vec<FromItem>> {
        let mut items = vec![self.joined_item()?];
        while let Some(JoinOperator { join, natural, is_cross }) = self.join_operator()? {
            let item = self.joined_item()?;
            let is_upsert_next = self.nth_is(1, &["CONFLICT"]);
            let takes_condition = self.dialect.any_join_takes_condition() || !(natural || is_cross);
            let on = if is_upsert_next || !takes_condition { None } else { self.clause("ON", Self::expr)? };
            let using = self.clause("USING", Self::column_list)?.unwrap_or_default();
            items.push(FromItem { join, natural, on, using, ..item });
        }
        // Joins go from left to right, so parentheses around the first few change nothing.
        while let Some(inner) = items[0].parenthesised().map(<[FromItem]>::to_vec) {
            items.splice(..1, inner);
        }
        Ok(items)
    }

    /// Absent at the end of the `FROM`. SQLite takes the words before `JOIN` in any order, and `LEFT RIGHT` for `FULL`.
    fn join_operator(&mut self) -> Outlined<Option<JoinOperator>> {
        let mut operator = JoinOperator { join: Join::Inner, natural: false, is_cross: self.next_is(&[",", "CROSS"]) };
        if self.eat_any(&[",", "JOIN"]) {
            return Ok(Some(operator));
        }
        if !self.next_is(&JOIN_WORDS) {
            return Ok(None);
        }
        while self.next_is(&JOIN_WORDS) {
            match (self.take()?.text.to_ascii_uppercase().as_str(), operator.join) {
                ("NATURAL", _) => operator.natural = true,
                ("FULL", _) | ("LEFT", Join::Right) | ("RIGHT", Join::Left) => operator.join = Join::Full,
                ("LEFT", Join::Inner) => operator.join = Join::Left,
                ("RIGHT", Join::Inner) => operator.join = Join::Right,
                _ => {}
            }
        }
        self.expect("JOIN")?;
        Ok(Some(operator))
    }

    fn joined_item(&mut self) -> Outlined<FromItem> {
        let lateral = self.dialect.has_lateral() && self.eat("LATERAL");
        let start = self.next_span();
        self.skip_only();
        let relation = if self.eat("(") { self.subquery_or_join()? } else { self.table_or_function()? };
        let span = start.to(self.last_span());
        if self.dialect.names_columns_in_from() {
            self.eat("WITH ORDINALITY");
        }
        let alias = self.alias()?;
        let is_table = matches!(&relation, Relation::Table { arguments, .. } if arguments.is_empty());
        if self.dialect.names_columns_in_from() && !is_table && self.next_is(&["("]) {
            self.group()?;
        }
        Ok(FromItem { lateral, ..self.item_with_hint(span, relation, alias)? })
    }

    /// What follows a `(` in `FROM`, with its `)`.
    fn subquery_or_join(&mut self) -> Outlined<Relation> {
        let query =
            if self.next_is(&QUERY_STARTS) { self.query()? } else { Query::select_all(self.nested(Self::joins)?) };
        self.expect(")")?;
        Ok(Relation::Query(Box::new(query)))
    }

    fn table_or_function(&mut self) -> Outlined<Relation> {
        let name = self.table_name()?;
        Ok(Relation::Table { name, arguments: self.optional_group()? })
    }

    /// The alias of a table or of a result, with or without `AS`.
    pub(super) fn alias(&mut self) -> Outlined<Option<String>> {
        if self.eat("AS") || self.next_is_bare_alias() { self.name().map(Some) } else { Ok(None) }
    }

    fn next_is_bare_alias(&self) -> bool {
        let starts_clause = self.next_is(&NEVER_ALIASES)
            || (self.next_is(&["WINDOW"]) && self.nth_is(2, &["AS"]))
            || (self.dialect.has_fetch_and_lock_clauses() && self.next_is(&["OFFSET", "FETCH", "FOR"]));
        !starts_clause && self.peek().is_some_and(|token| token.is_name())
    }

    /// Reads the index hint that may end an item, and makes the item as if it stood alone.
    pub(super) fn item_with_hint(
        &mut self,
        span: Span,
        relation: Relation,
        alias: Option<String>,
    ) -> Outlined<FromItem> {
        let hint_start = self.last_span().end;
        if self.eat("INDEXED BY") {
            self.name()?;
        } else {
            self.eat("NOT INDEXED");
        }
        Ok(FromItem {
            relation,
            alias,
            hint: Span::new(hint_start, self.last_span().end),
            join: Join::Inner,
            natural: false,
            lateral: false,
            on: None,
            using: Vec::new(),
            span,
        })
    }

    /// Reads the table of `TABLE t` or of `x IN t` as `SELECT * FROM t`.
    pub(super) fn table_as_query(&mut self) -> Outlined<Query> {
        let name = self.table_name()?;
        let span = name.span;
        let relation = Relation::Table { name, arguments: self.optional_group()? };
        Ok(Query::select_all(vec![self.item_with_hint(span, relation, None)?]))
    }
}
