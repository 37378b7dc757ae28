//! The file's keys, and the flag that each stands for.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::guarding::{GuardTable, ModelTable};
use super::sandbox::{Environment, Files, Network};
use super::secrets::SecretTable;
use super::servers::ServerTable;
use super::supply::{PublisherTable, SupplyTable};
use super::value::{Scalar, Text, Values, Words, list};
use crate::config::key::Key;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Content {
    pub version: Option<Spanned<u32>>,
    agent: Option<Text>,
    pub policy: Vec<Text>,
    pub quiet: bool,
    pub pack: Option<Text>,
    sandbox: Option<Text>,
    task: Option<Text>,
    pub plan: Option<Text>,
    grant: Vec<Text>,
    untrusted: Vec<Text>,
    autonomy: Option<Spanned<Scalar>>,
    observe: bool,
    fail_on_refusal: bool,
    report: Option<Text>,
    approvals: Approvals,
    files: Files,
    network: Network,
    environment: Environment,
    limits: Limits,
    undo: Undo,
    pub secrets: BTreeMap<Text, SecretTable>,
    pub servers: BTreeMap<Text, ServerTable>,
    pub mcp: Mcp,
    guard: GuardTable,
    model: ModelTable,
    pub supply: SupplyTable,
    pub publishers: BTreeMap<Text, PublisherTable>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Mcp {
    pub own_tools: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Approvals {
    ask: Option<Text>,
    timeout: Option<Spanned<Scalar>>,
    notify: Option<Spanned<Words>>,
    webhook: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Undo {
    enabled: Option<bool>,
    max_size: Option<Spanned<Scalar>>,
    max_file: Option<Spanned<Scalar>>,
    skip: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Limits {
    timeout: Option<Spanned<Scalar>>,
    max_memory: Option<Spanned<Scalar>>,
    max_procs: Option<Spanned<Scalar>>,
    max_upload: Option<Spanned<Scalar>>,
}

impl Content {
    pub(super) fn values(&self) -> Values {
        let content @ Content { agent, policy, approvals, files, network, environment, limits, undo, .. } = self;
        let switch = |key, on: bool| Vec::from_iter(on.then(|| (key, String::new(), 0)));
        let all = [
            list(Key::Pack, content.pack.as_slice()),
            list(Key::Sandbox, content.sandbox.as_slice()),
            list(Key::Plan, content.plan.as_slice()),
            list(Key::Task, content.task.as_slice()),
            list(Key::Grant, &content.grant),
            list(Key::Untrusted, &content.untrusted),
            list(Key::Autonomy, content.autonomy.as_slice()),
            switch(Key::Observe, content.observe),
            switch(Key::FailOnRefusal, content.fail_on_refusal),
            list(Key::Report, content.report.as_slice()),
            list(Key::Ask, approvals.ask.as_slice()),
            list(Key::AskTimeout, approvals.timeout.as_slice()),
            list(Key::Notify, approvals.notify.as_slice()),
            list(Key::Webhook, approvals.webhook.as_slice()),
            list(Key::Agent, agent.as_slice()),
            list(Key::Policy, policy),
            files.values(),
            network.values(),
            environment.values(),
            list(Key::Timeout, limits.timeout.as_slice()),
            list(Key::MaxMemory, limits.max_memory.as_slice()),
            list(Key::MaxProcs, limits.max_procs.as_slice()),
            list(Key::MaxUpload, limits.max_upload.as_slice()),
            switch(Key::FileLabels, files.labels),
            switch(Key::NoUndo, undo.enabled == Some(false)),
            list(Key::UndoMaxSize, undo.max_size.as_slice()),
            list(Key::UndoMaxFile, undo.max_file.as_slice()),
            list(Key::UndoSkip, &undo.skip),
            content.guard.values(),
            content.model.values(),
        ];
        all.concat()
    }
}
