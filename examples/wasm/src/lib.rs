//! An MCP server with one tool, which reads a GitHub issue.

mod mcp;
mod web;

use serde_json::{Value, json};
use wasip2::http::types::Scheme;

struct Server;

wasip2::cli::command::export!(Server);

impl wasip2::exports::cli::run::Guest for Server {
    fn run() -> Result<(), ()> {
        let parameters =
            json!({"repository": {"type": "string", "description": "OWNER/NAME"}, "number": {"type": "integer"}});
        let tools = json!([{
            "name": "read_issue",
            "description": "Returns the title, state, author and text of a GitHub issue",
            "inputSchema": {"type": "object", "properties": parameters, "required": ["repository", "number"]},
        }]);
        mcp::serve("issues", &tools, |_, arguments| read_issue(arguments)).map_err(drop)
    }
}

/// The gateway has held the arguments to the manifest, so the repository cannot lead to another path.
fn read_issue(arguments: &Value) -> Result<String, String> {
    let (repository, number) = (arguments["repository"].as_str().unwrap_or_default(), &arguments["number"]);
    let mut headers = vec![("user-agent", "scabbard-example".to_owned())];
    // The variable holds a placeholder. The egress gate puts the token in its place.
    let token = wasip2::cli::environment::get_environment().into_iter().find(|(name, _)| name == "GITHUB_TOKEN");
    headers.extend(token.map(|(_, token)| ("authorization", format!("Bearer {token}"))));
    let (status, body) =
        web::get(&Scheme::Https, "api.github.com", &format!("/repos/{repository}/issues/{number}"), &headers)?;
    if status != 200 {
        return Err(format!("status {status}: {body}"));
    }
    let issue: Value = serde_json::from_str(&body).map_err(|error| error.to_string())?;
    let (title, state, author, text) = (&issue["title"], &issue["state"], &issue["user"]["login"], &issue["body"]);
    Ok(json!({"number": issue["number"], "title": title, "state": state, "author": author, "text": text}).to_string())
}
