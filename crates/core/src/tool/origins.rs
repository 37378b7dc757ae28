//! Where the values that a run knows came from. Its size is bounded, and what it forgets only leads to a question.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::named::{Named, repository};
use super::result::Found;
use super::value::{addresses_in, compact, normal};
use super::{Argument, Call, Contract, LINK, Origin, Role, SideEffects};
use crate::action::{Action, Effect, Fact};

/// The values of trusted fields: the latest are kept, from this many to twice as many.
const MOST_VOUCHED: usize = 25_000;
const LONGEST_VALUE: usize = 2048;
/// The text of results, which is kept only to tell a person where a value was seen.
const MOST_TEXT: usize = 1 << 20;
const MOST_TEXTS: usize = 256;
const MOST_SEARCHED: usize = 32;
const LONGEST_PHRASE: usize = 24;
const MOST_SECRETS: usize = 1024;
const MOST_SOURCES: usize = 1024;
/// The arguments that together are what people write as `owner/repo`.
const REPOSITORY: [&str; 2] = ["/owner", "/repo"];
const WRITTEN_WORDS: usize = 1 << 15;

#[derive(Default)]
pub struct Origins {
    named: Named,
    /// People name a file from here, and tools take its whole path.
    workspace: Option<String>,
    vouched: [HashMap<Key, (Role, Arc<str>)>; 2],
    /// The names of tools, so that all the values of one share its name.
    sources: HashSet<Arc<str>>,
    texts: VecDeque<(Arc<str>, String)>,
    secrets: VecDeque<String>,
    /// A Bloom filter of what the run wrote after untrusted input. A trusted field that returns such a value does not
    /// make it good.
    written: Vec<u64>,
    /// By tool, how much of its allowance is used.
    spent: HashMap<String, u64>,
}

type Key = [u8; 16];

impl Origins {
    pub fn in_workspace(workspace: &str) -> Self {
        Self { workspace: Some(format!("{workspace}/")), ..Self::default() }
    }

    /// Takes in words that are the user's own.
    pub fn hear(&mut self, text: &str) {
        self.named.add(text);
    }

    /// Whether the user has said `text`.
    pub fn has_heard(&self, text: &str) -> bool {
        self.named.holds(text)
    }

    pub fn vouches_for_link(&self, link: &str) -> bool {
        let voucher = |form: &str| self.voucher(form, Role::Destination);
        !link.contains('\0') && voucher(link).or_else(|| voucher(&to_open(link))).is_some()
    }

    /// Gives each argument of a call its origin, and the action the facts that follow.
    pub fn trace(&self, action: &mut Action) {
        let Effect::Call(call) = &mut action.effect else { return };
        // A query goes to whoever answers it.
        let is_outgoing = call.is_outgoing() || call.side_effects == SideEffects::None;
        let only = |name: &str| match call.arguments.iter().filter(|one| &*one.name == name).collect::<Vec<_>>()[..] {
            [one] => Some(&one.value),
            _ => None,
        };
        let [owner, name] = REPOSITORY.map(only);
        let is_named = owner.zip(name).map(|(owner, name)| self.named.has(&repository(owner, name), Role::Destination));
        for argument in call.arguments.iter_mut().filter(|argument| argument.role >= Role::Target) {
            if is_named == Some(true) && REPOSITORY.contains(&&*argument.name) {
                argument.origin = Origin::User;
            }
            // A link that is opened just as it was found carries nothing away.
            let is_opened = call.side_effects == SideEffects::None || &*argument.name == LINK;
            let as_link = || self.voucher(&to_open(&argument.value), argument.role).filter(|_| is_opened);
            let in_parts = || argument.is_phrase.then(|| self.voucher_of_parts(&argument.value)).flatten();
            // The forms with a zero byte are this module's own.
            let voucher = (!argument.value.contains('\0'))
                .then(|| self.voucher(&argument.value, argument.role).or_else(as_link).or_else(in_parts));
            // Anybody whom the user mentions can make a repository that is named like another of the user's words.
            let is_mentioned = |origin: &Origin| {
                is_named == Some(false) && *origin == Origin::User && REPOSITORY.first() == Some(&&*argument.name)
            };
            argument.origin =
                voucher.flatten().filter(|origin| !is_mentioned(origin)).unwrap_or(argument.origin.clone());
            action.facts.extend(argument.is_doubtful().then(|| argument.doubt()));
        }
        // A trusted id does not say who can read what it names.
        let is_shared = call.arguments.iter().any(|one| one.role == Role::Target && one.origin != Origin::User);
        if (is_outgoing || is_shared) && !self.secrets.is_empty() {
            let sent = call.arguments.iter().filter(|argument| {
                argument.role < Role::Target || argument.is_doubtful() || argument.origin == Origin::Listed
            });
            let sent: String = sent
                .map(|one| compact(&percent_encoding::percent_decode_str(&one.value).decode_utf8_lossy()))
                .collect();
            action.facts.extend(self.secrets.iter().any(|secret| sent.contains(secret)).then_some(Fact::SecretValue));
            let is_chosen = |one: &Argument| {
                one.role == Role::Destination && &*one.name != LINK && matches!(one.origin, Origin::Field(_))
            };
            let sends_on = call.side_effects > SideEffects::None && call.arguments.iter().any(is_chosen);
            action.facts.extend(sends_on.then_some(Fact::SecretNearby));
        }
    }

