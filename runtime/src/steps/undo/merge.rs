//! Works out one change for each row from a transaction's entries, which may be in any order. A trigger's change to a row
//! can be logged before the change that has fired it.

use std::collections::{HashMap, VecDeque};

/// An entry, with the digest of its row before the change and after.
#[derive(Clone, Copy)]
pub struct Change {
    pub id: i64,
    pub old: Option<u64>,
    pub new: Option<u64>,
}

/// Gives each entry that must go or change. One that changes comes with the entry whose new values it is to take.
pub fn merge(changes: &[Change]) -> Vec<(i64, Option<i64>)> {
    // A row's first change is from values that no other change has left.
    let mut surplus: HashMap<u64, i64> = HashMap::new();
    for change in changes {
        for (digest, count) in [(change.old, 1), (change.new, -1)] {
            if let Some(digest) = digest {
                *surplus.entry(digest).or_default() += count;
            }
        }
    }
    let mut firsts = Vec::new();
    let mut later: HashMap<u64, VecDeque<&Change>> = HashMap::new();
    for change in changes {
        match change.old.map(|old| (old, surplus.entry(old).or_default())) {
            Some((old, ..=0)) => later.entry(old).or_default().push_back(change),
            Some((_, count)) => {
                *count -= 1;
                firsts.push(change);
            }
            None => firsts.push(change),
        }
    }
    // None of the later changes stays. Those that follow no first one lead back to where they began.
    let mut merged: Vec<_> = later.values().flatten().map(|change| (change.id, None)).collect();
    for first in firsts {
        let mut last = first;
        while let Some(next) = last.new.and_then(|new| later.get_mut(&new)?.pop_front()) {
            last = next;
        }
        if first.old == last.new {
            merged.push((first.id, None));
        } else if first.id != last.id {
            merged.push((first.id, Some(last.id)));
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ids count from 1, and the digest 0 stands for no row.
    fn merged(changes: &[(u64, u64)]) -> Vec<(i64, Option<i64>)> {
        let row = |digest: u64| if digest == 0 { None } else { Some(digest) };
        let changes: Vec<_> =
            (1..).zip(changes).map(|(id, (old, new))| Change { id, old: row(*old), new: row(*new) }).collect();
        let mut merged = merge(&changes);
        merged.sort_unstable();
        merged
    }

    #[test]
    fn changes_to_one_row_become_one_in_any_order() {
        assert_eq!(merged(&[(5, 6), (7, 8), (6, 0)]), [(1, Some(3)), (3, None)]);
        assert_eq!(merged(&[(6, 7), (0, 6)]), [(1, None), (2, Some(1))]);
    }

    #[test]
    fn changes_that_cancel_leave_nothing() {
        assert_eq!(merged(&[(5, 6), (6, 5)]), [(1, None), (2, None)]);
        assert_eq!(merged(&[(5, 0), (0, 5)]), [(1, None), (2, None)]);
    }

    #[test]
    fn equal_rows_keep_an_entry_each() {
        assert_eq!(merged(&[(5, 0), (5, 0), (0, 6), (0, 6)]), []);
    }
}
