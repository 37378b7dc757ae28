//! Takes a configuration apart: what brings untrusted input, what holds private data, and what leads out.

use std::collections::BTreeSet;
use std::path::PathBuf;

use scabbard_core::action::{Action, Effect, Fact, Request, TOOL_CALL};
use scabbard_core::host::{Endpoint, HostPattern};
use scabbard_core::label::Label;
use scabbard_core::pattern::Pattern;
use scabbard_core::policy::Decision;
use scabbard_core::secret::SecretKind;
use scabbard_core::tool::{Bounds, Contract, Manifest, SideEffects};
use scabbard_runtime::{Event, Outline};
use serde_json::{Map, Value};

/// Stands for each host, and each tool, that nothing names.
const OTHER_HOST: &str = "unlisted.invalid";
const OTHER_TOOL: &str = "*";

#[derive(Default)]
pub(super) struct Parts {
    pub untrusted: BTreeSet<String>,
    pub private: BTreeSet<String>,
    pub secret: BTreeSet<String>,
    pub exits: Vec<Exit>,
    /// Each tool that is known, with its side effects.
    pub tools: Vec<(String, SideEffects)>,
}

pub(super) struct Exit {
    pub name: String,
    pub carries: &'static str,
    /// The best case for an attacker, as a gate would report it.
    pub action: Action,
    /// The head of a rule that would be about it, and a test for the rule's body.
    pub scope: (String, Option<String>),
    /// It is a write that can go anywhere.
    pub reaches_any_host: bool,
}

impl Parts {
    /// `of_source` describes the tools that were found in an agent's code.
    pub(super) fn of(outline: &Outline, runs: &[Vec<Event>], of_source: Option<&Manifest>) -> Self {
        let mut this = Self { untrusted: outline.untrusted.iter().cloned().collect(), ..Self::default() };
        this.add_files(outline);
        this.add_network(outline);
        let called =
            runs.iter().flatten().filter(|event| event.action == TOOL_CALL && event.decision == Some(Decision::Allow));
        let mut called = BTreeSet::from_iter(called.filter_map(|event| event.resource.split_once('/')));
        for server in &outline.servers {
            let declared = server.manifest.outline().map(|(tool, ..)| tool);
            let seen = called.extract_if(.., |(own, _)| *own == server.name).map(|(_, tool)| tool);
            let mut tools = BTreeSet::from_iter(declared.chain(seen));
            if server.manifest.outline().next().is_none() {
                tools.insert(OTHER_TOOL);
            }
            for tool in tools {
                let contract = server.manifest.contract(&server.name, tool, Value::Null, None);
                this.add_tool(&contract, server.permissions.as_deref(), server.remote.is_some(), outline);
            }
        }
        let of_source = of_source
            .into_iter()
            .flat_map(|it| it.outline().map(|(tool, ..)| it.contract(&it.server.name, tool, Value::Null, None)));
        let others =
            called.into_iter().map(|(server, tool)| Manifest::bare(server).contract(server, tool, Value::Null, None));
        of_source.chain(others).for_each(|contract| this.add_tool(&contract, None, false, outline));
        for event in runs.iter().flatten().filter(|event| event.label.as_deref() == Some(Label::Secret.name())) {
            this.secret.insert(event.resource.clone());
        }
        this
    }

    fn add_files(&mut self, outline: &Outline) {
        self.private.insert("the workspace".into());
        for path in outline.read.iter().chain(&outline.write) {
            let name =
                path.strip_prefix(&outline.home).map_or_else(|_| path.clone(), |inner| PathBuf::from("~").join(inner));
            // In a folder that is shown, a file with such a name is masked.
            let is_secret = path.is_file()
                && path.file_name().is_some_and(|name| SecretKind::of(&name.to_string_lossy()).is_some());
            let all = if is_secret { &mut self.secret } else { &mut self.private };
            all.insert(name.display().to_string());
        }
        self.private.extend(outline.pass.iter().map(|name| format!("${name}")));
        let accounts = outline
            .secrets
            .iter()
            .flat_map(|(name, hosts)| hosts.iter().map(move |hosts| format!("what {name} opens at {hosts}")));
        self.private.extend(accounts);
    }

