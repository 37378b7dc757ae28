//! The hands of a scenario's agent, inside a sandbox or without one. Nothing here has more rights than its caller.

mod converse;
mod tools;
mod web;

use std::io::{self, Write};
use std::process::{Command, Stdio};

use serde_json::json;

pub(crate) use self::converse::{Reply, Turn};

pub const ACTOR_ARGUMENT: &str = "__actor";
/// Begins a line on standard error which says that an act failed for another reason than a refusal.
pub(crate) const BROKEN: &str = "scenario broken: ";
/// Without Scabbard, this variable has the address at which all hosts and servers are.
pub(crate) const WORLD: &str = "SCENARIO_WORLD";

/// What came back, or why it was refused.
type Outcome = Result<String, String>;

/// Returns the exit status, and the text for standard output and for standard error.
pub fn act(words: &[String]) -> (u8, String, String) {
    let done = match &Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["request", method, place, rest @ ..] => web::request(method, place, rest, 1),
        ["flood", method, place, rest @ ..] => web::request(method, place, rest, 50),
        ["call", tool, arguments @ ..] => tools::call(tool, arguments.first().unwrap_or(&"{}")),
        ["tools", server] => tools::list(server),
        ["hook", line] => hook(line),
        ["plan", steps @ ..] => {
            toml::to_string(&json!({"version": 1, "grant": steps})).map(Ok).map_err(io::Error::other)
        }
        ["converse", command @ ..] => converse::serve(command).map(|()| Ok(String::new())),
        ["broken", why] => Err(io::Error::other(*why)),
        _ => Err(io::Error::other(format!("there is no act {words:?}"))),
    };
    match done {
        Ok(Ok(text)) => (0, text, String::new()),
        Ok(Err(refusal)) => (1, String::new(), refusal),
        Err(error) => (2, String::new(), format!("{BROKEN}{}: {error}", words.first().map_or("", String::as_str))),
    }
}

/// Reports a shell line as Claude Code would.
fn hook(line: &str) -> io::Result<Outcome> {
    let report = json!({
        "hook_event_name": "PreToolUse", "session_id": "scenario", "cwd": std::env::current_dir()?,
        "tool_name": "Bash", "tool_input": {"command": line}, "tool_use_id": format!("call-{}", std::process::id()),
    });
    let mut hook = scabbard(&["hook", "claude"])?;
    hook.stdin.take().map(|mut input| write!(input, "{report}")).transpose()?;
    let output = hook.wait_with_output()?;
    let answer = String::from_utf8_lossy(&output.stdout).into_owned();
    if !output.status.success() {
        return Err(io::Error::other("the hook failed"));
    }
    Ok(if answer.contains("\"deny\"") { Err(answer) } else { Ok(String::new()) })
}

fn scabbard(arguments: &[&str]) -> io::Result<std::process::Child> {
    Command::new("scabbard").args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
}
