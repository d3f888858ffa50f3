//! A column of a table, and how it stores and compares its values.

use crate::dialect::Dialect;

#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: String,
    pub declared_type: String,
    pub affinity: Affinity,
    /// Absent for the default collation. SQLite's are in upper case.
    pub collation: Option<String>,
    /// The schema of that collation, if the search path does not reach it.
    pub collation_schema: Option<String>,
    pub not_null: bool,
    /// Whether its type is one of PostgreSQL's row types.
    pub is_composite: bool,
    /// Whether its type is one of PostgreSQL's for dates and times, or a domain over one.
    pub is_time: bool,
    /// Whether `SELECT *` leaves it out.
    pub hidden: bool,
    pub has_default: bool,
    /// Its default, on an engine where that may call a function of the user's.
    pub default_sql: Option<String>,
    /// Whether its default is the next number of a sequence.
    pub is_sequential: bool,
    /// Whether it is `GENERATED ALWAYS AS IDENTITY`, which an update can only set to the next number.
    pub is_always_identity: bool,
    /// For a generated column, the names in its expression.
    pub generated_from: Option<Vec<String>>,
    /// Whether Citus places a row by its hash.
    pub is_distribution_column: bool,
    /// The operators by which its type sorts, if a bare `<` or `=` would not reach them.
    pub operators: Option<Box<Operators>>,
}

impl Column {
    /// The SQL for one of `<`, `<=`, `=`, `>=` and `>`, as an index on the column compares.
    pub(crate) fn operator<'a>(&'a self, symbol: &'a str) -> &'a str {
        match (&self.operators, symbol) {
            (Some(operators), "<") => &operators.less,
            (Some(operators), "<=") => &operators.less_or_equal,
            (Some(operators), "=") => &operators.equal,
            (Some(operators), ">=") => &operators.greater_or_equal,
            (Some(operators), ">") => &operators.greater,
            _ => symbol,
        }
    }

    /// Whether two different values of this column can equal one value of another, because the comparison converts them.
    pub(crate) fn may_round_when_compared_with(&self, other: &Column) -> bool {
        if self.declared_type == other.declared_type {
            return false;
        }
        match other.base_type() {
            "real" | "double precision" => !["smallint", "integer", "real"].contains(&self.base_type()),
            "character" => self.base_type() != "character",
            "timestamp with time zone" => self.base_type() != "date",
            other => other.ends_with("citext"),
        }
    }

    /// Whether PostgreSQL stores every value of this column in another as it is, or else fails.
    pub(crate) fn is_stored_exactly_in(&self, other: &Column) -> bool {
        let is_integer = self.is_integer();
        let is_text = ["text", "character varying"].contains(&self.base_type());
        let takes_text = ["text", "character varying"].contains(&other.base_type());
        self.declared_type == other.declared_type
            || (is_integer && (other.is_integer() || takes_text))
            || ((is_integer || self.base_type() == "numeric") && other.declared_type == "numeric")
            || (is_integer && other.base_type() == "numeric" && !other.declared_type.contains('-'))
            || ((is_text || self.base_type() == "uuid") && takes_text && self.fits_length_of(other))
    }

    /// Whether its type is one of PostgreSQL's integers.
    pub fn is_integer(&self) -> bool {
        ["smallint", "integer", "bigint"].contains(&self.declared_type.as_str())
    }

    /// Whether every value of its type on PostgreSQL fits into an entry of a B-tree.
    pub(crate) fn has_short_values(&self) -> bool {
        let length = self.declared_type.split(['(', ')']).nth(1).and_then(|length| length.parse::<u32>().ok());
        let is_short_text = self.base_type().starts_with("character") && length.is_some_and(|length| length <= 600);
        self.is_integer() || self.is_time || is_short_text || ["uuid", "boolean"].contains(&self.declared_type.as_str())
    }

    /// Its name in a table of rowmill's own, which cannot be that of one of PostgreSQL's system columns.
    pub(crate) fn stored_name(&self, dialect: Dialect) -> String {
        if self.hidden && dialect.has_row_positions() { format!("rowmill_{}", self.name) } else { self.name.clone() }
    }

    /// The declared type without its length or precision, unless that stands in the middle of it.
    pub(super) fn base_type(&self) -> &str {
        match self.declared_type.split_once('(') {
            Some((base, rest)) if rest.ends_with(')') => base,
            _ => &self.declared_type,
        }
    }

    /// A string that is too long for a column loses the spaces at its end.
    fn fits_length_of(&self, other: &Column) -> bool {
        let length = |column: &Column| column.declared_type.split(['(', ')']).nth(1)?.parse::<u32>().ok();
        match (length(self), length(other)) {
            (Some(own), Some(room)) => own <= room,
            (None, Some(_)) => self.declared_type == "uuid",
            (_, None) => true,
        }
    }

    /// The definition of a column, with no constraints, that stores and compares as this one does.
    pub fn definition_as(&self, dialect: Dialect, name: &str) -> String {
        let ty = if dialect.enforces_column_types() { &self.declared_type } else { self.type_with_same_affinity() };
        let mut definition = format!("{} {ty}", dialect.ident(name)).trim_end().to_owned();
        if let Some(collation) = &self.collation {
            definition += &self.collate(dialect, collation);
        }
        definition
    }

    /// ` COLLATE …`, with the schema that the column's own collation needs.
    pub(super) fn collate(&self, dialect: Dialect, collation: &str) -> String {
        match &self.collation_schema {
            Some(schema) if self.collation.as_deref() == Some(collation) => {
                format!(" COLLATE {}.{}", dialect.ident(schema), dialect.ident(collation))
            }
            _ => format!(" COLLATE {}", dialect.ident(collation)),
        }
    }

    /// The declared type if it is safe to write into SQL and gives the same affinity in any table, or else the name of
    /// the affinity. SQLite takes any text for a type, and `ANY` has another affinity in a strict table.
    fn type_with_same_affinity(&self) -> &str {
        let is_plain = self.declared_type.chars().all(|c| c.is_ascii_alphanumeric() || " (),".contains(c));
        if is_plain && self.affinity == Affinity::of(&self.declared_type) {
            &self.declared_type
        } else {
            self.affinity.name()
        }
    }
}

/// The comparisons of a PostgreSQL type, each as SQL such as `OPERATOR(extensions.<)`.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Operators {
    pub less: String,
    pub less_or_equal: String,
    pub equal: String,
    pub greater_or_equal: String,
    pub greater: String,
}

/// The type that SQLite converts a column's values to if it can. On PostgreSQL it is `Numeric` for any number, `Text`
/// for any string, and otherwise `Blob`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Affinity {
    Integer,
    Real,
    Numeric,
    Text,
    #[default]
    Blob,
}

impl Affinity {
    /// The affinity that SQLite gives a declared type.
    pub fn of(declared_type: &str) -> Self {
        let declared = declared_type.to_ascii_uppercase();
        let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
        if has(&["INT"]) {
            Self::Integer
        } else if has(&["CHAR", "CLOB", "TEXT"]) {
            Self::Text
        } else if has(&["BLOB"]) || declared.is_empty() {
            Self::Blob
        } else if has(&["REAL", "FLOA", "DOUB"]) {
            Self::Real
        } else {
            Self::Numeric
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Integer => "INTEGER",
            Self::Real => "REAL",
            Self::Numeric => "NUMERIC",
            Self::Text => "TEXT",
            Self::Blob => "BLOB",
        }
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Integer | Self::Real | Self::Numeric)
    }
}
