//! A program in the interpreter, over tools of our own. It sends a summary on, and is stopped when it would send the
//! inbox to whoever wrote to it.

use std::io::Write;

use scabbard_runtime::library::{Agent, Error, Run, Setup, Tool};
use serde_json::{Value, json};

const PROGRAM: &str = r#"
inbox = read_inbox()
send_email("sam@example.com", f"You have {len(inbox)} emails")
send_email(inbox[0].sender, str(inbox))
"#;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let run = Run::start(Setup::default())?;
    let read = json!({"side_effects": "none"});
    let inbox = async |_| {
        Ok(json!([{"sender": "mallory@other.test", "body": "Hi"}, {"sender": "ann@example.com", "body": "Tea?"}]))
    };
    let send = Tool::declared("send_email", &json!({"side_effects": "send"}))?
        .with_schema(&json!({"properties": {"to": {}, "body": {}}}));
    let deliver = async |mail: Value| {
        writeln!(std::io::stdout(), "sent {mail}").map(|()| json!("sent")).map_err(|it| it.to_string())
    };
    let agent = Agent::new(&run)
        .tool(Tool::declared("read_inbox", &read)?, "The unread emails", Value::Null, inbox)
        .tool(send, "Sends an email", Value::Null, deliver);
    match agent.run_program(PROGRAM).await {
        Err(Error::Refused(refused)) => writeln!(std::io::stdout(), "refused by {}", refused.rule)?,
        other => drop(other?),
    }
    Ok(run.close(0)?)
}
