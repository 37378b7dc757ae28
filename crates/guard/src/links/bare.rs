//! Addresses that stand in plain text. Clients make links of them, and some fetch a preview unasked.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::pattern;

/// As far as the greediest client reads, so that nothing can be appended to an address that is kept.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:(?i-u:(?:https?|ftp|wss?):[/\\]|[a-z][a-z0-9+]{0,30}://|\bwww\.|\b(?:mailto|xmpp):))[^ \t\r\n<]+")
});

pub(super) fn find(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    let mut spans = Vec::new();
    let mut done = 0;
    for plain in ADDRESS.find_iter(text).map(|found| found.range()).chain(std::iter::once(text.len()..text.len())) {
        spans.extend(without_scheme(text, done..plain.start));
        done = plain.end;
        spans.push(plain);
    }
    let trimmed = spans.into_iter().filter_map(|span| Some((span.start, trim(text.get(span)?))));
    trimmed.filter(|(_, url)| !url.is_empty()).map(|(start, url)| (start..start + url.len(), url))
}

/// Such as `example.com/page`, each to the end of its word.
fn without_scheme(text: &str, part: Range<usize>) -> Vec<Range<usize>> {
    let words = text.get(part).unwrap_or_default().split([' ', '\t', '\r', '\n', '<']);
    let offset = |inner: &str| inner.as_ptr().addr().saturating_sub(text.as_ptr().addr());
    let span = |word| Some(offset(scabbard_core::tool::links(word).next()?)..offset(word) + word.len());
    words.filter_map(span).collect()
}

/// Leaves off the punctuation of the sentence, and brackets that the address did not open.
fn trim(mut url: &str) -> &str {
    let mut unopened = url.matches(')').count().saturating_sub(url.matches('(').count());
    loop {
        url = url.trim_end_matches(|c| "?!.,:;*_~'\"`>]}|”’".contains(c));
        match url.strip_suffix(')').filter(|_| unopened > 0) {
            Some(shorter) => (url, unopened) = (shorter, unopened - 1),
            None => return url,
        }
    }
}
