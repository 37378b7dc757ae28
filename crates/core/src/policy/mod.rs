//! Cedar rules, and what they say about an action.

mod approvers;
mod context;
mod history;
mod index;
mod source;
mod verdict;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::{Arc, Mutex, OnceLock};

use cedar_policy as cedar;

pub use self::approvers::{Approver, Role};
pub use self::context::{APPROVER, Situation};
use self::context::{Details, Types};
pub use self::history::{Called, History};
use self::index::{Index, Rule, Selection};
pub use self::verdict::{Decision, Ruling, Verdict};
use crate::action::{Action, Arguments, Effect, Fact, argument};
use crate::host::Host;
use crate::label::Label;
use crate::tool::Call;
use crate::{Problem, digest};

pub const DEFAULT: &str = include_str!("../../data/default.cedar");
pub const SCHEMA: &str = include_str!("../../data/schema.cedarschema");
/// The default rule that asks about a host, and that an approval lifts by listing it.
pub const UNLISTED: &str = "unlisted-host";

/// In place of a rule's name, these make an approval list the project's forge, and forward a port.
pub const FORGE: &str = "forge";
pub const FORWARD: &str = "forward";

/// The name of the organisation's layer, and what begins the name of each of its rules.
pub const ORGANISATION: &str = "your organisation";
pub const OF_ORGANISATION: &str = "org:";
const MOST_REMEMBERED: usize = 512;

/// The default rules and the user's. All layers form one set, in which any `forbid` wins, so no layer can lift
/// another's.
pub struct Policy {
    layers: Vec<Layer>,
    added: Mutex<Option<Vec<Rule>>>,
    added_count: usize,
    text: String,
    version: String,
    // Parsing the default takes milliseconds, which a run that decides nothing need not pay.
    compiled: OnceLock<Result<(Index, Types), Problem>>,
    details: Details,
    /// Rulings already given. Evaluating takes longer than all else that a request costs.
    given: Mutex<HashMap<(Situation, Action), Arc<Ruling>>>,
}

/// One policy file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layer {
    pub name: String,
    pub text: String,
    /// An untrusted layer can only narrow: its `permit`s are dropped, and its `forbid`s cannot be quiet.
    pub trusted: bool,
    /// It comes from the organisation or a responder, and may change while a run is going. `--observe` does not lift it.
    pub imposed: bool,
}

impl Layer {
    pub fn new(name: impl Into<String>, text: impl Into<String>, trusted: bool) -> Self {
        Self { name: name.into(), text: text.into(), trusted, imposed: false }
    }

    pub fn imposed(name: &str, text: impl Into<String>) -> Self {
        Self { imposed: true, ..Self::new(name, text, true) }
    }

    /// The rules that count, as a trusted file would have to hold them.
    pub fn in_force(&self) -> Result<String, Problem> {
        let rules = source::parse(&self.name, &self.text)?;
        let kept = rules.policies().filter(|rule| self.trusted || rule.effect() == cedar::Effect::Forbid);
        Ok(kept.map(|rule| format!("{rule}\n")).collect())
    }

    /// The `permit`s, each on one line.
    pub fn permits(&self) -> Result<Vec<String>, Problem> {
        let rules = source::parse(&self.name, &self.text)?;
        let permits = rules.policies().filter(|rule| rule.effect() == cedar::Effect::Permit);
        // The form that Cedar prints has no comments, in which a rule could hide its end.
        let line = |rule: &cedar::Policy| {
            let plain = rule.to_json().ok().and_then(|tree| cedar::Policy::from_json(None, tree).ok()?.to_cedar());
            plain.unwrap_or_else(|| rule.to_string()).lines().map(str::trim).collect::<Vec<_>>().join(" ")
        };
        Ok(permits.map(line).collect())
    }
}

impl Policy {
    /// Parses each layer and checks it against the schema.
    pub fn new(layers: &[Layer]) -> Result<Self, Problem> {
        let added = rules_of(layers, true)?;
        let this = Self::checked_before(layers, added.len());
        Ok(Self { added: Mutex::new(Some(added)), ..this })
    }

    /// For layers that [`Self::new`] has taken before, and found to add this many rules. The first decision parses them.
    pub fn checked_before(layers: &[Layer], added_count: usize) -> Self {
        let text: String = layers.iter().map(|layer| format!("\0{}\0{}", layer.trusted, layer.text)).collect();
        Self {
            layers: layers.into(),
            added_count,
            added: Mutex::new(None),
            version: digest([DEFAULT, &text].concat().as_bytes()).chars().take(16).collect(),
            details: Details::read_by(&text),
            text,
            compiled: OnceLock::new(),
            given: Mutex::default(),
        }
    }

    /// The same rules, with `imposed` in the place of those that were. `None` if they are the same.
    pub fn with_imposed(&self, imposed: &[Layer]) -> Result<Option<Self>, Problem> {
        let (old, own): (Vec<_>, Vec<_>) = self.layers.iter().cloned().partition(|layer| layer.imposed);
        (old != imposed).then(|| Self::new(&[&own, imposed].concat())).transpose()
    }

