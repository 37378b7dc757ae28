//! A tool as a model is told of it, and as a program calls it.

use std::collections::HashSet;

use scabbard_core::tool::{Contract, Manifest, Marking, SideEffects};
use scabbard_interpreter::{Signature, name_in_programs};
use scabbard_model::Schema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const LONGEST_DESCRIPTION: usize = 4000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// JSON Schema, or null where there is none.
    pub input: Value,
    pub output: Value,
    side_effects: SideEffects,
    /// Its own name, if its arguments can make those worse.
    inferred_from: Option<String>,
    marking: Marking,
}

/// A tool within a session.
pub(crate) struct Usable<'a> {
    pub tool: &'a Tool,
    pub signature: Signature,
    schema: Option<Schema>,
}

impl Tool {
    pub fn new(name: &str, contract: &Contract) -> Self {
        let (side_effects, marking) = (contract.side_effects(&Map::new()), contract.marking());
        let inferred_from =
            contract.name().split_once('/').filter(|_| contract.infers_side_effects()).map(|(_, own)| own.into());
        Self { name: name.into(), side_effects, inferred_from, marking, ..Self::default() }
    }
}

impl<'a> Usable<'a> {
    /// Each gets a name of its own that is an identifier.
    pub(crate) fn all(tools: &'a [Tool]) -> Vec<Self> {
        let mut taken = HashSet::new();
        let one = |tool: &'a Tool| {
            let mut name = name_in_programs(&tool.name, true);
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            let properties = tool.input.get("properties").and_then(Value::as_object);
            let required = tool.input.get("required").and_then(Value::as_array).into_iter().flatten();
            let signature = Signature {
                name,
                parameters: properties.into_iter().flat_map(Map::keys).cloned().collect(),
                required: required.filter_map(Value::as_str).map(Into::into).collect(),
                is_open: tool.input.get("additionalProperties").map_or(properties.is_none(), |more| *more != false),
            };
            Self { tool, signature, schema: Schema::new("arguments", tool.input.clone()).ok() }
        };
        tools.iter().map(one).collect()
    }

    pub(crate) fn name(&self) -> &str {
        &self.signature.name
    }

    /// The worst that a call with these arguments does, whatever those that are `open` turn out to be.
    pub(crate) fn side_effects(&self, fixed: &Map<String, Value>, open: &[String]) -> SideEffects {
        let Some(name) = &self.tool.inferred_from else { return self.tool.side_effects };
        let is_open = |name: &&String| !fixed.contains_key(*name) && open.iter().any(|it| it == "*" || it == *name);
        let mut worst = fixed.clone();
        worst.extend(
            self.signature.parameters.iter().chain(open).filter(is_open).map(|name| (name.clone(), "delete".into())),
        );
        self.tool
            .side_effects
            .max(Manifest::bare("").contract("", name, self.tool.input.clone(), None).side_effects(&worst))
    }

    pub(crate) fn marking(&self) -> &Marking {
        &self.tool.marking
    }

    pub(crate) fn describe(&self) -> String {
        let Tool { description, input, output, side_effects, .. } = self.tool;
        let parameters = Vec::from_iter(self.signature.parameters.iter().map(|name| name_in_programs(name, false)));
        let output = if output.is_null() { "not stated: text, or JSON".into() } else { output.to_string() };
        format!(
            "{}({})\n{:.LONGEST_DESCRIPTION$}\nside effects: {}\narguments: {input}\nresult: {output}",
            self.name(),
            parameters.join(", "),
            description.trim(),
            side_effects.name()
        )
    }

    /// The arguments as the tool takes them, or what is wrong with them, in words that quote none.
    pub(crate) fn fit(&self, mut arguments: Map<String, Value>) -> Result<Map<String, Value>, String> {
        let fault = |arguments: &Map<_, _>| self.schema.as_ref()?.fault(&arguments.clone().into());
        if fault(&arguments).is_some() {
            // Models write null for what they mean to leave out.
            arguments.retain(|_, value| !value.is_null());
        }
        if !self.signature.is_open && arguments.keys().any(|name| !self.signature.parameters.contains(name)) {
            return Err(format!("{} takes only ({})", self.name(), self.signature.parameters.join(", ")));
        }
        match fault(&arguments) {
            Some(place) => Err(format!("the arguments of {} break its schema at {place}", self.name())),
            None => Ok(arguments),
        }
    }
}
