//! Feeds a parser mutated input. `docs/architecture.md` says how to run it.
//!
//! A test starts itself again as a worker process, so that its input can be shown even after a stack overflow, and its
//! time and memory can be told from those of other tests.
#![expect(
    clippy::unwrap_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::print_stdout,
    reason = "only tests use this crate, and a panic is how they fail"
)]

mod mutate;
mod watch;
mod work;

use std::path::Path;

use crate::mutate::Random;

pub struct Target {
    name: &'static str,
    seeds: Vec<Vec<u8>>,
    words: Vec<Vec<u8>>,
    inputs: usize,
    longest: usize,
}

impl Target {
    /// Reads `seeds/NAME.txt`: a dictionary and then the seeds, with a line `----` between each two. A control picture
    /// such as `␍` or `␠` stands for its character. A quick run makes this many `inputs`.
    pub fn new(name: &'static str, inputs: usize) -> Self {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("seeds/{name}.txt"));
        let text = std::fs::read_to_string(file).unwrap();
        let mut parts = text.trim_end_matches('\n').split("\n----\n");
        let words = parts.next().unwrap().split_ascii_whitespace().map(with_controls).collect();
        Self { name, words, seeds: parts.map(with_controls).collect(), inputs, longest: 256 << 10 }
    }

    #[must_use]
    pub fn seeds(mut self, more: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        self.seeds.extend(more.into_iter().map(Into::into));
        self
    }

    #[must_use]
    pub fn longest(self, longest: usize) -> Self {
        Self { longest, ..self }
    }

    /// `check` panics at a defect, and returns whether the input got past the parser's syntax. Call this once in a test.
    pub fn run(self, check: impl Fn(&[u8]) -> bool) {
        match std::env::var_os(watch::WORKER) {
            Some(folder) => work::work(&self, folder.as_ref(), &check),
            None => match watch::watch(watch::USUAL) {
                Ok(summary) => println!("{summary}"),
                Err(failure) => panic!("{failure}"),
            },
        }
    }

    /// For a parser that is only ever given UTF-8.
    pub fn run_text(self, check: impl Fn(&str) -> bool) {
        self.run(|bytes| check(&String::from_utf8_lossy(bytes)));
    }
}

/// `bytes` in pieces of many sizes, the same on every call.
pub fn chunks(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut random = Random::new(bytes.len() as u64);
    std::iter::from_fn(move || {
        let most = [1, 3, 50][random.below(3)];
        bytes.split_off(..bytes.len().min(1 + random.below(most))).filter(|piece| !piece.is_empty())
    })
}

/// An error is for a person at a terminal, whatever the input held.
#[track_caller]
pub fn assert_readable(error: &impl ToString) {
    let text = error.to_string();
    assert!(!text.trim().is_empty() && !text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

fn with_controls(text: &str) -> Vec<u8> {
    let plain = |c| if ('␀'..='␠').contains(&c) { char::from((c as u32 - '␀' as u32) as u8) } else { c };
    String::from_iter(text.chars().map(plain)).into()
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;
    use crate::watch::Limits;

    /// What is reported of a parser that calls `defect` on a word which is only in the dictionary.
    fn report(limits: Limits, defect: fn()) -> String {
        let (seeds, words) = (vec![b"one two".into()], vec![b"needle".into()]);
        let target = Target { name: "planted", seeds, words, inputs: 1000, longest: 100 };
        if let Some(folder) = std::env::var_os(watch::WORKER) {
            work::work(&target, folder.as_ref(), &|input| {
                String::from_utf8_lossy(input).contains("needle").then(defect);
                true
            });
        }
        let report = watch::watch(limits).unwrap_err();
        std::fs::remove_dir_all(report.rsplit_once("kept in ").unwrap().1).unwrap();
        assert!(report.contains("needle"), "{report}");
        report
    }

    #[test]
    fn a_panic_is_shown_with_the_smallest_input() {
        assert!(report(watch::USUAL, || panic!("planted")).contains("input: \"needle\""));
    }

    #[test]
    fn a_stack_overflow_is_shown_with_its_input() {
        fn descend() {
            black_box(descend as fn())();
            black_box(());
        }
        assert!(report(watch::USUAL, descend).contains("overflowed its stack"));
    }

    #[test]
    fn endless_work_is_stopped() {
        let spin = || while black_box(true) {};
        assert!(report(Limits { seconds: 1, ..watch::USUAL }, spin).contains("of processor time"));
    }

    #[test]
    fn too_much_memory_is_stopped() {
        let hoard = || {
            let _held = black_box(vec![1_u8; 128 << 20]);
            while black_box(true) {}
        };
        assert!(report(Limits { mebibytes: 64, ..watch::USUAL }, hoard).contains("of memory"));
    }
}
