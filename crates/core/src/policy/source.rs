//! Reads a policy file, and says where it is wrong.

use std::str::FromStr;

use cedar_policy as cedar;
use miette::Diagnostic;

use super::{Layer, SCHEMA, failed};
use crate::Problem;

/// Cedar's parser recurses, so deeper input would overflow the stack.
const MAX_NESTING: usize = 32;
const MAX_RULE_SYMBOLS: usize = 200;

pub(super) fn parse(name: &str, text: &str) -> Result<cedar::PolicySet, Problem> {
    if let Some(offset) = too_deep(text) {
        let limit = format!("a rule may nest {MAX_NESTING} deep and hold {MAX_RULE_SYMBOLS} operators");
        return Err(Problem::new(limit).at(name, text, offset).hint("split it, or use a set with `.contains`"));
    }
    cedar::PolicySet::from_str(text).map_err(|error| located(&error, name, text))
}

/// Where a rule grows past the limits, if one does. Strings and comments do not count.
fn too_deep(text: &str) -> Option<usize> {
    let (mut depth, mut symbols) = (0_usize, 0);
    let mut bytes = text.bytes().enumerate().peekable();
    while let Some((offset, byte)) = bytes.next() {
        match (byte, bytes.peek().map(|(_, next)| *next)) {
            (b'"', _) => {
                while let Some((_, inner)) = bytes.next().filter(|(_, inner)| *inner != b'"') {
                    if inner == b'\\' {
                        bytes.next();
                    }
                }
            }
            (b'/', Some(b'/')) => drop(bytes.find(|(_, inner)| matches!(inner, b'\n' | b'\r'))),
            (b'&', Some(b'&')) | (b'|', Some(b'|')) | (b'i', Some(b'f')) | (b'.' | b'+' | b'-' | b'*', _) => {
                symbols += 1
            }
            (b'(' | b'[' | b'{', _) => (depth, symbols) = (depth + 1, symbols + 1),
            (b')' | b']' | b'}', _) => depth = depth.saturating_sub(1),
            (b';', _) => symbols = 0,
            _ => {}
        }
        if depth > MAX_NESTING || symbols > MAX_RULE_SYMBOLS {
            return Some(offset);
        }
    }
    None
}

pub(super) fn validate(rules: &cedar::PolicySet, layer: &Layer) -> Result<(), Problem> {
    if rules.templates().next().is_some() {
        let problem = Problem::new("a rule with a slot (?principal, ?resource) never applies");
        return Err(problem.within(&layer.name).hint("name the host or file in the rule"));
    }
    let (schema, _) = cedar::Schema::from_cedarschema_str(SCHEMA).map_err(failed)?;
    let result = cedar::Validator::new(schema).validate(rules, cedar::ValidationMode::Strict);
    result.validation_errors().next().map_or(Ok(()), |error| Err(located(error, &layer.name, &layer.text)))
}

fn located(error: &dyn Diagnostic, name: &str, text: &str) -> Problem {
    let label = error.labels().and_then(|mut labels| labels.next());
    let advice = error.help().map(|help| help.to_string()).or_else(|| label.as_ref()?.label().map(Into::into));
    Problem::new(error.to_string())
        .at(name, text, label.map_or(0, |label| label.offset()))
        .hint(advice.unwrap_or_else(|| "docs/policy.md lists what a rule can test".into()))
}
