//! The one monitor behind every gate of a run. It decides each action, asks a person where the rules say so, records
//! the decision, and only then hands out the [`Permit`] that the effect needs.
//!
//! A nested run has a monitor of its own, with its own token, plan and chain of events. Labels, approvals and what has
//! been used or revoked belong to the whole tree of runs.

mod agents;
mod answers;
mod asks;
mod clock;
mod conduct;
mod decide;
mod grants;
mod keeper;
mod labels;
mod meter;
mod pause;
mod permit;
mod plans;
mod record;
mod recorder;
mod refusal;
mod tools;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError, RwLock, Weak};
use std::time::{Duration, Instant};

use scabbard_core::Problem;
use scabbard_core::capability::{Capability, Issuer, Terms, Usage};
use scabbard_core::event::{Event, RUN_END, RUN_NESTED, RUN_START};
use scabbard_core::label::{Label, Labels};
use scabbard_core::plan::{Plan, Step};
pub use scabbard_core::policy::{FORGE, FORWARD};
use scabbard_core::policy::{History, Layer, Policy};
use scabbard_core::tool::Origins;
use scabbard_store::{Remembered, State, random};
use tokio::sync::watch;

pub use crate::agents::Returned;
pub use crate::answers::Answer;
pub use crate::asks::{Ask, AskedArgument, Offer, Span};
use crate::asks::{Noes, Waiting};
use crate::clock::now;
pub use crate::conduct::{Mishap, MishapKind};
pub use crate::decide::Manner;
pub use crate::grants::Grant;
use crate::grants::Standing;
pub use crate::keeper::Keeper;
pub use crate::labels::mark;
use crate::labels::{Flow, Memory};
use crate::meter::Meter;
pub use crate::pause::{Resumed, Unpermitted};
use crate::permit::Rights;
pub use crate::permit::{Outcome, Permit};
use crate::plans::Progress;
use crate::record::Redactor;
use crate::recorder::Recorder;
pub use crate::refusal::{Refusal, Refusals};
use crate::tools::{Allowance, Server};

/// Each costs the supervisor a thread and a connection to the ledger.
const MOST_NESTED: usize = 64;

pub struct Monitor {
    tree: Arc<Tree>,
    parent: Option<Arc<Monitor>>,
    /// Set if this stands for a tool server's sandbox, and is no run of its own.
    server: Option<Server>,
    recorder: Arc<Recorder>,
    policy: Arc<RwLock<Arc<Policy>>>,
    token: Capability,
    autonomy: u8,
    /// The hash of the task, or of the latest prompt that counts. A run without a task shares its parent's.
    intent: Arc<Mutex<Option<String>>>,
    /// It is a sub-agent within its parent's process, and follows that run's plan.
    is_delegate: bool,
    began: Instant,
    meter: Meter,
    refused: AtomicU64,
    /// Ends the run's processes.
    stopper: OnceLock<Hook<str>>,
}

/// What a run is, at its start.
pub struct RunStart {
    pub command: String,
    pub agent: Option<String>,
    pub task: Option<String>,
    pub policy: Policy,
    pub plan: Plan,
    pub autonomy: u8,
    pub lifetime: Option<Duration>,
    pub max_upload: Option<u64>,
}

/// What holds for the outermost run and all that are nested in it.
pub struct Setup {
    pub state: State,
    pub workspace: PathBuf,
    pub user: String,
    /// Values to keep out of the ledger.
    pub secrets: Vec<String>,
    /// The run sees a workspace, and so starts with that label.
    pub private: bool,
    /// Flow rules are only recorded.
    pub observe: bool,
    /// Without this, an `ask` is a refusal.
    pub may_ask: bool,
    /// An `ask` that a rule sends to a role of the organisation waits for it.
    pub may_refer: bool,
    pub ask_timeout: Option<Duration>,
    pub remembered: Vec<Remembered>,
}

type Hook<T> = Box<dyn Fn(&T) + Send + Sync>;
type MishapHook = Box<dyn Fn(&Mishap) + Send + Sync>;

struct Tree {
    setup: Setup,
    issuer: Issuer,
    redactor: Redactor,
    /// Never held while the ledger is written, so that a slow disk cannot delay a kill.
    books: Mutex<Books>,
    /// Signalled when an ask comes or goes, and when an effect has started or is given up.
    stirred: Condvar,
    /// Counts the changes after which an open connection must be looked at again.
    epoch: AtomicU64,
    withdrawals: watch::Sender<()>,
    /// Is told of each new ask.
    asked: watch::Sender<()>,
    memory: Mutex<Memory>,
    origins: Mutex<Origins>,
    watches: RwLock<Vec<(Weak<Monitor>, Hook<Monitor>)>>,
    keeper: OnceLock<Box<dyn Keeper>>,
    /// Held while the first untrusted input waits for the keeper.
    turning: Mutex<()>,
    notifier: OnceLock<Hook<Ask>>,
    onlooker: OnceLock<Hook<Returned>>,
    mishaps: OnceLock<MishapHook>,
    /// The hash of the run's own token that was last presented, which saves checking its signatures again.
    admitted: Mutex<Option<(blake3::Hash, Capability)>>,
}

