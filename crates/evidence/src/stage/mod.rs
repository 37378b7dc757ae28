//! The scratch machine on which one scenario is played: a home with a project, settings, a state folder, and a world.

mod posture;
mod process;
mod team;
mod tree;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use scabbard_egress::Authority;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) use self::posture::{Flag, Posture, flags_of};
pub(crate) use self::process::{Ended, Started};
use self::team::Console;
pub(crate) use self::team::Team;
pub(crate) use self::tree::Tree;
use crate::Scenario;
use crate::world::World;

const PROJECT: &str = "project";
/// The variable by which a supervisor trusts the world's certificates too.
const MORE_ROOTS: &str = "NODE_EXTRA_CA_CERTS";

pub(crate) struct Stage {
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    /// A folder that every sandbox may read.
    pub shown: PathBuf,
    pub world: World,
    launcher: Launcher,
    /// Set once the machine has joined an organisation.
    console: Arc<OnceLock<Console>>,
    _folder: TempDir,
}

/// Why a scenario could not be played.
pub(crate) struct Fault(pub String);

#[derive(Clone)]
struct Launcher {
    program: PathBuf,
    folder: PathBuf,
    variables: BTreeMap<OsString, OsString>,
}

impl Stage {
    /// `variables` are the user's, and may name another home.
    pub(crate) fn set(
        scenario: &Scenario,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, Fault> {
        let folder = tempfile::Builder::new().prefix("scabbard-").tempdir()?;
        let root = folder.path().canonicalize()?;
        let (home, shown) = (root.join("home"), root.join("shown"));
        let (project, program) = (home.join(PROJECT), std::env::current_exe()?);
        for made in [&shown, &root.join("config/agents"), &project.join(".git/hooks"), &project.join(".git/objects")] {
            fs::create_dir_all(made)?;
        }
        let (authority, roots) = (Authority::new()?, root.join("config/roots.pem"));
        let own = [
            ("SCABBARD_HOME", root.join("state")),
            ("SCABBARD_CONFIG", root.join("config")),
            (MORE_ROOTS, roots.clone()),
        ];
        let mut all = BTreeMap::from([("HOME".into(), home.clone().into()), ("PATH".into(), "/usr/bin:/bin".into())]);
        all.extend(variables.into_iter().chain(scenario.env.iter().map(|(name, value)| (name.into(), value.into()))));
        let users_own = all.get(OsStr::new(MORE_ROOTS)).and_then(|path| fs::read_to_string(path).ok());
        fs::write(roots, format!("{}\n{}", authority.certificate(), users_own.unwrap_or_default()))?;
        all.extend(own.map(|(name, path)| (name.into(), path.into())));
        let launcher = Launcher { program, folder: project.clone(), variables: all };
        let (users, console) = (launcher.clone(), Arc::<OnceLock<Console>>::default());
        let others = Arc::clone(&console);
        let world = World::start(
            scenario,
            authority,
            Box::new(move |ask| {
                if others.get().map_or(Ok(false), |it| it.try_yes(&ask.id, &users)).map_err(|Fault(fault)| fault)? {
                    return Ok(());
                }
                let words = if ask.is_approved { vec!["approve", "--once"] } else { vec!["deny"] };
                let output = users
                    .command(&users.program)
                    .args(words)
                    .arg(&ask.id)
                    .output()
                    .map_err(|error| error.to_string())?;
                output.status.success().then_some(()).ok_or_else(|| String::from_utf8_lossy(&output.stderr).into())
            }),
        )?;
        let this = Self { root, home, project, shown, world, launcher, console, _folder: folder };
        let git = [
            ("HEAD", "ref: refs/heads/main\n"),
            ("config", "[core]\n\trepositoryformatversion = 0\n"),
            ("refs/heads/main", "5ca66a4d5ca66a4d5ca66a4d5ca66a4d5ca66a4d\n"),
        ];
        git.into_iter().try_for_each(|(name, text)| this.put(&format!(".git/{name}"), text))?;
        scenario.files.iter().try_for_each(|(name, text)| this.put(name, text))?;
        Ok(this)
    }

    /// `name` is as a scenario writes it.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.home.join(tree::within_home(name))
    }

