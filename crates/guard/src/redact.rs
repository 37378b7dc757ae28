//! Takes secrets out of a text.

use scabbard_core::secret::SecretKind;

use crate::chunks::windows;
use crate::fields::Field;
use crate::splice;

const MARK: &str = "[secret]";
/// The search for named values looks back along its line, so a hostile one is given in parts.
const WINDOW: usize = 2048;
const LONGEST_VALUE: usize = 16 << 10;
/// An agent needs these back, and they open nothing.
const CURSORS: [&str; 5] = ["page", "next", "cursor", "continuation", "sync"];

pub(crate) fn redact(field: &Field) -> String {
    if !field.text.is_empty() && field.key.is_some_and(names_a_secret) {
        return MARK.into();
    }
    let text = field.text;
    // A private key may be longer than a window.
    let mut spans = SecretKind::Template.find(text);
    for window in windows(text, WINDOW) {
        let (part, rest) = (text.get(window.clone()).unwrap_or_default(), text.get(window.end..).unwrap_or_default());
        let overhang = || rest.bytes().take(LONGEST_VALUE).take_while(u8::is_ascii_graphic).count();
        let end = |end: usize| window.start + end + if end == part.len() { overhang() } else { 0 };
        spans.extend(SecretKind::Config.find(part).into_iter().map(|span| window.start + span.start..end(span.end)));
    }
    splice(text, spans.into_iter().map(|span| (span, MARK)).collect())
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
