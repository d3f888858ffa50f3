//! The outline of a statement: its clauses, tables and subqueries, each with a span.
//! An expression is a flat list of items. Precedence is not worked out, as no rule needs more than `AND`.

use super::table_name::TableName;
use crate::base::span::Span;

#[derive(Clone, Debug)]
pub enum Statement {
    Select(Box<Query>),
    Change(Box<Change>),
}

/// `INSERT`, `UPDATE` or `DELETE`.
#[derive(Clone, Debug)]
pub struct Change {
    /// From the verb to the target's name.
    pub head: Span,
    pub ctes: Vec<Cte>,
    pub on_conflict: Option<OnConflict>,
    pub target: FromItem,
    pub verb: Verb,
    pub returning: Option<Returning>,
}

impl Change {
    /// The query that finds the rows to change or to insert.
    pub fn rows(&self) -> Option<&Query> {
        match &self.verb {
            Verb::Insert { query, .. } => query.as_ref(),
            Verb::Update { rows, .. } | Verb::Delete { rows } => Some(rows),
        }
    }

    pub fn is_insert(&self) -> bool {
        matches!(self.verb, Verb::Insert { .. })
    }
}

/// An entry of a `WITH` that changes rows, or the statement after that `WITH`. Its `ctes` are the earlier entries that only read.
#[derive(Clone, Debug)]
pub struct WithPart {
    /// Absent for the statement.
    pub name: Option<String>,
    pub columns: Vec<String>,
    pub change: Change,
}

/// PostgreSQL's `MERGE`.
#[derive(Clone, Debug)]
pub struct Merge {
    pub target: FromItem,
    /// The condition after `ON`.
    pub on: Span,
    /// For each `WHEN` that does something, a statement that reads and writes at least what it does.
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug)]
pub struct Returning {
    /// The span of the keyword.
    pub span: Span,
    pub results: Vec<Output>,
}

/// What SQLite does with a row that breaks a constraint, as `INSERT OR …` or a table's `ON CONFLICT` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnConflict {
    Fail,
    Ignore,
    Replace,
}

/// What a [`Change`] does to its target.
#[derive(Clone, Debug)]
pub enum Verb {
    /// `query` is absent for `DEFAULT VALUES`.
    Insert {
        columns: Vec<String>,
        query: Option<Query>,
        upserts: Vec<Upsert>,
    },
    /// The target is the first item of the core's `FROM`.
    Update {
        assignments: Vec<Assignment>,
        rows: Query,
    },
    Delete {
        rows: Query,
    },
}

/// `a = …` or `(a, b) = …`, after `SET`.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub columns: Vec<String>,
    pub value: Expr,
    pub span: Span,
}

/// One `ON CONFLICT … DO …` of an `INSERT`.
#[derive(Clone, Debug)]
pub struct Upsert {
    /// Empty for `DO NOTHING`.
    pub assignments: Vec<Assignment>,
    pub condition: Option<Expr>,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub ctes: Vec<Cte>,
    /// The arms of a compound query, or else its only `SELECT`. It is never empty.
    pub cores: Vec<Select>,
    /// The first `UNION`, `INTERSECT` or `EXCEPT`.
    pub compound: Option<Span>,
    pub order_by: Vec<Ordering>,
    /// The counts of `LIMIT`, `OFFSET` and `FETCH`.
    pub limit: Vec<Expr>,
    pub span: Span,
}

impl Query {
    /// A query that is one `SELECT` and no more.
    pub(super) fn of(core: Select) -> Self {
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
    pub(super) fn select_all(from: Vec<FromItem>) -> Self {
        Self::of(Select { results: vec![Output::All { table: None }], span: from[0].span, from, ..Select::default() })
    }
}

/// A common table expression: one entry of a `WITH`.
#[derive(Clone, Debug)]
pub struct Cte {
    pub name: String,
    pub columns: Vec<String>,
    pub query: Query,
}

/// One `SELECT`, or one row of `VALUES`.
#[derive(Clone, Debug, Default)]
pub struct Select {
    pub distinct: Option<Span>,
    pub distinct_on: Vec<Expr>,
    pub results: Vec<Output>,
    pub from: Vec<FromItem>,
    pub condition: Option<Expr>,
    /// The offset at which a `WHERE` would go.
    pub condition_at: usize,
    pub group_by: Vec<Expr>,
    pub having: Option<Expr>,
    pub windows: Vec<Expr>,
    pub span: Span,
}

impl Select {
    /// Whether an outer join can fill the item's columns with NULLs.
    pub fn is_nullable(&self, item: usize) -> bool {
        matches!(self.from[item].join, Join::Left | Join::Full)
            || self.from[item + 1..].iter().any(|later| matches!(later.join, Join::Right | Join::Full))
    }

