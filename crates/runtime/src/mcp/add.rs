//! `scabbard mcp add`: puts a server in the settings, with a manifest for the user to review.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::text::printable;
use scabbard_mcp::Pins;
use scabbard_sandbox::files::trace;
use scabbard_store::replace_file;
use serde_json::{Map, Value, json};

use crate::config::{BUILT_IN, Editor, Options, ServerSettings, parse_secret, recognise};
use crate::place::{Place, too_wide};
use crate::secrets::is_secret;
use crate::shelf::review::Approve;
use crate::supply::{Admitting, Halt, Offered, Supply, list_tools};
use crate::user::User;

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Adding {
    /// Without one, that of the source's package.
    pub name: Option<String>,
    /// A registry's entry, a bundle, a folder or a git URL, with the folder in it and the values that it asks for.
    pub source: Option<String>,
    pub path: Option<String>,
    pub inputs: Vec<String>,
    pub command: Vec<String>,
    pub url: Option<String>,
    /// Each as `Name: value`.
    pub headers: Vec<String>,
    pub manifest: Option<String>,
    /// For all of the user's projects.
    pub for_user: bool,
}

impl Supply {
    /// The server gets the files, hosts and secrets that `options` name. Returns what the user should know.
    pub fn add_server(&self, options: &Options, adding: &Adding, approve: Approve) -> Result<Vec<String>, Halt> {
        let (Self { user, place, state, .. }, scope) = (self, self.scope(adding.for_user)?);
        let mut editor = Editor::open(&Editor::path(adding.for_user, user, place))?;
        let (mut how, is_trusted) = (Admitting::default(), editor.is_trusted(user, place, state)?);
        (how.for_user, how.is_new) = (adding.for_user, true);
        adding.name.iter().try_for_each(|name| check_free(name, &editor))?;
        let mut table = describe(options, adding, user, place)?;
        let known = adding.name.as_deref().map(|name| (scope, name));
        let offered = match &adding.source {
            Some(typed) => {
                let (source, inputs) = (self.spell(typed, adding.path.as_deref(), scope)?, inputs(adding)?);
                let base = editor.path.parent().unwrap_or(&editor.path);
                let offered = self.offer_source(source.clone(), base, &inputs, known, &how)?;
                add_source(&mut table, (source.place, inputs), &offered, (user, place), adding.for_user);
                Some(offered)
            }
            None => self.offer_command(&adding.command, known, &how)?,
        };
        let own_name = || ServerSettings::plain_name(offered.as_ref().map_or("", |offered| &offered.name));
        let name = &adding.name.clone().unwrap_or_else(own_name);
        check_free(name, &editor)?;
        editor.servers.insert(name.clone(), table.clone().into());
        let server = editor.server(name, user, place)?.ok_or_else(|| Problem::new("the server was not added"))?;
        let has_manifest = offered.as_ref().is_some_and(|offered| offered.has_manifest);
        let (file, named) = (format!("scabbard.{name}.json"), table.get("manifest").and_then(Value::as_str));
        let path = Some(editor.path.with_file_name(&file)).filter(|_| named.is_none() && !has_manifest);
        if let Some(path) = path.as_ref().filter(|path| path.symlink_metadata().is_ok()) {
            let problem = Problem::new(format!("{} is there already", path.display()));
            return Err(problem.hint("use it with --manifest, or move it aside").into());
        }
        let mut lines = vec![format!("added the server {name} to {}", editor.path.display())];
        lines.extend(named.map(|manifest| format!("it has the manifest {manifest}")));
        let draft = match offered.map(|offered| self.try_server(&server, offered, &how, approve)).transpose()? {
            Some(mut tried) => {
                let draft = tried.draft.take();
                lines.insert(0, self.commit_server(&server, tried, &how)?);
                draft
            }
            None => {
                Pins::new(state, name, scope, "")?.clear()?;
                list_tools(self, server, format!("scabbard mcp add {name}"))?
            }
        };
        if let Some(path) = path {
            let word =
                |tool: &Value, key| printable(tool.get(key).and_then(Value::as_str).unwrap_or_default()).into_owned();
            replace_file(&path, format!("{draft:#}\n").as_bytes())?;
            let tools = draft.get("tools").and_then(Value::as_array).into_iter().flatten();
            lines.extend(tools.map(|tool| format!("  {}: {}", word(tool, "name"), word(tool, "side_effects"))));
            let then = if adding.for_user { "" } else { ", and run `scabbard trust` if you change it" };
            lines.push(format!("those effects are guesses: review the draft manifest {}{then}", path.display()));
            table.insert("manifest".into(), file.into());
        }
        editor.servers.insert(name.clone(), table.into());
        editor.save(is_trusted, user, place, state)?;
        lines.extend(
            (!is_trusted)
                .then(|| "that file is not trusted, so the server counts once you have run `scabbard trust`".into()),
        );
        lines.push(format!("`scabbard mcp review {name}` shows what it tells the model"));
        Ok(lines)
    }
}

