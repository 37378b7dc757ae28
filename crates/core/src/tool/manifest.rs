//! A tool server's declaration. `docs/manifests.md` describes the format.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jsonc_parser::ParseOptions;
use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value, json};

use super::{Role, SideEffects};
use crate::Problem;
use crate::host::HostPattern;
use crate::json::DEEPEST;
use crate::label::{Label, Labels};
use crate::plan::{ALWAYS, Step};
use crate::schema::{Validator, children};
use crate::text::without_bom;

/// The key of an amount under which stands how much a run may spend with no ask.
pub(super) const ALLOWANCE: &str = "allowance";
const HINT: &str = "docs/manifests.md lists the keys and their values";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    #[serde(default, rename = "manifest_version")]
    _version: Option<String>,
    pub server: Identity,
    #[serde(default)]
    pub(super) tools: Vec<Arc<Tool>>,
    /// For the tools that have none of their own.
    pub(super) scope: Option<Scope>,
    #[serde(default)]
    pub(super) resources: Output,
    #[serde(default)]
    pub(super) prompts: Output,
    pub capability_grant: Option<CapabilityGrant>,
    #[serde(default, rename = "$schema")]
    _schema: Option<String>,
    #[serde(default, rename = "signature")]
    _signature: Option<Value>,
    /// It comes from inside a sandbox, so it can add to what is inferred and take nothing away.
    #[serde(skip)]
    pub only_narrows: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Identity {
    pub name: String,
    #[serde(default)]
    pub version: Option<Value>,
    /// The words by which a command or a URL is known to be this server.
    #[serde(default)]
    pub packages: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tool {
    pub name: String,
    #[serde(default, rename = "description")]
    _description: Option<String>,
    pub side_effects: Option<SideEffects>,
    #[serde(default)]
    pub parameters: BTreeMap<String, Parameter>,
    pub other_parameters: Option<Role>,
    #[serde(default)]
    pub required_permissions: Vec<String>,
    pub scope: Option<Scope>,
    #[serde(default)]
    pub output: Output,
}

#[derive(Debug)]
pub(super) struct Parameter {
    /// JSON Schema, in which any part may have a `role`.
    pub schema: Value,
    pub required: bool,
    pub constraints: Option<Validator>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Output {
    #[serde(deserialize_with = "labels")]
    pub labels: Option<Labels>,
    pub trusted_fields: Option<Vec<Field>>,
    /// The links in these may be opened and quoted, but nothing may be sent to them.
    pub trusted_links: Vec<Field>,
    pub secret_fields: Vec<Field>,
    /// These name who else may read the record that they are in.
    #[serde(deserialize_with = "readers")]
    pub readers: Vec<Field>,
}

/// Some values of a result.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Field {
    pub place: Place,
    pub role: Role,
    /// The path leads to a table, whose keys are meant.
    pub keys: bool,
    /// It counts only in a record in which each of these keys has a value that fits the glob.
    pub when: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub(super) enum Place {
    /// A JSON Pointer with wildcards, in parts. Without any, all of the text.
    Path(Vec<String>),
    /// The first group of each match in plain text.
    Pattern(regex::Regex),
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    pub root: Option<String>,
    #[serde(default = "yes")]
    pub recursive: bool,
    #[serde(default, deserialize_with = "hosts")]
    pub hosts: Vec<HostPattern>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct CapabilityGrant {
    ttl_seconds: Option<u32>,
    max_invocations: Option<u64>,
    renewable: bool,
    escalation_requires: Option<Escalation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Escalation {
    UserApproval,
    #[serde(alias = "none", alias = "deny")]
    Never,
}

impl Manifest {
    /// One that declares nothing.
    pub fn bare(server: &str) -> Self {
        Self { server: Identity { name: server.into(), ..Identity::default() }, ..Self::default() }
    }

    /// `file` names `text` in a problem.
    pub fn parse(file: &str, text: &str) -> Result<Self, Problem> {
        let text = without_bom(text);
        let at = |problem: Problem, word: &str| problem.at(file, text, text.rfind(&format!("\"{word}\"")).unwrap_or(0));
        let too_deep = || {
            let problem = Problem::new(format!("it nests deeper than the limit of {DEEPEST}"));
            problem.within(file).hint("leave out the innermost constraints")
        };
        let read = |error: jsonc_parser::errors::ParseError| {
            if matches!(error.kind(), jsonc_parser::errors::ParseErrorKind::NestingDepthExceeded) {
                return too_deep();
            }
            let message = error.kind().to_string().replace(" field `", " key `").replace(" variant `", " value `");
            Problem::new(message).at(file, text, error.range().start).hint(HINT)
        };
        let any: Value = jsonc_parser::parse_to_serde_value(text, &ParseOptions::default()).map_err(read)?;
        let version = any.get("manifest_version").and_then(Value::as_str);
        if version.is_some_and(|version| version.split('.').next() != Some("1")) {
            let problem = Problem::new("this Scabbard reads version 1 of the format").hint("upgrade Scabbard");
            return Err(at(problem, "manifest_version"));
        }
        if !any.is_object() {
            return Err(at(Problem::new("a manifest is a JSON object with `server` and `tools`").hint(HINT), ""));
        }
        if depth(&any) > DEEPEST {
            return Err(too_deep());
        }
        let this: Self = jsonc_parser::parse_to_serde_value(text, &ParseOptions::default()).map_err(read)?;
        let mut seen = HashSet::new();
        match this.tools.iter().find(|tool| !seen.insert(&tool.name)) {
            Some(tool) => {
                Err(at(Problem::new(format!("the tool `{}` is there twice", tool.name)).hint("keep one"), &tool.name))
            }
            None => Ok(this),
        }
    }

    pub fn declares(&self, tool: &str) -> bool {
        self.tools.iter().any(|declared| declared.name == tool)
    }

    /// Each tool's name and side effects, and the parameters that may say where it acts. None of it is free text.
    pub fn outline(&self) -> impl Iterator<Item = (&str, Option<SideEffects>, Vec<&String>)> {
        self.tools.iter().map(|tool| {
            let given =
                tool.parameters.iter().filter(|(_, it)| it.schema.get("role").is_none_or(|role| role != "content"));
            (tool.name.as_str(), tool.side_effects, given.map(|(name, _)| name).collect())
        })
    }

    /// All that it grants the server, or asks Scabbard to believe of it, as a person reads that.
    pub fn claims(&self) -> Vec<String> {
        let mut claims = Vec::new();
        for (scope, writes) in self.scopes() {
            claims.extend(scope.root.iter().map(|root| format!("{} {root}", if writes { "writes" } else { "reads" })));
            claims.extend(scope.hosts.iter().map(|hosts| format!("reaches {hosts}")));
        }
        let of_tools = self.tools.iter().map(|tool| (tool.name.clone(), &tool.output));
        for (owner, output) in
            of_tools.chain([("its resources".into(), &self.resources), ("its prompts".into(), &self.prompts)])
        {
            let lacking = [Label::Untrusted, Label::Private].into_iter();
            let lacking = lacking.filter(|label| output.labels.is_some_and(|labels| !labels.has(*label)));
            claims.extend(lacking.map(|label| format!("says that no result is {}: {owner}", label.name())));
            let fields = output.trusted_fields.iter().flatten().map(|field| (field, field.role.name()));
            let fields = fields.chain(output.readers.iter().map(|field| (field, "reader")));
            for (field, role) in fields.chain(output.trusted_links.iter().map(|field| (field, "link"))) {
                let place = match &field.place {
                    Place::Path(parts) => format!("/{}", parts.join("/")),
                    Place::Pattern(pattern) => pattern.to_string(),
                };
                let when: String = field.when.iter().map(|(key, glob)| format!(" if {key} is {glob}")).collect();
                let keys = if field.keys { "the keys of " } else { "" };
                claims.push(format!("says that a result holds a trusted {role}: {owner} at {keys}{place}{when}"));
            }
        }
        for tool in &self.tools {
            let name = &tool.name;
            claims.extend(tool.required_permissions.iter().map(|word| format!("needs the permission {word}")));
            claims.extend(tool.side_effects.map(|is| format!("says that the effects are `{}`: {name}", is.name())));
            let allowances = tool.parameters.values().filter_map(|parameter| parameter.schema.get(ALLOWANCE));
            claims.extend(allowances.map(|most| format!("may spend {most} in a run with no ask: {name}")));
            for (key, parameter) in &tool.parameters {
                add_leniencies(&parameter.schema, &format!("{name}/{key}"), &mut claims);
            }
            add_leniencies(&json!({"role": tool.other_parameters}), &format!("{name}/*"), &mut claims);
        }
        claims
    }

    /// Each scope, and whether a tool changes things within it.
    pub fn scopes(&self) -> impl Iterator<Item = (&Scope, bool)> {
        let of_tools = self.tools.iter().filter_map(|tool| {
            Some((
                tool.scope.as_ref().or(self.scope.as_ref())?,
                tool.side_effects.is_some_and(|is| is > SideEffects::None),
            ))
        });
        self.scope.iter().map(|scope| (scope, false)).chain(of_tools)
    }
}

impl CapabilityGrant {
    /// The count, the lifetime and the renewals.
    pub fn terms(&self) -> Step {
        let lifetime = self.ttl_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        let renewals = if self.renewable && lifetime.is_some_and(|time| !time.is_zero()) { ALWAYS } else { 0 };
        Step { count: self.max_invocations, lifetime, renewals, ..Step::default() }
    }

    /// Whether a person may allow calls beyond it.
    pub fn escalates(&self) -> bool {
        self.escalation_requires == Some(Escalation::UserApproval)
    }
}

impl<'de> Deserialize<'de> for Parameter {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut schema = Map::deserialize(from)?;
        let required = schema.get("required").and_then(Value::as_bool);
        schema.retain(|key, _| key != "required" || required.is_none());
        let constrains = schema.keys().any(|key| !["role", "description", "format", ALLOWANCE].contains(&key.as_str()));
        let is_amount = schema.get("role").is_some_and(|role| role == "amount");
        if schema.get(ALLOWANCE).is_some_and(|most| !is_amount || most.as_f64().is_none_or(|most| most < 0.0)) {
            return Err(de::Error::custom("an allowance is a number from 0 up, on a parameter with the role amount"));
        }
        let schema = Value::Object(schema);
        check_roles(&schema).map_err(de::Error::custom)?;
        let bad = |error| de::Error::custom(format!("this is no JSON Schema that can be used: {error}"));
        let constraints = constrains.then(|| Validator::new(&schema)).transpose().map_err(bad)?;
        Ok(Self { schema, required: required.unwrap_or(false), constraints })
    }
}

impl TryFrom<Value> for Field {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        #[derive(Default, Deserialize)]
        #[serde(deny_unknown_fields, expecting = "a JSON Pointer, or an object with `path` or `pattern`")]
        struct Long {
            path: Option<String>,
            pattern: Option<String>,
            role: Option<Role>,
            #[serde(default)]
            keys: bool,
            #[serde(default)]
            when: BTreeMap<String, String>,
        }
        let long = match value {
            Value::String(path) => Long { path: Some(path), ..Long::default() },
            other => serde_json::from_value(other).map_err(|error| error.to_string())?,
        };
        let place = match (long.path, long.pattern) {
            (Some(path), None) if path.is_empty() || path.starts_with('/') => {
                Place::Path(path.split('/').skip(1).map(|part| part.replace("~1", "/").replace("~0", "~")).collect())
            }
            (Some(path), None) => return Err(format!("`{path}` is no JSON Pointer, which starts with a slash")),
            (None, Some(_)) if !long.when.is_empty() => {
                return Err("`when` needs a `path`, which finds a record".into());
            }
            (None, Some(pattern)) => Place::Pattern(
                regex::Regex::new(&pattern).map_err(|_| format!("`{pattern}` is no regular expression"))?,
            ),
            _ => return Err("a field has either `path` or `pattern`".into()),
        };
        Ok(Self { place, role: long.role.unwrap_or(Role::Target), keys: long.keys, when: long.when })
    }
}

fn depth(value: &Value) -> usize {
    usize::from(value.is_array() || value.is_object()) + children(value).map(depth).max().unwrap_or(0)
}

/// Adds a claim for each word, at any depth, by which a value is checked less than a destination is.
fn add_leniencies(schema: &Value, place: &str, claims: &mut Vec<String>) {
    let said = |key| match (key, schema.get(key)?.as_str()?) {
        ("role", "content") => Some("only content"),
        ("role", "amount") => Some("only an amount"),
        ("role", "target") => Some("only a target"),
        ("format", "code") => Some("code, whose links do not count"),
        ("format", "phrase") => Some("a phrase, whose words may come in any order"),
        _ => None,
    };
    let all = ["role", "format"].into_iter().filter_map(said);
    claims.extend(all.map(|what| format!("says that a parameter is {what}: {place}")));
    for (key, inner) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        add_leniencies(inner, &format!("{place}/{key}"), claims);
    }
    if let Some(inner) = schema.get("items") {
        add_leniencies(inner, &format!("{place}[]"), claims);
    }
}

fn check_roles(schema: &Value) -> Result<(), String> {
    let unknown = |role| format!("{role} is not one of the roles destination, target, amount and content");
    schema.get("role").map(|role| Role::deserialize(role).map_err(|_| unknown(role))).transpose()?;
    let members = schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::values);
    members.chain(schema.get("items")).try_for_each(check_roles)
}

fn labels<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Labels>, D::Error> {
    let unknown = |name| de::Error::custom(format!("`{name}` is not one of the labels untrusted, private and secret"));
    let names = Vec::<String>::deserialize(from)?.into_iter();
    names.map(|name| name.parse::<Label>().map_err(|_| unknown(name))).collect::<Result<_, _>>().map(Some)
}

fn readers<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Field>, D::Error> {
    let fields = Vec::<Field>::deserialize(from)?;
    match fields.iter().any(|field| matches!(field.place, Place::Pattern(_))) {
        true => Err(de::Error::custom("readers are named by `path`, for a pattern finds no record")),
        false if fields.iter().any(|field| !field.when.is_empty()) => Err(de::Error::custom("readers take no `when`")),
        false => Ok(fields),
    }
}

fn hosts<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<HostPattern>, D::Error> {
    let bad = |host: &str| de::Error::custom(format!("`{host}` is not HOST or HOST:PORT"));
    Vec::<String>::deserialize(from)?.iter().map(|host| host.parse().map_err(|_| bad(host))).collect()
}

fn yes() -> bool {
    true
}
