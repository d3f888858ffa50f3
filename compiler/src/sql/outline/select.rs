//! Reads a query: its `WITH`, its results, its joins and what follows them.

use super::outliner::{Outlined, Outliner};
use crate::base::span::Span;
use crate::sql::tree::{Core, Cte, Expr, FromItem, Join, Ordering, Output, Query, Relation};

/// Words that end a table or a result column, where anything else would be its alias.
const NO_ALIAS: [&str; 23] = [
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
];

impl Outliner<'_> {
    pub(super) fn ctes(&mut self) -> Outlined<Vec<Cte>> {
        if !self.eat("WITH") {
            return Ok(Vec::new());
        }
        self.eat("RECURSIVE");
        self.commas(|this| {
            let (name, columns) = (this.name()?, this.names()?);
            this.expect("AS")?;
            let _ = this.eat("NOT MATERIALIZED") || this.eat("MATERIALIZED");
            this.expect("(")?;
            let query = this.query()?;
            this.expect(")")?;
            Ok(Cte { name, columns, query })
        })
    }

    pub fn query(&mut self) -> Outlined<Query> {
        self.nested(|this| {
            let start = this.here();
            let ctes = this.ctes()?;
            this.query_body(start, ctes)
        })
    }

    pub(super) fn query_body(&mut self, start: Span, ctes: Vec<Cte>) -> Outlined<Query> {
        let mut cores = self.cores()?;
        let mut compound = None;
        while self.sees(&["UNION", "INTERSECT", "EXCEPT"]) {
            compound = compound.or(Some(self.take()?.span));
            self.eat("ALL");
            cores.extend(self.cores()?);
        }
        self.order_and_limit(Query { ctes, cores, compound, order_by: Vec::new(), limit: Vec::new(), span: start })
    }

    pub(super) fn order_and_limit(&mut self, mut query: Query) -> Outlined<Query> {
        query.order_by = self.after("ORDER BY", |this| this.commas(Self::ordering))?.unwrap_or_default();
        while self.sees(&["LIMIT", "OFFSET", "FETCH"]) {
            query.limit.extend(self.limit()?);
        }
        query.span = query.span.to(self.last());
        Ok(query)
    }

    fn limit(&mut self) -> Outlined<Vec<Expr>> {
        let fetches = self.eat("FETCH");
        let word = self.word()?;
        // With no count, `FETCH FIRST` is a limit all the same.
        let has_count = !(fetches && self.sees(&["ROW", "ROWS"]));
        let counts =
            if has_count { self.commas(Self::expr)? } else { vec![Expr { span: word.span, items: vec![word] }] };
        for words in ["ROW", "ROWS", "ONLY", "WITH TIES"] {
            self.eat_in_postgres(words);
        }
        Ok(counts)
    }

    fn ordering(&mut self) -> Outlined<Ordering> {
        let expr = self.expr()?;
        let descending = !self.eat("ASC") && self.eat("DESC");
        Ok(Ordering { expr, descending, places_nulls: self.eat("NULLS FIRST") || self.eat("NULLS LAST") })
    }

    fn cores(&mut self) -> Outlined<Vec<Core>> {
        let start = self.here();
        if self.eat("VALUES") {
            return self.commas(|this| {
                let results = this.group()?.into_iter().map(|expr| Output::Value { expr, alias: None }).collect();
                Ok(Core { results, span: start.to(this.last()), ..Core::default() })
            });
        }
        if self.eat("TABLE") {
            self.eat("ONLY");
            let core = self.table_as_query()?.cores.remove(0);
            return Ok(vec![Core { span: start.to(self.last()), ..core }]);
        }
        self.expect("SELECT")?;
        let distinct = (!self.eat("ALL") && self.eat("DISTINCT")).then(|| self.last());
        let distinct_on = self.after("ON", Self::group)?.unwrap_or_default();
        let is_empty = self.dialect.is_postgres() && self.sees(&["FROM", "WHERE", ")"]);
        let results = if is_empty { Vec::new() } else { self.commas(Self::output)? };
        let from = self.after("FROM", Self::joins)?.unwrap_or_default();
        let condition_at = self.last().end;
        let condition = self.after("WHERE", Self::expr)?;
        let group_by = self.after("GROUP BY", |this| this.commas(Self::expr))?.unwrap_or_default();
        let having = self.after("HAVING", Self::expr)?;
        let window = |this: &mut Self| this.name().and_then(|_| this.expect("AS")).and_then(|()| this.group());
        let windows = self.after("WINDOW", |this| this.commas(window))?.unwrap_or_default().concat();
        let span = start.to(self.last());
        Ok(vec![Core {
            distinct,
            distinct_on,
            results,
            from,
            condition,
            condition_at,
            group_by,
            having,
            windows,
            span,
        }])
    }

    pub(super) fn output(&mut self) -> Outlined<Output> {
        if self.eat("*") {
            return Ok(Output::All { table: None });
        }
        if self.ahead(1).is_some_and(|dot| dot.is(".")) && self.ahead(2).is_some_and(|star| star.is("*")) {
            let table = Some(self.name()?);
            self.expect(". *")?;
            return Ok(Output::All { table });
        }
        Ok(Output::Value { expr: self.expr()?, alias: self.alias()? })
    }

    pub(super) fn alias(&mut self) -> Outlined<Option<String>> {
        let defines_window = self.sees(&["WINDOW"]) && self.ahead(2).is_some_and(|token| token.is("AS"));
        if self.dialect.is_postgres() && self.sees(&["OFFSET", "FETCH", "FOR"]) {
            return Ok(None);
        }
        let bare = self.peek().is_some_and(|token| token.is_name() && !token.is_any(&NO_ALIAS)) && !defines_window;
        (self.eat("AS") || bare).then(|| self.name()).transpose()
    }

    pub(super) fn joins(&mut self) -> Outlined<Vec<FromItem>> {
        let mut items = vec![self.joined_item()?];
        loop {
            let (mut join, mut natural) = (Join::Inner, false);
            if !self.eat(",") {
                let start = self.last();
                while self.sees(&["NATURAL", "LEFT", "RIGHT", "FULL", "OUTER", "INNER", "CROSS"]) {
                    match (self.take()?.text.to_ascii_uppercase().as_str(), join) {
                        ("NATURAL", _) => natural = true,
                        ("FULL", _) | ("LEFT", Join::Right) | ("RIGHT", Join::Left) => join = Join::Full,
                        ("LEFT", Join::Inner) => join = Join::Left,
                        ("RIGHT", Join::Inner) => join = Join::Right,
                        _ => {}
                    }
                }
                if self.last() == start && !self.sees(&["JOIN"]) {
                    break;
                }
                self.expect("JOIN")?;
            }
            let item = self.joined_item()?;
            let starts_upsert = self.ahead(1).is_some_and(|token| token.is("CONFLICT"));
            let on = if starts_upsert { None } else { self.after("ON", Self::expr)? };
            let using = self.after("USING", Self::names)?.unwrap_or_default();
            items.push(FromItem { join, natural, on, using, ..item });
        }
        // Joins go from left to right, so parentheses around the first few change nothing.
        while let Some(inner) = items[0].parenthesised().map(<[FromItem]>::to_vec) {
            items.splice(..1, inner);
        }
        Ok(items)
    }

    fn joined_item(&mut self) -> Outlined<FromItem> {
        let lateral = self.eat_in_postgres("LATERAL");
        let start = self.here();
        self.eat_in_postgres("ONLY");
        let relation = if self.eat("(") {
            let query = if self.sees_query() { self.query()? } else { Query::all_of(self.nested(Self::joins)?) };
            self.expect(")")?;
            Relation::Query(Box::new(query))
        } else {
            let name = self.table_name()?;
            Relation::Table { name, arguments: if self.sees(&["("]) { self.group()? } else { Vec::new() } }
        };
        let span = start.to(self.last());
        self.eat_in_postgres("WITH ORDINALITY");
        let alias = self.alias()?;
        let is_table = matches!(&relation, Relation::Table { arguments, .. } if arguments.is_empty());
        if self.dialect.is_postgres() && !is_table && self.sees(&["("]) {
            self.group()?;
        }
        Ok(FromItem { lateral, ..self.hinted(span, relation, alias)? })
    }

    pub(super) fn hinted(&mut self, span: Span, relation: Relation, alias: Option<String>) -> Outlined<FromItem> {
        let start = self.last().end;
        if self.after("INDEXED BY", Self::name)?.is_none() {
            self.eat("NOT INDEXED");
        }
        let hint = Span::new(start, self.last().end);
        Ok(FromItem {
            relation,
            alias,
            hint,
            join: Join::Inner,
            natural: false,
            lateral: false,
            on: None,
            using: Vec::new(),
            span,
        })
    }

    /// `x IN table` reads the table as `x IN (SELECT * FROM table)` does.
    pub fn table_as_query(&mut self) -> Outlined<Query> {
        let name = self.table_name()?;
        let span = name.span;
        let arguments = if self.sees(&["("]) { self.group()? } else { Vec::new() };
        Ok(Query::all_of(vec![self.hinted(span, Relation::Table { name, arguments }, None)?]))
    }
}

impl Query {
    pub(super) fn of(core: Core) -> Self {
        Self {
            span: core.span,
            ctes: Vec::new(),
            cores: vec![core],
            compound: None,
            order_by: Vec::new(),
            limit: Vec::new(),
        }
    }

    /// `SELECT * FROM …`, for tables that stand where a query could. Its span is that of the first table.
    fn all_of(from: Vec<FromItem>) -> Self {
        Self::of(Core { results: vec![Output::All { table: None }], span: from[0].span, from, ..Core::default() })
    }
}

impl FromItem {
    /// The tables of a join in parentheses that has no alias, and so leaves their names in sight.
    pub fn parenthesised(&self) -> Option<&[FromItem]> {
        let Relation::Query(query) = &self.relation else { return None };
        let from = &query.cores[0].from;
        (self.alias.is_none() && from.first()?.span == query.span).then_some(from)
    }
}
