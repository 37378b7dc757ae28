//! The requests that make a server do something: each is decided before it goes on.

use std::sync::Arc;

use scabbard_core::tool::Contract;
use scabbard_monitor::{Permit, Refusal};
use serde_json::{Map, Value};

use super::relay::Relay;
use super::{Session, failed, lacking, no_such_method};
use crate::client::Asker;
use crate::lock;
use crate::pins::Kind;
use crate::upstream::Upstream;
use crate::wire::headers::{self, Mirrored};
use crate::wire::{self, Answer, Object, Request};

/// A request, with what it is judged by.
pub(super) struct Call {
    pub upstream: Arc<Upstream>,
    pub contract: Arc<Contract>,
    pub request: Request,
    pub headers: Mirrored,
}

impl Session {
    pub(super) async fn call_tool(self: &Arc<Self>, asker: &Asker, mut request: Request) -> Answer {
        let offered: String = request.params.read("name").ok_or_else(|| lacking("the tool's `name`"))?;
        let arguments = arguments_of(&request.params)?;
        let unknown = || wire::error(wire::INVALID_PARAMS, &format!("there is no tool `{offered:.100}`"));
        let upstream = self.owner_of(&offered).ok_or_else(unknown)?;
        let mut tools = self.tools_of(upstream).await.map_err(failed)?;
        // A server need not say that it has a new tool, and a person may have reviewed one.
        if !tools.iter().any(|tool| tool.offered == offered && !tool.is_withheld) {
            upstream.current().map(|connection| lock(&connection.tools).take());
            tools = self.tools_of(upstream).await.map_err(failed)?;
        }
        let tool = tools.iter().find(|tool| tool.offered == offered).ok_or_else(unknown)?;
        if tool.is_withheld {
            let remedy = format!("have a person run `scabbard mcp review {}`", upstream.server.name);
            let refusal = self.monitor.refuse_call(
                &tool.contract.name(),
                "withheld-tool",
                "this tool is withheld until it is reviewed",
                &remedy,
            );
            return refused(&request.method, &refusal);
        }
        let headers = tool.mirrors.as_ref().map(|schema| headers::custom(schema, &arguments)).unwrap_or_default();
        if let Some(name) = asker.headers.as_ref().and_then(|given| headers::mismatch(&headers, given)) {
            return Err(wire::error(wire::HEADER_MISMATCH, &format!("the header {name} does not match the body")));
        }
        request.params.set("name", &tool.name);
        let call = Call { upstream: Arc::clone(upstream), contract: Arc::clone(&tool.contract), request, headers };
        self.perform(asker, call, arguments).await
    }

    pub(super) async fn get_prompt(self: &Arc<Self>, asker: &Asker, mut request: Request) -> Answer {
        let offered: String = request.params.read("name").ok_or_else(|| lacking("the prompt's `name`"))?;
        let (upstream, name) = self.find_prompt(asker, &offered).await?;
        request.params.set("name", &name);
        let arguments = arguments_of(&request.params)?;
        self.perform(asker, Call::of_method(upstream, request), arguments).await
    }

    pub(super) async fn complete(self: &Arc<Self>, asker: &Asker, mut request: Request) -> Answer {
        let about: Object = request.params.read("ref").ok_or_else(|| lacking("a `ref`"))?;
        let upstream = match (about.read::<String>("uri"), about.read::<String>("name")) {
            _ if let Some(only) = self.only() => only,
            (Some(uri), _) => self.holder_of(asker, &uri).await?,
            (None, Some(offered)) => {
                let (upstream, name) = self.find_prompt(asker, &offered).await?;
                request.params.set("ref", &about.with("name", &name));
                upstream
            }
            (None, None) => return Err(lacking("a `ref` with a name or a URI")),
        };
        let arguments = request.params.read("argument").unwrap_or_default();
        self.perform(asker, Call::of_method(upstream, request), arguments).await
    }

