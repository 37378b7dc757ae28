//! One run, from its settings to its last event.

mod beside;
mod plan;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::policy::Policy;
use scabbard_core::text::shell_word;
use scabbard_egress::{Egress, Inside};
use scabbard_monitor::{Monitor, Refusals, RunStart};
use scabbard_sandbox::workspace::Watcher;
use scabbard_sandbox::{Control, Ending, Sandbox, Stopper};

use self::plan::Plan;
use crate::config::Settings;
use crate::place::Place;
use crate::{Options, User};

const TIMED_OUT: u8 = 124;
const FAILED: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;
const KILLED: u8 = 137;

/// How a run went.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    pub run: String,
    /// The status to exit with.
    pub status: u8,
    /// Why the command did not run to its own end.
    pub ending: Option<Problem>,
    pub refusals: Refusals,
    /// The files that showed placeholders.
    pub masked: Vec<String>,
    /// Where the changes that were taken back are kept.
    pub held: Option<PathBuf>,
    /// Hosts that were looked up but never connected to on a listed port.
    pub unreached: Vec<String>,
    pub notices: Vec<String>,
    /// The settings ask for no summary.
    pub quiet: bool,
}

/// Runs `command` in a sandbox, on this process's standard streams. `notice` is told what the user should know before
/// it starts. An error means that the command did not start, or that Scabbard itself failed.
pub fn run(options: &Options, command: Vec<OsString>, notice: &dyn Fn(&str)) -> Result<Summary, Problem> {
    let mut sandbox = Sandbox::prepare()?;
    let user = User::current()?;
    let (place, state) = (Place::current(&user)?, user.state()?);
    let settings = Settings::load(options, &user, &place, &state)?;
    let (policy, quiet) = (Policy::new(&settings.policies)?, settings.quiet);
    let notice = |text: &str| {
        if !quiet {
            notice(text);
        }
    };
    let mut plan = Plan::make(settings, command, &user, &place, &state)?;
    sandbox.build(std::mem::take(&mut plan.mounts))?;
    let words: Vec<_> =
        plan.command.arguments.iter().map(|word| shell_word(&word.to_string_lossy()).into_owned()).collect();
    let start = RunStart {
        command: words.join(" "),
        workspace: place.workspace.to_string_lossy().into_owned(),
        user: user.name(),
        agent: plan.agent.as_ref().map(|(name, _)| name.clone()),
        secrets: plan.secrets.values(),
    };
    let monitor = Arc::new(Monitor::begin(&state, policy, start)?);
    plan.notices.iter().for_each(|text| notice(text));
    let result = supervise(plan, &mut sandbox, &monitor, state.held(monitor.run()), &notice);
    let (status, ending) = result
        .as_ref()
        .map_or_else(|problem| (FAILED, Some(problem)), |summary| (summary.status, summary.ending.as_ref()));
    let finished =
        monitor.finish(status, ending.map(ToString::to_string).as_deref().and_then(|text| text.lines().next()));
    let summary = result?;
    finished.map(|()| Summary { run: monitor.run().into(), refusals: monitor.refusals(), quiet, ..summary })
}

fn supervise(
    plan: Plan,
    sandbox: &mut Sandbox,
    monitor: &Arc<Monitor>,
    held: PathBuf,
    notice: &dyn Fn(&str),
) -> Result<Summary, Problem> {
    let Plan { command, survey, secrets, authority, egress, agent, mut beside, held: _locks, .. } = plan;
    let failed = |error| Problem::new(format!("cannot start the supervisor: {error}"));
    let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let program = command.arguments.first().map(|program| program.to_string_lossy().into_owned()).unwrap_or_default();
    let (masked, stopper) = (survey.masked(), Stopper::new(sandbox.control()));
    let inside = sandbox.built()?;
    beside.close(&inside);
    let root = inside.as_fd().try_clone_to_owned().map_err(failed)?.into();
    let watcher = Watcher::start(survey, root, sandbox.control(), stopper.clone(), Arc::clone(monitor), held.clone())?;
    let result = tasks.block_on(async {
        let egress = Egress::start(
            egress,
            authority,
            secrets.broker,
            Arc::clone(monitor),
            Box::new(Network(sandbox.control())),
        )?;
        let ending = sandbox.run(command, &stopper, |text| notice(&text)).await?;
        egress.finish().await;
        Ok::<_, Problem>((ending, egress.unreached()))
    });
    // A name lookup that hangs must not hold up the end.
    tasks.shutdown_background();
    let aftermath = watcher.finish()?;
    let (ending, unreached) = result?;
    let mut notices = agent.map(|(_, agent)| agent.finish(&inside, &secrets.placeholders)).unwrap_or_default();
    notices.extend(aftermath.notices);
    notices.extend(beside.lost(&inside));
    let (status, ending) = conclude(ending, &program);
    let unreached = unreached.iter().map(ToString::to_string).collect();
    Ok(Summary {
        status,
        ending,
        masked,
        held: aftermath.held.then_some(held),
        unreached,
        notices,
        ..Summary::default()
    })
}

fn conclude(ending: Ending, program: &str) -> (u8, Option<Problem>) {
    let stopped = |why: &str| Problem::new(format!("stopped the run: {why}"));
    let (status, problem) = match ending {
        Ending::Exited(status) => return (status, None),
        Ending::NotStarted(error) if error.kind() == ErrorKind::NotFound => {
            let hint =
                "check its name and PATH; if it or its interpreter lies outside what the sandbox shows, add --read";
            (NOT_FOUND, Problem::new(format!("{program}: command not found")).hint(hint))
        }
        Ending::NotStarted(error) => (
            CANNOT_EXECUTE,
            Problem::new(format!("cannot execute {program}: {error}")).hint("check that it is a program"),
        ),
        Ending::TimedOut => (TIMED_OUT, stopped("its time is up").hint("raise --timeout")),
        Ending::OutOfMemory => (KILLED, stopped("it passed its memory limit").hint("raise --max-memory")),
        Ending::TooManyTasks => (KILLED, stopped("it passed its process limit").hint("raise --max-procs")),
        Ending::Stopped(why) => (FAILED, stopped(&why)),
    };
    (status, Some(problem))
}

/// Joins the two gates, which do not know each other.
struct Network(Control);

impl Inside for Network {
    fn route(&self, address: Ipv4Addr, prefix: u8) -> io::Result<()> {
        self.0.route(address, prefix)
    }

    fn listen_tcp(&self, address: SocketAddr) -> io::Result<TcpListener> {
        self.0.listen_tcp(address)
    }

    fn listen_udp(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        self.0.listen_udp(address)
    }

    fn socket(&self, ipv6: bool) -> io::Result<TcpStream> {
        self.0.socket(ipv6)
    }
}
