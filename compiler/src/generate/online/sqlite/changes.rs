//! Each kind of online change on SQLite, put together from its parts.

use super::IndexTree;
use super::capture::Capture;
use super::schema_edit::{Declaration, edit, exchange, redeclare, redefine};
use crate::base::quote::{ident, string};
use crate::catalog::Table;
use crate::catalog::stored::{StoredIndex, StoredTable};
use crate::dialect::Dialect;
use crate::generate::KeyedSource;
use crate::generate::online::change_log::LogTables;
use crate::generate::online::{
    Build, Locator, ObjectKind, OnlineChange, OwnNames, OwnObject, RowMapping, Switch, TableCopy,
};
use crate::sql::ddl::{ClauseKind, TableBody, without_qualifiers};

/// A table's definition under another name. It has the same b-tree, but no index beside that, no foreign key and no
/// counter of its rowids.
pub(crate) fn bare_definition(table: &StoredTable, name: &str) -> String {
    let tokens = Dialect::Sqlite.tokens(&table.definition).filter(|token| !token.is("AUTOINCREMENT"));
    let text = without_qualifiers(&tokens.map(|token| token.text).collect::<String>());
    let is_stored_by_key = table.integer_key.is_some() || table.clustered_key.is_some();
    let body = TableBody::of(Dialect::Sqlite, &text).text_with(&text, |clause| match clause.kind {
        ClauseKind::ForeignKey | ClauseKind::Unique => false,
        ClauseKind::PrimaryKey => is_stored_by_key,
        _ => true,
    });
    format!("CREATE TABLE {} {body}", ident(name))
}

/// A change that has nothing to prepare yet.
fn change(table: &Table, way: &'static str, objects: Vec<OwnObject>, switch: Switch) -> OnlineChange {
    let names: Vec<_> = objects.iter().chain(&switch.leftovers).map(|object| string(&object.name)).collect();
    let conflict_query = format!(
        "SELECT 1 FROM sqlite_master WHERE name GLOB 'rowmill_*' AND (tbl_name = {} OR name IN ({}))",
        string(&table.name),
        names.join(", ")
    );
    let (create, attach, builds) = Default::default();
    OnlineChange {
        table: table.clone(),
        way,
        conflict_query,
        objects,
        create,
        attach,
        version_query: None,
        copy: None,
        builds,
        switch,
    }
}

/// `stored` is the table before the change, and `index` what SQLite has made of the statement.
pub(crate) fn create_index(keyed: &KeyedSource, stored: &StoredTable, index: &StoredIndex) -> OnlineChange {
    let table = &keyed.table;
    let names = OwnNames::of(table);
    let tree = IndexTree::new(stored, keyed, index, &names.name("index"));
    let logged = tree.columns();
    let definitions: Vec<_> =
        logged.iter().filter_map(|name| Some(table.column(name)?.definition_as(Dialect::Sqlite, name))).collect();
    let tables = LogTables::new(&names, &keyed.row_key);
    let capture = Capture { names: &names, stored, keyed, logged: &logged };

    let declaration =
        Declaration { kind: "index", name: &index.name, table: &table.name, definition: index.definition.as_deref() };
    let switch = Switch { statements: edit(redeclare(&tree.name, &declaration)), ..Switch::default() };
    let objects =
        [tables.objects().to_vec(), capture.objects(), vec![names.object(ObjectKind::Table, "index")]].concat();
    let log = tree.change_log(&tables);
    OnlineChange {
        create: [tables.create(&definitions).to_vec(), vec![tree.table_definition()]].concat(),
        attach: capture.statements(),
        version_query: Some(capture.version_query()),
        builds: vec![Build::Tree(Box::new(tree), Some(Box::new(log)))],
        ..change(table, "The index is built in batches.", objects, switch)
    }
}

