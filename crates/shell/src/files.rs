//! The files that a program reads, writes and removes.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::Command;
use crate::arguments::Arguments;
use crate::hole::{self, Kind};
use crate::limit::Result;
use crate::pattern::Patterns;
use crate::place::{self, Change, LONGEST_PATH};
use crate::reader::Reader;
use crate::removal::Removal;
use crate::simple::Call;
use crate::walk::Input;
use crate::words::Words;
use crate::world::{Field, World};

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Writer {
    pub when: Patterns,
    unless: Words,
    writes: Which,
    removes: Which,
    recursive: bool,
    moves: bool,
    hosts: bool,
    makes: Makes,
    into: Option<Words>,
    options: Words,
    prefix: String,
}

#[derive(Deserialize, Default, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Which {
    #[default]
    None,
    All,
    Rest,
    Last,
    Sources,
}

#[derive(Deserialize, Default, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Makes {
    #[default]
    Files,
    Folders,
    Links,
}

impl Which {
    fn of(self, operands: &[Field]) -> &[Field] {
        let last = operands.len().saturating_sub(1);
        let range = match self {
            Self::None => 0..0,
            Self::All => 0..operands.len(),
            Self::Rest => 1..operands.len(),
            Self::Last => last..operands.len(),
            Self::Sources => 0..last,
        };
        operands.get(range).unwrap_or_default()
    }
}

