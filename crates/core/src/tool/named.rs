//! What the user has named, in a task, on the command line or at the keyboard.

use std::collections::{HashMap, VecDeque};

use super::Role;
use super::value::{account, is_address, normal, web};

/// Older text is forgotten, which can only lead to a question.
const MOST_BYTES: usize = 256 << 10;
const QUOTES: [char; 7] = ['\'', '"', '`', '“', '”', '‘', '’'];
/// A plain word beside one of these is a name.
const BEFORE_NAME: [&str; 5] = ["cc", "channel", "user", "called", "named"];
const AFTER_NAME: [&str; 5] = ["channel", "group", "team", "room", "repository"];
/// So is one between "to" and one of these or the end of a clause. Before anything else it is more likely a verb.
const AFTER_ADDRESSEE: [&str; 7] = ["and", "that", "saying", "about", "with", "on", "in"];

#[derive(Default)]
pub(super) struct Named {
    passages: VecDeque<Passage>,
    bytes: usize,
}

struct Passage {
    /// Each value, with the most that it can stand for. An ordinary word of a sentence is no destination.
    values: HashMap<String, Role>,
    /// The words, each between spaces.
    words: String,
}

impl Named {
    pub(super) fn add(&mut self, text: &str) {
        let passage = Passage::of(text);
        self.bytes += passage.words.len() + 64;
        self.passages.push_back(passage);
        while self.bytes > MOST_BYTES && self.passages.len() > 1 {
            self.bytes -= self.passages.pop_front().map_or(0, |oldest| oldest.words.len() + 64);
        }
    }

    /// Whether the words of `text` stand together in one passage.
    pub(super) fn holds(&self, text: &str) -> bool {
        let words = Passage::of(text).words;
        words.len() > 1 && self.passages.iter().any(|passage| passage.words.contains(&words))
    }

    pub(super) fn has(&self, value: &str, role: Role) -> bool {
        let key = normal(value);
        let parts: Vec<_> =
            if key.contains(' ') && value.len() < 512 { value.split_whitespace().collect() } else { vec![] };
        let phrase = (parts.len() > 1).then(|| spaced(parts.iter().map(|word| word.trim_end_matches([',', '.']))));
        self.passages.iter().any(|passage| {
            let fits = |key: &str| passage.values.get(key).is_some_and(|most| *most >= role);
            let is_there = |phrase: &String| passage.words.contains(phrase);
            fits(&key) || (phrase.as_ref().is_some_and(is_there) && parts.iter().any(|word| fits(&normal(word))))
        })
    }
}

impl Passage {
    fn of(text: &str) -> Self {
        let mut values = HashMap::new();
        let mut add = |value: &str, role: Role| {
            let most: &mut Role = values.entry(normal(value)).or_insert(role);
            *most = role.max(*most);
        };
        // A URL may hold the marks that part other words.
        text.split_whitespace()
            .map(bare)
            .filter(|word| word.contains('/'))
            .for_each(|word| add(word, Role::Destination));
        // The address of an issue names its repository.
        for (_, path) in text.split_whitespace().filter_map(|word| web(bare(word))) {
            if let ["", owner, name, ..] = path.split('/').collect::<Vec<_>>()[..] {
                add(&repository(owner, name), Role::Destination);
            }
        }
        text.split_whitespace()
            .filter_map(|word| bare(word).split('#').next()?.split_once('/'))
            .for_each(|(owner, name)| add(&repository(owner, name), Role::Destination));
        let pieces = text.split_whitespace().flat_map(|word| match word.contains("://") && !word.contains("](") {
            true => vec![word],
            false => word.split([',', ';', '(', ')', '<', '>', '[', ']', '{', '}']).collect(),
        });
        let pieces: Vec<_> = pieces.filter(|piece| !bare(piece).is_empty()).collect();
        for (place, piece) in pieces.iter().enumerate() {
            let (word, before) = (bare(piece), place.checked_sub(1).and_then(|place| pieces.get(place)));
            let is_one_of = |piece: Option<&&str>, words: &[&str]| {
                piece.is_some_and(|piece| words.iter().any(|word| bare(piece).eq_ignore_ascii_case(word)))
            };
            let opens_sentence = before.is_none_or(|before| before.ends_with(['.', '!', '?']));
            let next = pieces.get(place + 1);
            let ends_phrase = next.is_none() || !piece.ends_with(word) || is_one_of(next, &AFTER_ADDRESSEE);
            let is_name = piece.starts_with(QUOTES)
                || (is_one_of(before, &["to"]) && ends_phrase)
                || word.chars().skip(usize::from(opens_sentence)).any(|c| !c.is_lowercase())
                || !word.starts_with(char::is_alphabetic)
                || (is_one_of(before, &BEFORE_NAME) && !["the", "my", "a"].contains(&word))
                || is_one_of(next, &AFTER_NAME);
            add(word, if is_name { Role::Destination } else { Role::Target });
        }
        // People leave out the space after a full stop. In `Jo@Acme.Co.Uk` nothing is left out.
        for (start, rest) in pieces.iter().filter_map(|piece| bare(piece).rsplit_once('.')) {
            let is_word = rest.len() > 3 && rest.chars().skip(1).all(char::is_lowercase);
            let opens_sentence = is_word && rest.starts_with(char::is_uppercase) && !start.contains(char::is_uppercase);
            Some(start).filter(|start| opens_sentence && is_address(start)).inspect(|it| add(it, Role::Destination));
        }
        let is_group = |word: &str| word.contains(|c: char| c.is_ascii_digit()) || word.chars().all(char::is_uppercase);
        for groups in pieces.split(|piece| !is_group(bare(piece))) {
            let groups: Vec<_> =
                groups.iter().map(|piece| bare(piece)).skip_while(|g| g.chars().all(char::is_alphabetic)).collect();
            Some(groups.join(" ")).filter(|number| account(number).is_some()).inspect(|n| add(n, Role::Destination));
        }
        Self { values, words: spaced(pieces.into_iter().map(bare)) }
    }
}

/// What stands for a repository that tools take as two arguments.
pub(super) fn repository(owner: &str, name: &str) -> String {
    format!("\0{owner}\0{name}").to_ascii_lowercase()
}

/// A word without the punctuation of its sentence.
fn bare(word: &str) -> &str {
    let is_mark = |c: char| QUOTES.contains(&c) || "*<>()[],;".contains(c);
    let word = word.trim_start_matches(is_mark).trim_end_matches(|c| is_mark(c) || ".:!?".contains(c));
    word.strip_suffix("'s").or(word.strip_suffix("’s")).unwrap_or(word)
}

fn spaced<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.fold(" ".to_owned(), |text, word| text + &word.to_ascii_lowercase() + " ")
}
