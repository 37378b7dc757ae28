//! A JSON document that carries its own signature.

use std::collections::HashSet;
use std::path::Path;

use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseError;
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use scabbard_core::Problem;
use scabbard_core::json::DEEPEST;
use scabbard_core::text::without_bom;
use serde_json::{Map, Value};

use crate::Bundle;
use crate::input::{self, MIB};

const KEY: &str = "signature";
const LARGEST: u64 = 16 * MIB;
/// RFC 8785 encodes each number as a double, in which larger integers fall together.
const LARGEST_EXACT: f64 = ((1_u64 << 53) - 1) as f64;

pub(crate) struct Document<'a> {
    bom: &'a str,
    text: &'a str,
    syntax: ast::Object<'a>,
    members: Map<String, Value>,
    signature: Option<Value>,
}

impl<'a> Document<'a> {
    pub(crate) fn parse(content: &'a [u8]) -> Result<Self, Problem> {
        if content.len() as u64 > LARGEST {
            return Err(unfit("it is larger than the limit of 16 MiB"));
        }
        let whole = str::from_utf8(content).map_err(unfit)?;
        let text = without_bom(whole);
        let options = ParseOptions::default();
        let not_json = |error: ParseError| unfit(format!("it is not JSON: {error}"));
        let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options).map_err(not_json)?;
        let Some(ast::Value::Object(syntax)) = parsed.value else {
            return Err(unfit("it is not a JSON object"));
        };
        let mut members: Map<_, _> = jsonc_parser::parse_to_serde_value(text, &options).map_err(not_json)?;
        let signature = members.shift_remove(KEY).filter(|signature| !signature.is_null());
        Ok(Self { bom: whole.strip_suffix(text).unwrap_or_default(), text, syntax, members, signature })
    }

    pub(crate) fn bundle(&self) -> Result<Option<Bundle>, Problem> {
        self.signature.clone().map(Bundle::from_value).transpose()
    }

    /// The RFC 8785 encoding of all but the signature.
    pub(crate) fn signed_bytes(&self) -> Result<Vec<u8>, Problem> {
        check_members(&self.syntax, 1)?;
        serde_json_canonicalizer::to_vec(&self.members).map_err(unfit)
    }

    /// The same text, comments and all, with this signature.
    pub(crate) fn with(&self, bundle: &Value) -> String {
        let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        let (start, end, lead) = match (self.syntax.get(KEY), self.syntax.properties.last()) {
            (Some(old), _) => (old.value.start(), old.value.end(), String::new()),
            (None, Some(last)) => (last.end(), last.end(), format!(",{newline}  \"{KEY}\": ")),
            (None, None) => (self.syntax.start() + 1, self.syntax.start() + 1, format!("\"{KEY}\": ")),
        };
        let (before, after) = (self.text.get(..start).unwrap_or_default(), self.text.get(end..).unwrap_or_default());
        format!("{}{before}{lead}{bundle}{after}", self.bom)
    }
}

/// Refuses what the encoding would lose, since a reader could see in it something that was not signed.
fn check(value: &ast::Value, depth: usize) -> Result<(), Problem> {
    match value {
        _ if depth > DEEPEST => Err(unfit(format!("it nests deeper than the limit of {DEEPEST}"))),
        ast::Value::Object(object) => check_members(object, depth + 1),
        ast::Value::Array(array) => array.elements.iter().try_for_each(|item| check(item, depth + 1)),
        ast::Value::NumberLit(number) if !number.value.parse().is_ok_and(|n: f64| n.abs() <= LARGEST_EXACT) => {
            Err(unfit(format!("{:.40} is not a decimal number below 2^53", number.value)))
        }
        _ => Ok(()),
    }
}

fn check_members(object: &ast::Object, depth: usize) -> Result<(), Problem> {
    let mut seen = HashSet::new();
    object.properties.iter().try_for_each(|member| match seen.insert(member.name.as_str()) {
        true => check(&member.value, depth),
        false => Err(unfit(format!("the key `{:.80}` is there twice", member.name.as_str()))),
    })
}

fn unfit(cause: impl std::fmt::Display) -> Problem {
    Problem::new(format!("it cannot carry a signature: {cause}")).hint("mend it, or keep the signature beside it")
}

impl Bundle {
    /// The one under a JSON object's key `signature`. Other content has none.
    pub fn embedded(content: &[u8]) -> Result<Option<Self>, Problem> {
        Document::parse(content).ok().map_or(Ok(None), |document| document.bundle())
    }

    /// The one beside a file, or else the one in it.
    pub fn find(file: &Path) -> Result<Option<Self>, Problem> {
        match Self::beside(file)? {
            None => Self::embedded(&input::read_artifact(file)?),
            beside => Ok(beside),
        }
    }
}
