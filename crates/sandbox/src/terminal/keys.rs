//! Tells the keys that a person presses from all else that a terminal sends: replies, pastes and the mouse.
//!
//! It reads everything that is typed during a run, so it knows when a prompt opens in the middle of one of those.

use std::time::{Duration, Instant};

const ESC: u8 = 0x1b;
const LONGEST: usize = 4096;
/// After this pause, what looked like the start of a sequence was the Escape key, or Alt with another.
const PAUSE: Duration = Duration::from_millis(400);
const PAUSE_IN_PASTE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Input {
    Digit(u8),
    Enter,
    Up,
    Down,
    PageUp,
    PageDown,
    Interrupt,
    /// A byte of text that was typed or pasted, or a key that edits it.
    Text(u8),
    /// Any other key.
    Other,
    /// What the terminal says by itself. It belongs to the command.
    Reply(Vec<u8>),
}

#[derive(Default)]
pub(super) struct Keys {
    pending: Vec<u8>,
    in_paste: bool,
    last: Option<Instant>,
}

impl Keys {
    pub(super) fn read(&mut self, bytes: &[u8], now: Instant) -> Vec<Input> {
        let pause = self.last.replace(now).map(|last| now.saturating_duration_since(last));
        self.pending.retain(|_| pause < Some(PAUSE));
        self.in_paste &= pause < Some(PAUSE_IN_PASTE);
        bytes.iter().filter_map(|byte| self.take(*byte)).collect()
    }

    fn take(&mut self, byte: u8) -> Option<Input> {
        if self.in_paste {
            self.pending.retain(|_| byte != ESC);
            self.pending.extend((self.pending.len() < LONGEST).then_some(byte));
            self.in_paste = self.pending != b"\x1b[201~";
            let is_text = self.pending.first() != Some(&ESC) || !b"\x1b[201~".starts_with(&self.pending);
            self.pending.retain(|_| self.in_paste);
            return Some(if is_text { Input::Text(if byte < b' ' { b' ' } else { byte }) } else { Input::Other });
        }
        if self.pending.len() > LONGEST {
            self.pending.drain(2..LONGEST);
        }
        self.pending.push(byte);
        let input = match self.pending.as_slice() {
            [ESC, ESC] => return self.pending.pop().map(|_| Input::Other),
            [ESC] | [ESC, b'[' | b'O' | b']' | b'P' | b'_' | b'^' | b'X'] => return None,
            [byte] => plain((*byte).into()),
            [ESC, b']' | b'P' | b'_' | b'^' | b'X', .., ESC, b'\\'] | [ESC, b']', .., 0x07] => {
                Input::Reply(self.pending.clone())
            }
            [ESC, b']' | b'P' | b'_' | b'^' | b'X', ..] => return None,
            // The oldest report of the mouse ends in three bytes of any value.
            [ESC, b'[', b'M', rest @ ..] => Some(Input::Other).filter(|_| rest.len() == 3)?,
            [ESC, b'[', .., 0x20..=0x3f] => return None,
            b"\x1b[200~" => {
                self.in_paste = true;
                Input::Other
            }
            [ESC, b'[' | b'O', numbers @ .., end] => control(str::from_utf8(numbers).unwrap_or_default(), *end)
                .unwrap_or_else(|| Input::Reply(self.pending.clone())),
            _ => Input::Other,
        };
        self.pending.clear();
        Some(input)
    }
}

fn plain(code: u32) -> Input {
    match u8::try_from(code) {
        Ok(digit @ b'0'..=b'9') => Input::Digit(digit - b'0'),
        Ok(b'\r' | b'\n') => Input::Enter,
        Ok(0x03) => Input::Interrupt,
        Ok(byte) => Input::Text(byte),
        _ => Input::Other,
    }
}

/// A key as xterm or the kitty protocol encodes it, or `None` for a reply.
fn control(numbers: &str, end: u8) -> Option<Input> {
    const CONTROL: u32 = 4;
    const LOCKS: u32 = 64 | 128;
    if numbers.starts_with(['?', '>', '=']) {
        return None;
    }
    let field = |place: usize, part: usize| numbers.split(';').nth(place)?.split(':').nth(part)?.parse::<u32>().ok();
    let modifiers = field(1, 0).unwrap_or(1).saturating_sub(1) & !LOCKS;
    let coded = |code: Option<u32>| match (code, modifiers) {
        (Some(code @ ..128), 0) => plain(code),
        (Some(99), CONTROL) => Input::Interrupt,
        _ => Input::Other,
    };
    Some(match (end, field(0, 0)) {
        // A key that is let go is nothing to a prompt.
        _ if field(1, 1) == Some(3) => return None,
        (b'A', _) => Input::Up,
        (b'B', _) => Input::Down,
        (b'~', Some(5)) => Input::PageUp,
        (b'~', Some(6)) => Input::PageDown,
        (b'~', Some(27)) => coded(field(2, 0)),
        (b'u', code) => coded(code),
        (b'R' | b'c' | b'n' | b't' | b'y' | b'x' | b'I' | b'O', _) => return None,
        _ => Input::Other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pressed(bytes: &[u8]) -> Vec<Input> {
        let (mut keys, now) = (Keys::default(), Instant::now());
        let all = bytes.chunks(1).flat_map(|byte| keys.read(byte, now));
        all.filter(|input| !matches!(input, Input::Other | Input::Text(_) | Input::Reply(_))).collect()
    }

    #[test]
    fn keys_are_known_in_every_encoding() {
        let expected = [Input::Digit(1), Input::Down, Input::Enter, Input::Interrupt];
        assert_eq!(pressed(b"1\x1bOB\r\x03"), expected);
        assert_eq!(pressed(b"\x1b[49u\x1b[49;1:3u\x1b[1;129:1B\x1b[13;129u\x1b[99;5u"), expected);
        assert_eq!(pressed(b"1\x1b\x1b[B\r\x1b[27;5;99~"), expected);
    }

    #[test]
    fn replies_pastes_and_the_mouse_are_no_keys() {
        let all = b"\x1b[?1;2c\x1b[1;1R\x1b[?13u\x1bP1$r1\r\x1b\\\x1b]l1\n\x07\x1b[M1\r1\x1b[<0;1;1M\x1b[200~1\r\x1b[B\x1b[201~";
        assert_eq!(pressed(&[all.as_slice(), b"4"].concat()), [Input::Digit(4)]);
    }

    #[test]
    fn a_lone_escape_does_not_swallow_later_keys() {
        let (mut keys, now) = (Keys::default(), Instant::now());
        assert_eq!(keys.read(b"\x1b]", now), []);
        assert_eq!(keys.read(b"1", now + PAUSE), [Input::Digit(1)]);
    }
}
