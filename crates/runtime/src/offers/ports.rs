//! The user's own servers that a project's `.env` files name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use scabbard_core::host::{Endpoint, Host};
use scabbard_core::secret::dotenv_values;
use scabbard_sandbox::files::Folder;
use scabbard_sandbox::probe::served_ports;

const FILES: [&str; 5] = [".env", ".env.local", ".env.development", ".env.test", ".env.test.local"];
const USUAL_PORTS: [(&str, u16); 6] =
    [("postgres", 5432), ("mysql", 3306), ("mariadb", 3306), ("redis", 6379), ("mongodb", 27017), ("amqp", 5672)];
/// More is no project's own doing.
const MOST_PORTS: usize = 16;

/// Each port of localhost that is named and has a server, with the setting that names it. A port without one is left
/// to the run, which may start the server itself.
pub(crate) fn named_ports(folders: [&Path; 2]) -> BTreeMap<u16, String> {
    let (mut ports, Ok(host)) = (BTreeMap::new(), Folder::host()) else { return BTreeMap::new() };
    for (folder, file) in BTreeSet::from(folders).into_iter().flat_map(|folder| FILES.map(|file| (folder, file))) {
        let text = String::from_utf8_lossy(&host.read(&folder.join(file), 1 << 20).unwrap_or_default()).into_owned();
        for (port, name) in in_settings(&dotenv_values(&text).collect()) {
            ports.entry(port).or_insert_with(|| format!("{name:.60} in {file}"));
        }
    }
    let served = if ports.is_empty() { BTreeSet::new() } else { served_ports() };
    ports.into_iter().filter(|(port, _)| served.contains(port)).take(MOST_PORTS).collect()
}

fn in_settings<'a>(settings: &BTreeMap<&'a str, &str>) -> Vec<(u16, &'a str)> {
    let is_local = |host: &str| host.parse::<Host>().is_ok_and(|host| host.is_loopback());
    let port = |name: &str, value: &str| match (value.split_once("://"), name.strip_suffix("PORT")) {
        (Some((scheme, rest)), _) => {
            let usual = USUAL_PORTS.iter().find(|(name, _)| scheme.contains(name)).map_or(0, |(_, port)| *port);
            let authority = rest.split(['/', '?', ';']).next()?.rsplit('@').next()?;
            Endpoint::parse(authority, usual).ok().filter(|to| to.host.is_loopback()).map(|to| to.port)
        }
        // A bare `PORT` is the one that the project's own server takes.
        (None, Some(start)) if !start.is_empty() => {
            settings.get(format!("{start}HOST").as_str()).filter(|host| is_local(host)).and_then(|_| value.parse().ok())
        }
        (None, _) => Endpoint::parse(value, 0).ok().filter(|to| to.host.is_loopback()).map(|to| to.port),
    };
    settings.iter().filter_map(|(name, value)| Some((port(name, value).filter(|port| *port != 0)?, *name))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_servers_on_localhost_are_found() {
        let text = "A=postgresql+psycopg://u:p@localhost/db\nB=\"http://127.0.0.1:9200\"\nC=localhost:11211\nPGHOST=::1\n\
                    PGPORT=5433\nPORT=3000\nHOST=localhost\nD_PORT=1\nD_HOST=db.test\nE=redis://localhost@db.test\n#F=localhost:2";
        assert_eq!(
            in_settings(&dotenv_values(text).collect()),
            [(5432, "A"), (9200, "B"), (11211, "C"), (5433, "PGPORT")]
        );
    }
}
