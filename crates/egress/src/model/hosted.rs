//! The places that a model request has its provider go to: web tools, remote MCP servers and attachments by URL.

use std::sync::LazyLock;

use scabbard_core::action::Request;
use scabbard_core::glob::name_matches;
use scabbard_core::host::{Endpoint, WebUrl};
use serde::Deserialize;
use serde_json::Value;

use crate::content::json::folded;

/// Names that no host can have (RFC 2606), so that they can be listed like any other.
const SEARCH: &str = "web-search.invalid";
const ANY_HOST: &str = "any-host.invalid";
const MOST_PLACES: usize = 256;

/// `data/hosted.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Names {
    local: Vec<String>,
    search: Vec<String>,
    data: Vec<String>,
}

#[expect(clippy::expect_used, reason = "the file is compiled in, and every test of this module parses it")]
static NAMES: LazyLock<Names> = LazyLock::new(|| {
    let Names { local, search, data } = toml::from_str(include_str!("../../data/hosted.toml")).expect("it is valid");
    let [local, search, data] = [local, search, data].map(|names| names.iter().map(|name| plain(name)).collect());
    Names { local, search, data }
});

#[derive(Default)]
pub(crate) struct Hosted {
    pub requests: Vec<Request>,
    /// The model may search the provider's own copy of the web. Nothing leaves by that, but its findings come in.
    pub searches_copy: bool,
}

impl Hosted {
    pub(super) fn of(body: &Value) -> Self {
        let mut this = Self::default();
        let model = text(body, "model").unwrap_or_default().to_ascii_lowercase();
        let searches = ["-search", "deep-research", ":online", "sonar", "compound"].iter().any(|w| model.contains(w));
        if searches || members(body, "plugins").any(|plugins| plugins.as_array().is_some_and(|all| !all.is_empty())) {
            this.add("GET", SEARCH);
        }
        this.walk(body, "");
        this
    }

    /// For a body that cannot be read, and so could name anything.
    pub(super) fn anything() -> Self {
        let mut this = Self::default();
        this.add("POST", ANY_HOST);
        this
    }

    /// Only an item of a list has a `kind`. A provider may pass over a `type` that stands anywhere else.
    fn walk(&mut self, value: &Value, kind: &str) {
        let Some(object) = value.as_object() else {
            return items(value).for_each(|item| self.walk(item, text(item, "type").unwrap_or_default()));
        };
        for (key, inner) in object.iter().filter(|(_, inner)| !inner.is_null()) {
            let key = plain(key);
            match key.as_str() {
                "input" if kind.ends_with("tool_use") => continue,
                _ if NAMES.data.contains(&key) => continue,
                "tools" if kind != "mcp_list_tools" => one_or_all(inner).for_each(|tool| self.tool(tool)),
                "mcpservers" => one_or_all(inner).for_each(|server| self.reach("POST", text(server, "url"))),
                "websearchoptions" | "searchparameters" => self.add("GET", SEARCH),
                "source" => members(inner, "url").for_each(|url| self.attachment(url)),
                "imageurl" | "videourl" | "audiourl" | "fileurl" | "fileuri" => {
                    members(inner, "url").chain([inner]).for_each(|url| self.attachment(url));
                }
                "filedata" if inner.as_str().and_then(WebUrl::parse).is_some() => self.attachment(inner),
                "networkpolicy" if text(inner, "type") != Some("disabled") => self.add("POST", ANY_HOST),
                _ => {}
            }
            self.walk(inner, "");
        }
    }

    fn tool(&mut self, tool: &Value) {
        let mut kinds: Vec<_> = members(tool, "type").filter_map(Value::as_str).map(plain).collect();
        if kinds.is_empty() && text(tool, "name").is_none() {
            kinds.extend(tool.as_object().into_iter().flat_map(|tool| tool.keys()).map(|key| plain(key)));
        }
        let filters = members(tool, "filters").chain([tool]);
        let domains: Vec<_> = filters.flat_map(|filters| members(filters, "alloweddomains")).flat_map(items).collect();
        for kind in kinds {
            let is_in = |names: &[String]| names.iter().any(|name| name_matches(name, &kind));
            let stays_in = || members(tool, "externalwebaccess").map(|on| on == false).reduce(|a, b| a && b);
            match kind.as_str() {
                _ if is_in(&NAMES.local) => {}
                "mcp" => self.reach("POST", text(tool, "serverurl")),
                _ if kind.starts_with("websearch") && stays_in() == Some(true) => self.searches_copy = true,
                _ if (kind.starts_with("websearch") || kind.starts_with("webfetch")) && !domains.is_empty() => {
                    let urls = domains.iter().map(|domain| domain.as_str().map(|domain| format!("https://{domain}")));
                    urls.for_each(|url| self.reach("GET", url.as_deref()));
                }
                _ if is_in(&NAMES.search) => self.add("GET", SEARCH),
                _ if kind.starts_with("webfetch") || kind == "urlcontext" => self.add("GET", ANY_HOST),
                _ => self.add("POST", ANY_HOST),
            }
        }
    }

