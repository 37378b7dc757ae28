//! One run, from its settings to its last event.

mod alone;
mod beside;
mod blueprint;
mod command;
mod course;
mod draft;
mod enclosure;
mod keeper;
mod notify;
mod outermost;
mod report;
mod server;
mod summary;
mod supervise;
mod wasm;
mod weaker;

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use futures_util::StreamExt;
use scabbard_core::Problem;
use scabbard_core::label::Label;
use scabbard_egress::{Arrivals, Inside};
use scabbard_sandbox::files::trace;
use scabbard_sandbox::{Content, Control, Listener, Mount, Sandbox};
use scabbard_store::Remembered;

pub(crate) use self::alone::{Alone, Parts, Unconfined};
use self::beside::Beside;
pub(crate) use self::blueprint::{Blueprint, command_line};
pub(crate) use self::command::Commands;
pub(crate) use self::course::Course;
pub(crate) use self::keeper::{Keeper, Monitored};
use self::notify::Notifier;
use self::outermost::{NewAuthority, Offers, Outermost};
pub(crate) use self::report::LEDGER_FILE;
use self::report::Report;
pub(crate) use self::server::{DATA_FOLDER, Launch, Launches};
pub use self::summary::Summary;
pub(crate) use self::summary::{FAILED, REFUSED};
use self::supervise::Supervisor;
pub(crate) use self::wasm::nested_command;
pub(crate) use self::weaker::LIMITS as LANDLOCK_LIMITS;
use crate::config::{Asking, Settings};
use crate::offers::Origin;
use crate::place::Place;
use crate::supply::{Skills, finish_containment};
use crate::tools::Toolbox;
use crate::{Options, User, guards, nest, past};

/// A run's token outlasts its `--timeout` by this, in which the command can save its work.
pub(crate) const GRACE: Duration = Duration::from_secs(3);

