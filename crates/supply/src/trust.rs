//! Whose signature counts.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rustls_pki_types::UnixTime;
use scabbard_core::Problem;
use sigstore_verify::crypto::{self, KeyAlgorithm};
use sigstore_verify::types::{Artifact, DerPublicKey, SignatureContent};

use crate::certificate::{self, Certificate};
use crate::sigstore::Sigstore;
use crate::{Bundle, Failure, Signer, authority, key};

const OTHER_SIGNER: &str = "check whom the publisher signs as, and get a fresh copy from them";

/// One publisher.
#[derive(Clone)]
pub struct Trust {
    anchor: Arc<Anchor>,
    /// Without one, the public instance, whose root is parsed only if a bundle needs it.
    sigstore: Option<Sigstore>,
}

#[derive(Debug)]
enum Anchor {
    Key(DerPublicKey),
    Root { roots: Vec<Certificate>, identity: Option<Identity> },
    Keyless { identity: Identity, issuer: String },
}

/// A name, or with `*` at its end the start of one.
#[derive(Debug)]
struct Identity(String);

/// A signature holds, and is a trusted signer's.
pub(crate) struct Authentic {
    pub signer: Signer,
    pub certified_repository: Option<String>,
}

impl Trust {
    /// A public key, or a certificate that stands for its key.
    pub fn key(pem: &str) -> Result<Self, Problem> {
        Ok(Self::new(Anchor::Key(key::public_key(pem)?)))
    }

    /// Whoever has a certificate that leads to one of these, and that names the identity if there is one.
    pub fn root(pem: &str, identity: Option<&str>) -> Result<Self, Problem> {
        let identity = identity.map(Identity::parse).transpose()?;
        Ok(Self::new(Anchor::Root { roots: Certificate::parse_all(pem)?, identity }))
    }

    pub fn keyless(identity: &str, issuer: &str, trusted_root: Option<&str>) -> Result<Self, Problem> {
        let this = Self::new(Anchor::Keyless { identity: Identity::parse(identity)?, issuer: issuer.into() });
        match trusted_root {
            Some(json) => this.with_trusted_root(json),
            None => Ok(this),
        }
    }

    /// Takes certificates, log entries and timestamps from this Sigstore instance, and not from the public one.
    pub fn with_trusted_root(self, json: &str) -> Result<Self, Problem> {
        Ok(Self { sigstore: Some(Sigstore::parse(json)?), ..self })
    }

    fn new(anchor: Anchor) -> Self {
        Self { anchor: Arc::new(anchor), sigstore: None }
    }

    /// `artifact` is what a plain signature must be of. For an envelope it is any subject, which proves nothing about
    /// the content at hand.
    pub(crate) fn authenticate(&self, bundle: &Bundle, artifact: Artifact) -> Result<Authentic, Failure> {
        let signer = match &*self.anchor {
            Anchor::Key(key) => {
                self.check_key(bundle, artifact, key)?;
                Signer { name: certificate::id(key), ids: vec![certificate::id(key)] }
            }
            Anchor::Root { roots, identity } => {
                let path = authority::path(&bundle.certificates(), roots, UnixTime::now());
                self.certified(bundle, artifact, &path.map_err(Failure::Untrusted)?, identity.as_ref())?
            }
            Anchor::Keyless { identity, issuer } => return self.keyless_signer(bundle, artifact, identity, issuer),
        };
        Ok(Authentic { signer, certified_repository: None })
    }

    fn certified(
        &self,
        bundle: &Bundle,
        artifact: Artifact,
        path: &[Certificate],
        identity: Option<&Identity>,
    ) -> Result<Signer, Failure> {
        let own = path.first().ok_or_else(|| Failure::untrusted("it has no certificate", OTHER_SIGNER))?;
        self.check_key(bundle, artifact, &own.key)?;
        let mut names = own.alternative_names();
        // Constraints bind only the alternative names, so a common name would be a way round them.
        if !path.iter().any(Certificate::constrains_names) {
            names.extend(own.common_names());
        }
        let name = match identity {
            None => names.first().cloned().unwrap_or_else(|| certificate::id(&own.key)),
            Some(identity) => names.iter().find(|name| identity.matches(name)).cloned().ok_or_else(|| {
                let found = if names.is_empty() { certificate::id(&own.key) } else { names.join(" or ") };
                Failure::untrusted(format!("it is signed by {found}, not by {}", identity.0), OTHER_SIGNER)
            })?,
        };
        Ok(Signer { name, ids: path.iter().map(|certificate| certificate::id(&certificate.key)).collect() })
    }