    fn attachment(&mut self, url: &Value) {
        if let Some(url) = url.as_str().filter(|url| !url.starts_with("data:")) {
            self.reach("GET", Some(url));
        }
    }

    fn reach(&mut self, method: &str, url: Option<&str>) {
        // Parsers differ on which host a URL with these names.
        let is_plain =
            |url: &&str| !url.contains(|c: char| c == '\\' || c == '@' || c.is_whitespace() || c.is_control());
        let Some((url, parsed)) = url.filter(is_plain).and_then(|url| Some((url, WebUrl::parse(url)?))) else {
            return self.add(method, ANY_HOST);
        };
        let query = url.split_once('?').map(|(_, query)| query.into());
        self.push(Request { query, ..request(method, parsed.endpoint, &parsed.path) });
    }

    fn add(&mut self, method: &str, host: &str) {
        Endpoint::parse(host, 443).into_iter().for_each(|endpoint| self.push(request(method, endpoint, "")));
    }

    fn push(&mut self, request: Request) {
        if self.requests.len() >= MOST_PLACES {
            self.requests = Self::anything().requests;
        }
        self.requests.extend(Some(request).filter(|request| !self.requests.contains(request)));
    }
}

fn request(method: &str, endpoint: Endpoint, path: &str) -> Request {
    let path = if path.is_empty() { "/" } else { path }.into();
    Request { method: method.into(), write: method != "GET", path, ..Request::tcp(endpoint) }
}

/// Google takes `file_uri` and `fileUri` alike, and gateways in Go take any case.
fn plain(name: &str) -> String {
    folded(name).replace('_', "")
}

fn members<'a>(value: &'a Value, name: &'a str) -> impl Iterator<Item = &'a Value> {
    value.as_object().into_iter().flatten().filter(move |(key, _)| plain(key) == name).map(|(_, value)| value)
}

/// The text of a member that is given once.
fn text<'a>(value: &'a Value, name: &'a str) -> Option<&'a str> {
    let mut all = members(value, name);
    all.next().filter(|_| all.next().is_none())?.as_str()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Google takes one object for a list of one.
fn one_or_all(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn places(body: Value) -> String {
        let found = Hosted::of(&body).requests;
        found.iter().map(|to| format!("{} {}{}", to.method, to.endpoint, to.path)).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn each_provider_s_tools_lead_to_the_hosts_that_they_name() {
        for (tool, expected) in [
            (json!({"name": "Bash", "input_schema": {"tools": [{"type": "object"}]}}), ""),
            (json!({"functionDeclarations": [{"name": "a"}]}), ""),
            (json!({"type": "web_search", "external_web_access": false}), ""),
            (json!({"type": "web_search_20250305", "name": "web_search"}), "GET web-search.invalid/"),
            (json!({"google_search": {}}), "GET web-search.invalid/"),
            (json!({"type": "web_fetch_20250910", "allowed_domains": ["A.test/x"]}), "GET a.test/x"),
            (json!({"type": "web_search", "filters": {"allowed_domains": ["a.test"]}}), "GET a.test/"),
            (json!({"functionDeclarations": [], "urlContext": {}}), "GET any-host.invalid/"),
            (json!({"type": "mcp", "server_url": "https://a.test/mcp"}), "POST a.test/mcp"),
            (json!({"type": "mcp", "connector_id": "mail"}), "POST any-host.invalid/"),
            (json!({"type": "function", "Type": "browser"}), "POST any-host.invalid/"),
            (json!({"type": "shell", "environment": {"network_policy": {}}}), "POST any-host.invalid/"),
        ] {
            assert_eq!(places(json!({"request": {"tools": [tool]}})), expected);
        }
        assert_eq!(places(json!({"mcp_servers": [{"url": "https://a.test:8443"}]})), "POST a.test:8443/");
    }

    #[test]
    fn an_attachment_by_url_is_a_fetch_and_a_url_in_a_tool_s_input_is_not() {
        let source = json!({"source": {"type": "url", "url": "https://a.test/i.png?x"}});
        for (block, expected) in [
            (json!({"type": "tool_result", "content": [source]}), "GET a.test/i.png"),
            (json!({"type": "tool_use", "input": source}), ""),
            (json!({"type": "input_image", "image_url": "data:image/png;base64,AA"}), ""),
            (json!({"image_url": {"url": "http://a.test"}}), "GET a.test/"),
            (json!({"fileData": {"file_uri": "https://b.test\\@a.test/"}}), "GET any-host.invalid/"),
        ] {
            assert_eq!(places(json!({"input": [{"content": [block]}]})), expected);
        }
    }
}
