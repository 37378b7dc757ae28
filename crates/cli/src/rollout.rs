//! `scabbard rollout`, and the list of what is revoked.

use scabbard_core::text::printable;
use scabbard_runtime::{Ban, Problem, Steering, Version};
use serde_json::json;

use crate::arguments::{Rollout, Steer};
use crate::printer::{self, count};
use crate::{admission, control};

pub(crate) fn execute(Rollout { steer, json }: Rollout) -> Result<u8, Problem> {
    let supply = admission::open()?;
    let (named, steering) = match steer {
        None => {
            list(
                &supply.versions()?,
                json,
                "nothing was admitted here; `scabbard skill add` and `scabbard mcp add` do that",
            );
            return Ok(0);
        }
        Some(Steer::Start { named, share }) => (named, Steering::Start(share)),
        Some(Steer::Hold(named)) => (named, Steering::Hold),
        Some(Steer::Promote(named)) => (named, Steering::Promote),
        Some(Steer::Back(named)) => (named, Steering::Back),
    };
    printer::notice(&supply.steer(&named.name, named.user, &steering)?);
    Ok(0)
}

pub(crate) fn list(versions: &[Version], as_json: bool, nothing: &str) {
    let title = |it: &Version| {
        let hash = || format!("{:.12}", it.hash.trim_start_matches("sha256:"));
        printable(&format!("{} {}", it.name, it.version.clone().unwrap_or_else(hash))).into_owned()
    };
    let width = versions.iter().map(|it| title(it).chars().count()).max().unwrap_or(0).min(48);
    let line = |it: &Version| {
        let (kind, about) = (it.kind.to_string(), printable(&about(it).join("; ")).into_owned());
        printer::data(format!("{kind:6}  {:width$}  {:7}  {:11}  {about}", title(it), it.scope, it.state).trim_end())
    };
    control::list(versions, as_json, |it| json!(it), line, nothing);
}

pub(crate) fn list_revocations(as_json: bool) -> Result<u8, Problem> {
    let fields = |ban: &Ban| json!({"id": ban.id(), "by": ban.by, "reason": ban.reason, "names": ban.within});
    let line = |ban: &Ban| printer::data(printable(&format!("{}  {ban}", ban.id())));
    control::list(&admission::open()?.revocations()?, as_json, fields, line, "no skill, server or key is revoked");
    Ok(0)
}

pub(crate) fn lift(id: &str) -> Result<u8, Problem> {
    admission::open()?.lift(id)?;
    printer::notice(&format!("{id} is no longer revoked; what was quarantined waits in `scabbard memory review`"));
    Ok(0)
}

fn about(version: &Version) -> Vec<String> {
    let (tally, mut parts) = (&version.tally, Vec::new());
    parts.extend(version.share.map(|share| format!("for {share}% of runs")));
    parts.extend(version.clean_runs_needed.map(|needed| format!("{} of {needed} clean", tally.clean)));
    if tally.runs > 0 {
        let (runs, refused, failed) = (count(tally.runs, "run"), tally.runs_with_refusals, tally.runs_with_errors);
        parts.push(format!("{runs}, {refused} with refusals, {failed} with errors"));
    }
    let is_untold = |what: &&String| version.reason.as_ref().is_none_or(|reason| !reason.ends_with(*what));
    parts.extend(tally.reach.iter().filter(is_untold).map(|what| format!("it {what}")));
    parts.extend(version.reason.clone());
    parts.extend(version.publisher.iter().map(|publisher| format!("signed by {publisher}")));
    parts.extend((version.findings > 0).then(|| count(version.findings as u64, "finding")));
    parts.extend(version.source.clone().filter(|_| ["pinned", "withheld"].contains(&version.state)));
    parts
}
