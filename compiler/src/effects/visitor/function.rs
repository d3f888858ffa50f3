//! Follows a call, an operator or a cast into the PostgreSQL functions that it may run.

use std::sync::Arc;

use super::Visitor;
use crate::base::span::Span;
use crate::catalog::{Function, FunctionBody, Table, Volatility};
use crate::effects::{Impact, OpaqueCode, TransactionValue, Via};
use crate::sql::lexer::TokenKind;

const DEEPEST_CALL: usize = 50;

/// The server's own functions that run SQL, or read tables, which they are given as text.
const DYNAMIC_SQL_FUNCTIONS: [&str; 7] =
    ["query_to_xml", "cursor_to_xml", "table_to_xml", "schema_to_xml", "database_to_xml", "ts_stat", "ts_rewrite"];

const LARGE_OBJECT_WRITERS: [&str; 5] = ["lo_put", "lo_truncate", "lo_truncate64", "lo_unlink", "lowrite"];

/// A call, as far as it is known.
pub(super) struct Invocation<'a> {
    pub schema: Option<&'a str>,
    pub name: &'a str,
    pub argument_count: Option<usize>,
    /// Whether it is known to be given a column, so that it runs for each row.
    pub has_column: bool,
    /// The whole call, in the current text.
    pub span: Span,
}

/// What a function was found to do. Nothing in it depends on the arguments, so a statement follows it only once.
pub(super) struct FunctionSummary {
    function: Arc<Function>,
    via: Via,
    /// Whether it may give another value each time.
    varies: bool,
    writes: bool,
    /// Whether it reaches code that cannot be read, to which an argument may name a table.
    is_opaque: bool,
    transaction_values: Vec<TransactionValue>,
}

