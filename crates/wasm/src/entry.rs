//! The runner's side of the cache. Wasmtime loads compiled code safely only from a cache folder of its own, and does not
//! notice damage there. So an entry is that folder's one file, with its name and a checksum, and is unpacked to scratch.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::CachePlan;

pub(crate) struct Unpacked<'a> {
    pub cache: wasmtime::Cache,
    folder: PathBuf,
    fingerprint: &'a str,
    /// The file that the entry held.
    old: Option<PathBuf>,
}

impl<'a> Unpacked<'a> {
    /// An entry that is missing, damaged or another program's is left out.
    pub(crate) fn new(plan: &CachePlan, fingerprint: &'a str) -> wasmtime::Result<Self> {
        let folder = plan.scratch.join("cache");
        let unpack = || {
            let entry = fs::read(&plan.entry).ok()?;
            let (name, code) = open(&entry, fingerprint)?;
            let path = folder.join(OsStr::from_bytes(name));
            fs::create_dir_all(path.parent()?).and_then(|()| fs::write(&path, code)).ok()?;
            Some(path)
        };
        let (old, mut config) = (unpack(), wasmtime::CacheConfig::new());
        config.with_directory(&folder);
        Ok(Self { cache: wasmtime::Cache::new(config)?, folder, fingerprint, old })
    }

    /// The new entry, or nothing if the old one served.
    pub(crate) fn finish(self) -> Vec<u8> {
        let pack = || {
            let within = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|one| one.path());
            let mut files = within(self.folder.join("modules")).flat_map(within);
            // Wasmtime's statistics have an extension. Code from another version or processor has another name.
            let is_new = |path: &PathBuf| path.extension().is_none() && Some(path) != self.old.as_ref();
            let path = files.find(is_new).or(self.old.clone())?;
            let name = path.strip_prefix(&self.folder).ok()?.as_os_str().as_bytes();
            Some(seal(name, &fs::read(&path).ok()?, self.fingerprint))
        };
        let entry = (self.cache.cache_misses() > 0).then(pack).flatten();
        // Scratch is memory.
        let _ = fs::remove_dir_all(&self.folder);
        entry.unwrap_or_default()
    }
}

fn seal(name: &[u8], code: &[u8], fingerprint: &str) -> Vec<u8> {
    let content = [name, b"\0", code].concat();
    [checksum(&content, fingerprint).as_bytes(), content.as_slice()].concat()
}

/// The name and the code.
fn open<'a>(entry: &'a [u8], fingerprint: &str) -> Option<(&'a [u8], &'a [u8])> {
    let (_, content) = entry.split_first_chunk().filter(|(sum, content)| checksum(content, fingerprint) == **sum)?;
    let mut parts = content.splitn(2, |byte| *byte == 0);
    parts.next().zip(parts.next())
}

fn checksum(content: &[u8], fingerprint: &str) -> blake3::Hash {
    blake3::Hasher::new().update(fingerprint.as_bytes()).update(content).finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_entry_of_the_same_program_opens() {
        let entry = seal(b"modules/a", b"co\0de", "one");
        assert_eq!(open(&entry, "one"), Some((&b"modules/a"[..], &b"co\0de"[..])));
        assert_eq!(open(&entry, "two"), None);
        for at in 0..entry.len() {
            let mut damaged = entry.clone();
            damaged[at] ^= 1;
            assert_eq!((open(&damaged, "one"), open(&entry[..at], "one")), (None, None));
        }
    }

    #[test]
    fn code_from_another_compiler_is_replaced_once() {
        let folder = tempfile::tempdir().unwrap();
        let compile = |entry: &[u8], turn: &str| {
            let plan = CachePlan { entry: folder.path().join("entry"), scratch: folder.path().join(turn) };
            fs::write(&plan.entry, entry).unwrap();
            let unpacked = Unpacked::new(&plan, "one").unwrap();
            let engine = wasmtime::Engine::new(wasmtime::Config::new().cache(Some(unpacked.cache.clone()))).unwrap();
            wasmtime::Module::from_binary(&engine, b"\0asm\x01\0\0\0").unwrap();
            unpacked.finish()
        };
        let entry = compile(&seal(b"modules/older/name", b"code", "one"), "first");
        assert!(open(&entry, "one").is_some_and(|(_, code)| code != b"code"));
        assert!(compile(&entry, "second").is_empty());
    }
}
