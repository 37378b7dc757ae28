//! An in-toto statement in a DSSE envelope.

use scabbard_core::{Problem, json};
use sigstore_verify::crypto::{sha256, sha512};
use sigstore_verify::types::{ArtifactDigest, DsseEnvelope, HashAlgorithm, Statement};

use crate::bundle::malformed;

pub(crate) const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const TYPES: [&str; 2] = [Statement::TYPE_V1, "https://in-toto.io/Statement/v0.1"];

pub(crate) fn parse(envelope: &DsseEnvelope) -> Result<Statement, Problem> {
    if envelope.payload_type != PAYLOAD_TYPE {
        return Err(malformed(format!("its payload is {}, not an in-toto statement", envelope.payload_type)));
    }
    let unreadable = |cause: String| malformed(format!("its statement cannot be read: {cause}"));
    let text = str::from_utf8(envelope.payload.as_bytes()).map_err(|error| unreadable(error.to_string()))?;
    json::check(text).map_err(unreadable)?;
    let statement: Statement = serde_json::from_str(text).map_err(|error| unreadable(error.to_string()))?;
    match TYPES.contains(&statement.type_.as_str()) {
        true => Ok(statement),
        false => Err(malformed(format!("its statement is of the unknown type {}", statement.type_))),
    }
}

/// The hash of some subject, with which the envelope can be verified apart from any content.
pub(crate) fn any_subject(statement: &Statement) -> Result<ArtifactDigest, Problem> {
    let digest = statement.subject.iter().find_map(|subject| match (subject.digest.sha256, subject.digest.sha512) {
        (Some(hash), _) => Some(hash.into()),
        (None, hash) => ArtifactDigest::new(HashAlgorithm::Sha2512, hash?.as_slice()).ok(),
    });
    digest.ok_or_else(|| malformed("its statement has no subject with a SHA-256 or SHA-512 hash"))
}

pub(crate) fn is_about(statement: &Statement, content: &[u8]) -> bool {
    let short = sha256(content);
    let long = statement.subject.iter().any(|subject| subject.digest.sha512.is_some()).then(|| sha512(content));
    statement.subject.iter().map(|subject| &subject.digest).any(|digest| {
        (digest.sha256.is_some() || digest.sha512.is_some())
            && digest.sha256.is_none_or(|hash| hash == short)
            && digest.sha512.is_none_or(|hash| Some(hash) == long)
    })
}
