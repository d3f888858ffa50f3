//! Which table a name belongs to, as SQLite resolves it: the innermost `FROM` that has it.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::tie::JoinedValue;
use super::walker::Visitor;
use super::{Lineage, Read, ReadKind, Via};
use crate::base::span::Span;
use crate::catalog::{Table, TableKind};
use crate::sql::tree::ColumnName;

#[derive(Default)]
pub struct Scope {
    pub bindings: Vec<Binding>,
    /// The names that the select list gives, which hide those of outer queries.
    pub aliases: Vec<String>,
    pub aggregate: Option<Span>,
    pub window: Option<Span>,
    pub random: Option<Span>,
    /// Whether it uses a column of an outer query.
    pub correlated: bool,
    /// Every column that was resolved here, in order.
    pub mentions: Vec<ColumnRef>,
}

/// One item of a `FROM`.
#[derive(Default)]
pub struct Binding {
    pub label: String,
    /// Absent for a subquery or view, whose own reads are already listed.
    pub table: Option<Rc<Table>>,
    pub derived_columns: Vec<String>,
    pub role: Role,
    pub row: Lineage,
    pub nullable: bool,
    pub joined_on: Vec<String>,
    pub depends_on_nulls: bool,
    pub read: BTreeSet<String>,
    pub span: Span,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Table,
    Target,
    Chunk,
    /// `NEW`, `OLD` or `excluded`: reached only by that name, and no read of the table.
    Pseudo,
}

/// A column of a binding.
#[derive(Clone, PartialEq)]
pub struct ColumnRef {
    pub scope: usize,
    pub binding: usize,
    pub column: String,
}

impl Binding {
    pub fn of_table(label: &str, table: &Rc<Table>, role: Role, row: Lineage, span: Span) -> Self {
        Self { label: label.to_owned(), table: Some(table.clone()), role, row, span, ..Self::default() }
    }

    pub fn column(&self, name: &str) -> Option<String> {
        match &self.table {
            Some(table) => table.column(name).map(|column| column.name.clone()),
            None => self.derived_columns.iter().find(|column| column.eq_ignore_ascii_case(name)).cloned(),
        }
    }

    pub fn visible_columns(&self) -> Vec<String> {
        match &self.table {
            Some(table) => table.visible_columns().map(|column| column.name.clone()).collect(),
            None => self.derived_columns.clone(),
        }
    }
}

impl Scope {
    /// `NEW` and `OLD`.
    pub fn of_trigger(table: &Rc<Table>, row: &Lineage, span: Span) -> Self {
        Self {
            bindings: ["new", "old"]
                .map(|label| Binding::of_table(label, table, Role::Pseudo, row.clone(), span))
                .into(),
            ..Self::default()
        }
    }

    pub fn of_row(table: &Rc<Table>, row: Lineage, span: Span) -> Self {
        Self { bindings: vec![Binding::of_table(&table.name, table, Role::Table, row, span)], ..Self::default() }
    }
}

