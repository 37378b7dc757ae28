//! The user's screen: what the command has done to it, so that it can be taken for a prompt and given back.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroU16;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios::tcgetwinsize;

use super::filter::{Filter, Piece};

/// The private modes that a prompt sets: origin, wrapping, the cursor, side margins, marked pastes and held drawing.
/// With each is its usual state, and the prompt's.
const MODES: [(u32, bool, bool); 6] = [
    (6, false, false),
    (7, true, false),
    (25, true, false),
    (69, false, false),
    (2004, false, true),
    (2026, false, false),
];
const ALTERNATE: [u32; 3] = [47, 1047, 1049];
/// What the letters from `j` to `x` draw in the line-drawing character set.
const LINES: &str = "┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│";

pub(super) struct Screen {
    file: File,
    filter: Filter,
    state: State,
    /// The command's output while a prompt is up.
    pub held: Option<Vec<u8>>,
}

#[derive(Default)]
struct State {
    modes: BTreeMap<u32, bool>,
    /// The sequence that set the scrolling region, if there is one.
    region: Vec<u8>,
    draws_lines: bool,
    /// What is on the alternate screen, while the command uses that. A terminal has no third to keep it on.
    picture: Option<vt100::Parser>,
    last: Vec<u8>,
}

impl Screen {
    pub(super) fn new(file: File) -> Self {
        Self { file, filter: Filter::default(), state: State::default(), held: None }
    }

    /// Rows and columns.
    pub(super) fn size(&self) -> (u16, u16) {
        let size = tcgetwinsize(&self.file).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
        size.map_or((24, 80), |size| (size.ws_row.min(1000), size.ws_col.min(1000)))
    }

    /// Passes the command's output on.
    pub(super) fn show(&mut self, bytes: &[u8]) {
        if let Some(held) = &mut self.held {
            return held.extend_from_slice(bytes);
        }
        let (mut passed, size) = (Vec::with_capacity(bytes.len()), self.size());
        self.state.resize(size);
        self.filter.push(bytes, |piece| {
            let (Piece::Text(bytes) | Piece::Sequence(bytes)) = piece;
            passed.extend_from_slice(bytes);
            // The model is no reason to lose the screen, whatever it is fed.
            if catch_unwind(AssertUnwindSafe(|| self.state.follow(piece, size))).is_err() {
                self.state.picture = picture(size);
            }
        });
        self.write(&passed);
    }

    /// Holds the command's output, and leaves a screen on which text shows as it is written.
    pub(super) fn take(&mut self) {
        self.held = Some(Vec::new());
        let switch = if self.state.picture.is_some() { "" } else { "\x1b[?1049h" };
        let modes: String = MODES.iter().map(|(mode, _, on)| set_mode(*mode, *on)).collect();
        self.write(format!("{switch}{modes}\x1b[r\x1b[0m\x1b(B\x0f\x1b]8;;\x1b\\\x1b[2J").as_bytes());
    }

    pub(super) fn give_back(&mut self) {
        self.state.resize(self.size());
        let State { modes, region, picture, draws_lines, .. } = &self.state;
        let was = |(mode, usual, _): &(u32, bool, bool)| set_mode(*mode, *modes.get(mode).unwrap_or(usual));
        let modes: String = MODES.iter().map(was).collect();
        // Setting the region or the origin moves the cursor, so that comes last.
        let bytes = match picture.as_ref().map(vt100::Parser::screen) {
            None => [b"\x1b[2J", modes.as_bytes(), region, b"\x1b[?1049l"].concat(),
            Some(picture) => {
                let (content, cursor) = (picture.contents_formatted(), picture.cursor_state_formatted());
                let (pen, set) = (picture.attributes_formatted(), if *draws_lines { "\x1b(0" } else { "" });
                [
                    b"\x1b[?7h",
                    content.as_bytes(),
                    modes.as_bytes(),
                    region,
                    cursor.as_bytes(),
                    pen.as_bytes(),
                    set.as_bytes(),
                ]
                .concat()
            }
        };
        self.write(&bytes);
        let held = self.held.take().unwrap_or_default();
        self.show(&held);
    }

    /// Writes Scabbard's own output. Nothing can be done about a screen that is gone.
    pub(super) fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(count) => bytes = bytes.get(count..).unwrap_or_default(),
                // Another program may have left the terminal in non-blocking mode.
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                    let _ = poll(&mut [PollFd::new(&self.file.as_fd(), PollFlags::OUT)], None);
                }
                Err(_) => return,
            }
        }
    }
}

impl State {
    fn follow(&mut self, piece: Piece, size: (u16, u16)) {
        let sequence = match piece {
            Piece::Sequence(sequence) => sequence,
            Piece::Text(text) => return self.draw(text),
        };
        let numbers =
            || str::from_utf8(sequence).unwrap_or_default().split(|c: char| !c.is_ascii_digit()).flat_map(str::parse);
        match sequence {
            b"\x1bc" => *self = Self::default(),
            [_, b'(', set] => self.draws_lines = *set == b'0',
            [_, b'[', b'?', .., end @ (b'h' | b'l')] => {
                for mode in numbers() {
                    if ALTERNATE.contains(&mode) {
                        self.picture = self.picture.take().or_else(|| picture(size)).filter(|_| *end == b'h');
                    } else if MODES.iter().any(|(known, ..)| *known == mode) {
                        self.modes.insert(mode, *end == b'h');
                    }
                }
            }
            [_, b'[', rest @ .., b'r'] if rest.iter().all(|byte| byte.is_ascii_digit() || *byte == b';') => {
                self.region = if rest.is_empty() { Vec::new() } else { sequence.into() };
            }
            // This repeats the last character, which the model does not know.
            [_, b'[', .., b'b'] => {
                let times = numbers().next().unwrap_or(1).min(size.1.into());
                return self.draw(&self.last.repeat(times as usize));
            }
            _ => {}
        }
        self.picture.iter_mut().for_each(|picture| picture.process(sequence));
    }

    fn draw(&mut self, text: &[u8]) {
        let Some(picture) = &mut self.picture else { return };
        let line =
            |c: char| (c as usize).checked_sub('j' as usize).and_then(|place| LINES.chars().nth(place)).unwrap_or(c);
        let text = String::from_utf8_lossy(text);
        self.last = text.chars().next_back().map(String::from).unwrap_or_default().into();
        if self.draws_lines {
            picture.process(text.chars().map(line).collect::<String>().as_bytes());
        } else {
            picture.process(text.as_bytes());
        }
    }

    fn resize(&mut self, size: (u16, u16)) {
        if let Some((picture, (rows, columns))) = self.picture.as_mut().zip(not_zero(size))
            && picture.screen().size() != (rows, columns)
        {
            picture.screen_mut().set_size(rows, columns);
        }
    }
}

fn picture(size: (u16, u16)) -> Option<vt100::Parser> {
    not_zero(size).map(|(rows, columns)| vt100::Parser::new(rows, columns, 0))
}

fn not_zero((rows, columns): (u16, u16)) -> Option<(NonZeroU16, NonZeroU16)> {
    NonZeroU16::new(rows).zip(NonZeroU16::new(columns))
}

fn set_mode(mode: u32, on: bool) -> String {
    format!("\x1b[?{mode}{}", if on { 'h' } else { 'l' })
}
