//! The types that a program asks the quarantined model for: as JSON Schema, and as the check of its answer.

use serde_json::{Map, Value as Json, json};

use crate::failure::Done;
use crate::value::{Moment, Table, Value};

#[derive(Clone)]
pub(crate) enum Type {
    /// By its name in JSON Schema.
    Plain(&'static str),
    /// By its name in Python.
    Moment(&'static str),
    Literal(Vec<Json>),
    List(Box<Type>),
    /// Its keys are text. A model gives it as a list of pairs, for no API enforces a table with free keys.
    Dict(Box<Type>),
    Either(Vec<Type>),
    Class(usize),
}

pub(crate) struct Class {
    pub name: String,
    pub description: Option<String>,
    pub fields: Vec<Field>,
    /// How many types its schema has, and how deep they lie.
    pub size: (usize, usize),
}

pub(crate) struct Field {
    pub name: String,
    pub kind: Type,
    pub default: Option<Json>,
    pub description: Option<String>,
    /// Words of JSON Schema, such as `minimum`.
    pub bounds: Vec<(&'static str, f64)>,
}

impl Type {
    pub(crate) fn size(&self, classes: &[Class]) -> (usize, usize) {
        match self {
            Self::List(item) | Self::Dict(item) => size_of_all([&**item], classes),
            Self::Either(kinds) => size_of_all(kinds, classes),
            Self::Class(class) => classes.get(*class).map(|class| class.size).unwrap_or_default(),
            Self::Literal(values) => (values.len(), 1),
            _ => (1, 1),
        }
    }

    pub(crate) fn schema(&self, classes: &[Class]) -> Json {
        match self {
            Self::Plain(name) => json!({"type": name}),
            Self::Moment(name) => json!({"type": "string", "description": format!("a {name} in ISO 8601")}),
            Self::Literal(values) if values.iter().all(Json::is_string) => json!({"type": "string", "enum": values}),
            Self::Literal(values) => json!({"enum": values}),
            Self::List(item) => json!({"type": "array", "items": item.schema(classes)}),
            Self::Dict(item) => {
                let pair = [("key".into(), json!({"type": "string"})), ("value".into(), item.schema(classes))];
                json!({"type": "array", "items": object(pair.into_iter().collect())})
            }
            Self::Either(kinds) => json!({"anyOf": Vec::from_iter(kinds.iter().map(|kind| kind.schema(classes)))}),
            Self::Class(class) => classes.get(*class).map(|class| class.schema(classes)).unwrap_or_default(),
        }
    }

    /// `None` if `json` does not fit.
    pub(crate) fn read(&self, json: &Json, classes: &[Class]) -> Done<Option<Value>> {
        match (self, json) {
            (Self::Plain("string"), Json::String(_))
            | (Self::Plain("boolean"), Json::Bool(_))
            | (Self::Plain("null"), Json::Null) => Value::of_json(json).map(Some),
            (Self::Plain("number"), _) => Ok(json.as_f64().map(Value::from)),
            (Self::Plain("integer"), Json::Number(number)) => {
                let whole = || number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 1e18).map(|it| it as i128);
                Ok(number.as_i128().or_else(whole).map(Value::from))
            }
            (Self::Moment(kind), Json::String(text)) => Ok(Moment::parse(kind, text).map(Value::from)),
            (Self::Literal(values), _) if values.contains(json) => Value::of_json(json).map(Some),
            (Self::List(kind), Json::Array(items)) => {
                let items = items.iter().map(|item| kind.read(item, classes)).collect::<Done<Option<_>>>()?;
                items.map(Value::list).transpose()
            }
            (Self::Dict(kind), Json::Array(pairs)) => {
                let pairs = pairs.iter().map(|pair| {
                    let Some((key, value)) = pair.get("key").and_then(Json::as_str).zip(pair.get("value")) else {
                        return Ok(None);
                    };
                    Ok(Some(Value::text(key)?).zip(kind.read(value, classes)?))
                });
                pairs.collect::<Done<Option<Vec<_>>>>()?.map(|pairs| Value::dict(Table::of(pairs)?)).transpose()
            }
            (Self::Either(kinds), _) => kinds.iter().find_map(|kind| kind.read(json, classes).transpose()).transpose(),
            (Self::Class(class), Json::Object(members)) if let Some(class) = classes.get(*class) => {
                let values = class.fields.iter().map(|field| field.read(members.get(&field.name), classes));
                values.collect::<Done<Option<_>>>()?.map(|values| class.instance(values)).transpose()
            }
            _ => Ok(None),
        }
    }
}

impl Class {
    /// `values` are in the order of the fields.
    pub(crate) fn instance(&self, values: Vec<Value>) -> Done<Value> {
        let names = self.fields.iter().map(|field| Value::text(&field.name)).collect::<Done<Vec<_>>>()?;
        let mut table = Table::of(names.into_iter().zip(values))?;
        table.class = Some(self.name.as_str().into());
        Value::dict(table)
    }

    fn schema(&self, classes: &[Class]) -> Json {
        let member = |field: &Field| {
            // Not every API takes bounds, so they are only told of, and checked here.
            let bounds = field.bounds.iter().map(|(word, bound)| format!("{word} {bound}"));
            let words = Vec::from_iter(field.description.clone().into_iter().chain(bounds));
            (field.name.clone(), described(field.kind.schema(classes), words))
        };
        described(object(self.fields.iter().map(member).collect()), self.description.iter().cloned().collect())
    }
}

impl Field {
    fn read(&self, json: Option<&Json>, classes: &[Class]) -> Done<Option<Value>> {
        let Some(json) = json else { return self.default.as_ref().map(Value::of_json).transpose() };
        let is_within = |value: &Value| {
            let (number, length) = (value.float().ok(), value.length().map(|length| length as f64));
            self.bounds.iter().all(|&(word, bound)| match word {
                "minimum" => number.is_none_or(|it| it >= bound),
                "maximum" => number.is_none_or(|it| it <= bound),
                "exclusiveMinimum" => number.is_none_or(|it| it > bound),
                "exclusiveMaximum" => number.is_none_or(|it| it < bound),
                "minLength" => length.is_none_or(|it| it >= bound),
                _ => length.is_none_or(|it| it <= bound),
            })
        };
        Ok(self.kind.read(json, classes)?.filter(is_within))
    }
}

pub(crate) fn size_of_all<'a>(kinds: impl IntoIterator<Item = &'a Type>, classes: &[Class]) -> (usize, usize) {
    let sizes = kinds.into_iter().map(|kind| kind.size(classes));
    sizes.fold((1, 1), |(count, depth), (more, deep)| (count + more, depth.max(deep + 1)))
}

fn object(members: Map<String, Json>) -> Json {
    let names = Vec::from_iter(members.keys());
    json!({"type": "object", "properties": members, "required": names, "additionalProperties": false})
}

fn described(mut schema: Json, mut words: Vec<String>) -> Json {
    if let Some(members) = schema.as_object_mut().filter(|_| !words.is_empty()) {
        words.extend(members.get("description").and_then(Json::as_str).map(Into::into));
        members.insert("description".into(), words.join("; ").into());
    }
    schema
}
