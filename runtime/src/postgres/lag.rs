//! How far behind the replicas are, from positions in the WAL. The server's own `replay_lag` stands still when
//! a replica does, which is just when it matters.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rowmill_compiler::job::pacing::spell_duration;

use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, params};

const POSITIONS: &str = "SELECT pg_current_wal_flush_lsn() - '0/0', min(replay_lsn) - '0/0', count(*) FILTER (WHERE state IS NULL) FROM pg_stat_replication";

#[derive(Default)]
pub struct History(Mutex<Marks>);

#[derive(Default)]
struct Marks {
    /// Where the primary was and when, for each place that some replica has not reached.
    unreplayed: VecDeque<(i64, Instant)>,
    has_seen_replica: bool,
}

impl History {
    pub fn reason(&self, connection: &mut dyn Connection, most: Duration) -> Result<Option<String>, Fault> {
        let row = connection.row(POSITIONS, params![])?.unwrap_or_default();
        let [Some(primary), replayed, Some(0)] = [0, 1, 2].map(|column| row.get(column).and_then(|value| value.int()))
        else {
            return Err(
                FaultKind::Fatal.fault("`throttle lag` may not see the replicas; run GRANT pg_monitor TO this role")
            );
        };
        let mut marks = lock(&self.0);
        let Some(replayed) = replayed else {
            return Ok(marks.has_seen_replica.then(|| "a replica to connect again".to_owned()));
        };
        marks.has_seen_replica = true;
        if marks.unreplayed.back().is_none_or(|(last, _)| *last < primary) {
            marks.unreplayed.push_back((primary, Instant::now()));
        }
        marks.unreplayed.retain(|(position, _)| *position > replayed);
        let is_behind = marks.unreplayed.front().is_some_and(|(_, since)| since.elapsed() > most);
        Ok(is_behind.then(|| format!("the replicas to come within {}", spell_duration(most))))
    }
}