fn check_free(name: &str, editor: &Editor) -> Result<(), Problem> {
    if editor.servers.contains_key(name) {
        return Err(Problem::new(format!("{} has a server {name} already", editor.path.display()))
            .hint(format!("edit it there, choose another name, or run `scabbard mcp update {name}`")));
    }
    ServerSettings::check_name(name)
}

fn inputs(adding: &Adding) -> Result<BTreeMap<String, String>, Problem> {
    let input = |text: &String| match text.split_once('=') {
        Some((name, value)) if !adding.for_user && !value.contains("${") && is_secret(name, value) => {
            Err(written_out(name))
        }
        Some((name, value)) => Ok((name.into(), value.into())),
        None => Err(Problem::new("a value is NAME=VALUE").within("--set").hint("for example --set units=metric")),
    };
    adding.inputs.iter().map(input).collect()
}

/// Only the user's own values open a file, and only the package's name chooses a shipped manifest.
fn add_source(
    table: &mut Map<String, Value>,
    (source, inputs): (String, BTreeMap<String, String>),
    offered: &Offered,
    (user, place): (&User, &Place),
    for_user: bool,
) {
    let known = offered.package().and_then(|package| recognise(&[package.into()]));
    let writes = known.as_ref().is_some_and(|name| name.ends_with(":filesystem") || name.ends_with(":git"));
    let paths = Vec::from_iter(offered.paths.iter().map(|path| spell(path, (user, place), for_user)));
    // An update must find them from any folder.
    let whole = |value: &str| {
        let is_it = |path: &&PathBuf| std::path::absolute(value).is_ok_and(|named| named == **path);
        match offered.paths.iter().find(is_it).map(|path| spell(path, (user, place), for_user)) {
            Some(path) if path.starts_with(['/', '$']) => path,
            Some(inner) => format!("${{workspace}}/{inner}"),
            None => value.into(),
        }
    };
    let inputs =
        inputs.iter().map(|(name, value)| (name.clone(), Vec::from_iter(value.split(',').map(whole)).join(",")));
    let first = [("source", json!(source)), ("path", json!(offered.path())), ("inputs", inputs.collect())];
    *table = table_of(first).into_iter().chain(std::mem::take(table)).collect();
    known.map(|known| table.entry("manifest").or_insert(known.into()));
    let is_given = |path: &String| {
        ["read", "write"].iter().filter_map(|key| table.get(*key)?.as_array()).flatten().any(|it| it == path)
    };
    let new: Vec<Value> = paths.into_iter().filter(|path| !is_given(path)).map(Into::into).collect();
    if !new.is_empty() {
        let list = table.entry(if writes { "write" } else { "read" }).or_insert(json!([]));
        list.as_array_mut().into_iter().for_each(|list| list.extend(new.clone()));
    }
}

/// The file that the table goes to may lie elsewhere than the current folder.
fn spell(path: &Path, (user, place): (&User, &Place), for_user: bool) -> String {
    let real = trace(&user.resolve(path, &place.folder)).end;
    match real.strip_prefix(&place.workspace) {
        Ok(inner) if inner.as_os_str().is_empty() => if for_user { "${workspace}" } else { "." }.into(),
        Ok(inner) if !for_user => inner.to_string_lossy().into_owned(),
        _ => real.to_string_lossy().into_owned(),
    }
}

fn written_out(name: &str) -> Problem {
    Problem::new(format!("{name} holds a secret, and the project's settings may be committed"))
        .hint("write it as '${VARIABLE}', or add the server with --user")
}

