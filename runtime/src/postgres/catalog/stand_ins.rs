//! Keeps track of the [stand-ins](rowmill_compiler::catalog::stand_ins), so that the catalog shows each in the place of its table,
//! and the server is asked about it by whatever name.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use postgres::error::SqlState;
use rowmill_compiler::catalog::description::TableDescription;
use rowmill_compiler::catalog::stand_ins::{RealTable, StandIns, TEMPORARY};
use rowmill_compiler::catalog::{SqlError, Table};
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::sql::TableName;
use rowmill_compiler::sql::lexer::{Token, TokenKind};

use super::{ServerCatalog, error_at, with_nulls};
use crate::base::Fault;
use crate::db::{Connection, Row, params};
use crate::engine::StoredCode;
use crate::postgres::schema::{self, Relation};

const DIALECT: Dialect = Dialect::Postgres;
/// Nothing that is tried should have to wait. If it does, another session is making the same object.
const SHORT_WAIT: &str =
    "SET LOCAL lock_timeout = '100ms'; SET LOCAL check_function_bodies = off; SET LOCAL temp_tablespaces = ''";

/// The temporary relations, and where they seem to be.
#[derive(Clone, Default)]
pub(super) struct TemporaryRelations {
    /// By their oids, those of every kind.
    places: HashMap<i64, Place>,
    /// The schema and the name of each, now or earlier. A real relation of that name no longer counts.
    taken_names: HashSet<(String, String)>,
    /// The tables and views among them.
    relations: Vec<Relation>,
    /// By their oids, those of the real tables that have stand-ins.
    descriptions: HashMap<i64, Rc<TableDescription>>,
    /// The schemas on the search path.
    path: Vec<String>,
}

#[derive(Clone)]
struct Place {
    schema: String,
    /// The oid of the table that it stands in for.
    real: Option<i64>,
}

impl TemporaryRelations {
    pub fn is_empty(&self) -> bool {
        self.taken_names.is_empty()
    }

    /// The application's relations, as the DDL that has been tried would leave them.
    pub fn merged_with(&self, real: &[Relation]) -> Vec<Relation> {
        let replaced: HashSet<_> = self.places.values().filter_map(|place| place.real).collect();
        let mut merged: Vec<_> = real.iter().filter(|relation| !replaced.contains(&relation.oid)).cloned().collect();
        for temporary in &self.relations {
            let Some(place) = self.places.get(&temporary.oid) else { continue };
            let mut relation = temporary.clone();
            relation.map_parents(|oid| self.places.get(&oid).and_then(|parent| parent.real).unwrap_or(oid));
            if let Some(real) = real.iter().find(|real| Some(real.oid) == place.real) {
                relation = relation.standing_in_for(real);
            }
            relation.schema.clone_from(&place.schema);
            relation.is_visible = place.schema == TEMPORARY || self.path.contains(&place.schema);
            merged.push(relation);
        }
        merged
    }

    pub fn is_taken(&self, schema: &str, name: &str) -> bool {
        self.taken_names.contains(&(schema.to_owned(), name.to_owned()))
    }

    /// That of the real table for which a table of the catalog stands in.
    pub fn real_description(&self, table: &Table) -> Option<&TableDescription> {
        let relation = self.relations.iter().find(|relation| relation.name == table.name)?;
        self.descriptions
            .get(&self.places.get(&relation.oid).filter(|place| place.schema == table.schema)?.real?)
            .map(Rc::as_ref)
    }

    /// Some SQL with the temporary schema in each name that has been taken, as in `public.t` and `'public.t_id_seq'`. A bare name
    /// reaches a temporary relation by itself. The tokens stay as many as they were.
    pub fn redirect(&self, sql: &str) -> String {
        if self.is_empty() {
            return sql.to_owned();
        }
        let tokens: Vec<_> = DIALECT.tokens(sql).collect();
        let name = |token: &Token| DIALECT.names(token.text).pop().unwrap_or_default();
        let mut redirected = String::new();
        for (at, token) in tokens.iter().enumerate() {
            match &tokens[at..] {
                [schema, dot, table, ..] if dot.is(".") && self.is_taken(&name(schema), &name(table)) => {
                    redirected += TEMPORARY
                }
                _ if token.kind == TokenKind::String && token.text.starts_with('\'') && !token.text.contains(' ') => {
                    redirected += &format!("'{}'", self.redirect(&token.text[1..token.text.len() - 1]));
                }
                _ => redirected += token.text,
            }
        }
        redirected
    }

    /// Reads them again. `place_of` says where a new one of some name belongs.
    fn read(&mut self, connection: &mut dyn Connection, place_of: impl Fn(&str) -> Place) -> Result<(), Fault> {
        let sql = "SELECT c.oid, relname, (SELECT indrelid FROM pg_index WHERE indexrelid = c.oid) AS indexed \
                   FROM pg_class c WHERE relnamespace = pg_my_temp_schema() AND relname !~ '^rowmill_' ORDER BY indexed NULLS FIRST";
        let read =
            |row: Row| Ok((row.get::<i64>("oid")?, row.get::<String>("relname")?, row.get::<Option<i64>>("indexed")?));
        for (oid, name, indexed) in connection.map_rows(sql, params![], read)? {
            let of_table =
                indexed.and_then(|table| self.places.get(&table)).map(|table| Place { real: None, ..table.clone() });
            let place = self.places.entry(oid).or_insert_with(|| of_table.unwrap_or_else(|| place_of(&name)));
            self.taken_names.insert((place.schema.clone(), name));
        }
        self.relations = schema::temporary_relations(connection)?;
        Ok(())
    }

    pub fn read_path(&mut self, connection: &mut dyn Connection) -> Result<(), Fault> {
        self.path = connection.column("SELECT unnest(current_schemas(false))", params![])?;
        Ok(())
    }

