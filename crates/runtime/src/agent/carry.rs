//! Brings the user's instructions and this project's conversations into the project's copy. Nothing goes the other
//! way: a transcript can hold settings as well as words.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use scabbard_core::glob::path_matches;
use scabbard_core::secret::SecretKind;
use scabbard_sandbox::files::Folder;

use super::{Layout, Profile};

const DEEPEST: usize = 8;
/// How much of a transcript is searched for the mark of its project.
const START: u64 = 4096;

pub(super) fn carry_in(profile: &Profile, layout: &Layout, host: &Folder) -> io::Result<()> {
    for file in profile.copied.iter().filter_map(|path| layout.path(path)).flat_map(|path| files_in(path, DEEPEST)) {
        carry(&file, layout, host, "")?;
    }
    for transcripts in &profile.transcripts {
        let Some(folder) = layout.path(&transcripts.folder) else { continue };
        let mark = layout.text(&transcripts.start_holds);
        let fits = |file: &PathBuf| {
            file.strip_prefix(&folder).is_ok_and(|inner| path_matches(&transcripts.files, &inner.to_string_lossy()))
        };
        files_in(folder.clone(), DEEPEST)
            .into_iter()
            .filter(fits)
            .try_for_each(|file| carry(&file, layout, host, &mark))?;
    }
    Ok(())
}

/// Copies `file` if it starts with `mark` in it and is newer than the copy.
fn carry(file: &Path, layout: &Layout, host: &Folder, mark: &str) -> io::Result<()> {
    let is_secret = file.file_name().and_then(|name| SecretKind::of(&name.to_string_lossy())).is_some();
    let (Some(copy), Ok(status), false) = (layout.copy_of(file), file.metadata(), is_secret) else { return Ok(()) };
    if host
        .status(&copy)
        .is_ok_and(|copy| (copy.st_mtime, copy.st_mtime_nsec as i64) >= (status.mtime(), status.mtime_nsec()))
    {
        return Ok(());
    }
    let Ok(mut source) = File::open(file) else { return Ok(()) };
    let mut start = Vec::new();
    source.by_ref().take(START).read_to_end(&mut start)?;
    if !String::from_utf8_lossy(&start).contains(mark) {
        return Ok(());
    }
    host.force_folder(copy.parent().unwrap_or(&copy))?;
    host.replace(&copy, status.mode() | 0o600, |target| {
        io::copy(&mut start.as_slice().chain(source), target)?;
        target.set_modified(status.modified()?)
    })
}

fn files_in(path: PathBuf, depth: usize) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path];
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten().filter(|_| depth > 0);
    entries.flat_map(|entry| files_in(entry.path(), depth - 1)).collect()
}