/// Runs `command` in a sandbox, on this process's standard streams. Within a sandbox, it is a nested run. `notice` is
/// told what the user should know meanwhile. An error means that the command did not start, or that Scabbard itself
/// failed.
pub fn run(options: &Options, command: Vec<OsString>, notice: &dyn Fn(&str)) -> Result<Summary, Problem> {
    if nest::is_inside() {
        guards::check_nested(options, notice)?;
        return nest::run(options, command, None, notice);
    }
    let mut sandbox = Sandbox::prepare()?;
    let authority = NewAuthority::begin();
    let user = User::current()?;
    let (place, state) = (Place::current(&user)?, user.state()?);
    let mut settings = Settings::load(options, &user, &place, &state)?;
    let (policy, quiet, asking) =
        (settings.policy(&state, &place.workspace)?, settings.quiet, settings.flow.asking(&user));
    let notice = if quiet { &|_: &str| {} } else { notice };
    let weaker = weaker::settle(&mut sandbox, settings.kind)?.inspect(|line| notice(line)).is_some();
    let drafting = draft::add_plan(options, &mut settings, (&user, &place, &state), &command, notice)?;
    let is_ci = settings.flow.is_ci();
    let remembered = if is_ci { Vec::new() } else { Remembered::all(&state, &place.workspace)? };

    let recovery = past::recovery(&user, &state);
    let writable = place
        .roots()
        .into_iter()
        .chain(settings.write.iter().map(|path| trace(path).end))
        .chain(settings.others_write.clone());
    recovery.catch_up(&Vec::from_iter(writable))?.iter().for_each(|text| notice(text));
    finish_containment(&recovery, &place.workspace)?.iter().for_each(|text| notice(text));
    let mut blueprint =
        Blueprint::draft(&mut settings, &command, (&user, &place, &state), sandbox.control().stage(), None)?;
    if weaker {
        weaker::leave_out_servers(&mut settings, &blueprint.view.writable);
    }
    let report =
        settings.flow.report.as_deref().map(|path| Report::prepare(path, &blueprint.view.writable)).transpose()?;
    let offers = Offers { remembered: &remembered, may_make_new: asking != Asking::Deny && !is_ci };
    let outermost = Outermost::add_to(&mut blueprint, &mut settings, &place, &state, (&offers, authority))?;
    let notifier =
        Notifier::new(&settings, asking, (&user, &blueprint.view.writable), &outermost.egress.roots, &place)?;
    let words = command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join("\n");
    let (beside, line) = (Beside::new(&place.workspace, &blueprint.view), command_line(&command));
    let (mut mounts, mut command) = blueprint.finish(&mut settings, command, &place)?;
    let mut skills = Skills::plan(&mut blueprint, &settings.supply, &place, &state)?;
    mounts.append(&mut blueprint.view.mounts);
    settings.notices.append(&mut skills.notices);
    let scope = keeper::scope(&blueprint, &outermost.survey, &settings, &place, &state);
    let mut found = recovery.start(scope, settings.file_labels, options.progress.filter(|_| !quiet))?;
    mounts.extend(found.read_only.iter().map(|path| Mount::cover(path, Content::ReadOnly)));
    settings.notices.append(&mut found.notices);
    sandbox.build(mounts)?;

    let exposed = outermost.exposed.iter().map(|(_, value)| value.clone());
    let secrets = blueprint.view.secrets.values().into_iter().chain(exposed).collect();
    let course = Course { settings: &settings, user: &user, place: &place, state: &state, asking, private: true };
    let monitor = course.begin(line, blueprint.agent_name(), policy, secrets, remembered)?;
    drafting.into_iter().try_for_each(|event| monitor.record(event).map(drop))?;
    weaker.then(|| monitor.note(weaker::NOTED.0, weaker::NOTED.1, None));
    if settings.flow.trusts_task() {
        monitor.hear(&words);
    }
    for (name, _) in &outermost.exposed {
        monitor.label(Label::Secret, &format!("the variable {name}"));
        notice(&format!(
            "${name} holds a real secret, so the run starts with that label; --secret {name}@HOST keeps it outside"
        ));
    }
    settings.notices.iter().for_each(|text| notice(text));
    command.prompt = (asking == Asking::Prompt).then(|| monitor.clone());

    command.listener = settings.flow.trusts_keyboard().then(|| monitor.clone());

    let (origin, toolbox) = (Origin::of(&place), Toolbox::new(&settings, &user, &place, &recovery, &monitor, None));
    toolbox.keep_read_only(&found.read_only);
    let result = Keeper::begin(found, &monitor).and_then(|keeper| {
        let supervisor =
            Supervisor { monitor: &monitor, keeper: &keeper, toolbox: &toolbox, workspace: &place.workspace, notice };
        let result = supervisor.run(&mut sandbox, command, blueprint, outermost, notifier, (beside, skills));
        if result.is_err() {
            sandbox.destroy();
        }
        let (of_servers, kept) = (toolbox.finish(), keeper.finish(&monitor));
        result.and_then(|summary| Ok(Summary { notices: [summary.notices, of_servers, kept?].concat(), ..summary }))
    });
    course.end((&monitor, toolbox.supplier()), result, origin.as_ref(), report)
}

/// Joins the two gates, which do not know each other.
pub(crate) struct Network {
    pub control: Control,
    pub is_a_servers: bool,
}

impl Inside for Network {
    fn names_seem_public(&self) -> bool {
        self.is_a_servers
    }

    fn route(&self, address: Ipv4Addr, prefix: u8) -> io::Result<()> {
        self.control.route(address, prefix)
    }

    fn listen_tcp(&self, address: SocketAddr) -> io::Result<Arrivals> {
        let next = async |listener: Listener| Some((listener.accept().await, listener));
        Ok(futures_util::stream::unfold(self.control.listen_tcp(address)?, next).boxed())
    }

    fn listen_udp(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        self.control.listen_udp(address)
    }

    fn socket(&self, ipv6: bool) -> io::Result<TcpStream> {
        self.control.socket(ipv6)
    }
}
