//! Exports and metrics.

use scabbard_core::Problem;
use scabbard_team::export::{self, Format};

use super::Asking;
use crate::call::Source;
use crate::fleet;
use crate::http::{Answer, Failure, Reply, aside, content, stream};

impl Asking<'_> {
    pub(super) async fn export(self) -> Reply<Answer> {
        let format = match self.call.value("format").as_str() {
            "ocsf" => Format::Ocsf,
            "otlp" => Format::Otlp,
            _ => return Err(Failure::missing(Problem::new("there is no such format").hint("use ocsf or otlp"))),
        };
        let run = self.call.optional("run");
        if let Source::Fleet(fleet) = &self.call.app.source {
            return fleet::export::events(fleet, self.caller, format, run, self.call.parsed("after")?.unwrap_or(0))
                .await;
        }
        let runs = aside(move || export::chosen(run.as_deref()).map_err(Failure::missing)).await?;
        let (lines, answer) = stream();
        tokio::task::spawn_blocking(move || {
            let result =
                export::of_runs(&runs, format, "", &mut |line| lines.blocking_send(Ok(format!("{line}\n"))).is_ok());
            result.unwrap_or_else(|problem| drop(lines.blocking_send(Err(problem.into()))));
        });
        Ok(answer)
    }

    pub(super) async fn metrics(self) -> Reply<Answer> {
        let text = match &self.call.app.source {
            Source::Local(_) => aside(|| Ok(export::metrics()?)).await?,
            Source::Fleet(fleet) => fleet::export::metrics(&mut fleet.read(self.caller).await?).await?,
        };
        Ok(content("text/plain; version=0.0.4; charset=utf-8", text))
    }
}
