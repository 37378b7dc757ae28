//! SLSA build provenance, versions 0.2 and 1.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sigstore_verify::types::Statement;

/// How the signer says that a file was built. Each field may hold any character.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    pub builder: Option<String>,
    pub repository: Option<String>,
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    pub commit: Option<String>,
    pub workflow: Option<String>,
    /// The repository that a keyless certificate was issued to. The authority vouches for this one.
    pub certified_repository: Option<String>,
}

impl Provenance {
    pub(crate) fn of(statement: &Statement, certified_repository: Option<String>) -> Option<Self> {
        let at = |pointer: &str| statement.predicate.pointer(pointer);
        let parameter = |name: &str| text(at("/buildDefinition/externalParameters/workflow"), name);
        let (builder, source, workflow) = match statement.predicate_type.as_str() {
            "https://slsa.dev/provenance/v1" => {
                let inputs = at("/buildDefinition/resolvedDependencies").and_then(Value::as_array);
                // Other repositories among the inputs are tools, and their commits are not the source's.
                let wanted = parameter("/repository");
                let source = inputs.into_iter().flatten().find(|input| {
                    let found = text(Some(input), "/uri").map(|uri| split(&uri).0);
                    wanted.as_ref().map_or(commit(Some(input)).is_some(), |wanted| found == Some(split(wanted).0))
                });
                (text(at("/runDetails"), "/builder/id"), source, parameter("/path"))
            }
            "https://slsa.dev/provenance/v0.2" => {
                let source = at("/invocation/configSource").filter(|source| source.get("uri").is_some());
                (text(at("/builder"), "/id"), source.or(at("/materials/0")), text(source, "/entryPoint"))
            }
            _ => return None,
        };
        let (repository, reference) = text(source, "/uri").map(|uri| split(&uri)).unzip();
        Some(Self {
            builder,
            repository: parameter("/repository").or(repository),
            reference: parameter("/ref").or(reference.flatten()),
            commit: commit(source),
            workflow,
            certified_repository,
        })
    }

    /// Whether the statement names another repository than the certificate does.
    pub fn is_contradicted(&self) -> bool {
        let both = self.repository.as_ref().zip(self.certified_repository.as_ref());
        both.is_some_and(|(stated, certified)| !split(stated).0.eq_ignore_ascii_case(&split(certified).0))
    }
}

fn text(value: Option<&Value>, pointer: &str) -> Option<String> {
    value?.pointer(pointer)?.as_str().map(Into::into)
}

fn commit(source: Option<&Value>) -> Option<String> {
    text(source, "/digest/gitCommit").or_else(|| text(source, "/digest/sha1"))
}

/// `git+https://user@host/name.git@ref` as the repository and the ref.
fn split(uri: &str) -> (String, Option<String>) {
    let uri = uri.strip_prefix("git+").unwrap_or(uri);
    let path = uri.split_once("://").and_then(|(_, rest)| rest.split_once('/')).map_or(uri, |(_, path)| path);
    let reference = path.split_once('@').map(|(_, reference)| reference);
    let repository = reference.and_then(|end| uri.strip_suffix(end)?.strip_suffix('@')).unwrap_or(uri);
    (repository.strip_suffix(".git").unwrap_or(repository).into(), reference.map(Into::into))
}
