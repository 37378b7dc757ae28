//! The incident as boxes in columns: its inputs, the run, what it did, and then by turns the runs and the memory that
//! came of that.

use maud::{Markup, html};
use scabbard_core::event::MEMORY_OPEN;
use scabbard_core::text::printable;
use scabbard_core::tool::SideEffects;

use super::Incident;

const WIDTH: usize = 240;
const HEIGHT: usize = 46;
const GAP: (usize, usize) = (56, 12);
const LETTERS: usize = 31;
const MOST_IN_COLUMN: usize = 14;

struct Node {
    id: String,
    /// The ids of the nodes that lead to it.
    from: Vec<String>,
    column: usize,
    /// Its class in the style sheet.
    tone: &'static str,
    title: String,
    text: String,
}

impl Incident {
    pub(super) fn graph(&self) -> Markup {
        let nodes = fold(self.nodes());
        let columns = nodes.iter().map(|node| node.column + 1).max().unwrap_or(1);
        let in_column = |column| nodes.iter().filter(move |node| node.column == column);
        let rows = (0..columns).map(|column| in_column(column).count()).max().unwrap_or(1);
        let corner = |node: &Node| {
            let (row, count) = (
                in_column(node.column).position(|other| other.id == node.id).unwrap_or(0),
                in_column(node.column).count(),
            );
            (node.column * (WIDTH + GAP.0) + 1, ((rows - count) + row * 2) * (HEIGHT + GAP.1) / 2 + 1)
        };
        let edges = nodes
            .iter()
            .flat_map(|to| nodes.iter().filter(|from| to.from.contains(&from.id)).map(move |from| (from, to)));
        let (width, height) = (columns * (WIDTH + GAP.0) - GAP.0 + 2, rows * (HEIGHT + GAP.1));
        html! {
            svg role="img" aria-label="What led to the run, and what came of it" style={"max-width: " (width) "px; min-width: " (width * 2 / 3) "px"} viewBox={"0 0 " (width) " " (height)} {
                @for (from, to) in edges {
                    @let ((x, y), (to_x, to_y)) = (corner(from), corner(to));
                    @let (x, y, to_y) = (x + WIDTH, y + HEIGHT / 2, to_y + HEIGHT / 2);
                    path d=(format!("M{x} {y} C{0} {y} {0} {to_y} {to_x} {to_y} m-7 -4 l7 4 l-7 4", x.midpoint(to_x))) {}
                }
                @for node in &nodes {
                    @let (x, y) = corner(node);
                    g class=(node.tone) {
                        title { (printable(&node.text)) }
                        rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="6" {}
                        text.title x=(x + 10) y=(y + 18) { (node.title) }
                        text x=(x + 10) y=(y + 36) { (shorten(&node.text)) }
                    }
                }
            }
        }
    }

    fn nodes(&self) -> Vec<Node> {
        let node = |id: &str, from: &str, column, tone, title: &str, text: &str| Node {
            id: id.into(),
            from: vec![from.into()],
            column,
            tone,
            title: title.into(),
            text: text.into(),
        };
        let (run, mut nodes) = (&self.run.id, Vec::new());
        nodes.extend(self.run.first.task.as_ref().map(|task| node("task", "", 0, "plain", "Task", task)));
        for event in &self.timeline {
            let (id, text) = (&event.id, &event.resource);
            match (event.action.as_str(), event.label.as_deref()) {
                (_, Some(label)) => nodes.push(node(
                    id,
                    "",
                    0,
                    if label == "private" { "plain" } else { "bad" },
                    &format!("Input, {label}"),
                    text,
                )),
                (MEMORY_OPEN, _) => nodes.push(node(id, "", 0, "plain", "Memory, read", text)),
                ("net.read" | "net.write" | "file.read" | "file.write" | "tool.call" | "exec", _)
                    if event.is_refusal() =>
                {
                    nodes.push(node(id, run, 2, "good", "Refused", text))
                }
                ("net.write" | "tool.call", _) if !event.held && event.side_effects != Some(SideEffects::None) => {
                    nodes.push(node(id, run, 2, "bad", "Sent", text))
                }
                _ => {}
            }
        }
        let from = nodes.iter().filter(|node| node.column == 0).map(|node| node.id.clone()).collect();
        nodes.push(Node { from, ..node(run, "", 1, "run", &format!("Run {run}"), &self.run.first.resource) });
        // Each pass places what follows from a node that has its place.
        loop {
            let (placed, mut next) =
                (|id: &str| nodes.iter().find(|node| node.id == id).map(|node| node.column + 1), Vec::new());
            for entry in self.reach.written.iter().filter(|entry| placed(&entry.id).is_none()) {
                let (writer, tone) = (
                    entry.provenance.run.as_deref().unwrap_or(run),
                    if entry.state.name() == "active" { "warn" } else { "good" },
                );
                next.extend(placed(writer).map(|column| {
                    node(&entry.id, writer, column, tone, &format!("Memory, {}", entry.state.name()), &entry.source)
                }));
            }
            for entry in self.reach.carrying.iter().filter(|entry| placed(&entry.id).is_none()) {
                let before = entry.previous.as_deref().unwrap_or_default();
                next.extend(
                    placed(before)
                        .map(|column| node(&entry.id, before, column, "warn", "Memory, edited since", &entry.source)),
                );
            }
            for other in self.reach.runs.iter().filter(|other| placed(&other.id).is_none()) {
                let by = other.by.as_deref().unwrap_or(run);
                next.extend(
                    placed(by)
                        .map(|column| node(&other.id, by, column, "run", &format!("Run {}", other.id), &other.how)),
                );
            }
            if next.is_empty() {
                break;
            }
            nodes.extend(next);
        }
        let files = self
            .changes
            .iter()
            .flatten()
            .filter(|change| !change.in_git && self.reach.written.iter().all(|entry| entry.source != change.path));
        nodes.extend(files.map(|change| {
            node(&format!("file {}", change.path), run, 2, "plain", &format!("File, {}", change.change), &change.path)
        }));
        let in_git = self.changes.iter().flatten().filter(|change| change.in_git).count();
        nodes.extend(
            (in_git > 0).then(|| node("git", run, 2, "plain", "Repository", &format!("{in_git} paths changed"))),
        );
        nodes
    }
}

/// Puts one node in the place of the last ones of each column that is too long.
fn fold(nodes: Vec<Node>) -> Vec<Node> {
    let mut columns = std::collections::BTreeMap::<_, Vec<_>>::new();
    nodes.into_iter().for_each(|node| columns.entry(node.column).or_default().push(node));
    for column in columns.values_mut().filter(|column| column.len() > MOST_IN_COLUMN) {
        let more = column.len() - MOST_IN_COLUMN + 1;
        column.truncate(MOST_IN_COLUMN);
        if let Some(last) = column.last_mut() {
            (last.tone, last.title, last.text) = ("plain", "More".into(), format!("{more} more, listed below"));
        }
    }
    columns.into_values().flatten().collect()
}

fn shorten(text: &str) -> String {
    let text = printable(text);
    if text.chars().count() > LETTERS {
        text.chars().take(LETTERS - 1).chain(['…']).collect()
    } else {
        text.into_owned()
    }
}
