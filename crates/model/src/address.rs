//! Where a model is served.

use std::fmt;
use std::str::FromStr;

use scabbard_core::Problem;
use scabbard_core::host::{Endpoint, WebUrl};
use url::Url;

/// It is shown without its path and query, in which some services keep a key.
#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    url: Url,
    endpoint: Endpoint,
}

impl Address {
    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn is_same_server(&self, other: &Self) -> bool {
        self.url.origin() == other.url.origin()
    }

    fn with_scheme(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))?;
        Some(Self { endpoint: WebUrl::parse(url.as_str())?.endpoint, url })
    }
}

/// Without a scheme, only loopback gets plain HTTP.
impl FromStr for Address {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let local = || Self::with_scheme(&format!("http://{text}")).filter(|it| it.endpoint.host.is_loopback());
        let address = match text.contains("://") {
            true => Self::with_scheme(text),
            false => local().or_else(|| Self::with_scheme(&format!("https://{text}"))),
        };
        let wrong = || Problem::new("this is not an HTTP URL").hint("for example http://localhost:11434/v1");
        let address = address.ok_or_else(wrong)?;
        if !address.url.username().is_empty() || address.url.password().is_some() {
            return Err(Problem::new("this URL holds a login").hint("leave it out; --model-key names a key's variable"));
        }
        Ok(address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.origin().ascii_serialization())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> Option<String> {
        text.parse::<Address>().ok().map(|address| address.to_string())
    }

    #[test]
    fn plain_http_is_for_loopback_unless_the_url_says_so() {
        assert_eq!(shown("localhost:11434/v1").unwrap(), "http://localhost:11434");
        assert_eq!(shown("[::1]:8080").unwrap(), "http://[::1]:8080");
        assert_eq!(shown("localhost.models.test/v1").unwrap(), "https://localhost.models.test");
        assert_eq!(shown("http://models.test:8000/KEY/v1?key=KEY").unwrap(), "http://models.test:8000");
    }

    #[test]
    fn logins_and_other_schemes_are_refused() {
        for text in ["", "ftp://models.test", "https://me:pw@models.test", "localhost@models.test", "http://", "a b"] {
            assert_eq!(shown(text), None, "{text}");
        }
    }
}
