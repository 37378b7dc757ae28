//! The effects that the user authorised for a task, and what a change to them amounts to.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::pattern::Pattern;
use crate::{Problem, digest};

pub const MOST_STEPS: usize = 1000;
/// As a number of renewals.
pub const ALWAYS: u32 = u32::MAX;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Plan(pub Vec<Step>);

/// One line of a plan: `EFFECT [| EFFECT…] [count=N] [for=TIME] [renew=N|always] [as=NAME]`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Step {
    pub name: Option<String>,
    /// Any of these counts as the step.
    pub effects: Vec<Pattern>,
    /// How often it may happen in one lifetime.
    pub count: Option<u64>,
    pub lifetime: Option<Duration>,
    /// How often a new lifetime, with a new count, begins as the last one ends.
    pub renewals: u32,
}

impl Plan {
    /// A short hash that events name the plan by.
    pub fn version(&self) -> String {
        let lines: Vec<_> = self.0.iter().map(ToString::to_string).collect();
        digest(lines.join("\n").as_bytes()).chars().take(16).collect()
    }

    /// The number of the step that allows all that `step` does.
    pub fn including(&self, step: &Step) -> Option<usize> {
        self.0.iter().position(|own| own == step).or_else(|| self.0.iter().position(|own| own.includes(step)))
    }

    /// Whether `next` adds no effect, changes no target and raises no count.
    pub fn is_narrowed_by(&self, next: &Self) -> bool {
        next.0.iter().all(|step| self.including(step).is_some())
    }

    /// The change to `next`, a line each: `+` for more than before, `~` for a narrowed step, `-` for one that is gone.
    pub fn difference(&self, next: &Self) -> Vec<String> {
        let mark = |step: &Step| if self.including(step).is_some() { '~' } else { '+' };
        let mut new: Vec<_> = next.0.iter().filter(|step| !self.0.contains(step)).map(|s| (mark(s), s)).collect();
        new.sort_by_key(|(mark, _)| *mark);
        let gone = self.0.iter().filter(|step| !next.0.contains(step)).map(|step| ('-', step));
        new.into_iter().chain(gone).map(|(mark, step)| format!("{mark} {step}")).collect()
    }
}

impl Step {
    pub fn of(effects: Vec<Pattern>) -> Self {
        Self { effects, ..Self::default() }
    }

    pub fn includes(&self, other: &Self) -> bool {
        fn at_most<T: Ord>(own: Option<T>, other: Option<T>) -> bool {
            own.is_none_or(|own| other.is_some_and(|other| other <= own))
        }
        let is_unlimited = self.count.is_none() && self.lifetime.is_none();
        other.effects.iter().all(|effect| self.effects.iter().any(|own| own.includes(effect)))
            && at_most(self.count, other.count)
            && at_most(self.lifetime, other.lifetime)
            && (is_unlimited
                || other.renewals == 0
                || (other.renewals <= self.renewals && other.lifetime == self.lifetime))
    }

    /// Sets `count`, `for`, `renew` or `as`, and says whether `key` is one of them.
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool, Problem> {
        let bad = |what: &str, hint: &str| Problem::new(format!("`{value}` is not {what}")).hint(hint);
        match key {
            "count" => {
                let count = value.parse().ok().filter(|count| *count > 0);
                self.count = Some(count.ok_or_else(|| bad("a count", "give a whole number from 1 up"))?);
            }
            "for" => self.lifetime = Some(parse_duration(value)?),
            "renew" if value == "always" => self.renewals = ALWAYS,
            "renew" => self.renewals = value.parse().map_err(|_| bad("a number of renewals", "give one, or always"))?,
            "as" => {
                let words: Vec<_> = value.split_whitespace().collect();
                let name = Some(words.join("-")).filter(|name| {
                    (1..=64).contains(&name.len())
                        && name.chars().all(|c| {
                            c.is_ascii_alphanumeric()
                                || "-_.".contains(c)
                                || !(c.is_ascii() || crate::text::is_hidden(c))
                        })
                });
                self.name = Some(name.ok_or_else(|| bad("a step's name", "use up to 64 letters, digits and dashes"))?);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Refuses terms that contradict each other.
    pub fn checked(self) -> Result<Self, Problem> {
        if self.renewals > 0 && self.lifetime.is_none() {
            return Err(Problem::new("only a step with a lifetime can be renewed").hint("give it one, such as for=1h"));
        }
        Ok(self)
    }
}

impl FromStr for Step {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let (mut step, mut words) = (Self::default(), Vec::new());
        for word in text.split_whitespace() {
            if !word.split_once('=').map_or(Ok(false), |(key, value)| step.set(key, value))? {
                words.push(word);
            }
        }
        step.effects =
            words.split(|word| *word == "|").map(|words| words.join(" ").parse()).collect::<Result<_, _>>()?;
        step.checked()
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effects: Vec<_> = self.effects.iter().map(ToString::to_string).collect();
        let renewals = if self.renewals == ALWAYS { "always".into() } else { self.renewals.to_string() };
        let terms = [
            self.count.map(|count| format!(" count={count}")),
            self.lifetime.map(|time| format!(" for={}", humantime::format_duration(time).to_string().replace(' ', ""))),
            (self.renewals > 0).then(|| format!(" renew={renewals}")),
            self.name.as_ref().map(|name| format!(" as={name}")),
        ];
        write!(f, "{}{}", effects.join(" | "), terms.into_iter().flatten().collect::<String>())
    }
}

impl TryFrom<String> for Step {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self, Problem> {
        text.parse()
    }
}

impl From<Step> for String {
    fn from(step: Step) -> Self {
        step.to_string()
    }
}

/// Reads a length of time that is not zero. A bare number counts seconds.
pub fn parse_duration(text: &str) -> Result<Duration, Problem> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);
    let parsed = humantime::parse_duration(text).or_else(|_| humantime::parse_duration(&format!("{text}s")));
    let bad = || Problem::new(format!("`{text}` is not a length of time")).hint("for example 90s, 15m or 2h");
    parsed.ok().filter(|time| !time.is_zero()).map(|time| time.min(LONGEST)).ok_or_else(bad)
}
