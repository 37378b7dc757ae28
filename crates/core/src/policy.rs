//! Cedar rules, and the verdict that they give on an action.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::{Mutex, OnceLock};

use cedar_policy as cedar;
use cedar_policy::RestrictedExpression as Value;
use miette::Diagnostic;
use serde::{Deserialize, Serialize};

use crate::Problem;
use crate::action::{Action, Effect, Fact};
use crate::digest;
use crate::text::shell_word;

pub const DEFAULT: &str = include_str!("../data/default.cedar");
pub const SCHEMA: &str = include_str!("../data/schema.cedarschema");

/// Cedar's parser recurses, so deeper input would overflow the stack.
const MAX_NESTING: usize = 32;
const MAX_RULE_SYMBOLS: usize = 200;
const MOST_REMEMBERED: usize = 512;

/// The default rules and the user's. All layers form one set, in which any `forbid` wins, so no layer can lift
/// another's.
pub struct Policy {
    added: Vec<cedar::Policy>,
    version: String,
    // Parsing the default takes milliseconds, which a run that decides nothing need not pay.
    compiled: OnceLock<Result<Compiled, Problem>>,
    /// Whether some added rule could read a request's path or size. The default ones do not.
    reads_details: bool,
    /// Verdicts already given. Evaluating takes longer than all else that a request costs.
    given: Mutex<HashMap<(String, Action), Verdict>>,
}

/// One policy file.
pub struct Layer {
    pub name: String,
    pub text: String,
    /// An untrusted layer can only narrow: its `permit`s are dropped.
    pub trusted: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub decision: Decision,
    pub rule: String,
    pub reason: String,
    pub remedy: Option<String>,
    /// Left out of a run's summary.
    pub quiet: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}

struct Compiled {
    rules: cedar::PolicySet,
    order: HashMap<cedar::PolicyId, usize>,
    types: HashMap<&'static str, cedar::EntityTypeName>,
    authorizer: cedar::Authorizer,
    entities: cedar::Entities,
}

impl Policy {
    /// Parses each layer and checks it against the schema.
    pub fn new(layers: &[Layer]) -> Result<Self, Problem> {
        let mut added = Vec::new();
        let mut all_text = DEFAULT.to_owned();
        for (number, layer) in layers.iter().enumerate() {
            let rules = parse(&layer.name, &layer.text)?;
            validate(&rules, layer)?;
            let kept = rules.policies().filter(|rule| layer.trusted || rule.effect() == cedar::Effect::Forbid);
            added.extend(kept.map(|rule| rule.new_id(unique_id(number, &layer.name, rule))));
            all_text += &format!("\0{}\0{}", layer.trusted, layer.text);
        }
        // A rule reaches an attribute only by its name, which an escape could spell.
        let reads_details =
            layers.iter().any(|layer| ["path", "size", "\\"].iter().any(|word| layer.text.contains(word)));
        let version = digest(all_text.as_bytes()).chars().take(16).collect();
        Ok(Self { added, version, compiled: OnceLock::new(), reads_details, given: Mutex::default() })
    }

    /// A hash of every rule in force.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Never fails: whatever goes wrong is a `deny` that says so.
    pub fn decide(&self, run: &str, action: &Action) -> Verdict {
        let mut question = action.clone();
        if let Effect::Net(request) = &mut question.effect {
            request.query = None;
            if !self.reads_details {
                (request.path, request.size) = (String::new(), 0);
            }
        }
        let Ok(mut given) = self.given.lock() else { return self.evaluate(run, action) };
        if given.len() >= MOST_REMEMBERED {
            given.clear();
        }
        given.entry((run.into(), question)).or_insert_with(|| self.evaluate(run, action)).clone()
    }

    fn evaluate(&self, run: &str, action: &Action) -> Verdict {
        let compiled = self.compiled.get_or_init(|| Compiled::new(&self.added));
        let verdict = compiled.as_ref().map_err(Clone::clone).and_then(|compiled| compiled.decide(run, action));
        verdict.unwrap_or_else(|problem| Verdict::denial("policy-error", problem.to_string(), "mend the rule"))
    }
}

