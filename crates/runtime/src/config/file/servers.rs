//! The `[servers.NAME]` and `[mcp]` tables.

use std::collections::BTreeMap;
use std::path::PathBuf;

use scabbard_core::Problem;
use scabbard_core::plan::parse_duration;
use scabbard_core::text::shell_word;
use scabbard_mcp::{OAuth, Own};
use serde::Deserialize;
use toml::Spanned;

use super::sandbox::{Environment, Files, Network};
use super::secrets::SecretTable;
use super::value::{Text, Values, Words, list, pairs};
use super::{ConfigFile, Scalar};
use crate::config::code::code_of;
use crate::config::flow::parse_command;
use crate::config::key::Key;
use crate::config::server::{BUILT_IN, with_workspace};
use crate::config::setter::Setter;
use crate::config::wasm::is_wasm;
use crate::config::{ServerSettings, Settings};
use crate::place::Place;
use crate::shelf::Source;
use crate::user::User;

/// The keys of `[files]`, `[network]` and `[environment]` may stand in the table itself, or in tables below it.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct ServerTable {
    command: Option<Words>,
    source: Option<String>,
    path: Option<String>,
    inputs: BTreeMap<String, Scalar>,
    wasm: Option<String>,
    args: Vec<String>,
    max_time: Option<Spanned<Scalar>>,
    folder: Option<String>,
    url: Option<Text>,
    headers: BTreeMap<String, String>,
    oauth: OAuth,
    manifest: Option<Text>,
    permissions: Option<Vec<String>>,
    timeout: Option<Spanned<Scalar>>,
    clients: Vec<String>,
    project: Option<PathBuf>,
    read: Vec<Text>,
    write: Vec<Text>,
    hide: Vec<Text>,
    allow: Vec<Text>,
    trust: Vec<Text>,
    allow_private: Vec<Text>,
    forward: Vec<Spanned<Scalar>>,
    pass: Vec<Text>,
    env: BTreeMap<String, Spanned<Scalar>>,
    max_memory: Option<Spanned<Scalar>>,
    max_procs: Option<Spanned<Scalar>>,
    secrets: BTreeMap<Text, SecretTable>,
    files: Files,
    network: Network,
    environment: Environment,
}

impl ConfigFile {
    pub(super) fn add_servers(&self, settings: &mut Settings, user: &User, place: &Place) -> Result<(), Problem> {
        for group in &self.content.mcp.own_tools {
            let unknown = || {
                Problem::new(format!("`{group}` is not a group of Scabbard's tools"))
                    .hint(format!("use {}", Own::GROUPS.join(", ")))
            };
            let known = Own::GROUPS.into_iter().find(|known| known == group.get_ref());
            settings.own_tools.push(known.ok_or_else(unknown).map_err(self.locate(group.span().start))?.into());
        }
        for (name, table) in &self.content.servers {
            let project = table.project.as_ref().map(|path| user.resolve(path, self.folder()));
            if project.is_none_or(|project| project.canonicalize().is_ok_and(|real| real == place.workspace)) {
                let server = self.server(name, table, user, place).map_err(self.locate(name.span().start))?;
                settings.servers.insert(name.get_ref().clone(), server);
            }
        }
        Ok(())
    }

    /// What the servers are given, a line each.
    pub(super) fn describe_servers(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(
            self.content.mcp.own_tools.iter().map(|group| format!("offers Scabbard's own tools for {group}")),
        );
        for (name, table) in &self.content.servers {
            let start = table
                .line()
                .into_iter()
                .map(|command| format!("runs `{command}`"))
                .chain(table.url.iter().map(|url| format!("is at {url}")))
                .chain(table.source.iter().map(|source| format!("comes from {source}")))
                .chain(table.inputs.iter().map(|(name, value)| format!("has the input {name} = {value}")));
            let manifest = table.manifest.iter().map(|manifest| format!("has the manifest {manifest}"));
            let folder = table.folder.iter().map(|folder| format!("starts in {folder}"));
            let headers = table.headers.iter().map(|(name, value)| format!("is sent the header {name}: {value}"));
            let flags = table
                .values()
                .into_iter()
                .map(|(key, value, _)| format!("gets --{} {}", key.flag(), shell_word(&value)));
            let secrets = table.secrets.iter().map(|(name, secret)| secret.describe(name));
            let all = start.chain(manifest).chain(folder).chain(headers).chain(flags).chain(secrets);
            lines.extend(all.map(|what| format!("the server {name} {what}")));
        }
        lines
    }

    /// The servers' manifests, and the files of their code.
    pub(in crate::config) fn files_of_servers(&self, user: &User, place: &Place) -> Vec<PathBuf> {
        let files = self.content.servers.values().flat_map(|table| {
            let manifest = table.manifest.iter().map(Spanned::get_ref).filter(|name| !name.starts_with(BUILT_IN));
            let folder = table.folder(user, place, self);
            let code =
                code_of(&table.command(place).unwrap_or_default(), folder.as_deref().unwrap_or(self.folder()), user);
            let code = code.into_iter().filter(|path| path.starts_with(&place.workspace));
            manifest.map(|name| user.resolve(name.as_ref(), self.folder())).chain(code).collect::<Vec<_>>()
        });
        files.collect()
    }

