//! `scabbard mcp install`: moves a client's servers into Scabbard's settings, and leaves one gateway in their place.

mod client;
mod entry;
mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use scabbard_core::settings::{Change, KeyPath, get, select};
use scabbard_core::text::shell_word;
use scabbard_core::{Problem, digest};
use scabbard_mcp::OWN_SERVER;
use scabbard_store::{State, replace_file};
use serde_json::{Map, Value, json};

use self::client::{Client, File};
use self::entry::{Converted, convert};
use self::record::{Moved, Record};
use super::add::complete;
use crate::config::{Editor, ServerSettings};
use crate::nest;
use crate::place::Place;
use crate::user::User;

struct Work<'a> {
    name: &'a str,
    client: Client,
    user: User,
    place: Place,
    state: State,
}

/// Each of Scabbard's files that is being changed, with whether it was trusted.
type Editors = BTreeMap<PathBuf, (Editor, bool)>;

/// Each local server may also reach the hosts in `allow`. Returns what was done, or with `dry_run` what would be.
pub fn install_gateway(client: &str, allow: &[String], dry_run: bool) -> Result<Vec<String>, Problem> {
    let (work, mut lines) = (Work::new(client)?, Vec::new());
    let (files, mut editors) = (work.client.files(&work.user, &work.place)?, Editors::new());
    let (mut variables, mut plans) = (BTreeMap::new(), Vec::new());
    for file in &files {
        let mut moves = Vec::new();
        for (key, servers) in file.keys.iter().flat_map(|key| select(&file.tree, key)) {
            for (name, entry) in servers.as_object().into_iter().flatten().filter(|(name, _)| *name != OWN_SERVER) {
                let key = [key.as_slice(), std::slice::from_ref(name)].concat();
                match work.take_in(file, &key, entry, allow, &mut editors, &mut variables)? {
                    Ok((moved, words)) => {
                        let (verb, to) = (if dry_run { "would move" } else { "moved" }, moved.config.display());
                        lines.push(format!("{verb} {name} from {} to {to}{words}", file.path.display()));
                        moves.push(moved);
                    }
                    Err(why) => lines.push(format!("left {name} in {}, unguarded: {why}", file.path.display())),
                }
            }
        }
        let gateways: BTreeSet<_> = moves.iter().map(|moved| beside(&moved.key)).collect();
        plans.push((file, moves, gateways));
    }
    if plans.iter().all(|(_, moves, _)| moves.is_empty()) {
        match plans.last_mut().filter(|_| work.lacks_gateway(&files)) {
            Some((file, _, gateways)) => {
                let key = file.keys.first().into_iter().flat_map(|key| key.split('/')).chain([OWN_SERVER]);
                gateways.insert(key.map(Into::into).collect());
                lines.push(format!(
                    "{} the gateway to {}",
                    if dry_run { "would add" } else { "added" },
                    file.path.display()
                ));
            }
            None => lines.push(format!("{client} has no server to move; `scabbard mcp add` adds one")),
        }
    }
    let mut edited = Vec::new();
    for (file, moves, gateways) in plans.into_iter().filter(|(.., gateways)| !gateways.is_empty()) {
        let (mut record, mut changes) = (Record::open(&work.state, &file.path, &file.text)?, Vec::new());
        for key in gateways {
            let old = get(&file.tree, &key);
            let entry = work.gateway(file, old, &moves, variables.clone()).into_iter();
            changes.extend(
                entry.map(|(name, value)| Change { path: [key.clone(), vec![name]].concat(), value: Some(value) }),
            );
            record.gateways.extend(old.is_none().then_some(key));
        }
        changes.extend(moves.iter().map(|moved| Change { path: moved.key.clone(), value: None }));
        record.moved.retain(|earlier| moves.iter().all(|moved| moved.key != earlier.key));
        record.moved.extend(moves);
        let text = file.edited(&changes)?;
        record.after = digest(text.as_bytes());
        edited.push((&file.path, text, record));
    }
    if !dry_run {
        // In this order, no server is ever in neither place.
        edited.iter().try_for_each(|(path, _, record)| record.keep(&work.state, path))?;
        lines.extend(work.save(&editors)?);
        edited.iter().try_for_each(|(path, text, _)| replace_file(path, text.as_bytes()))?;
        lines.extend(
            (!edited.is_empty())
                .then(|| format!("restart {client}; `scabbard mcp install {client} --revert` puts all back")),
        );
    }
    Ok(lines)
}