    fn keyless_signer(
        &self,
        bundle: &Bundle,
        artifact: Artifact,
        identity: &Identity,
        issuer: &str,
    ) -> Result<Authentic, Failure> {
        if bundle.certificates().is_empty() {
            return Err(Failure::untrusted("it is signed with a bare key, not by an identity", OTHER_SIGNER));
        }
        let sigstore = self.sigstore()?;
        let found = sigstore.check_keyless(bundle, artifact)?;
        let name = match found.identity().map(|name| name.as_str()).zip(found.issuer()) {
            Some((name, by)) if identity.matches(name) && by == issuer => name.to_owned(),
            other => {
                let found = other.map_or("no known identity".into(), |(name, by)| format!("{name} of {by}"));
                let reason = format!("it is signed by {found}, not by {} of {issuer}", identity.0);
                return Err(Failure::untrusted(reason, OTHER_SIGNER));
            }
        };
        let second = found.verified_timestamps().first().and_then(|time| u64::try_from(time.as_second()).ok());
        let time = UnixTime::since_unix_epoch(Duration::from_secs(second.unwrap_or_default()));
        let path =
            authority::path(&bundle.certificates(), &sigstore.authorities()?, time).map_err(Failure::Untrusted)?;
        let ids = std::iter::once(name.clone()).chain(path.iter().map(|certificate| certificate::id(&certificate.key)));
        Ok(Authentic {
            signer: Signer { ids: ids.collect(), name },
            certified_repository: found.certificate().and_then(|own| own.ci_claims.source_repository_uri.clone()),
        })
    }

    fn check_key(&self, bundle: &Bundle, artifact: Artifact, key: &DerPublicKey) -> Result<(), Failure> {
        if !is_signed_by(bundle, &artifact, key) {
            return Err(Failure::untrusted(
                format!("it is not signed by the key {}", certificate::id(key)),
                OTHER_SIGNER,
            ));
        }
        let material = &bundle.0.verification_material;
        match material.tlog_entries.is_empty() && material.timestamp_verification_data.rfc3161_timestamps.is_empty() {
            true => Ok(()),
            false => self.sigstore()?.check_proofs(bundle, artifact, key),
        }
    }

    fn sigstore(&self) -> Result<Sigstore, Problem> {
        self.sigstore.clone().map_or_else(Sigstore::public, Ok)
    }
}

impl fmt::Debug for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.anchor.fmt(f)
    }
}

impl Identity {
    fn parse(text: &str) -> Result<Self, Problem> {
        match text.is_empty() || text.strip_suffix('*').unwrap_or(text).contains('*') {
            true => Err(Problem::new(format!("`{text}` is not an identity"))
                .hint("give a whole name, or the start of one and then `*`")),
            false => Ok(Self(text.into())),
        }
    }

    fn matches(&self, name: &str) -> bool {
        self.0.strip_suffix('*').map_or(name == self.0, |start| name.starts_with(start))
    }
}

/// The library verifies no bundle that has neither a log entry nor a timestamp, so this calls what lies below it.
fn is_signed_by(bundle: &Bundle, artifact: &Artifact, key: &DerPublicKey) -> bool {
    let Ok(algorithm) = KeyAlgorithm::from_spki(key) else { return false };
    let usual = algorithm.default_signing_scheme();
    match &bundle.0.content {
        SignatureContent::DsseEnvelope(envelope) => {
            crypto::verify_signature(key, &envelope.pae(), &envelope.signature.sig, usual).is_ok()
        }
        SignatureContent::MessageSignature(signed) => {
            let stated = signed.message_digest.as_ref();
            let scheme = stated.map_or(Ok(usual), |digest| algorithm.resolve_signing_scheme(digest.algorithm));
            match (scheme, artifact) {
                (Ok(scheme), Artifact::Blob(bytes)) => {
                    let is_stated = stated.is_none_or(|stated| {
                        crypto::ArtifactHasher::new(stated.algorithm).is_ok_and(|mut hasher| {
                            hasher.update(bytes);
                            stated.digest == hasher.finalize().as_bytes()
                        })
                    });
                    is_stated && crypto::verify_signature(key, bytes, &signed.signature, scheme).is_ok()
                }
                (Ok(scheme), Artifact::Digest(digest)) => {
                    crypto::verify_signature_prehashed(key, digest.as_bytes(), &signed.signature, scheme).is_ok()
                }
                _ => false,
            }
        }
        _ => false,
    }
}
