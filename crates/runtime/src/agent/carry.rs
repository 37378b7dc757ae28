//! Brings the user's instructions and this project's conversations into the project's copy. Nothing goes the other
//! way: a transcript can hold settings as well as words.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use scabbard_core::glob::path_matches;
use scabbard_core::secret::{SecretKind, Swap};
use scabbard_sandbox::files::Folder;

use super::{Layout, Profile};
use crate::secrets::Secrets;

const DEEPEST: usize = 8;
/// How much of a transcript is searched for the mark of its project.
const START: u64 = 4096;

pub(super) struct Carrier<'a> {
    pub layout: &'a Layout<'a>,
    pub host: &'a Folder,
    pub secrets: &'a Secrets,
    pub keys: &'a [Swap],
}

impl Carrier<'_> {
    pub(super) fn carry_in(&self, profile: &Profile) -> io::Result<()> {
        let copied = profile.copied.iter().filter_map(|path| self.layout.path(path));
        copied.flat_map(|path| files_in(path, DEEPEST)).try_for_each(|file| self.carry(&file, ""))?;
        for transcripts in &profile.transcripts {
            let Some(folder) = self.layout.path(&transcripts.folder) else { continue };
            let mark = self.layout.text(&transcripts.start_holds);
            let fits = |file: &PathBuf| {
                file.strip_prefix(&folder).is_ok_and(|inner| path_matches(&transcripts.files, &inner.to_string_lossy()))
            };
            files_in(folder.clone(), DEEPEST).into_iter().filter(fits).try_for_each(|file| self.carry(&file, &mark))?;
        }
        Ok(())
    }

    /// Copies `file` if it starts with `mark` in it and is newer than the copy.
    fn carry(&self, file: &Path, mark: &str) -> io::Result<()> {
        let is_secret = file.file_name().and_then(|name| SecretKind::of(&name.to_string_lossy())).is_some();
        let (Some(copy), Ok(status), false) = (self.layout.copy_of(file), file.metadata(), is_secret) else {
            return Ok(());
        };
        if self
            .host
            .status(&copy)
            .is_ok_and(|copy| (copy.st_mtime, copy.st_mtime_nsec as i64) >= (status.mtime(), status.mtime_nsec()))
        {
            return Ok(());
        }
        let Ok(mut source) = File::open(file) else { return Ok(()) };
        let mut start = Vec::new();
        Read::by_ref(&mut source).take(START).read_to_end(&mut start)?;
        if !String::from_utf8_lossy(&start).contains(mark) {
            return Ok(());
        }
        self.host.force_folder(copy.parent().unwrap_or(&copy))?;
        self.host.replace(&copy, status.mode() | 0o600, |target| {
            let (mut source, mut line) = (BufReader::new(start.as_slice().chain(source)), Vec::new());
            while source.read_until(b'\n', &mut line)? > 0 {
                target.write_all(&self.masked(std::mem::take(&mut line)))?;
            }
            target.set_modified(status.modified()?)
        })
    }

    /// A conversation outside the sandbox may have seen real keys.
    fn masked(&self, line: Vec<u8>) -> Vec<u8> {
        let text = match String::from_utf8(line) {
            Ok(text) => text,
            Err(error) => return error.into_bytes(),
        };
        let text = self.secrets.placeholders.mask("", &text, SecretKind::Template, |_| false).text;
        self.keys
            .iter()
            .fold(
                text,
                |text, key| if text.contains(&key.real) { text.replace(&key.real, &key.placeholder) } else { text },
            )
            .into()
    }
}

fn files_in(path: PathBuf, depth: usize) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path];
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten().filter(|_| depth > 0);
    entries.flat_map(|entry| files_in(entry.path(), depth - 1)).collect()
}
