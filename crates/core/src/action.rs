//! Effects in the one form that the policy judges.

use std::collections::{BTreeMap, BTreeSet};

use crate::exec::Exec;
use crate::host::Endpoint;
use crate::tool::Call;
use crate::url_path::readings;

pub const KINDS: [&str; 8] =
    ["net.read", "net.write", FILE_READ, FILE_WRITE, MEMORY_READ, MEMORY_WRITE, TOOL_CALL, EXEC];
pub const EXEC: &str = "exec";
pub const FILE_READ: &str = "file.read";
pub const FILE_WRITE: &str = "file.write";
pub const TOOL_CALL: &str = "tool.call";
/// What stands in place of a path for the store that agents remember to and recall from.
pub const STORE: &str = "the store";
pub const MEMORY_READ: &str = "memory.read";
pub const MEMORY_WRITE: &str = "memory.write";

/// What one part of a request asks for, by the names in [`argument`].
pub type Arguments = BTreeMap<String, String>;

/// The names of arguments. A field of a JSON body or of a mutation goes by its JSON Pointer, such as `/title`, and a
/// parameter of the query by `?name`.
pub mod argument {
    pub const REF: &str = "ref";
    /// `create`, `update` or `delete`.
    pub const CHANGE: &str = "change";
    /// The options of a git push.
    pub const OPTIONS: &str = "options";
    pub const MUTATION: &str = "mutation";
    /// The project's repository, if a mutation is known to stay within it.
    pub const REPOSITORY: &str = "repository";
    /// The method that the server is told to use instead of the request's own.
    pub const OVERRIDE: &str = "override";
    pub const NAMED: [&str; 6] = [REF, CHANGE, OPTIONS, MUTATION, REPOSITORY, OVERRIDE];

    /// Whether the argument is content, which is stored only if a rule or the plan tests it.
    pub fn is_field(name: &str) -> bool {
        name.starts_with(['/', '?'])
    }
}

/// An effect that a gate holds until it is decided.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Action {
    pub effect: Effect,
    pub facts: BTreeSet<Fact>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Effect {
    Net(Request),
    Call(Call),
    Exec(Exec),
    /// What an agent's tool is about to do to a file, or a change to a guarded one. The path is relative to the
    /// workspace if it lies inside.
    File {
        path: String,
        write: bool,
    },
    /// A change to a file that agents load, or a use of the project's store, which goes by [`STORE`].
    Memory {
        path: String,
        write: bool,
    },
}

/// An HTTP request, or a plain connection with the method `TCP` and no path.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub endpoint: Endpoint,
    pub method: String,
    pub path: String,
    /// The query is never stored, only its hash.
    pub query: Option<String>,
    pub write: bool,
    /// The declared size of the body, or 0.
    pub size: u64,
    /// One for each ref of a push and each mutation, or one for the whole request.
    pub parts: Vec<Arguments>,
    /// The hash of the body, if all of it was read before the decision.
    pub body: Option<String>,
    /// The body, if it is short text without fields, for a person to see.
    pub text: Option<String>,
    /// The headers that not every request has, for a person to see.
    pub headers: Vec<String>,
    /// The names of the brokered secrets that the request carries.
    pub secrets: Vec<String>,
    /// Of a request to the agent's model: the program and version that it says it comes from, and the model.
    pub client: Option<String>,
    pub model: Option<String>,
}

