//! Reads a statement of PostgreSQL's whose `WITH` has entries that change rows.

use super::outliner::{Outlined, Outliner};
use crate::sql::tree::{Cte, WithPart};

const CHANGES: [&str; 3] = ["INSERT", "UPDATE", "DELETE"];

impl Outliner<'_> {
    /// The entries that write, and then the statement itself. There are none if no entry writes.
    pub(super) fn writing_with(&mut self) -> Outlined<Vec<WithPart>> {
        let mut parts = Vec::new();
        if !self.eat("WITH") {
            return Ok(parts);
        }
        // Under RECURSIVE an entry can use a later one, which is not followed.
        let is_recursive = self.eat("RECURSIVE");
        let mut ctes: Vec<Cte> = Vec::new();
        loop {
            let name = self.name()?;
            let columns = self.column_list()?;
            self.expect("AS")?;
            self.eat_any(&["NOT MATERIALIZED", "MATERIALIZED"]);
            if self.nth_is(1, &CHANGES) && !is_recursive {
                self.expect("(")?;
                parts.push(WithPart { name: Some(name), columns, change: self.change(ctes.clone())? });
                self.expect(")")?;
            } else {
                ctes.push(Cte { name, columns, query: self.parenthesised_query()? });
            }
            if !self.eat(",") {
                break;
            }
        }
        if parts.is_empty() {
            return Ok(parts);
        }
        if !self.next_is(&CHANGES) {
            return Err(self.unexpected());
        }
        parts.push(WithPart { name: None, columns: Vec::new(), change: self.change(ctes)? });
        self.expect_end()?;
        Ok(parts)
    }
}
