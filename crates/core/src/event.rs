//! What the ledger records.

use serde::{Deserialize, Serialize};

use crate::action::{Action, Arguments, Effect, Fact, KINDS, Request};
use crate::exec::{Exec, FOLDER};
use crate::host::Endpoint;
use crate::label::Label;
use crate::policy::Decision;
use crate::tool::{Argument, Call, Origin, Role, SideEffects};

/// The version of the event format, in every event's `v`.
pub const FORMAT: u32 = 1;

pub const RUN_START: &str = "run.start";
pub const RUN_END: &str = "run.end";
/// In a run's chain, the start of a nested run, whose id is the resource.
pub const RUN_NESTED: &str = "run.nested";
pub const LABEL: &str = "label";
/// A hook has reported a prompt, of which only the hash is kept.
pub const PROMPT: &str = "prompt";
/// A snapshot of the writable paths. Its resource says when: `start`, `untrusted`, `step` or `end`.
pub const CHECKPOINT: &str = "checkpoint";
/// The run has opened or recalled the entry that the event names.
pub const MEMORY_OPEN: &str = "memory.open";
/// The run has opened an ordinary file that passes labels on. The cause is the first event of the run that wrote it.
pub const FILE_OPEN: &str = "file.open";
/// The run has opened a skill or started a server. The output's hash is that of its version.
pub const SUPPLY_USE: &str = "supply.use";
/// Whole runs are taken out of the ledger. `steps` has their ids.
pub const PRUNE: &str = "ledger.prune";
/// What comes before a run's id in the resource of a label that came with a conversation.
pub const CONVERSATION: &str = "a conversation from run ";
/// What begins a hash that stands for a path or value while the run holds a secret.
pub const VEILED: &str = "#hash:";

/// One entry of a run's chain. The ledger fills in the first five fields.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub v: u32,
    /// `RUN-SEQ`.
    pub id: String,
    pub run: String,
    /// Counts from 1.
    pub seq: u64,
    /// The hash of the event before. For a run's first event, that is the first event of the run before.
    pub prev: String,
    /// RFC 3339, in UTC.
    pub time: String,
    pub action: String,
    pub resource: String,
    pub labels: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// The version of the policy that decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// The booleans of the policy's context that were true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument_hash: Option<String>,
    /// See [`Self::hash_input`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_hash: Option<String>,
    /// The decision that a result belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// An HTTP status, or a run's exit status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency_us: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_size: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_hash: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// What a request to the model says of the program that makes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_run: Option<String>,
    /// The run that this one is nested in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// What the user wants, in a run's first event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// The hash of the task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autonomy: Option<u8>,
    /// The hash of the plan in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// The steps of a plan, where it is set or changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<String>,
    /// The name or number of the step that covers the action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan_changes: Option<u32>,
    /// The id of the token that the action drew on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capability: Option<String>,
    /// The seconds that the token had left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_left: Option<u64>,
    /// The brokered secrets that the action carried.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// The arguments that were decided on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<Arguments>,
    /// The tool server that did this, from its own sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// The names of a tool's arguments that nothing vouched for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubted: Vec<String>,
    /// What the rules saw in place of the run's labels: those of the call's own arguments and control flow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_labels: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub side_effects: Option<SideEffects>,
    /// What makes a command destructive.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dangers: Vec<String>,
    /// The permissions that a tool needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub permissions: Vec<String>,
    /// What the rules said, if the decision differs: a person answered, or the run was only observed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Decision>,
    /// The id that a person answers by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ask: Option<String>,
    /// The action waits for an answer, and a later event says what became of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
    /// The label that the run gained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The events that gave the run the labels behind a verdict.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    /// The id of a memory entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<String>,
    /// The labels that what was opened, or a tool's result, passes on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passes: Vec<String>,
    /// The model that was asked. If Scabbard itself asked it, also the tokens that its server counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<u64>,
    /// In a first event: the chain records a command of Scabbard's own, such as an undo, and not a sandbox.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upkeep: bool,
}

impl Event {
    /// Whether the event says that something did not happen.
    pub fn is_refusal(&self) -> bool {
        !self.held && self.decision.is_some_and(|decision| decision != Decision::Allow)
    }

