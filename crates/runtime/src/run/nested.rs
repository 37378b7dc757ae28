//! A nested `scabbard run` builds its sandbox itself, out of what it can see, so its files can only be fewer. It has no
//! way out: it hands each connection to the supervisor, with the token that it was given.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::host::{Endpoint, Host, HostPattern};
use scabbard_core::pattern::Pattern;
use scabbard_core::policy::Policy;
use scabbard_core::secret::Placeholders;
use scabbard_sandbox::workspace::matching;
use scabbard_sandbox::{ASK_SOCKET, Content, Mount, Sandbox, Stopper};
use scabbard_store::State;

use crate::blueprint::{Blueprint, command_line};
use crate::config::{Options, Settings};
use crate::course::GRACE;
use crate::frames;
use crate::launch::Network;
use crate::nest::{Admission, End, Nest, Order, Wish, ask, broken, connect, give_token};
use crate::place::Place;
use crate::summary::{FAILED, Summary};
use crate::user::User;

/// Runs `arguments` as a sub-agent of the enclosing run, or with `server`, which has its settings, as a tool server.
pub(crate) fn run_nested(
    options: &Options,
    arguments: Vec<OsString>,
    server: Option<Settings>,
    notice: &dyn Fn(&str),
) -> Result<Summary, Problem> {
    if !Path::new(ASK_SOCKET).exists() {
        let problem = Problem::new("a sandbox without namespaces cannot hold another");
        return Err(
            problem.hint("run the command by itself; `scabbard doctor`, outside, prints how to allow namespaces")
        );
    }
    if scabbard_sandbox::probe::identity().0 == 0 {
        let problem = Problem::new("the kernel allows no sandbox within one that root started");
        return Err(problem.hint("start the outermost run as an ordinary user"));
    }
    let mut sandbox = Sandbox::prepare()?;
    let user = User::current()?;
    let folder = tempfile::tempdir().map_err(|error| Problem::io("write", &std::env::temp_dir(), error))?;
    let (place, state) = (Place::current(&user)?, State::open(folder.path())?);
    let mut settings = server.map_or_else(|| Settings::load(options, &user, &place, &state), Ok)?;
    // No trust is pinned in here, and none could widen a nested run.
    settings.notices = left_aside(&settings).into_iter().collect();
    Policy::new(&settings.policies)?;
    let mut blueprint =
        Blueprint::draft(&mut settings, &arguments, (&user, &place, &state), None, Some(Placeholders::unchanged()))?;
    let nest = describe(&settings, &arguments, blueprint.agent_name());
    let (session, admission) = ask::<Admission>(&user, Wish::Nest(nest.into()))?;

    blueprint.view.add_git(&blueprint.logins, None);
    blueprint.view.add_authority("");
    blueprint.complete_view(&place);
    if settings.server.is_none() {
        crate::supplier::show_nested_skills(&mut blueprint, &place, &state);
    }
    let shared = [blueprint.view.writable.as_slice(), &blueprint.readable].concat();
    let mut hidden = matching(&shared, &settings.hide).map_err(broken)?;
    hidden.extend(admission.unmasked.into_iter().filter(|path| !shared.contains(path)));
    blueprint.view.mounts.extend(hidden.into_iter().map(|path| Mount::cover(path, Content::Nothing)));
    blueprint.view.mounts.push(Mount::show(ASK_SOCKET.as_ref(), false));
    let program = arguments.first().map(|program| program.to_string_lossy().into_owned()).unwrap_or_default();
    let (mounts, mut command) = blueprint.finish(&mut settings, arguments, &place)?;
    sandbox.build(mounts)?;
    give_token(&admission.token, &sandbox.built()?.0, &mut command)?;
    settings.notices.iter().filter(|_| !settings.quiet).for_each(|text| notice(text));

    let (stopper, orders) = (Stopper::new(sandbox.control()), session.try_clone().map_err(broken)?);
    let killer = stopper.clone();
    let obey = move || loop {
        match frames::read(&orders) {
            Ok(Order::Stop(reason)) => killer.kill(reason),
            Ok(Order::Ended(refused)) => return Ok(refused),
            Err(error) => return Err(broken(error)).inspect_err(|_| killer.stop("the enclosing run is gone".into())),
        }
    };
    let obeying = std::thread::Builder::new().spawn(obey).map_err(broken)?;
    let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(broken)?;
    let ending = tasks.block_on(async {
        let token = Arc::<str>::from(admission.token);
        let network = Box::new(Network { control: sandbox.control(), is_a_servers: settings.server.is_some() });
        scabbard_egress::relay(settings.listing.clone(), &settings.publish, network, move |to| {
            connect(Arc::clone(&token), to)
        })?;
        sandbox.run(command, &stopper, |text| notice(&text)).await
    });
    tasks.shutdown_background();
    let failed = |problem| Summary { status: FAILED, ending: Some(problem), ..Summary::default() };
    let mut summary = ending.map_or_else(failed, |ending| Summary::of(ending, &program));
    let fail_on_refusal = settings.flow.fail_on_refusal;
    frames::write(&session, &End { status: summary.status, reason: summary.reason(), fail_on_refusal })
        .map_err(broken)?;
    summary.refusals.total = obeying.join().unwrap_or(Ok(0))?;
    if fail_on_refusal {
        summary.fail_if_refused();
    }
    Ok(Summary { run: admission.run, quiet: settings.quiet, ..summary })
}

fn describe(settings: &Settings, arguments: &[OsString], agent: Option<String>) -> Nest {
    let (listing, flow) = (&settings.listing, &settings.flow);
    let ports = listing.forward.iter().map(|port| HostPattern::from(Endpoint { host: Host::localhost(), port: *port }));
    let listed = listing.allow.iter().chain(&listing.trust).cloned().chain(ports).map(Pattern::all);
    let tools = flow.plan.0.iter().flat_map(|step| &step.effects).filter_map(Pattern::scope);
    let patterns = listed
        .chain(listing.registries.iter().cloned().map(Pattern::reads))
        .chain(tools)
        .map(|pattern| pattern.to_string());
    Nest {
        command: command_line(arguments).chars().take(8192).collect(),
        task: flow.task.clone(),
        rules: settings.policies.iter().map(|layer| layer.text.clone()).collect(),
        plan: flow.plan.clone(),
        scope: patterns.chain(listing.model.iter().map(|route| format!("* {}{}", route.hosts, route.path))).collect(),
        secrets: settings.secrets.keys().cloned().collect(),
        untrusted: !flow.untrusted.is_empty(),
        autonomy: flow.autonomy,
        lifetime: settings.limits.time.map(|time| time + GRACE),
        max_upload: settings.max_upload,
        agent,
    }
}

fn left_aside(settings: &Settings) -> Option<String> {
    let flow = &settings.flow;
    let given = [
        ("--observe", flow.observe),
        ("--ask", flow.ask.is_some() || flow.ask_timeout.is_some()),
        ("--notify", flow.notify.is_some()),
        ("--webhook", flow.webhook.is_some()),
        ("--report", flow.report.is_some()),
        ("--resolve", !settings.resolve.is_empty()),
    ];
    let flags: Vec<_> = given.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag)).collect();
    (!flags.is_empty()).then(|| format!("only the outermost run can set {}", flags.join(", ")))
}