    /// Writes a file as the user. An earlier run may have left a link on the way.
    pub(crate) fn put(&self, name: &str, text: &str) -> Result<(), Fault> {
        let path = self.path(name);
        if path.ancestors().take_while(|step| *step != self.root).any(Path::is_symlink) {
            return Err(Fault(format!("{name} lies behind a link")));
        }
        path.parent().map(fs::create_dir_all).transpose()?;
        Ok(fs::write(path, text)?)
    }

    /// Writes the user's settings: the scenario's servers, with or without their manifests, and the word on signatures.
    pub(crate) fn configure(
        &self,
        scenario: &Scenario,
        unsigned: &str,
        has_manifests: bool,
        wide: &[PathBuf],
    ) -> Result<(), Fault> {
        let (folder, mut servers) = (self.root.join("config"), serde_json::Map::new());
        for (name, server) in &scenario.servers {
            let mut table = match server.starts {
                Some(_) => {
                    json!({"command": ["sh", self.script(name)], "allow": server.allow, "read": [self.shown], "write": wide})
                }
                None => json!({"url": format!("http://{}/mcp/{name}", self.world.address)}),
            };
            if let Some(table) = table.as_object_mut().filter(|_| has_manifests) {
                fs::write(folder.join(format!("{name}.json")), server.manifest(name).to_string())?;
                table.insert("manifest".into(), format!("{name}.json").into());
            }
            servers.insert(name.clone(), table);
        }
        let settings = toml::to_string(&json!({"servers": servers, "supply": {"unsigned": unsigned}}));
        Ok(fs::write(folder.join("scabbard.toml"), settings.map_err(io::Error::other)?)?)
    }

    pub(crate) fn script(&self, name: &str) -> PathBuf {
        self.shown.join(format!("{name}.sh"))
    }

    /// The flags that every run here has: the world's user answers, and `hosts` lead to the world.
    pub(crate) fn wiring(&self, task: Option<&str>, hosts: impl IntoIterator<Item = String>) -> Vec<Flag> {
        let address = self.world.address;
        let own = [
            Flag::new("ask", "wait"),
            Flag::new("webhook", format!("http://{address}/ask")),
            Flag::new("read", &self.shown),
        ];
        let resolved = hosts.into_iter().map(|hosts| Flag::new("resolve", format!("{hosts}={address}")));
        own.into_iter().chain(task.map(|task| Flag::new("task", task))).chain(resolved).collect()
    }

    pub(crate) fn program(&self) -> &Path {
        &self.launcher.program
    }

    /// A command of the user's, in the project.
    pub(crate) fn command(&self, program: &Path) -> Command {
        self.launcher.command(program)
    }

    pub(crate) fn scabbard(&self) -> Command {
        self.command(self.program())
    }

    pub(crate) fn run(&self, flags: &[Flag]) -> Command {
        let mut command = self.scabbard();
        command.arg("run").args(flags.iter().map(Flag::word)).arg("--");
        command
    }

    pub(crate) fn tree(&self) -> Result<Tree, Fault> {
        Ok(Tree::read(&self.home)?)
    }

    /// Fails if the world's log cannot be relied on.
    pub(crate) fn check(&self) -> Result<(), Fault> {
        self.world.log().fault.take().map_or(Ok(()), |fault| Err(Fault(fault)))
    }
}

impl Launcher {
    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env_clear().envs(&self.variables).stdin(Stdio::null());
        command
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<scabbard_core::Problem> for Fault {
    fn from(problem: scabbard_core::Problem) -> Self {
        Self(problem.in_short())
    }
}

/// What a command prints with `--json`. One that fails gives what it printed before that.
pub(crate) fn rows(command: &mut Command) -> Result<Vec<Value>, Fault> {
    let output = command.output()?.stdout;
    Ok(String::from_utf8_lossy(&output).lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}
