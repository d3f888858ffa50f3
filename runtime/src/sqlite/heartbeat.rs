//! A live run holds a lock on a file beside the database, and writes its status there. The lock goes with the
//! process, so a kill leaves nothing to wait for; and neither `status` nor `pause` needs the database's write lock.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::files;
use crate::base::Error;
use crate::engine::live::{Control, Heartbeat, LiveStatus};

pub struct StatusFile {
    /// Locked for as long as this lives.
    file: File,
    path: PathBuf,
    control_path: PathBuf,
    /// The length of the longest status so far.
    length: usize,
}

fn job_file_path(database: &Path, job: &str, extension: &str) -> PathBuf {
    const LONGEST_NAME: usize = 60;
    let is_plain =
        job.len() <= LONGEST_NAME && job.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    let job = if is_plain { job.to_owned() } else { format!("{:x}", xxhash_rust::xxh3::xxh3_64(job.as_bytes())) };
    let mut name = database.as_os_str().to_owned();
    name.push(format!("-rowmill-{job}.{extension}"));
    name.into()
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// A run that has just ended may have removed the file that was opened.
fn still_has_path(file: &File, path: &Path) -> bool {
    path.metadata().is_ok_and(|named| file.metadata().is_ok_and(|opened| named.ino() == opened.ino()))
}

impl StatusFile {
    /// Refused if the job is live in another process.
    pub fn lock(database: &Path, job: &str) -> Result<Self, Error> {
        let path = job_file_path(database, job, "live");
        let control_path = job_file_path(database, job, "control");
        let cannot_write = |error: io::Error| {
            Error::refused(
                format!("cannot write {}: {error}", path.display()),
                "the database's folder must be writable, for SQLite's journal too",
            )
        };
        // `status` holds the lock for an instant to test it.
        for _ in 0..10 {
            let file = files::open_like(&path, database).map_err(cannot_write)?;
            if file.try_lock().is_ok() && still_has_path(&file, &path) {
                file.set_len(0).map_err(cannot_write)?;
                let _ = fs::remove_file(&control_path);
                return Ok(Self { file, path, control_path, length: 0 });
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Err(Error::refused(
            format!("job `{job}` is already running on this database"),
            format!("watch it with `rowmill status {job} --watch`"),
        ))
    }
}

impl Heartbeat for StatusFile {
    fn beat(&mut self, status: &LiveStatus) -> Option<Control> {
        // One write that covers the last, so that a reader seldom sees half of it. On a full disk it is left out.
        let mut json = serde_json::to_vec(status).ok()?;
        self.length = self.length.max(json.len());
        json.resize(self.length, b' ');
        let _ = self.file.write_all_at(&json, 0);
        read_json(&self.control_path)
    }
}

impl Drop for StatusFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.control_path);
        let _ = fs::remove_file(&self.path);
    }
}

/// Absent if the job is not live.
pub fn read_status(database: &Path, job: &str) -> Option<LiveStatus> {
    const TRIES: usize = 3;
    let path = job_file_path(database, job, "live");
    let is_locked = File::open(&path).is_ok_and(|file| file.try_lock_shared().is_err());
    if !is_locked {
        return None;
    }
    Some((0..TRIES).find_map(|_| read_json(&path)).unwrap_or_default())
}

pub fn change_control(database: &Path, job: &str, change: &dyn Fn(&mut Control)) -> io::Result<()> {
    let path = job_file_path(database, job, "control");
    let mut control = read_json(&path).unwrap_or_default();
    change(&mut control);
    files::open_like(&path, database)?;
    fs::write(path, serde_json::to_vec(&control)?)
}
