//! What runs inside the [supervisor](super::supervisor) process.
//!
//! It shares its memory with rowmill, whose threads may die at any moment with a lock held. So nothing here may
//! allocate, lock or panic. It writes two numbers to its socket: 0 or the reason why the program did not start, and
//! then the program's exit status.

#![expect(unsafe_code, reason = "it shares the memory of rowmill, so it may only make system calls")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::{io, ptr};

use libc::pid_t;

/// Where the supervisor keeps its socket, after the three standard streams.
const SOCKET: RawFd = 3;

/// The program to start, in a form that needs no allocation to use.
pub struct SpawnRequest<'a> {
    pub folder: &'a CStr,
    /// Both lists end with a null pointer. The first argument is the program's path.
    pub arguments: &'a [*mut c_char],
    pub environment: &'a [*mut c_char],
    pub streams: [RawFd; 3],
    pub socket: RawFd,
    /// The process group for the program to join.
    pub group: pid_t,
}

/// The entry point for `clone`, which is given a pointer to [`SpawnRequest`]. Every signal is blocked.
pub extern "C" fn main(request: *mut c_void) -> c_int {
    // SAFETY: the thread that made this process keeps the request until it has ended.
    let request = unsafe { &*request.cast::<SpawnRequest>() };
    become_subreaper();
    arrange_descriptors(request);
    let child_exits = child_exit_descriptor();
    let started = if child_exits == -1 { Err(last_error()) } else { spawn(request) };
    // The program's output must end when its own processes close it.
    for stream in 0..SOCKET {
        close(stream);
    }
    send_to_rowmill(started.err().unwrap_or(0));
    if let Ok(program) = started {
        reap_until_socket_closes(program, child_exits);
        kill_descendants();
    }
    0
}

/// Also leaves rowmill's process group and name, so that a kill of either spares this process.
fn become_subreaper() {
    // SAFETY: plain system calls on this process's own state. Its signal actions are copies of rowmill's.
    unsafe {
        libc::setpgid(0, 0);
        libc::prctl(libc::PR_SET_NAME, c"pipe-supervisor".as_ptr());
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
    }
}

/// Puts the program's streams and the socket at their numbers, and closes all of rowmill's other files.
fn arrange_descriptors(request: &SpawnRequest) {
    // SAFETY: plain system calls on this process's own descriptors, which are copies of rowmill's.
    let code = unsafe {
        for (target, stream) in (0..).zip(request.streams) {
            libc::dup2(stream, target);
        }
        libc::dup2(request.socket, SOCKET);
        libc::fcntl(SOCKET, libc::F_SETFD, libc::FD_CLOEXEC);
        libc::syscall(libc::SYS_close_range, SOCKET + 1, c_int::MAX, 0)
    };
    // Linux before 5.9 has no `close_range`.
    if code == -1 {
        for_each_numbered_entry(c"/proc/self/fd", |folder, _, descriptor| {
            if descriptor > SOCKET && descriptor != folder {
                close(descriptor);
            }
        });
    }
}

/// A descriptor that is readable when a child has ended, or -1.
fn child_exit_descriptor() -> RawFd {
    // SAFETY: the call only reads the set.
    unsafe { libc::signalfd(-1, &signal_set(&[libc::SIGCHLD]), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) }
}

fn signal_set(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: a set is an array of numbers, for which all zeroes are valid.
    let mut set = unsafe { MaybeUninit::zeroed().assume_init() };
    // SAFETY: the call only writes to the set.
    unsafe { libc::sigemptyset(&mut set) };
    for &signal in signals {
        // SAFETY: the call only writes to the set.
        unsafe { libc::sigaddset(&mut set, signal) };
    }
    set
}

/// Starts the program. The error is a value of `errno`.
fn spawn(request: &SpawnRequest) -> Result<pid_t, c_int> {
    const FLAGS: c_int = libc::POSIX_SPAWN_SETPGROUP | libc::POSIX_SPAWN_SETSIGMASK | libc::POSIX_SPAWN_SETSIGDEF;
    // SAFETY: the folder is a C string.
    if unsafe { libc::chdir(request.folder.as_ptr()) } == -1 {
        return Err(last_error());
    }
    let mut attributes = MaybeUninit::uninit();
    // SAFETY: the first call fills the attributes, and the others change them.
    unsafe {
        libc::posix_spawnattr_init(attributes.as_mut_ptr());
        libc::posix_spawnattr_setflags(attributes.as_mut_ptr(), FLAGS as libc::c_short);
        libc::posix_spawnattr_setpgroup(attributes.as_mut_ptr(), request.group);
        libc::posix_spawnattr_setsigmask(attributes.as_mut_ptr(), &signal_set(&[]));
        // Rust ignores SIGPIPE, and the program would inherit that.
        libc::posix_spawnattr_setsigdefault(attributes.as_mut_ptr(), &signal_set(&[libc::SIGPIPE]));
    }
    let arguments = request.arguments.as_ptr();
    let environment = request.environment.as_ptr();
    let mut program = 0;
    // SAFETY: the attributes are filled, and the lists are as `SpawnRequest` says.
    let code = unsafe {
        libc::posix_spawn(&mut program, *arguments, ptr::null(), attributes.as_ptr(), arguments, environment)
    };
    if code == 0 { Ok(program) } else { Err(code) }
}

