//! What the hook gate gets from checkpoints, the guard's rules and the MCP gateway.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use scabbard_core::Problem;
use scabbard_core::action::Fact;
use scabbard_hooks::Ground;
use scabbard_mcp::{Foresight, OWN_SERVER};
use scabbard_monitor::{Monitor, Permit, Refusal};
use scabbard_sandbox::files::trace;
use scabbard_sandbox::workspace::runs_later;
use serde_json::{Map, Value};

use crate::keeper::Keeper;

const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

pub(crate) struct Site {
    keeper: Keeper,
    foresight: Arc<Foresight>,
    home: PathBuf,
    workspace: PathBuf,
    /// Where a write is ordinary work, and the files and folders where it is not, wherever they lie.
    open: Vec<PathBuf>,
    guarded: Vec<PathBuf>,
}

impl Site {
    pub(crate) fn new(
        keeper: &Keeper,
        foresight: &Arc<Foresight>,
        ground: &Ground,
        open: Vec<PathBuf>,
        guarded: &[PathBuf],
    ) -> Self {
        let (keeper, foresight, guarded) =
            (keeper.clone(), Arc::clone(foresight), guarded.iter().map(|path| trace(path).end).collect());
        Self { keeper, foresight, home: ground.home.clone(), workspace: ground.workspace.clone(), open, guarded }
    }
}

impl scabbard_hooks::Site for Site {
    fn step(&self, cause: Option<&str>) -> Result<(), Problem> {
        self.keeper.step(cause)
    }

    fn facts_of(&self, path: &Path) -> Vec<Fact> {
        let root = self.open.iter().find(|root| path.starts_with(root));
        // A home folder that lies in a temporary one is no scratch space.
        let holds_scratch = |folder: &Path| {
            path.starts_with(folder) && !(self.home.starts_with(folder) && path.starts_with(&self.home))
        };
        let is_temporary = TEMPORARY.iter().map(Path::new).chain([std::env::temp_dir().as_path()]).any(holds_scratch);
        // The name of the root counts, for it may be an agent's own folder.
        let inner = root.and_then(|root| path.strip_prefix(root.parent()?).ok()).unwrap_or(path);
        // A copy into a folder, or a move of it, can replace all that it holds. In the workspace that is everyday work.
        let holds = |guarded: &Path| root.is_some() && guarded.starts_with(path) && !path.starts_with(&self.workspace);
        let is_guarded = self.guarded.iter().any(|guarded| path.starts_with(guarded) || holds(guarded))
            || ((root.is_some() || !is_temporary) && runs_later(inner));
        let facts = [(Fact::Outside, root.is_none() && !is_temporary), (Fact::RunsLater, is_guarded)];
        facts.into_iter().filter_map(|(fact, holds)| holds.then_some(fact)).collect()
    }

    fn foresee<'a>(
        &'a self,
        runs: (&'a Monitor, &'a Arc<Monitor>),
        fits: &'a (dyn Fn(&str) -> bool + Sync),
        arguments: &'a Map<String, Value>,
    ) -> BoxFuture<'a, Option<Result<String, Box<Refusal>>>> {
        Box::pin(self.foresight.decide(runs, fits, arguments))
    }

    fn withdraw(&self, event: &str) -> Option<Permit> {
        self.foresight.withdraw(event)
    }

    fn is_gateway(&self, run: &Monitor, server: &str) -> bool {
        server == OWN_SERVER && self.foresight.serves(run)
    }
}
