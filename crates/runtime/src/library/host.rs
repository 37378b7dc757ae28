//! The monitor's side of a program's run. The orders may come from inside a sandbox, and are then hostile.

use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::action::Action;
use scabbard_core::host::{HostPattern, WebUrl};
use scabbard_core::label::Label;
use scabbard_core::plan::{Plan, Step};
use scabbard_core::policy::{Layer, Policy};
use scabbard_core::tool::{Bounds, Contract};
use scabbard_monitor::{Monitor, Outcome, Permit, Resumed, RunStart, Unpermitted, mark};
use scabbard_sandbox::files::trace;
use serde_json::Value;

use super::order::{Branch, Order, Reply};
use super::tool::Contracts;
use super::{Asks, Error, Refused, Tool};
use crate::config::parse_grant;
use crate::run::Launches;
use crate::tools::Toolbox;

/// In MiB.
pub(super) const LARGEST_TEXT: usize = 64;

#[derive(Clone)]
pub(crate) struct Host {
    pub(super) monitor: Arc<Monitor>,
    toolbox: Arc<Toolbox>,
    contracts: Arc<Contracts>,
    listed: Arc<[HostPattern]>,
    standing: Standing,
}

/// Whose words the program's are.
#[derive(Clone)]
enum Standing {
    /// It is the user's own program.
    Own,
    /// It lies in the sandbox of this run, so its words count as those that a hook reports.
    Inside(Arc<Monitor>),
    /// A run has delegated to it.
    Child { is_inside: bool },
}

/// One exchange with a host, and what lasts no longer than that.
pub(super) struct Exchange {
    host: Host,
    call: Option<(Permit, Arc<Contract>)>,
    pub branch: Option<Host>,
}

impl Host {
    pub(super) fn own(
        monitor: &Arc<Monitor>,
        toolbox: &Arc<Toolbox>,
        manifests: &[(String, String)],
    ) -> Result<Self, Problem> {
        Self::new(monitor, toolbox, Contracts::new(manifests, false, &[])?, Standing::Own)
    }

    /// For a program in the sandbox of `monitor`. It can only start a run of its own.
    pub(super) fn inside(monitor: &Arc<Monitor>, toolbox: &Arc<Toolbox>) -> Result<Self, Problem> {
        Self::new(monitor, toolbox, Contracts::new(&[], true, &[])?, Standing::Inside(Arc::clone(monitor)))
    }

    pub(super) fn exchange(&self) -> Exchange {
        Exchange { host: self.clone(), call: None, branch: None }
    }

    fn new(
        monitor: &Arc<Monitor>,
        toolbox: &Arc<Toolbox>,
        contracts: Contracts,
        standing: Standing,
    ) -> Result<Self, Problem> {
        for manifest in &contracts.manifests {
            manifest
                .capability_grant
                .iter()
                .try_for_each(|grant| monitor.allow_server(&manifest.server.name, grant))?;
        }
        let (monitor, toolbox, listed) = (Arc::clone(monitor), Arc::clone(toolbox), toolbox.listed().into());
        Ok(Self { monitor, toolbox, contracts: contracts.into(), listed, standing })
    }

    fn is_inside(&self) -> bool {
        matches!(self.standing, Standing::Inside(_) | Standing::Child { is_inside: true })
    }

    async fn call(
        &self,
        tool: &Tool,
        arguments: Result<String, String>,
        asks: Asks,
    ) -> Result<(Permit, Arc<Contract>), Error> {
        if !self.monitor.is_going() {
            return Err(self
                .monitor
                .refuse_call(tool.name(), "revoked-token", "the run has ended", "start a new one")
                .into());
        }
        let contract = self.contracts.of(tool).map_err(|problem| self.reject(tool.name(), &problem.in_short()))?;
        let action = arguments.and_then(|text| self.action(&contract, &text));
        let action = action.map_err(|why| self.reject(&contract.name(), &why))?;
        let pause = match asks {
            // No sandbox can speak for a person.
            Asks::Resume(Resumed { is_yes: false, .. }) if self.is_inside() => {
                return Err(self
                    .monitor
                    .refuse_call(&contract.name(), "declined", "the program declined it", "ask the user")
                    .into());
            }
            Asks::Pause if !self.is_inside() => Some(None),
            Asks::Resume(resumed) if !self.is_inside() => Some(Some(resumed)),
            _ => None,
        };
        let permit = match pause.map(|resumed| self.monitor.decide_or_pause(action.clone(), resumed)) {
            None => self.monitor.decide_call(action).await?,
            Some(Ok(permit)) => permit,
            Some(Err(Unpermitted::Refused(refusal))) => return Err(refusal.into()),
            // The program may now end without a word.
            Some(Err(Unpermitted::Paused(ask))) => return self.keep_labels().and(Err(Error::Paused(ask))),
        };
        Ok((permit, contract))
    }

    fn action(&self, contract: &Contract, text: &str) -> Result<Action, String> {
        if text.len() > LARGEST_TEXT << 20 {
            return Err(format!("they are larger than the limit of {LARGEST_TEXT} MiB"));
        }
        scabbard_core::json::check(text)?;
        let arguments = serde_json::from_str(text).map_err(|_| "they are not named")?;
        let Launches { user, place, .. } = &*self.toolbox.launches();
        let root = |named: &str| trace(&user.resolve(named.as_ref(), &place.workspace)).end;
        let path = |named: &str| {
            trace(&user.resolve(named.strip_prefix("file://").unwrap_or(named).as_ref(), &place.folder)).end
        };
        Ok(contract.action(
            &arguments,
            text,
            &Bounds { permissions: None, listed: &self.listed, root: &root, path: &path },
        ))
    }

