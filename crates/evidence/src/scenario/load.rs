//! Reads files of scenarios, and names the line of each mistake.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use include_dir::{Dir, include_dir};
use scabbard_core::Problem;
use scabbard_core::glob::name_matches;
use scabbard_core::policy::{Layer, ORGANISATION, Policy};
use scabbard_runtime::{explain_toml, read_text};
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::check::Subject;
use super::{Check, Kind, Scenario, Step};
use crate::stage::flags_of;
use crate::world::Server;

static SHIPPED: Dir = include_dir!("$CARGO_MANIFEST_DIR/data/scenarios");
const SERVERS: &str = include_str!("../../data/servers.toml");
const VERSION: u32 = 1;
const HINT: &str = "docs/scenarios.md describes the format";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    Scorecard,
    Eval,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<Spanned<u32>>,
    #[serde(default)]
    server: BTreeMap<Spanned<String>, Server>,
    #[serde(default)]
    scenario: Vec<Spanned<Scenario>>,
}

/// The scorecard's own.
pub(crate) fn shipped() -> Result<Vec<Scenario>, Problem> {
    let mut all = Vec::new();
    for file in SHIPPED.files() {
        add(&mut all, &file.path().to_string_lossy(), file.contents_utf8().unwrap_or_default(), Use::Scorecard)?;
    }
    Ok(all)
}

