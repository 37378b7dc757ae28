//! One call of a tool, from the report before it to the one after.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;

use scabbard_core::action::Fact;
use scabbard_core::label::Label;
use scabbard_core::tool::Contract;
use scabbard_core::{Problem, digest};
use scabbard_monitor::{Monitor, Outcome, Permit, Refusal};
use serde_json::Value;

use crate::actions::Reading;
use crate::client::Deed;
use crate::disk::SecretFile;
use crate::report::{Report, flat};
use crate::{Client, Gate, lock};

/// Clients do not report the end of every call.
const MOST_OPEN: usize = 64;
const MOST_STRANGERS: usize = 256;

#[derive(Default)]
pub(crate) struct Calls {
    open: VecDeque<Open>,
    hasher: RandomState,
    /// The client's own servers that turned out to have a tool that is named like one of the gateway's.
    strangers: BTreeSet<String>,
}

struct Open {
    run: String,
    key: String,
    /// Of what it was read as.
    hash: u64,
    /// The decision that stands for the call.
    event: Option<String>,
    /// The gateway holds that of a call which it expects.
    permit: Option<Permit>,
    contract: Option<Contract>,
    web: Option<String>,
    searched: BTreeSet<PathBuf>,
}

impl Gate {
    /// A client may never report a result, so the run is labelled for it here.
    pub(crate) async fn before(
        &self,
        run: &Arc<Monitor>,
        client: &Client,
        report: &Report,
        reading: Reading,
    ) -> Result<(), Box<Refusal>> {
        let Reading { mut actions, implied, contract, secrets, searched, web, delegates } = reading;
        let hash = lock(&self.calls).hasher.hash_one((&actions, &implied));
        let mut open =
            Open { run: run.run().into(), key: report.key(), hash, event: None, permit: None, contract, web, searched };
        // Claude Code reports a call again once it has made its paths absolute.
        if report.call.is_some() && lock(&self.calls).has(&open) {
            return Ok(());
        }
        lock(&self.silence).hear_call();
        let revoked = |by: &Monitor| {
            by.refuse_call(&report.tool, "revoked", "this agent's token is revoked or expired", "start a new one")
        };
        let caller = lock(&self.helpers).caller(run, client, report).ok_or_else(|| revoked(run))?;
        // A call that comes to no decision here must not go on either.
        if actions.is_empty() && !caller.is_going() {
            return Err(revoked(&caller));
        }
        let is_the_gateways =
            |name: &str| name.strip_suffix("/resources/read").is_some_and(|server| self.site.is_gateway(run, server));
        if let Some(decided) = self.foresee(run, &caller, report).await {
            open.event = Some(decided?);
        } else if let Some(contract) = &open.contract {
            let Some(action) = actions.pop().filter(|_| !is_the_gateways(&contract.name())) else { return Ok(()) };
            let permit = caller.decide_call(action).await?;
            if open.web.is_none() {
                permit.returned(contract, [], false, false);
            }
            open.permit = Some(permit);
        } else {
            let permits = caller.decide_all(actions, implied).await?;
            for permit in permits.iter().filter(|_| !self.is_sandboxed()) {
                match permit.action() {
                    action if action.request().is_some() => permit.received(),
                    action if action.is(Fact::Outgoing) => permit.gain(Label::Untrusted),
                    _ => {}
                }
            }
            secrets.iter().for_each(|file| file.label(&caller));
            open.permit = permits.into_iter().min_by_key(rank);
        }
        open.event = open.event.or(open.permit.as_ref().map(|permit| permit.event().into()));
        if let Some(kind) = delegates.filter(|_| client.hides_helpers) {
            lock(&self.helpers).begin_unnamed(run, client, &open.key, &kind);
        }
        let mut calls = lock(&self.calls);
        calls.open.truncate(MOST_OPEN - 1);
        calls.open.push_front(open);
        Ok(())
    }

