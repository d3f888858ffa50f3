//! Which table a name belongs to, as SQLite resolves it: the innermost `FROM` that has it.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Visitor;
use crate::base::span::Span;
use crate::catalog::{Table, TableKind};
use crate::effects::join_path::JoinedValue;
use crate::effects::{ChunkUse, Lineage, Read, ReadKind, ReturnedColumn, Via};
use crate::sql::tree::ColumnName;

/// The names that one query can use, and what has been seen in it.
#[derive(Default)]
pub(super) struct Scope {
    pub bindings: Vec<Binding>,
    /// The names that the select list gives, which hide those of outer queries.
    pub aliases: Vec<String>,
    pub first_aggregate: Option<Span>,
    pub first_window: Option<Span>,
    pub first_random_call: Option<Span>,
    /// Whether it uses a column of an outer query.
    pub is_correlated: bool,
    /// Every column that was resolved here, in order.
    pub used_columns: Vec<ColumnRef>,
}

/// One item of a `FROM`.
#[derive(Default)]
pub(super) struct Binding {
    pub label: String,
    /// It is absent for a subquery or a common table expression, whose own reads are already listed.
    pub table: Option<Rc<Table>>,
    /// The columns of an item that is no table.
    pub derived_columns: Vec<String>,
    /// Present if it is what an entry of the `WITH` returns, which counts as `{{ chunk }}` with these columns.
    pub returned_columns: Option<Vec<ReturnedColumn>>,
    pub role: Role,
    pub lineage: Lineage,
    /// Whether an outer join can fill its columns with NULLs.
    pub is_nullable: bool,
    pub joined_on: Vec<String>,
    pub depends_on_nulls: bool,
    pub read_columns: BTreeSet<String>,
    pub span: Span,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Role {
    #[default]
    Table,
    /// The target of an `UPDATE` or `DELETE`.
    Target,
    /// `{{ chunk }}`.
    Chunk,
    /// `NEW`, `OLD` or `excluded`, which is reached only by that name and is no read of the table.
    PseudoRow,
}

/// A column of a binding.
#[derive(Clone, PartialEq)]
pub(super) struct ColumnRef {
    /// The depth of the binding's scope.
    pub scope: usize,
    /// The position of the binding in that scope.
    pub binding: usize,
    pub column: String,
}

impl Binding {
    pub fn of_table(label: &str, table: &Rc<Table>, role: Role, lineage: Lineage, span: Span) -> Self {
        Self { label: label.to_owned(), table: Some(table.clone()), role, lineage, span, ..Self::default() }
    }

    /// The column that a name reaches, as the binding spells it.
    pub fn column(&self, name: &str) -> Option<String> {
        if let Some(columns) = &self.returned_columns {
            return columns.iter().find(|column| column.name == name).map(spelling_of_returned);
        }
        match &self.table {
            Some(table) => table.column(name).map(|column| column.name.clone()),
            None => self.derived_columns.iter().find(|column| column.eq_ignore_ascii_case(name)).cloned(),
        }
    }

    pub fn visible_columns(&self) -> Vec<String> {
        if let Some(columns) = &self.returned_columns {
            return columns.iter().map(spelling_of_returned).collect();
        }
        match &self.table {
            Some(table) => table.visible_columns().map(|column| column.name.clone()).collect(),
            None => self.derived_columns.clone(),
        }
    }

    fn is_reached_by(&self, name: &ColumnName) -> bool {
        match &name.table {
            Some(label) => self.label.eq_ignore_ascii_case(label),
            None => self.role != Role::PseudoRow,
        }
    }
}

/// A value that is none of the source's gets a name that no column of it has.
fn spelling_of_returned(column: &ReturnedColumn) -> String {
    column.source_column.clone().unwrap_or_else(|| format!("rowmill_returned_{}", column.name))
}

impl Scope {
    pub fn of_bindings(bindings: Vec<Binding>) -> Self {
        Self { bindings, ..Self::default() }
    }

    /// The scope in which a trigger finds `NEW` and `OLD`.
    pub fn of_trigger(table: &Rc<Table>, lineage: &Lineage, span: Span) -> Self {
        let binding = |label| Binding::of_table(label, table, Role::PseudoRow, lineage.clone(), span);
        Self::of_bindings(vec![binding("new"), binding("old")])
    }

    /// The scope of a condition on one table.
    pub fn of_row(table: &Rc<Table>, lineage: Lineage, span: Span) -> Self {
        Self::of_bindings(vec![Binding::of_table(&table.name, table, Role::Table, lineage, span)])
    }
}

impl Visitor<'_> {
    /// The depth of the innermost scope, where the outermost has 0.
    pub(super) fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub(super) fn scope(&self) -> &Scope {
        &self.scopes[self.depth()]
    }

    pub(super) fn scope_mut(&mut self) -> &mut Scope {
        let depth = self.depth();
        &mut self.scopes[depth]
    }

    pub(super) fn binding(&self, column: &ColumnRef) -> &Binding {
        &self.scopes[column.scope].bindings[column.binding]
    }

