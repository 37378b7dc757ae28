//! Admission: a version is fetched, verified and reviewed, and only then put on the shelf.

mod download;
mod git;
mod install;
mod servers;
mod skills;
mod source;
mod sync;
mod trial;

use scabbard_core::Problem;
use scabbard_supply::{Bundle, Failure, read_artifact};

pub(crate) use self::servers::Offered;
use self::source::Fetched;
pub(crate) use self::trial::list_tools;
use super::{Halt, Scope, Supply};
use crate::shelf::content::sweep;
use crate::shelf::lock::Pin;
use crate::shelf::publishers::Signed;
use crate::shelf::review::{Approve, Claims, Proposal};
use crate::shelf::revoked::Revoked;
use crate::shelf::{Item, Kind, Release, Shelf, Stage, now};

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Admitting {
    /// For all of the user's projects.
    pub for_user: bool,
    /// The folder within the source, if it holds several.
    pub path: Option<String>,
    pub downgrade: bool,
    /// An update stays staged until a person starts it.
    pub hold: bool,
    /// An update is stable at once.
    pub now: bool,
    /// It must have this hash, which the organisation has approved.
    pub hash: Option<String>,
    /// It must be this version of a lock.
    pin: Option<Pin>,
    /// It is no update, whatever had its name before.
    pub(crate) is_new: bool,
}

/// A version that a person or the policy has let in.
struct Accepted {
    item: Item,
    release: Release,
    proposal: Proposal,
    /// `None` if it is in use already.
    stage: Option<Stage>,
}

impl Supply {
    /// Takes an admitted skill out of use. Its past can still be revoked.
    pub fn remove_skill(&self, name: &str, for_user: bool) -> Result<String, Problem> {
        self.remove(Kind::Skill, name, for_user)
    }

    fn remove(&self, kind: Kind, name: &str, for_user: bool) -> Result<String, Problem> {
        let (workspace, item) = self.find(name, Some(kind), for_user)?;
        item.releases.last().map(|release| self.record("supply.remove", &item, release)).transpose()?;
        self.change(workspace.as_deref(), (kind, &item.name), |item| {
            item.drop_all(now());
            Ok(())
        })?;
        sweep(&self.state).map(|()| format!("removed the {kind} {}", item.name))
    }

    /// Who has signed what was fetched, as a whole folder or else as the one file that it came in.
    fn verify(&self, fetched: &Fetched, names: &[&str], claims: &mut Claims) -> Result<Option<Signed>, Halt> {
        let terms = &self.settings.supply;
        let mut signed = terms.verify_folder(&fetched.folder, names).map_err(Halt::of_failure)?;
        let mut bundle = Bundle::of_skill(&fetched.folder).ok().flatten();
        if let Some((file, beside)) = fetched.file.as_ref().filter(|_| signed.is_none()) {
            bundle = bundle.or(beside.clone());
            if !terms.publishers.is_empty() {
                signed = terms.verify_file(&read_artifact(file)?, beside.as_ref(), names).map_err(Halt::of_failure)?;
            }
        }
        claims.signer = bundle.map(|bundle| bundle.claimed_signer().unwrap_or("nobody".into()));
        Ok(signed)
    }