impl Visitor<'_> {
    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub fn scope(&mut self) -> &mut Scope {
        let depth = self.depth();
        &mut self.scopes[depth]
    }

    pub fn binding(&self, place: &ColumnRef) -> &Binding {
        &self.scopes[place.scope].bindings[place.binding]
    }

    pub fn resolve(&self, name: &ColumnName) -> Option<ColumnRef> {
        for (depth, scope) in self.scopes.iter().enumerate().rev() {
            let reaches = |binding: &Binding| match &name.table {
                Some(label) => binding.label.eq_ignore_ascii_case(label),
                None => binding.role != Role::Pseudo,
            };
            let found = scope.bindings.iter().enumerate().filter(|(_, binding)| reaches(binding));
            let mut places: Vec<_> = found
                .filter_map(|(at, binding)| {
                    Some(ColumnRef { scope: depth, binding: at, column: binding.column(&name.name)? })
                })
                .collect();
            // A column called `oid` comes before another table's rowid.
            places.sort_by_key(|place| !place.column.eq_ignore_ascii_case(&name.name));
            if !places.is_empty() {
                return places.into_iter().next();
            }
            if name.table.is_none() && scope.aliases.iter().any(|alias| alias.eq_ignore_ascii_case(&name.name)) {
                return None;
            }
        }
        None
    }

    pub fn mention(&mut self, place: ColumnRef) {
        self.scopes[place.scope + 1..].iter_mut().for_each(|scope| scope.correlated = true);
        let scope = &mut self.scopes[place.scope];
        scope.bindings[place.binding].read.insert(place.column.clone());
        scope.mentions.push(place);
    }

    pub fn mention_all(&mut self, scope: usize, binding: usize) {
        for column in self.scopes[scope].bindings[binding].visible_columns() {
            self.mention(ColumnRef { scope, binding, column });
        }
    }

    /// A column, or else a table's name that stands for its whole row, as PostgreSQL allows.
    pub fn mention_name(&mut self, name: &ColumnName) {
        if let Some(place) = self.resolve(name) {
            return self.mention(place);
        }
        let named = |(depth, scope): (usize, &Scope)| {
            Some((depth, scope.bindings.iter().position(|binding| binding.label == name.name)?))
        };
        if let Some((scope, binding)) = self.scopes.iter().enumerate().rev().find_map(named) {
            self.mention_all(scope, binding);
        }
    }

    pub fn symbol(&self, name: &ColumnName) -> Option<JoinedValue> {
        self.symbol_at(&self.resolve(name)?)
    }

    pub fn symbol_at(&self, place: &ColumnRef) -> Option<JoinedValue> {
        self.binding(place).row.symbol(&place.column)
    }

    /// Leaves a scope, and lists its reads.
    pub fn close(&mut self) {
        let Some(scope) = self.scopes.pop() else { return };
        let is_nested = !self.scopes.is_empty() || !self.expanding.is_empty() || !self.is_own_sql();
        if self.is_per_statement && is_nested && !scope.correlated {
            self.gathered.effects.volatile.extend(scope.random);
        }
        for binding in scope.bindings {
            let Some(table) = binding.table.filter(|_| binding.role != Role::Pseudo) else { continue };
            if binding.role == Role::Chunk {
                self.shape.chunks.push((binding.span, binding.row.is_source_row()));
                self.gathered.effects.chunk_columns.extend(binding.read.iter().cloned());
            }
            let row = match binding.role {
                Role::Chunk => Lineage::at_hand(&table),
                // A rank depends on every document.
                _ if table.kind != TableKind::Ordinary && binding.read.contains("rank") => Lineage::default(),
                _ => binding.row,
            };
            binding.read.iter().for_each(|column| self.casts_from(&table, column, binding.span));
            self.read_policies(&table, binding.span);
            let read = Read {
                columns: binding.read,
                kind: if binding.role == Role::Target && self.is_own_sql() { ReadKind::Target } else { self.reads_as },
                label: binding.label,
                joined_on: binding.joined_on,
                depends_on_nulls: binding.depends_on_nulls,
                ..self.read_of(&table, row, binding.span)
            };
            self.read_behind(&read, 0);
            self.gathered.effects.reads.push(read);
        }
    }

    /// The conditions of row security are part of every statement that reads the table.
    fn read_policies(&mut self, table: &Rc<Table>, span: Span) {
        let Some(security) = &table.row_security else { return };
        if self.gathered.secured.contains(table) {
            return;
        }
        self.gathered.secured.push(table.clone());
        let mark = self.mark();
        for condition in &security.conditions {
            self.stored_expression(condition, Via::Policy(table.name.clone()), span);
        }
        self.decided_by(mark);
    }

    /// A virtual table may show the rows of another table, under the same rowids.
    fn read_behind(&mut self, read: &Read, depth: usize) {
        const LONGEST_CHAIN: usize = 4;
        let TableKind::Virtual(Some(name)) = &read.table.kind else { return };
        let Some(content) = self.table(&read.table.sibling(name)).filter(|_| depth < LONGEST_CHAIN) else { return };
        let rowid = read.table.rowid.as_ref().and_then(|rowid| read.row.symbol(rowid));
        let row = self.context.ties.row(&content, content.rowid.clone().zip(rowid));
        let via = if read.via == Via::Direct { Via::View(read.table.name.clone()) } else { read.via.clone() };
        let behind = Read { via, ..self.read_of(&content, row, read.span) };
        self.read_view(&content, &[], read.span);
        self.read_behind(&behind, depth + 1);
        self.gathered.effects.reads.push(behind);
    }
}
