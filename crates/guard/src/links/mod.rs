//! The links and images of an answer, in every form that a renderer, a chat client or a terminal would follow.

mod bare;
mod markdown;
mod tags;

use std::collections::HashSet;
use std::ops::Range;

use url::Url;

use crate::splice;

const MARK: &str = "(link removed)";
const MOST_ROUNDS: usize = 12;

/// A part of the text that leads somewhere.
struct Found {
    /// If there are none, it runs code or cannot be read, and is never kept.
    urls: Vec<String>,
    /// What takes it out.
    edits: Vec<(Range<usize>, String)>,
}

#[derive(Default)]
struct Survey {
    found: Vec<Found>,
    /// These need a cruder edit, which waits until no finer one is left.
    doubtful: Vec<Found>,
    /// Where the syntax says how far a URL goes, so that it is not read again as a bare one.
    delimited: Vec<Range<usize>>,
}

/// Each address once, as [`remove_links`] would ask about it.
pub fn links_in(text: &str) -> Vec<String> {
    let (survey, mut seen) = (Survey::of(text), HashSet::new());
    let mut all = Vec::from_iter(survey.found.into_iter().chain(survey.doubtful));
    all.sort_by_key(|found| found.edits.first().map(|(span, _)| span.start));
    all.into_iter().flat_map(|found| found.urls).filter(|url| seen.insert(url.clone())).collect()
}

/// Takes out each link and image whose address `keep` does not know, and leaves its words.
pub fn remove_links(text: &str, keep: &dyn Fn(&str) -> bool) -> String {
    let must_go = |found: &Found| found.urls.is_empty() || !found.urls.iter().all(|url| keep(url));
    let mut text = text.to_owned();
    // What is left on both sides of a cut can make a new link.
    for _ in 0..MOST_ROUNDS {
        let Survey { found, doubtful, .. } = Survey::of(&text);
        let Some(due) = [found, doubtful].into_iter().find(|all| all.iter().any(must_go)) else { return text };
        let edits = due.iter().filter(|found| must_go(found)).flat_map(|found| &found.edits);
        text = splice(&text, edits.map(|(span, new)| (span.clone(), new.as_str())).collect());
    }
    "(answer removed, as it hides links within links)".into()
}

impl Survey {
    fn of(text: &str) -> Self {
        let mut survey = Self::default();
        markdown::survey(text, &mut survey);
        tags::survey(text, &mut survey);
        let mut rest = text.as_bytes().to_vec();
        survey.delimited.iter().for_each(|span| rest.get_mut(span.clone()).unwrap_or_default().fill(b' '));
        let rest = String::from_utf8(rest).unwrap_or_else(|_| text.into());
        survey.found.extend(bare::find(&rest).map(|(span, url)| Found::at(span, vec![url.into()])));
        survey
    }
}

impl Found {
    fn at(span: Range<usize>, urls: Vec<String>) -> Self {
        Self { urls, edits: vec![(span, MARK.into())] }
    }
}

/// Whether a browser would leave the page's own site for `url`.
fn leads_out(url: &str) -> bool {
    let mut start = url.trim_start_matches(|c| c <= ' ').chars().filter(|c| !matches!(c, '\t' | '\n' | '\r'));
    let has_host = [start.next(), start.next()].iter().all(|c| matches!(c, Some('/' | '\\')));
    has_host || Url::parse(url) != Err(url::ParseError::RelativeUrlWithoutBase)
}
