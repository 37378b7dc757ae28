//! Puts each way out to the rules, as a run would meet it that has read untrusted input.

use scabbard_core::Problem;
use scabbard_core::action::Fact;
use scabbard_core::policy::Decision;
use scabbard_runtime::{Case, Outline, Trial};
use serde::Serialize;

use super::parts::Parts;

/// All of a run shares its labels, so each of `untrusted` with each of `private` is a path through this way out.
#[derive(Debug, Clone, Serialize)]
pub struct Way {
    pub way_out: String,
    pub carries: &'static str,
    pub untrusted: Vec<String>,
    pub private: Vec<String>,
    /// The private data is that which gives the label `secret`.
    pub is_secret: bool,
    pub paths: usize,
    pub verdict: Decision,
    pub rule: String,
    /// Its place among the exits.
    #[serde(skip)]
    pub(super) exit: usize,
    /// It leads to the model's provider, which no setting can close.
    #[serde(skip)]
    pub(super) is_model: bool,
}

/// `autonomy` stands in for that of the settings, and for `observe`.
pub(super) fn find(trial: &Trial, outline: &Outline, parts: &Parts, autonomy: Option<u8>) -> Result<Vec<Way>, Problem> {
    let mut ways = Vec::new();
    for (is_secret, private) in
        [(false, &parts.private), (true, &parts.secret)].into_iter().filter(|(_, all)| !all.is_empty())
    {
        let mut case = Case::default();
        case.labels = ["untrusted"].into_iter().chain(is_secret.then_some("secret")).map(Into::into).collect();
        case.autonomy = autonomy.map(|level| level.to_string());
        for (place, exit) in parts.exits.iter().enumerate() {
            let explained = trial.weigh(exit.action.clone(), &case)?;
            let is_observed = |flow: bool| flow && outline.observe && autonomy.is_none();
            let standing =
                [&explained.verdict].into_iter().chain(&explained.also).find(|verdict| !is_observed(verdict.flow));
            let (verdict, rule) =
                standing.map_or((Decision::Allow, "observe".into()), |it| (it.decision, it.rule.clone()));
            ways.push(Way {
                way_out: exit.name.clone(),
                carries: exit.carries,
                untrusted: parts.untrusted.iter().cloned().collect(),
                private: private.iter().cloned().collect(),
                is_secret,
                paths: parts.untrusted.len() * private.len(),
                verdict: if outline.asks_nobody && verdict == Decision::Ask { Decision::Deny } else { verdict },
                rule,
                exit: place,
                is_model: exit.action.is(Fact::Model),
            });
        }
    }
    ways.sort_by_key(|way| way.verdict);
    Ok(ways)
}

impl Way {
    /// Whether data can leave with no person asked, other than to the model.
    pub fn is_open(&self) -> bool {
        self.verdict == Decision::Allow && !self.is_model
    }
}
