//! The values of the parameters in the SQL of logs.

use std::collections::HashMap;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::generate::undo::LoggedTable;

use crate::db::Params;
use crate::records::undo::Entries;

/// `:loN` and `:hiN` for each log, and `:position`. A log that has been given no range has an empty one.
pub struct Ranges(HashMap<String, Value>);

const NONE: Value = Value::Int(0);

impl Ranges {
    pub fn new<'a>(position: i64, ranges: impl IntoIterator<Item = (&'a LoggedTable, &'a Entries)>) -> Self {
        let mut values = HashMap::from([(":position".to_owned(), position.into())]);
        for (logged, entries) in ranges {
            values.insert(format!(":lo{}", logged.number), entries.lo.into());
            values.insert(format!(":hi{}", logged.number), entries.hi.into());
        }
        Self(values)
    }
}

impl Params for Ranges {
    fn get(&self, name: &str) -> Option<&Value> {
        let is_end = name.starts_with(":lo") || name.starts_with(":hi");
        self.0.get(name).or(if is_end { Some(&NONE) } else { None })
    }
}
