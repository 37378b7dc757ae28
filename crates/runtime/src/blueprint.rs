//! Turns the settings into what a sandbox is made of, as far as that is the same for every run, nested or not.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::glob::name_matches;
use scabbard_core::host::HostPattern;
use scabbard_core::secret::Placeholders;
use scabbard_core::text::shell_word;
use scabbard_sandbox::files::trace;
use scabbard_sandbox::{Command, Content, Mount};
use scabbard_store::State;

use crate::agent::{Agent, Profile, Seed};
use crate::config::{Settings, Source};
use crate::nest;
use crate::place::Place;
use crate::secrets::{self, Secrets};
use crate::user::User;
use crate::view::View;

pub(crate) struct Blueprint<'a> {
    pub view: View<'a>,
    pub agent: Option<(Profile, Agent)>,
    /// The real paths that are shown read-only.
    pub readable: Vec<PathBuf>,
    /// The hosts of the secrets that the settings name, each with its placeholder.
    pub logins: Vec<(HostPattern, String)>,
    pub seed: Seed,
    /// A lock to hold while the run lasts.
    pub caches: File,
}

impl<'a> Blueprint<'a> {
    /// A sandbox without namespaces has a `stage`. A nested run brings its `placeholders`.
    pub(crate) fn draft(
        settings: &mut Settings,
        arguments: &[OsString],
        (user, place, state): (&'a User, &Place, &'a State),
        stage: Option<&Path>,
        placeholders: Option<Placeholders>,
    ) -> Result<Self, Problem> {
        let program =
            arguments.first().ok_or_else(|| Problem::new("there is no command").hint("give it after `--`"))?;
        let profile = Profile::choose(settings.agent.as_deref(), program.as_ref(), user)?;
        // A server's packages must not come from a cache that the agent can write.
        let project_state =
            settings.server.iter().fold(state.project(&place.workspace), |all, name| all.join("servers").join(name));
        let (writable, mut readable) = shared_paths(settings, place, state)?;
        let by_any = [writable.as_slice(), &settings.others_write].concat();
        let fetched = settings.secrets.iter().map(|(name, setting)| secrets::fetch(name, setting, user, &by_any));
        let values = fetched.collect::<Result<Vec<_>, _>>()?;
        let mut seed = Seed::draw(profile.as_ref().map(|profile| profile.store(&project_state)).as_deref())?;
        seed.placeholders = placeholders.unwrap_or(seed.placeholders);

        let mut view =
            View::new(user, (state.root(), stage), writable, &readable, Secrets::new(seed.placeholders.clone()));
        settings.read.iter().chain(&settings.write).for_each(|path| drop(view.reach(path)));
        view.add_toolchains(program, &place.folder);
        let caches = view.add_caches(&project_state)?;
        settings.listing.registries = view.add_registries();
        settings.listing.private.extend(settings.listing.registries.clone());
        view.environment.extend(settings.variables(user));
        let set_up = |profile| Agent::set_up(profile, &mut view, &mut settings.listing, place, state, &seed);
        let agent = profile.as_ref().map(set_up).transpose()?;
        let agent = profile.zip(agent);
        let logins = add_secrets(&mut view, settings, values);
        readable.extend(agent.iter().flat_map(|(_, agent)| agent.shared.clone()));
        Ok(Self { view, agent, readable, logins, seed, caches })
    }

    /// Call this when all that is shown is known.
    pub(crate) fn complete_view(&mut self, place: &Place) {
        self.view.add_own_program();
        self.view.hide_credentials();
        self.view.environment.insert("PWD".into(), place.folder.clone().into());
        self.view.mounts.push(Mount::new(nest::GIVEN, Content::Scratch));
    }

