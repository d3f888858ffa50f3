//! The sequences of a rebuilt table's columns. That of a `serial` passes to the new table. That of an identity cannot, and
//! is made anew at the switch, under its name and at its position.

use super::{ident, string};
use crate::catalog::description::{DescribedColumn, Relation, Sequence, TableDescription};
use crate::generate::online::{ObjectKind, OwnNames, OwnObject};

#[derive(Default)]
pub(crate) struct Sequences {
    /// Those that number the rows of a new column during the copy.
    pub objects: Vec<OwnObject>,
    pub create: Vec<String>,
    /// For each such column, its name and its value.
    pub values: Vec<(String, String)>,
    /// They run once the new table has the name, and before the old one is dropped.
    pub(super) switch: Vec<String>,
}

impl Sequences {
    /// Takes the defaults out of `new` that name a sequence which does not exist yet. `is_filled` says whether a column has
    /// its values from the old row.
    pub fn plan(
        table: &Relation,
        names: &OwnNames,
        old: &TableDescription,
        new: &mut TableDescription,
        is_filled: impl Fn(&str) -> bool,
    ) -> Self {
        let mut sequences = Self::default();
        // The sequence of a column that goes is only dropped with the old table, and a new column may want its name.
        for (number, column) in (1..).zip(&old.columns) {
            if let Some(sequence) =
                column.sequence.as_ref().filter(|_| new.column(&column.name).is_none() || !is_filled(&column.name))
            {
                let retired = names.ident(&format!("oldsequence{number}"));
                sequences.switch.push(format!("ALTER SEQUENCE {} RENAME TO {retired}", table.sibling(&sequence.name)));
            }
        }
        for (number, column) in (1..).zip(&mut new.columns) {
            let old_sequence =
                old.column(&column.name).filter(|_| is_filled(&column.name)).and_then(|old| old.sequence.as_ref());
            let role = format!("sequence{number}");
            match (old_sequence, column.sequence.clone()) {
                (Some(old), None) if old.identity.is_none() => sequences.pass_on(table, old, column),
                (Some(old), Some(new)) if old.identity.is_none() && new.identity.is_none() => {
                    column.default = Some(next_value(&table.sibling(&old.name)));
                    sequences.switch.push(format!("ALTER SEQUENCE {} AS {}", table.sibling(&old.name), new.data_type));
                    sequences.pass_on(table, old, column);
                }
                (Some(was), Some(new)) => {
                    sequences.switch.push(format!(
                        "ALTER SEQUENCE {} RENAME TO {}",
                        table.sibling(&was.name),
                        names.ident(&role)
                    ));
                    let position = format!("last_value, is_called) FROM {}", names.sql(&role));
                    sequences.make_anew(
                        table,
                        &old.owner,
                        &Sequence { name: was.name.clone(), ..new },
                        column,
                        &position,
                    );
                }
                (None, Some(new)) if is_filled(&column.name) => {
                    let position = format!("max({0})) FROM {1} HAVING max({0}) > 0", ident(&column.name), table.sql());
                    sequences.make_anew(table, &old.owner, &new, column, &position);
                }
                (None, Some(new)) => {
                    let own = names.sql(&role);
                    sequences.objects.push(names.object(ObjectKind::Sequence, &role));
                    sequences.create.push(format!("CREATE SEQUENCE {own} AS {} {}", new.data_type, new.options));
                    sequences.values.push((column.name.clone(), next_value(&own)));
                    sequences.make_anew(table, &old.owner, &new, column, &format!("last_value, is_called) FROM {own}"));
                }
                (_, None) => {}
            }
        }
        sequences
    }

    fn pass_on(&mut self, table: &Relation, sequence: &Sequence, column: &DescribedColumn) {
        let name = table.sibling(&sequence.name);
        self.switch.push(format!("ALTER SEQUENCE {name} OWNED BY {}.{}", table.sql(), ident(&column.name)));
    }

    /// `position` ends the query that calls `setval`.
    fn make_anew(
        &mut self,
        table: &Relation,
        owner: &str,
        sequence: &Sequence,
        column: &mut DescribedColumn,
        position: &str,
    ) {
        let name = table.sibling(&sequence.name);
        let alter = format!("ALTER TABLE {} ALTER COLUMN {}", table.sql(), ident(&column.name));
        column.default = None;
        if let Some(when) = &sequence.identity {
            self.switch
                .push(format!("{alter} ADD GENERATED {when} AS IDENTITY (SEQUENCE NAME {name} {})", sequence.options));
        } else {
            self.switch.push(format!("CREATE SEQUENCE {name} AS {} {}", sequence.data_type, sequence.options));
            self.switch.push(format!("ALTER SEQUENCE {name} OWNER TO {owner}"));
            self.pass_on(table, sequence, column);
            self.switch.push(format!("{alter} SET DEFAULT {}", next_value(&name)));
        }
        self.switch.push(format!("SELECT pg_catalog.setval({}, {position}", string(&name)));
    }
}

fn next_value(sequence: &str) -> String {
    format!("nextval({})", string(sequence))
}