    /// Holds a version to the policy, and to a person if it is the first or has widened.
    fn weigh(
        &self,
        (scope, kind, name): (Scope, Kind, &str),
        (mut release, claims): (Release, Claims),
        changes: impl FnOnce(&Release) -> Vec<String>,
        (how, approve): (&Admitting, Approve),
    ) -> Result<Accepted, Halt> {
        let (revoked, shelf) = (Revoked::read(&self.state)?, Shelf::read(&self.state, scope)?);
        let mut item = shelf.item(kind, name, None).cloned().unwrap_or_else(|| Item::new(kind, name, None));
        how.is_new.then(|| item.drop_all(now()));
        let title = item.title(&release);
        let refused = |why: String, hint: String| Halt::Refused(Problem::new(why).within(&title).hint(hint));
        if how.pin.as_ref().is_some_and(|pin| pin.hash != release.hash) {
            let hint = format!("if the change is right, `{} add` reviews and pins it", kind.command());
            return Err(refused("its source does not hold what the lock pins".into(), hint));
        }
        if how.hash.as_ref().is_some_and(|hash| *hash != release.hash) {
            let why = format!("its source holds {}, which is not what your organisation approved", release.hash);
            return Err(refused(why, "tell one of its publishers".into()));
        }
        let checked = self.settings.supply.check(&item.names(&release), release.signed.as_ref());
        checked.map_err(|problem| Halt::Refused(problem.within(&title)))?;
        let known = item.release(&release.hash);
        if let Some(known) = known.filter(|known| known.stage == Stage::RolledBack) {
            let why = format!("it was rolled back: {}", known.reason.as_deref().unwrap_or_default());
            return Err(refused(
                why,
                format!("wait for a newer one, or try it again with `scabbard rollout start {name}`"),
            ));
        }
        let approved: Vec<_> = item.candidate(&revoked).into_iter().chain(item.good(&revoked).take(1)).collect();
        let newest = approved.first().filter(|newest| newest.hash != release.hash);
        let was_in_use = known.is_some_and(|known| matches!(known.stage, Stage::Stable | Stage::Retired));
        if let Some(newest) = newest.filter(|newest| !how.downgrade && (was_in_use || release.is_older_than(newest))) {
            return Err(refused(
                format!("it is older than {}", newest.label()),
                "pass --downgrade if you mean it".into(),
            ));
        }
        let shelves = self.shelves()?;
        let others = shelves.iter().flat_map(|shelf| &shelf.items).filter(|other| other.kind == kind);
        let others: Vec<_> = others.filter(|other| other.name != name).map(|other| other.name.as_str()).collect();
        let names: Vec<String> = item.names(&release).into_iter().map(Into::into).collect();
        // A name is no likelier to mislead in a later version.
        names.iter().filter(|_| approved.is_empty()).for_each(|name| release.flag_look_alike(name, &others));
        release.claimed_signer.clone_from(&claims.signer);
        revoked.check(&item, &release).map_err(|problem| Halt::Refused(problem.within(&title)))?;
        let mut proposal = Proposal::new(&item, &release, &approved, claims, &self.settings.supply);
        proposal.changes = newest.map(|newest| changes(newest)).unwrap_or_default();
        let is_vouched = self.settings.supply.vouches(&item.names(&release), release.signed.as_ref());
        if newest.is_some() && how.pin.is_some() && !was_in_use && !is_vouched {
            proposal.widen("only the lock speaks for it, and anyone who can commit can write that".into());
        }
        let failed = item.releases.last().filter(|last| newest.is_some() && last.stage == Stage::RolledBack);
        if let Some((last, ban)) = failed.and_then(|last| Some((last, revoked.covering(&item, last)?))) {
            proposal.widen(format!("it follows {}, and {ban}", last.label()));
        }
        let is_steered = known.is_some_and(Release::is_candidate) && (how.now || how.hold);
        let stage = match item.good(&revoked).next() {
            _ if !approved.is_empty() && newest.is_none() && !is_steered => None,
            Some(_) if !how.now && !was_in_use => Some(if how.hold { Stage::Held } else { Stage::Staged }),
            _ => Some(Stage::Stable),
        };
        if stage.is_some() || proposal.needs_approval {
            ask(&proposal, approve)?;
        }
        Ok(Accepted { item, release, proposal, stage })
    }

    /// Puts the version on the shelf. Returns what the user should know.
    fn commit(&self, scope: Scope, accepted: Accepted, how: &Admitting) -> Result<String, Problem> {
        let Accepted { item, release, stage, .. } = accepted;
        let (title, name, pace) = (item.title(&release), &item.name, self.settings.supply.pace);
        stage.map(|_| self.record("supply.admit", &item, &release)).transpose()?;
        self.change(scope, (item.kind, name), |item| {
            how.is_new.then(|| item.drop_all(now()));
            match (stage, item.release_mut(&release.hash)) {
                (None, Some(known)) => {
                    let Release { stage, since, reason, share, chances, tally, findings, .. } = known.clone();
                    *known = Release { stage, since, reason, share, chances, tally, findings, ..release };
                }
                (stage, _) => item.put(release, stage.unwrap_or_default(), now()),
            }
            Ok(())
        })?;
        sweep(&self.state)?;
        let wait = humantime::format_duration(pace.staged_for);
        let after = if pace.staged_for.is_zero() { String::new() } else { format!("after {wait} ") };
        Ok(match stage {
            None => format!("{title} is up to date"),
            Some(Stage::Held) => format!("staged {title}; `scabbard rollout start {name}` begins its rollout"),
            Some(Stage::Staged) => format!(
                "staged {title}; {after}{}% of runs get it, and all after {} clean ones; `scabbard rollout` shows how it does",
                pace.share, pace.clean_runs
            ),
            Some(_) => format!("admitted {title}"),
        })
    }
}

impl Halt {
    fn of_failure(failure: Failure) -> Self {
        match failure {
            Failure::BadInput(problem) => Self::Failed(problem),
            other => Self::Refused(other.problem()),
        }
    }
}

pub(super) fn ask(proposal: &Proposal, approve: Approve) -> Result<(), Halt> {
    let Proposal { kind, name, hash, .. } = proposal;
    if approve(proposal) || !proposal.needs_approval {
        return Ok(());
    }
    let hint = format!(
        "answer on a terminal, or approve just this by adding --yes={:.20}",
        hash.trim_start_matches("sha256:")
    );
    Err(Halt::Refused(Problem::new(format!("the {kind} {name} was not approved, so nothing has changed")).hint(hint)))
}
