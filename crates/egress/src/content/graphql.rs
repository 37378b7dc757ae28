//! What a GraphQL request asks for, with its fragments and variables filled in.

use std::collections::HashMap;

use graphql_parser::query::{self as ast, Definition, OperationDefinition as Kind, Selection};
use serde_json::{Map, Value};

/// Fragments and variables can be used over and over, so what they grow to is limited.
const MOST_FIELDS: usize = 5000;
const MOST_BYTES: usize = 4 << 20;
const DEEPEST: usize = 64;

/// The fields at the top of every operation in a request, whichever the server would run.
#[derive(Debug, Default)]
pub(crate) struct Operations {
    pub queries: Vec<Field>,
    pub mutations: Vec<Field>,
}

#[derive(Debug)]
pub(crate) struct Field {
    pub name: String,
    /// Its alias, or else its name.
    pub key: String,
    /// An object.
    pub arguments: Value,
    pub selection: Vec<Field>,
}

type Set<'a> = ast::SelectionSet<'a, &'a str>;

struct Expander<'a, 'd> {
    fragments: HashMap<&'a str, &'d Set<'a>>,
    /// Each with its size.
    variables: HashMap<&'a str, (Value, usize)>,
    fields_left: &'d mut usize,
    bytes_left: &'d mut usize,
}

impl Operations {
    /// Reads a request or a batch of them. `None` if the server might find anything else in it: a stored query, a
    /// subscription, or text that does not parse.
    pub(crate) fn read(body: &Value) -> Option<Self> {
        let requests = body.as_array().map_or(std::slice::from_ref(body), Vec::as_slice);
        let (mut this, mut left) = (Self::default(), (MOST_FIELDS, MOST_BYTES));
        requests.iter().try_for_each(|request| this.add(request.as_object()?, &mut left))?;
        (!this.queries.is_empty() || !this.mutations.is_empty()).then_some(this)
    }

    fn add(&mut self, request: &Map<String, Value>, left: &mut (usize, usize)) -> Option<()> {
        let is_known = |key: &String| ["query", "variables", "operationName"].contains(&key.as_str());
        let text = request.get("query")?.as_str().filter(|_| request.keys().all(is_known))?;
        // Parsers differ on whether these end a comment.
        if text.contains(|c: char| (c.is_whitespace() || c.is_control()) && !matches!(c, ' ' | '\t' | '\n' | '\r')) {
            return None;
        }
        let given = request.get("variables").filter(|given| !given.is_null());
        let given = given.map_or(Some(None), |given| given.as_object().map(Some))?;
        let document = ast::parse_query::<&str>(text).ok()?;
        let (fields_left, bytes_left) = (&mut left.0, &mut left.1);
        let mut expander = Expander { fragments: HashMap::new(), variables: HashMap::new(), fields_left, bytes_left };
        for definition in &document.definitions {
            if let Definition::Fragment(fragment) = definition
                && expander.fragments.insert(fragment.name, &fragment.selection_set).is_some()
            {
                return None;
            }
        }
        for definition in &document.definitions {
            let (declared, selection, found) = match definition {
                Definition::Fragment(_) => continue,
                Definition::Operation(Kind::Subscription(_)) => return None,
                Definition::Operation(Kind::SelectionSet(set)) => (&[][..], set, &mut self.queries),
                Definition::Operation(Kind::Query(query)) => {
                    (&query.variable_definitions[..], &query.selection_set, &mut self.queries)
                }
                Definition::Operation(Kind::Mutation(change)) => {
                    (&change.variable_definitions[..], &change.selection_set, &mut self.mutations)
                }
            };
            expander.variables.clear();
            for variable in declared {
                let value = match (given.and_then(|given| given.get(variable.name)), &variable.default_value) {
                    (Some(value), _) => value.clone(),
                    (None, default) => default.as_ref().map_or(Some(Value::Null), |value| expander.value(value))?,
                };
                let size = value.to_string().len();
                *expander.bytes_left = expander.bytes_left.checked_sub(size)?;
                expander.variables.insert(variable.name, (value, size)).is_none().then_some(())?;
            }
            found.extend(expander.fields(selection, 0)?);
        }
        Some(())
    }
}

