//! Resolves and installs a package of npm or PyPI. The package manager works in a sandbox that has the user's registries,
//! and no project, host or secret.

use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_core::text::shell_word;
use scabbard_mcp::{Reach, Way};
use scabbard_sandbox::files::Folder;
use serde_json::Value;
use tokio::io::AsyncReadExt;

use crate::config::{Asking, Files, ServerSettings, Settings};
use crate::course::{Alone, Parts};
use crate::launch::Launch;
use crate::place::Place;
use crate::shelf::package::{PACKAGE_FOLDER, Package, Registry, Request, is_name, normal};
use crate::supply::Supply;

const LARGEST_LOCK: u64 = 64 << 20;
const LARGEST_OUTPUT: u64 = 16 << 20;
const DONE: &str = "scabbard: done";
const NPM: &str = "npm --cache \"${TMPDIR:-/tmp}/npm\" --no-audit --no-fund --no-update-notifier --loglevel error";
const UV: &str = "uv --quiet --no-cache";

impl Supply {
    /// Finds the version that `request` stands for today, and leaves the list of all that it needs in `folder`.
    pub(super) fn resolve(&self, request: &Request, folder: &Path) -> Result<Package, Problem> {
        let (specs, name) = (words(&request.specs), &request.name);
        let (version, integrity) = match request.registry {
            Registry::Npm => {
                let install = format!("{NPM} install --package-lock-only --ignore-scripts --save-exact -- {specs}");
                self.confined(&format!("echo '{{}}' > package.json; {install}"), request, folder)?;
                let lock: Value = serde_json::from_str(&read(folder, "package-lock.json")?).unwrap_or_default();
                let entry = lock.get("packages").and_then(|all| all.get(format!("node_modules/{name}")));
                let field = |key| Some(entry?.get(key)?.as_str()?.to_owned());
                (field("version"), Vec::from_iter(field("integrity")))
            }
            Registry::Pypi => {
                let python = request.python.as_ref().map(|it| format!("--python {it}")).unwrap_or_default();
                let compile =
                    format!("{UV} pip compile --generate-hashes --no-header --no-annotate -o requirements.txt -");
                self.confined(
                    &format!("{UV} venv --relocatable {python} .venv; printf '%s\\n' {specs} | {compile}"),
                    request,
                    folder,
                )?;
                requirement(&read(folder, "requirements.txt")?, name).unwrap_or_default()
            }
        };
        let is_plain = |text: &String| text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.!:/=_".contains(c));
        let version = version.filter(|it| is_plain(it) && !integrity.is_empty() && integrity.iter().all(is_plain));
        let unpinned = || Problem::new(format!("the registry gives no version and hash for {name}"));
        let version = version.ok_or_else(unpinned)?;
        Ok(Package { request: request.clone(), name: name.clone(), version, integrity, program: String::new() })
    }

    /// Installs what was resolved, which the package manager checks against the hashes. Returns the folders of the
    /// package's own files.
    pub(super) fn install(&self, package: &mut Package, folder: &Path) -> Result<Vec<PathBuf>, Problem> {
        let (request, name) = (&package.request, &package.name);
        let (bin, programs, own) = match request.registry {
            Registry::Npm => {
                self.confined(&format!("{NPM} ci"), request, folder)?;
                let own = format!("node_modules/{name}");
                let about: Value =
                    serde_json::from_str(&read(folder, &format!("{own}/package.json"))?).unwrap_or_default();
                let programs = match about.get("bin") {
                    Some(Value::Object(all)) if all.values().all(|it| Some(it) == all.values().next()) => {
                        all.keys().take(1).cloned().collect()
                    }
                    _ => Vec::new(),
                };
                ("node_modules/.bin", programs, vec![own.into()])
            }
            Registry::Pypi => {
                let install = format!("{UV} pip install --require-hashes --compile-bytecode -r requirements.txt");
                self.confined(&install, request, folder)?;
                (".venv/bin", Vec::new(), own_files(folder, name))
            }
        };
        let usual = name.rsplit('/').next().unwrap_or_default();
        let names = match &request.program {
            Some(program) => vec![program.clone()],
            None => programs.into_iter().chain([usual.into(), usual.replace('-', "_")]).collect(),
        };
        let mut paths = names.iter().filter(|it| is_name(it)).map(|program| format!("{bin}/{program}"));
        let missing = || {
            let flag = if request.registry == Registry::Npm { "--package" } else { "--from" };
            Problem::new(format!("{name} has no program {}", names.first().map_or("", String::as_str)))
                .hint(format!("name its program, after {flag} {name}"))
        };
        package.program = paths.find(|path| folder.join(path).symlink_metadata().is_ok()).ok_or_else(missing)?;
        let host = Folder::host().map_err(|error| Problem::io("read", folder, error))?;
        // An install script may have left a link, which must not be followed out here.
        Ok(own
            .iter()
            .map(|path| folder.join(path))
            .filter(|path| !path.is_symlink() && host.status(path).is_ok())
            .collect())
    }

