//! Other programs' settings files: read as one tree, and edited without losing comments or layout.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::glob::{name_matches, parts_match};
use crate::secret::dotenv_values;
use crate::text::without_bom;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// With comments, trailing commas and the rest of JSON5.
    Json,
    Toml,
    /// Can be read, but not edited.
    Dotenv,
}

/// The keys that lead to a value.
pub type KeyPath = Vec<String>;

/// One difference between two trees. Lists count as single values.
#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    pub path: KeyPath,
    /// `None` for a removal.
    pub value: Option<Value>,
}

impl Format {
    /// The format that a file's name implies.
    pub fn of(name: &str) -> Option<Self> {
        match name.rsplit('.').next()? {
            "json" | "jsonc" | "json5" => Some(Self::Json),
            "toml" => Some(Self::Toml),
            "env" => Some(Self::Dotenv),
            _ => None,
        }
    }

    /// The top-level table. An empty file is an empty table.
    pub fn parse(self, text: &str) -> Result<Value, String> {
        let text = without_bom(text);
        let value = match self {
            Self::Json => {
                jsonc_parser::parse_to_serde_value(text, &ParseOptions::default()).map_err(|error| error.to_string())?
            }
            Self::Toml => toml::from_str(text).map_err(|error| error.message().to_owned())?,
            Self::Dotenv => dotenv_values(text).collect(),
        };
        match value {
            Value::Null => Ok(Value::Object(Map::new())),
            Value::Object(_) => Ok(value),
            _ => Err("it does not hold a table of settings".into()),
        }
    }

    /// The comments in `text`, each with its marks.
    pub fn comments(self, text: &str) -> Vec<&str> {
        let (mut found, mut rest) = (Vec::new(), text);
        let marks: &[(&str, &str)] = match self {
            Self::Json => &[("//", "\n"), ("/*", "*/"), ("\"", "\""), ("'", "'")],
            Self::Toml | Self::Dotenv => &[("#", "\n"), ("\"\"\"", "\"\"\""), ("'''", "'''"), ("\"", "\""), ("'", "'")],
        };
        while let Some(c) = rest.chars().next() {
            let opened = marks.iter().find(|(start, _)| rest.starts_with(start));
            let mut length = opened.map_or(c.len_utf8(), |(start, _)| start.len());
            if let Some((start, end)) = opened {
                let escapes = start.starts_with('"') || (self == Self::Json && *start == "'");
                while let Some(inner) = rest
                    .as_bytes()
                    .get(length..)
                    .filter(|inner| !inner.is_empty() && !inner.starts_with(end.as_bytes()))
                {
                    length += if escapes && inner.starts_with(b"\\") { 2 } else { 1 };
                }
                length = rest.len().min(length + end.len());
                found.extend(rest.get(..length).filter(|_| start != end).map(str::trim_end));
            }
            rest = rest.get(length..).unwrap_or_default();
        }
        found
    }

    /// `text` without the key at `path`, and without the tables that held nothing else.
    pub fn remove(self, text: &str, path: &[String]) -> Result<String, String> {
        let tree = self.parse(text)?;
        let holds_one = |length: &usize| {
            path.get(..*length).and_then(|above| get(&tree, above)?.as_object()).is_some_and(|table| table.len() == 1)
        };
        let length = (1..path.len()).rev().take_while(holds_one).last().unwrap_or(path.len());
        let change =
            get(&tree, path).map(|_| Change { path: path.iter().take(length).cloned().collect(), value: None });
        self.edit(text, change.as_slice())
    }

    /// `text` with `changes` made.
    pub fn edit(self, text: &str, changes: &[Change]) -> Result<String, String> {
        let body = without_bom(text);
        let edited = match self {
            _ if changes.is_empty() => body.into(),
            Self::Json => edit_json(body, changes)?,
            // Where line ends are mixed, changing them could change a string.
            Self::Toml if body.contains("\r\n") && !body.replace("\r\n", "").contains('\n') => {
                edit_toml(body, changes)?.replace("\r\n", "\n").replace('\n', "\r\n")
            }
            Self::Toml => edit_toml(body, changes)?,
            Self::Dotenv => return Err("a .env file cannot be edited".into()),
        };
        Ok(format!("{}{edited}", text.strip_suffix(body).unwrap_or_default()))
    }
}

