//! Requests to the addresses that a tenant names. They must not lead into the server's own network.

use std::io;

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::Incoming;
use scabbard_core::Problem;
use scabbard_core::host::{Host, HostPattern, is_public};
use scabbard_egress::Client;

pub(crate) struct Outside {
    /// The hosts that the operator lets lie at a private address.
    private: Vec<HostPattern>,
    client: Client,
}

impl Outside {
    pub(super) fn new(private: &[String]) -> Result<Self, Problem> {
        let private: Vec<HostPattern> = private.iter().map(|host| host.parse()).collect::<Result<_, _>>()?;
        Ok(Self { client: Client::reaching(private.clone(), Vec::new(), scabbard_runtime::authorities()), private })
    }

    pub(crate) async fn send(&self, request: Request<Bytes>) -> io::Result<Response<Incoming>> {
        let host = request.uri().host().unwrap_or_default().parse().map_err(io::Error::other)?;
        if is_barred(&host, &self.private) {
            return Err(io::Error::other("its address is not a public one"));
        }
        self.client.send(request).await
    }
}

/// The client checks where a name leads, but takes an address or `localhost` for the user's own choice.
fn is_barred(host: &Host, private: &[HostPattern]) -> bool {
    (host.is_loopback() || host.address().is_some_and(|address| !is_public(address)))
        && !private.iter().any(|it| it.covers(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_address_needs_the_operators_word() {
        for host in ["localhost", "127.0.0.1", "[::1]", "10.0.0.7", "169.254.169.254", "[::ffff:10.0.0.7]"] {
            assert!(is_barred(&host.parse().unwrap(), &[]), "{host}");
        }
        assert!(!is_barred(&"10.0.0.7".parse().unwrap(), &["10.0.0.7".parse().unwrap()]));
        assert!(!is_barred(&"id.example.com".parse().unwrap(), &[]));
    }
}
