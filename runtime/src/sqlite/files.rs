//! The files that rowmill makes or writes beside a database are no more open than the database, as SQLite's own
//! `-wal` and `-journal` are not.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};

// Masks of permission bits.
const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;
const READ: u32 = 0o444;
const READ_WRITE: u32 = 0o666;
const OWNER_READ_WRITE: u32 = 0o600;
const GROUP_ENTERS: u32 = 0o010;
const OTHERS_ENTER: u32 = 0o001;

/// Distinguishes a file from another that has taken its name.
#[derive(Clone, Copy, PartialEq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|file| Self { device: file.dev(), inode: file.ino() })
    }
}

/// Opens a file for writing. If it is missing, it is made with the owner and the permissions of `database`.
pub fn open_like(path: &Path, database: &Path) -> io::Result<File> {
    let file = match File::options().write(true).create_new(true).mode(OWNER_READ_WRITE).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return File::options().write(true).open(path),
        made => made?,
    };
    // A database that is yet to be made has nothing to hide.
    let Ok(database_metadata) = database.metadata() else {
        file.set_permissions(Permissions::from_mode(0o644))?;
        return Ok(file);
    };
    // Only the superuser may give a file away, and others only to a group of their own.
    if fchown(&file, Some(database_metadata.uid()), Some(database_metadata.gid())).is_err() {
        let _ = fchown(&file, None, Some(database_metadata.gid()));
    }
    let forbidden = forbidden_bits(path, &file.metadata()?, database, &database_metadata);
    file.set_permissions(Permissions::from_mode(
        (database_metadata.mode() & READ_WRITE & !forbidden) | OWNER_READ_WRITE,
    ))?;
    Ok(file)
}

/// Takes from a file the permissions of those who can read it, and not `database`.
pub fn restrict_like(path: &Path, database: &Path) -> io::Result<()> {
    let file = path.metadata()?;
    let database_metadata = database.metadata()?;
    let forbidden = forbidden_bits(path, &file, database, &database_metadata);
    if file.mode() & forbidden & READ == 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(file.mode() & !forbidden))
}

/// The permission bits of a file's group and of others, as far as those could not read the database.
fn forbidden_bits(path: &Path, file: &Metadata, database: &Path, database_metadata: &Metadata) -> u32 {
    let is_hidden_by_folder = is_in_private_folder(database) && !is_in_private_folder(path);
    if database_metadata.mode() & OTHERS & READ != 0 && !is_hidden_by_folder {
        return 0;
    }
    let folder_admits_group =
        || database.ancestors().skip(1).all(|folder| has_any_bit(folder, GROUP_ENTERS | OTHERS_ENTER));
    let group_reads = file.gid() == database_metadata.gid()
        && database_metadata.mode() & GROUP & READ != 0
        && (!is_hidden_by_folder || folder_admits_group());
    if group_reads { OTHERS } else { GROUP | OTHERS }
}

fn is_in_private_folder(path: &Path) -> bool {
    !absolute(path).ancestors().skip(1).all(|folder| has_any_bit(folder, OTHERS_ENTER))
}

fn has_any_bit(path: &Path, bits: u32) -> bool {
    path.metadata().is_ok_and(|file| file.mode() & bits != 0)
}

/// One name for a file, however it is reached, and even if only its folder exists.
pub fn absolute(path: &Path) -> PathBuf {
    let in_folder = || -> io::Result<PathBuf> {
        Ok(path.parent().unwrap_or(path).join(".").canonicalize()?.join(path.file_name().unwrap_or_default()))
    };
    path.canonicalize().or_else(|_| in_folder()).unwrap_or_else(|_| path.to_owned())
}

/// The relative path to `path` from the folder of `neighbour`, which stays the same when both are moved together.
pub fn relative(path: &Path, neighbour: &Path) -> String {
    let path = absolute(path);
    let neighbour = absolute(neighbour);
    let folder = neighbour.parent().unwrap_or(&neighbour);
    let shared = path.components().zip(folder.components()).take_while(|(one, other)| one == other).count();
    let up = folder.components().skip(shared).map(|_| Component::ParentDir);
    up.chain(path.components().skip(shared)).collect::<PathBuf>().to_string_lossy().into_owned()
}

/// The file that [`relative`] named.
pub fn resolve(relative: &str, neighbour: &Path) -> PathBuf {
    absolute(&absolute(neighbour).with_file_name(relative))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_path_goes_up_to_the_shared_folder_and_down_again() {
        let relative_path = |path: &str, neighbour: &str| relative(path.as_ref(), neighbour.as_ref());
        assert_eq!(relative_path("/no/such/app.db", "/no/such/old.db"), "app.db");
        assert_eq!(relative_path("/no/tenants/a/app.db", "/no/archives/a.db"), "../tenants/a/app.db");
    }
}