    /// Call this when all of the run's secrets are known. Returns the mounts, and the command without its token.
    pub(crate) fn finish(
        &mut self,
        settings: &mut Settings,
        arguments: Vec<OsString>,
        place: &Place,
    ) -> Result<(Vec<Mount>, Command), Problem> {
        if let Some((profile, agent)) = &self.agent {
            settings.notices.extend(agent.carry_in(profile, &self.view, place)?);
        }
        self.seed.end_turn();
        settings.notices.append(&mut self.view.notices);
        // Only what is shared is walked. A plain path can be hidden anywhere.
        let plain = settings.hide.iter().filter(|pattern| !pattern.contains(['*', '?']));
        self.view.mounts.extend(plain.map(|path| Mount::cover(path, Content::Nothing)));
        let environment = self.view.environment.iter().map(|(name, value)| (name.into(), value.clone())).collect();
        let command = Command {
            arguments,
            environment,
            folder: place.folder.clone(),
            limits: settings.limits,
            prompt: None,
            listener: None,
            streams: None,
        };
        Ok((std::mem::take(&mut self.view.mounts), command))
    }

    pub(crate) fn agent_name(&self) -> Option<String> {
        self.agent.as_ref().map(|(profile, _)| profile.name.clone())
    }
}

impl Settings {
    /// What `--env` passes and sets.
    pub(crate) fn variables(&self, user: &User) -> Vec<(String, OsString)> {
        let passed =
            user.variables.iter().filter(|(name, _)| self.pass.iter().any(|pattern| name_matches(pattern, name)));
        let set = self.set.iter().map(|(name, value)| (name.clone(), value.into()));
        passed.map(|(name, value)| (name.clone(), value.clone())).chain(set).collect()
    }
}

/// The command as a shell would take it.
pub(crate) fn command_line(arguments: &[OsString]) -> String {
    arguments.iter().map(|word| shell_word(&word.to_string_lossy()).into_owned()).collect::<Vec<_>>().join(" ")
}

/// The real paths that are shown writable, and read-only.
fn shared_paths(settings: &Settings, place: &Place, state: &State) -> Result<(Vec<PathBuf>, Vec<PathBuf>), Problem> {
    let real = |paths: &[PathBuf]| paths.iter().map(|path| trace(path).end).collect::<Vec<_>>();
    let (mut writable, mut readable) = (real(&settings.write), real(&settings.read));
    let is_open = settings.server.is_none() || writable.iter().any(|path| place.workspace.starts_with(path));
    if is_open { &mut writable } else { &mut readable }.splice(..0, place.roots());
    if let Some(path) = writable.iter().chain(&readable).find(|path| path.starts_with(state.root())) {
        let problem =
            Problem::new(format!("{} lies in Scabbard's state folder, which no sandbox may see", path.display()));
        return Err(problem.hint("copy what the run needs to another folder"));
    }
    let by_any = [writable.as_slice(), &settings.others_write].concat();
    settings.read.iter().chain(&settings.write).try_for_each(|path| place.check_way(path, &by_any))?;
    Ok((writable, readable))
}

/// Brokers the secrets that the settings name. Returns each host with its placeholder.
fn add_secrets(view: &mut View, settings: &mut Settings, values: Vec<String>) -> Vec<(HostPattern, String)> {
    let mut logins = Vec::new();
    for ((name, setting), real) in settings.secrets.iter().zip(values) {
        let placeholder = view.secrets.add(name, &real, setting.hosts.clone(), setting.place.clone(), false);
        // No other variable may show it, whatever was passed.
        for value in
            view.environment.values_mut().filter(|value| real.len() >= 8 && value.to_string_lossy().contains(&real))
        {
            *value = value.to_string_lossy().replace(&real, &placeholder).into();
        }
        view.environment.insert(name.clone(), placeholder.as_str().into());
        if let Source::File(path) = &setting.source {
            settings.hide.push(trace(path).end.to_string_lossy().into_owned());
        }
        for hosts in &setting.hosts {
            if hosts.host().is_some_and(|host| settings.listing.ports(host).is_empty()) {
                settings.notices.push(format!("{hosts} has a secret but is not listed; --allow {hosts} lists it"));
            }
            logins.push((hosts.clone(), placeholder.clone()));
        }
    }
    logins
}
