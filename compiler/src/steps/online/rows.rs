//! What a rebuild makes of each row: whether it stays, and the value of each new column.

use super::cannot_rebuild;
use crate::analyse::{Checked, Context, source};
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::base::span::{Span, Spanned};
use crate::catalog::{self, ChildKey, Column, Table};
use crate::dialect::Dialect;
use crate::effects::{Effects, Via};
use crate::generate::online::CopiedColumn;
use crate::judge::Judge;
use crate::rules::{Hazard, row_security};
use crate::sql::parentheses::{span_of, split_at_commas};
use crate::sql::{Edit, Sql};

/// What the user says of the rows.
#[derive(Default)]
pub(super) struct RowClauses {
    pub keep: Option<Sql>,
    pub values: Vec<GivenValue>,
}

pub(super) struct GivenValue {
    pub column: Spanned<String>,
    pub sql: Sql,
}

/// A column of the new table that is not generated.
pub(super) struct NewColumn {
    pub column: Column,
    pub default: Option<DefaultValue>,
    /// Whether an old column of the same name is another column.
    pub is_fresh: bool,
}

pub(super) enum DefaultValue {
    Expression(String),
    /// The next number of a sequence that the rebuild is yet to make.
    Number(String),
}

#[derive(Default)]
pub(super) struct NewRows {
    /// In parentheses.
    pub keep: Option<String>,
    pub columns: Vec<CopiedColumn>,
    pub reads_other_tables: bool,
    /// Whether they are numbered, and so must be copied in order.
    pub are_numbered: bool,
}

impl RowClauses {
    pub fn read(keep: Option<&Sql>, values: Option<&Sql>) -> Checked<Self> {
        let mut clauses = Self { keep: keep.map(Sql::trimmed), values: Vec::new() };
        let Some(block) = values.map(Sql::trimmed) else { return Ok(clauses) };
        for entry in split_at_commas(&block.tokens()) {
            let error = |message: &str| Diagnostic::error(message).at(block.locate(span_of(entry)));
            let (name, value) = match entry {
                [name, equals, value @ ..] if name.is_name() && equals.is("=") && !value.is_empty() => (name, value),
                _ => {
                    return Err(error("this is no value of a column")
                        .help("write `COLUMN = EXPRESSION`, with commas between")
                        .into());
                }
            };
            let column = Spanned { value: block.dialect.name(*name), span: block.locate(name.span) };
            if clauses.value_of(block.dialect, &column.value).is_some() {
                return Err(error("a second value for this column").help("keep one of the two").into());
            }
            clauses.values.push(GivenValue { column, sql: block.part(span_of(value)) });
        }
        Ok(clauses)
    }

    pub fn value_of(&self, dialect: Dialect, column: &str) -> Option<&Sql> {
        Some(&self.values.iter().find(|given| dialect.is_same_name(&given.column.value, column))?.sql)
    }
}

/// `span` is that of the table's name.
pub(super) fn plan(
    context: &mut Context,
    judge: &mut Judge,
    table: &Table,
    clauses: &RowClauses,
    columns: Vec<NewColumn>,
    span: Span,
) -> Checked<NewRows> {
    let dialect = table.dialect;
    if let Some(kind) = table.unsafe_to_write {
        return Err(cannot_rebuild(table, span, &format!("it is {kind}")).help("change it with `once { … }`").into());
    }
    if table.row_security.is_some() {
        let error = cannot_rebuild(table, span, "row security may hide some of its rows from this role");
        return Err(error.help(row_security::BYPASS).into());
    }
    for given in &clauses.values {
        if !columns.iter().any(|new| dialect.is_same_name(&new.column.name, &given.column.value)) {
            let message = format!("the new `{}` has no column `{}` that takes a value", table.name, given.column.value);
            let error = Diagnostic::error(message).at(given.column.span);
            return Err(error.suggest(&given.column.value, columns.iter().map(|new| &new.column.name)).into());
        }
    }
    let mut planner = Planner { context, judge, table, rows: NewRows::default() };
    if let Some(keep) = &clauses.keep {
        planner.keep(keep)?;
    }
    for new in columns {
        let name = &new.column.name;
        let is_old = !new.is_fresh && table.visible_columns().any(|old| dialect.is_same_name(&old.name, name));
        let given = clauses.value_of(dialect, name);
        let is_carried = is_old && given.is_none_or(|sql| is_plain_cast(sql, name));
        let (value, is_compared) = match (given, &new.default) {
            (Some(sql), _) => planner.value(sql)?,
            _ if is_old => (dialect.ident(name), true),
            (_, Some(DefaultValue::Expression(default))) => planner.value(&Sql::generated(dialect, default, span))?,
            (_, Some(DefaultValue::Number(next))) => {
                planner.rows.are_numbered = true;
                (next.clone(), false)
            }
            (_, None) => ("NULL".to_owned(), true),
        };
        planner.rows.columns.push(CopiedColumn { column: new.column, value, is_compared, is_carried });
    }
    Ok(planner.rows)
}

