//! `scabbard mcp add`: puts a server in the settings, with a manifest for the user to review.

use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::text::printable;
use scabbard_mcp::{NEEDS_SIGN_IN, Pins};
use scabbard_sandbox::files::trace;
use scabbard_store::replace_file;
use serde_json::{Map, Value, json};

use super::Choice;
use super::remote::authorize;
use crate::config::{Asking, BUILT_IN, Editor, ServerSettings, Settings, parse_secret, recognise};
use crate::place::{Place, too_wide};
use crate::run::{Alone, Parts};
use crate::secrets::is_secret;
use crate::{Options, User, nest};

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Adding {
    pub name: String,
    pub command: Vec<String>,
    pub url: Option<String>,
    /// Each as `Name: value`.
    pub headers: Vec<String>,
    pub manifest: Option<String>,
    /// For all of the user's projects.
    pub for_user: bool,
}

/// The server gets the files, hosts and secrets that `options` name. `show` gets the address of a sign-in, if one is
/// needed. Returns what the user should know.
pub fn add_server(
    options: &Options,
    adding: &Adding,
    notice: fn(&str),
    show: fn(&str),
) -> Result<Vec<String>, Problem> {
    nest::check_outside()?;
    let (user, name) = (User::current()?, &adding.name);
    let place = if adding.for_user { Place::current_or_empty(&user)? } else { Place::current(&user)? };
    let (state, mut editor) = (user.state()?, Editor::open(&Editor::path(adding.for_user, &user, &place))?);
    if editor.servers.contains_key(name) {
        return Err(Problem::new(format!("{} has a server {name} already", editor.path.display()))
            .hint("edit it there, or choose another name"));
    }
    let is_trusted = editor.is_trusted(&user, &place, &state)?;
    let mut table = describe(options, adding, &user, &place)?;
    editor.servers.insert(name.clone(), table.clone().into());
    let (mut settings, server) = (Settings::load(options, &user, &place, &state)?, editor.server(name, &user, &place)?);
    (settings.servers, settings.own_tools, settings.no_undo) =
        (server.map(|server| (name.clone(), server)).into_iter().collect(), Vec::new(), true);
    settings.notices.clear();
    settings.join_servers(&place)?;
    Pins::new(&state, name, (!adding.for_user).then_some(&place.workspace), "")?.clear()?;

    let mut draft = Value::Null;
    let (line, asking) = (format!("scabbard mcp add {name}"), Asking::Deny);
    Alone { settings: &settings, user: &user, place: &place, state: &state, line, asking, agent: None }.run(
        notice,
        async |Parts { toolbox, monitor, .. }| {
            let gateway = toolbox.gateway(&Choice::default())?;
            draft = match (gateway.draft(monitor).await, settings.servers.get(name)) {
                (Err(problem), Some(server)) if problem.to_string().contains(NEEDS_SIGN_IN) => {
                    authorize(server, &user, &state, show).await?;
                    gateway.draft(monitor).await?
                }
                (other, _) => other.map_err(|problem| {
                    problem
                        .or_hint("check its command, and give it what it needs with --read, --write, --allow or --env")
                })?,
            };
            Ok(())
        },
    )?;
    let tools = draft.get("tools").and_then(Value::as_array).ok_or_else(|| Problem::new("the server was not added"))?;
    let mut lines = vec![format!("added the server {name} to {}", editor.path.display())];
    match table.get("manifest").and_then(Value::as_str) {
        Some(manifest) => lines.push(format!("it has the manifest {manifest}")),
        None => {
            let (file, word) = (format!("scabbard.{name}.json"), |tool: &Value, key| {
                printable(tool.get(key).and_then(Value::as_str).unwrap_or_default()).into_owned()
            });
            let path = editor.path.with_file_name(&file);
            if path.symlink_metadata().is_ok() {
                return Err(Problem::new(format!("{} is there already", path.display()))
                    .hint("use it with --manifest, or move it aside"));
            }
            replace_file(&path, format!("{draft:#}\n").as_bytes())?;
            lines.extend(tools.iter().map(|tool| format!("  {}: {}", word(tool, "name"), word(tool, "side_effects"))));
            let then = if adding.for_user { "" } else { ", and run `scabbard trust` if you change it" };
            lines.push(format!("those effects are guesses: review the draft manifest {}{then}", path.display()));
            table.insert("manifest".into(), file.into());
        }
    }
    editor.servers.insert(name.clone(), table.into());
    editor.save(is_trusted, &user, &place, &state)?;
    lines.extend(
        (!is_trusted)
            .then(|| "that file is not trusted, so the server counts once you have run `scabbard trust`".into()),
    );
    lines.push(format!("`scabbard mcp review {name}` shows what it tells the model"));
    Ok(lines)
}

/// The server's table.
fn describe(options: &Options, adding: &Adding, user: &User, place: &Place) -> Result<Map<String, Value>, Problem> {
    // The file that the table goes to may lie elsewhere than the current folder.
    let spell = |path: &Path| {
        let real = trace(&user.resolve(path, &place.folder)).end;
        match real.strip_prefix(&place.workspace) {
            Ok(inner) if inner.as_os_str().is_empty() => if adding.for_user { "${workspace}" } else { "." }.into(),
            Ok(inner) if !adding.for_user => inner.to_string_lossy().into_owned(),
            _ => real.to_string_lossy().into_owned(),
        }
    };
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
    let paths = |paths: &[std::path::PathBuf]| json!(Vec::from_iter(paths.iter().map(|path| spell(path))));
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
        return Err(Problem::new(format!("{name} holds a secret, and the project's settings may be committed"))
            .hint("write it as '${VARIABLE}', or add the server with --user"));
    }
    ServerSettings::check_name(&adding.name)?;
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
