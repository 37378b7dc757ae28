//! What a program says of one of its tools, and the contract that follows from that and from the run's manifests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use scabbard_core::Problem;
use scabbard_core::tool::{Contract, Manifest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::ServerSettings;

/// What goes before the name of a tool that no manifest declares.
const SERVER: &str = "tools";
const LONGEST_NAME: usize = 128;
const MOST_REMEMBERED: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tool {
    name: Arc<str>,
    /// As JSON.
    declared: Option<Arc<str>>,
    schema: Option<Arc<str>>,
}

/// The manifests of a run.
pub(super) struct Contracts {
    pub manifests: Vec<Manifest>,
    /// They come from inside a sandbox, and so can only add to what is inferred.
    only_narrow: bool,
    known: Mutex<HashMap<Tool, Arc<Contract>>>,
}

impl Tool {
    /// A tool that a manifest of the run declares, or of which all is inferred.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), declared: None, schema: None }
    }

    /// `entry` is what a manifest would say of it. A manifest of the run that has its name counts instead.
    pub fn declared(name: &str, entry: &Value) -> Result<Self, Problem> {
        let this = Self { declared: Some(entry.to_string().into()), ..Self::named(name) };
        this.manifest().map(|_| this)
    }

    /// The JSON Schema of its inputs improves what is inferred.
    #[must_use]
    pub fn with_schema(self, schema: &Value) -> Self {
        Self { schema: Some(schema.to_string().into()), ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn schema(&self) -> Value {
        self.schema.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    fn manifest(&self) -> Result<Manifest, Problem> {
        let place = format!("the declaration of {:.LONGEST_NAME$}", self.name);
        let Ok(Value::Object(mut entry)) = self.declared.as_deref().map_or(Ok(json!({})), serde_json::from_str) else {
            return Err(Problem::new("it is no JSON object").within(place).hint("docs/manifests.md lists its keys"));
        };
        entry.insert("name".into(), json!(self.name));
        let text = format!("{:#}", json!({"server": {"name": SERVER}, "tools": [entry]}));
        Manifest::parse(&place, &text).map_err(|problem| problem.moved_to(&place))
    }
}

impl Contracts {
    /// Each manifest comes with the name of its file. The tools must not pass for those of the servers in `taken`.
    pub(super) fn new(manifests: &[(String, String)], only_narrow: bool, taken: &[&str]) -> Result<Self, Problem> {
        let read = |(file, text): &(String, String)| {
            let mut manifest = Manifest::parse(file, text)?;
            (manifest.server.name, manifest.only_narrows) =
                (ServerSettings::plain_name(&manifest.server.name), only_narrow);
            Ok(manifest)
        };
        let manifests: Vec<Manifest> = manifests.iter().map(read).collect::<Result<_, Problem>>()?;
        let is_used = |name: &&&str| **name == SERVER || manifests.iter().any(|it| it.server.name == **name);
        if let Some(name) = taken.iter().find(is_used) {
            return Err(
                Problem::new(format!("the enclosing run has a server {name} already")).hint("rename one of them")
            );
        }
        Ok(Self { manifests, only_narrow, known: Mutex::default() })
    }

    pub(super) fn of(&self, tool: &Tool) -> Result<Arc<Contract>, Problem> {
        let known = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(contract) = known().get(tool) {
            return Ok(Arc::clone(contract));
        }
        if tool.name.is_empty() || tool.name.len() > LONGEST_NAME {
            return Err(Problem::new(format!("a tool's name has 1 to {LONGEST_NAME} bytes")).hint("rename the tool"));
        }
        let mut own = tool.manifest()?;
        own.only_narrows = self.only_narrow;
        let manifest = self.manifests.iter().find(|manifest| manifest.declares(&tool.name)).unwrap_or(&own);
        let contract = Arc::new(manifest.contract(&manifest.server.name, &tool.name, tool.schema(), None));
        let (mut known, size) =
            (known(), [&tool.declared, &tool.schema].into_iter().flatten().map(|it| it.len()).sum::<usize>());
        if known.len() >= MOST_REMEMBERED {
            known.clear();
        }
        known.extend((size < 64 << 10).then(|| (tool.clone(), Arc::clone(&contract))));
        Ok(contract)
    }
}
