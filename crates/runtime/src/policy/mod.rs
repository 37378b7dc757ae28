//! Tries the policy that a run would get, without starting one.

mod cases;
mod learn;
mod outline;
mod preview;
mod replay;

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use scabbard_core::Problem;
use scabbard_core::action::{Action, Fact, Request};
use scabbard_core::label::{Label, Labels};
use scabbard_core::pattern::Pattern;
use scabbard_core::plan::parse_duration;
use scabbard_core::policy::{Called, DEFAULT, Decision, Layer, OF_ORGANISATION, Policy, Situation, UNLISTED, Verdict};
use scabbard_hooks::Ground;
use scabbard_model::Model;
use scabbard_monitor::{FORGE, FORWARD};
use scabbard_store::{Remembered, State};

pub use self::cases::Tested;
pub(crate) use self::learn::draft_config;
pub use self::learn::learn;
pub use self::outline::{Outline, Served};
pub use self::preview::Preview;
pub(crate) use self::replay::family_events;
pub use self::replay::{Changed, Replay};
use crate::blueprint::Blueprint;
use crate::config::{Options, Settings, check_project, parse_autonomy, parse_size};
use crate::place::Place;
use crate::user::User;

/// The settings and rules that a run would have here.
pub struct Trial {
    settings: Settings,
    policy: Policy,
    user: String,
    remembered: Vec<Remembered>,
    /// Where a command would run, in a sandbox.
    ground: Ground,
    folder: PathBuf,
}

/// A request, and the state of the run that makes it. All is text, as users write it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Case {
    /// `METHOD HOST/PATH [NAME=VALUE…]`, or `exec LINE`.
    pub request: String,
    pub labels: Vec<String>,
    /// What only a gate could know, such as `hosted`.
    pub facts: Vec<String>,
    pub size: Option<String>,
    pub count: Option<u64>,
    pub total: Option<u64>,
    pub user: Option<String>,
    pub time: Option<String>,
    pub elapsed: Option<String>,
    pub autonomy: Option<String>,
}

/// What would happen.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Explanation {
    pub action: &'static str,
    pub labels: Vec<String>,
    pub facts: Vec<String>,
    pub verdict: Verdict,
    /// The other rules that object.
    pub also: Vec<Verdict>,
}

impl Trial {
    pub fn new(options: &Options) -> Result<Self, Problem> {
        let user = User::current()?;
        Self::at(options, Place::current(&user)?, &user).map(|(this, _)| this)
    }

    /// The same, with all that the settings say. Outside any project, those are the user's own.
    pub fn outlined(options: &Options) -> Result<(Self, Outline), Problem> {
        crate::nest::check_outside()?;
        let user = User::current()?;
        Self::at(options, Place::current_or_empty(&user)?, &user)
    }

    fn at(options: &Options, place: Place, user: &User) -> Result<(Self, Outline), Problem> {
        let mut settings = Settings::load(options, user, &place, &user.state()?)?;
        let (state, mut outline) = (user.state()?, Outline::of(&settings, user, &place));
        let policy = Policy::new(&settings.policies)?;
        // The registries and the model's paths are found as a run finds them, but no secret is fetched for that.
        settings.secrets.clear();
        let folder = tempfile::tempdir().map_err(|error| Problem::io("write", &std::env::temp_dir(), error))?;
        Blueprint::draft(&mut settings, &["true".into()], (user, &place, &State::open(folder.path())?), None, None)?;
        let remembered = if settings.flow.is_ci() { Vec::new() } else { Remembered::all(&state, &place.workspace)? };
        let (shared, listing) = (Some(place.roots()), settings.listing.clone());
        let ground = Ground { workspace: place.workspace, home: user.real_home.clone(), shared, listing };
        (outline.registries, outline.remembered) = (settings.listing.registries.clone(), remembered.clone());
        Ok((Self { settings, policy, user: user.name(), remembered, ground, folder: place.folder }, outline))
    }

    /// The model that Scabbard itself asks, if the settings name one.
    pub fn model(&self) -> Result<Option<Model>, Problem> {
        crate::guards::model_of(&self.settings, &User::current()?)
    }

    pub fn add_rules(&mut self, name: &str, text: &str) -> Result<(), Problem> {
        self.settings.policies.push(Layer::new(name, text, true));
        Policy::new(&self.settings.policies).map(|policy| self.policy = policy)
    }

    /// As [`Self::explain`], for an action that the caller has made. The case gives only the state of the run.
    pub fn weigh(&self, mut action: Action, case: &Case) -> Result<Explanation, Problem> {
        if let Some(request) = action.request() {
            action.facts.extend(self.settings.listing.action(request.clone()).facts);
        }
        Ok(self.judge_one(&self.situation(case)?, action, &self.remembered))
    }

    pub fn notices(&self) -> &[String] {
        &self.settings.notices
    }

    /// Also checks the parts of the workspace's file that wait for `scabbard trust`. Returns what is doubtful.
    pub fn check(&self) -> Result<Vec<String>, Problem> {
        let user = User::current()?;
        let place = Place::current(&user)?;
        if !self.settings.flow.is_ci() {
            check_project(&user, &place)?;
        }
        Ok(self.policy.doubts())
    }