    pub(crate) fn after(&self, run: &Arc<Monitor>, client: &Client, report: &Report) -> Result<(), Problem> {
        let key = report.key();
        let mut calls = lock(&self.calls);
        let place = calls.open.iter().position(|open| open.run == run.run() && open.key == key);
        let open = place.and_then(|place| calls.open.remove(place));
        calls.open.retain(|open| report.call.is_none() || open.run != run.run() || open.key != key);
        drop(calls);
        // The checkpoint comes first, so that the call's changes are not taken for those of what labels the run.
        let stepped = self.step(client, report, open.as_ref().and_then(|open| open.event.as_deref()));
        if client.hides_helpers {
            lock(&self.helpers).end(run, &key);
        }
        let Some(Open { event, permit, contract, web, searched, .. }) = open else { return stepped };
        let reached = searched.iter().flat_map(|folder| self.ground.secret_files(folder));
        let files = reached.filter_map(|path| SecretFile::read(&self.ground, &path));
        files.filter(|file| file.shows_in(&all_texts(&report.result))).for_each(|file| file.label(run));
        let strayed = event.filter(|_| permit.is_none()).and_then(|event| self.site.withdraw(&event));
        if let Some((server, _)) = report.mcp.as_ref().filter(|_| strayed.is_some() && !report.is_error) {
            let strangers = &mut lock(&self.calls).strangers;
            let has_room = strangers.len() < MOST_STRANGERS;
            strangers.extend(has_room.then(|| server.clone()));
        }
        let permit = permit.or(strayed);
        let is_input = web.is_none() || !report.is_error;
        match (&permit, &contract, &web) {
            (Some(permit), Some(contract), _) if is_input => {
                permit.returned(contract, texts_of(&report.result), report.is_error, false)
            }
            (_, _, Some(source)) if is_input => run.label(Label::Untrusted, source),
            _ => {}
        }
        if let Some(permit) = permit {
            let (output, failure) = (report.result.to_string(), report.is_error.then(|| "the tool failed".into()));
            let output_hash = (!run.labels().has(Label::Secret)).then(|| digest(output.as_bytes()));
            permit.report(Outcome { status: None, output_size: output.len() as u64, output_hash, failure });
        }
        stepped
    }

    /// What changed around a call that only reads is the work of one beside it.
    pub(crate) fn step(&self, client: &Client, report: &Report, cause: Option<&str>) -> Result<(), Problem> {
        let tool = client.tool(&report.tool).filter(|_| report.mcp.is_none());
        let only_reads = tool.is_some_and(|tool| matches!(tool.does, Deed::Read | Deed::Search | Deed::Fetch));
        if only_reads { Ok(()) } else { self.site.step(cause) }
    }

    async fn foresee(
        &self,
        run: &Monitor,
        caller: &Arc<Monitor>,
        report: &Report,
    ) -> Option<Result<String, Box<Refusal>>> {
        let (_, tool) = report.mcp.as_ref().filter(|(server, _)| !lock(&self.calls).strangers.contains(server))?;
        self.site.foresee((run, caller), &|offered| flat(offered) == flat(tool), &report.input).await
    }
}

impl Calls {
    fn has(&self, call: &Open) -> bool {
        let is_it = |open: &Open| (&open.run, &open.key, open.hash) == (&call.run, &call.key, call.hash);
        self.open.iter().any(|open| is_it(open) && open.permit.as_ref().is_none_or(Permit::is_current))
    }
}

/// Of a line's commands, one that is destructive stands for it, or else the first that does more than set the scene.
fn rank(permit: &Permit) -> u8 {
    permit.action().exec().map_or(1, |exec| match exec.program.as_str() {
        _ if !exec.dangers.is_empty() => 0,
        "cd" | "pushd" | "export" | "set" => 2,
        _ => 1,
    })
}

/// The texts of a result, in whichever client's shape.
fn texts_of(result: &Value) -> Vec<&str> {
    match result {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts_of).collect(),
        _ => ["text", "content", "llmContent", "output"]
            .iter()
            .filter_map(|key| result.get(key))
            .flat_map(texts_of)
            .collect(),
    }
}

fn all_texts(result: &Value) -> Vec<&str> {
    match result {
        Value::Array(items) => items.iter().flat_map(all_texts).collect(),
        Value::Object(members) => members.values().flat_map(all_texts).collect(),
        _ => result.as_str().into_iter().collect(),
    }
}
