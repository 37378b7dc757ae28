//! Turns the settings into all that a run needs, before anything starts.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::glob::name_matches;
use scabbard_core::host::{Endpoint, Host, HostPattern};
use scabbard_egress::Authority;
use scabbard_sandbox::files::trace;
use scabbard_sandbox::workspace::{Survey, Terms};
use scabbard_sandbox::{Command, Content, Mount};
use scabbard_store::State;

use super::beside::Beside;
use crate::User;
use crate::agent::{Agent, Profile, Seed};
use crate::config::{Settings, Source};
use crate::place::Place;
use crate::secrets::{self, Secrets};
use crate::view::{View, broker_git_tokens};

pub(super) struct Plan {
    pub mounts: Vec<Mount>,
    pub command: Command,
    pub survey: Survey,
    pub secrets: Secrets,
    pub authority: Authority,
    pub egress: scabbard_egress::Settings,
    pub agent: Option<(String, Agent)>,
    pub beside: Beside,
    pub notices: Vec<String>,
    /// Locks to hold while the run lasts.
    pub held: (Seed, File),
}

impl Plan {
    pub(super) fn make(
        mut settings: Settings,
        arguments: Vec<OsString>,
        user: &User,
        place: &Place,
        state: &State,
    ) -> Result<Self, Problem> {
        let program =
            arguments.first().ok_or_else(|| Problem::new("there is no command").hint("give it after `--`"))?;
        let profile = Profile::choose(settings.agent.as_deref(), program.as_ref(), user)?;
        let project_state = state.project(&place.workspace);
        let (writable, mut readable) = shared_paths(&settings, place, state)?;
        let fetched = settings.secrets.iter().map(|(name, setting)| secrets::fetch(name, setting, user, &writable));
        let values = fetched.collect::<Result<Vec<_>, _>>()?;
        let mut seed = Seed::draw(profile.as_ref().map(|profile| profile.store(&project_state)).as_deref())?;

        let mut view = View::new(user, state.root(), writable, &readable, Secrets::new(seed.placeholders.clone()));
        settings.read.iter().chain(&settings.write).for_each(|path| drop(view.reach(path)));
        view.add_toolchains(program, &place.folder);
        let caches = view.add_caches(&project_state)?;
        settings.listing.registries = view.add_registries();
        settings.listing.private.extend(settings.listing.registries.clone());
        let passed =
            user.variables.iter().filter(|(name, _)| settings.pass.iter().any(|pattern| name_matches(pattern, name)));
        view.environment.extend(passed.map(|(name, value)| (name.clone(), value.clone())));
        view.environment.extend(settings.set.iter().map(|(name, value)| (name.clone(), value.into())));
        let agent = profile
            .as_ref()
            .map(|profile| Agent::set_up(profile, &mut view, &mut settings.listing, place, state, &seed))
            .transpose()?;
        let logins = add_secrets(&mut view, &mut settings, values);
        let git_configs = view.add_git(&logins);
        let authority = Authority::new()?;
        let roots = view.add_authority(authority.certificate());
        view.add_own_program();
        view.hide_credentials();
        view.environment.insert("PWD".into(), place.folder.clone().into());

        readable.extend(agent.iter().flat_map(|agent| agent.shared.clone()));
        let mut survey = Survey::take(Terms {
            workspace: place.workspace.clone(),
            repository: place.repository.clone(),
            writable: view.writable.clone(),
            readable,
            hide: settings.hide.clone(),
            pinned: settings.fixed.iter().map(|path| trace(path).end).collect(),
            startup_files: view
                .startup_files()
                .into_iter()
                .chain(agent.iter().flat_map(Agent::settings_files))
                .chain(
                    settings
                        .fixed
                        .iter()
                        .filter(|path| !path.starts_with(&place.workspace) || path.is_symlink())
                        .cloned(),
                )
                .collect(),
            git_configs,
            home: user.home.clone(),
            state: state.root().into(),
            project_state,
            placeholders: seed.placeholders.clone(),
            given: view.environment.values().map(|value| value.to_string_lossy()).collect(),
        })?;
        view.ignore_in_git(survey.masked_untracked());
        view.secrets.note(survey.swaps());
        survey.git_tokens().for_each(|(config, swaps)| broker_git_tokens(&mut view.secrets, config, swaps));
        view.mounts.append(&mut survey.mounts);
        if let Some((agent, profile)) = agent.as_ref().zip(profile.as_ref()) {
            settings.notices.extend(agent.carry_in(profile, &view, place)?);
        }
        seed.end_turn();
        // The survey walks only what is shared. A plain path can be hidden anywhere.
        let plain = settings.hide.iter().filter(|pattern| !pattern.contains(['*', '?']));
        view.mounts.extend(plain.map(|path| Mount::cover(path, Content::Nothing)));

        let mut notices = [settings.notices.clone(), view.notices.clone(), survey.notices.clone()].concat();
        if place.repository.is_none() && place.workspace.join(".git").is_file() {
            notices.push(
                "the repository that .git names does not point back here, so it is not shown; --write shows it".into(),
            );
        }
        let beside = Beside::new(&place.workspace, &view);
        let environment = view.environment.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Ok(Self {
            mounts: view.mounts,
            command: Command { arguments, environment, folder: place.folder.clone(), limits: settings.limits },
            egress: network(settings, roots)?,
            agent: profile.map(|profile| profile.name).zip(agent),
            secrets: view.secrets,
            held: (seed, caches),
            survey,
            beside,
            authority,
            notices,
        })
    }
}