    /// The name and text of each file of rules, the default policy first.
    pub fn layers(&self) -> impl Iterator<Item = (&str, &str)> {
        let added = self.settings.policies.iter().map(|layer| (layer.name.as_str(), layer.text.as_str()));
        [("the default policy", DEFAULT)].into_iter().chain(added)
    }

    /// How many rules are added to the default policy, and how many steps the plan has.
    pub fn size(&self) -> (usize, usize) {
        (self.policy.added(), self.settings.flow.plan.0.len())
    }

    /// What would happen in a run here, with the answers that the project remembers.
    pub fn explain(&self, case: &Case) -> Result<Explanation, Problem> {
        self.judge(case, &self.remembered)
    }

    fn judge(&self, case: &Case, remembered: &[Remembered]) -> Result<Explanation, Problem> {
        let situation = self.situation(case)?;
        let each = self.actions(case)?.into_iter().map(|action| self.judge_one(&situation, action, remembered));
        let strictest = each.min_by_key(|explained| std::cmp::Reverse(explained.verdict.decision));
        strictest.ok_or_else(|| Problem::new("the line holds no command").hint("for example exec 'git push --force'"))
    }

    fn judge_one(&self, situation: &Situation, mut action: Action, remembered: &[Remembered]) -> Explanation {
        let covers = |answer: &&Remembered| Pattern::cover_action(&answer.covers.effects, &action);
        let lifted: Vec<_> = remembered
            .iter()
            .filter(|answer| !answer.declined)
            .filter(covers)
            .flat_map(|answer| &answer.rules)
            .collect();
        let lifts = |rule: &str| lifted.iter().any(|lifted| *lifted == rule);
        let opening = [(UNLISTED, Fact::Listed), (FORGE, Fact::Listed), (FORWARD, Fact::Forwarded)];
        action.facts.extend(opening.into_iter().filter(|(rule, _)| lifts(rule)).map(|(_, fact)| fact));
        let ruling = self.policy.decide(situation, &action);
        let is_lifted = |verdict: &&Verdict| verdict.decision == Decision::Ask && lifts(&verdict.rule);
        let mut objections =
            ruling.objections.iter().filter(|verdict| !is_lifted(verdict)).map(|verdict| verdict.about(&action));
        let mut verdict = objections.next().unwrap_or_else(|| ruling.otherwise.clone());
        if verdict.decision == Decision::Allow && !lifted.is_empty() {
            verdict.reason += ", and a remembered answer covers this";
        }
        let facts = action.facts.iter().map(|fact| fact.name().into()).collect();
        Explanation {
            action: action.kind(),
            labels: situation.labels.names(),
            facts,
            verdict,
            also: objections.collect(),
        }
    }

    fn situation(&self, case: &Case) -> Result<Situation, Problem> {
        let flow = &self.settings.flow;
        let given = case.labels.iter().map(|label| label.parse()).collect::<Result<Vec<Label>, _>>()?;
        let from_start = (!flow.untrusted.is_empty()).then_some(Label::Untrusted);
        let bad_time = |text| Problem::new(format!("`{text}` is not a time")).hint("for example 2026-01-31T09:00:00Z");
        let time = case
            .time
            .as_ref()
            .map(|text| humantime::parse_rfc3339_weak(text).map_err(|_| bad_time(text)))
            .transpose()?;
        Ok(Situation {
            run: "trial".into(),
            user: case.user.clone().unwrap_or_else(|| self.user.clone()),
            labels: given.into_iter().chain([Label::Private]).chain(from_start).collect::<Labels>(),
            autonomy: case.autonomy.as_deref().map_or(Ok(flow.autonomy()), parse_autonomy)?,
            count: case.count.unwrap_or(0),
            total: case.total.or(case.count).unwrap_or(0),
            called: Called::default(),
            time: time.unwrap_or_else(SystemTime::now).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
            elapsed: case.elapsed.as_deref().map_or(Ok(Duration::ZERO), parse_duration)?,
        })
    }

    /// The request, or each command of the line, with the facts that the settings and the case give it.
    fn actions(&self, case: &Case) -> Result<Vec<Action>, Problem> {
        let fact = |name: &String| {
            let unknown = || {
                Problem::new(format!("`{name}` is not a fact"))
                    .hint("`scabbard policy show --schema` lists the booleans")
            };
            Fact::ALL.iter().copied().find(|fact| fact.name() == name).ok_or_else(unknown)
        };
        let facts = case.facts.iter().map(fact).collect::<Result<Vec<_>, _>>()?;
        let mut actions = match case.request.strip_prefix("exec ") {
            Some(line) => self.ground.commands(line, &self.folder),
            None => {
                let size = case.size.as_deref().map_or(Ok(0), |size| parse_size(size, 0))?;
                let mut request = Request { size, ..case.request.parse()? };
                scabbard_egress::classify_stated(&mut request);
                vec![self.settings.listing.action(request)]
            }
        };
        for action in &mut actions {
            let is_granted = self.settings.flow.plan.0.iter().any(|step| Pattern::cover_action(&step.effects, action));
            action.facts.extend(facts.iter().copied().chain(is_granted.then_some(Fact::Granted)));
        }
        Ok(actions)
    }
}
