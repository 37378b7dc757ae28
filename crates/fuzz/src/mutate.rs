//! Makes new inputs from the seeds, and from earlier inputs that parsed.

use std::ops::Range;

use crate::Target;

const MOST_KEPT: usize = 1000;
const LONGEST_KEPT: usize = 1024;
const NUMBERS: &str = "0 1 -1 -0 00 7 100 128 255 256 65535 65536 2147483648 4294967296 9223372036854775807 \
    -9223372036854775808 18446744073709551615 18446744073709551616 170141183460469231731687303715884105727 0.5 1e308 1e999";
/// Controls, line ends and blanks; marks that show nothing; letters whose other case is ASCII or of another length; wide
/// characters, a digit, and the ends of Unicode's ranges.
const CHARACTERS: &str = "\0\t\n\r\x0b\x0c\x1b\x7f\u{85}\u{9b}\u{a0}\u{2028}\u{3000}\u{feff}\u{200b}\u{202e}\u{301}\u{e0041}\
    ſ\u{212a}İıßǅﬁé漢🙂٣²\u{d7ff}\u{e000}\u{fffd}\u{100005}\u{10ffff}";
/// A lone continuation, a cut character, an overlong slash, a surrogate, and the edges of binary fields.
const BYTES: [&[u8]; 8] =
    [b"\x80", b"\xe2\x82", b"\xc0\xaf", b"\xed\xa0\x80", b"\xff", b"\0\0", b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff"];

/// SplitMix64, so that a seed means the same inputs whatever the versions of libraries.
pub(crate) struct Random(u64);

pub(crate) struct Mutator<'a> {
    target: &'a Target,
    kept: Vec<Vec<u8>>,
    random: Random,
}

impl Random {
    pub(crate) fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// 0 if `end` is.
    pub(crate) fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % end.max(1) as u64) as usize
    }

    fn pick<T: Clone>(&mut self, all: &[T]) -> Option<T> {
        all.get(self.below(all.len())).cloned()
    }
}

impl<'a> Mutator<'a> {
    pub(crate) fn new(target: &'a Target, seed: u64) -> Self {
        Self { target, kept: Vec::new(), random: Random::new(seed) }
    }

    pub(crate) fn make(&mut self) -> Vec<u8> {
        let mut input = self.earlier();
        for _ in 0..[1, 1, 1, 2, 2, 4][self.random.below(6)] {
            let (range, new) = self.edit(&input);
            input.splice(range, new);
            input.truncate(self.target.longest);
        }
        input
    }

    pub(crate) fn keep(&mut self, input: Vec<u8>) {
        if input.len() <= LONGEST_KEPT {
            self.kept.push(input);
        }
        if self.kept.len() > MOST_KEPT {
            self.kept.swap_remove(self.random.below(MOST_KEPT));
        }
    }

    fn earlier(&mut self) -> Vec<u8> {
        let is_seed = self.kept.is_empty() || self.random.below(3) == 0;
        self.random.pick(if is_seed { &self.target.seeds } else { &self.kept }).unwrap()
    }

    /// A range of `input`, and what takes its place.
    fn edit(&mut self, input: &[u8]) -> (Range<usize>, Vec<u8>) {
        let unit = self.random.below(5);
        let part = self.part(input, unit);
        let (before, old) = (part.start..part.start, &input[part.clone()]);
        let anywhere = self.random.below(input.len() + 1);
        match self.random.below(20) {
            0..=2 => (before, self.word()),
            3..=5 => (self.part(input, 0), self.word()),
            6..=8 => (part, self.borrowed(unit)),
            9 | 10 => (before, self.borrowed(unit)),
            11 | 12 => (part, Vec::new()),
            13 => (before, old.repeat(self.times(old.len()))),
            14 => self.nest(input),
            15 => {
                let numbers = runs(input, |byte| byte.is_ascii_digit());
                let new = self.random.pick(&Vec::from_iter(NUMBERS.split(' '))).unwrap();
                (self.random.pick(&numbers).unwrap_or(part), new.into())
            }
            16 | 17 => {
                let character = self.random.pick(&Vec::from_iter(CHARACTERS.chars())).unwrap();
                (anywhere..anywhere, character.to_string().into())
            }
            18 => match self.random.below(3) {
                0 => (anywhere..input.len(), Vec::new()),
                1 => (anywhere..anywhere, self.word()),
                _ => (part, old.to_ascii_uppercase()),
            },
            _ => {
                let byte = [self.random.below(256) as u8];
                let new = BYTES.get(self.random.below(2 * BYTES.len())).copied().unwrap_or(&byte);
                (anywhere..input.len().min(anywhere + new.len()), new.into())
            }
        }
    }

