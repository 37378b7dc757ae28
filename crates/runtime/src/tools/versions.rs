//! Serves the version of each server that the supply chain chooses, and the next when that is withdrawn.

use std::sync::{Arc, PoisonError};

use futures_util::future::BoxFuture;
use scabbard_core::Problem;
use scabbard_core::tool::Manifest;
use scabbard_mcp::{Reach, Server, Way};

use super::Toolbox;
use super::remote::Remote;
use crate::config::ServerSettings;
use crate::launch::Launch;
use crate::supplier::{Supplier, Use};

/// Notes each start of a version.
struct Noted {
    reach: Box<dyn Reach>,
    supplier: Arc<Supplier>,
    using: Arc<Use>,
}

/// A server that has no version to start. The others go on without it.
struct Withheld(Problem);

impl Toolbox {
    pub(super) fn choose(self: &Arc<Self>, settings: &ServerSettings) -> Arc<Server> {
        let mut chosen = self.chosen.lock().unwrap_or_else(PoisonError::into_inner);
        let first = || {
            let (server, using) = self.version(settings, true);
            let server = Arc::new(server);
            self.follow(&server, using);
            server
        };
        Arc::clone(chosen.entry(settings.name.clone()).or_insert_with(first))
    }

    fn follow(self: &Arc<Self>, server: &Arc<Server>, using: Option<Arc<Use>>) {
        let (this, server) = (Arc::clone(self), Arc::clone(server));
        let give_way = move || {
            if let Some((next, using)) = this.settings.servers.get(&server.name).map(|it| this.version(it, false)) {
                server.give_way_to(next);
                this.follow(&server, using);
            }
            Ok(())
        };
        if let Some(using) = using {
            using.on_withdrawal(give_way);
        }
    }

    fn version(&self, settings: &ServerSettings, is_first: bool) -> (Server, Option<Arc<Use>>) {
        let (launches, supplier) = (self.launches(), Arc::clone(self.supplier()));
        let choose = || {
            let around = (&launches.user, &launches.place, &self.settings.supply);
            let (version, using) = match settings.supply.is_on_trial {
                true => (settings.clone(), None),
                false => supplier.choose_server(settings, around, is_first).map(|(it, using)| (it, Some(using)))?,
            };
            let (server, launches) = (version.clone(), Arc::clone(&launches));
            let mut reach: Box<dyn Reach> = match version.url {
                Some(_) => Box::new(Remote { server, launches }),
                None => Box::new(Launch { server, launches, using: using.clone() }),
            };
            if let Some(using) = using.clone() {
                reach = Box::new(Noted { reach, supplier: Arc::clone(&supplier), using });
            }
            Ok((self.server(&version, reach)?, using))
        };
        choose().unwrap_or_else(|problem| (Withheld(problem).server(settings), None))
    }
}

impl Withheld {
    fn server(self, settings: &ServerSettings) -> Server {
        Server {
            name: settings.name.clone(),
            manifest: Manifest::bare(&settings.name),
            permissions: None,
            patience: settings.patience,
            pins: None,
            reach: Box::new(self),
            root: Box::new(|path| path.into()),
            path: Box::new(|path| path.into()),
            succession: Default::default(),
        }
    }
}

impl Reach for Noted {
    fn open(&self) -> BoxFuture<'_, Result<(Way, Vec<String>), Problem>> {
        Box::pin(async {
            self.supplier.starting(&self.using)?;
            self.reach.open().await.inspect_err(|_| self.using.has_failed())
        })
    }
}

impl Reach for Withheld {
    fn open(&self) -> BoxFuture<'_, Result<(Way, Vec<String>), Problem>> {
        Box::pin(async { Err(self.0.clone()) })
    }
}
