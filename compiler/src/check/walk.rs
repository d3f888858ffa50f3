//! What every chunked step has: a source, its key and its filters.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::validate::cannot_read;
use super::{Checked, Checker};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::key::Key;
use crate::catalog::{Table, TableKind};
use crate::effects::{Effects, Impact, StepSql, Via, Write};
use crate::generate::splice::fallible_last;
use crate::generate::{BatchTable, ChunkAction, ChunkedStep, KeyedSource, SavedKeys, TempTable};
use crate::job::{Walk, Work};
use crate::rules::{self, Kind, RuleInput};
use crate::sql::tree::{Expr, Statement};
use crate::sql::{Sql, TableName, outline};

pub struct Walking<'a> {
    pub walk: &'a Walk<Sql>,
    pub source: Rc<Table>,
    pub keyed: KeyedSource,
    filter: Option<(Sql, Expr)>,
    filter_once: Option<(Sql, Expr)>,
}

/// A statement that has been validated and outlined.
pub type Outlined = (Sql, Statement);

impl Walking<'_> {
    pub fn filter(&self) -> Option<(&Sql, &Expr)> {
        self.filter.as_ref().map(|(sql, expr)| (sql, expr))
    }

    /// The batch table for statements with these effects.
    pub fn batch(&self, statements: &[Outlined], effects: &Effects, lock: bool) -> BatchTable {
        // Any column that is so much as named goes in: one that was missing could bind to an outer table.
        let users = statements.iter().zip(&effects.batch_accesses).filter(|(_, shape)| !shape.chunks.is_empty());
        let mut wanted: BTreeSet<_> = users
            .flat_map(|((sql, _), _)| sql.dialect.names(&sql.text))
            .map(|name| self.source.spelling(&name))
            .collect();
        wanted.extend(effects.chunk_columns.iter().cloned());
        BatchTable::new(&self.keyed, &wanted, enclosed(&self.filter).as_deref(), lock)
    }

    /// A pass with no batch table and no scout, for the caller to add.
    pub fn chunked(&self, action: ChunkAction) -> ChunkedStep {
        let saved_keys =
            self.filter_once.is_some().then(|| SavedKeys { filter_once: enclosed(&self.filter_once), groups: None });
        ChunkedStep {
            keyed: self.keyed.clone(),
            filter: enclosed(&self.filter),
            saved_keys,
            chunk_by: None,
            batch: None,
            match_query: None,
            action,
            order_reason: None,
        }
    }

    /// A query for the rows that pass the filter.
    pub fn filter_match_query(&self) -> Option<crate::generate::BoundedSql> {
        Some(self.keyed.in_order(&self.keyed.place_and_key(""), Some(&enclosed(&self.filter)?)))
    }
}

pub fn refuse_at<T>(message: String, help: &str, span: Span) -> Checked<T> {
    Err(Diagnostic::error(message).at(span).help(help).into())
}

fn enclosed(filter: &Option<(Sql, Expr)>) -> Option<String> {
    filter.as_ref().map(|(sql, _)| format!("({})", sql.text))
}

