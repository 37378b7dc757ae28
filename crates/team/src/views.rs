//! The results of orders, as JSON.

use scabbard_core::Problem;
use scabbard_runtime::{Differences, Entry, Revocation, Shown, Story, Undone};
use serde_json::{Value, json};

const MOST_CHANGES: usize = 2000;
const MOST_PATCH_BYTES: usize = 2 << 20;
const MOST_RUNS: usize = 1000;

pub(crate) fn story(story: &Story) -> Value {
    json!({"kind": story.kind, "id": story.id, "text": story.text, "before": each(&story.before, self::story)})
}

pub(crate) fn differences(found: &Differences) -> Value {
    let (in_git, plain): (Vec<_>, Vec<_>) = found.changes.iter().partition(|change| change.in_git);
    let mut room = MOST_PATCH_BYTES;
    let changes = each(plain.iter().take(MOST_CHANGES), |it| {
        let patch = it.patch.as_ref().filter(|patch| room.checked_sub(patch.len()).map(|left| room = left).is_some());
        let detail = it.detail.as_deref().or((patch != it.patch.as_ref()).then_some("`scabbard diff` shows the rest"));
        json!({"path": it.path, "change": it.change, "kind": it.kind, "detail": detail, "patch": patch})
    });
    json!({"changes": changes, "total": plain.len(), "in_git": in_git.len(), "notices": found.notices})
}

pub(crate) fn undone(undone: &Undone) -> Value {
    json!({
        "id": undone.id,
        "total": undone.done.len(),
        "done": each(undone.done.iter().take(MOST_CHANGES), |(path, outcome)| json!({"path": path, "outcome": outcome})),
        "left": each(undone.left.iter().take(MOST_CHANGES), |left| json!({"path": left.path, "reason": left.why})),
        "notices": undone.notices,
    })
}

pub(crate) fn entry(entry: &Entry) -> Value {
    json!({
        "id": entry.id, "source": entry.source, "state": entry.state.name(), "reason": entry.reason,
        "kind": entry.kind.name(), "workspace": entry.project, "run": entry.provenance.run, "created": entry.created,
        "passes": entry.passes().names(), "reviewer": entry.reviewer, "awaits_review": entry.awaits_review(),
    })
}

pub(crate) fn shown(shown: &Shown) -> Value {
    json!({
        "entry": entry(&shown.entry), "verified": shown.is_signed, "patch": shown.patch.as_ref().ok(),
        "content": shown.content.as_ref().ok().map(|text| format!("{text:.65000}")),
        "not_shown": shown.content.as_ref().err(),
    })
}

pub(crate) fn revocation(done: &Revocation, unheard: &[Problem]) -> Value {
    let reach = || done.reach.iter();
    let notices = reach().flat_map(|it| &it.notices).chain(&done.notices).chain(&done.repaired.notices).cloned();
    json!({
        "runs": each(reach().flat_map(|it| &it.runs).take(MOST_RUNS), |run| {
            json!({"id": run.id, "reason": run.how, "stopped": done.stopped.contains(&run.id), "going": run.is_going})
        }),
        "entries": each(reach().flat_map(|it| it.entries()).take(MOST_RUNS), entry),
        "maybe": each(reach().flat_map(|it| &it.maybe).take(MOST_RUNS), |(id, why)| json!({"id": id, "reason": why})),
        "sent": each(reach().flat_map(|it| &it.sent).take(MOST_RUNS), |it| json!({"id": it.id, "resource": it.resource})),
        "secrets": each(reach().flat_map(|it| &it.secrets), |(name, advice)| json!({"name": name, "advice": advice})),
        "voided": done.voided,
        "withdrawn": done.withdrawn,
        "files": each(&done.repaired.undone, undone),
        "notices": Vec::from_iter(notices.chain(unheard.iter().map(Problem::in_short))),
    })
}

fn each<T>(all: impl IntoIterator<Item = T>, view: impl FnMut(T) -> Value) -> Vec<Value> {
    all.into_iter().map(view).collect()
}