/// Whether an expression is a column with a cast of PostgreSQL's that loses nothing.
fn is_plain_cast(sql: &Sql, column: &str) -> bool {
    const TYPES: [&str; 8] = ["bigint", "int8", "integer", "int", "int4", "smallint", "int2", "text"];
    let tokens = sql.tokens();
    let (name, data_type) = match tokens.as_slice() {
        [name] => return sql.dialect.is_same_name(&sql.dialect.name(*name), column) && name.is_identifier(),
        [name, colons, data_type] if colons.is("::") => (name, data_type),
        [cast, _, name, _, data_type, _] if cast.is("CAST") => (name, data_type),
        _ => return false,
    };
    sql.dialect.enforces_column_types() && sql.dialect.name(*name) == column && data_type.is_any(&TYPES)
}

struct Planner<'a, 'c, 'j> {
    context: &'a mut Context<'c>,
    judge: &'a mut Judge<'j>,
    table: &'a Table,
    rows: NewRows,
}

impl Planner<'_, '_, '_> {
    fn keep(&mut self, keep: &Sql) -> Checked<()> {
        let span = keep.locate(keep.whole());
        let help = "delete the other rows with `each chunk { DELETE … }` instead";
        if let Some(what) = self.what_a_delete_would_reach() {
            let error = Diagnostic::error(format!("`keep` drops rows in silence, and {what}"));
            return Err(error.at(span).help(help).into());
        }
        let (condition, is_stable) = self.expression(keep, "")?;
        if !is_stable {
            let error = Diagnostic::error("`keep` must give the same answer each time that it is asked about a row");
            return Err(error.at(span).help(help).into());
        }
        self.rows.keep = Some(condition);
        Ok(())
    }

    fn what_a_delete_would_reach(&self) -> Option<String> {
        let table = self.table;
        if let Some(child) = catalog::referrers(self.context.catalog, table).first()
            && self.context.has_foreign_keys()
        {
            return Some(format!("rows of `{}` may refer to them", child.name));
        }
        let trigger = table
            .triggers
            .iter()
            .find(|trigger| trigger.fires_on_delete())
            .map(|trigger| format!("trigger `{}`", trigger.name));
        let routine = table.routines.iter().find(|routine| routine.on_delete);
        Some(format!("a delete would fire {}", trigger.or(routine.map(|routine| routine.describe()))?))
    }

    fn value(&mut self, sql: &Sql) -> Checked<(String, bool)> {
        // As a condition it can have no aggregate and no window, which would be about one batch.
        self.expression(sql, " IS NULL")
    }

    /// Gives an expression in parentheses, and whether it is the same for a row each time. `test` makes it a condition.
    fn expression(&mut self, sql: &Sql, test: &str) -> Checked<(String, bool)> {
        let table = self.table;
        let span = sql.locate(sql.whole());
        let wrapped = |sql: &Sql, before: String, after: String| {
            sql.edited(vec![Edit::new(Span::at(0), before), Edit::new(Span::at(sql.text.len()), after)])
        };
        let condition =
            source::validate_condition(self.context, table, &wrapped(sql, "(".to_owned(), format!("){test}")))?;
        let query = wrapped(&condition, format!("SELECT 1 FROM {} WHERE ", table.sql()), String::new());
        let effects = Effects::of_text(self.context.catalog, &query, false);
        if !effects.writes.is_empty() {
            let error =
                Diagnostic::error("this calls a function that writes, and a rebuild may work a row out more than once");
            return Err(error
                .at(span)
                .help("add the column as it is, and fill it with `each chunk { UPDATE … }`")
                .into());
        }
        self.judge.any_sql(self.context, &effects);
        self.context.add_to_footprint(&effects);
        let own_reads = effects.reads.iter().filter(|read| read.table.overlaps(table));
        if own_reads.clone().count() > 1 || own_reads.into_iter().any(|read| read.via != Via::Direct) {
            let hazard = Hazard::new(Rule::SelfRead, span, format!("this reads other rows of `{}`", table.name))
                .label("a write to one of those would not have this row copied again")
                .help("save what it needs to a table in an earlier step, and read that");
            self.judge.report(Some(hazard));
        }
        self.rows.reads_other_tables |= effects.reads.len() > 1 || !effects.opaque_code.is_empty();
        self.rows.are_numbered |= effects.uses_sequence;
        let is_stable =
            effects.random_calls.is_empty() && effects.transaction_values.is_empty() && !effects.uses_sequence;
        Ok((condition.text[..condition.text.len() - test.len()].to_owned(), is_stable))
    }
}

/// Refuses a rebuild that changes what other rows refer to. `compares_alike` says whether a carried column, by its name,
/// still finds the same values equal.
pub(super) fn check_referred_columns(
    context: &Context,
    table: &Table,
    rows: &NewRows,
    compares_alike: impl Fn(&str) -> bool,
    span: Span,
) -> Checked<()> {
    if !context.has_foreign_keys() {
        return Ok(());
    }
    for ChildKey { child, key } in catalog::children(context.catalog, table) {
        for pair in key.pairs(&child, table) {
            let is_generated = table.column(&pair.parent).is_some_and(|column| column.generated_from.is_some());
            let is_carried = |copied: &CopiedColumn| {
                copied.is_carried && table.dialect.is_same_name(&copied.column.name, &pair.parent)
            };
            if !((is_generated || rows.columns.iter().any(is_carried)) && compares_alike(&pair.parent)) {
                let why = format!(
                    "`{}` refers to its `{}`, whose values would not all stay as they are",
                    child.name, pair.parent
                );
                let help = "drop that foreign key first, and add it again once both tables have their new values";
                return Err(cannot_rebuild(table, span, &why).help(help).into());
            }
        }
    }
    Ok(())
}
