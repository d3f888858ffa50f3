//! libpq's password file, `~/.pgpass`: lines of `host:port:database:user:password`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// What a line has to match.
pub struct Login<'a> {
    /// The names under which the one host may be listed.
    pub hosts: &'a [&'a str],
    pub port: u16,
    pub database: &'a str,
    pub user: &'a str,
}

/// The password on the first line that matches. The error says why the file is ignored.
pub fn look_up(file: &Path, login: &Login) -> Result<Option<Vec<u8>>, String> {
    let Ok(metadata) = file.metadata() else { return Ok(None) };
    if !metadata.is_file() {
        return Err(format!("{} is ignored, since it is not a plain file", file.display()));
    }
    if metadata.permissions().mode() & 0o077 != 0 {
        return Err(format!("{} is ignored, since others have access to it: give it mode 0600", file.display()));
    }
    let bytes = std::fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    Ok(find(&bytes, login))
}

fn find(bytes: &[u8], login: &Login) -> Option<Vec<u8>> {
    for line in bytes.split(|byte| *byte == b'\n') {
        if line.starts_with(b"#") {
            continue;
        }
        let fields = fields(line.strip_suffix(b"\r").unwrap_or(line));
        if let [host, port, database, user, password, ..] = fields.as_slice()
            && login.hosts.iter().any(|name| host.matches(name))
            && port.matches(&login.port.to_string())
            && database.matches(login.database)
            && user.matches(login.user)
        {
            return if password.bytes.is_empty() { None } else { Some(password.bytes.clone()) };
        }
    }
    None
}

#[derive(Default)]
struct Field {
    bytes: Vec<u8>,
    has_escape: bool,
}

impl Field {
    fn matches(&self, wanted: &str) -> bool {
        self.bytes == wanted.as_bytes() || (self.bytes == b"*" && !self.has_escape)
    }
}

fn fields(line: &[u8]) -> Vec<Field> {
    let mut fields = Vec::new();
    let mut field = Field::default();
    let mut bytes = line.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b':' => fields.push(std::mem::take(&mut field)),
            b'\\' => {
                field.has_escape = true;
                field.bytes.push(bytes.next().unwrap_or(b'\\'));
            }
            _ => field.bytes.push(byte),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_fits_gives_the_password() {
        let login = Login { hosts: &["::1"], port: 5432, database: "shop", user: "ann" };
        let found = |text: &[u8]| find(text, &login).map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(found(b"# caf\xe9\ndb:*:*:*:no\n\\:\\:1:5432:shop:ann:a\\:b\\\r\n*:*:*:*:no").unwrap(), "a:b\\");
        assert_eq!(found(b"\\*:*:*:*:no\n*:5433:*:*:no\n*:*:*:ann:yes:rest").unwrap(), "yes");
        assert_eq!(found(b"*:*:*:ann\n*:*:*:ann:\n*:*:*:*:no"), None);
    }
}
