//! Indexes and constraints that are added to a table where it stands. Each is prepared under a name of rowmill's, and gets
//! its own at the switch. On a partitioned table each partition gets one, which the table's own then takes over.

use super::definition::create_index;
use super::{NewForeignKey, conflict_query, default_name, ident};
use crate::catalog::Table;
use crate::catalog::description::{Constraint, ConstraintKind, DescribedIndex, Relation, TableDescription};
use crate::generate::online::{Build, ObjectKind, OnlineChange, OwnNames, OwnObject, Switch};

pub(crate) struct InPlace<'a> {
    table: &'a Table,
    description: &'a TableDescription,
    names: OwnNames,
    objects: Vec<OwnObject>,
    attach: Vec<String>,
    builds: Vec<Build>,
    switch: Switch,
}

impl<'a> InPlace<'a> {
    /// `first` are the statements with which the switch begins.
    pub fn new(table: &'a Table, description: &'a TableDescription, first: Vec<String>) -> Self {
        let switch = Switch { statements: first, ..Switch::default() };
        Self {
            table,
            description,
            names: OwnNames::of(table),
            objects: Vec::new(),
            attach: Vec::new(),
            builds: Vec::new(),
            switch,
        }
    }

    fn is_partitioned(&self) -> bool {
        self.description.partitioning.is_some()
    }

    fn leaves(&self) -> Vec<Relation> {
        if self.is_partitioned() { self.description.leaves.clone() } else { vec![Relation::of(self.table)] }
    }

    fn next_name(&self, role: &str) -> String {
        self.names.name(&format!("{role}{}", self.objects.len() + 1))
    }

    /// Gives the name that it is prepared under.
    fn build_index(&mut self, leaf: &Relation, create: impl Fn(&str, &str) -> String) -> String {
        let name = self.next_name("index");
        self.builds.push(Build::ConcurrentIndex {
            sql: create(&ident(&name), &leaf.sql()),
            name: name.clone(),
            table: leaf.sql(),
        });
        self.objects.push(OwnObject {
            kind: ObjectKind::Index,
            schema: leaf.schema.clone(),
            table: String::new(),
            name: name.clone(),
        });
        name
    }

    /// `body` is what follows the table's name in the user's statement, and `is_taken` knows the names in a schema.
    /// The partitions that are `indexed` already get none.
    pub fn add_index(
        &mut self,
        index: &DescribedIndex,
        body: &str,
        indexed: &[Relation],
        is_taken: &dyn Fn(&str, &str) -> bool,
    ) {
        let unique = if index.definition.starts_with("CREATE UNIQUE") { "UNIQUE " } else { "" };
        for leaf in self.leaves().into_iter().filter(|leaf| !indexed.contains(leaf)) {
            let prepared = self.build_index(&leaf, |name, table| {
                format!("CREATE {unique}INDEX CONCURRENTLY {name} ON {table} {body}")
            });
            let name = if self.is_partitioned() {
                default_name(&leaf.name, &index.field_names, "idx", |name| is_taken(&leaf.schema, name))
            } else {
                index.name.clone()
            };
            self.switch.statements.push(format!("ALTER INDEX {} RENAME TO {}", leaf.sibling(&prepared), ident(&name)));
        }
        if self.is_partitioned() {
            self.switch.statements.push(format!(
                "CREATE {unique}INDEX {} ON {} {body}",
                ident(&index.name),
                self.table.sql()
            ));
        }
    }

