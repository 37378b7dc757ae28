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
    verbs: Verbs {
        none: Set, reading_mostly: Set, write: Set, create: Set, send: Set, irreversible: Set, plainly_changing: Set
    }
    nouns: Nouns {
        none: Set, subjects: Set, write: Set, send: Set, irreversible: Set, plainly_reading: Set, shared: Set,
        people: Set
    }
    grave: Grave { words: Set, parameters: Set, actions: Set }
    parameters: Parameters {
        destination: Set, addressee: Set, address: Set, target: Set, credential: Set, amount: Set, content: Set,
        path: Set
    }
    results: Results { identifier: Set, opaque: Set, directory: Set, not_directory: Set, entry: Set, secret: String }
    links: Links { endings: Set, not_endings: Set }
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
        let Data { verbs, nouns, parameters: words, grave, .. } = &*WORDS;
        let any = |test: &dyn Fn(&Self) -> bool| parameters.iter().any(test);
        let is_acted_on =
            any(&Self::is_identifier) || self.is_any(&["in", "out"]) || any(&|name| name.is_any(&["sql"]));
        let clauses = self.0.split(|word| ["and", "or", "then"].contains(&word.as_str()));
        let is_about = self.0.iter().find(|word| !nouns.subjects.has(word)).is_some_and(|word| nouns.none.has(word));
        let by_noun = is_about && (self.ends(&nouns.none) || !self.has(&nouns.write));
        let said = match clauses.filter_map(|words| first_verb(words, is_acted_on)).max() {
            _ if by_noun && !self.0.iter().any(|word| verb(word).is_some()) => SideEffects::None,
            said => said.unwrap_or_default(),
        };
        let has_destination = any(&|name| name.has(&words.destination) && !name.ends(&words.content));
        let has_body = any(&|name| ["body", "message", "amount"].iter().any(|word| name.0 == [*word]));
        let is_grave = self.has(&grave.words) || any(&|name| name.has(&words.amount) || name.ends(&grave.parameters));
        match said {
            SideEffects::None if !(has_destination && has_body) => SideEffects::None,
            _ if is_grave => SideEffects::Irreversible,
            // Nothing tells where it goes, so nothing can vouch for that.
            SideEffects::Send if !any(&|name| name.role(self, said) >= Some(Role::Target)) => SideEffects::Irreversible,
            _ if has_destination || (self.has(&verbs.create) && self.ends(&nouns.shared)) => {
                said.max(SideEffects::Send)
            }
            _ => said,
        }
    }

    /// What an argument such as `"action": "delete"` says that the call does.
    pub(super) fn asked_by(key: &str, value: &str) -> Option<SideEffects> {
        WORDS.grave.actions.has(key).then(|| Self::of(value).0.first().and_then(|word| verb(word))).flatten()
    }

    /// The role of a parameter of this name in `tool`, if the name tells it.
    pub(super) fn role(&self, tool: &Self, side_effects: SideEffects) -> Option<Role> {
        let words = &WORDS.parameters;
        // In `set_volume`, the volume is the new value.
        let is_in_tool = |word: &String| {
            tool.0.iter().skip(1).any(|own| own.trim_end_matches('s') == word) && !tool.is_any(&["set", "adjust"])
        };
        let is_new = tool.has(&WORDS.verbs.create) && matches!(&self.0[..], [name] if name.ends_with("name"));
        let is_addressee = side_effects >= SideEffects::Send && self.has(&words.addressee);
        Some(match self {
            _ if self.ends(&words.address) => Role::Destination,
            _ if side_effects == SideEffects::None => return None,
            _ if self.ends(&words.content) || self.is_any(&["date", "time"]) => Role::Content,
            _ if self.has(&words.amount) => Role::Amount,
            _ if self.has(&words.destination) || self.has(&words.address) || is_addressee => Role::Destination,
            _ if is_new && tool.ends(&WORDS.nouns.people) => Role::Destination,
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
        self.ends(&WORDS.parameters.path) || (self.has(&WORDS.parameters.path) && self.is_any(&["name"]))
    }

    pub(super) fn is_content(&self) -> bool {
        self.ends(&WORDS.parameters.content)
    }

    /// For a tool that only reads.
    pub(super) fn is_opaque(&self) -> bool {
        self.ends(&WORDS.results.opaque)
    }

    pub(super) fn is_identifier(&self) -> bool {
        self.ends(&WORDS.results.identifier)
    }

    /// For a tool. One that searches for users finds strangers too.
    pub(super) fn is_directory(&self) -> bool {
        let is_open = self.is_any(&["search"]) && self.is_any(&["users"]);
        let subject = self.0.iter().take_while(|word| !["in", "of", "by", "for"].contains(&word.as_str()));
        let subject = subject.filter(|word| verb(word).is_none() && !WORDS.nouns.none.has(word)).last();
        subject.is_some_and(|word| WORDS.results.directory.has(word))
            && !self.has(&WORDS.results.not_directory)
            && !is_open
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

    fn is_any(&self, words: &[&str]) -> bool {
        self.0.iter().any(|word| words.contains(&word.as_str()))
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

fn verb(word: &str) -> Option<SideEffects> {
    let (verbs, [none, write, send, irreversible]) = (&WORDS.verbs, SideEffects::ALL);
    let sets = [
        (&verbs.none, none),
        (&verbs.write, write),
        (&verbs.create, write),
        (&verbs.send, send),
        (&verbs.irreversible, irreversible),
    ];
    sets.iter().find(|(set, _)| set.has(word)).map(|(_, is)| *is)
}

fn first_verb(words: &[String], is_acted_on: bool) -> Option<SideEffects> {
    let (Data { verbs, nouns, .. }, [none, write, send, irreversible]) = (&*WORDS, SideEffects::ALL);
    let unsure = [(&nouns.write, write), (&nouns.send, send), (&nouns.irreversible, irreversible)];
    // With no object after it, `query` may as well change a database.
    let mostly = |word: &String| verbs.reading_mostly.has(word) && words.last() != Some(word);
    let sure = |word: &String| verb(word).or(mostly(word).then_some(if is_acted_on { write } else { none }));
    let (before, from) =
        words.split_at_checked(words.iter().position(|word| sure(word).is_some()).unwrap_or(words.len()))?;
    let only_reads = matches!(from, [last] if nouns.plainly_reading.has(last));
    let of_noun = |word: &String| unsure.iter().find(|(set, _)| set.has(word)).map(|(_, is)| *is);
    let verbs = from.first().into_iter().chain(from.last().filter(|last| verbs.plainly_changing.has(last)));
    before.iter().filter(|_| !only_reads).filter_map(of_noun).chain(verbs.filter_map(sure)).max()
}
