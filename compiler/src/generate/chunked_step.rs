//! A step that goes through its source in batches, with all the SQL that it runs.

use std::sync::Arc;

use super::undo::Undo;
use super::{
    Aggregate, BatchRows, BatchTable, BoundedSql, ChangeCheck, DeleteTree, Family, JobIndex, KeyedSource, Move,
    PARTIALS, Pipe, RowSearch, SAVED, SavedKeys, SavedKeysTable, SavedResult, TempTable,
};
use crate::catalog::key::Key;

#[derive(Clone)]
pub struct ChunkedStep {
    /// The source, and the order in which it is read.
    pub keyed: KeyedSource,
    /// In parentheses.
    pub filter: Option<String>,
    pub saved_keys: Option<SavedKeys>,
    /// The query of `chunk by`.
    pub chunk_by: Option<String>,
    /// Present if each batch first copies its rows to a temporary table.
    pub batch: Option<BatchTable>,
    /// Absent if a second look at a row might give another answer than the first.
    pub search: Option<RowSearch>,
    pub action: ChunkAction,
    /// Why the result depends on the order of the rows, if it does.
    pub order_reason: Option<String>,
    /// Whether it ends with a search for the rows that the application has moved behind its checkpoints. That is only for
    /// a step that deletes the rows which it acts on.
    pub ends_with_sweep: bool,
    /// The order of the source's storage, if the step may go by that in place of its key.
    pub storage_order: Option<Key>,
    /// Whether each chunk may be confined to one partition of the source.
    pub may_go_by_partition: bool,
    /// Whether each chunk lies in one shard of the source.
    pub follows_shards: bool,
    /// Present if a source row can have children that may go ahead of it.
    pub family: Option<Family>,
    /// A sentence for each way in which rowmill has rewritten the step's SQL, with the reason.
    pub rewrites: Vec<String>,
    /// The indexes without which each batch would read the whole of a table.
    pub job_indexes: Vec<Arc<JobIndex>>,
    /// The same step as one that saves its result first, where that is quicker on some data; and the reverse.
    pub other_form: Option<Arc<ChunkedStep>>,
    /// For such a form of an `UPDATE`, a query that gives a row if the data is of that kind.
    pub suits_if: Option<String>,
}

/// What each batch does with its rows.
#[derive(Clone)]
pub enum ChunkAction {
    Statements(Vec<BoundedSql>),
    Move(Move),
    DeleteWithChildren(Arc<DeleteTree>),
    Aggregate(Aggregate),
    Pipe(Pipe),
    /// That of a rebuild. Its last statement copies the rows, and any before it keep rowmill's own tables.
    Copy(Vec<BoundedSql>),
    /// The source lists the batches of an earlier run, and each is taken back.
    Undo(Arc<Undo>),
}

impl ChunkedStep {
    /// A step that does something with every row of a source, in any order.
    pub(crate) fn new(keyed: KeyedSource, action: ChunkAction) -> Self {
        Self {
            keyed,
            filter: None,
            saved_keys: None,
            chunk_by: None,
            batch: None,
            search: None,
            action,
            order_reason: None,
            ends_with_sweep: false,
            storage_order: None,
            may_go_by_partition: false,
            follows_shards: false,
            family: None,
            rewrites: Vec::new(),
            job_indexes: Vec::new(),
            other_form: None,
            suits_if: None,
        }
    }

    /// The order in which chunks and batches are cut.
    pub fn order(&self) -> &Key {
        self.own_order().unwrap_or(&self.keyed.key)
    }

    /// The same, if it is no order of the source.
    pub fn own_order(&self) -> Option<&Key> {
        self.saved_keys.as_ref()?.own_order()
    }

    pub fn saved_result(&self) -> Option<&SavedResult> {
        self.saved_keys.as_ref()?.result.as_ref()
    }

    /// Whether its batches insert saved rows, and never look at the source.
    pub fn inserts_saved_rows(&self) -> bool {
        self.saved_result().is_some_and(|result| result.numbering.is_some())
    }

    pub fn as_undo(&self) -> Option<&Undo> {
        match &self.action {
            ChunkAction::Undo(undo) => Some(undo),
            _ => None,
        }
    }

    /// The temporary table that lists a batch's rows, where they were found beforehand.
    pub fn keys_table(&self) -> TempTable {
        self.saved_result().map_or_else(|| self.keyed.keys_table(), |result| result.keys_table(&self.keyed))
    }

