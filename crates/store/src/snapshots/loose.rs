//! The small objects of steps lie in the index until they fill a pack. There they need no file and no sync, because a
//! power cut that takes them also takes all that names them.

use scabbard_core::Problem;

use super::{ObjectId, Snapshots};

pub(super) const SCHEMA: &str = "CREATE TABLE loose (id BLOB PRIMARY KEY, sealed BLOB NOT NULL);";
/// What a writer has beyond this many bytes goes to a pack.
pub(super) const OF_A_WRITER: usize = 256 << 10;
const ENOUGH_FOR_A_PACK: u64 = 1 << 20;

impl Snapshots {
    pub(super) fn loose_size(&self) -> Result<u64, Problem> {
        let sum = self.rows("SELECT ifnull(sum(length(sealed)), 0) FROM loose", [], |row| row.get::<_, i64>(0))?;
        Ok(sum.first().map_or(0, |sum| sum.cast_unsigned()))
    }

    pub(super) fn pack_loose(&self) -> Result<(), Problem> {
        if self.loose_size()? < ENOUGH_FOR_A_PACK {
            return Ok(());
        }
        let read = |row: &rusqlite::Row| Ok((ObjectId(row.get(0)?), row.get::<_, Vec<u8>>(1)?));
        let (all, mut writer) = (self.rows("SELECT id, sealed FROM loose", [], read)?, self.writer());
        all.iter().try_for_each(|(id, sealed)| writer.append(*id, sealed))?;
        writer.finish()?;
        self.write(|db| {
            let mut forget = db.prepare("DELETE FROM loose WHERE id = ?")?;
            all.iter().try_for_each(|(id, _)| forget.execute([id.0]).map(drop))
        })
    }
}
