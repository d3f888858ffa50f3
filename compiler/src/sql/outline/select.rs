//! Reads a query: its `WITH`, its `SELECT`s and what follows them.

use super::outliner::{Outlined, Outliner};
use crate::base::span::Span;
use crate::sql::tree::{Cte, Expr, Ordering, Output, Query, Select};

/// The words that a query can start with.
pub(super) const QUERY_STARTS: [&str; 4] = ["SELECT", "VALUES", "WITH", "TABLE"];

const ROW_LOCKS: [&str; 4] = ["FOR UPDATE", "FOR NO KEY UPDATE", "FOR SHARE", "FOR KEY SHARE"];

impl Outliner<'_> {
    pub fn query(&mut self) -> Outlined<Query> {
        self.nested(|this| {
            let start = this.next_span();
            let ctes = this.ctes()?;
            this.query_body(start, ctes)
        })
    }

    pub(super) fn parenthesised_query(&mut self) -> Outlined<Query> {
        self.expect("(")?;
        let query = self.query()?;
        self.expect(")")?;
        Ok(query)
    }

    /// The entries of a `WITH`, if one comes next.
    pub(super) fn ctes(&mut self) -> Outlined<Vec<Cte>> {
        if !self.eat("WITH") {
            return Ok(Vec::new());
        }
        self.eat("RECURSIVE");
        self.list(Self::cte)
    }

    fn cte(&mut self) -> Outlined<Cte> {
        let name = self.name()?;
        let columns = self.column_list()?;
        self.expect("AS")?;
        self.eat_any(&["NOT MATERIALIZED", "MATERIALIZED"]);
        Ok(Cte { name, columns, query: self.parenthesised_query()? })
    }

    /// What follows the `WITH` of a query that began at `start`.
    pub(super) fn query_body(&mut self, start: Span, ctes: Vec<Cte>) -> Outlined<Query> {
        let mut cores = self.cores()?;
        let mut compound = None;
        while self.eat_any(&["UNION", "INTERSECT", "EXCEPT"]) {
            compound.get_or_insert(self.last_span());
            self.eat("ALL");
            cores.extend(self.cores()?);
        }
        let mut query = Query { ctes, cores, compound, order_by: Vec::new(), limit: Vec::new(), span: start };
        self.add_order_and_limit(&mut query)?;
        Ok(query)
    }

    /// Reads the last clauses of a query. Its span ends before one that locks rows, where an `ORDER BY` would go.
    pub(super) fn add_order_and_limit(&mut self, query: &mut Query) -> Outlined<()> {
        query.order_by = self.list_clause("ORDER BY", Self::ordering)?;
        while self.next_is(&["LIMIT", "OFFSET", "FETCH"]) {
            query.limit.extend(self.limit()?);
        }
        query.span = query.span.to(self.last_span());
        while self.dialect.has_fetch_and_lock_clauses() && self.eat_any(&ROW_LOCKS) {
            // `SKIP LOCKED` is left unread, since it would also skip the rows that other batches have locked.
            self.list_clause("OF", Self::table_name)?;
            self.eat("NOWAIT");
        }
        while self.next_is(&["LIMIT", "OFFSET", "FETCH"]) {
            query.limit.extend(self.limit()?);
            query.span = query.span.to(self.last_span());
        }
        Ok(())
    }

    /// The counts of one `LIMIT`, `OFFSET` or `FETCH FIRST`.
    fn limit(&mut self) -> Outlined<Vec<Expr>> {
        let is_fetch = self.eat("FETCH");
        let keyword = self.word()?;
        let counts = if is_fetch && self.next_is(&["ROW", "ROWS"]) {
            // With no count, `FETCH FIRST` is a limit all the same.
            vec![Expr::of(keyword)]
        } else {
            self.list(Self::expr)?
        };
        if self.dialect.has_fetch_and_lock_clauses() {
            for phrase in ["ROW", "ROWS", "ONLY", "WITH TIES"] {
                self.eat(phrase);
            }
        }
        Ok(counts)
    }

    fn ordering(&mut self) -> Outlined<Ordering> {
        let expr = self.expr()?;
        let descending = !self.eat("ASC") && self.eat("DESC");
        let places_nulls = self.eat_any(&["NULLS FIRST", "NULLS LAST"]);
        Ok(Ordering { expr, descending, places_nulls })
    }

    /// One arm of a query. `VALUES` gives a core for each of its rows.
    fn cores(&mut self) -> Outlined<Vec<Select>> {
        let start = self.next_span();
        if self.eat("VALUES") {
            self.list(|this| this.values_row(start))
        } else if self.eat("TABLE") {
            self.eat("ONLY");
            let core = self.table_as_query()?.cores.remove(0);
            Ok(vec![Select { span: start.to(self.last_span()), ..core }])
        } else {
            Ok(vec![self.select()?])
        }
    }

    fn values_row(&mut self, start: Span) -> Outlined<Select> {
        let results = self.group()?.into_iter().map(|expr| Output::Value { expr, alias: None }).collect();
        Ok(Select { results, span: start.to(self.last_span()), ..Select::default() })
    }

    fn select(&mut self) -> Outlined<Select> {
        let start = self.next_span();
        self.expect("SELECT")?;
        let mut core = Select::default();
        if !self.eat("ALL") && self.eat("DISTINCT") {
            core.distinct = Some(self.last_span());
        }
        core.distinct_on = self.clause("ON", Self::group)?.unwrap_or_default();
        let has_no_results = self.dialect.allows_empty_select_list() && self.next_is(&["FROM", "WHERE", ")"]);
        if !has_no_results {
            core.results = self.list(Self::output)?;
        }
        core.from = self.clause("FROM", Self::joins)?.unwrap_or_default();
        core.condition_at = self.last_span().end;
        core.condition = self.clause("WHERE", Self::expr)?;
        core.group_by = self.list_clause("GROUP BY", Self::expr)?;
        core.having = self.clause("HAVING", Self::expr)?;
        core.windows = self.list_clause("WINDOW", Self::named_window)?.concat();
        core.span = start.to(self.last_span());
        Ok(core)
    }

    /// The expressions in `name AS (…)`.
    fn named_window(&mut self) -> Outlined<Vec<Expr>> {
        self.name()?;
        self.expect("AS")?;
        self.group()
    }

    pub(super) fn output(&mut self) -> Outlined<Output> {
        if self.eat("*") {
            return Ok(Output::All { table: None });
        }
        if self.nth_is(1, &["."]) && self.nth_is(2, &["*"]) {
            let table = Some(self.name()?);
            self.expect(". *")?;
            return Ok(Output::All { table });
        }
        Ok(Output::Value { expr: self.expr()?, alias: self.alias()? })
    }
}
