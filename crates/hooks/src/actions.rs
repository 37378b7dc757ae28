//! From a call of any client's tool to the actions that all clients share.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use scabbard_core::action::{Action, Effect, Fact, Request};
use scabbard_core::host::{Endpoint, WebUrl};
use scabbard_core::tool::{Bounds, Contract, Manifest};
use scabbard_shell::Disk;
use serde_json::{Map, Value};

use crate::client::{Deed, Tool};
use crate::commands::shown;
use crate::disk::SecretFile;
use crate::report::Report;
use crate::{Client, Gate};

/// The tools that several clients have, each under a name of its own.
const SHARED: &str = include_str!("../data/agent.json");
const SERVER: &str = "agent";
const PATCH_HEADS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
/// A name that no host can have, for a URL on whose host parsers differ.
const ANY_HOST: &str = "any-host.invalid";

/// What a call would do.
#[derive(Default)]
pub(crate) struct Reading {
    pub actions: Vec<Action>,
    /// The files that its commands name, and the requests that they make.
    pub implied: Vec<Action>,
    /// For a call that is judged by its arguments. It is then the only action.
    pub contract: Option<Contract>,
    /// Without a sandbox, each secret file that it reads.
    pub secrets: Vec<SecretFile>,
    /// Without a sandbox, the folders that it may search. Only its result shows whether it came on a secret there.
    pub searched: BTreeSet<PathBuf>,
    /// In a sandbox, where the network gate decides on it: what its result will have come from.
    pub web: Option<String>,
    /// The kind of sub-agent that it starts.
    pub delegates: Option<String>,
}

impl Gate {
    pub(crate) fn read(&self, client: &Client, report: &Report) -> Reading {
        let known = client.tool(&report.tool).filter(|_| report.mcp.is_none());
        known.and_then(|tool| self.read_known(tool, report)).unwrap_or_else(|| {
            let (server, tool) =
                report.mcp.as_ref().map_or((&client.name, &report.tool), |(server, tool)| (server, tool));
            // A server must not pass for the tools that Scabbard knows.
            let server = if server == SERVER { "mcp-agent" } else { server };
            self.call(Manifest::bare(server).contract(server, tool, Value::Null, None), &report.input)
        })
    }

    /// `None` if the call lacks what such a tool takes.
    fn read_known(&self, tool: &Tool, report: &Report) -> Option<Reading> {
        let (ground, input) = (&self.ground, &report.input);
        let here = ground.resolve(report.folder.as_ref().unwrap_or(&ground.workspace));
        let named = tool.folder.as_ref().and_then(|key| input.get(key)?.as_str());
        let folder = named.map_or(here.clone(), |named| ground.locate(named, &here));
        let texts_at = |key: &String| {
            let value = input.get(key).into_iter();
            let items = value.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
            items.filter_map(Value::as_str)
        };
        let texts: Vec<_> = tool.takes.iter().flat_map(texts_at).collect();
        let mut reading = Reading::default();
        match tool.does {
            Deed::Exec if tool.line.is_some() => {
                let is_set = |key: &String| input.get(key).is_some_and(|value| *value == true);
                let line = tool.line.as_ref().filter(|_| tool.takes.iter().any(is_set));
                return Some(line.map_or(reading, |line| self.line(line, &folder)));
            }
            Deed::Exec => return (!texts.is_empty()).then(|| self.line(&texts.join("\n"), &folder)),
            Deed::Read | Deed::Write | Deed::Patch => {
                let paths = match tool.does {
                    Deed::Patch => texts.iter().flat_map(|patch| patched(patch)).collect(),
                    Deed::Read if texts.is_empty() => vec!["."],
                    _ => texts,
                };
                let paths: Vec<_> = paths.iter().map(|path| ground.locate(path, &folder)).collect();
                for path in &paths {
                    let action = self.file(path, tool.does != Deed::Read, &mut reading);
                    reading.actions.push(action);
                }
                // The paths may be the patterns themselves.
                let is_own = tool.filter.as_ref().is_some_and(|key| tool.takes.contains(key));
                let base = paths.first().filter(|_| !is_own).unwrap_or(&folder);
                let filter = Vec::from_iter(tool.filter.iter().flat_map(texts_at)).join(" ");
                for path in ground.picked(base, &filter) {
                    reading.searched.extend(path.parent().filter(|_| !self.is_sandboxed()).map(Into::into));
                    reading.implied.push(self.named(&path, false));
                }
            }
            Deed::Fetch => {
                // A URL is judged whole, for a space or a line break in it does not end its host.
                let whole = texts.iter().map(|text| text.trim()).filter(|text| urls_in(text).next().is_some());
                let urls: Vec<_> = whole.chain(tool.prose.iter().flat_map(texts_at).flat_map(urls_in)).collect();
                reading.actions = urls.iter().filter_map(|url| self.request("GET", url, false)).collect();
                if self.is_sandboxed() {
                    let is_trusted =
                        !reading.actions.is_empty() && reading.actions.iter().all(|one| one.is(Fact::Trusted));
                    return Some(Reading {
                        web: (!is_trusted).then(|| "the agent's web fetch".into()),
                        ..Reading::default()
                    });
                }
                return (!urls.is_empty()).then_some(reading);
            }
            Deed::Search => {
                let mut reading =
                    self.shared("search", [("query".into(), texts.join(" ").into())].into_iter().collect())?;
                reading.web = self.is_sandboxed().then(|| "the agent's web search".into());
                reading
                    .actions
                    .iter_mut()
                    .for_each(|action| action.facts.extend(reading.web.is_none().then_some(Fact::Outgoing)));
                return Some(reading);
            }
            Deed::Delegate => {
                let kind = texts.first().copied().unwrap_or_default();
                let reading = self.shared("delegate", [("kind".into(), kind.into())].into_iter().collect())?;
                return Some(Reading { delegates: Some(kind.into()), ..reading });
            }
            Deed::Resource => {
                let server = format!("{:.100}", texts.first()?).replace('/', "_");
                let arguments = input.get("uri").map(|uri| ("uri".into(), uri.clone())).into_iter().collect();
                return Some(
                    self.call(Manifest::bare(&server).contract_for_method(&server, "resources/read"), &arguments),
                );
            }
            // The network gate sees where a message really goes.
            Deed::Send if self.is_sandboxed() => return Some(reading),
            Deed::Send => {
                let mut arguments = input.clone();
                arguments.retain(|key, _| !tool.takes.contains(key));
                arguments.extend((!texts.is_empty()).then(|| ("to".into(), texts.into())));
                return self.shared("send", arguments);
            }
            Deed::Nothing => return Some(reading),
        }
        (!reading.actions.is_empty()).then_some(reading)
    }

