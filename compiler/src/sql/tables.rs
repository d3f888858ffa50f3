//! Finds every table that an outlined statement reads, in any clause and at any depth.

use super::tree::{Assignment, Change, Cte, Expr, FromItem, Item, ItemKind, Output, Query, Relation, Statement, Verb};

/// The tables that one statement reads.
#[derive(Default)]
pub struct Tables<'a> {
    /// The items of every `FROM` that are names. The target of a change is not among them.
    pub items: Vec<&'a FromItem>,
    /// The names of the common table expressions.
    pub ctes: Vec<&'a str>,
}

impl<'a> Tables<'a> {
    pub fn of_statement(statement: &'a Statement) -> Self {
        let mut tables = Self::default();
        match statement {
            Statement::Select(query) => tables.visit_query(query),
            Statement::Change(change) => tables.visit_change(change),
        }
        tables
    }

    fn visit_change(&mut self, change: &'a Change) {
        self.visit_ctes(&change.ctes);
        if let Some(rows) = change.rows() {
            self.visit_query(rows);
        }
        match &change.verb {
            Verb::Update { assignments, .. } => self.visit_assignments(assignments),
            Verb::Insert { upserts, .. } => {
                for upsert in upserts {
                    self.visit_assignments(&upsert.assignments);
                    self.visit_expressions(&upsert.condition);
                }
            }
            Verb::Delete { .. } => {}
        }
        self.items.retain(|item| item.span != change.target.span);
    }

    fn visit_ctes(&mut self, ctes: &'a [Cte]) {
        for cte in ctes {
            self.ctes.push(&cte.name);
            self.visit_query(&cte.query);
        }
    }

    fn visit_assignments(&mut self, assignments: &'a [Assignment]) {
        self.visit_expressions(assignments.iter().map(|assignment| &assignment.value));
    }

    fn visit_query(&mut self, query: &'a Query) {
        self.visit_ctes(&query.ctes);
        for core in &query.cores {
            for item in &core.from {
                match &item.relation {
                    Relation::Table { arguments, .. } if arguments.is_empty() => self.items.push(item),
                    Relation::Table { arguments, .. } => self.visit_expressions(arguments),
                    Relation::Query(inner) => self.visit_query(inner),
                }
                self.visit_expressions(&item.on);
            }
            self.visit_expressions(core.results.iter().filter_map(Output::expr));
            self.visit_expressions(core.condition.iter().chain(&core.having));
            self.visit_expressions(core.distinct_on.iter().chain(&core.group_by).chain(&core.windows));
        }
        self.visit_expressions(query.order_by.iter().map(|ordering| &ordering.expr));
        self.visit_expressions(&query.limit);
    }

    fn visit_expressions(&mut self, expressions: impl IntoIterator<Item = &'a Expr>) {
        for expression in expressions {
            for item in &expression.items {
                self.visit_item(item);
            }
        }
    }

    fn visit_item(&mut self, item: &'a Item) {
        match &item.kind {
            ItemKind::Subquery(query) => self.visit_query(query),
            ItemKind::Group(list) => self.visit_expressions(list),
            ItemKind::Call(call) => {
                self.visit_expressions(&call.arguments);
                self.visit_expressions(&call.trailing);
            }
            ItemKind::Column(_) | ItemKind::Literal | ItemKind::Null | ItemKind::Word(_) => {}
        }
    }
}
