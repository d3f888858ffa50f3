//! Warns of work that every batch would do again.

use std::rc::Rc;

use super::Checker;
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::{self, Table, TableKind};
use crate::effects::{Effects, ReadKind, WriteKind};
use crate::generate::{BatchRows, ChunkedStep};

impl Checker<'_> {
    pub fn warn_if_slow(&mut self, chunked: &ChunkedStep, effects: &Effects) {
        let statements = chunked.statements(BatchRows::Review);
        let scanned: Vec<_> = statements.iter().flat_map(|sql| self.catalog.scans(sql)).collect();
        let searches =
            statements.iter().any(|sql| chunked.keyed.key.dialect.tokens(sql).any(|token| token.is("MATCH")));
        let mut found: Vec<(Rc<Table>, Vec<String>, bool, Span)> = Vec::new();
        for read in effects.reads.iter().filter(|read| matches!(read.kind, ReadKind::Snapshot | ReadKind::Target)) {
            // PostgreSQL's plan depends on the data, so there it goes by the indexes alone.
            if read.table.dialect.is_postgres()
                && !read.row.is_source_row()
                && !read.joined_on.is_empty()
                && !is_indexed(&read.table, &read.joined_on)
            {
                found.push((read.table.clone(), read.joined_on.clone(), false, read.span));
            }
            let scan = scanned.iter().find(|scan| scan.label.eq_ignore_ascii_case(&read.label));
            if let Some(scan) = scan.filter(|scan| {
                !read.table.schema.is_empty()
                    && (scan.is_listed || !read.row.is_source_row())
                    && read.label != crate::job::template::BATCH
                    && (read.table.kind == TableKind::Ordinary || searches)
            }) {
                found.push((read.table.clone(), read.joined_on.clone(), scan.is_listed, read.span));
            }
        }
        for write in
            effects.writes.iter().filter(|write| write.kind == WriteKind::Delete && self.rendered.job.foreign_keys)
        {
            let children = catalog::children(self.catalog, &write.table).into_iter();
            found.extend(
                children
                    .filter(|(child, key)| !is_indexed(child, &key.columns))
                    .map(|(child, key)| (child, key.columns, false, write.span)),
            );
        }
        for (table, columns, is_listed, span) in found {
            let message = format!("every batch reads `{}` again", table.sql());
            if !self.catalog.is_large(&table) || self.findings.iter().any(|finding| finding.message == message) {
                continue;
            }
            let ident = |name: &String| table.dialect.ident(name);
            let index = ident(&format!("{}_{}", table.name, columns.join("_")));
            let index = format!(
                "CREATE INDEX {index} ON {}({});",
                table.sql(),
                columns.iter().map(ident).collect::<Vec<_>>().join(", ")
            );
            let rewrite =
                "write `IN (SELECT …)` as `EXISTS (SELECT 1 … WHERE …)`, so that each row looks up its own match";
            let help = match (columns.is_empty(), is_indexed(&table, &columns)) {
                _ if table.kind != TableKind::Ordinary => {
                    "search once, with `filter once { KEY IN (SELECT rowid FROM … WHERE … MATCH …) }`".to_owned()
                }
                (true, _) => "compute this once, into a table with a key, in an earlier `once` step".to_owned(),
                (_, true) if is_listed => rewrite.to_owned(),
                (_, true) => "compare columns of the same type and collation, so that its index can be used".to_owned(),
                (_, false) if is_listed => format!("{rewrite}, and first run: {index}"),
                (_, false) => format!("first run: {index}"),
            };
            self.findings.push(
                Diagnostic::warning(message).at(span).label("the step slows down as this table grows").help(help),
            );
        }
    }
}

fn is_indexed(table: &Table, columns: &[String]) -> bool {
    let mut names = columns.iter().map(|name| table.spelling(name));
    names.any(|name| table.rowid.as_ref() == Some(&name) || table.indexes.iter().any(|index| index.starts_with(&name)))
}
