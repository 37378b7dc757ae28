//! One exchange of orders and replies with a host, and what lasts no longer than that: a call, or a run within the run.

use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::label::Label;
use scabbard_core::tool::Contract;
use scabbard_monitor::{Outcome, Permit};

use super::host::Host;
use super::line::Way;
use super::order::{Order, Reply};
use super::{Error, Refused};

pub(super) struct Exchange {
    host: Host,
    call: Option<(Permit, Arc<Contract>)>,
    pub branch: Option<Host>,
}

impl Exchange {
    pub(super) fn with(host: Host) -> Self {
        Self { host, call: None, branch: None }
    }

    pub(super) async fn serve(&mut self, order: Order) -> Result<Reply, Error> {
        let (host @ Host { monitor, toolbox, .. }, done) = (&self.host, |()| Reply::Done);
        let is_decided = matches!(order, Order::Call { .. } | Order::Returned { .. } | Order::Unmade | Order::End(_));
        if !is_decided && !matches!(order, Order::Labels | Order::Observed | Order::Vouch(_)) && !monitor.is_going() {
            return Err(super::has_ended());
        }
        Ok(match order {
            Order::Call { .. } | Order::Branch(_) if self.call.is_some() || self.branch.is_some() => {
                return Err(Problem::new("this line is in use").into());
            }
            Order::Call { tool, arguments, asks, basis } => {
                let (permit, contract) = host.call(&tool, arguments, asks, basis).await?;
                let lines = vec![permit.event().into()];
                self.call = Some((permit, contract));
                Reply::Lines(lines)
            }
            Order::Returned { text, is_error } => {
                let (permit, contract) = self.call.take().ok_or_else(|| Problem::new("the call has ended already"))?;
                conclude(&permit, &contract, Some(&text), is_error);
                host.keep_labels()?;
                Reply::Is(contract.labels().has(Label::Untrusted))
            }
            Order::Unmade => {
                let outcome = Outcome { failure: Some("the call was not made".into()), ..Outcome::default() };
                if let Some((permit, _)) = self.call.take() {
                    permit.report(outcome);
                }
                Reply::Done
            }
            Order::Branch(branch) => {
                let Host { monitor, .. } = self.branch.insert(host.branch(*branch)?);
                Reply::Branched { run: monitor.run().into(), token: monitor.token()? }
            }
            Order::End(status) => self.end(Some(status), None).map(done)?,
            Order::Hear(text) => host.hear(&text).map(done)?,
            Order::Read(source) => {
                // A source is shown in prompts, so the words of a sandbox do not become one.
                let source =
                    if host.is_inside() { format!("an input of the nested run {}", monitor.run()) } else { source };
                monitor.label(Label::Untrusted, &source);
                host.keep_labels().map(done)?
            }
            Order::Converse(ids) => host.converse(&ids).map(done)?,
            Order::IsScreened => Reply::Is(!host.screen()?.is_idle()),
            Order::Screen(json) => {
                let (way, source) = (Way::Own(host.clone()), format!("an input of the nested run {}", monitor.run()));
                Reply::Lines(vec![host.screen()?.check_own(&way, json, &source).await?])
            }
            Order::Labels => {
                monitor.drain();
                Reply::Lines(monitor.labels().names())
            }
            Order::Plan(next) => Reply::Lines(host.plan(next).await?),
            Order::Describe(tools) => {
                Reply::Described(tools.iter().map(|tool| host.describe(tool)).collect::<Result<_, _>>()?)
            }
            Order::Offer(tools) => Reply::Offered(tools.iter().map(|tool| host.offer(tool)).collect::<Result<_, _>>()?),
            Order::Instruct(words) => {
                let is_own = monitor.is_unswayed(&words);
                is_own.then(|| host.hear(&words)).transpose().map(|_| Reply::Is(is_own))?
            }
            Order::Remember(wish) => Reply::Lines(vec![toolbox.keep(monitor, &wish)?]),
            Order::Recall(query, most) => {
                let records = toolbox.look_up(monitor, &query, most)?;
                host.keep_labels().map(|()| Reply::Recalled(records))?
            }
            Order::Record(event) if ["agent.", "guard.", "model."].iter().any(|own| event.action.starts_with(own)) => {
                monitor.record(super::screen::only_a_guards(*event)).map(drop).map(done)?
            }
            Order::Record(_) => {
                return Err(Problem::new("a program records only what its guardrails and agents did").into());
            }
            Order::Halt => {
                monitor.kill("a guardrail");
                Reply::Done
            }
            Order::Vouch(links) => {
                let vouched = links.into_iter().filter(|link| host.vouches(link));
                Reply::Vouched(monitor.labels().has(Label::Untrusted).then(|| vouched.collect()))
            }
            Order::Observed => {
                let groups = monitor.refusals().1.groups.into_iter().filter(|_| !host.is_inside());
                Reply::Observed(groups.map(|(it, _)| Refused::of(&it, it.told_as("would have blocked"))).collect())
            }
        })
    }

    pub(super) fn end(&mut self, status: Option<u8>, reason: Option<&str>) -> Result<(), Problem> {
        let Some(Host { monitor, .. }) = self.branch.take() else { return Ok(()) };
        monitor.end_conversation();
        monitor.finish(status, reason)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        // The tool may have brought its input all the same.
        if let Some((permit, contract)) = self.call.take() {
            conclude(&permit, &contract, None, true);
            let _ = self.host.keep_labels();
        }
        let _ = self.end(None, Some("it broke off"));
    }
}

fn conclude(permit: &Permit, contract: &Contract, text: Option<&str>, is_error: bool) {
    let failure = is_error.then(|| if text.is_some() { "the tool failed" } else { "the call was given up" }.into());
    let output_hash = text.map(|text| format!("blake3:{}", blake3::hash(text.as_bytes())));
    permit.report(Outcome { status: None, output_size: text.map_or(0, str::len) as u64, output_hash, failure });
    permit.returned(contract, text, is_error, false);
}
