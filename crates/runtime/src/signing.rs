//! `scabbard skill sign` and `scabbard skill verify`, and the same for single files.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use scabbard_core::Problem;
use scabbard_store::files::{Folder, split};
use scabbard_supply::{Bundle, SIGNATURE_FILE, SigningKey, read_artifact, read_text};
pub use scabbard_supply::{Change, Failure, Provenance, Signer, Tree, Trust, Verified, verify_skill};

/// A signature is published with what it signs.
const PUBLIC: u32 = 0o644;

/// Whose signature counts, as files and names.
#[derive(Debug, Clone, Default)]
pub struct Trusting {
    pub key: Option<PathBuf>,
    pub root: Option<PathBuf>,
    pub identity: Option<String>,
    pub issuer: Option<String>,
    pub trusted_root: Option<PathBuf>,
}

pub struct Signed {
    /// The file that holds the signature.
    pub path: PathBuf,
    pub key_id: String,
    pub files: usize,
    /// An older signature that now fails, and that a verification takes first.
    pub stale: Option<PathBuf>,
}

/// A single file that has been verified.
pub struct SignedFile {
    /// The SHA-256 of what was signed.
    pub digest: String,
    pub signer: Signer,
    pub provenance: Option<Provenance>,
}

impl Trusting {
    pub fn load(&self) -> Result<Trust, Problem> {
        let trust = match (&self.key, &self.root, self.identity.as_deref(), &self.issuer) {
            (Some(key), None, None, None) => load(key, Trust::key)?,
            (None, Some(root), identity, None) => load(root, |pem| Trust::root(pem, identity))?,
            (None, None, Some(identity), Some(issuer)) => Trust::keyless(identity, issuer, None)?,
            _ => {
                let hint = "give a key; or a root, with or without an identity; or an identity and its issuer";
                return Err(Problem::new("it is not clear whose signature counts").hint(hint));
            }
        };
        match &self.trusted_root {
            Some(path) => load(path, |json| trust.with_trusted_root(json)),
            None => Ok(trust),
        }
    }
}

pub fn sign_skill(folder: &Path, key: &Path, certificates: &[PathBuf]) -> Result<Signed, Problem> {
    let signing = signing_key(key, certificates)?;
    if key.canonicalize().ok().zip(folder.canonicalize().ok()).is_some_and(|(key, folder)| key.starts_with(folder)) {
        let problem = Problem::new(format!("the private key {} would be published with the skill", key.display()));
        return Err(problem.hint("move it out of the skill's folder"));
    }
    let (bundle, tree) = scabbard_supply::sign_skill(folder, &signing)?;
    let path = folder.join(SIGNATURE_FILE);
    write(&path, &bundle, PUBLIC)?;
    Ok(Signed { path, key_id: signing.id(), files: tree.files().len(), stale: None })
}

/// Writes the bundle beside the file, or with `embed` into it.
pub fn sign_file(file: &Path, key: &Path, certificates: &[PathBuf], embed: bool) -> Result<Signed, Problem> {
    let signing = signing_key(key, certificates)?;
    let (content, beside) = (read_artifact(file)?, Bundle::path_beside(file));
    let in_file = |problem: Problem| problem.within(file.to_string_lossy());
    if !embed {
        write(&beside, &scabbard_supply::sign_file(&content, &signing).map_err(in_file)?, PUBLIC)?;
        return Ok(Signed { path: beside, key_id: signing.id(), files: 1, stale: None });
    }
    let text = scabbard_supply::embed_signature(&content, &signing).map_err(in_file)?;
    let unwritable = |error| Problem::io("write", file, error);
    let mode = file.metadata().map_err(unwritable)?.permissions().mode() & 0o777;
    write(&file.canonicalize().map_err(unwritable)?, &text, mode)?;
    Ok(Signed { path: file.into(), key_id: signing.id(), files: 1, stale: Some(beside).filter(|path| path.exists()) })
}

/// Verifies by the named bundle, or else by the one beside the file, or else by the one in it.
pub fn verify_file(file: &Path, bundle: Option<&Path>, trust: &Trust) -> Result<SignedFile, Failure> {
    let content = read_artifact(file)?;
    let bundle = bundle.map_or_else(|| Bundle::beside(file), |path| Bundle::read(path).map(Some))?;
    let verified = scabbard_supply::verify_manifest(&content, bundle.as_ref(), trust)?;
    Ok(SignedFile {
        digest: scabbard_core::digest(verified.content()),
        signer: verified.signer().clone(),
        provenance: verified.provenance().cloned(),
    })
}

fn signing_key(key: &Path, certificates: &[PathBuf]) -> Result<SigningKey, Problem> {
    certificates
        .iter()
        .try_fold(load(key, SigningKey::parse)?, |key, path| load(path, |pem| key.with_certificates(pem)))
}

fn load<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, Problem>) -> Result<T, Problem> {
    parse(&read_text(path)?).map_err(|problem| problem.within(path.to_string_lossy()))
}

/// Replaces the file at once, and never writes through a link.
fn write(path: &Path, text: &str, mode: u32) -> Result<(), Problem> {
    let write = || {
        let (folder, name) = split(path)?;
        let folder = OwnedFd::from(File::open(Path::new(".").join(folder))?);
        Folder::from(folder).write(name.as_ref(), text.as_bytes(), mode)
    };
    write().map_err(|error| Problem::io("write", path, error))
}