impl Reader<'_> {
    /// Returns the kind of what the program takes in.
    pub(crate) fn files(&mut self, arguments: &Arguments, call: Call, command: &mut Command) -> Result<Kind> {
        let mut kind = hole::derived(call.input);
        if !self.facts.outputs.names_only.fit(call.name, arguments) {
            kind = kind.max(self.read_operands(call.fields, call.world, command)?);
        }
        let fits = |it: &&Writer| it.when.fit(call.name, arguments) && !arguments.has_any(&it.unless);
        if let Some(writer) = self.facts.writers.iter().find(fits).filter(|_| !arguments.is_rehearsal()) {
            let written = self.write(writer, arguments, call.world, command)?;
            if kind == Kind::Download {
                self.downloads.extend(written);
            }
        }
        Ok(kind)
    }

    pub(crate) fn read_operands(&self, fields: &[Field], world: &World, command: &mut Command) -> Result<Kind> {
        let mut kind = Kind::Any;
        for field in fields.iter().filter(|field| field.text.len() <= LONGEST_PATH) {
            let text = field.text.as_str();
            let attached = ['=', '@', '<'].map(|mark| text.split_once(mark).and_then(|it| it.1.split(';').next()));
            let clustered = text.get(2..).filter(|_| text.starts_with('-') && !text.starts_with("--"));
            // `cut -d/` names no folder.
            let clustered = clustered.filter(|rest| rest.len() > 1);
            for text in [Some(text), clustered].into_iter().chain(attached).flatten() {
                for path in self.paths(&Field { text: text.into(), is_glob: field.is_glob }, world)? {
                    if self.downloads.contains(&path) {
                        kind = Kind::Download;
                    }
                    if self.place.exists(&path)? {
                        self.note_reads(vec![path], field, command);
                    }
                }
            }
        }
        Ok(kind)
    }

    fn write(&mut self, it: &Writer, given: &Arguments, world: &World, command: &mut Command) -> Result<Vec<PathBuf>> {
        let operand = |field: &Field| {
            let text = field.text.strip_prefix(&it.prefix).filter(|text| !text.is_empty())?;
            Some(Field { text: text.into(), is_glob: field.is_glob })
        };
        let mut operands: Vec<_> = given.operands.iter().filter_map(|it| operand(it.field)).collect();
        if let Some(options) = &it.into {
            let here = (operands.len() == 1 && it.makes == Makes::Links).then_some(".");
            operands.extend(given.values(options).last().or(here).map(|folder| Field::plain(format!("{folder}/"))));
        }
        let is_local = |field: &&Field| !(it.hosts && is_elsewhere(&field.text));
        let mut written = Vec::new();
        let named: Vec<_> = given.values(&it.options).filter(|text| *text != "-").map(Field::plain).collect();
        for field in it.writes.of(&operands).iter().chain(&named).filter(is_local) {
            let sources = if it.into.is_some() { Which::Sources.of(&operands) } else { &[] };
            let paths = self.targets(field, sources, world)?;
            self.note_writes(&paths, field, command)?;
            for (index, path) in paths.iter().enumerate() {
                match (it.makes, sources.get(index)) {
                    (Makes::Folders, _) => self.place.change(path.clone(), Change::Folder),
                    (Makes::Links, Some(source)) => self.link(path, source, world)?,
                    _ => {}
                }
            }
            written.extend(paths);
        }
        let how = match (it.moves, it.recursive) {
            (true, _) => Removal::Move,
            (_, true) => Removal::Tree,
            _ => Removal::File,
        };
        for field in it.removes.of(&operands).iter().filter(is_local) {
            self.remove(field, how, world, command)?;
            self.note_writes(&self.paths(field, world)?, field, command)?;
        }
        Ok(written)
    }

    /// A copy into a folder writes the source's name there.
    fn targets(&self, target: &Field, sources: &[Field], world: &World) -> Result<Vec<PathBuf>> {
        let paths = self.paths(target, world)?;
        let ([folder], [_, ..]) = (paths.as_slice(), sources) else { return Ok(paths) };
        if !target.text.ends_with('/') && !self.place.is_folder(folder)? {
            return Ok(paths);
        }
        let mut inside = Vec::new();
        for source in sources {
            for path in self.paths(source, world)? {
                self.budget.text(folder.as_os_str().len())?;
                let name = path.file_name().filter(|_| !source.text.ends_with('.') && hole::is_known(&source.text));
                inside.push(name.map_or_else(|| folder.clone(), |name| folder.join(name)));
            }
        }
        Ok(inside)
    }

    fn link(&mut self, link: &Path, target: &Field, world: &World) -> Result<()> {
        let beside = self.enter(&link.parent().unwrap_or(link).to_string_lossy(), world)?;
        if let Some(target) = self.paths(target, &beside)?.pop().filter(|target| target.is_absolute()) {
            let (link, target) = (self.place.resolve_parent(link)?, self.place.resolve(&target)?);
            self.place.change(link, Change::Link(target));
        }
        Ok(())
    }

    pub(crate) fn note_reads(&self, paths: Vec<PathBuf>, field: &Field, command: &mut Command) {
        for path in paths {
            if self.is_reported(&path, field) && command.reads.last() != Some(&path) {
                command.reads.push(path);
            }
        }
    }

    pub(crate) fn note_writes(&self, paths: &[PathBuf], field: &Field, command: &mut Command) -> Result<()> {
        for path in paths.iter().filter(|path| !self.facts.paths.sinks.covers(path)) {
            if self.facts.paths.devices.covers(&self.place.resolve(path)?) {
                command.dangers.insert("remove-outside");
            }
            if self.is_reported(path, field) {
                command.writes.push(path.clone());
            }
        }
        Ok(())
    }

    /// A sample is only like the real path, so it is judged but not reported.
    fn is_reported(&self, path: &Path, field: &Field) -> bool {
        hole::is_known(&field.text) && place::is_known(path) && !self.facts.paths.sinks.covers(path)
    }

    pub(crate) fn is_downloaded(&self, field: &Field, world: &World) -> Result<bool> {
        Ok(!self.downloads.is_empty() && self.paths(field, world)?.iter().any(|path| self.downloads.contains(path)))
    }

    /// What a file holds, if the line supplies it.
    pub(crate) fn contents(&self, file: &Field, world: &World, input: Input) -> Result<Option<String>> {
        let text = match file.text.parse::<char>().ok().and_then(|c| Some((Kind::of(c)?, c))) {
            Some((Kind::Stream, c)) => self.holes.samples(c).first().cloned(),
            Some((Kind::Download, c)) => Some(c.into()),
            _ if self.facts.paths.input.has(&file.text) => input.map(str::to_owned),
            _ => self.is_downloaded(file, world)?.then(|| Kind::Download.blank().into()),
        };
        self.budget.text(text.as_ref().map_or(0, String::len))?;
        Ok(text)
    }
}

/// `host:path`, as `rsync` and `scp` take it.
fn is_elsewhere(text: &str) -> bool {
    text.split('/').next().is_some_and(|first| first.contains(':'))
}
