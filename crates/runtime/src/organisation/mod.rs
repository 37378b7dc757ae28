//! What is imposed on this machine's runs: its organisation's pack, and the tools that a responder has disabled.

mod disabled;
mod pack;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use scabbard_core::Problem;
use scabbard_core::policy::{Layer, ORGANISATION};
use scabbard_monitor::{Ask, Monitor};
use scabbard_store::{PublicKey, State, replace_file};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::disabled::Disabled;
pub use self::pack::{FleetSkill, Pack, SignedPack, SkillVersion, Terms};

/// The purpose of the signature by which the server vouches for a yes.
pub const APPROVAL: &str = "approval";
const VERSION: u32 = 1;
const MEMBERSHIP: &str = "membership.json";
const CONTACT: &str = "contact.json";
/// A contact that lies further ahead shows a clock that was set back.
const CLOCK_SLACK: Duration = Duration::from_secs(300);
const OUT_OF_TOUCH: &str = include_str!("../../data/packs/out-of-touch.cedar");
const NOTHING: &str = "@id(\"policy-error\") @reason(\"the rules of your organisation cannot be read\") \
                       @remedy(\"see `scabbard team status`\") forbid (principal, action, resource);";

/// A machine's place in an organisation, as the server gave it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Membership {
    pub url: String,
    pub tenant: String,
    pub machine: String,
    pub token: String,
    /// The public key of the tenant.
    pub key: String,
    pub pack: SignedPack,
}

/// A membership whose pack bears the tenant's signature.
#[derive(Clone)]
pub struct Organisation {
    pub membership: Membership,
    pub pack: Pack,
    state: State,
}

/// In seconds since the Unix epoch.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Contact {
    /// When the server last confirmed that the pack is its newest.
    pub heard: u64,
    /// The server has every event from before this.
    pub caught_up: u64,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u32,
    #[serde(flatten)]
    content: T,
}

impl Organisation {
    /// `None` if the machine is in none.
    pub fn read(state: &State) -> Result<Option<Self>, Problem> {
        let hint = "restore it from a backup, or leave and join again with `scabbard team`";
        let check = |membership| Self::check(state, membership).map_err(|problem| problem.hint(hint));
        read(state, MEMBERSHIP)?.map(check).transpose()
    }

    pub fn join(state: &State, membership: Membership) -> Result<Self, Problem> {
        let this = Self::check(state, membership)?;
        write(state, CONTACT, &Contact { heard: seconds_now(), caught_up: 0 })?;
        write(state, MEMBERSHIP, &this.membership).map(|()| this)
    }

    /// Says whether the machine was in one.
    pub fn leave(state: &State) -> Result<bool, Problem> {
        match std::fs::remove_file(path(state, MEMBERSHIP)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            result => result.map(|()| true).map_err(|error| Problem::io("remove", &path(state, MEMBERSHIP), error)),
        }
    }

    /// The same membership with a newer pack, whose terms are still to be checked.
    pub(crate) fn with_newer(&self, pack: SignedPack) -> Result<Self, Problem> {
        let next = Self::check(&self.state, Membership { pack, ..self.membership.clone() })?;
        let (old, new) = (self.pack.version, next.pack.version);
        if new <= old {
            let problem = Problem::new(format!("the server's pack has version {new}, and this machine has had {old}"));
            return Err(problem.hint(format!("have an admin publish the policy with a version above {old}")));
        }
        Ok(next)
    }

    pub(crate) fn save(&self) -> Result<(), Problem> {
        write(&self.state, MEMBERSHIP, &self.membership)
    }

    pub fn contact(&self) -> Contact {
        read(&self.state, CONTACT).ok().flatten().unwrap_or_default()
    }

    pub fn note_contact(&self, contact: Contact) -> Result<(), Problem> {
        write(&self.state, CONTACT, &contact)
    }

    pub fn is_out_of_touch(&self) -> bool {
        let (heard, now) = (self.contact().heard, seconds_now());
        now.saturating_sub(heard) > self.pack.terms.silence().as_secs() || heard > now + CLOCK_SLACK.as_secs()
    }

    /// Whether the server has signed that `by` may say yes to `ask`.
    pub(crate) fn attests(&self, ask: &Ask, by: &str, signature: &str) -> bool {
        let key = PublicKey::parse(&self.membership.key);
        key.is_ok_and(|key| key.has_signed(APPROVAL, &approval(&self.membership.machine, ask, by), signature))
    }

    fn layers(&self) -> impl Iterator<Item = Layer> {
        let texts = [self.pack.terms.rules.as_str(), if self.is_out_of_touch() { OUT_OF_TOUCH } else { "" }];
        texts.into_iter().filter(|text| !text.is_empty()).map(|text| Layer::imposed(ORGANISATION, text))
    }

    fn check(state: &State, membership: Membership) -> Result<Self, Problem> {
        let pack = membership.pack.open(&membership.key, &membership.tenant)?;
        Ok(Self { membership, pack, state: state.clone() })
    }
}

/// All that the server's signature on a yes covers.
pub fn approval(machine: &str, ask: &Ask, by: &str) -> String {
    serde_json::json!([machine, ask.run, ask.id, ask.time, ask.resource, ask.details, ask.arguments, ask.approvers, by])
        .to_string()
}

pub fn seconds_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// The rules, and the secrets that are disabled.
pub(crate) fn imposed(
    state: &State,
    organisation: Option<&Organisation>,
) -> Result<(Vec<Layer>, BTreeSet<String>), Problem> {
    let disabled = Disabled::with(state, organisation)?;
    Ok((organisation.into_iter().flat_map(Organisation::layers).chain(disabled.layer()).collect(), disabled.secrets()))
}

/// Gives a run that is going the rules as they are now. If they cannot be read, nothing is allowed until they can.
pub(crate) fn reimpose(state: &State, monitor: &Monitor) -> Result<(), Problem> {
    // Or rules that were read earlier could be imposed later.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock();
    let layers = Organisation::read(state).and_then(|organisation| imposed(state, organisation.as_ref()));
    layers
        .and_then(|(layers, secrets)| {
            monitor.disable_secrets(secrets);
            monitor.impose(&layers)
        })
        .inspect_err(|_| {
            let _ = monitor.impose(&[Layer::imposed(ORGANISATION, NOTHING)]);
        })
}

pub(crate) fn is_member(state: &State) -> bool {
    path(state, MEMBERSHIP).exists()
}

fn path(state: &State, name: &str) -> PathBuf {
    state.root().join("team").join(name)
}

fn read<T: DeserializeOwned>(state: &State, name: &str) -> Result<Option<T>, Problem> {
    let path = path(state, name);
    let bytes = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.map_err(|error| Problem::io("read", &path, error))?,
    };
    let damaged = |error| Problem::io("read", &path, error).hint("restore it from a backup, or move it aside");
    if serde_json::from_slice::<Versioned<serde_json::Map<_, _>>>(&bytes).map_err(damaged)?.v != VERSION {
        return Err(Problem::io("read", &path, "a newer Scabbard wrote it").hint("upgrade Scabbard"));
    }
    serde_json::from_slice(&bytes).map_err(damaged)
}

fn write(state: &State, name: &str, content: &impl Serialize) -> Result<(), Problem> {
    let (path, bytes) = (path(state, name), serde_json::to_vec(&Versioned { v: VERSION, content }));
    replace_file(&path, &bytes.map_err(|error| Problem::io("write", &path, error))?)
}
