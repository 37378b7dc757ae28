//! The APIs that models are served by.

use std::str::FromStr;

use scabbard_core::{Problem, json};

use crate::reply::Reply;
use crate::{Address, anthropic, openai};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    /// Chat completions, which Ollama, llama.cpp and most others speak too.
    OpenAi,
    Anthropic,
}

impl Api {
    /// The server of the API's own maker.
    pub fn home(self) -> Option<Address> {
        match self {
            Self::OpenAi => "https://api.openai.com".parse().ok(),
            Self::Anthropic => "https://api.anthropic.com".parse().ok(),
        }
    }

    /// The API whose home `address` is.
    pub fn at(address: &Address) -> Option<Self> {
        let is_home = |api: &Self| api.home().is_some_and(|home| home.is_same_server(address));
        [Self::OpenAi, Self::Anthropic].into_iter().find(is_home)
    }

    /// The variable that holds the key for its home.
    pub fn usual_key(self) -> &'static str {
        match self {
            Self::OpenAi => "OPENAI_API_KEY",
            Self::Anthropic => "ANTHROPIC_API_KEY",
        }
    }

    pub(crate) fn key_header(self) -> (&'static str, &'static str) {
        match self {
            Self::OpenAi => ("authorization", "Bearer "),
            Self::Anthropic => ("x-api-key", ""),
        }
    }

    /// A base URL has the version in it for OpenAI's SDKs and not for Anthropic's, and people give either.
    pub(crate) fn url(self, base: &Address, path: &str) -> String {
        let (mut url, given) = (base.url().clone(), base.url().path().trim_end_matches('/'));
        let start = given.strip_suffix(&format!("/{path}")).unwrap_or(given);
        let lacks_version = given.is_empty() || (self == Self::Anthropic && !start.ends_with("/v1"));
        url.set_path(&format!("{start}{}/{path}", if lacks_version { "/v1" } else { "" }));
        url.set_fragment(None);
        url.into()
    }

    pub(crate) fn reply(self, body: &[u8]) -> Reply {
        let body = str::from_utf8(body).ok().and_then(json::parse).unwrap_or_default();
        let (text, usage) = match self {
            Self::OpenAi => (openai::text(&body), openai::usage(&body)),
            Self::Anthropic => (anthropic::text(&body), anthropic::usage(&body)),
        };
        Reply { text: text.and_then(|text| if text.trim().is_empty() { Err("said nothing") } else { Ok(text) }), usage }
    }
}

impl FromStr for Api {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        match text {
            "openai" => Ok(Self::OpenAi),
            "anthropic" => Ok(Self::Anthropic),
            _ => Err(Problem::new(format!("`{text}` is not an API"))
                .hint("use anthropic, or openai, which Ollama and llama.cpp speak too")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_url_works_with_its_version_and_without() {
        let url = |api: Api, base: &str, path| api.url(&base.parse().unwrap(), path);
        for base in ["m.test", "m.test/v1/", "m.test/v1/chat/completions"] {
            assert_eq!(url(Api::OpenAi, base, "chat/completions"), "https://m.test/v1/chat/completions");
        }
        assert_eq!(url(Api::OpenAi, "m.test/x?v=1#y", "chat/completions"), "https://m.test/x/chat/completions?v=1");
        for base in ["m.test/a", "m.test/a/v1", "m.test/a/v1/messages"] {
            assert_eq!(url(Api::Anthropic, base, "messages"), "https://m.test/a/v1/messages");
        }
    }

    #[test]
    fn only_the_makers_own_server_is_its_home() {
        let at = |text: &str| Api::at(&text.parse().unwrap());
        assert_eq!(at("api.openai.com/v1"), Some(Api::OpenAi));
        assert_eq!(at("https://api.anthropic.com:443"), Some(Api::Anthropic));
        for other in ["http://api.openai.com", "api.openai.com:8443", "api.openai.com.m.test"] {
            assert_eq!(at(other), None);
        }
    }
}
