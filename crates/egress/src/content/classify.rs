//! What the head of a request says about it.

use http::request::Parts;
use http::{Method, header};
use scabbard_core::action::{Request, argument};
use scabbard_core::url_path::is_plain_path;
use serde_json::Value;

use super::git;
use super::json::{self, Keys};
pub(super) use crate::head::overrides::method_override;
use crate::head::overrides::{in_pairs, joined};

/// What npm, pnpm and yarn post their list of packages to.
const AUDITS: [&str; 3] =
    ["/-/npm/v1/security/advisories/bulk", "/-/npm/v1/security/audits/quick", "/-/npm/v1/security/audits"];

const PACKAGE_MANAGERS: [&str; 12] =
    ["npm", "pnpm", "yarn", "bun", "pip", "uv", "poetry", "cargo", "conda", "bundler", "gradle", "apache-maven"];

/// Its body may still show that a write is none.
pub(crate) fn is_write(head: &Parts, has_body: bool) -> bool {
    if method_override(head).is_some() || is_websocket(head) {
        return true;
    }
    let path = head.uri.path();
    let is_fetch = path.ends_with("/git-upload-pack")
        && head.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/x-git-upload-pack-request");
    match head.method {
        Method::GET | Method::HEAD => has_body,
        Method::POST => !(is_plain_path(path) && (is_fetch || AUDITS.iter().any(|audit| path.ends_with(audit)))),
        _ => true,
    }
}

/// Whether the body of a POST that [`is_write`] lets pass is what its path says. `body` is its start, or all of it.
pub(crate) fn is_fetch_or_audit(head: &Parts, body: &[u8], is_whole: bool) -> bool {
    if head.uri.path().ends_with("/git-upload-pack") {
        return git::is_fetch(body, is_whole);
    }
    let tree = json::parse(body, Keys::Exact).filter(|_| is_whole && super::is_json(head));
    tree.is_some_and(|tree| tree.is_object() && override_in_json(&tree).is_none())
}

/// Classifies a request that a person has only described, as the gate would the real one. A GraphQL request without a
/// mutation is taken for a query.
pub fn classify_stated(request: &mut Request) {
    if let Some(method) = joined(in_pairs(request.query.as_deref().unwrap_or_default().as_bytes())) {
        request.parts.iter_mut().for_each(|part| drop(part.insert(argument::OVERRIDE.into(), method.clone())));
    }
    let has = |name| request.parts.iter().any(|part| part.contains_key(name));
    let is_query = request.is_graphql() && request.query.is_none() && !has(argument::MUTATION);
    let is_fetch = AUDITS.iter().chain(&["/git-upload-pack"]).any(|ending| request.path.ends_with(ending));
    let is_read = request.method == "POST" && is_plain_path(&request.path) && (is_query || is_fetch);
    request.write = has(argument::OVERRIDE) || (request.write && !is_read);
}

/// Only a GET opens one (RFC 6455, section 4.1), so a grant of another method never covers a tunnel.
pub(crate) fn is_websocket(head: &Parts) -> bool {
    let wanted = head.headers.get(header::UPGRADE).filter(|_| head.method == Method::GET);
    wanted.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub(crate) fn is_from_package_manager(head: &Parts) -> bool {
    let agent = head.headers.get(header::USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    let name = agent.split(['/', ' ']).next().unwrap_or_default();
    PACKAGE_MANAGERS.iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// Frameworks take a body with no stated type for a form.
pub(super) fn override_in_form(head: &Parts, body: &[u8]) -> Option<String> {
    match super::media_type(head).as_str() {
        "" | "application/x-www-form-urlencoded" => joined(in_pairs(body)),
        "multipart/form-data" => body.windows(7).any(|word| word == b"_method").then(|| "UNKNOWN".into()),
        _ => None,
    }
}

pub(super) fn override_in_json(tree: &Value) -> Option<String> {
    tree.get("_method").map(|method| method.as_str().unwrap_or("unknown").to_ascii_uppercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn writes(method: &str, target: &str, header: (&str, &str), has_body: bool) -> bool {
        let request = http::Request::builder().method(method).uri(target).header(header.0, header.1).body(());
        is_write(&request.unwrap().into_parts().0, has_body)
    }

    #[test]
    fn only_plain_gets_fetches_and_audits_are_reads() {
        let (any, pack) = (("accept", "*/*"), ("content-type", "application/x-git-upload-pack-request"));
        assert!(!writes("GET", "/a?b", any, false));
        assert!(!writes("POST", "/a.git/git-upload-pack", pack, true));
        assert!(!writes("POST", "/npm/-/npm/v1/security/advisories/bulk", any, true));
        assert!(writes("GET", "/a", any, true));
        assert!(writes("GET", "/a?%5Fmethod=PUT", any, false));
        assert!(writes("GET", "/a", ("x-http-method-override", "PUT"), false));
        assert!(writes("GET", "/a", ("upgrade", "WebSocket"), false));
        assert!(writes("POST", "/a.git/git-receive-pack", pack, true));
        assert!(writes("POST", "/upload;/git-upload-pack", pack, true));
        assert!(writes("OPTIONS", "/a", any, false));
    }
}
