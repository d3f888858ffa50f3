//! Follows a call, an operator or a cast into the PostgreSQL functions that it may run.

use std::sync::Arc;

use super::walker::Visitor;
use super::{Impact, TransactionValue, Via};
use crate::base::span::Span;
use crate::catalog::{Body, Function, Table, Volatility};
use crate::dialect::Dialect;
use crate::sql::lexer::Kind;

const DEEPEST_CALL: usize = 50;

/// The server's own functions that run SQL, or read tables, which they are given as text.
const RUN_TEXT: [&str; 7] =
    ["query_to_xml", "cursor_to_xml", "table_to_xml", "schema_to_xml", "database_to_xml", "ts_stat", "ts_rewrite"];

/// A call, as far as it is known.
pub struct Invocation<'a> {
    pub schema: Option<&'a str>,
    pub name: &'a str,
    pub arguments: Option<usize>,
    /// Whether it is known to be given a column, so that it runs for each row.
    pub has_column: bool,
    /// The whole call, in the text that is being walked.
    pub span: Span,
}

/// What a function was found to do. Nothing in it depends on the arguments, so a statement follows it only once.
pub struct Followed {
    function: Arc<Function>,
    via: Via,
    varies: bool,
    writes: bool,
    /// Whether it reaches code that cannot be read, to which an argument may name a table.
    is_opaque: bool,
    moments: Vec<TransactionValue>,
}

