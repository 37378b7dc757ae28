//! A session for an agent in this process, which can say what each of its calls rests on.

use std::sync::Arc;

use scabbard_core::Problem;
use scabbard_core::tool::{Basis, Contract};
use scabbard_monitor::{Monitor, Refusal};
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;

use super::Session;
use super::calls::Call;
use super::relay::Relay;
use crate::Gateway;
use crate::catalog::Tool;
use crate::client::Asker;
use crate::upstream::Upstream;
use crate::wire::{self, Id, Object, Request, headers};

pub struct Direct(Arc<Session>);

pub struct Offered {
    pub name: String,
    /// As the server lists it.
    pub definition: Value,
    pub contract: Arc<Contract>,
}

/// Why a call has no result.
pub enum Unmade {
    Refused(Box<Refusal>),
    /// The tool may have acted all the same.
    Failed(Problem),
}

impl Direct {
    pub fn new(gateway: &Arc<Gateway>, monitor: &Arc<Monitor>) -> Result<Self, Problem> {
        Session::new(gateway, monitor, None).map(Self)
    }

    /// Starts the servers. A tool that waits for a review is left out.
    pub async fn tools(&self) -> Result<Vec<Offered>, Problem> {
        let Self(session) = self;
        let listed = session.list_tools(&self.asker(), Request::new("tools/list", Object::default())).await;
        listed.map_err(|error| Problem::new(error.read::<String>("message").unwrap_or_default()))?;
        let mut all = Vec::new();
        for upstream in &session.upstreams {
            let tools = session.tools_of(upstream).await.map_err(Problem::new)?;
            all.extend(tools.iter().filter(|tool| !tool.is_withheld).map(|tool| Offered {
                name: tool.offered.clone(),
                definition: tool.definition.to_value(),
                contract: Arc::clone(&tool.contract),
            }));
        }
        Ok(all)
    }

    /// Returns the result as MCP has it. The server's turning a request down is a result with `isError`.
    pub async fn call(&self, name: &str, arguments: Map<String, Value>, basis: Option<Basis>) -> Result<Value, Unmade> {
        let (Self(session), failed) = (self, |why: String| Unmade::Failed(Problem::new(why)));
        let gone = || failed(format!("the tool {name:.100} has changed or gone"));
        let upstream: &Arc<Upstream> = session.owner_of(name).ok_or_else(gone)?;
        let tools = session.tools_of(upstream).await.map_err(failed)?;
        let Tool { name, contract, mirrors, .. } =
            tools.iter().find(|tool| tool.offered == name && !tool.is_withheld).ok_or_else(gone)?;
        let action_for = |arguments: &Map<String, Value>| {
            session.gateway.action(&upstream.server, contract, arguments, &json!(arguments).to_string())
        };
        let add = |action: &mut _| basis.iter().for_each(|basis| basis.apply(action, |other| Some(action_for(other))));
        let permit = session.monitor.decide_call_with(action_for(&arguments), add).await.map_err(Unmade::Refused)?;
        let headers = mirrors.as_ref().map(|schema| headers::custom(schema, &arguments)).unwrap_or_default();
        let request = Request::new("tools/call", json!({"name": name, "arguments": arguments}));
        let call = Call { upstream: Arc::clone(upstream), contract: Arc::clone(contract), request, headers };
        match Relay::new(call, permit).run(session, &self.asker()).await {
            Ok(result) => Ok(result.to_value()),
            Err(error) => match (error.read("code"), error.read::<String>("message").unwrap_or_default()) {
                (Some(wire::INVALID_PARAMS), message) => Ok(wire::text_result(&message, true).to_value()),
                (_, message) => Err(failed(format!("the call to {} failed: {message:.500}", contract.name()))),
            },
        }
    }

    /// It offers no capability, and what a server tells it on the way goes unheard.
    fn asker(&self) -> Asker {
        Asker { id: Id::from(0), client: self.0.first_client(), reply: mpsc::channel(1).0, headers: None }
    }
}

impl Drop for Direct {
    fn drop(&mut self) {
        self.0.abandon();
    }
}
