//! Reads the clauses of a statement into a [`tree`](super::tree). What it cannot read is an error, never a guess.

use super::lexer::{Kind, Token};
use super::tree::{
    Assignment, Change, Core, Cte, Expr, FromItem, Join, OnConflict, Ordering, Output, Query, Relation, Statement,
    TableName, Upsert, Verb,
};
use super::{Dialect, Sql};
use crate::diagnostic::Span;
use crate::limits;

#[derive(Debug)]
pub enum Unreadable {
    At(Span),
    TooDeep(Span),
}

pub(super) type Outlined<T> = Result<T, Unreadable>;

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

pub fn statement(sql: &Sql, part: Span) -> Outlined<Statement> {
    Outliner::new(sql.dialect, &sql.text, part).whole(Outliner::statement)
}

pub fn expression(sql: &Sql) -> Outlined<Expr> {
    Outliner::new(sql.dialect, &sql.text, sql.whole()).whole(Outliner::expr)
}

pub(super) struct Outliner<'a> {
    pub dialect: Dialect,
    tokens: Vec<Token<'a>>,
    at: usize,
    depth: usize,
}

impl<'a> Outliner<'a> {
    pub fn new(dialect: Dialect, text: &'a str, part: Span) -> Self {
        Self { dialect, tokens: dialect.significant(text, part), at: 0, depth: 0 }
    }

    fn whole<T>(mut self, read: fn(&mut Self) -> Outlined<T>) -> Outlined<T> {
        let value = read(&mut self)?;
        if self.peek().is_some() { Err(self.stuck()) } else { Ok(value) }
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.ahead(0)
    }

