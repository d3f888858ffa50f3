//! How each engine names, stores and sorts what is in its catalog.

use super::Dialect;

impl Dialect {
    /// The schema that SQL and messages leave out of a table's name. What a bare name reaches on PostgreSQL depends on
    /// the search path, so the schema is always written there.
    pub(crate) fn implied_schema(self) -> Option<&'static str> {
        match self {
            Self::Sqlite => Some("main"),
            Self::Postgres => None,
        }
    }

    /// The collation of a column that names none.
    pub(crate) fn default_collation(self) -> &'static str {
        match self {
            Self::Sqlite => "BINARY",
            Self::Postgres => "default",
        }
    }

    /// Whether NULL comes after every value in an ascending index.
    pub(crate) fn sorts_nulls_last(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether a declared type is a real type, which a value can be cast to. If not, it only gives the column an
    /// affinity.
    pub(crate) fn enforces_column_types(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether the text of a date or a time in a result depends on the session's settings.
    pub(crate) fn time_text_depends_on_session(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether every row has a `ctid`, which tells where it is stored.
    pub(crate) fn has_row_positions(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether `INDEXED BY` and `NOT INDEXED` can tell the planner which index to use.
    pub(crate) fn accepts_index_hints(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether rowmill has its own copy of the engine, which may be of another version than the application's.
    pub(crate) fn is_embedded(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }
}
