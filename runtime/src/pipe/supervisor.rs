//! Starts a program under a process that ends everything which the program starts, even in another session.
//!
//! The supervisor is a child subreaper: a descendant that loses its parent becomes the supervisor's child, whatever
//! its process group or session. When rowmill closes their socket, which even a `kill -9` brings about, the supervisor
//! kills its children until it has none.
//!
//! It is a clone of this process that shares its memory, since a fork would copy the page tables for every batch, and
//! the current executable is not always rowmill. What it runs is in [`subreaper`].

#![expect(unsafe_code, reason = "the standard library cannot start a process that shares its memory")]

use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::io::{self, PipeReader, PipeWriter, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::ptr;
use std::sync::mpsc;
use std::thread::JoinHandle;

use super::subreaper::{self, SpawnRequest};

const STACK_BYTES: usize = 256 << 10;

/// A program to start, with its ends of the three pipes.
pub struct Invocation<'a> {
    pub path: &'a Path,
    pub arguments: &'a [String],
    pub folder: &'a Path,
    pub stdin: PipeReader,
    pub stdout: PipeWriter,
    pub stderr: PipeWriter,
}

/// Dropping it kills the program and all its descendants, and waits until they are gone.
pub struct Supervisor {
    socket: UnixStream,
    /// The thread that owns the memory that the supervisor uses. It ends when the supervisor has.
    thread: Option<JoinHandle<()>>,
    group_leader: GroupLeader,
}

impl Supervisor {
    pub fn start(program: Invocation) -> io::Result<Self> {
        let group_leader = GroupLeader::start()?;
        let (socket, supervisor_end) = UnixStream::pair()?;
        let owned = OwnedRequest {
            folder: c_string(program.folder.join(".").as_os_str())?,
            arguments: c_arguments(&program)?,
            environment: c_environment()?,
            streams: [program.stdin.as_raw_fd(), program.stdout.as_raw_fd(), program.stderr.as_raw_fd()],
            socket: supervisor_end.as_raw_fd(),
            group: group_leader.process_group(),
        };
        let (sender, cloned) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || clone_and_wait(&owned, sender))?;
        let mut supervisor = Self { socket, thread: Some(thread), group_leader };
        // The descriptors must stay open here until the clone has its own.
        cloned.recv().map_err(io::Error::other)??;
        drop(program);
        drop(supervisor_end);
        match supervisor.read_number()? {
            0 => Ok(supervisor),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }

    /// Becomes readable when the program has exited.
    pub fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    pub fn exit_status(&mut self) -> io::Result<ExitStatus> {
        self.read_number().map(ExitStatus::from_raw)
    }

    fn read_number(&mut self) -> io::Result<c_int> {
        let mut bytes = [0; size_of::<c_int>()];
        self.socket.read_exact(&mut bytes).map_err(|_| io::Error::other("its supervisor was killed"))?;
        Ok(c_int::from_ne_bytes(bytes))
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.group_leader.kill_group();
        let _ = self.socket.shutdown(Shutdown::Both);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Makes the supervisor, and waits for its end. The supervisor uses this thread's `errno` and other thread-local
/// storage, so the thread takes no signal, and relies on no `errno` while the supervisor lives.
fn clone_and_wait(owned: &OwnedRequest, cloned: mpsc::Sender<io::Result<()>>) {
    let arguments = pointers(&owned.arguments);
    let environment = pointers(&owned.environment);
    let request = SpawnRequest {
        folder: &owned.folder,
        arguments: &arguments,
        environment: &environment,
        streams: owned.streams,
        socket: owned.socket,
        group: owned.group,
    };
    // `u128` gives the stack the alignment that it needs.
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let stack_top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast::<c_void>();
    let argument = ptr::from_ref(&request).cast_mut().cast::<c_void>();
    block_all_signals();
    // SAFETY: the stack and the request outlive the clone, which is waited for below. It only reads the request, and
    // it inherits a mask that keeps this process's signal handlers from running in it.
    let clone = |flags| unsafe { libc::clone(subreaper::main, stack_top, flags, argument) };
    let mut pid = clone(libc::CLONE_VM | libc::SIGCHLD);
    if pid == -1 {
        // An emulator may only be able to fork.
        pid = clone(libc::SIGCHLD);
    }
    if pid == -1 {
        let _ = cloned.send(Err(io::Error::last_os_error()));
        return;
    }
    let _ = cloned.send(Ok(()));
    // SAFETY: a plain system call, which is given nothing to write to.
    let wait = |options| unsafe { libc::waitpid(pid, ptr::null_mut(), options) };
    // The second call says whether the first was only interrupted.
    while wait(0) == -1 && wait(libc::WNOHANG) == 0 {}
}

/// For the calling thread only.
fn block_all_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: the first call fills the set that the second reads.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), ptr::null_mut());
    }
}

/// What a [`SpawnRequest`] points into. It is made beforehand, since the supervisor may not allocate.
struct OwnedRequest {
    folder: CString,
    /// The first is the program's path.
    arguments: Vec<CString>,
    environment: Vec<CString>,
    streams: [RawFd; 3],
    socket: RawFd,
    group: libc::pid_t,
}

fn c_string(text: &OsStr) -> io::Result<CString> {
    Ok(CString::new(text.as_bytes())?)
}

fn c_arguments(program: &Invocation) -> io::Result<Vec<CString>> {
    let mut arguments = vec![c_string(program.path.as_os_str())?];
    for argument in program.arguments {
        arguments.push(c_string(argument.as_ref())?);
    }
    Ok(arguments)
}

fn c_environment() -> io::Result<Vec<CString>> {
    std::env::vars_os().map(|(name, value)| c_string(&[name, value].join("=".as_ref()))).collect()
}

/// A list as C takes it, with a null pointer at its end.
fn pointers(strings: &[CString]) -> Vec<*mut c_char> {
    strings.iter().map(|string| string.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
}

/// The leader of the program's process group, which it kills when its input closes. It is there for when the
/// supervisor dies together with rowmill: the kernel's out-of-memory killer takes all that share their memory.
struct GroupLeader(Child);

impl GroupLeader {
    fn start() -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", "read line; kill -KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.process_group(0).spawn().map(Self)
    }

    fn process_group(&self) -> libc::pid_t {
        self.0.id() as libc::pid_t
    }

    fn kill_group(&self) {
        // SAFETY: a plain system call. The leader has not been waited for, so the group's id is still this group's.
        unsafe { libc::killpg(self.process_group(), libc::SIGKILL) };
    }
}

impl Drop for GroupLeader {
    fn drop(&mut self) {
        self.kill_group();
        let _ = self.0.wait();
    }
}
