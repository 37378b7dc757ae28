//! One run, from its settings to its last event.

mod beside;
mod blueprint;
mod keeper;
mod notify;
mod outermost;
mod report;
mod summary;
mod supervise;

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_core::label::Label;
use scabbard_core::policy::Policy;
use scabbard_egress::Inside;
use scabbard_monitor::{Monitor, RunStart, Setup};
use scabbard_sandbox::files::trace;
use scabbard_sandbox::{Content, Control, Mount, Sandbox};
use scabbard_store::Remembered;

use self::beside::Beside;
pub(crate) use self::blueprint::{Blueprint, command_line};
use self::keeper::Keeper;
pub(crate) use self::keeper::Monitored;
use self::notify::Notifier;
use self::outermost::{Offers, Outermost};
pub(crate) use self::report::LEDGER_FILE;
use self::report::Report;
pub use self::summary::Summary;
pub(crate) use self::summary::{FAILED, REFUSED};
use self::supervise::Supervisor;
use crate::config::{Asking, Settings};
use crate::offers::Origin;
use crate::place::Place;
use crate::{Options, User, nest, past};

/// A run's token outlasts its `--timeout` by this, in which the command can save its work.
pub(crate) const GRACE: Duration = Duration::from_secs(3);

/// Runs `command` in a sandbox, on this process's standard streams. Within a sandbox, it is a nested run. `notice` is
/// told what the user should know meanwhile. An error means that the command did not start, or that Scabbard itself
/// failed.
pub fn run(options: &Options, command: Vec<OsString>, notice: &dyn Fn(&str)) -> Result<Summary, Problem> {
    if nest::is_inside() {
        return nest::run(options, command, notice);
    }
    let mut sandbox = Sandbox::prepare()?;
    let user = User::current()?;
    let (place, state) = (Place::current(&user)?, user.state()?);
    let mut settings = Settings::load(options, &user, &place, &state)?;
    let (policy, quiet, asking) = (Policy::new(&settings.policies)?, settings.quiet, settings.flow.asking(&user));
    let notice = if quiet { &|_: &str| {} } else { notice };
    let is_ci = settings.flow.is_ci();
    let remembered = if is_ci { Vec::new() } else { Remembered::all(&state, &place.workspace)? };

    let recovery = past::recovery(&user, &state);
    let writable = place.roots().into_iter().chain(settings.write.iter().map(|path| trace(path).end));
    recovery.catch_up(&Vec::from_iter(writable))?.iter().for_each(|text| notice(text));
    let mut blueprint = Blueprint::draft(&mut settings, &command, (&user, &place, &state), None)?;
    let report = settings.flow.report.as_deref().map(|path| Report::prepare(path, &blueprint.view)).transpose()?;
    let offers = Offers { remembered: &remembered, may_make_new: asking != Asking::Deny && !is_ci };
    let outermost = Outermost::add_to(&mut blueprint, &mut settings, &place, &state, &offers)?;
    let notifier = Notifier::new(&settings, asking, &blueprint.view, &outermost.egress.roots, &place)?;
    let (beside, line) = (Beside::new(&place.workspace, &blueprint.view), command_line(&command));
    let (mut mounts, mut command) = blueprint.finish(&mut settings, command, &place)?;
    let scope = keeper::scope(&blueprint, &outermost.survey, &settings, &place, &state);
    let mut found = recovery.start(scope, settings.file_labels, options.progress.filter(|_| !quiet))?;
    mounts.extend(found.read_only.iter().map(|path| Mount::cover(path, Content::ReadOnly)));
    settings.notices.append(&mut found.notices);
    sandbox.build(mounts)?;

    let flow = &settings.flow;
    let exposed = outermost.exposed.iter().map(|(_, value)| value.clone());
    let setup = Setup {
        state: state.clone(),
        workspace: place.workspace.clone(),
        user: user.name(),
        secrets: blueprint.view.secrets.values().into_iter().chain(exposed).collect(),
        observe: flow.observe,
        may_ask: asking != Asking::Deny,
        ask_timeout: flow.patience(asking),
        remembered,
    };
    let start = RunStart {
        command: line,
        agent: blueprint.agent_name(),
        task: flow.task.clone(),
        policy,
        plan: flow.plan.clone(),
        autonomy: flow.autonomy(),
        lifetime: settings.limits.time.map(|time| time + GRACE),
        max_upload: settings.max_upload,
    };
    let monitor = Monitor::begin(setup, start)?;
    flow.untrusted.iter().for_each(|source| monitor.label(Label::Untrusted, source));
    for (name, _) in &outermost.exposed {
        monitor.label(Label::Secret, &format!("the variable {name}"));
        notice(&format!(
            "${name} holds a real secret, so the run starts with that label; --secret {name}@HOST keeps it outside"
        ));
    }
    settings.notices.iter().for_each(|text| notice(text));
    command.prompt = (asking == Asking::Prompt).then(|| monitor.clone());

    let origin = Origin::of(&place);
    let result = Keeper::begin(found, &monitor).and_then(|keeper| {
        let supervisor =
            Supervisor { monitor: &monitor, keeper: &keeper, recovery: &recovery, workspace: &place.workspace, notice };
        let result = supervisor.run(&mut sandbox, command, blueprint, outermost, notifier, beside);
        if result.is_err() {
            sandbox.destroy();
        }
        let kept = keeper.finish(&monitor);
        result.and_then(|summary| Ok(Summary { notices: [summary.notices, kept?].concat(), ..summary }))
    });
    let failed = result.is_err();
    let mut summary =
        result.unwrap_or_else(|problem| Summary { status: FAILED, ending: Some(problem), ..Summary::default() });
    (summary.run, summary.quiet, (summary.refusals, summary.observed)) =
        (monitor.run().into(), quiet, monitor.refusals());
    if flow.fail_on_refusal {
        summary.fail_if_refused();
    }
    if monitor.labels().has(Label::Untrusted) {
        let changed = Origin::note_change(origin.as_ref(), &place, &state);
        summary.notices.extend(changed.unwrap_or_else(|problem| Some(problem.to_string())));
    }
    let finished = monitor.finish(Some(summary.status), summary.reason().as_deref());
    let reported = finished.and_then(|()| report.map(|report| report.write(&summary, &state)).transpose());
    if let Some(problem) = summary.ending.take_if(|_| failed) {
        return Err(problem);
    }
    summary.notices.extend(reported?);
    Ok(summary)
}

/// Joins the two gates, which do not know each other.
pub(crate) struct Network(pub Control);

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
