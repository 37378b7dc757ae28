//! A run's servers and memory, from which each client gets a gateway.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use scabbard_core::Problem;
use scabbard_core::action::STORE;
use scabbard_core::host::HostPattern;
use scabbard_core::label::Labels;
use scabbard_mcp::{Foresight, Gateway, Memory, Own, Pins, Reach, Resolve, Server};
use scabbard_monitor::Monitor;
use scabbard_recovery::Recovery;
use scabbard_recovery::memory::{Recalled, Remembering};
use scabbard_sandbox::files::trace;

use crate::config::{ServerSettings, Settings};
use crate::guards::Guards;
use crate::keeper::Monitored;
use crate::launch::Launches;
use crate::nest::Choice;
use crate::place::Place;
use crate::supplier::Supplier;
use crate::user::User;

const MOST_NOTICES: usize = 100;
const MOST_RECALLED: usize = 10;

pub(crate) struct Toolbox {
    pub recovery: Recovery,
    pub foresight: Arc<Foresight>,
    pub settings: Settings,
    pub(super) launches: Arc<Launches>,
    /// Each keeps its version for all of the run's clients, unless that is withdrawn.
    pub(super) chosen: Mutex<BTreeMap<String, Arc<Server>>>,
    notices: Arc<Mutex<BTreeSet<String>>>,
}

impl Toolbox {
    /// A gateway that runs alone can `tell` its notices at once. In a command's run they would break into what it draws.
    pub(crate) fn new(
        settings: &Settings,
        user: &User,
        place: &Place,
        recovery: &Recovery,
        monitor: &Arc<Monitor>,
        tell: Option<fn(&str)>,
    ) -> Arc<Self> {
        let notices = Arc::<Mutex<BTreeSet<String>>>::default();
        let told = Arc::clone(&notices);
        let notice = Arc::new(move |text: &str| {
            let mut told = told.lock().unwrap_or_else(PoisonError::into_inner);
            let is_new = told.len() < MOST_NOTICES && told.insert(text.into());
            tell.filter(|_| is_new).into_iter().for_each(|tell| tell(text));
        });
        let (user, place, state, monitor) = (user.clone(), place.clone(), recovery.state.clone(), Arc::clone(monitor));
        let launches = Launches {
            supplier: Supplier::new(
                recovery,
                (user.clone(), place.workspace.clone()),
                settings.supply.pace,
                &monitor,
                tell,
            ),
            user,
            place,
            state,
            monitor,
            notice,
            kind: settings.kind,
            log: tell,
            read_only: Arc::default(),
            threads: Arc::default(),
        };
        Arc::new(Self {
            recovery: recovery.clone(),
            foresight: Arc::default(),
            settings: settings.clone(),
            launches: launches.into(),
            chosen: Mutex::default(),
            notices,
        })
    }

    /// One for the same run, with other servers and variables. Finishing this one finishes that too.
    pub(crate) fn beside(&self, settings: &Settings, user: &User) -> Arc<Self> {
        let launches = Launches { user: user.clone(), ..Launches::clone(&self.launches) }.into();
        let (recovery, foresight, notices) =
            (self.recovery.clone(), Arc::clone(&self.foresight), Arc::clone(&self.notices));
        Arc::new(Self { recovery, foresight, settings: settings.clone(), launches, chosen: Mutex::default(), notices })
    }

    pub(crate) fn launches(&self) -> Arc<Launches> {
        Arc::clone(&self.launches)
    }

    /// The hosts that the user listed for the run.
    pub(crate) fn listed(&self) -> Vec<HostPattern> {
        [self.settings.listing.allow.as_slice(), &self.settings.listing.trust].concat()
    }

    pub(crate) fn supplier(&self) -> &Arc<Supplier> {
        &self.launches.supplier
    }

    pub(crate) fn keep_read_only(&self, paths: &[PathBuf]) {
        self.launches.read_only.lock().unwrap_or_else(PoisonError::into_inner).extend_from_slice(paths);
    }

    /// Waits for the servers to end. Returns the notices that have not been told.
    pub(crate) fn finish(&self) -> Vec<String> {
        self.launches.finish();
        self.supplier().settle();
        let notices = std::mem::take(&mut *self.notices.lock().unwrap_or_else(PoisonError::into_inner));
        notices.into_iter().filter(|_| self.launches.log.is_none()).collect()
    }

