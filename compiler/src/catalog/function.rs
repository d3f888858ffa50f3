//! PostgreSQL's functions, and the casts that run them.

use std::sync::Arc;

/// One overload of a function or a procedure.
#[derive(Clone, Debug)]
pub struct Function {
    pub schema: String,
    pub name: String,
    /// Whether its schema is on the search path.
    pub is_visible: bool,
    pub volatility: Volatility,
    pub body: FunctionBody,
    /// The fewest arguments that it takes, and the most. A variadic function has no upper limit.
    pub fewest_arguments: usize,
    pub most_arguments: Option<usize>,
    /// The defaults of its last parameters, with commas between them.
    pub defaults: Option<String>,
    /// Whether its result or one of its parameters is a date or a time.
    pub has_time_type: bool,
    /// The search path that it sets for itself, if any.
    pub search_path: Vec<String>,
}

impl Function {
    /// A function of which only the name is known, so that it may take any arguments and do anything.
    pub fn opaque(schema: &str, name: &str) -> Self {
        Self {
            schema: schema.to_owned(),
            name: name.to_owned(),
            is_visible: false,
            volatility: Volatility::Volatile,
            body: FunctionBody::Unreadable(String::new()),
            fewest_arguments: 0,
            most_arguments: None,
            defaults: None,
            has_time_type: false,
            search_path: Vec::new(),
        }
    }

    /// Whether it can be called with so many arguments.
    pub(crate) fn takes(&self, arguments: usize) -> bool {
        self.fewest_arguments <= arguments && self.most_arguments.is_none_or(|most| arguments <= most)
    }
}

/// What a function declares about its effects. The server lets only a volatile one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Volatility {
    Immutable,
    Stable,
    Volatile,
}

/// How much can be known of what a function does.
#[derive(Clone, Debug, PartialEq)]
pub enum FunctionBody {
    /// It is written in SQL or PL/pgSQL.
    Source(String),
    /// It belongs to the server or to a well-known extension, and touches no table of the user's.
    SelfContained,
    /// It is written in C or another language. This holds its text, if it has one.
    Unreadable(String),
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
