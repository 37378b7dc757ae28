//! `scabbard.lock`: the hashes of what was admitted, to be committed with the project.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_store::replace_file;
use serde::{Deserialize, Serialize};

use super::revoked::Revoked;
use super::{Item, Kind, Release, Stage};
use crate::toml_error::explain;
use crate::user::{User, read_text};

pub(crate) const FILE_NAME: &str = "scabbard.lock";
const VERSION: u32 = 1;
const HEADING: &str = "# Scabbard writes this file. `scabbard sync` admits what it pins on another machine.\n";
/// In MiB.
const LARGEST: u64 = 4;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lock {
    version: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    skill: Vec<Pin>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    server: Vec<Pin>,
}

/// One version. Of two with the same name, the later was being rolled out.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pin {
    pub name: String,
    pub version: Option<String>,
    pub hash: String,
    pub publisher: Option<String>,
    pub source: Option<String>,
    pub path: Option<String>,
    pub commit: Option<String>,
    /// As `npm:NAME@VERSION` or `pypi:NAME@VERSION`.
    pub package: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub integrity: Vec<String>,
}

impl Lock {
    /// That of a workspace, or the user's own.
    pub(crate) fn path(user: &User, workspace: Option<&Path>) -> PathBuf {
        workspace.map_or_else(|| user.config_folder(), Into::into).join(FILE_NAME)
    }

    pub(crate) fn read(path: &Path) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Start {
            version: u32,
        }
        let text = match read_text(path, LARGEST) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            other => other.map_err(|error| Problem::io("read", path, error))?,
        };
        let name = path.display().to_string();
        let bad = |error: toml::de::Error| {
            let problem = explain(&error).hint("take it from git again, or remove it; an update writes it anew");
            problem.at(&name, &text, error.span().map_or(0, |span| span.start))
        };
        if toml::from_str::<Start>(&text).map_err(bad)?.version != VERSION {
            let problem = Problem::new(format!("this Scabbard reads version {VERSION} of the format"));
            return Err(problem.within(&name).hint("upgrade Scabbard"));
        }
        toml::from_str(&text).map_err(bad)
    }

    pub(crate) fn pins(&self, kind: Kind) -> &[Pin] {
        if kind == Kind::Skill { &self.skill } else { &self.server }
    }

    /// Fails if the lock pins the item only to versions that this machine has not seen.
    pub(crate) fn check(&self, item: &Item) -> Result<(), Problem> {
        let mut pins = self.pins(item.kind).iter().filter(|pin| pin.name == item.name).peekable();
        if pins.peek().is_none() || pins.any(|pin| item.release(&pin.hash).is_some()) {
            return Ok(());
        }
        Err(Problem::new(format!("{FILE_NAME} pins a version that you have not admitted"))
            .hint("`scabbard sync` reviews that one"))
    }

    /// Says so if the lock is behind this machine. It cannot take a run back to an older version by itself.
    pub(crate) fn remark(&self, item: &Item) -> Option<String> {
        let pinned = item.release(&self.pins(item.kind).iter().rfind(|pin| pin.name == item.name)?.hash)?;
        let (title, hint) = (item.title(pinned), "`scabbard sync --downgrade` follows it");
        (pinned.stage == Stage::Retired).then(|| format!("{FILE_NAME} pins {title}, but runs get a later one; {hint}"))
    }

    /// Pins the item's stable version and its candidate, in place of all that was pinned for its name.
    pub(crate) fn write(path: &Path, item: &Item, revoked: &Revoked) -> Result<(), Problem> {
        let mut this = Self { version: VERSION, ..Self::read(path)? };
        let pins = if item.kind == Kind::Skill { &mut this.skill } else { &mut this.server };
        pins.retain(|pin| pin.name != item.name);
        pins.extend(item.good(revoked).take(1).chain(item.candidate(revoked)).map(|it| Pin::of(&item.name, it)));
        pins.sort_by(|a, b| a.name.cmp(&b.name));
        let (is_new, failed) = (!path.exists(), |error: &dyn std::fmt::Display| Problem::io("write", path, error));
        if this.skill.is_empty() && this.server.is_empty() {
            return if is_new { Ok(()) } else { std::fs::remove_file(path).map_err(|error| failed(&error)) };
        }
        let text = toml::to_string(&this).map_err(|error| failed(&error))?;
        replace_file(path, format!("{HEADING}{text}").as_bytes())?;
        let _ = is_new.then(|| std::fs::set_permissions(path, PermissionsExt::from_mode(0o644)));
        Ok(())
    }
}

impl Pin {
    fn of(name: &str, release: &Release) -> Self {
        let source = release.source.clone();
        Self {
            name: name.into(),
            version: release.version.clone(),
            hash: release.hash.clone(),
            publisher: release.signed.as_ref().map(|signed| signed.publisher.clone()),
            path: source.as_ref().and_then(|source| source.path.clone()),
            commit: source.as_ref().and_then(|source| source.commit.clone()),
            source: source.map(|source| source.place),
            package: release.package.as_ref().map(ToString::to_string),
            integrity: release.package.iter().flat_map(|package| package.integrity.clone()).collect(),
        }
    }
}
