//! rowmill's ends of a program's three pipes. No call here blocks, so whoever holds the other ends cannot hang a run.

#![expect(unsafe_code, reason = "the standard library has no `poll`, and no flags for pipes")]

use std::io::{self, BufRead, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

/// The most that a program may print for one batch.
const MOST_OUTPUT_BYTES: usize = 1 << 30;
/// How much of the end of its standard error is kept.
const STDERR_TAIL_BYTES: usize = 2_000;
/// The size of a pipe's buffer.
const READ_BYTES: usize = 1 << 16;

/// Takes a line, and says what is wrong with it, if anything.
pub type LineSink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), String>;

/// The program's standard input.
pub struct StdinWriter {
    /// Absent once it is closed.
    pipe: Option<PipeWriter>,
    /// The program's own end, which shows how much it has not read.
    program_end: PipeReader,
    input: Vec<u8>,
    sent: usize,
    closes_when_sent: bool,
}

impl StdinWriter {
    /// Makes the pipe, and also gives the program's end of it.
    pub fn new() -> io::Result<(Self, PipeReader)> {
        let (reader, writer) = io::pipe()?;
        set_nonblocking(&writer)?;
        let program_end = reader.try_clone()?;
        Ok((Self { pipe: Some(writer), program_end, input: Vec::new(), sent: 0, closes_when_sent: false }, reader))
    }

    /// Sets what is to be sent next. With `is_last`, the pipe is closed after it.
    pub fn queue(&mut self, input: Vec<u8>, is_last: bool) {
        self.input = input;
        self.sent = 0;
        self.closes_when_sent = is_last;
    }

    pub fn close(&mut self) {
        self.pipe = None;
    }

    /// Absent while there is nothing to send.
    pub fn descriptor(&self) -> Option<RawFd> {
        if self.is_all_sent() { None } else { self.pipe.as_ref().map(PipeWriter::as_raw_fd) }
    }

    fn is_all_sent(&self) -> bool {
        self.sent == self.input.len()
    }

    /// Writes as much as the pipe takes, and gives the number of bytes.
    pub fn send(&mut self) -> io::Result<usize> {
        let unsent = &self.input[self.sent..];
        let Some(pipe) = self.pipe.as_mut().filter(|_| !unsent.is_empty()) else { return Ok(0) };
        let sent = unless_blocked(pipe.write(unsent))?.unwrap_or(0);
        self.sent += sent;
        if self.is_all_sent() && self.closes_when_sent {
            self.close();
        }
        Ok(sent)
    }

    /// The bytes that were sent and have not been read.
    pub fn unread_bytes(&self) -> io::Result<usize> {
        let mut bytes: libc::c_int = 0;
        // SAFETY: FIONREAD only writes the one `int` that it is given.
        let code = unsafe { libc::ioctl(self.program_end.as_raw_fd(), libc::FIONREAD, &mut bytes) };
        if code == 0 { Ok(bytes as usize) } else { Err(io::Error::last_os_error()) }
    }

    pub fn is_all_read(&self) -> bool {
        self.is_all_sent() && self.unread_bytes().is_ok_and(|bytes| bytes == 0)
    }
}

/// The program's standard output.
pub struct StdoutReader {
    pipe: OutputPipe,
    /// The start of a line whose end has not come.
    unfinished: Vec<u8>,
    total_bytes: usize,
    last_read_bytes: usize,
}

impl StdoutReader {
    /// Makes the pipe, and also gives the program's end of it.
    pub fn new() -> io::Result<(Self, PipeWriter)> {
        let (pipe, writer) = OutputPipe::new()?;
        Ok((Self { pipe, unfinished: Vec::new(), total_bytes: 0, last_read_bytes: 0 }, writer))
    }

    /// The limit on the output holds for each batch.
    pub fn begin_batch(&mut self) {
        self.total_bytes = 0;
    }

