//! The files that rowmill makes or writes beside a database are no more open than the database, as SQLite's own
//! `-wal` and `-journal` are not.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};

const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;
const READ: u32 = 0o444;

/// Tells a file from another that has taken its name.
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
    let file = match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return File::options().write(true).open(path),
        made => made?,
    };
    // A database that is yet to be made has nothing to hide.
    let Ok(model) = database.metadata() else {
        return file.set_permissions(Permissions::from_mode(0o644)).map(|()| file);
    };
    // Only the superuser may give a file away, and others only to a group of their own.
    let _ = fchown(&file, Some(model.uid()), Some(model.gid())).or_else(|_| fchown(&file, None, Some(model.gid())));
    let closed = closed_classes(path, &file.metadata()?, database, &model);
    file.set_permissions(Permissions::from_mode((model.mode() & 0o666 & !closed) | 0o600))?;
    Ok(file)
}

/// Takes from a file the permissions of those who can read it, and not `database`.
pub fn restrict_like(path: &Path, database: &Path) -> io::Result<()> {
    let (file, model) = (path.metadata()?, database.metadata()?);
    let closed = closed_classes(path, &file, database, &model);
    if file.mode() & closed & READ == 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(file.mode() & !closed))
}

/// The permission bits of a file's group and of others, as far as those could not read the database.
fn closed_classes(path: &Path, file: &Metadata, database: &Path, model: &Metadata) -> u32 {
    let is_hidden_by_folder = is_in_private_folder(database) && !is_in_private_folder(path);
    if model.mode() & OTHERS & READ != 0 && !is_hidden_by_folder {
        return 0;
    }
    let folder_admits_group = || database.ancestors().skip(1).all(|folder| has_mode(folder, 0o011));
    let group_reads = file.gid() == model.gid()
        && model.mode() & GROUP & READ != 0
        && (!is_hidden_by_folder || folder_admits_group());
    if group_reads { OTHERS } else { GROUP | OTHERS }
}

fn is_in_private_folder(path: &Path) -> bool {
    !absolute(path).ancestors().skip(1).all(|folder| has_mode(folder, 0o001))
}

/// Whether it has any of some permission bits.
fn has_mode(path: &Path, bits: u32) -> bool {
    path.metadata().is_ok_and(|file| file.mode() & bits != 0)
}

/// One name for a file, however it is reached, and even if only its folder exists.
pub fn absolute(path: &Path) -> PathBuf {
    let in_folder = || -> io::Result<PathBuf> {
        Ok(path.parent().unwrap_or(path).join(".").canonicalize()?.join(path.file_name().unwrap_or_default()))
    };
    path.canonicalize().or_else(|_| in_folder()).unwrap_or_else(|_| path.to_owned())
}

/// The way to `path` from the folder of `neighbour`, which stays the same when both are moved together.
pub fn relative(path: &Path, neighbour: &Path) -> String {
    let (path, neighbour) = (absolute(path), absolute(neighbour));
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
        let way = |path: &str, neighbour: &str| relative(path.as_ref(), neighbour.as_ref());
        assert_eq!(way("/no/such/app.db", "/no/such/old.db"), "app.db");
        assert_eq!(way("/no/tenants/a/app.db", "/no/archives/a.db"), "../tenants/a/app.db");
    }
}
