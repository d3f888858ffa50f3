//! Reads the functions of the database from the server's catalog, and says of each how far it can be known.

use std::collections::HashMap;
use std::sync::Arc;

use rowmill_compiler::catalog::{Cast, Function, FunctionBody, Volatility};
use rowmill_compiler::dialect::Dialect;
use serde::Deserialize;

use crate::base::Fault;
use crate::db::Connection;
use crate::postgres::json_rows::json_rows;
use crate::postgres::schema::FunctionsByOid;

/// The extensions whose functions in C touch no table of the user's. The trigger functions among them set only the
/// columns that their arguments name.
const SELF_CONTAINED_EXTENSIONS: [&str; 28] = [
    "autoinc",
    "bloom",
    "btree_gin",
    "btree_gist",
    "citext",
    "cube",
    "dict_int",
    "dict_xsyn",
    "earthdistance",
    "fuzzystrmatch",
    "hstore",
    "insert_username",
    "intarray",
    "isn",
    "ltree",
    "moddatetime",
    "pg_stat_statements",
    "pg_trgm",
    "pg_uuidv7",
    "pgcrypto",
    "pgstattuple",
    "postgis",
    "seg",
    "sslinfo",
    "tcn",
    "unaccent",
    "uuid-ossp",
    "vector",
];

/// A function as `functions.sql` gives it.
#[derive(Deserialize)]
struct FunctionEntry {
    oid: i64,
    schema: String,
    name: String,
    is_visible: bool,
    is_builtin: bool,
    extension: Option<String>,
    language: String,
    volatility: char,
    returns_nothing: bool,
    source: Option<String>,
    definition: Option<String>,
    parameters: usize,
    optional_parameters: usize,
    is_variadic: bool,
    defaults: Option<String>,
    has_time_type: bool,
    search_path: Option<String>,
    operators: Vec<String>,
    aggregates: Vec<String>,
    casts: Vec<CastEntry>,
}

impl FunctionEntry {
    fn function(&self) -> Function {
        Function {
            schema: self.schema.clone(),
            name: self.name.clone(),
            is_visible: self.is_visible,
            volatility: match self.volatility {
                'i' => Volatility::Immutable,
                's' => Volatility::Stable,
                _ => Volatility::Volatile,
            },
            body: self.body(),
            fewest_arguments: self.fewest_arguments(),
            most_arguments: if self.is_variadic { None } else { Some(self.parameters) },
            defaults: self.defaults.clone(),
            has_time_type: self.has_time_type,
            search_path: Dialect::Postgres.names(self.search_path.as_deref().unwrap_or_default()),
        }
    }

    /// Whether a call of the function touches no table, and gives the same result throughout a statement.
    fn only_computes_a_value(&self, function: &Function) -> bool {
        match &function.body {
            FunctionBody::SelfContained => function.volatility != Volatility::Volatile || self.returns_nothing,
            FunctionBody::Unreadable(text) => text.is_empty() && function.volatility == Volatility::Immutable,
            FunctionBody::Source(_) => false,
        }
    }

    /// A variadic parameter can be given no arguments.
    fn fewest_arguments(&self) -> usize {
        let required = self.parameters.saturating_sub(self.optional_parameters);
        if self.is_variadic { required.saturating_sub(1) } else { required }
    }

    fn body(&self) -> FunctionBody {
        let is_well_known = self.extension.as_deref().is_some_and(|name| SELF_CONTAINED_EXTENSIONS.contains(&name));
        let only_computes = self.language == "c" || self.volatility != 'v';
        if self.is_builtin || self.language == "internal" || (is_well_known && only_computes) {
            return FunctionBody::SelfContained;
        }
        let source = self.source.clone().unwrap_or_default();
        match (self.language.as_str(), &self.definition) {
            (_, Some(definition)) => FunctionBody::Source(standard_body(definition).to_owned()),
            ("sql" | "plpgsql", None) => FunctionBody::Source(source),
            _ => FunctionBody::Unreadable(source),
        }
    }
}

#[derive(Deserialize)]
struct CastEntry {
    from: String,
    to: String,
    is_implicit: bool,
    is_to_builtin: bool,
}

/// The functions of a database, by each way in which SQL can reach them.
#[derive(Default)]
pub struct Functions {
    pub by_oid: FunctionsByOid,
    /// The names are in lower case. The name of an aggregate leads to the functions that it is made of.
    pub by_name: HashMap<String, Vec<Arc<Function>>>,
    pub by_operator: HashMap<String, Vec<Arc<Function>>>,
    pub casts: Vec<Cast>,
}

impl Functions {
    pub fn read(connection: &mut dyn Connection) -> Result<Self, Fault> {
        let mut functions = Self::default();
        for entry in json_rows::<FunctionEntry>(connection, include_str!("../functions.sql"))? {
            functions.add(entry);
        }
        Ok(functions)
    }

    fn add(&mut self, entry: FunctionEntry) {
        let function = Arc::new(entry.function());
        self.by_oid.insert(entry.oid, function.clone());
        if entry.only_computes_a_value(&function) {
            return;
        }
        self.by_name.entry(entry.name.to_lowercase()).or_default().push(function.clone());
        for aggregate in entry.aggregates {
            // A call of the aggregate reaches this function whatever its own schema and arguments are.
            let part = Function { is_visible: true, fewest_arguments: 0, most_arguments: None, ..(*function).clone() };
            self.by_name.entry(aggregate.to_lowercase()).or_default().push(Arc::new(part));
        }
        for operator in entry.operators {
            self.by_operator.entry(operator).or_default().push(function.clone());
        }
        for CastEntry { from, to, is_implicit, is_to_builtin } in entry.casts {
            self.casts.push(Cast { from, to, is_implicit, is_to_builtin, function: function.clone() });
        }
    }
}

/// The `RETURN …` or `BEGIN ATOMIC … END` of a `CREATE FUNCTION`, which the server prints at the start of a line.
fn standard_body(definition: &str) -> &str {
    let mut tokens = Dialect::Postgres.tokens(definition);
    let first =
        tokens.find(|token| token.is_any(&["RETURN", "BEGIN"]) && definition[..token.span.start].ends_with('\n'));
    &definition[first.map_or(0, |token| token.span.start)..]
}
