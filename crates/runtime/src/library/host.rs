//! The monitor's side of a program's run. The orders may come from inside a sandbox, and are then hostile.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use scabbard_core::Problem;
use scabbard_core::action::Action;
use scabbard_core::host::{HostPattern, WebUrl};
use scabbard_core::label::Label;
use scabbard_core::plan::{Plan, Step};
use scabbard_core::policy::{Layer, Policy};
use scabbard_core::tool::{Basis, Bounds, Contract};
use scabbard_monitor::{Monitor, Permit, Refusal, Resumed, RunStart, Unpermitted, mark};
use scabbard_sandbox::files::trace;
use serde_json::Value;

use super::order::Branch;
use super::screen::Screen;
use super::tool::Contracts;
use super::{Asks, Error, Tool};
use crate::config::parse_grant;
use crate::launch::Launches;
use crate::tools::Toolbox;

/// In MiB.
pub(super) const LARGEST_TEXT: usize = 64;
const MOST_FOLLOWED: usize = 4;

#[derive(Clone)]
pub(crate) struct Host {
    pub(super) monitor: Arc<Monitor>,
    pub(super) toolbox: Arc<Toolbox>,
    contracts: Arc<Contracts>,
    listed: Arc<[HostPattern]>,
    standing: Standing,
    /// The marks of the latest conversations, which another run may be carrying on meanwhile.
    conversations: Arc<Mutex<Vec<String>>>,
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
        Ok(Self { monitor, toolbox, contracts: contracts.into(), listed, standing, conversations: Arc::default() })
    }

    pub(super) fn is_inside(&self) -> bool {
        matches!(self.standing, Standing::Inside(_) | Standing::Child { is_inside: true })
    }

    pub(super) async fn call(
        &self,
        tool: &Tool,
        arguments: Result<String, String>,
        asks: Asks,
        basis: Option<Basis>,
    ) -> Result<(Permit, Arc<Contract>), Error> {
        let ended = || self.monitor.refuse_call(tool.name(), "revoked-token", "the run has ended", "start a new one");
        if !self.monitor.is_going() {
            return Err(ended().into());
        }
        let marks = self.conversations().clone();
        self.monitor.catch_up(&marks)?;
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
        let explain = |mut refusal: Box<Refusal>| {
            if refusal.verdict.rule == "outside-token" && matches!(self.standing, Standing::Child { .. }) {
                refusal.verdict.remedy = Some("name the tool among the child's `tools`".into());
            }
            if refusal.event.is_none() && !self.monitor.is_going() { ended() } else { refusal }
        };
        let basis = basis.map(|basis| Basis { only_narrows: basis.only_narrows || self.is_inside(), ..basis });
        let action_for = |other: &_| self.action(&contract, &serde_json::json!(other).to_string()).ok();
        let add = |action: &mut _| basis.iter().for_each(|basis| basis.apply(action, action_for));
        let permit = match pause.map(|resumed| self.monitor.decide_or_pause(action.clone(), resumed)) {
            None => self.monitor.decide_call_with(action, add).await.map_err(explain)?,
            Some(Ok(permit)) => permit,
            Some(Err(Unpermitted::Refused(refusal))) => return Err(explain(refusal).into()),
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

    pub(super) fn branch(&self, branch: Branch) -> Result<Self, Problem> {
        let Branch { name: command, task, rules, plan, scope, untrusted, autonomy, lifetime, manifests } = branch;
        let layers = Vec::from_iter(rules.into_iter().map(|text| Layer::new("policy", text, false)));
        let scope =
            scope.map(|all| all.iter().map(|text| text.parse()).collect::<Result<_, _>>().map(Step::of)).transpose()?;
        let (policy, autonomy) = (Policy::new(&layers)?, autonomy.unwrap_or(u8::MAX).max(1));
        let contracts = manifests
            .map(|all| {
                Contracts::new(&all, true, &Vec::from_iter(self.toolbox.settings.servers.keys().map(String::as_str)))
            })
            .transpose()?;
        let start = RunStart { command, agent: None, task, policy, plan, autonomy, lifetime, max_upload: None };
        let monitor = self.monitor.branch(scope.as_ref(), start)?;
        untrusted.then(|| monitor.label(Label::Untrusted, &format!("an input of the nested run {}", monitor.run())));
        match contracts {
            Some(contracts) => Self::new(&monitor, &self.toolbox, contracts, self.standing.clone()),
            None => Ok(Self { monitor, standing: Standing::Child { is_inside: self.is_inside() }, ..self.clone() }),
        }
    }

    pub(super) fn hear(&self, text: &str) -> Result<(), Problem> {
        match &self.standing {
            Standing::Own => {
                self.monitor.hear(text);
                self.monitor.prompted(text)
            }
            Standing::Inside(enclosing) => enclosing.prompted(text),
            Standing::Child { .. } => self.monitor.prompted(text),
        }
    }

    pub(super) async fn plan(&self, next: Option<Vec<String>>) -> Result<Vec<String>, Error> {
        let (planner, launches) = (self.monitor.planner(), self.toolbox.launches());
        let Some(lines) = next else { return Ok(planner.plan().0.iter().map(ToString::to_string).collect()) };
        // `pr` stands for what the project's remote is, which a sandbox can change.
        let steps =
            |line: &String| if self.is_inside() { Ok(vec![line.parse()?]) } else { parse_grant(line, &launches.place) };
        let steps = lines.iter().map(steps).collect::<Result<Vec<_>, Problem>>()?;
        Ok(planner.propose(Plan(steps.concat())).await?)
    }

    /// A tool as a model is told of it, to draft a plan.
    pub(super) fn describe(&self, tool: &Tool) -> Result<Value, Problem> {
        let contract = self.contracts.of(tool)?;
        let (name, side_effects) = (contract.name(), contract.side_effects(&Default::default()));
        Ok(serde_json::json!({"name": name, "side_effects": side_effects, "parameters": contract.parameters()}))
    }

    pub(super) fn offer(&self, tool: &Tool) -> Result<scabbard_agent::Tool, Problem> {
        Ok(scabbard_agent::Tool::new(tool.name(), &*self.contracts.of(tool)?))
    }

    pub(super) fn vouches(&self, link: &str) -> bool {
        let is_listed =
            WebUrl::parse(link).is_some_and(|url| self.listed.iter().any(|hosts| hosts.matches(&url.endpoint)));
        is_listed || self.monitor.vouches_for_link(link)
    }

    pub(super) fn converse(&self, ids: &[String]) -> Result<(), Problem> {
        let marks = Vec::from_iter(ids.iter().map(|id| mark(&format!("a program's {id}"))));
        if let Some(last) = marks.last() {
            let mut latest = self.conversations();
            latest.retain(|known| known != last);
            latest.truncate(MOST_FOLLOWED - 1);
            latest.insert(0, last.clone());
        }
        self.monitor.catch_up(marks.last().cloned().as_slice()).and_then(|()| self.monitor.converse(marks))
    }

    fn conversations(&self) -> MutexGuard<'_, Vec<String>> {
        self.conversations.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The guardrails of the run that has the monitor.
    pub(super) fn screen(&self) -> Result<Screen, Problem> {
        let Launches { user, place, .. } = &*self.toolbox.launches();
        Screen::new(&self.toolbox.settings, user, place, None)
    }

    pub(super) fn keep_labels(&self) -> Result<(), Error> {
        Ok(self.monitor.keep_conversations()?)
    }
}
