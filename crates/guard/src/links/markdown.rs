//! Links, images and HTML as Markdown renderers find them.

use std::ops::Range;

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag, TagEnd, TextMergeWithOffset};

use super::{Found, MARK, Survey, bare, leads_out, tags};

/// A link or an image whose end is still to come.
struct Open {
    url: Option<String>,
    span: Range<usize>,
    words: Option<Range<usize>>,
}

/// Renderers differ in whether they know tables and HTML, and each changes what else is a link.
pub(super) fn survey(text: &str, survey: &mut Survey) {
    let github = Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES | Options::ENABLE_STRIKETHROUGH;
    read(text, github, survey);
    let delimited = survey.delimited.len();
    read(text, Options::empty(), survey);
    if text.contains('<') {
        read(&without_html(text), github, survey);
    }
    survey.delimited.truncate(delimited);
}

/// Of the same length. A destination in angle brackets stays.
fn without_html(text: &str) -> String {
    let mut last = ' ';
    let blunt = |c: char| {
        let opens_tag = c == '<' && !matches!(last, '(' | ':');
        last = if c == ' ' { last } else { c };
        if opens_tag { '=' } else { c }
    };
    text.chars().map(blunt).collect()
}

fn read(text: &str, options: Options, survey: &mut Survey) {
    let parser = Parser::new_ext(text, options);
    for (_, definition) in parser.reference_definitions().iter().filter(|(_, it)| leads_out(&it.dest)) {
        let (urls, span) = (vec![definition.dest.to_string()], definition.span.clone());
        survey.delimited.extend(place_of(&definition.dest, text, span.clone()));
        survey.found.push(Found { urls, edits: vec![(span, String::new())] });
    }
    let (mut open, mut block) = (Vec::<Open>::new(), String::new());
    for (event, span) in TextMergeWithOffset::new(parser.into_offset_iter()) {
        let ends_link = matches!(event, Event::End(TagEnd::Link | TagEnd::Image));
        if let Some(link) = open.last_mut().filter(|_| !ends_link) {
            link.words.get_or_insert(span.clone()).end = span.end;
        }
        match event {
            Event::Start(Tag::Link { link_type, dest_url, .. } | Tag::Image { link_type, dest_url, .. }) => {
                let url = Some(dest_url.to_string()).filter(|url| link_type != LinkType::Email && leads_out(url));
                open.push(Open { url, span, words: None });
            }
            Event::End(_) if ends_link => open.pop().into_iter().for_each(|link| link.close(text, survey)),
            Event::Html(line) => block.push_str(&line),
            Event::End(TagEnd::HtmlBlock) => tags::survey_rendered(&std::mem::take(&mut block), text, span, survey),
            Event::InlineHtml(tag) => tags::survey_rendered(&tag, text, span, survey),
            // Entities and escapes are undone before a client looks for bare addresses.
            Event::Text(shown) if text.get(span.clone()) != Some(&shown) => {
                let source = text.get(span.clone()).unwrap_or_default();
                let written = std::collections::HashSet::<_>::from_iter(bare::find(source).map(|(_, url)| url));
                let urls = bare::find(&shown).filter(|(_, url)| !written.contains(url)).map(|(_, url)| url.into());
                let found = Found { urls: urls.collect(), edits: vec![(span, shown.to_string())] };
                survey.doubtful.extend(Some(found).filter(|found| !found.urls.is_empty()));
            }
            _ => {}
        }
    }
}

impl Open {
    fn close(self, text: &str, survey: &mut Survey) {
        let Some(url) = self.url else { return };
        let is_auto = text.get(self.span.clone()).is_some_and(|source| source.starts_with('<'));
        match self.words.filter(|words| !is_auto && self.span.start < words.start && words.end < self.span.end) {
            Some(words) => {
                let (before, after) = (self.span.start..words.start, words.end..self.span.end);
                survey.delimited.extend(place_of(&url, text, after.clone()));
                survey.delimited.push(after.start..after.start + 1);
                let edits = vec![(before, String::new()), (after, format!(" {MARK}"))];
                survey.found.push(Found { urls: vec![url], edits });
            }
            None => {
                survey.delimited.extend(place_of(&url, text, self.span.clone()));
                survey.found.push(Found::at(self.span, vec![url]));
            }
        }
    }
}

fn place_of(url: &str, text: &str, within: Range<usize>) -> Option<Range<usize>> {
    let source = text.get(within.clone())?;
    let place = |spelt: &str| source.find(spelt).map(|at| within.start + at..within.start + at + spelt.len());
    place(url).or_else(|| place(&url.replace('&', "&amp;")))
}
