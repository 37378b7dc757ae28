//! Tells a harmless change to a guarded file from one that could run code, and keeps the harmless part.

use std::path::{Path, PathBuf};

use scabbard_core::gitconfig::{self, Entry};
use scabbard_core::glob::name_matches;
use scabbard_core::settings::{self, Change, Format};
use serde_json::Value;

use super::Terms;
use super::classify::{Classifier, Rule};
use super::git::{expand, pointer_text};
use super::node::Node;
use super::rules::{FileRule, RULES};
use crate::files::trace;

/// For any other, git runs `git-merge-NAME`, which with a slash in it is a file of the work tree.
const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

pub(super) enum Judgement {
    Harmless,
    /// This must be there instead.
    Replace(Node),
}

/// A change to one path, from the last version that was the user's.
pub(super) struct Case<'a> {
    pub terms: &'a Terms,
    pub classifier: &'a Classifier,
    pub path: &'a Path,
    pub base: &'a Node,
    pub now: &'a Node,
}

impl Case<'_> {
    pub(super) fn judge(&self, rule: Rule) -> Judgement {
        let kept = match (self.now, rule) {
            (Node::Missing | Node::Folder, _) => return Judgement::Harmless,
            (Node::Link(_), _) => None,
            (_, Rule::NoLink) => return Judgement::Harmless,
            (Node::File { content, .. }, _) if content.is_empty() => return Judgement::Harmless,
            (_, Rule::Fixed) => None,
            (_, Rule::Prose(rule)) => {
                self.now.text().filter(|text| is_only_prose(text, rule)).map(|_| Judgement::Harmless)
            }
            (_, Rule::GitPointer) => self.pointer_target().map(|_| Judgement::Harmless),
            (_, Rule::GitConfig) => self.git_config(),
            (_, Rule::RebaseSteps) if self.is_named("strategy") => {
                self.now.text().filter(|name| STRATEGIES.contains(&name.trim_end())).map(|_| Judgement::Harmless)
            }
            (_, Rule::RebaseSteps) if self.is_named("opts") => self.options_of_picks(),
            (_, Rule::RebaseSteps) => self.rebase_steps(),
            (_, Rule::Settings(format, rule)) => self.settings(format, rule),
        };
        kept.unwrap_or_else(|| Judgement::Replace(self.base.clone()))
    }

    /// Where a pointer leads, if the guard sees that place too.
    pub(super) fn pointer_target(&self) -> Option<PathBuf> {
        let whole = self.now.text()?;
        let text = pointer_text(whole);
        if text.is_empty() || whole.starts_with("gitdir: ") == self.path.ends_with("commondir") {
            return None;
        }
        self.guarded_place(&self.path.parent()?.join(text)).filter(|_| !text.contains(char::is_control))
    }

    fn guarded_place(&self, path: &Path) -> Option<PathBuf> {
        let way = trace(path);
        let movable = way.links.iter().any(|(link, _)| self.terms.root_of(link).is_some());
        (!movable && self.terms.root_of(&way.end).is_some() && !way.end.starts_with(&self.terms.state))
            .then_some(way.end)
    }

    fn git_config(&self) -> Option<Judgement> {
        let before = self.base.text().and_then(gitconfig::parse).unwrap_or_default();
        let now = gitconfig::parse(self.now.text()?)?;
        let (mut kept, refused): (Vec<_>, Vec<_>) =
            now.into_iter().partition(|e| before.contains(e) || self.is_inert(e));
        if refused.is_empty() {
            return Some(Judgement::Harmless);
        }
        let displaced =
            before.iter().filter(|old| !kept.contains(old) && refused.iter().any(|new| new.key() == old.key()));
        kept.extend(displaced.cloned().collect::<Vec<_>>());
        let unchanged = kept.len() == before.len() && before.iter().all(|entry| kept.contains(entry));
        (!unchanged).then(|| Judgement::Replace(self.now.with_text(gitconfig::render(&kept))))
    }

    fn is_inert(&self, entry: &Entry) -> bool {
        let (key, value) = (entry.key(), entry.value.as_deref().unwrap_or_default());
        let among = |patterns: &[String], text: &str| patterns.iter().any(|pattern| name_matches(pattern, text));
        let folder = self.path.parent().unwrap_or(self.path);
        if among(&RULES.git.remotes, &key) {
            return self.is_plain_remote(value, folder);
        }
        if key == "core.worktree" {
            // A work tree inside a repository would let a checkout write hooks.
            let outside_git = |place: PathBuf| self.classifier.git_dir_of(&place.join("-")).is_none();
            return self.guarded_place(&folder.join(value)).is_some_and(outside_git)
                && !value.contains(char::is_control);
        }
        among(&RULES.git.inert, &key)
            || (!value.contains(['=', '.']) && among(&RULES.git.exact, &format!("{key}={value}")))
    }

    fn is_plain_remote(&self, value: &str, git_dir: &Path) -> bool {
        if value.starts_with('-') || value.contains(char::is_control) || value.contains("::") {
            return false;
        }
        let path = match value.split_once("://") {
            Some(("https" | "http" | "ssh" | "git", rest)) => return !rest.starts_with('-'),
            Some(("file", path)) if !path.contains('%') => path,
            Some(_) => return false,
            None if value.split('/').next().is_some_and(|first| first.contains(':')) => return true,
            None => value,
        };
        // A push runs the hooks of a local remote, and the sandbox writes its caches in the state folder unguarded.
        let way = trace(&expand(path, git_dir.parent().unwrap_or(git_dir), &self.terms.home));
        let other_home = path.starts_with('~') && !path.starts_with("~/");
        !way.end.starts_with(&self.terms.state) && !other_home
    }

    fn is_named(&self, name: &str) -> bool {
        self.path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))
    }

    fn options_of_picks(&self) -> Option<Judgement> {
        let is_own = |entry: &Entry| entry.value.as_deref().is_some_and(|name| STRATEGIES.contains(&name));
        let (kept, refused): (Vec<_>, Vec<_>) = gitconfig::parse(self.now.text()?)?
            .into_iter()
            .partition(|entry| entry.key() != "options.strategy" || is_own(entry));
        let replaced = || Judgement::Replace(self.now.with_text(gitconfig::render(&kept)));
        Some(if refused.is_empty() { Judgement::Harmless } else { replaced() })
    }

    fn rebase_steps(&self) -> Option<Judgement> {
        let known = |line: &str| self.base.text().is_some_and(|base| base.lines().any(|old| old == line));
        let runs = |line: &&str| matches!(line.split_whitespace().next(), Some("exec" | "x")) && !known(line);
        let text = self.now.text()?;
        let kept: String = text.lines().filter(|line| !runs(line)).flat_map(|line| [line, "\n"]).collect();
        Some(if text.lines().any(|line| runs(&line)) {
            Judgement::Replace(self.now.with_text(kept))
        } else {
            Judgement::Harmless
        })
    }

    fn settings(&self, format: Format, rule: &FileRule) -> Option<Judgement> {
        let text = self.now.text()?;
        // Parsers disagree on whether these end a comment.
        if text.replace("\r\n", "\n").contains(['\r', '\0', '\u{85}', '\u{2028}', '\u{2029}']) {
            return None;
        }
        let base_text = if *self.base == Node::Missing { "" } else { self.base.text()? };
        let (before, now) = (format.parse(base_text).ok()?, format.parse(text).ok()?);
        let changes = settings::changes(&before, &now);
        let (kept, refused): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| is_inert_change(change, &before, rule));
        if refused.is_empty() {
            return Some(Judgement::Harmless);
        }
        let text = format.edit(base_text, &kept).ok().filter(|_| !kept.is_empty())?;
        Some(Judgement::Replace(self.now.with_text(text)))
    }
}

