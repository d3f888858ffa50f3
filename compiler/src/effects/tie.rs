//! Which source row a row of any table belongs to.
//!
//! An order line is tied to its order because `line.order_id` equals a unique key of the order. Two accesses with
//! the same tie, made for different source rows, can never meet, so it does not matter how batches fall.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{NewValue, Write, WriteKind};
use crate::catalog::{Affinity, Column, Table};

/// Past this many links a row counts as tied to nothing, which bounds the work in a densely linked schema.
const LONGEST_PATH: usize = 5;

/// A path of equalities from the source row at hand. No links is that row itself.
#[derive(Clone, Debug, PartialEq)]
struct JoinPath {
    table: Rc<Table>,
    /// For each link, the table reached, and each unique column of the row before with the column that equals it.
    links: Vec<(String, Vec<(String, String)>)>,
}

/// The value of a column of a tied row.
#[derive(Clone, Debug, PartialEq)]
pub struct JoinedValue {
    owner: JoinPath,
    column: String,
}

/// What is known of the rows that one access reaches.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lineage {
    ties: Vec<JoinPath>,
    values: BTreeMap<String, JoinedValue>,
}

/// Makes rows. It knows which columns the step changes, as those tie nothing.
#[derive(Default)]
pub struct PathFinder {
    unstable: Vec<(Rc<Table>, String)>,
}

impl JoinedValue {
    fn definition(&self) -> Option<&Column> {
        self.owner.table.column(&self.column)
    }

    /// Whether two values that differ in their own column still differ when they are compared in `other`.
    fn stays_distinct_in(&self, other: &Column) -> bool {
        self.definition().is_some_and(|own| {
            let is_rowid = self.owner.table.rowid.as_ref() == Some(&own.name);
            let converts_alike =
                own.affinity.is_numeric() || other.affinity == own.affinity || other.affinity == Affinity::Blob;
            is_rowid || (converts_alike && (other.collation.is_none() || other.collation == own.collation))
        })
    }

    pub fn source_column(&self) -> Option<&str> {
        self.owner.links.is_empty().then_some(&self.column)
    }

    /// Whether rows that agree in all these values belong to one source row.
    pub fn single_out(symbols: &[JoinedValue]) -> bool {
        symbols.iter().any(|JoinedValue { owner, .. }| {
            let is_there = |name: &String| {
                let never_null = owner.table.column(name).is_some_and(|column| column.not_null);
                never_null && symbols.iter().any(|symbol| symbol.owner == *owner && symbol.column == *name)
            };
            owner.table.unique_keys().iter().any(|key| key.iter().all(is_there))
        })
    }
}

impl Lineage {
    /// The source row at hand.
    pub fn at_hand(source: &Rc<Table>) -> Self {
        Self { ties: vec![JoinPath { table: source.clone(), links: Vec::new() }], values: BTreeMap::new() }
    }

    pub fn is_source_row(&self) -> bool {
        self.ties.iter().any(|tie| tie.links.is_empty())
    }

    pub fn is_joined(&self) -> bool {
        !self.ties.is_empty()
    }

    pub fn shares_path(&self, other: &Lineage) -> bool {
        self.ties.iter().any(|tie| other.ties.contains(tie))
    }

    pub fn symbol(&self, column: &str) -> Option<JoinedValue> {
        let own = || Some(JoinedValue { owner: self.ties.first()?.clone(), column: column.to_owned() });
        self.values.get(column).cloned().or_else(own)
    }

    /// Whether both are one and the same row of a table.
    pub fn is_same(&self, other: &Lineage, table: &Table) -> bool {
        let agree = |column: &String| self.symbol(column).is_some_and(|own| Some(own) == other.symbol(column));
        table.unique_keys().iter().any(|key| key.iter().all(agree))
    }

    pub fn may_be_null(&self, column: &str) -> bool {
        !self.values.get(column).and_then(JoinedValue::definition).is_some_and(|column| column.not_null)
    }
}

impl PathFinder {
    pub fn without(writes: &[Write]) -> Self {
        let mut unstable = Vec::new();
        for write in writes {
            if let WriteKind::Update(columns) = &write.kind {
                // A link that is set to NULL ends; it does not pass to another row.
                let moved = columns.iter().filter(|(_, value)| *value != NewValue::Null);
                unstable.extend(moved.map(|(name, _)| (write.table.clone(), name.clone())));
            }
        }
        Self { unstable }
    }

    fn is_stable(&self, table: &Table, column: &str) -> bool {
        !self.unstable.iter().any(|(changed, name)| changed.overlaps(table) && name == column)
    }

    /// The rows of a table whose columns have these values.
    pub fn row(&self, table: &Rc<Table>, values: impl IntoIterator<Item = (String, JoinedValue)>) -> Lineage {
        let mut row = Lineage::default();
        for (column, symbol) in values {
            self.learn(&mut row, table, &column, symbol);
        }
        row
    }

    /// Adds that a column equals a value, and says whether that is news.
    pub fn learn(&self, row: &mut Lineage, table: &Rc<Table>, column: &str, symbol: JoinedValue) -> bool {
        let sound = table.column(column).is_some_and(|column| symbol.stays_distinct_in(column))
            && self.is_stable(&symbol.owner.table, &symbol.column);
        if !sound || row.is_source_row() || row.values.contains_key(column) {
            return false;
        }
        let owner = symbol.owner.clone();
        row.values.insert(column.to_owned(), symbol);
        for key in owner.table.unique_keys() {
            let equal_to = |unique: String| {
                let (own, _) = row.values.iter().find(|(_, value)| value.owner == owner && value.column == unique)?;
                self.is_stable(table, own).then(|| (unique, own.clone()))
            };
            let Some(pairs) = key.into_iter().map(equal_to).collect::<Option<Vec<_>>>() else { continue };
            let mut tie = JoinPath { table: table.clone(), links: owner.links.clone() };
            let same_row = owner.table == *table && pairs.iter().all(|(theirs, own)| theirs == own);
            if !same_row {
                tie.links.push((table.sql().to_lowercase(), pairs));
            }
            if tie.links.len() <= LONGEST_PATH && !row.ties.contains(&tie) {
                row.ties.push(tie);
            }
        }
        row.ties.sort_by_key(|tie| tie.links.len());
        true
    }
}
