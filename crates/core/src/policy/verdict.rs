use serde::{Deserialize, Serialize};

use crate::action::{Action, Effect};
use crate::label::Labels;
use crate::pattern::Pattern;
use crate::plan::Step;
use crate::text::shell_word;

/// All that the rules say about an action.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ruling {
    /// Every `forbid` that applies, the strictest first.
    pub objections: Vec<Verdict>,
    /// What holds if there is no objection.
    pub otherwise: Verdict,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub decision: Decision,
    pub rule: String,
    pub reason: String,
    pub remedy: Option<String>,
    /// Left out of a run's summary.
    pub quiet: bool,
    /// The rule is one that `--observe` only records.
    pub flow: bool,
    /// The rule is the default policy's.
    pub default: bool,
    /// The labels that the rule tests.
    pub cites: Labels,
    /// Who must answer, if it is not the user.
    pub approver: Option<super::Approver>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}

impl Ruling {
    pub fn verdict(&self) -> &Verdict {
        self.objections.first().unwrap_or(&self.otherwise)
    }
}

impl From<Verdict> for Ruling {
    fn from(denial: Verdict) -> Self {
        Self { objections: vec![denial.clone()], otherwise: denial }
    }
}

impl Verdict {
    pub fn denial(rule: &str, reason: String, remedy: &str) -> Self {
        let (rule, remedy) = (rule.into(), Some(remedy.into()));
        Self {
            decision: Decision::Deny,
            rule,
            reason,
            remedy,
            quiet: false,
            flow: false,
            default: false,
            cites: Labels::default(),
            approver: None,
        }
    }

    /// The verdict with `{target}` and `{effect}` in its remedy, and `{fault}` in its reason, filled in.
    #[must_use]
    pub fn about(&self, action: &Action) -> Self {
        let effect = || match (Pattern::like_action(action), &action.effect) {
            (some, _) if !some.is_empty() => Some(Step::of(some).to_string()),
            (_, Effect::Net(request)) => Some(format!("{} {}", request.method, request.endpoint)),
            (_, Effect::Call(call)) => Some(format!("call {} *=*", call.name())),
            // A grant of its words would cover whatever else it is fed.
            (_, Effect::Exec(_)) => None,
            (_, Effect::File { path, .. } | Effect::Memory { path, .. }) => Some(path.clone()),
        };
        let fill = |remedy: &String| {
            let Some(effect) = (if remedy.contains("{effect}") { effect() } else { Some(String::new()) }) else {
                return "have a person approve it, or run it themselves".into();
            };
            let parts = remedy.split("{target}").map(|part| part.replace("{effect}", &shell_word(&effect)));
            parts.collect::<Vec<_>>().join(&shell_word(&action.target()))
        };
        let fault = action.call().map(|call| &call.fault).or(action.exec().map(|exec| &exec.fault));
        let fault = fault.and_then(Option::as_deref).unwrap_or("the cause is not recorded");
        Self { remedy: self.remedy.as_ref().map(fill), reason: self.reason.replace("{fault}", fault), ..self.clone() }
    }
}

impl Decision {
    pub const ALL: [Self; 3] = [Self::Allow, Self::Ask, Self::Deny];

    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}
