//! What only a run that is nested in no other needs: masks, a guard, a certificate authority, and offers.

use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use scabbard_core::Problem;
use scabbard_core::host::{Endpoint, HostPattern};
use scabbard_egress::{Authority, FORGE_SECRET, Login, forward_offer};
use scabbard_monitor::Offer;
use scabbard_sandbox::files::trace;
use scabbard_sandbox::workspace::{Survey, Terms};
use scabbard_sandbox::{Content, Mount};
use scabbard_store::{Remembered, State};

use crate::blueprint::Blueprint;
use crate::config::Settings;
use crate::offers::named_ports;
use crate::origin::Origin;
use crate::place::Place;
use crate::secrets::is_secret;
use crate::view::{broker_git_tokens, startup_files};

pub(crate) struct Outermost {
    pub survey: Survey,
    pub authority: Authority,
    pub egress: scabbard_egress::Settings,
    /// The variables that hold a real secret, and their values.
    pub exposed: Vec<(String, String)>,
}

/// A certificate authority that is made while the view is planned, for it takes a tenth of the start.
pub(crate) struct NewAuthority(Option<JoinHandle<Result<Authority, Problem>>>);

/// Says which offers are worth making.
pub(crate) struct Offers<'a> {
    pub remembered: &'a [Remembered],
    pub may_make_new: bool,
}

impl Outermost {
    pub(crate) fn add_to(
        blueprint: &mut Blueprint,
        settings: &mut Settings,
        place: &Place,
        state: &State,
        (offers, authority): (&Offers, NewAuthority),
    ) -> Result<Self, Problem> {
        if let Some(port) = settings.listing.forward.iter().find(|port| settings.publish.contains(port)) {
            let problem = Problem::new(format!("port {port} is both forwarded and published"));
            return Err(problem.hint("--forward is for your server, and --publish for the sandbox's"));
        }
        let origin = Origin::of(place);
        let login = origin.as_ref().and_then(|origin| offer_forge(origin, blueprint, offers));
        let rewrite = origin.as_ref().and_then(|origin| https_for_ssh(origin, blueprint, settings));
        let git_configs = blueprint.view.add_git(&blueprint.logins, rewrite);
        let authority = authority.take()?;
        let roots = blueprint.view.add_authority(authority.certificate());
        blueprint.complete_view(place);

        let mut survey = Survey::take(terms(blueprint, settings, place, state, git_configs))?;
        let view = &mut blueprint.view;
        view.ignore_in_git(survey.masked_untracked());
        view.secrets.note(survey.swaps());
        survey.git_tokens().for_each(|(config, swaps)| broker_git_tokens(&mut view.secrets, config, swaps));
        // A copy that lay on a mount of the real file would drop off when the user saves, and leave that file bare.
        let is_copied =
            |mount: &&mut Mount| survey.unmasked.iter().any(|file| !file.writable && file.path == mount.target());
        for mount in view.mounts.iter_mut().filter(is_copied) {
            *mount = Mount::new(mount.target(), Content::File(Vec::new()));
        }
        view.mounts.append(&mut survey.mounts);
        settings.notices.append(&mut survey.notices);
        if let Some(names) = Some(survey.left_bare().join(", ")).filter(|names| !names.is_empty()) {
            settings.notices.push(format!("not masked, so opening one labels the run `secret`: {names:.300}"));
        }
        if place.repository.is_none() && place.workspace.join(".git").is_file() {
            let notice =
                "the repository that .git names does not point back here, so it is not shown; --write shows it";
            settings.notices.push(notice.into());
        }
        let mut offered = named_ports([&place.workspace, &place.folder]);
        offered.retain(|port, _| !settings.listing.forward.contains(port) && !settings.publish.contains(port));
        let offered = offered.into_iter().map(|(port, source)| (port, forward_offer(port, &source)));
        let egress = scabbard_egress::Settings {
            listing: settings.listing.clone(),
            resolve: settings.resolve.clone(),
            // Without a network of its own, whatever it listens on is reached as it is.
            publish: if blueprint.view.stage.is_none() { settings.publish.clone() } else { Vec::new() },
            offered: offered.filter(|(_, offer)| offers.includes(offer)).collect(),
            forge: origin.map(|origin| (origin.remote, login)),
            roots,
        };
        Ok(Self { survey, authority, egress, exposed: exposed(blueprint, settings) })
    }
}

