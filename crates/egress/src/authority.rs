//! The run's certificate authority. Its key exists only in the supervisor's memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer};
use rcgen::{KeyPair, KeyUsagePurpose};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use scabbard_core::Problem;
use scabbard_core::host::Host;
use time::{Duration, OffsetDateTime};

use crate::lock;

const MOST_KEPT: usize = 256;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
    servers: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new() -> Result<Self, Problem> {
        let failed = |error| Problem::new(format!("cannot make the run's certificate authority: {error}"));
        let key = KeyPair::generate().map_err(failed)?;
        let mut params = params(Vec::new(), "Scabbard run").map_err(failed)?;
        // A name of its own keeps it apart from an enclosing run's authority.
        let mark: String = hex::encode(key.public_key_raw()).chars().skip(2).take(12).collect();
        params.distinguished_name.push(DnType::OrganizationalUnitName, mark);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate = params.self_signed(&key).map_err(failed)?.pem();
        Ok(Self { issuer: Issuer::new(params, key), certificate, servers: Mutex::default() })
    }

    /// The certificate that the sandbox must trust, as PEM.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    pub fn server_for(&self, host: &Host) -> Option<Arc<ServerConfig>> {
        let mut servers = lock(&self.servers);
        if servers.len() > MOST_KEPT {
            servers.clear();
        }
        if !servers.contains_key(host) {
            servers.insert(host.clone(), Arc::new(self.issue(host)?));
        }
        servers.get(host).cloned()
    }

    fn issue(&self, host: &Host) -> Option<ServerConfig> {
        let key = KeyPair::generate().ok()?;
        let common_name: String = host.bare().chars().take(64).collect();
        let mut params = params(vec![host.bare()], &common_name).ok()?;
        // Strict verifiers, such as Python's since 3.13, want each of these.
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![params.signed_by(&key, &self.issuer).ok()?.into()];
        let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().ok()?.with_no_client_auth();
        let mut config = builder.with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into())).ok()?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        Some(config)
    }
}

fn params(names: Vec<String>, common_name: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = OffsetDateTime::now_utc();
    // Browsers refuse a certificate that lasts more than 398 days.
    (params.not_before, params.not_after) = (now - Duration::DAY, now + Duration::days(390));
    Ok(params)
}
