//! Reads `CREATE TRIGGER` and `CREATE FUNCTION` into the in-memory catalog.

use std::sync::Arc;

use super::table::text_before;
use super::{MemoryCatalog, PUBLIC};
use crate::base::quote::unquote;
use crate::catalog::{Function, FunctionBody, Routine, Trigger, Volatility};
use crate::dialect::Dialect;
use crate::sql::outline::{Outlined, Outliner};

impl MemoryCatalog {
    /// A few of the volatile functions that every PostgreSQL server has.
    pub(super) fn add_builtin_functions(&mut self) {
        for name in ["clock_timestamp", "gen_random_uuid", "nextval", "random", "setval"] {
            self.add_function(Function { body: FunctionBody::SelfContained, ..Function::opaque("pg_catalog", name) });
        }
    }

    fn add_function(&mut self, mut function: Function) {
        function.is_visible = [PUBLIC, "pg_catalog"].contains(&function.schema.as_str());
        self.functions.entry(function.name.to_lowercase()).or_default().push(Arc::new(function));
    }

    pub(super) fn create_function(&mut self, cursor: &mut Outliner, sql: &str) -> Outlined<()> {
        let name = cursor.table_name()?;
        let mut function = Function::opaque(name.schema.as_deref().unwrap_or(PUBLIC), &name.name);
        let parameters = list(cursor, sql)?;
        let defaults: Vec<_> = parameters.iter().filter_map(|text| Some(text.split_once(" DEFAULT ")?.1)).collect();
        function.fewest_arguments = parameters.len() - defaults.len();
        function.most_arguments = Some(parameters.len());
        function.defaults = Some(defaults.join(", ")).filter(|defaults| !defaults.is_empty());
        function.has_time_type =
            self.dialect.tokens(sql).any(|token| token.is_any(&["date", "time", "timestamp", "timestamptz"]));
        let mut source = String::new();
        let mut language = "sql".to_owned();
        while cursor.peek().is_some() {
            let word = cursor.take()?;
            match word.text.to_ascii_uppercase().as_str() {
                "IMMUTABLE" => function.volatility = Volatility::Immutable,
                "STABLE" => function.volatility = Volatility::Stable,
                "LANGUAGE" => language = cursor.name()?,
                "AS" => source = string_content(cursor.take()?.text),
                "SEARCH_PATH" => {
                    cursor.take()?;
                    function.search_path = cursor.list(Outliner::name)?;
                }
                "RETURN" | "BEGIN" => {
                    source = sql[word.span.start..].to_owned();
                    break;
                }
                _ => {}
            }
        }
        let is_readable = matches!(language.as_str(), "sql" | "plpgsql");
        function.body = if is_readable { FunctionBody::Source(source) } else { FunctionBody::Unreadable(source) };
        self.add_function(function);
        Ok(())
    }

    pub(super) fn create_trigger(&mut self, cursor: &mut Outliner, sql: &str) -> Outlined<()> {
        cursor.eat("IF NOT EXISTS");
        let name = cursor.table_name()?.name;
        match self.dialect {
            Dialect::Sqlite => {
                cursor.skip_past("ON")?;
                let position = self.existing_table(cursor)?;
                self.declared[position].triggers.push(Trigger { name, sql: sql.to_owned() });
                Ok(())
            }
            Dialect::Postgres => self.create_postgres_trigger(name, cursor, sql),
        }
    }

    fn create_postgres_trigger(&mut self, name: String, cursor: &mut Outliner, sql: &str) -> Outlined<()> {
        let is_before = cursor.take()?.is("BEFORE");
        cursor.eat("OF");
        let mut events = Vec::new();
        let mut update_of = Vec::new();
        while !cursor.eat("ON") {
            events.push(cursor.take()?);
            if cursor.eat("OF") {
                update_of = cursor.list(Outliner::name)?;
            }
        }
        let position = self.existing_table(cursor)?;
        let options = self.dialect.names(text_before(cursor, sql, &["WHEN", "EXECUTE"])?);
        let condition = cursor.clause("WHEN", |cursor| text_before(cursor, sql, &["EXECUTE"]))?;
        cursor.expect("EXECUTE")?;
        cursor.take()?;
        let called = cursor.table_name()?.name;
        let function = self.functions.get(&called).ok_or_else(|| cursor.unexpected())?[0].clone();
        let fires_on = |event: &str| events.iter().any(|token| token.is(event));
        let has_option = |option: &str| options.iter().any(|word| word == option);
        self.declared[position].routines.push(Routine {
            name,
            is_rule: false,
            function,
            arguments: list(cursor, sql)?.into_iter().map(unquote).collect(),
            condition: condition.map(str::to_owned),
            is_per_statement: !has_option("row"),
            has_transition_table: has_option("referencing"),
            is_before,
            on_insert: fires_on("INSERT"),
            on_update: fires_on("UPDATE"),
            update_of,
            on_delete: fires_on("DELETE"),
            on_truncate: fires_on("TRUNCATE"),
        });
        Ok(())
    }
}

/// The text of each entry of a list in parentheses.
fn list<'a>(cursor: &mut Outliner, sql: &'a str) -> Outlined<Vec<&'a str>> {
    cursor.expect("(")?;
    let mut entries = cursor.list(|cursor| text_before(cursor, sql, &[]))?;
    cursor.expect(")")?;
    entries.retain(|entry| !entry.is_empty());
    Ok(entries)
}

/// The text inside `'…'` or `$tag$…$tag$`.
fn string_content(literal: &str) -> String {
    match literal.strip_prefix('$').and_then(|rest| rest.split_once('$')) {
        Some((tag, rest)) => rest[..rest.len() - tag.len() - "$$".len()].to_owned(),
        None => unquote(literal),
    }
}
