//! Tells the story of a file, an event or an entry backwards, across runs.

use std::collections::BTreeSet;
use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::event::{CHECKPOINT, Event, FILE_OPEN, LABEL, MEMORY_OPEN, SUPPLY_USE};
use scabbard_core::label::{Label, Labels};
use scabbard_store::memory::{Entry, EntryState, Kind, Lookup, Memory, Shape};
use scabbard_store::snapshots::{FileChange, Snapshots, StepMark};
use scabbard_store::{Mention, Reader};

use crate::{Recovery, Scope, memory};

const MOST_CHANGES: u32 = 3;
const MOST_INPUTS: usize = 8;
const MOST_RUNS: usize = 24;

/// One step of a story, and what came before it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Story {
    /// `file`, `effect`, `change`, `entry`, `rule`, `capability`, `run`, `input`, `intent` or `note`.
    pub kind: &'static str,
    pub text: String,
    /// Of the event, entry or run.
    pub id: Option<String>,
    pub before: Vec<Story>,
}

struct Teller {
    reader: Reader,
    memory: Memory,
    /// The runs whose story has been told, each up to an event.
    told: BTreeSet<(String, u64)>,
}

impl Recovery {
    /// `name` is how people name the path. `None` if no run is known to have changed it.
    pub fn why_path(&self, path: &Path, name: &str, project: &str) -> Result<Option<Story>, Problem> {
        let changes = latest_changes(&Snapshots::open(&self.state)?, path)?;
        let mut teller = self.teller()?;
        let mut versions = teller.memory.find(Lookup::Place(&Entry::place_of(path)))?;
        if versions.is_empty() {
            // The agent's home state lies elsewhere than where the agent sees it.
            versions = teller
                .memory
                .find(Lookup::Project(project))?
                .into_iter()
                .filter(|entry| entry.source == name)
                .collect();
        }
        let versions: Vec<_> = versions
            .into_iter()
            .rev()
            .filter(|entry| entry.provenance.run.is_some() || entry.awaits_review())
            .take(MOST_CHANGES as usize)
            .collect();
        let mut before = versions.iter().map(|entry| teller.entry(entry)).collect::<Result<Vec<_>, _>>()?;
        for (change, mark) in &changes {
            match mark {
                Some(mark) => before.push(teller.step_change(change, mark)?),
                None if versions.iter().any(|entry| entry.provenance.run.as_ref() == Some(&change.run)) => {}
                None => before.push(teller.change(change)?),
            }
        }
        Ok((!before.is_empty()).then(|| Story { before, ..step("file", name, None) }))
    }

    pub fn why_event(&self, id: &str) -> Result<Story, Problem> {
        let mut teller = self.teller()?;
        let event = teller.reader.event(id)?;
        let decision =
            event.cause.as_ref().and_then(|cause| teller.reader.event(cause).ok()).unwrap_or_else(|| event.clone());
        let mut before = grounds(&decision);
        let moment = if decision.run == event.run && decision.seq < event.seq { &decision } else { &event };
        before.push(teller.run(&event.run, Some(moment), true)?);
        Ok(Story { before, ..step("effect", describe(&event), Some(&event.id)) })
    }

    pub fn why_entry(&self, id: &str) -> Result<Story, Problem> {
        let mut teller = self.teller()?;
        let entry = memory::entry(&teller.memory, id)?;
        teller.entry(&entry)
    }

    pub fn why_run(&self, run: &str) -> Result<Story, Problem> {
        self.teller()?.run(run, None, true)
    }

    fn teller(&self) -> Result<Teller, Problem> {
        Ok(Teller { reader: Reader::open(&self.state)?, memory: Memory::open(&self.state)?, told: BTreeSet::new() })
    }
}

impl Teller {
    fn change(&mut self, FileChange { run, change, labels, .. }: &FileChange) -> Result<Story, Problem> {
        let is_late = labels.has(Label::Untrusted);
        let milestones = self.reader.mentions(run, Mention::Milestone, 0..u64::MAX, i32::MAX)?;
        let turn = milestones.iter().find(|event| event.action == CHECKPOINT && event.resource == "untrusted");
        let when = if is_late {
            " after untrusted input"
        } else if turn.is_some() {
            " before any untrusted input"
        } else {
            ""
        };
        let rule = step("rule", "the run could write there, and such writes are not judged one by one", None);
        Ok(Story {
            before: vec![rule, self.run(run, turn.filter(|_| !is_late), is_late)?],
            ..step("change", format!("{change}{when}"), None)
        })
    }

    /// The run is told as it was when the step ended, because a tool call can fetch what it then writes.
    fn step_change(&mut self, change: &FileChange, mark: &StepMark) -> Result<Story, Problem> {
        let (id, is_late) = (format!("{}-{}", change.run, mark.seq), change.labels.has(Label::Untrusted));
        let call = mark.cause.as_ref().and_then(|cause| self.reader.event(cause).ok());
        let (run, own) = (call.as_ref().map_or(&change.run, |call| &call.run), self.reader.event(&id).ok());
        let (how, cause) = match &call {
            Some(call) => {
                ("by a tool call", Story { before: grounds(call), ..step("effect", describe(call), Some(&call.id)) })
            }
            None => (
                "between tool calls",
                step("note", "by you, by a process in the background, or by a call that had not ended", None),
            ),
        };
        let text = format!("{} {how}{}", change.change, if is_late { ", after untrusted input" } else { "" });
        Ok(Story { before: vec![cause, self.run(run, own.as_ref(), is_late)?], ..step("change", text, Some(&id)) })
    }

