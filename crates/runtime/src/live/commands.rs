//! What a person can do to the runs that are going, and to the answers that a project remembers.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::host::{HostPattern, parse_port};
use scabbard_core::plan::Plan;
use scabbard_monitor::{Answer, Ask, Grant};
use scabbard_store::{Reader, Remembered, RunState, State};

use super::client::{Call, Sockets};
use super::{Additions, Order, Status};
use crate::config::{Options, SecretSetting, Settings, Source, parse_grant, parse_secret, read_plan};
use crate::place::Place;
use crate::user::User;
use crate::{nest, secrets};

/// The runs of this user that are going.
pub struct Live {
    user: User,
    state: State,
    sockets: Sockets,
    unheard: RefCell<Vec<Problem>>,
    /// The runs that took a call and did not answer.
    silent: RefCell<BTreeSet<String>>,
}

/// What `scabbard widen` takes, in the syntax of `scabbard run`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Widening {
    pub allow: Vec<String>,
    pub allow_private: Vec<String>,
    pub secret: Vec<String>,
    pub forward: Vec<String>,
    pub grant: Vec<String>,
}

impl Live {
    pub fn open() -> Result<Self, Problem> {
        nest::check_outside()?;
        let user = User::current()?;
        let state = user.state()?;
        Ok(Self {
            sockets: Sockets::open(&state, user.seat.by.clone())?,
            user,
            state,
            unheard: RefCell::default(),
            silent: RefCell::default(),
        })
    }

    /// Why some runs have no part in what was returned so far.
    pub fn unheard(&self) -> Vec<Problem> {
        self.unheard.take()
    }

    /// The asks that are waiting, oldest first: all, or the one whose id starts with `id`.
    pub fn asks(&self, id: Option<&str>) -> Result<Vec<Ask>, Problem> {
        Ok(self.waiting(id)?.into_iter().map(|(_, ask)| ask).collect())
    }

    /// Answers the ask whose id starts with `id`, or all. Returns those that it answered.
    pub fn answer(&self, id: Option<&str>, answer: Answer) -> Result<Vec<Ask>, Problem> {
        let mut answered = Vec::new();
        for (socket, ask) in self.waiting(id)? {
            match self.order(&socket, &Order::Answer(ask.id.clone(), answer)) {
                Err(problem) if id.is_some() => return Err(problem),
                result => answered.extend(result.map(|_| ask)),
            }
        }
        Ok(answered)
    }

    /// Answers the agent's question whose id starts with `id`.
    pub fn reply(&self, id: &str, text: &str) -> Result<(), Problem> {
        let reply = |(socket, ask): (String, Ask)| self.order(&socket, &Order::Reply(ask.id, text.into())).map(drop);
        self.waiting(Some(id))?.into_iter().try_for_each(reply)
    }

    /// Says yes to the ask `id`, for the person whom the organisation's `signature` vouches for.
    pub fn attest(&self, id: &str, signature: &str) -> Result<(), Problem> {
        let attest =
            |(socket, ask): (String, Ask)| self.order(&socket, &Order::Attest(ask.id, signature.into())).map(drop);
        self.waiting(Some(id))?.into_iter().try_for_each(attest)
    }

    /// Has every run take the organisation's pack and the disabled tools as they are now.
    pub fn reimpose(&self) -> Result<(), Problem> {
        self.call_all(&Order::Reimpose).map(|calls| drop(self.answers::<Vec<String>>(calls)))
    }

    /// The outermost runs that are going. It asks none of them.
    pub fn going(&self) -> Result<Vec<String>, Problem> {
        let mut runs = self.sockets.runs()?;
        runs.retain(|run| scabbard_store::is_alive(&self.state, run));
        runs.sort();
        Ok(runs)
    }

    /// Ends every run. Returns those that were going.
    pub fn kill_all(&self) -> Result<Vec<String>, Problem> {
        let calls = self.call_all(&Order::Kill(None))?;
        let killed = calls.iter().map(|call| call.see_killed().map(|()| call.run.clone()));
        Ok(killed.filter_map(|killed| killed.map_err(|problem| self.unheard.borrow_mut().push(problem)).ok()).collect())
    }

