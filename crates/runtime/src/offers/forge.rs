//! The user's credential for the project's remote.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use scabbard_egress::{FORGE_SECRET, Login};

use crate::origin::Origin;
use crate::outside;
use crate::user::User;
use crate::view::View;

/// A keyring may have to be unlocked first.
const PATIENCE: Duration = Duration::from_secs(30);
/// It has the shape of the tokens that gh keeps.
const TOKEN_SHAPE: &str = "gho_0123456789abcdefghijABCDEFGHIJ012345";

impl Origin {
    /// Gives the sandbox a placeholder for the credential, which is fetched only once a person has agreed.
    pub(crate) fn login(&self, view: &mut View) -> Login {
        let (placeholder, host) = (view.secrets.placeholders.of(TOKEN_SHAPE), self.remote.web.to_string());
        view.environment.insert(FORGE_SECRET.into(), placeholder.as_str().into());
        if self.remote.api() == self.remote.web {
            view.environment.insert("GH_ENTERPRISE_TOKEN".into(), placeholder.as_str().into());
            view.environment.insert("GH_HOST".into(), host.as_str().into());
        }
        let question = format!("protocol=https\nhost={host}\npath={}.git\n\n", self.remote.repository);
        let sources = Mutex::new(credential_commands(&host, view.user, &view.writable));
        let fetch = move || {
            let [gh, git] = &mut *sources.lock().ok()?;
            let from_gh = gh.as_mut().and_then(|gh| outside::output(gh, "", PATIENCE).ok());
            let mut from_git = || {
                let answer = outside::output(git.as_mut()?, &question, PATIENCE).ok()?;
                answer.lines().find_map(|line| line.strip_prefix("password=")).map(String::from)
            };
            let token = from_gh.filter(|token| !token.trim().is_empty()).or_else(&mut from_git)?;
            Some(token.trim().to_owned())
                .filter(|token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()))
        };
        Login { placeholder, fetch: Arc::new(fetch) }
    }
}

fn credential_commands(host: &str, user: &User, writable: &[PathBuf]) -> [Option<Command>; 2] {
    let command = |words: &[&str]| {
        let words: Vec<_> = words.iter().map(ToString::to_string).collect();
        let mut command = outside::command(&words, user, writable).ok()?;
        // gh would hand these out for any host.
        if user.text("GH_HOST") != Some(host) {
            command.env_remove("GH_ENTERPRISE_TOKEN").env_remove("GITHUB_ENTERPRISE_TOKEN");
        }
        command.env_remove("GIT_DIR").env("GIT_TERMINAL_PROMPT", "0").env("GIT_ASKPASS", "").env("GH_TELEMETRY", "0");
        Some(command)
    };
    [command(&["gh", "auth", "token", "--hostname", host]), command(&["git", "credential", "fill"])]
}
