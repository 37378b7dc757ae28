//! Lets through only what draws on a terminal or asks about it. The clipboard, file transfers, the printer, the palette
//! and passing through a multiplexer are out of the sandbox's reach.
//!
//! Only whole characters and whole sequences come out, so the terminal is never left inside one.

const ESC: u8 = 0x1b;
const BEL: u8 = 0x07;
const LONGEST_SEQUENCE: usize = 256;
const LONGEST_STRING: usize = 8192;

#[derive(Default)]
pub(super) struct Filter {
    state: State,
    pending: Vec<u8>,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum State {
    #[default]
    Text,
    /// This many bytes of a character are still to come.
    Character(u8),
    Escape,
    Control,
    String,
    /// After an ESC within a string.
    StringEnd,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Piece<'a> {
    Text(&'a [u8]),
    Sequence(&'a [u8]),
}

impl Filter {
    pub(super) fn push(&mut self, mut bytes: &[u8], mut pass: impl FnMut(Piece)) {
        while !bytes.is_empty() {
            let plain = bytes.iter().take_while(|byte| self.state == State::Text && is_plain(**byte)).count();
            match bytes.split_off(..plain.max(1)) {
                Some(text) if plain > 0 => pass(Piece::Text(text)),
                Some([byte]) => self.take(*byte, &mut pass),
                _ => return,
            }
        }
    }

    fn take(&mut self, byte: u8, pass: &mut impl FnMut(Piece)) {
        let state = std::mem::take(&mut self.state);
        if state == State::Text {
            self.pending.clear();
        }
        if self.pending.len() <= LONGEST_STRING {
            self.pending.push(byte);
        }
        let pending = self.pending.as_slice();
        let is_first = pending.len() == 2;
        match (state, byte) {
            (State::Text, ESC) => self.state = State::Escape,
            (State::Text, 0xc2..=0xf4) => self.state = State::Character(byte.leading_ones() as u8 - 1),
            (State::Text, _) if is_plain(byte) => pass(Piece::Text(pending)),
            (State::Text, 0x80..) => pass(Piece::Text("\u{fffd}".as_bytes())),
            (State::Text, _) => {}
            (State::Character(left @ 2..), 0x80..=0xbf) => self.state = State::Character(left - 1),
            // The C1 controls stand for ESC and a letter.
            (State::Character(_), 0x80..=0xbf) => match str::from_utf8(pending) {
                Ok(text) if !text.contains(char::is_control) => pass(Piece::Text(pending)),
                _ => pass(Piece::Text("\u{fffd}".as_bytes())),
            },
            (State::Escape, b'[') if is_first => self.state = State::Control,
            (State::Escape, b']' | b'P' | b'X' | b'^' | b'_' | b'k') if is_first => self.state = State::String,
            (State::Escape, 0x20..=0x2f) | (State::Control, 0x20..=0x3f) => self.state = state,
            (State::String, ESC) => self.state = State::StringEnd,
            (State::Escape, 0x30..=0x7e)
            | (State::Control, 0x40..=0x7e)
            | (State::String, BEL)
            | (State::StringEnd, b'\\') => {
                if is_allowed(pending) {
                    pass(Piece::Sequence(pending));
                }
            }
            // A string that is never ended must not swallow all that follows.
            (State::String, b'\n' | 0x18 | 0x1a) if !matches!(pending, [ESC, b']', b'5' | b'1', b'2' | b'3', ..]) => {}
            (State::String, _) => self.state = State::String,
            (State::StringEnd, _) => {
                self.take(ESC, pass);
                self.take(byte, pass);
            }
            (State::Character(_), _) => {
                pass(Piece::Text("\u{fffd}".as_bytes()));
                self.take(byte, pass);
            }
            (State::Escape | State::Control, _) => self.take(byte, pass),
        }
    }
}

/// Without ENQ, which has the terminal type its answerback, and CAN, which starts a ZMODEM transfer.
fn is_plain(byte: u8) -> bool {
    matches!(byte, 0x07..=0x0f | 0x20..=0x7e)
}

fn is_allowed(sequence: &[u8]) -> bool {
    let Some(text) = str::from_utf8(sequence).ok().and_then(|text| text.strip_prefix('\x1b')) else { return false };
    let string = text.strip_suffix("\x1b\\").or(text.strip_suffix('\x07'));
    match string.and_then(|string| string.split_at_checked(1)) {
        Some((_, body)) if body.contains(char::is_control) || sequence.len() > LONGEST_STRING => false,
        Some(("]", command)) => is_allowed_command(command),
        // Questions about capabilities and settings. Some terminals repeat the question in their answer.
        Some(("P", body)) => {
            let is_hex = |names: &str| names.chars().all(|c| c.is_ascii_hexdigit() || c == ';');
            text.ends_with('\\')
                && (body.strip_prefix("+q").is_some_and(is_hex) || ["$qm", "$q q", "$qr"].contains(&body))
        }
        Some(_) => false,
        None if sequence.len() > LONGEST_SEQUENCE => false,
        None => {
            text.strip_prefix('[').map_or_else(|| !text.starts_with(['%', ' ']) || text == "%G", is_allowed_control)
        }
    }
}

fn is_allowed_control(control: &str) -> bool {
    let numbers = || control.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse::<u32>().ok());
    match control.chars().next_back() {
        // The printer.
        Some('i') => false,
        // Questions about the window's size, and the stack of titles. Others move the window or have its title typed.
        Some('t') => numbers().next().is_some_and(|operation| [14, 16, 18, 19, 22, 23].contains(&operation)),
        // These leave the ANSI mode, enter the Tektronix one, and announce what is on the clipboard.
        Some('h' | 'l') if control.starts_with('?') => !numbers().any(|mode| [2, 38, 5522].contains(&mode)),
        // The first locks the keyboard.
        Some('h') => !numbers().any(|mode| mode == 2),
        // These switch to 8-bit replies, change what colours mean, and send the output to a status line.
        Some('p') => !control.contains('"'),
        Some('|' | '}' | '~') => false,
        _ => true,
    }
}

/// An operating system command.
fn is_allowed_command(command: &str) -> bool {
    let (number, rest) = command.split_once(';').unwrap_or((command, ""));
    match number {
        // Titles, links, the cursor's and pointer's look, marks for prompts, notifications, and resets of colours.
        "0" | "1" | "2" | "8" | "12" | "22" | "133" | "99" | "104" | "110" | "111" | "112" => true,
        // With a number it is one of ConEmu's commands, of which only progress is harmless.
        "9" => rest.starts_with("4;") || !rest.starts_with(|c: char| c.is_ascii_digit()),
        "777" => rest.starts_with("notify;"),
        // Colours may be asked for. Setting them could make Scabbard's prompt unreadable.
        "4" => rest.split(';').skip(1).step_by(2).all(|colour| colour == "?"),
        "10" | "11" | "17" | "19" => rest.split(';').all(|colour| colour == "?"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn filtered(chunks: &[&[u8]]) -> Vec<u8> {
        let (mut filter, mut passed) = (Filter::default(), Vec::new());
        for chunk in chunks {
            filter.push(chunk, |(Piece::Text(bytes) | Piece::Sequence(bytes))| passed.extend_from_slice(bytes));
        }
        passed
    }

    #[test]
    fn what_draws_or_asks_passes_unchanged() {
        let text = "é🙂\r\n\x07\x1b[38:2::1:2:3m\x1b[?1049h\x1b7\x1b(0\x1b]0;títle\x07\x1b]8;;https://a.test\x1b\\\
                    \x1b[>1u\x1b[c\x1b]11;?\x1b\\\x1bP+q544e\x1b\\\x1b[2 q\x1b]9;4;1;50\x07\x1b[18t";
        assert_eq!(String::from_utf8(filtered(&[text.as_bytes()])).unwrap(), text);
    }

    #[test]
    fn the_clipboard_and_file_transfers_are_dropped() {
        for sequence in [
            "\x1b]52;c;cm0gLXJm\x07",
            "\x1b]052;c;?\x1b\\",
            "\x1b]52;c;YQ\nYQ==\x07",
            "\x1b]1337;File=name=YQ==:YQ==\x07",
            "\x1b]5113;ac=send\x1b\\",
            "\x1b]5522;type=read\x1b\\",
            "\x1bPtmux;\x1b\x1b]52;c;YQ==\x07\x1b\\",
            "\x1b_Gt=f;L2V0Yw==\x1b\\",
            "\x1b[5i",
            "\x1b[21t",
            "\x05",
            "\x18",
            "\x1b]10;#000\x07",
            "\x1b%@",
        ] {
            let passed = filtered(&[b"a", sequence.as_bytes(), b"b"]);
            assert_eq!(String::from_utf8(passed).unwrap().replace("\x1b\\", ""), "ab", "{sequence:?}");
        }
        assert_eq!(filtered(&[b"\x9d52\xc2\x9d52"]), "\u{fffd}52\u{fffd}52".as_bytes());
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn dropping_one_sequence_never_makes_another(
            parts in prop::collection::vec(prop::sample::select(vec![
                &b"\x1b"[..], b"]", b"52;", b"0;", b"c", b"\x07", b"\\", b"[", b"P", b"\x18", b"\x05", b"\xc2", b"\x9d", b"\n",
            ]), 0..24),
        ) {
            let once = filtered(&parts);
            prop_assert_eq!(&once, &filtered(&[&parts.concat()]));
            prop_assert_eq!(&once, &filtered(&[&once]));
            prop_assert!(!String::from_utf8(once).unwrap().contains("\x1b]52"));
        }
    }
}
