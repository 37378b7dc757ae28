//! A client's own files: where its servers are, and which of them its rules are about.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use scabbard_core::Problem;
use scabbard_core::glob::name_matches;
use scabbard_core::settings::{Change, Format, select};
use scabbard_mcp::OWN_SERVER;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::outside;
use crate::place::Place;
use crate::user::{User, read_exactly};

/// In MiB.
const LARGEST: u64 = 64;

/// One table of `data/clients.toml`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Client {
    files: Vec<Spot>,
    rules: Vec<Rules>,
    pub variable: Option<String>,
    pub passes: Option<String>,
    pub carries: Vec<String>,
    pub desktop: bool,
    pub bare_variables: bool,
    pub url_is_sse: bool,
    pub entry: Map<String, Value>,
}

#[derive(Deserialize)]
struct Spot {
    path: String,
    keys: Vec<String>,
}

#[derive(Deserialize)]
struct Rules {
    paths: Vec<String>,
    keys: Vec<String>,
    like: Option<Vec<String>>,
}

/// One of a client's files. One that is not there is empty.
pub(super) struct File<'a> {
    pub path: PathBuf,
    pub keys: &'a [String],
    pub is_the_projects: bool,
    pub text: String,
    pub tree: Value,
    format: Format,
}

impl Client {
    pub(crate) fn named(name: &str) -> Result<Self, Problem> {
        let all = toml::from_str::<BTreeMap<String, Self>>(include_str!("../../../data/clients.toml"));
        let mut all = all.map_err(|error| Problem::new(error.to_string()))?;
        let known = Vec::from_iter(all.keys().cloned()).join(", ");
        let unknown = || Problem::new(format!("`{name}` is not a client that Scabbard knows"));
        all.remove(name).ok_or_else(|| unknown().hint(format!("use {known}")))
    }

    /// The user's own comes last.
    pub(super) fn files(&self, user: &User, place: &Place) -> Result<Vec<File<'_>>, Problem> {
        self.files.iter().map(|spot| File::read(&spot.path, &spot.keys, user, place)).collect()
    }

    /// Where a rule of the client's is about `server`, if one is.
    pub(super) fn rule_on(&self, server: &str, user: &User, place: &Place) -> Result<Option<String>, Problem> {
        // In a rule, the client may have replaced the marks of a name.
        let name = server.replace(|c: char| !c.is_ascii_alphanumeric(), "?");
        for rules in &self.rules {
            let shapes = rules.like.clone().unwrap_or(vec!["NAME".into()]);
            let is_about = |rule: &Value| {
                let text = rule.as_str().or(rule.get("serverName").and_then(Value::as_str)).unwrap_or_default();
                shapes.iter().any(|shape| name_matches(&shape.replace("NAME", &name), text))
            };
            for path in &rules.paths {
                let file = File::read(path, &rules.keys, user, place)?;
                let mut lists = file.keys.iter().flat_map(|key| select(&file.tree, key));
                if let Some((key, _)) =
                    lists.find(|(_, list)| list.as_array().is_some_and(|all| all.iter().any(is_about)))
                {
                    return Ok(Some(format!("`{}` in {}", key.last().map_or("", String::as_str), file.path.display())));
                }
            }
        }
        Ok(None)
    }
}

impl<'a> File<'a> {
    fn read(named: &str, keys: &'a [String], user: &User, place: &Place) -> Result<Self, Problem> {
        let own = user.expand(named).or(named.starts_with('/').then(|| named.into()));
        let (is_the_projects, path) = (own.is_none(), own.unwrap_or_else(|| place.workspace.join(named)));
        place.check_way(&path, &place.roots())?;
        let text = match read_exactly(&path, LARGEST) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            other => other.map_err(|error| Problem::io("read", &path, error))?,
        };
        let format = Format::of(named).unwrap_or(Format::Json);
        let tree = if text.is_empty() { Ok(Value::Null) } else { format.parse(&text) };
        let tree = tree.map_err(|why| Problem::io("read", &path, why).hint("mend it; nothing was changed"))?;
        Ok(Self { path, keys, is_the_projects, text, tree, format })
    }

    /// Whether git lists a project's file with these flags.
    pub(super) fn is_in_git(&self, flags: &[&str], user: &User, place: &Place) -> bool {
        let Ok(inner) = self.path.strip_prefix(&place.workspace) else { return false };
        let words = ["git", "-c", "core.fsmonitor=false", "ls-files"].iter().chain(flags);
        let command = outside::command(&Vec::from_iter(words.map(ToString::to_string)), user, &place.roots());
        command.is_ok_and(|mut git| {
            let listed = outside::output(git.arg(inner).current_dir(&place.workspace), "", Duration::from_secs(10));
            listed.is_ok_and(|text| !text.is_empty())
        })
    }

    /// The comments of what is taken out go before the gateway's entry, or else to the end.
    pub(super) fn edited(&self, changes: &[Change]) -> Result<String, Problem> {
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
