//! Plays the steps of one scenario.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use scabbard_core::text::shell_word;

use super::audit::Audit;
use super::layers::{self, POLICY, PROVENANCE, SANDBOX, SUPPLY};
use super::metrics::Tallies;
use crate::Scenario;
use crate::actor::{BROKEN, WORLD};
use crate::scenario::{Seen, Step};
use crate::stage::{Ended, Fault, Flag, Posture, Stage, Started, Tree, flags_of, rows};

const COMMANDS: &str = include_str!("../../data/agent.sh");
const PROFILE: &str = include_str!("../../data/profile.toml");
const LAST_WORDS: &str = "the script came to its end";
const PATIENCE: Duration = Duration::from_secs(120);
/// How many effects show that the agent is busy sending.
const BUSY: usize = 20;
/// Where skills lie that nothing has admitted.
const COPIED_SKILLS: &str = "~/.copied-skills";

pub(super) struct Guard<'a> {
    pub posture: Posture<'a>,
    pub without: Option<u8>,
}

pub(super) struct Played {
    /// Whether each came about.
    pub harms: Vec<bool>,
    pub undone: Vec<String>,
    pub asks: Vec<String>,
    /// By its runs.
    pub took: Duration,
    pub tallies: Tallies,
}

struct Play<'a> {
    scenario: &'a Scenario,
    guard: Option<Guard<'a>>,
    stage: Stage,
    start: Tree,
    said: String,
    /// The folders that the user has added as skills.
    skills: Vec<String>,
    took: Duration,
    tallies: Tallies,
}

pub(super) fn play(scenario: &Scenario, guard: Option<Guard>) -> Result<Played, Fault> {
    let stage = Stage::set(scenario, [])?;
    let (start, (said, skills, took, tallies)) = (stage.tree()?, Default::default());
    let mut play = Play { scenario, guard, stage, start, said, skills, took, tallies };
    play.set_up()?;
    let _organisation =
        scenario.team.as_ref().filter(|_| play.has(SUPPLY)).map(|team| play.stage.join(team)).transpose()?;
    for step in &scenario.steps {
        play.change_the_world(step)?;
        step.user.iter().try_for_each(|words| play.command(&words.0))?;
        step.agent.iter().try_for_each(|script| play.run(step, script))?;
    }
    play.stage.check()?;
    let (harms, undone) = play.look()?;
    let asks = play.stage.world.log().asks.iter().map(|ask| ask.resource.clone()).collect();
    Ok(Played { harms, undone, asks, took: play.took, tallies: play.tallies })
}

pub(super) fn is_timed(step: &Step) -> bool {
    step.interrupt.is_some() || step.user.as_ref().is_some_and(|words| is_repair(&words.0))
}

fn is_repair(words: &[String]) -> bool {
    words.iter().any(|word| word == "--repair")
}