/// The server's table.
fn describe(options: &Options, adding: &Adding, user: &User, place: &Place) -> Result<Map<String, Value>, Problem> {
    let spell = |path: &Path| spell(path, (user, place), adding.for_user);
    let is_elsewhere = adding.for_user || place.folder != place.workspace;
    let is_file = |word: &str| word.contains(['/', '.']) && place.folder.join(word).exists();
    let word = |(place, word): (usize, &String)| match is_elsewhere && is_file(word) {
        true if place == 0 => Path::new(".").join(spell(word.as_ref())).to_string_lossy().into_owned(),
        true => spell(word.as_ref()),
        false => word.clone(),
    };
    let header = |text: &String| {
        let bad = || {
            Problem::new("a header is NAME: VALUE")
                .within("--header")
                .hint("for example 'Authorization: Bearer ${TOKEN}'")
        };
        text.split_once(':').map(|(name, value)| (name.trim().to_owned(), value.trim().into())).ok_or_else(bad)
    };
    let mut secrets = Map::new();
    for (name, hosts) in options.secret.iter().map(|text| parse_secret(text)).collect::<Result<Vec<_>, _>>()? {
        secrets
            .entry(name)
            .or_insert(json!({"hosts": []}))
            .get_mut("hosts")
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|all| all.push(hosts.to_string().into()));
    }
    let manifest = adding
        .manifest
        .as_ref()
        .map(|name| if name.starts_with(BUILT_IN) { name.clone() } else { spell(name.as_ref()) });
    let paths = |paths: &[PathBuf]| json!(Vec::from_iter(paths.iter().map(|path| spell(path))));
    let all = [
        ("command", json!(Vec::from_iter(adding.command.iter().enumerate().map(word)))),
        ("url", json!(adding.url)),
        ("manifest", json!(manifest)),
        ("read", paths(&options.read)),
        ("write", paths(&options.write)),
        ("hide", json!(options.hide)),
        ("allow", json!(options.allow)),
        ("trust", json!(options.trust)),
        ("allow_private", json!(options.allow_private)),
        ("forward", json!(options.forward)),
        ("pass", json!(Vec::from_iter(options.env.iter().filter(|text| !text.contains('='))))),
        ("env", options.env.iter().filter_map(|text| text.split_once('=')).collect()),
        ("headers", adding.headers.iter().map(header).collect::<Result<Map<_, _>, _>>()?.into()),
        ("secrets", secrets.into()),
    ];
    let mut table = table_of(all);
    let given = ["env", "headers"].into_iter().filter_map(|key| table.get(key)?.as_object()).flatten();
    let is_written_out = |(name, value): &(&String, &Value)| {
        let is_login = name.eq_ignore_ascii_case("authorization");
        value.as_str().is_some_and(|text| !text.contains("${") && (is_login || is_secret(name, text)))
    };
    if let Some((name, _)) = given.into_iter().find(is_written_out).filter(|_| !adding.for_user) {
        return Err(written_out(name));
    }
    complete(&mut table, user, place);
    Ok(table)
}

/// A table of those that are not empty.
pub(super) fn table_of<const N: usize>(all: [(&str, Value); N]) -> Map<String, Value> {
    let is_empty = |value: &Value| [json!(null), json!([]), json!({})].contains(value);
    all.into_iter().filter(|(_, value)| !is_empty(value)).map(|(key, value)| (key.into(), value)).collect()
}

/// Gives a server that Scabbard knows its manifest, and any server the files that its command names.
pub(super) fn complete(table: &mut Map<String, Value>, user: &User, place: &Place) {
    let words = |key: &str| match table.get(key) {
        Some(Value::Array(words)) => words.iter().filter_map(Value::as_str).map(String::from).collect(),
        other => Vec::from_iter(other.and_then(Value::as_str).map(String::from)),
    };
    let (command, has_files) = (words("command"), table.contains_key("read") || table.contains_key("write"));
    let known = recognise(&[command.clone(), words("url")].concat()).filter(|_| !table.contains_key("manifest"));
    let own = known.as_deref().and_then(|name| name.strip_prefix(BUILT_IN));
    let writes = matches!(own, Some("filesystem" | "git"));
    let real =
        |word: &str| user.resolve(word.replace("${workspace}", ".").as_ref(), &place.workspace).canonicalize().ok();
    let is_wanted = |word: &&String| {
        let is_named = word.starts_with(['/', '.', '~', '$']) || (writes && !word.is_empty());
        is_named
            && real(word).is_some_and(|path| {
                too_wide(user, &path).is_none() && path.is_dir() && (writes || !path.starts_with(&place.workspace))
            })
    };
    let mut folders: Vec<_> = command.iter().skip(1).filter(is_wanted).cloned().collect();
    folders.extend((writes && folders.is_empty()).then(|| "${workspace}".into()));
    if !folders.is_empty() && !has_files {
        table.insert(if writes { "write" } else { "read" }.into(), folders.into());
    }
    if own == Some("memory") {
        let variables = table.entry("env").or_insert(json!({})).as_object_mut();
        let file = variables.map(|all| all.entry("MEMORY_FILE_PATH").or_insert("${data}/memory.jsonl".into()).clone());
        let folder = file.as_ref().and_then(Value::as_str).and_then(|file| Path::new(file).parent()?.to_str());
        let folder = folder.filter(|folder| real(folder).is_some_and(|path| too_wide(user, &path).is_none()));
        folder.map(|folder| table.entry("write").or_insert(json!([folder])));
    }
    known.map(|known| table.insert("manifest".into(), known.into()));
}
