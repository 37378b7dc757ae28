//! Markup that a browser would not draw. The rest of the text stays byte for byte.

use std::ops::Range;
use std::sync::LazyLock;

use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};
use regex::Regex;

use super::style::{Sheet, Style};
use crate::{pattern, splice};

const UNDRAWN: [&str; 7] = ["script", "style", "template", "noscript", "noembed", "noframes", "datalist"];
const VOID: [&str; 13] =
    ["area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"];

/// A definition of a link to nowhere, which is how Markdown is given comments.
static MARKDOWN_COMMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?mR)^ {0,3}\[[^\]\n]*\]:[ \t]*(#|<>)[ \t]+["'(].*$"#));

/// An element whose end is still to come.
struct Open {
    name: Vec<u8>,
    start: usize,
    depth: usize,
}

pub(super) fn strip(text: &str) -> String {
    let text = if text.contains("]:") { MARKDOWN_COMMENT.replace_all(text, "") } else { text.into() };
    if !text.contains('<') {
        return text.into();
    }
    splice(&text, hidden(&text, &sheet_of(&text)).into_iter().map(|span| (span, "")).collect())
}

fn hidden(text: &str, sheet: &Sheet) -> Vec<Range<usize>> {
    let (mut spans, mut hiding, mut in_svg) = (Vec::new(), None::<Open>, false);
    for token in tokens(text) {
        match (token, &mut hiding) {
            (Token::StartTag(tag), Some(open)) if **tag.name == *open.name => open.depth += 1,
            (Token::EndTag(tag), Some(open)) if **tag.name == *open.name => {
                open.depth -= 1;
                spans.extend(hiding.take_if(|open| open.depth == 0).map(|open| open.start..tag.span.end));
            }
            (_, Some(_)) => {}
            (Token::StartTag(tag), None) if is_hidden(&tag, sheet) => {
                // In HTML proper, a slash does not close an element.
                match is_among(&tag, &VOID) || (in_svg && tag.self_closing) {
                    true => spans.push(tag.span.start..tag.span.end),
                    false => hiding = Some(Open { name: tag.name.to_vec(), start: tag.span.start, depth: 1 }),
                }
            }
            (Token::StartTag(tag), None) => in_svg |= is_among(&tag, &["svg"]) && !tag.self_closing,
            (Token::EndTag(tag), None) => in_svg &= **tag.name != *b"svg",
            (Token::Comment(comment), None) => spans.extend(aside(text, comment.span.start..comment.span.end)),
            (Token::ProcessingInstruction(it), None) => spans.extend(aside(text, it.span.start..it.span.end)),
            _ => {}
        }
    }
    spans.extend(hiding.map(|open| open.start..text.len()));
    spans
}

/// Browsers also take `<?…>` and `<!…>` for comments, but most of those are code or XML.
fn aside(text: &str, span: Range<usize>) -> Option<Range<usize>> {
    let source = text.get(span.clone())?;
    let is_code = ["<![CDATA[", "<?xml", "<?php"].iter().any(|start| source.starts_with(start));
    let is_prose = !is_code && source.ends_with('>') && source.split_whitespace().nth(3).is_some();
    (source.starts_with("<!--") || is_prose).then_some(span)
}

fn is_hidden(tag: &StartTag<usize>, sheet: &Sheet) -> bool {
    let attribute = |name: &str| tag.attributes.get(name.as_bytes()).map(|value| String::from_utf8_lossy(value));
    let named = |name, mark| {
        let value = attribute(name).unwrap_or_default();
        value.split_whitespace().any(|word| sheet.hides(&format!("{mark}{word}")))
    };
    let colours = [("color", "color"), ("bgcolor", "background")].into_iter();
    let colours = colours.filter_map(|(name, property)| Some(format!("{property}:{};", attribute(name)?)));
    let style: String = colours.chain(attribute("style").map(Into::into)).collect();
    is_among(tag, &UNDRAWN)
        || attribute("hidden").is_some()
        || (is_among(tag, &["input"]) && attribute("type").is_some_and(|kind| kind.eq_ignore_ascii_case("hidden")))
        || (is_among(tag, &["dialog"]) && attribute("open").is_none())
        || named("class", ".")
        || named("id", "#")
        || sheet.hides(&String::from_utf8_lossy(&tag.name))
        || Style::of(&style).hides(sheet.has_backgrounds)
}

fn sheet_of(text: &str) -> Sheet {
    let (mut css, mut in_style, mut has_backgrounds) = (String::new(), false, false);
    for token in tokens(text) {
        match token {
            Token::StartTag(tag) => {
                in_style = is_among(&tag, &["style"]);
                let value = |name: &str| tag.attributes.get(name.as_bytes()).map(|it| String::from_utf8_lossy(it));
                let colour = value("bgcolor").map(|colour| format!("background:{colour}"));
                let mut styles = colour.into_iter().chain(value("style").map(Into::into));
                has_backgrounds |= styles.any(|style| Style::of(&style).has_background());
            }
            Token::String(rules) if in_style => css.push_str(&String::from_utf8_lossy(&rules)),
            Token::EndTag(_) => in_style = false,
            _ => {}
        }
    }
    Sheet::of(&css, has_backgrounds)
}

fn tokens(text: &str) -> impl Iterator<Item = Token<usize>> {
    let mut emitter = DefaultEmitter::<usize>::new_with_span();
    emitter.naively_switch_states(true);
    Tokenizer::new_with_emitter(text, emitter).flatten()
}

fn is_among(tag: &StartTag<usize>, names: &[&str]) -> bool {
    names.iter().any(|name| name.as_bytes() == tag.name.as_slice())
}
