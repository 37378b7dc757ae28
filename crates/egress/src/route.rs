use scabbard_core::host::{Endpoint, Host};

/// Where a connection leads.
#[derive(Clone)]
pub(crate) struct Route {
    pub endpoint: Endpoint,
    pub tls: bool,
    /// The TLS server name is not the endpoint's.
    pub misnamed: bool,
}

impl Route {
    pub(crate) fn leads_to(&self, host: &Host) -> bool {
        *host == self.endpoint.host || (host.is_loopback() && self.endpoint.host.is_loopback())
    }
}
