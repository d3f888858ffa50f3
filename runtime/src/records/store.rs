//! What keeping the records takes on each engine, beside the SQL that both share.

use crate::base::{Error, Fault};
use crate::db::Connection;

pub trait RecordStore {
    /// Names the set of records in use, since a database can have several.
    fn records_location(&self) -> &str;

    /// The jobs that have records, in order.
    fn jobs(&self) -> Result<Vec<String>, Error>;

    /// Makes a table among the records. Only those who run the job may read it.
    fn create_table(&self, connection: &mut dyn Connection, name: &str, definitions: &str) -> Result<(), Fault>;

    /// Adds what is particular to the engine to records that have just been made, or are about to be migrated.
    fn complete_records(&self, _connection: &mut dyn Connection) -> Result<(), Fault> {
        Ok(())
    }

    /// Tells roles that may not read the records which jobs are in them, on an engine that has roles.
    fn announce_jobs(&self, _connection: &mut dyn Connection, _jobs: &[String]) -> Result<(), Fault> {
        Ok(())
    }
}
