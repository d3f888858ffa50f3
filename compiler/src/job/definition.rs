//! Writes what a step does as text in the job language. The text is stored with a run and compared on a resume, so its
//! form must not change.

use super::step::{ChunkedClauses, OrderColumn, Pipe, RebuildClauses, StepAction, Work};
use crate::base::quote;
use crate::base::span::Spanned;
use crate::dialect::Dialect;
use crate::sql::Sql;

/// What a step does, without its pacing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    /// Which rows it takes. This is fixed once the step has started.
    pub rows: String,
    /// What it does with them.
    pub work: String,
}

impl Definition {
    /// `command` holds the words of a pipe's command.
    pub(super) fn of(dialect: Dialect, action: &StepAction<Sql>, command: &[String]) -> Self {
        match action {
            StepAction::Once(sql) => Self { rows: "once\n".to_owned(), work: block(sql) },
            StepAction::Check(sql) => Self { rows: "check\n".to_owned(), work: block(sql) },
            StepAction::Alter(sql) => Self { rows: "alter\n".to_owned(), work: block(sql) },
            StepAction::Undo(saved) => Self { rows: format!("undo run {}\n", saved.run), work: String::new() },
            StepAction::Rebuild(clauses) => {
                Self { rows: format!("rebuild {}\n", clauses.table), work: rebuild_clauses(clauses) }
            }
            StepAction::Chunked(clauses) => {
                Self { rows: row_clauses(dialect, clauses), work: work_clauses(dialect, &clauses.work, command) }
            }
        }
    }
}

fn row_clauses(dialect: Dialect, clauses: &ChunkedClauses<Sql>) -> String {
    let mut text = format!("source {}\n", clauses.source.table);
    text += &order_clause(dialect, "by", &clauses.source.by);
    if let Some(filter) = &clauses.filter {
        text += &format!("filter {{ {} }}\n", filter.trimmed().text);
    }
    if let Some(filter) = &clauses.filter_once {
        text += &format!("filter once {{ {} }}\n", filter.trimmed().text);
    }
    match &clauses.work {
        Work::Each(_) | Work::DeleteWithChildren(_) => {}
        Work::Move { to, .. } => text += &format!("move to {to}\n"),
        Work::Pipe(pipe) => {
            text += &column_clause(dialect, "partition by", &pipe.through.partition);
            text += &column_clause(dialect, "cluster by", &pipe.through.cluster);
        }
    }
    text
}

fn work_clauses(dialect: Dialect, work: &Work<Sql>, command: &[String]) -> String {
    match work {
        Work::Each(sql) => format!("each chunk {}", block(sql)),
        Work::Move { children, .. } => {
            children.iter().map(|with| format!("with {} to {}\n", with.child, with.to)).collect()
        }
        Work::DeleteWithChildren(_) => "delete with children\n".to_owned(),
        Work::Pipe(pipe) => pipe_clauses(dialect, pipe, command),
    }
}

fn rebuild_clauses(clauses: &RebuildClauses<Sql>) -> String {
    let written = [("keep", &clauses.keep), ("as", &clauses.definition), ("values", &clauses.values)];
    let clause =
        |(keyword, sql): (&str, &Option<Sql>)| Some(format!("{keyword} {{ {} }}\n", sql.as_ref()?.trimmed().text));
    written.into_iter().filter_map(clause).collect()
}

fn pipe_clauses(dialect: Dialect, pipe: &Pipe<Sql>, command: &[String]) -> String {
    let mut text = format!("read {}", block(&pipe.read));
    text += &format!("through {}\n", quote::string(&shell_words::join(command)));
    text += &format!("write {}", block(&pipe.write));
    text + &order_clause(dialect, "order by", &pipe.through.order)
}

fn block(sql: &Sql) -> String {
    let statements: String = sql.statements().iter().map(|statement| format!("{};\n", statement.text)).collect();
    format!("{{\n{statements}}}\n")
}

fn column_clause(dialect: Dialect, keyword: &str, columns: &[Spanned<String>]) -> String {
    let names: Vec<_> = columns.iter().map(|column| dialect.ident(&column.value)).collect();
    list_clause(keyword, &names)
}

fn order_clause(dialect: Dialect, keyword: &str, columns: &[OrderColumn]) -> String {
    let term = |column: &OrderColumn| dialect.ident(&column.name.value) + if column.descending { " desc" } else { "" };
    list_clause(keyword, &columns.iter().map(term).collect::<Vec<_>>())
}

/// A clause with an empty list is left out.
fn list_clause(keyword: &str, list: &[String]) -> String {
    if list.is_empty() { String::new() } else { format!("{keyword} ({})\n", list.join(", ")) }
}
