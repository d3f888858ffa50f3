//! Reads a whole statement, and the clauses of an `INSERT`, an `UPDATE` or a `DELETE`.

use super::outliner::{Outlined, Outliner};
use super::select::QUERY_STARTS;
use crate::sql::lexer::Token;
use crate::sql::tree::{
    Assignment, Change, ColumnName, Cte, FromItem, Item, ItemKind, OnConflict, Query, Relation, Returning, Select,
    Statement, Upsert, Verb,
};

impl Outliner<'_> {
    pub fn statement(&mut self) -> Outlined<Statement> {
        let start = self.next_span();
        let ctes = self.ctes()?;
        if self.next_is(&QUERY_STARTS) {
            Ok(Statement::Select(Box::new(self.query_body(start, ctes)?)))
        } else if self.next_is(&["INSERT", "REPLACE", "UPDATE", "DELETE"]) {
            Ok(Statement::Change(Box::new(self.change(ctes)?)))
        } else {
            Err(self.unexpected())
        }
    }

    pub(super) fn change(&mut self, ctes: Vec<Cte>) -> Outlined<Change> {
        let keyword = self.take()?;
        let is_insert = keyword.is_any(&["INSERT", "REPLACE"]);
        let on_conflict = self.on_conflict(keyword)?;
        if is_insert {
            self.expect("INTO")?;
        } else if keyword.is("DELETE") {
            self.expect("FROM")?;
        }
        self.skip_only();
        let name = self.table_name()?;
        let head = keyword.span.to(name.span);
        let alias = if is_insert { self.clause("AS", Self::name)? } else { self.alias()? };
        let target = self.item_with_hint(name.span, Relation::Table { name, arguments: Vec::new() }, alias)?;
        let mut verb = if is_insert {
            self.insert()?
        } else if keyword.is("UPDATE") {
            self.expect("SET")?;
            let assignments = self.list(Self::assignment)?;
            Verb::Update { assignments, rows: self.target_rows(&target)? }
        } else {
            Verb::Delete { rows: self.target_rows(&target)? }
        };
        let returning = self.returning()?;
        // SQLite puts `ORDER BY` and `LIMIT` after `RETURNING`.
        if let Verb::Update { rows, .. } | Verb::Delete { rows } = &mut verb {
            self.add_order_and_limit(rows)?;
        }
        Ok(Change { head, ctes, on_conflict, target, verb, returning })
    }

    /// Reads `OR IGNORE` and the like. The keyword `REPLACE` is short for `INSERT OR REPLACE`.
    fn on_conflict(&mut self, keyword: Token) -> Outlined<Option<OnConflict>> {
        if !self.eat("OR") {
            return Ok(if keyword.is("REPLACE") { Some(OnConflict::Replace) } else { None });
        }
        Ok(Some(match self.take()?.text.to_ascii_uppercase().as_str() {
            "IGNORE" => OnConflict::Ignore,
            "REPLACE" => OnConflict::Replace,
            _ => OnConflict::Fail,
        }))
    }

    /// The `FROM` and `WHERE` of an `UPDATE` or a `DELETE`, as a query over its target.
    fn target_rows(&mut self, target: &FromItem) -> Outlined<Query> {
        let mut core = Select { from: vec![target.clone()], ..Select::default() };
        if self.eat_any(&["FROM", "USING"]) {
            core.from.extend(self.joins()?);
        }
        core.condition_at = self.last_span().end;
        core.condition = self.clause("WHERE", Self::expr)?;
        core.span = target.span.to(self.last_span());
        Ok(Query::of(core))
    }

    fn returning(&mut self) -> Outlined<Option<Returning>> {
        let span = self.next_span();
        self.clause("RETURNING", |this| Ok(Returning { span, results: this.list(Self::output)? }))
    }

    /// What follows the target of an `INSERT`, up to any `RETURNING`.
    fn insert(&mut self) -> Outlined<Verb> {
        let allows_parentheses = self.dialect.allows_parenthesised_insert_query();
        let is_query_next = allows_parentheses && self.next_is(&["("]) && self.nth_is(1, &["SELECT", "WITH"]);
        let columns = if is_query_next { Vec::new() } else { self.inserted_columns()? };
        self.eat("OVERRIDING SYSTEM VALUE");
        let is_parenthesised = allows_parentheses && self.eat("(");
        let query = if self.eat("DEFAULT VALUES") { None } else { Some(self.query()?) };
        if is_parenthesised {
            self.expect(")")?;
        }
        let mut upserts = Vec::new();
        while self.eat("ON CONFLICT") {
            upserts.push(self.upsert()?);
        }
        Ok(Verb::Insert { columns, query, upserts })
    }

    pub(super) fn inserted_columns(&mut self) -> Outlined<Vec<String>> {
        self.assigned_columns(&mut Vec::new())
    }

    /// What follows `ON CONFLICT`. The key that it names is skipped.
    fn upsert(&mut self) -> Outlined<Upsert> {
        if self.next_is(&["("]) {
            self.group()?;
            self.clause("WHERE", Self::expr)?;
        }
        self.clause("ON CONSTRAINT", Self::name)?;
        let assignments = self.list_clause("DO UPDATE SET", Self::assignment)?;
        if assignments.is_empty() {
            self.expect("DO NOTHING")?;
        }
        Ok(Upsert { assignments, condition: self.clause("WHERE", Self::expr)? })
    }

    pub(super) fn assignment(&mut self) -> Outlined<Assignment> {
        let start = self.next_span();
        let mut inputs = Vec::new();
        let columns = if self.next_is(&["("]) {
            self.assigned_columns(&mut inputs)?
        } else {
            vec![self.assigned_column(&mut inputs)?]
        };
        if !self.eat("==") {
            self.expect("=")?;
        }
        let mut value = self.expr()?;
        value.items.extend(inputs);
        Ok(Assignment { columns, value, span: start.to(self.last_span()) })
    }

    /// `(a, b)`, or nothing.
    fn assigned_columns(&mut self, inputs: &mut Vec<Item>) -> Outlined<Vec<String>> {
        if !self.eat("(") {
            return Ok(Vec::new());
        }
        let columns = self.list(|this| this.assigned_column(inputs))?;
        self.expect(")")?;
        Ok(columns)
    }

    /// A column, or a part of one as in `a[i]` and `a.field`. The new `a` then depends on the old one and on `i`, which
    /// are added to `inputs`.
    fn assigned_column(&mut self, inputs: &mut Vec<Item>) -> Outlined<String> {
        let span = self.next_span();
        let name = self.name()?;
        let mut is_part = false;
        while self.next_is(&["[", "."]) {
            is_part = true;
            if self.clause(".", Self::name)?.is_none() {
                inputs.extend(self.brackets()?.into_iter().flat_map(|expr| expr.items));
            }
        }
        if is_part {
            inputs.push(Item { kind: ItemKind::Column(ColumnName { table: None, name: name.clone() }), span });
        }
        Ok(name)
    }
}