    pub(crate) fn gateway(self: &Arc<Self>, choice: &Choice) -> Result<Arc<Gateway>, Problem> {
        let chosen = choice.among(&self.settings)?;
        let servers =
            chosen.iter().filter_map(|name| self.settings.servers.get(name)).map(|server| self.choose(server));
        self.gateway_of(servers.collect())
    }

    pub(crate) fn gateway_of(self: &Arc<Self>, servers: Vec<Arc<Server>>) -> Result<Arc<Gateway>, Problem> {
        let guards = Guards::new(&self.settings, &self.launches.user, &self.launches.place)?;
        let trusts_client = self.launches.log.is_some();
        Ok(Arc::new(Gateway {
            servers,
            own: Own { groups: self.settings.own_tools.clone(), memory: Some(Arc::clone(self) as _), trusts_client },
            listed: self.listed(),
            notice: Arc::clone(&self.launches.notice),
            foresight: Arc::clone(&self.foresight),
            screen: (!guards.is_idle()).then(|| Box::new(guards) as _),
        }))
    }

    pub(crate) fn keep(&self, run: &Arc<Monitor>, wish: &Remembering) -> Result<String, Problem> {
        self.recovery.remember(&self.launches.place.workspace.to_string_lossy(), Some(&Monitored(run)), wish)
    }

    /// The run takes on each record's labels before it gets any.
    pub(crate) fn look_up(&self, run: &Arc<Monitor>, query: &str, most: usize) -> Result<Vec<Recalled>, Problem> {
        if let Err(refused) = run.decide_memory(STORE, false, false) {
            return Err(Problem::new(format!("rule {} forbids this run to recall", refused.rule.unwrap_or_default())));
        }
        let recalled =
            self.recovery.recall(&self.launches.place.workspace.to_string_lossy(), &Monitored(run), query, most)?;
        for record in &recalled {
            Labels::named(&record.labels)
                .iter()
                .for_each(|label| run.label(label, &format!("the record {}", record.id)));
        }
        Ok(recalled)
    }

    pub(super) fn server(&self, server: &ServerSettings, reach: Box<dyn Reach>) -> Result<Server, Problem> {
        let Launches { user, place, state, .. } = &*self.launches;
        // A scope's root stays where it was when the run began, whatever is linked there later.
        let real = |root: &String| (root.clone(), trace(&user.resolve(root.as_ref(), &place.workspace)).end);
        let roots: Vec<_> = server.manifest.scopes().filter_map(|(scope, _)| scope.root.as_ref()).map(real).collect();
        let (folder, owner) = (server.folder.clone().unwrap_or(user.real_home.clone()), user.clone());
        let (root, path): (Resolve, Resolve) = match server.url {
            Some(_) => (Box::new(plainly), Box::new(plainly)),
            None => (
                Box::new(move |named| {
                    roots.iter().find(|(root, _)| root == named).map_or("/dev/null".into(), |(_, real)| real.clone())
                }),
                Box::new(move |path| {
                    trace(&owner.resolve(path.strip_prefix("file://").unwrap_or(path).as_ref(), &folder)).end
                }),
            ),
        };
        Ok(Server {
            name: server.name.clone(),
            manifest: server.manifest.clone(),
            permissions: server.permissions.clone(),
            patience: server.patience,
            pins: Some(Pins::new(
                state,
                &server.name,
                server.is_the_projects.then_some(&place.workspace),
                &server.identity,
            )?),
            reach,
            root,
            path,
            succession: Default::default(),
        })
    }
}

impl Memory for Toolbox {
    fn remember(&self, run: &Arc<Monitor>, text: &str) -> Result<String, Problem> {
        let mut wish = Remembering::default();
        wish.text = text.into();
        self.keep(run, &wish)
    }

    fn recall(&self, run: &Arc<Monitor>, query: &str) -> Result<serde_json::Value, Problem> {
        Ok(serde_json::json!(self.look_up(run, query, MOST_RECALLED)?))
    }
}

/// Where a path leads by its text alone, for files that are not this machine's.
pub(crate) fn plainly(path: &str) -> PathBuf {
    Path::new("/here").join(path).components().fold(PathBuf::new(), |mut so_far, part| {
        match part {
            std::path::Component::ParentDir => drop(so_far.pop()),
            other => so_far.push(other),
        }
        so_far
    })
}
