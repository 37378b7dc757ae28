//! Takes secrets out of a text.

use scabbard_core::secret::{self, SecretKind};

use crate::chunks::pieces;
use crate::fields::Field;
use crate::splice;

const MARK: &str = "[secret]";
/// The search for named values looks back along its line, so a hostile one is given in parts.
const LONGEST_PART: usize = 4096;
/// An agent needs these back, and they open nothing.
const CURSORS: [&str; 5] = ["page", "next", "cursor", "continuation", "sync"];

pub(crate) fn redact(field: &Field) -> String {
    if !field.text.is_empty() && field.key.is_some_and(names_a_secret) {
        return MARK.into();
    }
    let hide = |text: &str, kind: SecretKind| splice(text, kind.find(text).into_iter().map(|it| (it, MARK)).collect());
    // A private key may be longer than a part.
    let text = hide(field.text, SecretKind::Template);
    pieces(&text, LONGEST_PART).map(|part| secret::redact(&hide(part, SecretKind::Config), [])).collect()
}

fn names_a_secret(key: &str) -> bool {
    let lower = key.to_ascii_lowercase();
    let is_name = key.len() < 100 && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_. ".contains(c));
    // A bare `key` is an issue's, a label's or a table's.
    is_name
        && lower != "key"
        && !CURSORS.iter().any(|word| lower.contains(word))
        && !SecretKind::Config.find(&format!("{} = \"value\"", key.replace(' ', "_"))).is_empty()
}
