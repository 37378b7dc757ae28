//! The path from a signer's certificate to one that is trusted.

use rustls_pki_types::{CertificateDer, UnixTime};
use scabbard_core::Problem;
use sigstore_verify::types::DerCertificate;
use webpki::{EndEntityCert, KeyUsage};
use x509_cert::der::oid::db::rfc5280::ID_KP_CODE_SIGNING;

use crate::certificate::Certificate;

const HINT: &str = "check that this is the publisher's root, and that the signature has the certificates in between";

/// The signer's certificate and each one above it. What else a bundle offers is dropped, so that a signer can neither
/// hide an authority from a revocation nor claim another.
pub(crate) fn path(
    offered: &[&DerCertificate],
    trusted: &[Certificate],
    time: UnixTime,
) -> Result<Vec<Certificate>, Problem> {
    let Some((own, between)) = offered.split_first() else {
        return Err(Problem::new("it is signed with a bare key, and has no certificate").hint("verify it by that key"));
    };
    let own = Certificate::parse(own.as_bytes())?;
    own.check_signer(time)?;
    let mut path = match trusted.iter().any(|root| root.der == own.der) {
        true => vec![own],
        false => build(own, between, trusted, time)?,
    };
    // Any trusted certificate ends the path, though those above it may be trusted too.
    while let Some(above) = trusted.iter().find(|above| {
        path.last().is_some_and(|top| top.names_as_issuer(above) && !top.names_as_issuer(top))
            && path.iter().all(|below| below.der != above.der)
    }) {
        path.push(above.clone());
    }
    Ok(path)
}

fn build(
    own: Certificate,
    between: &[&DerCertificate],
    trusted: &[Certificate],
    time: UnixTime,
) -> Result<Vec<Certificate>, Problem> {
    let broken = |cause: &dyn std::fmt::Display| {
        Problem::new(format!("the certificate of {} does not lead to the root: {cause}", own.name())).hint(HINT)
    };
    // webpki looks neither at a root's dates, nor at whether an authority's key is meant for certificates.
    let roots: Vec<_> = trusted
        .iter()
        .filter(|root| root.check_time(time).is_ok() && root.may_issue())
        .filter_map(|root| Some((root, webpki::anchor_from_trusted_cert(&root.der).ok()?)))
        .collect();
    if roots.is_empty() {
        return Err(broken(&"the root has expired, or may not issue certificates"));
    }
    let anchors: Vec<_> = roots.iter().map(|(_, anchor)| anchor.clone()).collect();
    let between = between.iter().filter_map(|der| Certificate::parse(der.as_bytes()).ok());
    let between: Vec<CertificateDer> = between.filter(Certificate::may_issue).map(|one| one.der).collect();
    let end = EndEntityCert::try_from(&own.der).map_err(|error| broken(&error))?;
    let usage = KeyUsage::required_if_present(ID_KP_CODE_SIGNING.as_bytes());
    let found = end
        .verify_for_usage(webpki::ALL_VERIFICATION_ALGS, &anchors, &between, time, usage, None, None)
        .map_err(|error| match error {
            webpki::Error::UnknownIssuer => broken(&"another authority issued it"),
            webpki::Error::CertExpired { .. } => broken(&"a certificate in between has expired"),
            other => broken(&other),
        })?;
    let mut path = vec![own.clone()];
    for certificate in found.intermediate_certificates() {
        path.push(Certificate::parse(&certificate.der())?);
    }
    path.extend(roots.iter().find(|(_, anchor)| anchor == found.anchor()).map(|(root, _)| (*root).clone()));
    Ok(path)
}
