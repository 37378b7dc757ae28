//! The signature of a single file.

use std::borrow::Cow;

use scabbard_core::Problem;
use sigstore_verify::types::{Artifact, ArtifactDigest, SignatureContent};

use crate::bundle::malformed;
use crate::embedded::Document;
use crate::trust::Authentic;
use crate::{Bundle, Failure, Provenance, SigningKey, Trust, Verified, skill, statement};

/// The text of a bundle to keep beside the file.
pub fn sign_file(content: &[u8], key: &SigningKey) -> Result<String, Problem> {
    Ok(format!("{:#}\n", key.sign_message(content)?))
}

/// The text of a JSON manifest, with a new bundle under `signature`.
pub fn embed_signature(content: &[u8], key: &SigningKey) -> Result<String, Problem> {
    let document = Document::parse(content)?;
    Ok(document.with(&key.sign_message(&document.signed_bytes()?)?))
}

pub fn verify_file<'a>(content: &'a [u8], bundle: &Bundle, trust: &Trust) -> Result<Verified<&'a [u8]>, Failure> {
    verify(content, bundle, trust)
}

/// Verifies by the bundle from beside it, or without one by its own. The result holds what was signed, which for an
/// embedded signature is the canonical encoding, without comments or the signature.
pub fn verify_manifest<'a>(
    content: &'a [u8],
    beside: Option<&Bundle>,
    trust: &Trust,
) -> Result<Verified<Cow<'a, [u8]>>, Failure> {
    if let Some(bundle) = beside {
        return verify(content.into(), bundle, trust);
    }
    let document = Document::parse(content).map_err(|_| Failure::Unsigned)?;
    let bundle = document.bundle()?.ok_or(Failure::Unsigned)?;
    verify(document.signed_bytes()?.into(), &bundle, trust)
}

fn verify<T: AsRef<[u8]>>(content: T, bundle: &Bundle, trust: &Trust) -> Result<Verified<T>, Failure> {
    let differs = |found: Authentic| Failure::Differs { signer: found.signer, files: Vec::new() };
    match &bundle.0.content {
        SignatureContent::DsseEnvelope(envelope) => {
            let statement = statement::parse(envelope)?;
            if statement.predicate_type == skill::PREDICATE_TYPE {
                let problem = Problem::new("this is the signature of a skill or a model, not of a file");
                return Err(problem.hint("use `scabbard skill verify`").into());
            }
            let found = trust.authenticate(bundle, statement::any_subject(&statement)?.into())?;
            if !statement::is_about(&statement, content.as_ref()) {
                return Err(differs(found));
            }
            Ok(Verified::new(content, found.signer, Provenance::of(&statement, found.certified_repository)))
        }
        SignatureContent::MessageSignature(signed) => {
            match trust.authenticate(bundle, Artifact::Blob(content.as_ref())) {
                Ok(found) => Ok(Verified::new(content, found.signer, None)),
                // If the bundle holds for the hash that it states, then it is the file that is wrong.
                Err(failure) => Err(signed
                    .message_digest
                    .as_ref()
                    .and_then(|stated| ArtifactDigest::new(stated.algorithm, stated.digest.clone()).ok())
                    .and_then(|stated| trust.authenticate(bundle, stated.into()).ok())
                    .map_or(failure, differs)),
            }
        }
        _ => Err(malformed("it holds an unknown kind of signature").into()),
    }
}
