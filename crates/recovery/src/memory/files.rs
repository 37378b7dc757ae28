//! Reads and writes the versions of a file that agents load.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};
use scabbard_core::{Problem, digest};
use scabbard_store::files::{Folder, is_absent, kind, permissions};
use scabbard_store::memory::{Entry, EntryState, Memory, Shape};
use scabbard_store::{State, read_hostile};

use super::find::query_for;
use crate::snapshot::Stamp;

const LARGEST: u64 = 16 << 20;
/// What the name of a database and that of its log end in.
const DATABASE: [&str; 2] = ["", "-wal"];
const MOST_IMPORTS: usize = 200;

/// What is at a path. A folder, a pipe or a socket counts as nothing, for no agent reads it.
pub(super) struct Version {
    pub shape: Shape,
    pub hash: String,
    pub content: Option<Vec<u8>>,
}

impl Version {
    pub(super) fn read(state: &State, host: &Folder, path: &Path) -> io::Result<Self> {
        let version = Self::read_plainly(host, path)?;
        let Some(query) = query_for(path).filter(|_| matches!(version.shape, Shape::File(_))) else {
            return Ok(version);
        };
        let log = Self::read_plainly(host, &beside(path, "-wal"))?;
        let parts = [&version, &log].map(|part| part.content.as_deref().unwrap_or_default());
        Ok(match read_hostile(state, parts, query).filter(|_| matches!(log.shape, Shape::File(_) | Shape::Deleted)) {
            Some(rows) if rows.is_empty() => Self::deleted(),
            Some(rows) => Self::of(Shape::Rows, rows.into_bytes()),
            // Then every change counts.
            None => Self { shape: Shape::Large, hash: digest((version.hash + &log.hash).as_bytes()), content: None },
        })
    }

    fn read_plainly(host: &Folder, path: &Path) -> io::Result<Self> {
        let status = match host.status(path) {
            Err(error) if is_absent(&error) => return Ok(Self::deleted()),
            other => other?,
        };
        Ok(match kind(&status) {
            FileType::Symlink => Self::of(Shape::Link, host.read_link(path)?.into_os_string().into_vec()),
            FileType::RegularFile if status.st_size.cast_unsigned() > LARGEST => {
                Self { shape: Shape::Large, hash: digest(stamp_of(&status).as_bytes()), content: None }
            }
            FileType::RegularFile => Self::of(Shape::File(permissions(&status) & 0o777), host.read(path, LARGEST)?),
            _ => Self::deleted(),
        })
    }

    pub(super) fn of(shape: Shape, content: Vec<u8>) -> Self {
        Self { shape, hash: digest(&content), content: Some(content) }
    }

    /// An entry's, if it is signed and its file can be written from it.
    pub(super) fn load(memory: &Memory, entry: &Entry) -> Result<Option<Self>, Problem> {
        Ok(match entry.shape {
            _ if !memory.is_signed(entry)? => None,
            Shape::Rows => None,
            Shape::Deleted => Some(Self::deleted()),
            shape => memory.content(entry)?.map(|content| Self::of(shape, content)),
        })
    }

    pub(super) fn deleted() -> Self {
        Self { shape: Shape::Deleted, hash: String::new(), content: None }
    }

    /// An entry for this version as the user's, which replaces `previous`. `like` is another of the same file.
    pub(super) fn after(&self, previous: Option<&Entry>, like: &Entry) -> Entry {
        let Entry { kind, project, source, place, .. } = like.clone();
        let (shape, hash, imports, previous) =
            (self.shape, self.hash.clone(), self.imports(&like.path()), previous.map(|old| old.id.clone()));
        Entry {
            kind,
            project,
            source,
            place,
            shape,
            hash,
            imports,
            previous,
            state: EntryState::Active,
            shared: true,
            ..Entry::default()
        }
    }

