//! Mutated requests, each written as its method and target, its headers, an empty line and its body.

use graphql_parser::query::{Definition, OperationDefinition, parse_query};
use scabbard_core::host::Endpoint;
use scabbard_fuzz::Target;

use super::*;

fn split(bytes: &[u8]) -> Option<(Parts, &[u8])> {
    let end = bytes.windows(2).position(|pair| pair == b"\n\n").unwrap_or(bytes.len());
    let mut lines = str::from_utf8(&bytes[..end]).ok()?.lines();
    let (method, target) = lines.next()?.split_once(' ')?;
    let start = http::Request::builder().method(method).uri(target);
    let built = lines.filter_map(|line| line.split_once(": ")).take(100).fold(start, |all, it| all.header(it.0, it.1));
    Some((built.body(()).ok()?.into_parts().0, bytes.get(end + 2..).unwrap_or_default()))
}

/// The steps of admission, without its connection.
fn judged(head: &Parts, body: &[u8], is_whole: bool) -> (Request, Content) {
    let mut request = Request {
        method: head.method.to_string(),
        path: head.uri.path().into(),
        write: is_write(head, !body.is_empty() || !is_whole),
        ..Request::tcp(Endpoint::parse("a.test", 443).unwrap())
    };
    request.write |= head.method == Method::POST && !is_fetch_or_audit(head, body, is_whole);
    let content = read(&mut request, head, body, is_whole);
    (request, content)
}

fn has_only_queries(text: &str) -> bool {
    use OperationDefinition::{Mutation, Subscription};
    let changes = |it: &Definition<_>| matches!(it, Definition::Operation(Mutation(_) | Subscription(_)));
    parse_query::<&str>(text).is_ok_and(|document| !document.definitions.iter().any(changes))
}

/// All that may count as a read, said apart from the code that decides it.
fn is_plainly_a_read(head: &Parts, body: &[u8], is_whole: bool) -> bool {
    let pairs = Vec::from_iter(form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()));
    let path = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let last = path.trim_end_matches('/').rsplit('/').next().unwrap().to_ascii_lowercase();
    let is_graphql = ["graphql", "graphql.json", "gql"].contains(&&*last);
    let is_overridden = pairs.iter().any(|(name, _)| name == "_method")
        || ["x-http-method-override", "x-http-method", "x-method-override"]
            .iter()
            .any(|it| head.headers.contains_key(*it))
        || is_websocket(head);
    let mutates =
        |text: &str| parse_query::<&str>(text).is_ok() && text.contains("mutation") && !has_only_queries(text);
    if is_overridden || (is_graphql && pairs.iter().any(|(name, text)| name == "query" && mutates(text))) {
        return false;
    }
    let tree = serde_json::from_slice::<Value>(body).ok().filter(|_| is_whole);
    match (head.method.as_str(), &*last) {
        ("GET" | "HEAD", _) => body.is_empty() && is_whole,
        ("POST", _) if path.contains("/../") || path.contains(';') => false,
        ("POST", "git-upload-pack") => {
            body == b"0000" || body[4..].starts_with(b"want ") || body[4..].starts_with(b"command=")
        }
        ("POST", "git-receive-pack") => {
            is_whole && body.ends_with(b"0000") && !body.windows(6).any(|it| it == b" refs/")
        }
        ("POST", _) if is_graphql && is_whole && pairs.is_empty() => match &tree {
            Some(tree) => (tree.as_array().map_or(std::slice::from_ref(tree), Vec::as_slice).iter())
                .all(|request| request["query"].as_str().is_some_and(has_only_queries)),
            None => str::from_utf8(body).is_ok_and(has_only_queries),
        },
        ("POST", _) => path.contains("/-/npm/v1/security/") && tree.is_some_and(|it| it.get("_method").is_none()),
        _ => false,
    }
}

#[test]
fn requests() {
    Target::new("requests", 5000).run(|bytes| {
        let Some((head, whole)) = split(bytes) else { return false };
        let [_, is_understood] = [(&whole[..whole.len() / 2], false), (whole, true)].map(|(body, is_whole)| {
            let (request, content) = judged(&head, body, is_whole);
            assert!(request.write || is_plainly_a_read(&head, body, is_whole), "a write passes for a read");
            assert!(request.write || !content.unreadable);
            if let (false, Ok(tree)) =
                (content.unreadable || request.has_operations(), serde_json::from_slice::<Value>(body))
            {
                for (pointer, value) in request.parts.iter().flatten().filter(|(name, _)| name.starts_with('/')) {
                    let sent = tree.pointer(pointer).unwrap();
                    assert_eq!(*value, sent.as_str().map_or(sent.to_string(), Into::into));
                }
            }
            !content.unreadable
        });
        is_understood
    });
}
