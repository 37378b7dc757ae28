//! A person's hold on the runs that are going. Each outermost run has a control socket in the state folder, which no
//! sandbox can see.

mod client;
mod commands;

use scabbard_core::plan::Step;
use scabbard_monitor::{Answer, Ask, Grant};
use serde::{Deserialize, Serialize};

pub(crate) use self::client::Sockets;
pub use self::commands::{Live, Widening};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Order {
    /// The answer is a [`Status`], and to the others a list of lines for the person.
    Status,
    Answer(String, Answer),
    /// To a question, in words.
    Reply(String, String),
    /// This run, or the outermost.
    Kill(Option<String>),
    /// A token's id, or a secret's name.
    Revoke(String),
    /// The id of a remembered answer.
    Forget(String),
    Widen(Additions),
    /// Give up the skills and servers that are revoked or rolled back. Each of these runs has read memory that came of
    /// the version beside it.
    Resupply(Vec<(String, String)>),
    /// Read the organisation's pack and the disabled tools again.
    Reimpose,
    /// A yes to this ask, with the organisation's signature on it.
    Attest(String, String),
    /// An order that somebody other than the user gives.
    By(String, Box<Order>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Status {
    pub workspace: String,
    /// The outermost first, each with its plan.
    pub runs: Vec<(String, Vec<Step>)>,
    pub asks: Vec<Ask>,
    pub grants: Vec<Grant>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Additions {
    pub run: String,
    /// Each with whether it may resolve to a private address.
    pub hosts: Vec<(String, bool)>,
    pub ports: Vec<u16>,
    /// The name, the hosts and the value.
    pub secrets: Vec<(String, Vec<String>, String)>,
    pub steps: Vec<Step>,
}
