//! The guardrails as the MCP gateway calls them.

use std::sync::OnceLock;

use futures_util::future::BoxFuture;
use scabbard_mcp::{Screen, Withheld};
use scabbard_monitor::Monitor;

use super::{Guards, Stopped};

impl Screen for Guards {
    fn screen<'a>(
        &'a self,
        run: &'a Monitor,
        source: &'a str,
        json: String,
    ) -> BoxFuture<'a, Result<String, Withheld>> {
        Box::pin(async move {
            let unwritten = OnceLock::new();
            let record = |event| drop(run.record(event).map_err(|problem| unwritten.set(problem)));
            match self.screen_json(json, source, None, &record).await {
                Ok(json) => unwritten.into_inner().map_or(Ok(json), |problem| Err(problem.into())),
                Err(Stopped::Halt(problem)) => Err(Withheld { problem, halts: true }),
                Err(Stopped::Flagged(problem) | Stopped::Failed(problem)) => Err(problem.into()),
            }
        })
    }
}
