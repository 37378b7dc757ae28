//! The routes that need a credential, by their names in the table. Whoever gets here has the role that the table names.

mod asks;
mod console;
mod export;
mod runs;
mod steering;
mod team;

use serde_json::{Value, json};

use crate::call::Call;
use crate::caller::Caller;
use crate::http::{Answer, Reply, json};

/// A request, and who makes it.
#[derive(Clone, Copy)]
struct Asking<'a> {
    call: &'a Call<'a>,
    caller: &'a Caller,
}

pub(crate) async fn answer(route: &str, call: &Call<'_>, caller: &Caller) -> Reply<Answer> {
    let it = Asking { call, caller };
    let value = match route {
        "page" => return console::file("index.html"),
        "asset" => return console::file(&call.value("file")),
        "signout" => return it.sign_out().await,
        "export" => return it.export().await,
        "metrics" => return it.metrics().await,
        "me" => it.me().await?,
        "openapi" => call.app.routes.openapi(),
        "runs" => json!(it.runs().await?),
        "run" => json!(it.run().await?),
        "events" => json!(it.events().await?),
        "asks" => json!(it.asks().await?),
        "answer" => it.answer().await?,
        "stop" | "diff" | "undo" => it.order_about_run(route).await?,
        "why" | "workspaces" | "memory" | "entry" | "review" | "rollouts" | "steer" | "profile" | "scorecard"
        | "play" | "reviews" => it.order_to_machine(route).await?,
        "revoke" | "lift" | "tool" | "respond" => json!(it.order_to_many(route).await?),
        "playbooks" => it.playbooks().await?.into_iter().map(|playbook| it.shown(playbook)).collect(),
        _ => Box::pin(it.of_team(route)).await?,
    };
    Ok(json(value))
}

fn said(message: impl Into<String>) -> Value {
    json!({"message": message.into()})
}
