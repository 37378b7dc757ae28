//! Drafts the narrowest config under which a recorded run would need no question.

use std::collections::{BTreeMap, BTreeSet};

use scabbard_core::Problem;
use scabbard_core::action::{Action, Fact, Request};
use scabbard_core::event::{Event, VEILED};
use scabbard_core::pattern::Pattern;
use scabbard_core::plan::Step;
use scabbard_core::policy::Decision;
use scabbard_core::text::printable;
use scabbard_store::Reader;

use super::family_events;
use crate::config::parse_secret;

/// What some of a run's actions need.
#[derive(Default)]
struct Needs {
    allow: BTreeSet<String>,
    trust: BTreeSet<String>,
    forward: BTreeSet<u32>,
    publish: BTreeSet<u32>,
    /// The effects of each step, with their count.
    grants: BTreeMap<String, u64>,
    secrets: BTreeMap<String, BTreeSet<String>>,
    /// What no config can name.
    unnamed: BTreeSet<String>,
}

/// The text of a `scabbard.toml` for `run`.
pub fn learn(reader: &Reader, run: &str) -> Result<String, Problem> {
    Ok(draft_config(run, &family_events(reader, run)?))
}

pub(crate) fn draft_config(run: &str, events: &[Event]) -> String {
    let (mut done, mut refused) = (Needs::default(), Needs::default());
    // A host's content need not be trusted for writes, which are granted. With a secret, reads depend on it too.
    let needs_trust = events.iter().any(|event| event.labels.iter().any(|label| label == "secret"));
    for (event, action) in events.iter().filter_map(|event| Some((event, event.decided()?))) {
        let could_be_allowed = event.verdict.or(event.decision) == Some(Decision::Ask);
        match action.request().filter(|_| !action.is(Fact::Model)) {
            Some(request) if !event.is_refusal() => done.add(&action, request, needs_trust),
            Some(request) if could_be_allowed => refused.add(&action, request, false),
            _ => {}
        }
    }
    refused.allow.retain(|host| !done.allow.contains(host) && !done.trust.contains(host));
    let grants =
        |needs: &Needs| needs.grants.iter().map(|(effects, count)| format!("{effects} count={count}").into()).collect();
    let mut text = format!(
        "# Drafted from run {}. The agent chose what that run did, so read this before you trust it.\n\
         # Lines that are commented out were refused. Files that the run was shown, and its limits, are not recorded.\n\
         version = 1\n\n# Every write that is not granted asks.\nautonomy = 3\n",
        printable(run)
    );
    text += &list("grant", grants(&done), grants(&refused));
    text.extend(
        done.unnamed
            .iter()
            .map(|what| format!("# This cannot be granted by name, and would ask: {}\n", printable(what))),
    );
    text += "\n[network]\n";
    text += &list("allow", values(&done.allow), values(&refused.allow));
    text += &list("trust", values(&done.trust), Vec::new());
    text += &list("forward", values(&done.forward), Vec::new());
    text += &list("publish", values(&done.publish), Vec::new());
    for (name, hosts) in &done.secrets {
        text += &format!("\n# This is read from ${name}, and goes to any path of these hosts.\n[secrets.{name}]\n");
        text += &list("hosts", values(hosts), Vec::new());
    }
    text
}

impl Needs {
    fn add(&mut self, action: &Action, request: &Request, needs_trust: bool) {
        let (host, port) = (request.endpoint.to_string(), request.endpoint.port.into());
        if action.is(Fact::Forwarded) {
            let is_published = action.is(Fact::Trusted) && !action.is(Fact::Listed);
            if is_published { &mut self.publish } else { &mut self.forward }.insert(port);
            return;
        }
        if action.is(Fact::Registry) && !request.write {
            return;
        }
        for name in request.secrets.iter().filter(|name| parse_secret(&format!("{name}@{host}")).is_ok()) {
            self.secrets.entry(name.clone()).or_default().insert(host.clone());
        }
        if needs_trust && action.is(Fact::Trusted) { &mut self.trust } else { &mut self.allow }.insert(host);
        let is_hashed = request.path.contains(VEILED)
            || request.parts.iter().flatten().any(|(_, value)| value.contains("[secret]"));
        match Pattern::like(request) {
            _ if !request.write => {}
            patterns if patterns.is_empty() || is_hashed || request.path.contains("[secret]") => {
                self.unnamed.insert(action.resource());
            }
            patterns => *self.grants.entry(Step::of(patterns).to_string()).or_default() += action.calls(),
        }
    }
}

fn values<T: Clone + Into<toml::Value>>(all: &BTreeSet<T>) -> Vec<toml::Value> {
    all.iter().cloned().map(Into::into).collect()
}

/// Every value is one line of ASCII, so none can end its comment.
fn list(key: &str, used: Vec<toml::Value>, refused: Vec<toml::Value>) -> String {
    let lines: String = used
        .iter()
        .map(|value| format!("  {value},\n"))
        .chain(refused.iter().map(|value| format!("  # {value},\n")))
        .collect();
    if lines.is_empty() { lines } else { format!("{key} = [\n{lines}]\n") }
}
