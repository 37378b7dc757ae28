//! Names that could be taken for another.

use std::sync::LazyLock;

use serde::Deserialize;

/// No registry has longer names, and comparing takes the product of the lengths.
const LONGEST: usize = 512;

#[derive(Deserialize)]
struct Names {
    affixes: Vec<String>,
    generic: Vec<String>,
    well_known: Vec<String>,
}

#[expect(clippy::expect_used, reason = "the file is built in, and the tests read it")]
static NAMES: LazyLock<Names> =
    LazyLock::new(|| toml::from_str(include_str!("../data/names.toml")).expect("names.toml is valid"));

/// The name, among `known` and the well-known ones, that `name` is most easily taken for. One of them is no look-alike.
pub fn look_alike(name: &str, known: &[&str]) -> Option<String> {
    let others = || known.iter().copied().chain(NAMES.well_known.iter().map(String::as_str));
    if name.len() > LONGEST || others().any(|other| other == name) {
        return None;
    }
    let close =
        others().filter(|other| other.len() <= LONGEST).filter_map(|other| Some((distance(name, other)?, other)));
    close.min_by_key(|(distance, _)| *distance).map(|(_, other)| other.into())
}

/// How far apart the two are, if they are close.
fn distance(name: &str, other: &str) -> Option<usize> {
    let (ours, theirs) = (words(name), words(other));
    let look = |text: &str| shape(&words(&shape(text)).concat());
    if theirs.is_empty() {
        return None;
    }
    // A capital I looks like an l only until it is made small.
    if look(name) == look(other) || shape(&ours.concat()) == shape(&theirs.concat()) {
        return Some(0);
    }
    let edits = strsim::osa_distance(&ours.concat(), &theirs.concat())
        .min(strsim::osa_distance(&shape(&ours.concat()), &shape(&theirs.concat())));
    // Short words are a few edits from many others, however much the names have in common around them.
    let differing: usize = theirs.iter().filter(|word| !ours.contains(word)).map(|word| word.chars().count()).sum();
    if edits == 1 && theirs.concat().chars().count() >= 5 || edits == 2 && differing >= 8 {
        return Some(edits);
    }
    let bare: String =
        ours.iter().filter(|word| theirs.contains(word) || !is_affix(word)).map(String::as_str).collect();
    (shape(&bare) == shape(&theirs.concat()) || is_in_another_scope(name, other)).then_some(3)
}

fn is_in_another_scope(name: &str, other: &str) -> bool {
    let last = |name: &str| name.rsplit_once('/').map(|(_, last)| words(last));
    last(name).zip(last(other)).is_some_and(|(ours, theirs)| {
        ours == theirs && ours.len() > 1 && ours.iter().any(|word| !NAMES.generic.contains(word))
    })
}

fn is_affix(word: &String) -> bool {
    NAMES.affixes.contains(word) || word.trim_start_matches('v').parse::<u8>().is_ok()
}

fn words(name: &str) -> Vec<String> {
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// The same for texts that look the same, by Unicode's table of confusable characters. Accents are left out.
fn shape(text: &str) -> String {
    unicode_security::skeleton(text).filter(|c| !matches!(c, '\u{300}'..='\u{36f}')).collect::<String>().to_lowercase()
}
