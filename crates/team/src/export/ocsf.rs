//! Events in the Open Cybersecurity Schema Framework.

use scabbard_core::event::{Event, RUN_END, RUN_START};
use scabbard_core::policy::Decision;
use serde_json::{Value, json};

use super::{Origin, request_of, since_epoch, without_nulls};

const VERSION: &str = "1.3.0";
const OTHER: u64 = 99;
/// In the order of their activities' ids.
const METHODS: [&str; 8] = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE"];

pub fn ocsf(event: &Event, origin: &Origin) -> Value {
    let (class, activity, own) = classify(event, origin);
    let is_control = [1001, 1007, 4002].contains(&class);
    let (action, disposition, status) = match event.decision {
        Some(_) if event.held => (Some(OTHER), Some(14), 0),
        Some(Decision::Allow) => (Some(1), Some(if event.approver.is_some() { 8 } else { 1 }), 1),
        Some(_) => (Some(2), Some(2), 2),
        None => (None, None, 1),
    };
    let is_turn = event.label.as_deref().is_some_and(|label| label != "private");
    let profiles = ["host"].into_iter().filter(|_| class != 6003 && class != 6002);
    let common = json!({
        "category_uid": class / 1000, "class_uid": class, "activity_id": activity, "type_uid": class * 100 + activity,
        "activity_name": (activity == OTHER).then_some(&event.action),
        "time": since_epoch(event).as_millis() as u64,
        "severity_id": if event.is_refusal() { 3 } else if event.held || is_turn { 2 } else { 1 },
        "status_id": status, "status_code": event.rule, "status_detail": event.reason,
        "action_id": action.or(Some(0)).filter(|_| is_control), "disposition_id": disposition.filter(|_| is_control),
        "message": format!("{} {}", event.action, event.resource).trim_end(),
        "metadata": {
            "version": VERSION, "uid": event.id, "correlation_uid": event.run, "sequence": event.seq,
            "event_code": event.action, "labels": event.labels, "tenant_uid": origin.tenant,
            "profiles": Vec::from_iter(profiles.chain(is_control.then_some("security_control"))),
            "product": product(),
        },
        "unmapped": event,
    });
    let members = [common, own].into_iter().filter_map(|part| without_nulls(part).as_object().cloned()).flatten();
    Value::Object(members.collect())
}

/// The class, the activity, and the members that the class asks for.
fn classify(event: &Event, origin: &Origin) -> (u64, u64, Value) {
    let user = event.approver.as_ref().filter(|_| event.decision.is_none()).unwrap_or(&origin.user);
    let actor = json!({"user": {"name": user}, "session": {"uid": event.run}});
    let (device, source) = (json!({"name": origin.machine, "type_id": 0}), json!({"name": origin.machine}));
    match event.action.as_str() {
        "net.read" | "net.write" => {
            let (method, host, path) = request_of(event);
            let activity = (1..).zip(METHODS).find(|(_, name)| *name == method).map(|(id, _)| id);
            let url = json!({"hostname": host, "path": if path.is_empty() { "/" } else { path }, "port": event.port});
            let own = json!({
                "actor": actor, "device": device, "src_endpoint": source, "dst_endpoint": {"name": host, "port": event.port},
                "http_request": {"http_method": activity.map(|_| method), "url": url, "length": event.size},
                "http_response": {"code": if event.is_refusal() { 403 } else { 0 }},
            });
            (4002, activity.unwrap_or(OTHER), own)
        }
        "exec" => (
            1007,
            1,
            json!({"actor": actor, "device": device, "process": {"uid": event.id, "cmd_line": event.resource}}),
        ),
        "file.read" | "file.write" => {
            let file = json!({"name": event.resource.rsplit('/').next(), "path": event.resource, "type_id": 1});
            (
                1001,
                if event.action == "file.read" { 2 } else { 3 },
                json!({"actor": actor, "device": device, "file": file}),
            )
        }
        RUN_START | RUN_END => (6002, if event.action == RUN_START { 3 } else { 4 }, json!({"app": product()})),
        _ => {
            let api =
                json!({"operation": event.action, "service": {"name": event.server.as_deref().unwrap_or("scabbard")}});
            (
                6003,
                OTHER,
                json!({"actor": actor, "src_endpoint": source, "api": api, "resources": [{"name": event.resource}]}),
            )
        }
    }
}

fn product() -> Value {
    json!({"name": "Scabbard", "vendor_name": "Scabbard", "version": env!("CARGO_PKG_VERSION")})
}
