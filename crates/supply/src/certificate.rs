//! What one X.509 certificate says.

use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, UnixTime};
use scabbard_core::text::without_bom;
use scabbard_core::{Problem, digest};
use sigstore_verify::types::DerPublicKey;
use x509_cert::TbsCertificate;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_KP_CODE_SIGNING;
use x509_cert::der::{self, Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName, SubjectKeyIdentifier,
};

#[derive(Debug, Clone)]
pub(crate) struct Certificate {
    pub der: CertificateDer<'static>,
    pub key: DerPublicKey,
    fields: TbsCertificate,
}

impl Certificate {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        let unreadable = |error: der::Error| Problem::new(format!("a certificate cannot be read: {error}"));
        let fields = x509_cert::Certificate::from_der(bytes).map_err(unreadable)?.tbs_certificate;
        let key = DerPublicKey::new(fields.subject_public_key_info.to_der().map_err(unreadable)?);
        Ok(Self { der: bytes.to_vec().into(), key, fields })
    }

    /// At least one.
    pub(crate) fn parse_all(pem: &str) -> Result<Vec<Self>, Problem> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_bom(pem).as_bytes()).collect();
        let all = all.ok().filter(|all| !all.is_empty()).ok_or_else(|| {
            Problem::new("there is no certificate in PEM").hint("convert one in DER with `openssl x509 -inform der`")
        })?;
        all.iter().map(|der| Self::parse(der)).collect()
    }

    pub(crate) fn name(&self) -> String {
        self.alternative_names().into_iter().chain(self.common_names()).next().unwrap_or_else(|| id(&self.key))
    }

    /// Addresses, URIs and host names.
    pub(crate) fn alternative_names(&self) -> Vec<String> {
        let names = self.fields.get::<SubjectAltName>().ok().flatten().map(|(_, names)| names.0);
        let text = |name| match name {
            GeneralName::Rfc822Name(text)
            | GeneralName::UniformResourceIdentifier(text)
            | GeneralName::DnsName(text) => Some(text.to_string()),
            _ => None,
        };
        names.into_iter().flatten().filter_map(text).collect()
    }

    pub(crate) fn common_names(&self) -> impl Iterator<Item = String> {
        let parts = self.fields.subject.0.iter().flat_map(|part| part.0.iter());
        parts
            .filter(|part| part.oid == COMMON_NAME)
            .filter_map(|part| String::from_utf8(part.value.value().into()).ok())
    }

    /// An authority keeps its name when it changes its key, so only the identifiers tell its roots apart.
    pub(crate) fn names_as_issuer(&self, other: &Self) -> bool {
        let wanted = self.fields.get::<AuthorityKeyIdentifier>().ok().flatten().and_then(|(_, id)| id.key_identifier);
        let found = other.fields.get::<SubjectKeyIdentifier>().ok().flatten().map(|(_, id)| id.0);
        self.fields.issuer == other.fields.subject && wanted.zip(found).is_none_or(|(wanted, found)| wanted == found)
    }

    pub(crate) fn constrains_names(&self) -> bool {
        !matches!(self.fields.get::<NameConstraints>(), Ok(None))
    }

    pub(crate) fn may_issue(&self) -> bool {
        self.fields.get::<KeyUsage>().is_ok_and(|usage| usage.is_none_or(|(_, usage)| usage.key_cert_sign()))
    }

    /// A certificate that an authority gave to a web server must not sign code.
    pub(crate) fn check_signer(&self, time: UnixTime) -> Result<(), Problem> {
        self.check_time(time)?;
        let signs = self.fields.get::<KeyUsage>().map(|usage| usage.map(|(_, usage)| usage.digital_signature()));
        let purposes = self.fields.get::<ExtendedKeyUsage>();
        match (signs, purposes.map(|purposes| purposes.map(|(_, purposes)| purposes.0.contains(&ID_KP_CODE_SIGNING)))) {
            (Ok(Some(true)), Ok(Some(true) | None)) | (Ok(None), Ok(Some(true))) => Ok(()),
            _ => Err(Problem::new(format!("the certificate of {} is not for signing code", self.name()))
                .hint("issue it with keyUsage=digitalSignature and extendedKeyUsage=codeSigning")),
        }
    }

    pub(crate) fn check_time(&self, time: UnixTime) -> Result<(), Problem> {
        let (start, end) = (self.fields.validity.not_before, self.fields.validity.not_after);
        match (start.to_unix_duration().as_secs()..=end.to_unix_duration().as_secs()).contains(&time.as_secs()) {
            true => Ok(()),
            false => {
                Err(Problem::new(format!("the certificate of {} is valid only from {start} to {end}", self.name()))
                    .hint("the publisher must sign with one that is valid now"))
            }
        }
    }
}

pub(crate) fn id(key: &DerPublicKey) -> String {
    format!("sha256:{}", digest(key.as_bytes()))
}
