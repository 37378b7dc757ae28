//! Starts the gates and the sockets around a command, and takes them down after it.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_egress::Egress;
use scabbard_hooks::{Gate, Ground};
use scabbard_monitor::Monitor;
use scabbard_sandbox::files::Folder;
use scabbard_sandbox::workspace::Watcher;
use scabbard_sandbox::{Command, Sandbox, Stopper, watch_reads};

use super::beside::Beside;
use super::desk::Desk;
use crate::blueprint::Blueprint;
use crate::course::{Controls, Gates, Notifier, Server};
use crate::hooks::Site;
use crate::keeper::Keeper;
use crate::launch::{Network, Outermost};
use crate::nest;
use crate::summary::Summary;
use crate::supplier::Skills;
use crate::tools::Toolbox;

pub(super) struct Supervisor<'a> {
    pub monitor: &'a Arc<Monitor>,
    pub keeper: &'a Keeper,
    pub toolbox: &'a Arc<Toolbox>,
    pub workspace: &'a Path,
    pub notice: &'a dyn Fn(&str),
}

impl Supervisor<'_> {
    pub(super) fn run(
        self,
        sandbox: &mut Sandbox,
        mut command: Command,
        blueprint: Blueprint,
        outermost: Outermost,
        notifier: Notifier,
        (mut beside, skills): (Beside, Skills),
    ) -> Result<Summary, Problem> {
        let Self { monitor, keeper, toolbox, workspace, notice } = self;
        let state = &toolbox.recovery.state;
        let Blueprint { view, agent, seed, caches: _lock, .. } = blueprint;
        let Outermost { survey, authority, egress, .. } = outermost;
        let failed = |error| Problem::new(format!("cannot start the supervisor: {error}"));
        let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let program =
            command.arguments.first().map(|program| program.to_string_lossy().into_owned()).unwrap_or_default();
        let (masked, held, stopper) = (survey.masked(), state.held(monitor.run()), Stopper::new(sandbox.control()));
        let (killer, unmasked) = (stopper.clone(), survey.unmasked.clone());
        monitor.on_stop(move |reason| killer.kill(reason.into()));
        let token = monitor.token()?;
        let (home, listing) = (view.user.real_home.clone(), egress.listing.clone());
        let ground = Ground { workspace: workspace.into(), home, shared: Some(view.writable.clone()), listing };
        let site = Site::new(keeper, &toolbox.foresight, &ground, view.writable.clone(), &[]);
        let hooks = Gate::new(ground, site, monitor, agent.as_ref().and_then(|(profile, _)| profile.client()));

        let (inside, asks) = sandbox.built()?;
        let root = || inside.as_fd().try_clone_to_owned().map(Folder::from).map_err(failed);
        beside.close(&inside);
        nest::give_token(&token, &inside, &mut command)?;
        watch_reads(unmasked.clone(), &inside, sandbox.control(), monitor)?;
        toolbox.supplier().watch_skills(skills, &inside, &sandbox.control(), monitor);
        keeper.watch(Some(&sandbox.control()), monitor)?;
        let watcher =
            Watcher::start(survey, root()?, sandbox.control(), stopper.clone(), Arc::clone(monitor), held.clone())?;
        let result = tasks.block_on(async {
            let network = Box::new(Network { control: sandbox.control(), is_a_servers: false });
            let egress = Egress::start(egress, authority, view.secrets.broker, Arc::clone(monitor), network)?;
            let unmasked = unmasked.into_iter().map(|file| file.path).collect();
            Desk {
                monitor: Arc::clone(monitor),
                egress: egress.clone(),
                unmasked,
                tools: Arc::clone(toolbox).into(),
                hooks: Arc::clone(&hooks),
                programs: crate::library::Lobby::new(Arc::clone(toolbox)),
            }
            .serve(asks)?;
            let (placeholders, tasks) = (seed.placeholders.clone(), tokio::runtime::Handle::current());
            let gates = Some(Gates { egress: egress.clone(), inside: root()?, placeholders, tasks });
            let supplier = Arc::clone(toolbox.supplier());
            let controls = Controls {
                monitor: Arc::clone(monitor),
                supplier,
                workspace: workspace.into(),
                gates,
                is_hooked: true,
            };
            let server = Server::start(state, controls)?;
            // A revocation that came before the socket was there is not lost.
            toolbox.supplier().refresh()?;
            let ending = tokio::select! {
                biased;
                never = notifier.serve(monitor, notice) => match never {},
                ending = sandbox.run(command, &stopper, |text| notice(&text)) => ending?,
            };
            egress.finish().await;
            Ok::<_, Problem>((ending, egress.unreached(), server))
        });
        // A name lookup that hangs must not hold up the end.
        tasks.shutdown_background();
        // A kill that is being served waits for the proxy's tasks, so the socket goes after them.
        let result = result.map(|(ending, unreached, _server)| (ending, unreached));
        monitor.drain();
        let aftermath = watcher.finish()?;
        let (ending, unreached) = result?;
        let seen = if view.stage.is_some() { Folder::host().map_err(failed)? } else { root()? };
        let mut notices = agent.map(|(_, agent)| agent.finish(&seen, &seed.placeholders)).unwrap_or_default();
        notices.extend(
            aftermath.notices.into_iter().chain(beside.lost(&inside)).chain(notifier.failures()).chain(hooks.finish()),
        );
        let (held, unreached) = (aftermath.held.then_some(held), unreached.iter().map(ToString::to_string).collect());
        Ok(Summary { masked, held, unreached, notices, ..Summary::of(ending, &program) })
    }
}