#[derive(Default)]
struct Books {
    flow: Flow,
    usage: Usage,
    history: History,
    revoked_secrets: BTreeSet<String>,
    /// These are out of use in every run, and a new value does not bring one back.
    disabled_secrets: BTreeSet<String>,
    runs: HashMap<String, (Weak<Monitor>, Progress)>,
    standing: Vec<Standing>,
    /// What each server's manifest grants, by the server's name.
    allowances: BTreeMap<String, Allowance>,
    servers: Vec<Weak<Monitor>>,
    /// What a person wrote back, by the id of the question.
    replies: HashMap<String, String>,
    waiting: Vec<Waiting>,
    noes: Noes,
    /// The effects that are permitted and may not have left yet.
    starting: Vec<Arc<Rights>>,
    noted: BTreeSet<String>,
    refusals: Refusals,
    observed: Refusals,
    ended: bool,
}

impl Monitor {
    pub fn begin(mut setup: Setup, start: RunStart) -> Result<Arc<Self>, Problem> {
        let mut redactor = Redactor::new(std::mem::take(&mut setup.secrets));
        let labels = Labels::from_iter(setup.private.then_some(Label::Private));
        let recorder = Recorder::begin(&setup.state, first_event(&setup, &redactor, &start, labels))?;
        redactor.key = recorder.derive_key("paths that may hold a secret");
        let issuer = Issuer::new(recorder.run(), &random()?)?;
        let token = issuer.mint(&Terms::open(now(), start.lifetime), &random()?)?;
        let remembered = std::mem::take(&mut setup.remembered);
        let books = Books { flow: Flow::starting_with(labels), ..Books::default() }.into();
        let origins = Origins::in_workspace(&setup.workspace.to_string_lossy()).into();
        let (stirred, epoch, withdrawals, memory, watches, keeper, turning, notifier) = Default::default();
        let tree = Tree {
            setup,
            issuer,
            redactor,
            books,
            stirred,
            epoch,
            withdrawals,
            asked: watch::Sender::default(),
            memory,
            origins,
            watches,
            keeper,
            turning,
            notifier,
            onlooker: OnceLock::new(),
            mishaps: OnceLock::new(),
            admitted: Mutex::default(),
        };
        let this = Self::enter(Arc::new(tree), None, recorder, token, start, false)?;
        remembered.into_iter().filter(|answer| !answer.declined).try_for_each(|answer| this.recall(answer))?;
        Ok(this)
    }

    /// Starts a run within this one. `held` is this run's token, or one that was narrowed from it. The new run can
    /// reach only `scope`, with only the brokered `secrets`.
    pub fn nest(
        self: &Arc<Self>,
        held: &Capability,
        scope: &Step,
        secrets: Vec<String>,
        start: RunStart,
    ) -> Result<Arc<Self>, Problem> {
        let terms = Terms::of(&Step { lifetime: start.lifetime, ..scope.clone() }, now()).with_secrets(secrets);
        self.begin_within(held.narrow(&terms, &random()?)?, start, false)
    }

    fn begin_within(
        self: &Arc<Self>,
        token: Capability,
        mut start: RunStart,
        is_delegate: bool,
    ) -> Result<Arc<Self>, Problem> {
        if self.books().runs.len() > MOST_NESTED {
            return Err(Problem::new(format!("{MOST_NESTED} nested runs are going")).hint("wait for one to end"));
        }
        start.autonomy = start.autonomy.min(self.autonomy);
        let labels = self.labels();
        let first = Event {
            parent: Some(self.run().into()),
            capability: Some(token.id().into()),
            ..first_event(&self.tree.setup, &self.tree.redactor, &start, labels)
        };
        let recorder = Recorder::begin(&self.tree.setup.state, first)?;
        self.recorder.append(self.event(RUN_NESTED, recorder.run().into()), false)?;
        Self::enter(Arc::clone(&self.tree), Some(Arc::clone(self)), recorder, token, start, is_delegate)
    }

    pub fn run(&self) -> &str {
        self.recorder.run()
    }

    /// Whether an ask goes to a person.
    pub fn may_ask(&self) -> bool {
        self.tree.setup.may_ask
    }

