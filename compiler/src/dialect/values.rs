//! How each engine hands over values, and takes them.

use super::Dialect;

impl Dialect {
    /// Whether true and false are values of their own. Otherwise they are the integers 1 and 0.
    pub fn has_boolean_type(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether a number may be an exact decimal, which can have more digits than a float and has no negative zero.
    pub fn has_exact_decimals(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether a list of values can be one parameter. If not, it goes into a temporary table.
    pub fn has_arrays(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether values arrive as text, whose meaning depends on the type of their column. Otherwise each value has a
    /// type of its own.
    pub fn returns_values_as_text(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }
}
