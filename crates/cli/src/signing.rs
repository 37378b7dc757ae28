//! `scabbard skill sign` and `scabbard skill verify`, and the same under `scabbard mcp`.

use std::path::Path;

use scabbard_core::text::printable;
use scabbard_runtime::Problem;
use scabbard_runtime::signing::{self, Failure, Provenance, Signed, Signer, Trusting};
use serde_json::json;

use crate::NEGATIVE_FINDING;
use crate::arguments::{SignFile, SignSkill, VerifyFile, VerifySkill};
use crate::printer::{self, count};

pub(crate) fn sign_skill(arguments: &SignSkill) -> Result<u8, Problem> {
    Ok(signed(&signing::sign_skill(&arguments.folder, &arguments.signer.key, &arguments.signer.certificate)?))
}

pub(crate) fn sign_file(arguments: &SignFile) -> Result<u8, Problem> {
    let SignFile { file, signer, embed } = arguments;
    Ok(signed(&signing::sign_file(file, &signer.key, &signer.certificate, *embed)?))
}

pub(crate) fn verify_skill(VerifySkill { folder, signer, json }: VerifySkill) -> Result<u8, Problem> {
    match signing::verify_skill(&folder, &Trusting::from(signer).load()?) {
        Ok(skill) => Ok(verified(&folder, &skill.content().digest(), skill.signer(), None, json)),
        Err(failure) => failed(&folder, &failure, json),
    }
}

pub(crate) fn verify_file(VerifyFile { file, bundle, signer, json }: VerifyFile) -> Result<u8, Problem> {
    match signing::verify_file(&file, bundle.as_deref(), &Trusting::from(signer).load()?) {
        Ok(found) => Ok(verified(&file, &found.digest, &found.signer, found.provenance.as_ref(), json)),
        Err(failure) => failed(&file, &failure, json),
    }
}

fn signed(done: &Signed) -> u8 {
    let files = count(done.files as u64, "file");
    printer::notice(&format!("signed {files} with the key {}, in {}", done.key_id, done.path.display()));
    if let Some(stale) = &done.stale {
        printer::notice(&format!("remove {}, which no longer matches and is verified first", stale.display()));
    }
    0
}

fn verified(path: &Path, digest: &str, signer: &Signer, provenance: Option<&Provenance>, json: bool) -> u8 {
    let path = path.to_string_lossy();
    if json {
        printer::json(
            &json!({"path": path, "result": "verified", "digest": digest, "signer": signer, "provenance": provenance}),
        );
    } else {
        printer::data(printable(&format!("{path} is signed by {}", signer.name)));
        provenance.into_iter().for_each(show);
    }
    if let Some(certified) =
        provenance.filter(|all| all.is_contradicted()).and_then(|all| all.certified_repository.as_ref())
    {
        printer::notice(&format!("the provenance names another repository than the one that signed it, {certified}"));
    }
    0
}

fn show(provenance: &Provenance) {
    let Provenance { builder, repository, reference, commit, workflow, .. } = provenance;
    let fields = [
        ("builder", builder),
        ("repository", repository),
        ("ref", reference),
        ("commit", commit),
        ("workflow", workflow),
    ];
    for (name, value) in fields {
        if let Some(value) = value {
            printer::data(format_args!("  {name}: {}", printable(value)));
        }
    }
}

fn failed(path: &Path, failure: &Failure, json: bool) -> Result<u8, Problem> {
    let path = path.to_string_lossy();
    let (result, signer, files) = match failure {
        Failure::BadInput(problem) => return Err(problem.clone()),
        Failure::Unsigned => ("unsigned", None, &[][..]),
        Failure::Untrusted(_) => ("untrusted", None, &[][..]),
        Failure::Differs { signer, files } => ("differs", Some(signer), files.as_slice()),
    };
    if json {
        let files: Vec<_> = files.iter().map(|(path, change)| json!({"path": path, "change": change})).collect();
        printer::json(&json!({"path": path, "result": result, "signer": signer, "files": files}));
    } else {
        let _ = files.iter().all(|(path, change)| printer::data(format_args!("{} {change}", printable(path))));
    }
    printer::problem(&failure.summary().within(path));
    Ok(NEGATIVE_FINDING)
}
