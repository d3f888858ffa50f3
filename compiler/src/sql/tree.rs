//! The outline of a statement: its clauses, tables and subqueries, each with a span.
//! An expression is a flat list of items. Precedence is not worked out, as no rule needs more than `AND`.

use std::fmt;

use crate::base::quote::ident;
use crate::base::span::Span;

#[derive(Clone, Debug)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
    pub span: Span,
}

impl TableName {
    pub fn bare(name: &str) -> Self {
        Self { schema: None, name: name.to_owned(), span: Span::default() }
    }

    /// Whether this is the name of a table of the main file.
    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
            && self.schema.as_ref().is_none_or(|schema| schema.eq_ignore_ascii_case("main"))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{}.", ident(schema)))?;
        f.write_str(&ident(&self.name))
    }
}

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

#[derive(Clone, Debug)]
pub struct Returning {
    /// That of the keyword.
    pub span: Span,
    pub results: Vec<Output>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnConflict {
    Fail,
    Ignore,
    Replace,
}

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

#[derive(Clone, Debug)]
pub struct Assignment {
    pub columns: Vec<String>,
    pub value: Expr,
}

#[derive(Clone, Debug)]
pub struct Upsert {
    /// Empty for `DO NOTHING`.
    pub assignments: Vec<Assignment>,
    pub condition: Option<Expr>,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub ctes: Vec<Cte>,
    /// Never empty.
    pub cores: Vec<Core>,
    /// The first `UNION`, `INTERSECT` or `EXCEPT`.
    pub compound: Option<Span>,
    pub order_by: Vec<Ordering>,
    pub limit: Vec<Expr>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Cte {
    pub name: String,
    pub columns: Vec<String>,
    pub query: Query,
}

/// One `SELECT`, or one row of `VALUES`.
#[derive(Clone, Debug, Default)]
pub struct Core {
    pub distinct: Option<Span>,
    pub distinct_on: Vec<Expr>,
    pub results: Vec<Output>,
    pub from: Vec<FromItem>,
    pub condition: Option<Expr>,
    /// Where a `WHERE` would go.
    pub condition_at: usize,
    pub group_by: Vec<Expr>,
    pub having: Option<Expr>,
    pub windows: Vec<Expr>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Output {
    All { table: Option<String> },
    Value { expr: Expr, alias: Option<String> },
}

#[derive(Clone, Debug)]
pub struct Ordering {
    pub expr: Expr,
    pub descending: bool,
    pub places_nulls: bool,
}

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

#[derive(Clone, Debug)]
pub struct Item {
    pub kind: ItemKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum ItemKind {
    Column(ColumnName),
    Literal,
    Null,
    /// An operator or keyword, in capitals.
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
    /// In small letters.
    pub name: String,
    pub arguments: Vec<Expr>,
    /// The insides of `FILTER (…)` and `OVER (…)`.
    pub trailing: Vec<Expr>,
    pub is_window: bool,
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
}

impl Core {
    /// Whether an outer join can fill the item's columns with NULLs.
    pub fn is_nullable(&self, item: usize) -> bool {
        matches!(self.from[item].join, Join::Left | Join::Full)
            || self.from[item + 1..].iter().any(|later| matches!(later.join, Join::Right | Join::Full))
    }

    pub fn conjuncts(&self) -> Vec<&[Item]> {
        self.condition.iter().flat_map(Expr::conjuncts).collect()
    }
}

impl Output {
    pub fn expr(&self) -> Option<&Expr> {
        match self {
            Self::Value { expr, .. } => Some(expr),
            Self::All { .. } => None,
        }
    }

    pub fn name(&self) -> Option<&str> {
        let Self::Value { expr, alias } = self else { return None };
        let collated = || match expr.items.as_slice() {
            [column, collate, _] if collate.is("COLLATE") => column.column(),
            _ => None,
        };
        alias.as_deref().or(expr.column().or_else(collated).map(|column| column.name.as_str()))
    }
}

impl Call {
    pub fn is_aggregate(&self) -> bool {
        let name = self.name.as_str();
        !self.is_window
            && (matches!(name, "count" | "sum" | "total" | "avg" | "group_concat" | "string_agg" | "median")
                || (matches!(name, "min" | "max") && self.arguments.len() == 1)
                || ["json_group_", "jsonb_group_", "percentile"].iter().any(|family| name.starts_with(family)))
    }
}

impl Item {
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

impl Expr {
    pub fn column(&self) -> Option<&ColumnName> {
        match self.items.as_slice() {
            [only] => only.column(),
            _ => None,
        }
    }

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
        let mut open_betweens = 0;
        let terms = self.items.split(|item| {
            open_betweens += usize::from(item.is("BETWEEN"));
            let closes_between = item.is("AND") && open_betweens > 0;
            open_betweens -= usize::from(closes_between);
            item.is("AND") && !closes_between
        });
        terms
            .flat_map(|term| match term {
                [] => Vec::new(),
                [Item { kind: ItemKind::Group(list), .. }] if list.len() == 1 => list[0].conjuncts(),
                _ => vec![term],
            })
            .collect()
    }
}

/// The span of some items in a row, which must not be none.
pub fn span_of(items: &[Item]) -> Span {
    items[0].span.to(items[items.len() - 1].span)
}
