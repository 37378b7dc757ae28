//! Sigstore's authorities: certificates for identities, transparency logs and timestamps.

use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::text::without_bom;
use sigstore_trust_root::{SIGSTORE_PRODUCTION_TRUSTED_ROOT, TrustedRoot};
use sigstore_verify::types::{self, Artifact, DerPublicKey, KindVersion, MediaType};
use sigstore_verify::{PublicKeyVerificationPolicy, VerificationPolicy, VerificationResult, Verifier};

use crate::certificate::Certificate;
use crate::{Bundle, Failure};

const HINT: &str = "get a fresh copy from the publisher; a private or newer Sigstore needs its own trusted root";

#[derive(Clone)]
pub(crate) struct Sigstore(Arc<(TrustedRoot, Verifier)>);

impl Sigstore {
    pub(crate) fn public() -> Result<Self, Problem> {
        Self::parse(SIGSTORE_PRODUCTION_TRUSTED_ROOT)
    }

    pub(crate) fn parse(json: &str) -> Result<Self, Problem> {
        let unusable = |cause: String| {
            Problem::new(format!("the trusted root cannot be used: {cause}"))
                .hint("give the trusted_root.json of a Sigstore instance")
        };
        let root = TrustedRoot::from_json(without_bom(json)).map_err(|error| unusable(error.to_string()))?;
        let verifier = Verifier::new(&root).map_err(|error| unusable(error.to_string()))?;
        Ok(Self(Arc::new((root, verifier))))
    }

    pub(crate) fn authorities(&self) -> Result<Vec<Certificate>, Problem> {
        self.0.0.fulcio_certs().iter().map(|der| Certificate::parse(der.as_bytes())).collect()
    }

    /// Checks all but whose identity it is.
    pub(crate) fn check_keyless(&self, bundle: &Bundle, artifact: Artifact) -> Result<VerificationResult, Failure> {
        check_entries(&bundle.0)?;
        self.0.1.verify(artifact, &bundle.0, &VerificationPolicy::any_identity()).map_err(false_proof)
    }

    /// Checks the log entries and timestamps of a signature that is known to be by `key`.
    pub(crate) fn check_proofs(&self, bundle: &Bundle, artifact: Artifact, key: &DerPublicKey) -> Result<(), Failure> {
        check_entries(&bundle.0)?;
        let is_logged = !bundle.0.verification_material.tlog_entries.is_empty();
        let checked = if bundle.certificates().is_empty() {
            let policy = PublicKeyVerificationPolicy::new(key.clone());
            self.0.1.verify(artifact, &bundle.0, &if is_logged { policy } else { policy.skip_tlog_unsafe() })
        } else {
            // The chain is not Sigstore's, and the library refuses any chain in a bundle of version 0.3.
            let mut older = bundle.0.clone();
            older.media_type = MediaType::Bundle0_2;
            let policy = VerificationPolicy::any_identity().skip_certificate_chain();
            self.0.1.verify(artifact, &older, &if is_logged { policy } else { policy.skip_tlog_unsafe() })
        };
        checked.map(drop).map_err(false_proof)
    }
}

/// The library is content if one entry has a proof, or a bundle calls itself version 0.1, which no one signs. It also
/// passes over the copies that a proof holds of the checkpoint's numbers.
fn check_entries(bundle: &types::Bundle) -> Result<(), Failure> {
    bundle.verification_material.tlog_entries.iter().try_for_each(|entry| {
        let proof = entry.inclusion_proof.as_ref().and_then(|proof| Some((proof, proof.checkpoint.checkpoint()?)));
        let (proof, checkpoint) = proof.ok_or_else(|| false_proof("a log entry has no inclusion proof"))?;
        // Only in the first version of the log does an entry count from the start of an earlier tree.
        let is_placed = entry.kind_version != KindVersion::HashedRekordV002 || proof.log_index == entry.log_index;
        match is_placed && proof.tree_size == checkpoint.tree_size() && proof.root_hash == *checkpoint.root_hash() {
            true => Ok(()),
            false => Err(false_proof("an inclusion proof does not agree with its entry and checkpoint")),
        }
    })
}

fn false_proof(cause: impl std::fmt::Display) -> Failure {
    Failure::untrusted(format!("the signature does not hold: {cause}"), HINT)
}