    fn entry(&mut self, entry: &Entry) -> Result<Story, Problem> {
        let what = match (entry.kind, entry.shape) {
            (Kind::Record, _) => "a record".into(),
            (_, Shape::Deleted) => format!("the removal of {}", entry.source),
            _ => format!("a version of {}", entry.source),
        };
        let state = match (entry.state, &entry.reason, &entry.reviewer) {
            (EntryState::Expired, None, _) => "since replaced".into(),
            (state, Some(reason), _) => format!("{}: {reason}", state.name()),
            (state, None, Some(reviewer)) => format!("{}, released by {reviewer}", state.name()),
            (state, None, None) => state.name().into(),
        };
        let (provenance, mut before) = (&entry.provenance, Vec::new());
        let call = provenance.call.as_ref().and_then(|call| self.reader.event(call).ok());
        match &call {
            Some(call) => before.extend(grounds(call)),
            None => before.extend(provenance.rule.as_ref().map(|rule| step("rule", rule, None))),
        }
        let is_late = Labels::named(&provenance.labels).has(Label::Untrusted);
        let run = provenance.run.clone().or(self.memory.planter(&entry.hash)?);
        before.push(match run {
            Some(run) => self.run(&run, call.as_ref(), is_late)?,
            None => step("note", "it was written outside any run, or came with a commit", None),
        });
        // What the user wrote on top of a run's version still holds that.
        let earlier = entry.previous.as_ref().and_then(|id| memory::entry(&self.memory, id).ok());
        if let Some(earlier) = earlier.filter(|earlier| {
            provenance.run.is_none() && self.told.insert((earlier.id.clone(), 0)) && self.told.len() < MOST_RUNS
        }) && memory::carriers(&self.memory, &earlier)?.iter().any(|later| later.id == entry.id)
        {
            before.push(self.entry(&earlier)?);
        }
        Ok(Story { before, ..step("entry", format!("{what}, {state}"), Some(&entry.id)) })
    }

    /// A run as it was before `moment`, an event of any chain. Without `is_late`, its untrusted inputs had not yet arrived.
    fn run(&mut self, id: &str, moment: Option<&Event>, is_late: bool) -> Result<Story, Problem> {
        let Ok(record) = self.reader.run(id) else {
            return Ok(step("run", "a run that the ledger does not have", Some(id)));
        };
        let (first, time) = (&record.first, record.first.time.get(..19).unwrap_or_default().replace('T', " "));
        let by = first.user.as_deref().unwrap_or_default();
        let mut story = step("run", format!("{:.200}, started by {by} at {time} UTC", first.resource), Some(id));
        let until = moment.map_or(Ok(u64::MAX), |event| self.reader.place_of(event, id))?;
        if self.told.len() >= MOST_RUNS || !self.told.insert((id.into(), until)) {
            story.before.push(step("note", format!("`scabbard why {id}` tells its story"), None));
            return Ok(story);
        }
        let mut inputs = self.reader.mentions(id, Mention::Input, 0..until, -(MOST_INPUTS as i32) - 1)?;
        let has_more = inputs.len() > MOST_INPUTS;
        inputs.truncate(MOST_INPUTS);
        let milestones = self.reader.mentions(id, Mention::Milestone, 0..until, 10_000)?;
        // The first input of each host, which gave the label, counts however long ago it was.
        let opened = milestones.iter().filter(|event| !event.passes.is_empty());
        let opened: Vec<_> = opened.flat_map(|event| [Some(&event.resource), event.entry.as_ref()]).flatten().collect();
        let is_told = |label: &Event| {
            opened.iter().any(|name| {
                ["the file ", "the record "].iter().any(|start| label.resource.strip_prefix(start) == Some(name))
            })
        };
        for label in milestones.iter().filter(|event| event.action == LABEL && !is_told(event)) {
            let cause = label.cause.as_ref().and_then(|cause| self.reader.event(cause).ok());
            inputs.push(cause.unwrap_or_else(|| label.clone()));
        }
        inputs.retain(|input| is_late || !input.is_untrusted_input());
        let is_opening = |event: &Event| [MEMORY_OPEN, FILE_OPEN, SUPPLY_USE].contains(&event.action.as_str());
        inputs.extend(milestones.into_iter().filter(is_opening));
        inputs.sort_by(|a, b| (&b.time, &b.id).cmp(&(&a.time, &a.id)));
        let mut seen = BTreeSet::new();
        inputs.retain(|input| {
            seen.insert((input.action.clone(), input.resource.clone(), input.entry.clone(), input.label.clone()))
        });
        let mut own_files = Vec::new();
        for input in inputs {
            match input.entry.as_ref().and_then(|id| memory::entry(&self.memory, id).ok()) {
                Some(entry) if entry.provenance.run.is_none() && entry.previous.is_none() && !entry.awaits_review() => {
                    own_files.push(entry.source)
                }
                entry => story.before.push(self.input(&input, entry)?),
            }
        }
        story.before.extend(
            (!own_files.is_empty()).then(|| step("input", format!("your own {}", crate::some_of(own_files)), None)),
        );
        story.before.extend(has_more.then(|| step("note", format!("earlier inputs are in `scabbard log {id}`"), None)));
        story.before.extend(
            (!first.steps.is_empty()).then(|| step("intent", format!("the plan: {}", first.steps.join("; ")), None)),
        );
        let prompt = self.reader.mentions(id, Mention::Prompt, 0..until, -1)?.pop();
        story.before.extend(prompt.as_ref().map(intent));
        match (&first.task, &first.parent) {
            (Some(task), _) => story.before.push(step("intent", task, None)),
            (None, None) if !first.upkeep && prompt.is_none() => {
                story.before.push(step("intent", "none was stated; --task records one", None))
            }
            _ => {}
        }
        story.before.extend(first.parent.as_ref().map(|parent| self.run(parent, moment, is_late)).transpose()?);
        Ok(story)
    }

