//! The servers that `host`, `hostaddr` and `port` list.

use std::fmt;
use std::net::IpAddr;

use super::settings::{Settings, setting_name};

/// Where the socket is when no host is given: in Debian's builds of libpq, and in PostgreSQL's own.
const USUAL_SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];
const USUAL_PORT: u16 = 5432;

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// A host name, or the folder of a socket. Only one with an `address` can be without.
    pub name: Option<String>,
    /// The numeric address to connect to, whatever the name is.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn socket_folder(&self) -> Option<&str> {
        match (&self.name, self.address) {
            (Some(name), None) if name.starts_with('/') => Some(name),
            _ => None,
        }
    }

    /// The names under which the password file may list it.
    pub fn password_names(&self) -> Vec<String> {
        match &self.name {
            Some(name) if USUAL_SOCKET_FOLDERS.contains(&name.as_str()) => vec![name.clone(), "localhost".to_owned()],
            Some(name) => vec![name.clone()],
            None => self.address.iter().map(IpAddr::to_string).collect(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = self.address.map(|address| address.to_string()).or(self.name.clone());
        write!(f, "{} port {}", name.unwrap_or_default(), self.port)
    }
}

/// The hosts in the order given. An empty entry stands for the usual sockets.
pub fn from_settings(settings: &Settings) -> Result<Vec<Host>, String> {
    let names = settings.list("host");
    let addresses = settings.list("hostaddr");
    let ports = settings.list("port");
    let count = names.len().max(addresses.len()).max(1);
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        return Err("host and hostaddr must list the same number of servers".to_owned());
    }
    if ports.len() > 1 && ports.len() != count {
        return Err("port must list one port, or one for each host".to_owned());
    }
    let mut hosts = Vec::new();
    for index in 0..count {
        let port = match entry(&ports, if ports.len() == 1 { 0 } else { index }) {
            Some(port) => port.trim().parse().map_err(|_| format!("{} must be a port number", setting_name("port")))?,
            None => USUAL_PORT,
        };
        let address = entry(&addresses, index).map(str::parse).transpose();
        let address = address.map_err(|_| format!("{} must be a numeric address", setting_name("hostaddr")))?;
        let name = entry(&names, index).map(str::to_owned);
        if name.is_some() || address.is_some() {
            hosts.push(Host { name, address, port });
        } else {
            hosts.extend(USUAL_SOCKET_FOLDERS.map(|folder| Host { name: Some(folder.to_owned()), address, port }));
        }
    }
    Ok(hosts)
}

fn entry<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    list.get(index).copied().filter(|entry| !entry.is_empty())
}

#[cfg(test)]
mod tests {
    use super::super::url;
    use super::*;

    fn hosts(url: &str) -> Result<Vec<Host>, String> {
        from_settings(&url::settings(url).unwrap())
    }

    #[test]
    fn each_host_has_its_own_address_and_port() {
        let shown = |url| hosts(url).unwrap().iter().map(Host::to_string).collect::<Vec<_>>().join(", ");
        assert_eq!(shown("postgres://a:1,[::1],b:3/shop"), "a port 1, ::1 port 5432, b port 3");
        assert_eq!(shown("postgres://?host=a,b&hostaddr=,127.0.0.2&port=7"), "a port 7, 127.0.0.2 port 7");
        assert!(hosts("postgres://a,b?hostaddr=127.0.0.2").is_err());
        assert!(hosts("postgres://a,b,c?port=1,2").is_err());
    }

    #[test]
    fn only_the_usual_socket_is_localhost_to_the_password_file() {
        assert_eq!(hosts("postgres://").unwrap()[0].password_names(), ["/var/run/postgresql", "localhost"]);
        assert_eq!(hosts("postgres://%2Fsrv").unwrap()[0].password_names(), ["/srv"]);
    }
}
