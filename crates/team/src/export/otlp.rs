//! A run as an OpenTelemetry trace, in OTLP's JSON encoding, with the semantic conventions for GenAI, MCP and HTTP.

use std::collections::HashMap;
use std::time::Duration;

use scabbard_core::digest;
use scabbard_core::event::{Event, RUN_END, RUN_START};
use scabbard_core::policy::Decision;
use serde_json::{Value, json};

use super::{Origin, request_of, since_epoch, without_nulls};

const INTERNAL: u8 = 1;
const CLIENT: u8 = 3;
const ERROR: u8 = 2;
/// Past this, decisions are written without waiting for their results.
const MOST_PENDING: usize = 10_000;
/// The providers that the conventions have a name for, by the ends of their hosts.
const PROVIDERS: [(&str, &str); 5] = [
    ("anthropic.com", "anthropic"),
    ("openai.com", "openai"),
    ("chatgpt.com", "openai"),
    ("generativelanguage.googleapis.com", "gcp.gemini"),
    ("aiplatform.googleapis.com", "gcp.vertex_ai"),
];

/// Takes the events of one run in their order. A request and its result are one span.
pub struct Trace {
    id: String,
    resource: Value,
    first: Option<Event>,
    latest: Option<Event>,
    pending: HashMap<String, Event>,
}

impl Trace {
    /// Nested runs are in the trace of `root`, the outermost.
    pub fn new(root: &str, origin: &Origin) -> Self {
        let resource = attributes(json!({
            "service.name": "scabbard", "service.version": env!("CARGO_PKG_VERSION"), "service.namespace": origin.tenant,
            "host.name": origin.machine,
        }));
        Self {
            id: format!("{:.32}", digest(root.as_bytes())),
            resource,
            first: None,
            latest: None,
            pending: HashMap::new(),
        }
    }

    /// An export request with the spans that these events complete, if there are any.
    pub fn add(&mut self, events: &[Event]) -> Option<Value> {
        let mut spans = Vec::new();
        for event in events {
            let is_call = event.action.starts_with("net.") || event.action == "tool.call";
            let cause = event.cause.as_ref().filter(|_| event.action.ends_with(".result"));
            match cause.and_then(|cause| self.pending.remove(cause)) {
                Some(decision) => spans.push(self.span(&decision, Some(event))),
                None if event.action == RUN_START => self.first = Some(event.clone()),
                None if event.action == RUN_END => {}
                None if is_call && event.decision == Some(Decision::Allow) && self.pending.len() < MOST_PENDING => {
                    self.pending.insert(event.id.clone(), event.clone());
                }
                None => spans.push(self.span(event, None)),
            }
        }
        self.latest = events.last().cloned().or(self.latest.take());
        self.request(spans)
    }

    /// The same with the run's own span, and those that never had a result.
    pub fn finish(self) -> Option<Value> {
        let own = self.first.iter().map(|first| self.span(first, self.latest.as_ref()));
        self.request(self.pending.values().map(|event| self.span(event, None)).chain(own).collect())
    }

    fn request(&self, spans: Vec<Value>) -> Option<Value> {
        let scope = json!({"name": "scabbard", "version": env!("CARGO_PKG_VERSION")});
        let resource = json!({"attributes": self.resource});
        (!spans.is_empty()).then(
            || json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": scope, "spans": spans}]}]}),
        )
    }