/// The real paths that are shown writable, and read-only.
fn shared_paths(settings: &Settings, place: &Place, state: &State) -> Result<(Vec<PathBuf>, Vec<PathBuf>), Problem> {
    let real = |paths: &[PathBuf]| paths.iter().map(|path| trace(path).end).collect::<Vec<_>>();
    let (writable, readable) = ([place.roots(), real(&settings.write)].concat(), real(&settings.read));
    if let Some(path) = writable.iter().chain(&readable).find(|path| path.starts_with(state.root())) {
        let problem =
            Problem::new(format!("{} lies in Scabbard's state folder, which no sandbox may see", path.display()));
        return Err(problem.hint("copy what the run needs to another folder"));
    }
    // An earlier run could have turned a named path into a link to anything.
    let is_shared = |path: &Path| writable.iter().any(|root| path.starts_with(root));
    for (named, way) in settings.read.iter().chain(&settings.write).map(|path| (path, trace(path))) {
        if way.links.iter().any(|(link, _)| is_shared(link))
            && !place.roots().iter().any(|root| way.end.starts_with(root))
        {
            let problem = Problem::new(format!(
                "{} leads out of the workspace through a link that a run can change",
                named.display()
            ));
            return Err(problem.hint(format!("if you mean {}, name that", way.end.display())));
        }
    }
    Ok((writable, readable))
}

/// Brokers the secrets that the settings name. Returns each host with its placeholder.
fn add_secrets(view: &mut View, settings: &mut Settings, values: Vec<String>) -> Vec<(HostPattern, String)> {
    let mut logins = Vec::new();
    for ((name, setting), real) in settings.secrets.iter().zip(values) {
        let placeholder = view.secrets.add(&real, setting.hosts.clone(), setting.place.clone(), false);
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

fn network(mut settings: Settings, roots: Vec<u8>) -> Result<scabbard_egress::Settings, Problem> {
    if let Some(port) = settings.forward.iter().find(|port| settings.publish.contains(port)) {
        let problem = Problem::new(format!("port {port} is both forwarded and published"));
        return Err(problem.hint("--forward is for your server, and --publish for the sandbox's"));
    }
    // A port that the proxy serves already, for a local model or registry, is opened up instead.
    let proxied = settings.listing.ports(&Host::localhost());
    let (opened, forward): (Vec<_>, _) = settings.forward.into_iter().partition(|port| proxied.contains(port));
    settings
        .listing
        .allow
        .extend(opened.into_iter().map(|port| HostPattern::from(Endpoint { host: Host::localhost(), port })));
    let Settings { listing, resolve, publish, max_upload, .. } = settings;
    Ok(scabbard_egress::Settings { listing, resolve, forward, publish, max_upload, roots })
}
