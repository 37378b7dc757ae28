//! Takes the steps of a playbook on this machine.

use scabbard_core::Problem;
use scabbard_core::policy::Role;
use scabbard_runtime::organisation::Disabled;
use scabbard_runtime::{Event, Live, Past, Revocation, Revoking, Target};
use serde_json::json;

use super::review::{Done, Review};
use super::{Act, Playbook, Step};
use crate::Line;

/// Of the exposed runs, a review has the reports of so many.
const MOST_REPORTS: usize = 5;

pub struct Response<'a> {
    pub playbook: &'a Playbook,
    /// As `scabbard revoke` takes it.
    pub target: &'a str,
    /// The event that set it off, if no person did.
    pub cause: Option<&'a Event>,
    pub dry_run: bool,
    /// Every machine of a fleet gets this, so one that the target has not touched keeps quiet.
    pub is_for_all: bool,
}

/// A response under way.
struct Sitting<'a> {
    response: &'a Response<'a>,
    past: Past,
    live: Live,
    review: Review,
    /// What revoking the target would do, or why it cannot be.
    foreseen: Result<Revocation, Problem>,
}

impl<'a> Response<'a> {
    pub fn to(playbook: &'a Playbook, target: &'a str) -> Self {
        Self { playbook, target, cause: None, dry_run: false, is_for_all: false }
    }

    /// A step that fails does not keep the next from being taken.
    pub fn carry_out(&self) -> Result<Review, Problem> {
        let (past, live, mut how) = (Past::open()?, Live::open()?, Revoking::default());
        how.dry_run = true;
        let foreseen = past.revoke(&live, self.target, &how);
        if let Some(problem) = foreseen.as_ref().err().filter(|_| self.cause.is_none() && !self.is_for_all) {
            return Err(problem.clone());
        }
        let reached = foreseen.iter().flat_map(|it| &it.reach).flat_map(|reach| &reach.runs).map(|run| &run.id);
        let holders = foreseen.iter().flat_map(|it| &it.voided).map(|grant| &grant.run);
        let mut review = Review::new(self)?;
        for run in self.cause.map(|event| &event.run).into_iter().chain(holders).chain(reached) {
            review.runs.extend((!review.runs.contains(run)).then(|| run.clone()));
        }
        let is_quiet = self.is_for_all && review.runs.is_empty();
        let mut sitting = Sitting { response: self, past, live, review, foreseen };
        for step in self.playbook.steps.iter().filter(|step| !is_quiet || step.bars_the_future()) {
            let result = sitting.take(step);
            let (failed, text) = (result.is_err(), result.unwrap_or_else(|problem| problem.in_short()));
            sitting.review.steps.push(Done { act: step.act, text, failed, role: step.role() });
        }
        if !self.dry_run && !is_quiet {
            sitting.review.keep()?;
        }
        Ok(sitting.review)
    }
}

