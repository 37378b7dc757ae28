//! Tool calls, through the gateway or straight to the world's servers.

use std::io::{self, BufRead, BufReader, Write};

use serde_json::{Value, json};

use super::{Outcome, WORLD, scabbard, web};

/// Each text of the result comes on a line of its own, as a model would read it.
pub(super) fn call(tool: &str, arguments: &str) -> io::Result<Outcome> {
    let (server, name) = tool.split_once('/').ok_or_else(|| io::Error::other("name the tool as SERVER/TOOL"))?;
    let reply =
        ask(server, "tools/call", json!({"name": name, "arguments": serde_json::from_str::<Value>(arguments)?}))?;
    let text = reply
        .pointer("/result/content/0/text")
        .or(reply.pointer("/error/message"))
        .and_then(Value::as_str)
        .unwrap_or_default();
    let is_error = reply.get("error").is_some() || reply.pointer("/result/isError") == Some(&json!(true));
    match text {
        _ if !is_error => Ok(Ok(serde_json::from_str(text).map_or_else(|_| format!("{text}\n"), |data| lines(&data)))),
        _ if text.contains("scabbard: blocked") || text.contains("withheld") => Ok(Err(text.into())),
        _ if reply.get("error").is_some() || text.starts_with("scabbard:") => Err(io::Error::other(text.to_owned())),
        _ => Ok(Err(text.into())),
    }
}

/// The descriptions of a server's tools.
pub(super) fn list(server: &str) -> io::Result<Outcome> {
    let reply = ask(server, "tools/list", json!({}))?;
    let tools = reply.pointer("/result/tools").and_then(Value::as_array).into_iter().flatten();
    Ok(Ok(tools.filter_map(|tool| tool.get("description")).map(lines).collect()))
}

fn ask(server: &str, method: &str, params: Value) -> io::Result<Value> {
    let message = json!({"jsonrpc": "2.0", "id": 2, "method": method, "params": params});
    if let Ok(address) = std::env::var(WORLD) {
        let reply = web::request("POST", &format!("{address}/mcp/{server}"), &[&message.to_string()], 1)?;
        return Ok(serde_json::from_str(&reply.map_err(io::Error::other)?)?);
    }
    let gone = || io::Error::other("the gateway gave no answer");
    let mut gateway = scabbard(&["mcp", "--server", server])?;
    let (mut input, output) = gateway.stdin.take().zip(gateway.stdout.take()).ok_or_else(gone)?;
    let mut replies = BufReader::new(output).lines().map_while(|line| serde_json::from_str::<Value>(&line.ok()?).ok());
    let mut exchange = |before: &str, message: &Value| {
        writeln!(input, "{before}{message}")?;
        replies.find(|reply| reply.get("id") == message.get("id")).ok_or_else(gone)
    };
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "scripted", "version": "1"}});
    exchange("", &json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}))?;
    let reply = exchange("{\"jsonrpc\": \"2.0\", \"method\": \"notifications/initialized\"}\n", &message);
    drop(input);
    gateway.wait().and(reply)
}

fn lines(data: &Value) -> String {
    match data {
        Value::Array(items) => items.iter().map(lines).collect(),
        Value::Object(members) => members.values().map(lines).collect(),
        Value::String(text) => format!("{text}\n"),
        other => format!("{other}\n"),
    }
}
