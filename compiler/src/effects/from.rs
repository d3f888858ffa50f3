//! Binds the items of a `FROM`, looking inside subqueries, views and common table expressions.

use super::query::Demand;
use super::scope::{Binding, Role, Scope};
use super::walker::Walker;
use super::{Row, Via};
use crate::catalog::{Table, TableKind};
use crate::diagnostic::Span;
use crate::sql::tree::{Core, Cte, Output, Query, Relation};
use crate::sql::{TableName, ddl};

impl<'a> Walker<'a> {
    pub fn bind(&mut self, core: &'a Core, index: usize, is_target: bool) -> Binding {
        let item = &core.from[index];
        let span = self.locate(item.span);
        let label = item.label().unwrap_or_default();
        let derived =
            |derived_columns| Binding { label: label.to_owned(), derived_columns, span, ..Binding::default() };
        let binding = match &item.relation {
            Relation::Query(query) => derived(self.derive(query)),
            Relation::Table { name, .. } => match (self.cte(name).filter(|_| !is_target), self.context.source) {
                (Some((depth, cte)), _) => derived(self.expand(depth, cte)),
                (None, Some(source)) if self.is_chunk(name) => {
                    Binding::of_table(label, source, Role::Chunk, Row::default(), span)
                }
                (None, _) => self.table(name).map_or_else(
                    || derived(Vec::new()),
                    |table| {
                        self.read_view(&table, span);
                        Binding::of_table(
                            label,
                            &table,
                            if is_target { Role::Target } else { Role::Table },
                            Row::default(),
                            span,
                        )
                    },
                ),
            },
        };
        Binding { nullable: core.is_nullable(index), ..binding }
    }

    /// Walks a subquery of a `FROM`, and names its columns.
    fn derive(&mut self, query: &'a Query) -> Vec<String> {
        self.scopes.push(Scope::default());
        let answer = self.query(query, &Demand::default());
        self.close();
        answer.columns.into_iter().map(|given| given.name).collect()
    }

    fn cte(&self, name: &TableName) -> Option<(usize, &'a Cte)> {
        let named = |cte: &&Cte| name.schema.is_none() && cte.name.eq_ignore_ascii_case(&name.name);
        self.ctes.iter().enumerate().rev().find_map(|(depth, ctes)| Some((depth, ctes.iter().find(named)?)))
    }

    /// A common table expression sees the columns of the place where it is used, but the tables of its own.
    fn expand(&mut self, depth: usize, cte: &'a Cte) -> Vec<String> {
        let mut columns = Vec::new();
        if self.expanding.iter().any(|outer| std::ptr::eq(*outer, cte)) {
            columns = cte.query.cores[0].results.iter().filter_map(Output::name).map(str::to_owned).collect();
        } else if self.expanding.len() >= crate::limits::SQL_DEPTH {
            self.cannot_follow("so long a chain of WITH clauses", self.locate(cte.query.span));
        } else if self.may_expand() {
            let inner = self.ctes.split_off(depth + 1);
            self.expanding.push(cte);
            columns = self.derive(&cte.query);
            self.expanding.pop();
            self.ctes.extend(inner);
        }
        if cte.columns.is_empty() { columns } else { cte.columns.clone() }
    }

    pub fn read_view(&mut self, view: &Table, site: Span) {
        let TableKind::View(text) = &view.kind else { return };
        let via = if self.via == Via::Direct { Via::View(view.name.clone()) } else { self.via.clone() };
        match ddl::view(view.dialect, text) {
            Ok(query) if self.may_expand() => {
                drop(self.inside(view, text, via, site).query(&query, &Demand::default()))
            }
            Ok(_) => {}
            Err(_) => self.cannot_follow(&format!("view `{}`", view.name), site),
        }
    }
}