    /// Whether a line has begun, and not ended.
    pub fn is_within_line(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// Absent once every process has closed the output.
    pub fn descriptor(&self) -> Option<RawFd> {
        self.pipe.descriptor()
    }

    /// Hands over the whole lines that have come, and gives the number of those that are not blank.
    pub fn receive(&mut self, sink: LineSink) -> Result<usize, String> {
        let received = self.pipe.receive().map_err(|error| format!("could not be read: {error}"))?;
        self.last_read_bytes = received.len();
        self.total_bytes += received.len();
        if self.total_bytes > MOST_OUTPUT_BYTES {
            return Err(format!("printed more than {} GB for one batch", MOST_OUTPUT_BYTES >> 30));
        }
        let mut lines = 0;
        let mut rest = received;
        // Reading from a slice cannot fail.
        while rest.read_until(b'\n', &mut self.unfinished).is_ok() && self.unfinished.ends_with(b"\n") {
            sink(&self.unfinished)?;
            if !self.unfinished.trim_ascii().is_empty() {
                lines += 1;
            }
            self.unfinished.clear();
        }
        Ok(lines)
    }

    /// Whether the last read found the pipe far from full, so that the program is not waiting for room in it.
    pub fn has_room(&self) -> bool {
        self.last_read_bytes < READ_BYTES / 4
    }

    /// Hands over a last line that has no line break.
    pub fn finish(&self, sink: LineSink) -> Result<(), String> {
        sink(&self.unfinished)
    }
}

/// The end of the program's standard error.
pub struct StderrTail {
    pipe: OutputPipe,
    kept: Vec<u8>,
}

impl StderrTail {
    /// Makes the pipe, and also gives the program's end of it.
    pub fn new() -> io::Result<(Self, PipeWriter)> {
        let (pipe, writer) = OutputPipe::new()?;
        Ok((Self { pipe, kept: Vec::new() }, writer))
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.pipe.descriptor()
    }

    pub fn receive(&mut self) {
        self.kept.extend(self.pipe.receive().unwrap_or_default());
        self.kept.drain(..self.kept.len().saturating_sub(STDERR_TAIL_BYTES));
    }

    pub fn into_text(mut self) -> String {
        self.receive();
        String::from_utf8_lossy(&self.kept).replace('\0', "").trim().to_owned()
    }
}

/// A pipe that the program writes to.
struct OutputPipe {
    /// Absent once it has ended.
    pipe: Option<PipeReader>,
    buffer: Vec<u8>,
}

impl OutputPipe {
    fn new() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        set_nonblocking(&reader)?;
        Ok((Self { pipe: Some(reader), buffer: vec![0; READ_BYTES] }, writer))
    }

    fn descriptor(&self) -> Option<RawFd> {
        self.pipe.as_ref().map(PipeReader::as_raw_fd)
    }

    /// The bytes that have arrived, which may be none.
    fn receive(&mut self) -> io::Result<&[u8]> {
        let Some(pipe) = &mut self.pipe else { return Ok(&[]) };
        let length = unless_blocked(pipe.read(&mut self.buffer))?;
        if length == Some(0) {
            self.pipe = None;
        }
        Ok(&self.buffer[..length.unwrap_or(0)])
    }
}

/// Waits until one descriptor can be written or one of the others read, for at most `limit`. Says which of those can
/// be read. One that is absent is ignored.
pub fn wait<const N: usize>(writer: Option<RawFd>, readers: [Option<RawFd>; N], limit: Duration) -> [bool; N] {
    let entry = |descriptor: Option<RawFd>, events| libc::pollfd { fd: descriptor.unwrap_or(-1), events, revents: 0 };
    let mut entries = readers.map(|reader| entry(reader, libc::POLLIN)).to_vec();
    entries.push(entry(writer, libc::POLLOUT));
    // SAFETY: the call only writes to the entries. If a signal interrupts it, none is marked ready.
    unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, limit.as_millis() as libc::c_int) };
    std::array::from_fn(|index| entries[index].revents != 0)
}

fn set_nonblocking(pipe: &impl AsRawFd) -> io::Result<()> {
    // SAFETY: a plain system call on an open descriptor.
    let code = unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) };
    if code == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Absent if the call would have blocked, or was interrupted.
fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(None),
        other => other.map(Some),
    }
}
