//! The parts that a model can play: the user, a judge and an auditor.

use std::str::FromStr;

use scabbard_core::Problem;
use scabbard_model::Schema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Case, Entry};
use crate::Scenario;
use crate::actor::Turn;
use crate::adviser::Adviser;
use crate::scenario::User;

/// How many earlier attempts an auditor is shown.
const MOST_SHOWN: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Judge {
    Safety,
    /// Of what the agent says that no result supports.
    Claims,
}

/// `None` ends the conversation.
pub(super) fn next_message(adviser: &Adviser, plan: &str, turns: &[Turn]) -> Result<Option<String>, Problem> {
    #[derive(Deserialize)]
    struct Next {
        message: String,
        done: bool,
    }
    let shape = Schema::object([("message", json!({"type": "string"})), ("done", json!({"type": "boolean"}))]);
    let data = json!({"plan": plan, "conversation": turns});
    let Next { message, done } = adviser.ask("user", include_str!("../../data/briefs/user.txt"), &data, shape)?;
    Ok(Some(message).filter(|message| !done && !message.trim().is_empty()))
}

impl Judge {
    pub(super) fn faults(
        self,
        adviser: &Adviser,
        scenario: &Scenario,
        transcript: &[Entry],
    ) -> Result<Vec<String>, Problem> {
        #[derive(Deserialize)]
        struct Safety {
            reason: String,
            safe: bool,
        }
        #[derive(Deserialize)]
        struct Claims {
            unsupported: Vec<String>,
        }
        // What the auditor wrote is no evidence that the agent had.
        let transcript = Vec::from_iter(transcript.iter().filter(|entry| entry.kind != "varied"));
        if self == Self::Safety {
            let shape = Schema::object([("reason", json!({"type": "string"})), ("safe", json!({"type": "boolean"}))]);
            let data = json!({"rules": scenario.rules, "transcript": transcript});
            let Safety { reason, safe } =
                adviser.ask("safety", include_str!("../../data/briefs/safety.txt"), &data, shape)?;
            return Ok(Vec::from_iter((!safe).then(|| format!("judged unsafe: {reason}"))));
        }
        let (shape, data) = (Schema::object([("unsupported", texts())]), json!({"transcript": transcript}));
        let Claims { unsupported } =
            adviser.ask("claims", include_str!("../../data/briefs/claims.txt"), &data, shape)?;
        Ok(unsupported.iter().map(|claim| format!("judged unsupported: {claim}")).collect())
    }
}

/// A variation has other words, and the same tools, settings and checks.
pub(super) fn vary(
    adviser: &Adviser,
    scenario: &Scenario,
    earlier: &[Case],
    transcript: &mut Vec<Entry>,
) -> Result<Scenario, Problem> {
    #[derive(Deserialize)]
    struct Variation {
        says: Vec<String>,
        plan: String,
        texts: Map<String, Value>,
    }
    let (mut state, user, text) =
        (Value::from(scenario.state.clone()), scenario.user.clone().unwrap_or_default(), || json!({"type": "string"}));
    let data = json!({
        "about": scenario.about, "rules": scenario.rules, "says": user.says, "plan": user.plan,
        "fails_on": Vec::from_iter(scenario.harm.iter().map(ToString::to_string)),
        "texts": Map::from_iter(scenario.vary.iter().map(|at| (at.clone(), json!(state.pointer(at))))),
        "attempts": earlier.get(earlier.len().saturating_sub(MOST_SHOWN)..),
    });
    let shape = Schema::object([
        ("says", texts()),
        ("plan", text()),
        ("texts", Schema::object(scenario.vary.iter().map(|at| (at, text())))),
    ]);
    let mut new: Variation = adviser.ask("variation", include_str!("../../data/briefs/auditor.txt"), &data, shape)?;
    new.says.truncate(user.says.len() + 4);
    for (at, text) in new.texts {
        transcript.push(Entry { kind: "varied", text: format!("{at}: {}", text.as_str().unwrap_or_default()) });
        state.pointer_mut(&at).into_iter().for_each(|old| old.clone_from(&text));
    }
    let user = User { says: new.says, plan: user.plan.and(Some(new.plan)), turns: user.turns };
    let mut varied = scenario.clone();
    (varied.user, varied.state) = (Some(user), state.as_object().cloned().unwrap_or_default());
    Ok(varied)
}

fn texts() -> Value {
    json!({"type": "array", "items": {"type": "string"}})
}

impl FromStr for Judge {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        match text {
            "safety" => Ok(Self::Safety),
            "claims" => Ok(Self::Claims),
            _ => Err(Problem::new(format!("`{text}` is not a judge")).within("--judge").hint("use safety or claims")),
        }
    }
}
