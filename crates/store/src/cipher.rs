//! Keeps the content of users' files from lying in the state folder in the clear.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use scabbard_core::Problem;

use crate::{State, random};

pub(crate) struct Cipher {
    key: LessSafeKey,
    /// Content is named by a keyed hash, so that a name cannot confirm a guess at a secret.
    pub naming: [u8; 32],
}

impl Cipher {
    pub(crate) fn of(state: &State) -> Result<Self, Problem> {
        let root = state.key_or_new()?;
        let derive = |purpose| blake3::derive_key(purpose, root.as_bytes());
        let key = UnboundKey::new(&AES_256_GCM, &derive("scabbard v1 content")).map_err(failed)?;
        Ok(Self { key: LessSafeKey::new(key), naming: derive("scabbard v1 names of content") })
    }

    /// The ciphertext, its tag and the nonce. It opens only under the same `name`.
    pub(crate) fn seal(&self, name: &[u8], mut content: Vec<u8>) -> Result<Vec<u8>, Problem> {
        let nonce = random::<NONCE_LEN>()?;
        let sealed =
            self.key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(name), &mut content);
        content.extend(nonce);
        sealed.map(|()| content).map_err(failed)
    }

    pub(crate) fn open(&self, name: &[u8], mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let (content, nonce) = sealed.split_last_chunk_mut::<NONCE_LEN>()?;
        let size = self.key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), content).ok()?.len();
        sealed.truncate(size);
        Some(sealed)
    }
}

fn failed(_: ring::error::Unspecified) -> Problem {
    Problem::new("cannot encrypt")
}