impl Visitor<'_> {
    /// Says whether the call may give another value each time.
    pub fn invoke(&mut self, call: &Invocation) -> bool {
        if !self.dialect.is_postgres() {
            return false;
        }
        let site = self.locate(call.span);
        self.note_transaction(call.name, site);
        self.gathered.effects.uses_sequence |= matches!(call.name, "nextval" | "setval");
        let mut runs_text = RUN_TEXT.iter().any(|name| call.name.starts_with(name));
        if runs_text {
            self.note_opaque(format!("function `{}`", call.name), Impact::ReadsAnyTable, Vec::new(), site);
        }
        let mut varies = false;
        for function in self.context.catalog.functions(&call.name.to_lowercase()) {
            let is_reached = match call.schema {
                Some(schema) => function.schema == schema,
                None => function.is_visible || self.search_path.contains(&function.schema),
            };
            if !is_reached || call.arguments.is_some_and(|count| !function.takes(count)) {
                continue;
            }
            if let Some(defaults) = &function.defaults
                && (call.arguments.is_none() || call.arguments < function.most_arguments)
            {
                varies |= self.stored_expression(defaults, self.via_function(function), site);
            }
            if self.follow(function, site) {
                varies = true;
                // The planner takes the declaration at its word, and may call such a function once for the statement.
                if function.volatility != Volatility::Volatile && self.is_per_statement && !call.has_column {
                    self.gathered.effects.volatile.push(site);
                }
            }
            let is_opaque = |followed: &Followed| followed.is_opaque && Arc::ptr_eq(&followed.function, function);
            runs_text |= matches!(function.body, Body::Unreadable(_)) || self.gathered.followed.iter().any(is_opaque);
        }
        if runs_text {
            let tokens = self.dialect.significant(self.text, call.span);
            let strings: Vec<_> =
                tokens.iter().filter(|token| token.kind == Kind::String).map(|token| token.text).collect();
            self.read_named(&strings.join(" "), site);
        }
        varies
    }

    /// Follows the operators in a part of the text. Without the operands' types, every one of that name counts.
    pub fn operators(&mut self, part: Span) {
        if !self.dialect.is_postgres() {
            return;
        }
        for token in self.dialect.significant(self.text, part).iter().filter(|token| token.kind == Kind::Symbol) {
            let symbol = if token.is("!=") { "<>" } else { token.text };
            for function in self.context.catalog.operators(symbol) {
                self.apply(function, self.locate(token.span));
            }
        }
    }

    /// Follows the casts to any type that is named in a part of the text.
    pub fn casts_to(&mut self, part: Span) {
        for cast in self.context.catalog.casts() {
            let ty = Dialect::Postgres.names(&cast.to).pop().unwrap_or_default();
            if Dialect::Postgres.names(part.of(self.text)).contains(&ty) {
                self.apply(&cast.function, self.locate(part));
            }
        }
    }

    /// Follows the casts that the value of a column may go through when it is read.
    pub fn casts_from(&mut self, table: &Table, column: &str, site: Span) {
        for cast in self.context.catalog.casts() {
            let is_of_type = table.column(column).is_some_and(|column| column.declared_type == cast.from);
            let asks = || self.dialect.tokens(self.text).any(|token| token.is_any(&["::", "CAST"]));
            if is_of_type && (cast.is_implicit || (cast.is_to_builtin && asks())) {
                self.apply(&cast.function, site);
            }
        }
    }

    /// Follows the casts that a value may go through on its way into a column.
    pub fn casts_into(&mut self, table: &Table, column: &str, site: Span) {
        for cast in self.context.catalog.casts().iter().filter(|cast| cast.is_implicit) {
            if table.column(column).is_some_and(|column| column.declared_type == cast.to) {
                self.apply(&cast.function, site);
            }
        }
    }

    fn apply(&mut self, function: &Arc<Function>, site: Span) {
        if self.follow(function, site) {
            self.note_random(site);
        }
    }

    /// Walks an expression that the schema holds, such as a default. Says whether its value may vary.
    pub fn stored_expression(&mut self, expression: &str, via: Via, site: Span) -> bool {
        let before = self.gathered.random_calls;
        let query = format!("SELECT {expression}");
        self.within(&query, via, site).statement_text();
        self.gathered.random_calls > before
    }

    /// Says whether it may give another value each time.
    fn follow(&mut self, function: &Arc<Function>, site: Span) -> bool {
        if function.body == Body::SelfContained {
            return function.volatility == Volatility::Volatile;
        }
        let via = self.via_function(function);
        let is_known = |followed: &Followed| Arc::ptr_eq(&followed.function, function) && followed.via == via;
        let place = match self.gathered.followed.iter().position(is_known) {
            Some(place) => place,
            None => self.look_inside(function, via, site),
        };
        let Followed { varies, writes, moments, .. } = &self.gathered.followed[place];
        let varies = *varies || *writes;
        self.gathered.changes += usize::from(*writes);
        if *writes && self.is_per_statement {
            self.gathered.effects.writing_calls.push(site);
        }
        self.gathered
            .effects
            .moments
            .extend(moments.iter().map(|moment| TransactionValue { span: site, ..moment.clone() }));
        varies
    }

    /// Gives the place of what it found among the functions that were followed.
    fn look_inside(&mut self, function: &Arc<Function>, via: Via, site: Span) -> usize {
        // A recursive call finds this entry, and adds nothing.
        let place = self.gathered.followed.len();
        let unfinished = Followed {
            function: function.clone(),
            via: via.clone(),
            varies: false,
            writes: false,
            is_opaque: false,
            moments: Vec::new(),
        };
        self.gathered.followed.push(unfinished);
        if self.calls >= DEEPEST_CALL {
            self.cannot_follow("so long a chain of functions", site);
            return place;
        }
        let mark = self.mark();
        let random_calls = self.gathered.random_calls;
        let changes = self.gathered.changes;
        let opaque = self.gathered.effects.opaque.len();
        let mut walker = self.within("", via, site);
        walker.calls += 1;
        walker.body(function, &format!("function `{}`", function.name), None);
        let moments = self.moments_since(mark).to_vec();
        self.forget_moments(mark);
        let followed = &mut self.gathered.followed[place];
        followed.varies = self.gathered.random_calls > random_calls;
        followed.writes = self.gathered.changes > changes;
        followed.is_opaque = self.gathered.effects.opaque.len() > opaque;
        followed.moments = moments;
        place
    }

    /// What a trigger or a function does through other functions counts as its own.
    fn via_function(&self, function: &Function) -> Via {
        match self.via {
            Via::Trigger(_) | Via::Function(_) => self.via.clone(),
            _ => Via::Function(function.name.clone()),
        }
    }
}
