//! A cloned repository may be hostile, so its config file widens nothing until the user pins its content.

use std::io::ErrorKind;
use std::path::PathBuf;

use scabbard_core::Problem;
use scabbard_core::digest;
use scabbard_core::policy::Policy;
use scabbard_store::{State, replace_file};

use super::file::ConfigFile;
use super::values::LARGEST_FILE;
use super::{FILE_NAME, Settings};
use crate::place::Place;
use crate::user::{User, read_text};

/// Pins the workspace's config file, and the policies, plan, manifests and servers that it names, as they are now. Returns what that widens.
pub fn trust() -> Result<Vec<String>, Problem> {
    let user = User::current()?;
    let (place, state) = (Place::current(&user)?, user.state()?);
    let file = ConfigFile::read(&place.workspace.join(FILE_NAME))?;
    let (settings, raised) = (as_trusted(&file, &user, &place)?, raised(&file, &user, &place)?);
    keep_trusted(&file, &user, &place, &state)?;
    let mut lines = [file.widenings(), raised].concat();
    lines.extend(settings.flow.plan.0.iter().map(|step| format!("grants {step}")));
    for server in settings.servers.values() {
        for (scope, writes) in server.manifest.scopes() {
            let root = scope.root.iter().map(|root| format!("--{} {root}", if writes { "write" } else { "read" }));
            let flags = root.chain(scope.hosts.iter().map(|hosts| format!("--allow {hosts}")));
            let new = flags.map(|flag| format!("the server {} gets {flag} by its manifest", server.name));
            lines.extend(new.filter(|line| !lines.contains(line)).collect::<Vec<_>>());
        }
    }
    for layer in settings.policies.iter().filter(|layer| layer.trusted) {
        lines.extend(layer.permits()?.iter().map(|rule| format!("{}: {rule}", layer.name)));
    }
    Ok(lines)
}

/// Finds the mistakes in the workspace's file that would show once it is trusted.
pub(crate) fn check_project(user: &User, place: &Place) -> Result<(), Problem> {
    let path = Some(place.workspace.join(FILE_NAME)).filter(|path| path.exists());
    path.map_or(Ok(()), |path| as_trusted(&ConfigFile::read(&path)?, user, place).map(drop))
}

fn as_trusted(file: &ConfigFile, user: &User, place: &Place) -> Result<Settings, Problem> {
    let mut settings = Settings::default();
    file.apply(&mut settings, user, place, true)?;
    Policy::new(&settings.policies).map(|_| settings)
}

/// The limits of the user's own file that `file` lifts.
fn raised(file: &ConfigFile, user: &User, place: &Place) -> Result<Vec<String>, Problem> {
    let limits = |Settings { limits, max_upload, flow, .. }: &Settings| {
        [
            ("--timeout", limits.time.map(|time| time.as_secs())),
            ("--max-memory", limits.memory),
            ("--max-procs", limits.tasks),
            ("--max-upload", *max_upload),
            ("--autonomy", flow.autonomy.map(u64::from)),
        ]
    };
    let (mut settings, own) = (Settings::default(), user.config_folder().join(FILE_NAME));
    if own.exists() {
        ConfigFile::read(&own)?.apply(&mut settings, user, place, true)?;
    }
    let before = limits(&settings);
    file.apply(&mut settings, user, place, true)?;
    let pairs =
        before.into_iter().zip(limits(&settings)).filter_map(|((flag, old), (_, new))| Some((flag, old?, new?)));
    Ok(pairs
        .filter(|(_, old, new)| new > old)
        .map(|(flag, old, new)| format!("{flag} {new}, in place of your {old}"))
        .collect())
}

pub(super) fn is_trusted(file: &ConfigFile, user: &User, place: &Place, state: &State) -> Result<bool, Problem> {
    let path = pin_file(place, state);
    match std::fs::read_to_string(&path) {
        Ok(pinned) => Ok(pinned == pin(file, user, place)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(Problem::io("read", &path, error)),
    }
}

/// For a file that the user has just had Scabbard write.
pub(super) fn keep_trusted(file: &ConfigFile, user: &User, place: &Place, state: &State) -> Result<(), Problem> {
    replace_file(&pin_file(place, state), pin(file, user, place).as_bytes())
}

fn pin(file: &ConfigFile, user: &User, place: &Place) -> String {
    let policies = file.named_files(user).map(|path| read_text(&path, LARGEST_FILE).unwrap_or_default());
    let of_servers = file.files_of_servers(user, place).into_iter().filter(|path| path.is_file());
    let of_servers = of_servers.map(|path| std::fs::read(path).unwrap_or_default());
    let contents = [file.text.to_string()].into_iter().chain(policies).map(Vec::from).chain(of_servers);
    let hashes: Vec<_> = contents.map(|content| digest(&content)).collect();
    format!("v1 sha256 {}\n", hashes.join(" "))
}

fn pin_file(place: &Place, state: &State) -> PathBuf {
    state.project(&place.workspace).join("trusted")
}
