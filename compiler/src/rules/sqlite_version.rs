//! What the application's SQLite would compute otherwise than rowmill's must not go into an index.

use crate::catalog::Catalog;
use crate::diagnostic::Diagnostic;
use crate::effects::Effects;

pub fn check(_catalog: &dyn Catalog, _effects: &Effects) -> Option<Diagnostic> {
    None
}