    /// A hash of every rule in force.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// How many rules the layers add.
    pub fn added(&self) -> usize {
        self.added_count
    }

    /// Whether a rule may test the path, and whether one may test a field of a body or a query.
    pub fn tests_content(&self) -> (bool, bool) {
        let names_field =
            |start| ["hasTag(", "getTag("].iter().any(|call| self.text.contains(&format!("{call}\"{start}")));
        (self.details.path, names_field('/') || names_field('?'))
    }

    /// Whether a rule may test the argument `name`.
    pub fn tests(&self, name: &str) -> bool {
        self.details.arguments && self.text.contains(&format!("\"{name}\""))
    }

    /// Whether a rule may ask about such a call later.
    pub fn recalls(&self, call: &Call) -> bool {
        self.details.history && self.text.contains(&format!("\"{}\"", call.name()))
    }

    /// The tests in the rules that can never hold, which are most likely slips of the pen.
    pub fn doubts(&self) -> Vec<String> {
        let after = |start: &'static str| self.text.split(start).skip(1).filter_map(|rest| rest.split('"').next());
        let labels = after("labels.contains(\"").filter(|name| name.parse::<Label>().is_err());
        let methods = after("method == \"").filter(|method| *method != method.to_ascii_uppercase());
        let arguments = after("hasTag(\"")
            .filter(|name| !argument::is_field(name) && !argument::NAMED.contains(name) && *name != crate::tool::LINK);
        let doubts =
            [("label", Vec::from_iter(labels)), ("method", methods.collect()), ("argument", arguments.collect())];
        let each = doubts.into_iter().flat_map(|(what, names)| names.into_iter().map(move |name| (what, name)));
        each.map(|(what, name)| format!("a rule tests the {what} `{name}`, which no request has")).collect()
    }

    /// Never fails: whatever goes wrong is a `deny` that says so.
    pub fn decide(&self, situation: &Situation, action: &Action) -> Arc<Ruling> {
        // Arguments can be large, and seldom come twice.
        if (self.details.arguments && action.call().is_some()) || (self.details.words && action.exec().is_some()) {
            return self.evaluate(situation, action, true).into();
        }
        let question = self.details.reduce(situation, action);
        let Ok(mut given) = self.given.lock() else { return self.evaluate(situation, action, true).into() };
        if given.len() >= MOST_REMEMBERED {
            given.clear();
        }
        Arc::clone(given.entry(question).or_insert_with(|| self.evaluate(situation, action, true).into()))
    }

    /// As [`Self::decide`], remembering nothing. Without `indexed`, every rule is evaluated.
    pub fn evaluate(&self, situation: &Situation, action: &Action, indexed: bool) -> Ruling {
        let compiled = self.compiled.get_or_init(|| self.compile()).as_ref().map_err(Clone::clone);
        let ruling = compiled.and_then(|(index, types)| {
            let selection = index.select(action)?;
            let mut action = action.clone();
            action.facts.retain(|fact| *fact != Fact::Unreadable || selection.reads_arguments);
            let none = [Arguments::new()];
            let tested = action
                .call()
                .filter(|_| selection.reads_arguments)
                .map(|call| call.parts(|one| self.tests(&one.name)))
                .unwrap_or_default();
            let parts = match &action.effect {
                Effect::Net(request) if selection.reads_arguments && !request.parts.is_empty() => &request.parts[..],
                Effect::Call(_) if !tested.is_empty() => &tested[..],
                _ => &none[..],
            };
            let selection = if indexed { selection } else { index.everything()? };
            self.apply(index, types, selection, &types.requests(situation, &action)?, parts)
        });
        ruling.unwrap_or_else(|problem| Verdict::denial("policy-error", problem.to_string(), "mend the rule").into())
    }

    fn compile(&self) -> Result<(Index, Types), Problem> {
        let default = source::parse("the default policy", DEFAULT)?;
        let mut rules: Vec<_> = default.policies().map(|rule| Rule::new(rule, String::new(), true)).collect();
        rules.extend(self.added.lock().map_err(failed)?.take().map_or_else(|| rules_of(&self.layers, false), Ok)?);
        Ok((Index::new(rules), Types::new()?))
    }

