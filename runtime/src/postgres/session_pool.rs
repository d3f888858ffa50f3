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

/// The session that is kept, and since when.
#[derive(Clone, Default)]
pub struct IdleSession(Arc<Mutex<Option<(Session, Instant)>>>);

/// A session that may be kept when it is dropped.
pub struct Borrowed {
    /// Only absent while it is being dropped.
    session: Option<Session>,
    goes_back_to: Option<IdleSession>,
}

impl IdleSession {
    pub fn borrow(&self, address: &Address) -> Result<Borrowed, Fault> {
        let kept = lock(&self.0).take().filter(|(_, since)| since.elapsed() < LONGEST_IDLE);
        let session = match kept {
            Some((session, _)) => session,
            None => Session::open(address, Arc::default())?,
        };
        Ok(Borrowed { session: Some(session), goes_back_to: Some(self.clone()) })
    }

    /// Frees its place on the server.
    pub fn close(&self) {
        lock(&self.0).take();
    }
}

impl Borrowed {
    pub fn for_one_use(session: Session) -> Self {
        Self { session: Some(session), goes_back_to: None }
    }

    pub fn do_not_keep(&mut self) {
        self.goes_back_to = None;
    }
}

impl Deref for Borrowed {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.session.as_ref().expect("the session is there until the drop")
    }
}

impl DerefMut for Borrowed {
    fn deref_mut(&mut self) -> &mut Session {
        self.session.as_mut().expect("the session is there until the drop")
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if let (Some(mut session), Some(idle)) = (self.session.take(), &self.goes_back_to)
            && !session.has_failed()
        {
            session.clear_queue();
            *lock(&idle.0) = Some((session, Instant::now()));
        }
    }
}
