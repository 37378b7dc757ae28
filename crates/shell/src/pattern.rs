//! The patterns that the data files describe commands with. `data/dangers.toml` explains them.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::arguments::{Arguments, Operand};
use crate::glob;
use crate::hole::{self, Kind};

/// Matching costs pattern length times text length, and no subcommand or ref is longer.
const LONGEST_MATCHED: usize = 512;

/// Filed by program.
#[derive(Deserialize, Default)]
#[serde(from = "Vec<String>")]
pub(crate) struct Patterns(BTreeMap<String, Vec<Pattern>>);

#[derive(Clone, Default)]
struct Pattern {
    /// Each with its alternatives.
    operands: Vec<Vec<String>>,
    options: Vec<Vec<String>>,
}

/// Ordered by how many unknown words must be guessed for a match.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    Yes,
    Maybe,
    No,
}

impl Fit {
    fn and(self, other: Self) -> Self {
        if self == Self::Maybe && other == Self::Maybe { Self::No } else { self.max(other) }
    }

    fn of(is_sure: bool, is_possible: bool) -> Self {
        match (is_sure, is_possible) {
            (true, _) => Self::Yes,
            (_, true) => Self::Maybe,
            _ => Self::No,
        }
    }
}

impl From<Vec<String>> for Patterns {
    fn from(texts: Vec<String>) -> Self {
        let mut all = Self::default();
        for text in texts {
            let mut words = text.split_whitespace();
            let programs = words.next().unwrap_or_default();
            let mut pattern = Pattern::default();
            for word in words {
                let list = if word.starts_with('-') { &mut pattern.options } else { &mut pattern.operands };
                list.push(word.split('|').map(str::to_owned).collect());
            }
            for program in programs.split('|') {
                all.0.entry(program.into()).or_default().push(pattern.clone());
            }
        }
        all
    }
}

impl Patterns {
    pub(crate) fn fit(&self, program: &str, arguments: &Arguments) -> bool {
        self.best(program, arguments, &|_| false) == Fit::Yes
    }

    pub(crate) fn best(&self, program: &str, arguments: &Arguments, is_path: &dyn Fn(&Operand) -> bool) -> Fit {
        let patterns = self.0.get(program).into_iter().flatten();
        patterns.map(|pattern| pattern.fit(arguments, is_path)).min().unwrap_or(Fit::No)
    }
}

impl Pattern {
    fn fit(&self, arguments: &Arguments, is_path: &dyn Fn(&Operand) -> bool) -> Fit {
        // With an unknown subcommand, anything may follow.
        let is_open = matches!(arguments.operands.as_slice(), [only] if is_unknown(only))
            && self.operands.first().is_some_and(|first| !is_gap(first));
        let fit = self.options.iter().fold(self.operands_fit(arguments, is_path), |fit, choices| {
            if fit == Fit::No { fit } else { fit.and(option_fit(choices, arguments)) }
        });
        fit.min(Fit::of(false, is_open))
    }

    /// Keeps the best fit for each number of words matched, so the cost is operands times words.
    fn operands_fit(&self, arguments: &Arguments, is_path: &dyn Fn(&Operand) -> bool) -> Fit {
        let words: Vec<_> = self.operands.iter().filter(|word| !is_gap(word)).collect();
        let gap = self.operands.iter().position(|word| is_gap(word));
        let mut fits = vec![Fit::No; words.len()];
        let mut whole = Fit::of(words.is_empty(), false);
        if let Some(first) = fits.first_mut() {
            *first = Fit::Yes;
        }
        for operand in &arguments.operands {
            if whole == Fit::Yes || fits.iter().all(|fit| *fit == Fit::No) {
                break;
            }
            let mut arriving = Fit::No;
            for (at, (fit, choices)) in fits.iter_mut().zip(&words).enumerate() {
                let may_guess = gap != Some(at) && is_unknown(operand);
                let is_sure = *fit != Fit::No && choices.iter().any(|choice| operand_fits(choice, operand, is_path));
                let leaving = fit.and(Fit::of(is_sure, may_guess));
                *fit = arriving.min(if gap == Some(at) || operand.may_be_value { *fit } else { Fit::No });
                arriving = leaving;
            }
            whole = whole.min(arriving);
        }
        whole
    }
}

fn is_gap(choices: &[String]) -> bool {
    matches!(choices, [only] if only == "...")
}

fn is_unknown(operand: &Operand) -> bool {
    !operand.may_be_value && operand.field.text.starts_with(hole::is_wild)
}

fn operand_fits(choice: &str, operand: &Operand, is_path: &dyn Fn(&Operand) -> bool) -> bool {
    match choice {
        "<path>" => is_path(operand),
        "<scabbard>" => operand.field.text.contains(|c| Kind::of(c) == Some(Kind::Guard)),
        _ => text_fits(choice, &operand.field.text),
    }
}

fn text_fits(choice: &str, text: &str) -> bool {
    let text = text.get(..text.floor_char_boundary(LONGEST_MATCHED)).unwrap_or_default();
    if choice.contains(['*', '?']) {
        glob::matches(choice, &text.to_lowercase())
    } else {
        choice.eq_ignore_ascii_case(text)
    }
}

fn option_fit(choices: &[String], arguments: &Arguments) -> Fit {
    let fit = |choice: &String| match choice.split_once('=') {
        _ if choice == "--" => Fit::of(arguments.operands.iter().any(|operand| operand.is_separated), false),
        Some((name, wanted)) => {
            let named = arguments.options.iter().filter(|option| arguments.is(&option.name, name));
            let mut values = named.filter_map(|option| option.value);
            Fit::of(values.clone().any(|it| text_fits(wanted, it)), values.any(|it| it.starts_with(hole::is_wild)))
        }
        None => Fit::of(
            arguments.has(choice),
            arguments.operands.iter().any(|operand| is_unknown(operand) && !operand.is_separated)
                || arguments.options.iter().any(|option| option.name.contains(hole::is_wild)),
        ),
    };
    choices.iter().map(fit).min().unwrap_or(Fit::No)
}
