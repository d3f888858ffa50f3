//! Lists of values as SQL.

use rowmill_compiler::dialect::Dialect;

/// As a literal of the type `text[]`.
pub fn text_array<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| Dialect::Postgres.string(item.as_ref())).collect();
    format!("ARRAY[{}]::text[]", items.join(", "))
}

/// The text of an array whose items need no quotes, such as numbers and the names of settings.
pub fn plain_array(items: &[String]) -> String {
    format!("{{{}}}", items.join(","))
}
