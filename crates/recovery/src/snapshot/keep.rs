//! The second half of a checkpoint: stores the files that changed, and then each folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytesize::ByteSize;
use scabbard_core::Problem;
use scabbard_store::files::Folder;
use scabbard_store::snapshots::{ObjectId, Writer};

use super::list::Listing;
use super::tree::Tree;
use super::{Gap, Kind, Moment, Node, Scan, read_tree};
use crate::{parallel, some_of};

/// What opening a file costs, as bytes to read.
const EACH_FILE: u64 = 16 << 10;

pub(crate) struct Taken {
    pub id: ObjectId,
    /// What it does not have.
    pub gaps: Vec<(PathBuf, Gap)>,
}

struct Unread {
    path: PathBuf,
    size: u64,
    /// The number of its listing, and its place in there.
    at: (usize, usize),
}

impl Scan<'_> {
    /// On a full disk, the largest of the new files are left out.
    pub(crate) fn take_what_fits(self) -> Result<Taken, Problem> {
        self.take().or_else(|_| Self { room: 1 << 20, ..self }.take()).or_else(|_| Self { room: 0, ..self }.take())
    }

    pub(crate) fn take(&self) -> Result<Taken, Problem> {
        let host = crate::host()?;
        let mut listings = self.list(&host)?;
        let mut writers = self.read_files(&host, &mut listings)?;
        let mut writer = writers.pop().unwrap_or_else(|| self.writer());
        let (mut gaps, mut is_wanted) = (Vec::new(), self.following.is_none());
        while let Some(Listing { path, tree, parent, base, .. }) = listings.pop() {
            gaps.extend(tree.iter().filter_map(|(name, node)| node.gap().map(|gap| (path.join(name), gap))));
            let bytes = postcard::to_stdvec(&tree).map_err(|error| Problem::io("take a snapshot of", &path, error))?;
            let id = match base.filter(|base| *base == self.store.name(&bytes)) {
                Some(unchanged) => unchanged,
                None => {
                    is_wanted = is_wanted || !base.is_some_and(|base| self.looks_the_same(base, &tree));
                    writer.put(bytes)?
                }
            };
            match parent {
                Some(at) => set(&mut listings, at, Kind::Folder(id)),
                None => {
                    gaps.sort();
                    if let Some(id) = base.filter(|_| !is_wanted) {
                        return Ok(Taken { id, gaps });
                    }
                    writers.into_iter().chain([writer]).try_for_each(Writer::finish)?;
                    return Ok(Taken { id, gaps });
                }
            }
        }
        Err(Problem::new("there is nothing to take a snapshot of"))
    }

    fn writer(&self) -> Writer<'_> {
        if self.following.is_some() { self.store.quick_writer() } else { self.store.writer() }
    }

    fn looks_the_same(&self, base: ObjectId, tree: &Tree) -> bool {
        let is_same = |(old, new): (&(_, Node), &(_, Node))| old.0 == new.0 && Node::same(Some(&old.1), Some(&new.1));
        read_tree(self.store, base).is_ok_and(|old| old.len() == tree.len() && old.iter().zip(tree).all(is_same))
    }

    fn read_files(&self, host: &Folder, listings: &mut [Listing]) -> Result<Vec<Writer<'_>>, Problem> {
        let mut unread = Vec::new();
        for (number, listing) in listings.iter().enumerate() {
            let files = listing.unread.iter().filter_map(|place| Some((*place, listing.tree.get(*place)?)));
            unread.extend(files.map(|(place, (name, node))| Unread {
                path: listing.path.join(name),
                size: node.stamp.size,
                at: (number, place),
            }));
        }
        self.make_room(listings, &mut unread)?;
        let (total, done) = (unread.iter().map(|file| file.size + EACH_FILE).sum(), AtomicU64::new(0));
        let has_failed = AtomicBool::new(false);
        let read = |writer: &mut Writer, file: &Unread| {
            let kind =
                if has_failed.load(Ordering::Relaxed) { Ok(Kind::Socket) } else { self.read_file(host, writer, file) };
            has_failed.fetch_or(kind.is_err(), Ordering::Relaxed);
            let share = file.size + EACH_FILE;
            self.progress.inspect(|tell| tell(done.fetch_add(share, Ordering::Relaxed) + share, total));
            kind
        };
        let (kinds, writers) = parallel::map_with(&unread, || self.writer(), read);
        for (file, kind) in unread.iter().zip(kinds) {
            set(listings, file.at, kind?);
        }
        Ok(writers)
    }

    fn read_file(
        &self,
        host: &Folder,
        writer: &mut Writer,
        Unread { path, size, .. }: &Unread,
    ) -> Result<Kind, Problem> {
        let stored = match self.reach(host, path, || host.file(path)) {
            Ok(file) => writer.put_file(&file, *size, || self.scope.is_secret(path))?,
            Err(error) => Err(error),
        };
        stored.map(Kind::File).or_else(|error| self.excuse(path, &error).map(Kind::Unkept))
    }

    /// Before a run, all must fit the store. Later, the largest files are left out until the rest does.
    fn make_room(&self, listings: &mut [Listing], unread: &mut Vec<Unread>) -> Result<(), Problem> {
        let kept = listings.iter().flat_map(|listing| &listing.tree).filter(|(_, node)| node.content().is_some());
        let (kept, new) =
            (kept.map(|(_, node)| node.stamp.size).sum::<u64>(), unread.iter().map(|file| file.size).sum::<u64>());
        if self.moment == Moment::Start && kept + new > self.limits.max_size {
            return Err(self.too_much(kept + new, unread));
        }
        let mut excess = new.saturating_sub(self.room);
        if excess > 0 {
            unread.sort_by_key(|file| file.size);
        }
        while let Some(file) = unread.pop_if(|_| excess > 0) {
            excess = excess.saturating_sub(file.size);
            set(listings, file.at, Kind::Unkept(Gap::Full));
        }
        Ok(())
    }

    fn too_much(&self, size: u64, unread: &[Unread]) -> Problem {
        let mut tops = BTreeMap::<_, u64>::new();
        for file in unread {
            let is_top = |path: &&Path| path.parent() == self.scope.root_of(path);
            *tops.entry(file.path.ancestors().find(is_top).unwrap_or(&file.path)).or_default() += file.size;
        }
        let mut tops: Vec<_> = tops.into_iter().collect();
        tops.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
        let largest = some_of(
            tops.iter().take(3).map(|(path, size)| format!("{} ({})", self.scope.display(path), ByteSize(*size))),
        );
        let (size, most) = (ByteSize(size), ByteSize(self.limits.max_size));
        Problem::new(format!("a snapshot of the writable folders takes {size}, and the store may hold {most}; the largest new parts are: {largest}"))
            .hint("raise --undo-max-size, leave something out with --undo-skip GLOB, or run with --no-undo")
    }
}

fn set(listings: &mut [Listing], (number, place): (usize, usize), kind: Kind) {
    if let Some((_, node)) = listings.get_mut(number).and_then(|listing| listing.tree.get_mut(place)) {
        node.kind = kind;
    }
}
