//! The names of a script's job and steps.

use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use crate::dialect::Dialect;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::{Sql, mentions};

const LONGEST_WORD: usize = 40;
/// Prisma, Diesel and others give each migration a folder, and every file in it one of these names.
const COMMON_FILE_NAMES: [&str; 3] = ["migration", "up", "down"];

pub fn of_file(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let path = std::path::absolute(path).unwrap_or_default();
    match path.parent().and_then(Path::file_name) {
        Some(folder) if COMMON_FILE_NAMES.contains(&&*stem) => as_name(&format!("{}_{stem}", folder.to_string_lossy())),
        _ => as_name(&stem),
    }
}

/// It is the same for the same tokens, whatever the spaces and comments between them.
pub fn of_command(dialect: Dialect, text: &str) -> String {
    let sql = Sql::generated(dialect, text, Default::default());
    let start = sql.statements().first().map(of_statement).unwrap_or_default();
    format!("{start}_{:012x}", digest(&sql.trimmed()) >> 16)
}

pub fn is_valid(name: &str) -> bool {
    as_name(name) == name
}

pub(super) fn digest(sql: &Sql) -> u64 {
    xxh3_64(sql.tokens().iter().map(|token| token.text).collect::<Vec<_>>().join(" ").as_bytes())
}

/// Such as `update_users` or `create_index_users`.
pub(super) fn of_statement(sql: &Sql) -> String {
    let tokens = sql.tokens();
    let targets = mentions::targets(sql.dialect, &tokens);
    let object = tokens.iter().take(5).find(|token| token.is_any(&["INDEX", "TRIGGER"])).map(|token| token.text);
    let words = match ddl::classify(sql) {
        StatementKind::CreateTable(table, _)
        | StatementKind::DropTable(table)
        | StatementKind::RenameTable(table, _)
        | StatementKind::Schema(Some(table)) => [object.map(str::to_owned), Some(table.name)],
        StatementKind::Schema(None) => [
            None,
            tokens.iter().skip(1).find(|token| !token.is_any(&["OR", "REPLACE"])).map(|token| token.text.to_owned()),
        ],
        StatementKind::Pragma(name) => [None, Some(name)],
        _ => [None, targets.into_iter().next().map(|target| target.table.name)],
    };
    let verb =
        tokens.iter().find(|token| tokens[0].is("WITH") && token.is_any(&["INSERT", "UPDATE", "DELETE", "MERGE"]));
    joined([verb.unwrap_or(&tokens[0]).text.to_owned()].into_iter().chain(words.into_iter().flatten()))
}

pub(super) fn of_copy(table: &str) -> String {
    joined(["copy", table].map(str::to_owned))
}

/// Hyphens are kept for the numbers that tell steps of one name apart.
fn joined(words: impl IntoIterator<Item = String>) -> String {
    let short: Vec<String> =
        words.into_iter().map(|word| word.to_lowercase().chars().take(LONGEST_WORD).collect()).collect();
    as_name(&short.join("_").replace('-', "_"))
}

/// The text with `_` for whatever the name of a job or a step cannot hold.
fn as_name(text: &str) -> String {
    let word = |piece: &str| {
        let word: String = piece.chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
        if word.is_empty() { "_".to_owned() } else { word }
    };
    text.split('-').map(word).collect::<Vec<_>>().join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_every_migration_has_is_named_with_its_folder() {
        assert_eq!(of_file("db/0042_split names.up.sql".as_ref()), "0042_split_names_up");
        assert_eq!(of_file("2024-01-31-add_tags/up.sql".as_ref()), "2024-01-31-add_tags_up");
    }

    #[test]
    fn a_command_keeps_its_name_whatever_its_layout() {
        let name = |text| of_command(Dialect::Sqlite, text);
        assert!(name("DELETE FROM \"a-b\" WHERE x = 1").starts_with("delete_a_b_"));
        assert_eq!(name("DELETE FROM t WHERE x = 1"), name("-- old\nDELETE  FROM t\nWHERE x=1;"));
        assert_ne!(name("DELETE FROM t WHERE x = 1"), name("DELETE FROM t WHERE x = 2"));
    }
}
