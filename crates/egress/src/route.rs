use std::sync::Arc;

use scabbard_core::host::{Endpoint, Host};
use scabbard_monitor::Monitor;

/// Whose a connection is, and where it leads.
#[derive(Clone)]
pub(crate) struct Route {
    pub monitor: Arc<Monitor>,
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
