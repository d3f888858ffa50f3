//! Checks `move to`, and writes its statements.

use std::rc::Rc;

use super::walk::Walking;
use super::{Checked, Checker};
use crate::base::diagnostic::Diagnostic;
use crate::catalog::{MAIN, Table};
use crate::generate::{ChunkAction, ChunkedStep, Move, MovedTable};
use crate::job::MoveChild;
use crate::rules::{Kind, lossy_move};
use crate::sql::{Sql, TableName};

impl Checker<'_> {
    pub fn moving(&mut self, walking: &Walking, to: &TableName, children: &[MoveChild]) -> Checked<ChunkedStep> {
        if !self.catalog.is_complete() {
            return Err(Diagnostic::error("`move to` copies by column name, so it needs the schema")
                .at(to.span)
                .help("add --db or --schema")
                .into());
        }
        let mut waiting = vec![(walking.source.clone(), self.destination(&walking.source, to)?, to.span)];
        for MoveChild { child, to } in children {
            let table = self.table(child)?;
            waiting.push((table.clone(), self.destination(&table, to)?, child.span));
        }
        let (moved, destinations): (Vec<_>, Vec<_>) =
            waiting.iter().map(|(from, to, _)| (from.clone(), to.clone())).unzip();
        let mut tables: Vec<MovedTable> = Vec::new();
        let mut spans = Vec::new();
        while !waiting.is_empty() {
            // A child comes after every moved table that it refers to.
            let refers = |child: &Table, parent: &Table| {
                child != parent && child.foreign_keys.iter().any(|key| key.refers(parent))
            };
            let is_ready = |(child, ..): &(Rc<Table>, _, _)| {
                tables.is_empty() || !waiting.iter().any(|(parent, ..)| refers(child, parent))
            };
            let (from, to, span) = waiting.remove(waiting.iter().position(is_ready).unwrap_or_default());
            let refuse = |message: String, help: &str| super::walk::refuse_at(message, help, span);
            if moved.contains(&to) || tables.iter().any(|earlier| earlier.from == *from) {
                return refuse(
                    format!("the move uses `{}` twice", if moved.contains(&to) { to.sql() } else { from.sql() }),
                    "move each table once, to a table that is not moved",
                );
            }
            if !from.dialect.is_postgres() && to.schema != destinations[0].schema {
                return refuse(
                    "these rows would go to another file than their parents".to_owned(),
                    "move them all to one file",
                );
            }
            let Some(table) = MovedTable::new(&from, &to, &walking.keyed.row_key, &tables) else {
                return refuse(
                    format!("`{}` has no foreign key to a table that is moved", from.name),
                    "declare one, or move its rows in a step of their own",
                );
            };
            tables.push(table);
            spans.push(span);
        }
        let file = Some(destinations[0].schema.clone())
            .filter(|schema| schema != MAIN && !walking.source.dialect.is_postgres());
        let action = Move { tables, file };
        let places = spans.iter().chain(spans.iter().rev());
        let statements = action
            .statements()
            .into_iter()
            .zip(places)
            .map(|(text, span)| Sql::generated(walking.source.dialect, &text, *span));
        let statements =
            statements.map(|sql| self.outline(&sql).map(|statement| (sql, statement))).collect::<Checked<Vec<_>>>()?;
        let effects = self.effects(walking, &statements)?;
        if let Some(read) = effects
            .reads
            .iter()
            .find(|read| read.statement.is_none() && action.file.as_ref() == Some(&read.table.schema))
        {
            let error = Diagnostic::error("the filter reads the file that the rows move to").at(read.span);
            return Err(error
                .label("a crash could leave copies there that are yet to be undone")
                .help("copy what it needs into the main file in an earlier `once` step")
                .into());
        }
        let mut places = action.tables.iter().zip(&spans);
        let loss = places
            .find_map(|(table, span)| lossy_move::relatives(self.catalog, &table.from, *span))
            .or_else(|| lossy_move::reach(&effects, &moved, &destinations))
            .or_else(|| lossy_move::hidden_children(&effects))
            .or_else(|| lossy_move::changed_copy(&effects, &moved, &destinations));
        self.findings.extend(loss);
        self.lock_rows(walking);
        self.judge(walking, &effects, Kind::Move, &moved)?;
        let batch = Some(walking.batch(&[], &effects, true));
        let chunked = ChunkedStep {
            batch,
            match_query: walking.filter_match_query(),
            order_reason: effects.needs_order(),
            ..walking.chunked(ChunkAction::Move(action))
        };
        self.warn_if_slow(&chunked, &effects);
        Ok(chunked)
    }

    fn destination(&mut self, from: &Table, to: &TableName) -> Checked<Rc<Table>> {
        // SQLite would look for a bare name in the attached files too.
        let to = TableName {
            schema: to.schema.clone().or((!from.dialect.is_postgres()).then(|| MAIN.to_owned())),
            ..to.clone()
        };
        let is_known = |schema: &String| {
            schema.eq_ignore_ascii_case(MAIN)
                || self.rendered.attachments.iter().any(|(name, _)| name.eq_ignore_ascii_case(schema))
        };
        if let Some(schema) = to.schema.as_ref().filter(|schema| !from.dialect.is_postgres() && !is_known(schema)) {
            let error = Diagnostic::error(format!("no file is attached as `{schema}`")).at(to.span);
            return Err(error.help(format!("add `attach {schema} \"PATH\"` at the top of the job")).into());
        }
        if self.catalog.table(&to).is_none() {
            MovedTable::create(from, &to).iter().try_for_each(|ddl| self.make(ddl, to.span))?;
        }
        let table = self.table(&to)?;
        self.findings.extend(lossy_move::columns(from, &table, to.span));
        Ok(table)
    }
}