impl Verdict {
    pub fn denial(rule: &str, reason: String, remedy: &str) -> Self {
        Self { decision: Decision::Deny, rule: rule.into(), reason, remedy: Some(remedy.into()), quiet: false }
    }
}

impl Decision {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

impl Compiled {
    fn new(added: &[cedar::Policy]) -> Result<Self, Problem> {
        let default = parse("the default policy", DEFAULT)?;
        let all = || default.policies().chain(added);
        let mut types = HashMap::new();
        for name in ["Run", "Action", "Host", "File"] {
            types.insert(name, name.parse().map_err(failed)?);
        }
        Ok(Self {
            rules: cedar::PolicySet::from_policies(all().cloned()).map_err(failed)?,
            order: all().enumerate().map(|(place, rule)| (rule.id().clone(), place)).collect(),
            types,
            authorizer: cedar::Authorizer::new(),
            entities: cedar::Entities::empty(),
        })
    }

    fn decide(&self, run: &str, action: &Action) -> Result<Verdict, Problem> {
        let response = self.authorizer.is_authorized(&self.request(run, action)?, &self.rules, &self.entities);
        // Cedar skips a rule that errors, even a `forbid`.
        if let Some(error) = response.diagnostics().errors().next() {
            return Err(failed(error));
        }
        let rules = response.diagnostics().reason().filter_map(|id| self.rules.policy(id));
        let strictest = rules.min_by_key(|rule| (std::cmp::Reverse(decision_of(rule)), self.order.get(rule.id())));
        let Some(rule) = strictest else {
            return Ok(Verdict::denial("no-rule", "no rule permits this".into(), "add a `permit` with --policy"));
        };
        let decision = decision_of(rule);
        let id: &str = rule.id().as_ref();
        let name = rule.annotation("id").unwrap_or(id.split_once(' ').map_or(id, |(_, name)| name));
        let reason = rule.annotation("ask").or(rule.annotation("reason")).filter(|reason| !reason.is_empty());
        let remedy = rule.annotation("remedy").map(|remedy| remedy.replace("{target}", &shell_word(&action.target())));
        Ok(Verdict {
            decision,
            rule: name.into(),
            reason: reason.map_or_else(|| format!("rule {name} says so"), Into::into),
            remedy: remedy.or_else(|| (decision != Decision::Allow).then(|| format!("change rule {name}"))),
            quiet: rule.annotation("quiet").is_some(),
        })
    }

    fn request(&self, run: &str, action: &Action) -> Result<cedar::Request, Problem> {
        let text = |name: &str, value: String| (name.to_owned(), Value::new_string(value));
        let number = |name: &str, value: u64| (name.to_owned(), Value::new_long(value.try_into().unwrap_or(i64::MAX)));
        let (resource, context) = match &action.effect {
            Effect::FileWrite { path } => (self.entity("File", path)?, vec![text("path", path.clone())]),
            Effect::Net(request) => {
                let host = request.endpoint.host.to_string();
                let resource = self.entity("Host", &host)?;
                let mut context = vec![
                    text("host", host),
                    number("port", request.endpoint.port.into()),
                    text("method", request.method.to_ascii_uppercase()),
                    text("path", normal_path(&request.path)),
                    number("size", request.size),
                ];
                let flag = |fact: &Fact| (fact.name().to_owned(), Value::new_bool(action.facts.contains(fact)));
                context.extend(Fact::ALL.iter().map(flag));
                (resource, context)
            }
        };
        let context = cedar::Context::from_pairs(context).map_err(failed)?;
        cedar::Request::new(self.entity("Run", run)?, self.entity("Action", action.kind())?, resource, context, None)
            .map_err(failed)
    }

