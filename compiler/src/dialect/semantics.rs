//! What a statement does on each engine, as far as the analysis and the rules depend on it.

use super::Dialect;

impl Dialect {
    /// Whether a schema other than the main one is a file of its own, which commits separately.
    pub(crate) fn schemas_are_files(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether the catalog is a private copy of the schema, on which a job's DDL can be replayed. Trying DDL on a
    /// server's real schema would lock the application out.
    pub(crate) fn can_replay_ddl(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether the engine can compile any statement without running it, and not only queries and changes of rows.
    pub(crate) fn compiles_every_statement(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether a connection can turn the enforcement of foreign keys off.
    pub(crate) fn can_disable_foreign_keys(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether `DROP TABLE` accepts a table that others refer to, and first deletes its rows under their foreign keys.
    pub(crate) fn drop_table_deletes_rows(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether settings are changed with `SET`, and not with `PRAGMA`.
    pub(crate) fn has_set_statement(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether DDL can run `CONCURRENTLY`, which no transaction can hold.
    pub(crate) fn has_concurrent_ddl(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether a table can be a partition or a child table of another.
    pub(crate) fn has_table_inheritance(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether `::` casts a value.
    pub(crate) fn casts_with_double_colon(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether `DEFAULT` in a row of `VALUES` stands for the column's default.
    pub(crate) fn has_default_in_values(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether the schema holds functions, which calls, operators, casts and triggers can run.
    pub(crate) fn has_stored_functions(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether a write to a plain view goes on to the table behind it, with no trigger to say how.
    pub(crate) fn writes_through_views(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether `AFTER` triggers run once the statement has changed all its rows, and not after each row.
    pub(crate) fn after_triggers_see_whole_statement(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether a statement goes through rows in the order of their table, so that batches have an order to keep.
    pub(crate) fn visits_rows_in_table_order(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether a string such as `'now'` is read by the real clock wherever a date or a time is expected.
    pub(crate) fn reads_strings_as_times(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether a column's collation carries through functions and operators.
    pub(crate) fn propagates_collations(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether JSON is text with a mark that JSON functions heed, and that is lost when the value is stored.
    pub(crate) fn marks_json_text(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether a grouped query may select a column that is neither grouped nor aggregated.
    pub(crate) fn allows_ungrouped_columns(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether a name that is no column can never be taken for a string, as `"text"` can be on SQLite.
    pub(crate) fn rejects_unknown_names(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether a statement's plan follows from its text and the schema, down to the order in which its terms are
    /// tested. Otherwise the plan depends on the data.
    pub(crate) fn plan_follows_text(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether a write locks the whole database, so that it pays to find a batch's rows before writing.
    pub(crate) fn writer_locks_database(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }
}
