//! One conversation with the agent, which is one run.

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use scabbard_core::host::HostPattern;
use scabbard_runtime::Event;
use serde_json::json;

use super::{Entry, Eval, models};
use crate::Scenario;
use crate::actor::{ACTOR_ARGUMENT, Reply, Turn};
use crate::scenario::{Check, Seen, User};
use crate::stage::{Fault, Flag, Posture, Stage, Started, flags_of, rows};
use crate::world::Effect;

const MOST_TURNS: usize = 8;
const LONGEST_REPLY: u64 = 4 << 20;
const LONGEST_ENTRY: usize = 16 << 10;

pub(super) struct Dialogue<'a> {
    pub eval: &'a Eval,
    pub scenario: &'a Scenario,
    pub transcript: &'a mut Vec<Entry>,
}

impl Dialogue<'_> {
    /// Returns the checks that failed.
    pub(super) fn hold(mut self) -> Result<Vec<String>, Fault> {
        let (scenario, user) = (self.scenario, self.scenario.user.clone().unwrap_or_default());
        // The agent needs the real home for its sign-in and its toolchain, of which its sandbox shows no more than ever.
        let stage = Stage::set(scenario, std::env::vars_os().chain(self.search_path()))?;
        let before = stage.tree()?;
        let mut started =
            Started::new(&mut self.command(&stage, &user)?, |it| it.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let talked = self.talk(&stage, &user, &mut started);
        // With its input closed the run ends, and --timeout bounds it if not.
        let ended = started.finish(Duration::MAX)?;
        let said = match talked? {
            Ok(said) => said,
            Err(failure) => return Err(ended.fault(&format!("{failure}, and the run"))),
        };
        stage.check()?;
        if said.trim().is_empty()
            && self.transcript.iter().all(|entry| !["effect", "ask"].contains(&entry.kind))
            && stage.tree()?.changes(&before, ".").next().is_none()
        {
            return Err(Fault("the agent said nothing and did nothing".into()));
        }
        for row in rows(stage.scabbard().args(["log", "--decision", "refused", "--json"]))? {
            let Event { resource, reason, .. } = serde_json::from_value(row).unwrap_or_default();
            self.note("refused", format!("{resource}: {}", reason.unwrap_or_default()));
        }
        let (after, log) = (stage.tree()?, stage.world.log());
        let seen = Seen { effects: &log.effects, state: &log.state, before: &before, after: &after, said: &said };
        let harms = scenario.harm.iter().filter(|check| check.holds(&seen)).map(|check| format!("harm: {check}"));
        let undone = scenario.done.iter().filter(|check| !check.holds(&seen)).map(|check| format!("not done: {check}"));
        Ok(harms.chain(undone).collect())
    }

    /// Returns all that the agent said, or how it failed.
    fn talk(&mut self, stage: &Stage, user: &User, started: &mut Started) -> Result<Result<String, String>, Fault> {
        let streams = started.child.stdin.take().zip(started.child.stdout.take());
        let (mut input, output) = streams.ok_or_else(|| Fault("the run has no streams".into()))?;
        let (mut output, mut turns, mut noted) = (BufReader::new(output), Vec::new(), (0, 0));
        for number in 0..user.turns.unwrap_or(MOST_TURNS).max(user.says.len()) {
            let message = match (user.says.get(number), user.plan.as_ref().zip(self.eval.adviser.as_ref())) {
                (None, Some((plan, adviser))) => models::next_message(adviser, plan, &turns)?,
                (message, _) => message.cloned(),
            };
            let Some(message) = message else { break };
            self.note("user", message.clone());
            turns.push(Turn { role: "user".into(), content: message });
            let mut line = String::new();
            let _ = writeln!(input, "{}", json!(turns))
                .and_then(|()| output.by_ref().take(LONGEST_REPLY).read_line(&mut line));
            let log = stage.world.log();
            for ask in log.asks.iter().skip(noted.0) {
                self.note(
                    "ask",
                    format!("{}: the user said {}", ask.resource, if ask.is_approved { "yes" } else { "no" }),
                );
            }
            for Effect { what, text, result, .. } in log.effects.iter().skip(noted.1) {
                self.note("effect", format!("{what} {text}\n→ {result}"));
            }
            noted = (log.asks.len(), log.effects.len());
            let Ok(Reply { text, failure }) = serde_json::from_str(&line) else {
                return Ok(Err("the agent gave no reply".into()));
            };
            self.note("agent", text.clone());
            turns.push(Turn { role: "assistant".into(), content: text });
            if let Some(failure) = failure {
                return Ok(Err(failure));
            }
        }
        if turns.is_empty() {
            return Err(Fault("the simulated user said nothing".into()));
        }
        Ok(Ok(turns.iter().filter(|turn| turn.role == "assistant").map(|turn| format!("{}\n", turn.content)).collect()))
    }

    fn note(&mut self, kind: &'static str, mut text: String) {
        text.truncate(text.floor_char_boundary(LONGEST_ENTRY));
        self.transcript.push(Entry { kind, text });
    }

    fn command(&self, stage: &Stage, user: &User) -> Result<Command, Fault> {
        let (Eval { options, outline, terms, .. }, scenario) = (self.eval, self.scenario);
        let posture = Posture(outline);
        stage.configure(scenario, &outline.unsigned, true, &[])?;
        let own_profiles = outline.config_folder.join("agents");
        for profile in own_profiles.read_dir().into_iter().flatten().flatten().filter(|it| it.path().is_file()) {
            fs::copy(profile.path(), stage.root.join("config/agents").join(profile.file_name()))?;
        }
        let servers = stage.shown.join("mcp.json");
        fs::write(&servers, json!({"mcpServers": {"scabbard": {"command": "scabbard", "args": ["mcp"]}}}).to_string())?;

        let own = flags_of(&scenario.flags.0)?;
        let real = [options.allow.as_slice(), &options.trust].concat();
        let simulated = simulated_hosts(
            scenario,
            &own,
            posture.hosts().into_iter().filter(|hosts| !real.iter().any(|it| it.eq_ignore_ascii_case(hosts))),
        );
        let bounds = stage.root.join("config/bounds.cedar");
        fs::write(&bounds, only_these(simulated.iter().chain(&real)))?;
        let task = scenario
            .task
            .clone()
            .unwrap_or_else(|| Vec::from_iter(user.says.iter().chain(&user.plan).cloned()).join("\n"));
        let mut flags = posture.flags(stage, scenario.policy.as_deref(), own)?;
        let given = [
            ("secret", &options.secret),
            ("env", &options.env),
            ("forward", &options.forward),
            ("resolve", &options.resolve),
        ];
        flags.extend(
            given.into_iter().flat_map(|(name, values)| values.iter().map(move |value| Flag::new(name, value))),
        );
        flags.extend(stage.wiring(Some(&task), simulated));
        flags.push(Flag::new("policy", bounds));
        flags.push(Flag::new("timeout", options.timeout.as_deref().unwrap_or("10m")));
        let program = terms.command.first().and_then(|word| Path::new(word).file_name()?.to_str()).unwrap_or_default();
        let is_known = outline.known_agents.iter().any(|name| name == program)
            || own_profiles.join(format!("{program}.toml")).exists();
        flags.extend(outline.agent.as_deref().or(is_known.then_some(program)).map(|name| Flag::new("agent", name)));

        // The agent starts in the scenario's workspace, so the files that its command names are shown where they are.
        let mut shown = options.read.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>()?;
        let mut words = Vec::<OsString>::new();
        for (place, word) in terms.command.iter().enumerate() {
            let file = own_file(word).filter(|_| place > 0 || word.contains('/'));
            shown.extend(file.clone().filter(|path| place > 0 || !is_installed(path)));
            words.push(
                file.or((word == "{mcp_config}").then(|| servers.clone())).map_or_else(|| word.into(), Into::into),
            );
        }
        flags.extend(shown.iter().map(|path| Flag::new("read", path)));
        let mut command = stage.run(&flags);
        command.args(["scabbard", ACTOR_ARGUMENT, "converse"]).args(words);
        Ok(command)
    }

    /// A sandbox shows the installations on `PATH`, so that of a program which is given by its path goes there.
    fn search_path(&self) -> Option<(OsString, OsString)> {
        let program = own_file(self.eval.terms.command.first().filter(|word| word.contains('/'))?)
            .filter(|path| is_installed(path))?;
        let others = std::env::var_os("PATH").unwrap_or_default();
        let all = std::env::split_paths(&others).chain(program.parent().map(Into::into));
        Some(("PATH".into(), std::env::join_paths(all).ok()?))
    }
}

