//! A skill, as its `SKILL.md` describes it.

mod asks;
mod front_matter;
mod search;
mod yaml;

use std::collections::BTreeSet;
use std::path::Path;

use scabbard_core::Problem;
use scabbard_core::text::{printable, without_bom};
use serde_json::Value;
use unicode_security::GeneralSecurityProfile;

pub use self::search::find_skills;
use crate::Ask;
use crate::files::read_text;

const FILE: &str = "SKILL.md";
const LARGEST_MIB: u64 = 4;
const MOST_ASKS: usize = 500;
const LONGEST_NAME: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Skill {
    /// Safe as the name of a folder.
    pub name: String,
    /// As written, so it may hold anything.
    pub description: String,
    /// Printable, but of any form.
    pub version: Option<String>,
    /// Only a claim.
    pub author: Option<String>,
    pub asks: BTreeSet<Ask>,
}

impl Skill {
    pub fn read(dir: &Path) -> Result<Self, Problem> {
        let path = dir.join(FILE);
        if path.symlink_metadata().is_err() {
            return Err(Problem::new(format!("{} has no {FILE}", dir.display())).hint("name the folder that holds one"));
        }
        let text = read_inside(dir, FILE)?;
        Self::parse(dir, without_bom(&text)).map_err(|problem| problem.within(path.display().to_string()))
    }

    fn parse(dir: &Path, text: &str) -> Result<Self, Problem> {
        if text.starts_with("\u{fffd}\u{fffd}") && text.contains('\0') {
            return Err(Problem::new("it is UTF-16, which agents do not read").hint("save it as UTF-8"));
        }
        let (front, body) = front_matter::split(text)?;
        let field = |places: &[&str]| {
            places
                .iter()
                .find_map(|place| front.pointer(place)?.as_str().map(str::trim).filter(|text| !text.is_empty()))
        };
        let shown = |places: &[&str]| field(places).map(|text| printable(text).into_owned());
        let folder = || Some(dir.canonicalize().ok()?.file_name()?.to_string_lossy().into_owned());
        let first_line = || body.lines().map(|line| line.trim_matches(['#', ' ', '\t'])).find(|line| !line.is_empty());
        let mut asks = asks::declared(&front)?;
        asks.extend(asks::on_load(text));
        asks.extend(asks::for_codex(dir)?);
        if asks.len() > MOST_ASKS {
            return Err(Problem::new(format!("it asks for more than the limit of {MOST_ASKS} things"))
                .hint("split it into several skills"));
        }
        Ok(Self {
            name: safe_name(&field(&["/name"]).map(Into::into).or_else(folder).unwrap_or_default())?,
            description: field(&["/description"]).or_else(first_line).unwrap_or_default().into(),
            version: shown(&["/version", "/metadata/version"]),
            author: shown(&["/author", "/author/name", "/metadata/author", "/metadata/author/name"]),
            asks,
        })
    }
}

fn read_inside(dir: &Path, name: &str) -> Result<String, Problem> {
    let real = |path: &Path| path.canonicalize().map_err(|error| Problem::io("read", path, error));
    let path = dir.join(name);
    if !real(&path)?.starts_with(real(dir)?) {
        return Err(
            Problem::io("read", &path, "it is a link that leads outside the folder").hint("put the file itself there")
        );
    }
    read_text(&path, LARGEST_MIB)
}

fn safe_name(written: &str) -> Result<String, Problem> {
    // Many skills have a title for a name.
    let name = if written.contains(' ') { written.to_lowercase().replace(' ', "-") } else { written.into() };
    let is_letter = |c: char| c.is_alphanumeric() && c.identifier_allowed();
    if name.starts_with(is_letter)
        && name.chars().all(|c| is_letter(c) || "-_.".contains(c))
        && name.chars().count() <= LONGEST_NAME
        && name.len() < 256
    {
        return Ok(name);
    }
    Err(Problem::new(format!("`{written:.80}` cannot be the name of a skill")).hint(format!(
        "set `name` to at most {LONGEST_NAME} letters, digits, hyphens, dots and underscores, with a letter or digit first"
    )))
}

/// A list's members, or else the one value.
fn members(value: Option<&Value>) -> &[Value] {
    match value {
        Some(Value::Array(items)) => items,
        Some(Value::Null) | None => &[],
        Some(other) => std::slice::from_ref(other),
    }
}
