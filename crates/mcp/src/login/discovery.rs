//! Finds a server's authorization server, by RFC 9728 and RFC 8414. The server chooses every address here, so each is
//! checked before it is used.

use http::{Request, header};
use scabbard_core::Problem;
use scabbard_core::host::{Host, is_public};
use serde_json::{Value, json};
use url::Url;

use super::{fetch, text};
use crate::Web;
use crate::client::{OLD, own_info};

pub(super) struct Authority {
    pub issuer: String,
    pub resource: String,
    pub scope: Option<String>,
    pub authorization: Url,
    pub token: Url,
    pub registration: Option<Url>,
    /// It says who it is in each answer, by RFC 9207.
    pub names_itself: bool,
}

pub(super) async fn find(web: &dyn Web, server: &Url) -> Result<Authority, Problem> {
    let hello = json!({"protocolVersion": OLD[0], "capabilities": {}, "clientInfo": own_info()});
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}).to_string();
    let (head, _) =
        fetch(web, Request::post(server.as_str()).header(header::CONTENT_TYPE, "application/json"), hello).await?;
    let challenges = head.headers.get_all(header::WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
    let challenge = challenges.collect::<Vec<_>>().join(", ");
    let places = match parameter(&challenge, "resource_metadata") {
        Some(place) => vec![checked(&place, server)?],
        None => vec![
            well_known(server, "oauth-protected-resource", true),
            well_known(server, "oauth-protected-resource", false),
        ],
    };
    let about = first_document(web, places).await?.unwrap_or_default();
    // The name of a resource has no fragment (RFC 8707, section 2).
    let own = server.as_str().split('#').next().unwrap_or_default();
    let own = if server.query().is_none() { own.trim_end_matches('/') } else { own };
    let resource = text(&about, "resource").unwrap_or_else(|| own.into());
    // A token for another resource must never be handed to this one. A query can name another tenant, as a path can.
    let is_plain =
        |named: &Url| named.fragment().is_none() && named.query().is_none_or(|it| server.query() == Some(it));
    let is_above =
        |named: &Url| format!("{}/", server.path()).starts_with(&format!("{}/", named.path().trim_end_matches('/')));
    if !Url::parse(&resource)
        .is_ok_and(|named| named.origin() == server.origin() && is_above(&named) && is_plain(&named))
    {
        return Err(Problem::new(format!("the server claims to be another resource, {resource:.200}")));
    }
    let named = about.pointer("/authorization_servers/0").and_then(Value::as_str).map(String::from);
    let issuer = named.unwrap_or_else(|| server.origin().ascii_serialization());
    let place = checked(&issuer, server)?;
    let mut appended = place.clone();
    appended.set_path(&format!("{}/.well-known/openid-configuration", place.path().trim_end_matches('/')));
    let places = vec![
        well_known(&place, "oauth-authorization-server", true),
        well_known(&place, "openid-configuration", true),
        appended,
    ];
    let none = || {
        Problem::new("the server offers no OAuth sign-in").hint("if it takes a token, give it a header with a secret")
    };
    let authority = first_document(web, places).await?.ok_or_else(none)?;
    let own = text(&authority, "issuer").filter(|own| own.trim_end_matches('/') == issuer.trim_end_matches('/'));
    let issuer = own.ok_or_else(|| Problem::new(format!("the metadata of {issuer:.200} names another issuer")))?;
    if !authority
        .get("code_challenge_methods_supported")
        .and_then(Value::as_array)
        .is_some_and(|all| all.contains(&json!("S256")))
    {
        return Err(Problem::new(
            "the authorization server does not offer PKCE with S256, without which a sign-in can be stolen",
        ));
    }
    let endpoint = |key| text(&authority, key).map(|place| checked(&place, server)).transpose();
    let offered = about
        .get("scopes_supported")
        .and_then(Value::as_array)
        .map(|all| all.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "));
    Ok(Authority {
        scope: parameter(&challenge, "scope").or(offered).filter(|scope| !scope.is_empty()),
        authorization: endpoint("authorization_endpoint")?.ok_or_else(none)?,
        token: endpoint("token_endpoint")?.ok_or_else(none)?,
        registration: endpoint("registration_endpoint")?,
        names_itself: authority.get("authorization_response_iss_parameter_supported") == Some(&json!(true)),
        issuer,
        resource,
    })
}

/// `place`, if it has TLS and is not on the user's own network, or else is on the server's own host.
fn checked(place: &str, server: &Url) -> Result<Url, Problem> {
    let is_safe = |url: &Url| {
        let host = url.host_str().and_then(|host| host.parse::<Host>().ok());
        let is_public = host.is_some_and(|host| !host.is_loopback() && host.address().is_none_or(is_public));
        let is_its_own = url.host() == server.host() && (url.scheme() == server.scheme() || url.scheme() == "https");
        is_its_own || (url.scheme() == "https" && is_public)
    };
    let unsafe_place = || {
        Problem::new(format!("the server sends the sign-in to {place:.200}, which has no TLS or is a private address"))
    };
    Url::parse(place).ok().filter(is_safe).ok_or_else(unsafe_place)
}

fn well_known(base: &Url, name: &str, with_path: bool) -> Url {
    let mut place = base.clone();
    place.set_path(&format!("/.well-known/{name}{}", if with_path { base.path().trim_end_matches('/') } else { "" }));
    place.set_query(None);
    place
}

async fn first_document(web: &dyn Web, places: Vec<Url>) -> Result<Option<Value>, Problem> {
    for place in places {
        let (head, document) = fetch(web, Request::get(place.as_str()), String::new()).await?;
        if head.status.is_success() && document.is_object() {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

/// A parameter of the `Bearer` challenge in a list of challenges (RFC 9110, section 11.6.1).
fn parameter(challenges: &str, name: &str) -> Option<String> {
    let (mut elements, mut is_quoted, mut characters) = (vec![String::new()], false, challenges.chars());
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => elements.last_mut()?.extend(characters.next()),
            ',' if !is_quoted => elements.push(String::new()),
            _ => elements.last_mut()?.push(character),
        }
    }
    let mut scheme = "";
    elements.iter().find_map(|element| {
        let (before, value) = element.split_once('=').map_or((&**element, None), |(key, it)| (key, Some(it)));
        let mut words = before.split_whitespace();
        let key = value.and_then(|_| words.next_back());
        scheme = words.next().unwrap_or(scheme);
        let is_it = scheme.eq_ignore_ascii_case("bearer") && key?.eq_ignore_ascii_case(name);
        value.filter(|_| is_it).map(|value| value.trim().into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_is_taken_only_from_the_bearer_challenge() {
        for challenges in [
            r#"Bearer scope="a b""#,
            r#"bearer realm="x", SCOPE = "a b""#,
            r#"DPoP scope="other", Negotiate YQ==, Bearer scope="a\ b", Basic scope=other"#,
            r#"Bearer error_description="no \", scope=other", scope="a b""#,
        ] {
            assert_eq!(parameter(challenges, "scope").as_deref(), Some("a b"), "{challenges}");
        }
        assert_eq!(parameter("Bearer, Basic scope=other", "scope"), None);
    }

    #[test]
    fn a_server_cannot_send_the_sign_in_to_the_users_network_or_another_scheme() {
        let server = Url::parse("https://mcp.example.com/mcp").unwrap();
        assert!(checked("https://login.example.org/token", &server).is_ok());
        let hosts =
            ["https://localhost/", "https://10.0.0.1/", "https://[::1]/", "https://0x7f.1/", "http://mcp.example.com/"];
        for place in hosts.into_iter().chain(["javascript:alert(1)", "file:///etc/passwd"]) {
            assert!(checked(place, &server).is_err(), "{place}");
        }
        assert!(checked("http://127.0.0.1:9/token", &Url::parse("http://127.0.0.1:8/mcp").unwrap()).is_ok());
    }
}