/// Returns what was done.
pub fn revert_gateway(client: &str) -> Result<Vec<String>, Problem> {
    let (work, mut lines) = (Work::new(client)?, Vec::new());
    for file in work.client.files(&work.user, &work.place)? {
        let (record, mut editors, mut changes) =
            (Record::open(&work.state, &file.path, &file.text)?, Editors::new(), Vec::new());
        for Moved { key, entry, config, name } in &record.moved {
            let servers = &mut work.editor(config, &mut editors)?.servers;
            let clients = servers.get_mut(name).and_then(|table| table.get_mut("clients")?.as_array_mut());
            if clients.map(|all| (all.retain(|other| other != client), all.is_empty()).1) == Some(true) {
                servers.shift_remove(name);
            }
            changes.extend(
                get(&file.tree, key).is_none().then(|| Change { path: key.clone(), value: Some(entry.clone()) }),
            );
            lines.push(format!("put {} back in {}", key.last().map_or("", String::as_str), file.path.display()));
        }
        changes.extend(record.gateways.iter().map(|key| Change { path: key.clone(), value: None }));
        lines.extend(record.gateways.first().map(|_| format!("took the gateway out of {}", file.path.display())));
        if !(record.moved.is_empty() && record.gateways.is_empty()) {
            match record.before.map_or_else(|| file.edited(&changes), Ok)? {
                text if text.is_empty() && !file.text.is_empty() => {
                    std::fs::remove_file(&file.path).map_err(|error| Problem::io("remove", &file.path, error))?
                }
                text => replace_file(&file.path, text.as_bytes())?,
            }
            work.save(&editors)?;
            Record::forget(&work.state, &file.path)?;
        }
    }
    let nothing = || {
        Problem::new(format!("no server of {client} was moved here"))
            .hint("run this in the project where you ran `mcp install`")
    };
    Some(lines).filter(|lines| !lines.is_empty()).ok_or_else(nothing)
}

impl<'a> Work<'a> {
    fn new(name: &'a str) -> Result<Self, Problem> {
        nest::check_outside()?;
        let client = Client::named(name)?;
        let user = User::current()?;
        Ok(Self { name, client, place: Place::current_or_empty(&user)?, state: user.state()?, user })
    }

    /// Whether Scabbard has servers, and none of the client's files starts it.
    fn lacks_gateway(&self, files: &[File]) -> bool {
        let has_gateway =
            |file: &File| file.keys.iter().any(|key| !select(&file.tree, &format!("{key}/{OWN_SERVER}")).is_empty());
        let editors = [true, false].map(|for_user| Editor::open(&Editor::path(for_user, &self.user, &self.place)));
        !files.iter().any(has_gateway) && editors.iter().flatten().any(|editor| !editor.servers.is_empty())
    }

