//! `scabbard hook install`: puts the hooks in a client's own settings, and takes them out again.

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::settings::{Change, Format, edit_list, get};
use scabbard_hooks::{Client, Hookup, Spot};
use scabbard_store::replace_file;
use serde_json::{Map, Value, json};

use crate::agent::hook_files;
use crate::nest;
use crate::user::{User, read_or_empty};

const WEAKER: &str =
    "hooks alone are much weaker than `scabbard run`: what a script does is not seen, and nothing is contained";

/// A file, with what it holds and what it is to hold. One that is to be empty is removed.
struct Edit {
    path: PathBuf,
    before: String,
    after: String,
}

/// Returns what was done.
pub fn install_hooks(client: &str) -> Result<Vec<String>, Problem> {
    scabbard_sandbox::probe::check_linux()?;
    let (client, edits) = plan(client, true)?;
    let name = &client.name;
    let mut lines = Vec::from_iter(apply(&edits, "wrote the hooks to")?);
    lines.push(match lines.is_empty() {
        true => format!("the hooks of {name} are installed already"),
        false => format!("restart {name}; `scabbard hook install {name} --revert` takes them out"),
    });
    for Edit { path, after, .. } in &edits {
        let tree = Format::of(&path.to_string_lossy()).and_then(|format| format.parse(after).ok()).unwrap_or_default();
        lines.extend(
            client
                .switch_in(&tree)
                .map(|switch| format!("they will not run until you remove `{switch}` from {}", path.display())),
        );
    }
    lines.push(WEAKER.into());
    Ok(lines)
}

/// Returns what was done.
pub fn revert_hooks(client: &str) -> Result<Vec<String>, Problem> {
    let (client, edits) = plan(client, false)?;
    let lines = apply(&edits, "took the hooks out of")?;
    let none =
        || Problem::new(format!("the hooks of {} are not installed", client.name)).hint("there is nothing to take out");
    Some(lines).filter(|lines| !lines.is_empty()).ok_or_else(none)
}

pub(super) fn is_installed(client: &'static Client, user: &User) -> bool {
    let mark = Hookup { client, program: "", nonce: None }.mark();
    hook_files(client, user).iter().any(|path| read_or_empty(path).is_ok_and(|text| text.contains(&mark)))
}

/// Every file is read and checked before any is written.
fn plan(client: &str, is_wanted: bool) -> Result<(&'static Client, Vec<Edit>), Problem> {
    nest::check_outside()?;
    let (client, user) = (Client::named(client)?, User::current()?);
    let program = program(&user)?;
    let (hookup, mut edits) = (Hookup { client, program: &program, nonce: None }, Vec::new());
    let spots: Vec<_> =
        client.wiring.install.iter().filter_map(|spot| Some((spot, user.expand(&spot.file)?))).collect();
    for (spot, path) in &spots {
        let before = read_or_empty(path)?;
        let after = match (spot.whole, is_wanted) {
            (true, false) => String::new(),
            (true, true) if spot.plugin => hookup.plugin(),
            (whole, _) => {
                edit(&hookup, spot, if whole { "" } else { &before }, is_wanted).map_err(|why| unfit(path, why))?
            }
        };
        edits.push(Edit { path: path.clone(), before, after });
    }
    if let Some((path, hooks)) = client.wiring.trust.as_ref().and_then(|path| user.expand(path)).zip(edits.first()) {
        let before = read_or_empty(&path)?;
        let after = retrust(&hookup, hooks, &before).map_err(|why| unfit(&path, why))?;
        edits.push(Edit { path, before, after });
    }
    Ok((client, edits))
}

fn edit(hookup: &Hookup, spot: &Spot, text: &str, is_wanted: bool) -> Result<String, String> {
    let (format, tree) = (Format::Json, Format::Json.parse(text)?);
    let mut edited = text.to_owned();
    for change in hookup.settings(spot) {
        edited = if is_wanted { format.edit(&edited, &[change])? } else { format.remove(&edited, &change.path)? };
    }
    for item in hookup.items(spot) {
        let is_missing = item.only_joins && get(&tree, &item.path).and_then(|list| list.get(0)).is_none();
        edited = edit_list(
            &edited,
            &item.path,
            |old| item.replaces(old),
            Some(&item.value).filter(|_| is_wanted && !is_missing),
        )?;
    }
    let is_void = edited != text && edited.trim_matches(|c: char| c.is_whitespace() || "{}".contains(c)).is_empty();
    Ok(if is_void { String::new() } else { edited })
}