/// The indexes of a table, as those of another that has the same columns, and is to be emptied.
fn retired_indexes(names: &OwnNames, table: &StoredTable, keyed: &KeyedSource) -> Vec<IndexTree> {
    let mut keyed = keyed.clone();
    keyed.table.name = names.name("old");
    let retired = |(number, index)| {
        IndexTree::new(table, &keyed, index, &names.name(&format!("old{number}"))).without_uniqueness()
    };
    (1..).zip(&table.indexes).map(retired).collect()
}

fn retired_objects(names: &OwnNames, table: &StoredTable) -> Vec<OwnObject> {
    let indexes = (1..=table.indexes.len()).map(|number| names.object(ObjectKind::Index, &format!("old{number}")));
    indexes.chain([names.object(ObjectKind::Table, "old")]).collect()
}

/// `statement` is the user's own. It runs once the index has been given an empty b-tree.
pub(crate) fn drop_index(
    keyed: &KeyedSource,
    stored: &StoredTable,
    index: &StoredIndex,
    statement: &str,
) -> OnlineChange {
    let names = OwnNames::of(&keyed.table);
    let tree = IndexTree::new(stored, keyed, index, &names.name("old1")).without_uniqueness();
    let statements = [
        vec![tree.table_definition()],
        edit([exchange(&tree.name, &index.name)]),
        vec![statement.to_owned()],
        tree.declare_as_index(Some("1")),
    ];
    let leftovers = vec![names.object(ObjectKind::Index, "old1")];
    let switch = Switch { statements: statements.concat(), leftovers, ..Switch::default() };
    change(&keyed.table, "The index is dropped at once, and its pages are freed in batches.", Vec::new(), switch)
}

/// The same for a table.
pub(crate) fn drop_table(keyed: &KeyedSource, stored: &StoredTable, statement: &str) -> OnlineChange {
    let names = OwnNames::of(&keyed.table);
    let trees = retired_indexes(&names, stored, keyed);
    let mut statements = vec![bare_definition(stored, &names.name("old"))];
    statements.extend(trees.iter().map(|tree| tree.definition(Some("1"))));
    let exchanges = trees.iter().zip(&stored.indexes).map(|(tree, index)| exchange(&tree.name, &index.name));
    statements.extend(edit(exchanges.chain([exchange(&names.name("old"), &stored.name)])));
    statements.push(statement.to_owned());
    let switch = Switch { statements, leftovers: retired_objects(&names, stored), ..Switch::default() };
    change(&keyed.table, "The table is dropped at once, and its pages are freed in batches.", Vec::new(), switch)
}

/// For a column whose constraints are about its default alone. `trial` has SQLite check them on one row, and `definition`
/// is that of the table with the column.
pub(crate) fn add_column(table: &Table, trial: Vec<String>, definition: &str) -> OnlineChange {
    let statements = [trial, edit([redefine(&table.name, Some(definition))])].concat();
    let way = "The column is added at once, and checked on one row, since all have the same value.";
    change(table, way, Vec::new(), Switch { statements, ..Switch::default() })
}

