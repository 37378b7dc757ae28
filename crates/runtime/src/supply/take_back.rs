//! Revokes versions and publishers.

use std::collections::BTreeMap;
use std::path::Path;

use scabbard_core::Problem;
use scabbard_recovery::Target;
use scabbard_store::State;

use super::Supply;
use crate::config::Options;
use crate::live::Live;
use crate::place::Place;
use crate::shelf::lock::Lock;
use crate::shelf::revoked::{Ban, Banned, Revoked, by_id, is_hash, split_kind};
use crate::shelf::{Item, Kind, Release, Shelf};
use crate::user::User;

/// Of a hash, this much can stand for it.
const SHORTEST_HASH: usize = 8;

/// A revocation of skills, servers or signers, from the words that name it to its effect on the shelves.
pub(crate) struct Recall<'a> {
    pub user: &'a User,
    pub state: &'a State,
    pub place: Option<&'a Place>,
}

impl Recall<'_> {
    /// What `text` revokes. A name alone could be a host's or a tool's too, and counts only with `is_last_resort`.
    pub(crate) fn bans(&self, text: &str, is_last_resort: bool) -> Result<Option<Vec<Ban>>, Problem> {
        let mut claimed_as = None;
        let what = match text.split_once(':') {
            Some(("publisher", name)) => {
                let unknown =
                    || Problem::new(format!("there is no publisher `{name}` in the settings")).hint("give key:FILE");
                let terms = Supply::open(&Options::default(), |_| {}, |_| {})?.settings.supply;
                let publisher = terms.publishers.get(name).ok_or_else(unknown)?;
                claimed_as.clone_from(&publisher.claimed_as);
                Banned::Signer(publisher.id.clone())
            }
            Some(("key", key)) => match self.user.resolve(key.as_ref(), "".as_ref()) {
                path if path.is_file() => {
                    let pem = scabbard_supply::read_text(&path)?;
                    claimed_as = Some(scabbard_supply::claimed_as(&pem)?);
                    Banned::Signer(scabbard_supply::key_id(&pem)?)
                }
                _ => by_id(key)?,
            },
            Some(("sha256", hex)) => self.by_hash(hex)?,
            _ => match self.by_name(text, is_last_resort)? {
                Some(what) => what,
                None => return Ok(None),
            },
        };
        Ok(Some(vec![Ban { claimed_as, ..Ban::of(what, self.user.name(), None) }]))
    }

    /// Puts `bans` in force, unless this is a dry run. Returns the versions that they cover, and a line for each.
    pub(crate) fn apply(&self, bans: Vec<Ban>, is_dry: bool, live: &Live) -> Result<(Target, Vec<String>), Problem> {
        let (shelves, before) = (Shelf::all(self.state)?, Revoked::read(self.state)?);
        // A list may be imported every day, and must not take back what a person has released since.
        let again = bans.iter().all(|ban| before.bans.contains(ban));
        let after = Revoked { bans: [before.bans.as_slice(), &bans].concat(), ..Revoked::default() };
        let (mut covered, mut lines, mut locks) = (BTreeMap::new(), Vec::new(), Vec::new());
        let verb = if is_dry { "would revoke" } else { "revoked" };
        for (shelf, item) in shelves.iter().flat_map(|shelf| shelf.items.iter().map(move |item| (shelf, item))) {
            let hit: Vec<_> = item.releases.iter().filter(|it| bans.iter().any(|ban| ban.covers(item, it))).collect();
            let Some(last) = hit.last() else { continue };
            covered.extend(hit.iter().map(|release| (release.hash.clone(), item.title(release))));
            let labels = Vec::from_iter(hit.iter().map(|release| release.label())).join(", ");
            let is_here = shelf.workspace.as_ref().is_none_or(|own| self.place.is_some_and(|it| it.workspace == *own));
            let project = shelf.workspace.as_ref().filter(|_| !is_here).map(|path| format!(" in {}", path.display()));
            let next = match item.good(&after).next() {
                Some(next) if item.good(&before).next() == Some(next) && !last.is_candidate() => String::new(),
                Some(next) => format!("; {} takes over", next.label()),
                None => "; no good version is left".into(),
            };
            lines.push(format!("{verb} the {} {} {labels}{}{next}", item.kind, item.name, project.unwrap_or_default()));
            locks.extend((is_here && item.is_admitted()).then_some((shelf.workspace.as_deref(), item)));
        }
        let unmet = bans.iter().filter(|_| covered.is_empty());
        lines.extend(unmet.map(|ban| format!("{verb} {}, which nothing on this machine fits yet", ban.id())));
        if !is_dry {
            Revoked::edit(self.state, |all| bans.into_iter().for_each(|ban| all.add(ban, covered.clone())))?;
            live.resupply(Vec::new());
            for (scope, item) in locks {
                let path = Lock::path(self.user, scope);
                let written = if path.is_symlink() { Ok(()) } else { Lock::write(&path, item, &after) };
                lines.extend(written.err().map(|problem| problem.in_short()));
            }
        }
        Ok((Target::Supply { hashes: covered.into_keys().collect(), again }, lines))
    }

    fn by_hash(&self, hex: &str) -> Result<Banned, Problem> {
        let (shelves, id) = (Shelf::all(self.state)?, format!("sha256:{}", hex.to_ascii_lowercase()));
        let mut releases = shelves.iter().flat_map(|shelf| &shelf.items).flat_map(|item| &item.releases);
        if releases.clone().filter_map(|release| release.signed.as_ref()).any(|signed| signed.ids.contains(&id)) {
            return Ok(Banned::Signer(id));
        }
        match releases.find(|release| hex.len() >= SHORTEST_HASH && release.hash.starts_with(&id)) {
            Some(release) => Ok(Banned::Hash(release.hash.clone())),
            None if is_hash(hex) => Ok(Banned::Hash(id)),
            None => Err(Problem::new(format!("no version has the hash {id}")).hint("give all 64 digits")),
        }
    }

    fn by_name(&self, text: &str, is_last_resort: bool) -> Result<Option<Banned>, Problem> {
        let (kind, rest) = split_kind(text);
        let (name, version) = match rest.rsplit_once('@') {
            Some((name, version)) if !name.is_empty() => (name, Some(version)),
            _ if kind.is_none() && !is_last_resort => return Ok(None),
            _ => (rest, None),
        };
        let (mut shelves, revoked) = (Shelf::all(self.state)?, Revoked::read(self.state)?);
        let rank = |own: &Path| if self.place.is_some_and(|place| place.workspace == own) { 0 } else { 2 };
        shelves.sort_by_key(|shelf| shelf.workspace.as_deref().map_or(1, rank));
        let is_it = |item: &&Item| {
            kind.is_none_or(|kind| kind == item.kind) && item.releases.iter().any(|it| item.names(it).contains(&name))
        };
        let mut items: Vec<_> = shelves.iter().flat_map(|shelf| &shelf.items).filter(is_it).collect();
        items.sort_by_key(|item| !item.is_admitted());
        let kind = match (kind, items.first()) {
            (Some(kind), _) => kind,
            (None, None) => return Ok(None),
            (None, Some(first)) if items.iter().all(|item| item.kind == first.kind) => first.kind,
            _ => {
                return Err(Problem::new(format!("a skill and a server are called `{name}`"))
                    .hint(format!("write skill:{rest} or server:{rest}")));
            }
        };
        let Some(version) = version else {
            let none = || Problem::new(format!("no version of the {kind} {name} is in use")).hint(every(kind, name));
            let newest = items.iter().find_map(|item| item.newest(&revoked)).ok_or_else(none)?;
            return Ok(Some(Banned::Hash(newest.hash.clone())));
        };
        let is_hashed =
            |it: &&Release| version.len() >= SHORTEST_HASH && it.hash.starts_with(&format!("sha256:{version}"));
        let version_or_all = Some(version.to_owned()).filter(|version| version != "*");
        Ok(Some(match items.iter().flat_map(|item| &item.releases).find(is_hashed) {
            Some(release) => Banned::Hash(release.hash.clone()),
            None => Banned::Named { kind, name: name.into(), version: version_or_all },
        }))
    }
}