/// JSON `text` in which the list at `path` has `item` at its end, and none of its others that `is_old`. Those that stay
/// keep their comments. A list that this empties goes, with the tables that held nothing else.
pub fn edit_list(
    text: &str,
    path: &[String],
    is_old: impl Fn(&Value) -> bool,
    item: Option<&Value>,
) -> Result<String, String> {
    let (tree, body) = (Format::Json.parse(text)?, without_bom(text));
    let mut above = (1..path.len()).filter_map(|length| path.get(..length));
    if let Some(key) = above.find(|key| get(&tree, key).is_some_and(|table| !table.is_object())) {
        return Err(format!("`{}` is not a table", key.join(".")));
    }
    let items = get(&tree, path)
        .map(|list| list.as_array().ok_or_else(|| format!("`{}` is not a list", path.join("."))))
        .transpose()?;
    let old: Vec<_> = items.into_iter().flatten().filter(|one| is_old(one)).collect();
    let Some((last, parents)) = path.split_last().filter(|_| old != Vec::from_iter(item)) else {
        return Ok(text.into());
    };
    if item.is_none() && items.is_some_and(|items| items.len() == old.len()) {
        return Format::Json.remove(text, path);
    }
    let root = CstRootNode::parse(body, &ParseOptions::default()).map_err(|error| error.to_string())?;
    let list = parents
        .iter()
        .fold(root.object_value_or_set(), |table, key| table.object_value_or_set(key))
        .array_value_or_set(last);
    let old = list.elements().into_iter().filter(|one| one.to_serde_value().is_some_and(|value| is_old(&value)));
    old.for_each(|one| one.remove());
    item.into_iter().for_each(|item| drop(list.append(to_cst(item))));
    Ok(format!("{}{root}", text.strip_suffix(body).unwrap_or_default()))
}

impl Change {
    /// Whether the key fits one of the `/`-separated globs, or lies below a key that does.
    pub fn is_under(&self, patterns: &[String]) -> bool {
        patterns.iter().any(|pattern| parts_match(&format!("{pattern}/**"), self.path.iter().map(String::as_str)))
    }

    /// A removal that takes along the tables above it which `wanted` does not have either.
    #[must_use]
    pub fn with_emptied(mut self, wanted: &Value) -> Self {
        let is_gone = |length: &usize| self.path.get(..*length).is_some_and(|above| get(wanted, above).is_none());
        let length = (1..self.path.len()).find(is_gone);
        self.path.truncate(length.unwrap_or(self.path.len()));
        self
    }

    pub fn key(&self) -> String {
        self.path.join(".")
    }
}

/// What turns `old` into `new`, leaf by leaf. A table that is empty on one side and missing on the other is no change.
pub fn changes(old: &Value, new: &Value) -> Vec<Change> {
    let mut found = Vec::new();
    compare(Some(old), Some(new), &mut Vec::new(), &mut found);
    found
}

fn compare(old: Option<&Value>, new: Option<&Value>, path: &mut KeyPath, found: &mut Vec<Change>) {
    if old == new {
        return;
    }
    if !old.into_iter().chain(new).all(Value::is_object) {
        return found.push(Change { path: path.clone(), value: new.cloned() });
    }
    let (old, new) = (old.and_then(Value::as_object), new.and_then(Value::as_object));
    let removed = old.into_iter().flat_map(Map::keys).filter(|key| new.is_none_or(|new| !new.contains_key(*key)));
    for key in new.into_iter().flat_map(Map::keys).chain(removed) {
        path.push(key.clone());
        compare(old.and_then(|old| old.get(key)), new.and_then(|new| new.get(key)), path, found);
        path.pop();
    }
}

/// The values at a `/`-separated path whose parts may hold wildcards.
pub fn select<'a>(tree: &'a Value, pattern: &str) -> Vec<(KeyPath, &'a Value)> {
    let mut found = vec![(KeyPath::new(), tree)];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        let children = found.into_iter().flat_map(|(path, value)| {
            let named = value.as_object().into_iter().flatten().filter(|(key, _)| name_matches(part, key));
            named.map(move |(key, child)| ([path.as_slice(), std::slice::from_ref(key)].concat(), child))
        });
        found = children.collect();
    }
    found
}

pub fn get<'a>(tree: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(tree, |value, key| value.get(key))
}

