//! What runs inside the [supervisor](super::supervisor) process.
//!
//! It shares its memory with rowmill, whose threads may die at any moment with a lock held. So nothing here may
//! allocate, lock or panic. It writes two numbers to its socket: 0 or the reason why the program did not start, and
//! then the program's exit status.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::{io, ptr};

use libc::pid_t;

/// Where the supervisor keeps its socket, after the three standard streams.
const SOCKET: RawFd = 3;

pub struct Orders<'a> {
    pub folder: &'a CStr,
    /// Both lists end with a null pointer. The first argument is the program's path.
    pub arguments: &'a [*mut c_char],
    pub environment: &'a [*mut c_char],
    pub streams: [RawFd; 3],
    pub socket: RawFd,
    /// The process group for the program to join.
    pub group: pid_t,
}

/// The entry point for `clone`, which is given a pointer to [`Orders`]. Every signal is blocked.
pub extern "C" fn main(orders: *mut c_void) -> c_int {
    // SAFETY: the thread that made this process keeps the orders until it has ended.
    let orders = unsafe { &*orders.cast::<Orders>() };
    take_over(orders);
    let exits = signal_descriptor();
    let started = if exits == -1 { Err(last_error()) } else { spawn(orders) };
    // The program's output must end when its own processes close it.
    for stream in 0..SOCKET {
        // SAFETY: the descriptors are this process's own.
        unsafe { libc::close(stream) };
    }
    report(started.err().unwrap_or(0));
    if let Ok(program) = started {
        watch(program, exits);
        kill_descendants();
    }
    0
}

/// Leaves rowmill's process group and name, so that a kill of either spares it, and closes rowmill's files.
fn take_over(orders: &Orders) {
    // SAFETY: plain system calls on this process's own state. Its descriptors and signal actions are copies.
    unsafe {
        libc::setpgid(0, 0);
        libc::prctl(libc::PR_SET_NAME, c"pipe-supervisor".as_ptr());
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        for (target, stream) in (0..).zip(orders.streams) {
            libc::dup2(stream, target);
        }
        libc::dup2(orders.socket, SOCKET);
        libc::fcntl(SOCKET, libc::F_SETFD, libc::FD_CLOEXEC);
        if libc::syscall(libc::SYS_close_range, SOCKET + 1, c_int::MAX, 0) == -1 {
            // Linux before 5.9.
            for_each_number(c"/proc/self/fd", |folder, _, descriptor| {
                if descriptor > SOCKET && descriptor != folder {
                    libc::close(descriptor);
                }
            });
        }
    }
}

/// A descriptor that is readable when a child has ended, or -1.
fn signal_descriptor() -> RawFd {
    // SAFETY: `sigemptyset` fills the set before it is read.
    unsafe {
        let mut signals = MaybeUninit::uninit();
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGCHLD);
        libc::signalfd(-1, signals.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK)
    }
}

/// The error is a value of `errno`.
fn spawn(orders: &Orders) -> Result<pid_t, c_int> {
    const FLAGS: c_int = libc::POSIX_SPAWN_SETPGROUP | libc::POSIX_SPAWN_SETSIGMASK | libc::POSIX_SPAWN_SETSIGDEF;
    let arguments = orders.arguments.as_ptr();
    let mut program = 0;
    // SAFETY: the attributes and the set are filled before they are read, and the lists are as `Orders` says.
    let code = unsafe {
        if libc::chdir(orders.folder.as_ptr()) == -1 {
            return Err(last_error());
        }
        let mut attributes = MaybeUninit::uninit();
        let mut signals = MaybeUninit::uninit();
        libc::posix_spawnattr_init(attributes.as_mut_ptr());
        libc::posix_spawnattr_setflags(attributes.as_mut_ptr(), FLAGS as libc::c_short);
        libc::posix_spawnattr_setpgroup(attributes.as_mut_ptr(), orders.group);
        libc::sigemptyset(signals.as_mut_ptr());
        libc::posix_spawnattr_setsigmask(attributes.as_mut_ptr(), signals.as_ptr());
        // Rust ignores SIGPIPE, and the program would inherit that.
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGPIPE);
        libc::posix_spawnattr_setsigdefault(attributes.as_mut_ptr(), signals.as_ptr());
        let environment = orders.environment.as_ptr();
        libc::posix_spawn(&mut program, *arguments, ptr::null(), attributes.as_ptr(), arguments, environment)
    };
    if code == 0 { Ok(program) } else { Err(code) }
}

