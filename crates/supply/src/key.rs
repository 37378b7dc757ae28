//! Keys in PEM, and the bundles that a private one makes.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, EcdsaSigningAlgorithm, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer, UnixTime};
use scabbard_core::text::without_bom;
use scabbard_core::{Problem, digest};
use serde_json::{Value, json};
use sigstore_verify::crypto::{self, VerificationKey};
use sigstore_verify::types::{DerPublicKey, HashAlgorithm, MediaType, pae};

use crate::bundle::HINTED;
use crate::certificate::{Certificate, id};
use crate::statement::PAYLOAD_TYPE;

const NEW_KEY: &str = "make one with `openssl ecparam -name prime256v1 -genkey -noout -out signer.key`";
const CURVES: [(&EcdsaSigningAlgorithm, HashAlgorithm); 3] = [
    (&signature::ECDSA_P256_SHA256_ASN1_SIGNING, HashAlgorithm::Sha2256),
    (&signature::ECDSA_P384_SHA384_ASN1_SIGNING, HashAlgorithm::Sha2384),
    (&signature::ECDSA_P521_SHA512_ASN1_SIGNING, HashAlgorithm::Sha2512),
];

pub struct SigningKey {
    pair: EcdsaKeyPair,
    hash: HashAlgorithm,
    public: DerPublicKey,
    chain: Vec<Certificate>,
}

/// `sha256:` and the hash of the key in a PEM public key, or in the first of some certificates.
pub fn key_id(pem: &str) -> Result<String, Problem> {
    public_key(pem).map(|key| id(&key))
}

/// What [`crate::Bundle::claimed_signer`] says of a skill that this key has signed.
pub fn claimed_as(pem: &str) -> Result<String, Problem> {
    public_key(pem).map(|key| format!("{HINTED}{}", hint_of(&key)))
}

impl SigningKey {
    /// Takes SEC1 and PKCS#8.
    pub fn parse(pem: &str) -> Result<Self, Problem> {
        if pem.contains("ENCRYPTED") {
            let hint = "pass it through a pipe: --key <(openssl pkey -in signer.key)";
            return Err(Problem::new("the key is encrypted").hint(hint));
        }
        let der = PrivateKeyDer::from_pem_slice(without_bom(pem).as_bytes())
            .map_err(|_| Problem::new("there is no private key in PEM").hint(NEW_KEY))?;
        let key = CURVES.into_iter().find_map(|(curve, hash)| {
            let pair = EcdsaKeyPair::from_private_key_der(curve, der.secret_der()).ok()?;
            let public = DerPublicKey::from_bytes(pair.public_key().as_der().ok()?.as_ref());
            Some(Self { pair, hash, public, chain: Vec::new() })
        });
        key.ok_or_else(|| Problem::new("the key is not an ECDSA key on P-256, P-384 or P-521").hint(NEW_KEY))
    }

    /// Adds certificates to what the key signs. The first of all must be the key's own.
    pub fn with_certificates(mut self, pem: &str) -> Result<Self, Problem> {
        let more = Certificate::parse_all(pem)?;
        if let Some(own) = more.first().filter(|_| self.chain.is_empty()) {
            if own.key != self.public {
                let hint = "give the key's own certificate first, and then its chain";
                return Err(Problem::new(format!("the certificate of {} is for another key", own.name())).hint(hint));
            }
            own.check_signer(UnixTime::now())?;
        }
        self.chain.extend(more);
        Ok(self)
    }

    pub fn id(&self) -> String {
        id(&self.public)
    }

    pub(crate) fn sign_statement(&self, statement: &Value) -> Result<Value, Problem> {
        let (payload, hint) = (statement.to_string(), hint_of(&self.public));
        // A bundle that has a hint must have the same in its envelope.
        let keyid = if self.chain.is_empty() { hint.as_str() } else { "" };
        let envelope = json!({
            "payload": BASE64_STANDARD.encode(&payload),
            "payloadType": PAYLOAD_TYPE,
            "signatures": [{"sig": self.sign(&pae(PAYLOAD_TYPE, payload.as_bytes()))?, "keyid": keyid}],
        });
        Ok(self.bundle(&hint, "dsseEnvelope", &envelope))
    }

    pub(crate) fn sign_message(&self, message: &[u8]) -> Result<Value, Problem> {
        // Such a signature would also be a valid one of the statement within, which could be about any skill.
        if message.starts_with(b"DSSEv1 ") {
            return Err(Problem::new("the file begins like a DSSE envelope, which is not safe to sign as a file"));
        }
        let hash = match self.hash {
            HashAlgorithm::Sha2384 => crypto::sha384(message).to_base64(),
            HashAlgorithm::Sha2512 => crypto::sha512(message).to_base64(),
            _ => crypto::sha256(message).to_base64(),
        };
        let signed =
            json!({"messageDigest": {"algorithm": self.hash, "digest": hash}, "signature": self.sign(message)?});
        Ok(self.bundle(&crypto::sha256(self.public.as_bytes()).to_base64(), "messageSignature", &signed))
    }

    fn sign(&self, message: &[u8]) -> Result<String, Problem> {
        let signature =
            self.pair.sign(&SystemRandom::new(), message).map_err(|_| Problem::new("the key cannot sign"))?;
        Ok(BASE64_STANDARD.encode(signature))
    }

    fn bundle(&self, hint: &str, kind: &str, content: &Value) -> Value {
        let chain: Vec<_> =
            self.chain.iter().map(|one| json!({"rawBytes": BASE64_STANDARD.encode(&one.der)})).collect();
        let material = match chain.is_empty() {
            true => json!({"publicKey": {"hint": hint}, "tlogEntries": []}),
            false => json!({"x509CertificateChain": {"certificates": chain}, "tlogEntries": []}),
        };
        json!({"mediaType": MediaType::Bundle0_3, "verificationMaterial": material, kind: content})
    }
}

/// model-signing refuses any hint but the hash of the key in exactly this layout.
fn hint_of(key: &DerPublicKey) -> String {
    let text = key.to_base64();
    let lines: Vec<_> = text.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    digest(format!("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n", lines.join("\n")).as_bytes())
}

pub(crate) fn public_key(pem: &str) -> Result<DerPublicKey, Problem> {
    let hint = "write the public key with `openssl pkey -in signer.key -pubout -ec_conv_form uncompressed`";
    let key = match SubjectPublicKeyInfoDer::from_pem_slice(without_bom(pem).as_bytes()) {
        Ok(key) => Some(DerPublicKey::from_bytes(&key)),
        Err(_) => Certificate::parse_all(pem).ok().and_then(|all| all.into_iter().next()).map(|first| first.key),
    };
    let key = key.ok_or_else(|| Problem::new("there is no public key or certificate in PEM").hint(hint))?;
    // A compressed point would also give one key a second id.
    VerificationKey::from_spki(&key)
        .and_then(|parsed| crypto::validate_raw_public_key(parsed.scheme(), parsed.as_bytes()))
        .map_err(|error| Problem::new(format!("the key cannot be used: {error}")).hint(hint))?;
    Ok(key)
}
