//! The routes that need no credential.

mod page;
mod provider;

use http::{HeaderValue, StatusCode, header};
use scabbard_core::Problem;
use serde_json::json;

pub(crate) use self::page::refusal;
use crate::call::{App, Call, Source};
use crate::caller::{Kind, Session};
use crate::http::{Answer, Failure, Reply, content, json};

pub(crate) async fn answer(route: &str, call: &Call<'_>) -> Reply<Answer> {
    match (route, &call.app.source) {
        ("health", Source::Local(_)) => Ok(json(json!({"message": "ready"}))),
        ("health", Source::Fleet(fleet)) => fleet.check_health().await.map(|()| json(json!({"message": "ready"}))),
        // A server's tokens last, and so must stay out of URLs.
        ("signin_page", Source::Local(_)) if let Some(token) = call.optional("token") => {
            with_token(call.app, &token).await
        }
        ("signin_page", _) => Ok(page::form(call.app, None)),
        ("signin", _) => {
            let token = form_urlencoded::parse(&call.body).find(|(name, _)| name == "token").unwrap_or_default().1;
            with_token(call.app, token.trim()).await
        }
        ("signin_provider", _) => provider::begin(call).await,
        ("signin_callback", _) => {
            let session = provider::finish(call).await?;
            Ok(with_cookie(enter(call.app, &session)?, call.app, "login", "")?)
        }
        _ => Err(Failure::unavailable(format!("the route {route} has no handler"))),
    }
}

async fn with_token(app: &App, token: &str) -> Reply<Answer> {
    let session = match &app.source {
        Source::Local(local) => local.sign_in(token)?,
        Source::Fleet(fleet) => match fleet.recognise(token).await?.filter(|caller| caller.kind == Kind::Token) {
            Some(person) => Some(fleet.begin_session(&person).await?),
            None => None,
        },
    };
    enter(app, &session.ok_or_else(|| denied("That token is wrong, used up or out of date."))?)
}

/// The proof goes in the fragment, which only the page's script sees.
fn enter(app: &App, session: &Session) -> Reply<Answer> {
    let mut answer = content("text/plain", "");
    *answer.status_mut() = StatusCode::SEE_OTHER;
    answer.headers_mut().insert(header::LOCATION, value(format!("/#proof={}", session.proof))?);
    with_cookie(answer, app, "session", &session.cookie)
}

/// An empty one is removed. The way back from a provider is a navigation from another site, so none can be `Strict`.
pub(crate) fn with_cookie(mut answer: Answer, app: &App, what: &str, cookie: &str) -> Reply<Answer> {
    let (secure, age) =
        (if app.is_secure() { "; Secure" } else { "" }, if cookie.is_empty() { "; Max-Age=0" } else { "" });
    let line = format!("{}={cookie}; Path=/; HttpOnly; SameSite=Lax{secure}{age}", app.cookie_name(what));
    answer.headers_mut().append(header::SET_COOKIE, value(line)?);
    Ok(answer)
}

fn denied(why: impl Into<String>) -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, Problem::new(why))
}

fn value(text: String) -> Reply<HeaderValue> {
    text.try_into().map_err(Failure::unavailable)
}
