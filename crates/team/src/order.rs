//! All that a console or the server can have a machine do. It runs no command of theirs.

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_evidence::profile::Profile;
use scabbard_runtime::organisation::Disabled;
use scabbard_runtime::{Answer, Listed, Live, Options, Past, Revoking, Seat, Steering, Supply, Undo};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::disabling::set_tool;
use crate::playbook::{Playbook, Response, Review};
use crate::{scorecard, views};

/// Of those that were used last.
const MOST_WORKSPACES: usize = 50;
const MOST_ENTRIES: usize = 500;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Errand {
    /// As the ledger will name them.
    pub by: String,
    /// One that the ledger knows. Without one, it is the run's, or else none.
    pub workspace: Option<String>,
    pub order: Order,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Order {
    Answer {
        ask: String,
        answer: Answer,
    },
    /// To a question, in words.
    Reply {
        ask: String,
        text: String,
    },
    /// A yes that the organisation has signed.
    Attest {
        ask: String,
        signature: String,
    },
    Stop {
        run: String,
    },
    Why {
        what: String,
    },
    Diff {
        run: String,
        to: Option<String>,
    },
    Undo {
        run: String,
        to: Option<String>,
        paths: Vec<String>,
        dry_run: bool,
    },
    Workspaces,
    Memory,
    Entry {
        id: String,
    },
    Release {
        id: String,
    },
    Drop {
        id: String,
    },
    Revoke {
        target: String,
        repair: bool,
        dry_run: bool,
    },
    Lift {
        target: String,
    },
    Rollouts,
    Steer {
        name: String,
        for_user: bool,
        how: Steer,
    },
    Profile,
    Scorecard {
        play: bool,
    },
    /// With `is_for_all`, a machine that the target has not touched keeps quiet.
    Playbook {
        name: String,
        text: String,
        target: String,
        dry_run: bool,
        is_for_all: bool,
    },
    Reviews,
    Tool {
        tool: String,
        disabled: bool,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Steer {
    Start,
    Hold,
    Promote,
    Back,
}

impl Errand {
    /// It blocks.
    pub fn perform(&self) -> Result<Value, Problem> {
        let reader = scabbard_runtime::ledger()?;
        let workspace = match (&self.order, &self.workspace) {
            (Order::Diff { run, .. } | Order::Undo { run, .. }, _) => reader.run(&reader.find(run)?)?.first.workspace,
            (_, Some(named)) if !reader.workspaces()?.contains(named) => {
                return Err(Problem::new(format!("no run has been in {named}")));
            }
            (_, named) => named.clone(),
        };
        // The root folder is in no workspace.
        self.seat(workspace.as_deref().unwrap_or("/")).take(|| self.carry_out())
    }

    fn seat(&self, folder: &str) -> Seat {
        Seat { by: Some(self.by.clone()), folder: Some(folder.into()) }
    }

    fn carry_out(&self) -> Result<Value, Problem> {
        let supply = || Supply::open(&Options::default(), |_| {}, |_| {});
        let said = |text: String| json!({"message": text});
        Ok(match &self.order {
            Order::Answer { ask, answer } => {
                Live::open()?.answer(Some(ask), *answer).map(|_| said("answered".into()))?
            }
            Order::Reply { ask, text } => Live::open()?.reply(ask, text).map(|()| said("answered".into()))?,
            Order::Attest { ask, signature } => {
                Live::open()?.attest(ask, signature).map(|()| said("answered".into()))?
            }
            Order::Stop { run } => said(format!("stopped run {}", Live::open()?.kill(Some(run))?)),
            Order::Why { what } => {
                let unknown = || Problem::new(format!("no run that has ended is known to have changed {what}"));
                views::story(&Past::open()?.why(Path::new(what))?.ok_or_else(unknown)?)
            }
            Order::Diff { run, to } => {
                views::differences(&Past::open()?.diff(Some(run), to.as_deref(), None, &[], true)?)
            }
            Order::Undo { run, to, paths, dry_run } => {
                let mut undo = Undo::default();
                (undo.paths, undo.dry_run) = (paths.iter().map(PathBuf::from).collect(), *dry_run);
                views::undone(&Past::open()?.undo(Some(run), to.as_deref(), None, undo)?.1)
            }
            Order::Workspaces => json!({"workspaces": scabbard_runtime::ledger()?.workspaces()?}),
            Order::Memory => self.memory()?,
            Order::Entry { id } => views::shown(&Past::open()?.show(id)?),
            Order::Release { id } => said(format!("released {}", Past::open()?.release(id, false)?.source)),
            Order::Drop { id } => {
                let (entry, notices) = Past::open()?.drop_entry(id)?;
                said([vec![format!("dropped {}", entry.source)], notices].concat().join("; "))
            }
            Order::Revoke { target, repair, dry_run } => {
                let (live, mut how) = (Live::open()?, Revoking::default());
                (how.repair, how.dry_run) = (*repair, *dry_run);
                views::revocation(&Past::open()?.revoke(&live, target, &how)?, &live.unheard())
            }
            Order::Lift { target } => {
                supply()?.lift(target).map(|()| said(format!("{target} is no longer revoked")))?
            }
            Order::Rollouts => {
                let supply = supply()?;
                let mut versions = supply.versions()?;
                versions.extend(supply.skills()?.into_iter().filter(|it| it.state == "pinned"));
                let revoked =
                    supply.revocations()?.into_iter().map(|ban| json!({"id": ban.id(), "why": ban.to_string()}));
                let disabled = Disabled::read(&scabbard_runtime::state()?)?.tools;
                json!({"versions": versions, "revoked": Vec::from_iter(revoked), "disabled": disabled})
            }
            Order::Steer { name, for_user, how } => said(supply()?.steer(name, *for_user, &how.steering())?),
            Order::Profile => {
                let Profile { ratings, ways, advice, notices } = Profile::of(&Options::default(), true, None)?;
                json!({"ratings": ratings, "ways": ways, "advice": advice, "notices": notices})
            }
            Order::Scorecard { play } => scorecard::latest(self.workspace.as_deref().unwrap_or_default(), *play)?,
            Order::Playbook { name, text, target, dry_run, is_for_all } => {
                let playbook = Playbook::parse(name, text)?;
                let response =
                    Response { dry_run: *dry_run, is_for_all: *is_for_all, ..Response::to(&playbook, target) };
                json!(response.carry_out()?)
            }
            Order::Reviews => json!({"reviews": Review::latest()?}),
            Order::Tool { tool, disabled } => said(set_tool(tool, *disabled)?),
        })
    }

    /// What waits for a review comes first.
    fn memory(&self) -> Result<Value, Problem> {
        let all = || scabbard_runtime::ledger()?.workspaces();
        let (workspaces, mut entries) = (self.workspace.clone().map_or_else(all, |one| Ok(vec![one]))?, Vec::new());
        for workspace in workspaces.iter().take(MOST_WORKSPACES) {
            match self.seat(workspace).take(|| Past::open()?.entries(Listed::Usual)) {
                // A project inside a repository that is gone may now be in none.
                Err(_) if self.workspace.is_none() && !Path::new(workspace).exists() => {}
                found => entries.extend(found?),
            }
        }
        entries.sort_by(|a, b| (b.awaits_review(), &b.created, &b.id).cmp(&(a.awaits_review(), &a.created, &a.id)));
        entries.dedup_by(|a, b| a.id == b.id);
        Ok(
            json!({"total": entries.len(), "entries": Vec::from_iter(entries.iter().take(MOST_ENTRIES).map(views::entry))}),
        )
    }
}

impl Order {
    /// What it changes, if a later order can take that back.
    pub(crate) fn subject(&self) -> Option<&str> {
        match self {
            Self::Revoke { target, dry_run: false, .. } | Self::Playbook { target, dry_run: false, .. } => Some(target),
            Self::Lift { target: name } | Self::Tool { tool: name, .. } | Self::Steer { name, .. } => Some(name),
            _ => None,
        }
    }

    pub(crate) fn can_be_repeated(&self) -> bool {
        !matches!(self, Self::Playbook { dry_run: false, .. } | Self::Undo { dry_run: false, .. } | Self::Steer { .. })
    }
}

impl Steer {
    fn steering(self) -> Steering {
        match self {
            Self::Start => Steering::Start(None),
            Self::Hold => Steering::Hold,
            Self::Promote => Steering::Promote,
            Self::Back => Steering::Back,
        }
    }
}
