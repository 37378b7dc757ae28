//! The guardrails of a program's run. They work in the program's own process, and tell the monitor what they did.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use scabbard_core::Problem;
use scabbard_core::event::Event;
use serde_json::Value;

use super::line::{Way, odd};
use super::links::Links;
use super::order::{Order, Reply};
use super::{Detector, Error};
use crate::config::Settings;
use crate::guards::{Guards, Stopped};
use crate::place::Place;
use crate::user::User;

pub(super) struct Screen {
    guards: Guards,
    detector: Option<Arc<dyn Detector>>,
    /// The enclosing run has guardrails too, which come first.
    pub has_outer: bool,
    links: Mutex<Links>,
}

/// Keeps the first failure to record, for a text whose handling is not in the ledger must not go on.
struct Recording<'a>(&'a Way, Mutex<Option<Error>>);

impl Screen {
    pub(super) fn new(
        settings: &Settings,
        user: &User,
        place: &Place,
        detector: Option<Arc<dyn Detector>>,
    ) -> Result<Self, Problem> {
        Ok(Self { guards: Guards::new(settings, user, place)?, detector, has_outer: false, links: Mutex::default() })
    }

    pub(super) fn model(&self) -> Option<&scabbard_model::Model> {
        self.guards.model()
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.has_own() && !self.has_outer
    }

    /// `text` is a call's arguments, or with `is_given` what came back.
    pub(super) fn note_links(&self, text: &str, is_given: bool) {
        let links = Links::of(text);
        (!links.is_empty()).then(|| self.links().add(links, is_given));
    }

    pub(super) async fn check(&self, way: &Way, mut json: String, source: &str) -> Result<String, Error> {
        if self.has_outer {
            json = way.line()?.ask(Order::Screen(json)).await?.lines()?.concat();
        }
        if self.has_own() { self.check_own(way, json, source).await } else { Ok(json) }
    }

    pub(super) async fn check_text(&self, way: &Way, text: &str, source: &str) -> Result<String, Error> {
        serde_json::from_str(&self.check(way, Value::from(text).to_string(), source).await?).map_err(|_| odd())
    }

    pub(super) async fn check_own(&self, way: &Way, json: String, source: &str) -> Result<String, Error> {
        let recording = Recording(way, Mutex::default());
        let result =
            self.guards.screen_json(json, source, self.detector.as_deref(), &|event| recording.add(event)).await;
        recording.end(result)
    }

    pub(super) async fn draft(&self, way: &Way, task: &str, tools: &[Value]) -> Result<Vec<String>, Error> {
        let recording = Recording(way, Mutex::default());
        let result = self.guards.draft_plan(task, tools, &|event| recording.add(event)).await;
        Ok(recording.end(result)?.0.iter().map(ToString::to_string).collect())
    }

    /// An image loads by itself, so the mere choice among given ones would tell their host something.
    pub(super) fn answer(&self, way: &Way, text: &str) -> Result<String, Error> {
        let links = scabbard_guard::links_in(text);
        let Reply::Vouched(Some(vouched)) = way.tell(Order::Vouch(links))? else { return Ok(text.into()) };
        let known = self.links();
        let cited = scabbard_guard::remove_links(text, &|link| vouched.contains(link) || known.was_given(link));
        let kept =
            if may_load(&cited) { scabbard_guard::remove_links(text, &|link| vouched.contains(link)) } else { cited };
        if kept != text {
            let (action, resource) = ("guard.answer".into(), "the answer".into());
            let reason = Some("links that could carry data out were removed".into());
            way.tell(Order::Record(Event { action, resource, reason, ..Event::default() }.into()))?;
        }
        Ok(kept)
    }

    fn has_own(&self) -> bool {
        !self.guards.is_idle() || self.detector.is_some()
    }

    fn links(&self) -> MutexGuard<'_, Links> {
        self.links.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Recording<'_> {
    fn add(&self, event: Event) {
        if let Err(error) = self.0.tell(Order::Record(event.into())) {
            self.1.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        }
    }

    fn end<T>(self, result: Result<T, Stopped>) -> Result<T, Error> {
        match result {
            Ok(value) => self.1.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(value), Err),
            Err(Stopped::Flagged(problem)) => Err(Error::Withheld(problem)),
            Err(Stopped::Failed(problem)) => Err(Error::Model(problem)),
            Err(Stopped::Halt(problem)) => {
                // It fails only if the run has ended already.
                let _ = self.0.tell(Order::Halt);
                Err(Error::Halted(problem))
            }
        }
    }
}

/// Whether it has an image, a style, or a tag with an attribute.
fn may_load(text: &str) -> bool {
    let is_tag = |rest: &str| {
        rest.starts_with(char::is_alphabetic) && rest.split('>').next().is_some_and(|tag| tag.contains('='))
    };
    let is_markup = |rest: &str| !rest.starts_with("http") && is_tag(rest);
    text.contains("![") || text.to_ascii_lowercase().contains("<style") || text.split('<').skip(1).any(is_markup)
}

/// Without the fields by which an event could pass for another kind.
pub(super) fn only_a_guards(event: Event) -> Event {
    let short = |text: String| format!("{text:.100}");
    let Event { action, resource, reason, model, input_tokens, output_tokens, latency_us, output_hash, .. } = event;
    let [input_tokens, output_tokens, latency_us] =
        [input_tokens, output_tokens, latency_us].map(|n| n.map(|n| n.min(1 << 53)));
    let (action, model, output_hash) = (short(action), model.map(short), output_hash.map(short));
    Event { action, resource, reason, model, input_tokens, output_tokens, latency_us, output_hash, ..Event::default() }
}
