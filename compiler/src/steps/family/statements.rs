//! Finds those of the user's statements that delete a source row, and its children through `{{ chunk }}`.

use std::rc::Rc;

use crate::analyse::{Block, Source};
use crate::catalog::key::Key;
use crate::catalog::{ForeignKey, Table, TableKind};
use crate::effects::{Effects, ReadKind, Via, Write};
use crate::generate::BatchRows;
use crate::generate::family::limited_delete;
use crate::generate::splice::{BatchBounds, Splicer};
use crate::sql::tree::{Expr, Item, ItemKind, Join, Query};

pub(super) struct Statements<'a> {
    source: &'a Source,
    effects: &'a Effects,
    pub child_deletes: Vec<ChildDelete>,
    /// The position of the statement that deletes each source row on which the step acts.
    pub source_delete: Option<usize>,
}

/// A `DELETE` of another table's rows that leaves the same result if it is run again and again on a few of them.
pub(super) struct ChildDelete {
    pub position: usize,
    pub table: Rc<Table>,
    /// As a batch runs it.
    text: String,
    /// The table's name in it, with a dot.
    prefix: String,
    /// What follows the `FROM` of a query for its rows.
    from_and_where: String,
}

impl<'a> Statements<'a> {
    pub fn of(source: &'a Source, block: &'a Block) -> Self {
        let effects = &block.effects;
        let mut child_deletes = Vec::new();
        for write in effects.writes.iter().filter(|write| write.is_direct() && write.is_delete()) {
            child_deletes.extend(ChildDelete::of(source, block, write));
        }
        Self { source, effects, child_deletes, source_delete: source_delete(source, block) }
    }

    /// Whether one of the statements is there to delete the rows that refer to a deleted one through a foreign key.
    pub fn delete_all(&self, parent: &Table, child: &Table, key: &ForeignKey) -> bool {
        let deletes_from = |table: &Table| -> Vec<&Write> {
            self.effects.writes.iter().filter(|write| write.is_delete() && *write.table == *table).collect()
        };
        let is_covered_by = |theirs: &Write, own: &Write| {
            let is_whole =
                *parent != *self.source.table || self.effects.batch_accesses[own.statement].own_condition.is_none();
            let mut pairs = key.pairs(child, parent).into_iter();
            is_whole
                && own.is_direct()
                && own.statement < theirs.statement
                && pairs.all(|pair| own.lineage.has_equal_value(&pair.child, &theirs.lineage, &pair.parent))
        };
        let own = deletes_from(child);
        deletes_from(parent).iter().all(|theirs| own.iter().any(|own| is_covered_by(theirs, own)))
    }
}

/// The position of a statement that deletes the rows which the step's search finds, and has no other condition.
pub(in crate::steps) fn source_delete(source: &Source, block: &Block) -> Option<usize> {
    let is_alone = block.statements.len() == 1;
    let deletes_them_all = |write: &&Write| {
        let access = &block.effects.batch_accesses[write.statement];
        let is_unconditional = access.own_condition.is_none() && access.tables.len() == 1 && !access.uses_chunk();
        write.is_direct()
            && write.is_delete()
            && write.table == source.table
            && access.source_item == Some(0)
            && block.statements[write.statement].part.is_none()
            && (is_alone || is_unconditional)
    };
    block.effects.writes.iter().find(deletes_them_all).map(|write| write.statement)
}

impl ChildDelete {
    fn of(source: &Source, block: &Block, delete: &Write) -> Option<Self> {
        let position = delete.statement;
        let statement = &block.statements[position];
        let splicer = Splicer::new(&source.keyed, statement, &block.effects.batch_accesses[position]);
        let query = splicer.query()?;
        let own_writes = || block.effects.writes.iter().filter(|write| write.statement == position);
        let mut reads = block.effects.reads.iter().filter(|read| read.statement == Some(position));
        let reads_too_much = reads.any(|read| {
            let is_hidden = matches!(read.via, Via::View(_) | Via::Function(_));
            let is_own = read.kind == ReadKind::Snapshot && read.via == Via::Direct;
            is_hidden || (is_own && own_writes().any(|write| write.table.overlaps(&read.table)))
        });
        let is_plain = delete.table.kind == TableKind::Ordinary
            && !delete.table.overlaps(&source.table)
            && !delete.table.has_child_tables
            && statement.part.is_none()
            && statement.sql.tokens()[0].is("DELETE");
        if !is_plain || reads_too_much || !only_needs_rows(query) {
            return None;
        }
        Some(Self {
            position,
            table: delete.table.clone(),
            text: source.keyed.fill(&splicer.bound(BatchBounds::BatchTable, false), BatchRows::Keys),
            prefix: format!("{}.", delete.table.dialect.ident(query.cores[0].from[0].label()?)),
            from_and_where: splicer.text_of_rows(BatchBounds::BatchTable)?,
        })
    }

    /// The statement for the first few of its rows.
    pub fn limited(&self, table: &Table, row_key: &Key) -> String {
        limited_delete(&self.text, table, row_key, &self.prefix, &self.from_and_where)
    }

    /// What follows the `FROM` of a query for its rows, in which no other table's columns can be named.
    pub fn rows(&self) -> String {
        format!("(SELECT {}* FROM {}) AS deleted", self.prefix, self.from_and_where)
    }
}

/// Whether a query is a conjunction that only asks for rows to be there, so that it finds no more once some are gone.
fn only_needs_rows(query: &Query) -> bool {
    let [core] = query.cores.as_slice() else { return false };
    let is_subquery = |item: &Item| matches!(item.kind, ItemKind::Subquery(_));
    let has_subquery = |items: &[Item]| items.iter().any(|item| item.any(&is_subquery));
    let is_plain_term = |term: &[Item]| match term {
        [operand @ .., word, Item { kind: ItemKind::Subquery(inner), .. }] if word.is_any(&["IN", "EXISTS"]) => {
            operand.len() == usize::from(word.is("IN")) && !has_subquery(operand) && only_needs_rows(inner)
        }
        _ => !has_subquery(term),
    };
    let is_single_item =
        |expr: &Expr| matches!(&expr.items[..], [Item { kind: ItemKind::Column(_) | ItemKind::Literal, .. }]);
    query.ctes.is_empty()
        && query.limit.is_empty()
        && core.group_by.is_empty()
        && core.having.is_none()
        && core.distinct_on.is_empty()
        && core.results.iter().filter_map(|output| output.expr()).all(is_single_item)
        && core.from.iter().all(|item| item.table().is_some() && item.join == Join::Inner)
        && core.from.iter().filter_map(|item| item.on.as_ref()).all(|on| !has_subquery(&on.items))
        && core.condition.as_ref().is_none_or(|condition| !condition.items.iter().any(|item| item.is("OR")))
        && core.conjuncts().into_iter().all(is_plain_term)
}
