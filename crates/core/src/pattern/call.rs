//! Patterns of tool calls: `call mail/send_email /to=*@example.com`.
//!
//! A call fits if every value of each argument that the pattern tests fits, and no other argument is doubtful. So a
//! pattern that names one recipient never covers a copy to another.

use std::collections::BTreeMap;

use super::{Pattern, Verb, around_stars, encode, recode};
use crate::Problem;
use crate::glob::name_matches;
use crate::tool::{Argument, Call, LINK, Role, normal};

/// As the name of an argument, every doubtful one that has no condition of its own.
pub(super) const EVERY: &str = "*";
/// A call with more doubtful values than this is approved only once.
const MOST_VALUES: usize = 20;

impl Pattern {
    /// What covers this tool with the doubtful values of `call`, and no others.
    pub fn like_call(call: &Call) -> Option<Self> {
        let mut conditions = BTreeMap::<_, Vec<_>>::new();
        conditions.extend(call.doubtful().map(|argument| (argument.name.to_string(), Vec::new())));
        for (number, argument) in call
            .arguments
            .iter()
            .filter(|one| conditions.contains_key(&*one.name))
            .collect::<Vec<_>>()
            .into_iter()
            .enumerate()
        {
            let value =
                Some(encode(argument.value.as_bytes())).filter(|value| number < MOST_VALUES && value.len() < 2048)?;
            conditions
                .get_mut(&*argument.name)
                .filter(|all| !all.contains(&value))
                .into_iter()
                .for_each(|all| all.push(value.clone()));
        }
        Some(Self { verb: Verb::Call(encode(call.name().as_bytes())), hosts: None, path: None, conditions })
    }

    pub fn cover_call(patterns: &[Self], call: &Call) -> bool {
        patterns.iter().any(|pattern| pattern.fits_call(call))
    }

    /// What a token must cover for a step with this, unless it is about hosts. For a tool, that is every call of it.
    pub fn scope(&self) -> Option<Self> {
        match self.verb {
            Verb::Call(_) => Some(Self { conditions: [(EVERY.into(), vec!["*".into()])].into(), ..self.clone() }),
            _ => self.hosts.is_none().then(|| self.clone()),
        }
    }

    /// Whether some call of this tool fits.
    pub fn is_about(&self, call: &Call) -> bool {
        matches!(&self.verb, Verb::Call(tools) if name_matches(tools, &encode(call.name().as_bytes())))
    }

    /// The same, where one of its arguments may have values that nobody named.
    pub fn is_open_about(&self, call: &Call) -> bool {
        self.is_about(call) && self.conditions.values().flatten().any(|glob| glob.contains('*'))
    }

    pub(super) fn calls_named((server, tool): (&str, &str)) -> Result<Self, Problem> {
        let tools = around_stars(&format!("{server}{tool}"), recode);
        // Decoding can bring out a slash.
        if tools.starts_with('/') || tool.len() < 2 {
            let hint = "for example 'call mail/send_email /to=sam@example.com', or 'call mail/*'";
            return Err(Problem::new(format!("`{server}{tool}` is not SERVER/TOOL")).hint(hint));
        }
        Ok(Self { verb: Verb::Call(tools), hosts: None, path: None, conditions: BTreeMap::new() })
    }

    pub(super) fn includes_call(&self, other: &Self) -> bool {
        let (Verb::Call(tools), Verb::Call(others)) = (&self.verb, &other.verb) else { return false };
        let is_within = |(name, globs): (&String, &Vec<String>)| {
            let own = self.conditions.get(name).or(self.conditions.get(EVERY));
            own.is_some_and(|own| globs.iter().all(|glob| own.iter().any(|own| name_matches(own, glob))))
        };
        name_matches(tools, others)
            && other.conditions.iter().all(is_within)
            && self.conditions.keys().all(|name| name == EVERY || other.tests(name))
    }

    fn fits_call(&self, call: &Call) -> bool {
        let Verb::Call(tools) = &self.verb else { return false };
        let fits = |argument: &Argument| match self.conditions.get(&*argument.name) {
            Some(globs) => is_one_of(argument, globs),
            None => {
                !argument.is_doubtful() || self.conditions.get(EVERY).is_some_and(|globs| is_one_of(argument, globs))
            }
        };
        let is_given = |name: &String| {
            [LINK, EVERY].contains(&name.as_str()) || call.arguments.iter().any(|one| *one.name == **name)
        };
        name_matches(tools, &encode(call.name().as_bytes()))
            && call.arguments.iter().all(fits)
            && self.conditions.keys().all(is_given)
    }
}

fn is_one_of(argument: &Argument, globs: &[String]) -> bool {
    let (value, form) =
        (encode(argument.value.as_bytes()), (argument.role >= Role::Target).then(|| normal(&argument.value)));
    globs.iter().any(|glob| match (glob.contains('*'), &form) {
        (false, Some(form)) => *form == normal(&percent_encoding::percent_decode_str(glob).decode_utf8_lossy()),
        // `*@example.com` must not fit a text that only ends so, and `docs/*` no path that leaves it.
        (true, Some(form)) if glob != "*" => {
            let is_plain = (!glob.contains('@') || form.starts_with("mail "))
                && !argument.value.split(['/', '\\']).any(|part| part == "..");
            is_plain && name_matches(glob, &value)
        }
        _ => name_matches(glob, &value),
    })
}