/// Whether a Markdown file's head gives it no way to run anything, and its text holds no command to run on loading.
fn is_only_prose(text: &str, rule: &FileRule) -> bool {
    let head = scabbard_core::text::without_bom(text).trim_start().strip_prefix("---").unwrap_or_default();
    let head = head.split("\n---\n").next().unwrap_or_default().split("\n---\r\n").next().unwrap_or_default();
    let is_key = |word: &String| {
        head.match_indices(word).any(|(at, _)| {
            head.get(at + word.len()..)
                .is_some_and(|rest| rest.trim_start_matches(['"', '\'', ' ', '\t', '\r', '\n']).starts_with(':'))
        })
    };
    // YAML can spell a key with escapes, or take it from an anchor.
    let disguised =
        ["\\x", "\\u", "\\U", "\\\n", "\\\r", "!!", "\n*", "\n?", "{*"].iter().any(|mark| head.contains(mark));
    // The `!` in `` `println!` `` starts nothing.
    let ends_word = |at: usize| text.get(..at).is_some_and(|before| before.ends_with(char::is_alphanumeric));
    let is_marked = |mark: &String| text.match_indices(mark).any(|(at, _)| !(mark == "!`" && ends_word(at)));
    !disguised && !rule.head_keys.iter().any(is_key) && !rule.marks.iter().any(is_marked)
}

/// Whether an approval, such as `Bash(npm test:*)`, would cover any program, any file, or a program that runs others.
fn is_too_wide(approval: &str, rule: &FileRule) -> bool {
    let (tool, scope) = approval.split_once('(').unwrap_or((approval, ""));
    let fixed = scope.split('*').next().unwrap_or_default().trim_end_matches([':', ' ', ')']);
    match tool {
        "Bash" => {
            let program = fixed.split(' ').next().unwrap_or_default().rsplit('/').next().unwrap_or_default();
            let runs_others = rule.launchers.iter().any(|launcher| name_matches(launcher, program));
            let is_open = scope.contains('*') && fixed.split(' ').skip(1).all(|word| word.starts_with('-'));
            // `Bash(ba*)` covers `bash` too.
            let is_cut = scope.strip_prefix(program).is_some_and(|rest| rest.starts_with('*'));
            fixed.is_empty() || is_cut || (runs_others && is_open)
        }
        "Edit" | "Write" => fixed.is_empty() || fixed.starts_with(['/', '~', '.']),
        _ => tool.contains('*') && !tool.starts_with("mcp__"),
    }
}

fn is_inert_change(change: &Change, before: &Value, rule: &FileRule) -> bool {
    let items = |value: Option<&Value>| value.map_or(Some(Vec::new()), |value| value.as_array().cloned());
    let lists = || items(settings::get(before, &change.path)).zip(items(change.value.as_ref()));
    if lists().is_some_and(|(old, new)| old.is_empty() && new.is_empty()) {
        return true;
    }
    if change.is_under(&rule.growing) {
        return lists().is_some_and(|(old, new)| old.iter().all(|item| new.contains(item)));
    }
    if change.is_under(rule.approvals.as_slice()) {
        let narrow = |item: &Value| item.as_str().is_some_and(|item| !is_too_wide(item.trim(), rule));
        return lists().is_some_and(|(old, new)| new.iter().all(|item| old.contains(item) || narrow(item)));
    }
    change.is_under(&rule.inert)
}
