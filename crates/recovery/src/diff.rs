//! What a run changed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_store::snapshots::Snapshots;
use similar::TextDiff;

use crate::snapshot::{Change, Gap, Kind, Node, Trees};
use crate::undo::{Point, Stretch, remarks};
use crate::{Recovery, Scope};

const LARGEST_SHOWN: u64 = 1 << 20;

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Differences {
    pub changes: Vec<Difference>,
    pub notices: Vec<String>,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Difference {
    /// Relative to the workspace, if it lies inside.
    pub path: String,
    /// `added`, `modified` or `deleted`.
    pub change: &'static str,
    /// `file`, `folder`, `link` or `other`.
    pub kind: &'static str,
    /// It lies in git's own folder.
    pub in_git: bool,
    /// What the patch does not show.
    pub detail: Option<String>,
    /// The hunks of a unified diff.
    pub patch: Option<String>,
}

impl Recovery {
    /// The changes that a run made at `point`, at or below `paths` if there are any. For a run that is going, they
    /// are those until now.
    pub fn diff(
        &self,
        run: &str,
        point: &Point,
        paths: &[PathBuf],
        with_patches: bool,
    ) -> Result<Differences, Problem> {
        let (span, mut notices) = self.span_of(run)?;
        let store = Snapshots::open(&self.state)?;
        let stretch = self.stretch(&span, point, &mut notices)?;
        let end = stretch.as_ref().and_then(|stretch| Some(stretch.to.as_ref()?.id)).or(span.end);
        let end = end.map_or_else(|| self.look_again(&store, &span, false).map(|taken| taken.id), Ok)?;
        let stretch = stretch.unwrap_or(Stretch { from: end, to: None });
        self.check_known(&span, &stretch, paths)?;
        let mut changes = Trees::new(&store).minding(paths).between(stretch.from, end)?;
        changes.retain(|change| paths.is_empty() || paths.iter().any(|path| change.path.starts_with(path)));
        // A folder that came or went shows in its content, unless it had none.
        let is_implied = |place: usize, change: &Change| {
            let is_parent = changes.get(place + 1).is_some_and(|next| next.path.starts_with(&change.path));
            is_parent && (change.before.is_none() || change.after.is_none())
        };
        let shown = changes.iter().enumerate().filter(|(place, change)| !is_implied(*place, change));
        let changes =
            shown.map(|(_, change)| describe(&store, &span.scope, change, with_patches)).collect::<Result<_, _>>()?;
        notices.extend(remarks(self, &store, &span)?);
        Ok(Differences { changes, notices })
    }
}

fn describe(store: &Snapshots, scope: &Scope, change: &Change, with_patch: bool) -> Result<Difference, Problem> {
    let (before, after) = (change.before.as_ref(), change.after.as_ref());
    let kind = |node: &Node| match node.kind {
        Kind::File(_) | Kind::Unkept(Gap::Large | Gap::Full) => "file",
        Kind::Folder(_) | Kind::Unkept(Gap::Rebuildable | Gap::Deep) => "folder",
        Kind::Link(_) => "link",
        _ => "other",
    };
    let mut details = Vec::new();
    match before.zip(after) {
        Some((old, new)) if kind(old) != kind(new) => details.push(format!("was a {}", kind(old))),
        Some((old, new)) if old.mode != new.mode => details.push(format!("mode {:o} to {:o}", old.mode, new.mode)),
        _ => {}
    }
    if let Some(Kind::Link(text)) = after.map(|node| &node.kind) {
        details.push(format!("a link to {}", text.display()));
    }
    details
        .extend(before.and_then(Node::gap).or(after.and_then(Node::gap)).map(|gap| format!("not kept: {}", gap.why())));
    let in_git = change.path.iter().any(|part| part == ".git");
    let mut patch = None;
    if with_patch && !in_git && before.and_then(Node::content) != after.and_then(Node::content) {
        let content = |node: Option<&Node>| node.and_then(Node::content).map_or(Ok(Vec::new()), |id| store.get(id));
        if [before, after].into_iter().flatten().any(|node| node.stamp.size > LARGEST_SHOWN) {
            details.push("too large to show".into());
        } else {
            patch = unified(scope, &change.path, &content(before)?, &content(after)?)
                .map_err(|why| details.push(why.into()))
                .ok();
        }
    }
    let (kind, detail) = (after.or(before).map_or("other", kind), (!details.is_empty()).then(|| details.join(", ")));
    Ok(Difference { path: scope.display(&change.path), change: change.name(), kind, in_git, detail, patch })
}

/// The hunks from one content of `path` to another, or why they are not shown.
pub(crate) fn unified(scope: &Scope, path: &Path, before: &[u8], after: &[u8]) -> Result<String, &'static str> {
    if scope.is_secret(path) {
        return Err("a secret file, whose content is not shown");
    }
    if before.contains(&0) || after.contains(&0) {
        return Err("not text");
    }
    let (before, after) = (String::from_utf8_lossy(before), String::from_utf8_lossy(after));
    Ok(TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&*before, &*after).unified_diff().to_string())
}
