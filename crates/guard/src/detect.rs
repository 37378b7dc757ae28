//! The place for an injection detector.

use futures_util::future::BoxFuture;
use scabbard_core::Problem;
use scabbard_core::text::is_hidden;

use crate::Stopped;
use crate::fields::withheld;

const LONGEST_REASON: usize = 80;
/// A reason that shares this many characters in a row with the text is taken to quote it.
const QUOTE: usize = 16;

pub trait Detector: Send + Sync {
    /// A reason flags the text.
    fn detect<'a>(&'a self, text: &'a str) -> BoxFuture<'a, Result<Option<String>, Problem>>;
}

/// The agent reads this, so a reason that would bring it the text after all is left out.
pub(crate) fn flagged(reason: &str, text: &str) -> Stopped {
    let plain = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ").to_lowercase();
    let (lower, text) = (Vec::from_iter(plain(reason).chars()), plain(text));
    let quotes = || lower.windows(QUOTE).any(|run| text.contains(&String::from_iter(run)));
    match (1..=LONGEST_REASON).contains(&lower.len()) && !reason.contains(is_hidden) && !quotes() {
        true => withheld(&format!("the detector flagged it ({reason})")),
        false => withheld("the detector flagged it"),
    }
}