impl Sitting<'_> {
    /// Says what was done, or would be.
    fn take(&mut self, step: &Step) -> Result<String, Problem> {
        let Response { dry_run, target, cause, .. } = *self.response;
        let verb = |done, would| if dry_run { would } else { done };
        match step.act {
            Act::Notify | Act::Escalate => self.tell(step),
            Act::Stop => self.stop(),
            Act::Disable => {
                let called = cause.filter(|event| event.action == "tool.call").map(|event| event.resource.as_str());
                let named = match self.foreseen.iter().flat_map(|it| &it.reach).map(|reach| &reach.target).next() {
                    Some(Target::Secret(name)) => Some(Disabled::secret(name)),
                    Some(Target::Tool(name)) => {
                        Some(if name.ends_with('/') { format!("{name}*") } else { name.clone() })
                    }
                    _ => None,
                };
                match step.tool.as_deref().or(named.as_deref()).or(called).filter(|tool| Disabled::check(tool).is_ok())
                {
                    None => Ok("no tool or secret is involved".into()),
                    Some(tool) if dry_run => Ok(format!("would disable {tool}")),
                    Some(tool) => crate::disabling::set_tool(tool, true),
                }
            }
            Act::Revoke | Act::Repair if self.foreseen.is_err() && self.review.runs.is_empty() => {
                Ok(format!("this machine has no trace of {target}"))
            }
            Act::Revoke | Act::Repair => {
                let mut how = Revoking::default();
                (how.dry_run, how.repair) = (dry_run, step.act == Act::Repair);
                let done = self.past.revoke(&self.live, target, &how)?;
                let entries = done.reach.iter().flat_map(|reach| reach.entries()).count();
                let [undone, left] =
                    done.repaired.undone.iter().fold([0, 0], |[a, b], it| [a + it.done.len(), b + it.left.len()]);
                let files =
                    if how.repair { format!("; changes undone: {undone}, left: {left}") } else { String::new() };
                let first =
                    format!("{} {target}; entries quarantined: {entries}{files}", verb("revoked", "would revoke"));
                Ok([vec![first], done.withdrawn, done.repaired.notices].concat().join("; "))
            }
            Act::Review if dry_run => Ok("would write the review".into()),
            Act::Review => {
                let report = |run: &String| self.past.incident(Some(run)).map(|incident| incident.markdown());
                let reports = self.review.runs.iter().take(MOST_REPORTS).map(report).collect::<Result<_, _>>()?;
                self.review.reports = Some(reports);
                Ok(format!("wrote {}", self.review.path("md")?.display()))
            }
        }
    }

    fn stop(&self) -> Result<String, Problem> {
        let (reader, mut stopped) = (scabbard_runtime::ledger()?, Vec::new());
        let is_going = |run: &str| reader.run(run).is_ok_and(|it| it.state == scabbard_runtime::RunState::Running);
        for run in self.review.runs.iter().filter(|run| is_going(run)) {
            let result = if self.response.dry_run { Ok(run.clone()) } else { self.live.kill(Some(run)) };
            // It may have gone with the run around it.
            stopped.push(result.or_else(|problem| if is_going(run) { Err(problem) } else { Ok(run.clone()) })?);
        }
        Ok(match (stopped.is_empty(), self.response.dry_run) {
            (true, _) => "no exposed run is going".into(),
            (false, true) => format!("would stop {}", stopped.join(", ")),
            (false, false) => format!("stopped {}", stopped.join(", ")),
        })
    }

    /// The event is what reaches the console and the server.
    fn tell(&self, step: &Step) -> Result<String, Problem> {
        let (Review { id, playbook, target, runs, .. }, role) = (&self.review, step.role());
        let text = step.text.as_ref().unwrap_or(&self.response.playbook.about);
        let told = role.map_or_else(|| text.clone(), |role| format!("for the role {}: {text}", role.name()));
        if self.response.dry_run {
            return Ok(format!("would say: {told}"));
        }
        let event = Event {
            action: if role.is_some() { "playbook.escalate" } else { "playbook.notify" }.into(),
            resource: target.clone(),
            rule: Some(playbook.clone()),
            reason: Some(text.clone()),
            cause: self.response.cause.map(|event| event.id.clone()),
            arguments: vec![
                [("review".into(), id.clone())]
                    .into_iter()
                    .chain(role.map(|it| ("role".into(), it.name().into())))
                    .collect(),
            ],
            ..Event::default()
        };
        self.past.record(&format!("playbook {playbook}"), event)?;
        // Chat services obey markup in `text`, so that holds no word of a sandbox's.
        let message = json!({
            "v": 1, "playbook": playbook, "review": id, "target": target, "runs": runs, "role": role,
            "text": format!("Scabbard, playbook {playbook}: {told}"),
        });
        let post = |url: &String| Line::new(url, None)?.post("", "application/json", message.to_string());
        step.webhook.as_ref().map(post).transpose().map(|_| told)
    }
}

impl Step {
    fn role(&self) -> Option<Role> {
        (self.act == Act::Escalate).then(|| self.role.unwrap_or(Role::Responder))
    }

    /// Whether it matters on a machine where nothing has happened yet.
    fn bars_the_future(&self) -> bool {
        matches!(self.act, Act::Revoke | Act::Repair | Act::Disable)
    }
}
