//! Starts a program under a process that ends everything which the program starts, however that hides.
//!
//! The supervisor is a child subreaper: a descendant that loses its parent becomes the supervisor's child, whatever
//! its process group or session. When rowmill closes their socket, which even a `kill -9` brings about, the supervisor
//! kills its children until it has none.
//!
//! It is a clone of this process that shares its memory, since a fork would copy the page tables for every batch, and
//! the current executable is not always rowmill. What it runs is in [`subreaper`].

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

use super::subreaper::{self, Orders};

const STACK_BYTES: usize = 256 << 10;

/// A program to start, with its ends of the three pipes.
pub struct Program<'a> {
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
    /// Owns the memory that the supervisor uses, and ends when the supervisor has.
    host: Option<JoinHandle<()>>,
    guard: Guard,
}

impl Supervisor {
    pub fn start(program: Program) -> io::Result<Self> {
        let guard = Guard::new()?;
        let (socket, far_end) = UnixStream::pair()?;
        let strings = Strings::of(&program)?;
        let streams = [program.stdin.as_raw_fd(), program.stdout.as_raw_fd(), program.stderr.as_raw_fd()];
        let far_socket = far_end.as_raw_fd();
        let group = guard.0.id() as libc::pid_t;
        let (sender, cloned) = mpsc::channel();
        let host = std::thread::Builder::new().spawn(move || host(&strings, streams, far_socket, group, sender))?;
        let mut supervisor = Self { socket, host: Some(host), guard };
        // The descriptors must stay open here until the clone has its own.
        cloned.recv().map_err(io::Error::other)??;
        drop((program, far_end));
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
        self.guard.kill();
        let _ = self.socket.shutdown(Shutdown::Both);
        if let Some(host) = self.host.take() {
            let _ = host.join();
        }
    }
}

/// Makes the supervisor, and waits for its end. The supervisor uses this thread's `errno` and other thread-local
/// storage, so the thread takes no signal, and goes by no `errno` while the supervisor lives.
fn host(strings: &Strings, streams: [RawFd; 3], socket: RawFd, group: i32, cloned: mpsc::Sender<io::Result<()>>) {
    let arguments = pointers(&strings.arguments);
    let environment = pointers(&strings.environment);
    let orders =
        Orders { folder: &strings.folder, arguments: &arguments, environment: &environment, streams, socket, group };
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast::<c_void>();
    let argument = ptr::from_ref(&orders).cast_mut().cast::<c_void>();
    // SAFETY: the stack and the orders outlive the clone, which is waited for below. It only reads the orders, and
    // it inherits a mask that keeps this process's signal handlers from running in it.
    let pid = unsafe {
        let mut all = MaybeUninit::uninit();
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), ptr::null_mut());
        match libc::clone(subreaper::main, top, libc::CLONE_VM | libc::SIGCHLD, argument) {
            // An emulator may only be able to fork.
            -1 => libc::clone(subreaper::main, top, libc::SIGCHLD, argument),
            pid => pid,
        }
    };
    if pid == -1 {
        let _ = cloned.send(Err(io::Error::last_os_error()));
        return;
    }
    let _ = cloned.send(Ok(()));
    // SAFETY: plain system calls. The second says whether the first was only interrupted.
    unsafe {
        while libc::waitpid(pid, ptr::null_mut(), 0) == -1 && libc::waitpid(pid, ptr::null_mut(), libc::WNOHANG) == 0 {}
    }
}

/// What the supervisor needs as C strings, made beforehand since it may not allocate.
struct Strings {
    folder: CString,
    /// The first is the program's path.
    arguments: Vec<CString>,
    environment: Vec<CString>,
}

impl Strings {
    fn of(program: &Program) -> io::Result<Self> {
        let c_string = |text: &OsStr| CString::new(text.as_bytes());
        let mut arguments = vec![c_string(program.path.as_os_str())?];
        for argument in program.arguments {
            arguments.push(c_string(argument.as_ref())?);
        }
        let mut environment = Vec::new();
        for (name, value) in std::env::vars_os() {
            environment.push(c_string(&[name, value].join("=".as_ref()))?);
        }
        Ok(Self { folder: c_string(program.folder.join(".").as_os_str())?, arguments, environment })
    }
}

fn pointers(strings: &[CString]) -> Vec<*mut c_char> {
    strings.iter().map(|string| string.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
}

/// The leader of the program's process group, which it kills when its input closes. It is there for when the
/// supervisor dies together with rowmill: the kernel's out-of-memory killer takes all that share their memory.
struct Guard(Child);

impl Guard {
    fn new() -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", "read line; kill -KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.process_group(0).spawn().map(Self)
    }

    fn kill(&self) {
        // SAFETY: a plain system call. The leader has not been waited for, so the group's id is still this group's.
        unsafe { libc::killpg(self.0.id() as libc::pid_t, libc::SIGKILL) };
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.kill();
        let _ = self.0.wait();
    }
}
