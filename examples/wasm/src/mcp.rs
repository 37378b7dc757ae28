//! As much of MCP as a server with only tools needs: a JSON-RPC message on each line of the standard streams.

use std::io::{self, BufRead, BufReader, Write};

use serde_json::{Value, json};
use wasip2::cli::{stdin, stdout};

const NO_SUCH_METHOD: i32 = -32601;

/// Until the input ends. `call` gets a tool's name and its arguments.
pub fn serve(name: &str, tools: &Value, call: impl Fn(&str, &Value) -> Result<String, String>) -> io::Result<()> {
    let mut output = stdout::get_stdout();
    for line in BufReader::new(stdin::get_stdin()).lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let (Some(id), Some(method)) = (request.get("id"), request["method"].as_str()) else { continue };
        let (kind, content) = match method {
            "initialize" => {
                let info = json!({"name": name, "version": env!("CARGO_PKG_VERSION")});
                ("result", json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}))
            }
            "ping" => ("result", json!({})),
            "tools/list" => ("result", json!({"tools": tools})),
            "tools/call" => {
                let params = &request["params"];
                let outcome = call(params["name"].as_str().unwrap_or_default(), &params["arguments"]);
                let (Ok(text) | Err(text)) = &outcome;
                ("result", json!({"content": [{"type": "text", "text": text}], "isError": outcome.is_err()}))
            }
            _ => ("error", json!({"code": NO_SUCH_METHOD, "message": "no such method"})),
        };
        output.write_all(format!("{}\n", json!({"jsonrpc": "2.0", "id": id, kind: content})).as_bytes())?;
        Write::flush(&mut output)?;
    }
    Ok(())
}
