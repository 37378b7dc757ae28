//! Reads a request as far as its decision needs: whether it writes, and with which arguments.

mod classify;
mod form;
#[cfg(test)]
mod fuzz;
mod git;
pub(crate) mod graphql;
pub(crate) mod json;

use http::request::Parts;
use http::{Method, header};
use scabbard_core::action::{Arguments, Request, argument};
use scabbard_core::url_path::is_plain_path;
use serde_json::{Value, json};

pub use self::classify::classify_stated;
pub(crate) use self::classify::{is_fetch_or_audit, is_from_package_manager, is_websocket, is_write};
use self::graphql::Operations;
use self::json::Keys;

/// How much of a body is read before the decision, if it may have arguments.
pub(crate) const LARGEST: usize = 1 << 20;
/// Any other is read if it is no longer than this, so that a person can be shown it.
const LARGEST_SHOWN: u64 = 64 << 10;
/// Besides `accept…` and `content-…`, the headers that a person is not shown.
const USUAL_HEADERS: [&str; 6] = ["host", "user-agent", "authorization", "expect", "pragma", "cache-control"];
const MOST_PARTS: usize = 1000;

/// What a body turned out to be.
#[derive(Default)]
pub(crate) struct Content {
    /// It may hold arguments that could not be read.
    pub unreadable: bool,
    pub operations: Option<Operations>,
}

/// How much of the request's body to read before deciding, if any.
pub(crate) fn worth_reading(request: &Request, head: &Parts) -> Option<usize> {
    let is_form = form::boundary(head).is_some() && request.size <= form::LARGEST as u64;
    let is_other = request.has_operations() || is_json(head) || (1..=LARGEST_SHOWN).contains(&request.size);
    is_form.then_some(form::LARGEST).or(is_other.then_some(LARGEST)).filter(|_| request.write)
}

/// Fills in the arguments of `request`. `body` is the start of its body, or with `is_whole` all of it.
pub(crate) fn read(request: &mut Request, head: &Parts, body: &[u8], is_whole: bool) -> Content {
    let mut shared = parameters(head.uri.query().unwrap_or_default());
    let named = classify::method_override(head);
    let (mut content, has_body) = (Content::default(), !body.is_empty() || !is_whole);
    let is_plain_post = head.method == Method::POST && named.is_none() && is_plain_path(&request.path);
    shared.extend(named.map(|method| (argument::OVERRIDE.into(), method)));
    if request.is_graphql() && shared.get("?query").is_some_and(|text| may_mutate(text)) {
        (request.write, content.unreadable) = (true, true);
    }
    let is_coded = head.headers.get_all(header::CONTENT_ENCODING).iter().any(|coding| coding != "identity");
    let whole = Some(body).filter(|_| is_whole && !is_coded);
    let tree = whole.filter(|_| is_json(head)).and_then(|body| json::parse(body, Keys::AnyCase));
    let parts = if !has_body || !request.write {
        Some(Vec::new())
    } else if request.is_graphql() {
        let text = whole.filter(|_| media_type(head) == "application/graphql").and_then(|b| str::from_utf8(b).ok());
        let tree = tree.or(text.map(|text| json!({"query": text})));
        // A server may take the operation from the URL instead.
        content.operations = tree.filter(|_| head.uri.query().is_none()).as_ref().and_then(Operations::read);
        content.operations.as_ref().and_then(mutations)
    } else if request.has_operations() {
        git::push(body).filter(|parts| !is_coded && (is_whole || !parts.is_empty()))
    } else {
        let in_body = tree.as_ref().map_or_else(|| classify::override_in_form(head, body), classify::override_in_json);
        shared.extend(in_body.map(|method| (argument::OVERRIDE.into(), method)));
        let tree = tree.or_else(|| form::parse(whole?, form::boundary(head)?));
        tree.as_ref().and_then(json::fields).map(|fields| vec![fields])
    };
    let shared_size: usize = shared.iter().map(|(name, value)| name.len() + value.len() + 64).sum();
    let parts = parts.filter(|parts| parts.len() <= MOST_PARTS && parts.len() * shared_size <= LARGEST);
    if has_body && is_plain_post && request.has_operations() && parts.as_ref().is_some_and(Vec::is_empty) {
        request.write = false;
    }
    content.unreadable |= parts.is_none();
    if has_body && is_whole {
        request.size = body.len() as u64;
        request.body = Some(blake3::hash(body).to_string());
        let has_fields = |parts: &Vec<Arguments>| parts.is_empty() || parts.iter().any(|part| !part.is_empty());
        // The fields of a form leave out what its files hold.
        let says_more = !parts.as_ref().is_some_and(has_fields) || form::boundary(head).is_some();
        let is_shown = says_more && request.size <= LARGEST_SHOWN;
        request.text = whole.filter(|_| is_shown).map(|body| String::from_utf8_lossy(body).into());
    }
    let is_usual =
        |name: &str| USUAL_HEADERS.contains(&name) || name.starts_with("accept") || name.starts_with("content-");
    let unusual = head.headers.iter().filter(|(name, _)| !is_usual(name.as_str()));
    request.headers =
        unusual.map(|(name, value)| format!("{name}: {}", String::from_utf8_lossy(value.as_bytes()))).collect();
    request.parts = parts.filter(|parts| !parts.is_empty()).unwrap_or_else(|| vec![Arguments::new()]);
    request.parts.iter_mut().for_each(|part| part.extend(shared.clone()));
    request.parts.retain(|part| !part.is_empty());
    content
}

