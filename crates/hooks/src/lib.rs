//! The hook gate: it hears what an agent is about to do with its own tools, and has the monitor decide that.
//!
//! Any code in the agent's reach can forge a report or keep one back. So a report can only add to what the other gates
//! enforce, and all in it is hostile.

mod actions;
mod calls;
mod client;
mod commands;
mod disk;
#[cfg(test)]
mod fuzz;
mod helpers;
mod report;
mod silence;
mod wiring;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::BoxFuture;
use scabbard_core::Problem;
use scabbard_core::action::Fact;
use scabbard_core::label::Label;
use scabbard_core::listing::Listing;
use scabbard_core::policy::Decision;
use scabbard_monitor::{Monitor, Permit, Refusal, mark};
use serde_json::{Map, Value};

use crate::calls::Calls;
pub use crate::client::{Client, Moment};
use crate::helpers::Helpers;
pub use crate::report::LARGEST;
use crate::report::Report;
use crate::silence::Silence;
pub use crate::wiring::{Hookup, Item, Spot, WIRED, Wiring};

/// The hooks of one tree of runs.
pub struct Gate {
    ground: Ground,
    site: Box<dyn Site>,
    calls: Mutex<Calls>,
    helpers: Mutex<Helpers>,
    silence: Mutex<Silence>,
    /// Without a sandbox, the conversations that have not said that they are over.
    conversations: Mutex<BTreeSet<String>>,
}

/// Where the agent works.
pub struct Ground {
    pub workspace: PathBuf,
    pub home: PathBuf,
    /// The folders that the agent sees as the supervisor does. Without a sandbox, that is all of them.
    pub shared: Option<Vec<PathBuf>>,
    pub listing: Listing,
}

/// What the gate needs from its neighbours.
pub trait Site: Send + Sync {
    /// Takes a checkpoint if files have changed. `cause` is the decision on the call that changed them. It blocks.
    fn step(&self, cause: Option<&str>) -> Result<(), Problem>;
    /// What is to be said of a write to `path`.
    fn facts_of(&self, path: &Path) -> Vec<Fact>;
    /// If the MCP gateway of `run` offers a tool that `fits`, decides on a call of it for `caller`, and returns the event.
    fn foresee<'a>(
        &'a self,
        runs: (&'a Monitor, &'a Arc<Monitor>),
        fits: &'a (dyn Fn(&str) -> bool + Sync),
        arguments: &'a Map<String, Value>,
    ) -> BoxFuture<'a, Option<Result<String, Box<Refusal>>>>;
    /// The permit with this event, if the call has not come to the gateway.
    fn withdraw(&self, event: &str) -> Option<Permit>;
    /// Whether `server` is what clients call the gateway, and `run` has a client of it.
    fn is_gateway(&self, run: &Monitor, server: &str) -> bool;
}

/// What goes back to a client.
#[derive(Default)]
pub struct Reply {
    /// For its standard output. If it is empty, the client goes on as it would have.
    pub text: String,
    /// The client's last conversation has ended.
    pub is_last: bool,
}

impl Gate {
    /// `expected` is the client of the outermost run, whose silence is noticed.
    pub fn new(
        ground: Ground,
        site: impl Site + 'static,
        run: &Arc<Monitor>,
        expected: Option<&'static Client>,
    ) -> Arc<Self> {
        let (calls, helpers, silence, conversations) = Default::default();
        let this = Arc::new(Self { ground, site: Box::new(site), calls, helpers, silence, conversations });
        if let Some(client) = expected {
            let (gate, monitor) = (Arc::downgrade(&this), Arc::downgrade(run));
            run.look_on(move |returned| {
                let is_news = gate.upgrade().is_some_and(|gate| lock(&gate.silence).saw(client, returned));
                monitor.upgrade().filter(|_| is_news).inspect(|run| run.note("hook.silent", &client.name, None));
            });
        }
        this
    }