    pub fn ahead(&self, by: usize) -> Option<Token<'a>> {
        self.tokens.get(self.at + by).copied()
    }

    pub fn sees(&self, words: &[&str]) -> bool {
        self.peek().is_some_and(|token| token.is_any(words))
    }

    pub fn take(&mut self) -> Outlined<Token<'a>> {
        let token = self.peek().ok_or_else(|| self.stuck())?;
        self.at += 1;
        Ok(token)
    }

    /// Takes the words, if they all come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let found = words.split(' ').enumerate().all(|(by, word)| self.ahead(by).is_some_and(|token| token.is(word)));
        if found {
            self.at += words.split(' ').count();
        }
        found
    }

    pub fn eat_in_postgres(&mut self, words: &str) -> bool {
        self.dialect.is_postgres() && self.eat(words)
    }

    pub fn expect(&mut self, words: &str) -> Outlined<()> {
        if self.eat(words) { Ok(()) } else { Err(self.stuck()) }
    }

    pub fn stuck(&self) -> Unreadable {
        Unreadable::At(self.here())
    }

    /// The span of the next token, or else of the last.
    pub fn here(&self) -> Span {
        self.peek().or(self.tokens.last().copied()).map_or(Span::default(), |token| token.span)
    }

    /// The span of the token just taken.
    pub fn last(&self) -> Span {
        self.at.checked_sub(1).map_or(Span::default(), |last| self.tokens[last].span)
    }

    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Outlined<T>) -> Outlined<T> {
        if self.depth >= limits::SQL_DEPTH {
            return Err(Unreadable::TooDeep(self.here()));
        }
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }

    pub fn commas<T>(&mut self, mut read: impl FnMut(&mut Self) -> Outlined<T>) -> Outlined<Vec<T>> {
        let mut list = vec![read(self)?];
        while self.eat(",") {
            list.push(read(self)?);
        }
        Ok(list)
    }

    fn after<T>(&mut self, words: &str, read: impl FnOnce(&mut Self) -> Outlined<T>) -> Outlined<Option<T>> {
        self.eat(words).then(|| read(self)).transpose()
    }

    pub fn name(&mut self) -> Outlined<String> {
        if !self.peek().is_some_and(|token| token.is_name()) {
            return Err(self.stuck());
        }
        Ok(self.dialect.name(self.take()?))
    }

    /// `(a, b)`, or nothing.
    pub fn names(&mut self) -> Outlined<Vec<String>> {
        let Some(names) = self.after("(", |this| this.commas(Self::name))? else { return Ok(Vec::new()) };
        self.expect(")")?;
        Ok(names)
    }

    pub fn table_name(&mut self) -> Outlined<TableName> {
        let start = self.here();
        let first = self.name()?;
        Ok(match self.after(".", Self::name)? {
            Some(name) => TableName { schema: Some(first), name, span: start.to(self.last()) },
            None => TableName { schema: None, name: first, span: start },
        })
    }

    pub fn sees_query(&self) -> bool {
        self.sees(&["SELECT", "VALUES", "WITH", "TABLE"])
    }

    pub fn statement(&mut self) -> Outlined<Statement> {
        let start = self.here();
        let ctes = self.ctes()?;
        if self.sees_query() {
            return Ok(Statement::Select(Box::new(self.query_body(start, ctes)?)));
        }
        if !self.sees(&["INSERT", "REPLACE", "UPDATE", "DELETE"]) {
            return Err(self.stuck());
        }
        let word = self.take()?;
        let resolution = if self.eat("OR") { Some(self.take()?) } else { Some(word).filter(|word| word.is("REPLACE")) };
        let on_conflict = resolution.map(|word| match word.text.to_ascii_uppercase().as_str() {
            "IGNORE" => OnConflict::Ignore,
            "REPLACE" => OnConflict::Replace,
            _ => OnConflict::Fail,
        });
        if !word.is("UPDATE") {
            self.expect(if word.is("DELETE") { "FROM" } else { "INTO" })?;
        }
        self.eat_in_postgres("ONLY");
        let name = self.table_name()?;
        let head = word.span.to(name.span);
        let alias = if word.is_any(&["UPDATE", "DELETE"]) { self.alias()? } else { self.after("AS", Self::name)? };
        let target = self.hinted(name.span, Relation::Table { name, arguments: Vec::new() }, alias)?;
        let mut returning = None;
        let verb = if word.is("UPDATE") {
            self.expect("SET")?;
            let assignments = self.commas(Self::assignment)?;
            Verb::Update { assignments, rows: self.target_rows(&target, &mut returning)? }
        } else if word.is("DELETE") {
            Verb::Delete { rows: self.target_rows(&target, &mut returning)? }
        } else {
            let insert = self.insert()?;
            returning = self.returning()?;
            insert
        };
        Ok(Statement::Change(Box::new(Change { head, ctes, on_conflict, target, verb, returning })))
    }

    fn returning(&mut self) -> Outlined<Option<Span>> {
        let start = self.here();
        Ok(self.after("RETURNING", |this| this.commas(Self::output))?.map(|_| start))
    }

    /// The rest of an `UPDATE` or `DELETE`, as a query over its target.
    fn target_rows(&mut self, target: &FromItem, returning: &mut Option<Span>) -> Outlined<Query> {
        let mut core = Core { from: vec![target.clone()], ..Core::default() };
        if self.eat("FROM") || self.eat("USING") {
            core.from.extend(self.joins()?);
        }
        core.condition_at = self.last().end;
        core.condition = self.after("WHERE", Self::expr)?;
        core.span = target.span.to(self.last());
        *returning = self.returning()?;
        self.order_and_limit(Query { span: core.span, ..Query::of(core) })
    }

    fn insert(&mut self) -> Outlined<Verb> {
        let columns = self.names()?;
        self.eat("OVERRIDING SYSTEM VALUE");
        let query = if self.eat("DEFAULT VALUES") { None } else { Some(self.query()?) };
        let mut upserts = Vec::new();
        while self.eat("ON CONFLICT") {
            if self.sees(&["("]) {
                self.group()?;
                self.after("WHERE", Self::expr)?;
            }
            self.after("ON CONSTRAINT", Self::name)?;
            let assignments = self.after("DO UPDATE SET", |this| this.commas(Self::assignment))?;
            if assignments.is_none() {
                self.expect("DO NOTHING")?;
            }
            upserts.push(Upsert {
                assignments: assignments.unwrap_or_default(),
                condition: self.after("WHERE", Self::expr)?,
            });
        }
        Ok(Verb::Insert { columns, query, upserts })
    }

    fn assignment(&mut self) -> Outlined<Assignment> {
        let columns = if self.sees(&["("]) { self.names()? } else { vec![self.name()?] };
        let mut subscripts = Vec::new();
        while self.sees(&["["]) {
            subscripts.extend(self.brackets()?.into_iter().flat_map(|expr| expr.items));
        }
        if !self.eat("==") {
            self.expect("=")?;
        }
        let mut value = self.expr()?;
        value.items.extend(subscripts);
        Ok(Assignment { columns, value })
    }

    fn ctes(&mut self) -> Outlined<Vec<Cte>> {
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

    fn query_body(&mut self, start: Span, ctes: Vec<Cte>) -> Outlined<Query> {
        let mut cores = self.cores()?;
        let mut compound = None;
        while self.sees(&["UNION", "INTERSECT", "EXCEPT"]) {
            compound = compound.or(Some(self.take()?.span));
            self.eat("ALL");
            cores.extend(self.cores()?);
        }
        self.order_and_limit(Query { ctes, cores, compound, order_by: Vec::new(), limit: Vec::new(), span: start })
    }

    fn order_and_limit(&mut self, mut query: Query) -> Outlined<Query> {
        query.order_by = self.after("ORDER BY", |this| this.commas(Self::ordering))?.unwrap_or_default();
        query.limit = self.after("LIMIT", |this| this.commas(Self::expr))?.unwrap_or_default();
        query.limit.extend(self.after("OFFSET", Self::expr)?);
        query.span = query.span.to(self.last());
        Ok(query)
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
        let results = self.commas(Self::output)?;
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

    fn output(&mut self) -> Outlined<Output> {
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

    fn alias(&mut self) -> Outlined<Option<String>> {
        let defines_window = self.sees(&["WINDOW"]) && self.ahead(2).is_some_and(|token| token.is("AS"));
        if self.dialect.is_postgres() && self.sees(&["OFFSET", "FETCH", "FOR"]) {
            return Ok(None);
        }
        let bare = self.peek().is_some_and(|token| token.is_name() && !token.is_any(&NO_ALIAS)) && !defines_window;
        (self.eat("AS") || bare).then(|| self.name()).transpose()
    }

    fn joins(&mut self) -> Outlined<Vec<FromItem>> {
        let mut items = vec![self.joined_item()?];
        loop {
            let (mut join, mut natural) = (Join::Inner, false);
            if !self.eat(",") {
                let start = self.at;
                while self.sees(&["NATURAL", "LEFT", "RIGHT", "FULL", "OUTER", "INNER", "CROSS"]) {
                    match (self.take()?.text.to_ascii_uppercase().as_str(), join) {
                        ("NATURAL", _) => natural = true,
                        ("FULL", _) | ("LEFT", Join::Right) | ("RIGHT", Join::Left) => join = Join::Full,
                        ("LEFT", Join::Inner) => join = Join::Left,
                        ("RIGHT", Join::Inner) => join = Join::Right,
                        _ => {}
                    }
                }
                if self.at == start && !self.sees(&["JOIN"]) {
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

    fn hinted(&mut self, span: Span, relation: Relation, alias: Option<String>) -> Outlined<FromItem> {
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

    pub fn sees_kind(&self, kind: Kind) -> bool {
        self.peek().is_some_and(|token| token.kind == kind)
    }
}

impl Query {
    fn of(core: Core) -> Self {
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