    fn input(&mut self, input: &Event, entry: Option<Entry>) -> Result<Story, Problem> {
        let text = match &input.label {
            Some(label) if label != Label::Private.name() => format!("{} ({label})", input.resource),
            None if input.is_untrusted_input() => format!("{} (untrusted)", input.resource),
            _ => input.resource.clone(),
        };
        let earlier = input.inherits_from();
        let before =
            entry.map(|entry| self.entry(&entry)).or(earlier.map(|run| self.run(run, None, true))).transpose()?;
        Ok(Story { before: before.into_iter().collect(), ..step("input", text, Some(&input.id)) })
    }
}

impl Story {
    /// The tree, drawn with lines. The text is as it came, and must still be made safe to show.
    pub fn lines(&self) -> Vec<String> {
        let id = self.id.as_ref().map(|id| format!("  [{id}]")).unwrap_or_default();
        let mut lines = vec![format!("{}: {}{id}", self.kind, self.text)];
        for (place, earlier) in self.before.iter().enumerate() {
            let (first, rest) = if place + 1 == self.before.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            lines.extend(
                earlier
                    .lines()
                    .into_iter()
                    .enumerate()
                    .map(|(row, line)| format!("{}{line}", if row == 0 { first } else { rest })),
            );
        }
        lines
    }
}

/// Newest first. A run as a whole counts only where no step of it left the path as its end has it.
fn latest_changes(store: &Snapshots, path: &Path) -> Result<Vec<(FileChange, Option<StepMark>)>, Problem> {
    let (by_steps, mut all) = (store.step_changes_to(path)?, Vec::new());
    for change in store.changes_to(path, MOST_CHANGES)? {
        let last = by_steps.iter().find(|(other, _)| other.run == change.run);
        if last.is_none_or(|(last, _)| last.content != change.content) {
            all.push((store.span::<Scope>(&change.run)?.and_then(|span| span.ended), (change, None)));
        }
    }
    all.extend(by_steps.into_iter().map(|(change, mark)| (Some(mark.time), (change, Some(mark)))));
    all.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
    Ok(all.into_iter().take(MOST_CHANGES as usize).map(|(_, found)| found).collect())
}

fn intent(prompt: &Event) -> Story {
    let hash = prompt.intent.as_ref().map(|hash| format!(" with the hash {hash:.12}")).unwrap_or_default();
    let reason = prompt.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    step("intent", format!("a prompt{hash}{reason}"), Some(&prompt.id))
}

/// An event in a few words.
pub(crate) fn describe(event: &Event) -> String {
    let decision = event.decision.map(|_| {
        if event.held {
            ", asked"
        } else if event.is_refusal() {
            ", refused"
        } else {
            ", allowed"
        }
    });
    let label = event.label.as_ref().map(|label| format!(" {label}:")).unwrap_or_default();
    format!("{}{label} {}{}", event.action, event.resource, decision.unwrap_or_default()).trim_end().into()
}

/// The rule and the capability behind a decision.
fn grounds(event: &Event) -> Vec<Story> {
    let approver = event.approver.as_ref().map(|approver| format!(" ({approver})")).unwrap_or_default();
    let rule =
        event.rule.as_ref().map(|rule| format!("{rule}: {}{approver}", event.reason.as_deref().unwrap_or_default()));
    let token = match (&event.step, &event.approver) {
        (Some(name), _) => format!("the token of the plan's step {name}"),
        (None, Some(_)) => "the token of an approval, or the run's own".into(),
        (None, None) => "the run's own token".into(),
    };
    let token = event.capability.as_ref().map(|id| step("capability", token, Some(id)));
    rule.map(|rule| step("rule", rule, Some(&event.id))).into_iter().chain(token).collect()
}

fn step(kind: &'static str, text: impl Into<String>, id: Option<&str>) -> Story {
    Story { kind, text: text.into(), id: id.map(Into::into), before: Vec::new() }
}