    /// Whether the event lets in something that labels the run as untrusted when it arrives.
    pub fn is_untrusted_input(&self) -> bool {
        let is = |fact: Fact| self.facts.iter().any(|name| name == fact.name());
        let is_request = self.decision == Some(Decision::Allow) && self.port.is_some();
        (is_request && !is(Fact::Trusted) && !is(Fact::Model) && !is(Fact::FromServer))
            || self.passes.iter().any(|label| label == Label::Untrusted.name())
    }

    /// The run whose conversation or file this event takes in.
    pub fn inherits_from(&self) -> Option<&str> {
        match self.action.as_str() {
            LABEL => self.resource.strip_prefix(CONVERSATION),
            FILE_OPEN => self.cause.as_deref()?.split('-').next(),
            _ => None,
        }
    }

    /// The action that the event settles, as far as it was kept.
    pub fn decided(&self) -> Option<Action> {
        let [read, write, open, edit, recall, remember, call, exec] = KINDS;
        let effect = match self.decision.filter(|_| !self.held).map(|_| self.action.as_str())? {
            kind if kind == open || kind == edit => Effect::File { path: self.resource.clone(), write: kind == edit },
            kind if kind == exec => Effect::Exec(Exec {
                folder: self.arguments.first().and_then(|named| named.get(FOLDER)).cloned(),
                dangers: self.dangers.iter().cloned().collect(),
                ..Exec::of_text(&self.resource)
            }),
            kind if kind == recall || kind == remember => {
                Effect::Memory { path: self.resource.clone(), write: kind == remember }
            }
            kind if kind == call => Effect::Call(self.call()?),
            kind if kind == read || kind == write => {
                let (method, place) = self.resource.split_once(' ')?;
                let (host, path) = place.split_at_checked(place.find('/').unwrap_or(place.len()))?;
                Effect::Net(Request {
                    method: method.into(),
                    path: path.into(),
                    write: kind == write,
                    size: self.size.unwrap_or(0),
                    parts: self.arguments.clone(),
                    secrets: self.secrets.clone(),
                    ..Request::tcp(Endpoint::parse(host, self.port?).ok()?)
                })
            }
            _ => return None,
        };
        let facts = Fact::ALL.iter().copied().filter(|fact| self.facts.iter().any(|name| name == fact.name()));
        Some(Action { effect, facts: facts.collect() })
    }

    /// The destinations and targets of a tool call that is more than a read, as a person reads them.
    pub fn named(&self) -> String {
        let parts = self.arguments.iter().filter(|_| self.side_effects > Some(SideEffects::None));
        let named: std::collections::BTreeSet<_> =
            parts.flatten().map(|(name, value)| format!("{name}={value}")).collect();
        Vec::from_iter(named).join(" ")
    }

    fn call(&self) -> Option<Call> {
        let (server, tool) = self.resource.split_once('/')?;
        let argument = |(name, value): (&String, &String)| Argument {
            name: name.as_str().into(),
            value: value.as_str().into(),
            role: if self.doubted.contains(name) { Role::Destination } else { Role::Content },
            origin: Origin::Unknown,
            is_phrase: false,
        };
        Some(Call {
            server: server.into(),
            tool: tool.into(),
            side_effects: self.side_effects?,
            permissions: self.permissions.clone(),
            arguments: self.arguments.iter().flatten().map(argument).collect(),
            size: self.size.unwrap_or(0),
            labels: self.call_labels.as_deref().map(crate::label::Labels::named),
            ..Call::default()
        })
    }

    /// A short hash of what the rules were shown, as far as the event keeps it. Equal questions have equal hashes.
    pub fn hash_input(&self) -> String {
        let Self { policy, action, resource, port, size, facts, labels, call_labels, arguments, argument_hash, .. } =
            self;
        let input = (policy, action, resource, port, size, facts, labels, call_labels, arguments, argument_hash);
        format!("{:.32}", crate::digest(&serde_json::to_vec(&input).unwrap_or_default()))
    }

    /// The RFC 8785 encoding, which is what is stored and hashed.
    pub fn canonical(&self) -> serde_json::Result<String> {
        crate::canonical::encode(self)
    }
}
