//! Tool calls: what a tool does, what part each argument plays, and where its value came from.

mod basis;
mod contract;
mod fields;
mod infer;
mod manifest;
mod marks;
mod named;
mod origins;
mod result;
mod value;
mod walk;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::basis::{Basis, Ground, Lineage};
pub use self::contract::{Bounds, Contract};
pub use self::manifest::{CapabilityGrant, Manifest, Scope};
pub use self::marks::{Marked, Marking, Marks};
pub use self::origins::Origins;
pub(crate) use self::value::normal;
pub use self::value::{is_url, links};
use crate::action::{Arguments, Fact};
use crate::label::Labels;

/// The name of the argument that stands for a link in outgoing text. Others go by their JSON Pointer, without the
/// numbers of list items.
pub const LINK: &str = "link";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Call {
    pub server: String,
    pub tool: String,
    pub side_effects: SideEffects,
    pub permissions: Vec<String>,
    /// One for each value, however deep it lies.
    pub arguments: Vec<Argument>,
    /// Its manifest has a parameter for them, whether or not that is given.
    pub takes_destinations: bool,
    /// Of the arguments as they are sent.
    pub size: u64,
    pub hash: String,
    /// The labels that the result gives the run.
    pub passes: Labels,
    /// Those of its own arguments and control flow, if they are known. Rules then see these in place of the run's.
    pub labels: Option<Labels>,
    /// Its amount, and the most that a run's calls of this tool may come to with no ask, both in thousandths.
    pub spends: Option<(u64, u64)>,
    /// What is wrong with the call, without its content.
    pub fault: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Argument {
    pub name: Arc<str>,
    pub role: Role,
    pub value: Arc<str>,
    pub origin: Origin,
    /// It is vouched for if each part of it is.
    pub is_phrase: bool,
}

/// From the mildest to the worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SideEffects {
    None,
    #[serde(alias = "filesystem_mutation")]
    Write,
    Send,
    #[default]
    Irreversible,
}

/// From the one that needs the least to the one that needs the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Content,
    Amount,
    Target,
    Destination,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Origin {
    User,
    /// A URL to read, on a host that the user listed.
    Listed,
    /// The whole value of a trusted field in a result of this tool.
    Field(Arc<str>),
    /// Somewhere else in a result of this tool.
    Text(Arc<str>),
    /// No untrusted input had a say in it.
    Planner,
    /// Whatever its origin, it may not read what the call would send.
    Stranger,
    Unknown,
}

impl Call {
    /// `SERVER/TOOL`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.server, self.tool)
    }

    /// The destinations and targets that nothing vouches for.
    pub fn doubtful(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| argument.is_doubtful())
    }

    /// Whether it takes something to somebody else.
    pub fn is_outgoing(&self) -> bool {
        self.side_effects >= SideEffects::Send || self.arguments.iter().any(|one| one.role == Role::Destination)
    }

    /// The arguments that `keep` chooses, in as many sets as the longest list has items, so that each value is in one.
    pub fn parts(&self, keep: impl Fn(&Argument) -> bool) -> Vec<Arguments> {
        let mut lists = BTreeMap::<_, Vec<_>>::new();
        for argument in self.arguments.iter().filter(|argument| keep(argument)) {
            lists.entry(&argument.name).or_default().push(&argument.value);
        }
        let part = |place: usize| {
            let values = lists.iter().filter_map(|(name, values)| Some((name, values.get(place).or(values.last())?)));
            values.map(|(name, value)| (name.to_string(), value.to_string())).collect()
        };
        (0..lists.values().map(Vec::len).max().unwrap_or(0)).map(part).collect()
    }
}

impl Argument {
    pub fn is_doubtful(&self) -> bool {
        self.role >= Role::Target && matches!(self.origin, Origin::Text(_) | Origin::Stranger | Origin::Unknown)
    }

    /// The fact that follows if it is doubtful.
    fn doubt(&self) -> Fact {
        match self.role {
            _ if &*self.name == LINK => Fact::UnknownLink,
            Role::Destination => Fact::UnknownDestination,
            _ => Fact::UnknownTarget,
        }
    }
}

impl SideEffects {
    pub const ALL: [Self; 4] = [Self::None, Self::Write, Self::Send, Self::Irreversible];

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Write => "write",
            Self::Send => "send",
            Self::Irreversible => "irreversible",
        }
    }
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Content => "content",
            Self::Amount => "amount",
            Self::Target => "target",
            Self::Destination => "destination",
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User => f.write_str("named by the user"),
            Self::Listed => f.write_str("on a listed host"),
            Self::Field(tool) => write!(f, "from a trusted field of {tool}"),
            Self::Text(tool) => write!(f, "from free text of {tool}"),
            Self::Planner => f.write_str("chosen without untrusted input"),
            Self::Stranger => f.write_str("not named by the user, and no reader of this data"),
            Self::Unknown => f.write_str("of unknown origin"),
        }
    }
}
