//! The link between a machine and its organisation's server. No run waits for it: they decide by the last pack, and their
//! events stay in the ledger until the server has them.

mod orders;
mod sender;
mod skills;

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::sleep;
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_runtime::organisation::{Membership, Organisation};
use scabbard_runtime::{Event, Live, Past};
use scabbard_store::{Key, State, random};

use self::orders::Orders;
use self::sender::Sender;
use self::skills::Skills;
use crate::playbook::{Playbook, Watch};
use crate::wire::{JOINING, Join, Joined};
use crate::{Line, lock};

const TICK: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct Link {
    state: State,
    line: Line,
    organisation: Mutex<Organisation>,
    /// The server has every event from before this second.
    caught_up: AtomicU64,
    /// The user's skills may have changed since they were reported.
    has_skills_changed: AtomicBool,
    /// What is wrong now, by the part that it is wrong with.
    problems: Mutex<BTreeMap<String, String>>,
    notice: fn(&str),
    _turn: File,
}

/// Makes this machine a member. `name` is what the console calls it.
pub fn join(url: &str, token: &str, name: Option<&str>) -> Result<Organisation, Problem> {
    let (state, token) = (scabbard_runtime::state()?, token.trim());
    if let Some(Organisation { membership, .. }) = Organisation::read(&state)? {
        let problem = Problem::new(format!("this machine is in {} at {} already", membership.tenant, membership.url));
        return Err(problem.hint("`scabbard team leave` ends that"));
    }
    let key = Key::of(&state)?;
    let request = Join {
        name: name.map_or_else(scabbard_runtime::host_name, Into::into),
        key: key.public(),
        signature: key.sign(JOINING, token),
    };
    let Joined { tenant, machine, token, key, pack } =
        Line::new(url, Some(token))?.call("/machine/v1/join", &request)?;
    let organisation =
        Organisation::join(&state, Membership { url: url.trim().into(), tenant, machine, token, key, pack })?;
    record("team.join", &organisation.membership.tenant)?;
    Live::open()?.reimpose().map(|()| organisation)
}

pub fn leave() -> Result<(), Problem> {
    let state = scabbard_runtime::state()?;
    let _turn = take_turn(&state)?;
    if let Ok(Some(Organisation { membership, .. })) = Organisation::read(&state) {
        // A server that is away keeps nobody in.
        let line = Line::new(&membership.url, Some(&membership.token));
        let _ = line.and_then(|line| line.call::<serde_json::Value>("/machine/v1/leave", &()));
    }
    if !Organisation::leave(&state)? {
        return Err(no_member());
    }
    record("team.leave", "")?;
    Live::open()?.reimpose()
}

pub fn organisation() -> Result<Organisation, Problem> {
    Organisation::read(&scabbard_runtime::state()?)?.ok_or_else(no_member)
}

pub fn is_running() -> Result<bool, Problem> {
    Ok(take_turn(&scabbard_runtime::state()?).is_err())
}

impl Link {
    pub fn open(notice: fn(&str)) -> Result<Self, Problem> {
        let (state, organisation) = (scabbard_runtime::state()?, organisation()?);
        Ok(Self {
            _turn: take_turn(&state)?,
            line: Line::new(&organisation.membership.url, Some(&organisation.membership.token))?,
            caught_up: organisation.contact().caught_up.into(),
            organisation: organisation.into(),
            has_skills_changed: true.into(),
            problems: Mutex::default(),
            state,
            notice,
        })
    }

    /// Takes the pack, the orders and the skills, and sends every event. Says whether nothing is wrong.
    pub fn once(&self) -> Result<bool, Problem> {
        let orders = Orders::default();
        std::thread::scope(|threads| orders.fetch(self, threads, 0))?;
        Skills::default().follow(self);
        Sender::default().catch_up(self)?;
        // This also notes how far the machine has caught up.
        std::thread::scope(|threads| orders.fetch(self, threads, 0))?;
        Ok(lock(&self.problems).is_empty())
    }

