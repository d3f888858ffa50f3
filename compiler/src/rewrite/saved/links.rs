//! Works out which saved rows must share a batch, since a foreign key is checked when each batch ends.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::catalog::{self, Catalog, ChildKey, Column, ForeignKey, ReferentialAction, Table};
use crate::generate::saved_result::{Edge, LINKED, Links};
use crate::generate::{KeyedSource, SAVED};

/// Tables that refer to several others multiply the paths and the queries.
const MOST_PATHS: usize = 200;

/// A chain of cascading keys from the source down to `table`. It is empty for the source itself.
#[derive(Clone)]
struct Path {
    table: Rc<Table>,
    joins: Vec<Join>,
}

#[derive(Clone)]
struct Join {
    parent: Rc<Table>,
    child: Rc<Table>,
    key: ForeignKey,
}

/// A new row goes with those that it refers to. `columns` are the target's, and `values` those that hold them until then.
/// Absent unless all the table's keys to itself are to the same columns, and all of those are given.
pub(super) fn of_inserted_rows(target: &Table, columns: &[Column], values: &[Column]) -> Option<Links> {
    let value_of = |name: &str| Some(&values[columns.iter().position(|column| column.name == name)?]);
    let mut links = Links { identity: Vec::new(), starts: Vec::new(), edges: Vec::new() };
    for key in target.foreign_keys.iter().filter(|key| key.applies_to(target)) {
        let pairs = key.pairs(target, target);
        let is_left_null =
            |name: &str| value_of(name).is_none() && target.column(name).is_some_and(|column| !column.has_default);
        if pairs.iter().any(|pair| is_left_null(&pair.child)) {
            continue;
        }
        let mut identity = Vec::new();
        let mut referred = Vec::new();
        for pair in &pairs {
            let (own, theirs) = (value_of(&pair.child)?, value_of(&pair.parent)?);
            identity.push(theirs.name.clone());
            referred.push(if target.dialect.enforces_column_types() {
                format!("CAST({} AS {})", own.name, theirs.declared_type)
            } else {
                own.name.clone()
            });
        }
        if !links.identity.is_empty() && links.identity != identity {
            return None;
        }
        let conditions =
            (1..).zip(&identity).map(|(number, column)| format!("{column} = {LINKED}.l{number}")).collect();
        links.starts.push(referred.join(", "));
        links.edges.push(Edge { results: referred.join(", "), tables: vec![SAVED.to_owned()], conditions });
        links.identity = identity;
    }
    if links.edges.is_empty() { None } else { Some(links) }
}

/// A deleted row goes with each that it would otherwise leave dangling, if `has_references`; and with each in which it
/// would clear one of the `deciding_columns`. Absent if there are none, or if they cannot be listed.
pub(super) fn of_deleted_rows(
    catalog: &dyn Catalog,
    source: &KeyedSource,
    deciding_columns: &BTreeSet<String>,
    has_references: bool,
) -> Option<Links> {
    let table = Rc::new(source.table.clone());
    let mut paths = Vec::new();
    add_paths(catalog, Path { table: table.clone(), joins: Vec::new() }, &mut paths)?;
    let own_row = &paths[0];
    let mut edges = Vec::new();
    let mut cascades = Vec::new();
    for parent in &paths {
        for ChildKey { child, key } in catalog::children(catalog, &parent.table) {
            let join = Join { parent: parent.table.clone(), child: child.clone(), key };
            let is_source = child == table;
            match join.key.on_delete {
                ReferentialAction::Forbid if has_references => {
                    let referring = paths.iter().filter(|path| path.table == child);
                    edges.extend(referring.map(|referring| edge(source, parent, &join, referring, Direction::ToChild)));
                }
                ReferentialAction::SetNull | ReferentialAction::SetDefault
                    if is_source
                        && join.key.columns.iter().any(|name| deciding_columns.contains(&table.spelling(name))) =>
                {
                    let mut edge = edge(source, parent, &join, own_row, Direction::ToChild);
                    edge.conditions.push(is_saved(source, "child0."));
                    edges.push(edge);
                }
                ReferentialAction::Cascade if is_source => cascades.push((parent, join)),
                _ => {}
            }
        }
    }
    if edges.is_empty() || edges.len() > MOST_PATHS {
        return None;
    }
    // A source row that is not saved may still go, with a saved one above it.
    for (parent, join) in cascades {
        edges.push(edge(source, parent, &join, own_row, Direction::ToChild));
        let mut upwards = edge(source, parent, &join, own_row, Direction::ToParent);
        upwards.conditions.push(format!("NOT {}", is_saved(source, "child0.")));
        edges.push(upwards);
    }
    let identity: Vec<_> = source.row_key.numbered('r', None).names().map(str::to_owned).collect();
    Some(Links { starts: vec![identity.join(", ")], identity, edges })
}

