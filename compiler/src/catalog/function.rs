//! PostgreSQL's functions, and the triggers, rules and casts that run them.

use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Function {
    pub schema: String,
    pub name: String,
    /// Whether its schema is on the search path.
    pub is_visible: bool,
    pub volatility: Volatility,
    pub body: Body,
    /// The fewest arguments that it takes, and the most. A variadic one has no most.
    pub fewest_arguments: usize,
    pub most_arguments: Option<usize>,
    /// The defaults of its last parameters, with commas between them.
    pub defaults: Option<String>,
    /// Whether its result or one of its parameters is a date or a time.
    pub has_time_type: bool,
    /// The search path that it sets for itself, if any.
    pub search_path: Vec<String>,
}

/// As the function is declared. The server lets only a volatile one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Volatility {
    Immutable,
    Stable,
    Volatile,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// In SQL or PL/pgSQL.
    Source(String),
    /// It belongs to the server or to a well-known extension, and touches no table of the user's.
    SelfContained,
    /// In C or another language, with its text if it has one.
    Unreadable(String),
}

/// A trigger or a rule.
#[derive(Clone, Debug)]
pub struct Routine {
    pub name: String,
    pub is_rule: bool,
    /// For a rule, its actions as a function.
    pub function: Arc<Function>,
    pub arguments: Vec<String>,
    /// Its `WHEN`.
    pub condition: Option<String>,
    pub is_per_statement: bool,
    /// Whether it has `REFERENCING`, and so sees all the rows of its statement.
    pub has_transition_table: bool,
    /// Whether it runs before the row is written, and so can change it.
    pub is_before: bool,
    pub on_insert: bool,
    pub on_update: bool,
    /// The columns of `UPDATE OF`, if any.
    pub update_of: Vec<String>,
    pub on_delete: bool,
    pub on_truncate: bool,
}

/// A cast that runs a function of the user's. The types are named as in `Column::declared_type`.
#[derive(Clone, Debug)]
pub struct Cast {
    pub from: String,
    pub to: String,
    /// Whether the server applies it where the SQL does not ask for it.
    pub is_implicit: bool,
    /// Whether `to` is a type of the server's, which SQL can spell in several ways.
    pub is_to_builtin: bool,
    pub function: Arc<Function>,
}

impl Function {
    /// A function of which only the name is known, so that it may take any arguments and do anything.
    pub fn opaque(schema: &str, name: &str) -> Self {
        Self {
            schema: schema.to_owned(),
            name: name.to_owned(),
            is_visible: false,
            volatility: Volatility::Volatile,
            body: Body::Unreadable(String::new()),
            fewest_arguments: 0,
            most_arguments: None,
            defaults: None,
            has_time_type: false,
            search_path: Vec::new(),
        }
    }

    pub(crate) fn takes(&self, arguments: usize) -> bool {
        self.fewest_arguments <= arguments && self.most_arguments.is_none_or(|most| arguments <= most)
    }
}

impl Routine {
    /// Such as "trigger `audit`".
    pub(crate) fn describe(&self) -> String {
        format!("{} `{}`", if self.is_rule { "rule" } else { "trigger" }, self.name)
    }
}
