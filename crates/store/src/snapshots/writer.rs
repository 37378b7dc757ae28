//! Adds objects to the store.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use rusqlite::params;
use scabbard_core::Problem;

use super::{ObjectId, Place, Snapshots};
use crate::random;

/// A file of this size gets a pack of its own, so that it can share its blocks with the original.
const ALONE: u64 = 4 << 20;
/// Collecting rewrites a whole pack for one dead object.
const FULL: u64 = 32 << 20;

/// What it writes is in the store once it is finished. Otherwise it leaves nothing behind.
pub struct Writer<'a> {
    store: &'a Snapshots,
    /// Its name, its end and its size.
    current: Option<(String, BufWriter<File>, u64)>,
    packs: Vec<String>,
    written: HashMap<ObjectId, Place>,
    /// What goes to the index itself, and how many more bytes may.
    loose: HashMap<ObjectId, Vec<u8>>,
    loose_room: usize,
}

impl<'a> Writer<'a> {
    pub(super) fn new(store: &'a Snapshots, loose_room: usize) -> Self {
        Self { store, current: None, packs: Vec::new(), written: HashMap::new(), loose: HashMap::new(), loose_room }
    }

    pub fn put(&mut self, content: Vec<u8>) -> Result<ObjectId, Problem> {
        let id = self.store.name(&content);
        if !self.has(id)? {
            let sealed = self.store.cipher.seal(&id.0, content)?;
            match self.loose_room.checked_sub(sealed.len()) {
                Some(room) => (self.loose_room, _) = (room, self.loose.insert(id, sealed)),
                None => self.append(id, &sealed)?,
            }
        }
        Ok(id)
    }

    /// Stores up to `size` bytes of a file. Only a large one that is no secret is kept in the clear. The inner error is
    /// the file's.
    pub fn put_file(
        &mut self,
        file: &File,
        size: u64,
        is_secret: impl Fn() -> bool,
    ) -> Result<io::Result<ObjectId>, Problem> {
        if size < ALONE || is_secret() {
            let mut content = Vec::with_capacity(usize::try_from(size).unwrap_or(0) + 64);
            return match file.take(size).read_to_end(&mut content) {
                Ok(_) => self.put(content).map(Ok),
                Err(error) => Ok(Err(error)),
            };
        }
        let (pack, mut copy) = self.create()?;
        let poured = match crate::system::share_blocks(&copy, file) {
            true => self.store.pour(&copy, &mut io::sink()),
            false => self.store.pour(file.take(size), &mut copy),
        };
        let (id, size) = poured.map_err(|error| self.failed(error))?;
        if self.has(id)? {
            self.packs.pop();
            let _ = fs::remove_file(self.store.packs.join(pack));
        } else {
            self.written.insert(id, Place { pack, start: 0, size, sealed: false, loose: None });
        }
        Ok(Ok(id))
    }

    /// Syncs the packs before the index names them, so that a power cut cannot leave it naming what is not there.
    pub fn finish(mut self) -> Result<(), Problem> {
        self.close()?;
        if self.packs.is_empty() && self.loose.is_empty() {
            return Ok(());
        }
        let sync = |pack: &String| {
            let file = File::open(self.store.packs.join(pack))?;
            file.sync_data().and_then(|()| file.metadata()).map(|status| status.len())
        };
        let sizes: Vec<_> =
            self.packs.iter().map(sync).collect::<Result<_, _>>().map_err(|error| self.failed(error))?;
        (!sizes.is_empty()).then(|| self.store.turn.sync_all()).transpose().map_err(|error| self.failed(error))?;
        let mut written: Vec<_> = self.written.iter().collect();
        written.sort_unstable_by_key(|(id, _)| **id);
        self.store.write(|db| {
            for (pack, size) in self.packs.iter().zip(sizes) {
                db.prepare_cached("INSERT INTO packs VALUES (?, ?)")?.execute(params![pack, size.cast_signed()])?;
            }
            for (id, sealed) in &self.loose {
                db.prepare_cached("INSERT OR IGNORE INTO loose VALUES (?, ?)")?.execute(params![id.0, sealed])?;
            }
            let mut add = db.prepare_cached("INSERT OR REPLACE INTO objects VALUES (?, ?, ?, ?, ?)")?;
            written.into_iter().try_for_each(|(id, Place { pack, start, size, sealed, .. })| {
                add.execute(params![id.0, pack, start.cast_signed(), size.cast_signed(), sealed]).map(drop)
            })
        })?;
        self.packs.clear();
        if self.loose.is_empty() { Ok(()) } else { self.store.pack_loose() }
    }

    pub(super) fn append(&mut self, id: ObjectId, sealed: &[u8]) -> Result<(), Problem> {
        let (pack, mut file, start) = match self.current.take() {
            Some(current) => current,
            None => self.create().map(|(pack, file)| (pack, BufWriter::with_capacity(256 << 10, file), 0))?,
        };
        file.write_all(sealed).map_err(|error| self.failed(error))?;
        let size = sealed.len() as u64;
        self.written.insert(id, Place { pack: pack.clone(), start, size, sealed: true, loose: None });
        self.current = Some((pack, file, start + size));
        if start + size > FULL { self.close() } else { Ok(()) }
    }

    fn has(&self, id: ObjectId) -> Result<bool, Problem> {
        Ok(self.written.contains_key(&id) || self.loose.contains_key(&id) || self.store.place(id)?.is_some())
    }

    fn create(&mut self) -> Result<(String, File), Problem> {
        let name = hex::encode(random::<8>()?);
        let file =
            OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(self.store.packs.join(&name));
        let file = file.map_err(|error| self.failed(error))?;
        self.packs.push(name.clone());
        Ok((name, file))
    }

    fn close(&mut self) -> Result<(), Problem> {
        self.current.take().map_or(Ok(()), |(_, mut file, _)| file.flush()).map_err(|error| self.failed(error))
    }

    fn failed(&self, error: io::Error) -> Problem {
        Problem::io("write a snapshot to", &self.store.packs, error)
            .hint("free some disk space, as `scabbard gc --max-size SIZE` does, or run with --no-undo")
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        self.packs.iter().for_each(|pack| drop(fs::remove_file(self.store.packs.join(pack))));
    }
}