    /// A word, a line, a group in brackets, the inside of quotes, or any few bytes. Like put for like often still parses.
    fn part(&mut self, input: &[u8], unit: usize) -> Range<usize> {
        let all = match unit {
            0 => runs(input, |byte| byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()),
            1 => {
                runs(input, |byte| byte != b'\n').into_iter().map(|it| it.start..input.len().min(it.end + 1)).collect()
            }
            2 => groups(input),
            3 => quoted(input),
            _ => Vec::new(),
        };
        self.random.pick(&all).unwrap_or_else(|| {
            let start = self.random.below(input.len() + 1);
            start..input.len().min(start + 1 + self.random.below(12))
        })
    }

    fn borrowed(&mut self, unit: usize) -> Vec<u8> {
        let other = self.earlier();
        other[self.part(&other, unit)].into()
    }

    fn word(&mut self) -> Vec<u8> {
        self.random.pick(&self.target.words).unwrap()
    }

    /// Repeats what leads from a group to one within it, or from just before a group to its inside.
    fn nest(&mut self, input: &[u8]) -> (Range<usize>, Vec<u8>) {
        let mut outer = self.part(input, 2);
        let inside = (outer.start + 1).min(outer.end)..outer.end.saturating_sub(1).max(outer.start + 1).min(outer.end);
        let within = self.random.pick(&groups(&input[inside.clone()])).filter(|_| self.random.below(2) == 0);
        let inner = within.map(|it| inside.start + it.start..inside.start + it.end).unwrap_or_else(|| {
            outer.start = outer.start.saturating_sub(self.random.below(3));
            inside
        });
        let (open, close) = (&input[outer.start..inner.start], &input[inner.end..outer.end]);
        let times = 1 + self.times(open.len() + close.len());
        (outer, [&open.repeat(times), &input[inner], &close.repeat(times)].concat())
    }

    /// Mostly few, sometimes around the usual limits, and seldom as many as fit.
    fn times(&mut self, size: usize) -> usize {
        let most = match self.random.below(64) {
            0 => usize::MAX,
            1..=3 => 600,
            4..=11 => 140,
            12..=23 => 30,
            _ => 3,
        };
        1 + self.random.below(most.min(self.target.longest / size.max(1)))
    }
}

fn runs(input: &[u8], belongs: impl Fn(u8) -> bool) -> Vec<Range<usize>> {
    let mut end = 0;
    let all = input.chunk_by(|one, next| belongs(*one) == belongs(*next)).filter_map(|run| {
        end += run.len();
        belongs(run[0]).then(|| end - run.len()..end)
    });
    all.collect()
}

fn groups(input: &[u8]) -> Vec<Range<usize>> {
    let (mut open, mut all) = (Vec::new(), Vec::new());
    for (at, byte) in input.iter().enumerate() {
        match byte {
            b'(' | b'[' | b'{' => open.push(at),
            b')' | b']' | b'}' => all.extend(open.pop().map(|start| start..at + 1)),
            _ => {}
        }
    }
    all
}

fn quoted(input: &[u8]) -> Vec<Range<usize>> {
    let marks = Vec::from_iter((0..input.len()).filter(|at| b"\"'".contains(&input[*at])));
    marks.chunks_exact(2).map(|pair| pair[0] + 1..pair[1]).collect()
}
