//! Notices when a source's keys have come to name other rows, after which its checkpoints mean nothing.

use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::KeyedSource;

use crate::base::Fault;
use crate::db::Connection;

pub trait KeyVerifier: Send {
    /// What it will take to see that the keys still name the same rows. It is stored with the step.
    fn fingerprint(
        &mut self,
        connection: &mut dyn Connection,
        keyed: &KeyedSource,
        checkpoint: Option<&Bound>,
    ) -> Result<String, Fault>;

    /// Fails if the source has been renumbered or rebuilt since the fingerprint was taken.
    fn verify(&mut self, connection: &mut dyn Connection, keyed: &KeyedSource, fingerprint: &str) -> Result<(), Fault>;

    /// Whether keys can change while the schema stays the same, so that each batch must verify them and renew the
    /// fingerprint. If not, the reload that follows any change of the schema verifies them.
    fn is_needed_in_each_batch(&self) -> bool;
}
