//! An agent's settings files. The sandbox gets the user's file with placeholders, and with what earlier runs in this
//! project changed. Afterwards plain preferences go back to the user's file, settings that run code are dropped, and
//! the rest stays with the project.

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::digest;
use scabbard_core::secret::{Placeholders, SecretKind, Swap};
use scabbard_core::settings::{Change, Format, KeyPath, changes, get, select};
use scabbard_sandbox::files::Folder;
use scabbard_store::replace_file;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::profile::SettingsFile;
use super::wire::Wire;
use crate::place::Place;
use crate::user::{LARGEST_SETTINGS, read_or_empty};
use crate::view::View;

/// How much of a key an agent keeps in order to know it again.
const ENDING: usize = 20;

pub(super) struct Document {
    pub path: PathBuf,
    pub inside: PathBuf,
    pub tree: Value,
    pub rules: SettingsFile,
    format: Format,
    text: String,
    /// The user's file as the sandbox got it, before the project's changes.
    base: Value,
    /// The copy when the run began.
    started: Value,
    /// For each key, the end of its placeholder, and a name for it that is the same in every run.
    endings: Vec<(String, String)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Kept {
    v: u32,
    changes: Vec<KeptChange>,
}

#[derive(Serialize, Deserialize)]
struct KeptChange {
    path: KeyPath,
    /// Empty for a removal.
    value: Vec<Value>,
    /// A hash of the user's value at the time. If the user has changed it since, theirs wins.
    was: String,
}

impl Document {
    pub(super) fn read(path: PathBuf, rules: &SettingsFile) -> Result<Self, Problem> {
        let format = Format::of(&path.to_string_lossy()).unwrap_or(Format::Json);
        let text = match &rules.query {
            Some(query) => scabbard_store::read_foreign(&path, query).unwrap_or_default(),
            None => read_or_empty(&path)?,
        };
        let broken =
            |cause| Problem::io("read", &path, cause).hint("mend the file; its keys cannot be masked as it is");
        let tree = format.parse(&text).map_err(broken)?;
        Ok(Self {
            inside: PathBuf::new(),
            path,
            tree,
            rules: rules.clone(),
            format,
            text,
            base: Value::Null,
            started: Value::Null,
            endings: Vec::new(),
        })
    }

    /// The text for the sandbox, which is empty if it needs no file. `keys` are the agent's brokered keys.
    pub(super) fn copy(
        &mut self,
        view: &mut View,
        keys: &[Swap],
        place: &Place,
        kept: &Path,
        wire: Option<&Wire>,
    ) -> Result<Option<String>, Problem> {
        if self.rules.query.is_some() {
            return Ok(None);
        }
        if self.format == Format::Dotenv {
            let text = keys.iter().fold(self.text.clone(), |text, key| text.replace(&key.real, &key.placeholder));
            let masked = view
                .secrets
                .placeholders
                .mask("", &text, SecretKind::Dotenv, |v| keys.iter().any(|key| key.placeholder == v));
            view.secrets.note(&masked.swaps);
            // Without namespaces, an agent that looks in the folders above the project comes upon the closed original.
            if let Some(Ok(Value::Object(all))) = view.stage.as_ref().map(|_| self.format.parse(&masked.text)) {
                for (name, value) in all {
                    view.environment.entry(name).or_insert_with(|| value.as_str().unwrap_or_default().into());
                }
            }
            return Ok(Some(masked.text));
        }
        let named = self
            .rules
            .secrets
            .iter()
            .flat_map(|pattern| select(&self.tree, pattern))
            .filter_map(|(_, value)| value.as_str());
        let named: Vec<_> =
            named.map(|real| Swap { real: real.into(), placeholder: view.secrets.placeholders.of(real) }).collect();
        let (mut edits, mut swaps) = view.secrets.placeholders.mask_tree(&self.tree, &[keys, &named].concat());
        swaps.extend(named);
        view.secrets.note(&swaps);
        self.endings = keys
            .iter()
            .map(|key| (ending(&key.placeholder).into(), format!("key:{}", ending(&digest(key.real.as_bytes())))))
            .collect();
        for (path, list) in self.rules.key_endings.iter().flat_map(|pattern| select(&self.tree, pattern)) {
            let listed =
                keys.iter().filter(|key| list.as_array().is_some_and(|all| all.contains(&ending(&key.real).into())));
            edits.push(Change { path, value: Some(listed.map(|key| ending(&key.placeholder)).collect()) });
        }
        let is_ours = |key: &String| {
            Path::new(key).starts_with(&place.workspace) || place.workspace.starts_with(key) || is_main_tree(place, key)
        };
        let others = self.rules.by_project.iter().flat_map(|table| select(&self.tree, &format!("{table}/*")));
        let others = others.filter(|(path, _)| !path.last().is_some_and(is_ours));
        let omitted = self.rules.omit.iter().flat_map(|pattern| select(&self.tree, pattern));
        edits.extend(others.chain(omitted).map(|(path, _)| Change { path, value: None }));
        edits.extend(
            self.rules.force.iter().map(|(key, value)| Change {
                path: key.split('/').map(Into::into).collect(),
                value: Some(value.clone()),
            }),
        );
        let failed = |cause| Problem::io("copy", &self.path, cause);
        let text = self.format.edit(&self.text, &edits).map_err(failed)?;
        // The user's own hooks go into the new lists, and must be masked first.
        let masked = self.format.parse(&text).map_err(failed)?;
        let hooks = wire.map(|wire| wire.changes(&self.path, &masked, view.user)).unwrap_or_default();
        let text = self.format.edit(&text, &hooks).map_err(failed)?;
        self.base = self.format.parse(&text).map_err(failed)?;
        let text = self.format.edit(&text, &self.kept_changes(kept)).map_err(failed)?;
        // What is left can only be in comments, or in a key that is given twice.
        let text = swaps
            .iter()
            .chain(keys)
            .filter(|swap| swap.real.len() >= 12)
            .fold(text, |text, swap| text.replace(&swap.real, &swap.placeholder));
        let is_placeholder = |value: &str| swaps.iter().chain(keys).any(|swap| swap.placeholder.contains(value));
        let text = view.secrets.placeholders.mask("", &text, SecretKind::Template, is_placeholder).text;
        self.started = self.format.parse(&text).map_err(failed)?;
        Ok(Some(text))
    }

