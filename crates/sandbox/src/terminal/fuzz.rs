//! Mutated output of a sandbox.

use scabbard_fuzz::{Target, chunks};

use super::filter::{Filter, Piece};

fn filtered<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let (mut filter, mut passed) = (Filter::default(), Vec::new());
    for piece in pieces {
        filter.push(piece, |(Piece::Text(bytes) | Piece::Sequence(bytes))| passed.extend_from_slice(bytes));
    }
    passed
}

#[test]
fn terminal_output() {
    Target::new("terminal", 3000).run(|bytes| {
        let passed = filtered([bytes]);
        assert_eq!(passed, filtered(chunks(bytes)));
        assert_eq!(passed, filtered([&passed[..]]), "dropping one sequence made another");
        let text = String::from_utf8(passed).unwrap();
        assert!(!text.contains(|c| matches!(c, '\x05' | '\x18' | '\u{80}'..='\u{9f}')));
        for sequence in text.split('\x1b').skip(1) {
            let command = sequence.strip_prefix(']').and_then(|rest| rest.split([';', '\x07']).next()?.parse().ok());
            assert!(!matches!(command, Some(52 | 1337 | 5113 | 5522)), "{sequence:?}");
            assert!(!sequence.starts_with(['_', '^', 'X', 'k']) && !sequence.starts_with("Ptmux"), "{sequence:?}");
        }
        text.contains('\x1b')
    });
}
