//! Each test lists the effects of one statement in a step whose source is `orders`, for every dialect that has them.

use super::*;
use crate::catalog::memory::MemoryCatalog;
use crate::dialect::Dialect;
use crate::sql::{TableName, outline};
use crate::test_job::{DIALECTS, SHOP, trigger_ddl};

const LINES: &str = "CREATE TABLE lines (id INTEGER PRIMARY KEY, order_id INTEGER, cents INTEGER)";

/// `ddl` adds to the schema.
fn effects(dialect: Dialect, ddl: &str, statement: &str) -> Effects {
    let catalog = MemoryCatalog::new(dialect, &format!("{SHOP}{ddl}"));
    let source = catalog.table(&TableName::bare("orders")).unwrap();
    let sql = Sql::generated(dialect, statement, Span::default());
    let statements = &[OutlinedStatement { outline: outline::statement(&sql, sql.whole()).unwrap(), sql, part: None }];
    let step = StepSql {
        source: &source,
        filter: None,
        filter_once: None,
        statements,
        foreign_keys: true,
        deletes_children: false,
    };
    Effects::of_step(&catalog, &step)
}

/// Which rows an access reaches, in a word.
fn rows(lineage: &Lineage) -> &'static str {
    if lineage.is_source_row() {
        "own"
    } else if lineage.is_joined() {
        "joined"
    } else {
        "any"
    }
}

/// Each read as `rows table(columns) route`, in alphabetical order and without the checks of unique keys.
fn reads(effects: &Effects) -> Vec<String> {
    let describe = |read: &Read| {
        let columns: Vec<_> = read.columns.iter().map(String::as_str).collect();
        format!("{} {}({}){}", rows(&read.lineage), read.table.name, columns.join(", "), read.via)
    };
    let reads = effects.reads.iter().filter(|read| !matches!(read.kind, ReadKind::UniqueCheck { .. }));
    let mut reads: Vec<_> = reads.map(describe).collect();
    reads.sort();
    reads
}

/// Each write as `verb rows table route`, in the order in which they are found.
fn writes(effects: &Effects) -> Vec<String> {
    let describe = |write: &Write| {
        let verb = match &write.kind {
            WriteKind::Insert { .. } => "insert".to_owned(),
            WriteKind::Update(changes) => {
                let columns: Vec<_> = changes.iter().map(|change| change.column.as_str()).collect();
                format!("update {} of", columns.join(", "))
            }
            WriteKind::Delete => "delete".to_owned(),
        };
        format!("{verb} {} {}{}", rows(&write.lineage), write.table.name, write.via)
    };
    effects.writes.iter().map(describe).collect()
}

#[test]
fn a_name_is_read_from_the_innermost_table_that_has_it() {
    for dialect in DIALECTS {
        let found = effects(dialect, "", "UPDATE orders SET cents = (SELECT max(cents) + placed FROM totals)");
        assert_eq!(reads(&found), ["any totals(cents)", "own orders(placed)"]);
        assert_eq!(writes(&found), ["update cents of own orders"]);
    }
}

#[test]
fn an_update_says_what_kind_of_value_each_column_gets() {
    for dialect in DIALECTS {
        let found =
            effects(dialect, "", "UPDATE orders SET customer_id = NULL, cents = cents + 1, placed = 7, id = cents");
        let values: Vec<_> = found.writes[0].kind.changes().iter().map(|change| change.value.clone()).collect();
        assert_eq!(values, [NewValue::Null, NewValue::Incremented, NewValue::Constant("7".into()), NewValue::Unknown]);
    }
}

#[test]
fn a_generated_column_changes_with_its_inputs() {
    let ddl = "CREATE TABLE prices (cents INTEGER, euros INTEGER GENERATED ALWAYS AS (cents / 100) STORED)";
    for dialect in DIALECTS {
        assert_eq!(
            writes(&effects(dialect, ddl, "UPDATE prices SET cents = 0")),
            ["update cents, euros of any prices"]
        );
    }
}

#[test]
fn only_a_unique_key_of_the_source_makes_a_join_path() {
    for dialect in DIALECTS {
        let delete_by = |column| {
            let statement = format!("DELETE FROM lines WHERE order_id IN (SELECT {column} FROM rowmill_batch)");
            writes(&effects(dialect, LINES, &statement))
        };
        assert_eq!(delete_by("id"), ["delete joined lines"]);
        assert_eq!(delete_by("customer_id"), ["delete any lines"]);
    }
}

#[test]
fn a_join_path_goes_on_through_other_tables() {
    let query = "SELECT 1 FROM orders o JOIN lines l ON l.order_id = o.id JOIN totals t ON t.customer_id = l.id";
    for dialect in DIALECTS {
        let expected = ["joined lines(id, order_id)", "joined totals(customer_id)", "own orders(id)"];
        assert_eq!(reads(&effects(dialect, LINES, query)), expected);
    }
}