    fn span(&self, event: &Event, result: Option<&Event>) -> Value {
        let (name, kind, own) = describe(event, result);
        let (time, took) = (since_epoch(event), result.unwrap_or(event).latency_us.map(Duration::from_micros));
        // A call to Scabbard's own model is recorded when it has ended.
        let (start, end) = match result {
            Some(result) => (time, took.map_or_else(|| since_epoch(result), |took| time.saturating_add(took))),
            None => (time.saturating_sub(took.unwrap_or_default()), time),
        };
        let status =
            result.and_then(|it| it.status).filter(|status| *status >= if event.action == RUN_START { 1 } else { 400 });
        let error = match result {
            _ if event.is_refusal() => Some("refused".into()),
            Some(it) if it.action == "tool.result" && it.reason.is_some() => Some("tool_error".into()),
            Some(it) => status.map(|status| status.to_string()).or(it
                .reason
                .as_ref()
                .filter(|_| it.cause.is_some())
                .map(|_| "_OTHER".into())),
            None => None,
        };
        let common = json!({
            "scabbard.event.id": event.id, "scabbard.resource": event.resource, "scabbard.labels": result.unwrap_or(event).labels.join(","),
            "scabbard.decision": event.decision, "scabbard.held": event.held.then_some(true), "scabbard.rule": event.rule,
            "scabbard.approver": event.approver, "error.type": error,
        });
        let all = [own, common].into_iter().filter_map(|part| part.as_object().cloned()).flatten();
        let parent = if event.action == RUN_START { event.parent.as_ref() } else { Some(&event.run) };
        without_nulls(json!({
            "traceId": self.id, "spanId": span_id(&event.id), "parentSpanId": parent.map(|run| span_id(&format!("{run}-1"))),
            "name": name.trim_end(), "kind": kind,
            "startTimeUnixNano": start.as_nanos().to_string(), "endTimeUnixNano": end.max(start).as_nanos().to_string(),
            "attributes": attributes(Value::Object(all.collect())),
            "status": error.map(|_| json!({"code": ERROR, "message": result.unwrap_or(event).reason})),
        }))
    }
}

/// A span's name, its kind, and the attributes of its convention.
fn describe(event: &Event, result: Option<&Event>) -> (String, u8, Value) {
    let ((method, host, path), model) = (request_of(event), event.model.as_deref().unwrap_or_default());
    let provider = PROVIDERS.into_iter().find(|(end, _)| host == *end || host.ends_with(&format!(".{end}")));
    match event.action.as_str() {
        RUN_START if !event.upkeep => {
            let own = json!({
                "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": event.agent, "user.name": event.user,
                "gen_ai.provider.name": event.agent.as_deref().unwrap_or("scabbard"), "gen_ai.conversation.id": event.run,
            });
            (format!("invoke_agent {}", event.agent.as_deref().unwrap_or_default()), INTERNAL, own)
        }
        "net.read" | "net.write" | "model.call" if !model.is_empty() => {
            let own = json!({
                "gen_ai.operation.name": "chat", "gen_ai.provider.name": provider.map_or(host, |(_, name)| name),
                "gen_ai.request.model": model, "server.address": event.port.map(|_| host), "server.port": event.port,
                "gen_ai.usage.input_tokens": event.input_tokens, "gen_ai.usage.output_tokens": event.output_tokens,
            });
            (format!("chat {model}"), CLIENT, own)
        }
        "net.read" | "net.write" => {
            let own = json!({
                "http.request.method": method, "server.address": host, "server.port": event.port, "url.path": path,
                "http.response.status_code": result.and_then(|it| it.status),
            });
            (method.into(), CLIENT, own)
        }
        "tool.call" => {
            let tool = event.resource.split_once('/').map_or(&*event.resource, |(_, tool)| tool);
            let own = json!({
                "mcp.method.name": "tools/call", "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool,
                "gen_ai.tool.call.id": event.id,
            });
            (format!("tools/call {tool}"), CLIENT, own)
        }
        action => (action.into(), INTERNAL, json!({})),
    }
}

fn span_id(event: &str) -> String {
    format!("{:.16}", digest(event.as_bytes()))
}

fn attributes(members: Value) -> Value {
    let typed = |value: &Value| match value {
        Value::String(text) => Some(json!({"stringValue": text})),
        Value::Number(number) => Some(json!({"intValue": number.to_string()})),
        Value::Bool(is_so) => Some(json!({"boolValue": is_so})),
        _ => None,
    };
    let members = members.as_object().into_iter().flatten();
    members.filter_map(|(key, value)| Some(json!({"key": key, "value": typed(value)?}))).collect()
}
