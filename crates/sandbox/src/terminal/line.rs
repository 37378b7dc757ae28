//! The lines that the user types. They stay in memory, where they can name a tool call's destination or target.

use super::keys::Input;

const LONGEST: usize = 64 << 10;
const BACKSPACES: [u8; 2] = [0x08, 0x7f];
const CLEAR_LINE: u8 = 0x15;
const CLEAR_WORD: u8 = 0x17;

#[derive(Default)]
pub(super) struct Line(Vec<u8>);

impl Line {
    /// Returns the line when it is entered.
    pub(super) fn take(&mut self, input: &Input) -> Option<String> {
        match *input {
            Input::Enter => return Some(String::from_utf8_lossy(&std::mem::take(&mut self.0)).into_owned()),
            Input::Interrupt | Input::Text(CLEAR_LINE) => self.0.clear(),
            Input::Text(CLEAR_WORD) => {
                let start = self.0.trim_ascii_end().iter().rposition(|byte| *byte == b' ');
                self.0.truncate(start.map_or(0, |space| space + 1));
            }
            Input::Text(byte) if BACKSPACES.contains(&byte) => {
                while self.0.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {}
            }
            Input::Reply(_) => {}
            _ if self.0.len() >= LONGEST => {}
            Input::Digit(digit) => self.0.push(b'0' + digit),
            Input::Text(byte) if byte >= b' ' => self.0.push(byte),
            // Where another key puts the cursor is the command's affair, so the word ends here.
            _ => self.0.push(b' '),
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::terminal::keys::Keys;

    fn lines(typed: &[u8]) -> Vec<String> {
        let mut line = Line::default();
        let inputs = Keys::default().read(typed, std::time::Instant::now());
        let entered = inputs.iter().filter_map(|input| line.take(input));
        entered.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    #[test]
    fn a_line_is_what_is_left_after_editing() {
        assert_eq!(lines("no\x15to bob\x17sam1é\x7f@x.test\rgone\x03\r".as_bytes()), ["to sam1@x.test", ""]);
    }

    #[test]
    fn a_paste_counts_and_what_the_terminal_says_does_not() {
        assert_eq!(lines(b"\x1b]lmallory@x.test\x1b\\to \x1b[200~a@x.test\rb\x1b[201~\r"), ["to a@x.test b"]);
    }
}
