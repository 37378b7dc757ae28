//! The signature of a skill, in the OpenSSF Model Signing format.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::Path;

use scabbard_core::{Problem, digest};
use serde::Deserialize;
use serde_json::{Value, json};
use sigstore_verify::types::{DsseEnvelope, SignatureContent, Statement};

use crate::bundle::malformed;
use crate::change::Change;
use crate::hashing::{Algorithm, Hashing, Shards};
use crate::scan::{GIT, Scan};
use crate::{Bundle, Failure, SIGNATURE_FILE, SigningKey, Tree, Trust, Verified, statement, tree};

pub(crate) const PREDICATE_TYPE: &str = "https://model_signing/signature/v1.0";
/// Other verifiers pass over these, and then fail if the predicate lists them. An agent reads them like any file, so
/// their hashes go into an annotation of the subject, which is signed too.
const PASSED_OVER: [&str; 3] = [".gitattributes", ".github", ".gitignore"];
const ANNOTATION: &str = "scabbard.resources";

#[derive(Deserialize)]
struct Predicate {
    resources: Vec<Resource>,
    serialization: Serialization,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    #[serde(deserialize_with = "hex_bytes")]
    digest: Vec<u8>,
}

#[derive(Deserialize)]
struct Serialization {
    method: Method,
    hash_type: Algorithm,
    /// A protocol buffer's `Struct` holds every number as a double.
    shard_size: Option<f64>,
    allow_symlinks: bool,
    #[serde(default)]
    ignore_paths: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Method {
    Files,
    Shards,
}

/// The text for the folder's `skill.oms.sig`, and what it covers.
pub fn sign_skill(folder: &Path, key: &SigningKey) -> Result<(String, Tree), Problem> {
    let scan = Scan::faultless(folder)?;
    let has_links = !scan.links.is_empty();
    let tree = Tree::from(scan);
    let (annotated, listed): (Vec<_>, Vec<_>) =
        tree.files().partition(|(path, _)| PASSED_OVER.iter().any(|name| is_within(path, name)));
    if listed.is_empty() {
        return Err(Problem::io("sign", folder, "it has no files").hint("name the folder that holds SKILL.md"));
    }
    let describe = |files: &[(&str, &str)]| {
        Value::from_iter(files.iter().map(|(path, hash)| json!({"name": path, "algorithm": "sha256", "digest": hash})))
    };
    let hashes: Vec<u8> = listed.iter().filter_map(|(_, hash)| hex::decode(hash).ok()).flatten().collect();
    let whole = folder.canonicalize().map_err(|error| Problem::io("read", folder, error))?;
    let name = whole.file_name().map_or("skill".into(), |name| name.to_string_lossy());
    let subject = match annotated.is_empty() {
        true => json!({"name": name, "digest": {"sha256": digest(&hashes)}}),
        false => {
            json!({"name": name, "digest": {"sha256": digest(&hashes)}, "annotations": {ANNOTATION: describe(&annotated)}})
        }
    };
    let ignored: Vec<_> = [GIT].into_iter().chain(PASSED_OVER).chain([SIGNATURE_FILE]).collect();
    let serialization =
        json!({"method": "files", "hash_type": "sha256", "allow_symlinks": has_links, "ignore_paths": ignored});
    let bundle = key.sign_statement(&json!({
        "_type": Statement::TYPE_V1,
        "subject": [subject],
        "predicateType": PREDICATE_TYPE,
        "predicate": {"resources": describe(&listed), "serialization": serialization},
    }))?;
    Ok((format!("{bundle:#}\n"), tree))
}

/// The tree is of the bytes that were read. The folder can change afterwards, so compare any copy with it.
pub fn verify_skill(folder: &Path, trust: &Trust) -> Result<Verified<Tree>, Failure> {
    let bundle = Bundle::of_skill(folder)?.ok_or(Failure::Unsigned)?;
    let SignatureContent::DsseEnvelope(envelope) = &bundle.0.content else {
        return Err(not_for_skills("the signature is of a single file").into());
    };
    let statement = statement::parse(envelope)?;
    let signer = trust.authenticate(&bundle, statement::any_subject(&statement)?.into())?.signer;
    let Predicate { mut resources, serialization } = predicate(&statement)?;
    resources.extend(annotated(envelope)?);
    let hashing = serialization.hashing()?;
    let expected = by_path(&resources, hashing)?;

    let scan = Scan::of(folder, hashing)?;
    let found = scan.files.iter().map(|(path, file)| (path.clone(), file.as_signed.clone())).collect();
    let mut files = tree::compare(&expected, &found);
    for (path, change) in files.iter_mut().filter(|(_, change)| **change == Change::Added) {
        let has_no_shard = hashing.shard_size.is_some() && scan.files.get(path).is_some_and(|file| file.size == 0);
        if has_no_shard || serialization.ignore_paths.iter().any(|ignored| is_within(path, ignored)) {
            *change = Change::Uncovered;
        }
    }
    // An interpreter finds a script's neighbours where the link ends, so the same content does not make it the same.
    if !serialization.allow_symlinks {
        files.extend(scan.links.keys().map(|link| (link.clone(), Change::Link)));
    }
    files.extend(scan.faults.clone());
    match files.is_empty() {
        true => Ok(Verified::new(scan.into(), signer, None)),
        false => Err(Failure::Differs { signer, files: files.into_iter().collect() }),
    }
}

fn predicate(statement: &Statement) -> Result<Predicate, Problem> {
    if statement.predicate_type != PREDICATE_TYPE || statement.type_ != Statement::TYPE_V1 {
        return Err(not_for_skills(&format!("the signature is a statement of the kind {}", statement.predicate_type)));
    }
    let predicate = Predicate::deserialize(&statement.predicate).map_err(unreadable)?;
    let hashes: Vec<u8> = predicate.resources.iter().flat_map(|resource| &resource.digest).copied().collect();
    match statement.subject.as_slice() {
        _ if hashes.is_empty() => Err(unreadable("it is empty")),
        [whole] if whole.digest.sha256.is_some_and(|hash| hash.to_hex() == digest(&hashes)) => Ok(predicate),
        _ => Err(unreadable("it does not agree with the statement's subject")),
    }
}

fn annotated(envelope: &DsseEnvelope) -> Result<Vec<Resource>, Problem> {
    let statement: Value = serde_json::from_slice(envelope.payload.as_bytes()).map_err(unreadable)?;
    let resources = statement.pointer(&format!("/subject/0/annotations/{ANNOTATION}"));
    resources.map_or(Ok(Vec::new()), Vec::deserialize).map_err(unreadable)
}

/// The hash of each file, in the form that a scan gives it.
fn by_path(resources: &[Resource], hashing: Hashing) -> Result<BTreeMap<String, String>, Problem> {
    let mut files: BTreeMap<&str, BTreeMap<(u64, u64), String>> = BTreeMap::new();
    for Resource { name, digest } in resources {
        let (path, range) = match hashing.shard_size {
            Some(_) => shard(name).ok_or_else(|| unreadable(format!("{name} is not the name of a shard")))?,
            None => (name.as_str(), (0, 0)),
        };
        if files.entry(path).or_default().insert(range, hex::encode(digest)).is_some() {
            return Err(unreadable(format!("{name} is there twice")));
        }
    }
    let combine = |parts: BTreeMap<(u64, u64), String>| {
        if hashing.shard_size.is_none() {
            return parts.into_values().collect();
        }
        let mut shards = Shards::default();
        parts.iter().for_each(|((start, end), digest)| shards.add(*start, *end, digest));
        shards.finish()
    };
    let covered = files.into_iter().filter(|(path, _)| !is_within(path, GIT));
    Ok(covered.map(|(path, parts)| (path.into(), combine(parts))).collect())
}

fn shard(name: &str) -> Option<(&str, (u64, u64))> {
    let (rest, end) = name.rsplit_once(':')?;
    let (path, start) = rest.rsplit_once(':')?;
    Some((path, (start.parse().ok()?, end.parse().ok()?)))
}

impl Serialization {
    fn hashing(&self) -> Result<Hashing, Problem> {
        let size = self.shard_size.filter(|size| size.fract() == 0.0).and_then(|size| NonZeroU64::new(size as u64));
        let shard_size = match self.method {
            Method::Files => None,
            Method::Shards => Some(size.ok_or_else(|| unreadable("its shard size is not a positive integer"))?),
        };
        Ok(Hashing { algorithm: self.hash_type, shard_size })
    }
}

fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn hex_bytes<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    hex::decode(String::deserialize(from)?).map_err(serde::de::Error::custom)
}

fn unreadable(cause: impl std::fmt::Display) -> Problem {
    malformed(format!("its list of files cannot be used: {cause}"))
}

fn not_for_skills(reason: &str) -> Problem {
    Problem::new(reason).hint("sign the folder with `scabbard skill sign`, or with model-signing 1.0 or later")
}
