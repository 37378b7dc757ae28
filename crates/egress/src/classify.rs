//! Tells a request that reads from one that writes.

use http::request::Parts;
use http::{Method, header};
use scabbard_core::listing::is_plain_path;

const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
/// What npm, pnpm and yarn post their list of packages to.
const AUDITS: [&str; 3] =
    ["/-/npm/v1/security/advisories/bulk", "/-/npm/v1/security/audits/quick", "/-/npm/v1/security/audits"];

pub(crate) fn is_write(head: &Parts, has_body: bool) -> bool {
    let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let overridden = METHOD_OVERRIDES.iter().any(|name| head.headers.contains_key(*name))
        || query.into_iter().any(|(name, _)| name.eq_ignore_ascii_case("_method"));
    if overridden || is_websocket(head) {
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

pub(crate) fn is_websocket(head: &Parts) -> bool {
    head.headers.get(header::UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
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
