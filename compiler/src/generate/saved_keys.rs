//! Why a step saves keys before its first change, and what follows from that. [`SavedKeysTable`](super::SavedKeysTable) has the SQL.

use std::collections::BTreeSet;

use super::{KeyedSource, SavedResult};
use crate::catalog::Column;
use crate::catalog::key::Key;

/// Why a step saves keys: for `filter once`, to bring a pipe's groups together, or for a result. With none, it is because the
/// application could move a row in the step's order, so that it would be met twice or not at all.
#[derive(Clone, Default)]
pub struct SavedKeys {
    /// In parentheses.
    pub filter_once: Option<String>,
    /// The columns that make a pipe's groups.
    pub groups: Option<Key>,
    /// Present if the step follows shards. It is the order of the groups, or else of the source, after a hash.
    pub(crate) by_shard: Option<Key>,
    pub result: Option<SavedResult>,
    /// The columns of the source on which it depends that a row is saved, and with which values.
    pub(crate) deciding_columns: BTreeSet<String>,
    /// Whether it is rowmill that has made a `filter once` of the step's `filter`.
    pub(crate) is_filter_rewritten: bool,
}

impl SavedKeys {
    /// Whether the keys only keep each row's place in the step's order, whatever becomes of the row.
    pub fn only_keep_places(&self, source: &KeyedSource) -> bool {
        !self.needs_snapshot(source) && self.groups.is_none()
    }

    /// Whether all the rows must be read at one moment.
    pub fn needs_snapshot(&self, source: &KeyedSource) -> bool {
        self.filter_once.is_some() || self.result.is_some() || source.row_key.is_by_storage()
    }

    /// Present if the saved rows are to be inserted, and so stand for no rows of the source.
    pub fn numbering(&self) -> Option<&Key> {
        self.result.as_ref()?.numbering.as_ref()
    }

    /// The order of the saved rows, if it is none of the source's.
    pub fn own_order(&self) -> Option<&Key> {
        self.by_shard.as_ref().or(self.groups.as_ref()).or(self.numbering())
    }

    /// What a rewrite has had the step save, if anything. A step that has started cannot carry on with something else.
    pub fn saved_by_rewrite(&self) -> Option<String> {
        match &self.result {
            Some(result) => Some(result.text()),
            None if self.is_filter_rewritten => self.filter_once.clone(),
            None => None,
        }
    }

    /// The columns that tell whether a row has changed, or another has taken its place in the storage.
    pub fn digested_columns(&self, source: &KeyedSource) -> Vec<String> {
        let is_by_storage = source.row_key.is_by_storage();
        if self.numbering().is_some() {
            return Vec::new();
        }
        let is_digested = |column: &&Column| {
            if is_by_storage {
                return column.generated_from.is_none();
            }
            self.deciding_columns.contains(&column.name) && source.row_key.names().all(|name| name != column.name)
        };
        source.table.columns.iter().filter(is_digested).map(|column| column.name.clone()).collect()
    }
}
