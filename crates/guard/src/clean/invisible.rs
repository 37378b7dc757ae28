//! Characters that show nothing. One stays only where an emoji or a script needs it, and never two in a row.

use std::sync::LazyLock;

use icu_properties::props::{BinaryProperty, Script};
use icu_properties::props::{DefaultIgnorableCodePoint, Emoji, EmojiModifier, ExtendedPictographic, Ideographic};
use icu_properties::{CodePointMapData, CodePointSetData};
use regex::Regex;

use crate::pattern;

const BLACK_FLAG: char = '\u{1f3f4}';
const AS_EMOJI: char = '\u{fe0f}';
/// The only sequences of tag characters that are drawn: the flags of England, Scotland and Wales.
const REGIONS: [&str; 3] = ["gbeng\x7f", "gbsct\x7f", "gbwls\x7f"];
const JOINING: [Script; 19] = [
    Script::Arabic,
    Script::Syriac,
    Script::Nko,
    Script::Mongolian,
    Script::Hebrew,
    Script::Devanagari,
    Script::Bengali,
    Script::Gurmukhi,
    Script::Gujarati,
    Script::Oriya,
    Script::Tamil,
    Script::Telugu,
    Script::Kannada,
    Script::Malayalam,
    Script::Sinhala,
    Script::Tibetan,
    Script::Myanmar,
    Script::Khmer,
    Script::Tifinagh,
];
/// These mark the ends of words with a space of no width.
const UNSPACED: [Script; 4] = [Script::Thai, Script::Lao, Script::Khmer, Script::Myanmar];

static TERMINAL_CODE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-?]*[ -/]*[@-~]"));

pub(super) fn strip(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n' | b'\r')) {
        return text.into();
    }
    let text = TERMINAL_CODE.replace_all(text, "");
    let (mut kept, mut rest) = (String::with_capacity(text.len()), text.chars());
    while let Some(c) = rest.next() {
        match c {
            '\u{b}' | '\u{c}' | '\u{85}' | '\u{2028}' | '\u{2029}' => kept.push('\n'),
            BLACK_FLAG => {
                kept.push(c);
                let tags = |region: &str| region.chars().filter_map(|c| char::from_u32(0xe0000 + c as u32)).collect();
                let region = REGIONS.into_iter().map(tags).find(|tags: &String| rest.as_str().starts_with(tags));
                kept.push_str(&region.unwrap_or_default());
            }
            _ if !is_invisible(c) || is_needed(c, &kept, rest.clone().next()) => kept.push(c),
            _ => {}
        }
    }
    kept
}

fn is_invisible(c: char) -> bool {
    let is_annotation = matches!(c, '\u{fff9}'..='\u{fffb}');
    (c.is_control() && !matches!(c, '\t' | '\n' | '\r')) || is_annotation || has::<DefaultIgnorableCodePoint>(c)
}

fn is_needed(c: char, before: &str, next: Option<char>) -> bool {
    let Some(last) = before.chars().next_back() else { return false };
    let script = |c| CodePointMapData::<Script>::new().get(c);
    let follows = |scripts: &[Script]| !is_invisible(last) && scripts.contains(&script(last));
    let ends_emoji = has::<ExtendedPictographic>(last) || has::<EmojiModifier>(last) || last == AS_EMOJI;
    match c {
        '\u{200d}' if ends_emoji => next.is_some_and(has::<ExtendedPictographic>),
        '\u{200c}' | '\u{200d}' => follows(&JOINING),
        '\u{200b}' => follows(&UNSPACED),
        // A digit is an emoji only on a keycap.
        '\u{fe0e}' | AS_EMOJI => has::<Emoji>(last) && (!last.is_ascii() || next == Some('\u{20e3}')),
        '\u{fe00}'..='\u{fe02}' | '\u{e0100}'..='\u{e011f}' => has::<Ideographic>(last),
        '\u{180b}'..='\u{180f}' => follows(&[Script::Mongolian]),
        _ => false,
    }
}

fn has<P: BinaryProperty>(c: char) -> bool {
    CodePointSetData::new::<P>().contains(c)
}