    /// A primary key or a unique constraint.
    pub fn add_key(&mut self, key: &Constraint, index: &DescribedIndex, is_taken: &dyn Fn(&str, &str) -> bool) {
        let (words, columns, label) = match key.kind {
            ConstraintKind::PrimaryKey => ("PRIMARY KEY", &[][..], "pkey"),
            _ => ("UNIQUE", &index.field_names[..], "key"),
        };
        for leaf in self.leaves() {
            let prepared = self.build_index(&leaf, |name, table| create_index(index, "CONCURRENTLY ", name, table));
            let name = if self.is_partitioned() {
                default_name(&leaf.name, columns, label, |name| is_taken(&leaf.schema, name))
            } else {
                key.name.clone()
            };
            self.switch
                .statements
                .push(leaf.add_constraint(&name, &format!("{words} USING INDEX {}{}", ident(&prepared), key.deferral)));
        }
        if self.is_partitioned() {
            self.switch.statements.push(Relation::of(self.table).add_constraint(&key.name, &key.definition));
        }
    }

    /// Gives the name that it is prepared under.
    fn validate(&mut self, table: &Relation, definition: &str) -> String {
        let object = table.constraint(ObjectKind::Constraint, &self.next_name("constraint"));
        self.attach.push(table.add_constraint(&object.name, &format!("{definition} NOT VALID")));
        self.builds.push(Build::Scan(object.validate_statement()));
        self.objects.push(object.clone());
        object.name
    }

    fn validate_and_rename(&mut self, table: &Relation, name: &str, definition: &str) {
        let prepared = self.validate(table, definition);
        // Citus renames no constraint. The prepared one has shown that the rows pass, and goes once the real one is there.
        if self.table.is_distributed() {
            return self.add_at_switch(name, definition, true);
        }
        self.switch.statements.push(format!(
            "ALTER TABLE {} RENAME CONSTRAINT {} TO {}",
            table.sql(),
            ident(&prepared),
            ident(name)
        ));
    }

    /// The server reads no row for a `NOT NULL` that a valid check already proves.
    pub fn prove_not_null(&mut self, column: &str, is_inherited: bool) {
        let scope = if is_inherited || self.is_partitioned() { "" } else { " NO INHERIT" };
        self.validate(&Relation::of(self.table), &format!("CHECK ({} IS NOT NULL){scope}", ident(column)));
        // From PostgreSQL 18, the partitions' primary keys would each name a constraint of their own for it.
        if is_inherited && self.is_partitioned() {
            self.switch.statements.push(format!(
                "ALTER TABLE {} ALTER {} SET NOT NULL",
                self.table.sql(),
                ident(column)
            ));
        }
    }

    pub fn add_check(&mut self, check: &Constraint) {
        self.validate_and_rename(&Relation::of(self.table), &check.name, &check.definition);
    }

    pub fn add_foreign_key(&mut self, key: &NewForeignKey) {
        for leaf in self.leaves() {
            self.validate_and_rename(&leaf, &key.name, &key.definition);
        }
        if self.is_partitioned() {
            self.switch.statements.push(Relation::of(self.table).add_constraint(&key.name, &key.definition));
        }
    }

    /// For a constraint that cannot be prepared, since it needs what the switch makes, or that is not to be validated.
    pub fn add_at_switch(&mut self, name: &str, definition: &str, is_valid: bool) {
        let statement = Relation::of(self.table).add_unchecked(name, definition, is_valid, &mut self.switch.leftovers);
        self.switch.statements.push(statement);
    }

    pub fn finish(self) -> OnlineChange {
        let has = |kind| self.objects.iter().chain(&self.switch.leftovers).any(|object| object.kind == kind);
        let way = match (has(ObjectKind::Index), has(ObjectKind::Constraint) || has(ObjectKind::Unvalidated)) {
            (true, true) => "An index is built concurrently, and a constraint is added unchecked and then validated.",
            (true, false) => "The index is built concurrently.",
            (false, true) => "The constraint is added unchecked and then validated.",
            (false, false) => "The change is made at once.",
        };
        OnlineChange {
            table: self.table.clone(),
            way,
            conflict_query: conflict_query(self.table),
            objects: self.objects,
            create: Vec::new(),
            attach: self.attach,
            version_query: None,
            copy: None,
            builds: self.builds,
            switch: self.switch,
        }
    }
}
