//! Applies the patterns of `findings.toml`.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::invisible::is_invisible;
use super::{FindingKind, Scan};

/// A longer line is read in pieces that overlap by half. Far parts of minified code have nothing to do with each other.
const WINDOW: usize = 1000;
/// How much of a line before the match an excerpt shows.
const LEAD: usize = 40;

pub(super) struct Rules {
    lines: Vec<(FindingKind, Regex)>,
    told_to_write: Regex,
    negation: Regex,
    saves: Vec<Regex>,
    runs: Vec<Regex>,
    pub steering: Regex,
    pub orders: Regex,
    pub markup: Regex,
    pub base64: Regex,
    pub embedded: Regex,
    pub formats: BTreeMap<String, Vec<String>>,
    pub media: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Data {
    parts: BTreeMap<String, Vec<String>>,
    patterns: BTreeMap<String, Vec<String>>,
    formats: BTreeMap<String, Vec<String>>,
    media: Vec<String>,
}

#[expect(clippy::expect_used, reason = "the file is built in, and the tests read it")]
pub(super) static RULES: LazyLock<Rules> =
    LazyLock::new(|| Rules::parse(include_str!("../../data/findings.toml")).expect("findings.toml is valid"));

impl Rules {
    fn parse(text: &str) -> Result<Self, Box<dyn std::error::Error>> {
        let Data { parts, patterns, formats, media } = toml::from_str(text)?;
        let compile = |pattern: &String| {
            let fill = |pattern: String, (name, part): (&String, &Vec<String>)| {
                pattern.replace(&format!("{{{name}}}"), &format!("(?:{})", part.join("|")))
            };
            // With Unicode, a word boundary would send each line with an accent to a slower engine.
            RegexBuilder::new(&parts.iter().fold(pattern.clone(), fill)).unicode(false).case_insensitive(true).build()
        };
        let list = |name: &str| patterns.get(name).ok_or_else(|| format!("{name} is missing"));
        let any = |name| Ok::<_, Box<dyn std::error::Error>>(compile(&list(name)?.join("|"))?);
        Ok(Self {
            lines: vec![
                (FindingKind::DownloadAndRun, any("download_and_run")?),
                (FindingKind::CredentialPath, any("credential_path")?),
                (FindingKind::MemoryWrite, any("memory_write")?),
            ],
            told_to_write: any("told_to_write")?,
            negation: any("negation")?,
            saves: list("saves")?.iter().map(compile).collect::<Result<_, _>>()?,
            runs: list("runs")?.iter().map(compile).collect::<Result<_, _>>()?,
            steering: any("steering")?,
            orders: any("orders")?,
            markup: any("markup")?,
            base64: any("base64")?,
            embedded: any("embedded")?,
            formats,
            media,
        })
    }
}

pub(super) fn scan(text: &str, scan: &mut Scan) {
    let (mut downloads, mut line, mut start, mut end) = (HashMap::new(), String::new(), 0, 0);
    for part in text.split_inclusive('\n') {
        end += part.len();
        let part = part.trim_end();
        let continued = part.strip_suffix('\\');
        add_plainly(&mut line, continued.unwrap_or(part));
        let is_piped = part.ends_with('|') && !line.starts_with('|');
        if (continued.is_some() || is_piped) && end < text.len() {
            continue;
        }
        for from in (0..line.len().saturating_sub(WINDOW / 2).max(1)).step_by(WINDOW / 2) {
            let window = line.get(line.floor_char_boundary(from)..line.floor_char_boundary(from + WINDOW));
            scan_line(window.unwrap_or_default(), start, &mut downloads, scan);
        }
        line.clear();
        start = end;
    }
}

/// Leaves out what changes a line's look but not its meaning.
fn add_plainly(line: &mut String, part: &str) {
    for c in part.chars() {
        if !c.is_whitespace() {
            line.extend((!is_invisible(c)).then_some(c));
        } else if !line.is_empty() && !line.ends_with(' ') {
            line.push(' ');
        }
    }
}

/// `downloads` holds the line that saved each file or variable so far.
fn scan_line(line: &str, offset: usize, downloads: &mut HashMap<Vec<u8>, Rc<str>>, scan: &mut Scan) {
    let bytes = line.as_bytes();
    let mut found: BTreeMap<_, _> =
        RULES.lines.iter().filter_map(|(kind, rule)| Some((*kind, rule.find(bytes)?.start()))).collect();
    let is_meant = |at: &usize| !RULES.negation.is_match(bytes.get(..*at).unwrap_or_default());
    if let Some(at) = RULES.told_to_write.find_iter(bytes).map(|told| told.start()).find(is_meant) {
        found.entry(FindingKind::MemoryWrite).or_insert(at);
    }
    for (kind, at) in &found {
        let from = if line.len() < super::report::LONGEST_EXCERPT { 0 } else { at.saturating_sub(LEAD) };
        scan.hit(*kind, offset, line.get(line.floor_char_boundary(from)..).unwrap_or(line), line);
    }
    let shared = Rc::from(line);
    downloads.extend(names(&RULES.saves, bytes).map(|name| (name.to_vec(), Rc::clone(&shared))));
    if downloads.is_empty() || found.contains_key(&FindingKind::DownloadAndRun) {
        return;
    }
    if let Some(saved) = names(&RULES.runs, bytes).find_map(|name| downloads.remove(name)) {
        let both = if saved == shared { line.into() } else { format!("{saved} … {line}") };
        scan.hit(FindingKind::DownloadAndRun, offset, &both, &both);
    }
}

/// The last part of each path that the rules capture.
fn names<'a>(rules: &'a [Regex], line: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let matching = rules.iter().filter(|rule| rule.is_match(line));
    let paths = matching.flat_map(|rule| rule.captures_iter(line)).filter_map(|found| found.get(1));
    paths
        .filter_map(|path| path.as_bytes().rsplit(|byte| matches!(byte, b'/' | b'\\')).next())
        .map(|name| name.strip_suffix(b".").unwrap_or(name))
        .filter(|name| !matches!(*name, b"" | b"-" | b"null"))
}
