//! Finds every table that an outlined statement reads, in any clause and at any depth.

use super::tree::{Assignment, Cte, Expr, FromItem, Item, ItemKind, Output, Query, Relation, Statement, Verb};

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
            Statement::Select(query) => tables.query(query),
            Statement::Change(change) => {
                tables.with(&change.ctes);
                if let Some(rows) = change.rows() {
                    tables.query(rows);
                }
                match &change.verb {
                    Verb::Update { assignments, .. } => tables.assignments(assignments),
                    Verb::Insert { upserts, .. } => {
                        for upsert in upserts {
                            tables.assignments(&upsert.assignments);
                            tables.expressions(&upsert.condition);
                        }
                    }
                    Verb::Delete { .. } => {}
                }
                tables.items.retain(|item| item.span != change.target.span);
            }
        }
        tables
    }

    fn with(&mut self, ctes: &'a [Cte]) {
        for cte in ctes {
            self.ctes.push(&cte.name);
            self.query(&cte.query);
        }
    }

    fn assignments(&mut self, assignments: &'a [Assignment]) {
        self.expressions(assignments.iter().map(|assignment| &assignment.value));
    }

    fn query(&mut self, query: &'a Query) {
        self.with(&query.ctes);
        for core in &query.cores {
            for item in &core.from {
                match &item.relation {
                    Relation::Table { arguments, .. } if arguments.is_empty() => self.items.push(item),
                    Relation::Table { arguments, .. } => self.expressions(arguments),
                    Relation::Query(inner) => self.query(inner),
                }
                self.expressions(&item.on);
            }
            self.expressions(core.results.iter().filter_map(Output::expr));
            self.expressions(core.condition.iter().chain(&core.having));
            self.expressions(core.distinct_on.iter().chain(&core.group_by).chain(&core.windows));
        }
        self.expressions(query.order_by.iter().map(|ordering| &ordering.expr));
        self.expressions(&query.limit);
    }

    fn expressions(&mut self, expressions: impl IntoIterator<Item = &'a Expr>) {
        for expression in expressions {
            expression.items.iter().for_each(|item| self.item(item));
        }
    }

    fn item(&mut self, item: &'a Item) {
        match &item.kind {
            ItemKind::Subquery(query) => self.query(query),
            ItemKind::Group(list) => self.expressions(list),
            ItemKind::Call(call) => {
                self.expressions(&call.arguments);
                self.expressions(&call.trailing);
            }
            ItemKind::Column(_) | ItemKind::Literal | ItemKind::Null | ItemKind::Word(_) => {}
        }
    }
}
