//! The settings of a server that is WebAssembly.

use std::path::{Path, PathBuf};
use std::time::Duration;

use scabbard_sandbox::files::trace;
use scabbard_wasm::Limits;

use super::ServerSettings;
use crate::place::Place;
use crate::user::User;

#[derive(Clone)]
pub(crate) struct WasmSettings {
    /// Its real path.
    pub file: PathBuf,
    /// A file that appears during a run may be the agent's.
    pub was_there: bool,
    pub limits: Limits,
}

pub(super) fn is_wasm(program: &str) -> bool {
    Path::new(program).extension().is_some_and(|ending| ending == "wasm")
}

impl ServerSettings {
    /// Does for WebAssembly what `place_code` does for a process. A guest loads no other file, so only the one is kept
    /// from the agent, and nothing is added to what it may read.
    pub(super) fn place_wasm(
        &mut self,
        program: &str,
        folder: Option<PathBuf>,
        base: &Path,
        user: &User,
        place: &Place,
    ) {
        let named = user.resolve(program.as_ref(), folder.as_deref().unwrap_or(base));
        let (file, sandbox, usual) = (trace(&named).end, &mut self.sandbox, Limits::default());
        let is_within = |path: &Path, roots: &[PathBuf]| roots.iter().any(|root| path.starts_with(trace(root).end));
        sandbox.read.retain(|path| !is_within(&trace(path).end, &sandbox.write));
        let shown = [&place.roots(), sandbox.read.as_slice(), &sandbox.write].concat();
        self.folder = folder.map(|folder| trace(&folder).end).filter(|folder| is_within(folder, &shown));
        sandbox.fixed.push(named);
        // The limit is the guest's. In the sandbox it would count the compiler too.
        let limits = Limits { memory: sandbox.limits.memory.take().unwrap_or(usual.memory), ..usual };
        self.wasm = Some(WasmSettings { was_there: file.exists(), file, limits });
    }

    /// Returns whether the server is one that has such a limit.
    pub(super) fn limit_time(&mut self, time: Duration) -> bool {
        self.wasm.as_mut().map(|wasm| wasm.limits.time = time).is_some()
    }
}
