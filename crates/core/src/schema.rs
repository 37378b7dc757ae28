//! JSON Schema from a stranger. References that fork or come back, and nested `unevaluated…`, can make the library take
//! exponential time or overflow the stack. So its work is counted first, as if it took every branch.

use serde_json::{Map, Value};

use crate::json::DEEPEST;

const MOST_REFERENCES: usize = 1000;
/// How many times its own size a schema may be with its references written out.
const MOST_GROWTH: usize = 100;
/// Of steps, for any value. Beyond that, each part of the schema may meet each part of the value once.
const FREE_STEPS: usize = 100_000;
const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
const UNEVALUATED: [&str; 2] = ["unevaluatedProperties", "unevaluatedItems"];

#[derive(Debug)]
pub struct Validator {
    inner: jsonschema::Validator,
    /// The schema and its size, if checking a value can cost more than the product of their sizes.
    costly: Option<(Value, usize)>,
}

/// Why a value does not pass. Neither part quotes it.
pub struct Fault {
    /// Within the schema.
    pub place: String,
    pub words: String,
}

/// A dry run. Without a value, it goes to every part of the schema, and stops where that comes back to itself.
struct Count<'a> {
    root: &'a Value,
    left: usize,
    deepest: usize,
    path: Vec<&'a Value>,
}

impl Validator {
    pub fn new(schema: &Value) -> Result<Self, String> {
        let with = |keys: &[&str]| count(schema, &|part| keys.iter().any(|key| part.get(key).is_some()));
        let (references, size) = (with(&REFERENCES), count(schema, &|_| true));
        if references > MOST_REFERENCES {
            return Err(format!("it has more than the limit of {MOST_REFERENCES} `$ref`s"));
        } else if references > 0 && has_inner_id(schema) {
            return Err("it has `$ref`, and an `$id` below its top".into());
        }
        let costly = (references + with(&UNEVALUATED) > 0).then(|| (schema.clone(), size));
        if costly.is_some() {
            Count { root: schema, left: size * MOST_GROWTH, deepest: DEEPEST, path: Vec::new() }.visit(schema, None)?;
        }
        // The default engine can take exponential time on a value that the model chooses.
        let options = jsonschema::options().with_pattern_options(jsonschema::PatternOptions::regex());
        Ok(Self { inner: options.build(schema).map_err(|error| error.to_string())?, costly })
    }

    /// A value that would take too long to check does not pass.
    pub fn fault(&self, value: &Value) -> Option<Fault> {
        if let Some((root, size)) = &self.costly {
            let left = size.saturating_mul(count(value, &|_| true)).saturating_add(FREE_STEPS);
            if let Err(words) = (Count { root, left, deepest: 2 * DEEPEST, path: Vec::new() }).visit(root, Some(value))
            {
                return Some(Fault { place: format!("its top, for {words}"), words });
            }
        }
        let error = self.inner.validate(value).err()?;
        Some(Fault { place: error.schema_path().to_string(), words: error.masked().to_string() })
    }
}

impl<'a> Count<'a> {
    fn visit(&mut self, schema: &'a Value, value: Option<&Value>) -> Result<(), String> {
        self.left = self.left.checked_sub(1).ok_or("checking it is past the limit on steps")?;
        let is_back = value.is_none() && self.path.iter().any(|above| std::ptr::eq(*above, schema));
        let Some(keywords) = schema.as_object().filter(|_| !is_back) else { return Ok(()) };
        if self.path.len() >= self.deepest {
            return Err(format!("checking it nests deeper than the limit of {}", self.deepest));
        }
        self.path.push(schema);
        // To learn what is left unevaluated, the library goes through the rest again.
        let rounds = if UNEVALUATED.iter().any(|key| keywords.contains_key(*key)) { 3 } else { 1 };
        for (keyword, inner) in std::iter::repeat_n(keywords, rounds).flatten() {
            self.apply(keywords, (keyword, inner), value)?;
        }
        self.path.pop();
        Ok(())
    }

    fn apply(
        &mut self,
        keywords: &Map<String, Value>,
        (keyword, inner): (&str, &'a Value),
        value: Option<&Value>,
    ) -> Result<(), String> {
        let members = || value.and_then(Value::as_object).into_iter().flatten();
        let items = || value.and_then(Value::as_array).into_iter().flatten();
        // Without a value, each schema is visited once.
        let once = || value.is_none().then_some(None).into_iter();
        match keyword {
            "$ref" => {
                let pointer = inner.as_str().and_then(|text| text.strip_prefix('#'));
                let pointer = pointer.map(|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy());
                let target = pointer.and_then(|pointer| self.root.pointer(&pointer));
                self.visit(target.ok_or("a `$ref` must point within the schema, as `#/$defs/NAME` does")?, value)
            }
            "$dynamicRef" | "$recursiveRef" => Err(format!("it has `{keyword}`, and only `$ref` can be followed")),
            "not" | "if" | "then" | "else" => self.visit(inner, value),
            "allOf" | "anyOf" | "oneOf" | "dependentSchemas" | "dependencies" => {
                children(inner).try_for_each(|each| self.visit(each, value))
            }
            "properties" | "prefixItems" if value.is_none() => {
                children(inner).try_for_each(|each| self.visit(each, None))
            }
            "items" if value.is_none() && inner.is_array() => children(inner).try_for_each(|it| self.visit(it, None)),
            "properties" => members()
                .filter_map(|(name, member)| Some((inner.get(name)?, member)))
                .try_for_each(|(each, member)| self.visit(each, Some(member))),
            "prefixItems" | "items" if inner.is_array() => {
                children(inner).zip(items()).try_for_each(|(each, item)| self.visit(each, Some(item)))
            }
            "items" | "additionalItems" | "unevaluatedItems" | "contains" => {
                once().chain(items().map(Some)).try_for_each(|item| self.visit(inner, item))
            }
            "patternProperties" => children(inner).try_for_each(|each| {
                once().chain(members().map(|(_, member)| Some(member))).try_for_each(|member| self.visit(each, member))
            }),
            "additionalProperties" | "unevaluatedProperties" => {
                let is_named = |name: &String| keywords.get("properties").is_some_and(|all| all.get(name).is_some());
                let others = members().filter(|(name, _)| !is_named(name)).map(|(_, member)| Some(member));
                once().chain(others).try_for_each(|member| self.visit(inner, member))
            }
            "propertyNames" | "contentSchema" => {
                once().chain(members().map(|_| Some(&Value::Null))).try_for_each(|name| self.visit(inner, name))
            }
            _ => Ok(()),
        }
    }
}

/// Below one, `#` would be another place to the library than it is here.
fn has_inner_id(schema: &Value) -> bool {
    let is_old = |part: &Value| part.get("$schema").and_then(Value::as_str).is_some_and(|it| it.contains("draft-04"));
    let keys = if count(schema, &is_old) > 0 { &["$id", "id"][..] } else { &["$id"] };
    let has_id = |part: &Value| keys.iter().any(|key| part.get(key).is_some_and(Value::is_string));
    children(schema).any(|child| count(child, &has_id) > 0)
}

fn count(value: &Value, fits: &dyn Fn(&Value) -> bool) -> usize {
    usize::from(fits(value)) + children(value).map(|child| count(child, fits)).sum::<usize>()
}

pub(crate) fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values))
}
