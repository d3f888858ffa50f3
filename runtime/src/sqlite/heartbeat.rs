//! A live run holds a lock on a file beside the database, and writes its state there. The lock goes with the
//! process, so a kill leaves nothing to wait for; and neither `status` nor `pause` needs the database's write lock.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::files;
use crate::base::Error;
use crate::engine::live::{Control, Heartbeat, LiveStatus};

pub struct Post {
    file: File,
    path: PathBuf,
    control: PathBuf,
    longest: usize,
}

fn beside(database: &Path, job: &str, extension: &str) -> PathBuf {
    const LONGEST_NAME: usize = 60;
    let is_plain =
        job.len() <= LONGEST_NAME && job.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    let job = if is_plain { job.to_owned() } else { format!("{:x}", xxhash_rust::xxh3::xxh3_64(job.as_bytes())) };
    let mut name = database.as_os_str().to_owned();
    name.push(format!("-rowmill-{job}.{extension}"));
    name.into()
}

impl Post {
    pub fn take(database: &Path, job: &str) -> Result<Self, Error> {
        let (path, control) = (beside(database, job, "live"), beside(database, job, "control"));
        let cannot = |error: io::Error| {
            Error::refused(
                format!("cannot write {}: {error}", path.display()),
                "the database's folder must be writable, for SQLite's journal too",
            )
        };
        // `status` holds the lock for an instant to test it.
        for _ in 0..10 {
            let file = files::open_like(&path, database).map_err(cannot)?;
            // A run that has just ended may have removed the file that was opened.
            if file.try_lock().is_ok()
                && path.metadata().is_ok_and(|named| file.metadata().is_ok_and(|opened| named.ino() == opened.ino()))
            {
                file.set_len(0).map_err(cannot)?;
                let _ = fs::remove_file(&control);
                return Ok(Self { file, path, control, longest: 0 });
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Err(Error::refused(
            format!("job `{job}` is already running on this database"),
            format!("watch it with `rowmill status {job} --watch`"),
        ))
    }
}

impl Heartbeat for Post {
    fn exchange(&mut self, live: &LiveStatus) -> Option<Control> {
        // One write that covers the last, so that a reader seldom sees half of it. On a full disk it goes unsaid.
        let mut json = serde_json::to_vec(live).ok()?;
        self.longest = self.longest.max(json.len());
        json.resize(self.longest, b' ');
        let _ = self.file.write_all_at(&json, 0);
        serde_json::from_slice(&fs::read(&self.control).ok()?).ok()
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.control);
        let _ = fs::remove_file(&self.path);
    }
}

pub fn read(database: &Path, job: &str) -> Option<LiveStatus> {
    let path = beside(database, job, "live");
    File::open(&path).ok()?.try_lock_shared().err()?;
    Some((0..3).find_map(|_| serde_json::from_slice(&fs::read(&path).ok()?).ok()).unwrap_or_default())
}

pub fn steer(database: &Path, job: &str, change: &dyn Fn(&mut Control)) -> io::Result<()> {
    let path = beside(database, job, "control");
    let mut control = fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
    change(&mut control);
    files::open_like(&path, database)?;
    fs::write(path, serde_json::to_vec(&control)?)
}
