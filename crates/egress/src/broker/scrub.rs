//! Removes secrets from a stream of bytes, wherever the stream is cut into chunks.

use std::collections::BTreeMap;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};

/// A part of a secret that is at least this long is looked for on its own.
const TELLING: usize = 12;
const PIECE: usize = 8;

/// The spellings of some secrets, each with a replacement of the same length, so that no length header goes wrong.
pub(crate) struct Needles {
    /// Sorted.
    spellings: Vec<(Vec<u8>, Vec<u8>)>,
    searcher: Option<AhoCorasick>,
    longest: usize,
}

pub(crate) struct Scrubber {
    needles: Arc<Needles>,
    /// The end of the stream so far, if it could be the start of a secret.
    held: Vec<u8>,
}

impl Needles {
    /// Takes pairs of a secret and its placeholder.
    pub(super) fn new<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut all = BTreeMap::new();
        for (real, placeholder) in pairs {
            // The shared start, such as `ghp_`, is no secret, and waiting on it would stall streams.
            let shared = real.bytes().zip(placeholder.bytes()).take_while(|(a, b)| a == b).count();
            let skip = if real.len() >= shared + TELLING { shared } else { 0 };
            let [real, placeholder] = [real, placeholder].map(|text| text.as_bytes().get(skip..).unwrap_or_default());
            let filler = || placeholder.iter().copied().filter(u8::is_ascii_alphanumeric).chain([b'x']).cycle();
            let fill = |needle: &[u8]| filler().take(needle.len()).collect::<Vec<_>>();
            let hidden = without_account(real);
            let runs = hidden.split(|byte| !byte.is_ascii_alphanumeric()).filter(|run| run.len() >= TELLING);
            all.extend(runs.map(|run| (run.to_vec(), fill(run))));
            // A server may cut a secret short, or break its base64 into lines. The pieces that stay whole still go,
            // unless the secret is made of words that ordinary text has too.
            let is_random = real.len() >= 2 * TELLING && real.iter().any(u8::is_ascii_digit);
            for form in base64_forms(real).into_iter().chain([hidden.to_vec()]).filter(|_| is_random) {
                all.extend(form.chunks_exact(PIECE).map(|piece| (piece.to_vec(), fill(piece))));
            }
            for (needle, replacement) in spellings(real).into_iter().zip(spellings(placeholder)) {
                let replacement = if replacement.len() == needle.len() { replacement } else { fill(&needle) };
                all.insert(needle, replacement);
            }
        }
        let spellings: Vec<_> = all.into_iter().filter(|(needle, _)| needle.len() > 2).collect();
        let searcher =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(spellings.iter().map(|s| &s.0));
        let longest = spellings.iter().map(|(needle, _)| needle.len()).max().unwrap_or(0);
        Self { spellings, searcher: searcher.ok(), longest }
    }

    /// Where the longest end of `bytes` starts that more bytes could complete to a needle.
    fn unfinished_from(&self, bytes: &[u8]) -> usize {
        let could_go_on = |start: &usize| {
            let end = bytes.get(*start..).unwrap_or_default();
            let next = self.spellings.partition_point(|(needle, _)| needle.as_slice() <= end);
            self.spellings.get(next).is_some_and(|(needle, _)| needle.starts_with(end))
        };
        (bytes.len().saturating_sub(self.longest)..bytes.len()).find(could_go_on).unwrap_or(bytes.len())
    }

    /// Replaces the needles that start before `limit`. Returns where the last one ends.
    fn replace(&self, bytes: &mut Bytes, limit: usize) -> usize {
        // A searcher that could not be built must not let anything through.
        let Some(searcher) = &self.searcher else {
            *bytes = vec![b'x'; bytes.len()].into();
            return bytes.len();
        };
        let found: Vec<_> = searcher.find_iter(&**bytes).take_while(|found| found.start() < limit).collect();
        let Some(last) = found.last() else { return 0 };
        let mut copy = bytes.to_vec();
        for found in &found {
            if let Some((place, (_, replacement))) =
                copy.get_mut(found.range()).zip(self.spellings.get(found.pattern().as_usize()))
            {
                place.copy_from_slice(replacement);
            }
        }
        *bytes = copy.into();
        last.end()
    }
}

impl Scrubber {
    pub(super) fn new(needles: Arc<Needles>) -> Self {
        Self { needles, held: Vec::new() }
    }

    /// Takes the next chunk, and returns all that is now safe to pass on.
    pub(crate) fn push(&mut self, chunk: Bytes, is_last: bool) -> Bytes {
        let mut bytes = if self.held.is_empty() { chunk } else { [&self.held, &*chunk].concat().into() };
        let limit = if is_last { bytes.len() } else { self.needles.unfinished_from(&bytes) };
        let replaced_to = self.needles.replace(&mut bytes, limit);
        self.held = bytes.split_off(limit.max(replaced_to)).into();
        bytes
    }

    pub(crate) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Scrubs a text that is complete in itself.
    pub(crate) fn whole(&self, text: &[u8]) -> Bytes {
        let mut bytes = Bytes::copy_from_slice(text);
        self.needles.replace(&mut bytes, text.len());
        bytes
    }

    pub(crate) fn headers(&self, headers: &mut HeaderMap) {
        let telling: Vec<_> =
            headers.keys().filter(|name| self.whole(name.as_ref()) != name.as_str()).cloned().collect();
        telling.into_iter().for_each(|name| drop(headers.remove(name)));
        for value in headers.values_mut() {
            *value =
                HeaderValue::from_maybe_shared(self.whole(value.as_bytes())).unwrap_or(HeaderValue::from_static(""));
        }
    }
}

