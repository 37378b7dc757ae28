//! The user who starts a run: their environment, folders and files.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::text::without_bom;
use scabbard_store::State;

/// In MiB.
/// Of another program's settings file, in MiB.
pub(crate) const LARGEST_SETTINGS: u64 = 64;

#[derive(Clone)]
pub(crate) struct User {
    /// `HOME` as it is set, which may hold links.
    pub home: PathBuf,
    pub real_home: PathBuf,
    pub variables: BTreeMap<String, OsString>,
    pub seat: Seat,
}

/// Who gives the orders and in which folder, if it is not this process's user in its current folder.
#[derive(Debug, Clone, Default)]
pub struct Seat {
    pub by: Option<String>,
    pub folder: Option<PathBuf>,
}

thread_local! {
    static SEAT: RefCell<Seat> = RefCell::default();
}

impl Seat {
    /// Whatever `work` opens on this thread acts from this seat, as a command does from its user and folder.
    pub fn take<T>(self, work: impl FnOnce() -> T) -> T {
        struct Before(Seat);
        impl Drop for Before {
            fn drop(&mut self) {
                SEAT.set(std::mem::take(&mut self.0));
            }
        }
        let _before = Before(SEAT.replace(self));
        work()
    }
}

impl User {
    /// One with this home and no variables.
    pub(crate) fn at(home: &Path) -> Self {
        Self { home: home.into(), real_home: home.into(), variables: BTreeMap::new(), seat: Seat::default() }
    }

    pub(crate) fn folder(&self) -> io::Result<PathBuf> {
        self.seat.folder.clone().map_or_else(std::env::current_dir, Ok)
    }

    pub(crate) fn current() -> Result<Self, Problem> {
        let hint = "set HOME to your home folder";
        let home = std::env::home_dir().filter(|home| home.is_absolute() && home.parent().is_some());
        let home = home.ok_or_else(|| Problem::new("there is no home folder").hint(hint))?;
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value))).collect();
        Ok(Self {
            real_home: scabbard_sandbox::files::trace(&home).end,
            home,
            variables,
            seat: SEAT.with_borrow(Seat::clone),
        })
    }

    /// A variable that is set and not empty.
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(name).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.variable(name)?.to_str()
    }

    pub(crate) fn name(&self) -> String {
        let given = self.seat.by.as_deref().or(self.text("USER")).or(self.text("LOGNAME"));
        given.map_or_else(|| scabbard_sandbox::probe::identity().0.to_string(), Into::into)
    }

    /// A path from one of the data files, which may start with `~` or `${VARIABLE:-default}`.
    pub(crate) fn expand(&self, pattern: &str) -> Option<PathBuf> {
        let Some(inner) = pattern.strip_prefix("${") else {
            return Some(self.resolve(pattern.as_ref(), "".as_ref())).filter(|path| path.is_absolute());
        };
        let ((name, default), rest) =
            inner.rsplit_once('}').and_then(|(inner, rest)| Some((inner.split_once(":-")?, rest)))?;
        let start = self
            .variable(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
            .or_else(|| self.expand(default))?;
        Some(start.components().chain(Path::new(rest.trim_start_matches('/')).components()).collect())
    }

    /// A path that the user wrote: below the home folder if it starts with `~`, and else relative to `base`.
    pub(crate) fn resolve(&self, path: &Path, base: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| self.home.join(rest))
    }

    pub(crate) fn config_folder(&self) -> PathBuf {
        self.expand("${SCABBARD_CONFIG:-${XDG_CONFIG_HOME:-~/.config}/scabbard}").unwrap_or_default()
    }

    pub(crate) fn state(&self) -> Result<State, Problem> {
        let default = || self.expand("${XDG_STATE_HOME:-~/.local/state}/scabbard").unwrap_or_default();
        let root = self.variable("SCABBARD_HOME").map_or_else(default, |path| self.resolve(path.as_ref(), "".as_ref()));
        if root.canonicalize().is_ok_and(|root| self.real_home.starts_with(root)) {
            return Err(Problem::new("SCABBARD_HOME holds the home folder").hint("give Scabbard a folder of its own"));
        }
        State::open(&root)
    }
}

/// The text of a regular file of at most `limit` MiB, without its byte order mark.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let text = read_exactly(path, limit)?;
    Ok(without_bom(&text).into())
}

/// As [`read_text`], with the mark.
pub(crate) fn read_exactly(path: &Path, limit: u64) -> io::Result<String> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)?.take((limit << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit << 20 {
        return Err(io::Error::other(format!("it is larger than the limit of {limit} MiB")));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}

pub(crate) fn read_or_empty(path: &Path) -> Result<String, Problem> {
    match read_exactly(path, LARGEST_SETTINGS) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(String::new()),
        other => other.map_err(|error| Problem::io("read", path, error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_wins_over_its_default_at_any_depth() {
        let variables = [("B", "/b"), ("RELATIVE", "x")].map(|(name, value)| (name.into(), value.into())).into();
        let user = User { variables, ..User::at("/h".as_ref()) };
        assert_eq!(user.expand("${A:-${B:-~/x}/y}/z"), Some("/b/y/z".into()));
        assert_eq!(user.expand("${RELATIVE:-~}/.f"), Some("/h/.f".into()));
        assert_eq!(user.expand("${A:-}"), None);
    }
}
