//! Removes the objects that no checkpoint needs.

use std::collections::{BTreeMap, HashSet};
use std::fs;

use scabbard_core::Problem;

use super::{ObjectId, Snapshots};

impl Snapshots {
    /// Shuts everyone else out until this is dropped. Unless told to `wait`, it says no if the store is in use, and
    /// must then be dropped.
    pub fn take_over(&self, wait: bool) -> bool {
        if wait { self.turn.lock().is_ok() } else { self.turn.try_lock().is_ok() }
    }

    /// Keeps only `live`. Call [`Self::take_over`] before finding them.
    pub fn sweep(&self, live: &HashSet<ObjectId>) -> Result<(), Problem> {
        let read = |row: &rusqlite::Row| Ok((row.get::<_, String>(0)?, row.get::<_, i64>(1)?));
        let sizes: BTreeMap<_, _> = self.rows("SELECT name, size FROM packs", [], read)?.into_iter().collect();
        let mut needed: BTreeMap<_, (i64, Vec<_>)> = sizes.keys().map(|pack| (pack.clone(), (0, Vec::new()))).collect();
        let objects =
            self.rows("SELECT pack, size, id FROM objects", [], |row| Ok((read(row)?, ObjectId(row.get(2)?))))?;
        for ((pack, size), id) in objects.iter().filter(|(_, id)| live.contains(id)) {
            let (bytes, ids) = needed.entry(pack.clone()).or_default();
            *bytes += size;
            ids.push(*id);
        }
        // Packs go first that need no copying, because the disk may be full.
        let mut wasteful: Vec<_> =
            needed.into_iter().filter(|(pack, (bytes, _))| sizes.get(pack) != Some(bytes)).collect();
        wasteful.sort_by_key(|(_, (bytes, _))| *bytes);
        let unknown = self.packs_on_disk()?.into_iter().filter(|pack| !sizes.contains_key(pack));
        let empty = wasteful.iter().filter(|(_, (_, ids))| ids.is_empty()).map(|(pack, _)| pack.clone());
        unknown.chain(empty).for_each(|pack| drop(fs::remove_file(self.packs.join(pack))));
        let loose = self.rows("SELECT id FROM loose", [], |row| row.get(0).map(ObjectId))?;
        self.write(|db| {
            let mut forget = db.prepare("DELETE FROM loose WHERE id = ?")?;
            loose.iter().filter(|id| !live.contains(id)).try_for_each(|id| forget.execute([id.0]).map(drop))?;
            let mut forget = db.prepare("DELETE FROM objects WHERE id = ?")?;
            objects.iter().filter(|(_, id)| !live.contains(id)).try_for_each(|(_, id)| forget.execute([id.0]).map(drop))
        })?;
        for some in wasteful.chunks(16) {
            let mut writer = self.writer();
            for id in some.iter().flat_map(|(_, (_, ids))| ids) {
                match self.place(*id)?.filter(|place| place.sealed).and_then(|place| self.raw(&place).ok()) {
                    Some(sealed) => writer.append(*id, &sealed)?,
                    None => drop(self.damaged(*id)),
                }
            }
            writer.finish()?;
            self.write(|db| {
                some.iter().try_for_each(|(pack, _)| db.execute("DELETE FROM packs WHERE name = ?", [pack]).map(drop))
            })?;
            self.sync()?;
            some.iter().for_each(|(pack, _)| drop(fs::remove_file(self.packs.join(pack))));
        }
        Ok(())
    }

    /// Makes the index survive a power cut.
    pub fn sync(&self) -> Result<(), Problem> {
        let log = crate::database::log_of(&self.index);
        fs::File::open(&log).and_then(|file| file.sync_data()).map_err(|error| Problem::io("write", &log, error))
    }
}