/// `new` is the table as it is to be, and `copy` what its [`bare_definition`] makes.
pub(crate) fn rebuild(mapping: RowMapping, old: &StoredTable, new: &StoredTable, copy: &KeyedSource) -> OnlineChange {
    let names = mapping.names.clone();
    let keyed = mapping.keyed.clone();
    let index_role = |position: usize| format!("index{}", position + 1);
    let tree = |(position, index)| IndexTree::new(new, copy, index, &names.name(&index_role(position)));
    let trees: Vec<_> = new.indexes.iter().enumerate().map(tree).collect();
    let capture = Capture { names: &names, stored: old, keyed: &keyed, logged: &[] };

    let mut objects = [LogTables::new(&names, &keyed.row_key).objects().to_vec(), capture.objects()].concat();
    objects.push(names.object(ObjectKind::Table, "new"));
    objects.extend((0..trees.len()).map(|position| names.object(ObjectKind::Table, &index_role(position))));
    let mut leftovers = retired_objects(&names, old);
    if let Locator::Map(_) = mapping.locator {
        objects.push(names.object(ObjectKind::Table, "map"));
        leftovers.push(names.object(ObjectKind::Table, "map"));
    }
    let mut statements = edit(swap(&names, &keyed, old, new, &trees));
    statements.extend(keep_counter(&names, old, new));

    let mut create = vec![bare_definition(new, &copy.table.name)];
    create.extend(trees.iter().map(IndexTree::table_definition));
    create.extend(mapping.create_tables());
    OnlineChange {
        create,
        attach: capture.statements(),
        version_query: Some(capture.version_query()),
        builds: trees.into_iter().map(|tree| Build::Tree(Box::new(tree), None)).collect(),
        copy: Some(TableCopy {
            step: mapping.step(&keyed.key),
            log: mapping.change_log(),
            mapping,
            partitions: Vec::new(),
        }),
        ..change(&keyed.table, "The table is rebuilt.", objects, Switch { statements, leftovers, ..Switch::default() })
    }
}

/// The table keeps its row in the schema, and so its triggers, its views, its statistics and the keys that refer to it.
fn swap(
    names: &OwnNames,
    keyed: &KeyedSource,
    old: &StoredTable,
    new: &StoredTable,
    trees: &[IndexTree],
) -> Vec<String> {
    let copy = names.name("new");
    let retired = names.name("old");
    let definition = bare_definition(old, &retired);
    let mut edits = vec![exchange(&old.name, &copy), redefine(&old.name, Some(&new.definition))];
    edits.extend(redeclare(
        &copy,
        &Declaration { kind: "table", name: &retired, table: &retired, definition: Some(&definition) },
    ));
    for (index, retired_tree) in old.indexes.iter().zip(retired_indexes(names, old, keyed)) {
        let definition = retired_tree.definition(Some("1"));
        let declaration =
            Declaration { kind: "index", name: &retired_tree.name, table: &retired, definition: Some(&definition) };
        match new.indexes.iter().position(|kept| kept.name == index.name) {
            Some(position) => {
                edits.push(exchange(&index.name, &trees[position].name));
                edits.push(redefine(&index.name, new.indexes[position].definition.as_deref()));
                edits.extend(redeclare(&trees[position].name, &declaration));
            }
            None => edits.extend(redeclare(&index.name, &declaration)),
        }
    }
    for (index, tree) in
        new.indexes.iter().zip(trees).filter(|(index, _)| old.indexes.iter().all(|was| was.name != index.name))
    {
        let definition = index.definition.as_deref();
        edits.extend(redeclare(
            &tree.name,
            &Declaration { kind: "index", name: &index.name, table: &old.name, definition },
        ));
    }
    edits
}

/// Starts or ends the counter of an `AUTOINCREMENT`. One that both tables have stays as it is.
fn keep_counter(names: &OwnNames, old: &StoredTable, new: &StoredTable) -> Vec<String> {
    let counts = |table: &StoredTable| Dialect::Sqlite.tokens(&table.definition).any(|token| token.is("AUTOINCREMENT"));
    let name = string(&old.name);
    match (counts(old), counts(new)) {
        (true, false) => vec![format!("DELETE FROM sqlite_sequence WHERE name = {name}")],
        (false, true) => {
            // Only such a table makes `sqlite_sequence`.
            let counted = names.sql("counted");
            let key = ident(new.integer_key.as_deref().unwrap_or_default());
            vec![
                format!("CREATE TABLE {counted} (id INTEGER PRIMARY KEY AUTOINCREMENT)"),
                format!("DROP TABLE {counted}"),
                format!(
                    "INSERT INTO sqlite_sequence SELECT {name}, {key} FROM {} ORDER BY {key} DESC LIMIT 1",
                    ident(&old.name)
                ),
            ]
        }
        _ => Vec::new(),
    }
}
