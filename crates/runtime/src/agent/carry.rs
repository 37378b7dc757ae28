//! Brings the user's instructions and this project's conversations into the project's copy. Nothing goes the other
//! way: a transcript can hold settings as well as words.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use aho_corasick::{AhoCorasick, MatchKind};
use scabbard_core::digest;
use scabbard_core::glob::path_matches;
use scabbard_core::secret::SecretKind;
use scabbard_sandbox::files::Folder;

use super::{Layout, Profile};
use crate::secrets::Secrets;

const DEEPEST: usize = 8;
/// How much of a transcript is searched for the mark of its project.
const START: u64 = 4096;
/// A shorter value would turn up in ordinary words.
const SHORTEST_SECRET: usize = 8;

pub(super) struct Carrier<'a> {
    layout: &'a Layout<'a>,
    secrets: &'a Secrets,
    host: Folder,
    /// Holds an empty file for each that was carried, with the time that the original then had.
    marks: PathBuf,
    /// Finds the run's known secrets, and has a replacement for each.
    known: OnceCell<(Option<AhoCorasick>, Vec<String>)>,
    notices: Vec<String>,
}

impl<'a> Carrier<'a> {
    /// Returns what the user should know.
    pub(super) fn carry_in(
        profile: &Profile,
        layout: &'a Layout,
        secrets: &'a Secrets,
        store: &Path,
    ) -> io::Result<Vec<String>> {
        let (marks, known, notices) = (store.join("carried"), OnceCell::new(), Vec::new());
        let mut this = Self { layout, secrets, host: Folder::host()?, marks, known, notices };
        let copied = profile.copied.iter().filter_map(|path| layout.path(path));
        copied.flat_map(|path| files_in(path, DEEPEST)).try_for_each(|file| this.carry(&file, ""))?;
        for transcripts in &profile.transcripts {
            let Some(folder) = layout.path(&transcripts.folder) else { continue };
            let wanted = layout.text(&transcripts.start_holds);
            let fits = |file: &PathBuf| {
                file.strip_prefix(&folder).is_ok_and(|inner| path_matches(&transcripts.files, &inner.to_string_lossy()))
            };
            files_in(folder.clone(), DEEPEST)
                .into_iter()
                .filter(fits)
                .try_for_each(|file| this.carry(&file, &wanted))?;
        }
        Ok(this.notices)
    }

    /// Copies `file` if its start holds `wanted` and it has changed since it was last copied.
    fn carry(&mut self, file: &Path, wanted: &str) -> io::Result<()> {
        let is_secret = file.file_name().and_then(|name| SecretKind::of(&name.to_string_lossy())).is_some();
        let (Some(copy), Ok(status), false) = (self.layout.copy_of(file), file.metadata(), is_secret) else {
            return Ok(());
        };
        let mark = self.marks.join(digest(file.as_os_str().as_encoded_bytes()));
        let time_of = |path: &Path| self.host.file(path).and_then(|file| file.metadata()?.modified()).ok();
        let (modified, carried, inside) = (status.modified()?, time_of(&mark), time_of(&copy));
        if carried == Some(modified) && inside.is_some() {
            return Ok(());
        }
        let Ok(mut source) = File::open(file) else { return Ok(()) };
        let mut start = Vec::new();
        Read::by_ref(&mut source).take(START).read_to_end(&mut start)?;
        if !String::from_utf8_lossy(&start).contains(wanted) {
            return Ok(());
        }
        self.host.force_folder(copy.parent().unwrap_or(&copy))?;
        if inside.is_some() && inside != carried {
            let aside = copy.with_added_extension("inside");
            self.host.replace(&aside, 0o600, |target| io::copy(&mut self.host.file(&copy)?, target).map(drop))?;
            self.notices.push(format!(
                "{} changed both inside and outside; the version from inside is now {}",
                file.display(),
                aside.display()
            ));
        }
        self.host.replace(&copy, status.mode() | 0o600, |target| {
            let mut source = BufReader::new(start.as_slice().chain(source));
            let (mut sink, mut line) = (BufWriter::new(&*target), Vec::new());
            while source.read_until(b'\n', &mut line)? > 0 {
                sink.write_all(&self.masked(&std::mem::take(&mut line))?)?;
            }
            sink.into_inner()?.set_modified(modified)
        })?;
        self.host.replace(&mark, 0o600, |mark| mark.set_modified(modified))
    }

    /// A conversation outside the sandbox may have seen real secrets.
    fn masked(&self, line: &[u8]) -> io::Result<Vec<u8>> {
        let (finder, replacements) = self.known.get_or_init(|| {
            let in_json = |text: &str| serde_json::Value::from(text).to_string().trim_matches('"').to_owned();
            let values = self.secrets.values().into_iter().filter(|value| value.len() >= SHORTEST_SECRET);
            let pairs = values.map(|real| (self.secrets.placeholders.of(&real), real));
            let (replacements, reals): (Vec<_>, Vec<_>) =
                pairs.flat_map(|(fake, real)| [(in_json(&fake), in_json(&real)), (fake, real)]).unzip();
            (AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(reals).ok(), replacements)
        });
        let line = finder.as_ref().ok_or(io::ErrorKind::OutOfMemory)?.replace_all_bytes(line, replacements);
        let is_placeholder = |token: &str| replacements.iter().any(|placeholder| placeholder.contains(token));
        let mask =
            |text| self.secrets.placeholders.mask("", text, SecretKind::Template, is_placeholder).text.into_bytes();
        Ok(line
            .utf8_chunks()
            .flat_map(|chunk| [mask(chunk.valid()), chunk.invalid().into()])
            .collect::<Vec<_>>()
            .concat())
    }
}

fn files_in(path: PathBuf, depth: usize) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path];
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten().filter(|_| depth > 0);
    entries.flat_map(|entry| files_in(entry.path(), depth - 1)).collect()
}
