//! A command asks the server many short questions in a row, and a connection for each would take most of its time. So
//! the session of the last one is kept for a moment. None that has run a job's SQL is, since that may leave state behind.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::address::Address;
use super::session::Session;
use crate::base::Fault;
use crate::base::mutex::lock;

/// A session that has waited longer may be dead, or lack what has been set for its role since.
const LONGEST_IDLE: Duration = Duration::from_millis(100);

/// It holds one session at most.
#[derive(Clone, Default)]
pub struct SessionPool(Arc<Mutex<Option<IdleSession>>>);

struct IdleSession {
    session: Session,
    since: Instant,
}

/// A session that may be kept when it is dropped.
pub struct PooledSession {
    /// Only absent while it is being dropped.
    session: Option<Session>,
    pool: Option<SessionPool>,
}

impl SessionPool {
    pub fn borrow(&self, address: &Address) -> Result<PooledSession, Fault> {
        let kept = lock(&self.0).take().filter(|idle| idle.since.elapsed() < LONGEST_IDLE);
        let session = match kept {
            Some(idle) => idle.session,
            None => Session::open(address, Arc::default(), None)?,
        };
        Ok(PooledSession { session: Some(session), pool: Some(self.clone()) })
    }

    /// Frees its place on the server.
    pub fn close(&self) {
        lock(&self.0).take();
    }
}

impl PooledSession {
    pub fn for_one_use(session: Session) -> Self {
        Self { session: Some(session), pool: None }
    }

    pub fn do_not_keep(&mut self) {
        self.pool = None;
    }
}

impl Deref for PooledSession {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.session.as_ref().expect("the session is there until the drop")
    }
}

impl DerefMut for PooledSession {
    fn deref_mut(&mut self) -> &mut Session {
        self.session.as_mut().expect("the session is there until the drop")
    }
}

impl Drop for PooledSession {
    fn drop(&mut self) {
        if let (Some(mut session), Some(pool)) = (self.session.take(), &self.pool)
            && !session.has_failed()
        {
            session.clear_queue();
            *lock(&pool.0) = Some(IdleSession { session, since: Instant::now() });
        }
    }
}