impl Checker<'_> {
    pub fn walk(&mut self, walk: &Walk<Sql>) -> Checked<ChunkedStep> {
        let source = self.table(&walk.source.table)?;
        let refuse = |message: String, help: &str| refuse_at(message, help, walk.source.table.span);
        if matches!(source.kind, TableKind::View(_)) {
            return refuse(
                format!("`{}` is a view, which has no key to walk", source.name),
                "name the table behind it",
            );
        }
        let Some(row_key) = Key::of_rows(&source) else {
            let help = if source.has_child_tables {
                "its keys do not hold across the tables that inherit from it; give each of those a step, and its own rows a `once` step with ONLY"
            } else {
                "give it a primary key, or a unique index on NOT NULL columns"
            };
            return refuse(format!("`{}` has no key that names its rows", source.name), help);
        };
        let key =
            if self.catalog.is_complete() { Key::of_source(&source, &row_key, &walk.source)? } else { row_key.clone() };
        let keyed = KeyedSource { table: Table::clone(&source), key, row_key };
        self.footprint.related.insert(source.sql());
        let filters = [&walk.filter, &walk.filter_once]
            .map(|filter| filter.as_ref().map(|filter| self.filter(&source, filter)).transpose());
        let chunk_by = walk.chunk_by.as_ref().map(|block| self.question(block, "chunk by")).transpose();
        let every_column = source.columns.iter().map(|column| column.name.clone()).collect();
        let mut make = |keyed: &KeyedSource| {
            self.make_scratch(&BatchTable::new(keyed, &every_column, None, false).table, walk.source.table.span)
        };
        // A collation that only the application has must not stand in the way of a step that never uses it.
        make(&keyed).or_else(|_| {
            let mut plain = keyed.clone();
            plain.table.columns.iter_mut().for_each(|column| column.collation = None);
            make(&plain)
        })?;
        let [filter, filter_once] = filters;
        let early: Vec<_> = [filter.as_ref().err(), filter_once.as_ref().err(), chunk_by.as_ref().err()]
            .into_iter()
            .flatten()
            .flatten()
            .cloned()
            .collect();
        let mut walking = Walking {
            walk,
            source,
            keyed,
            filter: filter.unwrap_or_default(),
            filter_once: filter_once.unwrap_or_default(),
        };
        if early.is_empty() && self.must_walk_by_row_key(&walking) {
            walking.keyed.key = walking.keyed.row_key.clone();
            self.footprint
                .notes
                .push("`by` is set aside, since a trigger or a function may change its columns".to_owned());
        }
        let chunked = match &walk.work {
            // Without its filter the rules would judge another step, so only the SQL itself is worth a word.
            Work::Each(block) if !early.is_empty() => Err(self.outlines(block).err().unwrap_or_default()),
            _ if !early.is_empty() => Err(Vec::new()),
            Work::Each(block) => self.each(&walking, block),
            Work::Move { to, children } => self.moving(&walking, to, children),
            Work::Pipe(pipe) => self.pipe(&walking, pipe),
        };
        let mut chunked = chunked.map_err(|errors| [early, errors].concat())?;
        chunked.chunk_by = chunk_by?;
        if chunked.saved_keys.is_some() {
            self.lock_rows(&walking);
        }
        if walking.source.is_distributed && (chunked.batch.is_some() || chunked.saved_keys.is_some()) {
            let message = format!(
                "this step must lock the rows of each batch, which Citus cannot do across the shards of `{}`",
                walking.source.name
            );
            return refuse_at(
                message,
                "give each statement a step of its own, with its table as the `source`, and no `filter once`",
                walk.source.table.span,
            );
        }
        // A second look at a row must give the same answer, and only SQLite's one writer gains from a first.
        let definition = self.rendered.definition(self.index);
        let is_random = walking
            .source
            .dialect
            .names(&(definition.rows + &definition.work))
            .iter()
            .any(|name| crate::effects::RANDOM.contains(&name.to_lowercase().as_str()));
        let is_allowed =
            self.step.allows.iter().any(|allow| allow.rule.value != crate::base::rule::Rule::UnorderedSteps);
        chunked.match_query.take_if(|_| {
            is_random || is_allowed || chunked.saved_keys.is_some() || walking.source.dialect.is_postgres()
        });
        self.validate_generated(&chunked, walk.source.table.span)?;
        Ok(chunked)
    }

    /// Whether a trigger or a function may change the columns after `by`, and nothing in the step needs that order.
    fn must_walk_by_row_key(&mut self, walking: &Walking) -> bool {
        let Work::Each(block) = &walking.walk.work else { return false };
        let keeps_order = walking.keyed.key.index == walking.keyed.row_key.index
            || walking.walk.chunk_by.is_some()
            || self.step.allows(crate::base::rule::Rule::RowOrder)
            || self.step.allows(crate::base::rule::Rule::KeyChange);
        if keeps_order {
            return false;
        }
        // A mistake in the statements is reported when they are checked.
        let effects = self.changes(block, "each chunk").and_then(|statements| self.effects(walking, &statements));
        effects.is_ok_and(|effects| {
            let is_sorted = effects
                .batch_accesses
                .iter()
                .flat_map(|shape| &shape.query_blocks)
                .any(|level| !level.order_by.is_empty());
            let moves_rows = |write: &Write| {
                matches!(write.via, Via::Trigger(_) | Via::Function(_))
                    && write.table.overlaps(&walking.source)
                    && walking.keyed.key.names().any(|column| write.updates(column))
            };
            !is_sorted && (effects.opaque(Impact::ChangesOwnRow).is_some() || effects.writes.iter().any(moves_rows))
        })
    }

    /// Notes that each batch locks its rows of the source.
    pub fn lock_rows(&mut self, walking: &Walking) {
        if let Some(refusal) = rules::row_security::locks(&walking.source, walking.walk.source.table.span) {
            self.report(refusal);
        }
    }

    /// Makes a table of rowmill's own in the copy of the schema.
    pub fn make(&mut self, ddl: &str, span: Span) -> Checked<()> {
        self.catalog.apply(ddl).map_err(|error| Diagnostic::error(error.message).at(span).into())
    }

    pub fn make_scratch(&mut self, table: &TempTable, span: Span) -> Checked<()> {
        let statements = if self.rendered.job.dialect.is_postgres() {
            vec![table.create.clone()]
        } else {
            table.sqlite_setup().into()
        };
        statements.iter().try_for_each(|sql| self.make(sql, span))
    }

    pub fn table(&self, name: &TableName) -> Checked<Rc<Table>> {
        let assumed = || (!self.catalog.is_complete()).then(|| Rc::new(Table::assumed(name)));
        self.catalog.table(name).or_else(assumed).ok_or_else(|| {
            let tables = self.catalog.tables();
            let help = if tables.is_empty() {
                "the database has no tables; is `--db` the right one?"
            } else {
                "name a table of the database, or make it in an earlier `once` step"
            };
            let error = Diagnostic::error(format!("no such table: {name}")).at(name.span).help(help);
            error.suggest(&name.name, tables.iter().map(|table| table.dialect.ident(&table.name))).into()
        })
    }

    /// A filter is validated alone, so that none of its names can be another table's.
    fn filter(&mut self, source: &Table, block: &Sql) -> Checked<(Sql, Expr)> {
        let sql = block.trimmed();
        if let Some(word) = sql.tokens().first().filter(|word| word.is_any(&["WHERE", "SELECT"])) {
            return Err(Diagnostic::error("a filter is a condition alone")
                .at(sql.locate(word.span))
                .help("write only what would follow WHERE")
                .into());
        }
        let head = format!("SELECT 1 FROM {} WHERE (", source.sql());
        let query = sql.edited(vec![(Span::at(0), head.clone()), (Span::at(sql.text.len()), ")".to_owned())]);
        let query = self.with_fixed_clock(&query)?;
        self.validate(&query)?;
        let end = query.text.len();
        let sql =
            query.edited(vec![(Span::new(0, head.len()), String::new()), (Span::new(end - 1, end), String::new())]);
        let outline = |sql: &Sql| outline::expression(sql).map_err(|unreadable| cannot_read(sql, &unreadable));
        let sql = if source.indexes.is_empty() { sql } else { sql.edited(fallible_last(&sql, &outline(&sql)?)) };
        let expr = outline(&sql)?;
        Ok((sql, expr))
    }

    pub fn outlines(&mut self, block: &Sql) -> Checked<Vec<Outlined>> {
        let mut outlined = Vec::new();
        let mut errors = Vec::new();
        for sql in block.statements() {
            match self.with_fixed_clock(&sql).and_then(|sql| self.outline(&sql).map(|statement| (sql, statement))) {
                Ok(statement) => outlined.push(statement),
                Err(more) => errors.extend(more),
            }
        }
        if errors.is_empty() { Ok(outlined) } else { Err(errors) }
    }

    pub fn effects(&self, walking: &Walking, statements: &[Outlined]) -> Checked<Effects> {
        let subject = StepSql {
            source: &walking.source,
            filter: walking.filter(),
            filter_once: walking.filter_once.as_ref().map(|(sql, expr)| (sql, expr)),
            statements: statements.iter().map(|(sql, statement)| (sql, statement)).collect(),
            foreign_keys: self.rendered.job.foreign_keys,
        };
        let effects = Effects::of_step(self.catalog, &subject);
        if effects.errors.is_empty() { Ok(effects) } else { Err(effects.errors) }
    }

    /// Has the rules judge a step. Nothing is generated for one that they refuse.
    pub fn judge(&mut self, walking: &Walking, effects: &Effects, kind: Kind, moved: &[Rc<Table>]) -> Checked<()> {
        let (keyed, by) = (&walking.keyed, &walking.walk.source.by);
        let facts = RuleInput {
            catalog: self.catalog,
            source: &walking.source,
            key: &keyed.key,
            row_key: &keyed.row_key,
            by: by
                .first()
                .zip(by.last())
                .filter(|_| keyed.key.index != keyed.row_key.index)
                .map(|(first, last)| (first.span.to(last.span), by.len())),
            effects,
            foreign_keys: self.rendered.job.foreign_keys,
            moved,
            kind,
        };
        let mut refusals = rules::check(&facts, |rule| self.step.allows(rule));
        refusals.retain(|refusal| !refusal.rule.is_some_and(|rule| self.step.allows(rule)));
        self.note(effects);
        for write in effects.writes.iter().filter(|write| kind != Kind::Move || moved.contains(&write.table)) {
            self.refuse_attached(&write.table.schema, write.span)?;
        }
        if refusals.is_empty() { Ok(()) } else { Err(refusals) }
    }
}