    fn line(&self, line: &str, folder: &Path) -> Reading {
        let (ground, shown) = (&self.ground, shown(line));
        let (mut reading, mut paths) = (Reading::default(), HashSet::<(PathBuf, bool)>::new());
        let mut requests = Vec::new();
        for command in ground.read(line, folder) {
            let named =
                command.reads.iter().map(|path| (path, false)).chain(command.writes.iter().map(|path| (path, true)));
            for (path, write) in named.map(|(path, write)| (ground.resolve(path), write)) {
                if paths.insert((path.clone(), write)) {
                    let action = self.file(&path, write, &mut reading);
                    reading.implied.push(action);
                }
            }
            let made = command.requests.iter().filter(|_| !self.is_sandboxed());
            requests.extend(made.filter_map(|one| self.request(&one.method, &one.url, one.has_body)));
            reading.actions.push(ground.command(command, &shown));
        }
        let mut seen = HashSet::new();
        reading.actions.extend(requests);
        reading.actions.retain(|action| seen.insert(action.clone()));
        reading
    }

    fn file(&self, path: &Path, write: bool, reading: &mut Reading) -> Action {
        // A sandbox masks secret files, and sees the opening of those that it does not.
        if !write && !self.is_sandboxed() {
            reading.secrets.extend(SecretFile::read(&self.ground, path));
            reading.searched.extend(path.is_dir().then(|| path.into()));
        }
        self.named(path, write)
    }

    fn named(&self, path: &Path, write: bool) -> Action {
        self.ground.announced(Effect::File { path: self.ground.name(path), write }, self.site.facts_of(path))
    }

    /// `None` for the user's own machine, which no network gate would stand before.
    fn request(&self, method: &str, url: &str, has_body: bool) -> Option<Action> {
        let whole = if url.contains("://") { url.into() } else { format!("http://{url}") };
        let authority = whole.split(['/', '?', '#']).nth(2).unwrap_or_default();
        let parsed = WebUrl::parse(&whole)
            .filter(|_| !authority.contains(|c: char| c == '\\' || c.is_whitespace() || c.is_control()));
        let (endpoint, path) = match parsed {
            Some(url) if url.endpoint.host.is_loopback() => return None,
            Some(url) => (url.endpoint, if url.path.is_empty() { "/".into() } else { url.path }),
            None => (Endpoint::parse(ANY_HOST, 443).ok()?, "/".into()),
        };
        let (method, query) = (method.to_ascii_uppercase(), url.split_once('?').map(|(_, query)| query.into()));
        let write = has_body || !["GET", "HEAD"].contains(&method.as_str());
        let mut action = self.ground.listing.action(Request { method, path, query, write, ..Request::tcp(endpoint) });
        action.facts.extend(
            [Fact::Announced].into_iter().chain([Fact::Unreadable, Fact::Unsized].into_iter().filter(|_| has_body)),
        );
        Some(action)
    }

    fn shared(&self, tool: &str, arguments: Map<String, Value>) -> Option<Reading> {
        static MANIFEST: LazyLock<Option<Manifest>> = LazyLock::new(|| Manifest::parse(SERVER, SHARED).ok());
        Some(self.call(MANIFEST.as_ref()?.contract(SERVER, tool, Value::Null, None), &arguments))
    }

    fn call(&self, contract: Contract, arguments: &Map<String, Value>) -> Reading {
        let (listing, locate) = (&self.ground.listing, |path: &str| self.ground.locate(path, &self.ground.workspace));
        let listed = [listing.allow.as_slice(), &listing.trust].concat();
        let bounds = Bounds { permissions: None, listed: &listed, root: &locate, path: &locate };
        let action = contract.action(arguments, &Value::from(arguments.clone()).to_string(), &bounds);
        Reading { actions: vec![action.with(Fact::Announced)], contract: Some(contract), ..Reading::default() }
    }
}

/// The files that a patch names. Its content is always behind a mark, so none of that can pass for a head.
fn patched(patch: &str) -> impl Iterator<Item = &str> {
    patch.lines().filter_map(|line| PATCH_HEADS.iter().find_map(|head| line.trim().strip_prefix(head))).map(str::trim)
}

/// Some fetch tools take a sentence that holds the URLs.
fn urls_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split_whitespace().filter_map(|word| word.get(word.to_ascii_lowercase().find("http")?..));
    words.filter(|word| word.contains("://")).map(|word| word.trim_end_matches([',', '.', ')', '>', '"', '\'']))
}
