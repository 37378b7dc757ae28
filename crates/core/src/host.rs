//! Host names and addresses, normalised once so that equal hosts compare equal.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use crate::Problem;

/// A lower-case DNS name without its final dot, or an IP address.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Host(Kind);

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Kind {
    Name(String),
    Address(IpAddr),
}

/// A host and a port.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

/// `HOST`, `*.DOMAIN` or `*`, with an optional port. Without one it covers 80 and 443.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    One(Host),
    /// Holds the ending with its dot, or nothing for every name.
    EndingIn(String),
}

/// An `http` or `https` URL, as far as routing needs it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WebUrl {
    pub tls: bool,
    pub endpoint: Endpoint,
    /// Without a final slash, a query or a fragment.
    pub path: String,
}

impl Host {
    pub fn localhost() -> Self {
        Self(Kind::Name("localhost".into()))
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self.0 {
            Kind::Address(address) => Some(address),
            Kind::Name(_) => None,
        }
    }

    pub fn is_loopback(&self) -> bool {
        match &self.0 {
            Kind::Address(address) => address.is_loopback(),
            Kind::Name(name) => name == "localhost",
        }
    }

    /// The name, or the address without brackets.
    pub fn bare(&self) -> String {
        match &self.0 {
            Kind::Name(name) => name.clone(),
            Kind::Address(address) => address.to_string(),
        }
    }
}

impl FromStr for Host {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Ok(address) = bracketed.unwrap_or(text).parse::<IpAddr>() {
            return Ok(Self(Kind::Address(address.to_canonical())));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..64).contains(&label.len()) && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        // Resolvers read `2130706433` and `0x7f.1` as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let numeric = last.bytes().all(|b| b.is_ascii_digit()) || last.starts_with("0x");
        if name.len() > 253 || numeric || !name.split('.').all(is_label) {
            let hint = if text.is_ascii() {
                "give the name alone, such as api.example.com, with no scheme or path"
            } else {
                "write the name in its ASCII form (xn--…)"
            };
            return Err(Problem::new(format!("`{text}` is not a host name")).hint(hint));
        }
        Ok(Self(Kind::Name(name)))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Name(name) => f.write_str(name),
            Kind::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Kind::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl Endpoint {
    /// Reads `HOST[:PORT]`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, Problem> {
        let (host, port) = split_port(text)?;
        Ok(Self { host: host.parse()?, port: port.unwrap_or(default_port) })
    }

    pub fn is_web_port(&self) -> bool {
        matches!(self.port, 80 | 443)
    }
}

/// Leaves out 80 and 443, so the text is also what `--allow` takes.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_web_port() { write!(f, "{}", self.host) } else { write!(f, "{}:{}", self.host, self.port) }
    }
}

impl HostPattern {
    /// What `--allow` makes of the endpoint's text: both web ports, or the one other port.
    pub fn usual(endpoint: &Endpoint) -> Self {
        Self { hosts: Hosts::One(endpoint.host.clone()), port: Some(endpoint.port).filter(|_| !endpoint.is_web_port()) }
    }

    /// Whether this matches every endpoint that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let hosts = match (&self.hosts, &other.hosts) {
            (_, Hosts::One(host)) => self.covers(host),
            (Hosts::EndingIn(own), Hosts::EndingIn(other)) => other.ends_with(own),
            (Hosts::One(_), Hosts::EndingIn(_)) => false,
        };
        hosts && (self.port == other.port || (self.port.is_none() && matches!(other.port, Some(80 | 443))))
    }

    pub fn matches(&self, endpoint: &Endpoint) -> bool {
        self.covers(&endpoint.host) && self.port.map_or(endpoint.is_web_port(), |port| port == endpoint.port)
    }

    /// Whether the host fits, whatever the port.
    pub fn covers(&self, host: &Host) -> bool {
        match (&self.hosts, &host.0) {
            (Hosts::One(one), _) => one == host || (one.is_loopback() && host.is_loopback()),
            (Hosts::EndingIn(ending), Kind::Name(name)) => name.ends_with(ending) && !host.is_loopback(),
            (Hosts::EndingIn(_), Kind::Address(_)) => false,
        }
    }

    /// The port, if the pattern names one.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The host, unless the pattern has a wildcard.
    pub fn host(&self) -> Option<&Host> {
        match &self.hosts {
            Hosts::One(host) => Some(host),
            Hosts::EndingIn(_) => None,
        }
    }

    pub fn covers_every_name(&self) -> bool {
        self.hosts == Hosts::EndingIn(String::new())
    }
}