    /// Answers one report of a hook in `run`. `notices` are shown to the user if this is a moment for that. An error must
    /// end in a refusal.
    pub async fn hear(
        self: &Arc<Self>,
        run: &Arc<Monitor>,
        client: &'static Client,
        payload: Vec<u8>,
        notices: impl FnOnce() -> Vec<String>,
    ) -> Result<Reply, Problem> {
        lock(&self.silence).hear();
        // Reading a line and taking a checkpoint can both be slow, and a panic in either must reach the client.
        let (gate, base) = (Arc::clone(self), Arc::clone(run));
        let prepare = move || {
            let report = Report::parse(client, &payload)?;
            gate.converse(&base, &report)?;
            let reading = (report.moment == Moment::Before).then(|| gate.read(client, &report));
            match report.moment {
                Moment::After => gate.after(&base, client, &report)?,
                Moment::Other => {}
                _ => gate.step(client, &report, None)?,
            }
            Ok::<_, Problem>((report, reading))
        };
        let (report, reading) = tokio::task::spawn_blocking(prepare)
            .await
            .map_err(|_| Problem::new("the supervisor failed on this report"))??;
        let mut reply = Reply::default();
        match (report.moment, reading) {
            (_, Some(reading)) => {
                let decided = self.before(run, client, &report, reading).await;
                self.converse(run, &report)?;
                reply.text = decided.err().map(|refusal| client.denial(&self.tell(run, *refusal))).unwrap_or_default();
            }
            (Moment::Prompt, _) if report.is_foreign => {
                run.label(Label::Untrusted, "a message from somebody who is not the owner");
                self.converse(run, &report)?;
            }
            (Moment::Prompt, _) => client.typed(&report).map_or(Ok(()), |text| run.prompted(text))?,
            (Moment::HelperStart, _) => drop(lock(&self.helpers).caller(run, client, &report)),
            (Moment::HelperEnd, _) => lock(&self.helpers).end(run, report.helper.as_deref().unwrap_or_default()),
            (Moment::TurnEnd, _) => lock(&self.helpers).end_unnamed(run),
            (Moment::End, _) => {
                run.end_conversation();
                let mut conversations = lock(&self.conversations);
                conversations.retain(|id| Some(id) != report.session.as_ref());
                reply.is_last = conversations.is_empty();
            }
            _ => {}
        }
        if matches!(report.moment, Moment::Start | Moment::Prompt | Moment::TurnEnd) {
            reply.text =
                Some(notices()).filter(|all| !all.is_empty()).map(|all| Client::notice(&all)).unwrap_or_default();
        }
        Ok(reply)
    }

    /// What the user should know at the end.
    pub fn finish(&self) -> Option<String> {
        lock(&self.silence).notice()
    }

    fn is_sandboxed(&self) -> bool {
        self.ground.shared.is_some()
    }

    /// Without a sandbox no request to the model is seen, so the reports tie the labels to their conversation.
    fn converse(&self, run: &Monitor, report: &Report) -> Result<(), Problem> {
        const MOST: usize = 1024;
        let Some(session) = report.session.as_ref().filter(|_| !self.is_sandboxed()) else { return Ok(()) };
        let mut conversations = lock(&self.conversations);
        let has_room = conversations.len() < MOST;
        conversations.extend(has_room.then(|| session.clone()));
        drop(conversations);
        run.converse(vec![mark(session)])
    }

    /// A run without a sandbox has no command line to add a flag to.
    fn tell(&self, run: &Monitor, mut refusal: Refusal) -> String {
        const WIDEN: &str = "have a person run this in another terminal, and then try again: scabbard widen";
        const WAIT: &str = "to be asked, a person sets `ask = \"wait\"` under `[approvals]` in their scabbard.toml";
        const RESTART: &str = "a person restarts the agent and begins a new conversation";
        // No grant lifts these, and labels last as long as the supervisor.
        const LASTING: [&str; 4] =
            ["unlisted-with-secret", "secret-and-untrusted", "call-with-secret", "command-with-secret"];
        let is_unasked = refusal.verdict.decision == Decision::Ask && !run.may_ask();
        if !self.is_sandboxed() {
            let restart = LASTING.contains(&&*refusal.verdict.rule).then(|| RESTART.to_owned());
            refusal.verdict.remedy = match restart.or(refusal.verdict.remedy) {
                Some(flags) if ["--allow ", "--grant "].iter().any(|flag| flags.starts_with(flag)) => {
                    Some(format!("{WIDEN} {} {flags}", run.run()))
                }
                Some(words) if is_unasked && !words.contains("--") => Some(format!("{words}; {WAIT}")),
                _ if is_unasked => Some(WAIT.into()),
                other => other,
            };
        }
        refusal.to_string()
    }
}

/// Nothing that this crate's locks guard can be left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