#[test]
fn a_column_that_the_step_changes_joins_nothing() {
    for dialect in DIALECTS {
        let set = |assignment| {
            let statement = format!("UPDATE lines SET {assignment} WHERE order_id IN (SELECT id FROM rowmill_batch)");
            writes(&effects(dialect, LINES, &statement))
        };
        assert_eq!(set("order_id = 1"), ["update order_id of any lines"]);
        assert_eq!(set("order_id = NULL"), ["update order_id of joined lines"]);
    }
}

#[test]
fn a_trigger_is_followed_only_where_it_fires() {
    for dialect in DIALECTS {
        let body = "DELETE FROM lines WHERE order_id = NEW.id;";
        let ddl = format!("{LINES}; {}", trigger_ddl(dialect, "UPDATE OF cents ON orders", body));
        assert_eq!(
            writes(&effects(dialect, &ddl, "UPDATE orders SET cents = 0")),
            ["update cents of own orders", "delete joined lines through trigger `fire`"]
        );
        assert_eq!(writes(&effects(dialect, &ddl, "UPDATE orders SET placed = 0")), ["update placed of own orders"]);
    }
}

#[test]
fn a_before_trigger_changes_the_row_that_fired_it() {
    let ddl =
        "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.placed := 1; RETURN NEW; END $$;
        CREATE TRIGGER stamp BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION stamp()";
    assert_eq!(
        writes(&effects(Dialect::Postgres, ddl, "UPDATE orders SET cents = 0")),
        ["update cents of own orders", "update placed of own orders through trigger `stamp`"]
    );
}

#[test]
fn a_delete_cascades_through_each_foreign_key_that_has_an_action() {
    let ddl = "CREATE TABLE lines (id INTEGER PRIMARY KEY, order_id INTEGER REFERENCES orders ON DELETE CASCADE);
        CREATE TABLE notes (line_id INTEGER REFERENCES lines ON DELETE SET NULL);
        CREATE TABLE refunds (order_id INTEGER REFERENCES orders)";
    for dialect in DIALECTS {
        let expected = [
            "delete own orders",
            "delete joined lines through a foreign key",
            "update line_id of joined notes through a foreign key",
        ];
        assert_eq!(writes(&effects(dialect, ddl, "DELETE FROM orders")), expected);
    }
}

#[test]
fn replace_deletes_the_row_that_it_conflicts_with() {
    let found = effects(Dialect::Sqlite, "", "INSERT OR REPLACE INTO archive (id) SELECT customer_id FROM orders");
    assert_eq!(writes(&found), ["delete any archive through REPLACE", "insert any archive"]);
}

#[test]
fn a_view_is_read_for_the_rows_that_matter() {
    let ddl = format!("{LINES}; CREATE VIEW free AS SELECT order_id FROM lines WHERE cents = 0");
    for dialect in DIALECTS {
        let found = effects(dialect, &ddl, "DELETE FROM orders WHERE id IN (SELECT order_id FROM free)");
        let expected = ["joined free(order_id)", "joined lines(cents, order_id) through `free`", "own orders(id)"];
        assert_eq!(reads(&found), expected);
    }
}

#[test]
fn only_postgres_passes_a_write_to_a_view_on() {
    let ddl = "CREATE VIEW old AS SELECT * FROM archive";
    assert_eq!(writes(&effects(Dialect::Sqlite, ddl, "DELETE FROM old")), ["delete any old"]);
    assert_eq!(
        writes(&effects(Dialect::Postgres, ddl, "DELETE FROM old")),
        ["delete any old", "delete any archive through `old`"]
    );
}

#[test]
fn a_function_is_followed_into_those_that_it_calls() {
    let ddl =
        "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM totals; SELECT max(spent) FROM customers';
        CREATE FUNCTION tidy() RETURNS int LANGUAGE sql AS 'SELECT wipe()'";
    let found = effects(Dialect::Postgres, ddl, "UPDATE orders SET cents = tidy()");
    assert_eq!(writes(&found), ["delete any totals through `tidy()`", "update cents of own orders"]);
    assert!(reads(&found).contains(&"any customers(spent) through `tidy()`".to_owned()));
    assert_eq!(found.writing_calls.len(), 1);
}

#[test]
fn a_function_that_cannot_be_read_is_trusted_as_far_as_it_is_declared() {
    let impact = |volatility| {
        let ddl = format!("CREATE FUNCTION rate() RETURNS int LANGUAGE c {volatility} AS 'rate'");
        let found = effects(Dialect::Postgres, &ddl, "UPDATE orders SET cents = rate()");
        found.opaque_code.first().map(|code| code.impact)
    };
    assert_eq!(impact("IMMUTABLE"), None);
    assert_eq!(impact("STABLE"), Some(Impact::ReadsAnyTable));
    assert_eq!(impact("VOLATILE"), Some(Impact::Anything));
}

#[test]
fn a_random_call_in_an_uncorrelated_subquery_has_one_value_for_the_statement() {
    for dialect in DIALECTS {
        let per_statement_calls =
            |value| effects(dialect, "", &format!("UPDATE orders SET cents = {value}")).per_statement_calls.len();
        assert_eq!(per_statement_calls("(SELECT random())"), 1);
        assert_eq!(per_statement_calls("(SELECT random() + placed)"), 0);
    }
}
