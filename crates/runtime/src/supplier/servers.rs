//! Chooses the version of a server that a run gets.

use std::sync::Arc;

use scabbard_core::{Problem, digest};
use scabbard_monitor::Monitor;
use scabbard_sandbox::Control;
use scabbard_sandbox::files::Folder;
use serde_json::Value;

use super::{Supplier, Use, lock};
use crate::config::ServerSettings;
use crate::place::Place;
use crate::shelf::content::Kept;
use crate::shelf::lock::Lock;
use crate::shelf::package::Request;
use crate::shelf::publishers::Terms;
use crate::shelf::revoked::Revoked;
use crate::shelf::{Item, Kind, Release, Shelf, Stage, now};
use crate::user::User;
use crate::view::{Decoy, View};

impl Supplier {
    /// The settings of the version to start. Only a server's first choice in a run can be a canary.
    pub(crate) fn choose_server(
        &self,
        server: &ServerSettings,
        (user, place, terms): (&User, &Place, &Terms),
        is_first: bool,
    ) -> Result<(ServerSettings, Arc<Use>), Problem> {
        let (state, scope) = (&self.recovery.state, server.scope(place));
        let (revoked, shelf) = (Revoked::read(state)?, Shelf::read(state, scope)?);
        let has_versions = server.is_packaged();
        let lock_file = if has_versions { Lock::read(&Lock::path(user, scope))? } else { Lock::default() };
        let admitted = shelf.item(Kind::Server, &server.name, None).filter(|item| has_versions && server.is(item));
        lock_file.check(admitted.unwrap_or(&Item::new(Kind::Server, &server.name, None)))?;
        let (version, using) = match admitted {
            Some(item) => {
                lock_file.remark(item).into_iter().for_each(|text| self.notice(text));
                let is_ready = |release: &Release| server.supply.versions.contains_key(&release.hash);
                let may_draw = is_first && item.candidate(&revoked).is_some_and(is_ready);
                let canary = may_draw.then(|| shelf.draw(state, item, &revoked, &self.pace)).transpose()?.flatten();
                let open = |release: &Release| {
                    let late = || Problem::new("it was admitted after the run began").hint("start a new run");
                    let version = server.supply.versions.get(&release.hash).ok_or_else(late)?.clone()?;
                    if !terms.vouches(&item.names(release), release.signed.as_ref()) {
                        let signed = server.verify_manifest(terms).map_err(|failure| failure.problem())?;
                        terms.check(&item.names(release), signed.as_ref())?;
                    } else {
                        terms.check(&item.names(release), release.signed.as_ref())?;
                    }
                    Ok((version, Use::new(&shelf, item, release, Some(Kept::open(state, release)?), &revoked)))
                };
                item.first_that_opens(canary, &revoked, open, |text| self.notice(text))?
            }
            None if server.supply.source.is_some() => {
                let hint = format!("`scabbard mcp update {}` reviews it", server.name);
                return Err(Problem::new("it has not been admitted on this machine").hint(hint));
            }
            None => (server.clone(), self.take_stock(server, &shelf, terms, &revoked)?),
        };
        let using = Arc::new(using);
        lock(&self.uses).push(Arc::clone(&using));
        Ok((version, using))
    }

    /// Call this before a version is started or dialled.
    pub(crate) fn starting(&self, using: &Use) -> Result<(), Problem> {
        if using.is_halted() {
            return Err(Problem::new("its version is being withdrawn").hint("try again"));
        }
        self.used(using);
        Ok(())
    }

    /// Call this when a server's sandbox is built.
    pub(crate) fn watch_server(
        self: &Arc<Self>,
        using: &Arc<Use>,
        decoys: Vec<Decoy>,
        sandbox: (&Folder, &Control),
        monitor: &Arc<Monitor>,
    ) -> Result<(), Problem> {
        using.bind(monitor);
        self.watch_decoys(using, decoys, sandbox, monitor);
        self.starting(using)
    }

    /// A server that was not admitted is known by its command and its manifest, so that it can be revoked too.
    fn take_stock(
        &self,
        server: &ServerSettings,
        shelf: &Shelf,
        terms: &Terms,
        revoked: &Revoked,
    ) -> Result<Use, Problem> {
        let (found, about) = (format!("{:.16}", digest(server.identity.as_bytes())), &server.manifest.server);
        let manifest = server.supply.manifest.as_ref().map(|(text, _)| &**text);
        let all = serde_json::json!([server.name, server.command, server.url.as_ref().map(url::Url::as_str), manifest]);
        let release = Release {
            version: about.version.as_ref().and_then(Value::as_str).map(|text| format!("{text:.64}")),
            own_name: Some(about.name.clone()),
            hash: format!("sha256:{}", digest(all.to_string().as_bytes())),
            signed: server.verify_manifest(terms).map_err(|failure| failure.problem())?,
            ..Release::default()
        };
        let item = Item::new(Kind::Server, &server.name, Some(&found));
        revoked.check(&item, &release)?;
        terms.check(&item.names(&release), release.signed.as_ref())?;
        let using = Use::new(shelf, &item, &release, None, revoked);
        if using.on(shelf).is_none_or(|known| known.stage != Stage::Stable || known.signed != release.signed) {
            Shelf::edit(&self.recovery.state, shelf.workspace.as_deref(), |shelf| {
                shelf
                    .entry(Kind::Server, &server.name, Some(&found))
                    .map(|item| item.put(release, Stage::Stable, now()))
            })?;
            if let Some((request, _)) = Request::of(&server.command).filter(|_| server.identity.is_empty()) {
                let hint = format!("`scabbard mcp update {}` pins it", server.name);
                self.notice(
                    Problem::new(format!("any version of {} may be started", request.name)).hint(hint).in_short(),
                );
            }
        }
        Ok(using)
    }
}

impl Use {
    /// Only an admitted version has a rollout that decoys could tell anything to.
    pub(crate) fn lay_decoys(&self, view: &mut View) -> Vec<Decoy> {
        if self.item.found.is_some() { Vec::new() } else { view.add_decoys(&self.release.paths, &self.usual_findings) }
    }

    pub(crate) fn has_failed(&self) {
        self.note(true);
    }
}
