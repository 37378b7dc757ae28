//! Applies the rules of `data/dangers.toml`.

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::arguments::{Arguments, Operand};
use crate::facts::Words;
use crate::hole::Kind;
use crate::limit::Result;
use crate::pattern::{Fit, Patterns};
use crate::reader::Reader;
use crate::simple::Call;
use crate::{Command, DANGERS};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    danger: Danger,
    when: Patterns,
    #[serde(default)]
    unless: Patterns,
    #[serde(default)]
    settled: Patterns,
    #[serde(default)]
    dry: Words,
}

struct Danger(&'static str);

impl<'de> Deserialize<'de> for Danger {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        let name = String::deserialize(from)?;
        let known = DANGERS.into_iter().find(|known| *known == name);
        known.map(Self).ok_or_else(|| D::Error::unknown_variant(&name, &DANGERS))
    }
}

impl Reader<'_> {
    pub(crate) fn apply_rules(&self, arguments: &Arguments, call: Call, command: &mut Command) -> Result<()> {
        self.budget.text(arguments.options.len() * 64)?;
        command.fetches |= self.facts.outputs.fetches.fit(call.name, arguments);
        let ends_in_help = call.fields.last().is_some_and(|last| last.text == "-h")
            && arguments.options.last().is_some_and(|last| last.name == "-h" && last.value.is_none())
            && !arguments.operands.iter().any(|operand| operand.is_separated);
        if ends_in_help || arguments.is_rehearsal() {
            return Ok(());
        }
        for rule in &self.facts.rules {
            let fit = rule.when.best(call.name, arguments, &|operand| self.is_path(operand, call).unwrap_or(true));
            let is_dry = || arguments.has_any(&rule.dry) && !arguments.cancels_dry_run();
            match fit {
                Fit::No => {}
                _ if is_dry() || rule.unless.fit(call.name, arguments) => {}
                Fit::Yes => drop(command.dangers.insert(rule.danger.0)),
                Fit::Maybe if rule.settled.fit(call.name, arguments) => {}
                Fit::Maybe => command.unresolved = Some("an argument that is not known may make it destructive"),
            }
        }
        Ok(())
    }

    /// Whether git would take an operand for a path. A branch of the same name comes first.
    fn is_path(&self, operand: &Operand, call: Call) -> Result<bool> {
        let text = operand.field.text.as_str();
        let is_listed = text.contains(|c| matches!(Kind::of(c), Some(Kind::Path | Kind::Found)));
        if is_listed || text.starts_with(['.', ':']) || text.contains('*') {
            return Ok(true);
        }
        let Some(path) = self.paths(operand.field, call.world)?.pop() else { return Ok(false) };
        let branch = self.place.around.workspace.join(format!(".git/refs/heads/{text}"));
        Ok(self.place.exists(&path)? && (text.ends_with('/') || !self.place.exists(&branch)?))
    }
}
