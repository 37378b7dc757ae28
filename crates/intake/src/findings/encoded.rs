//! Text in base64.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::Scan;
use super::patterns::RULES;

/// Shorter text is scanned, but is no finding by itself.
const SHORTEST_MESSAGE: usize = 40;

pub(super) fn scan(text: &str, scan: &mut Scan) {
    for run in RULES.base64.find_iter(text.as_bytes()) {
        let Some(decoded) = decode(run.as_bytes()) else { continue };
        // Keys and tokens have no spaces. Pictures and source maps are embedded for good reasons.
        let is_prose = decoded.len() >= SHORTEST_MESSAGE && decoded.split_whitespace().nth(4).is_some();
        if is_prose && !RULES.embedded.is_match(decoded.as_bytes()) || RULES.steering.is_match(decoded.as_bytes()) {
            scan.hidden(run.start(), "in base64", &decoded);
        }
        scan.decoded(run.start(), &decoded);
    }
}

fn decode(run: &[u8]) -> Option<String> {
    let standard = |byte: &u8| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => *other,
    };
    let mut digits: Vec<_> = run.iter().filter(|byte| !byte.is_ascii_whitespace()).map(standard).collect();
    // Zeros complete the last group. They go below, with those that PowerShell's UTF-16 puts between letters.
    digits.resize(digits.len().next_multiple_of(4), b'A');
    let mut bytes = STANDARD_NO_PAD.decode(digits).ok()?;
    let length = bytes.len();
    bytes.retain(|byte| *byte != 0);
    let text = String::from_utf8_lossy(&bytes);
    let odd = text.chars().filter(|c| *c == '\u{fffd}' || c.is_control() && !c.is_whitespace()).count();
    (odd * 16 <= bytes.len() && bytes.len() * 3 >= length).then(|| text.into_owned())
}