    /// Notes that the run begins with the copy of a run that is already going.
    pub(super) fn starts_as(&mut self, host: &Folder, copy: &Path) {
        let text = host.read(copy, LARGEST_SETTINGS << 20).unwrap_or_default();
        self.started = self.format.parse(&String::from_utf8_lossy(&text)).unwrap_or_default();
    }

    /// Sorts the changes that the run made. Returns a notice if some were dropped.
    pub(super) fn keep(
        &self,
        inside: &Folder,
        placeholders: &Placeholders,
        kept: &Path,
    ) -> Result<Option<String>, Problem> {
        let text =
            inside.read(&self.inside, LARGEST_SETTINGS << 20).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let Some(now) = text
            .and_then(|text| self.format.parse(&text).ok())
            .filter(|_| self.base.is_object() && self.started.is_object())
        else {
            return Ok(None);
        };
        let (dropped, rest): (Vec<_>, Vec<_>) =
            changes(&self.started, &now).into_iter().partition(|change| change.is_under(&self.rules.reset));
        // Room for a model's or a theme's name, but not for an instruction.
        let is_name = |text: &str| text.len() <= 64 && text.split_whitespace().count() <= 3;
        let is_plain = |value: &Value| !value.is_array() && !value.is_object() && value.as_str().is_none_or(is_name);
        let holds_secret = |change: &Change| {
            let tree = change.path.iter().rev().fold(change.value.clone().unwrap_or_default(), |inner, key| {
                [(key.clone(), inner)].into_iter().collect()
            });
            !placeholders.mask_tree(&tree, &[]).1.is_empty()
        };
        let (back, rest): (Vec<_>, Vec<_>) =
            rest.into_iter().filter(|change| !holds_secret(change)).partition(|change| {
                self.rules.back.contains(&change.path.join("/")) && change.value.as_ref().is_none_or(is_plain)
            });
        let remember = |change: Change| KeptChange {
            was: self.hash_at(&change.path),
            value: change.value.map(|value| self.translate(value, true)).into_iter().collect(),
            path: change.path,
        };
        if !rest.is_empty() {
            let mut changes = read_kept(kept).changes;
            let is_replaced = |old: &KeptChange| rest.iter().any(|new| old.path.starts_with(&new.path));
            changes.retain(|old| old.was == self.hash_at(&old.path) && !is_replaced(old));
            changes.extend(rest.into_iter().map(remember));
            replace_file(kept, &serde_json::to_vec(&Kept { v: 1, changes }).unwrap_or_default())?;
        }
        if !back.is_empty() {
            let edited = self
                .format
                .edit(&read_or_empty(&self.path)?, &back)
                .map_err(|cause| Problem::io("update", &self.path, cause))?;
            replace_file(&self.path, edited.as_bytes())?;
        }
        // A token file is always dropped whole, and so is the empty list that an agent writes by itself.
        let is_news = |change: &&Change| {
            self.rules.reset != ["*"] && change.value.as_ref().is_some_and(|value| *value != Value::Array(Vec::new()))
        };
        let first = dropped.iter().find(is_news);
        Ok(first.map(|change| {
            format!(
                "dropped the run's change to `{}` in {}, which can run code; make it outside the sandbox",
                change.key(),
                self.path.display()
            )
        }))
    }

    fn kept_changes(&self, kept: &Path) -> Vec<Change> {
        let still_apply = read_kept(kept).changes.into_iter().filter(|kept| kept.was == self.hash_at(&kept.path));
        let changes = still_apply.map(|mut kept| Change {
            value: kept.value.pop().map(|value| self.translate(value, false)),
            path: kept.path,
        });
        changes.filter(|change| !change.is_under(&self.rules.reset)).collect()
    }

    fn hash_at(&self, path: &[String]) -> String {
        let value = get(&self.base, path).cloned().map(|value| self.translate(value, true));
        digest(value.unwrap_or_default().to_string().as_bytes()).chars().take(16).collect()
    }

    /// Turns the endings of this run's placeholders into lasting names, or back.
    fn translate(&self, mut value: Value, to_lasting: bool) -> Value {
        for item in value.as_array_mut().into_iter().flatten() {
            let mut pairs =
                self.endings.iter().map(|(now, lasting)| if to_lasting { (now, lasting) } else { (lasting, now) });
            if let Some((_, to)) = pairs.find(|(from, _)| *item == **from) {
                *item = to.as_str().into();
            }
        }
        value
    }
}

/// Agents file a linked work tree under the main one.
fn is_main_tree(place: &Place, key: &str) -> bool {
    place.repository.as_ref().is_some_and(|repository| repository.common_dir.parent() == Some(key.as_ref()))
}

fn ending(key: &str) -> &str {
    key.get(key.len().saturating_sub(ENDING)..).unwrap_or(key)
}

fn read_kept(path: &Path) -> Kept {
    std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}
