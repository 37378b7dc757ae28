//! The one page that a stranger gets. It has no script, and its style is in it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use crate::call::{App, Source};
use crate::http::{Answer, Failure, content};

const STYLE: &str = include_str!("../../data/signin.css");

pub(crate) fn refusal(app: &App, failure: &Failure) -> Answer {
    let is_news = failure.problem != Failure::unauthorised().problem;
    let mut answer = form(app, is_news.then(|| failure.problem.in_short()));
    *answer.status_mut() = failure.status;
    answer
}

pub(super) fn form(app: &App, error: Option<String>) -> Answer {
    let is_team = matches!(app.source, Source::Fleet(_));
    page(
        html! {},
        html! {
            @if let Some(error) = error { p.error role="alert" { (error) } }
            @if is_team {
                form action="/signin/provider" {
                    label { "Organisation" input name="tenant" value=(crate::FIRST_TENANT) required autocapitalize="none"; }
                    button { "Continue with single sign-on" }
                }
            } @else {
                p { "Open the link that " code { "scabbard console" } " printed. Each works once; press Enter in its terminal for another." }
            }
            form action="/signin" method="post" {
                label { @if is_team { "Or a token" } @else { "Or paste its token" } input name="token" type="password" required autocomplete="off"; }
                button.plain { "Sign in" }
            }
        },
    )
}

/// A form may lead only to this site, so the way to another goes through a page.
pub(super) fn onward(url: &str) -> Answer {
    page(
        html! { meta http-equiv="refresh" content={ "0; url=" (url) }; },
        html! { p { a href=(url) { "Go on to your identity provider" } } },
    )
}

fn page(head: Markup, body: Markup) -> Answer {
    let text = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Sign in · Scabbard" }
                link rel="icon" href="data:,";
                style { (PreEscaped(STYLE)) }
                (head)
            }
            body { main { h1 { "Scabbard" } (body) } }
        }
    };
    let mut answer = content("text/html; charset=utf-8", text.into_string());
    let hash = STANDARD.encode(Sha256::digest(STYLE));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{hash}'; img-src data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    );
    answer.headers_mut().extend(policy.try_into().ok().map(|policy| (header::CONTENT_SECURITY_POLICY, policy)));
    answer
}
