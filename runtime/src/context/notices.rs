//! Turns a step's notices into events. A trigger may raise one for every row, so only the first few are passed on.

use std::collections::HashSet;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use rowmill_compiler::base::diagnostic::Diagnostic;

use super::Message;
use crate::base::Event;
use crate::base::mutex::lock;
use crate::db::{Notice, NoticeSink};

/// So many different warnings are shown for a step, and as many other notices.
const MOST_SHOWN: usize = 50;

pub fn sink(step: &str, messages: Sender<Message>) -> NoticeSink {
    let step = step.to_owned();
    let warnings = Mutex::new(HashSet::new());
    let others = Mutex::new(HashSet::new());
    Arc::new(move |Notice { is_warning, mut message }| {
        let mut seen = lock(if is_warning { &warnings } else { &others });
        if seen.len() == MOST_SHOWN || !seen.insert(message.clone()) {
            return;
        }
        if seen.len() == MOST_SHOWN {
            message += " (any more are left out)";
        }
        let event = if is_warning {
            Event::warning(Diagnostic::warning(format!("step `{step}`: {message}")))
        } else {
            Event::Notice { step: step.clone(), message }
        };
        // The coordinator outlives its workers.
        let _ = messages.send(Message::Event(event));
    })
}
