//! A plan as users write it: a TOML file, or a line for each step.

use std::collections::BTreeMap;
use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::action::argument;
use scabbard_core::pattern::Pattern;
use scabbard_core::plan::Step;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::values::LARGEST_FILE;
use crate::origin::Origin;
use crate::place::Place;
use crate::toml_error::explain;
use crate::user::read_text;

const VERSION: u32 = 1;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Content {
    version: Option<Spanned<u32>>,
    task: Option<String>,
    grant: Vec<Spanned<String>>,
    #[serde(alias = "steps")]
    step: Vec<Spanned<BTreeMap<String, Value>>>,
}

/// The task that a plan file names, and its steps.
pub(crate) fn read_plan(path: &Path, place: &Place) -> Result<(Option<String>, Vec<Step>), Problem> {
    let unreadable = |error| Problem::io("read", path, error).hint("name a TOML file with a [[step]] for each effect");
    let text = read_text(path, LARGEST_FILE).map_err(unreadable)?;
    let at = |problem: Problem, offset| problem.at(&path.display().to_string(), &text, offset);
    let content: Content =
        toml::from_str(&text).map_err(|error| at(explain(&error), error.span().map_or(0, |s| s.start)))?;
    if let Some(version) = content.version.filter(|version| *version.get_ref() != VERSION) {
        let problem = Problem::new(format!("this Scabbard reads version {VERSION} of the format"));
        return Err(at(problem.hint("upgrade Scabbard"), version.span().start));
    }
    let mut steps = Vec::new();
    for line in &content.grant {
        steps.extend(parse_grant(line.get_ref(), place).map_err(|problem| at(problem, line.span().start))?);
    }
    for table in &content.step {
        steps.push(step(table.get_ref()).map_err(|problem| at(problem, table.span().start))?);
    }
    Ok((content.task, steps))
}

/// One step, or the steps that a name stands for.
pub(crate) fn parse_grant(line: &str, place: &Place) -> Result<Vec<Step>, Problem> {
    let named = line.trim().strip_prefix("pr=");
    if line.trim() != "pr" && named.is_none() {
        return line.parse().map(|step| vec![step]);
    }
    let hint = "add one with `git remote add origin URL`, or name each effect with --grant";
    let missing = || Problem::new("`pr` needs a remote on a forge, and this workspace has none").hint(hint);
    let origin = Origin::of(place).ok_or_else(missing)?;
    origin.confirm(named, place)?;
    origin.pull_request()
}

fn step(table: &BTreeMap<String, Value>) -> Result<Step, Problem> {
    let missing =
        || Problem::new("this step has no `effect`").hint("add one, such as effect = \"POST api.example.com/items\"");
    let effects = texts("effect", table.get("effect").ok_or_else(missing)?)?;
    let mut step = Step::of(effects.iter().map(|effect| effect.parse()).collect::<Result<Vec<Pattern>, _>>()?);
    let mut conditions = Vec::new();
    for (key, value) in table {
        match (key.as_str(), value) {
            ("effect", _) => {}
            ("fields", Value::Table(fields)) => add_fields("", fields, &mut conditions),
            ("query", Value::Table(parameters)) => {
                conditions.extend(parameters.iter().map(|(name, v)| (format!("?{name}"), v)))
            }
            ("name", _) => drop(step.set("as", &texts(key, value)?.concat())?),
            (key, _) if argument::NAMED.contains(&key) => conditions.push((key.into(), value)),
            ("count" | "for" | "renew", _) => drop(step.set(key, &texts(key, value)?.join(" "))?),
            _ => {
                let known = format!(
                    "effect, name, count, for, renew, {}, and the tables fields and query",
                    argument::NAMED.join(", ")
                );
                return Err(Problem::new(format!("unknown key `{key}`")).hint(format!("use {known}")));
            }
        }
    }
    for (name, value) in conditions {
        let globs = texts(&name, value)?;
        step.effects.iter_mut().try_for_each(|effect| effect.require(&name, &globs))?;
    }
    step.checked()
}

/// A key is a JSON Pointer, or one name within the table around it.
fn add_fields<'a>(above: &str, fields: &'a toml::Table, found: &mut Vec<(String, &'a Value)>) {
    for (key, value) in fields {
        let pointer = format!("{above}/{}", key.strip_prefix('/').unwrap_or(key));
        match value {
            Value::Table(inner) => add_fields(&pointer, inner, found),
            _ => found.push((pointer, value)),
        }
    }
}

/// A value, or a list of values of which any will do.
fn texts(key: &str, value: &Value) -> Result<Vec<String>, Problem> {
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Array(_) | Value::Table(_) => None,
        other => Some(other.to_string()),
    };
    let all = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .map(text)
        .collect::<Option<Vec<_>>>();
    all.filter(|all| !all.is_empty())
        .ok_or_else(|| Problem::new(format!("`{key}` has no usable value")).hint("give one value, or a list of them"))
}
