//! The names that PostgreSQL makes up for constraints and indexes.

use crate::generate::online::own_objects::LONGEST_NAME;

/// Such as `orders_customer_id_fkey`. If that is taken, the label gets a number.
pub(crate) fn default_name(table: &str, columns: &[String], label: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let columns = columns.join("_");
    let mut name = shortened(table, &columns, label);
    let mut number = 0;
    while is_taken(&name) {
        number += 1;
        name = shortened(table, &columns, &format!("{label}{number}"));
    }
    name
}

/// The longer of the two first parts is cut, until the whole fits.
fn shortened(table: &str, columns: &str, label: &str) -> String {
    let room = LONGEST_NAME - label.len() - 1 - usize::from(!columns.is_empty());
    let mut table_length = table.len();
    let mut columns_length = columns.len();
    while table_length + columns_length > room {
        if table_length > columns_length {
            table_length -= 1;
        } else {
            columns_length -= 1;
        }
    }
    let parts = [
        &table[..table.floor_char_boundary(table_length)],
        &columns[..columns.floor_char_boundary(columns_length)],
        label,
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_cut_and_numbered_as_the_server_does() {
        let columns = ["a".to_owned(), "b".to_owned()];
        assert_eq!(default_name("t", &columns, "fkey", |name| name == "t_a_b_fkey"), "t_a_b_fkey1");
        assert_eq!(default_name("t", &[], "pkey", |_| false), "t_pkey");
        assert_eq!(default_name(&"t".repeat(63), &columns, "idx", |_| false), "t".repeat(55) + "_a_b_idx");
    }
}
