//! A run's guardrails and the model that serves them, from its settings.

mod detector;
mod gateway;
mod model;
mod web;

use std::collections::BTreeSet;
use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::event::Event;
use scabbard_core::host::HostPattern;
use scabbard_core::plan::Plan;
pub use scabbard_guard::{Detector, Stopped};
use scabbard_guard::{Drafting, Guard, Screen, Tool};
use scabbard_model::Model;
use serde::Deserialize;
use serde_json::Value;

pub(crate) use self::model::of as model_of;
use crate::config::{Options, Settings};
use crate::place::Place;
use crate::user::User;

#[derive(Clone)]
pub(crate) struct Guards {
    chosen: BTreeSet<Guard>,
    detector: Option<Arc<dyn Detector>>,
    model: Option<Arc<Model>>,
    /// The hosts that a drafted plan may name.
    listed: Vec<HostPattern>,
}

impl Guards {
    pub(crate) fn new(settings: &Settings, user: &User, place: &Place) -> Result<Self, Problem> {
        let (chosen, model) = (settings.guarding.guards.clone(), model::of(settings, user)?.map(Arc::new));
        if let Some(guard) = chosen.iter().find(|guard| guard.needs_model() && model.is_none()) {
            return Err(guard.lacks_model());
        }
        let detector = detector::of(settings, user, place).map_err(|problem| problem.within("--detector"))?;
        let listed = [settings.listing.allow.as_slice(), &settings.listing.trust].concat();
        Ok(Self { chosen, detector, model, listed })
    }

    pub(crate) fn model(&self) -> Option<&Model> {
        self.model.as_deref()
    }

    /// Whether the settings ask for nothing to be done to a text.
    pub(crate) fn is_idle(&self) -> bool {
        self.chosen.is_empty() && self.detector.is_none()
    }

    /// Each of `tools` has a `name`, as `SERVER/TOOL`, and may have a `description`, `side_effects` and `parameters`.
    pub(crate) async fn draft_plan(
        &self,
        task: &str,
        tools: &[Value],
        record: &(dyn Fn(Event) + Sync),
    ) -> Result<Plan, Stopped> {
        let missing = || Problem::new("a plan is drafted by a model").hint("name one with --model and --model-url");
        let model = self.model.as_deref().ok_or_else(missing)?;
        let unfit = |error| Problem::new(format!("a tool cannot be described to the model: {error}"));
        let tools = tools.iter().map(Tool::deserialize).collect::<Result<Vec<_>, _>>().map_err(unfit)?;
        Ok(Drafting { task, tools: &tools, hosts: &self.listed }.draft(model, record).await?)
    }

    /// `document` is JSON. `detector` has its say besides the one that the settings name.
    pub(crate) async fn screen_json(
        &self,
        document: String,
        source: &str,
        detector: Option<&dyn Detector>,
        record: &(dyn Fn(Event) + Sync),
    ) -> Result<String, Stopped> {
        let mut detectors: Vec<&dyn Detector> = Vec::from_iter(detector);
        if let Some(own) = &self.detector {
            detectors.push(own.as_ref());
        }
        let (guards, model) = (&self.chosen, self.model.as_deref());
        Screen { guards, detectors: &detectors, model, source, record }.pass(document).await
    }
}

/// The gateway of a nested run is the outermost run's, and nobody in a sandbox can confirm a plan.
pub(crate) fn check_nested(options: &Options, notice: &dyn Fn(&str)) -> Result<(), Problem> {
    if options.draft_plan.is_some() {
        return Err(Problem::new("a nested run cannot draft a plan").hint("give --draft-plan to the outermost run"));
    }
    if !options.quiet && (!options.guard.is_empty() || options.detector.is_some()) {
        notice("inside a run, that run's guardrails hold, and those given here are left aside");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use serde_json::json;

    use super::*;

    fn at_once<T>(work: impl Future<Output = T> + Send) -> T {
        work.now_or_never().unwrap()
    }

    #[test]
    fn a_value_is_screened_without_a_model_but_no_plan_is_drafted() {
        let guards = Guards { chosen: [Guard::Clean].into(), detector: None, model: None, listed: Vec::new() };
        let screened =
            at_once(guards.screen_json(json!({"a\u{200b}": ["b<!-- c -->", 1]}).to_string(), "test", None, &drop));
        assert_eq!(screened, Ok(json!({"a": ["b", 1]}).to_string()));
        assert!(matches!(at_once(guards.draft_plan("Send it", &[], &drop)), Err(Stopped::Failed(_))));
    }
}
