//! Reads a `MERGE` as the plain statements that it stands for, so that the rules need not know it.
//!
//! ```text
//! WHEN MATCHED THEN UPDATE SET …           UPDATE target SET … FROM source WHERE on
//! WHEN MATCHED THEN DELETE                 DELETE FROM target USING source WHERE on
//! WHEN NOT MATCHED THEN INSERT VALUES (…)  INSERT INTO target SELECT … FROM source
//!                                          WHERE NOT EXISTS (SELECT FROM target WHERE on)
//! ```

use super::outliner::{Outlined, Outliner};
use crate::base::span::Span;
use crate::sql::tree::{Change, Cte, Expr, FromItem, Item, ItemKind, Merge, Output, Query, Relation, Select, Verb};

/// The clauses before the first `WHEN`.
struct MergeJoin {
    target: FromItem,
    source: Vec<FromItem>,
    on: Expr,
}

impl Outliner<'_> {
    pub(super) fn merge(&mut self, ctes: &[Cte]) -> Outlined<Merge> {
        let start = self.next_span();
        self.expect("MERGE INTO")?;
        self.skip_only();
        let name = self.table_name()?;
        let head = start.to(name.span);
        let alias = self.alias()?;
        let target = self.item_with_hint(name.span, Relation::Table { name, arguments: Vec::new() }, alias)?;
        self.expect("USING")?;
        let source = self.joins()?;
        self.expect("ON")?;
        let join = MergeJoin { target, source, on: self.expr()? };

        // A `WHEN` only gets the rows that failed the conditions of the earlier ones of its kind.
        let mut matched_conditions = Vec::new();
        let mut unmatched_conditions = Vec::new();
        let mut changes = Vec::new();
        while self.eat("WHEN") {
            let is_matched = !self.eat("NOT");
            self.expect("MATCHED")?;
            self.eat("BY TARGET");
            let conditions = if is_matched { &mut matched_conditions } else { &mut unmatched_conditions };
            conditions.extend(self.clause("AND", Self::expr)?);
            self.expect("THEN")?;
            if let Some(verb) = self.merge_action(&join, conditions)? {
                let target = join.target.clone();
                changes.push(Change { head, ctes: ctes.to_vec(), on_conflict: None, target, verb, returning: None });
            }
        }
        self.expect_end()?;
        if changes.is_empty() {
            return Err(self.unexpected());
        }
        Ok(Merge { target: join.target, on: join.on.span, changes })
    }

    /// Absent for `DO NOTHING`.
    fn merge_action(&mut self, join: &MergeJoin, conditions: &[Expr]) -> Outlined<Option<Verb>> {
        if self.eat("DO NOTHING") {
            return Ok(None);
        }
        if self.eat("DELETE") {
            return Ok(Some(Verb::Delete { rows: join.matched_rows(conditions) }));
        }
        if self.eat("UPDATE SET") {
            let assignments = self.list(Self::assignment)?;
            return Ok(Some(Verb::Update { assignments, rows: join.matched_rows(conditions) }));
        }
        self.expect("INSERT")?;
        let columns = self.inserted_columns()?;
        self.eat("OVERRIDING SYSTEM VALUE");
        self.expect("VALUES")?;
        let query = Some(join.unmatched_rows(self.group()?, conditions));
        Ok(Some(Verb::Insert { columns, query, upserts: Vec::new() }))
    }
}

impl MergeJoin {
    fn matched_rows(&self, conditions: &[Expr]) -> Query {
        let from = [std::slice::from_ref(&self.target), &self.source].concat();
        let on = self.item(ItemKind::Group(vec![self.on.clone()]));
        self.query(Vec::new(), from, self.narrowed(vec![on], conditions))
    }

    fn unmatched_rows(&self, values: Vec<Expr>, conditions: &[Expr]) -> Query {
        let matches = self.query(Vec::new(), vec![self.target.clone()], self.on.clone());
        let has_no_match =
            vec![self.word("NOT"), self.word("EXISTS"), self.item(ItemKind::Subquery(Box::new(matches)))];
        let results = values.into_iter().map(|expr| Output::Value { expr, alias: None }).collect();
        self.query(results, self.source.clone(), self.narrowed(has_no_match, conditions))
    }

    /// Adds the conditions in a form that reads what they read, and is not taken to mean that any of them is true.
    fn narrowed(&self, mut items: Vec<Item>, conditions: &[Expr]) -> Expr {
        if !conditions.is_empty() {
            items.extend([self.word("AND"), self.word("NOT"), self.item(ItemKind::Group(conditions.to_vec()))]);
        }
        Expr { items, span: self.on.span }
    }

    fn query(&self, results: Vec<Output>, from: Vec<FromItem>, condition: Expr) -> Query {
        let span = self.target.span.to(self.on.span);
        Query::of(Select { results, from, condition: Some(condition), span, ..Select::default() })
    }

    fn item(&self, kind: ItemKind) -> Item {
        Item { kind, span: self.on.span }
    }

    /// It is nowhere in the text.
    fn word(&self, word: &str) -> Item {
        Item { kind: ItemKind::Word(word.to_owned()), span: Span::at(self.on.span.start) }
    }
}
