//! Reads a source's size and partitions from the catalog, and asks the planner which of them a search would read.

use std::collections::HashSet;

use rowmill_compiler::catalog::Table;
use rowmill_compiler::catalog::key::Partition;
use rowmill_compiler::generate::{KeyedSource, RowSearch};
use serde::Deserialize;

use super::settings;
use crate::base::{Fault, FaultKind};
use crate::db::{Access, Connection, Row, params};
use crate::engine::{FEW_PAGES, SizedPartition, SourceLayout};

/// The source, or one of the tables below it.
struct Relation {
    id: i64,
    parent: Option<i64>,
    name: String,
    pages: u64,
    /// Present for a partition, unless it takes any row.
    condition: Option<String>,
}

/// A node of what `EXPLAIN (FORMAT JSON)` prints.
#[derive(Deserialize)]
struct PlanNode {
    #[serde(rename = "Node Type")]
    kind: String,
    #[serde(rename = "Relation Name")]
    table: Option<String>,
    #[serde(rename = "Index Name")]
    index: Option<String>,
    #[serde(rename = "Plans", default)]
    children: Vec<PlanNode>,
}

#[derive(Deserialize)]
struct Explained {
    #[serde(rename = "Plan")]
    plan: PlanNode,
}

pub fn read(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    search: Option<&RowSearch>,
) -> Result<SourceLayout, Fault> {
    let table = &keyed.table;
    // Its pages are on other nodes, and it is taken to have many.
    if table.is_distributed() {
        return Ok(SourceLayout { pages: FEW_PAGES, ..SourceLayout::default() });
    }
    let mut relations = relations(connection, table)?;
    let all_partitions = partitions(table, &relations).map_or(0, |partitions| partitions.len());
    let mut index = None;
    if let Some(search) = search
        && (all_partitions > 0 || total_pages(&relations) >= FEW_PAGES)
        && let Some(plan) = explain(connection, &search.all_matches(keyed))?
    {
        let mut nodes = Vec::new();
        plan.collect(&mut nodes);
        let read: HashSet<_> = nodes.iter().filter_map(|node| node.table.as_ref()).collect();
        for relation in relations.iter_mut().filter(|relation| !read.contains(&relation.name)) {
            relation.pages = 0;
        }
        index = index_in_use(&nodes, &relations);
    }
    let pages = total_pages(&relations);
    let mut partitions = partitions(table, &relations);
    if let Some(partitions) = &mut partitions {
        partitions.retain(|partition| partition.pages > 0);
    }
    Ok(SourceLayout {
        pages,
        other_partitions: all_partitions - partitions.as_ref().map_or(0, Vec::len),
        partitions,
        index,
        has_scattered_key: pages >= FEW_PAGES && has_scattered_key(connection, keyed)?,
    })
}

fn relations(connection: &mut dyn Connection, table: &Table) -> Result<Vec<Relation>, Fault> {
    let read = |row: Row| {
        Ok(Relation {
            id: row.get("id")?,
            parent: row.get("parent")?,
            name: row.get("relname")?,
            pages: row.get("pages")?,
            condition: row.get("condition")?,
        })
    };
    // The conditions are stored, so their dates must read the same in any session.
    connection.in_transaction(Access::Read, |connection| {
        connection.execute_all([settings::exact_output()])?;
        connection.map_rows(include_str!("layout.sql"), params![table.sql()], read)
    })
}

fn total_pages(relations: &[Relation]) -> u64 {
    relations.iter().map(|relation| relation.pages).sum()
}

/// The lowest partitions that plain conditions tell apart. Absent if the source has none.
fn partitions(table: &Table, relations: &[Relation]) -> Option<Vec<SizedPartition>> {
    if table.partitioned_by.is_empty() { None } else { partitions_of(table, relations, relations.first()?) }
}

fn partitions_of(table: &Table, relations: &[Relation], parent: &Relation) -> Option<Vec<SizedPartition>> {
    let mut partitions = Vec::new();
    for child in children(relations, parent) {
        let partition = Partition { name: child.name.clone(), condition: child.condition.clone()? };
        if !partition.is_plain(table) {
            return None;
        }
        match partitions_of(table, relations, child) {
            Some(lower) => partitions.extend(lower),
            None => partitions.push(SizedPartition { partition, pages: pages_below(relations, child) }),
        }
    }
    if partitions.is_empty() { None } else { Some(partitions) }
}

fn children<'a>(relations: &'a [Relation], parent: &Relation) -> impl Iterator<Item = &'a Relation> {
    relations.iter().filter(|child| child.parent == Some(parent.id))
}

fn pages_below(relations: &[Relation], top: &Relation) -> u64 {
    top.pages + children(relations, top).map(|child| pages_below(relations, child)).sum::<u64>()
}

/// Absent if the query fails on a constant, which the step's own statement is to report.
fn explain(connection: &mut dyn Connection, query: &str) -> Result<Option<PlanNode>, Fault> {
    let json: String = match connection.value(&format!("EXPLAIN (FORMAT JSON) {query}"), params![]) {
        Err(fault) if matches!(fault.kind, FaultKind::Data | FaultKind::TooLong) => return Ok(None),
        json => json?,
    };
    // A plan that is nested too deeply to read is as good as none.
    Ok(serde_json::from_str::<Vec<Explained>>(&json).ok().and_then(|mut all| Some(all.pop()?.plan)))
}

impl PlanNode {
    fn collect<'a>(&'a self, nodes: &mut Vec<&'a Self>) {
        nodes.push(self);
        for child in &self.children {
            child.collect(nodes);
        }
    }

    /// A bitmap scan leaves its indexes to the nodes below it.
    fn first_index(&self) -> Option<&String> {
        self.index.as_ref().or_else(|| self.children.iter().find_map(Self::first_index))
    }
}

/// Absent if the plan reads more than a tenth of the source's pages whole.
fn index_in_use(nodes: &[&PlanNode], relations: &[Relation]) -> Option<String> {
    let mut scanned_pages = 0;
    let mut index = None;
    for node in nodes {
        let Some(relation) = relations.iter().find(|relation| node.table.as_ref() == Some(&relation.name)) else {
            continue;
        };
        if node.kind == "Seq Scan" {
            scanned_pages += relation.pages;
        }
        index = index.or(node.first_index());
    }
    if scanned_pages * 10 > total_pages(relations) { None } else { Some(format!("the index {}", index?)) }
}

/// Integers are left out, since the last of them also tells which rows are newer than the step. With no statistics, a
/// UUID is taken to be random.
fn has_scattered_key(connection: &mut dyn Connection, keyed: &KeyedSource) -> Result<bool, Fault> {
    let column = &keyed.key.parts[0].column;
    if column.is_integer() || column.is_time || keyed.key.is_by_storage() {
        return Ok(false);
    }
    // Only from PostgreSQL 14 is a range of pages read without the others.
    let sql = "SELECT current_setting('server_version_num')::int >= 140000 AND coalesce(min(abs(correlation)) < 0.5, :4 = 'uuid') \
               FROM pg_catalog.pg_stats WHERE schemaname = :1 AND tablename = :2 AND attname = :3";
    connection.value(sql, params![&*keyed.table.schema, &*keyed.table.name, &*column.name, &*column.declared_type])
}