    /// The files of the database that an entry stands for, if they were kept.
    pub(super) fn database(memory: &Memory, entry: &Entry) -> Result<Vec<(PathBuf, Self)>, Problem> {
        let part = |ending| {
            Ok(memory
                .attachment(entry, ending)?
                .map(|bytes| (beside(&entry.path(), ending), Self::of(Shape::File(0o600), bytes))))
        };
        DATABASE
            .into_iter()
            .filter(|_| memory.is_signed(entry) == Ok(true))
            .filter_map(|ending| part(ending).transpose())
            .collect()
    }

    /// Keeps the files of a database with its entry, before they are removed.
    pub(super) fn keep_database(memory: &Memory, host: &Folder, entry: &Entry) -> Result<(), Problem> {
        for ending in DATABASE.into_iter().filter(|_| entry.shape == Shape::Rows) {
            let content = Self::read_plainly(host, &beside(&entry.path(), ending)).ok().and_then(|part| part.content);
            memory.attach(entry, ending, content.unwrap_or_default())?;
        }
        Ok(())
    }

    /// The mode does not count.
    pub(super) fn is(&self, entry: Option<&Entry>) -> bool {
        let is_it =
            |entry: &Entry| entry.hash == self.hash && (entry.shape == Shape::Link) == (self.shape == Shape::Link);
        entry.map_or(self.shape == Shape::Deleted, is_it)
    }

    pub(super) fn write(&self, host: &Folder, path: &Path) -> io::Result<()> {
        let content = self.content.as_deref().unwrap_or_default();
        match self.shape {
            // A folder in the file's place may hold anybody's work.
            _ if host.status(path).is_ok_and(|status| kind(&status).is_dir()) => {
                if self.shape == Shape::Deleted {
                    Ok(())
                } else {
                    Err(io::ErrorKind::IsADirectory.into())
                }
            }
            Shape::File(mode) => host.replace(path, mode, |file| file.write_all(content)),
            Shape::Link => host.link(path, OsStr::from_bytes(content).as_ref()),
            _ => {
                let logs =
                    query_for(path).into_iter().flat_map(|_| ["-wal", "-shm"]).map(|ending| beside(path, ending));
                let remove = |path: PathBuf| {
                    host.remove(&path).or_else(|error| if is_absent(&error) { Ok(()) } else { Err(error) })
                };
                logs.chain([path.into()]).try_for_each(remove)
            }
        }
    }

    /// A link's text, or the paths that the text of `path` imports with `@`.
    pub(super) fn imports(&self, path: &Path) -> Vec<String> {
        let text = String::from_utf8_lossy(self.content.as_deref().unwrap_or_default());
        if self.shape == Shape::Link {
            return vec![text.into_owned()];
        }
        let is_prose =
            path.extension().is_none_or(|ending| ["md", "mdc", "markdown", "txt"].iter().any(|known| ending == *known));
        // Clients differ on code spans and on where a name ends, so each reading counts.
        let text = scabbard_core::text::without_bom(&text).replace("\\ ", "\0");
        let words = text
            .split(|c: char| c.is_whitespace())
            .filter_map(|word| word.trim_start_matches(['*', '_', '(', '[', '>']).strip_prefix('@'));
        let readings = words.flat_map(|word| {
            [word, word.split('#').next().unwrap_or(word).trim_end_matches(|c| ".,;:!?)]*_".contains(c))]
        });
        let names: BTreeSet<_> = readings
            .filter(|name| is_prose && (1..512).contains(&name.len()))
            .map(|name| name.replace('\0', " "))
            .collect();
        names.into_iter().take(MOST_IMPORTS).collect()
    }
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    OsString::from_iter([path.as_os_str(), ending.as_ref()]).into()
}

/// What changes whenever the file does.
pub(super) fn stamp_of(status: &Stat) -> String {
    let Stamp { inode, size, modified, changed, .. } = Stamp::of(status, 0);
    format!("{inode} {size} {modified} {changed}")
}

/// The lines that say something.
pub(super) fn lines(content: &[u8]) -> BTreeSet<&[u8]> {
    let says_something = |line: &&[u8]| line.iter().any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
    content.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(says_something).collect()
}