    /// Draws a traced call's amount from its allowance. That comes before the verdict, so that two calls at once cannot
    /// share the last of it.
    pub fn spend(&mut self, action: &mut Action) {
        let Effect::Call(call) = &action.effect else { return };
        let is_for_somebody = call.arguments.iter().any(|one| one.role >= Role::Target && &*one.name != LINK);
        if let Some((amount, allowance)) = call.spends.filter(|_| is_for_somebody && call.doubtful().next().is_none()) {
            let spent = self.spent.entry(call.name()).or_default();
            if spent.saturating_add(amount) <= allowance {
                *spent = spent.saturating_add(amount);
                action.facts.insert(Fact::WithinAllowance);
            }
        }
    }

    /// The call with an origin for as many more of its arguments as can be told, for a person to see.
    pub fn explain(&self, call: &Call) -> Call {
        let mut call = call.clone();
        call.arguments.sort_by_key(|argument| (!argument.is_doubtful(), std::cmp::Reverse(argument.role)));
        for argument in call.arguments.iter_mut().filter(|one| one.origin == Origin::Unknown).take(MOST_SEARCHED) {
            let lower = argument.value.trim().to_lowercase();
            let holding = self.texts.iter().filter(|_| lower.len() > 1).find(|(_, text)| text.contains(&lower));
            let voucher = (argument.role < Role::Target).then(|| self.voucher(&argument.value, Role::Target)).flatten();
            argument.origin =
                voucher.or(holding.map(|(tool, _)| Origin::Text(tool.clone()))).unwrap_or(Origin::Unknown);
        }
        call
    }

    /// Notes a call that a run with untrusted input has made.
    pub fn sent(&mut self, call: &Call) {
        let chosen = call.arguments.iter().filter(|argument| argument.role < Role::Target || argument.is_doubtful());
        // A count or an amount is no name, though an id may have the same digits.
        let is_name = |value: &&str| value.len() <= LONGEST_VALUE && (value.len() > 6 || value.parse::<f64>().is_err());
        let values = chosen.filter(|_| call.side_effects > SideEffects::None).map(|one| &*one.value);
        for value in values.flat_map(|value| addresses_in(value).chain([value])).filter(is_name) {
            self.written.resize(WRITTEN_WORDS, 0);
            for (word, bit) in bits(key(value)).chain(bits(key(&to_open(value)))) {
                self.written.get_mut(word).into_iter().for_each(|word| *word |= bit);
            }
        }
    }

    /// Notes a call that a run has made before any untrusted input. What it opened may be opened again, as for its
    /// next page.
    pub fn chose(&mut self, call: &Call) {
        let opened = call.arguments.iter().filter(|one| one.role == Role::Destination);
        for argument in opened.filter(|_| call.side_effects == SideEffects::None) {
            let source = self.source(&call.name());
            self.vouch(&to_open(&argument.value), Role::Destination, &source);
        }
    }

