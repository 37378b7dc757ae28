//! Signs and verifies skills, manifests and artifacts. Nothing here uses the network or writes a file.

mod authority;
mod bundle;
mod certificate;
mod change;
mod embedded;
mod file;
mod hashing;
mod input;
mod key;
mod outcome;
mod provenance;
mod scan;
mod sigstore;
mod skill;
mod statement;
mod tree;
mod trust;

pub use crate::bundle::Bundle;
pub use crate::change::Change;
pub use crate::file::{embed_signature, sign_file, verify_file, verify_manifest};
pub use crate::input::{read_artifact, read_text};
pub use crate::key::{SigningKey, claimed_as, key_id};
pub use crate::outcome::{Failure, Signer, Verified};
pub use crate::provenance::Provenance;
pub use crate::skill::{sign_skill, verify_skill};
pub use crate::tree::Tree;
pub use crate::trust::Trust;

/// A skill's signature, at the top of its folder.
pub const SIGNATURE_FILE: &str = "skill.oms.sig";
/// The most files of a skill, and the most folders.
pub const MOST_FILES: usize = 10_000;
/// The most bytes of a skill or an artifact.
pub const MOST_BYTES: u64 = 1 << 30;
