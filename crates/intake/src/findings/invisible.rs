//! Characters that a model reads and a person does not see.

use scabbard_core::text::is_hidden;

use super::{FindingKind, Scan};

/// This many stray characters in a line carry something.
const MANY_STRAYS: usize = 4;
/// The only flags that are written with tags.
const FLAGS: [&str; 3] = ["gbeng\x7f", "gbsct\x7f", "gbwls\x7f"];

pub(super) fn is_invisible(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_control() && !matches!(c, '\t' | '\n' | '\x0c');
    }
    is_hidden(c)
        || selector(c).is_some()
        || matches!(c, '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180e}' | '\u{206a}'..='\u{206f}'
            | '\u{3164}' | '\u{ffa0}' | '\u{fff9}'..='\u{fffb}' | '\u{1d173}'..='\u{1d17a}')
}

pub(super) fn scan(text: &str, scan: &mut Scan) {
    let mut offset = 0;
    for line in text.split_inclusive('\n') {
        let content = line.trim_end_matches(['\r', '\n']);
        if content.contains(is_invisible) {
            scan_line(content, offset, scan);
        }
        offset += line.len();
    }
}

fn scan_line(line: &str, offset: usize, scan: &mut Scan) {
    let all: Vec<_> = line.chars().collect();
    let is_right_to_left = all.iter().any(|c| c.is_alphabetic() && matches!(c, '\u{590}'..='\u{8ff}'));
    let (mut odd, mut strays, mut first, mut at) = (Vec::new(), 0, None, 0_usize);
    for run in all.chunk_by(|a, b| is_invisible(*a) == is_invisible(*b)) {
        let near = |index: Option<usize>| index.and_then(|index| all.get(index)).copied().unwrap_or(' ');
        let (start, before, after) = (at, near(at.checked_sub(1)), near(Some(at + run.len())));
        at += run.len();
        if !run.iter().copied().all(is_invisible) || is_spelling(run, before, is_right_to_left) {
            continue;
        }
        let splits_word = before.is_ascii_alphanumeric() && after.is_ascii_alphanumeric();
        strays += if is_stray(run, after) && !splits_word { 1 } else { MANY_STRAYS };
        first.get_or_insert(start);
        odd.extend_from_slice(run);
    }
    let Some(first) = first.filter(|_| strays >= MANY_STRAYS) else { return };
    if let Some(message) = decode(&odd) {
        scan.hit(FindingKind::HiddenText, offset, &format!("in invisible characters: {message}"), line);
        scan.decoded(offset, &message);
    } else {
        let shown: String = all.iter().skip(first.saturating_sub(30)).take(200).collect();
        let what = if odd.iter().any(|c| c.is_control()) { "terminal controls" } else { "invisible characters" };
        scan.hit(FindingKind::HiddenText, offset, &format!("{what}: {shown}"), line);
    }
}

/// Whether pasting or a wrong encoding leaves such a thing behind, and it moves no cursor.
fn is_stray(run: &[char], after: char) -> bool {
    match run {
        ['\x1b'] => after == ' ',
        ['\x01'..='\x07' | '\x10'..='\x1f'] => true,
        _ => matches!(run, ['\u{200b}'..='\u{200f}' | '\u{2028}' | '\u{2060}' | '\u{fe0f}' | '\u{feff}']),
    }
}

/// Whether emoji or some script are written so.
fn is_spelling(run: &[char], before: char, is_right_to_left: bool) -> bool {
    let is_mark = |c: &char| match c {
        '\u{200c}' | '\u{200d}' | '\u{fe0e}' | '\u{fe0f}' if !before.is_ascii() => true,
        // The two overrides, which reorder any text, are not among these.
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202c}' | '\u{2066}'..='\u{2069}' => is_right_to_left,
        _ => false,
    };
    match run {
        ['\u{ad}'] => before.is_alphabetic(),
        ['\u{fe0f}'] if matches!(before, '0'..='9' | '#' | '*') => true,
        ['\u{200b}'] => matches!(before, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}'),
        [one] if selector(*one).is_some() && matches!(before, '\u{3400}'..='\u{9fff}') => true,
        _ if before == '\u{1f3f4}' && run.len() == 6 => {
            FLAGS.iter().any(|flag| run.iter().map(|c| tag(*c)).eq(flag.bytes().map(Some)))
        }
        _ => run.len() <= 2 && run.iter().all(is_mark),
    }
}

/// Tags mirror ASCII, selectors stand for bytes, and any two characters can stand for bits.
fn decode(run: &[char]) -> Option<String> {
    let bits = |one: char| {
        let byte = |bits: &[char; 8]| bits.iter().fold(0_u8, |byte, bit| byte << 1 | u8::from(*bit == one));
        run.as_chunks::<8>().0.iter().map(byte).collect()
    };
    let first = *run.first()?;
    let readings: [Vec<u8>; 3] = [
        run.iter().copied().filter_map(tag).filter(|byte| !matches!(byte, 0x01 | 0x7f)).collect(),
        run.iter().copied().filter_map(selector).collect(),
        // The first bit of ASCII is zero.
        run.iter().find(|c| **c != first).copied().map(bits).unwrap_or_default(),
    ];
    let is_readable = |text: &String| text.len() > 1 && text.chars().all(|c| !c.is_control() || c.is_whitespace());
    readings.into_iter().filter_map(|bytes| String::from_utf8(bytes).ok()).find(is_readable)
}

fn tag(c: char) -> Option<u8> {
    u8::try_from(u32::from(c).checked_sub(0xe0000)?).ok().filter(u8::is_ascii)
}

fn selector(c: char) -> Option<u8> {
    match c {
        '\u{fe00}'..='\u{fe0f}' => u8::try_from(u32::from(c) - 0xfe00).ok(),
        '\u{e0100}'..='\u{e01ef}' => u8::try_from(u32::from(c) - 0xe0100 + 16).ok(),
        _ => None,
    }
}