    /// Whether a bare name finds a temporary table first, as it does unless the search path says otherwise.
    fn come_first(&self) -> bool {
        !self.path.iter().skip(1).any(|schema| schema.starts_with(TEMPORARY))
    }
}

impl ServerCatalog {
    /// Whether a bare name would find a stand-in, and no event trigger does what a rollback would not undo.
    fn can_try_ddl(&mut self) -> bool {
        let connection = self.connection.get_mut().as_dyn();
        let has_side_effects = *self
            .ddl_has_side_effects
            .get_or_insert_with(|| event_triggers_have_side_effects(connection).unwrap_or(true));
        self.temporary.come_first() && !has_side_effects
    }

    /// Runs DDL, or else leaves all as it was.
    fn try_ddl(&mut self, ddl: &str) -> Result<(), postgres::Error> {
        let session = &mut self.connection.get_mut().session;
        session.try_send(&format!("SAVEPOINT question; {SHORT_WAIT}"))?;
        let result = session.try_send(ddl);
        let ending =
            if result.is_ok() { &format!("RELEASE question; {}", super::USUAL_WAIT) } else { super::ROLL_BACK };
        session.try_send(ending)?;
        self.changes += 1;
        result.map(drop)
    }

    fn read_stand_ins(&mut self, place_of: impl Fn(&str) -> Place) -> bool {
        let is_read = self.temporary.read(self.connection.get_mut(), place_of).is_ok();
        self.merge_tables();
        is_read
    }
}

fn event_triggers_have_side_effects(connection: &mut dyn Connection) -> Result<bool, Fault> {
    Ok(connection.exists("SELECT 1 FROM pg_event_trigger WHERE evtenabled <> 'D'", params![])?
        && StoredCode::read(connection)?.side_effect(&["CREATE ALTER DROP".to_owned()]).is_some())
}

/// Whether an error is about what a statement says, and not about the role, the server or temporary tables.
fn is_about_statement(code: &SqlState) -> bool {
    const OTHERS: [SqlState; 3] =
        [SqlState::INSUFFICIENT_PRIVILEGE, SqlState::INVALID_TABLE_DEFINITION, SqlState::WRONG_OBJECT_TYPE];
    let is_of_class = code.code().starts_with("42") || code.code().starts_with("22");
    (is_of_class && !OTHERS.contains(code)) || *code == SqlState::DEPENDENT_OBJECTS_STILL_EXIST
}

impl StandIns for ServerCatalog {
    fn contains(&self, table: &Table) -> bool {
        self.temporary.is_taken(&table.schema, &table.name)
    }

    fn first_schema(&self) -> Option<&String> {
        self.temporary.path.iter().find(|schema| !schema.starts_with(TEMPORARY))
    }

    fn add(&mut self, tables: &[RealTable], statements: &[String]) -> bool {
        let mut with_these = self.temporary.clone();
        let mut places = HashMap::new();
        for RealTable { table, description } in tables {
            let real = self
                .real
                .iter()
                .find(|real| real.schema == table.schema && real.name == table.name)
                .map(|real| real.oid);
            with_these.taken_names.insert((table.schema.clone(), table.name.clone()));
            with_these.descriptions.extend(real.map(|oid| (oid, Rc::new(description.clone()))));
            places.insert(table.name.as_str(), Place { schema: table.schema.clone(), real });
        }
        if !self.can_try_ddl() || self.try_ddl(&with_these.redirect(&statements.join(";\n"))).is_err() {
            return false;
        }
        self.temporary = with_these;
        // Any other is the sequence of an identity column.
        let other = Place { schema: tables[0].table.schema.clone(), real: None };
        self.read_stand_ins(|name| places.get(name).unwrap_or(&other).clone())
    }

    fn reaches_real_relation(&self, name: &TableName) -> bool {
        let parts: Vec<_> = name.schema.iter().chain([&name.name]).map(|part| DIALECT.ident(part)).collect();
        let sql = "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
                   WHERE c.oid = to_regclass(:1) AND relpersistence <> 't'";
        match self.in_savepoint(|connection| connection.as_dyn().value::<Option<String>>(sql, params![parts.join(".")]))
        {
            Ok(Ok(schema)) => schema.is_some_and(|schema| !self.temporary.is_taken(&schema, &name.name)),
            _ => true,
        }
    }

    fn change_relations(&mut self, ddl: &str, schema: Option<&str>) -> Result<bool, SqlError> {
        let can_try = self.can_try_ddl();
        let Some(schema) = schema.map(str::to_owned).or(self.first_schema().cloned()).filter(|_| can_try) else {
            return Ok(false);
        };
        let sent = self.temporary.redirect(&with_nulls(ddl));
        match self.try_ddl(&sent) {
            Ok(()) => Ok(self.read_stand_ins(|_| Place { schema: schema.clone(), real: None })),
            Err(error) => match error.as_db_error() {
                Some(error) if is_about_statement(error.code()) && error.where_().is_none() => {
                    Err(error_at(error, "", &sent, ddl))
                }
                _ => Ok(false),
            },
        }
    }

    fn change_other_object(&mut self, ddl: &str) -> bool {
        self.can_try_ddl() && self.try_ddl(&self.temporary.redirect(ddl)).is_ok() && self.read_code().is_ok()
    }

    fn check_syntax(&self, sql: &str) -> Result<(), SqlError> {
        let sent = with_nulls(sql);
        let error = self.in_savepoint(|connection| connection.session.try_parse(&sent).err())?;
        match error.as_ref().and_then(postgres::Error::as_db_error) {
            Some(error) if *error.code() == SqlState::SYNTAX_ERROR => Err(error_at(error, "", &sent, sql)),
            _ => Ok(()),
        }
    }
}