macro_rules! facts {
    ($($(#[$doc:meta])* $fact:ident = $name:literal,)*) => {
        /// What a gate knows about an effect. Each is a boolean in the policy's `context`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Fact { $($(#[$doc])* $fact,)* }

        impl Fact {
            pub const ALL: &[Self] = &[$(Self::$fact,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$fact => $name,)* }
            }
        }
    };
}

// `data/schema.cedarschema` says what each means.
facts! {
    Listed = "listed",
    Trusted = "trusted",
    Registry = "registry",
    Model = "model",
    Telemetry = "telemetry",
    Forwarded = "forwarded",
    Misdirected = "misdirected",
    Opaque = "opaque",
    ForeignCredential = "foreign_credential",
    ExposedCredential = "exposed_credential",
    PrivateAddress = "private_address",
    OverUploadLimit = "over_upload_limit",
    Granted = "granted",
    Hosted = "hosted",
    OutsideRepository = "outside_repository",
    Unreadable = "unreadable",
    Unsized = "unsized",
    Standing = "standing",
    FromServer = "from_server",
    Invalid = "invalid",
    OutOfScope = "out_of_scope",
    Unpermitted = "unpermitted",
    Lapsed = "lapsed",
    Escalates = "escalates",
    Outgoing = "outgoing",
    Bulk = "bulk",
    UnknownDestination = "unknown_destination",
    UnknownTarget = "unknown_target",
    UnknownLink = "unknown_link",
    SecretValue = "secret_value",
    SecretNearby = "secret_nearby",
    Planned = "planned",
    WithinAllowance = "within_allowance",
    Unplanned = "unplanned",
    Stranger = "stranger",
    Announced = "announced",
    Sandboxed = "sandboxed",
    Unresolved = "unresolved",
    Outside = "outside",
    RunsLater = "runs_later",
}

impl Action {
    pub fn kind(&self) -> &'static str {
        match &self.effect {
            Effect::Net(request) if request.write => "net.write",
            Effect::Net(_) => "net.read",
            Effect::Call(_) => TOOL_CALL,
            Effect::Exec(_) => EXEC,
            Effect::File { write: true, .. } => FILE_WRITE,
            Effect::File { .. } => FILE_READ,
            Effect::Memory { write: true, .. } => MEMORY_WRITE,
            Effect::Memory { .. } => MEMORY_READ,
        }
    }

    /// How the ledger and refusals name the effect: `POST api.example.com/path`.
    pub fn resource(&self) -> String {
        match &self.effect {
            Effect::Net(request) => format!("{} {}{}", request.method, request.endpoint, request.path),
            Effect::Call(call) => call.name(),
            Effect::Exec(exec) => exec.to_string(),
            Effect::File { path, .. } | Effect::Memory { path, .. } => path.clone(),
        }
    }

    /// What a flag would have to name to allow the effect.
    pub fn target(&self) -> String {
        match &self.effect {
            Effect::Net(request) => request.endpoint.to_string(),
            Effect::Call(call) => call.name(),
            Effect::Exec(exec) => exec.program.clone(),
            Effect::File { path, .. } | Effect::Memory { path, .. } => path.clone(),
        }
    }

    /// What the action counts as against a grant.
    pub fn calls(&self) -> u64 {
        self.request().map_or(1, |request| request.parts.len().max(1) as u64)
    }

    pub fn request(&self) -> Option<&Request> {
        match &self.effect {
            Effect::Net(request) => Some(request),
            _ => None,
        }
    }

    pub fn call(&self) -> Option<&Call> {
        match &self.effect {
            Effect::Call(call) => Some(call),
            _ => None,
        }
    }

    pub fn exec(&self) -> Option<&Exec> {
        match &self.effect {
            Effect::Exec(exec) => Some(exec),
            _ => None,
        }
    }

    pub fn is(&self, fact: Fact) -> bool {
        self.facts.contains(&fact)
    }

    #[must_use]
    pub fn with(mut self, fact: Fact) -> Self {
        self.facts.insert(fact);
        self
    }
}

impl Request {
    pub fn tcp(endpoint: Endpoint) -> Self {
        let (path, query, parts, body, text, headers, secrets, client, model) = Default::default();
        let (method, write) = ("TCP".into(), true);
        Self { endpoint, method, path, query, write, size: 0, parts, body, text, headers, secrets, client, model }
    }

    /// Whether the path is one at which git or GraphQL takes every kind of change.
    pub fn has_operations(&self) -> bool {
        self.is_graphql() || self.may_end_in(&["git-receive-pack"])
    }

    pub fn is_graphql(&self) -> bool {
        self.may_end_in(&["graphql", "graphql.json", "gql"])
    }

    fn may_end_in(&self, names: &[&str]) -> bool {
        let paths = readings(&self.path);
        let mut ends = paths.iter().filter_map(|path| path.trim_end_matches('/').rsplit('/').next());
        ends.any(|end| names.iter().any(|name| end.eq_ignore_ascii_case(name)))
    }

    /// The parts, or one without arguments.
    pub fn each_part(&self) -> impl Iterator<Item = &Arguments> {
        static NONE: Arguments = Arguments::new();
        self.parts.iter().chain(self.parts.is_empty().then_some(&NONE))
    }
}
