//! Turns Ctrl-C and SIGTERM into a request to stop cleanly, and has Ctrl-Z wait until no lock is held.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use signal_hook::consts::{SIGCONT, SIGINT, SIGTERM, SIGTSTP, SIGXFSZ};
use signal_hook::iterator::Signals;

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
    let _ = handle_suspension();
    interrupt
}

fn handle_suspension() -> io::Result<()> {
    let is_continued = Arc::<AtomicBool>::default();
    signal_hook::flag::register(SIGCONT, is_continued.clone())?;
    let mut requests = Signals::new([SIGTSTP])?;
    std::thread::Builder::new().spawn(move || {
        for _ in &mut requests {
            is_continued.store(false, Relaxed);
            rowmill_runtime::suspend(|| {
                // Nobody would wake a process that stops after it was told to go on.
                if !is_continued.load(Relaxed) {
                    let _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
                }
            });
        }
    })?;
    Ok(())
}