    /// Takes in one text of a result. An error vouches for nothing.
    pub fn learn(&mut self, contract: &Contract, text: &str, is_error: bool) {
        let (labels, source) = (contract.labels(), self.source(&contract.name()));
        contract.read_result(text, is_error, &mut |found, value| match found {
            Found::Vouched(role) => self.vouch(value, role, &source),
            Found::Link => self.vouch(&to_open(value), Role::Destination, &source),
            Found::Secret => self.keep_secret(value),
        });
        if labels.iter().next().is_some() {
            let start = text.get(..text.floor_char_boundary(MOST_TEXT / 4)).unwrap_or_default();
            self.texts.push_back((source, start.to_lowercase()));
        }
        while self.texts.len() > MOST_TEXTS || self.texts.iter().map(|(_, text)| text.len()).sum::<usize>() > MOST_TEXT
        {
            self.texts.pop_front();
        }
    }

    fn voucher(&self, value: &str, role: Role) -> Option<Origin> {
        if value.len() > LONGEST_VALUE {
            return None;
        }
        let inner = self.workspace.as_ref().and_then(|workspace| value.strip_prefix(workspace));
        if self.named.has(value, role) || inner.is_some_and(|inner| self.named.has(inner, role)) {
            return Some(Origin::User);
        }
        let key = key(value);
        let (_, tool) = self.vouched.iter().filter_map(|values| values.get(&key)).find(|(most, _)| *most >= role)?;
        Some(Origin::Field(Arc::clone(tool)))
    }

    /// If `phrase` is made of the user's words and of whole trusted values, the origin of the last such value.
    fn voucher_of_parts(&self, phrase: &str) -> Option<Origin> {
        let words = Vec::from_iter(phrase.split_whitespace().take(LONGEST_PHRASE + 1));
        // What vouches for the first so many words.
        let mut starts = vec![Some(Origin::User)];
        for end in (1..=words.len()).take(LONGEST_PHRASE) {
            let extend = |(start, before): (usize, &Option<Origin>)| {
                let (before, part) = (before.as_ref()?, words.get(start..end)?.join(" "));
                let own = self.voucher(part.strip_suffix([',', ':', '.']).unwrap_or(&part), Role::Target)?;
                Some(if own == Origin::User { before.clone() } else { own })
            };
            starts.push(starts.iter().enumerate().find_map(extend));
        }
        starts.get(words.len())?.clone()
    }

    fn vouch(&mut self, value: &str, role: Role, source: &Arc<str>) {
        let Some(key) = Some(value).filter(|value| value.len() <= LONGEST_VALUE).map(key) else { return };
        if bits(key).all(|(word, bit)| self.written.get(word).is_some_and(|word| word & bit != 0)) {
            return;
        }
        let [newer, older] = &mut self.vouched;
        if newer.len() >= MOST_VOUCHED {
            std::mem::swap(newer, older);
            newer.clear();
        }
        if newer.get(&key).is_none_or(|(most, _)| *most < role) {
            newer.insert(key, (role, Arc::clone(source)));
        }
    }

    fn source(&mut self, name: &str) -> Arc<str> {
        if let Some(known) = self.sources.get(name) {
            return Arc::clone(known);
        }
        if self.sources.len() >= MOST_SOURCES {
            self.sources.clear();
        }
        let new = Arc::from(name);
        self.sources.insert(Arc::clone(&new));
        new
    }

    fn keep_secret(&mut self, value: &str) {
        let value = compact(value);
        // Shorter ones turn up by chance.
        if (6..=LONGEST_VALUE).contains(&value.len()) && !self.secrets.contains(&value) {
            // The earliest stay, so that a flood of made-up ones cannot push them all out.
            if self.secrets.len() >= MOST_SECRETS {
                self.secrets.remove(MOST_SECRETS / 2);
            }
            self.secrets.push_back(value);
        }
    }
}

/// What stands for a link that may be opened and quoted.
fn to_open(link: &str) -> String {
    format!("\0{}", normal(link))
}

fn key(value: &str) -> Key {
    blake3::hash(normal(value).as_bytes()).as_bytes().first_chunk().copied().unwrap_or_default()
}

fn bits(key: Key) -> impl Iterator<Item = (usize, u64)> {
    let whole = u128::from_le_bytes(key);
    (0..4).map(move |part| (whole >> (32 * part)) as u32 as usize).map(|n| ((n >> 6) % WRITTEN_WORDS, 1 << (n & 63)))
}
