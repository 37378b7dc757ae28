//! Turns a WebAssembly server's settings into the command and the mounts of its runner.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_monitor::Monitor;
use scabbard_sandbox::{Command, Content, Ending, Mount, OWN_FOLDER};
use scabbard_store::State;
use scabbard_wasm::{CERTIFICATES_VARIABLE, Cache, CachePlan, Folder, Limit, Plan, RUNNER_ARGUMENT, fingerprint};

use super::variables::DATA_FOLDER;
use crate::config::{ServerSettings, Settings, WasmSettings};
use crate::user::User;

const FILE: &str = "/run/scabbard/wasm/program";
const ENTRY: &str = "/run/scabbard/wasm/compiled";
const SCRATCH: &str = "/run/scabbard/wasm/scratch";
const PREFIX: &str = "GUEST_";
/// In the state folder.
const CACHE: &str = "compiled";
/// The event of a server that has passed a limit. Its resource is the server and the limit's key.
const STOPPED: &str = "server.stopped";

/// One start of such a server.
pub(crate) struct Runner {
    pub cache: Cache,
    settings: WasmSettings,
    fingerprint: String,
}

impl Runner {
    pub(crate) fn of(server: &ServerSettings, state: &State) -> Result<Option<Self>, Problem> {
        let Some(settings) = server.wasm.clone() else { return Ok(None) };
        let fingerprint = check(&settings)?;
        Ok(Some(Self { cache: Cache::new(state.root().join(CACHE), &fingerprint), settings, fingerprint }))
    }

    /// The variables in `words` and in `sandbox` are filled in.
    pub(crate) fn command(
        &self,
        words: &[OsString],
        sandbox: &Settings,
        folder: Option<&Path>,
        user: &User,
    ) -> Result<Vec<OsString>, Problem> {
        let mut plan = plan(&self.settings, self.fingerprint.clone(), words, sandbox, folder, user);
        let mut given = plan.arguments.iter().chain(sandbox.set.iter().map(|(_, value)| value));
        let data = Folder { path: DATA_FOLDER.into(), name: DATA_FOLDER.into(), writable: true };
        plan.folders.extend(given.any(|text| text.contains(DATA_FOLDER)).then_some(data));
        let cache = Some(CachePlan { entry: ENTRY.into(), scratch: SCRATCH.into() });
        command(&Plan { file: FILE.into(), prefix: PREFIX.into(), cache, ..plan })
    }

    /// Call this when the sandbox is planned. The guest's variables get other names on their way: one such as `LD_PRELOAD`
    /// would let a server's settings run code in the runner, and choose what other servers find in the cache.
    pub(crate) fn finish(&self, mounts: &mut Vec<Mount>, command: &mut Command) {
        let own = command.environment.iter().find(|(name, _)| name == CERTIFICATES_VARIABLE).cloned();
        command
            .environment
            .iter_mut()
            .for_each(|(name, _)| *name = [PREFIX.as_ref(), name.as_os_str()].into_iter().collect());
        command.environment.extend(own);
        let show = |target, source: &Path| Mount::new(target, Content::Host { source: source.into(), writable: false });
        let entry = self.cache.entry().map(|entry| show(ENTRY, entry));
        mounts
            .extend([show(FILE, &self.settings.file), Mount::new(SCRATCH, Content::Scratch)].into_iter().chain(entry));
    }

    /// Fails if the guest was stopped at a limit, and records that.
    pub(super) fn check_ending(&self, ending: Option<&Ending>, name: &str, monitor: &Monitor) -> Result<(), Problem> {
        let Some(Ending::Exited(status)) = ending else { return Ok(()) };
        let Some(limit) = Limit::of_status(*status) else { return Ok(()) };
        monitor.note(STOPPED, &format!("{name}: {}", limit.key()), None);
        monitor.flush();
        Err(limit.explain(&self.settings.limits))
    }
}

/// The command of any server that is a nested run. There is no state folder inside a run, and so no cache.
pub(crate) fn nested_command(server: &mut ServerSettings, user: &User) -> Result<Vec<OsString>, Problem> {
    let words: Vec<_> = server.command.iter().map(Into::into).collect();
    let Some(settings) = &server.wasm else { return Ok(words) };
    let plan = plan(settings, check(settings)?, &words, &server.sandbox, server.folder.as_deref(), user);
    server.sandbox.read.push(settings.file.clone());
    command(&plan)
}

/// Returns the file's fingerprint.
fn check(settings: &WasmSettings) -> Result<String, Problem> {
    if !settings.was_there {
        return Err(Problem::new(format!("{} was not there when the run began", settings.file.display()))
            .hint("build it, and start again"));
    }
    fingerprint(&settings.file)
}

fn plan(
    settings: &WasmSettings,
    fingerprint: String,
    words: &[OsString],
    sandbox: &Settings,
    folder: Option<&Path>,
    user: &User,
) -> Plan {
    let given = sandbox.variables(user).into_iter().map(|(name, _)| name).chain(sandbox.secrets.keys().cloned());
    let granted = sandbox.write.iter().map(|path| (path, true)).chain(sandbox.read.iter().map(|path| (path, false)));
    let folders = granted.flat_map(|(path, writable)| {
        names_of(path, folder).map(move |name| Folder { path: path.clone(), name, writable })
    });
    Plan {
        file: settings.file.clone(),
        fingerprint,
        arguments: words.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        variables: given.collect(),
        prefix: String::new(),
        folders: folders.collect(),
        limits: settings.limits,
        cache: None,
    }
}

/// WASI has no working folder, so what lies in the server's gets its relative name too.
fn names_of(path: &Path, folder: Option<&Path>) -> impl Iterator<Item = String> + use<> {
    let whole: PathBuf = path.components().collect();
    let relative = folder.and_then(|folder| whole.strip_prefix(folder).ok());
    let relative = relative.map(|inner| if inner.as_os_str().is_empty() { ".".into() } else { inner.into() });
    [whole].into_iter().chain(relative).map(|name| name.to_string_lossy().into_owned())
}

fn command(plan: &Plan) -> Result<Vec<OsString>, Problem> {
    let unsayable = |error| Problem::new(format!("its paths cannot be given to WebAssembly: {error}"));
    let program = Path::new(OWN_FOLDER).join("bin/scabbard");
    Ok(vec![program.into(), RUNNER_ARGUMENT.into(), serde_json::to_string(plan).map_err(unsayable)?.into()])
}