    /// The terms of the `WHERE` that must all be true.
    pub fn conjuncts(&self) -> Vec<&[Item]> {
        self.condition.iter().flat_map(Expr::conjuncts).collect()
    }
}

/// One entry of a select list, or of `RETURNING`.
#[derive(Clone, Debug)]
pub enum Output {
    /// `*`, or `table.*`.
    All {
        table: Option<String>,
    },
    Value {
        expr: Expr,
        alias: Option<String>,
    },
}

impl Output {
    pub fn expr(&self) -> Option<&Expr> {
        match self {
            Self::Value { expr, .. } => Some(expr),
            Self::All { .. } => None,
        }
    }

    /// The name of the result: its alias, or else that of the column that it is.
    pub fn name(&self) -> Option<&str> {
        let Self::Value { expr, alias } = self else { return None };
        let collated = || match expr.items.as_slice() {
            [column, collate, _] if collate.is("COLLATE") => column.column(),
            _ => None,
        };
        alias.as_deref().or(expr.column().or_else(collated).map(|column| column.name.as_str()))
    }
}

/// One entry of an `ORDER BY`.
#[derive(Clone, Debug)]
pub struct Ordering {
    pub expr: Expr,
    pub descending: bool,
    /// Whether it says `NULLS FIRST` or `NULLS LAST`.
    pub places_nulls: bool,
}

/// A table or a subquery in `FROM`, with the way in which it is joined to those before it.
#[derive(Clone, Debug)]
pub struct FromItem {
    pub relation: Relation,
    pub alias: Option<String>,
    /// `INDEXED BY …` or `NOT INDEXED` with the space before it, or the empty span where one would go.
    pub hint: Span,
    pub join: Join,
    pub natural: bool,
    pub lateral: bool,
    pub on: Option<Expr>,
    pub using: Vec<String>,
    pub span: Span,
}

impl FromItem {
    pub fn table(&self) -> Option<&TableName> {
        match &self.relation {
            Relation::Table { name, .. } => Some(name),
            Relation::Query(_) => None,
        }
    }

    /// The name by which the rest of the statement knows this item.
    pub fn label(&self) -> Option<&str> {
        self.alias.as_deref().or(self.table().map(|table| table.name.as_str()))
    }

    /// The tables of a join in parentheses that has no alias, and so leaves their names visible.
    pub fn parenthesised(&self) -> Option<&[FromItem]> {
        let Relation::Query(query) = &self.relation else { return None };
        let from = &query.cores[0].from;
        (self.alias.is_none() && from.first()?.span == query.span).then_some(from)
    }
}

#[derive(Clone, Debug)]
pub enum Relation {
    /// With arguments, a table-valued function.
    Table { name: TableName, arguments: Vec<Expr> },
    /// A subquery, or a join in parentheses.
    Query(Box<Query>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    Inner,
    Left,
    Right,
    Full,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub items: Vec<Item>,
    pub span: Span,
}

impl Expr {
    /// An expression of one item.
    pub(super) fn of(item: Item) -> Self {
        Self { span: item.span, items: vec![item] }
    }

    /// The column that this is, if it is nothing more.
    pub fn column(&self) -> Option<&ColumnName> {
        match self.items.as_slice() {
            [only] => only.column(),
            _ => None,
        }
    }

    /// Whether any item passes a test, at any depth. Subqueries are not entered.
    pub fn any(&self, test: &impl Fn(&Item) -> bool) -> bool {
        self.items.iter().any(|item| item.any(test))
    }