    fn server(&self, name: &Text, table: &ServerTable, user: &User, place: &Place) -> Result<ServerSettings, Problem> {
        let mut server = ServerSettings::named(name.get_ref())?;
        table.check_wasm()?;
        match (table.line(), &table.url, &table.source) {
            (None, None, Some(source)) => {
                let source = Source { place: source.clone(), path: table.path.clone(), ..Source::default() };
                let input =
                    |(name, value): (&String, &Scalar)| (name.clone(), with_workspace(&value.to_string(), place));
                server.supply.source = Some((source, self.folder().into()));
                server.supply.inputs = table.inputs.iter().map(input).collect();
            }
            _ if table.path.is_some() || !table.inputs.is_empty() => {
                let hint = "give `source` in place of `command` or `url`, or leave them out";
                return Err(Problem::new("`path` and `inputs` are for a server with a `source`").hint(hint));
            }
            (Some(_), None, None) if table.headers.is_empty() => server.command = table.command(place)?,
            (None, Some(url), None) => server.set_url(url.get_ref()).map_err(self.locate(url.span().start))?,
            _ => {
                let hint =
                    "give `command` or `wasm` for a local one, `url` and any `headers` for a remote one, or `source`";
                return Err(Problem::new(format!("the server {name} must be either local or remote")).hint(hint));
            }
        }
        let mut setter = Setter { settings: &mut server.sandbox, user, place, base: self.folder(), trusted: true };
        for (key, value, at) in table.values() {
            setter.set(key, with_workspace(&value, place).as_ref()).map_err(self.locate(at))?;
        }
        for (variable, secret) in &table.secrets {
            server
                .sandbox
                .secrets
                .insert(variable.get_ref().clone(), self.secret(variable, secret, user, table.url.is_some())?);
        }
        if let Some(time) = &table.timeout {
            server.patience = parse_duration(&time.get_ref().to_string()).map_err(self.locate(time.span().start))?;
        }
        if let Some(manifest) = &table.manifest {
            server.set_manifest(manifest.get_ref(), self.folder(), user).map_err(self.locate(manifest.span().start))?;
        }
        server.is_the_projects = table.project.is_some() || self.path.starts_with(&place.workspace);
        (server.headers, server.oauth) = (table.headers.clone().into_iter().collect(), table.oauth.clone());
        (server.permissions, server.clients) = (table.permissions.clone(), table.clients.clone());
        server.settle(table.folder(user, place, self), table.folder.is_some(), self.folder(), user, place)?;
        if let Some(time) = &table.max_time {
            let limit = parse_duration(&time.get_ref().to_string()).map_err(self.locate(time.span().start))?;
            server.supply.max_time = Some(limit);
            if !server.limit_time(limit) && table.source.is_none() {
                let problem = Problem::new("`max_time` is for WebAssembly").hint("give this server a `timeout`");
                return Err(self.locate(time.span().start)(problem));
            }
        }
        Ok(server)
    }
}

impl ServerTable {
    /// `wasm` and `args` are another way to write a `command`.
    fn line(&self) -> Option<String> {
        let words = |file| Vec::from_iter([file].into_iter().chain(&self.args).map(|word| shell_word(word))).join(" ");
        self.command.as_ref().map(ToString::to_string).or(self.wasm.as_ref().map(words))
    }

    fn check_wasm(&self) -> Result<(), Problem> {
        let (fault, hint) = match &self.wasm {
            Some(_) if self.command.is_some() => ("`wasm` and `command` are both given", "keep one of them"),
            Some(file) if !is_wasm(file) => ("`wasm` names no .wasm file", "give the file that ending"),
            None if !self.args.is_empty() => ("`args` is for `wasm`", "put a process's arguments in its `command`"),
            _ => return Ok(()),
        };
        Err(Problem::new(fault).hint(hint))
    }

    fn command(&self, place: &Place) -> Result<Vec<String>, Problem> {
        let words = parse_command(&self.line().unwrap_or_default())?;
        Ok(words.iter().map(|word| with_workspace(word, place)).collect())
    }

    /// A server of the user's own starts in no workspace unless it says so, for any of them may be hostile.
    fn folder(&self, user: &User, place: &Place, file: &ConfigFile) -> Option<PathBuf> {
        let named =
            self.folder.as_ref().map(|folder| user.resolve(with_workspace(folder, place).as_ref(), file.folder()));
        let own = Some(file.folder()).filter(|own| own.starts_with(&place.workspace));
        named.or(own.or(self.project.as_ref().map(|_| place.workspace.as_path())).map(Into::into))
    }

    fn values(&self) -> Values {
        let all = [
            list(Key::Read, &self.read),
            list(Key::Write, &self.write),
            list(Key::Hide, &self.hide),
            list(Key::Allow, &self.allow),
            list(Key::Trust, &self.trust),
            list(Key::AllowPrivate, &self.allow_private),
            list(Key::Forward, &self.forward),
            list(Key::Env, &self.pass),
            pairs(Key::Env, &self.env),
            list(Key::MaxMemory, self.max_memory.as_slice()),
            list(Key::MaxProcs, self.max_procs.as_slice()),
            self.files.values(),
            self.network.values(),
            self.environment.values(),
        ];
        all.concat()
    }
}
