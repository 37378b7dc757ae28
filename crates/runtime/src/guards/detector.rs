//! An injection detector that is a command, or a service on this machine. Each answers `{"flagged": BOOL}`, with a
//! `reason` if it likes.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use scabbard_core::{Problem, json};
use scabbard_guard::Detector;
use scabbard_model::{Address, Web, read_body};
use scabbard_sandbox::files::trace;
use serde::Deserialize;

use super::web::Line;
use crate::config::{DetectorSetting, Settings};
use crate::outside;
use crate::place::Place;
use crate::user::User;

const PATIENCE: Duration = Duration::from_secs(30);
const LARGEST_REPLY: usize = 1 << 20;

struct Program {
    words: Vec<String>,
    user: User,
    writable: Vec<PathBuf>,
}

struct Service {
    address: Address,
    line: Line,
}

#[derive(Deserialize)]
struct Verdict {
    flagged: bool,
    reason: Option<String>,
}

pub(super) fn of(settings: &Settings, user: &User, place: &Place) -> Result<Option<Arc<dyn Detector>>, Problem> {
    Ok(match &settings.guarding.detector {
        None => None,
        Some(DetectorSetting::Service(address)) => {
            Some(Arc::new(Service { address: address.clone(), line: Line::to(address, settings, user)? }))
        }
        Some(DetectorSetting::Command(words)) => {
            let named = settings.write.iter().map(|path| trace(path).end).chain(settings.others_write.clone());
            let writable = Vec::from_iter(place.roots().into_iter().chain(named));
            outside::command(words, user, &writable)?;
            Some(Arc::new(Program { words: words.clone(), user: user.clone(), writable }))
        }
    })
}

impl Detector for Program {
    fn detect<'a>(&'a self, text: &'a str) -> BoxFuture<'a, Result<Option<String>, Problem>> {
        Box::pin(async move {
            let (mut command, text) = (outside::command(&self.words, &self.user, &self.writable)?, text.to_owned());
            let said = tokio::task::spawn_blocking(move || outside::output(&mut command, &text, PATIENCE)).await;
            verdict(said.unwrap_or_else(|error| Err(io::Error::other(error))))
        })
    }
}

impl Detector for Service {
    fn detect<'a>(&'a self, text: &'a str) -> BoxFuture<'a, Result<Option<String>, Problem>> {
        Box::pin(async move {
            let said = tokio::time::timeout(PATIENCE, self.post(text)).await;
            verdict(said.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())))
        })
    }
}

impl Service {
    async fn post(&self, text: &str) -> io::Result<String> {
        let request = http::Request::post(self.address.url().as_str()).header("content-type", "application/json");
        let request = request.body(serde_json::json!({"text": text}).to_string().into()).map_err(io::Error::other)?;
        let response = self.line.send(request).await?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!("it answered {}", response.status())));
        }
        Ok(String::from_utf8_lossy(&read_body(response.into_body(), LARGEST_REPLY).await?).into())
    }
}

fn verdict(said: io::Result<String>) -> Result<Option<String>, Problem> {
    let failed = |error| Problem::new(format!("the detector failed: {error}")).hint("try it by hand on a short text");
    let value = json::parse(&said.map_err(failed)?).filter(serde_json::Value::is_object);
    let nonsense = || Problem::new("the detector gave no verdict").hint(r#"have it answer {"flagged": true} or false"#);
    let Verdict { flagged, reason } =
        value.and_then(|value| serde_json::from_value(value).ok()).ok_or_else(nonsense)?;
    Ok(flagged.then(|| reason.unwrap_or_default()))
}
