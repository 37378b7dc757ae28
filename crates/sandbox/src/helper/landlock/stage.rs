//! Lays the planned view out in a private folder: made-up files as they are, and the host's as links.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::rules::Access;
use crate::files::{Folder, trace};
use crate::wire::{COVER, Failure, Start, Step};
use crate::{Content, Mount, OWN_FOLDER};

pub(super) struct Stage {
    path: PathBuf,
    host: Folder,
    /// What stands for each path of the view, and for all below it that has no entry.
    pieces: BTreeMap<PathBuf, Piece>,
    pub access: Access,
}

#[derive(Clone)]
enum Piece {
    /// A folder that was made at this path of the host.
    Made(PathBuf),
    /// A link to this path of the host.
    Linked { source: PathBuf, writable: bool },
}

impl Stage {
    pub(super) fn new(path: PathBuf) -> Result<Self, Failure> {
        let pieces = [("/".into(), Piece::Made(path.clone()))].into();
        let mut this = Self { host: Folder::host().step("open the root folder")?, pieces, access: Access::new(), path };
        this.access.grant(&this.path, false);
        let own = below(&this.path, OWN_FOLDER.as_ref());
        this.host.make_folder(&own).step("make the private folders")?;
        this.pieces.insert(OWN_FOLDER.into(), Piece::Made(own));
        Ok(this)
    }

    /// Returns its top.
    pub(super) fn build(&mut self, mut mounts: Vec<Mount>) -> Result<OwnedFd, Failure> {
        mounts.sort_by_cached_key(|mount| mount.target().components().count());
        for mount in &mounts {
            self.add(mount).step(format_args!("{COVER} {}", mount.target().display()))?;
        }
        self.host.folder(&self.path).and_then(|top| top.as_fd().try_clone_to_owned()).step("open the private folder")
    }

    /// The path by which the command reaches what the view has at `path`.
    pub(super) fn locate(&self, path: &Path) -> PathBuf {
        let end = trace(path).end;
        let (top, piece) = self.piece_of(&end);
        let (real, staged) = (self.real(&end), below(&self.path, &end));
        let is_made = top != Path::new("/") || (end != top && staged.exists());
        match piece {
            _ if path.starts_with(&self.path) || (self.access.names(path) && real != end) => path.into(),
            Piece::Made(_) if is_made => staged,
            // This path lasts beyond the run, which matters to a program that writes it down.
            Piece::Linked { .. } if real != end => real,
            _ => path.into(),
        }
    }

    pub(super) fn redirect(&self, start: &mut Start) {
        let own = below(&self.path, OWN_FOLDER.as_ref());
        let in_text = |text: &OsStr| {
            text.to_str().map_or(text.into(), |it| it.replace(OWN_FOLDER, &own.to_string_lossy()).into())
        };
        let each = |part: &[u8]| match Path::new(OsStr::from_bytes(part)) {
            // What follows the colon of a URL starts with two.
            path if path.is_absolute() && !part.starts_with(b"//") => self.locate(path).into_os_string(),
            other => in_text(other.as_os_str()),
        };
        for (_, value) in &mut start.environment {
            let parts: Vec<_> =
                value.as_bytes().split(|byte| *byte == b':').map(|part| each(part).into_vec()).collect();
            *value = OsString::from_vec(parts.join(&b':'));
        }
        start.arguments.iter_mut().for_each(|word| *word = in_text(word));
        start.folder = self.locate(start.folder.as_ref()).into();
    }

