//! The package that `npx` or `uvx` would fetch for a command.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Where a server finds the files that were admitted.
pub(crate) const PACKAGE_FOLDER: &str = "/run/scabbard/package";
/// Flags that change nothing once a package is installed.
const IDLE_FLAGS: [&str; 9] =
    ["-y", "--yes", "-q", "--quiet", "--silent", "--isolated", "--refresh", "--no-cache", "--prefer-online"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Registry {
    Npm,
    Pypi,
}

/// What a command asks for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub registry: Registry,
    pub name: String,
    /// The package with its version or range, as the package manager takes it, and then any others to install.
    pub specs: Vec<String>,
    pub python: Option<String>,
    /// Without one, the package's own.
    pub program: Option<String>,
}

/// What that was resolved to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Package {
    pub request: Request,
    pub name: String,
    pub version: String,
    /// The hashes of its archives.
    pub integrity: Vec<String>,
    /// Within the installed files.
    pub program: String,
}

impl Request {
    /// Also returns the server's own arguments. `None` unless the command plainly starts a package of a registry.
    pub(crate) fn of(command: &[String]) -> Option<(Self, &[String])> {
        let (launcher, mut rest) = command.split_first()?;
        let registry = match Path::new(launcher).file_name()?.to_str()? {
            "npx" => Registry::Npm,
            "uvx" => Registry::Pypi,
            _ => return None,
        };
        let (mut named, mut others, mut python) = (Vec::new(), Vec::new(), None);
        let first = loop {
            let (word, after) = rest.split_first()?;
            rest = after;
            if !word.starts_with('-') {
                break word;
            } else if IDLE_FLAGS.contains(&word.as_str()) || word == "--" {
                continue;
            }
            let (flag, value) = match word.split_once('=') {
                Some(both) => both,
                None => rest.split_off_first().map(|value| (word.as_str(), value.as_str()))?,
            };
            match (registry, flag) {
                (Registry::Npm, "-p" | "--package") | (Registry::Pypi, "--from") => named.push(value),
                (Registry::Pypi, "--with") => others.push(value),
                (Registry::Pypi, "-p" | "--python") => python = Some(value.to_owned()),
                _ => return None,
            }
        };
        let program = (!named.is_empty()).then(|| first.clone());
        let given = named.into_iter().chain(program.is_none().then_some(first.as_str())).chain(others);
        let (names, specs): (Vec<_>, Vec<_>) = given.map(|text| registry.spec(text)).collect::<Option<_>>()?;
        let is_plain = program.iter().chain(&python).all(|word| is_name(word));
        is_plain.then_some((Self { registry, name: names.into_iter().next()?, specs, python, program }, rest))
    }

    /// Of all the packages that it asks for.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.specs.iter().filter_map(|spec| Some(self.registry.spec(spec)?.0))
    }

    /// The same for exactly one version.
    pub(crate) fn at(&self, version: &str) -> Option<Self> {
        let extras = self.specs.first()?.split_once('[').and_then(|(_, rest)| rest.split_once(']'));
        let extras = extras.map(|(extras, _)| format!("[{extras}]")).unwrap_or_default();
        let (_, first) = self.registry.spec(&format!("{}{extras}@{version}", self.name))?;
        Some(Self { specs: [first].into_iter().chain(self.specs.iter().skip(1).cloned()).collect(), ..self.clone() })
    }
}

impl Registry {
    /// The name, and the whole as the package manager takes it. `None` for a path, a URL or an alias.
    fn spec(self, text: &str) -> Option<(String, String)> {
        let is_range = |rest: &str| rest.chars().all(|c| c.is_ascii_alphanumeric() || "._-+*^~<>=!,|[] ".contains(c));
        if self == Self::Npm {
            let at = text.rfind('@').filter(|at| *at > 0);
            let (name, range) = at.and_then(|at| text.split_at_checked(at)).unwrap_or((text, ""));
            let is_scoped = name.strip_prefix('@').and_then(|rest| rest.split_once('/'));
            let is_valid = is_scoped.map_or(is_name(name), |(scope, own)| is_name(scope) && is_name(own));
            let is_file = range.starts_with("@.") || [".tgz", ".gz", ".tar"].iter().any(|end| text.ends_with(end));
            return (is_valid && !is_file && is_range(range.trim_start_matches('@')))
                .then(|| (name.into(), text.into()));
        }
        let spec = text.trim_end_matches("@latest").replacen('@', "==", 1);
        let (name, rest) = spec.split_at(spec.find(['[', '=', '<', '>', '~', '!', ' ']).unwrap_or(spec.len()));
        let is_file = [".whl", ".gz", ".zip"].iter().any(|end| text.ends_with(end));
        (is_name(name) && is_range(rest) && !is_file).then(|| (normal(name), spec.clone()))
    }
}

impl Package {
    /// What names it on every machine.
    pub(crate) fn hash(&self) -> String {
        format!("sha256:{}", scabbard_core::digest(format!("{self} {}", self.integrity.join(" ")).as_bytes()))
    }
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let registry = if self.request.registry == Registry::Npm { "npm" } else { "pypi" };
        write!(f, "{registry}:{}@{}", self.name, self.version)
    }
}

/// A Python package's name, as indexes compare it.
pub(crate) fn normal(name: &str) -> String {
    Vec::from_iter(name.split(['-', '_', '.']).filter(|part| !part.is_empty())).join("-").to_ascii_lowercase()
}

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Option<String> {
        let words = shlex::split(line)?;
        let (request, rest) = Request::of(&words)?;
        Some(format!("{} {:?} {:?} {rest:?}", request.name, request.specs, request.program))
    }

    #[test]
    fn the_package_is_told_from_the_servers_own_arguments() {
        let cases = [
            ("npx -y @a/b@^1 -y x", r#"@a/b ["@a/b@^1"] None ["-y", "x"]"#),
            ("/bin/npx --package=a -p b@2 c d", r#"a ["a", "b@2"] Some("c") ["d"]"#),
            ("uvx My_Tool@latest --port 1", r#"my-tool ["My_Tool"] None ["--port", "1"]"#),
            ("uvx --from 'a[b]@1.2' --with c -p 3.12 d", r#"a ["a[b]==1.2", "c"] Some("d") []"#),
        ];
        cases.iter().for_each(|(line, expected)| assert_eq!(read(line).as_deref(), Some(*expected)));
    }

    #[test]
    fn what_is_no_package_of_a_registry_is_not_taken_for_one() {
        let lines = "npx .|npx a/b|npx a@github:x/y|npx a@..|npx a.tgz|npx --registry x a|npx -p a ../b|npx|node a|\
                     uvx --from git+https://x/y z|uvx a@https://x/y|uvx --index x a|uvx a.whl|uvx --with -r a";
        lines.split('|').for_each(|line| assert_eq!(read(line), None, "{line}"));
    }
}
