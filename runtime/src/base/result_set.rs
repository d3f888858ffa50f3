//! The rows of a query, held in memory.

use rowmill_compiler::base::value::Value;

#[derive(Clone, Debug, Default)]
pub struct ResultSet {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
}