impl From<Endpoint> for HostPattern {
    fn from(endpoint: Endpoint) -> Self {
        Self { hosts: Hosts::One(endpoint.host), port: Some(endpoint.port) }
    }
}

impl FromStr for HostPattern {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if let Some(url) = WebUrl::parse(text) {
            let hint = format!("give the host alone: {}", url.endpoint);
            return Err(Problem::new(format!("`{text}` is a URL, not a host name")).hint(hint));
        }
        let (host, port) = split_port(text)?;
        let hosts = match host.strip_prefix("*.") {
            _ if host == "*" => Hosts::EndingIn(String::new()),
            Some(domain) => Hosts::EndingIn(format!(".{}", domain.parse::<Host>()?)),
            None => Hosts::One(host.parse()?),
        };
        Ok(Self { hosts, port })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::One(host) => write!(f, "{host}")?,
            Hosts::EndingIn(ending) => write!(f, "*{ending}")?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl WebUrl {
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.trim().split_once("://")?;
        // Cargo writes `sparse+https://`.
        let tls = match scheme.rsplit('+').next()?.to_ascii_lowercase().as_str() {
            "https" => true,
            "http" => false,
            _ => return None,
        };
        let rest = rest.split(['?', '#']).next()?;
        let (authority, path) = rest.split_at_checked(rest.find('/').unwrap_or(rest.len()))?;
        let endpoint = Endpoint::parse(authority.rsplit('@').next()?, if tls { 443 } else { 80 }).ok()?;
        Some(Self { tls, endpoint, path: path.trim_end_matches('/').into() })
    }
}

/// Reads a port from 1 to 65535.
pub fn parse_port(text: &str) -> Result<u16, Problem> {
    let port = text.parse().ok().filter(|port| *port != 0);
    port.ok_or_else(|| Problem::new(format!("`{text}` is not a port")).hint("give a number from 1 to 65535"))
}

fn split_port(text: &str) -> Result<(&str, Option<u16>), Problem> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => Ok((host, Some(parse_port(port)?))),
        _ => Ok((text, None)),
    }
}

/// Whether `address` lies on the public internet: not loopback, private, link-local or otherwise reserved.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let reserved = matches!(
        address.octets(),
        [0 | 224..=255, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18..=19, ..]
        // Azure's platform address is link-local in all but its number.
        | [168, 63, 129, 16]
    );
    !(reserved || address.is_loopback() || address.is_private() || address.is_link_local())
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let embedded = |high: u16, low: u16| is_public_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
        [0x2001, 0, ..] => false,
        [first, ..] => first & 0xe000 == 0x2000,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, endpoint: &str) -> bool {
        pattern.parse::<HostPattern>().unwrap().matches(&Endpoint::parse(endpoint, 443).unwrap())
    }

    #[test]
    fn patterns_match_whole_normalised_names_and_their_ports() {
        assert!(matches("API.test", "api.TEST."));
        assert!(matches("api.test", "api.test:80"));
        assert!(!matches("api.test", "api.test:22"));
        assert!(matches("api.test:22", "api.test:22") && !matches("api.test:22", "api.test"));
        assert!(matches("*.a.test", "x.y.a.test"));
        assert!(!matches("*.a.test", "a.test") && !matches("*.a.test", "xa.test"));
        assert!(matches("*", "a.test") && !matches("*", "localhost") && !matches("*", "192.0.2.1"));
        assert!(matches("localhost:81", "[::1]:81"));
    }

    #[test]
    fn addresses_in_disguise_are_not_names() {
        for text in ["2130706433", "0x7f.1", "127.1", "a..b", "a b", "a/b", "", "é.test", "a.0x7f"] {
            assert!(text.parse::<Host>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_url_names_the_host_after_its_userinfo() {
        let url = WebUrl::parse("sparse+http://a.test:p@b.test:81/x/?y").unwrap();
        assert_eq!((url.tls, url.endpoint.to_string(), url.path), (false, "b.test:81".into(), "/x".into()));
    }

    #[test]
    fn only_the_public_internet_is_public() {
        let inner = "127.0.0.1 10.1.1.1 172.16.0.1 192.168.0.1 169.254.169.254 100.100.100.200 0.0.0.0 198.18.0.2 \
                     224.0.0.1 ::1 :: fe80::1 fd00:ec2::254 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1:: ::10.0.0.1";
        for text in inner.split_whitespace() {
            assert!(!is_public(text.parse().unwrap()), "{text}");
        }
        for text in ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"] {
            assert!(is_public(text.parse().unwrap()), "{text}");
        }
    }
}
