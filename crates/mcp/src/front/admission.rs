//! Who may use the gateway over HTTP: a local program, with a run's token.

use std::sync::{Arc, Mutex};

use http::request::Parts;
use http::{StatusCode, header};
use scabbard_core::host::Endpoint;
use scabbard_monitor::Monitor;

use crate::lock;

const PATH: &str = "/mcp";

pub(super) struct Admission {
    monitor: Arc<Monitor>,
    /// The hash of the latest good token, and its run. Checking a signature takes longer than a call.
    latest: Mutex<Option<(blake3::Hash, Arc<Monitor>)>>,
}

impl Admission {
    pub(super) fn new(monitor: Arc<Monitor>) -> Self {
        Self { monitor, latest: Mutex::default() }
    }

    /// The run that the request is from.
    pub(super) fn check(&self, head: &Parts) -> Result<Arc<Monitor>, (StatusCode, String)> {
        let is_local = |place: &str| Endpoint::parse(place, 80).is_ok_and(|endpoint| endpoint.host.is_loopback());
        let texts = |name| head.headers.get_all(name).iter().map(|value| value.to_str().unwrap_or_default());
        let is_local_page =
            |origin: &str| origin.strip_prefix("http://").or(origin.strip_prefix("https://")).is_some_and(is_local);
        // A web page can have its own name resolve to this machine.
        if !head.headers.contains_key(header::HOST)
            || !texts(header::HOST).all(is_local)
            || !texts(header::ORIGIN).all(is_local_page)
        {
            return Err((StatusCode::FORBIDDEN, "Host and Origin must name localhost".into()));
        }
        let rest = head.uri.path().strip_prefix(PATH).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let in_path = rest
            .ok_or((StatusCode::NOT_FOUND, format!("the gateway is at {PATH}")))?
            .trim_matches('/')
            .replace("%3D", "=");
        let in_header = texts(header::AUTHORIZATION).find_map(|value| {
            Some(value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?.1.trim())
        });
        let token = Some(in_path.as_str()).filter(|token| !token.is_empty()).or(in_header);
        let token = token.ok_or((
            StatusCode::UNAUTHORIZED,
            "give the run's token, as a bearer token or at the end of the path".into(),
        ))?;
        let hash = blake3::hash(token.as_bytes());
        if let Some((_, run)) = lock(&self.latest).as_ref().filter(|(known, run)| *known == hash && run.is_going()) {
            return Ok(Arc::clone(run));
        }
        match self.monitor.admit(token) {
            Ok((run, held)) if run.holds(&held) => Ok(Arc::clone(&lock(&self.latest).insert((hash, run)).1)),
            Ok(_) => Err((StatusCode::UNAUTHORIZED, "this token can only start a nested run".into())),
            Err(refusal) => Err((StatusCode::UNAUTHORIZED, refusal.verdict.reason)),
        }
    }
}