    /// Ends the run whose id starts with `run`, or this workspace's latest. Returns its id.
    pub fn kill(&self, run: Option<&str>) -> Result<String, Problem> {
        // A run that is suspended or stuck cannot be asked for its id.
        let named = match run {
            Some(run) => self.sockets.runs()?.into_iter().filter(|id| !run.is_empty() && id.starts_with(run)).collect(),
            None => vec![self.latest()?],
        };
        let (socket, run) = match named.as_slice() {
            [id] => (id.clone(), id.clone()),
            _ => self.find(run).map(|(socket, run, _)| (socket, run))?,
        };
        let call = self.sockets.call(&socket, &Order::Kill(Some(run.clone())))?;
        call.ok_or_else(|| ended(&run))?.see_killed().map(|()| run)
    }

    /// The tokens and secrets of one run and those within it, or of all.
    pub fn grants(&self, run: Option<&str>) -> Result<Vec<Grant>, Problem> {
        Ok(self.granted(run)?.into_iter().map(|(_, grant)| grant).collect())
    }

    /// Revokes the token whose id starts with `id`, or the secret of that name in every run. Returns what it revoked.
    pub fn revoke(&self, id: &str, run: Option<&str>) -> Result<Vec<Grant>, Problem> {
        let (held, is_left) = (self.holders(id, run), self.leave(&Order::Revoke(id.into()), run));
        let secrets = held.or_else(|problem| if is_left { Ok(Vec::new()) } else { Err(problem) })?;
        let calls = secrets.iter().map(|(socket, grant)| self.sockets.call(socket, &Order::Revoke(grant.id.clone())));
        self.answers::<Vec<String>>(calls.collect::<Result<Vec<_>, _>>()?.into_iter().flatten());
        Ok(secrets.into_iter().map(|(_, grant)| grant).collect())
    }

    /// Has every run give up the versions that are revoked or rolled back. A suspended one does so when it goes on.
    pub(crate) fn resupply(&self, exposed: Vec<(String, String)>) {
        match self.call_all(&Order::Resupply(exposed)) {
            Ok(calls) => drop(self.answers::<Vec<String>>(calls)),
            Err(problem) => self.unheard.borrow_mut().push(problem),
        }
    }

    /// What [`Self::revoke`] would revoke.
    pub fn held(&self, id: &str, run: Option<&str>) -> Result<Vec<Grant>, Problem> {
        Ok(self.holders(id, run)?.into_iter().map(|(_, grant)| grant).collect())
    }

    /// Returns the run's id, and a line for each thing that it was given.
    pub fn widen(&self, run: Option<&str>, widening: &Widening) -> Result<(String, Vec<String>), Problem> {
        let (socket, run, status) = self.find(run)?;
        let place = Place::around(status.workspace.into(), &self.user)?;
        let mut additions = Additions { run: run.clone(), ..Additions::default() };
        for (hosts, private) in [(&widening.allow, false), (&widening.allow_private, true)] {
            for host in hosts {
                additions.hosts.push((host.parse::<HostPattern>()?.to_string(), private));
            }
        }
        additions.ports = widening.forward.iter().map(|port| parse_port(port)).collect::<Result<_, _>>()?;
        for line in &widening.grant {
            additions.steps.extend(parse_grant(line, &place)?);
        }
        for text in &widening.secret {
            let (name, host) = parse_secret(text)?;
            let value = self.secret_value(&name, &place)?;
            additions.secrets.push((name, vec![host.to_string()], value));
        }
        self.order(&socket, &Order::Widen(additions)).map(|lines| (run, lines))
    }

    /// The answers that this workspace remembers.
    pub fn remembered(&self) -> Result<Vec<Remembered>, Problem> {
        Remembered::all(&self.state, &Place::current(&self.user)?.workspace)
    }

