//! Cuts a long text to sizes that a model takes in, and asks about several at once.

use std::ops::Range;

use futures_util::future::try_join_all;

const AT_ONCE: usize = 4;

/// Parts of at most `most` bytes that add up to `text`, each cut at the best break in its second half.
pub(crate) fn pieces(text: &str, most: usize) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let (piece, after) = rest.split_at_checked(cut(rest, most))?;
        rest = after;
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

/// Spans of at most `most` bytes, such that any passage of up to a fifth of that lies whole in one.
pub(crate) fn windows(text: &str, most: usize) -> Vec<Range<usize>> {
    let (overlap, mut start) = (most / 5, 0);
    let mut all = Vec::new();
    while let Some(rest) = text.get(start..).filter(|rest| !rest.is_empty()) {
        let end = start + cut(rest, most);
        all.push(start..end);
        start = if end == text.len() { end } else { text.floor_char_boundary(end - overlap) };
    }
    all
}

fn cut(text: &str, most: usize) -> usize {
    if text.len() <= most {
        return text.len();
    }
    let start = text.get(..text.floor_char_boundary(most)).unwrap_or_default();
    let after = |mark: &str| start.rfind(mark).map(|at| at + mark.len()).filter(|end| *end > most / 2);
    ["\n\n", "\n", ". ", " "].into_iter().find_map(after).unwrap_or(start.len())
}

/// The results in order, or the first error.
pub(crate) async fn few_at_once<T, E>(mut all: Vec<impl Future<Output = Result<T, E>>>) -> Result<Vec<T>, E> {
    let mut results = Vec::new();
    while !all.is_empty() {
        let later = all.split_off(all.len().min(AT_ONCE));
        results.extend(try_join_all(std::mem::replace(&mut all, later)).await?);
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

        #[test]
        fn no_passage_falls_between_chunks(text in "[ab é😀.\n]{0,300}", most in 40_usize..90) {
            prop_assert_eq!(pieces(&text, most).collect::<String>(), text.as_str());
            prop_assert!(pieces(&text, most).all(|piece| piece.len() <= most));
            let all = windows(&text, most);
            prop_assert!(all.iter().all(|span| span.len() <= most && text.get(span.clone()).is_some()));
            for start in 0..text.len() {
                let end = (start + most / 5).min(text.len());
                prop_assert!(all.iter().any(|span| span.start <= start && end <= span.end));
            }
        }
    }
}