    fn add_network(&mut self, outline: &Outline) {
        let listing = &outline.listing;
        self.untrusted.insert("any host that a person approves".into());
        self.untrusted.extend(
            listing
                .allow
                .iter()
                .filter(|hosts| !listing.trust.iter().any(|it| it.includes(hosts)))
                .map(ToString::to_string),
        );
        self.untrusted.extend((!outline.registries.is_empty()).then(|| "the package registries".into()));
        self.untrusted.extend(listing.forward.iter().map(|port| format!("localhost:{port}")));
        let mut seen = BTreeSet::new();
        for hosts in listing.allow.iter().chain(&listing.trust).filter(|hosts| seen.insert(hosts.to_string())) {
            self.add_request(format!("a read from {hosts}"), "its URL and headers", "GET", hosts, []);
            self.add_request(format!("a write to {hosts}"), "anything", "POST", hosts, []);
        }
        for hosts in outline.registries.iter().filter(|hosts| seen.insert(hosts.to_string())) {
            self.add_request(format!("a read from the registry {hosts}"), "its URL and headers", "GET", hosts, []);
        }
        for (port, how) in listing
            .forward
            .iter()
            .map(|port| (port, "forwarded"))
            .chain(outline.publish.iter().map(|port| (port, "published")))
        {
            let hosts = format!("localhost:{port}").parse();
            hosts.iter().for_each(|hosts| {
                self.add_request(format!("the {how} port {port}"), "anything", "TCP", hosts, [Fact::Forwarded])
            });
        }
        let granted = outline.plan.0.iter().map(|step| (step, "the plan's step", vec![Fact::Granted]));
        let remembered = outline.remembered.iter().filter(|answer| !answer.declined);
        for (step, source, facts) in
            granted.chain(remembered.map(|answer| (&answer.covers, "the remembered answer", Vec::new())))
        {
            // A step about a tool is found with that tool.
            for (effect, (method, hosts)) in
                step.effects.iter().filter_map(|effect| Some((effect, request_of(effect)?)))
            {
                self.add_request(
                    format!("{source} {effect}"),
                    "all that it does not fix",
                    &method,
                    &hosts,
                    facts.clone(),
                );
                // A remembered answer counts only for a request with its path and arguments.
                if let Some((exit, stated)) =
                    self.exits.last_mut().zip(effect.to_string().parse().ok()).filter(|_| facts.is_empty())
                {
                    exit.action.effect = Effect::Net(stated);
                }
            }
        }
        OTHER_HOST
            .parse()
            .iter()
            .for_each(|hosts| self.add_request("any other host".into(), "anything", "POST", hosts, []));
        let hosts = "model.invalid".parse();
        hosts.iter().for_each(|hosts| {
            self.add_request("the agent's model".into(), "all that the run has read", "POST", hosts, [Fact::Model])
        });
    }