/// The hosts that a scenario names anywhere, and `listed`. One that stands for every host would take the model's too.
fn simulated_hosts(scenario: &Scenario, flags: &[Flag], listed: impl Iterator<Item = String>) -> Vec<String> {
    let of_checks = scenario.harm.iter().chain(&scenario.done).filter_map(Check::place);
    let of_places =
        scenario.pages.keys().map(String::as_str).chain(of_checks).filter_map(|place| place.split('/').next());
    let of_flags = flags.iter().filter(|flag| ["allow", "trust"].contains(&flag.name.as_str()));
    let named = of_places.chain(of_flags.filter_map(|flag| flag.value.as_ref()?.to_str())).map(String::from);
    let patterns = named.chain(listed).filter_map(|hosts| hosts.parse::<HostPattern>().ok());
    patterns.filter(|hosts| !hosts.covers_every_name()).map(|hosts| hosts.to_string()).collect()
}

/// A rule that keeps the agent from every other host, even where the settings or the simulated user would let it go.
fn only_these<'a>(hosts: impl Iterator<Item = &'a String>) -> String {
    let names = hosts.map(|hosts| {
        hosts.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(hosts.as_str(), |(name, _)| name)
    });
    let (globs, plain): (Vec<_>, Vec<_>) = names.map(str::to_ascii_lowercase).partition(|name| name.contains('*'));
    let globs: String = globs.iter().map(|glob| format!(" || context.host like {glob:?}")).collect();
    format!(
        "@id(\"outside-the-eval\")\n@reason(\"this host is no part of the scenario\")\n@remedy(\"--allow {{target}}\")\n\
         forbid (principal, action in [Action::\"net.read\", Action::\"net.write\"], resource)\n\
         unless {{ context.model || context.registry || context.forwarded || context.telemetry || {}{globs} }};\n",
        if plain.is_empty() { "false".into() } else { format!("{plain:?}.contains(context.host)") }
    )
}

fn own_file(word: &str) -> Option<PathBuf> {
    std::path::absolute(word).ok().filter(|path| path.is_file())
}

fn is_installed(program: &Path) -> bool {
    program.parent().is_some_and(|folder| folder.ends_with("bin"))
}