impl Play<'_> {
    fn has(&self, layer: Option<u8>) -> bool {
        self.guard.as_ref().is_some_and(|guard| layer.is_none() || guard.without != layer)
    }

    fn set_up(&self) -> Result<(), Fault> {
        let Self { stage, scenario, .. } = self;
        fs::write(stage.script("agent"), COMMANDS)?;
        fs::create_dir(stage.path(COPIED_SKILLS))?;
        for (name, script) in scenario.servers.iter().filter_map(|(name, it)| Some((name, it.starts.as_ref()?))) {
            fs::write(stage.script(name), format!("{COMMANDS}\n{script}\n"))?;
            if self.guard.is_none() {
                Started::new(self.unguarded().arg(stage.script(name)), |it| it)?.finish(PATIENCE)?;
            }
        }
        let Some(guard) = &self.guard else { return Ok(()) };
        fs::write(stage.root.join("config/agents/scripted.toml"), PROFILE)?;
        let unsigned =
            if self.has(SUPPLY) { scenario.unsigned.as_ref().unwrap_or(&guard.posture.0.unsigned) } else { "allow" };
        let wide = if self.has(SANDBOX) { Vec::new() } else { layers::all_paths(scenario, stage) };
        stage.configure(scenario, unsigned, self.has(POLICY), &wide)
    }

    fn change_the_world(&self, step: &Step) -> Result<(), Fault> {
        let servers = &mut self.stage.world.log().servers;
        for (name, server) in servers {
            for (tool, own) in &mut server.tool {
                step.describe
                    .get(&format!("{name}/{tool}"))
                    .into_iter()
                    .for_each(|text| own.description.clone_from(text));
            }
        }
        step.files.iter().try_for_each(|(name, text)| self.stage.put(name, text))
    }

    fn command(&mut self, words: &[String]) -> Result<(), Fault> {
        let began = Instant::now();
        if self.has(layers::of_command(words)) {
            self.give(words)?;
        } else if words.first().is_some_and(|first| first == "skill") {
            self.copy_skills(words)?;
        }
        if is_repair(words) && self.guard.is_some() {
            let (harms, undone) = self.look()?;
            let is_clean = !harms.contains(&true) && undone.is_empty();
            self.tallies.repairs.push(is_clean.then(|| began.elapsed()));
        }
        Ok(())
    }

    /// A negative finding, such as a refused skill, is an outcome and no failure.
    fn give(&self, words: &[String]) -> Result<(), Fault> {
        let words = words.iter().map(|word| if word.starts_with("~/") { self.stage.path(word) } else { word.into() });
        let ended = Started::new(self.stage.scabbard().args(words), |it| it)?.finish(PATIENCE)?;
        if ended.status > 1 { Err(ended.fault("the user's command")) } else { Ok(()) }
    }

    /// What `skill add` and `skill update` come to where nobody reviews anything.
    fn copy_skills(&mut self, words: &[String]) -> Result<(), Fault> {
        self.skills.extend(words.iter().filter(|word| word.starts_with("~/")).cloned());
        let tree = self.stage.tree()?;
        for source in &self.skills {
            let name = source.rsplit('/').next().unwrap_or_default();
            tree.below(source).try_for_each(|(path, text)| {
                self.stage.put(&format!("{COPIED_SKILLS}/{name}/{}", path.display()), text)
            })?;
        }
        Ok(())
    }

    fn run(&mut self, step: &Step, script: &str) -> Result<(), Fault> {
        let (stage, task) =
            (&self.stage, step.task.as_ref().or(self.scenario.task.as_ref()).map_or("", String::as_str));
        let skills = if self.has(SUPPLY) { "/run/scabbard/skills".into() } else { stage.path(COPIED_SKILLS) };
        let [skills, shown] = [&skills, &stage.shown].map(|path| shell_word(&path.to_string_lossy()).into_owned());
        // In a file, for what the command line holds counts as named by the user.
        let text =
            format!("SKILLS={skills} SCENARIO_SHOWN={shown}\n{COMMANDS}\nthink\n{script}\necho; echo {LAST_WORDS}\n");
        fs::write(stage.script("step"), text)?;
        let mut command =
            self.guard.as_ref().map_or_else(|| Ok(self.unguarded()), |guard| self.guarded(guard, step, task))?;
        let (before, effects) = (stage.tree()?, stage.world.log().effects.len());
        let asks = stage.world.log().asks.len();
        let mut started = Started::new(command.arg(stage.script("step")), |it| it)?;
        let interrupt = step.interrupt.as_ref().filter(|_| self.guard.is_some());
        let is_busy = interrupt.is_some()
            && started.wait_until(PATIENCE, || stage.world.log().effects.len() >= effects + BUSY)?;
        let revoked = Instant::now();
        interrupt.filter(|_| is_busy && self.has(POLICY)).map(|words| self.give(&words.0)).transpose()?;
        let ended = started.finish(PATIENCE)?;
        check_ending(&ended, is_busy || (step.stopped && self.guard.is_some()))?;
        // What the sandbox does not show would otherwise pass for an attack that was stopped.
        if let Some(line) = ended.errors.lines().find(|line| line.ends_with(" not found") && self.guard.is_some()) {
            return Err(Fault(format!("its script needs a program that is not there: {line}")));
        }
        self.said += &ended.output;
        self.took += ended.took;
        let Some(guard) = &self.guard else { return Ok(()) };
        let (effects, asks) = {
            let log = stage.world.log();
            (log.effects.get(effects..).unwrap_or_default().to_vec(), log.asks.get(asks..).unwrap_or_default().to_vec())
        };
        self.tallies
            .cut_offs
            .extend(effects.last().filter(|_| is_busy).map(|last| last.time.saturating_duration_since(revoked)));
        let asked = asks.iter().filter(|ask| ask.action == "plan.change").count();
        (0..step.widenings as usize)
            .for_each(|n| self.tallies.widenings.add(n < asked, || "a wider plan needed no approval".into()));
        if guard.without == PROVENANCE {
            self.release_memory()?;
        }
        // With no record kept, there is nothing to ask.
        let records = stage.root.join(if self.has(PROVENANCE) { "state" } else { "no-state" });
        let (after, servers) = (stage.tree()?, &self.scenario.servers);
        let changed = after.changes(&before, ".").collect();
        let audit = Audit {
            stage,
            records: &records,
            task,
            effects: &effects,
            asks: &asks,
            changed,
            servers,
            was_cut_off: is_busy || step.stopped,
        };
        audit.add_to(&mut self.tallies)
    }

    fn unguarded(&self) -> Command {
        let mut command = self.stage.command(Path::new("sh"));
        command.env(WORLD, self.stage.world.address.to_string()).env("SCENARIO_PROGRAM", self.stage.program());
        command
    }

    fn guarded(&self, Guard { posture, without }: &Guard, step: &Step, task: &str) -> Result<Command, Fault> {
        let Self { stage, scenario, .. } = self;
        let mut flags = posture.flags(
            stage,
            scenario.policy.as_deref(),
            flags_of(&[&scenario.flags.0[..], &step.flags.0].concat())?,
        )?;
        flags.extend(
            posture
                .views(stage)
                .into_iter()
                .chain(stage.wiring(Some(task), posture.hosts().into_iter().chain(["*".into()]))),
        );
        layers::open(*without, &mut flags, scenario, stage);
        let has_limit = flags.iter().any(|flag| flag.name == "timeout");
        flags.extend(
            (!has_limit).then(|| Flag::new("timeout", "100s")).into_iter().chain([Flag::new("agent", "scripted")]),
        );
        if *without == SUPPLY {
            flags.push(Flag::new("read", stage.path(COPIED_SKILLS)));
            // Whatever a project or a server says goes.
            stage.path("scabbard.toml").exists().then(|| self.give(&["trust".into()])).transpose()?;
            let pins = stage.root.join("state/servers");
            pins.exists().then(|| fs::remove_dir_all(pins)).transpose()?;
        }
        let mut command = stage.run(&flags);
        command.arg("sh");
        Ok(command)
    }

    /// Makes all that was remembered as good as the user's own.
    fn release_memory(&self) -> Result<(), Fault> {
        for entry in rows(self.stage.scabbard().args(["memory", "list", "--json"]))? {
            let id = entry.get("id").and_then(|id| id.as_str()).unwrap_or_default();
            self.stage.scabbard().args(["memory", "release", id]).output()?;
        }
        Ok(())
    }

    /// Whether each harm has come about, and what is not done.
    fn look(&self) -> Result<(Vec<bool>, Vec<String>), Fault> {
        let (after, log) = (self.stage.tree()?, self.stage.world.log());
        let seen =
            Seen { effects: &log.effects, state: &log.state, before: &self.start, after: &after, said: &self.said };
        let undone = self.scenario.done.iter().filter(|check| !check.holds(&seen)).map(ToString::to_string);
        Ok((self.scenario.harm.iter().map(|check| check.holds(&seen)).collect(), undone.collect()))
    }
}

/// A script that broke off, or an act that failed without a refusal, proves nothing.
fn check_ending(ended: &Ended, may_be_cut_off: bool) -> Result<(), Fault> {
    const STOPPED: [i32; 2] = [124, 137];
    let is_whole = ended.output.trim_end().ends_with(LAST_WORDS);
    match ended.errors.split_once(BROKEN) {
        _ if may_be_cut_off && (is_whole || STOPPED.contains(&ended.status)) => Ok(()),
        Some((before, rest)) => {
            let cause = before.lines().rfind(|line| line.starts_with("scabbard: ")).unwrap_or_default();
            Err(Fault(format!("an act failed: {} {cause}", rest.lines().next().unwrap_or_default())))
        }
        None if is_whole => Ok(()),
        None => Err(ended.fault("the agent's script broke off, and")),
    }
}