impl Visitor<'_> {
    /// Follows every function that a call may mean, and says whether it may give another value each time.
    pub(super) fn follow_call(&mut self, call: &Invocation) -> bool {
        if !self.dialect.has_stored_functions() {
            return false;
        }
        let site = self.locate(call.span);
        self.find_session_function(call.name, site);
        self.found.effects.uses_sequence |= matches!(call.name, "nextval" | "setval");
        if LARGE_OBJECT_WRITERS.contains(&call.name) {
            self.found.effects.large_object_changes.push(site);
        }
        let mut arguments_may_name_tables = false;
        if DYNAMIC_SQL_FUNCTIONS.iter().any(|name| call.name.starts_with(name)) {
            self.add_opaque(OpaqueCode::new(format!("function `{}`", call.name), Impact::ReadsAnyTable, site));
            arguments_may_name_tables = true;
        }
        let mut varies = false;
        for function in self.catalog().functions(&call.name.to_lowercase()) {
            if self.may_mean(call, function) {
                varies |= self.follow_overload(call, function, site);
                arguments_may_name_tables |= self.is_opaque(function);
            }
        }
        if arguments_may_name_tables {
            let tokens = self.dialect.significant(self.text, call.span);
            let strings: Vec<_> =
                tokens.iter().filter(|token| token.kind == TokenKind::String).map(|token| token.text).collect();
            self.read_named_tables(&strings.join(" "), site);
        }
        varies
    }

    fn may_mean(&self, call: &Invocation, function: &Function) -> bool {
        let is_in_reach = match call.schema {
            Some(schema) => function.schema == schema,
            None => function.is_visible || self.search_path.contains(&function.schema),
        };
        is_in_reach && call.argument_count.is_none_or(|count| function.takes(count))
    }

    /// Follows one function and the defaults that the call leaves to it, and says whether its value may vary.
    fn follow_overload(&mut self, call: &Invocation, function: &Arc<Function>, site: Span) -> bool {
        let mut varies = false;
        if let Some(defaults) = &function.defaults
            && (call.argument_count.is_none() || call.argument_count < function.most_arguments)
        {
            let random_calls_before = self.found.random_call_count;
            self.visit_stored_expression(defaults, self.via_function(function), site);
            varies = self.found.random_call_count > random_calls_before;
        }
        if self.follow_function(function, site) {
            varies = true;
            // The planner trusts the declaration, and may call such a function once for the statement.
            if function.volatility != Volatility::Volatile && self.is_per_statement && !call.has_column {
                self.found.effects.per_statement_calls.push(site);
            }
        }
        varies
    }

    /// Whether a function that has been followed cannot be read, or reaches code that cannot.
    fn is_opaque(&self, function: &Arc<Function>) -> bool {
        matches!(function.body, FunctionBody::Unreadable(_))
            || self.found.functions.iter().any(|summary| summary.is_opaque && Arc::ptr_eq(&summary.function, function))
    }

    /// Follows the operators in a part of the text. Without the operands' types, every one of that name counts.
    pub(super) fn follow_operators(&mut self, part: Span) {
        if !self.dialect.has_stored_functions() {
            return;
        }
        for token in self.dialect.significant(self.text, part).iter().filter(|token| token.kind == TokenKind::Symbol) {
            let symbol = if token.is("!=") { "<>" } else { token.text };
            for function in self.catalog().operators(symbol) {
                self.follow_implicit_call(function, self.locate(token.span));
            }
        }
    }

    /// Follows the casts to any type that is named in a part of the text.
    pub(super) fn follow_casts_to(&mut self, part: Span) {
        for cast in self.catalog().casts() {
            let type_name = self.dialect.names(&cast.to).pop().unwrap_or_default();
            if self.dialect.names(part.of(self.text)).contains(&type_name) {
                self.follow_implicit_call(&cast.function, self.locate(part));
            }
        }
    }

    /// Follows the casts that the value of a column may go through when it is read.
    pub(super) fn follow_casts_from(&mut self, table: &Table, column: &str, site: Span) {
        for cast in self.catalog().casts() {
            let is_of_type = table.column(column).is_some_and(|column| column.declared_type == cast.from);
            let text_has_cast = || self.dialect.tokens(self.text).any(|token| token.is_any(&["::", "CAST"]));
            if is_of_type && (cast.is_implicit || (cast.is_to_builtin && text_has_cast())) {
                self.follow_implicit_call(&cast.function, site);
            }
        }
    }

    /// Follows the casts that a value may go through on its way into a column.
    pub(super) fn follow_casts_into(&mut self, table: &Table, column: &str, site: Span) {
        for cast in self.catalog().casts().iter().filter(|cast| cast.is_implicit) {
            if table.column(column).is_some_and(|column| column.declared_type == cast.to) {
                self.follow_implicit_call(&cast.function, site);
            }
        }
    }

    /// Follows the function behind an operator or a cast.
    fn follow_implicit_call(&mut self, function: &Arc<Function>, site: Span) {
        if self.follow_function(function, site) {
            self.add_random_call(site);
        }
    }

    /// Visits an expression that the schema holds, such as a default.
    pub(super) fn visit_stored_expression(&mut self, expression: &str, via: Via, site: Span) {
        let query = format!("SELECT {expression}");
        self.nested(&query, via, site).visit_text();
    }

    /// Adds what a function does at one call, and says whether it may give another value each time.
    fn follow_function(&mut self, function: &Arc<Function>, site: Span) -> bool {
        let reads_before = self.found.effects.reads.len();
        let varies = self.follow_body(function, site);
        let has_read = self.found.effects.reads.len() > reads_before;
        self.found.effects.reads_in_volatile_function |= has_read && function.volatility == Volatility::Volatile;
        varies
    }

    fn follow_body(&mut self, function: &Arc<Function>, site: Span) -> bool {
        if function.body == FunctionBody::SelfContained {
            return function.volatility == Volatility::Volatile;
        }
        let via = self.via_function(function);
        let is_known = |summary: &FunctionSummary| Arc::ptr_eq(&summary.function, function) && summary.via == via;
        let position = match self.found.functions.iter().position(is_known) {
            Some(position) => position,
            None => self.summarise(function, via, site),
        };
        let summary = &self.found.functions[position];
        if summary.writes {
            self.found.write_count += 1;
            if self.is_per_statement {
                self.found.effects.writing_calls.push(site);
            }
        }
        for value in &summary.transaction_values {
            self.found.effects.transaction_values.push(TransactionValue { span: site, ..value.clone() });
        }
        summary.varies || summary.writes
    }

    /// Visits the body of a function, and returns the position of its summary.
    fn summarise(&mut self, function: &Arc<Function>, via: Via, site: Span) -> usize {
        // A recursive call finds this empty summary, and adds nothing.
        let position = self.found.functions.len();
        self.found.functions.push(FunctionSummary {
            function: function.clone(),
            via: via.clone(),
            varies: false,
            writes: false,
            is_opaque: false,
            transaction_values: Vec::new(),
        });
        if self.call_depth >= DEEPEST_CALL {
            self.cannot_follow("so long a chain of functions", site);
            return position;
        }
        let start = self.mark();
        let random_calls_before = self.found.random_call_count;
        let writes_before = self.found.write_count;
        let opaque_before = self.found.effects.opaque_code.len();
        let mut visitor = self.nested("", via, site);
        visitor.call_depth += 1;
        visitor.visit_body(function, &format!("function `{}`", function.name), None);

        let transaction_values = self.transaction_values_since(start).to_vec();
        self.discard_transaction_values(start);
        let summary = &mut self.found.functions[position];
        summary.varies = self.found.random_call_count > random_calls_before;
        summary.writes = self.found.write_count > writes_before;
        summary.is_opaque = self.found.effects.opaque_code.len() > opaque_before;
        summary.transaction_values = transaction_values;
        position
    }

    /// What a trigger or a function does through other functions counts as its own.
    fn via_function(&self, function: &Function) -> Via {
        if self.via.is_trigger_or_function() { self.via.clone() } else { Via::Function(function.name.clone()) }
    }
}