impl NewAuthority {
    pub(crate) fn begin() -> Self {
        Self(thread::Builder::new().spawn(Authority::new).ok())
    }

    fn take(self) -> Result<Authority, Problem> {
        self.0.and_then(|thread| thread.join().ok()).unwrap_or_else(Authority::new)
    }
}

impl Offers<'_> {
    fn includes(&self, offer: &Offer) -> bool {
        self.remembered
            .iter()
            .rfind(|answer| answer.rules == offer.rules)
            .map_or(self.may_make_new, |answer| !answer.declined)
    }
}

/// The user who has given the forge a credential of their own choice needs no offer.
fn offer_forge(origin: &Origin, blueprint: &mut Blueprint, offers: &Offers) -> Option<Login> {
    let (remote, view) = (&origin.remote, &mut blueprint.view);
    let is_set_up = [&remote.web, &remote.api()].iter().any(|endpoint| view.secrets.broker.guards(endpoint))
        || [FORGE_SECRET, "GITHUB_TOKEN"].iter().any(|name| view.environment.contains_key(*name));
    let login = (!is_set_up && offers.includes(&remote.offer())).then(|| origin.login(view))?;
    blueprint.logins.push((HostPattern::usual(&remote.web), login.placeholder.clone()));
    Some(login)
}

/// The keys for SSH stay outside, so git uses the credential that is brokered instead.
fn https_for_ssh(origin: &Origin, blueprint: &Blueprint, settings: &Settings) -> Option<(String, String)> {
    let ((start, port), web) = (origin.ssh.as_ref()?, &origin.remote.web);
    let has_login = blueprint.logins.iter().any(|(hosts, _)| hosts.matches(web));
    let uses_ssh = settings.listing.names_port(&Endpoint { host: web.host.clone(), port: *port });
    (has_login && !uses_ssh).then(|| (format!("https://{web}/"), start.clone()))
}

fn terms(blueprint: &Blueprint, settings: &Settings, place: &Place, state: &State, git_configs: Vec<PathBuf>) -> Terms {
    let view = &blueprint.view;
    // What cannot be pinned is watched instead.
    let is_bare = view.stage.is_some();
    let outer_settings =
        settings.fixed.iter().filter(|path| is_bare || !path.starts_with(&place.workspace) || path.is_symlink());
    let agent_settings = blueprint.agent.iter().flat_map(|(_, agent)| agent.settings_files());
    Terms {
        workspace: place.workspace.clone(),
        repository: place.repository.clone(),
        writable: view.writable.clone(),
        readable: blueprint.readable.clone(),
        spellings: [settings.read.as_slice(), &settings.write].concat(),
        hide: settings.hide.clone(),
        pinned: settings.fixed.iter().chain(&settings.flow.report).map(|path| trace(path).end).collect(),
        startup_files: startup_files(view.user)
            .into_iter()
            .chain(agent_settings)
            .chain(outer_settings.cloned())
            .collect(),
        git_configs,
        home: view.user.home.clone(),
        state: state.root().into(),
        project_state: state.project(&place.workspace),
        placeholders: blueprint.seed.placeholders.clone(),
        is_bare,
        given: view.environment.values().map(|value| value.to_string_lossy()).collect(),
    }
}

/// The variables that `--env` gives a real secret, by its shape or by their name.
fn exposed(blueprint: &Blueprint, settings: &Settings) -> Vec<(String, String)> {
    let given = settings.variables(blueprint.view.user).into_iter();
    let unchanged = given.filter(|(name, value)| blueprint.view.environment.get(name) == Some(value));
    unchanged
        .map(|(name, value)| (name, value.to_string_lossy().into_owned()))
        .filter(|(name, value)| is_secret(name, value))
        .collect()
}