    fn editor<'e>(&self, path: &Path, editors: &'e mut Editors) -> Result<&'e mut Editor, Problem> {
        Ok(match editors.entry(path.into()) {
            std::collections::btree_map::Entry::Occupied(open) => &mut open.into_mut().0,
            std::collections::btree_map::Entry::Vacant(closed) => {
                let editor = Editor::open(path)?;
                let is_trusted = editor.is_trusted(&self.user, &self.place, &self.state)?;
                &mut closed.insert((editor, is_trusted)).0
            }
        })
    }

    fn save(&self, editors: &Editors) -> Result<Vec<String>, Problem> {
        editors
            .values()
            .try_for_each(|(editor, is_trusted)| editor.save(*is_trusted, &self.user, &self.place, &self.state))?;
        let untrusted = editors.iter().filter(|(_, (_, is_trusted))| !is_trusted);
        Ok(untrusted
            .map(|(path, _)| {
                format!("{} is not trusted, so its servers count once you have run `scabbard trust`", path.display())
            })
            .collect())
    }

    /// Puts one server in Scabbard's settings, and says what it gets there. The inner error says why it cannot move.
    fn take_in(
        &self,
        file: &File,
        key: &KeyPath,
        entry: &Value,
        allow: &[String],
        editors: &mut Editors,
        needed: &mut BTreeMap<String, String>,
    ) -> Result<Result<(Moved, String), String>, Problem> {
        let named = match &key[..] {
            [projects, path, _, _] if projects == "projects" => Some(PathBuf::from(path)),
            _ => None,
        };
        let project = named.or(file.is_the_projects.then(|| self.place.workspace.clone()));
        let place = &project.clone().map_or_else(
            || self.place.clone(),
            |folder| Place::around(folder, &self.user).unwrap_or(self.place.clone()),
        );
        if let Some(rule) = self.client.rule_on(key.last().map_or("", String::as_str), &self.user, place)? {
            return Ok(Err(format!("{rule} is about it, and would not hold behind the gateway")));
        }
        let Converted { mut table, variables, has_secret, dropped } =
            match convert(entry, &self.client, project.is_some()) {
                Ok(converted) => converted,
                Err(why) => return Ok(Err(why)),
            };
        complete(&mut table, &self.user, place);
        // The project's file may be committed, so no secret goes there.
        let is_in_git = |flags: &[&str]| file.is_the_projects && file.is_in_git(flags, &self.user, &self.place);
        let is_tracked = is_in_git(&["--cached"]);
        let is_ignored = is_in_git(&["--others", "--ignored", "--exclude-standard"]);
        let for_user = !file.is_the_projects || is_ignored || (has_secret && !is_tracked);
        if for_user && project.is_some() {
            table.insert("project".into(), place.workspace.to_string_lossy().into());
            let paths = table.iter_mut().filter(|(key, _)| ["read", "write", "folder"].contains(&key.as_str()));
            for path in
                paths.flat_map(
                    |(_, value)| if let Value::Array(all) = value { &mut all[..] } else { std::slice::from_mut(value) },
                )
            {
                if let Some(text) = path.as_str().filter(|text| !text.starts_with(['/', '~', '$'])) {
                    *path = format!("${{workspace}}/{text}").into();
                }
            }
        }
        table.extend((!allow.is_empty() && table.contains_key("command")).then(|| ("allow".into(), json!(allow))));
        let config = Editor::path(for_user, &self.user, &self.place);
        let editor = self.editor(&config, editors)?;
        let is_same = |other: &Value| {
            other.as_object().is_some_and(|other| {
                other.contains_key("clients")
                    && other.len() == table.len() + 1
                    && table.iter().all(|(key, value)| other.get(key) == Some(value))
            })
        };
        let wanted = ServerSettings::plain_name(key.last().map_or("", String::as_str));
        let mut names = std::iter::once(wanted.clone()).chain((2..).map(|number| format!("{wanted:.20}-{number}")));
        let name = names.find(|name| editor.servers.get(name).is_none_or(is_same)).unwrap_or_default();
        let before = editor.servers.get(&name).cloned();
        let mut clients =
            before.as_ref().and_then(|other| other.get("clients")?.as_array().cloned()).unwrap_or_default();
        clients.extend(Some(self.name.into()).filter(|client| !clients.contains(client)));
        table.insert("clients".into(), clients.into());
        editor.servers.insert(name.clone(), table.into());
        let server = match editor.server(&name, &self.user, place) {
            Ok(server) => server,
            Err(problem) => {
                before.map_or_else(|| editor.servers.shift_remove(&name), Some);
                return Ok(Err(problem
                    .to_string()
                    .lines()
                    .next()
                    .and_then(|line| line.split_once(": "))
                    .map_or("", |(_, why)| why)
                    .into()));
            }
        };
        let mut words = server.map(|server| rights(&server, &variables, has_secret)).unwrap_or_default();
        words.extend(dropped.iter().map(|key| format!("; its `{key}` no longer applies")));
        needed.extend(variables);
        // It may have come with a clone.
        editors.entry(config.clone()).and_modify(|(_, is_trusted)| *is_trusted &= !is_tracked);
        Ok(Ok((Moved { key: key.clone(), entry: entry.clone(), config, name }, words)))
    }

    /// The keys to set in the gateway's own entry. `old` is that entry, if it is there. A client may start only one of
    /// its entries of that name, so each gets the `variables` of all.
    fn gateway(
        &self,
        file: &File,
        old: Option<&Value>,
        moves: &[Moved],
        mut variables: BTreeMap<String, String>,
    ) -> Map<String, Value> {
        let on_path = std::env::split_paths(self.user.variable("PATH").unwrap_or_default())
            .any(|folder| folder.join(OWN_SERVER).is_file());
        let whole = std::env::current_exe().ok().filter(|_| !on_path || (self.client.desktop && !file.is_the_projects));
        let mut entry = self.client.entry.clone();
        entry.insert("command".into(), whole.map_or(OWN_SERVER.into(), |path| path.to_string_lossy().into()));
        entry.insert("args".into(), json!(["mcp", "--client", self.name]));
        entry.retain(|key, _| old.is_none_or(|old| old.get(key).is_none()));
        for key in &self.client.carries {
            let values = moves.iter().map(|moved| &moved.entry).chain(old).filter_map(|entry| entry.get(key));
            let size = |value: &&Value| value.as_f64().or(value.as_bool().map(f64::from)).unwrap_or_default();
            let most = values.chain(entry.get(key)).max_by(|a, b| size(a).total_cmp(&size(b))).cloned();
            entry.extend(most.map(|value| (key.clone(), value)));
        }
        // An input is defined in the file that uses it.
        variables.retain(|_, value| !value.starts_with("${input:") || file.text.contains(&*value));
        // Some clients pass on only the variables that they are told to.
        let places = ["SCABBARD_HOME", "SCABBARD_CONFIG", "XDG_STATE_HOME", "XDG_CONFIG_HOME"]
            .into_iter()
            .filter(|_| !file.is_the_projects);
        variables.extend(places.filter_map(|name| Some((name.into(), self.user.text(name)?.into()))));
        let kept = |key: &str| old.and_then(|old| old.get(key));
        match &self.client.passes {
            _ if variables.is_empty() => None,
            Some(key) => {
                let old = kept(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
                entry.insert(
                    key.clone(),
                    json!(old.chain(variables.keys().map(String::as_str)).collect::<BTreeSet<_>>()),
                )
            }
            None => {
                let old = kept("env").and_then(Value::as_object).cloned().unwrap_or_default();
                entry.insert(
                    "env".into(),
                    old.into_iter().chain(variables.into_iter().map(|(name, value)| (name, value.into()))).collect(),
                )
            }
        };
        entry
    }
}

