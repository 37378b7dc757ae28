//! The console's own files, and its session.

use include_dir::{Dir, include_dir};
use scabbard_core::Problem;
use serde_json::{Value, json};

use super::{Asking, said};
use crate::call::Source;
use crate::caller::Kind;
use crate::fleet::alerts;
use crate::http::{Answer, Failure, Reply, content, json};
use crate::signin::with_cookie;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");
const KINDS: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript"),
    (".css", "text/css"),
    (".svg", "image/svg+xml"),
];

pub(super) fn file(name: &str) -> Reply<Answer> {
    let found = FILES.get_file(name).zip(KINDS.into_iter().find(|(ending, _)| name.ends_with(ending)));
    found
        .map(|(file, (_, kind))| content(kind, file.contents()))
        .ok_or_else(|| Failure::missing(Problem::new("there is no such file")))
}

impl Asking<'_> {
    pub(super) async fn me(self) -> Reply<Value> {
        let asks = self.asks().await?.iter().filter(|ask| ask.barred.is_none()).count();
        let (tenant, alerts) = match &self.call.app.source {
            Source::Local(_) => (None, 0),
            Source::Fleet(fleet) => {
                (Some(self.caller.tenant.name()), alerts::open(&mut fleet.read(self.caller).await?).await?)
            }
        };
        Ok(
            json!({"name": self.caller.name, "tenant": tenant, "roles": self.caller.roles, "asks": asks, "alerts": alerts}),
        )
    }

    pub(super) async fn sign_out(self) -> Reply<Answer> {
        match &self.call.app.source {
            Source::Local(local) => local.sign_out(self.caller),
            Source::Fleet(fleet) if self.caller.kind == Kind::Session => drop(fleet.end(self.caller).await?),
            Source::Fleet(_) => {
                return Err(Problem::new("a token has no session").hint("an admin can withdraw it").into());
            }
        }
        with_cookie(json(said("signed out")), self.call.app, "session", "")
    }
}