    pub(super) fn resolve(&self, name: &ColumnName) -> Option<ColumnRef> {
        for (depth, scope) in self.scopes.iter().enumerate().rev() {
            let bindings = scope.bindings.iter().enumerate().filter(|(_, binding)| binding.is_reached_by(name));
            let candidates = bindings.filter_map(|(position, binding)| {
                Some(ColumnRef { scope: depth, binding: position, column: binding.column(&name.name)? })
            });
            // A column called `oid` comes before another table's rowid.
            if let Some(best) = candidates.min_by_key(|found| !found.column.eq_ignore_ascii_case(&name.name)) {
                return Some(best);
            }
            if name.table.is_none() && scope.aliases.iter().any(|alias| alias.eq_ignore_ascii_case(&name.name)) {
                return None;
            }
        }
        None
    }

    pub(super) fn use_column(&mut self, column: ColumnRef) {
        for inner in &mut self.scopes[column.scope + 1..] {
            inner.is_correlated = true;
        }
        let scope = &mut self.scopes[column.scope];
        scope.bindings[column.binding].read_columns.insert(column.column.clone());
        scope.used_columns.push(column);
    }

    pub(super) fn use_all_columns(&mut self, scope: usize, binding: usize) {
        for column in self.scopes[scope].bindings[binding].visible_columns() {
            self.use_column(ColumnRef { scope, binding, column });
        }
    }

    /// Uses a column, or else the whole row that a table's name stands for, as PostgreSQL allows.
    pub(super) fn use_name(&mut self, name: &ColumnName) {
        if let Some(column) = self.resolve(name) {
            self.use_column(column);
            return;
        }
        for scope in (0..self.scopes.len()).rev() {
            if let Some(binding) = self.scopes[scope].bindings.iter().position(|binding| binding.label == name.name) {
                self.use_all_columns(scope, binding);
                return;
            }
        }
    }

    pub(super) fn value_of(&self, column: &ColumnRef) -> Option<JoinedValue> {
        self.binding(column).lineage.value_of(&column.column)
    }

    /// Leaves the innermost scope, and lists its reads.
    pub(super) fn leave_scope(&mut self) {
        let Some(scope) = self.scopes.pop() else { return };
        let is_subquery = !self.scopes.is_empty() || !self.expanding.is_empty() || !self.is_job_sql();
        // A subquery that does not depend on the outer row is computed once for the statement.
        if self.is_per_statement && is_subquery && !scope.is_correlated {
            self.found.effects.per_statement_calls.extend(scope.first_random_call);
        }
        for binding in scope.bindings.into_iter().filter(|binding| binding.role != Role::PseudoRow) {
            self.add_read(binding);
        }
    }

    fn add_read(&mut self, binding: Binding) {
        let Some(table) = binding.table else { return };
        let lineage = if binding.role == Role::Chunk {
            let is_returned_rows = binding.returned_columns.is_some();
            let is_source_row = binding.lineage.is_source_row();
            self.access.chunk_uses.push(ChunkUse { span: binding.span, is_source_row, is_returned_rows });
            self.found.effects.chunk_columns.extend(binding.read_columns.iter().cloned());
            Lineage::source_row(&table)
        } else if table.kind != TableKind::Ordinary && binding.read_columns.contains("rank") {
            // The rank of a full-text match depends on every document.
            Lineage::default()
        } else {
            binding.lineage
        };
        for column in &binding.read_columns {
            self.follow_casts_from(&table, column, binding.span);
        }
        self.visit_policies(&table, binding.span);
        let read = Read {
            columns: binding.read_columns,
            kind: if binding.role == Role::Target && self.is_job_sql() { ReadKind::Target } else { self.read_kind },
            label: binding.label,
            joined_on: binding.joined_on,
            depends_on_nulls: binding.depends_on_nulls,
            ..self.whole_read(&table, lineage, binding.span)
        };
        self.read_content_table(&read, 0);
        self.found.effects.reads.push(read);
    }

    /// The conditions of row security are part of every statement that reads the table.
    fn visit_policies(&mut self, table: &Rc<Table>, span: Span) {
        let Some(security) = &table.row_security else { return };
        if self.found.tables_with_policies.contains(table) {
            return;
        }
        self.found.tables_with_policies.push(table.clone());
        let start = self.mark();
        for condition in &security.conditions {
            self.visit_stored_expression(condition, Via::Policy(table.name.clone()), span);
        }
        self.make_decisive(start);
    }

    /// A virtual table may show the rows of another table, under the same rowids.
    fn read_content_table(&mut self, read: &Read, depth: usize) {
        const LONGEST_CHAIN: usize = 4;
        let TableKind::Virtual(Some(name)) = &read.table.kind else { return };
        if depth >= LONGEST_CHAIN {
            return;
        }
        let Some(content) = self.table(&read.table.sibling(name)) else { return };
        let rowid = read.table.rowid.as_ref().and_then(|rowid| read.lineage.value_of(rowid));
        let lineage = self.environment.paths.lineage(&content, content.rowid.clone().zip(rowid));
        let content_read =
            Read { via: read.via.through_view(&read.table), ..self.whole_read(&content, lineage, read.span) };
        self.visit_view(&content, &[], read.span);
        self.read_content_table(&content_read, depth + 1);
        self.found.effects.reads.push(content_read);
    }
}