/// Codex keeps its trust in a hook under that hook's place in the list, so the user's own must follow theirs.
fn retrust(hookup: &Hookup, hooks: &Edit, text: &str) -> Result<String, String> {
    let (file, table) = (hooks.path.to_string_lossy(), ["hooks".to_owned(), "state".into()]);
    let [before, after] = [&hooks.before, &hooks.after].map(|text| Format::Json.parse(text).unwrap_or_default());
    let old = get(&Format::Toml.parse(text)?, &table).and_then(Value::as_object).cloned().unwrap_or_default();
    let (mut kept, mut new) = (old.clone(), Map::new());
    for item in hookup.client.wiring.install.iter().flat_map(|spot| hookup.items(spot)) {
        let trust = |place, group| Hookup::trust(&file, item.path.last().map_or("", String::as_str), place, group);
        let [was, is] = [&before, &after]
            .map(|tree| get(tree, &item.path).and_then(Value::as_array).map_or(&[][..], Vec::as_slice));
        for (place, group) in was.iter().enumerate() {
            kept.retain(|key, _| !key.starts_with(&trust(place, group).0));
        }
        for (place, group) in is.iter().enumerate() {
            let (start, hash) = trust(place, group);
            if item.replaces(group) {
                new.insert(format!("{start}0"), json!({"trusted_hash": hash}));
            } else if let Some((earlier, _)) = was.iter().position(|old| old == group).map(|place| trust(place, group))
            {
                new.extend(old.iter().filter_map(|(key, value)| {
                    Some((format!("{start}{}", key.strip_prefix(&earlier)?), value.clone()))
                }));
            }
        }
    }
    kept.extend(new);
    let path = |key: &String| [table.as_slice(), std::slice::from_ref(key)].concat();
    let changed = kept.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let changes = Vec::from_iter(changed.map(|(key, value)| Change { path: path(key), value: Some(value.clone()) }));
    let mut gone = old.keys().filter(|key| !kept.contains_key(*key));
    let edited =
        gone.try_fold(Format::Toml.edit(text, &changes)?, |text, key| Format::Toml.remove(&text, &path(key)))?;
    // A comment above a table goes with it, though it may be about something else.
    let (left, end) = (Format::Toml.comments(&edited), if text.contains("\r\n") { "\r\n" } else { "\n" });
    let lost = Format::Toml.comments(text).into_iter().filter(|comment| !left.contains(comment));
    Ok(lost.fold(edited.clone(), |text, comment| text + comment + end))
}

fn apply(edits: &[Edit], verb: &str) -> Result<Vec<String>, Problem> {
    let mut lines = Vec::new();
    for Edit { path, after, .. } in edits.iter().filter(|edit| edit.before != edit.after) {
        if after.is_empty() && !path.is_symlink() {
            std::fs::remove_file(path).map_err(|error| Problem::io("remove", path, error))?;
            let own = path
                .ancestors()
                .skip(1)
                .take_while(|folder| folder.iter().rev().take(2).any(|name| name == "scabbard"));
            own.for_each(|folder| drop(std::fs::remove_dir(folder)));
        } else {
            let is_json = Format::of(&path.to_string_lossy()) == Some(Format::Json);
            replace_file(path, if after.is_empty() && is_json { b"{}\n" } else { after.as_bytes() })?;
        }
        lines.push(format!("{verb} {}", path.display()));
    }
    Ok(lines)
}

/// By the name on `PATH` if that leads here, for that outlasts an upgrade.
fn program(user: &User) -> Result<String, Problem> {
    let own =
        std::env::current_exe().map_err(|error| Problem::new(format!("cannot find Scabbard's own file: {error}")))?;
    let mut named =
        std::env::split_paths(user.variable("PATH").unwrap_or_default()).map(|folder| folder.join("scabbard"));
    let named = named.find(|path| path.is_absolute() && path.canonicalize().is_ok_and(|real| real == own));
    let unspellable =
        |_| Problem::new("the path of Scabbard's own file is not UTF-8").hint("install it in another folder");
    named.unwrap_or(own).into_os_string().into_string().map_err(unspellable)
}

fn unfit(path: &Path, why: String) -> Problem {
    Problem::io("edit", path, why).hint("mend it; nothing was changed")
}
