//! The roles in an organisation, and who among them may answer an ask.

use std::fmt;
use std::str::FromStr;

use cedar_policy as cedar;
use serde::{Deserialize, Serialize};

use crate::Problem;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Approver,
    Publisher,
    Responder,
    Admin,
}

/// What a rule demands of the person who says yes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Approver {
    pub role: Role,
    pub not_requester: bool,
}

impl Role {
    pub const ALL: [Self; 5] = [Self::Viewer, Self::Approver, Self::Publisher, Self::Responder, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Approver => "approver",
            Self::Publisher => "publisher",
            Self::Responder => "responder",
            Self::Admin => "admin",
        }
    }

    /// Every role can view, and an admin has every role.
    pub fn is_among(self, held: &[Self]) -> bool {
        held.iter().any(|role| *role == self || *role == Self::Admin || self == Self::Viewer)
    }
}

impl FromStr for Role {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let hint = "use viewer, approver, publisher, responder or admin";
        let unknown = || Problem::new(format!("`{text}` is not a role")).hint(hint);
        Self::ALL.into_iter().find(|role| role.name() == text).ok_or_else(unknown)
    }
}

impl Approver {
    /// What the rule's `@approver` and `@not_requester` say.
    pub(super) fn of(rule: &cedar::Policy) -> Result<Option<Self>, Problem> {
        let not_requester = rule.annotation("not_requester").is_some();
        let role = rule.annotation("approver").map(str::parse).transpose()?;
        match role.or(not_requester.then_some(Role::Approver)) {
            Some(Role::Viewer) => Err(Problem::new("a viewer cannot answer an ask").hint("name another role")),
            Some(_) if rule.annotation("ask").is_none() => {
                Err(Problem::new("only a rule that asks can name who answers").hint("add @ask(\"the reason\")"))
            }
            role => Ok(role.map(|role| Self { role, not_requester })),
        }
    }
}

impl fmt::Display for Approver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "someone in your organisation with the role {}", self.role.name())?;
        if self.not_requester { f.write_str(", other than the requester") } else { Ok(()) }
    }
}