    pub fn user(&self) -> &str {
        &self.tree.setup.user
    }

    /// This run, and those that are going within it.
    pub fn family(&self) -> Vec<Arc<Self>> {
        let all: Vec<_> = self.books().runs.values().filter_map(|(monitor, _)| monitor.upgrade()).collect();
        let mut family: Vec<_> = all.into_iter().filter(|run| run.token.descends_from(self.token.id())).collect();
        family.sort_by_key(|run| run.began);
        family
    }

    /// Puts `layers` in the place of the imposed rules. Open connections and waiting asks are looked at again.
    pub fn impose(&self, layers: &[Layer]) -> Result<(), Problem> {
        if let Some(next) = self.policy().with_imposed(layers)? {
            let version = next.version().to_owned();
            *self.policy.write().unwrap_or_else(PoisonError::into_inner) = next.into();
            self.note("policy.change", &version, None);
            self.reconsider();
        }
        Ok(())
    }

    /// Says how to end the run's processes.
    pub fn on_stop(&self, stop: impl Fn(&str) + Send + Sync + 'static) {
        let _ = self.stopper.set(Box::new(stop));
    }

    /// Writes the last event and signs the chain. `reason` says why Scabbard ended the run, if it did. Runs that are
    /// nested in it end too.
    pub fn finish(&self, status: Option<u8>, reason: Option<&str>) -> Result<(), Problem> {
        self.drain();
        for nested in self.family().iter().skip(1).rev() {
            let _ = nested.finish(None, Some("the enclosing run ended"));
        }
        let reason = reason.map(|reason| self.tree.redactor.clean(reason));
        let last = Event { status: status.map(Into::into), reason, ..self.event(RUN_END, String::new()) };
        {
            let mut books = self.books();
            if books.runs.remove(self.run()).is_none() {
                return Ok(());
            }
            books.usage.revoke(self.token.id());
            books.ended |= self.parent.is_none();
        }
        self.reconsider();
        let kept = self.keep_conversations();
        self.recorder.finish(last).and(kept)
    }

    /// What was refused in the whole tree of runs, and what only would have been.
    pub fn refusals(&self) -> (Refusals, Refusals) {
        let books = self.books();
        (books.refusals.clone(), books.observed.clone())
    }

    /// How much was refused in this run and those within it.
    pub fn refused(&self) -> u64 {
        self.refused.load(Ordering::Relaxed)
    }

    fn enter(
        tree: Arc<Tree>,
        parent: Option<Arc<Self>>,
        recorder: Recorder,
        token: Capability,
        start: RunStart,
        is_delegate: bool,
    ) -> Result<Arc<Self>, Problem> {
        let shared = parent.as_ref().filter(|_| start.task.is_none()).map(|run| Arc::clone(&run.intent));
        let progress = Progress::new(start.plan, &token)?;
        let this = Arc::new(Self {
            intent: shared.unwrap_or_else(|| Arc::new(start.task.as_deref().map(record::intent).into())),
            is_delegate,
            tree,
            parent,
            server: None,
            recorder: recorder.into(),
            policy: Arc::new(Arc::new(start.policy).into()),
            token,
            autonomy: start.autonomy,
            began: Instant::now(),
            meter: Meter::new(start.max_upload),
            refused: AtomicU64::new(0),
            stopper: OnceLock::new(),
        });
        this.books().runs.insert(this.run().into(), (Arc::downgrade(&this), progress));
        Ok(this)
    }

    /// This run, and each that encloses it.
    fn lineage(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::successors(Some(self), |run| run.parent.as_deref()).filter(|run| run.server.is_none())
    }

    fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.policy.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn root(&self) -> &Self {
        self.lineage().last().unwrap_or(self)
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.tree.books)
    }
}

fn first_event(setup: &Setup, redactor: &Redactor, start: &RunStart, labels: Labels) -> Event {
    let hidden = |text: &str| redactor.veil_if(labels, text);
    Event {
        user: Some(setup.user.clone()),
        agent: start.agent.as_deref().map(hidden),
        workspace: Some(setup.workspace.to_string_lossy().into_owned()),
        policy: Some(start.policy.version().into()),
        labels: labels.names(),
        task: start.task.as_deref().map(hidden),
        intent: start.task.as_deref().map(record::intent),
        autonomy: Some(start.autonomy),
        plan: Some(start.plan.version()).filter(|_| !start.plan.0.is_empty()),
        steps: start.plan.0.iter().map(|step| hidden(&step.to_string())).collect(),
        ..recorder::event(RUN_START, hidden(&start.command))
    }
}

/// Nothing that these locks guard can be left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