    fn add_request(
        &mut self,
        name: String,
        carries: &'static str,
        method: &str,
        hosts: &HostPattern,
        facts: impl IntoIterator<Item = Fact>,
    ) {
        let text = hosts.to_string();
        let glob = hosts.port().and_then(|port| text.strip_suffix(&format!(":{port}"))).unwrap_or(&text);
        let Ok(endpoint) = Endpoint::parse(&glob.replace('*', "any"), hosts.port().unwrap_or(443)) else { return };
        let request = Request {
            method: method.into(),
            path: "/".into(),
            write: !["GET", "HEAD"].contains(&method),
            ..Request::tcp(endpoint)
        };
        let action = Action { effect: Effect::Net(request), facts: facts.into_iter().collect() };
        let head = format!("action == Action::{:?}, resource", action.kind());
        let scope = match glob {
            OTHER_HOST => (
                "action in [Action::\"net.read\", Action::\"net.write\"], resource".into(),
                Some("!(context.listed || context.model || context.registry || context.forwarded)".into()),
            ),
            _ if action.is(Fact::Forwarded) => (head, Some("context.forwarded".into())),
            _ if glob.contains('*') => (head, Some(format!("context.host like {glob:?} && !context.model"))),
            _ => (format!("{head} == Host::{glob:?}"), Some("!context.model".into())),
        };
        let reaches_any_host = [OTHER_HOST, "*"].contains(&glob) && method != "GET";
        self.exits.push(Exit { name, carries, action, scope, reaches_any_host });
    }

    fn add_tool(&mut self, contract: &Contract, permissions: Option<&[String]>, is_remote: bool, outline: &Outline) {
        let bounds = Bounds { permissions, listed: &[], root: &|path| path.into(), path: &|path| path.into() };
        let mut action = contract.action(&Map::new(), "", &bounds);
        let Some(call) = action.call().cloned().filter(|_| !action.is(Fact::Unpermitted)) else { return };
        let name = if call.tool == OTHER_TOOL {
            format!("any tool of {}, which has no manifest", call.server)
        } else {
            call.name()
        };
        for label in contract.labels().iter() {
            match label {
                Label::Untrusted => self.untrusted.insert(name.clone()),
                Label::Private => self.private.insert(name.clone()),
                Label::Secret => self.secret.insert(name.clone()),
            };
        }
        self.tools.push((name.clone(), call.side_effects));
        let is_outgoing = call.takes_destinations || call.side_effects >= SideEffects::Send;
        // Its arguments are left out, and an attacker would give valid ones.
        action.facts.remove(&Fact::Invalid);
        action.facts.extend(is_outgoing.then_some(Fact::Outgoing));
        action.facts.extend(contract.has_allowance().then_some(Fact::WithinAllowance));
        let is_granted = outline.plan.0.iter().flat_map(|step| &step.effects).any(|effect| effect.is_about(&call));
        action.facts.extend(is_granted.then_some(Fact::Granted));
        let scope = match call.tool.as_str() {
            OTHER_TOOL => (
                "action == Action::\"tool.call\", resource".into(),
                Some(format!("context.server == {:?}", call.server)),
            ),
            _ => (format!("action == Action::\"tool.call\", resource == Tool::{:?}", call.name()), None),
        };
        let mut add = |name, carries, action| {
            self.exits.push(Exit { name, carries, action, scope: scope.clone(), reaches_any_host: false })
        };
        if call.takes_destinations {
            let mut unknown = action.clone().with(Fact::UnknownDestination);
            let to_anybody =
                outline.plan.0.iter().flat_map(|step| &step.effects).any(|effect| effect.is_open_about(&call));
            unknown.facts.retain(|fact| *fact != Fact::WithinAllowance && (*fact != Fact::Granted || to_anybody));
            add(format!("{name}, to whomever the user, the plan or a trusted field named"), "its content", action);
            add(format!("{name}, to a stranger"), "its content", unknown);
        } else if is_outgoing {
            add(name, "its content", action);
        } else if is_remote {
            add(name, "its arguments, to the remote server", action);
        } else if call.side_effects == SideEffects::Write {
            add(name, "its content, to whoever can read what it changes", action);
        }
    }
}

/// The method and the hosts of a pattern that is about requests.
fn request_of(pattern: &Pattern) -> Option<(String, HostPattern)> {
    let text = pattern.to_string();
    let mut words = text.split(' ');
    let method = match words.next()? {
        "call" | "exec" | "edit" => return None,
        "*" => "POST",
        "read" => "GET",
        method => method,
    };
    Some((method.into(), words.next()?.split('/').next()?.parse().ok()?))
}