    /// Forgets the answer whose id starts with `id`, in this workspace's runs that are going too.
    pub fn forget(&self, id: &str) -> Result<Remembered, Problem> {
        let workspace = Place::current(&self.user)?.workspace;
        let named = self.remembered()?.into_iter().filter(|answer| answer.id.starts_with(id)).collect();
        let answer = only(named, "remembered answer of this project", id, "`scabbard approvals --always` lists them")?;
        answer.forget(&self.state, &workspace)?;
        for (socket, _) in self.statuses()?.iter().filter(|(_, status)| status.workspace == workspace.to_string_lossy())
        {
            let _ = self.order(socket, &Order::Forget(answer.id.clone()));
        }
        self.leave(&Order::Forget(answer.id.clone()), None);
        Ok(answer)
    }

    /// The lines of a run's plan. Inside a sandbox that is its own, and `proposed` is a plan to put in its place; the
    /// inner error is a refusal.
    pub fn plan(run: Option<&str>, proposed: Option<&Path>) -> Result<Result<Vec<String>, Problem>, Problem> {
        if nest::is_inside() {
            let read = |path| read_plan(path, &Place::current(&User::current()?)?).map(|(_, steps)| Plan(steps));
            return nest::plan(proposed.map(read).transpose()?);
        }
        if proposed.is_some() {
            return Err(Problem::new("a plan is proposed from inside a run")
                .hint("from outside, `scabbard widen --grant` adds a step, and `scabbard revoke` takes one away"));
        }
        let (_, run, status) = Self::open()?.find(run)?;
        Ok(Ok(status
            .runs
            .iter()
            .filter(|(id, _)| *id == run)
            .flat_map(|(_, steps)| steps)
            .map(ToString::to_string)
            .collect()))
    }

    /// From where the settings say, and else from this process's variable.
    fn secret_value(&self, name: &str, place: &Place) -> Result<String, Problem> {
        let mut settings = Settings::load(&Options::default(), &self.user, place, &self.state)?;
        let (hosts, source, locate) = (
            Vec::new(),
            Source::Variable(name.into()),
            std::sync::Arc::new(|problem: Problem| problem.within("--secret")),
        );
        let configured = settings.secrets.remove(name).filter(|_| self.user.variable(name).is_none());
        let setting =
            configured.unwrap_or(SecretSetting { hosts, source, place: scabbard_egress::Place::Usual, locate });
        secrets::fetch(name, &setting, &self.user, &[place.roots(), settings.write].concat())
    }

    fn waiting(&self, id: Option<&str>) -> Result<Vec<(String, Ask)>, Problem> {
        let all = self
            .statuses()?
            .into_iter()
            .flat_map(|(socket, status)| status.asks.into_iter().map(move |ask| (socket.clone(), ask)));
        let mut named: Vec<_> = all.filter(|(_, ask)| ask.id.starts_with(id.unwrap_or_default())).collect();
        named.sort_by(|(_, a), (_, b)| a.time.cmp(&b.time));
        match id {
            Some(id) => only(named, "ask that is waiting", id, "`scabbard approvals` lists them").map(|ask| vec![ask]),
            None => Ok(named),
        }
    }

    fn holders(&self, id: &str, run: Option<&str>) -> Result<Vec<(String, Grant)>, Problem> {
        let (mut secrets, mut tokens): (Vec<_>, Vec<_>) =
            self.granted(run)?.into_iter().partition(|(_, grant)| grant.kind == "secret");
        secrets.retain(|(_, secret)| secret.id == id);
        tokens.retain(|(_, token)| token.id.starts_with(id));
        if secrets.is_empty() {
            secrets.push(only(tokens, "token or secret of a run that is going", id, "`scabbard grants` lists them")?);
        }
        Ok(secrets)
    }

    fn granted(&self, run: Option<&str>) -> Result<Vec<(String, Grant)>, Problem> {
        let one = run.map(|run| self.find(Some(run))).transpose()?;
        let nested = one.as_ref().filter(|(socket, run, _)| socket != run).map(|(_, run, _)| run.clone());
        let statuses = one.map_or_else(|| self.statuses(), |(socket, _, status)| Ok(vec![(socket, status)]))?;
        let all = statuses
            .into_iter()
            .flat_map(|(socket, status)| status.grants.into_iter().map(move |grant| (socket.clone(), grant)));
        Ok(all.filter(|(_, grant)| nested.as_ref().is_none_or(|run| grant.run == *run)).collect())
    }

