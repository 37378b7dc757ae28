//! `scabbard mcp install`: moves a client's servers into Scabbard's settings, and leaves one gateway in their place.

mod entry;
mod record;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use scabbard_core::settings::{Change, Format, KeyPath, get, select};
use scabbard_core::{Problem, digest};
use scabbard_mcp::OWN_SERVER;
use scabbard_store::{State, replace_file};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::entry::{Converted, convert};
use self::record::{Moved, Record};
use super::add::complete;
use crate::config::{Editor, ServerSettings};
use crate::place::Place;
use crate::user::read_exactly;
use crate::{User, nest};

/// In MiB.
const LARGEST: u64 = 64;

/// One table of `data/clients.toml`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Client {
    files: Vec<Spot>,
    variable: Option<String>,
    passes: Option<String>,
    desktop: bool,
    bare_variables: bool,
    url_is_sse: bool,
    entry: Map<String, Value>,
}

#[derive(Deserialize)]
struct Spot {
    path: String,
    keys: Vec<String>,
}

/// One of a client's files.
struct File<'a> {
    path: PathBuf,
    spot: &'a Spot,
    is_the_projects: bool,
    format: Format,
    text: String,
    tree: Value,
}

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
    let (mut editors, mut edited) = (Editors::new(), Vec::new());
    for file in work.files()? {
        let (mut record, mut changes) = (Record::open(&work.state, &file.path, &file.text)?, Vec::new());
        for (key, servers) in file.spot.keys.iter().flat_map(|key| select(&file.tree, key)) {
            let (mut variables, count) = (BTreeMap::new(), changes.len());
            let servers = servers.as_object().into_iter().flatten();
            for (name, entry) in servers.filter(|(name, _)| *name != OWN_SERVER) {
                let key = [key.as_slice(), std::slice::from_ref(name)].concat();
                match work.take_in(&file, &key, entry, allow, &mut editors, &mut variables)? {
                    Ok((moved, words)) => {
                        lines.push(format!(
                            "{} {name} from {} to {}{words}",
                            if dry_run { "would move" } else { "moved" },
                            file.path.display(),
                            moved.config.display()
                        ));
                        record.moved.retain(|earlier| earlier.key != key);
                        record.moved.push(moved);
                        changes.push(Change { path: key, value: None });
                    }
                    Err(why) => lines.push(format!("left {name} in {}, unguarded: {why}", file.path.display())),
                }
            }
            let key = [key, vec![OWN_SERVER.into()]].concat();
            let gateway = (changes.len() > count).then(|| work.gateway(&file, get(&file.tree, &key), variables));
            changes.splice(
                count..count,
                gateway
                    .into_iter()
                    .flatten()
                    .map(|(name, value)| Change { path: [key.clone(), vec![name]].concat(), value: Some(value) }),
            );
        }
        if !changes.is_empty() {
            let text = file.edited(&changes)?;
            record.after = digest(text.as_bytes());
            edited.push((file.path, text, record));
        }
    }
    if edited.is_empty() {
        lines.push(format!(
            "{client} has no server to move; `scabbard mcp add` adds one, which `scabbard mcp` then serves"
        ));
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
    for file in work.files()? {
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
            let gateway = key.iter().take(key.len() - 1).cloned().chain([OWN_SERVER.into()]).collect();
            changes.push(Change { path: gateway, value: None });
            lines.push(format!("put {} back in {}", key.last().map_or("", String::as_str), file.path.display()));
        }
        if !record.moved.is_empty() {
            replace_file(&file.path, record.before.map_or_else(|| file.edited(&changes), Ok)?.as_bytes())?;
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
        let all = toml::from_str::<BTreeMap<String, Client>>(include_str!("../../../data/clients.toml"));
        let mut all = all.map_err(|error| Problem::new(error.to_string()))?;
        let known = Vec::from_iter(all.keys().cloned()).join(", ");
        let client = all.remove(name).ok_or_else(|| {
            Problem::new(format!("`{name}` is not a client that Scabbard knows")).hint(format!("use {known}"))
        })?;
        let user = User::current()?;
        Ok(Self { name, client, place: Place::current_or_empty(&user)?, state: user.state()?, user })
    }

    fn files(&self) -> Result<Vec<File<'_>>, Problem> {
        let mut files = Vec::new();
        for spot in &self.client.files {
            let own = self.user.expand(&spot.path);
            let (is_the_projects, path) = (own.is_none(), own.unwrap_or_else(|| self.place.workspace.join(&spot.path)));
            self.place.check_way(&path, &self.place.roots())?;
            let text = match read_exactly(&path, LARGEST) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                other => other.map_err(|error| Problem::io("read", &path, error))?,
            };
            let format = Format::of(&spot.path).unwrap_or(Format::Json);
            let tree = format
                .parse(&text)
                .map_err(|why| Problem::io("read", &path, why).hint("mend it; nothing was changed"))?;
            files.push(File { path, spot, is_the_projects, format, text, tree });
        }
        Ok(files)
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
        let Converted { mut table, variables, has_secret } = match convert(entry, &self.client, project.is_some()) {
            Ok(converted) => converted,
            Err(why) => return Ok(Err(why)),
        };
        complete(&mut table, &self.user, place);
        // The project's file may be committed, so no secret goes there.
        let for_user = !file.is_the_projects || has_secret;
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
        needed.extend(variables);
        let words = server.map(|server| rights(&server)).unwrap_or_default();
        Ok(Ok((Moved { key: key.clone(), entry: entry.clone(), config, name }, words)))
    }

    /// The keys of the gateway's own entry. `old` is that entry, if it is there.
    fn gateway(&self, file: &File, old: Option<&Value>, mut variables: BTreeMap<String, String>) -> Map<String, Value> {
        let on_path = std::env::split_paths(self.user.variable("PATH").unwrap_or_default())
            .any(|folder| folder.join(OWN_SERVER).is_file());
        let whole = std::env::current_exe().ok().filter(|_| !on_path || (self.client.desktop && !file.is_the_projects));
        let mut entry = self.client.entry.clone();
        entry.insert("command".into(), whole.map_or(OWN_SERVER.into(), |path| path.to_string_lossy().into()));
        entry.insert("args".into(), json!(["mcp", "--client", self.name]));
        // Some clients pass on only the variables that they are told to.
        let places =
            ["SCABBARD_HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME"].into_iter().filter(|_| !file.is_the_projects);
        variables.extend(places.filter_map(|name| Some((name.into(), self.user.text(name)?.into()))));
        let kept = |key: &str| old.and_then(|old| old.get(key));
        match &self.client.passes {
            _ if variables.is_empty() => None,
            Some(key) => {
                let old = kept(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
                entry.insert(
                    key.clone(),
                    json!(old.chain(variables.keys().map(String::as_str)).collect::<std::collections::BTreeSet<_>>()),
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

impl File<'_> {
    /// The comments of what is taken out go before the gateway's entry, or else to the end.
    fn edited(&self, changes: &[Change]) -> Result<String, Problem> {
        let mut text = self.format.edit(&self.text, changes).map_err(|why| Problem::io("edit", &self.path, why))?;
        let mut kept = self.format.comments(&text);
        let is_lost =
            |comment: &&str| kept.iter().position(|other| other == comment).map(|place| kept.remove(place)).is_none();
        let lost: Vec<_> = self.format.comments(&self.text).into_iter().filter(is_lost).collect();
        let key = text.find(&format!("\"{OWN_SERVER}\":")).filter(|_| self.format == Format::Json);
        let line = |at: usize| text.get(..at).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
        let place = key.or(text.find(&format!(".{OWN_SERVER}]")).map(line).filter(|start| *start > 0));
        let indent = place
            .and_then(|at| text.get(line(at)..at))
            .filter(|start| start.trim().is_empty())
            .unwrap_or_default()
            .to_owned();
        let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let start = if place.is_none() && !lost.is_empty() && !text.ends_with('\n') { end } else { "" };
        let comments = lost.iter().fold(start.to_owned(), |all, comment| all + comment + end + &indent);
        text.insert_str(place.unwrap_or(text.len()), &comments);
        self.format.parse(&text).map(|_| text).map_err(|why| Problem::io("edit", &self.path, why))
    }
}

/// What a server may do, as the end of a sentence.
fn rights(server: &ServerSettings) -> String {
    let list = |all: Vec<String>, none: &str| if all.is_empty() { none.into() } else { all.join(", ") };
    let hosts: Vec<_> = server.sandbox.listing.allow.iter().take(3).map(ToString::to_string).collect();
    let written =
        server.sandbox.write.iter().map(|path| path.components().collect::<PathBuf>().display().to_string()).collect();
    match &server.url {
        Some(url) => format!("; it is at {}", url.host_str().unwrap_or_default()),
        None => format!(
            "; it runs `{}`, may write {}, and reaches {}",
            server.command.first().map_or("", String::as_str),
            list(written, "nothing"),
            list(hosts, "no host until you give it `allow`")
        ),
    }
}