/// A token of the form `NUMBER:KEY`, as Telegram's, starts with its account's id, which replies hold as a number.
fn without_account(secret: &[u8]) -> &[u8] {
    let digits = secret.iter().take_while(|byte| byte.is_ascii_digit()).count();
    secret
        .get(digits..)
        .and_then(|rest| rest.strip_prefix(b":"))
        .filter(|key| key.len() >= 2 * TELLING)
        .unwrap_or(secret)
}

/// The ways in which a server is likely to write `value`.
fn spellings(value: &[u8]) -> Vec<Vec<u8>> {
    type Escape = fn(u8) -> String;
    let escapes: [Escape; 9] = [
        |byte| format!("%{byte:02X}"),
        |byte| format!("%{byte:02x}"),
        |byte| format!("\\u{byte:04x}"),
        |byte| format!("\\u{byte:04X}"),
        |byte| format!("\\x{byte:02x}"),
        |byte| format!("&#{byte};"),
        |byte| format!("&#x{byte:x};"),
        |byte| format!("&#x{byte:X};"),
        |byte| format!("\\{}", char::from(byte)),
    ];
    let plain_sets: [fn(u8) -> bool; 4] = [
        |_| false,
        |byte| byte.is_ascii_alphanumeric(),
        |byte| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte),
        |byte| !b"/\\\"".contains(&byte),
    ];
    let mut all = vec![value.to_vec(), value.to_ascii_lowercase(), value.to_ascii_uppercase()];
    for (escape, is_plain) in escapes.iter().flat_map(|escape| plain_sets.iter().map(move |plain| (escape, plain))) {
        all.push(
            value
                .iter()
                .flat_map(|byte| if is_plain(*byte) { vec![*byte] } else { escape(*byte).into_bytes() })
                .collect(),
        );
    }
    all.extend([hex::encode(value), hex::encode_upper(value)].map(String::into_bytes));
    // UTF-16, in either byte order.
    all.push(value.iter().flat_map(|byte| [0, *byte]).skip(1).collect());
    all.extend(base64_forms(value));
    all
}

/// `value` in both alphabets, at each of the three places where it can start in a longer text.
fn base64_forms(value: &[u8]) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    for (engine, offset) in
        [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD].iter().flat_map(|e| (0..3).map(move |o| (e, o)))
    {
        // Only the characters that depend on no byte before or after.
        let encoded = engine.encode([&vec![0; offset], value].concat()).into_bytes();
        all.push(encoded.get((offset * 4).div_ceil(3)..(offset + value.len()) * 4 / 3).unwrap_or_default().into());
    }
    all
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const REAL: &str = "ghp_Zq7/Lw2+Xr9Tb4Yn6Vc1Hd8Kf3Ms5Pa0Ge";
    const PLACEHOLDER: &str = "ghp_a1b2c3d4e5f6g7h8i9j0k1l2m3n4o5p6q7";

    fn scrubber() -> Scrubber {
        Scrubber::new(Arc::new(Needles::new([(REAL, PLACEHOLDER)].into_iter())))
    }

    #[test]
    fn an_echo_turns_into_the_placeholder_and_an_event_is_not_held_back() {
        let passed = scrubber().push(format!("data: {REAL}\n\n").into(), false);
        assert_eq!(passed, format!("data: {PLACEHOLDER}\n\n"));
    }

    #[test]
    fn the_number_of_an_account_stays_and_its_key_goes() {
        let (real, placeholder) = ("1234567890:AAZq7Lw2Xr9Tb4Yn6Vc1Hd8Kf3", "a1b2c3d4e5f6g7h8i9j0k1l2m3n4o5p6q7r8s");
        let scrubber = Scrubber::new(Arc::new(Needles::new([(real, placeholder)].into_iter())));
        assert_eq!(scrubber.whole(format!("1234567890 {real}").as_bytes()), format!("1234567890 {placeholder}"));
        assert!(!scrubber.whole(b"AAZq7Lw2Xr9T").starts_with(b"AAZq7Lw2"));
    }

    #[test]
    fn base64_is_scrubbed_at_every_alignment() {
        for user in ["", "a", "ab"] {
            let scrubbed = scrubber().whole(BASE64_STANDARD.encode(format!("{user}:{REAL}!")).as_bytes());
            let decoded = String::from_utf8_lossy(&BASE64_STANDARD.decode(scrubbed).unwrap()).into_owned();
            assert!(decoded.contains(PLACEHOLDER.get(6..36).unwrap()), "{decoded}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(200) })]

        #[test]
        fn cuts_change_nothing(pieces in prop::collection::vec((0..60_usize, "[Zq7a-c%]{0,5}"), 1..5), cut in 1..40_usize) {
            let forms = spellings(REAL.as_bytes());
            let parts = pieces.iter().flat_map(|(form, text)| [forms[form % forms.len()].as_slice(), text.as_bytes()]);
            let stream = parts.collect::<Vec<_>>().concat();
            let mut scrubber = scrubber();
            let mut passed: Vec<u8> = stream.chunks(cut).flat_map(|chunk| scrubber.push(chunk.to_vec().into(), false)).collect();
            passed.extend(scrubber.push(Bytes::new(), true));
            prop_assert_eq!(&passed, &scrubber.whole(&stream));
            prop_assert_eq!(passed.len(), stream.len());
            for form in spellings(&REAL.as_bytes()[4..]) {
                prop_assert!(!passed.windows(form.len()).any(|window| window == form));
            }
        }
    }
}