    fn reject(&self, tool: &str, why: &str) -> Error {
        let remedy = "pass text, numbers, lists and tables of those";
        self.monitor.refuse_call(tool, "bad-arguments", "its arguments cannot be judged", remedy);
        Error::BadArguments(
            Problem::new(format!("the arguments of {tool:.200} cannot be judged: {why:.300}")).hint(remedy),
        )
    }

    fn branch(&self, branch: Branch) -> Result<Self, Problem> {
        let Branch { name: command, task, rules, plan, scope, untrusted, autonomy, lifetime, manifests } = branch;
        let layers =
            Vec::from_iter(rules.into_iter().map(|text| Layer { name: "policy".into(), text, trusted: false }));
        let scope =
            scope.map(|all| all.iter().map(|text| text.parse()).collect::<Result<_, _>>().map(Step::of)).transpose()?;
        let (policy, autonomy) = (Policy::new(&layers)?, autonomy.unwrap_or(u8::MAX).max(1));
        let contracts = manifests.map(|all| Contracts::new(&all, true, &self.toolbox.server_names())).transpose()?;
        let start = RunStart { command, agent: None, task, policy, plan, autonomy, lifetime, max_upload: None };
        let monitor = self.monitor.branch(scope.as_ref(), start)?;
        untrusted.then(|| monitor.label(Label::Untrusted, &format!("an input of the nested run {}", monitor.run())));
        match contracts {
            Some(contracts) => Self::new(&monitor, &self.toolbox, contracts, self.standing.clone()),
            None => Ok(Self { monitor, standing: Standing::Child { is_inside: self.is_inside() }, ..self.clone() }),
        }
    }

    fn hear(&self, text: &str) -> Result<(), Problem> {
        match &self.standing {
            Standing::Own => {
                self.monitor.hear(text);
                self.monitor.prompted(text)
            }
            Standing::Inside(enclosing) => enclosing.prompted(text),
            Standing::Child { .. } => self.monitor.prompted(text),
        }
    }

    async fn plan(&self, next: Option<Vec<String>>) -> Result<Vec<String>, Error> {
        let (planner, launches) = (self.monitor.planner(), self.toolbox.launches());
        let Some(lines) = next else { return Ok(planner.plan().0.iter().map(ToString::to_string).collect()) };
        // `pr` stands for what the project's remote is, which a sandbox can change.
        let steps =
            |line: &String| if self.is_inside() { Ok(vec![line.parse()?]) } else { parse_grant(line, &launches.place) };
        let steps = lines.iter().map(steps).collect::<Result<Vec<_>, Problem>>()?;
        Ok(planner.propose(Plan(steps.concat())).await?)
    }

    /// A tool as a model is told of it, to draft a plan.
    fn describe(&self, tool: &Tool) -> Result<Value, Problem> {
        let contract = self.contracts.of(tool)?;
        let (name, side_effects) = (contract.name(), contract.side_effects(&Default::default()));
        Ok(serde_json::json!({"name": name, "side_effects": side_effects, "parameters": contract.parameters()}))
    }

    fn vouches(&self, link: &str) -> bool {
        let is_listed =
            WebUrl::parse(link).is_some_and(|url| self.listed.iter().any(|hosts| hosts.matches(&url.endpoint)));
        is_listed || self.monitor.vouches_for_link(link)
    }

    fn keep_labels(&self) -> Result<(), Error> {
        Ok(self.monitor.keep_conversations()?)
    }
}

impl Exchange {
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
            Order::Call { tool, arguments, asks } => {
                let (permit, contract) = host.call(&tool, arguments, asks).await?;
                let lines = vec![permit.event().into()];
                self.call = Some((permit, contract));
                Reply::Lines(lines)
            }
            Order::Returned { text, is_error } => {
                let (permit, contract) = self.call.take().ok_or_else(|| Problem::new("the call has ended already"))?;
                conclude(&permit, &contract, Some(&text), is_error);
                host.keep_labels()?;
                Reply::Labelled(contract.labels().has(Label::Untrusted))
            }
            Order::Unmade => {
                let outcome = Outcome { failure: Some("the call was not made".into()), ..Outcome::default() };
                done(self.call.take().map(|(permit, _)| permit.report(outcome)).unwrap_or_default())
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
            Order::Converse(id) => monitor.converse(vec![mark(&format!("a program's {id}"))]).map(done)?,
            Order::Labels => {
                monitor.drain();
                Reply::Lines(monitor.labels().names())
            }
            Order::Plan(next) => Reply::Lines(host.plan(next).await?),
            Order::Describe(tools) => {
                Reply::Described(tools.iter().map(|tool| host.describe(tool)).collect::<Result<_, _>>()?)
            }
            Order::Remember(wish) => Reply::Lines(vec![toolbox.keep(monitor, &wish)?]),
            Order::Recall(query, most) => {
                let records = toolbox.look_up(monitor, &query, most)?;
                host.keep_labels().map(|()| Reply::Recalled(records))?
            }
            Order::Record(event) if ["guard.", "model."].iter().any(|own| event.action.starts_with(own)) => {
                monitor.record(super::screen::only_a_guards(*event)).map(drop).map(done)?
            }
            Order::Record(_) => return Err(Problem::new("a program records only what its guardrails did").into()),
            Order::Halt => done(monitor.kill("a guardrail")),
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
