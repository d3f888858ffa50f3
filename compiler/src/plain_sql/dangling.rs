//! SQLite lets a script drop a table before those that refer to it, or rename it away from under them. Many do, and mend the keys a
//! few statements later. So a script is judged by the keys that still dangle at its end.

use std::collections::BTreeSet;

use crate::base::diagnostic::Diagnostic;
use crate::catalog::Catalog;

/// Each table that refers to one which is not there, with the name of that one.
#[derive(Default)]
pub(super) struct DanglingKeys(BTreeSet<(String, String)>);

impl DanglingKeys {
    pub fn of(catalog: &dyn Catalog) -> Self {
        let mut dangling = BTreeSet::new();
        for child in catalog.tables().iter().filter(|table| table.dialect.can_disable_foreign_keys()) {
            let keys = child.foreign_keys.iter().filter(|key| catalog.table(&child.sibling(&key.parent)).is_none());
            dangling.extend(keys.map(|key| (child.name.clone(), key.parent.clone())));
        }
        Self(dangling)
    }

    /// A warning for each that was not there `before`.
    pub fn warnings(&self, before: &Self) -> Vec<Diagnostic> {
        let warning = |(child, parent): &(String, String)| {
            Diagnostic::warning(format!("the script leaves `{child}` with a foreign key to `{parent}`, which is gone"))
                .help("with foreign keys on, no row can then be added to it; to replace a table, drop it and then rename the new one")
        };
        self.0.difference(&before.0).map(warning).collect()
    }
}