    fn is_case(&self) -> bool {
        self.items.first().is_some_and(|first| first.is("CASE"))
    }

    /// The terms that must all be true for this to be true.
    pub fn conjuncts(&self) -> Vec<&[Item]> {
        if self.is_case() || self.items.iter().any(|item| item.is("OR")) {
            return vec![&self.items];
        }
        let mut conjuncts = Vec::new();
        for term in self.split_at_and() {
            match term {
                [] => {}
                [Item { kind: ItemKind::Group(list), .. }] if list.len() == 1 => conjuncts.extend(list[0].conjuncts()),
                _ => conjuncts.push(term),
            }
        }
        conjuncts
    }

    /// The items between the `AND`s that do not belong to a `BETWEEN`.
    fn split_at_and(&self) -> Vec<&[Item]> {
        let mut terms = Vec::new();
        let mut start = 0;
        let mut open_betweens = 0;
        for (at, item) in self.items.iter().enumerate() {
            if item.is("BETWEEN") {
                open_betweens += 1;
            } else if item.is("AND") && open_betweens > 0 {
                open_betweens -= 1;
            } else if item.is("AND") {
                terms.push(&self.items[start..at]);
                start = at + 1;
            }
        }
        terms.push(&self.items[start..]);
        terms
    }
}

/// An operand or an operator of an expression.
#[derive(Clone, Debug)]
pub struct Item {
    pub kind: ItemKind,
    pub span: Span,
}

impl Item {
    /// Whether this is the operator or keyword, which must be given in upper case.
    pub fn is(&self, word: &str) -> bool {
        matches!(&self.kind, ItemKind::Word(own) if own == word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    /// The column that this is, in parentheses or not.
    pub fn column(&self) -> Option<&ColumnName> {
        match &self.kind {
            ItemKind::Column(column) => Some(column),
            ItemKind::Group(list) if list.len() == 1 => list[0].column(),
            _ => None,
        }
    }

    /// The parts of a row value, each where it is a bare column. Anything else is a row of one.
    pub fn row(&self) -> Vec<Option<&ColumnName>> {
        match &self.kind {
            ItemKind::Group(list) if !list.first().is_some_and(Expr::is_case) => {
                list.iter().map(Expr::column).collect()
            }
            _ => vec![self.column()],
        }
    }

    /// Whether this or any item inside it passes a test. Subqueries are not entered.
    pub fn any(&self, test: &impl Fn(&Item) -> bool) -> bool {
        test(self)
            || match &self.kind {
                ItemKind::Group(list) => list.iter().any(|expr| expr.any(test)),
                ItemKind::Call(call) => call.arguments.iter().chain(&call.trailing).any(|expr| expr.any(test)),
                _ => false,
            }
    }
}

#[derive(Clone, Debug)]
pub enum ItemKind {
    Column(ColumnName),
    Literal,
    Null,
    /// An operator or keyword, in upper case.
    Word(String),
    /// A list in parentheses, or the parts of a `CASE`.
    Group(Vec<Expr>),
    Subquery(Box<Query>),
    Call(Box<Call>),
}

#[derive(Clone, Debug)]
pub struct ColumnName {
    pub table: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub schema: Option<String>,
    /// In lower case.
    pub name: String,
    pub arguments: Vec<Expr>,
    /// The insides of `FILTER (…)` and `OVER (…)`.
    pub trailing: Vec<Expr>,
    pub is_window: bool,
}

impl Call {
    /// Whether this calls one of SQLite's aggregates. The catalog knows any others.
    pub fn is_aggregate(&self) -> bool {
        let name = self.name.as_str();
        !self.is_window
            && (matches!(name, "count" | "sum" | "total" | "avg" | "group_concat" | "string_agg" | "median")
                || (matches!(name, "min" | "max") && self.arguments.len() == 1)
                || ["json_group_", "jsonb_group_", "percentile"].iter().any(|family| name.starts_with(family)))
    }
}

/// The span of some consecutive items. There must be at least one.
pub fn span_of(items: &[Item]) -> Span {
    items[0].span.to(items[items.len() - 1].span)
}