    /// The table of its saved keys under some name, if it has one. `digested_columns` may be older than the step's SQL.
    pub fn saved_table(&self, name: &str, digested_columns: Vec<String>) -> Option<SavedKeysTable<'_>> {
        let check = if self.locks_saved_rows() { ChangeCheck::Digest(digested_columns) } else { ChangeCheck::None };
        Some(SavedKeysTable::new(self.saved_keys.as_ref()?, &self.keyed, name, check))
    }

    /// The same for keys that are yet to be saved, as the compiled SQL names it.
    pub fn new_saved_table(&self) -> Option<SavedKeysTable<'_>> {
        self.saved_table(SAVED, self.saved_keys.as_ref()?.digested_columns(&self.keyed))
    }

    /// Makes the step its [`other_form`](Self::other_form), if it has one.
    pub fn take_other_form(&mut self) {
        if let Some(other) = self.other_form.take() {
            *self = Self { other_form: Some(Arc::new(self.clone())), ..Self::clone(&other) };
        }
    }

    /// The step as it runs in its [`storage_order`](Self::storage_order).
    pub fn in_storage_order(&self) -> Option<Self> {
        let keyed = self.keyed.in_order_of(self.storage_order.as_ref()?);
        let mut step = Self { keyed, ends_with_sweep: true, ..self.clone() };
        if let Some(search) = &mut step.search {
            search.bounds_on_key.clear();
        }
        Some(step)
    }

    /// The step as it carries on, if it has started in some `order`, and has or has not saved keys for that.
    pub fn as_started(&self, order: &str, has_saved_keys: bool) -> Self {
        if let Some(step) = self.in_storage_order().filter(|step| step.order().to_string() == order) {
            return step;
        }
        let mut step = self.clone();
        step.saved_keys.take_if(|saved| !has_saved_keys && saved.only_keep_places(&self.keyed));
        step
    }

    /// The search by which batches can leave rows out.
    pub fn narrowing_search(&self) -> Option<&RowSearch> {
        self.search.as_ref().filter(|search| search.has_condition && self.saved_keys.is_none())
    }

    /// The same, if workers may also walk ahead of the writer with it. Only one that locks the whole database gains by
    /// that, and only if it would read the rows under its lock.
    pub fn search_ahead(&self) -> Option<&RowSearch> {
        let reads_under_lock = !matches!(self.action, ChunkAction::Aggregate(_) | ChunkAction::Pipe(_));
        self.narrowing_search().filter(|_| reads_under_lock && self.keyed.key.dialect.writer_locks_database())
    }

    /// The temporary tables that each batch fills, but for that of its keys.
    pub fn batch_tables(&self) -> Vec<&TempTable> {
        let mut tables = Vec::from_iter(self.batch.iter().map(|batch| &batch.rows.table));
        if let ChunkAction::DeleteWithChildren(tree) = &self.action {
            tables.extend(tree.temp_tables());
        }
        tables
    }

    /// The columns that make a pipe's groups.
    pub fn groups(&self) -> Option<&Key> {
        self.saved_keys.as_ref()?.groups.as_ref()
    }

    /// In parentheses.
    pub fn filter_once(&self) -> Option<&str> {
        self.saved_keys.as_ref()?.filter_once.as_deref()
    }

    /// `filter once` and `filter` together, for a look at the source before anything has changed.
    pub fn both_filters(&self) -> Option<String> {
        match (self.filter_once(), &self.filter) {
            (Some(once), Some(filter)) => Some(format!("{once} AND {filter}")),
            (Some(once), None) => Some(once.to_owned()),
            (None, filter) => filter.clone(),
        }
    }

    /// Whether each batch checks that its saved rows have not changed, and locks them.
    pub fn locks_saved_rows(&self) -> bool {
        self.saved_keys.as_ref().is_some_and(|saved| !saved.only_keep_places(&self.keyed)) && !self.inserts_saved_rows()
    }

    /// Whether a batch keeps other writers off its rows of the source before it changes any.
    pub fn locks_rows(&self) -> bool {
        self.locks_saved_rows() || self.batch.as_ref().is_some_and(|batch| batch.locks_rows)
    }

    /// What a batch starts with if it must keep other writers off its rows, and may not lock them one by one. The mode
    /// also keeps new rows from referring to them.
    pub fn table_lock(&self) -> Option<String> {
        let table = &self.keyed.table;
        if self.locks_rows() && table.is_delete_only {
            Some(format!("LOCK TABLE {} IN EXCLUSIVE MODE", table.sql()))
        } else {
            None
        }
    }

    /// What one batch runs on the database, in order. For a pipe, that is up to the program.
    pub fn statements(&self, rows: BatchRows) -> Vec<String> {
        let fill = |sql: &BoundedSql| self.keyed.fill(sql, rows);
        let mut statements = Vec::new();
        if let Some(batch) = &self.batch {
            statements.push(fill(&batch.fill));
        }
        match &self.action {
            ChunkAction::Statements(own) | ChunkAction::Copy(own) => statements.extend(own.iter().map(fill)),
            ChunkAction::Move(action) => statements.extend(action.batch_statements()),
            ChunkAction::DeleteWithChildren(tree) => statements.extend(tree.statements()),
            ChunkAction::Aggregate(aggregate) => {
                statements.push(Aggregate::insert_partials(PARTIALS, &fill(&aggregate.partial)));
                statements.extend(aggregate.deletes.iter().map(fill));
            }
            ChunkAction::Pipe(pipe) => statements.push(fill(&pipe.read)),
            ChunkAction::Undo(undo) => {
                let tables: Vec<_> = undo.tables.iter().collect();
                statements.extend(Undo::statements(&tables).into_iter().map(|(_, sql)| sql));
            }
        }
        statements
    }

    pub fn pipe(&self) -> Option<&Pipe> {
        match &self.action {
            ChunkAction::Pipe(pipe) => Some(pipe),
            _ => None,
        }
    }

    pub fn as_move(&self) -> Option<&Move> {
        match &self.action {
            ChunkAction::Move(action) => Some(action),
            _ => None,
        }
    }
}