/// Without its parameters, in lower case. Empty if there are several, or if the text may not be UTF-8.
pub(crate) fn media_type(head: &Parts) -> String {
    let mut all = head.headers.get_all(header::CONTENT_TYPE).iter();
    let only = all.next().filter(|_| all.next().is_none()).and_then(|kind| kind.to_str().ok());
    let kind = only.unwrap_or_default().to_ascii_lowercase().replace([' ', '"'], "");
    let mut words = kind.split(';');
    let is_other_charset = |word: &str| word.starts_with("charset=") && word != "charset=utf-8";
    words.next().filter(|_| !words.any(is_other_charset)).unwrap_or_default().into()
}

fn is_json(head: &Parts) -> bool {
    let kind = media_type(head);
    kind == "application/json" || kind.ends_with("+json")
}

/// A parameter that is given more than once has all its values, as a list in JSON.
fn parameters(query: &str) -> Arguments {
    let mut all = std::collections::BTreeMap::<_, Vec<_>>::new();
    form_urlencoded::parse(query.as_bytes()).for_each(|(name, value)| all.entry(name).or_default().push(value));
    let one = |values: Vec<_>| if values.len() == 1 { values.concat() } else { Value::from(values).to_string() };
    all.into_iter().map(|(name, values)| (format!("?{name}"), one(values))).collect()
}

fn may_mutate(query: &str) -> bool {
    query.contains("mutation") && Operations::read(&json!({"query": query})).is_none_or(|all| !all.mutations.is_empty())
}

fn mutations(operations: &Operations) -> Option<Vec<Arguments>> {
    let part = |field: &graphql::Field| {
        let mut part = json::fields(&field.arguments)?;
        part.insert(argument::MUTATION.into(), field.name.clone());
        Some(part)
    };
    operations.mutations.iter().map(part).collect()
}

#[cfg(test)]
mod tests {
    use scabbard_core::host::Endpoint;

    use super::*;

    /// `read`, `write` or `unreadable`, and then the arguments.
    fn judged(line: &str, kind: &str, body: &str) -> String {
        let (method, target) = line.split_once(' ').unwrap();
        let built = http::Request::builder().method(method).uri(target).header("content-type", kind).body(());
        let head = built.unwrap().into_parts().0;
        let (path, write) = (head.uri.path().into(), is_write(&head, !body.is_empty()));
        let mut request = Request { path, write, ..Request::tcp(Endpoint::parse("a.test", 443).unwrap()) };
        let content = read(&mut request, &head, body.as_bytes(), true);
        let kind = [(content.unreadable, "unreadable"), (request.write, "write"), (true, "read")];
        let arguments = request.parts.iter().flatten().map(|(name, value)| format!(" {name}={value}"));
        kind.iter().find(|(holds, _)| *holds).unwrap().1.to_owned() + &arguments.collect::<String>()
    }

    #[test]
    fn a_query_is_a_read_only_where_no_server_could_take_it_for_more() {
        let (json, query) = ("application/json; charset=UTF-8", r#"{"query":"{ a }"}"#);
        assert_eq!(judged("POST /api/graphql", json, query), "read");
        assert_eq!(judged("POST /graphql", "application/graphql", "{ a }"), "read");
        assert_eq!(judged("GET /graphql?query={mutationLog}", "", ""), "read ?query={mutationLog}");
        assert_eq!(judged("POST /comments", json, query), "write /query={ a }");
        assert_eq!(judged("PUT /graphql", json, query), "write");
        assert_eq!(judged("POST /comments/../graphql", json, query), "write");
        assert_eq!(judged("POST /graphql", json, r#"{"query":"mutation { a(b: 1) }"}"#), "write /b=1 mutation=a");
        assert_eq!(judged("POST /graphql", json, r#"{"query":"mutation { a }","query":"{ a }"}"#), "unreadable");
        assert_eq!(judged("POST /graphql", "application/x-www-form-urlencoded", query), "unreadable");
        assert_eq!(judged("POST /graphql", "application/json;charset=utf-7", query), "unreadable");
        assert_eq!(judged("POST /graphql?id=1", json, query), "unreadable ?id=1");
        assert_eq!(judged("GET /graphql?query=mutation{a}", "", ""), "unreadable ?query=mutation{a}");
    }

    #[test]
    fn a_post_that_is_a_read_opens_no_websocket() {
        for (path, body) in [("/graphql", "{ a }"), ("/a.git/git-receive-pack", "0000")] {
            let built = http::Request::post(path).header("content-type", "application/graphql");
            let head = built.header("upgrade", "websocket").body(()).unwrap().into_parts().0;
            let endpoint = Endpoint::parse("a.test", 443).unwrap();
            let mut request = Request { path: path.into(), write: true, ..Request::tcp(endpoint) };
            read(&mut request, &head, body.as_bytes(), true);
            assert!(request.write || !is_websocket(&head), "{path}");
        }
    }

    #[test]
    fn an_override_is_an_argument_wherever_it_stands() {
        assert_eq!(judged("POST /a?_method=DELETE", "", ""), "write ?_method=DELETE override=DELETE");
        assert_eq!(judged("POST /a", "", "a=1&%5fmethod=delete"), "unreadable override=DELETE");
        assert_eq!(judged("POST /a", "application/json", r#"{"_method":"PUT"}"#), "write /_method=PUT override=PUT");
        assert_eq!(judged("POST /a?b=1&b=2", "", ""), r#"write ?b=["1","2"]"#);
    }

    #[test]
    fn the_probe_before_a_large_push_is_a_read() {
        assert_eq!(judged("POST /a.git/git-receive-pack", "", "0000"), "read");
        assert_eq!(judged("POST /a.git/git-receive-pack", "", "0000PACK"), "unreadable");
    }
}