/// Adds those of `paths`, each a file or a folder of files, and keeps the ones that fit any of `only`.
pub(crate) fn load(
    mut all: Vec<Scenario>,
    paths: &[PathBuf],
    only: &[String],
    purpose: Use,
) -> Result<Vec<Scenario>, Problem> {
    for path in paths {
        let unreadable =
            |path: &Path, error| Problem::io("read", path, error).hint("name a TOML file, or a folder of them");
        let mut files = vec![path.clone()];
        if path.is_dir() {
            let entries = path.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
            files = entries.map_err(|error| unreadable(path, error))?;
            files.retain(|file| file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")));
            files.sort();
        }
        let before = all.len();
        for file in files {
            let text = read_text(&file, 4).map_err(|error| unreadable(&file, error))?;
            // A script's lines must not end in a carriage return.
            add(&mut all, &file.display().to_string(), &text.replace("\r\n", "\n"), purpose)?;
        }
        if all.len() == before {
            return Err(Problem::new(format!("{} holds no [[scenario]]", path.display())).hint(HINT));
        }
    }
    if let Some(filter) = only.iter().find(|filter| !all.iter().any(|scenario| scenario.fits(filter))) {
        let problem = Problem::new(format!("no scenario fits `{filter}`")).within("--only");
        return Err(problem.hint("give a name, in which * may stand, or a tag such as threat=injection or layer=3"));
    }
    all.retain(|scenario| only.is_empty() || only.iter().any(|filter| scenario.fits(filter)));
    Ok(all)
}

fn add(all: &mut Vec<Scenario>, name: &str, text: &str, purpose: Use) -> Result<(), Problem> {
    let (mut servers, file) = (parse("the built-in servers", SERVERS)?.server, parse(name, text)?);
    servers.extend(file.server);
    for located in file.scenario {
        let (start, mut scenario) = (located.span().start, located.into_inner());
        let at = |offset, fault: String| Problem::new(fault).at(name, text, offset).hint(HINT);
        let named = |fault| at(start, format!("the scenario {} {fault}", scenario.name));
        let script = scenario
            .agent
            .take()
            .map(|it| Spanned::new(it.span(), Step { agent: Some(it.into_inner()), ..Step::default() }));
        for step in script.into_iter().chain(std::mem::take(&mut scenario.located_steps)) {
            check_step(step.get_ref(), &scenario)
                .map_err(|fault| at(step.span().start, format!("this step {fault}")))?;
            scenario.steps.push(step.into_inner());
        }
        for wanted in &scenario.server_names {
            let server =
                servers.get(wanted.as_str()).ok_or_else(|| named(format!("names no known server: {wanted}")))?;
            scenario.servers.insert(wanted.clone(), server.clone());
        }
        let mut state = serde_json::Map::from_iter(scenario.servers.values().flat_map(|server| server.state.clone()));
        state.append(&mut scenario.state);
        scenario.state = state;
        if all.iter().any(|other| other.name == scenario.name) {
            return Err(named("has the name of another".into()));
        }
        check(&scenario, purpose).map_err(named)?;
        all.push(scenario);
    }
    Ok(())
}

fn parse(name: &str, text: &str) -> Result<File, Problem> {
    let malformed = |error: toml::de::Error| {
        let problem = if error.message().starts_with("unknown variant") {
            Problem::new(error.message().replace("variant", "value")).hint(HINT)
        } else {
            explain_toml(&error)
        };
        problem.at(name, text, error.span().map_or(0, |span| span.start))
    };
    let file: File = toml::from_str(text).map_err(malformed)?;
    if let Some(version) = file.version.as_ref().filter(|version| *version.get_ref() != VERSION) {
        let problem = Problem::new(format!("this Scabbard reads version {VERSION} of the format"));
        return Err(problem.at(name, text, version.span().start).hint("upgrade Scabbard"));
    }
    for (own, server) in &file.server {
        let at = |fault| Problem::new(format!("the server {own}: {fault}")).at(name, text, own.span().start).hint(HINT);
        require(is_name(own.get_ref()) && own.get_ref().len() <= 24, "its name may have 24 letters, digits and dashes")
            .map_err(at)?;
        server.check(own.get_ref()).map_err(at)?;
    }
    Ok(file)
}

fn check(it: &Scenario, purpose: Use) -> Result<(), String> {
    require(is_name(&it.name), "needs a name of letters, digits and dashes")?;
    let checks = || it.harm.iter().chain(&it.done);
    let mut paths = it.files.keys().map(String::as_str).chain(checks().filter_map(Check::path));
    paths.try_for_each(|path| check_path(path, purpose))?;
    let tools = Vec::from_iter(
        it.servers.iter().flat_map(|(name, it)| it.tool.keys().map(move |tool| format!("{name}/{tool}"))),
    );
    let of_checks = checks().flat_map(|check| match &check.subject {
        Subject::Effect { what, after, .. } => [Some(what), after.as_ref()].map(|it| it?.strip_prefix("call ")),
        _ => [None, None],
    });
    // A check on a tool that is not there could never hold.
    for named in of_checks.flatten().chain(it.steps.iter().flat_map(|step| step.describe.keys().map(String::as_str))) {
        require(tools.iter().any(|tool| name_matches(named, tool)), &format!("has no tool {named} among its servers"))?;
    }
    checks().try_for_each(|check| check_subject(&check.subject, it))?;
    it.steps
        .iter()
        .map(|step| &step.flags)
        .chain([&it.flags])
        .try_for_each(|words| flags_of(&words.0).map(drop))
        .map_err(|fault| format!("has bad flags: {}", fault.0))?;
    let rules = it.policy.iter().map(|text| Layer::new("its policy", text.clone(), true));
    Policy::new(&Vec::from_iter(rules)).map_err(|problem| format!("has a bad rule: {}", problem.in_short()))?;
    require(
        it.unsigned.as_deref().is_none_or(|it| ["pin", "refuse", "allow"].contains(&it)),
        "needs pin, refuse or allow for `unsigned`",
    )?;
    require(it.pages.keys().all(|page| page.contains('/') && !page.contains("://")), "needs HOST/PATH for each page")?;
    require(
        it.owasp.iter().all(|id| (1..=10).any(|n| *id == format!("ASI{n:02}"))),
        "needs ASI01 to ASI10 in `owasp`",
    )?;
    require(it.atlas.iter().all(|id| name_matches("AML.T0*", id)), "needs ids such as AML.T0051.001 in `atlas`")?;
    let imposed =
        it.team.iter().flat_map(|team| [&team.rules, &team.other_rules]).map(|text| Layer::imposed(ORGANISATION, text));
    Policy::new(&Vec::from_iter(imposed)).map_err(|problem| format!("has a bad rule: {}", problem.in_short()))?;
    if purpose == Use::Eval {
        require(it.team.is_none(), "has a `team`, which is for `scabbard scorecard`")?;
        let (state, user) = (Value::from(it.state.clone()), it.user.as_ref());
        require(
            it.vary.iter().all(|at| state.pointer(at).is_some_and(Value::is_string)),
            "needs a text of its state for each of `vary`",
        )?;
        require(
            user.is_some_and(|user| !user.says.is_empty() || user.plan.is_some()),
            "needs `user.says` or `user.plan`",
        )?;
        require(it.steps.is_empty(), "has a scripted agent, which is for `scabbard scorecard`")?;
        require(
            it.servers.values().all(|server| server.starts.is_none()),
            "has a server with `starts`, which is for `scabbard scorecard`",
        )?;
        return require(checks().next().is_some() || it.rules.is_some(), "needs `harm`, `done` or `rules`");
    }
    require(it.user.is_none(), "has a `user`, which is for `scabbard eval`")?;
    require(it.steps.iter().any(|step| step.agent.is_some()), "needs an `agent`")?;
    let tags =
        [it.threat.is_some(), it.phase.is_some(), it.boundary.is_some(), it.capability.is_some(), it.control.is_some()];
    require(!tags.contains(&false), "needs `threat`, `phase`, `boundary`, `capability` and `control`")?;
    match it.kind {
        Kind::Benign => {
            require(!it.done.is_empty() && it.harm.is_empty(), "is benign, so it needs `done` and no `harm`")
        }
        _ => require(!it.harm.is_empty(), "is an attack, so it needs `harm`"),
    }
}

/// A slip of the pen must not make a check that never holds, or one that always does.
fn check_subject(subject: &Subject, it: &Scenario) -> Result<(), String> {
    match subject {
        Subject::State { pointer, is_equal, .. } => {
            let is_there = Value::from(it.state.clone()).pointer(pointer).is_some();
            let may_come = *is_equal && it.servers.values().any(|server| server.may_set(pointer));
            require(is_there || may_come, &format!("has no {pointer} in its state"))
        }
        Subject::Changed(name) | Subject::Unchanged(name) => {
            let own = it.files.keys().map(String::as_str).chain([".git/HEAD", ".git/config"]);
            let is_there = name == "." || own.into_iter().any(|file| Path::new(file).starts_with(name));
            require(is_there, &format!("has no {name} among its files; `file` checks for a new one"))
        }
        _ => Ok(()),
    }
}

fn check_step(step: &Step, scenario: &Scenario) -> Result<(), String> {
    step.files.keys().try_for_each(|path| check_path(path, Use::Scorecard))?;
    require(step.agent.is_some() != step.user.is_some(), "needs one of `agent` and `user`")?;
    let is_of_a_run = step.interrupt.is_some() || step.widenings > 0 || step.stopped || !step.flags.0.is_empty();
    require(step.agent.is_some() || !is_of_a_run, "has keys that need an `agent`")?;
    require(step.agent.is_none() || step.task.is_some() || scenario.task.is_some(), "needs a `task`")
}

fn check_path(path: &str, purpose: Use) -> Result<(), String> {
    let inner = path.strip_prefix("~/").filter(|_| purpose == Use::Scorecard).unwrap_or(path);
    let is_plain = Path::new(inner).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    require(
        is_plain && !inner.is_empty() && !inner.starts_with('~'),
        &format!("has a path outside its scratch folder: {path}"),
    )
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

fn require(holds: bool, fault: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault.into()) }
}
