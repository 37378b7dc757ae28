//! One run, from its settings to its last event.

mod beside;
mod desk;
mod draft;
mod nested;
mod supervise;

use std::ffi::OsString;

use scabbard_core::Problem;
use scabbard_core::label::Label;
use scabbard_sandbox::files::trace;
use scabbard_sandbox::{Content, Mount, Sandbox};
use scabbard_store::Remembered;

use self::beside::Beside;
pub(crate) use self::nested::run_nested;
use self::supervise::Supervisor;
use crate::blueprint::{Blueprint, command_line};
use crate::config::{Asking, Options, Settings};
use crate::course::{Course, Notifier, Report};
use crate::keeper::{self, Keeper};
use crate::launch::{NewAuthority, Offers, Outermost, weaker};
use crate::origin::Origin;
use crate::place::Place;
use crate::summary::Summary;
use crate::supplier::{Skills, finish_containment};
use crate::tools::Toolbox;
use crate::user::User;
use crate::{guards, nest};

/// Runs `command` in a sandbox, on this process's standard streams. Within a sandbox, it is a nested run. `notice` is
/// told what the user should know meanwhile. An error means that the command did not start, or that Scabbard itself
/// failed.
pub fn run(options: &Options, command: Vec<OsString>, notice: &dyn Fn(&str)) -> Result<Summary, Problem> {
    if nest::is_inside() {
        guards::check_nested(options, notice)?;
        return run_nested(options, command, None, notice);
    }
    let mut sandbox = Sandbox::prepare()?;
    let authority = NewAuthority::begin();
    let user = User::current()?;
    let (place, state) = (Place::current(&user)?, user.state()?);
    let mut settings = Settings::load(options, &user, &place, &state)?;
    let (policy, quiet, asking) =
        (settings.policy(&state, &place.workspace)?, settings.quiet, settings.flow.asking(&user));
    let weaker = weaker::settle(&mut sandbox, settings.kind)?.inspect(|line| notice(line)).is_some();
    let notice = if quiet { &|_: &str| {} } else { notice };
    let drafting = draft::add_plan(options, &mut settings, (&user, &place, &state), &command, notice)?;
    let is_ci = settings.flow.is_ci();
    let remembered = if is_ci { Vec::new() } else { Remembered::all(&state, &place.workspace)? };

    let recovery = keeper::recovery(&user, &state);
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
