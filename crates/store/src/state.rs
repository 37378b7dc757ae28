use std::fs::{self, DirBuilder};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ed25519_dalek::SigningKey;
use scabbard_core::Problem;
use scabbard_core::digest;

/// The state folder, which no sandbox can see. `docs/ledger.md` describes its layout.
#[derive(Debug, Clone)]
pub struct State {
    root: PathBuf,
}

impl State {
    /// Opens the folder, and makes it if it is missing.
    pub fn open(root: &Path) -> Result<Self, Problem> {
        let hint = "set SCABBARD_HOME to a folder that you own";
        make_folder(root).map_err(|problem| problem.hint(hint))?;
        let failed = |error| Problem::io("use", root, error).hint(hint);
        let root = root.canonicalize().map_err(failed)?;
        if fs::metadata(&root).map_err(failed)?.permissions().mode() & 0o077 != 0 {
            fs::set_permissions(&root, fs::Permissions::from_mode(0o700)).map_err(failed)?;
        }
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder for what belongs to one workspace. It may not exist yet.
    pub fn project(&self, workspace: &Path) -> PathBuf {
        let name: String = digest(workspace.as_os_str().as_bytes()).chars().take(24).collect();
        self.root.join("projects/v1").join(name)
    }

    /// The folder for the changes that a run was not allowed to keep. It may not exist yet.
    pub fn held(&self, run: &str) -> PathBuf {
        self.root.join("held").join(run)
    }

    /// The folder of the control sockets, one for each outermost run that is going.
    pub fn live(&self) -> Result<PathBuf, Problem> {
        self.folder("live")
    }

    /// One of the state folder's own folders, which is made if it is missing.
    pub fn folder(&self, name: &str) -> Result<PathBuf, Problem> {
        let folder = self.root.join(name);
        make_folder(&folder).map(|()| folder)
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.root.join("ledger.db")
    }

    pub(crate) fn heads(&self) -> PathBuf {
        self.root.join("heads")
    }

    pub(crate) fn key_file(&self) -> PathBuf {
        self.root.join("ledger.key")
    }

    /// The key that signs heads, if there is one yet.
    pub(crate) fn key(&self) -> Result<Option<SigningKey>, Problem> {
        let path = self.key_file();
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|error| Problem::io("read", &path, error))?,
        };
        let bytes = text.trim().strip_prefix("v1 ed25519 ").and_then(|key| hex::decode(key).ok()?.try_into().ok());
        let damaged = || Problem::io("read", &path, "it is not a key").hint("restore it from a backup");
        Ok(Some(SigningKey::from_bytes(&bytes.ok_or_else(damaged)?)))
    }

    pub(crate) fn key_or_new(&self) -> Result<SigningKey, Problem> {
        let path = self.key_file();
        // Asked before the key is read, because a first run makes the key before its head.
        let has_runs = !path.exists() && fs::read_dir(self.heads()).is_ok_and(|mut heads| heads.next().is_some());
        if let Some(key) = self.key()? {
            return Ok(key);
        }
        if has_runs {
            let hint = "restore it from a backup, or move ledger.db and heads aside to start a new ledger";
            return Err(Problem::new(format!("the ledger's key {} is missing", path.display())).hint(hint));
        }
        let failed = |error| Problem::io("write", &path, error);
        let mut file = tempfile::NamedTempFile::new_in(&self.root).map_err(failed)?;
        writeln!(file, "v1 ed25519 {}", hex::encode(random::<32>()?)).map_err(failed)?;
        file.as_file().sync_all().map_err(failed)?;
        // Of several first runs at once, one wins and all read its key.
        match file.persist_noclobber(&path) {
            Err(error) if error.error.kind() != ErrorKind::AlreadyExists => Err(failed(error.error)),
            _ => self.key()?.ok_or_else(|| Problem::io("read", &path, "it vanished")),
        }
    }
}

pub fn random<const N: usize>() -> Result<[u8; N], Problem> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Problem::new(format!("cannot get random bytes: {error}")))?;
    Ok(bytes)
}

/// Replaces a file of the user's in one step, through any link, and keeps its mode. A new file is private.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<(), Problem> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let folder = path.parent().unwrap_or(&path);
    make_folder(folder)?;
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content)?;
        if let Ok(old) = fs::metadata(&path) {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.as_file().sync_data()?;
        file.persist(&path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error| Problem::io("write", &path, error))
}

pub(crate) fn make_folder(path: &Path) -> Result<(), Problem> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| Problem::io("create", path, error))
}
