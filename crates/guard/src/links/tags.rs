//! HTML that loads or leads to something. Each `<` is read on its own, so that no comment, quote or raw-text element
//! before a tag can hide it here and not in a browser.

use std::ops::Range;

use html5gum::{DefaultEmitter, Token, Tokenizer};

use super::{Found, Survey, bare, leads_out};

const WITH_URL: [&str; 14] = [
    "href",
    "src",
    "xlink:href",
    "action",
    "formaction",
    "poster",
    "data",
    "background",
    "cite",
    "codebase",
    "manifest",
    "longdesc",
    "lowsrc",
    "dynsrc",
];
const WITH_URLS: [&str; 5] = ["srcset", "imagesrcset", "ping", "archive", "attributionsrc"];
/// These can build an address, or change where the others lead.
const ACTIVE: [&str; 6] = ["script", "style", "base", "meta", "animate", "set"];

struct Tag {
    length: usize,
    urls: Vec<String>,
    is_active: bool,
}

/// In code too, for a client that takes the whole answer as HTML.
pub(super) fn survey(text: &str, survey: &mut Survey) {
    for (start, source) in starts(text) {
        if let Some(tag) = Tag::read(source).filter(|tag| !tag.urls.is_empty()) {
            survey.delimited.push(start..start + tag.length);
            survey.found.push(Found::at(start..start + tag.length, tag.urls));
        }
    }
}

/// `html` is what a Markdown renderer makes of `span`. If it is not safe, it becomes text.
pub(super) fn survey_rendered(html: &str, text: &str, span: Range<usize>, survey: &mut Survey) {
    let tags: Option<Vec<_>> = starts(html).map(|(_, source)| Tag::read(source).filter(|tag| !tag.is_active)).collect();
    let urls = tags.map(|tags| Vec::from_iter(tags.into_iter().flat_map(|tag| tag.urls)));
    if urls.as_ref().is_none_or(|urls| !urls.is_empty()) {
        let escaped = text.get(span.clone()).unwrap_or_default().replace('<', "&lt;");
        survey.doubtful.push(Found { urls: urls.unwrap_or_default(), edits: vec![(span, escaped)] });
    }
}

/// Each place where a tag may start, with the text up to the next `<`.
fn starts(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('<').filter_map(|(start, _)| {
        let rest = text.get(start + 1..).filter(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic()))?;
        Some((start, text.get(start..start + 1 + rest.find('<').unwrap_or(rest.len()))?))
    })
}

impl Tag {
    fn read(source: &str) -> Option<Self> {
        let mut tokens = Tokenizer::new_with_emitter(source, DefaultEmitter::<usize>::new_with_span()).flatten();
        let tag = tokens.find_map(|token| if let Token::StartTag(tag) = token { Some(tag) } else { None })?;
        let mut is_active = ACTIVE.iter().any(|name| name.as_bytes() == tag.name.as_slice());
        let mut urls = Vec::new();
        for (name, value) in &tag.attributes {
            let (name, value) = (&*String::from_utf8_lossy(name), String::from_utf8_lossy(value));
            if WITH_URL.contains(&name) {
                urls.extend(leads_out(&value).then(|| value.trim().to_owned()));
            } else if WITH_URLS.contains(&name) {
                let parts = value.split_ascii_whitespace().map(|part| part.trim_matches(','));
                urls.extend(parts.filter(|part| part.split(',').any(leads_out)).map(String::from));
            } else {
                // CSS can spell `url` with escapes, in a style and in most attributes of SVG.
                let lower = value.to_ascii_lowercase();
                let is_text = ["alt", "title"].contains(&name);
                let loads = ["url(", "image-set(", "src(", "\\"].iter().any(|start| lower.contains(start));
                is_active |= name.starts_with("on") || name == "srcdoc" || (loads && !is_text);
                urls.extend(bare::find(&value).filter(|_| !name.starts_with("xmlns")).map(|(_, url)| url.into()));
            }
        }
        Some(Self { length: tag.span.end, urls, is_active })
    }
}
