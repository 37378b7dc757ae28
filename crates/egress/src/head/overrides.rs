//! The ways in which a request names another method than its own.

use http::request::Parts;

use super::usual_spelling;

const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
/// PHP reads a dot in a name as an underscore. The last is Google's.
const METHOD_PARAMETERS: [&str; 3] = ["_method", ".method", "$httpMethod"];

/// The methods that the headers and the query name in place of the request's own.
pub(crate) fn method_override(head: &Parts) -> Option<String> {
    let headers = head.headers.iter().filter(|(name, _)| METHOD_OVERRIDES.contains(&&*usual_spelling(name)));
    let headers = headers.map(|(_, value)| String::from_utf8_lossy(value.as_bytes()).into_owned());
    joined(headers.chain(in_pairs(head.uri.query().unwrap_or_default().as_bytes())))
}

pub(crate) fn in_pairs(text: &[u8]) -> impl Iterator<Item = String> {
    let pairs = text.split(|byte| *byte == b';').flat_map(form_urlencoded::parse);
    let is_override = |name: &str| METHOD_PARAMETERS.iter().any(|known| name.trim_start().eq_ignore_ascii_case(known));
    pairs.filter(move |(name, _)| is_override(name)).map(|(_, method)| method.into_owned())
}

pub(crate) fn joined(methods: impl Iterator<Item = String>) -> Option<String> {
    methods.reduce(|all, next| all + " " + &next).map(|all| all.to_ascii_uppercase())
}