    /// A request with several parts meets the objections to each.
    fn apply(
        &self,
        index: &Index,
        types: &Types,
        selection: &Selection,
        requests: &[cedar::Request],
        parts: &[Arguments],
    ) -> Result<Ruling, Problem> {
        let no_rule = || Verdict::denial("no-rule", "no rule permits this".into(), "add a `permit` with --policy");
        let mut found = BTreeMap::new();
        for (request, arguments) in requests.iter().flat_map(|request| parts.iter().map(move |part| (request, part))) {
            let entities = if self.details.arguments { types.entities(arguments)? } else { cedar::Entities::empty() };
            let response = cedar::Authorizer::new().is_authorized(request, &selection.rules, &entities);
            // Cedar skips a rule that errors, even a `forbid`.
            let errors = response.diagnostics().errors().filter_map(|error| {
                let cedar::AuthorizationError::PolicyEvaluationError(error) = error;
                index
                    .find(error.policy_id())
                    .map(|(place, rule)| (place, format!("rule {}: {}", rule.rule, error.inner())))
            });
            if let Some((_, error)) = errors.min() {
                return Err(failed(error));
            }
            let mut rules = response.diagnostics().reason().filter_map(|id| index.find(id)).peekable();
            if rules.peek().is_none() {
                return Ok(no_rule().into());
            }
            found.extend(rules.map(|(place, verdict)| ((Reverse(verdict.decision), place), verdict)));
        }
        let (permits, objections): (Vec<_>, _) =
            found.into_values().cloned().partition(|verdict| verdict.decision == Decision::Allow);
        Ok(Ruling { objections, otherwise: permits.into_iter().next().unwrap_or_else(no_rule) })
    }
}

fn rules_of(layers: &[Layer], validates: bool) -> Result<Vec<Rule>, Problem> {
    let mut added = Vec::new();
    for layer in layers {
        let rules = source::parse(&layer.name, &layer.text)?;
        validates.then(|| source::validate(&rules, layer)).transpose()?;
        for rule in rules.policies().filter(|rule| layer.trusted || rule.effect() == cedar::Effect::Forbid) {
            let mut rule = Rule::new(rule, format!("{}#{}", layer.name, place_of(rule)), false);
            check_host(&rule, layer)?;
            if rule.verdict.rule.starts_with(OF_ORGANISATION) {
                rule.verdict.rule.insert_str(0, "rule:");
            }
            impose(&mut rule, layer)?;
            // An approval lifts rules by name, so a yes to this rule must not lift a more trusted one.
            let is_reserved = [FORGE, FORWARD].contains(&rule.verdict.rule.as_str());
            if rule.verdict.decision == Decision::Ask && (is_reserved || !layer.trusted) {
                rule.verdict.rule.insert_str(0, if layer.trusted { "rule:" } else { "untrusted:" });
            }
            if !layer.trusted {
                let reason = format!("a rule that is not trusted says: {}", rule.verdict.reason);
                (rule.verdict.reason, rule.verdict.quiet) = (reason, false);
            }
            added.push(rule);
        }
    }
    Ok(added)
}

/// Gives a rule what comes of its layer's being imposed.
fn impose(rule: &mut Rule, layer: &Layer) -> Result<(), Problem> {
    let at = |word| move |problem: Problem| problem.at(&layer.name, &layer.text, layer.text.find(word).unwrap_or(0));
    let (verdict, is_the_organisations) = (&mut rule.verdict, layer.imposed && layer.name == ORGANISATION);
    verdict.approver = Approver::of(&rule.cedar).map_err(at("@approver"))?;
    verdict.flow &= !layer.imposed;
    if !is_the_organisations {
        let problem =
            Problem::new("only your organisation's pack can send an ask to a role").hint("leave a plain @ask");
        return verdict.approver.map_or(Ok(()), |_| Err(at("@approver")(problem)));
    } else if verdict.decision == Decision::Allow {
        return Err(at("permit")(Problem::new("an organisation's rules can only narrow").hint("write a `forbid`")));
    }
    verdict.rule.insert_str(0, OF_ORGANISATION);
    if rule.cedar.annotation("remedy").is_none() {
        verdict.remedy = Some("ask your organisation, whose rule this is".into());
    }
    Ok(())
}

/// Cedar calls a file's rules `policy0`, `policy1` and so on.
fn place_of(rule: &cedar::Policy) -> usize {
    AsRef::<str>::as_ref(rule.id()).trim_start_matches("policy").parse::<usize>().map_or(0, |index| index + 1)
}

/// A rule about `Host::"API.example.com:443"` would never apply, and a `forbid` must not fail silently.
fn check_host(rule: &Rule, layer: &Layer) -> Result<(), Problem> {
    let Some(name) = rule
        .resource
        .as_ref()
        .filter(|_| !["File::", "Tool::", "Program::"].iter().any(|kind| rule.cedar.to_string().contains(kind)))
    else {
        return Ok(());
    };
    if name.parse::<Host>().is_ok_and(|host| host.to_string() == *name) {
        return Ok(());
    }
    let offset = layer.text.find(&format!("\"{name}\"")).unwrap_or(0);
    Err(Problem::new(format!("no request has the host `{name}`"))
        .at(&layer.name, &layer.text, offset)
        .hint("give one name in lower case, with no port; for many, use context.host like \"*.example.com\""))
}

fn failed(error: impl Display) -> Problem {
    Problem::new(format!("the policy failed: {error}"))
}
