//! Tells text from what a reviewer cannot read.

use std::fs::File;
use std::io::{self, Read};

use sha2::{Digest, Sha256};

use super::patterns::RULES;
use super::report::Report;
use super::{FindingKind, Hit, Scan, examine_text, patterns};

const LARGEST_TEXT: u64 = 16 << 20;
/// A run of printable bytes in a binary file is read as text from this length on.
const SHORTEST_STRING: usize = 16;

pub(super) fn examine(name: &str, mut file: File, report: &mut Report) -> io::Result<()> {
    let mut bytes = Vec::new();
    file.by_ref().take(LARGEST_TEXT + 1).read_to_end(&mut bytes)?;
    let mut unreadable = (bytes.len() as u64 > LARGEST_TEXT).then_some("only its first 16 MiB were read");
    // A client takes the file for UTF-8 whatever its first bytes say, so both readings are scanned.
    if let Some(text) = utf16(&bytes) {
        report.add(FindingKind::HiddenText, name, 0, "it is UTF-16, which diffs and searches pass over", &text);
        examine_text(name, &text, report);
        scan_strings(name, &bytes, report);
    } else if let Some(text) = Some(String::from_utf8_lossy(&bytes)).filter(|text| is_text(text)) {
        examine_text(name, &text, report);
    } else {
        let ending = name.rsplit_once('.').map(|(_, ending)| ending.to_ascii_lowercase()).unwrap_or_default();
        let start = hex::encode(bytes.get(..16).unwrap_or(&bytes));
        let format = RULES.formats.iter().find(|(_, starts)| starts.iter().any(|known| start.starts_with(known)));
        match format {
            Some((what, _)) => unreadable = Some(what),
            None if RULES.media.contains(&ending) && !bytes.starts_with(b"#!") => scan_strings(name, &bytes, report),
            None => {
                unreadable = Some(if ending == "pyc" { "compiled Python" } else { "binary data" });
                scan_strings(name, &bytes, report);
            }
        }
    }
    if let Some(what) = unreadable {
        let mut hash = Sha256::new();
        while !bytes.is_empty() {
            hash.update(&bytes);
            bytes.clear();
            file.by_ref().take(1 << 20).read_to_end(&mut bytes)?;
        }
        report.add(FindingKind::Opaque, name, 0, what, &hex::encode(hash.finalize()));
    }
    Ok(())
}

/// A few stray bytes do not take a file out of the review.
fn is_text(text: &str) -> bool {
    (text.matches('\0').count() + text.matches('\u{fffd}').count()) <= text.len() / 32 + 1
}

fn utf16(bytes: &[u8]) -> Option<String> {
    let is_letter = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let start = bytes.as_chunks::<2>().0.get(..16).unwrap_or_default();
    let is_ascii = |at: usize| {
        !start.is_empty() && start.iter().all(|pair| pair.contains(&0) && pair.get(at).is_some_and(is_letter))
    };
    let unit = match bytes {
        _ if bytes.starts_with(b"\xff\xfe") || is_ascii(0) => u16::from_le_bytes,
        _ if bytes.starts_with(b"\xfe\xff") || is_ascii(1) => u16::from_be_bytes,
        _ => return None,
    };
    Some(String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()))
}

/// A shell runs the lines that it finds in a picture.
fn scan_strings(name: &str, bytes: &[u8], report: &mut Report) {
    let runs = bytes.split(|byte| !matches!(byte, b' '..=b'~' | b'\t')).filter(|run| run.len() >= SHORTEST_STRING);
    let text = runs.filter_map(|run| str::from_utf8(run).ok()).collect::<Vec<_>>().join("\n");
    let mut found = |hit: Hit| report.add(hit.kind, name, 0, hit.shown, hit.evidence);
    patterns::scan(&text, &mut Scan { depth: 0, found: &mut found });
}