    /// The socket, id and status of the run whose id starts with `run`, or of this workspace's latest.
    fn find(&self, run: Option<&str>) -> Result<(String, String, Status), Problem> {
        let (mut statuses, hint) = (self.statuses()?, "`scabbard runs` lists them");
        let (socket, id) = match run {
            Some(run) => {
                let all = statuses
                    .iter()
                    .flat_map(|(socket, status)| status.runs.iter().map(move |(id, _)| (socket.clone(), id.clone())));
                only(all.filter(|(_, id)| id.starts_with(run)).collect(), "run that is going", run, hint)?
            }
            None => self.latest().map(|id| (id.clone(), id))?,
        };
        statuses.retain(|(other, _)| *other == socket);
        statuses.pop().map(|(socket, status)| (socket, id.clone(), status)).ok_or_else(|| ended(&id))
    }

    /// This workspace's latest outermost run that is going, whether or not it answers.
    fn latest(&self) -> Result<String, Problem> {
        let (reader, workspace, sockets) =
            (Reader::open(&self.state)?, crate::current_workspace()?, self.sockets.runs()?);
        let is_going =
            |id: &String| sockets.contains(id) && reader.run(id).is_ok_and(|run| run.state == RunState::Running);
        let none =
            || Problem::new(format!("no run is going in {workspace}")).hint("name one; `scabbard runs` lists them");
        reader.runs(Some(&workspace), Some(1000))?.into_iter().find(is_going).ok_or_else(none)
    }

    /// Leaves `order` with the runs that have not answered, or those of them whose id starts with `run`, for when they
    /// go on. Says whether there was one.
    fn leave(&self, order: &Order, run: Option<&str>) -> bool {
        let silent = self.silent.take().into_iter().filter(|id| id.starts_with(run.unwrap_or_default()));
        silent.filter(|id| matches!(self.sockets.call(id, order), Ok(Some(_)))).count() > 0
    }

    fn statuses(&self) -> Result<Vec<(String, Status)>, Problem> {
        Ok(self.answers(self.call_all(&Order::Status)?))
    }

    /// Every run gets the order before any answer is awaited.
    fn call_all(&self, order: &Order) -> Result<Vec<Call>, Problem> {
        let calls = self.sockets.runs()?.into_iter().map(|run| self.sockets.call(&run, order));
        Ok(calls.filter_map(|call| call.map_err(|problem| self.unheard.borrow_mut().push(problem)).ok()?).collect())
    }

    fn answers<T: serde::de::DeserializeOwned>(&self, calls: impl IntoIterator<Item = Call>) -> Vec<(String, T)> {
        let answer = |call: Call| {
            let unheard = |problem| {
                self.unheard.borrow_mut().push(problem);
                self.silent.borrow_mut().insert(call.run.clone());
            };
            Some((call.run.clone(), call.answer().map_err(unheard).ok()??))
        };
        calls.into_iter().filter_map(answer).collect()
    }

    fn order(&self, socket: &str, order: &Order) -> Result<Vec<String>, Problem> {
        self.sockets.call(socket, order)?.map(|call| call.answer()).transpose()?.flatten().ok_or_else(|| ended(socket))
    }
}

fn only<T>(mut found: Vec<T>, what: &str, id: &str, hint: &str) -> Result<T, Problem> {
    match (found.pop().filter(|_| !id.is_empty()), found.is_empty()) {
        (Some(one), true) => Ok(one),
        (Some(_), false) => Err(Problem::new(format!("several ids start with `{id}`")).hint("give more of the id")),
        (None, _) => Err(Problem::new(format!("`{id}` is no {what}")).hint(hint)),
    }
}

fn ended(run: &str) -> Problem {
    Problem::new(format!("run {run} has ended")).hint("`scabbard runs` lists the runs")
}