    fn add(&mut self, mount: &Mount) -> io::Result<()> {
        let (target, real) = (mount.target(), self.real(mount.target()));
        let is_there = self.host.status(&real).is_ok();
        let link = match &mount.content {
            _ if mount.covers && !is_there => return Ok(()),
            // Rights only add up on the way down, so nothing within a writable folder can be read-only.
            Content::ReadOnly => return Ok(()),
            Content::Original => {
                self.access.grant(target, false);
                return Ok(());
            }
            Content::Link(_) if is_there && !mount.covers => return Ok(()),
            Content::Host { source, writable } => Some((PathBuf::from(source), *writable)),
            Content::Overlay { changes: Some(changes), .. } => Some((Path::new(changes).join("upper"), true)),
            Content::Overlay { lower, changes: None } => Some((lower.into(), false)),
            _ => None,
        };
        let (top, piece) = self.piece_of(target);
        let is_shared = matches!(piece, Piece::Linked { source, writable: true } if source == top);
        let is_read_only = matches!(piece, Piece::Linked { writable: false, .. });
        if let Some((source, writable)) =
            link.clone().filter(|(source, _)| *source == real && !matches!(piece, Piece::Made(_)))
        {
            self.access.grant(&source, writable);
            self.pieces.insert(target.into(), Piece::Linked { source, writable: writable || is_shared });
            return Ok(());
        }
        let hides = matches!(mount.content, Content::Nothing);
        if is_shared || (hides && !is_read_only && !real.starts_with(&self.path)) {
            return Err(Errno::OPNOTSUPP.into());
        }
        if is_read_only && is_there {
            self.access.deny(&real);
        }
        if is_read_only && hides {
            return Ok(());
        }
        let place = self.make_room(target)?;
        self.pieces.remove(target);
        match (link, &mount.content) {
            (Some((source, writable)), _) => {
                self.host.link(&place, &source)?;
                self.access.grant(&source, writable);
                self.pieces.insert(target.into(), Piece::Linked { source, writable });
            }
            (_, Content::Scratch) => {
                self.host.make_folder(&place)?.set_mode("".as_ref(), 0o700)?;
                self.access.grant(&place, true);
                self.pieces.insert(target.into(), Piece::Made(place));
            }
            (_, Content::File(content) | Content::Copy(content)) => self.host.write(&place, content, 0o600)?,
            (_, Content::Script(text)) => self.host.write(&place, text.as_bytes(), 0o700)?,
            (_, Content::Link(text)) => {
                let end = target.parent().unwrap_or(target).join(text);
                self.host.link(&place, &below(&self.path, &end))?;
            }
            (_, Content::Nothing) => {}
            _ => return Err(Errno::OPNOTSUPP.into()),
        }
        Ok(())
    }

    /// Clears the place for `target`. A link on the way to it becomes a folder of links, which can take a new name.
    fn make_room(&mut self, target: &Path) -> io::Result<PathBuf> {
        let parent = target.parent().ok_or(Errno::INVAL)?;
        while let (top, Piece::Linked { source, writable: false }) = self.piece_of(parent) {
            let (top, source) = (top.to_owned(), source.clone());
            let folder = self.make_room(&top)?;
            self.host.make_folder(&folder)?;
            for (name, _) in self.host.list(&source).unwrap_or_default() {
                self.host.link(&folder.join(&name), &source.join(&name))?;
                let piece = Piece::Linked { source: source.join(&name), writable: false };
                self.pieces.entry(top.join(name)).or_insert(piece);
            }
            self.pieces.insert(top, Piece::Made(folder));
        }
        // Only trees of Scabbard's own are ever changed.
        if matches!(self.piece_of(parent), (top, Piece::Linked { source, .. }) if source == top) {
            return Err(Errno::OPNOTSUPP.into());
        }
        let folder = self.real(parent);
        self.host.force_folder(&folder)?;
        let place = folder.join(target.file_name().ok_or(Errno::INVAL)?);
        self.host.remove(&place).map(|()| place)
    }

    /// Where on the host `path` of the view lies.
    fn real(&self, path: &Path) -> PathBuf {
        let (top, Piece::Made(real) | Piece::Linked { source: real, .. }) = self.piece_of(path);
        real.iter().chain(path.strip_prefix(top).into_iter().flatten()).collect()
    }

    fn piece_of(&self, path: &Path) -> (&Path, &Piece) {
        static NOWHERE: Piece = Piece::Made(PathBuf::new());
        let found = path.ancestors().find_map(|above| self.pieces.get_key_value(above));
        found.map_or(("".as_ref(), &NOWHERE), |(top, piece)| (top, piece))
    }
}

fn below(top: &Path, path: &Path) -> PathBuf {
    top.iter().chain(path.strip_prefix("/").unwrap_or(path)).collect()
}