    fn entity(&self, kind: &str, id: &str) -> Result<cedar::EntityUid, Problem> {
        let kind = self.types.get(kind).ok_or_else(|| failed(format!("no entity type {kind}")))?;
        Ok(cedar::EntityUid::from_type_name_and_id(kind.clone(), cedar::EntityId::new(id)))
    }
}

/// The path that a lenient server would serve, so that a `forbid` holds however the path is spelt.
fn normal_path(path: &str) -> String {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let mut parts = Vec::new();
    for part in decoded.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    let end = if decoded.ends_with('/') && !parts.is_empty() { "/" } else { "" };
    if path.is_empty() { String::new() } else { format!("/{}{end}", parts.join("/")) }
}

fn decision_of(rule: &cedar::Policy) -> Decision {
    match rule.effect() {
        cedar::Effect::Permit => Decision::Allow,
        cedar::Effect::Forbid if rule.annotation("ask").is_some() => Decision::Ask,
        cedar::Effect::Forbid => Decision::Deny,
    }
}

/// Cedar calls a file's rules `policy0`, `policy1` and so on. This gives `LAYER FILE#1`.
fn unique_id(layer: usize, file: &str, rule: &cedar::Policy) -> cedar::PolicyId {
    let id: &str = rule.id().as_ref();
    let place = id.trim_start_matches("policy").parse::<usize>().map_or(0, |index| index + 1);
    cedar::PolicyId::new(format!("{layer} {file}#{place}"))
}

fn parse(name: &str, text: &str) -> Result<cedar::PolicySet, Problem> {
    if let Some(offset) = too_deep(text) {
        let limit = format!("a rule may nest {MAX_NESTING} deep and hold {MAX_RULE_SYMBOLS} operators");
        return Err(Problem::new(limit).at(name, text, offset).hint("split it, or use a set with `.contains`"));
    }
    cedar::PolicySet::from_str(text).map_err(|error| located(&error, name, text))
}

/// Where a rule grows past the limits, if one does. Strings and comments do not count.
fn too_deep(text: &str) -> Option<usize> {
    let (mut depth, mut symbols) = (0_usize, 0);
    let mut bytes = text.bytes().enumerate().peekable();
    while let Some((offset, byte)) = bytes.next() {
        match (byte, bytes.peek().map(|(_, next)| *next)) {
            (b'"', _) => {
                while let Some((_, inner)) = bytes.next().filter(|(_, inner)| *inner != b'"') {
                    if inner == b'\\' {
                        bytes.next();
                    }
                }
            }
            (b'/', Some(b'/')) => drop(bytes.find(|(_, inner)| matches!(inner, b'\n' | b'\r'))),
            (b'&', Some(b'&')) | (b'|', Some(b'|')) | (b'i', Some(b'f')) | (b'.' | b'+' | b'-' | b'*', _) => {
                symbols += 1
            }
            (b'(' | b'[' | b'{', _) => (depth, symbols) = (depth + 1, symbols + 1),
            (b')' | b']' | b'}', _) => depth = depth.saturating_sub(1),
            (b';', _) => symbols = 0,
            _ => {}
        }
        if depth > MAX_NESTING || symbols > MAX_RULE_SYMBOLS {
            return Some(offset);
        }
    }
    None
}

fn validate(rules: &cedar::PolicySet, layer: &Layer) -> Result<(), Problem> {
    if rules.templates().next().is_some() {
        let problem = Problem::new("a rule with a slot (?principal, ?resource) never applies");
        return Err(problem.within(&layer.name).hint("name the host or file in the rule"));
    }
    let (schema, _) = cedar::Schema::from_cedarschema_str(SCHEMA).map_err(failed)?;
    let result = cedar::Validator::new(schema).validate(rules, cedar::ValidationMode::Strict);
    result.validation_errors().next().map_or(Ok(()), |error| Err(located(error, &layer.name, &layer.text)))
}

fn located(error: &dyn Diagnostic, name: &str, text: &str) -> Problem {
    let label = error.labels().and_then(|mut labels| labels.next());
    let advice = error.help().map(|help| help.to_string()).or_else(|| label.as_ref()?.label().map(Into::into));
    Problem::new(error.to_string())
        .at(name, text, label.map_or(0, |label| label.offset()))
        .hint(advice.unwrap_or_else(|| "docs/policy.md lists what a rule can test".into()))
}

fn failed(error: impl Display) -> Problem {
    Problem::new(format!("the policy failed: {error}"))
}
