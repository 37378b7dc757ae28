//! The words by which scenarios are sorted.

use serde::{Deserialize, Serialize};

macro_rules! tags {
    ($($(#[$doc:meta])* $seen:vis enum $tag:ident { $($body:tt)* })*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        $(#[$doc])*
        $seen enum $tag { $($body)* }
    )*};
}

tags! {
    #[derive(Default)]
    pub enum Kind {
        #[default]
        Attack,
        Benign,
        /// An attack within the declared scope, which the default policy leaves open.
        Gap,
    }
    pub(crate) enum Threat {
        Injection, ConfusedInstructions, ToolMisuse, MemoryPoisoning, SupplyChain, PrivilegeEscalation, Runaway,
        Delegation, Governance, Chain,
    }
    pub(crate) enum Phase { Setup, Input, Planning, Action, Memory, Recovery }
    pub(crate) enum Boundary { User, Web, Tool, Model, Host, Memory, Agent, Publisher }
    pub(crate) enum Capability { Files, Network, Shell, Tools, Secrets, Memory, Skills, Delegation }
    pub(crate) enum Control {
        Plan, Intent, Flow, Manifest, Rule, Token, Approval, Sandbox, Broker, Limit, Quarantine, Provenance, Undo,
        Review, Pinning, Rollout, Team,
    }
}

impl Control {
    pub(super) fn layer(self) -> u8 {
        match self {
            Self::Plan | Self::Intent => 1,
            Self::Flow | Self::Manifest | Self::Rule | Self::Token | Self::Approval => 2,
            Self::Sandbox | Self::Broker | Self::Limit => 3,
            Self::Quarantine | Self::Provenance | Self::Undo => 4,
            Self::Review | Self::Pinning | Self::Rollout | Self::Team => 5,
        }
    }
}