impl<'a> Expander<'a, '_> {
    fn fields(&mut self, set: &Set<'a>, depth: usize) -> Option<Vec<Field>> {
        let mut fields = Vec::new();
        for item in &set.items {
            *self.fields_left = self.fields_left.checked_sub(1).filter(|_| depth < DEEPEST)?;
            match item {
                Selection::InlineFragment(inline) => fields.extend(self.fields(&inline.selection_set, depth + 1)?),
                Selection::FragmentSpread(spread) => {
                    let set = *self.fragments.get(spread.fragment_name)?;
                    fields.extend(self.fields(set, depth + 1)?);
                }
                Selection::Field(field) => {
                    let mut arguments = Map::new();
                    for (name, value) in &field.arguments {
                        arguments.insert(self.text(name)?, self.value(value)?).is_none().then_some(())?;
                    }
                    let (name, key) = (self.text(field.name)?, self.text(field.alias.unwrap_or(field.name))?);
                    let selection = self.fields(&field.selection_set, depth + 1)?;
                    fields.push(Field { name, key, arguments: arguments.into(), selection });
                }
            }
        }
        Some(fields)
    }

    fn value(&mut self, value: &ast::Value<'a, &'a str>) -> Option<Value> {
        *self.bytes_left = self.bytes_left.checked_sub(size_of::<Value>())?;
        Some(match value {
            ast::Value::Variable(name) => {
                let (value, size) = self.variables.get(name)?;
                *self.bytes_left = self.bytes_left.checked_sub(*size)?;
                value.clone()
            }
            ast::Value::Int(number) => number.as_i64()?.into(),
            ast::Value::Float(number) => (*number).into(),
            ast::Value::String(text) => self.text(text)?.into(),
            ast::Value::Enum(name) => self.text(name)?.into(),
            ast::Value::Boolean(truth) => (*truth).into(),
            ast::Value::Null => Value::Null,
            ast::Value::List(items) => items.iter().map(|item| self.value(item)).collect::<Option<_>>()?,
            ast::Value::Object(members) => members
                .iter()
                .map(|(name, value)| Some((self.text(name)?, self.value(value)?)))
                .collect::<Option<_>>()?,
        })
    }

    fn text(&mut self, text: &str) -> Option<String> {
        *self.bytes_left = self.bytes_left.checked_sub(text.len())?;
        Some(text.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mutations(body: Value) -> Option<Vec<String>> {
        let found = Operations::read(&body)?.mutations;
        Some(found.iter().map(|field| format!("{} {}", field.name, field.arguments)).collect())
    }

    #[test]
    fn mutations_are_found_behind_aliases_fragments_and_batches() {
        let query = "query A { mutation } mutation B($x: In, $y: Int = 2) { ok: first(input: $x) ...F } \
                     fragment F on Mutation { ... { second(n: [$y]) } }";
        let body = json!([{"query": "{ a }"}, {"query": query, "operationName": "A", "variables": {"x": {"k": "v"}}}]);
        assert_eq!(mutations(body).unwrap(), [r#"first {"input":{"k":"v"}}"#, r#"second {"n":[2]}"#]);
        assert_eq!(mutations(json!({"query": "# mutation\n{ a(b: \"mutation { c }\") }"})), Some(Vec::new()));
        assert_eq!(mutations(json!({"query": "{ a } #\rmutation { b }"})).unwrap(), ["b {}"]);
    }

    #[test]
    fn what_a_server_could_read_otherwise_is_unreadable() {
        let doubling: String = (0..40).map(|n| format!("fragment F{n} on Q {{ ...F{0} ...F{0} }}", n + 1)).collect();
        let bomb = format!("{{ ...F0 }} {doubling} fragment F40 on Q {{ a }}");
        let deep = format!("{}{}", "{ a ".repeat(5000), "}".repeat(5000));
        let texts = ["subscription { a }", "{ a", "{ a } #\u{2028}mutation { b }", "{ ...F } fragment F on Q { ...F }"];
        for query in texts.into_iter().chain([bomb.as_str(), &deep, "{ a(x: 1, x: 2) }"]) {
            assert_eq!(mutations(json!({"query": query})), None, "{query:.80}");
        }
        assert_eq!(mutations(json!({"query": "{ a }", "extensions": {"persistedQuery": {}}})), None);
        assert_eq!(mutations(json!({"query": "{ a }", "variables": "{}"})), None);
    }
}
