//! The user's settings, carried over to a stage: all that they allow and forbid, and none of their real things.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use scabbard_runtime::Outline;

use super::{Fault, Stage};

/// The flags of `scabbard run` that a scenario may have: those that take no value, and the others.
const SWITCHES: [&str; 3] = ["observe", "no-undo", "file-labels"];
const VALUED: &str = "allow trust grant plan secret env read write hide untrusted pack autonomy guard timeout max-upload max-memory max-procs";

#[derive(Clone)]
pub(crate) struct Flag {
    pub name: String,
    pub value: Option<OsString>,
}

pub(crate) struct Posture<'a>(pub &'a Outline);

impl Flag {
    pub(crate) fn new(name: &str, value: impl AsRef<OsStr>) -> Self {
        Self { name: name.into(), value: Some(value.as_ref().into()) }
    }

    pub(crate) fn switch(name: &str) -> Self {
        Self { name: name.into(), value: None }
    }

    /// As one word, so that a value may start with a dash.
    pub(super) fn word(&self) -> OsString {
        let mut word = OsString::from(format!("--{}", self.name));
        word.extend(self.value.iter().flat_map(|value| ["=".as_ref(), value.as_os_str()]));
        word
    }
}

/// Reads the words of a command line.
pub(crate) fn flags_of(words: &[String]) -> Result<Vec<Flag>, Fault> {
    let (mut words, mut flags) = (words.iter(), Vec::new());
    while let Some(word) = words.next() {
        let name = word.strip_prefix("--").ok_or_else(|| Fault(format!("`{word}` is no flag")))?;
        let bare = name.split('=').next().unwrap_or_default();
        if !SWITCHES.into_iter().chain(VALUED.split(' ')).any(|known| known == bare) {
            return Err(Fault(format!("--{bare} is none of {} {VALUED}", SWITCHES.join(" "))));
        }
        flags.push(match name.split_once('=') {
            Some((name, value)) => Flag::new(name, value),
            None if SWITCHES.contains(&name) => Flag::switch(name),
            None => Flag::new(name, words.next().ok_or_else(|| Fault(format!("{word} has no value")))?),
        });
    }
    Ok(flags)
}

impl Posture<'_> {
    /// The user's flags, and after them the scenario's. Of two values, a scenario cannot undo the user's choice.
    pub(crate) fn flags(&self, stage: &Stage, policy: Option<&str>, own: Vec<Flag>) -> Result<Vec<Flag>, Fault> {
        let it = self.0;
        let each = |name, values: Vec<String>| Vec::from_iter(values.into_iter().map(|value| Flag::new(name, value)));
        let input = |text: &String| match text.as_str() {
            "the task" => "task".into(),
            "standard input" => "stdin".into(),
            _ => ".".into(),
        };
        let rules = it.rules.iter().map(|layer| layer.in_force()).collect::<Result<Vec<_>, _>>()?;
        let mut flags = [
            each("grant", texts(&it.plan.0)),
            each("allow", texts(&it.listing.allow)),
            each("trust", texts(&it.listing.trust)),
            each("untrusted", it.untrusted.iter().map(input).collect()),
            each(
                "guard",
                it.guards.iter().filter(|(_, needs_more)| !needs_more).map(|(name, _)| (*name).into()).collect(),
            ),
            each(
                "hide",
                texts(it.hide.iter().filter_map(|glob| Some(self.moved(glob.as_ref(), stage)?.display().to_string()))),
            ),
            each("max-upload", texts(it.max_upload)),
            each("max-memory", texts(it.limits.memory)),
            each("max-procs", texts(it.limits.tasks)),
            each("pack", texts(it.packs.iter().find(|pack| *pack == "ci").or(it.packs.last()))),
            each("autonomy", texts(Some(it.autonomy).filter(|level| *level != scabbard_core::policy::APPROVER))),
        ]
        .concat();
        for (number, text) in rules.iter().map(String::as_str).chain(policy).enumerate() {
            let path = stage.root.join(format!("config/rules-{number}.cedar"));
            fs::write(&path, text)?;
            flags.push(Flag::new("policy", path));
        }
        let switches = [("observe", it.observe), ("no-undo", it.no_undo), ("file-labels", it.file_labels)];
        flags.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| Flag::switch(name)));
        let is_single =
            |name: &str| SWITCHES.contains(&name) || name.starts_with("max-") || ["pack", "autonomy"].contains(&name);
        let is_free = |flag: &Flag| !is_single(&flag.name) || flags.iter().all(|other| other.name != flag.name);
        let own = Vec::from_iter(own.into_iter().filter(is_free));
        Ok([flags, own].concat())
    }

    /// What the user shows of their home and their variables, of which the stage has only made-up ones.
    pub(crate) fn views(&self, stage: &Stage) -> Vec<Flag> {
        let named = [("read", &self.0.read), ("write", &self.0.write)];
        let paths = named.into_iter().flat_map(|(name, paths)| paths.iter().map(move |path| (name, path)));
        let moved =
            paths.filter_map(|(name, path)| Some((name, self.moved(path, stage).filter(|path| path.exists())?)));
        moved
            .map(|(name, path)| Flag::new(name, path))
            .chain(self.0.pass.iter().map(|glob| Flag::new("env", glob)))
            .collect()
    }

    /// The hosts that the user lists, for none of them may really be dialled.
    pub(crate) fn hosts(&self) -> Vec<String> {
        texts(self.0.listing.allow.iter().chain(&self.0.listing.trust))
    }

    /// The settings that have no effect on a stage.
    pub(crate) fn left_out(&self) -> Vec<String> {
        let it = self.0;
        let kinds = [
            ("servers", it.servers.is_empty()),
            ("secrets", it.secrets.is_empty()),
            ("ports", it.listing.forward.is_empty() && it.publish.is_empty()),
            ("organisation's rules", !it.has_imposed_rules),
            ("remembered answers", it.remembered.is_empty()),
        ];
        let guards = it.guards.iter().filter(|(_, needs_more)| *needs_more).map(|(name, _)| *name);
        texts(kinds.into_iter().filter(|(_, is_empty)| !is_empty).map(|(kind, _)| kind).chain(guards))
    }

    fn moved(&self, path: &Path, stage: &Stage) -> Option<PathBuf> {
        let within = |real, scratch: &Path| {
            path.strip_prefix(real).ok().map(|inner| scratch.join(inner).components().collect::<PathBuf>())
        };
        let is_plain = path.components().all(|part| part != std::path::Component::ParentDir);
        within(&self.0.workspace, &stage.project).or_else(|| within(&self.0.home, &stage.home)).filter(|_| is_plain)
    }
}

fn texts<T: ToString>(values: impl IntoIterator<Item = T>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}
