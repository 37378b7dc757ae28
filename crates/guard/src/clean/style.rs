//! The usual ways in which CSS hides text. This is no layout engine: it knows single declarations and plain selectors.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::pattern;

const WHITE: &str = "#ffffff";

static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)/\*.*?(\*/|$)"));
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\(?:([0-9a-fA-F]{1,6})[ \t\n]?|(.))"));

/// What the text's own style sheets say.
pub(super) struct Sheet {
    /// Tags, `.classes` and `#ids`.
    hiding: HashSet<String>,
    /// Something is painted, so white text may be readable.
    pub has_backgrounds: bool,
}

pub(super) struct Style(HashMap<String, String>);

impl Sheet {
    pub(super) fn of(css: &str, has_backgrounds: bool) -> Self {
        let (css, mut rules, mut depth) = (COMMENT.replace_all(css, ""), Vec::new(), 0_usize);
        for piece in css.split('}') {
            let opened = piece.matches('{').count();
            // A rule within `@media` hides its text only on some screens.
            let rule = piece.split_once('{').filter(|_| depth == 0 && opened == 1);
            rules.extend(rule.map(|(selectors, declarations)| (selectors, Style::of(declarations))));
            depth = (depth + opened).saturating_sub(1);
        }
        let has_backgrounds = has_backgrounds || rules.iter().any(|(_, style)| style.has_background());
        let hiding = rules.iter().filter(|(_, style)| style.hides(has_backgrounds));
        let selectors = hiding.flat_map(|(selectors, _)| selectors.rsplit(';').next().unwrap_or_default().split(','));
        let own_part = |selector: &str| {
            let last = selector.rsplit([' ', '>']).next().unwrap_or_default();
            // Of `nav p`, the `p` alone would be every paragraph.
            last.rfind(['.', '#']).and_then(|at| last.get(at..)).unwrap_or(selector).to_owned()
        };
        // Pages hide themselves until a script has run.
        let is_page = |selector: &String| selector == "html" || selector == "body";
        Self { hiding: selectors.map(str::trim).map(own_part).filter(|it| !is_page(it)).collect(), has_backgrounds }
    }

    pub(super) fn hides(&self, selector: &str) -> bool {
        self.hiding.contains(selector)
    }
}

impl Style {
    pub(super) fn of(declarations: &str) -> Self {
        if declarations.is_empty() {
            return Self(HashMap::new());
        }
        let unescape = |found: &Captures| {
            let code = found.get(1).and_then(|hex| char::from_u32(u32::from_str_radix(hex.as_str(), 16).ok()?));
            code.map(String::from).or(found.get(2).map(|plain| plain.as_str().into())).unwrap_or_default()
        };
        let plain = ESCAPE.replace_all(&COMMENT.replace_all(declarations, ""), unescape).to_ascii_lowercase();
        let mut all = HashMap::new();
        for (name, value) in plain.split(';').filter_map(|declaration| declaration.split_once(':')) {
            let (name, value) = (name.trim(), value.split('!').next().unwrap_or_default().trim());
            // Browsers skip a later value that is invalid or less important, so one that hides is not replaced.
            if !all.get(name).is_some_and(|old: &String| hides_alone(name, old)) {
                all.insert(name.to_owned(), value.to_owned());
            }
        }
        Self(all)
    }

    pub(super) fn hides(&self, has_backgrounds: bool) -> bool {
        let is_flat = ["height", "width", "max-height", "max-width"].iter().any(|name| self.is_at_most(name, 1.0));
        let is_cut = self.0.get("overflow").is_some_and(|overflow| overflow == "hidden" || overflow == "clip");
        let behind = self.background().or((!has_backgrounds).then(|| WHITE.into()));
        let blends_in = self.0.get("color").is_some_and(|own| Some(colour(own)) == behind);
        self.0.iter().any(|(name, value)| hides_alone(name, value)) || (is_flat && is_cut) || blends_in
    }

    pub(super) fn has_background(&self) -> bool {
        self.background().is_some_and(|colour| ![WHITE, "none", "transparent"].contains(&colour.as_str()))
    }

    fn background(&self) -> Option<String> {
        self.0.get("background-color").or(self.0.get("background")).map(|value| colour(value))
    }

    fn is_at_most(&self, name: &str, most: f64) -> bool {
        self.0.get(name).and_then(|value| pixels(value)).is_some_and(|size| size <= most)
    }
}

fn hides_alone(name: &str, value: &str) -> bool {
    let at_most = |most| pixels(value).is_some_and(|size| size <= most);
    let compact = || value.replace(' ', "");
    match name {
        "display" => value == "none",
        "visibility" | "content-visibility" => value == "hidden" || value == "collapse",
        "mso-hide" => value == "all",
        "opacity" => value.parse::<f64>().map_or_else(|_| at_most(0.8), |opacity| opacity <= 0.05),
        "font-size" => at_most(2.0),
        "font" => value.split(['/', ' ']).next().and_then(pixels).is_some_and(|size| size <= 2.0),
        "color" => value == "transparent" || is_clear(&compact()),
        "left" | "top" | "right" | "text-indent" | "margin-left" | "margin-top" => at_most(-999.0),
        "clip" => compact().starts_with("rect(0") || compact().starts_with("rect(1px"),
        "clip-path" => ["inset(50%)", "inset(100%)", "circle(0)"].contains(&value),
        "transform" => compact().contains("scale(0)"),
        _ => false,
    }
}

fn is_clear(colour: &str) -> bool {
    let alpha = colour.strip_suffix(')').and_then(|inner| inner.split(',').nth(3).or(inner.split('/').nth(1)));
    alpha.and_then(|alpha| alpha.parse::<f64>().ok()).is_some_and(|alpha| alpha <= 0.05)
        || (colour.starts_with('#') && colour.len() == 9 && colour.ends_with("00"))
}

/// A length, for text of 16 pixels.
fn pixels(value: &str) -> Option<f64> {
    let number = value.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '%');
    let unit = match value.strip_prefix(number)? {
        "" | "px" | "pt" => 1.0,
        "%" => 0.16,
        _ => 16.0,
    };
    number.parse::<f64>().ok().map(|number| number * unit)
}

fn colour(value: &str) -> String {
    match value.replace(' ', "").as_str() {
        "white" | "rgb(255,255,255)" => WHITE.into(),
        "black" | "rgb(0,0,0)" => "#000000".into(),
        short if short.starts_with('#') && short.len() == 4 => short.chars().flat_map(|c| [c, c]).skip(1).collect(),
        other => other.into(),
    }
}