    fn confined(&self, script: &str, request: &Request, folder: &Path) -> Result<(), Problem> {
        let (place, line) = (Place::empty(&self.user)?, format!("the installation of {}", request.name));
        let mut server = ServerSettings::named("installer")?;
        let script = format!("exec 2>&1 </dev/null; set -e; cd {PACKAGE_FOLDER}; {script}; echo '{DONE}'");
        server.command = vec!["sh".into(), "-c".into(), script.replace("${", "$${")];
        server.supply.files = Some(Files::Installing(folder.into()));
        server.sandbox.resolve.clone_from(&self.settings.resolve);
        let (settings, mut output) =
            (Settings { no_undo: true, kind: self.settings.kind, ..Settings::default() }, Vec::new());
        let (user, state, asking) = (&self.user, &self.state, Asking::Deny);
        let summary = Alone { settings: &settings, user, place: &place, state, line, asking, agent: None }.run(
            |_| {},
            async |Parts { toolbox, .. }| {
                let launch = Launch { server, launches: toolbox.launches(), using: None };
                if let (Way::Process { output: said, life: _life, .. }, _) = launch.open().await? {
                    let _ = said.take(LARGEST_OUTPUT).read_to_end(&mut output).await;
                }
                Ok(())
            },
        )?;
        let output = String::from_utf8_lossy(&output);
        if output.lines().any(|line| line == DONE) {
            return Ok(());
        }
        let last = Vec::from_iter(output.lines().map(str::trim).filter(|line| !line.is_empty()).take(4)).join(" | ");
        let hint = match summary.refusals.groups.first() {
            Some((refusal, _)) => {
                format!("{} was blocked; only the registries of your own settings are open", refusal.target)
            }
            None => "check its name, and that the launcher is on your PATH".into(),
        };
        Err(Problem::new(format!("cannot install {}: {last:.600}", request.name)).hint(hint))
    }
}

fn words(all: &[String]) -> String {
    Vec::from_iter(all.iter().map(|word| shell_word(word))).join(" ")
}

/// The sandbox has written the folder, so no link in it is followed.
fn read(folder: &Path, name: &str) -> Result<String, Problem> {
    let bytes = Folder::host().and_then(|host| host.read(&folder.join(name), LARGEST_LOCK));
    bytes.map(|bytes| String::from_utf8_lossy(&bytes).into()).map_err(|error| Problem::io("read", name.as_ref(), error))
}

/// The version and the hashes of one package, from a list of requirements.
fn requirement(list: &str, name: &str) -> Option<(Option<String>, Vec<String>)> {
    list.replace("\\\n", " ").lines().find_map(|line| {
        let (own, version) = line.split_whitespace().next()?.split_once("==")?;
        let hashes = line.split_whitespace().filter_map(|word| word.strip_prefix("--hash=")).map(String::from);
        (normal(own.split('[').next()?) == name).then(|| (Some(version.into()), hashes.collect()))
    })
}

/// The modules and packages that a Python distribution has installed, by its record.
fn own_files(folder: &Path, name: &str) -> Vec<PathBuf> {
    let list = |inner: &Path| {
        let entries = Folder::host().and_then(|host| host.list(&folder.join(inner))).unwrap_or_default();
        Vec::from_iter(entries.into_iter().map(|(entry, _)| inner.join(entry)))
    };
    let sites = list(".venv/lib".as_ref()).into_iter().map(|python| python.join("site-packages"));
    let is_its = |path: &PathBuf| {
        let stem = path.file_name().and_then(|it| it.to_str()?.strip_suffix(".dist-info")?.rsplit_once('-'));
        stem.is_some_and(|(own, _)| normal(own) == name)
    };
    let mut own = Vec::new();
    for info in sites.flat_map(|site| list(&site)).filter(is_its) {
        let record = read(folder, &info.join("RECORD").to_string_lossy()).unwrap_or_default();
        let tops = record.lines().filter_map(|line| line.split([',', '/']).next());
        own.extend(tops.filter(|top| !top.is_empty() && !top.starts_with('.')).map(|top| info.with_file_name(top)));
        own.retain(|path| *path != info && !path.ends_with("__pycache__"));
    }
    own.sort();
    own.dedup();
    own
}
