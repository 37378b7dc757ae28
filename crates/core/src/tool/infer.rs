//! Guesses from names what no manifest says. `data/tools.toml` has the words.

use std::collections::HashSet;
use std::sync::LazyLock;

use serde::Deserialize;

use super::{Role, SideEffects};

#[expect(clippy::expect_used, reason = "the file is compiled in, and the tests parse it")]
pub(super) static WORDS: LazyLock<Data> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/tools.toml")).expect("tools.toml is valid"));

macro_rules! tables {
    ($($table:ident: $kind:ident { $($key:ident: $value:ty),* })*) => {
        #[derive(Deserialize)]
        pub(super) struct Data { $(pub $table: $kind,)* }
        $(#[derive(Deserialize)] pub(super) struct $kind { $(pub $key: $value,)* })*
    };
}

tables! {
    verbs: Verbs { none: Set, write: Set, create: Set, send: Set, irreversible: Set }
    nouns: Nouns { none: Set, write: Set, send: Set, irreversible: Set, plainly_reading: Set }
    grave: Grave { words: Set }
    parameters: Parameters {
        destination: Set, address: Set, target: Set, credential: Set, amount: Set, content: Set, path: Set
    }
    results: Results { identifier: Set, directory: Set, not_directory: Set, entry: Set, secret: String }
    links: Links { endings: Set }
}

#[derive(Deserialize)]
#[serde(from = "String")]
pub(super) struct Set(HashSet<String>);

/// A name, as its words in lower case.
#[derive(Debug, Clone)]
pub(super) struct Name(Vec<String>);

impl From<String> for Set {
    fn from(words: String) -> Self {
        Self(words.split_whitespace().map(Into::into).collect())
    }
}

impl Set {
    pub(super) fn has(&self, word: &str) -> bool {
        self.0.contains(word)
    }
}

impl Name {
    pub(super) fn of(name: &str) -> Self {
        let mut spaced = String::new();
        for (place, c) in name.char_indices().take(256) {
            let follows_small = name.get(..place).is_some_and(|start| start.ends_with(char::is_lowercase));
            spaced.extend((c.is_uppercase() && follows_small).then_some(' '));
            spaced.push(if c.is_alphabetic() { c } else { ' ' });
        }
        Self(crate::json::fold(&spaced).split_whitespace().map(Into::into).collect())
    }

    /// What a tool of this name does, given the names of its parameters.
    pub(super) fn side_effects(&self, parameters: &[Self]) -> SideEffects {
        let Data { nouns, parameters: words, grave, .. } = &*WORDS;
        let clauses = self.0.split(|word| ["and", "or", "then"].contains(&word.as_str()));
        let said = clauses.filter_map(first_verb).max().or(self.has(&nouns.none).then_some(SideEffects::None));
        let any = |test: &dyn Fn(&Self) -> bool| parameters.iter().any(test);
        let has_destination = any(&|name| name.has(&words.destination) && !name.ends(&words.content));
        let has_body = any(&|name| ["body", "message", "amount"].iter().any(|word| name.0 == [*word]));
        match said.unwrap_or_default() {
            SideEffects::None if !(has_destination && has_body) => SideEffects::None,
            _ if self.has(&grave.words) || any(&|name| name.has(&words.amount)) => SideEffects::Irreversible,
            said if has_destination => said.max(SideEffects::Send),
            said => said,
        }
    }

    /// The role of a parameter of this name in `tool`, if the name tells it.
    pub(super) fn role(&self, tool: &Self, side_effects: SideEffects) -> Option<Role> {
        let words = &WORDS.parameters;
        let is_in_tool = |word: &String| tool.0.iter().skip(1).any(|own| own.trim_end_matches('s') == word);
        let is_new = tool.has(&WORDS.verbs.create) && matches!(&self.0[..], [name] if name.ends_with("name"));
        Some(match self {
            _ if self.ends(&words.address) => Role::Destination,
            _ if side_effects == SideEffects::None => return None,
            _ if self.ends(&words.content) || ["date", "time"].iter().any(|word| self.0.contains(&(*word).into())) => {
                Role::Content
            }
            _ if self.has(&words.amount) => Role::Amount,
            _ if self.has(&words.destination) || self.has(&words.address) => Role::Destination,
            _ if is_new => Role::Content,
            _ if self.ends(&words.target) || self.has(&words.credential) => Role::Target,
            _ if self.0.last().is_some_and(is_in_tool) => Role::Target,
            _ => return None,
        })
    }

    pub(super) fn is_address(&self) -> bool {
        self.has(&WORDS.parameters.address)
    }

    pub(super) fn is_path(&self) -> bool {
        self.ends(&WORDS.parameters.path)
    }

    pub(super) fn is_identifier(&self) -> bool {
        self.ends(&WORDS.results.identifier)
    }

    /// For a tool. One that searches for users finds strangers too.
    pub(super) fn is_directory(&self) -> bool {
        let is_open = ["search", "users"].iter().all(|word| self.0.iter().any(|own| own == word));
        self.has(&WORDS.results.directory) && !self.has(&WORDS.results.not_directory) && !is_open
    }

    pub(super) fn names_an_entry(&self) -> bool {
        self.0.is_empty() || self.ends(&WORDS.results.entry)
    }

    pub(super) fn is_secret(&self) -> bool {
        let spelt = format!(" {} ", self.0.join(" "));
        let ends_in =
            |phrase: &str| [" ", " number ", " no "].iter().any(|end| spelt.ends_with(&format!(" {phrase}{end}")));
        WORDS.results.secret.lines().any(ends_in)
    }

    fn has(&self, words: &Set) -> bool {
        self.0.iter().any(|word| words.has(word))
    }

    fn ends(&self, words: &Set) -> bool {
        self.0.last().is_some_and(|word| words.has(word))
    }
}

/// Whether `text` may have a key for which [`Name::is_secret`] holds.
pub(super) fn may_hold_secret(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    WORDS.results.secret.lines().any(|phrase| phrase.split(' ').all(|word| lower.contains(word)))
}

fn first_verb(words: &[String]) -> Option<SideEffects> {
    let Data { verbs, nouns, .. } = &*WORDS;
    let [none, write, send, irreversible] = SideEffects::ALL;
    let sure = [
        (&verbs.none, none),
        (&verbs.write, write),
        (&verbs.create, write),
        (&verbs.send, send),
        (&verbs.irreversible, irreversible),
    ];
    let unsure = [(&nouns.write, write), (&nouns.send, send), (&nouns.irreversible, irreversible)];
    let find = |sets: &[(&Set, SideEffects)], word: &str| sets.iter().find(|(set, _)| set.has(word)).map(|(_, is)| *is);
    let place = words.iter().position(|word| find(&sure, word).is_some()).unwrap_or(words.len());
    let (before, from) = words.split_at_checked(place)?;
    let only_reads = matches!(from, [last] if nouns.plainly_reading.has(last));
    let nouns = before.iter().filter(|_| !only_reads).filter_map(|word| find(&unsure, word));
    nouns.chain(from.first().and_then(|verb| find(&sure, verb))).max()
}
