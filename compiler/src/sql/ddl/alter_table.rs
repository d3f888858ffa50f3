//! The actions of an `ALTER TABLE`, as far as they differ in what they do to its rows.

use super::table_body::Entry;
use crate::base::span::Span;
use crate::sql::outline::{Outlined, Outliner};
use crate::sql::parentheses::{find_outside_parentheses, span_of, split_at_commas};
use crate::sql::{Sql, TableName};

pub(crate) struct AlterTable {
    /// Whether it has PostgreSQL's `ONLY`.
    pub is_only: bool,
    pub table: TableName,
    pub actions: Vec<Action>,
}

pub(crate) struct Action {
    pub span: Span,
    pub kind: ActionKind,
}

pub(crate) enum ActionKind {
    /// A column or a constraint.
    Add(Entry),
    DropColumn(String),
    DropConstraint(String),
    SetType {
        column: String,
        using: Option<Span>,
    },
    /// `SET NOT NULL` or `SET EXPRESSION`, which must hold for every row.
    ConstrainColumn,
    /// Anything else about one column.
    AlterColumn(String),
    /// `VALIDATE CONSTRAINT`, which reads every row and keeps no writer out.
    Validate,
    /// It reads or moves every row in a way that a rebuild does not stand for, as `SET TABLESPACE` does.
    MoveStorage,
    Other,
}

impl AlterTable {
    /// Absent for any other statement.
    pub fn of(sql: &Sql) -> Option<Self> {
        let mut cursor = Outliner::new(sql.dialect, &sql.text);
        cursor.expect("ALTER TABLE").ok()?;
        cursor.eat("IF EXISTS");
        let is_only = sql.dialect.has_only_before_table() && cursor.eat("ONLY");
        let table = cursor.table_name().ok()?;
        cursor.eat("*");
        let mut actions = Vec::new();
        for tokens in split_at_commas(cursor.rest()) {
            let span = span_of(tokens);
            let kind = action_kind(&mut Outliner::of_part(sql.dialect, &sql.text, span));
            actions.push(Action { span, kind: kind.unwrap_or(ActionKind::Other) });
        }
        Some(Self { is_only, table, actions })
    }

    /// The columns and constraints that it adds.
    pub fn additions(&self) -> impl Iterator<Item = &Entry> {
        self.actions
            .iter()
            .filter_map(|action| if let ActionKind::Add(entry) = &action.kind { Some(entry) } else { None })
    }

    pub fn drops_column(&self, name: &str) -> bool {
        self.actions.iter().any(|action| matches!(&action.kind, ActionKind::DropColumn(column) if column == name))
    }

    pub fn drops_constraint(&self, name: &str) -> bool {
        self.actions.iter().any(|action| matches!(&action.kind, ActionKind::DropConstraint(own) if own == name))
    }
}

fn action_kind(cursor: &mut Outliner) -> Outlined<ActionKind> {
    if cursor.eat("ADD") {
        cursor.eat("COLUMN");
        cursor.eat("IF NOT EXISTS");
        cursor.peek().ok_or_else(|| cursor.unexpected())?;
        Ok(ActionKind::Add(Entry::of(cursor.dialect, cursor.rest())))
    } else if cursor.eat("DROP CONSTRAINT") {
        cursor.eat("IF EXISTS");
        Ok(ActionKind::DropConstraint(cursor.name()?))
    } else if cursor.eat_any(&["DROP COLUMN", "DROP"]) {
        cursor.eat("IF EXISTS");
        Ok(ActionKind::DropColumn(cursor.name()?))
    } else if cursor.eat("ALTER CONSTRAINT") {
        // To enforce a key is to check every row under a strong lock.
        let has = |word| find_outside_parentheses(cursor.rest(), word).is_some();
        Ok(if has("ENFORCED") && !has("NOT") { ActionKind::MoveStorage } else { ActionKind::Other })
    } else if cursor.eat_any(&["ALTER COLUMN", "ALTER"]) {
        column_action_kind(cursor)
    } else if cursor.eat("VALIDATE") {
        Ok(ActionKind::Validate)
    } else if cursor.eat_any(&["SET TABLESPACE", "SET ACCESS METHOD", "SET LOGGED", "SET UNLOGGED", "ATTACH PARTITION"])
    {
        Ok(ActionKind::MoveStorage)
    } else {
        Ok(ActionKind::Other)
    }
}

fn column_action_kind(cursor: &mut Outliner) -> Outlined<ActionKind> {
    let column = cursor.name()?;
    Ok(if cursor.eat_any(&["TYPE", "SET DATA TYPE"]) {
        let using = find_outside_parentheses(cursor.rest(), "USING").map(|at| span_of(&cursor.rest()[at + 1..]));
        ActionKind::SetType { column, using }
    } else if cursor.eat_any(&["SET NOT NULL", "SET EXPRESSION"]) {
        ActionKind::ConstrainColumn
    } else {
        ActionKind::AlterColumn(column)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect;

    #[test]
    fn actions_are_cut_at_the_commas_outside_parentheses_and_brackets() {
        let text =
            "ALTER TABLE ONLY t ALTER a TYPE int[] USING ARRAY[a, b], DROP CONSTRAINT IF EXISTS k, ADD UNIQUE (a, b)";
        let alter = AlterTable::of(&Sql::generated(Dialect::Postgres, text, Span::default())).unwrap();
        let ActionKind::SetType { using, .. } = alter.actions[0].kind else { panic!("no change of type") };
        assert_eq!(using.unwrap().of(text), "ARRAY[a, b]");
        assert!(alter.drops_constraint("k") && !alter.drops_column("k"));
        assert_eq!(alter.additions().map(|entry| entry.span.of(text)).collect::<Vec<_>>(), ["UNIQUE (a, b)"]);
    }
}