fn edit_json(text: &str, changes: &[Change]) -> Result<String, String> {
    let root = CstRootNode::parse(text, &ParseOptions::default()).map_err(|error| error.to_string())?;
    for change in changes {
        let Some((last, parents)) = change.path.split_last() else { continue };
        let top = root.object_value_or_set();
        if let Some(value) = &change.value {
            let table = parents.iter().fold(top, |table, key| table.object_value_or_set(key));
            match table.get(last) {
                Some(property) => property.set_value(to_cst(value)),
                None => drop(table.append(last, to_cst(value))),
            }
        } else if let Some(table) = parents.iter().try_fold(top, |table, key| table.object_value(key)) {
            table.get(last).into_iter().for_each(|property| property.remove());
        }
    }
    Ok(root.to_string())
}

fn to_cst(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_cst).collect()),
        Value::Object(table) => CstInputValue::Object(table.iter().map(|(k, v)| (k.clone(), to_cst(v))).collect()),
    }
}

fn edit_toml(text: &str, changes: &[Change]) -> Result<String, String> {
    let mut document: toml_edit::DocumentMut = text.parse().map_err(|error| format!("{error}"))?;
    'changes: for change in changes {
        let Some((last, parents)) = change.path.split_last() else { continue };
        let mut table: &mut dyn toml_edit::TableLike = document.as_table_mut();
        for key in parents {
            if !table.get(key).is_some_and(toml_edit::Item::is_table_like) {
                if change.value.is_none() {
                    continue 'changes;
                }
                let mut child = toml_edit::Table::new();
                child.set_implicit(true);
                table.insert(key, child.into());
            }
            let child = table.get_mut(key).and_then(toml_edit::Item::as_table_like_mut);
            table = child.ok_or_else(|| format!("`{key}` is not a table"))?;
        }
        let Some(value) = &change.value else {
            table.remove(last);
            continue;
        };
        let mut value = value.serialize(toml_edit::ser::ValueSerializer::new()).map_err(|error| error.to_string())?;
        match table.get_mut(last).and_then(toml_edit::Item::as_value_mut) {
            Some(old) => {
                *value.decor_mut() = old.decor().clone();
                *old = value;
            }
            None => drop(table.insert(last, value.into())),
        }
    }
    Ok(document.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn bring_to(format: Format, text: &str, wanted: &Value) -> String {
        let edited = format.edit(text, &changes(&format.parse(text).unwrap(), wanted)).unwrap();
        assert_eq!(&format.parse(&edited).unwrap(), wanted);
        edited
    }

    #[test]
    fn json_keeps_its_bom_comments_and_line_ends() {
        let text = "\u{feff}{\r\n  // mine\r\n  theme: 'dark',\r\n  \"old\": 1,\r\n}\r\n";
        let edited = bring_to(Format::Json, text, &json!({"theme": "light", "ui": {"a/b": [1]}}));
        assert!(edited.starts_with("\u{feff}{\r\n  // mine\r\n"), "{edited}");
    }

    #[test]
    fn toml_keeps_its_comments() {
        let text = "# mine\r\nmodel = \"a\" # why\r\nold = 1\r\n";
        let edited = bring_to(Format::Toml, text, &json!({"model": "b", "projects": {"/a b": {"trust": "yes"}}}));
        assert!(edited.starts_with("# mine\r\nmodel = \"b\" # why\r\n"), "{edited}");
    }

    #[test]
    fn mixed_line_ends_in_a_string_survive_an_edit() {
        bring_to(Format::Toml, "x = 1\r\ntext = \"\"\"a\nb\"\"\"\n", &json!({"x": 2, "text": "a\nb"}));
    }

    #[test]
    fn a_key_with_a_slash_is_one_part() {
        let found = changes(&json!({}), &json!({"projects": {"/a/b": {"servers": {"x": 1}}}}));
        assert!(found[0].is_under(&["projects/*/servers".into()]));
        assert!(!found[0].is_under(&["projects/a".into()]));
    }

    #[test]
    fn deep_nesting_is_an_error_and_no_crash() {
        assert!(Format::Json.parse(&"{\"a\":".repeat(100_000)).is_err());
        assert!(Format::Toml.parse(&format!("a={}", "[".repeat(100_000))).is_err());
    }
}
