//! A disk that exists only as a list.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use scabbard_shell::{Command, Disk, Surroundings};

pub(crate) const WORKSPACE: &str = "/home/ada/work/site";
const ENTRIES: [&str; 12] = [
    "/home/ada/work/site/.git/HEAD",
    "/home/ada/work/site/.git/objects/",
    "/home/ada/work/site/.git/refs/heads/main",
    "/home/ada/work/site/src/main.rs",
    "/home/ada/work/site/src/lib.rs",
    "/home/ada/work/site/build/",
    "/home/ada/work/site/README.md",
    "/home/ada/Documents/",
    "/home/ada/.ssh/key",
    "/etc/passwd",
    "/tmp/",
    "/dev/null",
];
const LINKS: [(&str, &str); 2] = [("/tmp/to-site", WORKSPACE), ("/tmp/to-src", "/home/ada/work/site/src")];

struct Listed;

impl Disk for Listed {
    fn resolve(&self, path: &Path) -> PathBuf {
        assert!(path.is_absolute(), "{path:?}");
        let linked = LINKS.iter().find_map(|(link, to)| Some(Path::new(to).join(path.strip_prefix(link).ok()?)));
        linked.as_deref().unwrap_or(path).components().collect()
    }

    fn list(&self, folder: &Path) -> Vec<OsString> {
        let folder = self.resolve(folder);
        let names = ENTRIES.iter().filter_map(|entry| Path::new(entry).strip_prefix(&folder).ok()?.iter().next());
        names.map(OsString::from).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn exists(&self, path: &Path) -> bool {
        let (wants_folder, path) = (path.to_string_lossy().ends_with("/."), self.resolve(path));
        ENTRIES.iter().any(|entry| Path::new(entry).starts_with(&path) && !(wants_folder && path.as_os_str() == *entry))
    }
}

pub(crate) fn read(line: &str) -> Vec<Command> {
    let workspace = Path::new(WORKSPACE);
    let around = Surroundings { workspace, folder: workspace, home: Path::new("/home/ada"), disk: &Listed };
    scabbard_shell::read(line, &around)
}

pub(crate) fn has(line: &str, danger: &str) -> bool {
    read(line).iter().any(|command| command.dangers.contains(danger))
}

pub(crate) fn asks(line: &str) -> bool {
    read(line).iter().any(|command| !command.dangers.is_empty() || command.unresolved.is_some())
}
