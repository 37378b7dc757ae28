//! The `[secrets.NAME]` tables.

use std::path::PathBuf;
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_egress::Place as SecretPlace;
use serde::Deserialize;

use super::ConfigFile;
use super::value::Text;
use crate::config::settings::{SecretSetting, Source};
use crate::config::values::{secret_host, variable_name};
use crate::user::User;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SecretTable {
    #[serde(default)]
    hosts: Vec<Text>,
    env: Option<String>,
    file: Option<PathBuf>,
    command: Option<Vec<String>>,
    header: Option<String>,
    query: Option<String>,
    path: Option<String>,
}

impl ConfigFile {
    /// A remote server's secret needs no hosts.
    pub(super) fn secret(
        &self,
        name: &Text,
        table: &SecretTable,
        user: &User,
        is_remote: bool,
    ) -> Result<SecretSetting, Problem> {
        let locate = self.locate(name.span().start);
        let wrong =
            |message: &str, hint: &str| Err(locate(Problem::new(format!("the secret {name} {message}")).hint(hint)));
        let variable = variable_name(name.get_ref()).map_err(&locate)?;
        let source = match (&table.env, &table.file, &table.command) {
            (env, None, None) => Source::Variable(env.clone().unwrap_or(variable)),
            (None, Some(file), None) => Source::File(user.resolve(file, self.folder())),
            (None, None, Some(command)) => Source::Command(command.clone()),
            _ => return wrong("has more than one source", "keep one of `env`, `file` and `command`"),
        };
        let place = match (&table.header, &table.query, &table.path) {
            (None, None, None) => SecretPlace::Usual,
            (Some(header), None, None) => SecretPlace::Header(header.to_ascii_lowercase()),
            (None, Some(query), None) => SecretPlace::Query(query.clone()),
            (None, None, Some(path)) if path.starts_with('/') => SecretPlace::Path(path.clone()),
            (None, None, Some(_)) => {
                return wrong(
                    "has a `path` with no leading slash",
                    "give the part before the secret, such as \"/bot\"",
                );
            }
            _ => return wrong("has more than one place", "keep one of `header`, `query` and `path`"),
        };
        if table.hosts.is_empty() && !is_remote {
            return wrong("has no hosts", "list the hosts that it belongs to");
        }
        let hosts = table.hosts.iter().map(|host| secret_host(host.get_ref()).map_err(self.locate(host.span().start)));
        Ok(SecretSetting { hosts: hosts.collect::<Result<_, _>>()?, source, place, locate: Arc::new(locate) })
    }
}

impl SecretTable {
    pub(super) fn describe(&self, name: &Text) -> String {
        let hosts: Vec<_> = self.hosts.iter().map(|host| host.get_ref().as_str()).collect();
        let source = match (&self.command, &self.file) {
            (Some(command), _) => format!("running `{}` outside the sandbox", command.join(" ")),
            (_, Some(file)) => format!("the file {}", file.display()),
            _ => format!("${}", self.env.as_ref().unwrap_or(name.get_ref())),
        };
        let hosts = if hosts.is_empty() { "the server".into() } else { hosts.join(", ") };
        format!("sends the secret {name}, from {source}, to {hosts}")
    }
}
