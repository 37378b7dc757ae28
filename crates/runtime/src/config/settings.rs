//! All that a run's files and flags come to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::host::HostPattern;
use scabbard_core::listing::Listing;
use scabbard_core::policy::Layer;
use scabbard_sandbox::{Kind, Limits};

use super::flow::Flow;
use super::{Guarding, ServerSettings};

#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// As the user spelt them, links and all.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Globs on absolute paths.
    pub hide: Vec<String>,
    /// Those of them that the organisation has set.
    pub imposed_hide: Vec<String>,
    pub listing: Listing,
    pub resolve: Vec<(HostPattern, SocketAddr)>,
    pub publish: Vec<u16>,
    /// Globs on the names of variables to pass as they are.
    pub pass: Vec<String>,
    pub set: Vec<(String, String)>,
    pub secrets: BTreeMap<String, SecretSetting>,
    pub limits: Limits,
    pub max_upload: Option<u64>,
    pub policies: Vec<Layer>,
    pub disabled_secrets: BTreeSet<String>,
    pub agent: Option<String>,
    /// Without it, the stronger one that the machine allows.
    pub kind: Option<Kind>,
    pub quiet: bool,
    pub flow: Flow,
    pub guarding: Guarding,
    pub no_undo: bool,
    pub undo: scabbard_recovery::Limits,
    /// Ordinary files pass on the labels of the run that wrote them.
    pub file_labels: bool,
    /// The files that these settings came from, which no sandbox may change.
    pub fixed: Vec<PathBuf>,
    /// Those of a server's that are its code.
    pub code: Vec<PathBuf>,
    pub notices: Vec<String>,
    pub servers: BTreeMap<String, ServerSettings>,
    /// The groups of Scabbard's own tools that the gateway offers.
    pub own_tools: Vec<String>,
    pub supply: crate::shelf::publishers::Terms,
    /// Set if these are a tool server's. It sees the workspace read-only, unless `write` names it.
    pub server: Option<String>,
    /// The real paths that the run's other sandboxes can write.
    pub others_write: Vec<PathBuf>,
}

#[derive(Clone)]
pub(crate) struct SecretSetting {
    pub hosts: Vec<HostPattern>,
    pub source: Source,
    pub place: scabbard_egress::Place,
    /// Says where the setting stands, for a problem that shows only when the value is fetched.
    pub locate: Arc<dyn Fn(Problem) -> Problem + Send + Sync>,
}

#[derive(Clone)]
pub(crate) enum Source {
    Variable(String),
    File(PathBuf),
    Command(Vec<String>),
}
