//! Finds the checkpoints that a person means.

use scabbard_core::Problem;
use scabbard_core::event::{CHECKPOINT, Event};
use scabbard_core::label::{Label, Labels};
use scabbard_store::snapshots::{ObjectId, STEP, Snapshots, Span, Step};
use scabbard_store::{Mention, Reader};

use crate::{Recovery, Scope};

/// Which of a run's changes count.
#[derive(Debug, Clone, Default)]
pub enum Point {
    #[default]
    Start,
    Untrusted,
    /// Those since the last checkpoint before this event.
    Before(Box<Event>),
    /// Those of one step alone. The event is its own, or that of its tool call.
    Step(Box<Event>),
}

/// From one checkpoint to a step, or else to the run's end.
#[derive(Clone)]
pub(crate) struct Stretch {
    pub from: ObjectId,
    pub to: Option<Step>,
}

impl Recovery {
    /// `None` if the run never came to that point.
    pub(crate) fn stretch(
        &self,
        span: &Span<Scope>,
        point: &Point,
        notices: &mut Vec<String>,
    ) -> Result<Option<Stretch>, Problem> {
        let steps = || Snapshots::open(&self.state)?.steps(&span.run);
        let from = match point {
            Point::Start => span.start,
            Point::Untrusted if self.labels_of(&span.run).has(Label::Untrusted) => {
                let notice = "the last checkpoint before the run's first untrusted input is its start";
                let notice = if steps()?.is_empty() {
                    notice
                } else {
                    "the run has no checkpoint for its first untrusted input, so this goes back to its start"
                };
                notices.extend(span.untrusted.is_none().then(|| notice.into()));
                span.untrusted.unwrap_or(span.start)
            }
            Point::Untrusted => {
                notices.push(format!("run {} read no untrusted input", span.run));
                return Ok(None);
            }
            Point::Before(event) => last_before(&Reader::open(&self.state)?, span, &steps()?, event, notices)?,
            Point::Step(event) => return alone(&Reader::open(&self.state)?, span, &steps()?, event, notices),
        };
        Ok(Some(Stretch { from, to: None }))
    }
}

fn last_before(
    reader: &Reader,
    span: &Span<Scope>,
    steps: &[Step],
    event: &Event,
    notices: &mut Vec<String>,
) -> Result<ObjectId, Problem> {
    let (run, seq) = (&span.run, reader.place_of(event, &span.run)?);
    let step = steps.iter().rfind(|step| step.mark.seq < seq);
    let milestones = reader.mentions(run, Mention::Milestone, 0..u64::MAX, i32::MAX)?;
    let turn = milestones.iter().find(|event| event.action == CHECKPOINT && event.resource == "untrusted");
    let turn = turn.map(|turn| turn.seq);
    // A request is decided before the checkpoint, and answered after it.
    let is_after_the_turn = event.is_untrusted_input()
        || Labels::named(&event.labels).has(Label::Untrusted)
        || turn.is_some_and(|turn| turn <= seq);
    let untrusted = span.untrusted.filter(|_| is_after_the_turn && step.is_none_or(|step| Some(step.mark.seq) < turn));
    let (id, taken, which) = match (untrusted, step) {
        (Some(id), _) => (id, turn.unwrap_or(0), "the one before the first untrusted input".into()),
        (None, Some(step)) => (step.id, step.mark.seq, name(run, step)),
        (None, None) => (span.start, 0, "the run's start".into()),
    };
    notices.push(format!("the last checkpoint before event {} is {which}", event.id));
    let is_thinned = !reader.mentions(run, Mention::Step, taken + 1..seq, 1)?.is_empty();
    notices.extend(is_thinned.then(|| "the steps in between were given up, so their changes count too".into()));
    Ok(id)
}

fn alone(
    reader: &Reader,
    span: &Span<Scope>,
    steps: &[Step],
    event: &Event,
    notices: &mut Vec<String>,
) -> Result<Option<Stretch>, Problem> {
    let Some(seq) = step_of(reader, &span.run, event)? else {
        notices.push(format!("no step follows from event {}: it is no tool call, or it changed no file", event.id));
        return Ok(None);
    };
    let numbered = |number| steps.iter().find(|step| step.number == number).map(|step| step.id);
    let step = steps.iter().find(|step| step.mark.seq == seq);
    let from = step.and_then(|step| if step.number == 1 { Some(span.start) } else { numbered(step.number - 1) });
    let Some((from, step)) = from.zip(step) else {
        let problem = Problem::new(format!("the checkpoints around event {} were given up to make room", event.id));
        return Err(problem.hint(format!("--to {} goes back to the last that is kept", event.id)));
    };
    notices.push(format!("this is {} alone", name(&span.run, step)));
    Ok(Some(Stretch { from, to: Some(step.clone()) }))
}

/// The number of the step's own event. The ledger has it even if the step was given up.
fn step_of(reader: &Reader, run: &str, event: &Event) -> Result<Option<u64>, Problem> {
    if event.action == CHECKPOINT {
        return Ok((event.resource == STEP).then_some(event.seq));
    }
    for call in [Some(&event.id), event.cause.as_ref()].into_iter().flatten() {
        if let Some(step) = reader.mentions(run, Mention::StepAfter(call), 0..u64::MAX, -1)?.pop() {
            return Ok(Some(step.seq));
        }
    }
    Ok(None)
}

fn name(run: &str, step: &Step) -> String {
    let cause = step.mark.cause.as_ref().map(|cause| format!(", after the tool call {cause}")).unwrap_or_default();
    format!("step {} (event {run}-{}{cause})", step.number, step.mark.seq)
}
