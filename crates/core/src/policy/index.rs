//! Finds the rules that can apply to an action. Cedar's own cost grows with every rule that it is given.

use std::collections::HashMap;
use std::sync::OnceLock;

use cedar_policy::{self as cedar, ActionConstraint, ResourceConstraint};
use serde_json::{Value, json};

use super::context::reads_arguments;
use super::{Decision, Verdict, failed};
use crate::Problem;
use crate::action::{Action, Effect, KINDS};
use crate::label::Label;

pub(super) struct Rule {
    pub cedar: cedar::Policy,
    pub verdict: Verdict,
    /// The one host, tool, program or file that the rule is about, if it names one.
    pub resource: Option<String>,
}

pub(super) struct Index {
    rules: Vec<Rule>,
    /// By the kind of action, and then by resource. Under `None` are the rules that name no resource.
    groups: HashMap<&'static str, HashMap<Option<String>, Group>>,
    everything: OnceLock<Result<Selection, Problem>>,
}

#[derive(Default)]
struct Group {
    members: Vec<usize>,
    /// The members, and the rules for any resource.
    selection: OnceLock<Result<Selection, Problem>>,
}

pub(super) struct Selection {
    pub rules: cedar::PolicySet,
    pub reads_arguments: bool,
}

impl Rule {
    /// `name` is for a rule that has no `@id`.
    pub(super) fn new(rule: &cedar::Policy, name: String, default: bool) -> Self {
        let decision = match rule.effect() {
            cedar::Effect::Permit => Decision::Allow,
            cedar::Effect::Forbid if rule.annotation("ask").is_some() => Decision::Ask,
            cedar::Effect::Forbid => Decision::Deny,
        };
        let name = rule.annotation("id").map_or(name, Into::into);
        let reason = rule.annotation("ask").filter(|reason| !reason.is_empty()).or(rule.annotation("reason"));
        let remedy = rule.annotation("remedy").map(Into::into);
        let text = rule.to_string();
        let verdict = Verdict {
            cites: Label::ALL.into_iter().filter(|label| text.contains(&format!("\"{}\"", label.name()))).collect(),
            reason: reason.filter(|text| !text.is_empty()).map_or_else(|| format!("rule {name} says so"), Into::into),
            remedy: remedy.or_else(|| (decision != Decision::Allow).then(|| format!("change rule {name}"))),
            quiet: rule.annotation("quiet").is_some(),
            flow: rule.annotation("flow").is_some(),
            approver: None,
            rule: name,
            decision,
            default,
        };
        let resource = match rule.resource_constraint() {
            // No entity has parents, so `in` is the same as `==`.
            ResourceConstraint::Eq(one) | ResourceConstraint::In(one) | ResourceConstraint::IsIn(_, one) => {
                Some(one.id().unescaped().into())
            }
            _ if default => None,
            _ => leading_host(rule),
        };
        Self { cedar: rule.clone(), verdict, resource }
    }

    fn applies_to(&self, kind: &str) -> bool {
        match self.cedar.action_constraint() {
            ActionConstraint::Any => true,
            ActionConstraint::Eq(one) => one.id().unescaped() == kind,
            ActionConstraint::In(some) => some.iter().any(|one| one.id().unescaped() == kind),
        }
    }
}

impl Index {
    pub(super) fn new(rules: Vec<Rule>) -> Self {
        let mut groups = HashMap::new();
        for kind in KINDS {
            let mut by_resource = HashMap::from([(None, Group::default())]);
            for (number, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.applies_to(kind)) {
                by_resource.entry(rule.resource.clone()).or_default().members.push(number);
            }
            groups.insert(kind, by_resource);
        }
        Self { rules, groups, everything: OnceLock::new() }
    }

    pub(super) fn select(&self, action: &Action) -> Result<&Selection, Problem> {
        let resource = match &action.effect {
            Effect::Net(request) => request.endpoint.host.to_string(),
            _ => action.target(),
        };
        let groups = self.groups.get(action.kind());
        let general = groups.and_then(|groups| groups.get(&None)).ok_or_else(|| failed("the action is not known"))?;
        let own = groups.and_then(|groups| groups.get(&Some(resource)));
        let members = || general.members.iter().chain(own.iter().flat_map(|own| &own.members)).copied();
        own.unwrap_or(general).selection.get_or_init(|| self.gather(members())).as_ref().map_err(Clone::clone)
    }

    pub(super) fn everything(&self) -> Result<&Selection, Problem> {
        self.everything.get_or_init(|| self.gather(0..self.rules.len())).as_ref().map_err(Clone::clone)
    }

    /// The place and verdict of a rule of a selection.
    pub(super) fn find(&self, id: &cedar::PolicyId) -> Option<(usize, &Verdict)> {
        let number = AsRef::<str>::as_ref(id).parse().ok()?;
        self.rules.get(number).map(|rule: &Rule| (number, &rule.verdict))
    }

    fn gather(&self, numbers: impl Iterator<Item = usize>) -> Result<Selection, Problem> {
        let chosen: Vec<_> = numbers.filter_map(|number| Some((number, self.rules.get(number)?))).collect();
        let renamed = chosen.iter().map(|(number, rule)| rule.cedar.new_id(cedar::PolicyId::new(number.to_string())));
        Ok(Selection {
            rules: cedar::PolicySet::from_policies(renamed).map_err(failed)?,
            reads_arguments: chosen.iter().any(|(_, r)| !r.verdict.default && reads_arguments(&r.cedar.to_string())),
        })
    }
}

/// The host of a rule that begins `when { context.host == "…"`. Cedar stops there for any other, before it can err.
fn leading_host(rule: &cedar::Policy) -> Option<String> {
    let tree = rule.to_json().ok()?;
    let mut test =
        tree.pointer("/conditions/0").filter(|first| first.get("kind") == Some(&json!("when")))?.get("body")?;
    while let Some(left) = test.pointer("/&&/left") {
        test = left;
    }
    let is_host = test.pointer("/==/left") == Some(&json!({".": {"left": {"Var": "context"}, "attr": "host"}}));
    test.pointer("/==/right/Value").and_then(Value::as_str).filter(|_| is_host).map(Into::into)
}
