//! The user's own token file of a sign-in. Renewed tokens go here, and nowhere else.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use scabbard_core::Problem;
use scabbard_core::digest;
use scabbard_core::settings::{Change, Format, select};
use scabbard_egress::{TokenStore, Tokens};
use scabbard_store::{State, replace_file};
use serde_json::{Map, Value};

use super::profile::SignIn;
use crate::user::read_or_empty;

pub(super) struct TokenFile {
    path: PathBuf,
    rules: SignIn,
    lock: PathBuf,
}

impl TokenFile {
    pub(super) fn new(path: &Path, rules: &SignIn, state: &State) -> Self {
        let name: String = digest(path.as_os_str().as_encoded_bytes()).chars().take(16).collect();
        Self { path: path.into(), rules: rules.clone(), lock: state.root().join(format!("sign-in-{name}.lock")) }
    }
}

impl TokenStore for TokenFile {
    fn read(&self) -> Tokens {
        let tree = read_or_empty(&self.path).ok().and_then(|text| Format::Json.parse(&text).ok()).unwrap_or_default();
        let at = |key: &str| select(&tree, key).first()?.1.as_str().filter(|token| !token.is_empty()).map(Into::into);
        Tokens {
            access: at(&self.rules.access),
            refresh: at(&self.rules.refresh),
            identity: self.rules.identity.as_deref().and_then(at),
        }
    }

    fn try_lock(&self) -> Option<Box<dyn Send>> {
        match File::create(&self.lock) {
            Ok(file) => {
                (!matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock))).then(|| Box::new(file) as _)
            }
            // Renewing without a turn is better than waiting for ever.
            Err(_) => Some(Box::new(())),
        }
    }

    fn check_writable(&self) -> Result<(), Problem> {
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let probe = tempfile::tempfile_in(path.parent().unwrap_or(&path));
        probe.map(drop).map_err(|error| Problem::io("save new tokens in", &path, error))
    }

    fn save(&self, reply: &Map<String, Value>) -> Result<(), Problem> {
        let now = SystemTime::now();
        let token = |name| reply.get(name).filter(|token| token.is_string()).cloned();
        let lifetime = reply.get("expires_in").and_then(Value::as_u64).map(Duration::from_secs);
        let expires =
            lifetime.and_then(|lifetime| now.checked_add(lifetime)?.duration_since(SystemTime::UNIX_EPOCH).ok());
        let fields = [
            (Some(&self.rules.access), token("access_token")),
            (Some(&self.rules.refresh), token("refresh_token")),
            (self.rules.identity.as_ref(), token("id_token")),
            (
                self.rules.expires_ms.as_ref(),
                expires.and_then(|time| u64::try_from(time.as_millis()).ok()).map(Into::into),
            ),
            (self.rules.renewed_at.as_ref(), Some(humantime::format_rfc3339_seconds(now).to_string().into())),
        ];
        let change = |(key, value): (Option<&String>, Option<Value>)| {
            Some(Change { path: key?.split('/').map(Into::into).collect(), value: Some(value?) })
        };
        let changes: Vec<_> = fields.into_iter().filter_map(change).collect();
        let edited = Format::Json
            .edit(&read_or_empty(&self.path)?, &changes)
            .map_err(|cause| Problem::io("update", &self.path, cause))?;
        replace_file(&self.path, edited.as_bytes())
    }
}
