//! The backslash escapes of `$'…'`, `printf` and `echo -e`.

use crate::hole;

pub(crate) fn unescape(text: &str) -> String {
    replace(text, false)
}

/// Only in `$'…'` does `\cX` stand for a control character.
pub(super) fn unescape_word(text: &str) -> String {
    replace(text, true)
}

fn replace(text: &str, has_controls: bool) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        let Some(escape) = chars.next_if(|_| c == '\\') else {
            plain.push(c);
            continue;
        };
        let mut number = |radix, digits, first: Option<u32>| {
            let digits = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(radix))?.to_digit(radix)).take(digits);
            first.into_iter().chain(digits).reduce(|sum, digit| sum * radix + digit)
        };
        let code = match escape {
            'a' => Some(7),
            'b' => Some(8),
            't' => Some(9),
            'n' => Some(10),
            'v' => Some(11),
            'f' => Some(12),
            'r' => Some(13),
            'e' | 'E' => Some(27),
            '\\' | '\'' | '"' | '?' => Some(escape.into()),
            'c' if has_controls => chars.next_if(char::is_ascii).map(|c| if c == '?' { 127 } else { c as u32 & 31 }),
            'x' => number(16, 2, None),
            'u' => number(16, 4, None),
            'U' => number(16, 8, None),
            '0'..='7' => number(8, 2, escape.to_digit(8)).map(|code| code & 0xff),
            _ => None,
        };
        match code.and_then(char::from_u32) {
            Some(c) => plain.push(hole::admit(c)),
            None => plain.extend([c, escape]),
        }
    }
    plain
}
