//! The report of an incident: what a run read, did and left behind, and what came of it.

mod graph;
mod html;
mod markdown;

use scabbard_core::Problem;
use scabbard_core::event::{Event, LABEL};
use scabbard_core::text::printable;
use scabbard_store::memory::Entry;
use scabbard_store::{Mention, Reader, RunRecord};

use crate::provenance::describe;
use crate::{Difference, Point, Reach, Recovery, Story, Target};

const MOST_EVENTS: i32 = 300;
const MOST_ROWS: usize = 500;

pub struct Incident {
    run: RunRecord,
    /// Repeated requests, results and the model's traffic are left out.
    timeline: Vec<Event>,
    /// Or why they are not known.
    changes: Result<Vec<Difference>, String>,
    story: Story,
    reach: Reach,
}

/// A list with a heading. Both forms of the report have the same.
struct Section {
    title: &'static str,
    rows: Vec<String>,
}

impl Recovery {
    pub fn incident(&self, run: &str) -> Result<Incident, Problem> {
        let changes = self.diff(run, &Point::Start, &[], false).map(|found| found.changes);
        let changes = changes.map_err(|problem| problem.to_string().lines().next().unwrap_or_default().into());
        let (reader, mut timeline) = (Reader::open(&self.state)?, Vec::new());
        for run in reader.family(run)? {
            for mention in
                [Mention::Milestone, Mention::Prompt, Mention::Work, Mention::Input, Mention::Sent, Mention::Refused]
            {
                timeline.extend(reader.mentions(&run, mention, 0..u64::MAX, MOST_EVENTS)?);
            }
            timeline.extend(reader.run(&run).map(|run| [run.first, run.latest])?);
        }
        timeline.sort_by(|a, b| (&a.time, &a.run, a.seq).cmp(&(&b.time, &b.run, b.seq)));
        timeline.dedup_by(|a, b| a.id == b.id);
        let (story, reach) = (self.why_run(run)?, self.reach(&Target::Run(run.into()), None, false)?);
        Ok(Incident { run: reader.run(run)?, timeline, changes, story, reach })
    }
}

impl Incident {
    fn facts(&self) -> Vec<(&'static str, String)> {
        let RunRecord { first, latest, state, .. } = &self.run;
        let status = latest
            .status
            .filter(|_| latest.cause.is_none())
            .map(|status| format!(", with status {status}"))
            .unwrap_or_default();
        let turn =
            self.timeline.iter().find(|event| event.action == LABEL && event.label.as_deref() == Some("untrusted"));
        let facts = [
            ("Command", Some(first.resource.clone())),
            ("Task", first.task.clone()),
            ("Workspace", first.workspace.clone()),
            ("Started", Some(format!("{} UTC, by {}", clock(first), first.user.as_deref().unwrap_or_default()))),
            ("State", Some(format!("{}{status}", state.name()))),
            ("Labels", Some(latest.labels.join(", "))),
            ("Untrusted since", turn.map(|event| format!("{} UTC, by {}", clock(event), event.resource))),
        ];
        facts.into_iter().filter_map(|(name, text)| Some((name, printable(&text?).into_owned()))).collect()
    }

    fn sections(&self) -> Vec<Section> {
        let Reach { runs, maybe, sent, secrets, notices, .. } = &self.reach;
        let changes = self.changes.as_ref().map_or_else(
            |why| vec![format!("not known: {why}")],
            |changes| {
                let in_git = changes.iter().filter(|change| change.in_git).count();
                let rows = changes
                    .iter()
                    .filter(|change| !change.in_git)
                    .map(|change| format!("{:8}  {}", change.change, change.path));
                rows.chain((in_git > 0).then(|| format!("and {in_git} in git's own folder"))).collect()
            },
        );
        let refused = self.timeline.iter().filter(|event| event.is_refusal());
        let entry = |entry: &Entry| format!("{}  {:11}  {}", entry.id, entry.state.name(), entry.source);
        let sections: [(_, Vec<_>); 7] = [
            (
                "Refused",
                refused
                    .map(|event| format!("{}: {}", event.resource, event.reason.as_deref().unwrap_or_default()))
                    .collect(),
            ),
            ("Files changed", changes),
            ("Memory that derives from it", self.reach.written.iter().chain(&self.reach.carrying).map(entry).collect()),
            (
                "Other runs that were exposed",
                runs.iter().filter(|run| run.id != self.run.id).map(|run| format!("{}  {}", run.id, run.how)).collect(),
            ),
            ("Runs that might have been exposed", maybe.iter().map(|(id, why)| format!("{id}  {why}")).collect()),
            (
                "Requests that cannot be called back",
                sent.iter().map(|event| format!("{}  {}", event.id, event.resource)).chain(notices.clone()).collect(),
            ),
            ("Secrets", secrets.iter().map(|(name, advice)| format!("{name}: {advice}")).collect()),
        ];
        let section = |(title, rows): (_, Vec<String>)| {
            let more = rows.len().checked_sub(MOST_ROWS + 1).map(|more| format!("and {} more", more + 1));
            Section {
                title,
                rows: rows.iter().take(MOST_ROWS).map(|row| printable(row).into_owned()).chain(more).collect(),
            }
        };
        sections.into_iter().filter(|(_, rows)| !rows.is_empty()).map(section).collect()
    }

    /// The commands that a person would use next, each with what it does.
    fn next_steps(&self) -> [(String, &'static str); 3] {
        let run = &self.run.id;
        [
            (format!("scabbard revoke {run} --repair --dry-run"), "shows what containing and repairing it would do"),
            (format!("scabbard undo {run} --to untrusted"), "takes back only what followed the first untrusted input"),
            (format!("scabbard verify {run}"), "checks the events that this report is made of"),
        ]
    }
}

fn clock(event: &Event) -> String {
    event.time.get(..19).unwrap_or_default().replace('T', " ")
}

/// An event of the timeline, safe to show.
fn told(event: &Event) -> String {
    let rule = event.rule.as_ref().map(|rule| format!(" [{rule}]")).unwrap_or_default();
    printable(&format!("{:.300}{rule}", describe(event))).into_owned()
}