/// Reaps children and reports the program's exit, until rowmill closes the socket.
fn watch(program: pid_t, exits: RawFd) {
    loop {
        let mut wanted = [SOCKET, exits].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        let mut signal = MaybeUninit::<libc::signalfd_siginfo>::uninit();
        let mut status = 0;
        // SAFETY: each call writes only to the buffer that it is given, with that buffer's size.
        unsafe {
            libc::poll(wanted.as_mut_ptr(), 2, -1);
            libc::read(exits, signal.as_mut_ptr().cast(), size_of_val(&signal));
            while let child @ 1.. = libc::waitpid(-1, &mut status, libc::WNOHANG) {
                if child == program {
                    report(status);
                }
            }
        }
        if wanted[0].revents != 0 {
            return;
        }
    }
}

/// Kills one generation after another: the children of each killed child become this process's own. A child that
/// belongs to another user cannot be killed, and is not waited for.
fn kill_descendants() {
    // SAFETY: plain system calls. Only this process reaps its children, so a child's id cannot be used anew.
    unsafe {
        let own_id = libc::getpid();
        loop {
            match libc::waitpid(-1, ptr::null_mut(), libc::WNOHANG) {
                -1 => return,
                0 => {}
                _ => continue,
            }
            let mut has_killed = false;
            for_each_number(c"/proc", |folder, name, process| {
                if parent_of(folder, name) == Some(own_id) && libc::kill(process, libc::SIGKILL) == 0 {
                    libc::waitpid(process, ptr::null_mut(), 0);
                    has_killed = true;
                }
            });
            if !has_killed {
                return;
            }
        }
    }
}

/// Calls `each` for the entries of a folder that are numbers, with the open folder, the name and the number.
fn for_each_number(path: &CStr, mut each: impl FnMut(RawFd, &CStr, c_int)) {
    /// Where `struct linux_dirent64` has the length of the record, and the name.
    const LENGTH_AT: usize = 16;
    const NAME_AT: usize = 19;
    let mut buffer = [0_u8; 8_192];
    // SAFETY: the path is a C string.
    let folder = unsafe { libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_DIRECTORY) };
    // SAFETY: the call writes at most the length that it is given.
    while let filled @ 1.. = unsafe { libc::syscall(libc::SYS_getdents64, folder, buffer.as_mut_ptr(), buffer.len()) } {
        let mut records = buffer.get(..filled as usize).unwrap_or_default();
        while let Some(&[low, high]) = records.get(LENGTH_AT..LENGTH_AT + 2) {
            let Some((record, rest)) = records.split_at_checked(u16::from_ne_bytes([low, high]).into()) else { break };
            let Ok(name) = CStr::from_bytes_until_nul(record.get(NAME_AT..).unwrap_or_default()) else { break };
            if let Some(number) = number(name.to_bytes()) {
                each(folder, name, number);
            }
            records = rest;
        }
    }
    // SAFETY: it was opened above.
    unsafe { libc::close(folder) };
}

/// The parent of the process that has this name in the open `/proc`.
fn parent_of(proc: RawFd, name: &CStr) -> Option<pid_t> {
    let mut stat = [0_u8; 256];
    // SAFETY: the names are C strings, and `read` writes at most the length that it is given. A call fails
    // harmlessly on the -1 of one that failed before it.
    let length = unsafe {
        let folder = libc::openat(proc, name.as_ptr(), libc::O_RDONLY | libc::O_DIRECTORY);
        let file = libc::openat(folder, c"stat".as_ptr(), libc::O_RDONLY);
        let length = libc::read(file, stat.as_mut_ptr().cast(), stat.len());
        libc::close(file);
        libc::close(folder);
        length
    };
    parent_in(stat.get(..usize::try_from(length).ok()?)?)
}

/// `stat` reads `ID (NAME) STATE PARENT …`, and the name may hold anything.
fn parent_in(stat: &[u8]) -> Option<pid_t> {
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    number(after_name.split(|byte| *byte == b' ').nth(2)?)
}

fn number(digits: &[u8]) -> Option<c_int> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn report(number: c_int) {
    let bytes = number.to_ne_bytes();
    // SAFETY: the call only reads the bytes. It fails if rowmill is gone, which `watch` then sees.
    unsafe { libc::send(SOCKET, bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) };
}

/// Never 0, which would say that the program has started.
fn last_error() -> c_int {
    io::Error::last_os_error().raw_os_error().unwrap_or_default().max(1)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_name_of_a_process_cannot_hide_its_parent() {
        assert_eq!(super::parent_in(b"71 (a) S 1 (b) R 42 71 71 0"), Some(42));
        assert_eq!(super::parent_in(b""), None);
    }
}