    /// A method of an extension goes to the server, if there is only one.
    pub(super) async fn call_method(self: &Arc<Self>, asker: &Asker, request: Request) -> Answer {
        let upstream = self
            .only()
            .filter(|_| !request.method.starts_with("tasks/") && request.method.len() < 256)
            .ok_or_else(no_such_method)?;
        let mut params = request.params.clone();
        params.remove(&["_meta"]);
        let (call, arguments) =
            (Call::of_method(upstream, request), serde_json::from_value(params.to_value()).unwrap_or_default());
        // A refusal would read as if the method were there.
        self.perform(asker, call, arguments).await.map_err(|error| match error.read("code") {
            Some(wire::REFUSED) => error.with("code", &wire::NO_SUCH_METHOD),
            _ => error,
        })
    }

    pub(super) async fn perform(self: &Arc<Self>, asker: &Asker, call: Call, arguments: Map<String, Value>) -> Answer {
        if let Some(resumed) = self.resume(asker, &call) {
            return resumed.run(self, asker).await;
        }
        match self.decide(&call, arguments).await {
            Ok(permit) => Relay::new(call, permit).run(self, asker).await,
            Err(refusal) => refused(&call.request.method, &refusal),
        }
    }

    pub(super) async fn decide(&self, call: &Call, arguments: Map<String, Value>) -> Result<Permit, Box<Refusal>> {
        if let Some(permit) = self.gateway.foresight.claim(&self.monitor, &call.contract.name(), &arguments) {
            return if permit.is_current() { Ok(permit) } else { permit.renew().await.map(|()| permit) };
        }
        let action = {
            let sent = call.request.params.get("arguments").map_or_else(
                || Value::from(arguments.clone()).to_string().into(),
                |text| std::borrow::Cow::from(text.get()),
            );
            self.gateway.action(&call.upstream.server, &call.contract, &arguments, &sent)
        };
        drop(arguments);
        self.monitor.decide_call(action).await
    }

    async fn find_prompt(self: &Arc<Self>, asker: &Asker, offered: &str) -> Result<(&Arc<Upstream>, String), Object> {
        let unknown =
            || wire::error(wire::INVALID_PARAMS, &format!("there is no prompt `{offered:.100}`, or it is withheld"));
        let upstream = self.owner_of(offered).ok_or_else(unknown)?;
        let connection = upstream.connect().await.map_err(failed)?;
        let (_, prompts) =
            self.pages(upstream, &connection, &asker.client, Kind::Prompt, Object::default()).await.map_err(failed)?;
        let mut prompts = self.admit(upstream, Kind::Prompt, prompts).map_err(failed)?.into_iter();
        let found = prompts.find(|prompt| !prompt.is_withheld && self.offered(upstream, &prompt.name) == offered);
        Ok((upstream, found.ok_or_else(unknown)?.name))
    }
}

impl Call {
    pub(super) fn of_method(upstream: &Arc<Upstream>, request: Request) -> Self {
        let contract = upstream.server.manifest.contract_for_method(&upstream.server.name, &request.method).into();
        Self { upstream: Arc::clone(upstream), contract, request, headers: Vec::new() }
    }
}

/// A tool's refusal is a result, so that the model reads it and can change course.
pub(super) fn refused(method: &str, refusal: &Refusal) -> Answer {
    turned_down(method, &refusal.to_string())
}

pub(super) fn turned_down(method: &str, text: &str) -> Answer {
    if method == "tools/call" { Ok(wire::text_result(text, true)) } else { Err(wire::error(wire::REFUSED, text)) }
}

fn arguments_of(params: &Object) -> Result<Map<String, Value>, Object> {
    let given = params.get("arguments").map(|_| params.read::<Option<_>>("arguments"));
    given.unwrap_or(Some(None)).map(Option::unwrap_or_default).ok_or_else(|| lacking("an object for `arguments`"))
}
