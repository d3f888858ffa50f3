//! Reads the clauses of a statement into a [`tree`](crate::sql::tree). What it cannot read is an error, never a guess.

mod expression;
mod outliner;
mod postgres;
mod select;

pub use self::outliner::Unreadable;
pub(crate) use self::outliner::{Outlined, Outliner};
use crate::base::span::Span;
use crate::sql::Sql;
use crate::sql::tree::{
    Assignment, Change, Core, Expr, FromItem, OnConflict, Query, Relation, Returning, Statement, Upsert, Verb,
};

pub fn statement(sql: &Sql, part: Span) -> Outlined<Statement> {
    Outliner::new(sql.dialect, &sql.text, part).whole(Outliner::statement)
}

pub fn expression(sql: &Sql) -> Outlined<Expr> {
    Outliner::new(sql.dialect, &sql.text, sql.whole()).whole(Outliner::expr)
}

impl Outliner<'_> {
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

    fn returning(&mut self) -> Outlined<Option<Returning>> {
        let start = self.here();
        Ok(self.after("RETURNING", |this| this.commas(Self::output))?.map(|results| Returning { span: start, results }))
    }

    /// The rest of an `UPDATE` or `DELETE`, as a query over its target.
    fn target_rows(&mut self, target: &FromItem, returning: &mut Option<Returning>) -> Outlined<Query> {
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
        let opens_query =
            |this: &Self| this.sees(&["("]) && this.ahead(1).is_some_and(|next| next.is_any(&["SELECT", "WITH"]));
        let columns = if self.dialect.is_postgres() && opens_query(self) { Vec::new() } else { self.names()? };
        self.eat("OVERRIDING SYSTEM VALUE");
        let is_enclosed = self.eat_in_postgres("(");
        let query = if self.eat("DEFAULT VALUES") { None } else { Some(self.query()?) };
        if is_enclosed {
            self.expect(")")?;
        }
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
}