/// The gateway's key beside a server's.
fn beside(key: &[String]) -> KeyPath {
    key.iter().take(key.len().saturating_sub(1)).cloned().chain([OWN_SERVER.into()]).collect()
}

/// What a server may do, as the end of a sentence.
fn rights(server: &ServerSettings, variables: &BTreeMap<String, String>, has_secret: bool) -> String {
    let paths =
        |all: &[PathBuf]| all.iter().map(|path| path.components().collect::<PathBuf>().display().to_string()).collect();
    let list = |start: &str, all: Vec<String>| (!all.is_empty()).then(|| format!("{start} {}", all.join(", ")));
    let hosts = server.sandbox.listing.allow.iter().map(ToString::to_string).collect();
    let words = server.command.iter().take(if has_secret { 1 } else { usize::MAX });
    let runs = || format!("it runs `{}`", Vec::from_iter(words.map(|word| shell_word(word))).join(" "));
    let parts = [
        Some(server.url.as_ref().map_or_else(runs, |url| format!("it is at {}", url.host_str().unwrap_or_default()))),
        list("gets your", variables.keys().map(|name| format!("${name}")).collect()),
        list("may read", paths(&server.sandbox.read)),
        list("may write", paths(&server.sandbox.write)),
        list("reaches", hosts).or(server.url.is_none().then(|| "reaches no host until you give it `allow`".into())),
    ];
    parts.into_iter().flatten().fold(String::new(), |all, part| all + "; " + &part)
}
