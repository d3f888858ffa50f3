//! The schemas that a round's program may run on.

use std::sync::Mutex;

use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};
use crate::engine::{Fingerprints, SchemaPart};

/// The schema that the program was judged on, and those that its own steps have made of it.
pub struct JudgedSchemas(Mutex<Vec<Fingerprints>>);

impl JudgedSchemas {
    pub fn new(schemas: Vec<Fingerprints>) -> Self {
        Self(Mutex::new(schemas))
    }

    /// Adds a schema that the compiler has foreseen, by replaying the DDL that has made it.
    pub fn add(&self, schema: Fingerprints) {
        let mut schemas = lock(&self.0);
        if !schemas.contains(&schema) {
            schemas.push(schema);
        }
    }

    /// Fails unless one of them agrees with every part of a reading.
    pub fn verify(&self, now: &Fingerprints) -> Result<(), Fault> {
        let agrees = |judged: &Fingerprints| {
            now.iter().all(|(part, fingerprint)| judged.get(part).map_or("", String::as_str) == fingerprint)
        };
        if !lock(&self.0).iter().any(agrees) {
            return Err(FaultKind::Outdated.fault("the schema has changed"));
        }
        Ok(())
    }

    /// Fails unless a reading has the settings that the run began with.
    pub fn verify_settings(&self, now: &Fingerprints) -> Result<(), Fault> {
        if !lock(&self.0).iter().any(|judged| judged.get(&SchemaPart::Settings) == now.get(&SchemaPart::Settings)) {
            return Err(FaultKind::Outdated.fault("the settings have changed"));
        }
        Ok(())
    }
}