    /// Never returns, unless it cannot begin.
    pub fn keep(&self) -> Result<std::convert::Infallible, Problem> {
        let (orders, mut watch) = (Orders::default(), Watch::from_now()?);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                let mut sender = Sender::default();
                self.repeat("sending events", || sender.catch_up(self).map(|()| sleep(TICK)))
            });
            threads.spawn(|| {
                let mut skills = Skills::default();
                loop {
                    skills.follow(self);
                    sleep(TICK);
                }
            });
            threads.spawn(|| {
                let mut armed = (0, Vec::new());
                self.repeat("playbooks", || self.watch(&mut watch, &mut armed).map(|()| sleep(TICK)))
            });
            let mut wait = 0;
            self.repeat("hearing from the server", || {
                orders.fetch(self, threads, std::mem::take(&mut wait))?;
                wait =
                    (lock(&self.organisation).pack.terms.silence().as_secs() / 3).clamp(1, crate::wire::LONGEST_WAIT);
                Ok(())
            })
        })
    }

    /// `armed` has the playbooks of a version of the pack.
    fn watch(&self, watch: &mut Watch, armed: &mut (u64, Vec<Playbook>)) -> Result<(), Problem> {
        let pack = Some(lock(&self.organisation)).filter(|it| it.pack.version != armed.0).map(|it| it.pack.clone());
        if let Some(pack) = pack {
            let playbooks = pack.terms.playbooks.iter().map(|(name, text)| Playbook::parse(name, text));
            *armed = (pack.version, playbooks.collect::<Result<_, _>>()?);
        }
        watch.look(&armed.1, false, &|result| match result {
            Ok(review) => (self.notice)(&format!("the playbook {} answered {}", review.playbook, review.target)),
            Err(problem) => (self.notice)(&problem.in_short()),
        })
    }

    /// After a failure it waits longer each time, and by chance, so that a fleet does not come back all at once.
    fn repeat(&self, part: &str, mut work: impl FnMut() -> Result<(), Problem>) -> ! {
        let mut pause = TICK;
        loop {
            let result = work();
            self.note(part, result.as_ref().err());
            pause = if result.is_ok() { TICK } else { (pause * 3 / 2).min(LONGEST_PAUSE) };
            if result.is_err() {
                sleep(pause / 2 + pause * u32::from(random::<1>().map_or(0, |[byte]| byte)) / 512);
            }
        }
    }

    /// Tells the user when something goes wrong with `part`, and when it is well again.
    fn note(&self, part: &str, problem: Option<&Problem>) {
        let (mut problems, text) = (lock(&self.problems), problem.map(Problem::in_short));
        let before = text.clone().and_then(|text| problems.insert(part.into(), text));
        match text {
            Some(text) if before.as_ref() != Some(&text) => (self.notice)(&format!("{part}: {text}")),
            None if problems.remove(part).is_some() => (self.notice)(&format!("{part}: it works again")),
            _ => {}
        }
    }

    fn skills_changed(&self) {
        self.has_skills_changed.store(true, Ordering::Relaxed);
    }
}

fn take_turn(state: &State) -> Result<File, Problem> {
    let path = state.folder("team")?.join("link.lock");
    let file = File::create(&path).map_err(|error| Problem::io("create", &path, error))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Problem::new("`scabbard team link` is running").hint("stop it first")),
        Err(TryLockError::Error(error)) => Err(Problem::io("lock", &path, error)),
    }
}

fn record(action: &str, resource: &str) -> Result<(), Problem> {
    let event = Event { action: action.into(), resource: resource.into(), ..Event::default() };
    Past::open()?.record(format!("scabbard {} {resource}", action.replace('.', " ")).trim_end(), event)
}

fn no_member() -> Problem {
    Problem::new("this machine is in no organisation").hint("an admin gives you the line for `scabbard team join`")
}
