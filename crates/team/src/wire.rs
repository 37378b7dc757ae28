//! What a machine and its server say to each other. The machine makes every request.

use scabbard_core::Problem;
use scabbard_runtime::Ask;
use scabbard_runtime::organisation::SignedPack;
use scabbard_store::Head;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The purpose of the signature by which a machine that joins shows that the key is its own.
pub const JOINING: &str = "joining";
/// In seconds.
pub const LONGEST_WAIT: u64 = 25;
pub const LARGEST_MESSAGE: usize = 16 << 20;
pub const MOST_TIPS: usize = 5000;

#[derive(Serialize, Deserialize)]
pub struct Join {
    pub name: String,
    pub key: String,
    /// Of the token.
    pub signature: String,
}

#[derive(Serialize, Deserialize)]
pub struct Joined {
    pub tenant: String,
    pub machine: String,
    pub token: String,
    pub key: String,
    pub pack: SignedPack,
}

/// The answer comes when there is news, or after `wait` seconds.
#[derive(Serialize, Deserialize)]
pub struct Poll {
    /// The version that the machine has, and one that it has refused.
    pub pack: u64,
    #[serde(default)]
    pub refused: Option<u64>,
    /// The orders that it is carrying out.
    #[serde(default)]
    pub busy: Vec<String>,
    #[serde(default)]
    pub wait: u64,
}

#[derive(Serialize, Deserialize)]
pub struct News {
    /// That of the server's pack, which comes along if it is another.
    pub version: u64,
    pub pack: Option<SignedPack>,
    /// Each [`crate::Errand`] with its id. One that a newer server has made must not hide the rest.
    pub orders: Vec<(String, Value)>,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub order: String,
    pub result: Result<Value, Problem>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub version: String,
    pub going: Vec<String>,
    pub asks: Vec<Ask>,
    /// The user's own, as `scabbard rollout --json` prints them.
    pub skills: Vec<Value>,
    pub disabled: Vec<String>,
    pub problems: Vec<String>,
}

/// In a batch, this line comes before `count` lines of one chain's events. The head signs the last of them.
#[derive(Serialize, Deserialize)]
pub struct Cover {
    pub head: Head,
    pub count: usize,
}

/// How far the server has a chain. `None` if it will take no more of it.
pub type Held = (String, Option<u64>);

/// The last events of all the machine's chains whose ids come after `after`, up to `upto` or to the end.
#[derive(Serialize, Deserialize)]
pub struct Tips {
    pub after: String,
    pub upto: Option<String>,
    /// The run, the event's number and its hash.
    pub tips: Vec<(String, u64, String)>,
    /// The machine has sent all that the server wanted, so a chain that it lacks is not one that it has pruned.
    pub is_settled: bool,
    /// What `scabbard verify` finds: the run, and the message.
    pub findings: Vec<(String, String)>,
}
