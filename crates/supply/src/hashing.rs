//! The ways in which a model signature may hash a file.

use std::io::{self, BufReader, Read};
use std::num::NonZeroU64;

use serde::Deserialize;
use sha2::{Digest, Sha256};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Hashing {
    pub algorithm: Algorithm,
    pub shard_size: Option<NonZeroU64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Algorithm {
    #[default]
    Sha256,
    Blake2b,
    Blake3,
}

/// Both hashes come from one reading, so the one that is pinned is of the bytes that were verified.
#[derive(Debug, Clone)]
pub(crate) struct Hashed {
    pub size: u64,
    pub sha256: String,
    /// By the signature's own method.
    pub as_signed: String,
}

/// A file's shards as one hash, so that a tiny shard size takes no memory.
#[derive(Default)]
pub(crate) struct Shards(Sha256);

impl Hashing {
    pub(crate) fn hash(self, file: impl Read) -> io::Result<Hashed> {
        let mut file = Tally { file: BufReader::new(file), size: 0, sha256: Sha256::new() };
        let as_signed = match (self.algorithm, self.shard_size) {
            (Algorithm::Sha256, None) => feed(&mut file, |_| ()).map(|()| None)?,
            (algorithm, None) => Some(algorithm.hash(&mut file)?),
            (algorithm, Some(size)) => {
                let mut shards = Shards::default();
                loop {
                    let start = file.size;
                    let digest = algorithm.hash(file.by_ref().take(size.get()))?;
                    if file.size == start {
                        break Some(shards.finish());
                    }
                    shards.add(start, file.size, &digest);
                }
            }
        };
        let sha256 = hex::encode(file.sha256.finalize());
        Ok(Hashed { size: file.size, as_signed: as_signed.unwrap_or_else(|| sha256.clone()), sha256 })
    }
}

impl Algorithm {
    fn hash(self, file: impl Read) -> io::Result<String> {
        match self {
            Self::Sha256 => {
                let mut state = Sha256::new();
                feed(file, |bytes| state.update(bytes)).map(|()| hex::encode(state.finalize()))
            }
            Self::Blake2b => {
                let mut state = blake2b_simd::State::new();
                feed(file, |bytes| _ = state.update(bytes)).map(|()| hex::encode(state.finalize()))
            }
            Self::Blake3 => {
                let mut state = blake3::Hasher::new();
                feed(file, |bytes| _ = state.update(bytes)).map(|()| hex::encode(state.finalize().as_bytes()))
            }
        }
    }
}

impl Shards {
    pub(crate) fn add(&mut self, start: u64, end: u64, digest: &str) {
        self.0.update(format!("{start}:{end}:{digest}\n"));
    }

    pub(crate) fn finish(self) -> String {
        hex::encode(self.0.finalize())
    }
}

struct Tally<R> {
    file: R,
    size: u64,
    sha256: Sha256,
}

impl<R: Read> Read for Tally<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.sha256.update(buffer.split_at(count).0);
        self.size += count as u64;
        Ok(count)
    }
}

fn feed(mut file: impl Read, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let mut buffer = [0; 1 << 15];
    loop {
        match file.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => take(buffer.split_at(count).0),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