/// Adds a path, and all that go on from it without coming back to the source. Absent if one could go on without end, or
/// if a key reaches only some of a table's rows.
fn add_paths(catalog: &dyn Catalog, path: Path, paths: &mut Vec<Path>) -> Option<()> {
    paths.push(path.clone());
    for ChildKey { child, key } in catalog::children(catalog, &path.table) {
        if paths.len() > MOST_PATHS || !key.holds_for_all_rows(&child, &path.table) {
            return None;
        }
        if key.on_delete != ReferentialAction::Cascade || child.overlaps(&paths[0].table) {
            continue;
        }
        if path.joins.iter().any(|join| join.child == child) {
            return None;
        }
        let mut longer = Path { table: child.clone(), joins: path.joins.clone() };
        longer.joins.push(Join { parent: path.table.clone(), child, key });
        add_paths(catalog, longer, paths)?;
    }
    Some(())
}

#[derive(PartialEq)]
enum Direction {
    ToChild,
    ToParent,
}

/// Between two source rows: one with which a `parent` row goes, and one with which a `child` goes that refers to that.
fn edge(source: &KeyedSource, parent: &Path, reference: &Join, child: &Path, direction: Direction) -> Edge {
    let mut conditions = Vec::new();
    let mut tables_of = |path: &Path, side: &str| {
        let mut tables = vec![format!("{} AS {side}0", source.table.sql())];
        for (depth, join) in path.joins.iter().enumerate() {
            tables.push(format!("{} AS {side}{}", join.child.sql(), depth + 1));
            conditions.push(join.condition(&format!("{side}{depth}"), &format!("{side}{}", depth + 1)));
        }
        tables
    };
    let mut tables = tables_of(parent, "parent");
    tables.extend(tables_of(child, "child").into_iter().rev());
    conditions
        .push(reference.condition(&format!("parent{}", parent.joins.len()), &format!("child{}", child.joins.len())));
    let (from, to) = if direction == Direction::ToChild { ("parent0.", "child0.") } else { ("child0.", "parent0.") };
    if direction == Direction::ToParent {
        tables.reverse();
    }
    conditions.push(source.row_key.equals(from, |part| format!("{LINKED}.l{}", part + 1)));
    Edge { results: source.row_key.columns(to), tables, conditions }
}

fn is_saved(source: &KeyedSource, prefix: &str) -> String {
    let is_same = source
        .row_key
        .numbered('r', None)
        .equals("saved.", |part| format!("{prefix}{}", source.row_key.parts[part].sql()));
    format!("EXISTS (SELECT 1 FROM {SAVED} AS saved WHERE {is_same})")
}

impl Join {
    fn condition(&self, parent: &str, child: &str) -> String {
        let ident = |name: &str| self.child.dialect.ident(name);
        let pairs = self.key.pairs(&self.child, &self.parent);
        let terms: Vec<_> = pairs
            .iter()
            .map(|pair| format!("{parent}.{} = {child}.{}", ident(&pair.parent), ident(&pair.child)))
            .collect();
        terms.join(" AND ")
    }
}
