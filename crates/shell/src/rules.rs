//! Applies the rules of `data/dangers.toml`.

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::arguments::{Arguments, Operand};
use crate::hole::{self, Kind};
use crate::limit::Result;
use crate::pattern::{Fit, Patterns};
use crate::reader::Reader;
use crate::simple::Call;
use crate::words::Words;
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
    #[serde(default)]
    testing: Words,
    #[serde(default)]
    in_folder: bool,
}

impl Rule {
    fn is_for_tests(&self, call: Call) -> bool {
        let holds = |setting: &str| match setting.split_once('=') {
            // rake takes settings as operands too, and those come first.
            Some((name, value)) => match call.fields.iter().rev().find_map(|it| it.text.strip_prefix(name)) {
                Some(given) => given.strip_prefix('=') == Some(value),
                None => call.world.get(name).is_some_and(|it| it.is_exported) && call.world.text(name) == Some(value),
            },
            None => {
                let name = setting.trim_start_matches('!');
                call.world.get(name).is_none() && !call.fields.iter().any(|it| it.text.starts_with(name))
            }
        };
        !self.testing.is_empty() && self.testing.iter().all(holds)
    }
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
                _ if is_dry() || rule.unless.fit(call.name, arguments) || rule.is_for_tests(call) => {}
                _ if rule.in_folder && self.stays_in_scratch(arguments, call)? => {}
                Fit::Yes => drop(command.dangers.insert(rule.danger.0)),
                Fit::Maybe if rule.settled.fit(call.name, arguments) => {}
                Fit::Maybe => command.unresolved = Some("an argument that is not known may make it destructive"),
            }
        }
        Ok(())
    }

    /// An option, a variable or a path may point the command at another checkout than its folder's.
    fn stays_in_scratch(&self, arguments: &Arguments, call: Call) -> Result<bool> {
        let is_pointed = arguments.options.iter().any(|option| option.is_leading && option.name != "-C")
            || arguments.has("-R")
            || arguments.texts().any(|text| text.starts_with('/') || text.contains("..") || !hole::is_known(text));
        Ok(!is_pointed && !call.world.has_exports() && !call.world.is_remote && self.is_scratch(call.world)?)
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
