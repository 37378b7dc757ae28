//! A sandbox that a run starts on the side, with a thread that supervises it: a tool server's, or a command's.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::sync::{Arc, PoisonError};

use scabbard_core::Problem;
use scabbard_egress::Egress;
use scabbard_monitor::Monitor;
use scabbard_sandbox::files::{Folder, trace};
use scabbard_sandbox::workspace::Watcher;
use scabbard_sandbox::{Command, Content, Control, Ending, Mount, Sandbox, Stopper, watch_reads};

use super::launches::failed;
use super::outermost::{NewAuthority, Offers, Outermost};
use super::{Launches, Network, weaker};
use crate::blueprint::Blueprint;
use crate::config::Settings;
use crate::place::Place;

pub(super) struct Enclosure<'a> {
    /// More may be added to its view until it is run.
    pub blueprint: Blueprint<'a>,
    pub mounts: Vec<Mount>,
    pub command: Command,
    pub notices: Vec<String>,
    pub outermost: Outermost,
    sandbox: Sandbox,
    launches: &'a Launches,
}

/// Who is in it.
pub(super) struct Tenant<'a> {
    pub monitor: Arc<Monitor>,
    pub is_a_server: bool,
    /// The folder for what is taken back from it, within the run's.
    pub held: String,
    pub streams: [OwnedFd; 3],
    pub tell: &'a dyn Fn(&str),
}

/// The command starts when this is first polled.
pub(super) type Going<'a> = Pin<&'a mut dyn Future<Output = Result<Ending, Problem>>>;

impl<'a> Enclosure<'a> {
    pub(crate) fn plan(
        launches: &'a Launches,
        mut settings: Settings,
        arguments: Vec<OsString>,
        place: &Place,
        has_registries: bool,
    ) -> Result<Self, Problem> {
        let (mut sandbox, Launches { user, state, monitor, kind, .. }) = (Sandbox::prepare()?, launches);
        if let Some(line) = weaker::settle(&mut sandbox, *kind)? {
            monitor.note_once(weaker::NOTED.0, weaker::NOTED.1);
            (launches.notice)(&line);
        }
        let is_relinked = |path: &&PathBuf| {
            trace(path).links.iter().any(|(link, _)| settings.others_write.iter().any(|root| link.starts_with(root)))
        };
        if let Some(path) = settings.read.iter().chain(&settings.write).find(is_relinked) {
            return Err(Problem::new(format!("{} has become a link since the run began", path.display())));
        }
        let mut blueprint =
            Blueprint::draft(&mut settings, &arguments, (user, place, state), sandbox.control().stage(), None)?;
        if !has_registries {
            settings.listing.registries.clear();
        }
        let offers = Offers { remembered: &[], may_make_new: false };
        let outermost =
            Outermost::add_to(&mut blueprint, &mut settings, place, state, (&offers, NewAuthority::begin()))?;
        let (mounts, command) = blueprint.finish(&mut settings, arguments, place)?;
        blueprint.view.secrets.values().iter().for_each(|value| monitor.keep_secret(value));
        Ok(Self { blueprint, mounts, command, notices: settings.notices, outermost, sandbox, launches })
    }

    /// `built` is called with the sandbox's root before the command can start. `drive` awaits the command, or gives it up.
    pub(crate) fn run(
        self,
        Tenant { monitor, is_a_server, held, streams, tell }: Tenant,
        built: impl FnOnce(&Folder, &Control) -> Result<(), Problem>,
        drive: impl AsyncFnOnce(Going, &Stopper) -> Result<Option<Ending>, Problem>,
    ) -> Result<Option<Ending>, Problem> {
        let Self { blueprint, mut mounts, mut command, notices, outermost, mut sandbox, launches } = self;
        let (Blueprint { mut view, caches: _lock, .. }, Outermost { survey, authority, egress, .. }) =
            (blueprint, outermost);
        let too_large = launches.read_only.lock().unwrap_or_else(PoisonError::into_inner).clone();
        mounts.append(&mut view.mounts);
        mounts.extend(too_large.into_iter().map(|path| Mount::cover(path, Content::ReadOnly)));
        sandbox.build(mounts)?;
        notices.iter().for_each(|text| tell(text));
        let (stopper, control) = (Stopper::new(sandbox.control()), sandbox.control());
        let killer = stopper.clone();
        monitor.on_stop(move |reason| killer.kill(reason.into()));
        // Nothing listens on its ask socket, for it has nothing to ask.
        let (inside, _) = sandbox.built()?;
        let root = Folder::from(inside.as_fd().try_clone_to_owned().map_err(failed)?);
        watch_reads(survey.unmasked.clone(), &inside, sandbox.control(), &monitor)?;
        built(&inside, &control)?;
        let held = launches.state.held(monitor.run()).join(held);
        let watcher =
            Watcher::start(survey, root, sandbox.control(), stopper.clone(), Arc::clone(&monitor), held.clone())?;
        command.streams = Some(streams);
        let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let ending = tasks.block_on(async {
            let network = Box::new(Network { control, is_a_servers: is_a_server });
            let _egress = Egress::start(egress, authority, view.secrets.broker, Arc::clone(&monitor), network)?;
            let going = pin!(sandbox.run(command, &stopper, |text| tell(&text)));
            if monitor.is_going() { drive(going, &stopper).await } else { Ok(None) }
        });
        tasks.shutdown_background();
        monitor.drain();
        sandbox.destroy();
        let aftermath = watcher.finish()?;
        aftermath.notices.iter().for_each(|text| tell(text));
        aftermath.held.then(|| tell(&format!("what was taken back is kept for review in {}", held.display())));
        ending
    }
}
