//! Runs the statements that look at a [`Family`], and that take it apart.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::{ChildMember, ChunkedStep, Family, Link, Member, Removal, RemovalWork};

use super::{BatchExecutor, with_children};
use crate::base::{Fault, FaultKind};
use crate::db::{Access, Connection, Params};
use crate::records::chunks::RowIdentity;

/// A smaller family stays in one transaction, however long that takes.
const FEWEST_ROWS_TAKEN_APART: u64 = 100;

/// So many of a going row's children are remembered.
const REMEMBERED_CHILDREN: usize = 8;

/// The row whose children are going, and how many of them go at a time.
pub struct FamilyParams<'a> {
    key: &'a Bound,
    rows: Value,
}

impl<'a> FamilyParams<'a> {
    pub fn new(key: &'a Bound, rows: u64) -> Self {
        Self { key, rows: rows.into() }
    }
}

impl Params for FamilyParams<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        if name == ":rows" {
            return Some(&self.rows);
        }
        let number: usize = name.strip_prefix(":key")?.parse().ok()?;
        self.key.0.as_slice().get(number.checked_sub(1)?)
    }
}

/// Whether the source row with a key has a big family, and nothing is known to forbid its delete.
pub fn can_take_apart(connection: &mut dyn Connection, family: &Family, key: &Bound) -> Result<bool, Fault> {
    let params = FamilyParams::new(key, FEWEST_ROWS_TAKEN_APART);
    let answer = connection.in_transaction(Access::Read, |connection| {
        // The user's statements find their rows through the batch table.
        if matches!(family.parent.removal.work, RemovalWork::Statements(_)) {
            prepare(connection, &family.parent.removal, &params)?;
        }
        for query in &family.forbidding_queries {
            if connection.exists(query, &params)? {
                return Ok(false);
            }
        }
        let Some(size_queries) = &family.size_queries else { return Ok(true) };
        let mut size = 0;
        for query in size_queries {
            size += connection.value::<u64>(query, &params)?;
            if size >= FEWEST_ROWS_TAKEN_APART {
                return Ok(true);
            }
        }
        Ok::<_, Fault>(false)
    });
    match answer {
        Err(fault) if matches!(fault.kind, FaultKind::TooLong | FaultKind::Data) => Ok(false),
        answer => answer,
    }
}

/// Gives the number of rows that it changes.
pub fn remove(
    connection: &mut dyn Connection,
    chunked: &ChunkedStep,
    executor: &dyn BatchExecutor,
    removal: &Removal,
    params: &FamilyParams,
) -> Result<u64, Fault> {
    connection.execute_all(chunked.table_lock())?;
    prepare(connection, removal, params)?;
    match &removal.work {
        RemovalWork::Statements(statements) => {
            let mut changed = 0;
            for sql in statements {
                changed += connection.execute(sql, params)?;
            }
            Ok(changed)
        }
        RemovalWork::Move(action) => {
            let destination = executor.destination().expect("only a move has a family that is moved");
            destination.move_rows(connection, action)
        }
        RemovalWork::DeleteWithChildren(tree) => with_children::delete_listed(connection, tree),
    }
}

/// The key of the child that a removal would take first. Absent if none is left, or if its key does not name it.
pub fn first_child(
    connection: &mut dyn Connection,
    removal: &Removal,
    child: &ChildMember,
    parent: &Bound,
) -> Result<Option<Bound>, Fault> {
    let params = FamilyParams::new(parent, 1);
    prepare(connection, removal, &params)?;
    Ok(connection.bound(&child.key_query, &params)?.filter(|key| !key.0.contains(&Value::Null)))
}

pub fn identity(connection: &mut dyn Connection, member: &Member, key: &Bound) -> Result<RowIdentity, Fault> {
    let params = FamilyParams::new(key, 1);
    let mut identity = RowIdentity { digest: connection.value(&member.digest_query, &params)?, children: Vec::new() };
    for link in member.links.iter().rev() {
        let sql = format!("{}\nLIMIT {REMEMBERED_CHILDREN}", digests_query(connection, link, &params)?);
        identity.children = connection.column(&sql, &params)?;
        if !identity.children.is_empty() {
            break;
        }
    }
    Ok(identity)
}

/// Whether the row with a key is known to be the one that had an identity: it is unchanged, or has one of its children.
pub fn is_same_row(
    connection: &mut dyn Connection,
    member: &Member,
    key: &Bound,
    identity: &RowIdentity,
) -> Result<bool, Fault> {
    let params = FamilyParams::new(key, 1);
    let digest: Option<String> = connection.value(&member.digest_query, &params)?;
    if digest == identity.digest || digest.is_none() || identity.children.is_empty() {
        return Ok(digest.is_some() && digest == identity.digest);
    }
    let children: Vec<_> = identity.children.iter().map(|digest| connection.dialect().string(digest)).collect();
    for link in member.links.iter().rev() {
        let digests = digests_query(connection, link, &params)?;
        let sql = format!("SELECT 1 FROM ({digests}) AS children WHERE digest IN ({}) LIMIT 1", children.join(", "));
        if connection.exists(&sql, &params)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn digests_query<'a>(connection: &mut dyn Connection, link: &'a Link, params: &FamilyParams) -> Result<&'a str, Fault> {
    if matches!(link.removal.work, RemovalWork::Statements(_)) {
        prepare(connection, &link.removal, params)?;
    }
    Ok(&link.digests_query)
}

fn prepare(connection: &mut dyn Connection, removal: &Removal, params: &FamilyParams) -> Result<(), Fault> {
    for table in &removal.tables {
        connection.reset_temp_table(table)?;
    }
    if let Some(listing) = &removal.listing {
        with_children::list(connection, listing, params)?;
    }
    Ok(())
}
