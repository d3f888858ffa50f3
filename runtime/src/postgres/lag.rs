//! How far behind the replicas are, from positions in the WAL. The server's own `replay_lag` stands still when
//! a replica does, which is just when it matters.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rowmill_compiler::job::pacing::spell_duration;

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, Row, params};

/// Where the primary and its replicas are in the WAL.
pub struct WalPositions {
    primary: i64,
    /// That of the replica which is furthest behind, if there is any.
    replayed: Option<i64>,
    /// The replicas that this role may not see the state of.
    hidden_replicas: u64,
}

#[derive(Default)]
pub struct LagTracker {
    /// The positions that some replica has not reached, oldest first.
    unreplayed: VecDeque<SeenPosition>,
    has_seen_replica: bool,
}

struct SeenPosition {
    position: i64,
    /// When the primary was first seen there.
    at: Instant,
}

impl WalPositions {
    pub fn read(connection: &mut dyn Connection) -> Result<Self, Fault> {
        let sql = "SELECT pg_current_wal_flush_lsn() - '0/0' AS flushed, min(replay_lsn) - '0/0' AS replayed, \
                   count(*) FILTER (WHERE state IS NULL) AS hidden FROM pg_stat_replication";
        let read = |row: Row| {
            Ok(Self {
                primary: row.get("flushed")?,
                replayed: row.get("replayed")?,
                hidden_replicas: row.get("hidden")?,
            })
        };
        match connection.map_rows(sql, params![], read)?.pop() {
            Some(positions) if positions.hidden_replicas == 0 => Ok(positions),
            _ => {
                Err(FaultKind::Fatal
                    .fault("`throttle lag` may not see the replicas; run GRANT pg_monitor TO this role"))
            }
        }
    }
}

impl LagTracker {
    /// What to wait for, if a replica lacks what the primary had longer ago than `most`.
    pub fn reason_to_wait(&mut self, now: &WalPositions, most: Duration) -> Option<String> {
        let Some(replayed) = now.replayed else {
            return if self.has_seen_replica { Some("a replica to connect again".to_owned()) } else { None };
        };
        self.has_seen_replica = true;
        if self.unreplayed.back().is_none_or(|last| last.position < now.primary) {
            self.unreplayed.push_back(SeenPosition { position: now.primary, at: Instant::now() });
        }
        self.unreplayed.retain(|seen| seen.position > replayed);
        if self.unreplayed.front()?.at.elapsed() <= most {
            return None;
        }
        Some(format!("the replicas to come within {}", spell_duration(most)))
    }
}