/// Reaps children and reports the program's exit, until rowmill closes the socket.
fn reap_until_socket_closes(program: pid_t, child_exits: RawFd) {
    loop {
        let mut wanted = [SOCKET, child_exits].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        let mut signal = MaybeUninit::<libc::signalfd_siginfo>::uninit();
        // SAFETY: each call writes only to the buffer that it is given, with that buffer's size.
        unsafe {
            libc::poll(wanted.as_mut_ptr(), 2, -1);
            libc::read(child_exits, signal.as_mut_ptr().cast(), size_of_val(&signal));
        }
        while let Reaped::Child { id, status } = reap_any_child() {
            if id == program {
                send_to_rowmill(status);
            }
        }
        let [socket, _] = wanted;
        if socket.revents != 0 {
            return;
        }
    }
}

enum Reaped {
    Child { id: pid_t, status: c_int },
    AllStillRunning,
    NoChildren,
}

fn reap_any_child() -> Reaped {
    let mut status = 0;
    // SAFETY: the call only writes the status.
    let code = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    match code {
        1.. => Reaped::Child { id: code, status },
        0 => Reaped::AllStillRunning,
        _ => Reaped::NoChildren,
    }
}

/// Kills one generation after another: the children of each killed child become this process's own. A child that
/// belongs to another user cannot be killed, and is not waited for.
fn kill_descendants() {
    loop {
        match reap_any_child() {
            Reaped::Child { .. } => {}
            Reaped::AllStillRunning => {
                let killed = kill_children();
                if killed == 0 {
                    return;
                }
            }
            Reaped::NoChildren => return,
        }
    }
}

/// Kills and reaps this process's children, and gives the number of those that it could kill.
fn kill_children() -> usize {
    // SAFETY: a plain system call.
    let own_id = unsafe { libc::getpid() };
    let mut killed = 0;
    for_each_numbered_entry(c"/proc", |folder, name, process| {
        // SAFETY: a plain system call. Only this process reaps its children, so a child's id cannot be used anew.
        if parent_of(folder, name) == Some(own_id) && unsafe { libc::kill(process, libc::SIGKILL) } == 0 {
            // SAFETY: a plain system call, which is given nothing to write to.
            unsafe { libc::waitpid(process, ptr::null_mut(), 0) };
            killed += 1;
        }
    });
    killed
}

/// Calls `each` for the entries of a folder that are numbers, with the open folder, the name and the number.
fn for_each_numbered_entry(path: &CStr, mut each: impl FnMut(RawFd, &CStr, c_int)) {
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
            if let Some(number) = parse_number(name.to_bytes()) {
                each(folder, name, number);
            }
            records = rest;
        }
    }
    close(folder);
}

/// The parent of the process that has this name in the open `/proc`.
fn parent_of(proc: RawFd, name: &CStr) -> Option<pid_t> {
    let mut stat = [0_u8; 256];
    // SAFETY: the name is a C string.
    let folder = unsafe { libc::openat(proc, name.as_ptr(), libc::O_RDONLY | libc::O_DIRECTORY) };
    // SAFETY: the name is a C string. This and the next call fail harmlessly on the -1 of one that failed before.
    let file = unsafe { libc::openat(folder, c"stat".as_ptr(), libc::O_RDONLY) };
    // SAFETY: the call writes at most the length that it is given.
    let length = unsafe { libc::read(file, stat.as_mut_ptr().cast(), stat.len()) };
    close(file);
    close(folder);
    parent_in_stat(stat.get(..usize::try_from(length).ok()?)?)
}

/// `stat` reads `ID (NAME) STATE PARENT …`, and the name may hold anything.
fn parent_in_stat(stat: &[u8]) -> Option<pid_t> {
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    parse_number(after_name.split(|byte| *byte == b' ').nth(2)?)
}

fn parse_number(digits: &[u8]) -> Option<c_int> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn send_to_rowmill(number: c_int) {
    let bytes = number.to_ne_bytes();
    // SAFETY: the call only reads the bytes. It fails if rowmill is gone, which the closed socket then shows.
    unsafe { libc::send(SOCKET, bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) };
}

fn close(descriptor: RawFd) {
    // SAFETY: this process has its own table of descriptors, and holds no Rust value that owns one.
    unsafe { libc::close(descriptor) };
}

/// The value of `errno`. It is never 0, which would say that the program has started.
fn last_error() -> c_int {
    io::Error::last_os_error().raw_os_error().unwrap_or_default().max(1)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_name_of_a_process_cannot_hide_its_parent() {
        assert_eq!(super::parent_in_stat(b"71 (a) S 1 (b) R 42 71 71 0"), Some(42));
        assert_eq!(super::parent_in_stat(b""), None);
    }
}
