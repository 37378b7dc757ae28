//! Agent profiles: the data that says where an agent keeps its state and its keys, and which hosts it needs.

use std::collections::BTreeMap;
use std::path::Path;

use include_dir::{Dir, include_dir};
use scabbard_core::Problem;
use serde::Deserialize;
use serde_json::Value;

use crate::toml_error::explain;
use crate::user::{User, read_text};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/data/agents");
const VERSION: u32 = 1;

/// `docs/agents.md` describes each field.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Profile {
    #[serde(skip)]
    pub name: String,
    version: u32,
    pub(super) hooks: Option<String>,
    pub(super) environment: Vec<String>,
    pub(super) set: BTreeMap<String, String>,
    pub(super) telemetry: Vec<String>,
    pub(super) folders: BTreeMap<String, String>,
    pub(super) moved_by: BTreeMap<String, String>,
    pub(super) shared: Vec<String>,
    pub(super) private: Vec<String>,
    pub(super) code: Vec<String>,
    pub skills: Vec<String>,
    pub(super) copied: Vec<String>,
    pub(super) transcripts: Vec<Transcripts>,
    pub(super) files: BTreeMap<String, SettingsFile>,
    pub(super) endpoint: Vec<Endpoint>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Transcripts {
    pub folder: String,
    pub files: String,
    pub start_holds: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct SettingsFile {
    pub path: String,
    pub query: Option<String>,
    pub back: Vec<String>,
    pub reset: Vec<String>,
    pub by_project: Vec<String>,
    pub omit: Vec<String>,
    pub secrets: Vec<String>,
    pub force: BTreeMap<String, Value>,
    pub fixed: bool,
    pub key_endings: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Endpoint {
    pub url: Option<String>,
    pub url_from: Vec<String>,
    pub paths: Vec<String>,
    pub also: Vec<String>,
    pub keys: Vec<String>,
    pub headers: Vec<String>,
    pub each: Option<String>,
    pub providers: bool,
    pub optional: bool,
    pub sign_in: Option<SignIn>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SignIn {
    pub file: String,
    pub access: String,
    pub refresh: String,
    pub identity: Option<String>,
    pub expires_ms: Option<String>,
    pub renewed_at: Option<String>,
    pub renew_at: Vec<String>,
}

/// An entry of `data/providers.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Provider {
    pub url: String,
    pub variables: Vec<String>,
}

impl Profile {
    /// The profile that `--agent` names, or else the one that is named like the command. `none` stands for no profile.
    pub(crate) fn choose(named: Option<&str>, program: &Path, user: &User) -> Result<Option<Self>, Problem> {
        let name = named.or(program.file_name().and_then(|name| name.to_str())).unwrap_or_default();
        let file = format!("{name}.toml");
        let own = user.config_folder().join("agents").join(&file);
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let (place, text) = match BUILT_IN.get_file(&file).and_then(|file| file.contents_utf8()) {
            _ if plain && own.exists() => {
                (own.display().to_string(), read_text(&own, 4).map_err(|e| Problem::io("read", &own, e))?)
            }
            Some(text) => (file, text.into()),
            None if named.is_none_or(|name| name == "none") => return Ok(None),
            None => {
                let known: Vec<_> = Self::built_in().collect();
                let hint = format!("use one of {}, or `none`, or write {}", known.join(", "), own.display());
                return Err(Problem::new(format!("there is no agent profile `{name}`")).hint(hint));
            }
        };
        let profile: Self = toml::from_str(&text)
            .map_err(|error| explain(&error).at(&place, &text, error.span().map_or(0, |s| s.start)))?;
        if profile.version != VERSION {
            return Err(Problem::new("this profile's version is not known")
                .within(place)
                .hint(format!("start it with `version = {VERSION}`")));
        }
        let hooks = profile.hooks.as_deref().filter(|client| *client != "none").map(scabbard_hooks::Client::named);
        hooks.transpose().map_err(|problem| problem.within(place))?;
        Ok(Some(Self { name: name.into(), ..profile }))
    }

    pub(crate) fn built_in() -> impl Iterator<Item = &'static str> {
        BUILT_IN.files().filter_map(|file| file.path().file_stem()?.to_str())
    }
}

pub(super) fn providers() -> Result<BTreeMap<String, Provider>, Problem> {
    toml::from_str(include_str!("../../data/providers.toml")).map_err(|error| explain(&error))
}