impl Supply {
    pub fn revocations(&self) -> Result<Vec<Ban>, Problem> {
        Ok(Revoked::read(&self.state)?.bans)
    }

    /// Takes back a revocation, by its id. What was quarantined stays so.
    pub fn lift(&self, id: &str) -> Result<(), Problem> {
        let recall = Recall { user: &self.user, state: &self.state, place: Some(&self.place) };
        let spelt: Vec<_> = recall.bans(id, false).ok().flatten().iter().flatten().map(Ban::id).collect();
        let is_it = |ban: &Ban| ban.id() == id || spelt.contains(&ban.id());
        if self.revocations()?.iter().any(|ban| is_it(ban) && ban.is_imposed()) {
            return Err(Problem::new(format!("your organisation has revoked `{id}`"))
                .hint("one of its responders can lift that"));
        } else if !self.revocations()?.iter().any(is_it) {
            return Err(Problem::new(format!("`{id}` is not revoked")).hint("`scabbard revoke --list` shows what is"));
        }
        let event =
            scabbard_core::event::Event { action: "supply.lift".into(), resource: id.into(), ..Default::default() };
        let recovery = crate::keeper::recovery(&self.user, &self.state);
        recovery.record(
            &self.place.workspace.to_string_lossy(),
            &format!("scabbard revoke --lift {id}"),
            event,
            true,
        )?;
        self.lift_where(is_it)
    }

    pub(super) fn lift_where(&self, is_it: impl Fn(&Ban) -> bool) -> Result<(), Problem> {
        let shelves = Shelf::all(&self.state)?;
        Revoked::edit(&self.state, |revoked| {
            revoked.bans.retain(|ban| !is_it(ban));
            let items = || shelves.iter().flat_map(|shelf| &shelf.items);
            let is_revoked = |hash: &String| {
                items().any(|item| item.release(hash).is_some_and(|it| revoked.covering(item, it).is_some()))
            };
            revoked.pending = revoked.pending.clone().into_iter().filter(|(hash, _)| is_revoked(hash)).collect();
        })
    }
}

fn every(kind: Kind, name: &str) -> String {
    format!("{kind}:{name}@VERSION names one, and {kind}:{name}@* all")
}
