//! What a run's settings say, for the commands that measure them. It holds no secret's value.

use std::path::PathBuf;

use scabbard_core::host::HostPattern;
use scabbard_core::listing::Listing;
use scabbard_core::plan::Plan;
use scabbard_core::policy::Layer;
use scabbard_core::tool::Manifest;
use scabbard_sandbox::Limits;
use scabbard_store::Remembered;

use crate::agent::Profile;
use crate::config::{Asking, ServerSettings, Settings};
use crate::place::Place;
use crate::user::User;

#[non_exhaustive]
pub struct Outline {
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub config_folder: PathBuf,
    /// The agent profile that is named, and those that ship.
    pub agent: Option<String>,
    pub known_agents: Vec<String>,
    pub task: Option<String>,
    pub plan: Plan,
    pub autonomy: u8,
    pub observe: bool,
    /// The settings make every ask a refusal.
    pub asks_nobody: bool,
    pub packs: Vec<String>,
    /// Those that no pack brings, and that are not imposed.
    pub rules: Vec<Layer>,
    pub has_imposed_rules: bool,
    /// What labels a run from its start, as a person reads it.
    pub untrusted: Vec<String>,
    pub trusts_task: bool,
    pub listing: Listing,
    pub registries: Vec<HostPattern>,
    pub publish: Vec<u16>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Globs on absolute paths.
    pub hide: Vec<String>,
    /// Globs on the names of the variables that are passed as they are.
    pub pass: Vec<String>,
    pub secrets: Vec<(String, Vec<HostPattern>)>,
    pub limits: Limits,
    pub max_upload: Option<u64>,
    pub no_undo: bool,
    pub file_labels: bool,
    /// Each guardrail, and whether it needs a model or a detector.
    pub guards: Vec<(&'static str, bool)>,
    /// `pin`, `refuse` or `allow`.
    pub unsigned: String,
    pub servers: Vec<Served>,
    pub remembered: Vec<Remembered>,
}

/// A tool server.
#[non_exhaustive]
pub struct Served {
    pub name: String,
    pub manifest: Manifest,
    pub permissions: Option<Vec<String>>,
    /// The host of a remote one.
    pub remote: Option<String>,
}

impl Outline {
    pub(super) fn of(settings: &Settings, user: &User, place: &Place) -> Self {
        let Settings { flow, guarding, .. } = settings;
        let is_a_packs = |layer: &&Layer| flow.packs.iter().any(|pack| layer.name == format!("the {pack} pack"));
        let guards = guarding.guards.iter().map(|guard| (guard.name(), guard.needs_model()));
        Self {
            home: user.home.clone(),
            workspace: place.workspace.clone(),
            config_folder: user.config_folder(),
            agent: settings.agent.clone().filter(|name| name != "none"),
            known_agents: Profile::built_in().map(Into::into).collect(),
            task: flow.task.clone(),
            plan: flow.plan.clone(),
            autonomy: flow.autonomy(),
            observe: flow.observe,
            asks_nobody: flow.ask == Some(Asking::Deny),
            packs: flow.packs.clone(),
            rules: settings.policies.iter().filter(|layer| !is_a_packs(layer) && !layer.imposed).cloned().collect(),
            has_imposed_rules: settings.policies.iter().any(|layer| layer.imposed),
            untrusted: flow.untrusted.clone(),
            trusts_task: flow.trusts_task(),
            listing: settings.listing.clone(),
            registries: Vec::new(),
            publish: settings.publish.clone(),
            read: settings.read.clone(),
            write: settings.write.clone(),
            hide: settings.hide.clone(),
            pass: settings.pass.clone(),
            secrets: settings.secrets.iter().map(|(name, secret)| (name.clone(), secret.hosts.clone())).collect(),
            limits: settings.limits,
            max_upload: settings.max_upload,
            no_undo: settings.no_undo,
            file_labels: settings.file_labels,
            guards: guards.chain(guarding.detector.as_ref().map(|_| ("the detector", true))).collect(),
            unsigned: format!("{:?}", settings.supply.unsigned).to_lowercase(),
            servers: settings.servers.values().map(Served::of).collect(),
            remembered: Vec::new(),
        }
    }
}

impl Served {
    fn of(server: &ServerSettings) -> Self {
        Self {
            name: server.name.clone(),
            manifest: server.manifest.clone(),
            permissions: server.permissions.clone(),
            remote: server.url.as_ref().and_then(|url| url.host_str()).map(Into::into),
        }
    }
}
