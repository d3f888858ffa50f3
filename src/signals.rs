//! Turns Ctrl-C and SIGTERM into a request to stop cleanly.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};

use crate::exit::Exit;

/// Gives the flag that the first such signal sets. A second one ends the process at once, which is as safe as any kill.
pub fn install_handlers() -> Arc<AtomicBool> {
    let interrupt = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM] {
        // Without the handlers a signal still stops the run, only less tidily.
        let _ =
            signal_hook::flag::register_conditional_shutdown(signal, Exit::Stopped.code().into(), interrupt.clone());
        let _ = signal_hook::flag::register(signal, interrupt.clone());
    }
    // A limit on the size of files is then an error to retry, as a full disk is.
    let _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
    interrupt
}
