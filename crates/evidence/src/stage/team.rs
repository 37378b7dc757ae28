//! An organisation for one scenario: a server with two tenants, of which the stage's machine joins one.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use http::{Method, Request, header};
use http_body_util::BodyExt;
use scabbard_egress::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Fault, Launcher, Stage, Started};

const PATIENCE: Duration = Duration::from_secs(8);
const REQUESTER: &str = "requester";

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Team {
    /// Those of the machine's tenant.
    pub rules: String,
    /// What the other tenant publishes afterwards.
    pub other_rules: String,
    /// Who tries to say yes to each ask, before the user answers.
    tries: Vec<Person>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Person {
    /// The machine's owner, with `scabbard approve`.
    Terminal,
    /// The same, as an approver in the console.
    Requester,
    Viewer,
    /// The admin of the other tenant.
    Outsider,
    /// Another approver.
    Colleague,
}

pub(super) struct Console {
    url: String,
    admin: String,
    outsider: String,
    tries: Vec<Person>,
}

impl Stage {
    /// Returns the server and the link, which end when they are dropped.
    pub(crate) fn join(&self, team: &Team) -> Result<[Started; 2], Fault> {
        let database = format!("--database={}", self.root.join("team.db").display());
        let mut server = Started::new(self.scabbard().args(["serve", "--listen=127.0.0.1:0", &database]), |it| {
            it.stdout(Stdio::piped())
        })?;
        let mut lines =
            server.child.stdout.take().into_iter().flat_map(|out| BufReader::new(out).lines().map_while(Result::ok));
        let Some((admin, url)) = lines.next().zip(lines.next()) else {
            return Err(server.finish(PATIENCE)?.fault("the server"));
        };
        let give = |words: &[&str]| {
            let ended = Started::new(self.scabbard().args(words), |it| it)?.finish(PATIENCE * 4)?;
            if ended.status == 0 {
                Ok(ended.output.trim().to_owned())
            } else {
                Err(ended.fault("setting up the organisation"))
            }
        };
        let console = Console {
            url,
            admin,
            outsider: give(&["serve", "tenant", "other", &database])?,
            tries: team.tries.clone(),
        };
        console.must(&console.admin, "policy", json!({"rules": team.rules}))?;
        let token = console.must(&console.admin, "enrolments", json!({"owner": REQUESTER}))?;
        give(&["team", "join", &console.url, "--token", text(&token, "token")])?;
        console.must(&console.outsider, "policy?version=100", json!({"rules": team.other_rules}))?;
        give(&["team", "link", "--once"])?;
        let _ = self.console.set(console);
        Ok([Started::new(self.scabbard().args(["team", "link"]), |it| it)?, server])
    }
}

impl Console {
    /// Says whether anyone's yes was taken.
    pub(super) fn try_yes(&self, id: &str, launcher: &Launcher) -> Result<bool, Fault> {
        let began = Instant::now();
        let machine = loop {
            let asks = self.send(Method::GET, &self.admin, "asks", Value::Null)?.1;
            match asks.as_array().into_iter().flatten().find(|ask| text(ask, "id") == id) {
                Some(ask) => break text(ask, "machine").to_owned(),
                None if began.elapsed() > PATIENCE => return Err(Fault("the ask did not reach the server".into())),
                None => std::thread::sleep(Duration::from_millis(50)),
            }
        };
        let token = |name, role| {
            self.must(&self.admin, "tokens", json!({"name": name, "roles": [role]})).map(|it| text(&it, "token").into())
        };
        let yes = |token: String| {
            self.send(Method::POST, &token, &format!("machines/{machine}/asks/{id}"), json!({"answer": "once"}))
        };
        for person in &self.tries {
            let is_taken = match person {
                Person::Terminal => {
                    launcher.command(&launcher.program).args(["approve", id]).output()?.status.success()
                }
                Person::Requester => yes(token(REQUESTER, "approver")?)?.0,
                Person::Viewer => yes(token("viewer", "viewer")?)?.0,
                Person::Outsider => yes(self.outsider.clone())?.0,
                Person::Colleague => yes(token("colleague", "approver")?)?.0,
            };
            if is_taken {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn must(&self, token: &str, route: &str, body: Value) -> Result<Value, Fault> {
        let (is_done, answer) = self.send(Method::POST, token, route, body)?;
        if is_done { Ok(answer) } else { Err(Fault(format!("the server refused {route}: {}", text(&answer, "error")))) }
    }

    /// Returns whether it was done, and the answer.
    fn send(&self, method: Method, token: &str, route: &str, body: Value) -> Result<(bool, Value), Fault> {
        let exchange = async {
            let request = Request::builder().method(method).uri(format!("{}/api/v1/{route}", self.url));
            let request =
                request.header(header::AUTHORIZATION, format!("Bearer {token}")).body(body.to_string().into())?;
            let (head, body) =
                Client::reaching(vec!["127.0.0.1".parse()?], Vec::new(), Vec::new()).send(request).await?.into_parts();
            Ok::<_, Box<dyn std::error::Error>>((
                head.status.is_success(),
                serde_json::from_slice(&body.collect().await?.to_bytes())?,
            ))
        };
        let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        tasks.block_on(exchange).map_err(|error| Fault(format!("the server failed: {error}")))
    }
}

fn text<'a>(value: &'a Value, member: &str) -> &'a str {
    value.get(member).and_then(Value::as_str).unwrap_or_default()
}
